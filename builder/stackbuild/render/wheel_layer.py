"""A wheel as the layer that installs it.

The layer holds what `pip install --no-compile` would write. Its bytes depend on the wheel and on
the Python version alone, so every image that has this wheel can share it. They are part of the
lock's format, which is why no installer's library writes them: its next release would move them.

Nothing is compressed to make it. A gzip file may have many members, and a zip entry's data is
already the body of one, so each entry is copied over as it is, between its tar headers.
"""

import base64
import configparser
import csv
import gzip
import hashlib
import io
import re
import stat
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, cast

from isal import igzip, isal_zlib

from stackbuild.errors import BuildError
from stackbuild.lock.recipe import WheelScheme
from stackbuild.oci import tar
from stackbuild.oci.layering import path_in_layer

INSTALLER = b"stackbuild\n"

_GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"
_LOCAL_HEADER = struct.Struct("<26xHH")  # of a zip entry: the lengths of its name and extra field
_ENTRY_POINT = re.compile(r"([\w.]+)\s*:\s*((\w+)[\w.]*)\s*(\[.*\])?")
_LAUNCHER = """#!{python}
import sys

from {module} import {name}

if __name__ == "__main__":
    sys.exit({function}())
"""
_DAMAGE: tuple[type[Exception], ...] = (
    *(zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, struct.error, EOFError),
    *(RuntimeError, KeyError, ValueError, configparser.Error, csv.Error),
    cast(type[Exception], isal_zlib.error),
)


@dataclass(frozen=True)
class _File:
    content: zipfile.ZipInfo | bytes
    is_executable: bool = False

    @property
    def size(self) -> int:
        return len(self.content) if isinstance(self.content, bytes) else self.content.file_size


class WheelLayer:
    def __init__(self, wheel: Path, name: str, scheme: WheelScheme, epoch: int) -> None:
        """`name` is the wheel's file name, which its path in the store is not."""
        self._wheel, self._name, self._epoch = wheel, name, epoch
        with self._reading() as archive:
            files = _installed(archive, scheme)
        folders = {folder for path in files for folder in path.parents[:-1]}
        if both := folders & files.keys():
            raise uninstallable(self._name, f"{min(both)} is both a file and a folder")
        entries = {**dict.fromkeys(folders), **files}
        self._entries = [
            (self._header(path, entries[path]), entries[path]) for path in sorted(entries)
        ]
        self.size = len(tar.END) + sum(
            len(header) + (file.size + _padding(file) if file else 0)
            for header, file in self._entries
        )

    def gzipped(self) -> Iterator[bytes]:
        with self._reading() as archive, self._wheel.open("rb") as raw:
            between = bytearray()
            for header, file in self._entries:
                between += header
                if not file:
                    continue
                if isinstance(file.content, bytes):
                    between += file.content
                else:
                    yield gzip.compress(between, 1, mtime=0)
                    between.clear()
                    yield from _gzip_member(archive, raw, file.content)
                between += bytes(_padding(file))
            yield gzip.compress(between + tar.END, 1, mtime=0)

    def plain(self) -> Iterator[bytes]:
        """The tar itself, which is `size` bytes long. Each file's checksum is checked."""
        stream = igzip.open(tar.reader(self.gzipped()))  # type: ignore[no-untyped-call]
        with self._reading(), stream:
            left = self.size
            while left >= 0 and (chunk := stream.read(tar.CHUNK)):
                left -= len(chunk)
                yield chunk
            if left:
                raise ValueError("its files are not of the sizes that it lists")

    def _header(self, path: PurePosixPath, file: _File | None) -> bytes:
        header = tarfile.TarInfo(str(path.relative_to("/")))
        header.mtime, header.mode = self._epoch, 0o644 if file and not file.is_executable else 0o755
        header.type, header.size = (tarfile.REGTYPE, file.size) if file else (tarfile.DIRTYPE, 0)
        return header.tobuf(tarfile.PAX_FORMAT, "utf-8")

    @contextmanager
    def _reading(self) -> Iterator[zipfile.ZipFile]:
        try:
            with zipfile.ZipFile(self._wheel) as archive:
                yield archive
        except _DAMAGE as error:
            raise uninstallable(self._name, str(error)) from None


def uninstallable(name: str, cause: str) -> BuildError:
    fix = "It has the locked hash, so the fault is its publisher's. Ask for another version."
    return BuildError(f"{name} can't be installed: {cause}", fix=fix)


