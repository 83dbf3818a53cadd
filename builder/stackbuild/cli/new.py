"""`new`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from stackbuild import api
from stackbuild.terminal import options
from stackbuild.terminal.output import Console, print_bytes, print_json, say


def new(
    requirement: Annotated[str | None, Argument(help="Such as tensorflow==1.13, or torch.")] = None,
    from_path: Annotated[
        str | None,
        Option("--from", help="A repository, one of its files, or a git URL.", metavar="PATH|URL"),
    ] = None,
    ref: Annotated[
        str | None, Option("--ref", "--rev", help="With a URL: the branch, tag or commit.")
    ] = None,
    clone_to: Annotated[
        Path | None, Option(help="With a URL: a new folder for the clone. [./NAME]", metavar="DIR")
    ] = None,
    framework: Annotated[
        str | None, Option(help="With --from: the framework, with or without a version.")
    ] = None,
    cuda: options.Cuda = None,
    cudnn: options.Cudnn = None,
    python: options.Python = None,
    gpu: options.Gpu = None,
    driver: options.Driver = None,
    base: options.Base = None,
    as_of: Annotated[str | None, Option(help="Choose as of this date: 2019-06-30.")] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="The file, or - to print it. [stacks/NAME.yaml]")
    ] = None,
    force: Annotated[bool, Option("--force", help="Overwrite the file if it exists.")] = False,
    offline: Annotated[
        bool, Option("--offline", help="With --from: don't try the packages against the index.")
    ] = False,
    json: options.Json = False,
) -> None:
    """Write a stack, for a framework or from a repository's files."""
    if requirement and framework:
        raise api.InputError("the framework is given twice", fix="Leave out --framework.")
    if str(output) != "-":
        # Offline work is quick, so a file that exists is left to be compared with its result.
        api.check_stack_path(output, from_path=from_path, clone_to=clone_to, force=force or offline)
    stack = api.new(
        requirement or framework,
        from_path=from_path,
        cuda=cuda,
        cudnn=cudnn,
        python=python,
        gpus=gpu or (),
        driver=driver,
        base=base,
        as_of=as_of,
        folder=output.parent if output else None,
        offline=offline,
        ref=ref,
        clone_to=clone_to,
        reporter=Console(),
    )
    path = None if str(output) == "-" else api.save_stack(stack, output, force=force)
    if not from_path:  # a repository's stack holds these as comments, and is printed below
        for line in (*stack.guesses, *stack.notes):
            say(f"note: {line}")
    if json:
        print_json(stack.as_json() | {"path": path})
    else:
        print_bytes(stack.text.encode())
    if stack.obstacle:
        wrote = f"Wrote {path}, but it" if path else "This stack"
        say(f"{wrote} won't lock until it is edited: {stack.obstacle}")
        raise Exit(1)
    if path:
        name = api.as_argument(str(path) if output else path.stem)
        say(f"Wrote {path}. Next: stackbuild build {name}{' --fix' if from_path else ''}")
