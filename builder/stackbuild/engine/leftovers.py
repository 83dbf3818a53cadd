"""Marks on containers and folders, to find those that a run leaves if it is ended."""

import hashlib
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_MARK = re.compile(r"stackbuild-(?P<host>[0-9a-f]{8})-(?P<pid>\d+)-[0-9a-f]{8}")
_RECEIPT = "made-by-stackbuild"  # a file in a folder of ours, which holds the folder's name
_OCTAL = re.compile(rb"\\([0-7]{3})")


def new_mark() -> str:
    return f"stackbuild-{_host()}-{os.getpid()}-{uuid.uuid4().hex[:8]}"


def container_name(is_users: bool) -> str:
    """A command of the user's gets no mark, since it may be meant to outlive stackbuild."""
    return f"stackbuild-{uuid.uuid4().hex[:12]}" if is_users else new_mark()


def is_orphan(name: str) -> bool:
    if sys.platform != "linux" or not (mark := _MARK.fullmatch(name)) or mark["host"] != _host():
        return False
    try:
        os.kill(int(mark["pid"]), 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


def is_left_over(name: str, owner: str, state: str) -> bool:
    """For a container whose OWNER_LABEL is `owner`.

    To have the label is no proof: an image committed from our container hands it on to the user's.
    """
    if is_orphan(name):
        return owner in (name, "")
    return owner == name and state in ("exited", "stopped", "dead") and not _is_in_use(name)


def _is_in_use(name: str) -> bool:
    """Whether its stackbuild still runs here, and has yet to read how it ended."""
    mark = _MARK.fullmatch(name)
    return bool(mark and sys.platform == "linux" and mark["host"] == _host())


def build_option(mark: str) -> str:
    """The working containers of a Podman build take no name or label. But each keeps the build's
    options in a file, so the mark goes in as a secret that no step asks for."""
    return f"--secret=id={mark},src={os.devnull}"


def working_containers(storage: Path, wanted: Callable[[str], bool]) -> list[str]:
    found = []
    for path in storage.glob("*-containers/*/userdata/buildah.json"):
        with suppress(OSError):
            if (mark := _MARK.search(path.read_text(errors="replace"))) and wanted(mark[0]):
                found.append(path.parents[1].name)
    return found


def make_folder(parent: Path, mark: str, mode: int = 0o700) -> Path:
    folder = parent / mark
    folder.mkdir(mode=mode)
    (folder / _RECEIPT).write_text(mark)
    return folder


@contextmanager
def temporary_folder(parent: Path) -> Iterator[Path]:
    """A private one, which `remove_folders` finds if this process is killed."""
    outer = make_folder(parent.absolute(), new_mark())
    try:
        with tempfile.TemporaryDirectory(dir=outer) as inner:  # it copes with read-only folders
            yield Path(inner)
    finally:
        shutil.rmtree(outer, ignore_errors=True)


def remove_folders(parent: Path, wanted: Callable[[str], bool]) -> None:
    """Those of `make_folder`, once nothing is mounted in them."""
    for folder in parent.glob("stackbuild-*"):
        if wanted(folder.name) and _has_receipt(folder):
            _end_steps(folder.name)
            for mount in reversed(_mounts_in(folder)):
                with suppress(OSError):
                    subprocess.run(["umount", "--lazy", mount], capture_output=True)
            if not _mounts_in(folder):
                shutil.rmtree(folder, ignore_errors=True)


def _end_steps(mark: str) -> None:
    """A step outlives a Podman that is ended, and a compiler would go on for hours. Its processes
    are those that have the marked folder's `.containerenv` mounted as their own."""
    own = re.compile(rf"/{mark}/\S+ /run/\.containerenv ".encode())
    for mounts in Path("/proc").glob("[0-9]*/mountinfo"):
        with suppress(OSError):
            if own.search(mounts.read_bytes()):
                os.kill(int(mounts.parent.name), signal.SIGKILL)


def _has_receipt(folder: Path) -> bool:
    with suppress(OSError):
        return not folder.is_symlink() and (folder / _RECEIPT).read_bytes() == folder.name.encode()
    return False


def _mounts_in(folder: Path) -> list[bytes]:
    lines = Path("/proc/self/mounts").read_bytes().splitlines()
    places = (_OCTAL.sub(lambda m: bytes([int(m[1], 8)]), line.split()[1]) for line in lines)
    return [place for place in places if place.startswith(bytes(folder.resolve()) + b"/")]


def _host() -> str:
    """Where a process's number means what it does here. Several machines may share an engine."""
    place = platform.node()
    with suppress(OSError):
        place += os.readlink("/proc/self/ns/pid")
    return hashlib.sha256(place.encode()).hexdigest()[:8]
