"""The folders of STACKBUILD_HOME, and which of the things in them stackbuild made.

The home may be a folder that holds other things, under the same names as ours. So whatever is made
there gets a receipt: a file at the same relative path below `.stackbuild-receipts`. Only what has
one is removed or made private.
"""

import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, get_args

from stackbuild.errors import HostError
from stackbuild.host.cache_migration import is_inherited
from stackbuild.host.files import write_atomically

Folder = Literal[
    "agreements",
    "apptainer",
    "audits",
    "compiled",  # only in an inherited cache
    "contents-1",
    "contexts",
    "devcontainers",
    "git",
    "history",
    "homes",
    "indexes",
    "jit",
    "layers",
    "leases",
    "logs",
    "manifests",
    "metadata-1",
    "models",
    "podman",
    "pushes",
    "records",
    "store/partial",
    "store/sha256",
    "tmp",
    "tools",
]

# What `prune` may empty, and what it calls the things there.
DISPOSABLE: dict[Folder, Literal["leftover", "download", "cache"]] = {
    "contexts": "leftover",
    "tmp": "leftover",
    "store/partial": "leftover",
    "store/sha256": "download",
    "audits": "cache",
    "compiled": "cache",
    "contents-1": "cache",
    "git": "cache",
    "indexes": "cache",
    "jit": "cache",
    "layers": "cache",
    "manifests": "cache",
    "metadata-1": "cache",
    "tools": "cache",
}

_RECEIPTS = ".stackbuild-receipts"
_SECOND_CHOICE = ".stackbuild"  # is added to a name that something else has taken
_COMPANIONS = (".lock", ".partial")  # NAME.lock goes with NAME


