"""Resolving a stack and writing its lock file, for `lock` and for what finds no lock to build."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from stackbuild.engine.interface import Engine
from stackbuild.errors import HostError, InputError, NetworkError, StackbuildError, StaleLockError
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.host.files import Output
from stackbuild.lock import staleness
from stackbuild.lock.downloads import Download, unnamed_downloads
from stackbuild.lock.model import FOREIGN, FOREIGN_FIX, Lock, Manager, Reason, is_lock
from stackbuild.lock.packages import BY_WHEEL, Change, changes, describe, packages
from stackbuild.lock.staleness import current_lock, lock_advice
from stackbuild.plan import planned
from stackbuild.progress import Reporter
from stackbuild.resolve.locker import resolve
from stackbuild.resolve.previous import Previous
from stackbuild.resolve.pypi.conflicts import ConflictError
from stackbuild.stack.document import read_document
from stackbuild.stack.load import StackFile


@dataclass(frozen=True)
class LockResult:
    """A stack's lock file, whether this call changed it, and the packages that it added, removed
    and moved."""

    stack: str
    path: Path
    changed: bool
    changes: tuple[Change, ...] = ()

    def lines(self) -> list[str]:
        """The changes as the command line prints them."""
        return describe(self.changes)

    def as_json(self) -> dict[str, object]:
        found = [change.as_json() for change in self.changes]
        return {"stack": self.stack, "path": self.path, "changed": self.changed, "changes": found}


def lock_to_fetch(file: StackFile, fetcher: Fetcher, engine: Callable[[], Engine]) -> Lock:
    """The current lock, or a new one if there is none."""
    if not (lock := current_lock(file)):
        return write_lock(file, None, fetcher, engine)
    confirm_downloads(file, lock, fetcher, engine)
    return lock


def confirm_downloads(
    file: StackFile, lock: Lock, fetcher: Fetcher, engine: Callable[[], Engine]
) -> None:
    """Before a current lock's files are fetched. Those in the store send no request anywhere."""
    doubts = staleness.perhaps_added(file.stack, lock, fetcher.cache)
    absent = [one for one in doubts if not fetcher.store.holds(one.pin.sha256)]
    if fetcher.offline:  # which still reads a folder or a repository that the lock names
        absent = [one for one in absent if not one.may_be_implied]
    if added := really_added(file, lock, absent, fetcher, engine):
        raise staleness.unasked(file, added)


def really_added(
    file: StackFile,
    held: Lock,
    doubts: Sequence[Download],
    fetcher: Fetcher,
    engine: Callable[[], Engine],
) -> list[Download]:
    """Those of the downloads that resolving again, with the lock's pins, does not lead to."""
    certain = [one for one in doubts if not one.may_be_implied]
    if certain or not doubts:
        return certain
    fetcher.reporter.step(f"Checking what in {file.name} leads to {doubts[0]}")
    resolved = resolve_lock(file, held, fetcher, engine)
    implied = {one.place for one in unnamed_downloads(file.stack, resolved)}
    return [one for one in doubts if one.place not in implied]


def write_lock(
    file: StackFile, previous: Lock | None, fetcher: Fetcher, engine: Callable[[], Engine]
) -> Lock:
    """Lock the stack, and report what changed."""
    begin_locking(file, fetcher)
    resolved = resolve_lock(file, previous, fetcher, engine)
    for line in describe(changes(previous, resolved)):
        fetcher.reporter.step(f"  {line}")
    save_lock(file, resolved, fetcher.reporter)
    return resolved


def begin_locking(file: StackFile, fetcher: Fetcher) -> None:
    """Raises what can be known before the minutes that resolving may take."""
    file.choice()  # a stack that can't work is the first thing to say
    if fetcher.offline:
        raise StaleLockError(
            f"{file.name} has no lock, and this is --offline", fix=lock_advice(file)
        )
    _output(file).check()
    fetcher.reporter.step(f"Locking {file.name}")


