"""The layers that `build` hands to each engine finished, on a small stack with NumPy and cuRAND."""

import os
import shutil

import pytest

from engine.commands import build, stackbuild
from engine.listing import differences, files_of
from engine.machine import machine_with, until
from engine.small_stack import small_stack
from servers import serve
from stackbuild.engine.select import open_engine
from stackbuild.host import shipped
from stackbuild.lock.model import read_lock

pytestmark = pytest.mark.long

CUDA = read_lock(shipped.STACKS / "ort1.32-cu13.0.packages.lock").layer("cuda")
CURAND = tuple(package for package in CUDA if package.name == "libcurand")
TEMPLATE = """{% extends "stackbuild/Dockerfile.j2" %}
{% block base %}{{ super() }}
WORKDIR /srv
ENV OURS=1
RUN --network=none COMMAND
{% endblock %}
"""


@pytest.fixture(scope="module", params=["embedded", "docker"])
def machine(engine, request, tmp_path_factory):
    if request.param == "docker" and os.getuid():
        pytest.skip("starting a Docker daemon takes root")
    with machine_with(request.param, tmp_path_factory.mktemp("layers"), CURAND) as machine:
        yield machine


@pytest.fixture
def opened(machine, monkeypatch):
    for name, value in machine.there["env"].items():
        monkeypatch.setenv(name, value)
    with open_engine() as engine:
        yield engine


@pytest.fixture
def template(machine):
    path = machine.folder / "templates/Dockerfile.j2"
    path.parent.mkdir()
    yield lambda command: path.write_text(TEMPLATE.replace("COMMAND", command))
    shutil.rmtree(path.parent)


@pytest.fixture
def without_numpy(machine):
    """In the store."""
    wheel = next(one for one in machine.lock.layer("framework", "wheel") if one.name == "numpy")
    stored = machine.home / "store/sha256" / wheel.sha256
    aside = stored.rename(machine.folder / "aside")
    yield
    aside.rename(stored)


def test_the_engine_alone_makes_the_same_files_of_the_context(machine, opened, tmp_path):
    stackbuild("render", "small", "--context", tmp_path, **machine.there)
    assert all(
        f"ADD {kind}-" in (tmp_path / "Dockerfile").read_text() for kind in ("wheel", "conda")
    )
    limits = getattr(opened, "_limits", list)()
    plain = machine.engine("build", "--quiet", *limits, tmp_path).split()[-1]
    assert differences(files_of(opened, machine.id), files_of(opened, plain)) == []


def test_a_rebuild_has_the_same_id_with_the_cache_and_without(machine):
    machine.assert_sound()
    assert build("small", "--no-cache", "--no-probe", **machine.there)["id"] == machine.id
    assert "stackbuild-stage" not in machine.engine("images")


def test_another_stack_gets_the_layer_without_the_wheel(machine, opened, without_numpy):
    small_stack(machine.folder, "other", "env: {A: b}\n", cuda=CURAND)
    other = build("other", "--offline", "--no-probe", **machine.there)
    assert opened.image(other["image"]).layers[:-1] == opened.image(machine.id).layers[:-1]


def test_what_a_template_does_beneath_the_layers_stays(machine, opened, template):
    template("touch ours")
    image = build("small", "--no-probe", **machine.there)["image"]
    shown = machine.engine("inspect", "--format={{.Config.WorkingDir}} {{.Config.Env}}", image)
    assert shown.startswith("/srv ") and "OURS=1" in shown
    assert opened.read_files(image, ["/srv/ours"]) == {"/srv/ours": b""}
    _, _, curand, _, _, numpy, *_ = opened.image(machine.id).layers
    assert {curand, numpy} <= set(opened.image(image).layers[3:])


def test_a_failed_download_ends_the_step_that_is_running(machine, template, without_numpy):
    template(f"echo has begun; sleep 9999; ls {machine.home}")

    class NothingOnceBegun(dict):
        def get(self, path):
            until(lambda: any("has begun\n" in log.read_text() for log in logs()))

    def logs():
        return machine.home.glob("logs/small*")

    with serve() as server:
        server.files = NothingOnceBegun()
        settings = machine.folder / "stackbuild.toml"
        settings.write_text(f'[mirrors]\npypi = "{server.url}"')
        process = machine.start("build", "small")
        said = process.communicate(timeout=180)[1]
        settings.unlink()
    assert process.returncode == 3 and "can't download numpy" in said, said
    assert machine.containers() == []
    until(lambda: not [one for one in machine.processes(process.pid) if "sleep" in one], 20)
