"""This machine: its GPUs, system, files, processes and git, and the units that people type.

Nothing here knows of stacks or images, so every stage may use it.

- The *cache* is the folder STACKBUILD_HOME. `cache.py` names its folders, and no other module joins
  a path to it.
- A *receipt* says that stackbuild made a thing in the cache, and so may remove it.
- A *lease* is held by each command that uses the cache. `prune` waits until there is none.
- The *shared store* is the folder STACKBUILD_SHARED_STORE, where users offer each other downloads.
- The *project* is the user's folder with `stacks/`, `templates/` and `stackbuild.toml`.
- *Shipped* files are the stacks and templates that come with stackbuild.
"""
