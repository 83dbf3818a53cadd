"""The rules of publishing that need no engine."""

import base64
import json
from dataclasses import replace
from urllib.parse import parse_qs, urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from labelled import labels_of
from servers import serve
from stackbuild.audit import LABEL, Audit
from stackbuild.commands.build import build
from stackbuild.commands.check import check_fleet
from stackbuild.errors import InputError, NetworkError
from stackbuild.facts.names import parse_framework
from stackbuild.fetch.logins import Login, login_for
from stackbuild.fetch.registry import DeniedError, RegistryApi, Remote
from stackbuild.host.gpus import Device
from stackbuild.image.records import Records
from stackbuild.lock.model import Target
from stackbuild.oci.references import digest_of, local_repository, variant_of
from stackbuild.publish import tags
from stackbuild.publish.location import Registry, chosen_registry, required_level
from stackbuild.publish.published import ForeignImageError, Published
from stackbuild.publish.suitability import Hardware, judge, matches, ranked
from stackbuild.render import labels
from stackbuild.settings import load_settings
from stackbuild.stack.load import load

quick = settings(max_examples=150, derandomize=True, deadline=None)
INPUTS, ID = "0123456789abcdef", "sha256:" + "ab" * 32
MANIFEST = {"config": {"digest": ID}, "layers": [{"size": 5}, {"size": 7}]}


def config(name, version="2.5.1", cuda="12.4", sass=("7.0", "8.0"), ptx=(), base="packages"):
    target = Target(
        framework="pytorch", version=version, cuda=cuda, python="3.12", as_of="2025-01-01"
    )
    said = labels_of(name, target, base) | {labels.INPUTS: INPUTS}
    said[LABEL] = Audit("pytorch", version, sass, ptx, cuda=cuda).as_label()
    return {"config": {"Labels": said}, "rootfs": {"diff_ids": []}}


def image(name, held=(), **what):
    return Published.read(f"r.example/{name}", "latest", ID, MANIFEST, config(name, **what), held)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ghcr.io/My-Lab/images/", Registry("ghcr.io", "my-lab/images")),
        (" “localhost:5000” ", Registry("localhost:5000")),
        ("http://nas:5000/lab", Registry("nas:5000", "lab", "http")),
        ("docker.io/lab", Registry("docker.io", "lab")),
    ],
)
def test_a_registry_as_people_write_it(text, expected):
    assert Registry.parse(text) == expected


@pytest.mark.parametrize(
    "text", ["lab", "lab/images", "ghcr.io/a b", "ghcr.io/lab:v1", "ftp://a.b", "a.b:99999", "/"]
)
def test_what_is_no_registry(text):
    with pytest.raises(InputError, match="is not a registry"):
        Registry.parse(text)


def test_a_password_in_the_name_is_refused_unseen():
    with pytest.raises(InputError, match="docker login") as caught:
        Registry.parse("me:hunter2@r.example/lab")
    assert "hunter2" not in str(caught.value)


@quick
@given(st.text() | st.text("ab1.:/@-htp"))
def test_any_text_is_a_registry_or_our_own_error(text):
    try:
        registry = Registry.parse(text)
    except InputError:
        return
    assert Registry.parse(str(registry)).path("x") == registry.path("x")


def test_the_option_outranks_the_variable_and_that_the_file(write, monkeypatch):
    def chosen(registry=None, require=None):
        held = load_settings()
        return str(chosen_registry(registry, held)), required_level(require, held)

    with pytest.raises(InputError, match="no registry is named"):
        chosen()
    write("stackbuild.toml", 'registry = "a.example"\nrequire = "probed-gpu"')
    assert chosen() == ("a.example", "probed-gpu")
    monkeypatch.setenv("STACKBUILD_REGISTRY", "b.example")
    monkeypatch.setenv("STACKBUILD_REQUIRE", "probed-cpu")
    assert chosen() == ("b.example", "probed-cpu")
    assert chosen("c.example", "probed-gpu") == ("c.example", "probed-gpu")
    monkeypatch.setenv("STACKBUILD_REQUIRE", "built")
    with pytest.raises(InputError, match=r"^STACKBUILD_REQUIRE: .*not `built`"):
        chosen()
    write("stackbuild.toml", '[mirrors]\nregistry = "a.example"')
    with pytest.raises(InputError, match=r"above \[mirrors\]"):
        chosen()


