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
        "import atexit, resource, sys\n"
        "peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss\n"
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


def tensorflow(docker: bool) -> Iterator[Row]:
    with new_machine(docker) as engine:
        yield from builds(TENSORFLOW, "tensorflow", engine)[0]
        sibling = "tf1.15-cu10.0"
        seconds = build(sibling, "--no-probe").seconds
        yield f"`{sibling}` after it", seconds, peer(sibling, engine)[1], "s"


def torch(docker: bool, with_pulls: bool) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder, registries.running(Path(folder)) as served:
        registry, theirs = f"--registry={served.host}/lab", f"{served.host}/conventional:latest"
        with new_machine(docker) as engine:
            rows, other = builds(TORCH, "torch", engine)
            yield from rows
            if not with_pulls:
                return
            Path("next.yaml").write_text(f"extends: {TORCH}\nframework: torch==2.6.0\n")
            for stack in (TORCH, "next.yaml"):
                build(stack, "--push", registry)
            image = engine.image(other)
            assert image
            engine.push(image, theirs, plain_http=True)
        with new_machine(docker):
            first = stackbuild("pull", TORCH, "--base=packages", "--no-probe", registry).seconds
            before = len(served.requests())
            stackbuild("pull", "next", "--base=packages", "--no-probe", registry)
            fetched = served.downloads(before)
        with new_machine(docker) as engine:
            os.sync()
            start = time.monotonic()
            engine.pull(theirs, plain_http=True)
            yield "First pull", first, time.monotonic() - start, "s"
        manifests = set(served.tags("lab/next").values())
        whole = {layer for digest in manifests for layer in served.layers(digest)}
        sizes = (sum(served.blob(one).stat().st_size for one in of) for of in (fetched, whole))
        yield (
            "Pull torch 2.6.0 after it, against all of that",
            next(sizes) / 1e9,
            next(sizes) / 1e9,
            "GB",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stack", choices=(TORCH, TENSORFLOW))
    parser.add_argument("--docker", action="store_true", help="Docker 26, with its classic store")
    parser.add_argument("--pulls", action="store_true", help=f"also push and pull {TORCH}")
    asked = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        print(f"| {asked.stack} | stackbuild | Against | Ratio |\n{'|---' * 4}|")
        rows = (
            torch(asked.docker, asked.pulls) if asked.stack == TORCH else tensorflow(asked.docker)
        )
        for what, ours, theirs, unit in rows:
            cells = (what, f"{ours:.3g} {unit}", f"{theirs:.3g} {unit}", f"{ours / theirs:.3f}")
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
