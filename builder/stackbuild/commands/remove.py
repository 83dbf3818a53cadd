"""`remove`."""

import difflib
import re
from collections.abc import Sequence
from pathlib import Path

from stackbuild.errors import InputError
from stackbuild.host.text import abridged
from stackbuild.lock.model import Lock, Manager, read_lock
from stackbuild.lock.packages import BY_STACK, BY_WHEEL, named
from stackbuild.progress import SILENT, Reporter
from stackbuild.resolve.editing import PARSERS, StackChange, apply, manager_of, pins_for
from stackbuild.resolve.locking import LockResult
from stackbuild.stack import values
from stackbuild.stack.model import ProbeChecks, package_name


def remove(
    stack: str | Path,
    names: Sequence[str],
    *,
    apt: bool = False,
    conda: bool = False,
    base: str | None = None,
    engine: str | None = None,
    reporter: Reporter = SILENT,
) -> list[LockResult]:
    """Take packages off a stack, and bring its locks up to date, as `add` does. An inherited one
    goes under `without`. `apt` or `conda` is needed only for a name that is in two lists."""
    asked = manager_of(apt, conda)
    change = StackChange.of(stack, reporter)
    wanted = dict.fromkeys(map(_name, [names] if isinstance(names, str) else names))
    managers = {name: _list_with(change, name, asked) for name in wanted}
    for name, manager in managers.items():
        change = _without(change, manager, name)
    results = apply(change, base, engine, reporter)

    lock, probe = read_lock(results[0].path), change.file.stack.probe
    for name, manager in managers.items():
        if cause := _why_it_is_locked(lock, name, manager):
            reporter.notice(f"{name} stays in the image: {cause}.")
        elif manager != "apt" and probe.without(name).checks != probe.checks:
            where = change.text.document.where(("probe", "checks"))
            reporter.notice(f"{where}: a check still imports {name}, and will fail the probe.")
    return results


def _name(typed: str) -> str:
    """People also give the line as they added it."""
    text = values.plain(values.public(typed))
    if not re.fullmatch(r"\w[\w.+-]*( *[\[=<>!~;@].*)?", text, re.ASCII):
        raise InputError(f"`{text}` is not a package's name")
    return package_name(text)


def _list_with(change: StackChange, name: str, asked: Manager | None) -> Manager:
    stack = change.file.stack
    found = [manager for manager in PARSERS if change.lines(manager, name)]
    if name in stack.source and name != stack.package and "pip" not in found:
        found.insert(0, "pip")
    if (asked or "pip") in found:
        return asked or "pip"
    if found and not asked and len(found) == 1:
        return found[0]
    where = str(change.original.location.path)
    if found:
        flags = " or ".join(f"--{manager}" for manager in found if manager != "pip")
        fix = f"Pass {flags}." if flags else f"Leave out --{asked}."
        raise InputError(f"{name} is listed under {' and '.join(found)}", where=where, fix=fix)
    if change.is_framework(name):
        fix = f"For another version, run `stackbuild add {change.file.arguments} {name}==VERSION`."
        raise InputError(f"{name} is the stack's framework", where=where, fix=fix)
    lock = pins_for(change.original, None)
    if lock and (cause := _why_it_is_locked(lock, name, asked)):
        fix = "It goes with the last package that needs it. `stackbuild why` shows the chain."
        raise InputError(f"the stack does not list {name}: {cause}", where=where, fix=fix)
    listed = [package_name(line) for lines in change.packages().values() for line in lines]
    nearest = difflib.get_close_matches(name, [*listed, *stack.source], 1)
    hint = f"Did you mean {nearest[0]}?" if nearest else None
    raise InputError(f"the stack does not list {name}", where=where, fix=hint)


def _why_it_is_locked(lock: Lock, name: str, manager: Manager | None) -> str | None:
    for package in named(lock, name):
        if package.purpose or manager not in (None, package.manager):
            continue
        reason = lock.reasons.get(package.manager, {}).get(package.name)
        needers = [who.removeprefix(BY_WHEEL) for who, _ in reason.needed_by] if reason else []
        others = [who for who in dict.fromkeys(needers) if who != BY_STACK]
        return f"it is needed by {abridged(others, 4) or 'another package'}"
    return None


def _without(change: StackChange, manager: Manager, name: str) -> StackChange:
    wanted = change.packages()
    wanted[manager] = [line for line in wanted[manager] if package_name(line) != name]
    change = change.unlisted(manager, name)
    text = change.text
    if manager != "apt":
        for number, module in reversed(list(enumerate(text.items(("probe", "imports"))))):
            if not ProbeChecks.model_construct(imports=(module,)).without(name).imports:
                text = text.remove(("probe", "imports", number))
    if manager == "pip":
        for key in text.get(("source",)) or ():
            if package_name(key) == name:
                text = text.remove(("source", key))
        if name in change.to(text).file.stack.source:
            text = text.append(("without",), name)
    return change.to(text).inheriting_only(wanted)
