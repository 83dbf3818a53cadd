"""Running other programs, and ending them."""

import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from stackbuild.errors import HostError

ANSWER_SECONDS = 60
_ENDING_SECONDS = 5


def ask(
    command: Sequence[str], seconds: float | None = None, env: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    """Run a command that has little to do. HostError if it gives no answer in time."""
    limit, pipe = seconds or ANSWER_SECONDS, subprocess.PIPE
    running = subprocess.Popen(
        command, env=env, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, errors="replace"
    )
    try:
        stdout, stderr = running.communicate(timeout=limit)
    except subprocess.TimeoutExpired:
        name = " ".join([Path(command[0]).name, *command[1:3]])
        raise HostError(f"`{name}` gave no answer in {limit:g} s") from None
    finally:
        end(running)
    return subprocess.CompletedProcess(command, running.returncode, stdout, stderr)


def end(running: subprocess.Popen[Any]) -> None:
    """Unlike `subprocess.run`, this does not wait for ever on one that is stuck in a driver."""
    for stop in (running.terminate, running.kill):
        stop()
        with suppress(subprocess.TimeoutExpired):
            running.wait(_ENDING_SECONDS)
            break
    for stream in (running.stdout, running.stderr):
        if stream:
            stream.close()


def family(root: int) -> list[int]:
    """A process and, on Linux, all that descend from it."""
    children: dict[int, list[int]] = {}
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):
            children.setdefault(int(status(path / "stat")[1]), []).append(int(path.name))
    members = [root]
    for pid in members:
        members += children.pop(pid, ())
    return members


def status(stat: Path) -> list[str]:
    """The fields of a `stat` file in /proc after the name: the state, the parent, and more."""
    return stat.read_bytes().rpartition(b")")[2].decode().split()


def follow(
    command: Sequence[str],
    env: Mapping[str, str],
    output: Callable[[str], None],
    cancel: threading.Event | None = None,
) -> int:
    """Run a command, handing on each line of its output. Setting `cancel` ends it."""
    with subprocess.Popen(
        command,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    ) as process:
        if cancel:
            threading.Thread(target=_end_on, args=(cancel, process), daemon=True).start()
        try:
            for line in process.stdout or ():
                output(line.rstrip())
        except BaseException:
            process.terminate()  # not kill: the engine has containers and mounts to clear away
            process.wait()
            raise
    if process.returncode < 0:
        fix = "If the machine ran out of memory, its kernel log says so. Run it again."
        raise HostError(f"the engine was killed by signal {-process.returncode}", fix=fix)
    return process.returncode


def _end_on(cancel: threading.Event, running: subprocess.Popen[str]) -> None:
    while running.returncode is None:
        if cancel.wait(0.5):
            running.terminate()
            return


def foreground(command: Sequence[str], stop: Callable[[], object]) -> int:
    """Run a command on our streams. A first Ctrl-C is for the container; a second stops it."""
    process = subprocess.Popen(command)
    try:
        try:
            return process.wait()
        except KeyboardInterrupt:
            return process.wait()
    except BaseException:
        stop()
        raise
    finally:
        process.kill()
        process.wait()


def at_terminal() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()
