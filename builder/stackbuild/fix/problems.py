"""What has to be mended, from a probe's result or from a build that failed."""

import re
import textwrap
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import ClassVar

from stackbuild.host.text import abridged
from stackbuild.probe.result import ImportFault, Missing, ProbeResult
from stackbuild.stack.write import printable


@dataclass(frozen=True)
class Absent:
    """A module, or a name in one, that the code uses and the image lacks."""

    name: str
    package: str | None
    """The installed package that should have it."""
    version: str | None
    places: tuple[Missing, ...] = field(compare=False)
    named: ClassVar[tuple[str, ...]] = ()
    """None of the stack's own packages fails through it."""

    @property
    def kind(self) -> str:
        return self.places[0].kind

    def __str__(self) -> str:
        places = list(dict.fromkeys(f"{one.file}:{one.line}" for one in self.places))
        return f"{abridged(places, 2)} {'uses' if len(places) == 1 else 'use'} {self.name}"


@dataclass(frozen=True)
class Broken:
    """An installed package that can't be imported."""

    package: str
    """The one whose own code failed."""
    version: str
    fault: ImportFault
    named: tuple[str, ...] = field(default=(), compare=False)
    """The stack's own packages that fail through it."""
    places: tuple[Missing, ...] = field(default=(), compare=False)

    @property
    def needed_name(self) -> str | None:
        """The module or the dotted name that it did not find, if that is why it failed."""
        message = self.fault.message
        # Before Python 3.7, only the failing line says where a name was looked for.
        statement = re.match(r"\s*(?:from|import) (\w[\w.]*)", self.fault.line or "")
        module = statement[1] if statement else None
        if missing := self.fault.missing_module:
            is_tail = module and f"named {missing}" in message and module.endswith(f".{missing}")
            return module if is_tail else missing
        if found := re.match(r"cannot import name '?(\w+)'?(?: from '([\w.]+)')?", message):
            return f"{found[2] or module}.{found[1]}" if found[2] or module else None
        found = re.match(r"module '([\w.]+)' has no attribute '(\w+)'", message)
        return f"{found[1]}.{found[2]}" if found else None

    @property
    def version_demand(self) -> str | None:
        """The start of a message such as `Keras requires TensorFlow 2.2 or higher`."""
        found = re.match(r".*?\b(requires?|needs?|at least)\b.*?\d+\.\d+", self.fault.message)
        return found[0] if found else None

    def __str__(self) -> str:
        error = _first_line(self.fault.message)
        return f"{self.package} {self.version} fails on import ({self.fault.exception}: {error})"


@dataclass(frozen=True)
class Unbuilt:
    """An sdist that can't be made into a wheel."""

    package: str
    version: str
    error: str
    named: tuple[str, ...] = field(default=(), compare=False)
    """The stack's own packages that fail through it, once the planner has found them."""
    places: tuple[Missing, ...] = ()

    def __str__(self) -> str:
        return f"{self.package} {self.version} fails to build ({_first_line(self.error)})"


Problem = Absent | Broken | Unbuilt


def problems_of(probe: ProbeResult, versions: dict[str, str], framework: str) -> list[Problem]:
    """`versions` has the locked packages, and `framework` is one of them. Broken packages come
    first, since nothing is known yet of the names in them."""
    named: dict[Broken, list[str]] = defaultdict(list)
    places: dict[Absent | Broken, list[Missing]] = defaultdict(list)

    def broken(fault: ImportFault, importer: str | None) -> Broken:
        package = fault.package or importer or framework
        # Several packages may lead to one fault, each by its own chain of imports.
        same = (package, fault.message)
        known = (one for one in named if (one.package, one.fault.message) == same)
        problem = next(known, Broken(package, versions.get(package, ""), fault))
        named.setdefault(problem, [])
        return problem

    if probe.fault:
        named[broken(probe.fault, None)] += probe.fault.packages[:1] or [framework]
    for result in probe.packages:
        if result.status == "fail" and result.fault:
            named[broken(result.fault, result.name)].append(result.name)
    for one in probe.code.missing:
        if one.fault and one.kind == "broken":
            places[broken(one.fault, one.package)].append(one)
        else:
            places[Absent(one.absent, one.package, one.version, ())].append(one)
    found: list[Problem] = [
        Broken(one.package, one.version, one.fault, tuple(names), tuple(places[one]))
        for one, names in named.items()
    ]
    return found + [
        replace(one, places=tuple(where))
        for one, where in places.items()
        if isinstance(one, Absent)
    ]


def _first_line(message: str) -> str:
    line = printable(message.strip().partition("\n")[0]).removesuffix(".")
    return textwrap.shorten(line, 140, placeholder=" ...")
