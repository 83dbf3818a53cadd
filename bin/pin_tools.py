"""Pin the tools that are named afresh, or all of them. Run the engine tests afterwards."""

import json
import sys

from stackbuild.fetch.fetcher import Fetcher
from stackbuild.fetch.tools import PINS, pinned
from stackbuild.lock.model import artifact_lines, in_order
from stackbuild.progress import SILENT
from stackbuild.resolve.conda import Channels
from stackbuild.settings import load_settings

# Podman 6 drops cgroup v1 and slirp4netns. CUDA 13's stub lacks calls that old frameworks link.
PODMAN = "podman 5.8.*"
STUB = "cuda-driver-dev_linux-64"
# It runs inside images, and so on the oldest glibc that a base has.
JUPYTERLAB = ["jupyterlab 4.*", "jupyterlab_widgets", "python 3.13.* *_cp313"]


def main() -> None:
    with Fetcher(load_settings(), SILENT) as fetcher:
        channels = Channels(fetcher, ())
        solved = {
            "driver-stub": [channels.solve([f"{STUB} 12.*"], glibc="2.17")[STUB]],
            "init": [channels.solve(["tini"], glibc="2.17")["tini"]],
            "cosign": [channels.solve(["cosign 3.*"], glibc="2.17")["cosign"]],
            "podman": list(channels.solve([PODMAN], glibc="2.28").values()),
            "jupyterlab": list(channels.solve(JUPYTERLAB, glibc="2.17").values()),
        }
    tools = {tool: pinned(tool) for tool in json.loads(PINS.read_bytes())}
    tools |= {tool: in_order(p.artifact for p in solved[tool]) for tool in sys.argv[1:] or solved}
    entries = [f'  "{tool}": {artifact_lines(pins, indent=2)}' for tool, pins in tools.items()]
    PINS.write_text("{\n" + ",\n".join(entries) + "\n}\n", newline="\n")


if __name__ == "__main__":
    main()
