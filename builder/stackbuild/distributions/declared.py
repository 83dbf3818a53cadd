"""What one file of a Python package says that it needs, however old its spelling."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from packaging.requirements import InvalidRequirement, Requirement
from pydantic import TypeAdapter

from stackbuild.host.cache import Cache

_MENDS = (
    (re.compile(r"((?:>=|<=|>|<|~=)\s*[\d.]+?)\.?\*"), r"\1"),  # >=2.7.*
    (re.compile(r"(?<=\d)\s*(?=[<>]=?\s*\d|[!=]=\s*\d)"), ","),  # >=1.0<2
    (re.compile(r">=?\s*dev\b"), ""),
    (re.compile(r"(?<=\d)[.'\"](?=\s*(?:,|\)|$))"), ""),  # >=3.6. or a stray quote
)


def mend_specifiers(text: str) -> str:
    for pattern, replacement in _MENDS:
        text = pattern.sub(replacement, text)
    return text


def parse_declared(text: str) -> Requirement | None:
    """A requirement from a package's metadata, without its versions if they make no sense."""
    head, semicolon, marker = text.partition(";")
    name = re.match(r"\s*[\w.-]*(\[[^\]]*\])?", head)
    for attempt in (head, mend_specifiers(head), name[0] if name else ""):
        try:
            return Requirement(attempt + semicolon + marker)
        except InvalidRequirement:
            continue
    return None


# What setup.py files use without declaring it, and the requirement for each.
_UNDECLARED = {name: name for name in ("cffi", "cmake", "ninja", "packaging", "psutil", "pybind11")}
_UNDECLARED |= {"pkg_resources": "setuptools<81", "setuptools_scm": "setuptools-scm"}


@dataclass(frozen=True)
class Native:
    """What building an sdist compiles, and what it takes to make it do so."""

    cpp: bool = False
    # `kernels`: it compiles .cu files. `toolkit`: it only builds on CUDA's headers and libraries.
    # `optional`: it holds .cu files, and nothing shows that its build compiles them.
    cuda: Literal["none", "optional", "toolkit", "kernels"] = "none"
    switches: tuple[tuple[str, str], ...] = ()  # variables that turn its CUDA code on
    options: tuple[str, ...] = ()  # arguments of setup.py that do so
    switched_off: tuple[str, ...] = ()  # variables that would, where it is not clear which is meant
    imports: tuple[str, ...] = ()  # modules that setup.py may come to import
    tools: tuple[str, ...] = ()  # those that it can't do without, and Python programs that it runs
    programs: tuple[str, ...] = ()
    architectures: tuple[str, ...] = ()  # those that setup.py fixes, the oldest first
    torch_headers: tuple[tuple[str, str], ...] = ()  # each with a file that can't do without it
    oldest_cuda: str | None = None
    lacking: str | None = None  # a file of its CUDA code that its author left out

    @property
    def is_extension(self) -> bool:
        return self.cpp or self.cuda != "none"

    @property
    def needs_cuda(self) -> bool:
        return self.cuda in ("kernels", "toolkit")

    @property
    def is_incomplete(self) -> bool:
        """Whether it lacks a file, and can't be built without its CUDA code either."""
        return bool(self.lacking) and self.needs_cuda

    @property
    def build_requires(self) -> list[str]:
        """What an extension takes, whether or not it says so."""
        return [_UNDECLARED[one] for one in self.tools if self.is_extension and one in _UNDECLARED]


@dataclass(frozen=True)
class Declared:
    requires: tuple[str, ...] = ()
    requires_python: str | None = None
    # The rest is for sdists.
    build_requires: tuple[str, ...] = ()
    build_imports: tuple[str, ...] = ()  # modules that setup.py imports, declared or not
    compiles: bool = False
    native: Native | None = None
    revision: int = 0  # of the code that read it


_STORED = TypeAdapter(Declared)


def read_cached(cache: Cache, sha256: str) -> Declared | None:
    """None if the cache has nothing for that file, or something damaged."""
    path = cache.folder("metadata-1") / f"{sha256}.json"
    with suppress(OSError, ValueError):
        if cache.is_intact(path):
            return _STORED.validate_json(path.read_bytes())
    return None


def write_cached(cache: Cache, sha256: str, declared: Declared) -> None:
    path = cache.folder("metadata-1") / f"{sha256}.json"
    with suppress(OSError):  # it only saves time
        cache.write_sealed(path, _STORED.dump_json(declared))
