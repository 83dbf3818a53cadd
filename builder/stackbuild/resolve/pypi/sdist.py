"""What an sdist needs, read from its files. Its setup.py is parsed and never run."""

import configparser
import posixpath
import re
import sys
import tarfile
import tomllib
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from email.parser import HeaderParser
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from stackbuild.distributions import native
from stackbuild.distributions.declared import Declared, parse_declared
from stackbuild.distributions.setup_script import SetupScript
from stackbuild.errors import InputError
from stackbuild.host.text import decode

REVISION = 1  # raise it when an sdist is read otherwise, since the cache keeps what was found

_DESCRIPTIONS = ("PKG-INFO", "requires.txt", "setup.py", "setup.cfg", "pyproject.toml")
_MAX_DESCRIPTION = 4 << 20
_DEEPEST_HELPER = 3  # folders above a module that setup.py may import, with the archive's own
# Those at the margin, which no `try` or `if` guards.
_IMPORT = re.compile(r"^(?:from ([\w.]+) )?import (\([^)]*\)?|.*)", re.M)


class DamagedSdistError(InputError):
    """The file is as its author uploaded it, and is no archive."""


def read_sdist(path: Path, name: str) -> Declared:
    try:
        entries = archive_entries(path, zipfile.is_zipfile(path), is_telling)
        members = {
            posixpath.normpath(member).partition("/")[2]: telling_text(member, content)
            for member, content in entries
        }
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise DamagedSdistError(f"{name} is not an archive: {error}") from None
    return declared_by(members)


def declared_by(members: Mapping[str, str]) -> Declared:
    """`members` has each file's path below the top folder, with its `telling_text`."""
    info = HeaderParser().parsestr(members.get("PKG-INFO", ""))
    project: dict[str, Any] = {}
    with suppress(tomllib.TOMLDecodeError):
        project = tomllib.loads(members.get("pyproject.toml", ""))
    keywords, imports = _setup_py(members.get("setup.py", ""))
    keywords = _setup_cfg(members.get("setup.cfg", "")) | keywords
    requires = info.get_all("Requires-Dist") or _egg_info(members)
    if requires is None:
        requires = project.get("project", {}).get("dependencies")
    if requires is None:
        requires = keywords.get("install_requires", [])
    build = project.get("build-system", {}).get("requires") or ["setuptools"]
    compiled = native.read_native(members)
    if compiled.is_extension:
        requires = [*requires, *_undeclared(members, info["Name"] or "", requires)]
    return Declared(
        requires=tuple(requires),
        requires_python=info["Requires-Python"],
        build_requires=(*build, "wheel", *keywords.get("setup_requires", ())),
        build_imports=tuple(sorted(imports)),
        compiles=native.has_code(members),
        native=compiled,
    )


def _undeclared(members: Mapping[str, str], name: str, requires: Sequence[str]) -> list[str]:
    """The packages that it can't be imported without, and does not require. Authors leave out
    those that pip would start to compile. A module's name may be a stranger's on the index, so only
    a package counts that the author names: in an extra, or in an instruction to `pip install`."""
    named: set[str] = set()
    required: set[str] = {canonicalize_name(name)}
    for need in filter(None, map(parse_declared, requires)):
        (named if "extra" in str(need.marker) else required).add(canonicalize_name(need.name))
    for line in re.findall(r"pip3? install ([\w. -]+)", members.get("PKG-INFO", "")):
        named.update(map(canonicalize_name, line.split()))
    imported = _imported_with(canonicalize_name(name), members) - sys.stdlib_module_names
    return sorted(named.intersection(map(canonicalize_name, imported)) - required)


