"""`matrix`."""

from json import dumps
from typing import Annotated

from typer import Option

from stackbuild import api
from stackbuild.terminal import options
from stackbuild.terminal.output import Console


def matrix(
    stacks: Annotated[
        list[str] | None,
        options.stack_argument(
            help="Names, globs or paths. [default: those of ./stacks/]", metavar="[STACK]..."
        ),
    ] = None,
    changed_since: Annotated[
        str | None,
        Option(metavar="REF", help="Only stacks whose inputs changed since then."),
    ] = None,
    base: options.Base = None,
    variants: Annotated[
        bool, Option("--variants", help="Add a job for each further base that has a lock.")
    ] = False,
    fingerprints: Annotated[
        bool, Option("--fingerprints", help="Give each job a hash of its inputs.")
    ] = False,
    json: Annotated[bool, Option("--json", help="The output is JSON in any case.")] = False,
) -> None:
    """Print the matrix of a GitHub Actions job."""
    jobs = api.matrix(
        stacks or (),
        changed_since=changed_since,
        base=base or None,
        variants=variants,
        fingerprints=fingerprints,
        reporter=Console(),
    )
    # On one line, as $GITHUB_OUTPUT needs it.
    print(dumps({"include": [job.as_json() for job in jobs]}))
