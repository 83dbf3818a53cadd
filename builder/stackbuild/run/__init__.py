"""What `run` adds to an image so that a command works in it as it would on this machine.

It takes an image and the user's options, and gives a `Container` for an engine to run. The caller's
account, folder, proxy and certificates are added to the container, and the image is never changed.

    container     the steps, in their order        access    what a stack may reach outside
    home          the home, pip, shared caches     editable  the stack's `code`, importable
    links         links that lead out of view      jupyter   a server and a kernel to mount
    devcontainer  the same container, for an editor to start

- The *workspace* is the current folder, mounted at /workspace. Inside the stack's `code`, it is
  that whole project, which is made importable wherever the user stands.
- A stack's *home* is a folder in the cache that lasts between runs. `pip install` goes there, and
  locked packages still come first unless the user prefers the home.
- An *agreement* is the user's leave for one stack to have a folder outside the project, one of
  the caller's variables, or the login of their index or proxy.
"""
