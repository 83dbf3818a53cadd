"""Files kept by their sha256. Nothing enters the store before its hash is checked."""

import hashlib
import os
import re
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import httpx
from filelock import FileLock

from stackbuild.errors import NetworkError
from stackbuild.fetch.http import Http, RetryError
from stackbuild.host.cache import Cache, sha256_of
from stackbuild.host.shared_store import SharedStore
from stackbuild.progress import Reporter

SHA256 = re.compile(r"[0-9a-f]{64}")


class CancelledError(Exception):
    """The download was stopped from another thread; what it got so far is kept."""


class Store:
    def __init__(
        self, root: Path, http: Http, reporter: Reporter, shared: SharedStore | None = None
    ) -> None:
        self._cache = Cache(root.parent)
        self._files, self._partials = root / "sha256", root / "partial"
        self._http = http
        self._reporter = reporter
        self._shared, self._can_offer = shared, True
        self._verified: set[str] = set()
        self.cancel = threading.Event()

    def path(self, sha256: str) -> Path:
        if not SHA256.fullmatch(sha256):  # it may come from a server
            raise NetworkError(f"a server gives {sha256[:80]!r} as a sha256")
        return self._files / sha256

    def holds(self, sha256: str) -> bool:
        """Whether the file is there and intact. A damaged one is thrown out."""
        path = self.path(sha256)
        if sha256 not in self._verified and path.is_file():
            if sha256_of(path) == sha256:
                self._verified.add(sha256)
                with suppress(OSError):  # for `prune`; engines go by the other time
                    os.utime(path, ns=(time.time_ns(), path.stat().st_mtime_ns))
            else:
                self._reporter.notice(f"The stored file {sha256[:12]} was damaged and is dropped.")
                path.unlink(missing_ok=True)
        return sha256 in self._verified

    def add(self, chunks: Iterable[bytes], sha256: str, archive: Path | None = None) -> bool:
        """Keep a file that came some other way, as in an imported `archive`. False, with nothing
        kept, if its hash differs."""
        partial, digest = self._partial(uuid.uuid4().hex), hashlib.sha256()
        try:
            with partial.open("wb") as file:
                for chunk in chunks:
                    file.write(chunk)
                    digest.update(chunk)
            if digest.hexdigest() != sha256:
                return False
            if not self.holds(sha256):  # a job on another node may have the held one open
                self._keep(partial, sha256)
            if archive and self._cache.owns("store/sha256", self.path(sha256)):
                self._cache.claim(self.path(sha256), str(archive.absolute()))
        finally:
            self._cache.remove(partial)
        self._verified.add(sha256)
        return True

    def take(self, sha256: str, size: int | None) -> bool:
        """Copy the file from the shared store, if some user there has the right one. The size
        bounds what a wrong one costs."""
        if self._shared and size is not None:
            for path, chunks in self._shared.copies(self.path(sha256).name, size):
                if self.add(chunks, sha256):
                    return True
                self._reporter.notice(f"{path} does not match its hash, and is not used.")
        return False

    def download(
        self,
        url: str,
        name: str,
        sha256: str | None,
        size: int | None,
        *,
        apt: bool = False,
        headers: Mapping[str, str] = {},
        share: bool = False,
    ) -> str:
        """Put the file in the store, going on from an earlier try. Returns its sha256.

        With `share` it goes to the shared store too, but only if every byte came from this URL:
        what was here before may have come from a private place.
        """
        key = self.path(sha256).name if sha256 else hashlib.sha256(url.encode()).hexdigest()
        partial = self._partial(key)
        with FileLock(partial.with_suffix(".lock")):
            if sha256 and self.holds(sha256):
                return sha256
            if not sha256:  # with no hash to check, two halves can't be shown to belong together
                partial.unlink(missing_ok=True)
            with self._reporter.transfer(name, size) as progress:
                resumed = partial.exists()
                actual = self._receive(url, partial, size, progress, apt, headers)
                if resumed and actual != sha256:
                    partial.unlink()
                    actual = self._receive(url, partial, size, progress, apt, headers)
            if sha256 and actual != sha256:
                partial.unlink()
                raise NetworkError(
                    f"{url} has sha256 {actual}, not the expected {sha256}",
                    fix="The server or a proxy sent other bytes. Try again, or another mirror.",
                )
            self._keep(partial, actual)
        self._verified.add(actual)
        if share and not resumed:
            self._offer(actual)
        return actual

    def imported_from(self, sha256: str) -> str:
        """The archive that brought this file, even if the file is gone. Empty if none did."""
        return self._cache.note(self.path(sha256))

    def _offer(self, sha256: str) -> None:
        if self._shared and self._can_offer:
            try:
                self._shared.offer(self.path(sha256))
            except OSError as error:
                self._can_offer = False
                cause = error.strerror or error
                self._reporter.notice(f"Downloads can't be shared in {self._shared.root}: {cause}.")

    def _partial(self, name: str) -> Path:
        self._partials.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._cache.claim(self._partials / name)
        return self._partials / name

    def _keep(self, partial: Path, sha256: str) -> None:
        self._files.mkdir(mode=0o700, exist_ok=True)
        if not self.path(sha256).exists():
            self._cache.claim(self.path(sha256))
        partial.chmod(0o644)
        partial.replace(self.path(sha256))

    def _receive(
        self,
        url: str,
        partial: Path,
        size: int | None,
        progress: Callable[[int], None],
        apt: bool,
        own: Mapping[str, str],
    ) -> str:
        def held() -> int:
            return partial.stat().st_size if partial.exists() else 0

        def headers() -> dict[str, str]:
            return {**own, "Accept-Encoding": "identity"} | (
                {"Range": f"bytes={held()}-"} if held() else {}
            )

        def read(response: httpx.Response) -> str:
            if response.status_code == 416:  # we hold all of it already, or too much
                return sha256_of(partial)
            resuming = response.status_code == 206
            with partial.open("a+b" if resuming else "w+b") as file:
                file.seek(0)
                digest = hashlib.file_digest(file, "sha256")
                # Raw, since some servers label a .tar.gz as gzip-encoded.
                for chunk in response.iter_raw():
                    if self.cancel.is_set():
                        raise CancelledError
                    file.write(chunk)
                    digest.update(chunk)
                    progress(file.tell())
                    if size and file.tell() > size:
                        break
                if size and file.tell() < size and "Content-Length" not in response.headers:
                    raise RetryError("the connection closed before the end of the file")
            return digest.hexdigest()

        return self._http.stream(url, read, headers, also=(416,), apt=apt)
