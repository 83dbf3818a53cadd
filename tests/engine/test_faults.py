"""Real processes are interrupted, killed and starved. The next run must give the same image."""

import base64
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from engine.commands import build, stackbuild
from engine.machine import after, machine_with, until
from engine.registries import running
from engine.relay import relay
from servers import Index, serve

pytestmark = pytest.mark.long
SIGNALS = pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=lambda s: s.name)
SECRET = "hunter2-9f3a7c"
ON_EACH_ENGINE = pytest.mark.parametrize("machine", ["embedded", "podman", "docker"], indirect=True)
EMBEDDED = pytest.mark.parametrize("machine", ["embedded"], indirect=True)


@pytest.fixture(scope="module")
def machine(engine, request, tmp_path_factory):
    if request.param == "docker" and os.getuid():
        pytest.skip("starting a Docker daemon takes root")
    with machine_with(request.param, tmp_path_factory.mktemp("faults")) as machine:
        yield machine


@pytest.fixture
def registry(tmp_path):
    with running(tmp_path) as served:
        yield served


@pytest.fixture
def stalled(machine):
    """PyPI is a server that takes a request and never answers."""
    asked, over = threading.Event(), threading.Event()

    class Everything(dict):
        def get(self, path):
            asked.set()
            over.wait(120)

    with serve() as server:
        server.files = Everything()
        (settings := machine.folder / "stackbuild.toml").write_text(
            f'[mirrors]\npypi = "{server.url}"'
        )
        yield asked, settings.unlink
        over.set()
    settings.unlink(missing_ok=True)


@SIGNALS
@EMBEDDED
def test_ended_while_it_locks(machine, stalled, ending):
    asked, mend = stalled
    process = machine.start("lock", "--update", "small")
    assert asked.wait(120)
    machine.end(process, ending)
    mend()
    machine.assert_sound()


@SIGNALS
@EMBEDDED
def test_ended_while_it_fetches(machine, stalled, ending):
    asked, mend = stalled
    (machine.home / "store/sha256" / machine.lock.layer("framework", "wheel")[0].sha256).unlink()
    process = machine.start("build", "--no-cache", "small")
    assert asked.wait(120)
    machine.end(process, ending)
    mend()
    machine.assert_sound()


@SIGNALS
@pytest.mark.parametrize(
    ("command", "words"),
    [(["build", "--no-cache"], "Debian 12"), (["probe"], "Computing on the CPU")],
    ids=["builds", "probes"],
)
@ON_EACH_ENGINE
def test_ended_while_it_runs_a_container(machine, ending, command, words):
    process = machine.start(*command, "--gpus=none", "small")
    after(process, words)
    time.sleep(1.5)
    machine.end(process, ending)
    machine.assert_sound()


@SIGNALS
@EMBEDDED
def test_ended_while_it_pushes(machine, ending, registry):
    push = ("push", "small", f"--registry={registry.host}")
    process = machine.start(*push)
    until(lambda: any("/small/blobs/uploads/" in path for _, path in registry.requests()[2:]))
    machine.end(process, ending)
    assert "latest" not in registry.tags("small")
    (pushed,) = json.loads(stackbuild(*push, "--json", **machine.there).stdout)
    assert pushed["id"] == machine.id
    machine.assert_sound()


@pytest.fixture
def mirror(machine):
    """PyPI is a server with a password, and has the one wheel that the store has lost."""
    wheel = next(one for one in machine.lock.layer("framework", "wheel") if one.name == "six")
    stored = machine.home / "store/sha256" / wheel.sha256
    with serve() as server:
        Index(server).add_file("six", wheel.file, stored.read_bytes())
        stored.unlink()
        url = server.url.replace("//", f"//lab:{SECRET}@")
        (settings := machine.folder / "stackbuild.toml").write_text(
            f'[mirrors]\npypi = "{url}/simple"'
        )
        yield server, f"/files/simple/{wheel.file}"
        settings.unlink()


@EMBEDDED
@pytest.mark.parametrize("fault", [429, 503, 401, 404, "cut", "wrong"])
def test_a_mirror_that_fails(machine, mirror, fault):
    server, path = mirror
    right = server.files[path]
    if fault == "wrong":
        server.files[path] = right[::-1]
    else:
        server.faults, server.ranges = [None, *[fault] * 20], False
    failed = stackbuild("build", "--no-cache", "small", expect=3, **machine.there)
    assert "can't download six" in failed.stderr and SECRET not in failed.stderr
    server.files[path], server.faults = right, []
    machine.assert_sound()


@EMBEDDED
def test_a_mirrors_password_is_in_no_lock_log_label_or_layer(machine, mirror):
    done = stackbuild("build", "--no-cache", "-v", "--gpus=none", "small", **machine.there)
    sent = {headers.get("Authorization") for _, headers in mirror[0].requests}
    encoded = base64.b64encode(f"lab:{SECRET}".encode())
    assert sent == {f"Basic {encoded.decode()}"}
    kept = [*machine.home.glob("logs/*"), *machine.home.glob("records/*/*")]
    seen = [done.stdout.encode(), done.stderr.encode(), *(path.read_bytes() for path in kept)]
    seen += [*machine.stack_files().values(), machine.engine("save", machine.id, text=False)]
    assert not any(SECRET.encode() in one or encoded in one for one in seen)
    machine.assert_sound()


