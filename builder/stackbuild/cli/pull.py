"""`pull`."""

from typing import Annotated

from typer import Option

from stackbuild import api
from stackbuild.terminal import options
from stackbuild.terminal.output import Console, print_json, print_probe


def pull(
    subject: Annotated[
        str,
        options.stack_argument(
            help="A stack, STACK:HASH, or a requirement such as torch or 'tensorflow<2'.",
            metavar="STACK|REQUIREMENT",
        ),
    ],
    registry: options.Registry = None,
    gpu: options.Gpu = None,
    driver: options.Driver = None,
    no_probe: Annotated[bool, Option("--no-probe", help="Tag it without running it.")] = False,
    base: options.Base = None,
    gpus: options.Gpus = None,
    engine: options.Engine = None,
    json: options.Json = False,
) -> None:
    """Fetch the published image that suits this machine, and probe it."""
    result = api.pull(
        subject,
        base=base,
        registry=registry,
        for_gpus=gpu or (),
        driver=driver,
        probe=not no_probe,
        gpus=gpus,
        engine=engine,
        reporter=Console(),
    )
    if json:
        return print_json(result.as_json())
    how = "signed" if result.verified else "published"
    print(f"{result.image} ({how} as {result.level}, id {result.id[7:19]})")
    return print_probe(result.probe)
