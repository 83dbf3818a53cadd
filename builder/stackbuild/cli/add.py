"""`add`."""

from typing import Annotated

from typer import Argument

from stackbuild import api
from stackbuild.terminal import options
from stackbuild.terminal.output import Console, print_locks


def add(
    stack: options.Stack,
    requirements: Annotated[
        list[str], Argument(metavar="REQUIREMENT...", help="Such as tqdm, or 'numpy<2' in quotes.")
    ],
    apt: options.Apt = False,
    conda: options.Conda = False,
    base: options.Base = None,
    engine: options.Engine = None,
    json: options.Json = False,
) -> None:
    """Add packages to a stack, or change their versions, and lock it."""
    results = api.add(
        stack, requirements, apt=apt, conda=conda, base=base, engine=engine, reporter=Console()
    )
    print_locks(results, json)