class Cache:
    def __init__(self, home: Path) -> None:
        self.home = home
        self._receipts = home / _RECEIPTS

    def folder(self, folder: Folder) -> Path:
        """Where it is, or will be. Others may keep things in it too."""
        top, _, rest = folder.partition("/")
        if os.path.lexists(self.home / top) and not (self.home / top).is_dir():
            top += _SECOND_CHOICE
        return self.home / top / rest

    def entry(self, folder: Folder, name: str) -> Path:
        """The path for a file or folder that the caller is about to read or make. `name` must be
        one that only stackbuild would choose, such as a hash."""
        path = self.folder(folder) / name
        with suppress(OSError):  # a read-only cache can still be read
            mode = 0o700 if folder in DISPOSABLE else 0o777
            path.parent.mkdir(mode=mode, parents=True, exist_ok=True)
            if not os.path.lexists(path) and not self._receipt(path).exists():
                self.claim(path)
        return path

    def own_entry(self, folder: Folder, name: str, suffix: str = "") -> Path:
        """The same for a name that anyone might choose. It steps aside if the name is taken."""
        path = self.entry(folder, name + suffix)
        if os.path.lexists(path) and not self.owns(folder, path):
            return self.entry(folder, name + _SECOND_CHOICE + suffix)
        self._adopt(path)
        return path

    def exclusive_folder(self, folder: Folder, sign: str) -> Path:
        """A folder that nothing else uses, as an engine's storage must be. `sign` is a pattern
        that matches something in it if stackbuild has used it."""
        path = self.folder(folder)
        second = self.home / f"{folder}{_SECOND_CHOICE}"
        is_used = path.is_dir() and any(path.iterdir())
        if second.is_dir() or (
            is_used and not (self._receipt(path).exists() or any(path.glob(sign)))
        ):
            return second
        self._adopt(path)
        return path

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A private, temporary folder. Hold a lease meanwhile: to `prune` it is a leftover."""
        path = self.entry("tmp", f"scratch-{uuid.uuid4().hex}")
        path.mkdir(mode=0o700, parents=True)
        try:
            yield path
        finally:
            self.remove(path)

    def user_home(self, name: str) -> Path:
        """A home folder for `run`, which only its user can enter."""
        homes = self.folder("homes")
        homes.mkdir(mode=0o700, parents=True, exist_ok=True)
        path = self.entry("homes", name)
        path.mkdir(mode=0o700, exist_ok=True)
        _make_private(path)
        self._protect_homes()
        return path

    def new_log(self, name: str) -> Path:
        """An empty log that only its user can read. Earlier logs are made private too."""
        self.folder("logs").mkdir(mode=0o700, parents=True, exist_ok=True)
        path = self.own_entry("logs", name, ".log")
        path.unlink(missing_ok=True)  # whoever has the old one open must not see the new one
        path.touch(mode=0o600)
        self._make_all_private("logs")
        return path

    def close_to_others(self) -> None:
        """Downloads, and what is made of them, may be private. Earlier releases left their folders
        open. The files keep their modes, which reach images."""
        _make_private(self._receipts)  # which name them
        for folder in DISPOSABLE:
            with suppress(OSError):
                if self.folder(folder).stat().st_mode & 0o077:
                    held = list(self.folder(folder).iterdir())
                    if held and all(self.owns(folder, path) for path in held):
                        _make_private(self.folder(folder))

    def refuse_if_anothers(self) -> None:
        if os.path.isdir(self._receipts) and not os.access(self._receipts, os.R_OK):
            fix = (
                "Set STACKBUILD_HOME to a folder of your own. Users share downloads through "
                "STACKBUILD_SHARED_STORE."
            )
            raise HostError(f"{self.home} is another user's cache", fix=fix)

    def seal(self, path: Path) -> None:
        """Note the hash of a file that has just been written, for `is_intact`."""
        self.claim(path, sha256_of(path))

    def write_sealed(self, path: Path, content: bytes, mode: int | None = None) -> None:
        write_atomically(path, content, mode)
        self.seal(path)

    def is_intact(self, path: Path) -> bool:
        """Whether the file is there, and is as it was when it was sealed."""
        with suppress(OSError):
            return bool(note := self.note(path)) and note == sha256_of(path)
        return False

    def claim(self, path: Path, note: str = "") -> None:
        """Write the receipt for something that stackbuild makes. Without one it merely stays."""
        with suppress(OSError):
            self.start_receipts()
            self._receipt(path).parent.mkdir(parents=True, exist_ok=True)
            self._receipt(path).write_text(note, encoding="utf-8", errors="replace")

    def note(self, path: Path) -> str:
        with suppress(OSError):
            return self._receipt(path).read_text(encoding="utf-8", errors="replace")
        return ""

    def start_receipts(self) -> None:
        """Before the first lease, whose lock would look like that of a release without receipts."""
        if not self._receipts.is_dir():
            has_inheritance = self._has_inheritance()
            self._receipts.mkdir(parents=True, exist_ok=True)
            if has_inheritance:
                (self._receipts / "inherited").touch()
                self._make_all_private("logs")
                self._protect_homes()

    def owns(self, folder: Folder, path: Path) -> bool:
        if path.is_symlink():
            return False
        if os.path.isfile(self._receipt(path)):
            return True
        if path.suffix in _COMPANIONS and os.path.isfile(self._receipt(path.with_suffix(""))):
            return True
        return self._has_inheritance() and is_inherited(folder, path)

    def owned(self, folder: Folder) -> list[Path]:
        return [path for path in sorted(self.folder(folder).glob("*")) if self.owns(folder, path)]

    def adopt_inherited(self, folder: Folder) -> None:
        """Give receipts to what has only been recognised, while the signs of it are there."""
        for path in self.owned(folder):
            if path.suffix not in _COMPANIONS:
                self._adopt(path)

    def remove(self, path: Path, *, keep_receipt: bool = False) -> bool:
        """For what `owns` vouches for. Returns whether it is gone."""
        if path.is_dir():
            _remove_tree(path)
        else:
            with suppress(OSError):
                path.unlink()
        if os.path.lexists(path):
            return False
        if not keep_receipt:
            with suppress(OSError):
                self._receipt(path).unlink()
        return True

    def drop_spent_receipts(self, folder: Folder) -> None:
        """Those with nothing to vouch for. Nobody else may be using the cache."""
        for receipt in self._receipt(self.folder(folder)).glob("*"):
            path = self.folder(folder) / receipt.name
            if not any(os.path.lexists(f"{path}{suffix}") for suffix in ("", *_COMPANIONS)):
                with suppress(OSError):
                    receipt.unlink()

    def _adopt(self, path: Path) -> None:
        if not os.path.exists(self._receipt(path)):
            self.claim(path)

    def _receipt(self, path: Path) -> Path:
        return self._receipts / path.relative_to(self.home)

    def _has_inheritance(self) -> bool:
        """Whether a release that wrote no receipts has used this home."""
        if self._receipts.is_dir():
            return os.path.exists(self._receipts / "inherited")
        return (self.folder("leases") / "gate.lock").exists()

    def _holds_only_our_folders(self) -> bool:
        ours = {folder.partition("/")[0] for folder in get_args(Folder)} | {_RECEIPTS, "listing"}
        return ours.issuperset(os.listdir(self.home))

    def _protect_homes(self) -> None:
        self._make_all_private("homes")
        # Nothing tells an inherited home from a stranger's folder, except the company it keeps.
        if self._has_inheritance() and self._holds_only_our_folders():
            _make_private(self.folder("homes"))

    def _make_all_private(self, folder: Folder) -> None:
        owned = self.owned(folder)
        for path in owned:
            _make_private(path)
        if owned and len(owned) == len(os.listdir(self.folder(folder))):
            _make_private(self.folder(folder))


def usage_of(path: Path, *, with_shared: bool) -> tuple[int, float]:
    """An entry's bytes, and when it was last used. Shared files are those with other hard links."""
    stats = [one.lstat() for one in (path, *path.rglob("*"))]
    size = sum(stat.st_size for stat in stats if stat.st_nlink == 1 or with_shared)
    # To list a folder is to access it, so only a file's access time says anything.
    used = max(max(stat.st_mtime, stat.st_atime if path.is_file() else 0) for stat in stats)
    return size, used


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _make_private(path: Path) -> None:
    with suppress(OSError):  # another user's, or a file system without modes
        path.chmod(0o700 if path.is_dir() else 0o600)


def _remove_tree(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        # An image has read-only folders. On Windows git's read-only objects resist removal too.
        for folder, folders, files in os.walk(path):
            for name in folders + files if os.name == "nt" else folders:
                if not Path(folder, name).is_symlink():
                    _make_private(Path(folder, name))
        shutil.rmtree(path, ignore_errors=True)
