"""Runs of the engine on one context: their log, their progress, and the error if one fails."""

import re
import tempfile
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TypeVar

from stackbuild.engine.interface import BuildJob, Engine, Image
from stackbuild.errors import BuildError, HostError, StackbuildError
from stackbuild.explain import advice
from stackbuild.image.space import FREE_SPACE
from stackbuild.progress import SILENT, Reporter
from stackbuild.render.dockerfile import Rendered
from stackbuild.render.inputs import Step

T = TypeVar("T")

_NOTICE = re.compile(r"stackbuild-notice: (.*)")
_STEP = re.compile(r"(?:RUN .*?source=|ADD )([a-z0-9-]+-[0-9a-f]{16})")
_STEP_LINE = re.compile(r"source=[a-z0-9-]+-[0-9a-f]{16}")

_LAST_LINES = 20
_AROUND = 4  # lines that are shown after an error, or before one of dpkg's
_LONGEST = 400  # characters of a line
# The surest first. What follows a first error is mostly its echo through make, ninja and pip.
_ERRORS = (
    re.compile(r"stackbuild-error: "),
    re.compile(
        r"[\d)]: (fatal |catastrophic )?error( #[\w-]+)?:|(nvcc|ptxas|nvlink) (fatal|error)|"
        r"undefined reference to|ld: cannot find|CMake Error|ninja: error|Killed signal|"
        r"internal compiler error|^(#\d+ [\d.]+ )?ERROR: (/|error loading|no such)"
    ),
    re.compile(r"^(#\d+ [\d.]+)? *[\w.]+(Error|Exception): |dpkg: error|^(#\d+ [\d.]+ )?E: "),
)
# dpkg tells of a package's script once that has failed, so the cause follows dpkg's last words.
_DPKG = re.compile(r"dpkg: |(Setting up|Preparing to unpack|Unpacking|Processing triggers) ")
# A build looks for optional libraries by compiling a scratch file, and goes on if that fails.
_TRIAL = re.compile(r"(/tmp/tmp\w{8}/[\w/]+|\bconftest|\b_configtest)\.\w+:\d+:")


class StepError(BuildError):
    """A step of the Dockerfile failed."""

    def __init__(self, message: str, log: Path, *, fix: str) -> None:
        super().__init__(message, fix=fix)
        self.log = log


class BuildRunner:
    def __init__(self, rendered: Rendered, engine: Engine, log: Path, reporter: Reporter) -> None:
        self._engine, self._log, self._reporter = engine, log, reporter
        self._unannounced = {step.folder: step.summary for step in rendered.steps}
        self._has_begun = False

    def silence(self) -> None:
        self._reporter = SILENT

    def announce(self, step: Step) -> None:
        self._begin()
        self._announce(step.folder)

    def run(self, job: BuildJob, stage: str | None = None) -> Image:
        return self._follow(self._engine.build, replace(job, stage=stage))

    def run_stage(self, job: BuildJob, stage: str | None) -> None:
        """Only for the engine's cache."""
        self._follow(self._engine.build_stage, replace(job, stage=stage))

    def _follow(
        self, build: Callable[[BuildJob, Callable[[str], None]], T | None], job: BuildJob
    ) -> T:
        self._begin()
        is_full = False
        with self._log.open("a", encoding="utf-8", buffering=1) as file:

            def output(line: str) -> None:
                nonlocal is_full
                is_full |= "no space left on device" in line.lower()
                file.write(line + "\n")
                self._report(line)

            if built := build(job, output):
                return built
        raise self._failure(is_full)

    def _begin(self) -> None:
        if not self._has_begun:
            self._reporter.step(f"Building with {self._engine.name} {self._engine.version}")
        self._has_begun = True

    def _announce(self, folder: str) -> None:
        if summary := self._unannounced.pop(folder, None):
            self._reporter.step(f"  {summary}")

    def _report(self, line: str) -> None:
        self._reporter.output(line)
        if step := _STEP.search(line):
            self._announce(step[1])
        elif notice := _NOTICE.search(line):
            self._reporter.notice(notice[1])

    def _failure(self, is_full: bool) -> StackbuildError:
        message = "\n  ".join(["the build failed:", *first_error(self._log)])
        whole = f"The whole log is in {self._log}."
        if is_full:
            return HostError(message, fix=f"The disk is full. {FREE_SPACE} {whole}")
        return StepError(message, self._log, fix=f"{likely_causes(self._log)}\n{whole}".lstrip())


def likely_causes(log: Path) -> str:
    with tempfile.TemporaryDirectory() as folder:  # a framework's log is too long to hold
        rest = Path(folder, "log")
        with log.open("rb") as lines, rest.open("wb") as file:
            file.writelines(one for one in lines if not _TRIAL.search(one.decode(errors="replace")))
        return advice(rest)


def first_error(log: Path) -> list[str]:
    """With the lines around it; or, if none is known for an error, the last lines."""
    found: dict[int, tuple[int, int]] = {}  # by rank, the lines to show
    after_dpkg = 0
    last: deque[str] = deque(maxlen=_LAST_LINES)
    with log.open(encoding="utf-8", errors="replace") as file:
        # The step that failed is the last one named. What earlier ones printed did not stop them.
        failed = deque((step[0] for line in file if (step := _STEP_LINE.search(line))), maxlen=1)
        file.seek(0)
        for number, line in enumerate(file):
            if failed and failed[0] in line:
                failed.clear()
                found.clear()
            if line.strip():
                last.append(_shown(line))
            if _TRIAL.search(line):
                continue
            for rank, pattern in enumerate(_ERRORS):
                if rank not in found and pattern.search(line, 0, 4 * _LONGEST):
                    start = max(after_dpkg, number - _AROUND) if "dpkg: error" in line else number
                    after = _AROUND if rank else 0  # our own scripts say it all in one line
                    found[rank] = (start, number + 1 + after)
            if _DPKG.search(line):
                after_dpkg = number + 1
        if not found:
            return list(last)
        file.seek(0)
        return [_shown(line) for line in islice(file, *found[min(found)])]


def _shown(line: str) -> str:
    return re.sub(r"^#\d+ [\d.]+ |stackbuild-error: ", "", line.rstrip())[:_LONGEST]
