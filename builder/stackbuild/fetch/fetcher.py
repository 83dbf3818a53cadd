"""Locked files, from whichever mirror has them, into the store."""

import shlex
import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Self
from urllib.parse import quote

from stackbuild.errors import NetworkError, StaleLockError
from stackbuild.facts.frameworks import framework_behind
from stackbuild.fetch.git import GitCopy, write_tar
from stackbuild.fetch.host_config import HostConfig
from stackbuild.fetch.http import Http
from stackbuild.fetch.index_pages import IndexPages
from stackbuild.fetch.mirrors import Mirrors
from stackbuild.fetch.store import CancelledError, Store
from stackbuild.host.cache import Cache
from stackbuild.host.leases import lease
from stackbuild.host.shared_store import SharedStore
from stackbuild.lock.model import Artifact, Tree
from stackbuild.progress import Reporter
from stackbuild.settings import Settings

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
        self._fetch, self.cancel = fetch, cancel
        self._failures: list[Exception] = []
        self._news = threading.Condition()
        # Not a pool, whose threads would hold up Ctrl-C for as long as a server stalls.
        self._workers = [threading.Thread(target=self._work, daemon=True) for _ in range(PARALLEL)]

    def __enter__(self) -> Self:
        self.cancel.clear()
        for worker in self._workers:
            worker.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        if kind:
            self.cancel.set()
        if kind is None or issubclass(kind, Exception):
            for worker in self._workers:
                worker.join()
            self.cancel.clear()

    def wait(self, artifacts: Iterable[Artifact] | None = None) -> None:
        """Until these are in the store; by default, all."""
        wanted = set(self._absent) if artifacts is None else {one.sha256 for one in artifacts}
        with self._news:
            # With a timeout, since Windows lets no Ctrl-C into a wait that has none.
            while not self.cancel.is_set() and not self._absent.isdisjoint(wanted):
                self._news.wait(0.5)
        self.check()

    def check(self) -> None:
        if self.cancel.is_set():
            raise self._failures[0] if self._failures else CancelledError

    def _work(self) -> None:
        while not self.cancel.is_set():
            try:
                artifact = self._waiting.popleft()
            except IndexError:
                return
            try:
                self._fetch(artifact)
            except Exception as failure:
                self._failures.append(failure)
                self.cancel.set()
            with self._news:
                self._absent.remove(artifact.sha256)
                self._news.notify_all()