def resolve_lock(
    file: StackFile,
    previous: Lock | None,
    fetcher: Fetcher,
    engine: Callable[[], Engine],
    update: Collection[str] = (),
) -> Lock:
    """A new lock, which is not written. It keeps the pins of `previous` wherever they still fit,
    but for the packages named in `update`."""
    if previous and any(
        one.pin.kind not in ("wheel", "sdist") for one in unnamed_downloads(file.stack, previous)
    ):
        # Or apt's and conda's packages would be taken as they are, from wherever the lock says.
        previous = previous.model_copy(update={"solved": {}})
    previous = previous and _with_versions_of_its_files(previous, fetcher.reporter)
    try:
        pinned = resolve(file.stack, file.choice(), Previous(previous, update), fetcher, engine)
        return planned(file.stack, pinned)
    except StackbuildError as error:
        if not (error.where or isinstance(error, HostError)):
            error.where = _place_of(error, file.location.path)
        raise


def _with_versions_of_its_files(lock: Lock, reporter: Reporter) -> Lock:
    edited = staleness.edited_versions(lock)
    for pin, version in edited.items():
        reporter.notice(
            f"The lock gave {pin.name} as {pin.version}, but pinned the file of {version}. "
            "To choose a version, name it in the stack, as `stackbuild add` does."
        )
    layers = {
        layer: tuple(
            pin.model_copy(update={"version": edited[pin]}) if pin in edited else pin
            for pin in pins
        )
        for layer, pins in lock.layers.items()
    }
    return lock.model_copy(update={"layers": layers})


def _place_of(error: StackbuildError, path: Path) -> str:
    """With the line to change, if this file has it and not one that it extends."""
    if isinstance(error, ConflictError) and error.roots:
        name = error.remedy.name if error.remedy else error.roots[0]
        with suppress(InputError, InvalidRequirement):
            document = read_document(path)
            listed = document.values.get("pip") or []
            for number, text in enumerate(listed if isinstance(listed, list) else [listed]):
                if canonicalize_name(Requirement(str(text)).name) == name:
                    return document.where(("pip", number))
    return str(path)


def save_lock(file: StackFile, lock: Lock, reporter: Reporter) -> None:
    output = _output(file)
    is_first = not output.path.exists()
    output.write(lock.text().encode())
    if is_first:
        reporter.step(f"Wrote {output.path}")
        reporter.hint("Commit the lock, so that every machine builds the same image.")


def _output(file: StackFile) -> Output:
    return Output(file.new_lock_path, is_ours=is_lock, refusal=FOREIGN, fix=FOREIGN_FIX)


def with_reasons(held: Lock, resolved: Lock) -> Lock:
    """`held` with its pins and recipe, and the reasons for each package that `resolved` shares."""

    def files(lock: Lock) -> set[tuple[Manager, str, str]]:
        return {(p.manager, p.name, p.pin.sha256) for p in packages(lock) if not p.purpose}

    shared = {(manager, name) for manager, name, _ in files(held) & files(resolved)}
    others = {(manager, name) for manager, name, _ in files(resolved)} - shared

    def is_other(manager: Manager, who: str) -> bool:
        name = who.removeprefix(BY_WHEEL)
        return (manager if name == who else "pip", name) in others

    reasons = {
        manager: {
            name: Reason(
                needed_by=tuple(one for one in reason.needed_by if not is_other(manager, one[0])),
                held_by=reason.held_by,
            )
            for name, reason in found.items()
            if (manager, name) in shared
        }
        for manager, found in resolved.reasons.items()
    }
    return held.model_copy(update={"reasons": reasons, "solved": resolved.solved})


def really_lost(
    file: StackFile,
    held: Lock,
    doubts: list[str],
    fetcher: Fetcher,
    engine: Callable[[], Engine],
) -> list[str]:
    """The packages that a lock lacks, found by resolving again with its pins."""
    if not doubts:
        return []
    fetcher.reporter.step(f"Checking whether the lock of {file.name} has lost {', '.join(doubts)}")
    try:
        return staleness.gained(held, resolve_lock(file, held, fetcher, engine))
    except NetworkError as error:
        message = (
            f"the lock does not list {', '.join(doubts)}, and resolving failed: {error.message}"
        )
        raise StaleLockError(message, where=str(file.lock_path), fix=error.fix) from None