@pytest.mark.parametrize("option", [{"probe": False}, {"offline": True}])
def test_build_refuses_a_push_that_can_not_happen(option):
    with pytest.raises(InputError, match="--push"):
        build("tf1.13-cu10.0", push=True, registry="127.0.0.1:1", **option)


@pytest.mark.parametrize("name", ["tf1.13-cu10.0", "My Stack", "模型", "a__b"])
def test_a_name_alone_gives_the_tags_that_the_file_does(write, name):
    path = write(f"{name}.yaml", "framework: torch==2.5.1")
    for base in ("packages", "r.example/os:1"):
        assert load(path, base).latest == f"{local_repository(name)}:{variant_of(base)}"


def test_released_tags_keep_their_meaning():
    held = ["buildcache", "packages", "latest", INPUTS, f"{INPUTS}-abababababab-probed-cpu"]
    held += [f"{INPUTS}-cdcdcdcdcdcd-probed-gpu", "ffffffffffffffff-abababababab-probed-gpu"]
    assert tags.moving(held) == ["latest", "packages"]
    assert image("a", held).level == "probed-cpu"
    assert image("a", [*held, f"{INPUTS}-abababababab-probed-gpu"]).level == "probed-gpu"
    assert image("a", ["latest"]).level == "built"


def test_a_record_from_before_pulling_stays_readable(tmp_path):
    path = tmp_path / "records" / INPUTS / "ab.json"
    path.parent.mkdir(parents=True)
    path.write_text('{"format": 1, "handle": "sha256:ab", "id": "sha256:ab", "probes": {}}')
    record = Records(tmp_path).get(INPUTS, "sha256:ab")
    assert (record.level, record.source) == ("built", None)


def test_a_copy_goes_by_the_name_that_it_is_under():
    copy = Published.read("r.example/new", "packages", ID, MANIFEST, config("old"), ())
    assert (copy.name, copy.reference, copy.size) == ("new:packages", f"r.example/new:{INPUTS}", 12)


documents = st.recursive(
    st.none() | st.integers() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=4), inner),
    max_leaves=4,
)


@quick
@given(st.sampled_from(sorted(config("a")["config"]["Labels"])), documents, documents)
def test_any_labels_and_manifest_give_an_answer_or_our_own_error(key, value, layers):
    odd = config("a")
    odd["config"]["Labels"][key] = value
    for manifest in (MANIFEST, MANIFEST | {"layers": layers}):
        try:
            read = Published.read("r.example/a", "latest", ID, manifest, odd, ())
        except ForeignImageError:
            continue
        assert ranked([read], Hardware.named(["A100"], "550"))[0].image is read
        assert not matches(read, parse_framework("jax>=1"))


def test_one_served_gpu_will_do_unless_both_were_named():
    devices = [Device(0, "a", "NVIDIA A100", "8.0", None), Device(1, "b", "Tesla K80", None, None)]
    found = judge(image("a"), Hardware.found(devices, "550.54"))
    assert (found.runs, len(found.objections)) == (True, 1)
    assert not judge(image("a"), Hardware.named(["A100", "K80"], None)).runs


def test_a_driver_alone_is_judged_and_nvidias_base_asks_more_of_it():
    assert "needs driver 525" in judge(image("a"), Hardware.named([], "470")).objections[0]
    assert judge(image("a"), Hardware()).runs
    desk = Hardware.found([Device(0, "a", "NVIDIA GeForce RTX 3090", "8.6", None)], "535.104.05")
    assert judge(image("a"), desk).runs
    assert not judge(image("a", base="docker.io/nvidia/cuda:12.4.1-base-ubuntu22.04"), desk).runs


