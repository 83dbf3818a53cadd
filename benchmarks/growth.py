"""How `list`, `report` and `check --fleet` cope with a large lab, against another checkout of
stackbuild. Needs Debian's `docker-registry`. Results go to stdout as a Markdown table.

    git worktree add ../release COMMIT
    python benchmarks/growth.py ../release [ROUNDS]
"""

import hashlib
import itertools
import json
import os
import resource
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

HERE = Path(__file__).parents[1]
STACKS, MACHINES, PUBLISHED = 240, 2000, 200
ORIGINALS = (
    *("chainer7.8-cu10.1", "tf1.13-cu10.0", "tf1.15-cu10.0"),
    *("tf2.3-cu10.1", "torch1.1-cu9.0", "torch1.4-cu10.1"),
)
GPUS = (
    *("Tesla K80", "GTX 1060", "GTX 1080 Ti", "Tesla P100", "Tesla V100", "Tesla T4"),
    *("RTX 2080 Ti", "A100", "RTX 3090", "RTX 4090", "L4", "H100"),
)
DRIVERS = (
    *("410.48", "418.39", "440.33", "450.80.02", "460.32.03", "470.82.01"),
    *("510.47.03", "525.60.13", "535.104.05", "550.54.14", "580.65.06"),
)
LABELS = {"framework": "tensorflow", "version": "1.13.1", "cuda": "10.0.130", "python": "3.6.10"}
OCI = "application/vnd.oci.image"


def write_stacks(folder: Path, checkout: Path) -> None:
    """Copies of six stacks, with the locks that this checkout ships."""
    folder.mkdir(parents=True)
    for number, name in zip(range(STACKS), itertools.cycle(ORIGINALS)):
        for suffix in (".yaml", ".lock"):
            shutil.copy(checkout / f"stacks/{name}{suffix}", folder / f"s{number}{suffix}")


def write_fleet(path: Path) -> None:
    kinds = zip(range(MACHINES), itertools.cycle(itertools.product(GPUS, DRIVERS)))
    lines = (f"- {{name: node-{n}, gpus: [{gpu}], driver: {driver}}}" for n, (gpu, driver) in kinds)
    path.write_text("\n".join(["machines:", *lines]))


@contextmanager
def registry(folder: Path) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        host = f"127.0.0.1:{free.getsockname()[1]}"
    settings = folder / "registry.yml"
    settings.write_text(
        json.dumps({"version": "0.1", "storage": {"inmemory": {}}, "http": {"addr": host}})
    )
    command = ["docker-registry", "serve", str(settings)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(100):
                with suppress(httpx.TransportError):
                    httpx.get(f"http://{host}/v2/", trust_env=False)
                    break
                time.sleep(0.1)
            yield host
        finally:
            server.terminate()


def publish(host: str) -> None:
    """One image under many names. It has labels and no layers, since a report reads none."""
    labels = LABELS | {"base": "packages", "inputs": "0" * 16}
    config = json.dumps(
        {
            "config": {"Labels": {f"org.stackbuild.{key}": text for key, text in labels.items()}},
            "rootfs": {"type": "layers", "diff_ids": []},
        }
    ).encode()
    digest = f"sha256:{hashlib.sha256(config).hexdigest()}"
    described = {"mediaType": f"{OCI}.config.v1+json", "digest": digest, "size": len(config)}
    kind = f"{OCI}.manifest.v1+json"
    manifest = {"schemaVersion": 2, "mediaType": kind, "config": described, "layers": []}
    with httpx.Client(base_url=f"http://{host}/v2/lab", trust_env=False) as client:
        for number in range(PUBLISHED):
            upload = client.post(f"/s{number}/blobs/uploads/").headers["Location"]
            client.put(f"{upload}&digest={digest}", content=config).raise_for_status()
            client.put(
                f"/s{number}/manifests/latest", json=manifest, headers={"Content-Type": kind}
            ).raise_for_status()


def cpu_seconds(checkout: Path, command: list[str], folder: Path) -> float:
    """Unlike the time on the clock, this changes little when the machine has other work."""

    def spent() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = spent()
    done = subprocess.run(
        [sys.executable, "-m", "stackbuild", *command],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(checkout / "builder")},
        capture_output=True,
        text=True,
    )
    # `check` exits with 1 if some machine is left without a stack.
    if done.returncode > (command[0] == "check") or done.stderr:
        sys.exit(f"{checkout}: `{' '.join(command)}` failed:\n{done.stderr}")
    return spent() - before


def main(other: Path, rounds: int) -> None:
    print("| Command | CPU seconds | The other checkout's | Ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch, registry(top := Path(scratch)) as host:
        os.environ["STACKBUILD_HOME"] = f"{top}/home"
        os.environ["PYTHONPYCACHEPREFIX"] = f"{top}/bytecode"
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
        checkouts = {HERE: top / "ours", other: top / "theirs"}
        for checkout, project in checkouts.items():
            write_stacks(project / "stacks", checkout)
            cpu_seconds(checkout, ["report", "site", ORIGINALS[0]], project)
        write_fleet(top / "fleet.yaml")
        publish(host)
        cases = {
            f"`list`, {STACKS} more stacks": "list",
            f"`report`, {STACKS} more stacks": "report site",
            f"`check --fleet`, {MACHINES:,} machines": "check --fleet fleet.yaml",
            f"`report --fleet`, {MACHINES:,} machines": "report site --fleet fleet.yaml",
            f"`report --registry`, {PUBLISHED} stacks": f"report site --registry {host}/lab",
        }
        for case, command in cases.items():
            times = [
                [
                    cpu_seconds(checkout, command.split(), top if "--" in command else project)
                    for checkout, project in checkouts.items()
                ]
                for _ in range(rounds)
            ]
            ours, theirs = map(statistics.median, zip(*times, strict=True))
            print(f"| {case} | {ours:.1f} | {theirs:.1f} | {ours / theirs:.2f} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), int(sys.argv[2]) if sys.argv[2:] else 1)
