"""`check`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from stackbuild import api
from stackbuild.terminal import options
from stackbuild.terminal.fleet import grouped, print_fleet
from stackbuild.terminal.output import Console, print_json


def check(
    subject: Annotated[
        str | None,
        options.stack_argument(
            metavar="STACK|REQUIREMENT",
            help="Such as torch==2.5. With --fleet also a glob, or nothing for every stack.",
        ),
    ] = None,
    cuda: options.Cuda = None,
    cudnn: options.Cudnn = None,
    python: options.Python = None,
    gpu: options.Gpu = None,
    driver: options.Driver = None,
    fleet: Annotated[
        Path | None, Option(metavar="FILE", help="Judge for each machine in this YAML or CSV file.")
    ] = None,
    registry: Annotated[
        str | None,
        Option(help="With --fleet, judge what is published there.", metavar="HOST[/PREFIX]"),
    ] = None,
    published: Annotated[
        bool, Option("--published", help="The same, for the configured registry.")
    ] = False,
    base: options.Base = None,
    json: options.Json = False,
) -> None:
    """Say whether these versions work together. Offline."""
    if fleet:
        if gpu or driver:
            fix = "Leave out --gpu and --driver, or add that machine to the file."
            raise api.InputError("the fleet file gives the GPUs and the drivers", fix=fix)
        fits = api.check_fleet(
            fleet,
            subject or "*",
            cuda=cuda,
            cudnn=cudnn,
            python=python,
            base=base,
            registry=registry,
            published=published,
            reporter=Console(),
        )
        if json:
            print_json([vars(one) for one in fits])
        else:
            print_fleet(fits)
        raise typer.Exit(int(any(group.is_unserved for group in grouped(fits))))
    if published or registry is not None:
        fix = "Add --fleet FILE. For this machine, see `stackbuild list --published`."
        raise api.InputError("published images are judged against a fleet", fix=fix)
    if subject is None:
        fix = "Name a stack or a requirement such as torch==2.5, or pass --fleet FILE."
        raise api.InputError("there is nothing to check", fix=fix)
    verdict = api.check(
        subject, cuda=cuda, cudnn=cudnn, python=python, gpus=gpu or (), driver=driver, base=base
    )
    if json:
        print_json(verdict.as_json())
    else:
        print(f"{verdict.subject}: {verdict.verdict}")
        for problem in verdict.problems:
            print(f"  {problem.part}: {problem.message}")
        for heading, lines in (("What works", verdict.suggestions), ("Notes", verdict.notes)):
            if lines:
                print("\n  - ".join([f"{heading}:", *lines]))
    raise typer.Exit(int(verdict.verdict == "incompatible"))
