"""A client of container registries: logging in, and a repository's tags, manifests and blobs."""

import json
import re
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import urlencode, urlsplit

import httpx

from stackbuild.errors import HostError, NetworkError
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.fetch.http import Http, NotFoundError, RateLimitError, words_of
from stackbuild.fetch.logins import engine_cas, login_for, usable_login
from stackbuild.host.cache import Cache
from stackbuild.host.files import recall, remember
from stackbuild.oci.references import DIGEST, DOCKER_HUB, Reference, digest_of

_REFUSALS = (401, 403)
_MOST_PAGES = 1000
# A registry on a file system does not find a blob in the moment when another push writes it again.
_BLOB_PAUSES = (0.1, 0.5, 2.0)

_MANIFESTS = ", ".join(
    f"application/vnd.{kind}+json"
    for kind in (
        "oci.image.index.v1",
        "oci.image.manifest.v1",
        "docker.distribution.manifest.list.v2",
        "docker.distribution.manifest.v2",
    )
)
_OCI = "application/vnd.oci"
_UNKNOWN_NAME = re.compile(r"(NAME|MANIFEST|BLOB)_UNKNOWN|404 page not found")


class DeniedError(NetworkError):
    """The registry refuses. Some say so of a repository that does not exist, too."""


class RegistryApi:
    def __init__(self, http: Http, host: str, scheme: str | None = None) -> None:
        """Without a scheme it is HTTPS, but on loopback whichever the registry speaks."""
        self.host = host
        self._http = http
        self._guessed = not scheme and bool(re.fullmatch(r"(localhost|127\.[\d.]+)(:\d+)?", host))
        self._scheme = scheme or ("http" if self._guessed else "https")
        self._authorizations: dict[str, str] = {}
        # What it said with its last 404, if that was more than that a name is unknown.
        self.absence: str | None = None
        http.trust(engine_cas(host))

    @property
    def plain_http(self) -> bool:
        if self._guessed:
            self._guessed = False
            # A TLS server's answer to plain HTTP. Go's, nginx's and Apache's agree.
            answer = self._http.send("GET", str(self._root()), {}, None, also=range(400, 500))
            if answer.status_code == 400:
                self._scheme = "https"
        return self._scheme == "http"

    def request(
        self,
        method: str,
        path: str,
        scope: str,
        headers: Mapping[str, str] = {},
        content: bytes | None = None,
        *,
        also: Collection[int] = (),
    ) -> httpx.Response:
        """`path` is below /v2/, or a link that the registry gave. The status of the answer is a
        success or one of `also`."""
        root = self._root().copy_with(scheme="http" if self.plain_http else "https")
        try:
            url = root.join(path)
        except httpx.InvalidURL:
            raise NetworkError(f"{self.host} sent a link that is not a URL") from None

        def send() -> httpx.Response:
            held = self._authorizations.get(scope)
            is_ours = (url.scheme, url.netloc) == (root.scheme, root.netloc)
            sent = {**headers, "Authorization": held} if held and is_ours else headers
            try:
                return self._http.send(
                    method, str(url), sent, content, also={404, *_REFUSALS, *also}
                )
            except RateLimitError as error:
                if usable_login(self.host):
                    raise
                fix = f"{error.fix} A login may have a higher limit. {self._log_in()}"
                raise RateLimitError(error.message, fix=fix) from None

        response = send()
        if response.status_code == 401 and response.url.netloc == root.netloc:  # or it expired
            self._authorizations[scope] = self._answer(response, scope)
            response = send()
        if response.status_code in _REFUSALS and response.status_code not in also:
            raise self._denied(scope, response)
        if response.status_code == 404 and 404 not in also:
            raise self._not_found(response)
        return response

    def pages(self, path: str, scope: str, key: str) -> Iterator[str]:
        """The names in a list that comes a page at a time."""
        for _ in range(_MOST_PAGES):
            response = self.request("GET", path, scope)
            names = document_of(response).get(key) or []
            if not isinstance(names, list):
                raise NetworkError(f"{response.url} is not a list of {key}")
            yield from map(str, names)
            if not (path := response.links.get("next", {}).get("url", "")):
                return
        raise NetworkError(f"{self.host} lists {key} without end")

    def _root(self) -> httpx.URL:
        host = "registry-1.docker.io" if self.host == DOCKER_HUB else self.host
        return httpx.URL(f"{self._scheme}://{host}/v2/")

    def _answer(self, refusal: httpx.Response, scope: str) -> str:
        challenge = refusal.headers.get("WWW-Authenticate", "")
        try:
            login = login_for(self.host)
        except HostError:
            login = None  # the image may be public; if not, the refusal names this cause
        values = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        if not challenge.lower().startswith("bearer") or "realm" not in values:
            if not login:
                raise self._denied(scope, refusal)
            return f"Basic {login.basic}"
        realm = values["realm"]
        if not realm.startswith(("https://", f"{self._scheme}://")):
            raise NetworkError(f"{self.host} asks for the login at {realm}, which is not HTTPS")
        query = {"service": values.get("service", ""), "scope": scope}
        if login and login.identity_token:
            query |= {"grant_type": "refresh_token", "refresh_token": login.identity_token}
            form = {"Content-Type": "application/x-www-form-urlencoded"}
            body = urlencode(query | {"client_id": "stackbuild"}).encode()
            response = self._http.send("POST", realm, form, body, also=_REFUSALS)
        else:
            url = f"{realm}{'&' if '?' in realm else '?'}{urlencode(query)}"
            basic = {"Authorization": f"Basic {login.basic}"} if login else {}
            response = self._http.send("GET", url, basic, None, also=_REFUSALS)
        if response.status_code in _REFUSALS:
            raise self._denied(scope, response)
        grant = document_of(response)
        token = grant.get("token") or grant.get("access_token")
        if not (isinstance(token, str) and re.fullmatch("[!-~]+", token)):
            raise NetworkError(f"{realm} gave no token")
        return f"Bearer {token}"

    def _denied(self, scope: str, refusal: httpx.Response) -> DeniedError:
        _, name, actions = scope.split(":")
        what = f"can't {'push to' if 'push' in actions else 'read'} {self.host}/{name}"
        words = words_of(refusal)
        said = f" ({words})" if words else ""
        try:
            login = login_for(self.host)
        except HostError as error:
            return DeniedError(f"{what}: {error.message}{said}", fix=self._log_in())
        if words and refusal.status_code == 403:  # a quota or a policy, as likely as the login
            fix = None if login else f"You are not logged in. {self._log_in()}"
            return DeniedError(f"{what}: the registry refuses{said}", fix=fix)
        cause = "refuses your login" if login else "asks for a login"
        return DeniedError(f"{what}: the registry {cause}{said}", fix=self._log_in())

    def _not_found(self, response: httpx.Response) -> NotFoundError:
        words = words_of(response)
        if words and not _UNKNOWN_NAME.match(words):
            self.absence = words
        said = f" ({words})" if words else ""
        return NotFoundError(f"{response.url}: 404 {response.reason_phrase}{said}")

    def _log_in(self) -> str:
        return f"Run `docker login {self.host}` or `podman login {self.host}`."


