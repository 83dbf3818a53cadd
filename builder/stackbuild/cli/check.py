"""`check`."""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from stackbuild import api
from stackbuild.terminal import options
from stackbuild.terminal.output import Console, print_json, print_table

_WORDS = {"native": "native", "jit": "JIT", "no": "no"}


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
        Path | None, Option(metavar="FILE", help="Judge for each machine in this fleet file.")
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
            print_json([asdict(one) for one in fits])
        else:
            _print_fits(fits)
        raise typer.Exit(int(bool(_unserved(fits))))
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


@dataclass
class _Column:
    """The machines that have one model of GPU and one driver, and so the same answers."""

    gpu: str | None
    driver: str | None
    machines: dict[str, None] = field(default_factory=dict)
    fits: dict[str, api.FleetFit] = field(default_factory=dict)

    def cells(self) -> list[str]:
        first, *others = self.machines
        gpu = next(iter(self.fits.values())).short_gpu or "no GPU"
        head = [f"{first} +{len(others)}" if others else first, gpu, self.driver or "-"]
        return [*head, *map(_word, self.fits.values())]

    def __str__(self) -> str:
        driver = f", driver {self.driver}" if self.driver else ""
        return f"{', '.join(self.machines)} ({self.gpu or 'no GPU'}{driver})"


def _print_fits(fits: Sequence[api.FleetFit]) -> None:
    columns = _columns(fits)
    names = ["MACHINE", "GPU", "DRIVER", *columns[0].fits]
    for number, part in enumerate(_within_width(names, [column.cells() for column in columns])):
        print(end="\n" if number else "")
        print_table(list(zip(names, *part, strict=True)))
    for column in columns:
        # For many stacks, the notes on those that run well would bury the rest.
        told = [
            f"  {one.stack}: {_word(one)}. {_why(one)}"
            for one in column.fits.values()
            if one.reasons and one.gpu and (len(column.fits) == 1 or _word(one) != "native")
        ]
        if told:
            print("", f"{column}:", *told, sep="\n")
    if left := _unserved(fits):
        print(f"\nNothing here runs on {'; '.join(left)}.")


def _unserved(fits: Sequence[api.FleetFit]) -> list[str]:
    """The GPUs that none of the stacks runs on."""
    return [
        str(column)
        for column in _columns(fits)
        if column.gpu and all(one.runs == "no" for one in column.fits.values())
    ]


def _word(fit: api.FleetFit) -> str:
    word = _WORDS[fit.runs]
    return f"{word} (untested)" if fit.verdict == "untested" else word


def _why(fit: api.FleetFit) -> str:
    return fit.reasons[0] if fit.verdict == "incompatible" else " ".join(fit.reasons)


def _columns(fits: Sequence[api.FleetFit]) -> list[_Column]:
    columns: dict[tuple[str | None, str | None], _Column] = {}
    for one in fits:
        column = columns.setdefault((one.gpu, one.driver), _Column(one.gpu, one.driver))
        column.machines[one.machine] = None
        column.fits[one.stack] = one
    return list(columns.values())


def _within_width(names: list[str], columns: list[list[str]]) -> Iterator[list[list[str]]]:
    room = shutil.get_terminal_size((120, 24)).columns - max(map(len, names))
    part: list[list[str]] = []
    for column in columns:
        if part and sum(2 + max(map(len, each)) for each in (*part, column)) > room:
            yield part
            part = []
        part.append(column)
    yield part
