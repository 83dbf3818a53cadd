"""Fixtures on a real engine: the one that stackbuild itself would pick."""

import os
import platform
import shlex
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from engine.commands import native
from stackbuild import api
from stackbuild.engine.embedded import embedded_obstacle
from stackbuild.engine.interface import BuildJob
from stackbuild.engine.select import open_engine
from stackbuild.errors import HostError


@pytest.fixture(scope="session")
def engine():
    if platform.machine().lower() not in ("x86_64", "amd64"):
        pytest.skip(f"the images are x86-64, and this machine is {platform.machine()}")
    try:
        opened = open_engine()
    except HostError as error:
        if not embedded_obstacle():
            raise
        pytest.skip(f"no container can start: {error}")
    with opened, pytest.MonkeyPatch.context() as patch:
        patch.setenv("STACKBUILD_ENGINE", opened.name)
        yield opened


@pytest.fixture(scope="session")
def tf_build(engine):
    return api.build("tf1.13-cu10.0", gpus="none")


@pytest.fixture(scope="session")
def tf_image(tf_build):
    return tf_build.image


@pytest.fixture(scope="session")
def docker_api(engine):
    """Points testcontainers at the engine's store."""
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory(dir="/tmp") as folder:
        patch.setenv("TESTCONTAINERS_RYUK_DISABLED", "true")  # it would pull an image
        if engine.name == "docker":
            yield None
            return
        socket = Path(folder, "api.sock")
        command = [*shlex.split(engine.command), "system", "service", "-t0", f"unix://{socket}"]
        with subprocess.Popen(command) as service:
            try:
                while not socket.exists():
                    assert service.poll() is None, "Podman's service did not start"
                    time.sleep(0.05)
                patch.setenv("DOCKER_HOST", f"unix://{socket}")
                yield f"unix://{socket}"
            finally:
                service.terminate()


@pytest.fixture(scope="session")
def derive(engine, tmp_path_factory):
    """Builds Dockerfile lines and `files` (bytes or paths) into an image for this run."""
    made = []

    def build(lines, files=None):
        context = tmp_path_factory.mktemp("derived")
        text = lines if isinstance(lines, str) else "\n".join(lines)
        for name, content in {"Dockerfile": text.encode(), **(files or {})}.items():
            (context / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, Path):
                os.link(content, context / name)
            else:
                (context / name).write_bytes(content)
        log = []
        image = engine.build(BuildJob(context), log.append)
        assert image, "\n".join(log)
        made.append(f"localhost/stackbuild-test:{image.handle[-16:]}")
        engine.tag(image, made[-1])
        return made[-1]

    yield build
    for reference in reversed(made):
        subprocess.run([*shlex.split(engine.command), "rmi", reference], capture_output=True)


@pytest.fixture
def folder(engine, tmp_path, monkeypatch):
    """The current one, for stacks named `compiled-*`, whose images go afterwards."""
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    names = native(engine, "images", "--format={{.Repository}}:{{.Tag}}").split()
    native(engine, "rmi", *(name for name in names if "/compiled-" in name), check=False)
