"""`stackbuild build tf1.13-cu10.0`, and working with its image."""

import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest

from engine.commands import build, native, stackbuild
from stackbuild.audit import LABEL
from stackbuild.engine.interface import OWNER_LABEL
from stackbuild.host import shipped
from stackbuild.lock.model import parse_lock, read_lock

STACK = "tf1.13-cu10.0"
RUN = ("run", "--gpus=none", "--network=none", STACK)


@pytest.fixture(autouse=True)
def elsewhere(tf_build, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_image_holds_the_stack_and_has_computed(engine, tf_build):
    probe = tf_build.probe.as_json()
    versions = {"framework": "1.13.1", "python": "3.6.10", "cuda": "10.0", "cudnn": "7.6.5"}
    assert probe["versions"] == versions
    assert [probe[stage]["status"] for stage in ("audit", "cpu", "gpu")] == [
        "pass",
        "pass",
        "skipped",
    ]
    image = engine.image(f"stackbuild/{STACK}:latest")
    assert image == engine.image(tf_build.image)
    assert "7.0" in json.loads(image.labels[LABEL])["sass"]
    (carried,) = engine.read_files(image.handle, ["/opt/stackbuild/stack.lock"]).values()
    assert parse_lock(carried, "it").layers == read_lock(shipped.STACKS / f"{STACK}.lock").layers


def test_building_again_does_no_work(tf_build):
    done = stackbuild("build", STACK, "--offline", "--gpus=none", "--json")
    assert json.loads(done.stdout)[0]["id"] == tf_build.id
    assert done.stderr == ""
    assert not list(Path().iterdir())


def test_a_probe_that_stands_gives_this_runs_reason_for_no_gpu():
    done = stackbuild("build", STACK, "--offline", "--json", env={"CUDA_VISIBLE_DEVICES": ""})
    assert "--gpus" not in json.loads(done.stdout)[0]["probe"]["gpu"]["reason"]


def test_a_required_gpu_is_a_failure_without_one():
    done = stackbuild("probe", STACK, "--gpus=none", "--require-gpu", "--json", expect=1)
    assert [json.loads(done.stdout)[stage]["status"] for stage in ("cpu", "gpu")] == [
        "pass",
        "fail",
    ]


def test_run_is_like_running_here():
    Path("train.py").write_text(
        "import getpass, os, pwd, shutil, sys, tensorflow as tf\n"
        "open('out', 'w').write(str(tf.Session().run(tf.constant(6) * int(input()))))\n"
        "open(os.path.expanduser('~/kept'), 'w').write(os.environ['MARK'])\n"
        "assert pwd.getpwuid(os.getuid()).pw_name == getpass.getuser()\n"
        "assert shutil.disk_usage('/dev/shm').total > 1 << 30\n"
        "sys.exit(7)\n"
    )
    mark = f"a b $c {time.time()}"
    done = stackbuild(*RUN, "-e", f"MARK={mark}", "--", "python", "train.py", input="7\n", expect=7)
    assert "stub" in done.stderr
    assert (Path("out").read_text(), Path("out").stat().st_uid) == ("42", os.getuid())
    Path("a,b").mkdir()
    script = "cat ~/kept; rm ~/kept; ! touch /data/x 2>/dev/null"
    assert stackbuild(*RUN, "-v", "a,b:/data:ro", "--", "sh", "-c", script).stdout == mark
    stackbuild(*RUN, "--", "no-such-command", expect=127)


def test_pip_install_works_inside_and_lasts():
    stackbuild(
        "run", "--gpus=none", "--network=host", STACK, "--", "pip", "install", "tqdm==4.32.2"
    )
    assert stackbuild(*RUN, "--", "tqdm", "--version").stdout.strip() == "4.32.2"
    stackbuild(*RUN, "--", "pip", "uninstall", "--yes", "tqdm")


@pytest.mark.skipif(not os.access("/dev/net/tun", os.W_OK), reason="no access to /dev/net/tun")
def test_a_port_is_published_and_a_signal_leaves_no_container(engine):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    Path("page").write_text("served")
    command = [sys.executable, "-m", "stackbuild", "run", "--gpus=none", f"-p{port}:8000", STACK]
    with subprocess.Popen([*command, "--", "python", "-m", "http.server"]) as process:
        try:
            for _ in range(300):
                try:
                    page = httpx.get(f"http://127.0.0.1:{port}/page").text
                    break
                except httpx.TransportError:
                    time.sleep(0.2)
        finally:
            process.send_signal(signal.SIGTERM)
    assert (page, process.returncode) == ("served", 143)
    assert native(engine, "ps", "--all", "--quiet", f"--filter=label={OWNER_LABEL}") == ""


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGHUP])
def test_a_job_has_time_to_save_its_work(engine, ending):
    script = "trap 'sleep 1; touch saved; exit' TERM; touch started; sleep 300 & wait"
    command = [sys.executable, "-m", "stackbuild", *RUN, "--", "sh", "-c", script]
    with subprocess.Popen(
        command, preexec_fn=lambda: signal.signal(ending, signal.SIG_DFL)
    ) as process:
        while not Path("started").exists():
            assert process.poll() is None
            time.sleep(0.1)
        process.send_signal(ending)
    assert Path("saved").exists()
    assert native(engine, "ps", "--all", "--quiet", f"--filter=label={OWNER_LABEL}") == ""


