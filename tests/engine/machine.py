"""A cache and an engine that a test may interrupt, kill and empty."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from engine.commands import build, stackbuild
from engine.docker_daemon import daemon
from engine.small_stack import small_stack
from stackbuild.lock.model import read_lock

# So that there is time to interrupt the probe.
STACK = "probe: {checks: ['import time; time.sleep(2)']}\n"


@contextmanager
def machine_with(engine, folder, cuda=()):
    with empty_machine(engine, folder) as (env, program):
        yield Machine(folder, env, program, cuda)


@contextmanager
def empty_machine(engine, folder):
    """`podman` is the embedded one's program, found on the PATH as a system's would be."""
    with ExitStack() as undo:
        undo.callback(shutil.rmtree, folder, ignore_errors=True)
        env = {"STACKBUILD_HOME": str(folder / "home"), "STACKBUILD_ENGINE": "embedded"}
        if engine == "docker":
            yield env | undo.enter_context(daemon("26")), "docker"
            return
        launcher = folder / "home/podman/podman"
        stackbuild("prune", env=env)  # which installs it
        undo.callback(subprocess.run, [launcher, "system", "reset", "--force"], capture_output=True)
        if engine == "podman":
            env |= {"STACKBUILD_ENGINE": engine, "PATH": f"{launcher.parent}:{os.environ['PATH']}"}
        yield env, launcher


class Machine:
    """It has one image built."""

    def __init__(self, folder, env, program, cuda):
        self.folder, self.home, self.program = folder, folder / "home", program
        self.there = {"env": env, "cwd": folder}
        small_stack(folder, "small", STACK, cuda=cuda)
        self.lock = read_lock(folder / "stacks/small.lock")
        self.id = build("small", **self.there)["id"]
        self.files = self.stack_files()

    def stack_files(self):
        return {path.name: path.read_bytes() for path in self.folder.glob("stacks/small.*")}

    def engine(self, *arguments, text=True):
        env = os.environ | self.there["env"]
        return subprocess.check_output([self.program, *arguments], text=text, env=env)

    def containers(self):
        of_builds = ["--external"] * (self.program != "docker")
        return self.engine("ps", "--all", "--quiet", *of_builds).split()

    def untag(self):
        """The image stays, under a name that stackbuild does not look for."""
        self.engine("tag", self.id, "kept/small:1")
        names = self.engine("inspect", '--format={{join .RepoTags " "}}', self.id).split()
        self.engine("rmi", *(name for name in names if "kept/" not in name))

    def start(self, *arguments, env=None, cwd=None):
        return subprocess.Popen(
            [sys.executable, "-m", "stackbuild", *arguments],
            env=os.environ | (env or self.there["env"]),
            cwd=cwd or self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
        )

    def processes(self, session):
        """Those of that run, and any that names this engine's folders."""
        found = []
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                state, _, _, its_session = (
                    (folder / "stat").read_text().rpartition(")")[2].split()[:4]
                )
                command = (folder / "cmdline").read_text(errors="replace")
                if state != "Z" and (int(its_session) == session or str(self.home) in command):
                    found.append(command)
        return found

    def end(self, process, ending):
        """As a terminal does, to the whole group."""
        os.killpg(process.pid, ending)
        assert "Traceback" not in process.communicate(timeout=60)[1]
        assert process.returncode in (128 + ending, -ending)
        until(lambda: not self.processes(process.pid), 5 if ending == signal.SIGINT else 120)
        if ending == signal.SIGKILL:
            stackbuild("prune", **self.there)
        assert self.containers() == []
        assert f"{self.home}/" not in Path("/proc/mounts").read_text()
        assert not list(self.home.glob("podman/tmp/stackbuild-*"))

    def assert_sound(self):
        """With the tags taken off, so that the image is put together again."""
        assert self.stack_files() == self.files
        assert self.id[7:] in self.engine("inspect", "--format={{.Id}}", "stackbuild/small")
        self.untag()
        assert build("small", **self.there)["id"] == self.id
        self.engine("rmi", "kept/small:1")


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def after(process, words):
    assert any(words in line for line in process.stderr), f"it never said {words}"
