"""`add`."""

from collections.abc import Sequence
from pathlib import Path

from packaging.requirements import Requirement

from stackbuild.errors import InputError
from stackbuild.facts.names import parse_framework
from stackbuild.lock.model import Manager
from stackbuild.progress import SILENT, Reporter
from stackbuild.resolve.editing import PARSERS, StackChange, apply, manager_of
from stackbuild.resolve.locking import LockResult
from stackbuild.stack import values
from stackbuild.stack.model import package_name


def add(
    stack: str | Path,
    requirements: Sequence[str],
    *,
    apt: bool = False,
    conda: bool = False,
    base: str | None = None,
    engine: str | None = None,
    reporter: Reporter = SILENT,
) -> list[LockResult]:
    """List packages in a stack, or give listed ones another version, and bring its locks up to
    date. A failure changes no file. A shipped stack gets `stacks/my-NAME.yaml`, which extends it.
    """
    manager = manager_of(apt, conda) or "pip"
    typed = [requirements] if isinstance(requirements, str) else requirements
    lines = list(dict.fromkeys(values.plain(values.public(one)) for one in typed))
    _refuse_repeats([PARSERS[manager](line) for line in lines])
    change = StackChange.of(stack, reporter)
    for line in lines:
        if manager == "pip" and _is_framework(change, line):
            change = _with_framework(change, line, reporter)
        else:
            change = _with_package(change, manager, line, reporter)
    return apply(change, base, engine, reporter)


def _refuse_repeats(lines: Sequence[str]) -> None:
    seen: dict[tuple[str, str], str] = {}
    for line in lines:
        if (other := seen.setdefault((package_name(line), _marker(line)), line)) != line:
            fix = "Give it once. Two limits share one argument: 'numpy>=1.20,<2'."
            raise InputError(f"`{other}` and `{line}` are the same package", fix=fix)


def _is_framework(change: StackChange, line: str) -> bool:
    """A link to a build of it, or an extra of it, is a line under `pip` like any other."""
    asked = Requirement(values.requirement(line))
    is_plain = not (asked.url or asked.marker) and (asked.specifier or not asked.extras)
    return bool(is_plain) and change.is_framework(asked.name)


def _with_framework(change: StackChange, line: str, reporter: Reporter) -> StackChange:
    if not Requirement(line).specifier:
        reporter.notice(f"The stack's framework is {change.file.stack.framework} already.")
        return change
    is_same = str(parse_framework(line)) == change.file.stack.framework
    if is_same and not change.text.is_guess(("framework",)):
        return change
    return change.to(change.text.set(("framework",), line))


def _with_package(
    change: StackChange, manager: Manager, typed: str, reporter: Reporter
) -> StackChange:
    line = PARSERS[manager](typed)
    name, wanted = package_name(line), change.packages()
    if (manager, name) == ("pip", "python"):
        fix = f"Set it there, and run `stackbuild lock {change.file.arguments}`."
        raise InputError("Python's version is the stack's key `python`, not a package", fix=fix)
    wanted[manager].append(line)
    restored = change.unlisted("without", name)
    is_restored = restored.lines(manager, name) != change.lines(manager, name)
    if is_restored:  # it comes back as the parent has it
        change = restored.inheriting_only(wanted)
    if manager == "pip" and name in change.file.stack.source:
        if line != name:
            fix = f"Change it there, or run `stackbuild remove {change.file.arguments} {name}`."
            raise InputError(f"{name} is compiled from `source`, which sets its version", fix=fix)
        reporter.notice(f"The stack has {name} already, under `source`.")
        return change

    # Lines with different markers are for different Pythons, and stand side by side.
    listed = [one for one in change.lines(manager, name) if not _differ_in_marker(one, line)]
    alike = [one for one in listed if _marker(one) == _marker(line)]
    if alike and not _has_version(line, manager) and _merged(alike[0], line, manager) == alike[0]:
        if not is_restored:
            reporter.notice(f"The stack has {' and '.join(alike)} already.")
        return change
    if alike and (merged := _merged(alike[0], line, manager)) != line:
        typed = line = merged

    text = change.text
    places = [
        place
        for place in change.places(manager, name)
        if not _differ_in_marker(PARSERS[manager](text.get(place)), line)
    ]
    if listed == [line] and not any(map(text.is_guess, places)):
        return change
    for place in places[:-1]:
        text = text.remove(place)
    text = text.set(places[-1], typed) if places else text.append((manager,), typed)
    return change.to(text).inheriting_only(wanted)


def _has_version(line: str, manager: Manager) -> bool:
    if manager != "pip":
        return any(sign in line for sign in " =<>!~")
    return bool((asked := Requirement(line)).specifier or asked.url)


def _merged(listed: str, line: str, manager: Manager) -> str:
    """What the new line does not speak of stays: the extras, or the version."""
    if manager != "pip":
        return line if _has_version(line, manager) else listed
    old, new = Requirement(listed), Requirement(line)
    new.extras |= old.extras
    if not _has_version(line, manager):
        new.specifier, new.url = old.specifier, old.url
    return str(new)


def _marker(line: str) -> str:
    return line.partition("; ")[2]


def _differ_in_marker(one: str, other: str) -> bool:
    return bool(_marker(one) and _marker(other)) and _marker(one) != _marker(other)