@pytest.fixture(scope="module")
def published(machine, tmp_path_factory):
    """A relay to a registry that has the image, and an empty machine to pull it to."""
    folder = tmp_path_factory.mktemp("published")
    with running(folder) as registry, relay(registry.host) as server:
        stackbuild("push", "small", f"--registry={registry.host}", **machine.there)
        env = machine.there["env"] | {"STACKBUILD_HOME": str(folder / "home")}
        yield server, {"env": env, "cwd": folder}
        stackbuild("prune", "--all", env=env)


@EMBEDDED
@pytest.mark.parametrize("fault", [429, 503, 401, 404, "cut", "wrong", "stall"])
def test_a_registry_that_fails_in_a_pull(machine, published, fault):
    server, there = published
    pull = ("pull", "small", f"--registry={server.host}", "--gpus=none", "--json")
    server.fault = fault
    if fault == "stall":
        process = machine.start(*pull, **there)
        assert server.stalled.wait(60)
        machine.end(process, signal.SIGINT)
    else:
        assert "can't pull" in stackbuild(*pull, expect=3, **there).stderr
    server.fault = None
    assert machine.id in stackbuild(*pull, **there).stdout
    stackbuild("prune", "--all", **there)


@EMBEDDED
@pytest.mark.parametrize("fault", [429, 503, 401, "cut"])
def test_a_registry_that_fails_in_a_push(machine, fault, registry):
    with relay(registry.host) as server:
        push = ("push", "small", f"--registry={server.host}", "--json")
        server.fault = fault
        assert "can't push" in stackbuild(*push, expect=3, **machine.there).stderr
        assert registry.tags("small") == {}
        server.fault = None
        assert json.loads(stackbuild(*push, **machine.there).stdout)[0]["id"] == machine.id


@ON_EACH_ENGINE
def test_building_while_it_downloads_changes_nothing(machine):
    """The log shows the first step in an early build, and again under Python."""
    stackbuild("prune", "--all", **machine.there)
    program = (
        "from stackbuild.image import stages; stages._WORTH_A_HEAD_START = 0\n"
        "from stackbuild.cli import main; main()"
    )
    built = build("small", program=(sys.executable, "-c", program), **machine.there)
    (log,) = machine.home.glob("logs/small*")
    assert built["id"] == machine.id and log.read_text().count("bootstrap.sh") >= 2
    if machine.program == "docker":
        assert machine.engine("images", "--quiet", "--filter=dangling=true") == ""


@EMBEDDED
def test_an_engine_that_dies_is_the_environments_fault(machine):
    process = machine.start("build", "--no-cache", "--gpus=none", "small")
    after(process, "Debian 12")
    (engine,) = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    os.kill(int(engine), signal.SIGKILL)
    assert "was killed" in process.communicate(timeout=120)[1] and process.returncode == 3
    machine.assert_sound()


@ON_EACH_ENGINE
def test_two_builds_and_a_prune_at_once_over_a_spoilt_store(machine):
    (machine.home / "store/sha256" / machine.lock.layer("python")[0].sha256).write_bytes(b"rot")
    builds = [machine.start("build", "--no-cache", "--json", "--gpus=none", "small") for _ in "ab"]
    until(lambda: len(list(machine.home.glob("leases/*.lease"))) >= 2)
    assert "Waiting for another" in stackbuild("prune", "--older-than=1d", **machine.there).stderr
    assert [json.loads(process.communicate()[0])[0]["id"] for process in builds] == [machine.id] * 2
    machine.assert_sound()


@EMBEDDED
def test_a_full_disk(machine, tmp_path):
    if os.getuid():
        pytest.skip("mounting a small disk takes root")
    store = machine.home / "store"
    store.rename(machine.home / "kept")
    store.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", store], check=True)
    try:
        failed = stackbuild("build", "--no-cache", "small", expect=3, **machine.there)
        assert "stackbuild prune" in failed.stderr
    finally:
        subprocess.run(["umount", store], check=True)
        store.rmdir()
        (machine.home / "kept").rename(store)
    machine.assert_sound()


@ON_EACH_ENGINE
def test_prune_takes_its_own_images_and_no_others(machine, registry):
    stackbuild("push", "small", f"--registry={registry.host}", **machine.there)
    machine.engine("tag", machine.id, "my/copy:1")
    assert "small" not in stackbuild("prune", "--all", **machine.there).stdout
    machine.engine("rmi", "my/copy:1")
    names = machine.engine("inspect", "--format={{.RepoTags}}", machine.id)
    container = machine.engine("create", "--network=none", machine.id).strip()
    assert "stays" in stackbuild("prune", "--max-size=0MB", **machine.there).stderr
    assert machine.engine("inspect", "--format={{.RepoTags}}", machine.id) == names
    machine.engine("rm", container)
    assert "small" not in stackbuild("prune", "--older-than=1h", **machine.there).stdout
    assert "stackbuild/small" in stackbuild("prune", "--all", **machine.there).stdout
    assert machine.engine("images", "--all", "--quiet") == ""
    assert not list(machine.home.glob("store/sha256/*"))
    stackbuild("pull", "small", f"--registry={registry.host}", "--no-probe", **machine.there)
    assert "stackbuild/small" in stackbuild("prune", "--all", **machine.there).stdout
    assert machine.engine("images", "--all", "--quiet") == ""
    assert build("small", **machine.there)["id"] == machine.id
