"""`lock`."""

from functools import partial
from typing import Annotated

from typer import Option

from stackbuild import api
from stackbuild.terminal import options
from stackbuild.terminal.output import Console, for_each_stack, print_lock


def lock(
    stacks: options.Stacks,
    check: Annotated[bool, Option("--check", help="Only fail if a lock is stale.")] = False,
    update: Annotated[bool, Option("--update", help="Forget the earlier pins.")] = False,
    update_package: Annotated[
        list[str] | None,
        Option(
            help="Move this package past the date, and others as it needs. Repeatable.",
            metavar="NAME",
        ),
    ] = None,
    add_reasons: Annotated[
        bool,
        Option("--add-reasons", help="Record what `why` reads in an older lock. Moves no pin."),
    ] = False,
    base: options.Base = None,
    engine: options.Engine = None,
    json: options.Json = False,
) -> None:
    """Pin every file of the image by its hash."""
    work = partial(
        api.lock,
        base=base,
        check=check,
        update=update,
        update_packages=update_package or (),
        add_reasons=add_reasons,
        engine=engine,
        reporter=Console(),
    )
    for_each_stack(stacks, work, print_lock, json)
