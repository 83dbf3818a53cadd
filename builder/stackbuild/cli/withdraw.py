"""`withdraw`."""

from typing import Annotated

from typer import Option

from stackbuild import api
from stackbuild.terminal import options
from stackbuild.terminal.output import Console, print_json


def withdraw(
    subject: Annotated[
        str,
        options.stack_argument(
            help="A stack, for its latest image, or STACK:HASH.", metavar="STACK[:HASH]"
        ),
    ],
    reason: Annotated[
        str | None, Option(help="What `pull` tells whoever asks for it.", metavar="TEXT")
    ] = None,
    undo: Annotated[bool, Option("--undo", help="Put it back in use.")] = False,
    registry: options.Registry = None,
    base: options.Base = None,
    json: options.Json = False,
) -> None:
    """Take a published image out of use. Nothing is deleted."""
    result = api.withdraw(
        subject, reason=reason, undo=undo, base=base, registry=registry, reporter=Console()
    )
    if json:
        return print_json(result.as_json())
    if result.withdrawal:
        print(f"{result.reference}: {'withdrawn' if result.changed else 'already withdrawn'}")
    else:
        print(f"{result.reference}: {'in use again' if result.changed else 'not withdrawn'}")
    return print(f"A pull of {result.stack} now gets {result.latest or 'no image'}.")
