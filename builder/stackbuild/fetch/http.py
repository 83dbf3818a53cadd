"""HTTP with the user's proxy, CAs and credentials, and with retries."""

import json
import math
import netrc
import os
import re
import ssl
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from functools import cached_property
from html import escape
from http.cookiejar import CookieJar
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote
from urllib.request import getproxies, url2pathname

import httpx

from stackbuild.credentials import holds_credential, redact
from stackbuild.errors import InputError, NetworkError
from stackbuild.fetch.host_config import HostConfig
from stackbuild.fetch.tls import GatheringSocket
from stackbuild.host.text import decode
from stackbuild.host.units import format_duration
from stackbuild.settings import Settings

# How much of a server's error is read, and how much of that is shown.
_MOST_BYTES = 1 << 16
_MOST_CHARACTERS = 600

T = TypeVar("T")

PAUSES = (0.5, 1.0, 2.0, 4.0)
TIMEOUT = httpx.Timeout(120, connect=15)
_LONGEST_WAIT = 60  # seconds, for all that a server asks for with Retry-After
_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")


class NotFoundError(NetworkError):
    """The server answered, and does not have that."""


class RateLimitError(NetworkError):
    """The server takes no more requests for now."""


class RetryError(Exception):
    """Raised by a reader of a response to have the request made again."""


