"""Results go to stdout; progress and messages to stderr."""

import json
import sys
import textwrap
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NoReturn, Protocol, TypeVar

from typer import Exit

from stackbuild import api
from stackbuild.lazy import lazy_module

if TYPE_CHECKING:
    from rich import console, progress
else:
    console, progress = lazy_module("rich.console"), lazy_module("rich.progress")

_WORTH_A_BAR = 1 << 20
_WORTH_A_LINE = 50 << 20


def say(message: str) -> None:
    print(api.redact(message), file=sys.stderr, flush=True)


def print_error(error: api.StackbuildError) -> None:
    say(f"error: {error}")


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2, default=str))


class _Result(Protocol):
    def as_json(self) -> object: ...


_R = TypeVar("_R", bound=_Result)


def for_each_stack(
    patterns: Sequence[str], work: Callable[[str], _R], show: Callable[[_R], None], as_json: bool
) -> NoReturn:
    """One stack's failure does not stop the rest. It exits with the highest of their codes."""
    results, code = [], 0
    for stack in api.find_stacks(patterns):
        try:
            result = work(stack)
        except api.StackbuildError as error:
            print_error(error)
            code = max(code, error.exit_code)
            continue
        results.append(result.as_json())
        if not as_json:
            show(result)
    if as_json:
        print_json(results)
    raise Exit(code)


def print_lock(result: "api.LockResult") -> None:
    for line in result.lines():
        print(line)
    print(f"{result.path}: {'locked' if result.changed else 'up to date'}")


def print_locks(results: "Sequence[api.LockResult]", as_json: bool) -> None:
    if as_json:
        print_json([result.as_json() for result in results])
        return
    for result in results:
        print_lock(result)


def print_bytes(content: bytes) -> None:
    """A file's content, which a redirection must get unchanged whatever the locale."""
    sys.stdout.flush()
    sys.stdout.buffer.write(content)
    sys.stdout.buffer.flush()


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print(
            "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        )


class Console(api.Reporter):
    def __init__(self, verbose: bool = False, *, repeats: bool = True) -> None:
        self._verbose, self._repeats = verbose, repeats
        self._noted: set[str] = set()
        self._guard = threading.Lock()
        self._bars: progress.Progress | None = None

    def step(self, message: str) -> None:
        say(message)

    def notice(self, message: str) -> None:
        if self._repeats or message not in self._noted:
            say(f"note: {message}")
        self._noted.add(message)

    def hint(self, message: str) -> None:
        if message not in self._noted:
            self.notice(message)

    def confirm(self, question: str) -> bool:
        if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
            return False
        print(api.redact(f"{question} [y/N] "), end="", file=sys.stderr, flush=True)
        return sys.stdin.readline().strip().lower() in ("y", "yes")

    def output(self, line: str) -> None:
        if self._verbose:
            say(line)

    @contextmanager
    def transfer(self, name: str, size: int | None) -> Iterator[Callable[[int], None]]:
        if not sys.stderr.isatty() or (size and size < _WORTH_A_BAR):
            if size and size > _WORTH_A_LINE:
                with self._guard:
                    say(f"  {name} ({api.format_size(size)})")
            yield lambda done: None
            return
        with self._guard:
            bars = self._bars = self._bars or _start_bars()
            task = bars.add_task(name[:44], total=size)
        try:
            yield lambda done: bars.update(task, completed=done)
        finally:
            with self._guard:
                bars.remove_task(task)
                if not bars.tasks:
                    bars.stop()
                    self._bars = None


def _start_bars() -> "progress.Progress":
    bars = progress.Progress(
        progress.TextColumn("  {task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        console=console.Console(stderr=True),
        transient=True,
    )
    bars.start()
    return bars


def print_probe(result: "api.ProbeResult | None") -> None:
    if result is None:
        print("  not probed")
        return
    held = result.versions
    names = {result.framework: held.framework, "Python": held.python, "CUDA": held.cuda}
    loaded = [f"{name} {value}" for name, value in (names | {"cuDNN": held.cudnn}).items() if value]
    if loaded:
        print(f"  loaded  {', '.join(loaded)}")
    for name, stage in result.stages.items():
        print(f"  {name:7} {stage.status}: {textwrap.indent(stage.reason, ' ' * 10).strip()}")
    for warning in result.warnings:
        print(f"  warning {warning}")
