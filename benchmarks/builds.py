"""Build times, sizes and pulls, as ratios to a conventional Dockerfile on one engine in one run.

It uses caches of its own in a new folder. With --docker it starts daemons of its own too, which
takes root; otherwise it uses the embedded Podman. Run nothing else meanwhile. Results go to stdout
as a Markdown table.
"""

import argparse
import importlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import conventional

from stackbuild.engine.interface import Container, Engine
from stackbuild.engine.select import open_engine
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.fetch.tools import driver_stub
from stackbuild.progress import SILENT
from stackbuild.settings import load_settings
from stackbuild.stack.load import load

sys.path.append(str(Path(__file__).parents[1] / "tests"))
daemons = importlib.import_module("engine.docker_daemon")
registries = importlib.import_module("engine.registries")

TORCH, TENSORFLOW = "torch2.5-cu12.4", "tf1.13-cu10.0"
Row = tuple[str, float, float, str]  # what, ours, theirs, unit


@dataclass(frozen=True)
class Run:
    seconds: float
    megabytes: float  # the peak of its own process
    result: Any


def stackbuild(*arguments: str) -> Run:
    script = (
        "import atexit, sys\n"  # not getrusage, which would count this process too
        "peak = lambda: open('/proc/self/status').read().split('VmHWM:')[1].split()[0]\n"
        "atexit.register(lambda: print(peak(), file=sys.stderr))\n"
        "from stackbuild.cli import main\nmain()"
    )
    command = [sys.executable, "-c", script, *arguments, "--json"]
    os.sync()
    start = time.monotonic()
    done = subprocess.run(command, capture_output=True, text=True)
    seconds = time.monotonic() - start
    assert done.returncode == 0, done.stderr
    return Run(seconds, int(done.stderr.split()[-1]) / 1024, json.loads(done.stdout))


def build(stack: str, *more: str) -> Run:
    return stackbuild("build", stack, "--base=packages", "--gpus=none", *more)


@contextmanager
def new_machine(docker: bool) -> Iterator[Engine]:
    """An engine with an empty store, and an empty cache."""
    with ExitStack() as held:
        home = held.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        env = {"STACKBUILD_HOME": home, "STACKBUILD_ENGINE": "embedded"}
        env |= held.enter_context(daemons.daemon("26")) if docker else {}
        held.enter_context(mock.patch.dict(os.environ, env))
        yield held.enter_context(open_engine())


@contextmanager
def disk_used() -> Iterator[list[float]]:
    """Gigabytes more than at the start, five times a second."""
    os.sync()
    before, over, samples = shutil.disk_usage(".").used, threading.Event(), [0.0]

    def sample() -> None:
        while not over.wait(0.2):
            samples.append((shutil.disk_usage(".").used - before) / 1e9)

    threading.Thread(target=sample, daemon=True).start()
    yield samples
    over.set()


def peer(stack: str, engine: Engine) -> tuple[str, float]:
    with Fetcher(load_settings(), SILENT) as fetcher:
        return conventional.build(load(stack, "packages"), engine, fetcher, Path("theirs"))


def gigabytes(engine: Engine, reference: str) -> float:
    image = engine.image(reference)
    assert image
    return image.size / 1e9


def import_seconds(engine: Engine, images: list[str], module: str) -> list[float]:
    with Fetcher(load_settings(), SILENT) as fetcher:
        files = {"/stub/libcuda.so.1": driver_stub(fetcher)}
    code = f"import time; t = time.time(); import {module}; print(time.time() - t)"
    env = {"LD_LIBRARY_PATH": "/stub:/opt/conda/lib"}
    runs: dict[str, list[float]] = {image: [] for image in images}
    for image in images * 5:
        outcome = engine.capture(Container(image, ("python", "-c", code), env, files), 300)
        runs[image].append(float(outcome.stdout))
    return [statistics.median(runs[image]) for image in images]


