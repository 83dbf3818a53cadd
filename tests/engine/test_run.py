"""You run what was locked and probed."""

import json
import os
import shutil
import stat
import subprocess
import sys
import time
import uuid
from dataclasses import replace
from pathlib import Path

import pytest

from engine.commands import build, native, stackbuild
from engine.small_stack import small_stack
from stackbuild import api
from stackbuild.engine.interface import Outcome
from stackbuild.errors import BuildError
from stackbuild.image.find import find_image
from stackbuild.probe import Expectation
from stackbuild.probe.runner import Runner
from stackbuild.progress import SILENT
from stackbuild.settings import home

NAME = f"run-{uuid.uuid4().hex[:8]}"
INDEX = "https://index.example.org/simple"
SITE = "~/.local/lib/python3.5/site-packages"


def run(*arguments, **more):
    return stackbuild("run", "--gpus=none", "--network=none", *arguments, **more)


def shell(script, *arguments, subject=NAME):
    return run(subject, *arguments, "--", "sh", "-c", script)


@pytest.fixture(scope="module")
def built(engine, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    small_stack(folder, NAME, f"env: {{PIP_INDEX_URL: '{INDEX}'}}\n")
    result = build(NAME, cwd=folder)
    yield folder, result
    native(engine, "rmi", *result["tags"], check=False)


@pytest.fixture(autouse=True)
def lab(built, tmp_path, monkeypatch):
    """A copy of the project, which therefore has a home of its own."""
    shutil.copytree(built[0], tmp_path / "lab")
    monkeypatch.chdir(tmp_path / "lab")
    yield tmp_path / "lab"
    for kept in (home() / "homes").glob(f"{NAME}*"):
        shutil.rmtree(kept)


@pytest.fixture
def pinned(built):
    return built[1]["image"].removeprefix("stackbuild/")


def test_a_stack_has_one_private_home_and_keeps_its_own_env(lab, pinned):
    assert shell("echo $PIP_INDEX_URL | tee ~/kept").stdout == f"{INDEX}\n"
    Path("exp").mkdir()
    os.chdir("exp")
    assert shell("cat ~/kept").stdout == shell("cat ~/kept", subject=pinned).stdout == f"{INDEX}\n"
    (kept,) = (home() / "homes").glob(f"{NAME}*")
    assert stat.S_IMODE(kept.stat().st_mode) == 0o700
    os.chdir(lab.parent)
    assert pinned in shell("true").stderr


def test_the_proxys_login_reaches_a_stack_only_by_agreement():
    def seen(*options):
        env = {"https_proxy": "http://me:hunter2@127.0.0.1:9"}
        return run(NAME, *options, "--", "env", env=env).stdout

    assert "https_proxy=http://127.0.0.1:9" in (first := seen()) and "hunter2" not in first
    assert "hunter2" in seen("--agree")


def test_another_projects_image_is_not_offered(built, pinned):
    small_stack(Path(), NAME, "env: {PROJECT: other}\n")
    message = stackbuild("run", NAME, expect=2).stderr
    assert f"is that of {built[0]}" in " ".join(message.split()) and pinned not in message


def test_an_image_does_not_outlive_the_template_that_made_it(engine, built):
    Path("templates").mkdir()
    extra = "{% block extra %}ENV OWN=1{% endblock %}"
    Path("templates/Dockerfile.j2").write_text('{% extends "stackbuild/Dockerfile.j2" %}' + extra)
    for suffix in (".yaml", ".lock"):
        shutil.copy(f"stacks/{NAME}{suffix}", f"stacks/{NAME}-own{suffix}")
    tags = build(f"{NAME}-own", "--no-probe")["tags"]
    try:
        assert find_image(f"{NAME}-own", None, engine, SILENT).image.env["OWN"] == "1"
        shutil.rmtree("templates")
        with pytest.raises(api.StaleLockError, match="other inputs"):
            find_image(f"{NAME}-own", None, engine, SILENT)
    finally:
        native(engine, "rmi", *tags)


def test_a_stale_image_is_used_only_by_its_hash(pinned):
    with Path(f"stacks/{NAME}.yaml").open("a") as file:
        file.write("pip: [tqdm]\n")
    for command in (("run", NAME), ("probe", NAME), ("export", NAME, "-o", "x.tar")):
        message = stackbuild(*command, expect=1).stderr
        assert "other inputs" in message and pinned in message
    assert not Path("x.tar").exists()
    assert shell("echo ran", subject=pinned).stdout == "ran\n"


def test_an_image_of_the_same_lock_outlives_a_change_of_the_input_hash(engine, built, monkeypatch):
    monkeypatch.setattr("stackbuild.image.find.current_inputs", lambda file: "0" * 16)
    assert find_image(NAME, None, engine, SILENT).image == engine.image(built[1]["image"])
    Path("templates").mkdir()
    Path("templates/Dockerfile.j2").write_text("FROM scratch")
    with pytest.raises(api.StaleLockError):
        find_image(NAME, None, engine, SILENT)


@pytest.mark.long
def test_the_home_does_not_hide_a_locked_package():
    fake = (
        f"mkdir -p {SITE}/numpy ~/.local/bin; cd {SITE}; echo '__version__ = 0' > numpy/__init__.py"
    )
    shell(f"{fake}; touch mine.py; cp /bin/false ~/.local/bin/f2py")
    script = "python -c 'import mine, numpy; print(numpy.__version__)'; which f2py"
    done = shell(script)
    assert done.stdout.split() == ["1.18.5", "/opt/conda/bin/f2py"]
    assert "its own numpy, from" in done.stderr
    assert shell(script, "--prefer-home").stdout.startswith("0\n")
    shell(f"rm -r {SITE}/numpy")
    assert "its own" not in shell("true").stderr


@pytest.mark.long
def test_an_image_that_has_since_failed_its_probe_is_refused(engine, pinned, monkeypatch):
    with monkeypatch.context() as patch:
        capture = type(engine).capture

        def with_a_broken_numpy(self, container, timeout) -> Outcome:
            files = {**container.files, "/opt/stackbuild-probe/numpy.py": b"raise OSError('rot')"}
            return capture(self, replace(container, files=files), timeout)

        patch.setattr(type(engine), "capture", with_a_broken_numpy)
        assert not api.probe(NAME, gpus="none").passed
        with pytest.raises(BuildError, match="keeps its earlier tags"):
            api.build(NAME, gpus="none")
    for command in (("run", NAME), ("run", pinned), ("export", NAME, "-o", "x.tar")):
        message = stackbuild(*command, expect=1).stderr
        assert "failed its last probe" in message and "rot" in message
    by_id = message.split()[-1].strip("`.")
    assert shell("echo inside", subject=by_id).stdout == "inside\n"
    (row,) = json.loads(stackbuild("list", NAME, "--json").stdout)
    assert row["verified"] == "built"
    stackbuild("probe", NAME, "--gpus=none", "--require-gpu", expect=1)
    stackbuild("probe", NAME, "--gpus=none")
    stackbuild("probe", NAME, "--gpus=none", "--require-gpu", expect=1)
    assert shell("echo ran").stdout == "ran\n"


def test_on_a_gpu_it_has_the_probes_jit_cache(engine, built, monkeypatch):
    started = []
    monkeypatch.setattr("stackbuild.run.container.select_gpus", lambda *arguments: ("all",))
    monkeypatch.setattr(type(engine), "attach", lambda self, container: started.append(container))
    api.run(NAME)
    image = engine.image(built[1]["image"])
    expectation = Expectation(framework="chainer", version=image.labels["org.stackbuild.version"])
    probing = Runner(engine, image.handle, image, expectation).gpu_container(("all",))
    assert probing.mounts and set(probing.mounts) <= set(started[0].mounts)
    for name in ("CUDA_CACHE_PATH", "CUDA_CACHE_MAXSIZE"):
        assert started[0].env[name] == probing.env[name]


def test_a_running_job_holds_no_lease_on_the_cache():
    command = [sys.executable, "-m", "stackbuild", "run", "--gpus=none", "--network=none", NAME]
    script = "touch started; read line"
    with subprocess.Popen([*command, "--", "sh", "-c", script], stdin=subprocess.PIPE) as process:
        while not Path("started").exists():
            assert process.poll() is None
            time.sleep(0.1)
        held = [os.readlink(link) for link in Path(f"/proc/{process.pid}/fd").iterdir()]
        process.communicate(b"\n")
    assert not [path for path in held if path.endswith(".lease")]