class Http:
    """Threads may share one. It also serves `file:` URLs, so that a mirror may be a folder."""

    def __init__(self, settings: Settings, host_config: HostConfig) -> None:
        self._settings = settings
        self._host_config = host_config
        self._clients: list[httpx.Client] = []
        self._idle: dict[tuple[str | None, bytes], list[httpx.Client]] = defaultdict(list)
        self._proxies: dict[bool, str | None] = {}
        self._logins: dict[bytes, tuple[str, str]] = {}
        self._guard = threading.Lock()
        self._context: ssl.SSLContext | None = None

    def close(self) -> None:
        for client in self._clients:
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
        """As `get`, for a small request to an API that does no harm if it is made twice."""
        return self.stream(
            url, _whole, lambda: headers, also=also, method=method, content=content, stalls=0
        )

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
        stalls: int = 1,
    ) -> T:
        """Hand the open response to `read`, and again after a fault that may pass.

        `stalls` is how often a server that has sent nothing is asked again: a caching mirror may
        be silent while it fetches a file for the first time.
        """
        waited = 0.0
        advice = "Check the network, and the proxy and mirrors that `stackbuild doctor` shows."
        for pause in (*PAUSES, None):
            wait, response = 0.0, None
            try:
                sent, address = headers(), httpx.URL(with_host(url))
                login = None if "Authorization" in sent else self._login(address)
                with (
                    self._client(apt, address.netloc) as client,
                    client.stream(
                        method, address, headers=sent, auth=login, content=content
                    ) as response,
                ):
                    if response.is_success or response.status_code in also:
                        return read(response)
                    cause, wait = cause_of(response), seconds_to_wait(response)
                    _give_up_if_final(url, response.status_code, cause)
                    waited += wait
                    if waited > _LONGEST_WAIT or (response.status_code == 429 and pause is None):
                        raise _come_back_later(url, response.status_code, cause, wait)
            except (httpx.ReadTimeout, httpx.WriteTimeout):
                cause = f"the server was silent for {TIMEOUT.read:g} s"
                if response is None or not response.num_bytes_downloaded:
                    stalls -= 1
                if stalls < 0:
                    raise NetworkError(f"{url}: {cause}", fix=advice) from None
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
            finally:
                # Its stream refers back to it, which would keep its body until a collection.
                if response is not None:
                    response.stream = httpx.ByteStream(b"")
            if pause is not None:
                time.sleep(max(pause, wait))
        raise NetworkError(f"{url}: {cause} ({len(PAUSES) + 1} tries)", fix=advice)

    def is_anonymous(self, url: str) -> bool:
        """Whether a request for it proves nothing of who asks, so that any user here could."""
        try:
            address = httpx.URL(url)
        except httpx.InvalidURL:
            return False
        has_secret = address.query or holds_credential(url) or self._login(address)
        return address.scheme in ("http", "https") and not has_secret

    def ca_files(self) -> list[Path]:
        named = [
            self._settings.ca,
            self._host_config.pip("cert"),
            self._host_config.conda("ssl_verify"),
        ]
        named += map(os.environ.get, _CA_VARIABLES)
        paths = [Path(os.path.expanduser(name)) for name in named if isinstance(name, str | Path)]
        # A stale variable of another tool is no reason to stop; a wrong `ca` of our own is.
        return [p for p in dict.fromkeys(paths) if p.is_file() or p == self._settings.ca]

    def ca_bundle(self) -> bytes:
        """The certificates of those files, each once, and without a key that lies beside one."""
        self._tls()  # which says what is wrong with a file
        found = (one for path in self.ca_files() for one in _CERTIFICATE.findall(path.read_bytes()))
        return b"".join(one + b"\n" for one in dict.fromkeys(found))

    def trust(self, files: Iterable[Path]) -> None:
        """Further CAs, from now on."""
        for path in files:
            with self._guard:
                _load_ca(self._tls(), path)

    def proxy(self, apt: bool = False) -> str | None:
        """A configured proxy. None leaves it to the proxy variables, which httpx reads."""
        if self._settings.proxy or getproxies().keys() & {"http", "https", "all"}:
            return self._settings.proxy
        servers = self._host_config.conda("proxy_servers")
        conda = servers.get("https") or servers.get("http") if isinstance(servers, dict) else None
        return (
            (self._host_config.apt_proxy if apt else None)
            or self._host_config.pip("proxy")
            or conda
        )

    @contextmanager
    def _client(self, apt: bool, host: bytes) -> Iterator[httpx.Client]:
        """One for each request under way. A shared one polls all its connections for each
        request, twice, while the other threads wait."""
        with self._guard:
            if apt not in self._proxies:  # reading the environment is slow, for each request
                self._proxies[apt] = self.proxy(apt)
            idle = self._idle[self._proxies[apt], host]
            client = idle.pop() if idle else self._new_client(self._proxies[apt])
        try:
            yield client
        finally:
            idle.append(client)

    def _new_client(self, proxy: str | None) -> httpx.Client:
        mounts: dict[str, httpx.BaseTransport | None] = {"file://": FileTransport()}
        mounts |= dict.fromkeys(("all://localhost", "all://127.0.0.1") if proxy else ())
        try:
            client = httpx.Client(
                verify=self._tls(),
                proxy=proxy if not proxy or "://" in proxy else f"http://{proxy}",
                mounts=mounts,
                timeout=TIMEOUT,
                follow_redirects=True,
                cookies=_NoCookies(),
                headers={"User-Agent": "stackbuild"},
            )
        except (ValueError, ImportError, httpx.InvalidURL) as error:
            has_login = any("@" in (one or "") for one in (proxy, *getproxies().values()))
            cause = "percent-encode its password" if has_login else error
            raise InputError(f"the proxy setting can't be used: {cause}") from None
        self._clients.append(client)
        return client

    def _tls(self) -> ssl.SSLContext:
        if self._context is None:
            context = httpx.create_ssl_context(trust_env=False)
            context.sslsocket_class = GatheringSocket
            context.load_default_certs()
            loaded = ssl.get_default_verify_paths().cafile  # a whole bundle is slow to load again
            for path in self.ca_files():
                if str(path) != loaded or path == self._settings.ca:
                    _load_ca(context, path)
            self._context = context
        return self._context

    def _login(self, url: httpx.URL) -> tuple[str, str] | None:
        """An index's password also serves for the files that it links to on the same host."""
        if url.username:
            self._logins[url.netloc] = (url.username, url.password)
        if url.netloc in self._logins:
            return self._logins[url.netloc]
        entry = self._netrc.authenticators(url.host) if self._netrc else None
        return (entry[0], entry[2]) if entry else None

    @cached_property
    def _netrc(self) -> netrc.netrc | None:
        try:
            return netrc.netrc(os.environ.get("NETRC"))
        except (OSError, netrc.NetrcParseError):
            return None


