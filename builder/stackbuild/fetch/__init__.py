"""Getting files: all that touches the network, but for the container engines.

A `fetcher.Fetcher` lasts for one command. It takes an artifact as a lock names it, and gives the
path of that file in the store, with its hash checked.

- A *source* is where a lock says that a file comes from: `pypi`, `debian`, a channel or a URL. A
  *mirror* is what serves that source at this site. `mirrors` maps one to the other, by
  `stackbuild.toml` and by what `host_config` finds in the settings of pip, conda and apt. So a lock
  names no mirror.
- The *store* keeps each file under its sha256, and lets nothing in unchecked. It is one user's.
  The *shared store* of `host` is one more place to get a file from, and is trusted no more than a
  mirror.
- `http` has the proxy, the CAs, the passwords and the retries. `index_pages`, `registry` (with
  `logins`) and `git` speak to a Python index, a container registry and a repository.
  `clone` makes a checkout for the user.
- `ranges` and `members` read a part of a package, and `ahead` asks for things in the background.
- `tools` gets the programs that stackbuild itself runs.
"""
