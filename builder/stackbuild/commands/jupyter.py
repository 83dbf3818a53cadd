"""`jupyter`: JupyterLab on a stack, as under `run`."""

import getpass
import os
import socket
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from stackbuild.engine.select import engine_for, open_engine, settings_for
from stackbuild.errors import HostError, InputError
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.image.find import find_image
from stackbuild.progress import SILENT, Reporter
from stackbuild.run.container import asked_for, has_own_network, on_image, ready_to_attach, set_up
from stackbuild.run.jupyter import announcing, choose_port, with_jupyter
from stackbuild.stack.values import LOOPBACK


def jupyter(
    stack: str | Path,
    on_ready: Callable[[str], None],
    *,
    port: int | None = None,
    base: str | None = None,
    gpus: str | None = None,
    mounts: Sequence[str] = (),
    env: Sequence[str] = (),
    network: str | None = None,
    prefer_home: bool = False,
    agree: bool | None = None,
    engine: str | None = None,
    reporter: Reporter = SILENT,
) -> int:
    """Serve JupyterLab until it is stopped, and return its exit code. `on_ready` gets the URL, from
    another thread, once that works. The other options are as for `run`."""
    if network == "none":
        raise InputError("with `--network none`, no browser could reach the notebook")
    asked, chosen = asked_for((), (), mounts, env, network), choose_port(port)
    settings = settings_for(stack, base)
    with open_engine(engine_for(stack, engine), reporter, settings=settings) as opened:
        if opened.remote:
            fix = "Run `stackbuild jupyter` on that machine, and reach it with `ssh -L`."
            raise HostError("the engine is on another machine, which lacks your files", fix=fix)
        found = find_image(stack, base, opened, reporter, even_failed=True)
        asked = on_image(asked, found, gpus, opened, reporter)
        if has_own_network(asked, opened):
            asked = replace(asked, ports=(f"{LOOPBACK}:{chosen}:{chosen}",))
        with Fetcher(settings, reporter) as fetcher:
            container = set_up(
                asked, found, opened, fetcher, here=Path.cwd(), prefer_home=prefer_home, agree=agree
            )
            container, url = with_jupyter(container, found, chosen, opened, fetcher)
            container = ready_to_attach(container, found.image, opened, fetcher)
        if {"SSH_CONNECTION", "SLURM_JOB_ID"} & os.environ.keys():
            tunnel = f"{chosen}:{LOOPBACK}:{chosen} {getpass.getuser()}@{socket.gethostname()}"
            reporter.notice(f"To reach it from your own machine, run there: `ssh -N -L {tunnel}`.")
        reporter.step("Starting JupyterLab. Ctrl-C stops it.")
        with announcing(chosen, lambda: on_ready(url)):
            return opened.attach(container)
