"""The files that one wheel or sdist would install, read without installing it.

A large wheel is read by range requests: its list of files, then only the members that are asked
for. What was read is kept in the cache under the file's hash.
"""

import io
import posixpath
import re
import tarfile
import threading
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from pydantic import BaseModel

from stackbuild.errors import InputError
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.fetch.index_pages import IndexFile
from stackbuild.fetch.ranges import NoRangesError, RemoteFile
from stackbuild.host.text import decode
from stackbuild.resolve.pypi.sdist import archive_entries

LARGEST_SOURCE = 4 << 20
LARGEST_SDIST = 64 << 20
_LARGEST_LIBRARY = 64 << 20
_MOST_SOURCE_BYTES = 128 << 20  # of one sdist, unpacked
_WHOLE_BELOW = 512 << 10

_INSTALLED_AT_TOP = re.compile(r"^[^/]+\.data/(?:pure|plat)lib/")
_MODULE_FILE = re.compile(r"((?:\w+/)*\w+)(\.py|\.pyi|\.pyc|\.pyx|(?:\.[\w-]+)?\.so)")
_SOURCE_ROOTS = ("src", "lib", "lib3", "python")
_NOT_INSTALLED = {"setup", "conftest", "versioneer", "test", "tests", "doc", "docs", "examples"}
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, RuntimeError, KeyError)


class _Read(BaseModel, defer_build=True):
    """What has been read of one file so far."""

    sizes: dict[str, int]
    """By the path below site-packages."""
    texts: dict[str, str] = {}
    searches: dict[str, bool] = {}


class Contents:
    def __init__(self, fetcher: Fetcher, file: IndexFile) -> None:
        self._fetcher, self._file = fetcher, file
        self.is_wheel = file.name.endswith(".whl")
        self._guard = threading.Lock()
        self._is_saved = True
        self._wheel: zipfile.ZipFile | None = None
        self._members: dict[str, zipfile.ZipInfo] = {}
        self._known: _Read | None = None

    @contextmanager
    def reading(self) -> Iterator["Contents"]:
        """Every use is inside this. A damaged file raises InputError."""
        with self._guard:
            try:
                yield self
            except _DAMAGE as error:
                raise InputError(f"{self._file.name} can't be read: {error}") from None
            finally:
                if self._wheel:
                    self._wheel.close()
                    self._wheel, self._members = None, {}
                self._save()

    @property
    def sizes(self) -> Mapping[str, int]:
        """Each file's unpacked size, by its path below site-packages."""
        return self._read.sizes

    @cached_property
    def modules(self) -> Mapping[str, list[str]]:
        """The files of each module, by its dotted name. A namespace package has none."""
        modules: dict[str, list[str]] = {}
        for path in self.sizes:
            if found := _MODULE_FILE.fullmatch(path):
                name = found[1].removesuffix("/__init__").replace("/", ".")
                modules.setdefault(name, []).append(path)
                while (name := name.rpartition(".")[0]) and name not in modules:
                    modules[name] = []
        return modules

    def text(self, path: str) -> str | None:
        """A Python file's source, or None if it is past the limit."""
        if path not in self._read.texts and self.is_wheel and self.sizes[path] <= LARGEST_SOURCE:
            self._read.texts[path] = decode(self._member(path))
            self._is_saved = False
        return self._read.texts.get(path)

    def names_symbol(self, path: str, symbol: str) -> bool | None:
        """Whether a library's string table has the symbol, or None if it is past the limit."""
        if not self.is_wheel or self.sizes[path] > _LARGEST_LIBRARY:
            return None
        key = f"{path}:{symbol}"
        if key not in self._read.searches:
            self._read.searches[key] = f"{symbol}\0".encode() in self._member(path)
            self._is_saved = False
        return self._read.searches[key]

    @property
    def _read(self) -> _Read:
        if self._known is None:
            self._known = self._load()
        if self._known is None:
            if self.is_wheel:
                self._open()
                sizes = {path: member.file_size for path, member in self._members.items()}
                self._known = _Read(sizes=sizes)
            else:
                self._known = _read_sdist(self._download())
            self._is_saved = False
        return self._known

    def _member(self, path: str) -> bytes:
        # zipfile stops at the size that the list of files gives, however far the data inflates.
        with self._open().open(self._members[path]) as member:
            return member.read(self.sizes[path])

    def _open(self) -> zipfile.ZipFile:
        if self._wheel is None:
            self._wheel = zipfile.ZipFile(self._source())
            self._members = {
                _INSTALLED_AT_TOP.sub("", member.filename): member
                for member in self._wheel.infolist()
                if not member.is_dir()
            }
        return self._wheel

    def _source(self) -> Path | io.BufferedReader:
        file, store = self._file, self._fetcher.store
        if file.sha256 and store.path(file.sha256).is_file():
            return store.path(file.sha256)  # Hashing gigabytes would take longer than the question.
        if not file.size or file.size > _WHOLE_BELOW:
            with suppress(NoRangesError):
                url = self._fetcher.mirrors.url(file.url)
                return io.BufferedReader(RemoteFile(self._fetcher.http, url))
        return self._download()

    def _download(self) -> Path:
        file, store = self._file, self._fetcher.store
        url = self._fetcher.mirrors.url(file.url)
        return store.path(store.download(url, file.name, file.sha256, file.size))

    def _load(self) -> _Read | None:
        path = self._fetcher.cache.folder("contents-1") / f"{self._file.sha256}.json.z"
        with suppress(OSError, ValueError, zlib.error):
            if self._file.sha256 and self._fetcher.cache.is_intact(path):
                return _Read.model_validate_json(zlib.decompress(path.read_bytes()))
        return None

    def _save(self) -> None:
        if self._is_saved or not self._file.sha256:
            return
        path = self._fetcher.cache.entry("contents-1", f"{self._file.sha256}.json.z")
        with suppress(OSError):  # It only saves time.
            self._fetcher.cache.write_sealed(
                path, zlib.compress(self._read.model_dump_json().encode(), 1)
            )
        self._is_saved = True


