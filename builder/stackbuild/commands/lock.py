"""`lock`."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from stackbuild.engine.select import lazy_engine
from stackbuild.errors import IncompatibleError, InputError, StackbuildError, StaleLockError
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.host.cache import Cache
from stackbuild.lock import staleness
from stackbuild.lock.model import Lock, read_lock
from stackbuild.lock.packages import absence, changes, hold, named, packages
from stackbuild.lock.staleness import current_lock, incomplete, lock_advice, unasked
from stackbuild.plan import migrated
from stackbuild.progress import SILENT, Reporter
from stackbuild.resolve.locking import (
    LockResult,
    begin_locking,
    really_added,
    really_lost,
    resolve_lock,
    save_lock,
    with_reasons,
)
from stackbuild.settings import load_settings
from stackbuild.stack.load import StackFile, load


def lock(
    stack: str | Path,
    *,
    base: str | None = None,
    check: bool = False,
    update: bool = False,
    update_packages: Sequence[str] = (),
    add_reasons: bool = False,
    engine: str | None = None,
    reporter: Reporter = SILENT,
) -> LockResult:
    """Pin every file of a stack. `check` only raises StaleLockError if that would change the
    lock; `update` forgets the earlier pins; `update_packages` moves those packages past the date,
    and others only where they need it; `add_reasons` records in a current lock what `why` reads,
    and moves no pin."""
    names = [update_packages] if isinstance(update_packages, str) else list(update_packages)
    _refuse_conflicts(names, check, update, add_reasons)
    file = load(stack, base)
    path = file.lock_path
    if check and not (path and current_lock(file)):
        raise StaleLockError(f"{file.name} has no lock", fix=lock_advice(file))
    earlier = _earlier(path, may_be_damaged=update and not check)
    previous = earlier if check or not update else None
    settings = load_settings(file.folder)

    current, missing, doubts, downloads = None, [], [], []
    if previous and previous.stack == file.stack.checksum():
        missing = [
            *staleness.lost(file.stack, previous),
            *staleness.lost_sources(file.stack, previous),
        ]
        if missing and check:
            raise incomplete(file, missing)
        if not missing:
            current = previous
            doubts = staleness.perhaps_lost(file.stack, previous, Cache(settings.home))
            downloads = staleness.perhaps_added(file.stack, previous, Cache(settings.home))
            _refuse_unknown(file, current, names)

    result = partial(_saved, file, earlier, reporter, migrate=not check)
    if current and not (doubts or downloads or names or add_reasons):
        return result(current)
    with (
        Fetcher(settings, reporter) as fetcher,
        lazy_engine(engine, reporter, settings=fetcher.settings) as opened,
    ):
        if current and (doubts or downloads):
            added = []
            try:
                added = really_added(file, current, downloads, fetcher, opened)
                missing = really_lost(file, current, doubts, fetcher, opened)
            except StackbuildError as error:
                # Today's facts may not refuse a current lock, and migrating needs no network.
                by_the_facts = isinstance(error, IncompatibleError | InputError)
                if not by_the_facts and (check or current.recipe):
                    raise
                reporter.notice(f"Whether the lock is whole was not checked: {error.message}")
            if check and (added or missing):
                raise unasked(file, added) if added else incomplete(file, missing)
            current = None if added or missing else current
        if current and not (names or add_reasons):
            return result(current)
        begin_locking(file, fetcher)
        resolved = resolve_lock(file, previous, fetcher, opened, names)
    if current and add_reasons:
        return result(_explained(current, resolved, reporter))
    _refuse_unknown(file, resolved, [one for one in names if not (earlier and named(earlier, one))])
    for name in names:
        _report_hold(file, previous, resolved, name, reporter)
    # If nothing moved, the image stays too: a new lock would bring today's recipe.
    return result(current if current and not changes(current, resolved) else resolved)


def _refuse_conflicts(names: Sequence[str], check: bool, update: bool, add_reasons: bool) -> None:
    if (names and (check or add_reasons)) or (add_reasons and (check or update)):
        raise InputError(
            f"{'--update-package' if names else '--add-reasons'} can't be used with "
            f"{'--check' if check else '--add-reasons' if names else '--update'}",
            fix="Run them one after the other.",
        )


def _saved(
    file: StackFile, earlier: Lock | None, reporter: Reporter, new: Lock, *, migrate: bool
) -> LockResult:
    """Writes the new lock, in today's format, unless it is what the file holds already."""
    is_migrated = migrate and not new.recipe
    if is_migrated:
        new = migrated(file.stack, new)
    if file.lock_path and new == earlier:
        return LockResult(file.name, file.lock_path, False)
    save_lock(file, new, reporter)
    if is_migrated:
        reporter.notice(
            f"The lock now has format {new.format}, which holds the image's recipe. Its pins "
            "and its image are the same."
        )
    return LockResult(file.name, file.new_lock_path, True, changes(earlier, new))


def _earlier(path: Path | None, may_be_damaged: bool) -> Lock | None:
    if path and may_be_damaged:
        with suppress(InputError):
            return read_lock(path)
        return None
    return read_lock(path) if path else None


def _refuse_unknown(file: StackFile, held: Lock, names: Sequence[str]) -> None:
    for name in names:
        if not named(held, name):
            message, hints = absence(held, name)
            fix = " ".join(hints) or "To add a package, list it in the stack."
            raise InputError(message, where=str(file.lock_path or file.location.path), fix=fix)


def _report_hold(
    file: StackFile, previous: Lock | None, resolved: Lock, name: str, reporter: Reporter
) -> None:
    """Say why a package that was to move stayed, or stopped short."""
    before = {(one.manager, one.pin.sha256) for one in named(previous, name)} if previous else set()
    found = named(resolved, name)
    for package in [one for one in found if not one.purpose] or found[:1]:
        has_stayed = (package.manager, package.pin.sha256) in before
        label = f"{package.name} ({package.manager})" if len(found) > 1 else package.name
        held = hold(resolved, file.stack, package)
        if package.purpose and package.manager == "pip":
            reporter.notice(
                f"{label} stays at {package.version}. It is only used {package.purpose}, and "
                "moves with that package."
            )
        elif held and held.kind not in ("date", "lock") and package.pin.tree is None:
            verb = "stays at" if has_stayed else "goes no further than"
            reporter.notice(f"{label} {verb} {package.version}. {held.message}")
        elif has_stayed:
            reporter.notice(f"{label} stays at {package.version}, the newest that fits.")


def _explained(current: Lock, resolved: Lock, reporter: Reporter) -> Lock:
    explained = with_reasons(current, resolved)
    if left := [
        one.name
        for one in packages(explained)
        if not one.purpose and one.name not in explained.reasons.get(one.manager, {})
    ]:
        reporter.notice(
            f"No reasons were found for {', '.join(left)}: resolving the stack today does not give "
            "those files. They stay pinned."
        )
    return explained
