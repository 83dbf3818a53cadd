"""A lock's packages by name, what holds each, and how two locks differ."""

import difflib
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Final, Literal

from packaging.utils import canonicalize_name

from stackbuild.facts.frameworks import frameworks
from stackbuild.facts.names import parse_framework
from stackbuild.facts.tables import table
from stackbuild.host.text import joined
from stackbuild.lock.model import LAYERS, Artifact, Lock, Manager, Reason
from stackbuild.stack.model import Stack

# Who needs a package, where it is not another of its own manager's.
BY_STACK = "the stack"
BY_FRAMEWORK = "the framework"
BY_BASE = "the base"
BY_WHEEL = "pip:"  # and its name, for an apt or conda package
# What holds a pip package that has stayed only because it was pinned before.
KEPT: Final = ("pin", "an earlier lock")

_MOST_LINES = 12
_MANAGERS: dict[str, Manager] = {"deb": "apt", "conda": "conda"}
_OUTSIDE_THE_IMAGE = {
    "tools": "to install the image's packages",
    "framework-compiler": "to compile the framework's sdists",
    "user-compiler": "to compile the stack's sdists",
}


@dataclass(frozen=True)
class LockedPackage:
    name: str
    version: str
    manager: Manager
    pin: Artifact
    purpose: str | None = None  # what it serves, if it stays out of the image


def packages(lock: Lock) -> list[LockedPackage]:
    """Those of the image first, each at the version that the highest layer leaves."""
    found: dict[tuple[str, Manager, str | None], LockedPackage] = {}
    for package in _every_package(lock):
        found[package.name, package.manager, package.purpose] = package
    order = ("pip", "conda", "apt")
    return sorted(found.values(), key=lambda one: (bool(one.purpose), order.index(one.manager)))


def _every_package(lock: Lock) -> Iterator[LockedPackage]:
    def described(pins: Iterable[Artifact], purpose: str | None) -> Iterator[LockedPackage]:
        for pin in pins:
            yield LockedPackage(pin.name, pin.version, _MANAGERS.get(pin.kind, "pip"), pin, purpose)
            yield from described(pin.tools, f"to build {pin.name}")

    for layer in LAYERS:
        yield from described(lock.layer(layer), _OUTSIDE_THE_IMAGE.get(layer))
    for one in lock.sources:
        version = f"{one.version} ({one.commit[:12]})" if one.commit else one.version
        yield LockedPackage(one.name, version, "pip", one.archive)
        tools = (tool for tool in (*one.toolchain, *one.tools) if tool.kind != "file")
        yield from described(tools, f"to compile {one.name}")


def named(lock: Lock, name: str) -> list[LockedPackage]:
    """The packages of that name, however it is spelled. Each manager may have one."""
    wanted, every = canonicalize_name(name.strip()), packages(lock)
    found = [one for one in every if canonicalize_name(one.name) == wanted]
    if not found and wanted in (aliases := framework_names(lock)):
        return [one for one in every if one.name in aliases and not one.purpose]
    return found


def framework_names(lock: Lock) -> set[str]:
    """All that mean the lock's framework, such as `tensorflow` and `tensorflow-gpu`."""
    known = frameworks().get(lock.target.framework)
    return {lock.target.framework, *map(canonicalize_name, known.aliases if known else ())}


def absence(lock: Lock, name: str) -> tuple[str, list[str]]:
    """The message for a name that the lock does not have, and hints."""
    names = sorted({package.name for package in packages(lock)})
    alike = difflib.get_close_matches(name.lower(), names, 3, 0.75)
    alike = alike or [other for other in names if len(name) > 2 and name.lower() in other][:3]
    hints = [f"Did you mean {joined(alike, 'or')}?"] if alike else []
    if re.search(r"[=<>~\[ ]", name.strip()):
        hints = ["Give the name alone. A version goes in the stack."]
    elif lock.base.image:
        hints.append(f"The packages that {lock.base.image} comes with are not in the lock.")
    return f"the lock has no package named {name!r}", hints


def requests(lock: Lock, stack: Stack | None, package: LockedPackage) -> list[str]:
    """The stack's own lines that name the package."""
    if not stack:
        return []
    if package.manager == "pip" and package.name in framework_names(lock):
        return [stack.framework]
    lines = {"pip": stack.pip, "conda": stack.conda, "apt": stack.apt}[package.manager]
    names = (re.split(r"[^\w.+-]", line.rpartition("::")[2])[0] for line in lines)
    wanted = canonicalize_name(package.name)
    return [
        text for text, name in zip(lines, names, strict=True) if canonicalize_name(name) == wanted
    ]


@dataclass(frozen=True)
class Hold:
    """What keeps a package from a later version. `detail` is the requirement, the cap with its
    reason, or the day. The kind `lock` is for one that nothing holds but its pin in the lock."""

    kind: Literal["pin", "requirement", "cap", "date", "lock"]
    detail: str
    message: str


def hold(lock: Lock, stack: Stack | None, package: LockedPackage) -> Hold | None:
    """None if neither the lock nor the stack tells. `stack` is the one that the lock is for."""
    asked = requests(lock, stack, package)
    if stack and asked == [stack.framework] and package.pin.kind != "source":
        return _framework_hold(lock, stack, package)
    if not (reason := lock.reasons.get(package.manager, {}).get(package.name)):
        exact = (text for text in asked if re.match(r"[^<>!~;=]+==?[^,*]+$", text))
        return next((_hold("pin", text) for text in exact), None)
    if not reason.held_by or reason.held_by == KEPT:
        return _hold("lock", "")
    return _hold(*reason.held_by)