def test_the_best_is_native_then_new_then_tested():
    images = [
        image("none", version="2.6.0", sass=("7.0",)),
        image("jit", version="2.6.0", sass=("7.0",), ptx=("7.0",)),
        image("old", version="2.4.1"),
        image("new"),
        image("tested", [f"{INPUTS}-abababababab-probed-gpu"]),
    ]
    order = [fit.image.stack for fit in ranked(images, Hardware.named(["A100"], None))]
    assert order == ["tested", "new", "old", "jit", "none"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [("PyTorch", True), ("torch==2.5", True), ("torch<2", False), ("torch[cu118]", False)],
)
def test_a_requirement_picks_images(text, expected):
    assert matches(image("a"), parse_framework(text)) is expected


def test_podmans_login_serves_where_docker_has_none(write, monkeypatch):
    entry = {"auth": base64.b64encode(b"me:a:b").decode()}
    monkeypatch.setenv("REGISTRY_AUTH_FILE", write("a", json.dumps({"auths": {"r.x": entry}})))
    assert (login_for("r.x"), login_for("other.x")) == (Login("me", "a:b"), None)
    assert "a:b" not in repr(login_for("r.x"))


@pytest.fixture
def remote(server, make_fetcher):
    return Remote(RegistryApi(make_fetcher().http, server.url.removeprefix("http://")), "a")


def answer(request, status, body=b"", **headers):
    request.send_response(status)
    for name, value in {"Content_Length": len(body), **headers}.items():
        request.send_header(name.replace("_", "-"), str(value))
    request.end_headers()
    request.wfile.write(body)


def test_tags_come_in_pages_and_the_token_stays_with_its_registry(server, remote):
    with serve() as other:
        other.files["/more"] = b'{"tags": ["c"]}'

        def listing(request):
            if request.headers.get("Authorization") != "Bearer good":
                return answer(request, 401, WWW_Authenticate=f'Bearer realm="{server.url}/token"')
            return answer(request, 200, b'{"tags": ["b"]}', Link=f'<{other.url}/more>; rel="next"')

        server.files |= {"/v2/a/tags/list": listing, "/token": b'{"access_token": "good"}'}
        assert remote.tags() == ["b", "c"]
        assert "Authorization" not in other.requests[0][1]
        asked = next(path for path, _ in server.requests if path.startswith("/token"))
        assert parse_qs(urlsplit(asked).query)["scope"] == ["repository:a:pull"]
        server.files["/token"] = b'{"token": "bad"}'
        remote._api._authorizations.clear()
        with pytest.raises(DeniedError, match="asks for a login"):
            remote.tags()


def test_bytes_that_are_not_their_digests_are_refused(server, remote):
    digest = digest_of(b"{}")
    server.files[f"/v2/a/blobs/{digest}"] = b"{ }"
    with pytest.raises(NetworkError, match="sent other bytes"):
        remote.configuration(digest)
    with pytest.raises(NetworkError, match="not a sha256"):
        remote.configuration("../../token")
    server.files["/v2/a/manifests/latest"] = b"<html>"
    with pytest.raises(NetworkError, match="not a registry's answer"):
        remote.manifest("latest")


def test_a_fleet_is_judged_against_published_images(write, monkeypatch):
    old = image("old", version="1.4.0", cuda="10.1", sass=("3.7", "7.0"))
    images = [old, image("new"), replace(image("odd"), framework="unheard-of")]
    monkeypatch.setenv("STACKBUILD_REGISTRY", "lab.example")
    monkeypatch.setattr("stackbuild.publish.registry.LabRegistry.latest", lambda *_: images)
    fleet = write("fleet.yaml", "machines: [{name: a, gpus: [K80, A100], driver: 550.54.14}]")

    def runs(subject):
        return [(one.stack, one.runs) for one in check_fleet(fleet, subject, published=True)]

    assert runs("torch>=2") == runs("n*") == [("new", "no"), ("new", "native")]
    assert runs("old")[1] == ("old", "no")
    assert runs("odd") == [("odd", "no"), ("odd", "native")]
    with pytest.raises(InputError, match="no published image matches absent"):
        runs("absent")
    with pytest.raises(InputError, match="judged as it is"):
        check_fleet(fleet, published=True, cuda="12.4")
