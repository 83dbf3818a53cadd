"""Stacks on the `nvidia` base and on a lab's own image. Docker Hub itself is never reached."""

import shutil
from pathlib import Path

import pytest

from engine.commands import build, native, stackbuild
from engine.stand_in import BANNER, VENDOR, build_stand_in, registry
from servers import AptRepository, serve
from stackbuild.lock.model import read_lock

TAG = "12.9.1-base-ubuntu22.04"
STACK = "extends: cupy14.3-cu12.9\napt: [greeting]\n"


@pytest.fixture(scope="module")
def ubuntu():
    with serve() as server:
        archive = AptRepository(server, "/ubuntu", "jammy")
        files = {"./usr": None, "./usr/share": None, "./usr/share/greeting": b"hello\n"}
        archive.add("greeting", "1", files, Depends="libc6 (>= 2.30), libgreeting")
        archive.add("libgreeting", "1")
        archive.add("libc6", "99")
        archive.publish()
        AptRepository(server, "/nvidia/ubuntu2204/x86_64", "/").publish()
        yield archive


@pytest.fixture(scope="module")
def hub(engine, derive, ubuntu, tmp_path_factory):
    assert shutil.which("docker-registry"), "these tests need Debian's docker-registry package"
    folder = tmp_path_factory.mktemp("hub")
    image = build_stand_in(derive, folder, "12.9.1", ubuntu.key)
    with registry(folder, ubuntu.server) as running:
        running.images = {"arm64": derive([f"FROM {image}", "ENV OTHER=1"]), "amd64": image}
        yield running


@pytest.fixture
def lab(ubuntu, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mirrors = f'[mirrors]\nubuntu = "{ubuntu.url}"\n"{VENDOR}" = "{ubuntu.server.url}/nvidia"\n'
    Path("stackbuild.toml").write_text(mirrors)
    Path("s.yaml").write_text(STACK)


@pytest.fixture
def digests(engine, hub, lab, monkeypatch):
    monkeypatch.setenv("STACKBUILD_REGISTRY_MIRROR", f"http://{hub.host}")
    return hub.publish(engine, TAG, hub.images)


def test_the_amd64_digest_is_pinned_and_outlasts_a_moved_tag(engine, hub, digests):
    assert "no good signature" in stackbuild("lock", "s.yaml").stderr  # the vendor's repository
    lock = read_lock(Path("s.lock"))
    assert (lock.base.image, lock.base.digest) == (f"docker.io/nvidia/cuda:{TAG}", digests["amd64"])
    assert lock.base.distribution == "ubuntu 22.04"
    assert [(p.name, p.source) for p in lock.layer("user")] == [
        ("greeting", "ubuntu"),
        ("libgreeting", "ubuntu"),
    ]
    assert not lock.layer("cuda") + lock.layer("os")
    assert "127.0.0.1" not in lock.text()
    assert f"{TAG}@{digests['amd64']}\n" in stackbuild("render", "s.yaml").stdout

    moved = hub.publish(engine, TAG, {"amd64": hub.images["arm64"]})
    Path("s.yaml").write_text(STACK + "pip: [six]\n")
    stackbuild("lock", "s.yaml")
    assert read_lock(Path("s.lock")).base == lock.base
    stackbuild("lock", "--update", "s.yaml")
    assert read_lock(Path("s.lock")).base.digest == moved["amd64"] != digests["amd64"]


def test_a_registry_out_of_reach_or_a_deleted_tag_names_the_way_out(hub, lab):
    for mirror, stack in (("127.0.0.1:1", "s.yaml"), (hub.host, "torch2.5-cu12.4")):
        done = stackbuild("build", stack, env={"STACKBUILD_REGISTRY_MIRROR": mirror}, expect=3)
        assert "--base packages" in done.stderr
    assert not list(Path().rglob("*.lock"))


@pytest.mark.long
def test_a_stack_builds_on_the_nvidia_base(engine, digests):
    result = build("s.yaml")
    assert result["probe"]["cpu"]["status"] == "pass"
    assert stackbuild("run", "s.yaml", "--", "cat", "/usr/share/greeting").stdout == "hello\n"
    assert BANNER not in native(engine, "run", "--rm", "--network=none", result["image"], "true")
    native(engine, "rmi", *result["tags"])


@pytest.mark.long
def test_a_labs_own_copy_of_a_deleted_tag_is_a_base(engine, derive, ubuntu, lab, tmp_path):
    name = "nvidia/cuda:10.0-cudnn7-runtime-stand-in"
    image = build_stand_in(derive, tmp_path, "10.0.130", ubuntu.key, ("os", "conda", "cuda"))
    engine.tag(engine.image(image), name)
    Path("s.yaml").write_text(f"framework: tensorflow==1.13.1\nbase: {name}\napt: [greeting]")
    result = build("s.yaml")
    assert result["probe"]["versions"]["cudnn"] == "7.6.5"
    lock = read_lock(Path("s.lock"))
    assert (lock.base.digest, lock.layer("cuda"), lock.layer("cudnn")) == (None, (), ())
    Path("other.yaml").write_text(f"framework: tensorflow==2.3.4\nbase: {name}")
    assert "10.1" in stackbuild("lock", "other.yaml", expect=1).stderr
    native(engine, "rmi", name, *result["tags"])