def _installed(archive: zipfile.ZipFile, scheme: WheelScheme) -> dict[PurePosixPath, _File]:
    """Each file by its place in the image, as the wheel specification has it."""
    entries = [entry for entry in archive.infolist() if not entry.is_dir()]
    tops = {entry.filename.partition("/")[0] for entry in entries}
    infos = [top for top in tops if top.endswith(".dist-info")]
    if len(infos) != 1:
        raise ValueError(f"it has {len(infos)} .dist-info folders")
    info, site = infos[0], PurePosixPath(scheme.site_packages)
    programs = PurePosixPath(scheme.prefix, "bin")
    places = {
        "purelib": site,
        "platlib": site,
        "scripts": programs,
        "headers": PurePosixPath(scheme.headers, info.partition("-")[0].replace("_", "-")),
        "data": PurePosixPath(scheme.prefix),
    }
    rows = csv.reader(archive.read(f"{info}/RECORD").decode().splitlines())
    listed = {row[0]: row[1] for row in rows if len(row) > 1}
    files, hashes = {}, {}
    for entry in entries:
        top, *below = parts = path_in_layer(entry.filename).parts
        kind = below[0] if top.endswith(".data") and below else None
        if kind and (kind not in places or len(below) < 2):
            raise ValueError(f"{entry.filename!a} belongs in no known folder")
        path = places[kind].joinpath(*below[1:]) if kind else site.joinpath(*parts)
        mode = entry.external_attr >> 16
        content = _script(archive, entry, programs) if kind == "scripts" else entry
        files[path] = _File(content, stat.S_ISREG(mode) and bool(mode & 0o111))
        hashes[path] = listed.get(entry.filename, "")
    if site / info / "entry_points.txt" in files:
        files |= _launchers(archive.read(f"{info}/entry_points.txt").decode(), programs)
    files[site / info / "INSTALLER"] = _File(INSTALLER)
    files[site / info / "RECORD"] = _File(_record(files, hashes, site, site / info / "RECORD"))
    return files


def _script(
    archive: zipfile.ZipFile, entry: zipfile.ZipInfo, programs: PurePosixPath
) -> zipfile.ZipInfo | bytes:
    with archive.open(entry) as file:
        if not file.readline(tar.CHUNK).startswith(b"#!python"):
            return entry
        if entry.file_size > tar.MAX_DOCUMENT:
            raise ValueError(f"{entry.filename!a} is too long for a script")
        return f"#!{programs}/python\n".encode() + file.read()


def _launchers(entry_points: str, programs: PurePosixPath) -> dict[PurePosixPath, _File]:
    parser = configparser.ConfigParser(delimiters=["="], interpolation=None, strict=False)
    parser.optionxform = str  # type: ignore[assignment, method-assign]
    parser.read_string("\n".join(line.strip() for line in entry_points.splitlines()))
    launchers = {}
    for section in filter(parser.has_section, ("console_scripts", "gui_scripts")):
        for program, target in parser.items(section):
            if not (call := _ENTRY_POINT.fullmatch(target)):
                raise ValueError(f"its command {program!a} names no function")
            names = {"module": call[1], "function": call[2], "name": call[3]}
            text = _LAUNCHER.format(python=programs / "python", **names)
            launchers[programs / path_in_layer(program)] = _File(text.encode(), True)
    return launchers


def _record(
    files: dict[PurePosixPath, _File],
    hashes: dict[PurePosixPath, str],
    site: PurePosixPath,
    record: PurePosixPath,
) -> bytes:
    """What lets pip list and remove the files."""
    rows = []
    for path, file in files.items():
        digest = hashes.get(path, "")
        if isinstance(file.content, bytes):
            encoded = base64.urlsafe_b64encode(hashlib.sha256(file.content).digest())
            digest = f"sha256={encoded.decode().rstrip('=')}"
        if path != record:
            rows.append((_from(site, path), digest, str(file.size)))
    text = io.StringIO()
    csv.writer(text).writerows(sorted([*rows, (_from(site, record), "", "")]))
    return text.getvalue().encode()


def _from(site: PurePosixPath, path: PurePosixPath) -> str:
    common = next(folder for folder in (site, *site.parents) if path.is_relative_to(folder))
    return "../" * (len(site.parts) - len(common.parts)) + str(path.relative_to(common))


def _padding(file: _File) -> int:
    return -file.size % tarfile.BLOCKSIZE


def _gzip_member(
    archive: zipfile.ZipFile, raw: IO[bytes], entry: zipfile.ZipInfo
) -> Iterator[bytes]:
    if entry.compress_type != zipfile.ZIP_DEFLATED:
        with archive.open(entry) as file:
            yield from (gzip.compress(chunk, 1, mtime=0) for chunk in tar.chunks_of(file))
        return
    raw.seek(entry.header_offset)
    raw.seek(sum(_LOCAL_HEADER.unpack(raw.read(_LOCAL_HEADER.size))), io.SEEK_CUR)
    yield _GZIP_HEADER
    for start in range(0, entry.compress_size, tar.CHUNK):
        yield raw.read(min(tar.CHUNK, entry.compress_size - start))
    yield struct.pack("<II", entry.CRC, entry.file_size % 2**32)
