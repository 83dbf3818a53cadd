"""What is known of an image's binaries, which holds for the next image that has the same.

Adding a package of plain Python changes none. So the next image needs no second audit, and its
compiler need not be tried again.
"""

import hashlib
import json
import zipfile
from importlib.metadata import version
from pathlib import Path

from stackbuild.audit import Audit
from stackbuild.audit.readers import is_of_interest
from stackbuild.errors import InputError
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.lock.model import Lock
from stackbuild.render.dockerfile import Rendered
from stackbuild.stack.load import StackFile

_OF_WHEELS_ALONE = ("user-bytecode", "user", "record")
_AUDIT, _COMPILES = "", ".compiles"  # the endings of their files


class Binaries:
    def __init__(self, file: StackFile, lock: Lock, rendered: Rendered, fetcher: Fetcher) -> None:
        self._cache = fetcher.cache
        steps = [step.folder for step in rendered.steps if step.name not in _OF_WHEELS_ALONE]
        layered = {step.layer.package for step in rendered.steps if step.layer}
        small = (wheel for wheel in lock.layer("user", "wheel") if wheel not in layered)
        beneath = {package.name for package in lock.layer("python")}  # such as setuptools
        wheels = [
            one.sha256 for one in small if one.name in beneath or _matters(fetcher.fetch(one))
        ]
        # Those steps' scripts and the image's variables are the lock's own, and may do anything.
        rest = lock.recipe and lock.recipe.model_dump(include={"scripts", "path", "env"})
        seen = [version("stackbuild"), lock.base.model_dump(), file.stack.env, steps, wheels, rest]
        name = hashlib.sha256(json.dumps(seen, sort_keys=True).encode()).hexdigest()
        self._name = None if rendered.customised else name

    def audit(self) -> Audit | None:
        try:
            return Audit.from_label(label) if (label := self._read(_AUDIT)) else None
        except (ValueError, InputError):
            return None

    def keep(self, audit: Audit) -> None:
        """Of a fresh look, which leaves nothing of earlier ones."""
        self._write(_AUDIT, audit.as_label())
        self._write(_COMPILES, "")

    def have_compiled(self) -> bool:
        return bool(self._read(_COMPILES))

    def note_compiling(self) -> None:
        self._write(_COMPILES, "yes")

    def _read(self, ending: str) -> str:
        path = self._cache.folder("audits") / f"{self._name}{ending}"
        return path.read_text(encoding="utf-8") if self._cache.is_intact(path) else ""

    def _write(self, ending: str, text: str) -> None:
        if self._name:
            path = self._cache.entry("audits", self._name + ending)
            self._cache.write_sealed(path, text.encode())


def _matters(wheel: Path) -> bool:
    try:
        with zipfile.ZipFile(wheel) as archive:
            return any(is_of_interest(f"/{name}") for name in archive.namelist())
    except zipfile.BadZipFile:
        return True
