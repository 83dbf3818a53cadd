"""What a package's source says of itself, read from its files. Nothing in it is run."""

import io
import json
import posixpath
import re
import tarfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.version import InvalidVersion, Version

from stackbuild.distributions.declared import Declared
from stackbuild.distributions.native import CODE, includes_cuda
from stackbuild.errors import InputError
from stackbuild.host.text import decode
from stackbuild.resolve.pypi.sdist import archive_entries, declared_by, is_telling, telling_text

_DESCRIPTION = re.compile(
    r"(.*/)?(PKG-INFO|requires\.txt|setup\.(py|cfg)|pyproject\.toml|requirements\.txt)|"
    r"version\.txt|VERSION|(src/)?[^/]+/(__init__|_?version)\.py"
)
_MAX_DESCRIPTION = 1 << 20
_ASSIGNED = r"""^\s*(?:_*version_*)\s*=\s*["']([^"']+)["']"""
# Where a version is stated, the surest first.
_VERSIONS = (
    (r"PKG-INFO", r"^Version: (\S+)"),
    (r"tensorflow/tools/pip_package/setup\.py", _ASSIGNED),
    (r"version\.txt|VERSION", r"\A(\S+)"),
    (r"pyproject\.toml|setup\.py", _ASSIGNED),
    (r"setup\.py", r"""[(,]\s*version\s*=\s*["']([^"']+)["']"""),
    (r"setup\.cfg", r"^version\s*=\s*(\S+)"),
    (r"(src/)?[^/]+/(__init__|_?version)\.py", _ASSIGNED),
)


@dataclass(frozen=True)
class SourceContents:
    version: str | None
    declared: Declared
    is_package: bool
    compiles: bool
    uses_cuda: bool


def read_contents(archive: Path, name: str, subdirectory: str) -> SourceContents:
    try:
        files = dict(_files(archive))
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, OSError, ValueError) as error:
        raise InputError(f"the source of {name} is not a tar or zip file: {error}") from None
    tops = {path.partition("/")[0] for path in files}
    top = tops.pop() if len(tops) == 1 and all("/" in path for path in files) else "."
    start = posixpath.normpath(f"{top}/{subdirectory}") + "/"
    files = {
        path.removeprefix(start): content
        for path, content in files.items()
        if path.startswith(start) or start == "./"
    }
    texts = {path: text for path, text in files.items() if _DESCRIPTION.fullmatch(path)}
    return SourceContents(
        _version(texts),
        declared_by(files),
        is_package=not {"setup.py", "pyproject.toml"}.isdisjoint(files),
        compiles=any(path.endswith(CODE) for path in files),
        uses_cuda=any(path.endswith(".cu") or includes_cuda(files, path) for path in files),
    )


def _files(archive: Path) -> Iterator[tuple[str, str]]:
    """Each with what it tells of the package's version and build."""

    def is_description(name: str) -> bool:
        tail = posixpath.basename(name)
        return bool(_DESCRIPTION.fullmatch(tail) or _DESCRIPTION.fullmatch(f"package/{tail}"))

    def is_read(name: str, size: int) -> bool:
        return (size < _MAX_DESCRIPTION and is_description(name)) or is_telling(name, size)

    with archive.open("rb") as file:
        is_zip = file.read(2) == b"PK"
    for name, content in archive_entries(archive, is_zip, is_read):
        path = posixpath.normpath(name)
        if path.startswith(("/", "../")):
            raise ValueError(f"{name} lies outside its folder")
        if not name.endswith("/"):
            yield path, decode(content) if is_description(path) else telling_text(path, content)


def _version(texts: Mapping[str, str]) -> str | None:
    for file, pattern in _VERSIONS:
        for path in sorted(filter(re.compile(file).fullmatch, texts)):
            for stated in re.findall(pattern, texts[path], re.MULTILINE | re.IGNORECASE):
                try:
                    return str(Version(stated))
                except InvalidVersion:
                    continue
    return None


def write_sdist(folder: Path, name: str, version: str, files: Mapping[str, bytes]) -> Path:
    path = folder / f"{name.replace('-', '_')}-{version}.tar.gz"
    with tarfile.open(path, "w:gz") as archive:
        for inner, content in files.items():
            header = tarfile.TarInfo(f"package/{inner}")
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))
    return path


def declaration(
    requires: Iterable[str], build_requires: Iterable[str], imports: Iterable[str]
) -> dict[str, bytes]:
    project = (
        f"[build-system]\nrequires = {json.dumps(list(build_requires), ensure_ascii=False)}\n"
        f"[project]\ndependencies = {json.dumps(list(requires), ensure_ascii=False)}\n"
    )
    setup = "".join(f"import {module}\n" for module in imports)
    return {"pyproject.toml": project.encode(), "setup.py": setup.encode()}
