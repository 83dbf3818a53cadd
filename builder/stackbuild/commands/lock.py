"""`lock`, and the lock that other commands build from."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from stackbuild.atomic import write_atomically
from stackbuild.errors import StackbuildError, StaleLockError
from stackbuild.lockfile import Lock, read_lock
from stackbuild.reporting import SILENT, Reporter
from stackbuild.settings import load_settings
from stackbuild.stack.load import StackFile, load

if TYPE_CHECKING:
    from stackbuild.engine.interface import Engine
    from stackbuild.fetch.fetcher import Fetcher


@dataclass(frozen=True)
class LockResult:
    stack: str
    path: Path
    changed: bool


def lock(
    stack: str | Path,
    *,
    base: str | None = None,
    check: bool = False,
    update: bool = False,
    engine: str | None = None,
    reporter: Reporter = SILENT,
) -> LockResult:
    """Pin every file of a stack. `check` only raises StaleLockError if that would change the
    lock; `update` forgets the earlier pins."""
    return lock_file(
        load(stack, base), check=check, update=update, engine=engine, reporter=reporter
    )


def lock_file(
    file: StackFile, *, check: bool, update: bool, engine: str | None, reporter: Reporter
) -> LockResult:
    path = file.lock_path
    if check:
        if not (path and current_lock(file)):
            raise StaleLockError(f"{file.name} has no lock", fix=_mend(file))
        return LockResult(file.name, path, False)
    previous = read_lock(path) if path and not update else None
    if path and previous and previous.stack == file.stack.checksum():
        return LockResult(file.name, path, False)

    from stackbuild.engine.select import lazy_engine
    from stackbuild.fetch.fetcher import Fetcher

    before = path.read_bytes() if path else None
    with Fetcher(load_settings(), reporter) as fetcher, lazy_engine(engine, reporter) as opened:
        written = write_lock(file, previous, fetcher, opened)
    return LockResult(file.name, file.new_lock_path, written.text().encode() != before)


def current_lock(file: StackFile) -> Lock | None:
    """None if there is none; an error if it is stale."""
    if not (path := file.lock_path):
        return None
    found = read_lock(path)
    if found.stack != file.stack.checksum():
        message = f"the lock is stale: {file.name} has changed since it was locked"
        raise StaleLockError(message, where=str(path), fix=_mend(file))
    return found


def write_lock(
    file: StackFile, previous: Lock | None, fetcher: "Fetcher", engine: "Callable[[], Engine]"
) -> Lock:
    from stackbuild.resolve.locker import resolve

    choice = file.choice()
    if fetcher.offline:
        raise StaleLockError(f"{file.name} has no lock, and this is --offline", fix=_mend(file))
    fetcher.reporter.step(f"Locking {file.name}")
    try:
        resolved = resolve(file.stack, choice, previous, fetcher, engine)
    except StackbuildError as error:
        error.where = error.where or (str(file.location.path) if error.exit_code != 3 else None)
        raise
    is_first = not file.new_lock_path.exists()
    write_atomically(file.new_lock_path, resolved.text().encode())
    if is_first:
        fetcher.reporter.notice(
            f"Wrote {file.new_lock_path}. Commit it, so that every machine builds the same image."
        )
    return resolved


def _mend(file: StackFile) -> str:
    return f"Run `stackbuild lock {file.arguments}`."


def usable_lock(file: StackFile) -> Lock | None:
    """The lock if there is one and it is not stale."""
    try:
        return current_lock(file)
    except StaleLockError:
        return None
