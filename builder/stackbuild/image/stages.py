"""Getting a build's lower stages done while the files of the higher ones are on their way."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain

from stackbuild.engine.interface import BuildJob
from stackbuild.fetch.fetcher import Downloads, Fetcher
from stackbuild.image.runner import BuildRunner
from stackbuild.image.shortcut import Shortcut
from stackbuild.image.space import bytes_absent, bytes_of
from stackbuild.render.context import add_step, packages_of, write_dockerfile
from stackbuild.render.dockerfile import Rendered
from stackbuild.render.inputs import BuildStage, Step

_WORTH_A_HEAD_START = 50_000_000  # bytes; it costs one more start of the engine
_LOWEST_STEPS = ("os", "python")  # their stages may get one


@dataclass(frozen=True)
class Stages:
    rendered: Rendered
    fetcher: Fetcher
    runner: BuildRunner
    shortcut: Shortcut
    loads_layers: bool  # else the engine adds them from the context

    def recover(self) -> None:
        """From the top down, since a stage that the engine has spares all beneath it."""
        parents = {stage.parent for stage in self.rendered.stages if stage.is_of_layers}
        for stage in reversed(self.rendered.stages if self.loads_layers else ()):
            if (stage.is_of_layers or stage.name in parents) and stage in self.left():
                self.shortcut.recover(stage)

    def left(self, goal: BuildStage | None = None) -> list[BuildStage]:
        """What is still to be built for this stage, or for the image, in the Dockerfile's order."""
        stages = self.rendered.stages
        wanted, found = {(goal or stages[-1]).name}, []
        for stage in reversed(stages):
            if stage.name in wanted and not self.shortcut.has(stage):
                wanted |= {stage.parent, *(step.mount for step in stage.steps)} - {None}
                found.append(stage)
        return found[::-1]

    def downloads(self) -> Downloads:
        """In the order in which they are needed."""
        stages = self.left()
        groups = (
            [[step] for step in stage.steps] if stage.is_of_layers else [[*stage.steps]]
            for stage in stages
        )
        return self.fetcher.downloads(*map(packages_of, chain.from_iterable(groups)))

    def prepare(self, job: BuildJob, downloads: Downloads) -> None:
        """Leaves the context ready for the engine to build the rest."""
        for stage in self.left():
            if self.loads_layers and stage.is_of_layers:
                self._load(stage, job, downloads)
            elif self._gains_by_a_head_start(stage, job):
                self._start_early(stage, job, downloads)
        with self._running(None, job, downloads):
            downloads.wait()

    def _gains_by_a_head_start(self, stage: BuildStage, job: BuildJob) -> bool:
        if not any(step.name in _LOWEST_STEPS for step in stage.steps):
            return False
        if self.rendered.customised or job.no_cache or job.builder:
            return False
        # The engine's next run ends beneath the first stage that is loaded.
        loaded = (one for one in self.left() if self.loads_layers and one.is_of_layers)
        goal = next((self.rendered.ancestors(one)[-1] for one in loaded), None)
        own = _steps(self.left(stage))
        later = [step for step in _steps(self.left(goal)) if step not in own]
        return bytes_absent(later, self.fetcher) >= _WORTH_A_HEAD_START

    def _start_early(self, stage: BuildStage, job: BuildJob, downloads: Downloads) -> None:
        """Meanwhile the next stage's files are made ready."""
        ancestors = self.rendered.ancestors
        above = next(one.steps for one in self.left() if one.steps and stage in ancestors(one))
        with ThreadPoolExecutor(1) as pool:
            try:
                with self._running(stage, job, downloads):
                    ready = pool.submit(self._add, above, job, downloads)
                    self.runner.run_stage(job, stage.name)
                ready.result()
            except BaseException:
                downloads.cancel.set()
                raise

    def _load(self, stage: BuildStage, job: BuildJob, downloads: Downloads) -> None:
        parent, announce = self.rendered.ancestors(stage)[-1], self.runner.announce
        with self.shortcut.loading(stage, downloads, announce, not job.no_cache) as parent_is_there:
            if not self.shortcut.has(parent):
                with self._running(parent, job, downloads):
                    self.shortcut.keep(parent, self.runner.run(job, parent.name))
            parent_is_there()
            if job.no_cache or bytes_of(stage.steps) < _WORTH_A_HEAD_START:
                return
            for side in self.left():
                if side.parent == stage.parent and side is not stage:
                    with self._running(side, job, downloads):
                        self.runner.run_stage(job, side.name)

    @contextmanager
    def _running(
        self, goal: BuildStage | None, job: BuildJob, downloads: Downloads
    ) -> Iterator[None]:
        """Puts the goal's files into the context. A failed download ends the engine's run."""
        self._add(_steps(self.left(goal)), job, downloads)
        write_dockerfile(self.shortcut.dockerfile(), job.context)
        try:
            yield
        except Exception:
            downloads.check()
            raise

    def _add(self, steps: Sequence[Step], job: BuildJob, downloads: Downloads) -> None:
        for step in steps:
            downloads.wait(packages_of([step]))
            add_step(step, job.context, self.fetcher)


def _steps(stages: list[BuildStage]) -> list[Step]:
    return [step for stage in stages for step in stage.steps]
