"""Reading in a .deb or a conda package, without unpacking it."""

import io
import lzma
import posixpath
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Literal, cast

import indexed_bzip2
import zstandard

from stackbuild.errors import InputError
from stackbuild.oci.tar import CHUNK

_DAMAGE = (
    EOFError,
    OSError,  # bzip2's, and a seek to where a broken header points
    RuntimeError,  # zipfile's, for a method or a password that it lacks
    ValueError,
    lzma.LZMAError,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    zstandard.ZstdError,
)


def deb_member(package: Path, part: str, member: str) -> bytes:
    """`part` is `control` or `data`."""
    with _reading(package) as file:
        file.seek(len(b"!<arch>\n"))
        while len(header := file.read(60)) == 60:
            name, size = header[:16].decode("ascii").rstrip(" /"), int(header[48:58])
            if not 0 <= size <= package.stat().st_size:
                raise ValueError(f"its {name} claims {size} bytes")
            if name.startswith(f"{part}.tar"):
                return _tar_member(io.BytesIO(file.read(size)), name, member)
            file.seek(size + size % 2, io.SEEK_CUR)
        raise ValueError(f"it has no {part} archive")


def conda_member(package: Path, member: str) -> bytes:
    with conda_tar(package, "info" if member.startswith("info/") else "pkg") as plain:
        return _tar_member(plain, "archive", member)


@contextmanager
def conda_tar(package: Path, part: Literal["info", "pkg"]) -> Iterator[IO[bytes]]:
    """Decompressed. A .tar.bz2 has both parts in one."""
    with _reading(package) as file:
        if not zipfile.is_zipfile(package):
            with _bzip2(package) as plain:
                yield plain
            return
        with zipfile.ZipFile(file) as archive:
            names = [name for name in archive.namelist() if name.startswith(f"{part}-")]
            if not names:
                raise ValueError(f"it has no {part}- archive")
            with archive.open(names[0]) as inner:
                yield zstandard.ZstdDecompressor().stream_reader(inner)


def bunzipped(package: Path) -> Iterator[bytes]:
    with _reading(package), _bzip2(package) as plain:
        while chunk := plain.read(CHUNK):
            yield chunk


def _bzip2(package: Path) -> IO[bytes]:
    """It uses all cores, and on one is several times as fast as the standard library."""
    return cast(IO[bytes], indexed_bzip2.open(str(package), parallelization=0))


@contextmanager
def _reading(package: Path) -> Iterator[IO[bytes]]:
    with package.open("rb") as file:
        try:
            yield file
        except _DAMAGE as error:
            raise InputError(f"this package can't be read: {error}", where=str(package)) from None


def _tar_member(stream: IO[bytes], archive_name: str, member: str) -> bytes:
    if archive_name.endswith(".zst"):
        stream = zstandard.ZstdDecompressor().stream_reader(stream)
    with tarfile.open(fileobj=stream, mode="r|*") as archive:
        for entry in archive:
            if posixpath.normpath(entry.name) == member and (file := archive.extractfile(entry)):
                return file.read()
    raise ValueError(f"it has no {member} in its {archive_name}")
