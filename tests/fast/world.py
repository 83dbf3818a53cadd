"""A Python index, a conda channel and Debian's archives, just large enough to lock a stack."""

import json
from pathlib import Path

from servers import AptRepository, Index, sha256
from stackbuild.resolve import conda

_BASE = "usr-is-merged mawk apt ca-certificates libgomp1 libstdc++6 busybox-static"


class World:
    def __init__(self, server, write, monkeypatch):
        self.server, self.index, self._records = server, Index(server), {}
        for name in ("setuptools", "wheel", "numpy"):
            self.index.add(name, "1.0")
        self.index.add("torch", "1.13.1")
        self.conda("micromamba", "2")
        self.conda("python", "3.10.9")
        self.conda("pip", "23", "python")
        self._debian = AptRepository(server, "/debian", "bookworm")
        for name in _BASE.split():
            self._debian.add(name, "1", Depends="libc6 (>= 2)")
        self.deb("libc6", "2.36-1", Essential="yes")
        security = AptRepository(server, "/debian-security", "bookworm-security")
        security.publish()
        mirrors = {"pypi": self.index.url, "conda": server.url}
        for name, archive in (("debian", self._debian), ("debian-security", security)):
            key = Path(write(f"{name}.asc", archive.key)).absolute()
            mirrors[name] = f"[signed-by={key}] {archive.url}"
        lines = "".join(f"{name} = '{url}'\n" for name, url in mirrors.items())
        write("stackbuild.toml", f"[mirrors]\n{lines}")
        monkeypatch.setenv("STACKBUILD_HOME", str(Path("cache").absolute()))
        monkeypatch.setattr(conda, "_FRESH_SECONDS", 0)

    def conda(self, name, version, *depends):
        file = f"{name}-{version}-0.conda"
        self._records[file] = {"name": name, "version": version, "depends": depends}
        self._records[file] |= {"build": "0", "build_number": 0, "subdir": "linux-64"}
        self._records[file] |= {"sha256": sha256(file.encode()), "size": 1}
        repodata = json.dumps({"packages.conda": self._records}).encode()
        self.server.files["/conda-forge/linux-64/repodata.json"] = repodata

    def deb(self, name, version, **fields):
        self._debian.add(name, version, **fields)
        for self._debian.suite in ("bookworm", "bookworm-updates"):
            self._debian.publish()

    def asked(self):
        """Whose indexes or files were requested since the last call."""
        roots = {"/conda-forge/": "conda", "/debian": "apt"}
        requests = [str(request) for request in self.server.requests]
        self.server.requests.clear()
        return {name for root, name in roots.items() if any(root in one for one in requests)}