class Fetcher:
    """All that touches the network, for the length of one command.

    Entering it takes a lease on the cache, so that `prune` leaves its files alone. A function that
    downloads nothing should take the reporter or the cache, and not this.
    """

    def __init__(
        self,
        settings: Settings,
        reporter: Reporter,
        *,
        offline: bool = False,
        host_config: HostConfig | None = None,
    ) -> None:
        self._host_config = host_config or HostConfig()
        self.settings = settings
        self._held = ExitStack()
        self.home = settings.home
        self.cache = Cache(settings.home)
        self.reporter = reporter
        self.offline = offline
        self.mirrors = Mirrors(settings, self._host_config)

    def __enter__(self) -> Self:
        self._held.enter_context(lease(self.home))
        return self

    def __exit__(self, *exception: object) -> None:
        self._held.close()

    @cached_property
    def http(self) -> Http:
        http = Http(self.settings, self._host_config)
        self._held.callback(http.close)
        return http

    @cached_property
    def pages(self) -> IndexPages:
        return IndexPages(self.http, self.mirrors)

    @cached_property
    def store(self) -> Store:
        shared = SharedStore(self.settings.shared_store) if self.settings.shared_store else None
        return Store(self.cache.folder("store/sha256").parent, self.http, self.reporter, shared)

    def downloads(self, *groups: Iterable[Artifact]) -> Downloads:
        """A group at a time, and of each the largest first."""
        ordered = (sorted(group, key=lambda one: -(one.size or 0)) for group in groups)
        return Downloads(chain.from_iterable(ordered), self.fetch, self.store.cancel)

    def fetch_all(self, artifacts: Iterable[Artifact]) -> None:
        with self.downloads(artifacts) as downloads:
            downloads.wait()

    def fetch(self, artifact: Artifact) -> Path:
        if self.store.holds(artifact.sha256) or self.store.take(artifact.sha256, artifact.size):
            return self.store.path(artifact.sha256)
        try:
            return self._obtain(artifact)
        except (NetworkError, StaleLockError) as error:
            if archive := self.store.imported_from(artifact.sha256):
                command = f"stackbuild import {shlex.quote(archive)}"
                error.fix = f"It came in an archive. Import that again: `{command}`."
            raise

    def _obtain(self, artifact: Artifact) -> Path:
        name, sha256 = artifact.file_name, artifact.sha256
        if artifact.source in ("git", "folder"):
            return self._make_again(artifact)
        if self.offline:
            fix = "Run once without --offline to download it, or import a bundle that has it."
            raise NetworkError(f"{name} is not in the store", fix=fix)
        failures: list[NetworkError] = []
        for url in self.urls(artifact):
            apt, share = artifact.kind == "deb", self._may_share(artifact, url)
            try:
                self.store.download(url, name, sha256, artifact.size, apt=apt, share=share)
            except NetworkError as failure:
                failures.append(failure)
            else:
                return self.store.path(sha256)
        causes = [failure.message for failure in failures] or ["its index no longer lists it"]
        advice = next((failure.fix for failure in failures if failure.fix), None)
        raise NetworkError(
            "\n  ".join([f"can't download {name}:", *causes]),
            fix=advice or "Use a mirror that has it, or pin afresh: `stackbuild lock --update`.",
        )

    def _may_share(self, artifact: Artifact, url: str) -> bool:
        """A stack's own URL may be a secret in itself, so only a well-known source is public."""
        if not self.settings.shared_store or self.settings.share != "public":
            return self.settings.share == "all"
        source, asked = artifact.source, [url]
        if source == "url" or ("://" in source and not framework_behind(source)):
            return False
        if artifact.kind not in ("deb", "conda"):  # a private index may link to an open host
            asked.append(self.mirrors.index(source))
        return all(map(self.http.is_anonymous, asked))

    def repository(self, origin: str) -> GitCopy:
        return GitCopy(origin, self.settings, self.mirrors)

    def make_tar(self, tree: Tree) -> tuple[str, dict[str, str]]:
        """Put a commit or a folder in the store. Returns its sha256, and its submodules."""
        with self.cache.scratch() as scratch:
            path = scratch / "source.tar"
            submodules = write_tar(tree, path, self.repository, offline=self.offline)
            return self.store.download(path.as_uri(), path.name, None, None), submodules

    def _make_again(self, artifact: Artifact) -> Path:
        tree = artifact.tree
        if not tree or not tree.origin or tree.origin.startswith("./"):
            raise StaleLockError(f"{artifact.name} is a local file, and not in the store")
        if Path(tree.origin).is_file():
            sha256 = self.store.download(Path(tree.origin).as_uri(), artifact.name, None, None)
        else:
            sha256 = self.make_tar(tree)[0]
        if sha256 != artifact.sha256:
            fix = "Pin it afresh with `stackbuild lock --update`."
            raise StaleLockError(f"{tree.origin} no longer gives the locked files", fix=fix)
        return self.store.path(sha256)

    def urls(self, artifact: Artifact) -> list[str]:
        if artifact.source == "url":
            return [self.mirrors.url(artifact.file)]
        if artifact.kind == "deb":
            roots = self.mirrors.archive(artifact.source, artifact.seen)
        elif artifact.kind == "conda":
            roots = self.mirrors.channel(artifact.source)
        else:
            listed = self.pages.files(artifact.source, artifact.name)
            return [self.mirrors.url(file.url) for file in listed if file.name == artifact.file]
        return [f"{root}/{quote(artifact.file)}" for root in roots]
