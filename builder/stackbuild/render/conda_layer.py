"""A conda package of libraries as the layer that installs it.

The layer holds the files that conda would link into the prefix, with the prefix written into those
that ask for it. It has no empty folder, none of the package's scripts is run, and conda keeps no
record of it. As with a wheel's layer, the bytes are part of the lock's format.
"""

import io
import re
import tarfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Literal

from pydantic import BaseModel, Field

from stackbuild.errors import InputError
from stackbuild.fetch.members import conda_member, conda_tar
from stackbuild.oci import tar
from stackbuild.oci.layering import path_in_layer
from stackbuild.render.wheel_layer import uninstallable


class _Listed(BaseModel, defer_build=True):
    path: str = Field(alias="_path")
    prefix_placeholder: str = ""  # the prefix in which it was built
    file_mode: Literal["text", "binary"] = "text"


class _Paths(BaseModel, defer_build=True):
    paths: list[_Listed]


def conda_layer(package: Path, name: str, prefix: str, epoch: int) -> Iterator[bytes]:
    """`name` is the package's file name, which its path in the store is not."""
    try:
        yield from _entries(package, prefix, epoch)
    except InputError as error:
        raise uninstallable(name, error.message) from None
    yield tar.END


def _entries(package: Path, prefix: str, epoch: int) -> Iterator[bytes]:
    root = PurePosixPath(prefix).relative_to("/")
    kinds: dict[PurePosixPath, bytes] = {}  # of each entry so far

    def header(path: PurePosixPath, kind: bytes, mode: int) -> tarfile.TarInfo:
        if path in kinds:
            raise ValueError(f"it has {path.relative_to(root)} twice")
        entry = tarfile.TarInfo(str(path))
        entry.type, entry.mode, entry.mtime = kinds.setdefault(path, kind), mode, epoch
        return entry

    paths = conda_member(package, "info/paths.json")
    with conda_tar(package, "pkg") as plain:
        listed = _Paths.model_validate_json(paths).paths
        placeholders = {one.path: one for one in listed if one.prefix_placeholder}
        for name, member, content in tar.entries(plain):
            if name.startswith("info/"):
                continue
            path = root / path_in_layer(name)
            for folder in reversed(path.parents[:-1]):
                if kinds.get(folder) != tarfile.DIRTYPE:
                    yield from tar.entry(header(folder, tarfile.DIRTYPE, 0o755), io.BytesIO())
            if member.issym():
                entry = header(path, tarfile.SYMTYPE, 0o777)
                entry.linkname = member.linkname
            else:
                kind = tarfile.LNKTYPE if member.islnk() else tarfile.REGTYPE
                entry = header(path, kind, 0o755 if member.mode & 0o111 else 0o644)
                if member.islnk():
                    entry.linkname = str(root / path_in_layer(member.linkname))
                elif name in placeholders:
                    entry.size, content = _relocated(content, member, placeholders[name], prefix)
                else:
                    entry.size = member.size
            yield from tar.entry(entry, content)


def _relocated(
    content: IO[bytes], member: tarfile.TarInfo, listed: _Listed, prefix: str
) -> tuple[int, IO[bytes]]:
    """With its new size."""
    old, new = listed.prefix_placeholder.encode(), prefix.encode()
    if listed.file_mode == "text":
        text = content.read().replace(old, new)
        return len(text), io.BytesIO(text)
    if len(new) > len(old):
        raise ValueError(f"{listed.path} has no room for the prefix {prefix}")
    return member.size, tar.reader(_in_c_strings(content, old, new))


def _in_c_strings(content: IO[bytes], old: bytes, new: bytes) -> Iterator[bytes]:
    """Each string that changes is filled up with zeros, so that nothing after it moves."""
    string, rest = re.compile(re.escape(old) + rb"[^\0]*"), b""
    for chunk in tar.chunks_of(content):
        whole, end, rest = (rest + chunk).rpartition(b"\0")
        yield string.sub(lambda s: s[0].replace(old, new).ljust(len(s[0]), b"\0"), whole) + end
    yield rest
