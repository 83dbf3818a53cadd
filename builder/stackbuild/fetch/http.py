"""HTTP with the user's proxy, CAs and credentials, and with retries."""

import netrc
import os
import ssl
import threading
import time
from collections.abc import Callable, Container, Iterable, Mapping
from pathlib import Path
from typing import TypeVar
from urllib.request import getproxies

import httpx

from stackbuild.errors import InputError, NetworkError, redact
from stackbuild.fetch.file_urls import FileTransport, with_host
from stackbuild.fetch.site import Site
from stackbuild.settings import Settings

T = TypeVar("T")

PAUSES = (0.5, 1.0, 2.0, 4.0)
TIMEOUT = httpx.Timeout(120, connect=15)
_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


class NotFoundError(NetworkError):
    """The server answered, and does not have that."""


class RetryError(Exception):
    """Raised by a reader of a response to have the request made again."""


class Http:
    def __init__(self, settings: Settings, site: Site) -> None:
        self._settings = settings
        self._site = site
        self._clients: dict[str | None, httpx.Client] = {}
        self._logins: dict[bytes, tuple[str, str]] = {}
        self._guard = threading.Lock()
        self._context: ssl.SSLContext | None = None

    def close(self) -> None:
        for client in self._clients.values():
            client.close()

    def get(
        self,
        url: str,
        headers: Mapping[str, str] | None = None,
        *,
        also: Container[int] = (),
        apt: bool = False,
    ) -> httpx.Response:
        """A whole response, whose status is a success or one of `also`."""
        return self.stream(url, _whole, lambda: headers or {}, also=also, apt=apt)

    def send(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        content: bytes | None,
        *,
        also: Container[int] = (),
    ) -> httpx.Response:
        """As `get`, for a request that does no harm if it is made twice."""
        return self.stream(url, _whole, lambda: headers, also=also, method=method, content=content)

    def stream(
        self,
        url: str,
        read: Callable[[httpx.Response], T],
        headers: Callable[[], Mapping[str, str]] = dict,
        *,
        also: Container[int] = (),
        apt: bool = False,
        method: str = "GET",
        content: bytes | None = None,
    ) -> T:
        """Hand the open response to `read`, and again after a fault that may pass."""
        client = self._client(apt)
        for pause in (*PAUSES, None):
            wait = 0.0
            try:
                sent = headers()
                login = None if "Authorization" in sent else self._login(httpx.URL(url))
                with client.stream(
                    method, with_host(url), headers=sent, auth=login, content=content
                ) as response:
                    if response.is_success or response.status_code in also:
                        return read(response)
                    cause = f"{response.status_code} {response.reason_phrase}"
                    _give_up_if_final(url, response.status_code, cause)
                    after = response.headers.get("Retry-After", "")
                    wait = min(int(after), 60) if after.isdecimal() else 0
            except (httpx.InvalidURL, httpx.UnsupportedProtocol) as error:
                if redact(url) != url:  # the error may quote a part of the password
                    fix = "In a password, write / as %2F, # as %23 and ? as %3F."
                    raise NetworkError(f"the mirror's URL {url} can't be read", fix=fix) from None
                raise InputError(f"{url} is not a URL that can be fetched: {error}") from None
            except (httpx.RequestError, RetryError) as error:
                cause = str(error) or type(error).__name__
                if "CERTIFICATE_VERIFY_FAILED" in cause:
                    fix = "If your site has its own CA, name it in SSL_CERT_FILE or as `ca`."
                    raise NetworkError(f"{url}: {cause}", fix=fix) from None
            if pause is not None:
                time.sleep(max(pause, wait))
        fix = "Check the network, and the proxy and mirrors that `stackbuild doctor` shows."
        raise NetworkError(f"{url}: {cause} ({len(PAUSES) + 1} tries)", fix=fix)

    def ca_files(self) -> list[Path]:
        named = [self._settings.ca, self._site.pip("cert"), self._site.conda("ssl_verify")]
        named += map(os.environ.get, _CA_VARIABLES)
        paths = [Path(os.path.expanduser(name)) for name in named if isinstance(name, str | Path)]
        # A stale variable of another tool is no reason to stop; a wrong `ca` of our own is.
        return [p for p in dict.fromkeys(paths) if p.is_file() or p == self._settings.ca]

    def trust(self, files: Iterable[Path]) -> None:
        """Further CAs, from now on."""
        for path in files:
            with self._guard:
                _load_ca(self._tls(), path)

    def proxy(self, apt: bool = False) -> str | None:
        """A configured proxy. None leaves it to the proxy variables, which httpx reads."""
        if self._settings.proxy or getproxies().keys() & {"http", "https", "all"}:
            return self._settings.proxy
        servers = self._site.conda("proxy_servers")
        conda = servers.get("https") or servers.get("http") if isinstance(servers, dict) else None
        return (self._site.apt_proxy if apt else None) or self._site.pip("proxy") or conda

    def _client(self, apt: bool) -> httpx.Client:
        with self._guard:
            proxy = self.proxy(apt)
            if proxy not in self._clients:
                mounts: dict[str, httpx.BaseTransport | None] = {"file://": FileTransport()}
                mounts |= dict.fromkeys(("all://localhost", "all://127.0.0.1") if proxy else ())
                try:
                    self._clients[proxy] = httpx.Client(
                        verify=self._tls(),
                        proxy=proxy if not proxy or "://" in proxy else f"http://{proxy}",
                        mounts=mounts,
                        timeout=TIMEOUT,
                        follow_redirects=True,
                        headers={"User-Agent": "stackbuild"},
                    )
                except (ValueError, ImportError, httpx.InvalidURL) as error:
                    has_login = any("@" in (one or "") for one in (proxy, *getproxies().values()))
                    cause = "percent-encode its password" if has_login else error
                    raise InputError(f"the proxy setting can't be used: {cause}") from None
            return self._clients[proxy]

    def _tls(self) -> ssl.SSLContext:
        if self._context is None:
            context = httpx.create_ssl_context(trust_env=False)
            context.load_default_certs()
            for path in self.ca_files():
                _load_ca(context, path)
            self._context = context
        return self._context

    def _login(self, url: httpx.URL) -> tuple[str, str] | None:
        """An index's password also serves for the files that it links to on the same host."""
        if url.username:
            self._logins[url.netloc] = (url.username, url.password)
        if url.netloc in self._logins:
            return self._logins[url.netloc]
        try:
            entry = netrc.netrc(os.environ.get("NETRC")).authenticators(url.host)
        except (OSError, netrc.NetrcParseError):
            return None
        return (entry[0], entry[2]) if entry else None


def _whole(response: httpx.Response) -> httpx.Response:
    response.read()
    return response


def _load_ca(context: ssl.SSLContext, path: Path) -> None:
    try:
        context.load_verify_locations(path)
    except OSError as error:
        raise InputError(f"can't read the CA certificates in {path}: {error}") from None


def _give_up_if_final(url: str, status: int, cause: str) -> None:
    if status in (404, 410):
        raise NotFoundError(f"{url}: {cause}")
    if status in (401, 403, 407):
        fix = "If it needs a password, put that in the mirror's URL or in ~/.netrc."
        raise NetworkError(f"{url}: {cause}", fix=fix)
    if status < 500 and status not in (408, 429):
        raise NetworkError(f"{url}: {cause}")
