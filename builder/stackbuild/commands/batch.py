"""`build` of many stacks: a failure is an outcome, and the rest go on."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from stackbuild.commands.build import BuildOptions, BuildResult, build_file
from stackbuild.commands.selection import load_selected, select
from stackbuild.errors import HostError, StackbuildError
from stackbuild.reporting import SILENT, Reporter
from stackbuild.stack import values
from stackbuild.stack.catalogue import Location


@dataclass(frozen=True)
class BuildOutcome:
    """It has either a result or an error."""

    stack: str
    base: str | None
    seconds: float
    result: BuildResult | None = None
    error: StackbuildError | None = None


def build_all(
    stacks: Sequence[str | Path],
    *,
    base: str | None = None,
    no_cache: bool = False,
    probe: bool = True,
    offline: bool = False,
    gpus: str | None = None,
    engine: str | None = None,
    push: bool = False,
    registry: str | None = None,
    require: str | None = None,
    builder: str | None = None,
    reporter: Reporter = SILENT,
) -> Iterator[BuildOutcome]:
    """Build each stack as the iterator is read. A name that matches none is an error at once."""
    options = BuildOptions(no_cache, probe, offline, gpus, engine, push, registry, require, builder)
    return _outcomes(select(stacks), base and values.base(base), options, reporter)


def _outcomes(
    selected: dict[Location, bool],
    base: str | None,
    options: BuildOptions,
    reporter: Reporter,
) -> Iterator[BuildOutcome]:
    # One after another, so that the layers which they share are in the engine's cache by then.
    for number, (location, is_named) in enumerate(selected.items(), 1):
        name, start = location.path.stem, time.monotonic()
        if len(selected) > 1:
            reporter.step(f"[{number}/{len(selected)}] {name}")
        result, error = None, None
        try:
            if not (file := load_selected(location, is_named, reporter)):
                continue
            result = build_file(file.on_base(base or None), options, reporter)
        except StackbuildError as failure:
            error = failure
        except OSError as failure:
            error = HostError.of(failure)
        yield BuildOutcome(name, base or None, time.monotonic() - start, result, error)
