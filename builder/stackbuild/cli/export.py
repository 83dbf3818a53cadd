"""`export`."""

import os
from pathlib import Path
from typing import Annotated

from typer import Option

from stackbuild import api
from stackbuild.terminal import options
from stackbuild.terminal.output import Console, print_bytes, print_json


def export(
    image: options.Image,
    format: Annotated[
        str | None,
        Option(
            help="docker, oci, sif, bundle, sbom or devcontainer. Else the file's name decides."
        ),
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="The file or its folder. .gz and .zst compress.")
    ] = None,
    force: Annotated[bool, Option("--force", help="Replace the file if it exists.")] = False,
    agree: options.Agree = None,
    base: options.Base = None,
    engine: options.Engine = None,
    json: options.Json = False,
) -> None:
    """Write an archive, a SIF, a bundle, an SBOM or a dev container."""
    result = api.export(
        image,
        output,
        format=format,
        force=force,
        agree=agree,
        base=base,
        engine=engine,
        reporter=Console(),
    )
    if json:
        print_json(result.as_json())
    else:
        print_bytes(os.fsencode(f"{result.sha256}  {result.path}\n"))  # for `sha256sum --check`
