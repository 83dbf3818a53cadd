"""The tutorial, followed as it is written."""

import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT

import httpx
import pytest

from engine.machine import empty_machine

PAGE = (Path(__file__).parents[2] / "docs/tutorial.md").read_text(encoding="utf-8")
# A block of commands, or a file whose name ends the sentence before it.
BLOCK = re.compile(r"(?:`([^`]+)`:\n\n)?```(\w+)\n(.*?)```", re.DOTALL)
COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
AUTHOR = {
    f"GIT_{role}_{key}": "a@example.org"
    for role in ("AUTHOR", "COMMITTER")
    for key in ("NAME", "EMAIL")
}


class Reader:
    def __init__(self, folder):
        self.folder, self.trail = folder, folder / "pwd"
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        self.env = os.environ | AUTHOR | {"PATH": path, "CUDA_VISIBLE_DEVICES": ""}

    def follow(self, text, with_jupyter=False):
        for name, language, body in BLOCK.findall(text):
            if language != "console":
                (self.folder / name).write_text(body)
                continue
            for command, shown in COMMAND.findall(body):
                pattern = ".*".join(map(re.escape, re.split(r"\.\.\.\n?", shown)))
                if command.startswith("stackbuild jupyter"):
                    if not with_jupyter:
                        continue
                    printed = self.serve(command)
                else:
                    printed = self.type(command)
                assert re.fullmatch(pattern, printed, re.DOTALL), f"$ {command}\n{printed}"

    def type(self, command):
        script = f"{command}; status=$?; pwd > {shlex.quote(str(self.trail))}; exit $status"
        done = subprocess.run(
            ["bash", "-c", script],
            cwd=self.folder,
            env=self.env,
            stdout=PIPE,
            stderr=STDOUT,
            text=True,
        )
        assert done.returncode == (": incompatible\n" in done.stdout), done.stdout
        self.folder = Path(self.trail.read_text().strip())
        return done.stdout

    def serve(self, command):
        """Opens the address that it prints, and presses Ctrl-C."""
        streams = {"stdin": DEVNULL, "stdout": PIPE, "stderr": STDOUT}
        with subprocess.Popen(
            command.split(), cwd=self.folder, env=self.env, text=True, process_group=0, **streams
        ) as server:
            try:
                lines = []
                for line in server.stdout:
                    lines.append(line)
                    if line.startswith("http://"):
                        break
                page = httpx.get(lines[-1].strip(), trust_env=False, follow_redirects=True)
                assert "<title>JupyterLab" in page.text
            finally:
                os.killpg(server.pid, signal.SIGINT)
                server.communicate()
        return "".join(lines)

    def image_id(self):
        return re.search(r'"id": "(.*?)"', self.type("stackbuild build fit --json"))[1]


@pytest.mark.parametrize("with_jupyter", [False, pytest.param(True, marks=pytest.mark.long)])
def test_the_tutorial_shows_what_happens(tf_image, tmp_path, with_jupyter):
    Reader(tmp_path).follow(PAGE, with_jupyter)


@pytest.mark.long
def test_a_machine_with_an_empty_cache_gets_the_same_image(engine, tmp_path):
    if engine.name != "embedded":
        pytest.skip(f"an empty cache has an engine of its own, and this run uses {engine.name}")
    here, elsewhere = PAGE.partition("## Work in it every day")[0].split("## Build it elsewhere")
    reader = Reader(tmp_path)
    reader.follow(here)
    first = reader.image_id()
    with empty_machine("embedded", tmp_path / "machine") as (env, _):
        reader.env |= env
        reader.follow(elsewhere)
        assert reader.image_id() == first
