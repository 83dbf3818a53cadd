"""`bench`."""

import sys
from typing import Annotated

from typer import Argument, Option

from stackbuild import api
from stackbuild.terminal import options
from stackbuild.terminal.output import Console, print_json, print_table


def bench(
    a: Annotated[str, options.stack_argument(help="A stack, or any image.", metavar="A")],
    b: Annotated[
        str | None,
        options.stack_argument(
            help="Another. Without it, A on the CPU against A on the GPU.", metavar="B"
        ),
    ] = None,
    arguments: Annotated[
        list[str] | None, Argument(help="For the script, after --.", metavar="ARGUMENT")
    ] = None,
    device: Annotated[
        str | None, Option(help="gpu (the default) or cpu; or A's and B's, as in cpu,gpu.")
    ] = None,
    script: Annotated[
        str | None,
        Option(metavar="FILE", help="Time this Python script: its bench_step(), or all of it."),
    ] = None,
    rounds: Annotated[int, Option(help="How many times each side runs.")] = 8,
    timeout: Annotated[str, Option(metavar="TIME", help="The limit for one run.")] = "1h",
    plot: Annotated[str | None, Option(metavar="FILE.svg", help="Draw the result.")] = None,
    force: Annotated[
        bool, Option("--force", help="With --plot: replace a file that is no earlier plot.")
    ] = False,
    base: options.Base = None,
    gpus: options.Gpus = None,
    engine: options.Engine = None,
    json: options.Json = False,
) -> None:
    """Time the same work on two stacks, or on two devices."""
    arguments = arguments or []
    # The parser drops the `--`, and so takes the script's first argument for a B that was left out.
    if b is not None and script and sys.argv[-len(arguments) - 2 :] == ["--", b, *arguments]:
        arguments = [b, *arguments]
        b = None
    result = api.bench(
        a,
        b,
        device=device,
        script=script,
        arguments=arguments,
        rounds=rounds,
        timeout=timeout,
        plot=plot,
        force=force,
        base=base,
        gpus=gpus,
        engine=engine,
        reporter=Console(),
    )
    print_json(result.as_json()) if json else _print_bench(result)


def _print_bench(result: "api.BenchResult") -> None:
    print(f"A  {result.a}\nB  {result.b}\n")
    head = ("", "A", "B", f"B / A ({result.confidence:.0%}, {result.rounds} rounds)", "")
    rows = [
        (each.title, *map(api.format_timing, each.typical), each.interval, each.finding)
        for each in result.comparisons
    ]
    print_table([head, *rows])
    for note in result.notes:
        print(f"note: {note}")