def builds(stack: str, module: str, engine: Engine) -> tuple[list[Row], str]:
    """With the peer's image."""
    with disk_used() as used:
        cold = build(stack, "--no-probe")
    image = cold.result[0]["image"]
    other, seconds = peer(stack, engine)
    size = gigabytes(engine, image)
    mine, its = import_seconds(engine, [image, other], module)
    installer = "uv" if conventional.uses_uv(load(stack, "packages")) else "pip"
    return [
        (f"Cold build, against {installer}", cold.seconds, seconds, "s"),
        ("Add a package: lock, build and probe, against that", adding(stack), seconds, "s"),
        ("Disk at the peak, against the image", max(used), size, "GB"),
        ("Image size", size, gigabytes(engine, other), "GB"),
        (f"`import {module}`", mine, its, "s"),
        ("Peak memory, against 500 MB", cold.megabytes, 500, "MB"),
    ], other


def adding(stack: str) -> float:
    """As a user does it, whose own stack has been locked, built and probed before."""
    shipped_lock = load(stack, "packages").lock_path
    assert shipped_lock
    Path("stacks").mkdir()
    shutil.copy(shipped_lock, "stacks")
    for packages in ("tqdm", "tqdm, colorama"):
        Path(f"stacks/{stack}.yaml").write_text(f"extends: {stack}\npip: [{packages}]\n")
        seconds = stackbuild("lock", stack, "--base=packages").seconds + build(stack).seconds
    shutil.rmtree("stacks")
    return seconds


def tensorflow(docker: bool, runs: int) -> Iterator[Row]:
    for _ in range(runs):
        with new_machine(docker) as engine:
            yield from builds(TENSORFLOW, "tensorflow", engine)[0]
            sibling = "tf1.15-cu10.0"
            seconds = build(sibling, "--no-probe").seconds
            yield f"`{sibling}` after it", seconds, peer(sibling, engine)[1], "s"


def torch(docker: bool, runs: int) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder, registries.running(Path(folder)) as served:
        registry, theirs = f"--registry={served.host}/lab", f"{served.host}/conventional:latest"
        for run in range(runs):
            with new_machine(docker) as engine:
                rows, other = builds(TORCH, "torch", engine)
                yield from rows
                if run == runs - 1:
                    publish(engine, registry, other, theirs)
        for run in range(runs):
            with new_machine(docker):
                first = pull(TORCH, registry)
                if run == 0:
                    yield next_release(served, registry)
            with new_machine(docker) as engine:
                os.sync()
                start = time.monotonic()
                engine.pull(theirs, plain_http=True)
                yield "First pull", first, time.monotonic() - start, "s"


def publish(engine: Engine, registry: str, other: str, theirs: str) -> None:
    Path("next.yaml").write_text(f"extends: {TORCH}\nframework: torch==2.6.0\n")
    image = engine.image(other)
    assert image
    with ThreadPoolExecutor(1) as pool:  # its one large layer is compressed on one core
        pushed = pool.submit(engine.push, image, theirs, plain_http=True)
        for stack in (TORCH, "next.yaml"):
            build(stack, "--push", registry)
    pushed.result()


def pull(stack: str, registry: str) -> float:
    return stackbuild("pull", stack, "--base=packages", "--no-probe", registry).seconds


def next_release(served: Any, registry: str) -> Row:
    before = len(served.requests())
    pull("next", registry)
    manifests = set(served.tags("lab/next").values())
    whole = {layer for digest in manifests for layer in served.layers(digest)}
    fetched, of = (
        sum(served.blob(one).stat().st_size for one in blobs) / 1e9
        for blobs in (served.downloads(before), whole)
    )
    return "Pull torch 2.6.0 after it, against all of that", fetched, of, "GB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stack", choices=(TORCH, TENSORFLOW))
    parser.add_argument("--docker", action="store_true", help="Docker 26, with its classic store")
    parser.add_argument("--runs", type=int, default=2, help="how often each time is taken")
    asked = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        print(f"| {asked.stack} | stackbuild | Against | Ratio |\n{'|---' * 4}|")
        measure = torch if asked.stack == TORCH else tensorflow
        for what, ours, theirs, unit in measure(asked.docker, asked.runs):
            cells = (what, f"{ours:.3g} {unit}", f"{theirs:.3g} {unit}", f"{ours / theirs:.3f}")
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