def _imported_with(name: str, members: Mapping[str, str]) -> set[str]:
    """Others' modules that are sure to be imported with the package that is named after it."""
    modules = {
        path.removeprefix("src/").removesuffix(".py").replace("/", "."): text
        for path, text in members.items()
        if path.endswith(".py")
    }
    tops = {module.partition(".")[0] for module in modules}
    waiting, seen = [top for top in tops if top and canonicalize_name(top) in name], set()
    while waiting:
        if (module := waiting.pop()) in seen:
            continue
        seen.add(module)
        is_package = f"{module}.__init__" in modules
        package = module if is_package else module.rpartition(".")[0]
        text = modules.get(f"{module}.__init__" if is_package else module, "")
        for origin, listed in _IMPORT.findall(text):
            names = re.findall(r"(?:^|[,(])\s*([\w.]+)", re.sub("#.*", "", listed))
            with suppress(ImportError):  # it reaches above the package
                origin = resolve_name(origin, package)
                waiting += [origin, *(f"{origin}.{one}" for one in names)] if origin else names
    return {module.partition(".")[0] for module in seen} - tops


def is_telling(name: str, size: int) -> bool:
    """Whether a member of an archive may tell how the package is built."""
    is_helper = name.endswith(".py") and name.count("/") <= _DEEPEST_HELPER
    is_code = name.endswith(("CMakeLists.txt", *native.C_FILES))
    is_description = posixpath.basename(name) in _DESCRIPTIONS
    return size < _MAX_DESCRIPTION and (is_description or is_helper or is_code)


def telling_text(name: str, content: bytes) -> str:
    """Of code, only what concerns CUDA and PyTorch is kept, and a module's imports."""
    if name.endswith(native.C_FILES):
        return native.includes(content)
    is_module = name.endswith(".py") and posixpath.basename(name) != "setup.py"
    if is_module and not native.CUDA_WORDS.search(content):
        return "\n".join(found[0] for found in _IMPORT.finditer(decode(content)))
    return decode(content)


def archive_entries(
    path: Path, is_zip: bool, wanted: Callable[[str, int], bool]
) -> Iterator[tuple[str, bytes]]:
    """Each name in a tar or zip file, with its content if that name and size are wanted."""
    if is_zip:
        with zipfile.ZipFile(path) as zipped:
            for item in zipped.infolist():
                read = wanted(item.filename, item.file_size)
                yield item.filename, zipped.read(item) if read else b""
        return
    with tarfile.open(path, "r|*") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            file = archive.extractfile(member) if wanted(member.name, member.size) else None
            yield member.name, file.read() if file else b""


def _egg_info(members: Mapping[str, str]) -> list[str] | None:
    """What setup.py declared on its author's machine. No requires.txt means no requirements."""
    found = [m for m in members if m.endswith(".egg-info/PKG-INFO") and m.count("/") <= 2]
    if not found:
        return None
    listed = members.get(min(found, key=len).replace("PKG-INFO", "requires.txt"), "")
    requires, conditions = [], []
    for line in filter(None, map(str.strip, listed.splitlines())):
        if line.startswith("["):
            extra, _, marker = line.strip("[]").partition(":")
            conditions = [f'extra == "{extra}"'] if extra else []
            if marker:
                conditions.append(f"({marker})")
        else:
            requires.append(f"{line} ; {' and '.join(conditions)}" if conditions else line)
    return requires


def _setup_cfg(text: str) -> dict[str, list[str]]:
    parser = configparser.RawConfigParser(strict=False)
    with suppress(configparser.Error):
        parser.read_string(text)
    options = parser["options"] if parser.has_section("options") else {}
    return {key: list(filter(None, options[key].splitlines())) for key in options}


def _setup_py(source: str) -> tuple[dict[str, list[str]], set[str]]:
    """The requirements that it passes to setup(), and the modules that it imports."""
    try:
        script = SetupScript(source, "setup.py")
    except InputError:  # the package's other files may still say what it needs
        return {}, set()
    passed = {key: script.requirements(key) for key in ("install_requires", "setup_requires")}
    return {key: found for key, found in passed.items() if found}, script.imports()
