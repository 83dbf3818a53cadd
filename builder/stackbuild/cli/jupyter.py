"""`jupyter`."""

import sys
from typing import Annotated

import typer
from typer import Option

from stackbuild import api
from stackbuild.terminal import options
from stackbuild.terminal.output import Console


def jupyter(
    stack: options.Stack,
    port: Annotated[
        int | None, Option("--port", "-p", help="Its port. Else the first free one from 8888.")
    ] = None,
    mount: options.Mounts = None,
    env: options.Variables = None,
    network: options.Network = None,
    prefer_home: options.PreferHome = False,
    agree: options.Agree = None,
    base: options.Base = None,
    gpus: options.Gpus = None,
    engine: options.Engine = None,
) -> None:
    """Serve JupyterLab on the stack, and print its URL."""
    # The engine has put the terminal in raw mode, where a line does not return by itself.
    end = "\r\n" if sys.stdout.isatty() else "\n"
    code = api.jupyter(
        stack,
        lambda url: print(url, end=end, flush=True),
        port=port,
        base=base,
        gpus=gpus,
        mounts=mount or (),
        env=env or (),
        network=network,
        prefer_home=prefer_home,
        agree=agree,
        engine=engine,
        reporter=Console(),
    )
    raise typer.Exit(code)
