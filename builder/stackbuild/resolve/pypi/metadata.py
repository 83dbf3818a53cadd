"""A file's requirements and hash, at the least cost that its index allows."""

import io
import re
import struct
import zipfile
import zlib
from contextlib import suppress
from dataclasses import replace
from typing import IO

from msgspec import structs

from stackbuild.distributions.declared import Declared, read_cached, write_cached
from stackbuild.errors import InputError
from stackbuild.fetch.ahead import Once
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.fetch.index_pages import IndexFile
from stackbuild.fetch.ranges import NoRangesError, RemoteFile
from stackbuild.host.text import decode
from stackbuild.resolve.pypi.sdist import REVISION, read_sdist

_HEADERS = re.compile(rb"(?:(?:[!-9;-~]*:|[ \t]).*\n?)+")
_REQUIRES = re.compile(r"^Requires-(Dist|Python):[ \t]*(.*(?:\n[ \t].*)*)", re.I | re.M | re.A)
# A zip file's last record, an entry of its directory, and the header before a member's data.
_END = struct.Struct("<4s8xII2x")
_ENTRY = struct.Struct("<16xII4xH12xI")
_HEADER = struct.Struct("<26xHH")
_ITS_ENTRY = re.compile(rb"PK\x01\x02.{42}([\w.+!-]+\.dist-info/METADATA)", re.DOTALL)


class Metadata:
    """Threads may share one."""

    def __init__(self, fetcher: Fetcher) -> None:
        self._fetcher = fetcher
        self._http, self._store = fetcher.http, fetcher.store
        self._hashed: dict[str, IndexFile] = {}
        self.declared = Once(self._declared)

    def hashed(self, file: IndexFile) -> IndexFile:
        """Where the index gives no hash, the file is downloaded to get one."""
        if file.sha256:
            return file
        if file.url not in self._hashed:
            sha256 = self._download(file)
            size = self._store.path(sha256).stat().st_size
            self._hashed[file.url] = structs.replace(file, sha256=sha256, size=size)
        return self._hashed[file.url]

    def size(self, file: IndexFile) -> int:
        """HTML pages give none, and it decides a wheel's layer."""
        store = self._store
        if file.size:
            return file.size
        if not (file.sha256 and store.holds(file.sha256)):
            with suppress(NoRangesError):
                remote = RemoteFile(self._http, self._fetcher.mirrors.url(file.url))
                return remote.seek(0, io.SEEK_END)
        return store.path(self._download(file)).stat().st_size

    def _declared(self, file: IndexFile) -> Declared:
        if not file.sha256:
            return self._read(file)
        declared = read_cached(self._fetcher.cache, file.sha256)
        revision = 0 if file.name.endswith(".whl") else REVISION
        if not declared or declared.revision != revision:
            declared = replace(self._read(file), revision=revision)
            write_cached(self._fetcher.cache, file.sha256, declared)
        return declared

    def _read(self, file: IndexFile) -> Declared:
        store, url = self._store, self._fetcher.mirrors.url(file.url)
        is_wheel = file.name.endswith(".whl")
        if is_wheel and not (file.sha256 and store.holds(file.sha256)):
            if file.has_metadata:
                address, mark, query = url.partition("?")
                beside = f"{address}.metadata{mark}{query}"
                response = self._http.get(beside, also=(401, 403, 404))
                if response.is_success:
                    return _from_headers(response.content)
            with suppress(NoRangesError):
                return _from_wheel(io.BufferedReader(RemoteFile(self._http, url, file.size)), file)
        path = store.path(self._download(self.hashed(file)))
        if not is_wheel:
            return read_sdist(path, file.name)
        with path.open("rb") as wheel:
            return _from_wheel(wheel, file)

    def _download(self, file: IndexFile) -> str:
        url = self._fetcher.mirrors.url(file.url)
        return self._store.download(url, file.name, file.sha256, file.size)


def _from_wheel(stream: IO[bytes], file: IndexFile) -> Declared:
    with suppress(OSError, struct.error, zlib.error):
        if content := _from_plain_zip(stream):
            return _from_headers(content)
    try:
        with zipfile.ZipFile(stream) as wheel:
            for name in wheel.namelist():
                if re.fullmatch(r"[^/]+\.dist-info/METADATA", name):
                    return _from_headers(wheel.read(name))
    except zipfile.BadZipFile as error:
        raise InputError(f"{file.name} is not a wheel: {error}") from None
    raise InputError(f"{file.name} is not a wheel: it has no METADATA")


def _from_plain_zip(stream: IO[bytes]) -> bytes | None:
    """METADATA, without the object that zipfile makes for each of up to 15,000 members. Anything
    unusual, such as Zip64, a comment or another compression, is left to zipfile."""
    end = stream.seek(-_END.size, io.SEEK_END)
    signature, size, start = _END.unpack(stream.read(_END.size))
    if signature != b"PK\x05\x06" or start + size != end:
        return None
    stream.seek(start)
    if not (entry := _ITS_ENTRY.search(stream.read(size))):
        return None
    crc, packed_size, name_size, offset = _ENTRY.unpack_from(entry[0])
    if name_size != len(entry[1]) or offset + packed_size > start:
        return None
    stream.seek(offset)
    stream.seek(sum(_HEADER.unpack(stream.read(_HEADER.size))), io.SEEK_CUR)
    content = zlib.decompress(stream.read(packed_size), -zlib.MAX_WBITS)
    return content if zlib.crc32(content) == crc else None


def _from_headers(content: bytes) -> Declared:
    # The email parser is slow over a licence and a hundred classifiers.
    head = _HEADERS.match(content)
    fields: dict[str, list[str]] = {"dist": [], "python": []}
    for name, value in _REQUIRES.findall(decode(head[0]) if head else ""):
        fields[name.lower()].append(value.rstrip("\r"))
    return Declared(tuple(fields["dist"]), next(iter(fields["python"]), None))
