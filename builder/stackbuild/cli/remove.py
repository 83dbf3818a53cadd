"""`remove`."""

from typing import Annotated

from typer import Argument

from stackbuild import api
from stackbuild.terminal import options
from stackbuild.terminal.output import Console, print_locks


def remove(
    stack: options.Stack,
    names: Annotated[list[str], Argument(metavar="NAME...", help="Packages that the stack lists.")],
    apt: options.Apt = False,
    conda: options.Conda = False,
    base: options.Base = None,
    engine: options.Engine = None,
    json: options.Json = False,
) -> None:
    """Remove packages from a stack, and lock it."""
    results = api.remove(
        stack, names, apt=apt, conda=conda, base=base, engine=engine, reporter=Console()
    )
    print_locks(results, json)
