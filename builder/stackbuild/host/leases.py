"""Who is using stackbuild's home, so that `prune` takes nothing from under them.

Each user holds a lock of its own, which ends with its process however that ends.
"""

import os
import platform
import re
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from stackbuild.host.cache import Cache
from stackbuild.progress import Reporter

_NAME = re.compile(r"[0-9a-f]{32}\.lease")


@contextmanager
def lease(home: Path) -> Iterator[None]:
    cache = Cache(home)
    cache.refuse_if_anothers()
    own = cache.folder("leases") / f"{uuid.uuid4().hex}.lease"
    with ExitStack() as held:
        # A home that is read-only, or on a file system with no locks, can still be used.
        with suppress(OSError, NotImplementedError), _gate(cache):
            cache.claim(own, f"process {os.getpid()} on {platform.node()}")
            held.callback(cache.remove, own)
            held.enter_context(FileLock(own))
            cache.close_to_others()
        yield


@contextmanager
def alone(home: Path, reporter: Reporter) -> Iterator[None]:
    """Waits for the others to finish, and has newcomers wait."""
    cache = Cache(home)
    named: set[str] = set()
    while True:
        # The gate is let go between tries: a lease's holder may need a second one to finish.
        with _gate(cache):
            if not (others := holders(home)):
                for path in cache.owned("leases"):  # of processes that were killed
                    cache.remove(path)
                yield
                return
        if not named.issuperset(others):
            reporter.notice(
                f"Waiting for another stackbuild that is using the cache: {', '.join(others)}."
            )
            named.update(others)
        time.sleep(0.2)


def holders(home: Path) -> list[str]:
    """The processes that use the home now, in words."""
    cache = Cache(home)
    held = filter(_is_held, cache.folder("leases").glob("*.lease"))
    return sorted({cache.note(path) or "an unknown process" for path in held})


def _gate(cache: Cache) -> FileLock:
    cache.start_receipts()
    # Whoever can read a lock's file can hold it.
    cache.folder("leases").mkdir(mode=0o700, parents=True, exist_ok=True)
    return FileLock(cache.folder("leases") / "gate.lock")


def _is_held(path: Path) -> bool:
    # Trying a lock may empty its file, so one with anything in it is left alone.
    with suppress(FileNotFoundError):
        if _NAME.fullmatch(path.name) and not path.stat().st_size:
            try:
                with FileLock(path, blocking=False):
                    pass
            except Timeout:
                return True
    return False
