"""`run`."""

from typing import Annotated

import typer
from typer import Argument, Option

from stackbuild import api
from stackbuild.terminal import options
from stackbuild.terminal.output import Console


def run(
    image: options.Image,
    command: Annotated[
        list[str] | None, Argument(metavar="[-- COMMAND...]", help="A shell if there is none.")
    ] = None,
    port: Annotated[
        list[str] | None,
        Option("--port", "-p", metavar="[[ADDRESS:]HOST:]PORT", help="Publish it. Repeatable."),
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
    """Run a command in the image, as you, with this folder and GPUs."""
    code = api.run(
        image,
        command or (),
        base=base,
        gpus=gpus,
        ports=port or (),
        mounts=mount or (),
        env=env or (),
        network=network,
        prefer_home=prefer_home,
        agree=agree,
        engine=engine,
        reporter=Console(),
    )
    raise typer.Exit(code)
