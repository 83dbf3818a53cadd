"""A folder through which the users of one machine pass each other their downloads.

Each user writes only to a folder of their own in it, so a wrong file keeps nobody from offering the
right one. Nothing there is trusted or used in place, since its owner could change it after any
check: a reader copies it, and hashes the bytes that went into the copy. Folders and files are
reached through descriptors, so that swapping one for a link leads nowhere.
"""

import os
import re
import shutil
import stat
import threading
import uuid
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

_FOLDER = re.compile(r"([0-9]+)-[0-9a-f]{32}")  # the user's id, and what nobody can take first
_FILE = re.compile(r"[0-9a-f]{64}(\.[0-9a-f]{32})?")  # with the suffix while it is being written
_FOLDERS_PER_USER = 4  # two first downloads at once make two; thousands would slow everybody
_CHUNK = 1 << 20


@dataclass(frozen=True)
class SharedFile:
    path: Path
    status: os.stat_result

    @property
    def is_partial(self) -> bool:
        return bool(self.path.suffix)


class SharedStore:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._guard = threading.Lock()

    def copies(self, sha256: str, size: int) -> Iterator[tuple[Path, Iterator[bytes]]]:
        """The files of that name and size, each with its content, which may be anything."""
        for folders in self._folders().values():
            for folder in folders[:_FOLDERS_PER_USER]:
                try:
                    with _opened(folder) as inside:
                        # Without O_NONBLOCK, opening a named pipe would wait for ever.
                        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
                        file = os.open(sha256, flags, dir_fd=inside)
                except OSError:
                    continue
                try:
                    status = os.fstat(file)
                    if stat.S_ISREG(status.st_mode) and status.st_size == size:
                        yield folder / sha256, _chunks(file, size)
                finally:
                    os.close(file)

    def offer(self, path: Path) -> None:
        """Let the others read this file, which is named by its sha256 and has mode 644."""
        temporary = f"{path.name}.{uuid.uuid4().hex}"
        with _opened_own(self._own_folder()) as inside:
            try:
                try:
                    os.link(path, temporary, dst_dir_fd=inside)
                except OSError:  # another file system
                    _copy(path, temporary, inside)
                os.replace(temporary, path.name, src_dir_fd=inside, dst_dir_fd=inside)
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(temporary, dir_fd=inside)

    def own_files(self) -> Iterator[SharedFile]:
        for folder in self._folders()[os.geteuid()]:
            for path in sorted(folder.glob("*")):
                with suppress(FileNotFoundError):
                    if _FILE.fullmatch(path.name):
                        yield SharedFile(path, path.lstat())

    def remove(self, file: SharedFile) -> bool:
        with suppress(OSError), _opened_own(file.path.parent) as inside:
            os.unlink(file.path.name, dir_fd=inside)
            return True
        return False

    def fault(self) -> str | None:
        """What is wrong with the way in which the folder was set up."""
        if not os.path.isdir(self.root):
            return "it is not a folder"
        if not os.access(self.root, os.R_OK | os.X_OK):
            return "you may not read it"
        mode = self.root.stat().st_mode
        if mode & (stat.S_IWGRP | stat.S_IWOTH) and not mode & stat.S_ISVTX:
            return "it lacks the sticky bit, so users can move each other's folders"
        return None

    def _folders(self) -> dict[int, list[Path]]:
        """By their owner."""
        found = defaultdict(list)
        with suppress(OSError):
            for name in sorted(os.listdir(self.root)):
                with suppress(OSError):
                    status, named = (self.root / name).lstat(), _FOLDER.fullmatch(name)
                    if named and stat.S_ISDIR(status.st_mode) and status.st_uid == int(named[1]):
                        found[status.st_uid].append(self.root / name)
        return found

    def _own_folder(self) -> Path:
        with self._guard:
            if folders := self._folders()[os.geteuid()]:
                return folders[0]
            folder = self.root / f"{os.geteuid()}-{uuid.uuid4().hex}"
            folder.mkdir(mode=0o700)
            with _opened(folder) as inside:
                if os.fstat(inside).st_uid != os.geteuid():
                    folder.rmdir()  # or each download would leave one more
                    raise PermissionError("its file system does not keep who owns a file")
                os.fchmod(inside, 0o755)  # whatever the umask
            return folder


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def _opened_own(folder: Path) -> Iterator[int]:
    with _opened(folder) as descriptor:
        if os.fstat(descriptor).st_uid != os.geteuid():
            raise PermissionError(f"{folder} is another user's")
        yield descriptor


def _chunks(file: int, size: int) -> Iterator[bytes]:
    """No more than `size`, however the file grows. A fault ends it, and so spoils its hash."""
    with suppress(OSError):
        while size and (chunk := os.read(file, min(size, _CHUNK))):
            size -= len(chunk)
            yield chunk


def _copy(path: Path, name: str, folder: int) -> None:
    opener = partial(os.open, mode=0o600, dir_fd=folder)
    with path.open("rb") as source, open(name, "xb", opener=opener) as copy:
        shutil.copyfileobj(source, copy, _CHUNK)
        os.fchmod(copy.fileno(), 0o644)
