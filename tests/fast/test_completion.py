"""Tab in a real bash, after the installation that the manual describes."""

import os
import select
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pty = pytest.importorskip("pty")
pytestmark = pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")

# Each line as typed, and the arguments that it comes to.
TYPED = {
    "stackbuild rem\tfi\t": "remove fit",
    "stackbuild run --base packages tf1.13\t": "run --base packages tf1.13-cu10.0",
    "stackbuild lock fit torch2.5\t--che\t": "lock fit torch2.5-cu12.4 --check",
    "stackbuild build no\t": "build notes.yaml",
    "stackbuild build odd\t": "build odd",
}


def test_tab_completes_commands_options_and_the_stacks_of_the_project(write, tmp_path):
    for name in ("stacks/fit.yaml", "stacks/odd;echo ran.yaml", "src/notes.yaml"):
        write(name, "framework: torch\n")
    program = Path(
        write("bin/stackbuild", f'#!/bin/sh\nexec "{sys.executable}" -m stackbuild "$@"')
    )
    program.chmod(0o755)
    env = os.environ | {"HOME": str(tmp_path), "PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
    subprocess.run(["bash", "-c", "stackbuild --install-completion; :"], env=env, check=True)

    # Completion runs the program through `env`, so a function can record what is entered.
    lines = ['stackbuild() { echo "$*" >> ../entered; }', *TYPED, "exit", ""]
    ours, its = pty.openpty()
    with subprocess.Popen(
        ["bash", "-i"],
        cwd="src",
        env=env,
        stdin=its,
        stdout=its,
        stderr=its,
        start_new_session=True,
    ) as shell:
        try:
            os.write(ours, "\n".join(lines).encode())
            for _ in range(3000):
                if shell.poll() is None and select.select([ours], [], [], 0.05)[0]:
                    os.read(ours, 1 << 16)
        finally:
            shell.kill()
            os.close(ours)
            os.close(its)
    assert Path("entered").read_text().splitlines() == list(TYPED.values())
