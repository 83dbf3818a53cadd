"""What servers answer when they refuse or stall, and how pushers agree."""

import json
import random
import threading
from contextlib import nullcontext
from email.utils import formatdate

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from servers import Handler
from stackbuild import api
from stackbuild.errors import HostError, InputError, NetworkError
from stackbuild.fetch import http, logins, registry
from stackbuild.fetch.http import words_of
from stackbuild.fetch.registry import Manifest, RegistryApi, Remote
from stackbuild.publish import tags
from stackbuild.publish.location import Registry
from stackbuild.publish.upload import agreed_image, rivals_of

TAGS = "/v2/a/tags/list"


@pytest.fixture
def remote(server, make_fetcher):
    return Remote(RegistryApi(make_fetcher().http, server.url.removeprefix("http://"), "http"), "a")


def refusing(status, document, headers=()):
    def answer(request):
        body = json.dumps(document).encode()
        request.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **dict(headers)}.items():
            request.send_header(name, value)
        request.end_headers()
        request.wfile.write(body)

    return answer


@pytest.mark.parametrize("status", [400, 401, 403, 412, 429, 503])
def test_the_registrys_words_come_with_any_status(server, remote, status):
    errors = [{"code": "DENIED", "message": "over\n\x1bquota"}, {"message": "ask Ann"}]
    server.files[TAGS] = refusing(status, {"errors": errors})
    with pytest.raises(NetworkError, match=r"\(DENIED: over quota; ask Ann\)"):
        remote.tags()


@pytest.mark.parametrize(
    ("code", "refusals", "tries"),
    [("MANIFEST_BLOB_UNKNOWN", 2, 3), ("MANIFEST_BLOB_UNKNOWN", 9, 4), ("MANIFEST_INVALID", 2, 1)],
)
def test_a_manifest_is_sent_again_only_while_its_blob_is_unknown(
    server, remote, monkeypatch, code, refusals, tries
):
    received = []

    class Writable(Handler):
        def do_PUT(self):
            received.append(self.rfile.read(int(self.headers["Content-Length"])))
            errors = [{"code": "DIGEST_INVALID"}, {"code": code}]
            refusing(400 if len(received) <= refusals else 201, {"errors": errors})(self)

    monkeypatch.setattr(registry, "_BLOB_PAUSES", (0, 0, 0))
    server.RequestHandlerClass, manifest = Writable, Manifest.of("application/json")
    with pytest.raises(NetworkError, match=code) if tries <= refusals else nullcontext():
        remote.put_manifest("latest", manifest)
    assert received == [manifest.content] * tries


def test_the_token_servers_words_come_too(server, remote):
    challenge = {"WWW-Authenticate": f'Bearer realm="{server.url}/token"'}
    server.files[TAGS] = refusing(401, {}, challenge)
    server.files["/token"] = refusing(401, {"details": "the access token is expired"})
    with pytest.raises(NetworkError, match="the access token is expired"):
        remote.tags()


_documents = st.recursive(
    st.none() | st.integers() | st.text(),
    lambda inner: (
        st.lists(inner) | st.dictionaries(st.sampled_from(["errors", "code", "message"]), inner)
    ),
    max_leaves=8,
)


@given(st.binary() | _documents.map(lambda document: json.dumps(document).encode()))
def test_any_body_gives_one_printable_line(body):
    response = httpx.Response(400, content=body, headers={"Content-Type": "text/plain"})
    assert words_of(response).isprintable()


@pytest.mark.parametrize(
    ("status", "after", "requests"),
    [(429, "3600", 1), (429, formatdate(2**32), 1), (503, "3600", 1), (429, "25", 3)],
)
def test_a_long_wait_is_said_and_not_sat_out(server, remote, monkeypatch, status, after, requests):
    monkeypatch.setattr(http.time, "sleep", lambda seconds: None)
    server.files[TAGS] = refusing(status, {}, {"Retry-After": after})
    with pytest.raises(NetworkError, match="asks for a wait of"):
        remote.tags()
    assert len(server.requests) == requests