def test_a_login_shell_has_python_and_a_virtual_environment_keeps_its_packages():
    script = "python -m venv /tmp/v && /tmp/v/bin/pip -q install six && /tmp/v/bin/pip show six"
    done = stackbuild("run", "--gpus=none", "--network=host", STACK, "--", "bash", "-lc", script)
    assert "Location: /tmp/v/" in done.stdout


def test_another_folders_stack_of_the_same_name_does_not_get_this_image():
    Path("stacks").mkdir()
    Path(f"stacks/{STACK}.yaml").write_text("framework: torch==1.4.0")
    assert f"stackbuild build {STACK}" in stackbuild(*RUN, "--", "true", expect=2).stderr


def test_under_the_engine_alone_it_has_nvidias_layout_and_valid_bytecode(engine, tf_image):
    script = (
        "echo $NVIDIA_VISIBLE_DEVICES $NVIDIA_REQUIRE_CUDA; "
        "ls /usr/local/cuda/lib64/libcudnn.so.7; "
        "ldconfig -p | grep -c libcuda.so; dpkg --audit; pip check; "
        "python -v -c 'import json, numpy' 2>&1 | grep -c -e 'is stale' -e '^# created'"
    )
    lines = native(
        engine, "run", "--rm", "--network=none", tf_image, "sh", "-c", script, check=False
    )
    assert lines.splitlines() == [
        "all cuda>=10.0",
        "/usr/local/cuda/lib64/libcudnn.so.7",
        "0",
        "No broken requirements found.",
        "0",
    ]


@pytest.mark.long
def test_a_stack_with_its_own_packages_and_then_a_broken_one(engine):
    """One test, as each step builds on the last one's lock and image."""
    shutil.copy(shipped.STACKS / f"{STACK}.lock", "own-packages.lock")
    before, awkward = read_lock(Path("own-packages.lock")), '" \\ $(id) ${HOME} {{ 7*7 }} \\'
    stack = (
        f"extends: {STACK}\napt: [file]\nconda: [jq, toolz]\n"
        f"pip: [regex==2017.4.5, tensorflow, opencv-python-headless]\nenv: {{TEXT: '{awkward}'}}\n"
    )
    Path("own-packages.yaml").write_text(stack)
    stackbuild("lock", "own-packages.yaml")
    after = read_lock(Path("own-packages.lock"))
    for layer, pins in before.layers.items():
        assert set(pins) <= set(after.layers[layer])
    assert "tensorflow" not in [pin.name for pin in after.layer("user")]

    good = build("own-packages.yaml")
    script = (
        'python -c "import cv2, regex, toolz" && jq -n 1 && file -b / && printenv TEXT; ! which gcc'
    )
    output = stackbuild(*RUN[:-1], "own-packages.yaml", "--", "sh", "-c", script).stdout
    assert output.splitlines() == ["1", "directory", awkward]

    Path("own-packages.yaml").write_text(stack + "probe: {imports: [absent_module]}\n")
    stackbuild("lock", "own-packages.yaml")
    message = stackbuild("build", "own-packages.yaml", "--gpus=none", expect=1).stderr
    assert "absent_module" in message
    tags = native(engine, "images", "--format={{.Tag}}", "stackbuild/own-packages").split()
    assert sorted(tags) == sorted(tag.partition(":")[2] for tag in good["tags"])
    assert engine.image(good["tags"][1]) == engine.image(good["image"])
    shell = shlex.split(message.rpartition("run `stackbuild ")[2].partition("`")[0])
    assert "other inputs" in stackbuild(*RUN[:-1], "own-packages.yaml", expect=1).stderr
    assert stackbuild(*shell, "--network=none", input="echo inside").stdout == "inside\n"
    native(engine, "rmi", *good["tags"], shell[-1])


@pytest.mark.long
def test_only_a_plain_package_spares_the_next_probe_its_compiling(engine, tmp_path):
    """The variable makes the first image new to the cache."""
    parent, there = "torch2.5-cu12.4", {"cwd": tmp_path}
    stack = f"extends: {parent}\nbase: packages\nenv: {{NEW: '{time.time()}'}}\n"
    (tmp_path / "grown.yaml").write_text(stack)
    spared, tags = [], set()
    for package in ("colorama", "tqdm", "regex"):
        stackbuild("add", "grown.yaml", package, **there)
        built = build("grown.yaml", **there)
        spared.append("only traced" in built["probe"]["cpu"]["reason"])
        tags |= set(built["tags"])
    native(engine, "rmi", *tags)
    assert spared == [False, True, False]