def document_of(response: httpx.Response) -> dict[str, Any]:
    try:
        document = response.json()
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict):
        raise NetworkError(f"{response.url.copy_with(query=None)} is not a registry's answer")
    return document


@dataclass(frozen=True)
class Manifest:
    media_type: str
    content: bytes  # as the registry holds it, since its digest is of these bytes
    document: dict[str, Any]

    @property
    def digest(self) -> str:
        return digest_of(self.content)

    @property
    def descriptor(self) -> dict[str, Any]:
        return _descriptor(self.media_type, self.content)

    @classmethod
    def of(cls, media_type: str, **fields: object) -> Self:
        document = {"schemaVersion": 2, "mediaType": media_type, **fields}
        return cls(media_type, json.dumps(document).encode(), document)


def _descriptor(media_type: str, content: bytes) -> dict[str, Any]:
    return {"mediaType": media_type, "digest": digest_of(content), "size": len(content)}


class Remote:
    def __init__(
        self, api: RegistryApi, path: str, *, push: bool = False, cache: Cache | None = None
    ) -> None:
        self.name = f"{api.host}/{path}"
        self._api, self.path, self._cache = api, path, cache
        self._scope = f"repository:{path}:{'pull,push' if push else 'pull'}"

    def tags(self) -> list[str]:
        """Empty if there is no such repository."""
        try:
            return list(self._api.pages(f"{self.path}/tags/list", self._scope, "tags"))
        except NotFoundError:
            return []

    def manifest(self, name: str) -> Manifest:
        """The linux/amd64 image that a tag or digest stands for."""
        manifest = self.stored_manifest(name)
        document = manifest.document
        if "manifests" not in document:
            return manifest
        for entry in document["manifests"] if isinstance(document["manifests"], list) else ():
            match entry:
                case {"platform": {"os": "linux", "architecture": "amd64"}, "digest": str(digest)}:
                    return self.manifest(self._checked(digest))
        raise NetworkError(f"{self.name}:{name} has no linux/amd64 image")

    def stored_manifest(self, name: str) -> Manifest:
        """Whatever the name stands for: an image, an index or an artifact."""
        return self._cached_manifest(name) or self._download_manifest(name)

    def blob(self, digest: str) -> bytes:
        return self._get(f"blobs/{self._checked(digest)}", {}).content

    def configuration(self, digest: str) -> dict[str, Any]:
        return document_of(self._get(f"blobs/{self._checked(digest)}", {}))

    def put_manifest(self, tag: str, manifest: Manifest) -> None:
        self._put_manifest(tag, manifest)

    def artifact(
        self,
        media_type: str,
        content: bytes,
        subject: Manifest | None = None,
        annotations: Mapping[str, str] | None = None,
    ) -> Manifest:
        """Upload a file, and return the manifest by which to tag it or `attach` it."""
        self.put_blob(b"{}")
        self.put_blob(content)
        return Manifest.of(
            f"{_OCI}.image.manifest.v1+json",
            artifactType=media_type,
            config=_descriptor(f"{_OCI}.empty.v1+json", b"{}"),
            layers=[_descriptor(media_type, content)],
            **({"subject": subject.descriptor} if subject else {}),
            **({"annotations": annotations} if annotations else {}),
        )

    def attach(self, subject: Manifest, artifacts: Sequence[Manifest]) -> None:
        """Make them the image's referrers. Where the registry keeps no such list, the OCI
        distribution specification has the client keep it, under a tag made of the digest."""
        answers = [self._put_manifest(each.digest, each) for each in artifacts]
        if all("OCI-Subject" in answer.headers for answer in answers):
            return
        tag, listed = subject.digest.replace(":", "-"), None
        with suppress(NotFoundError):
            listed = self.stored_manifest(tag).document.get("manifests")
        entries = listed if isinstance(listed, list) else []
        for each in artifacts:
            shown = each.document.keys() & {"artifactType", "annotations"}
            entries.append(each.descriptor | {key: each.document[key] for key in sorted(shown)})
        self.put_manifest(tag, Manifest.of(f"{_OCI}.image.index.v1+json", manifests=entries))

    def check_writable(self) -> None:
        """A token says nothing of its rights, so this opens an upload, and gives it up."""
        place = self._open_upload()
        with suppress(NetworkError):
            self._api.request("DELETE", place, self._scope)

    def put_blob(self, content: bytes) -> None:
        place = self._open_upload()
        place += f"{'&' if '?' in place else '?'}digest={digest_of(content)}"
        headers = {"Content-Type": "application/octet-stream"}
        self._api.request("PUT", place, self._scope, headers, content)

    def _put_manifest(self, name: str, manifest: Manifest) -> httpx.Response:
        headers = {"Content-Type": manifest.media_type}
        request = ("PUT", f"{self.path}/manifests/{name}", self._scope, headers, manifest.content)
        for pause in _BLOB_PAUSES:
            try:
                return self._api.request(*request)
            except NetworkError as error:
                if "MANIFEST_BLOB_UNKNOWN" not in error.message:
                    raise
            time.sleep(pause)
        return self._api.request(*request)

    def _cached_manifest(self, name: str) -> Manifest | None:
        """Docker Hub counts each GET of a manifest as a pull, but no HEAD, which gives its digest.
        A HEAD that fails has no body to say why, so failures are left to the GET."""
        if not self._cache:
            return None
        path, accept = f"{self.path}/manifests/{name}", {"Accept": _MANIFESTS}
        head = self._api.request("HEAD", path, self._scope, accept, also=range(400, 600))
        digest = name if DIGEST.fullmatch(name) else head.headers.get("Docker-Content-Digest", "")
        if not (head.is_success and DIGEST.fullmatch(digest)):
            return None
        held = recall(self._cache.entry("manifests", digest.removeprefix("sha256:"))) or b""
        media_type, _, content = held.partition(b"\n")
        if digest_of(content) != digest or not content:
            return None
        return Manifest(media_type.decode(), content, json.loads(content))

    def _download_manifest(self, name: str) -> Manifest:
        response = self._get(f"manifests/{name}", {"Accept": _MANIFESTS})
        media_type = response.headers.get("Content-Type", "")
        manifest = Manifest(media_type, response.content, document_of(response))
        if self._cache:
            entry = self._cache.entry("manifests", manifest.digest.removeprefix("sha256:"))
            remember(entry, f"{media_type}\n".encode() + manifest.content)
        return manifest

    def _open_upload(self) -> str:
        try:
            opened = self._api.request("POST", f"{self.path}/blobs/uploads/", self._scope, {}, b"")
        except NotFoundError as error:
            fix = f"If this registry makes no repository on a push, create {self.path} in it."
            raise NotFoundError(f"can't push to {self.name}: {error.message}", fix=fix) from None
        return str(opened.headers.get("Location", ""))

    def _get(self, path: str, headers: dict[str, str]) -> httpx.Response:
        response = self._api.request("GET", f"{self.path}/{path}", self._scope, headers)
        asked = path.rpartition("/")[2]
        if DIGEST.fullmatch(asked) and digest_of(response.content) != asked:
            raise NetworkError(f"{self.name} sent other bytes than those of {asked}")
        return response

    def _checked(self, digest: str) -> str:
        if not DIGEST.fullmatch(digest):
            raise NetworkError(f"a manifest of {self.name} holds a digest that is not a sha256")
        return digest


class BaseRepository:
    """A base image's repository, at the user's mirror of its registry if there is one."""

    def __init__(self, fetcher: Fetcher, reference: Reference) -> None:
        self._reference = reference
        location = fetcher.mirrors.registry(reference.host) or reference.host
        url = urlsplit(location if "://" in location else f"//{location}")
        self._api = RegistryApi(fetcher.http, url.netloc.rpartition("@")[2], url.scheme)
        path = f"{url.path}/{reference.path}".lstrip("/")
        self._remote = Remote(self._api, path, cache=fetcher.cache)

    @property
    def plain_http(self) -> bool:
        return self._api.plain_http

    def pull_name(self, digest: str) -> str:
        return f"{self._remote.name}@{digest}"

    def amd64_digest(self) -> str:
        name = self._reference.digest or self._reference.tag or "latest"
        return self._remote.manifest(name).digest