def test_a_silent_server_is_given_up(server, make_fetcher, monkeypatch):
    monkeypatch.setattr(http, "TIMEOUT", httpx.Timeout(0.3))
    over, client, asked = threading.Event(), make_fetcher().http, []
    server.files["/a"] = lambda _: over.wait(60) and b""
    monkeypatch.setattr(client, "_login", asked.append)
    with pytest.raises(NetworkError, match=r"silent for 0\.3 s"):
        client.get(f"{server.url}/a")
    assert len(asked) == 2
    with pytest.raises(NetworkError, match="silent"):
        client.send("GET", f"{server.url}/a", {}, None)
    assert len(asked) == 3
    over.set()


def test_a_credential_helper_that_hangs_is_given_up_once(monkeypatch):
    over, asked = threading.Event(), []
    monkeypatch.setattr(logins, "HELPER_SECONDS", 0.2)
    monkeypatch.setattr(logins, "_silent_hosts", set())
    monkeypatch.setattr("docker.auth.load_config", lambda path: asked.append(path) or over.wait(60))
    for _ in range(2):
        with pytest.raises(HostError, match=r"helper for r\.example gave no answer"):
            logins.login_for("r.example")
    over.set()
    assert len(asked) <= 1


@pytest.mark.parametrize("text", ["docker.io/lab/team", "docker.io", "index.docker.io/lab/team"])
def test_docker_hub_has_no_nested_names(text):
    with pytest.raises(InputError, match="directly below an account"):
        Registry.parse(text)


def test_pytorchs_second_host_goes_to_the_mirror_of_its_first(make_fetcher):
    wheel = "https://download-r2.pytorch.org/whl/cu118/torch.whl"
    mirrors = {"https://download.pytorch.org/whl": "https://m.example/torch"}
    assert make_fetcher(mirrors).mirrors.url(wheel) == "https://m.example/torch/cu118/torch.whl"
    mirrors["https://download-r2.pytorch.org"] = "https://r2.example"
    assert make_fetcher(mirrors).mirrors.url(wheel) == "https://r2.example/whl/cu118/torch.whl"
    assert make_fetcher().mirrors.url(wheel) == wheel


class Turns:
    """A repository that serves its pushers' requests one at a time, in a seeded order."""

    name = "r.example/a"

    def __init__(self, seed, pushers):
        self._random, self._held = random.Random(seed), {}
        self._active, self._waiting, self._next = set(pushers), set(), None
        self._news = threading.Condition()

    def tags(self):
        self._wait_for_turn()
        return list(self._held)

    def manifest(self, tag):
        return self._held[tag]

    def put_manifest(self, tag, manifest):
        self._wait_for_turn()
        self._held[tag] = manifest

    def leave(self):
        with self._news:
            self._active.remove(threading.current_thread().name)
            self._choose()

    def _wait_for_turn(self):
        name = threading.current_thread().name
        with self._news:
            self._waiting.add(name)
            self._choose()
            self._news.wait_for(lambda: self._next == name)
            self._waiting.remove(name)
            self._next = None

    def _choose(self):
        if self._waiting and self._waiting == self._active:
            self._next = self._random.choice(sorted(self._waiting))
            self._news.notify_all()


def test_two_pushers_agree_in_whatever_order_their_requests_arrive():
    def pusher(remote, short_id, chosen):
        own = tags.Claim("0123456789abcdef", short_id, "probed-cpu")
        try:
            if not rivals_of(remote, remote.tags(), own):
                document = {"config": {"digest": f"sha256:{short_id}"}}
                remote.put_manifest(str(own), Manifest("", short_id.encode(), document))
            chosen.append(agreed_image(remote, own).content)
        finally:
            remote.leave()

    ids, winners = ("a" * 12, "b" * 12), set()
    for seed in range(300):
        remote, chosen = Turns(seed, ids), []
        threads = [threading.Thread(None, pusher, one, (remote, one, chosen)) for one in ids]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert chosen[0] == chosen[1], seed
        winners.add(chosen[0])
    assert len(winners) == 2


@pytest.mark.parametrize(("code", "is_told"), [("NOT_FOUND", True), ("NAME_UNKNOWN", False)])
def test_a_404_that_says_more_than_an_unknown_name_is_passed_on(server, code, is_told):
    errors = [{"code": code, "message": "project nf not found"}]
    server.files["/v2/nf/stackbuild-index/tags/list"] = refusing(404, {"errors": errors})
    notices = []
    reporter = api.Reporter()
    reporter.notice = notices.append
    assert api.list_published(registry=f"{server.url}/nf", reporter=reporter) == []
    assert ("project nf not found" in "".join(notices)) == is_told