def _framework_hold(lock: Lock, stack: Stack, package: LockedPackage) -> Hold:
    """The resolver is given one release of the framework, whatever the stack allows."""
    if parse_framework(stack.framework).pinned:
        return _hold("pin", stack.framework)
    # Companions such as torchvision name its release too, but they follow it.
    following = {re.split("[=<>~]", row["requirement"])[0] for row in table("companions")}
    for who, text in lock.reasons.get("pip", {}).get(package.name, Reason()).needed_by:
        if who not in (BY_FRAMEWORK, *following) and re.search("==|<|~=", text):
            return _hold("requirement", f"{who} needs {text}")
    if stack.as_of and package.name not in lock.updated:
        return _hold("date", stack.as_of)
    return _hold("lock", "")


def _hold(kind: Literal["pin", "requirement", "cap", "date", "lock"], detail: str) -> Hold:
    messages = {
        "pin": f"It is pinned: {detail}",
        "requirement": f"What holds it: {detail}",
        "cap": f"It is held by the cap {detail}",
        "date": f"It is held by the date: this is the newest release that fits as of {detail}",
        "lock": "Only the lock holds it, which keeps a version for as long as it fits",
    }
    return Hold(kind, detail, messages[kind].rstrip(".") + ".")


def lost_packages(lock: Lock) -> list[str]:
    """The packages that the lock's reasons speak of and its layers lack."""
    present = {(one.manager, one.name) for one in packages(lock) if not one.purpose}
    spoken_of = []
    for manager, reasons in lock.reasons.items():
        for name, reason in reasons.items():
            spoken_of.append((manager, name))
            needers = (who for who, _ in reason.needed_by if " " not in who and ":" not in who)
            spoken_of += ((manager, who) for who in needers)
    return sorted({name for manager, name in spoken_of if (manager, name) not in present})


@dataclass(frozen=True)
class Change:
    """`old` is None for a package that was added, and `new` for one that was removed. They are
    the same for another file of the same version. `manager` is None for the base image."""

    name: str
    old: str | None
    new: str | None
    manager: Manager | None
    in_image: bool = True

    def as_json(self) -> dict[str, str | None]:
        return {"name": self.name, "old": self.old, "new": self.new}

    def __str__(self) -> str:
        remarks: list[str] = [] if self.manager == "pip" else [self.manager or "base image"]
        if self.old == self.new:
            remarks.append("another file")
        if not self.in_image:
            remarks.append("only while building")
        if self.old is None:
            text = f"Added {self.name} {self.new}"
        elif self.new is None:
            text = f"Removed {self.name} {self.old}"
        else:
            text = f"Moved {self.name} {self.old} -> {self.new}"
        return f"{text} ({', '.join(remarks)})" if remarks else text


def changes(before: Lock | None, after: Lock) -> tuple[Change, ...]:
    """The base image, then pip's, conda's and apt's packages, each by name."""
    old, new = _files(before) if before else {}, _files(after)
    order = (None, "pip", "conda", "apt")
    found = []
    for key in sorted(old | new, key=lambda key: (not key[2], order.index(key[1]), key[0])):
        (was, old_file), (now, new_file) = (held.get(key, (None, None)) for held in (old, new))
        if old_file != new_file:
            found.append(Change(key[0], was, now, *key[1:]))
    return tuple(found)


def _files(lock: Lock) -> dict[tuple[str, Manager | None, bool], tuple[str, str]]:
    """Each package's version and hash. The Python tools of an sdist count as a part of it."""
    files: dict[tuple[str, Manager | None, bool], tuple[str, str]] = {
        (one.name, one.manager, not one.purpose): (one.version, one.pin.sha256)
        for one in packages(lock)
        if not (one.purpose and one.manager == "pip")
    }
    if lock.base.image and lock.base.rootfs:
        files[lock.base.image, None, True] = (
            (lock.base.digest or lock.base.rootfs)[:19],
            lock.base.rootfs,
        )
    return files


def describe(found: Sequence[Change]) -> list[str]:
    """A line for each change. Dozens that come or go share a paragraph, so that they don't bury
    the rest, and the apt and conda packages of a first lock are only counted."""
    is_first = any(
        (one.name, one.manager, one.old, one.in_image) == ("python", "conda", None, True)
        for one in found
    )
    lines = []
    for manager in (None, "pip", "conda", "apt"):
        own = [change for change in found if change.manager == manager]
        added = [change for change in own if change.old is None]
        if is_first and manager in ("conda", "apt"):
            lines.append(f"Added {len({change.name for change in added})} {manager} packages")
        elif len(added) > _MOST_LINES and (is_first or manager != "pip"):
            items = (f"{c.name}=={c.new}" if manager == "pip" else c.name for c in added)
            names = list(dict.fromkeys(items))
            lines += _paragraph("Added", manager, names)
        else:
            added = []
        removed = [change for change in own if change.new is None]
        if len(removed) > _MOST_LINES and manager != "pip":
            lines += _paragraph("Removed", manager, list(dict.fromkeys(c.name for c in removed)))
        else:
            removed = []
        lines += (str(change) for change in own if change not in added + removed)
    return lines


def _paragraph(verb: str, manager: str | None, names: Sequence[str]) -> list[str]:
    text = f"{verb} {len(names)} {manager} packages: {', '.join(names)}"
    return textwrap.wrap(text, 96, subsequent_indent="  ", break_on_hyphens=False)
