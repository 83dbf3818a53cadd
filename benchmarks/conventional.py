"""The hand-written Dockerfile that stackbuild is measured against."""

import hashlib
import os
import shlex
import shutil
import ssl
import subprocess
import time
from pathlib import Path

import certifi
import jinja2
import uv

from stackbuild.engine.interface import Engine
from stackbuild.facts.versions import at_least
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.lock.staleness import current_lock
from stackbuild.render.context import write_context
from stackbuild.render.dockerfile import Rendered, render_stack
from stackbuild.render.inputs import BuildStage, Step
from stackbuild.stack.load import StackFile

TEMPLATE = jinja2.Template(Path(__file__).with_suffix(".j2").read_text(), trim_blocks=True)
_ASKED_OF_CONDA = ("python", "pip", "cudatoolkit", "cudnn")


def uses_uv(file: StackFile) -> bool:
    """uv supports Python from 3.8 on. Before that, the peer has pip."""
    return at_least(file.choice().python, "3.8")


def build(file: StackFile, engine: Engine, fetcher: Fetcher, folder: Path) -> tuple[str, float]:
    """The image, and the seconds that the engine took. The root's packages are not counted as
    downloads, as a pulled base image would not be."""
    lock = current_lock(file)
    assert lock
    steps = {step.name: step for step in render_stack(file, lock).steps}
    site = Step("site", "", (), {"micromamba": steps["python"].files["micromamba"]})
    layers = [
        p for layer in ("cuda", "cudnn", "python", "framework", "user") for p in lock.layer(layer)
    ]
    dockerfile = TEMPLATE.render(
        uv=uses_uv(file),
        root=steps["os"].folder,
        apt="g++" if any(package.name == "g++" for package in layers) else "",
        channel=fetcher.mirrors.channel("conda-forge")[0],
        conda=" ".join(
            f"{p.name}={p.version}"
            for p in layers
            if p.kind == "conda" and p.name in _ASKED_OF_CONDA
        ),
        index=fetcher.mirrors.index("pypi"),
        pip=" ".join(f"{p.name}=={p.version}" for p in layers if p.kind in ("wheel", "sdist")),
    )
    shutil.rmtree(folder, ignore_errors=True)
    write_context(
        Rendered(dockerfile, (BuildStage(None, None, (steps["os"], site)),)),
        folder,
        fetcher,
        link=False,
    )
    place = (folder / site.folder).rename(folder / "site")
    shutil.copyfile(ssl.get_default_verify_paths().cafile or certifi.where(), place / "ca.pem")
    shutil.copy(uv.find_uv_bin(), place / "uv")
    suites = {"bookworm": "debian", "bookworm-updates": "debian"}
    suites |= {"bookworm-security": "debian-security"}
    (place / "sources.list").write_text(
        "".join(
            f"deb {fetcher.mirrors.archive(a)[0]} {suite} main\n" for suite, a in suites.items()
        )
    )
    # As a person types it, with none of stackbuild's options.
    name = f"localhost/conventional:{hashlib.sha256(dockerfile.encode()).hexdigest()[:12]}"
    command = [*shlex.split(engine.command), "build", "--network=host", "-t", name, str(folder)]
    os.sync()
    start = time.monotonic()
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, (done.stdout + done.stderr)[-3000:]
    return name, time.monotonic() - start
