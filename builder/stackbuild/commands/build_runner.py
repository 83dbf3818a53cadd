"""Runs of the engine on one recipe: their log, their progress, and the error if one fails."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from stackbuild.commands.build_log import first_error
from stackbuild.commands.space import FREE_SPACE
from stackbuild.engine.interface import BuildJob, Engine, Image
from stackbuild.errors import BuildError, HostError, StackbuildError
from stackbuild.render.recipe import Recipe
from stackbuild.reporting import SILENT, Reporter

T = TypeVar("T")

_NOTICE = re.compile(r"stackbuild-notice: (.*)")
_STEP = re.compile(r"RUN .*?source=([a-z-]+-[0-9a-f]{16})")


class BuildRunner:
    def __init__(self, recipe: Recipe, engine: Engine, log: Path, reporter: Reporter) -> None:
        self._engine, self._log, self._reporter = engine, log, reporter
        self._unannounced = {step.folder: step.summary for step in recipe.steps}
        self._has_begun = False

    def silence(self) -> None:
        self._reporter = SILENT

    def run(self, job: BuildJob) -> Image:
        return self._follow(self._engine.build, job)

    def run_stage(self, job: BuildJob, stage: str) -> None:
        self._follow(self._engine.build_stage, replace(job, stage=stage))

    def _follow(
        self, build: Callable[[BuildJob, Callable[[str], None]], T | None], job: BuildJob
    ) -> T:
        if not self._has_begun:
            self._reporter.step(f"Building with {self._engine.name} {self._engine.version}")
        self._has_begun, is_full = True, False
        with self._log.open("a", encoding="utf-8", buffering=1) as file:

            def output(line: str) -> None:
                nonlocal is_full
                is_full |= "no space left on device" in line.lower()
                file.write(line + "\n")
                self._report(line)

            if built := build(job, output):
                return built
        raise self._failure(is_full)

    def _report(self, line: str) -> None:
        self._reporter.output(line)
        if (step := _STEP.search(line)) and step[1] in self._unannounced:
            self._reporter.step(f"  {self._unannounced.pop(step[1])}")
        elif notice := _NOTICE.search(line):
            self._reporter.notice(notice[1])

    def _failure(self, is_full: bool) -> StackbuildError:
        message = "\n  ".join(["the build failed:", *first_error(self._log)])
        whole = f"The whole log is in {self._log}."
        if is_full:
            return HostError(message, fix=f"The disk is full. {FREE_SPACE} {whole}")
        from stackbuild.explain import advice

        return BuildError(message, fix=f"{advice(self._log)}\n{whole}".lstrip())
