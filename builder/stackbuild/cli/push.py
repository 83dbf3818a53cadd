"""`push`."""

from functools import partial
from typing import Annotated

from typer import Option

from stackbuild import api
from stackbuild.terminal import options
from stackbuild.terminal.output import Console, for_each_stack

_OUTCOMES = {
    "pushed": "pushed",
    "raised": "level raised",
    "present": "already there",
    "kept": "kept, though this build differs",
}


def push(
    stacks: options.Stacks,
    registry: options.Registry = None,
    require: options.Require = None,
    rollback: Annotated[
        bool, Option("--rollback", help="Take `latest` back to an earlier image.")
    ] = False,
    force: Annotated[
        bool, Option("--force", help="Take `latest` from another project's stack of that name.")
    ] = False,
    sign_pulled: Annotated[
        bool, Option("--sign-pulled", help="Sign an image that was pulled without a signature.")
    ] = False,
    base: options.Base = None,
    engine: options.Engine = None,
    json: options.Json = False,
) -> None:
    """Publish images that have reached the required level."""
    work = partial(
        api.push,
        base=base,
        registry=registry,
        require=require,
        rollback=rollback,
        force=force,
        sign_pulled=sign_pulled,
        engine=engine,
        reporter=Console(),
    )
    for_each_stack(stacks, work, _print, json)


def _print(result: "api.PushResult") -> None:
    signed = ", signed" if result.signed else ""
    print(f"{result.reference} ({result.level}{signed}): {_OUTCOMES[result.status]}")
