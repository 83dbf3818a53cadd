"""The main job on each engine, and from each kind of installation. These take minutes apiece."""

import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from engine.commands import build, native, stackbuild
from engine.docker_daemon import daemon
from engine.listing import differences, files_of
from stackbuild.engine.select import open_engine

pytestmark = pytest.mark.long

STACK = "tf1.13-cu10.0"
ROOT = Path(__file__).parents[2]
needs_root = pytest.mark.skipif(
    os.geteuid() != 0, reason="only root can start dockerd or add users"
)


@pytest.fixture(scope="module")
def files(engine, tf_image):
    return files_of(engine, tf_image)


@contextmanager
def docker(version, **options):
    with daemon(version, **options) as env, pytest.MonkeyPatch.context() as patch:
        for name, value in env.items():
            patch.setenv(name, value)
        with open_engine("docker") as opened:
            yield opened


def test_an_uncached_build_elsewhere_has_the_same_id(tf_build, tmp_path):
    again = build(STACK, "--no-cache", cwd=tmp_path, umask=0o077, env={"TZ": "Asia/Tokyo"})
    assert again["id"] == tf_build.id


def test_a_rendered_context_builds_the_same_files_with_the_engine_alone(engine, files, tmp_path):
    stackbuild("render", STACK, "--context", tmp_path)
    limits = getattr(engine, "_limits", list)()
    image = native(engine, "build", "--quiet", "--no-cache", *limits, tmp_path).split()[-1]
    assert differences(files, files_of(engine, image)) == []
    native(engine, "rmi", image)


@needs_root
@pytest.mark.parametrize("containerd_store", [True, False])
def test_docker_26_repeats_its_id_and_makes_the_same_files(files, tmp_path, containerd_store):
    with docker("26", containerd_store=containerd_store) as engine:
        first = build(STACK, "--no-cache", cwd=tmp_path, umask=0o077)
        assert build(STACK, "--no-cache", umask=0o002)["id"] == first["id"]
        assert differences(files, files_of(engine, first["image"])) == []
        native(engine, "context", "create", "lab", f"--docker=host={os.environ['DOCKER_HOST']}")
        by_context = {"DOCKER_HOST": "", "DOCKER_CONTEXT": "lab"}
        stackbuild(
            "run", STACK, "--network=none", "--", "sh", "-c", "exit 5", env=by_context, expect=5
        )


@needs_root
def test_docker_20_probes_and_runs_and_names_the_way_to_build(engine, tf_build):
    with docker("20.10") as old:
        assert "--engine embedded" in stackbuild("build", STACK, expect=3).stderr
        copy = f"{engine.command} save docker.io/{tf_build.tags[1]} | docker load"
        subprocess.run(copy, shell=True, check=True)
        assert old.image(tf_build.tags[1]).handle == tf_build.id
        stackbuild("probe", STACK, "--gpus=none")
        script = "import tensorflow; print(tensorflow.__version__)"
        assert stackbuild("run", STACK, "--", "python", "-c", script).stdout == "1.13.1\n"


def install(folder, source, python=sys.executable):
    subprocess.run([python, "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin/pip", "install", "--quiet", source], check=True)
    return (folder / "bin/stackbuild",)


def test_installed_from_a_git_url_it_does_the_main_job(tf_build, tmp_path):
    program = install(tmp_path / "venv", f"git+{ROOT.as_uri()}")
    assert build(STACK, program=program, cwd=tmp_path)["id"] == tf_build.id


@needs_root
def test_installed_from_a_wheel_an_ordinary_user_gets_the_same_image(engine, tf_build):
    user = "stackbuild-test"
    subprocess.run(["useradd", "--create-home", user], check=True)
    account, folder = pwd.getpwnam(user), Path(tempfile.mkdtemp(dir="/tmp"))
    try:
        folder.chmod(0o755)
        subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True)
        # The system's Python, since this one may be in a home that the user can't read.
        program = install(folder / "venv", next(folder.glob("*.whl")), "/usr/bin/python3")
        home = account.pw_dir
        env = {"HOME": home, "USER": user, "LOGNAME": user, "STACKBUILD_HOME": f"{home}/state"}
        env |= {"STACKBUILD_ENGINE": "embedded", "PATH": "/usr/bin:/bin"}
        as_user = {"user": user, "group": user, "extra_groups": [], "cwd": home, "env": env}
        result = build(STACK, program=program, **as_user)
        assert result["probe"]["cpu"]["status"] == "pass"
        assert result["id"] == tf_build.id or engine.name == "docker"
        done = stackbuild(
            "run", STACK, "--", "sh", "-c", "whoami | tee me", program=program, **as_user
        )
        assert (done.stdout, Path(home, "me").stat().st_uid) == (f"{user}\n", account.pw_uid)
        assert (
            subprocess.run(["pgrep", "-a", "-u", user, "-r", "DRS"], capture_output=True).stdout
            == b""
        )
    finally:
        subprocess.run(["userdel", "--force", "--remove", user], capture_output=True)
        for leftover in (folder, *Path("/tmp").glob(f"stackbuild-{account.pw_uid}-*")):
            shutil.rmtree(leftover)