class _NoCookies(CookieJar):
    """Harbor takes a request with its cookie for a browser's, and refuses it."""

    def extract_cookies(self, response: object, request: object) -> None:
        pass


def _whole(response: httpx.Response) -> httpx.Response:
    response.read()
    return response


def _load_ca(context: ssl.SSLContext, path: Path) -> None:
    try:
        context.load_verify_locations(path)
    except OSError as error:
        raise InputError(f"can't read the CA certificates in {path}: {error}") from None


def _come_back_later(url: str, status: int, cause: str, wait: float) -> NetworkError:
    asked = format_duration(math.ceil(wait))
    fix = f"The server asks for a wait of {asked}." if wait else "Try again later."
    kind = RateLimitError if status == 429 else NetworkError
    return kind(f"{url}: {cause}", fix=fix)


def _give_up_if_final(url: str, status: int, cause: str) -> None:
    if status in (404, 410):
        raise NotFoundError(f"{url}: {cause}")
    if status in (401, 403, 407):
        fix = "If it needs a password, put that in the mirror's URL or in ~/.netrc."
        raise NetworkError(f"{url}: {cause}", fix=fix)
    if status < 500 and status not in (408, 429):
        raise NetworkError(f"{url}: {cause}")


def cause_of(response: httpx.Response) -> str:
    """The status, and the server's words if it has any."""
    status = f"{response.status_code} {response.reason_phrase}".strip()
    words = words_of(response)
    return f"{status} ({words})" if words else status


def words_of(response: httpx.Response) -> str:
    """One printable line. It is empty for a web page, which would say nothing to a terminal."""
    body = _start_of_body(response)
    try:
        text = _from_json(json.loads(body))
    except (ValueError, RecursionError):
        is_plain = response.headers.get("Content-Type", "").startswith("text/plain")
        text = decode(body) if is_plain else ""
    line = " ".join("".join(one if one.isprintable() else " " for one in text).split())
    return line if len(line) <= _MOST_CHARACTERS else f"{line[:_MOST_CHARACTERS]}..."


def seconds_to_wait(response: httpx.Response) -> float:
    """Retry-After is a number of seconds, or a date."""
    text = response.headers.get("Retry-After", "").strip()
    if text.isdecimal():
        return float(text[:12])
    with suppress(ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(text).timestamp() - time.time())
    return 0.0


def _start_of_body(response: httpx.Response) -> bytes:
    body = b""
    with suppress(httpx.HTTPError):  # the status is still worth telling
        for chunk in response.iter_bytes():
            body += chunk
            if len(body) > _MOST_BYTES:
                break
    return body


def _from_json(document: object) -> str:
    match document:
        case {"errors": list(errors)}:  # the OCI distribution specification's form
            return "; ".join(filter(None, map(_one_error, errors)))
        case {"details": str(text)} | {"error_description": str(text)} | {"message": str(text)}:
            return text  # token servers have forms of their own
    return ""


def _one_error(error: object) -> str:
    if not isinstance(error, dict):
        return ""
    parts = (error.get(key) for key in ("code", "message", "detail"))
    return ": ".join(part for part in parts if part and isinstance(part, str))


def with_host(url: str) -> str:
    """httpx takes a URL with no host for a relative one."""
    if url.startswith("file:") and not url.startswith("file://localhost/"):
        return "file://localhost/" + url.removeprefix("file:").lstrip("/")
    return url


class FileTransport(httpx.BaseTransport):
    def handle_request(self, request: httpx.Request) -> httpx.Response:
        path = Path(url2pathname(request.url.raw_path.decode().partition("?")[0]))
        if (path / "index.html").is_file():
            path /= "index.html"
        if path.is_dir():
            names = sorted(child.name for child in path.iterdir())
            links = (f'<a href="{quote(name)}">{escape(name)}</a>' for name in names)
            return httpx.Response(200, html="\n".join(links))
        if not path.is_file():
            return httpx.Response(404)
        return httpx.Response(200, content=_chunks(path))


def _chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            yield chunk