def _read_sdist(path: Path) -> _Read:
    """A tar file can only be read through, so all of its sources are taken at once."""
    budget = _MOST_SOURCE_BYTES
    sizes: dict[str, int] = {}

    def is_wanted(name: str, size: int) -> bool:
        nonlocal budget
        sizes[name] = size
        if size > min(LARGEST_SOURCE, budget) or not name.endswith((".py", ".pyi", "level.txt")):
            return False
        budget -= size
        return True

    entries = dict(archive_entries(path, zipfile.is_zipfile(path), is_wanted))
    below_top = {posixpath.normpath(name).partition("/")[2]: name for name in entries}
    listed = [one for one in below_top if one.endswith(".egg-info/top_level.txt")]
    tops = decode(entries[below_top[min(listed, key=len)]]).split() if listed else []
    read = _Read(sizes={})
    for inner, name in below_top.items():
        if (installed := _installed_path(inner, tops)) and not name.endswith("/"):
            read.sizes[installed] = sizes[name]
            if len(entries[name]) == sizes[name]:
                read.texts[installed] = decode(entries[name])
    for top in tops:  # Its setup.py compiles or generates a module that has no file here.
        if not any(re.match(rf"{re.escape(top)}[./]", one) for one in read.sizes):
            read.sizes[f"{top}.so"] = 0
    return read


def _installed_path(path: str, tops: list[str]) -> str | None:
    """Only running setup.py would say for sure. An egg-info names the top modules."""
    parts = path.split("/")
    if tops:
        starts = (at for at, part in enumerate(parts[:3]) if part.partition(".")[0] in tops)
        start = next(starts, None)
        if start is None or _NOT_INSTALLED & {*parts[:start]} or ".egg-info" in path:
            return None
        return "/".join(parts[start:])
    if parts[0] in _SOURCE_ROOTS and len(parts) > 1:
        del parts[0]
    return None if parts[0].removesuffix(".py") in _NOT_INSTALLED else "/".join(parts)
