"""Files that arrive in the background, in a given order."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import Self

from stackbuild.lockfile import Artifact

PARALLEL = 8


class Downloads:
    """The first failure stops the rest, through `cancel`, and is raised to whoever waits."""

    def __init__(
        self,
        artifacts: Iterable[Artifact],
        fetch: Callable[[Artifact], object],
        cancel: threading.Event,
    ) -> None:
        self._waiting = deque({artifact.sha256: artifact for artifact in artifacts}.values())
        self._absent = {artifact.sha256 for artifact in self._waiting}
        self._fetch, self._cancel = fetch, cancel
        self._failures: list[Exception] = []
        self._news = threading.Condition()
        # Not a pool, whose threads would hold up Ctrl-C for as long as a server stalls.
        self._workers = [threading.Thread(target=self._work, daemon=True) for _ in range(PARALLEL)]

    def __enter__(self) -> Self:
        self._cancel.clear()
        for worker in self._workers:
            worker.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        if kind and not self._failures:
            self._cancel.set()
        elif kind is None or issubclass(kind, Exception):
            for worker in self._workers:
                worker.join()
            self._cancel.clear()

    def wait(self, artifacts: Iterable[Artifact] | None = None) -> None:
        """Until these are in the store; by default, all."""
        wanted = set(self._absent) if artifacts is None else {one.sha256 for one in artifacts}
        with self._news:
            # With a timeout, since Windows lets no Ctrl-C into a wait that has none.
            while not self._failures and not self._absent.isdisjoint(wanted):
                self._news.wait(0.5)
        if self._failures:
            raise self._failures[0]

    def _work(self) -> None:
        while not self._cancel.is_set():
            try:
                artifact = self._waiting.popleft()
            except IndexError:
                return
            try:
                self._fetch(artifact)
            except Exception as failure:
                self._failures.append(failure)
                self._cancel.set()
            with self._news:
                self._absent.remove(artifact.sha256)
                self._news.notify_all()
