"""Build, probe and plan until the probe passes. Only then are the stack and its lock written."""

import re
import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from stackbuild.engine.interface import Engine
from stackbuild.errors import BuildError, InputError, StackbuildError
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.fix.edits import Edit, EditedStack
from stackbuild.fix.options import locked_versions
from stackbuild.fix.planner import Planner, Stuck, as_pattern
from stackbuild.fix.problems import Absent, Problem, Unbuilt, problems_of
from stackbuild.image.outcome import AppliedFix, Built
from stackbuild.image.runner import StepError
from stackbuild.image.validate import failed_probe
from stackbuild.lock.model import Lock
from stackbuild.lock.packages import framework_names
from stackbuild.lock.staleness import is_current
from stackbuild.probe.result import ProbeError, ProbeResult
from stackbuild.progress import Reporter
from stackbuild.resolve.editing import save_edited, stack_output
from stackbuild.resolve.locking import begin_locking, resolve_lock
from stackbuild.resolve.pypi.conflicts import ConflictError
from stackbuild.stack.edit import StackText
from stackbuild.stack.load import StackFile
from stackbuild.stack.write import Guess, value_text

MOST_BUILDS = 10
_MOST_FILES_SHOWN = 20


@dataclass(frozen=True)
class Mended:
    file: StackFile
    lock: Lock
    built: Built
    fixes: tuple[AppliedFix, ...]


def mend(
    file: StackFile,
    earlier: Lock | None,
    fetcher: Fetcher,
    engine: Engine,
    build: Callable[[StackFile, Lock], Built],
) -> Mended:
    """`earlier` is the lock on disk, which may be stale. `build` gives a probed image without a
    tag. Raises BuildError if no edit makes it pass."""
    path, reporter = file.location.path, fetcher.reporter
    draft = EditedStack(file, StackText(path, path.read_bytes()))
    if earlier and is_current(file.stack, earlier):
        first = earlier
    else:
        begin_locking(file, fetcher)
        draft, first = _first_lock(
            draft, lambda f: resolve_lock(f, earlier, fetcher, lambda: engine)
        )

    def resolve(edited: StackFile) -> Lock:
        # Each draft starts from the first lock, so that an edit which is taken back leaves no pin.
        if edited.stack.checksum() == first.stack:
            return first
        return resolve_lock(edited, first, fetcher, lambda: engine)

    rounds = _Rounds(draft, Planner(fetcher, resolve), engine, build, reporter)
    try:
        built, lock = rounds.until_it_passes()
        locks = [(rounds.draft.file, lock)] if lock != earlier else []
        save_edited(draft.original_text, rounds.draft.text, locks, reporter)
    except StackbuildError as error:
        error.fix = "\n".join(filter(None, (error.fix, _untouched(rounds.draft))))
        raise
    except KeyboardInterrupt:
        reporter.notice(_untouched(rounds.draft))
        raise
    return Mended(rounds.draft.file, lock, built, rounds.draft.mends())


def _first_lock(
    draft: EditedStack, resolve: Callable[[StackFile], Lock]
) -> tuple[EditedStack, Lock]:
    """A guessed version gives way to the one that the resolver has found to work."""
    while True:
        try:
            return draft, resolve(draft.file)
        except ConflictError as error:
            remedy = error.remedy
            asked = draft.asked(remedy.name) if remedy else None
            if not (remedy and asked) or asked.specifier or asked.url or asked.marker:
                raise
            if any(edit.name == remedy.name for edit in draft.edits):
                raise
            reason = f"`{remedy.line}` does not lock: {error.summary}."
            draft = draft.plus(Edit("pip", remedy.name, Guess(remedy.requirement), reason))


@dataclass
class _Rounds:
    draft: EditedStack
    planner: Planner
    engine: Engine
    build: Callable[[StackFile, Lock], Built]
    reporter: Reporter
    last: Built | None = None

    def until_it_passes(self) -> tuple[Built, Lock]:
        builds = 0
        while True:
            lock, builds = self.planner.lock(self.draft), builds + 1
            problems = self._try(lock)
            if self.last and not problems:
                return self._widen(self.last, lock)
            if builds == MOST_BUILDS:
                limit = f"It stopped after {builds} builds."
                raise self._failure([Stuck(problem, (limit,)) for problem in problems])
            self._plan(problems)

    def _widen(self, built: Built, lock: Lock) -> tuple[Built, Lock]:
        """One more build, for what only some runs import. If it fails, `built` stands."""
        assert built.probe
        wider = self.planner.widened(self.draft, built.probe.code.conditional)
        if not (added := [one for one in wider.mends() if one not in self.draft.mends()]):
            return built, lock
        self.reporter.step("It passes. Trying this too, for imports that only some runs come to:")
        for one in added:
            self.reporter.step(f"  {one.change}")
        wider_lock = self.planner.lock(wider)
        with suppress(StepError):
            other = self.build(wider.file, wider_lock)
            if other.probe and other.probe.passed:
                self._discard(built, other)
                self.draft = wider
                return other, wider_lock
            self._discard(other, built)
        self.reporter.notice("The image did not pass with those packages, so they are left out.")
        return built, lock

    def _discard(self, old: Built, kept: Built) -> None:
        # Only an image that this run has built has an audit.
        if old.audit and old.image.handle != kept.image.handle:
            self.engine.discard(old.image)

    def _try(self, lock: Lock) -> list[Problem]:
        """There are none if it passes. A failure that no edit could mend is raised as it is."""
        try:
            built = self.build(self.draft.file, lock)
        except StepError as error:
            if problems := _unbuilt(error, lock):
                return problems
            raise
        if self.last:
            self._discard(self.last, built)
        self.last, probe = built, built.probe
        assert probe
        problems = [] if probe.passed else _problems(probe, lock)
        if not (probe.passed or problems):
            raise failed_probe(self.draft.file.name, built.image, probe, self.engine)
        return problems

    def _plan(self, problems: list[Problem]) -> None:
        stack_output(self.draft.original_text).check()
        self.reporter.step("Looking for what would mend this:")
        for problem in problems:
            self.reporter.step(f"  {problem}")
        before, plan = self.draft.mends(), self.planner.plan(self.draft, problems)
        self.draft = plan.draft
        if plan.stuck or self.draft.mends() == before:
            raise self._failure(plan.stuck or [Stuck(problem, ()) for problem in problems])
        self.reporter.step("Trying this, with no file changed yet:")
        for one in self.draft.mends():
            if one not in before:
                self.reporter.step(f"  {one.change}")

    def _failure(self, stuck: Sequence[Stuck]) -> BuildError:
        left = (_item(str(one)) for one in stuck)
        message = "\n".join([f"--fix can't mend {self.draft.original.name}:", *left])
        fix = "\n".join(_ways_round(self.draft, stuck))
        if self.last and self.last.probe:
            return ProbeError(message, self.last.probe, fix=fix)
        return BuildError(message, fix=fix)


def _problems(probe: ProbeResult, lock: Lock) -> list[Problem]:
    versions = locked_versions(lock)
    framework = min(framework_names(lock) & versions.keys(), default=lock.target.framework)
    return problems_of(probe, versions, framework)


def _unbuilt(error: StepError, lock: Lock) -> list[Problem]:
    """The sdist that the log names last is the one at which pip stopped."""
    log = error.log.read_text(encoding="utf-8", errors="replace")
    places = {one: log.rfind(f"Building {one.file_name}") for one in lock.layer("user", "sdist")}
    places |= {
        one.archive: log.rfind(f"Compiling {one.name} with") for one in lock.sources if one.from_pip
    }
    if not places or max(places.values()) < 0:
        return []
    sdist = max(places, key=places.__getitem__)
    cause = re.sub(r"^the build failed:\s*", "", error.message).partition("\n")[0]
    return [Unbuilt(sdist.name, sdist.version, cause)]


def _untouched(draft: EditedStack) -> str:
    lines = ["The stack and its lock are as they were."]
    if draft.edits:
        lines[0] += " It had got as far as these changes:"
        lines += (_item(f"{one.change}. {one.reason}") for one in draft.mends())
    return "\n".join(lines)


def _ways_round(draft: EditedStack, stuck: Sequence[Stuck]) -> Iterator[str]:
    """The lines that tell the probe what the user does not run."""
    files = list(dict.fromkeys(place.file for one in stuck for place in one.problem.places))
    if not files:
        return
    try:
        text = draft.original_text.as_mapping("code", "path")
    except InputError:
        return
    yield "If you run none of these files, leave them out by writing this in the stack:"
    yield "  code:"
    if path := text.get(("code", "path")):
        yield f"    path: {value_text(path)}"
    excluded = [*text.items(("code", "exclude")), *map(as_pattern, files[:_MOST_FILES_SHOWN])]
    yield "    exclude:"
    yield from (f"      - {value_text(one)}" for one in excluded)
    if names := [one.problem.name for one in stuck if isinstance(one.problem, Absent)]:
        line = f"ignore: [{', '.join([*text.items(('code', 'ignore')), *names])}]"
        yield f"If only those lines never run, write `{line}` in place of `exclude`."


def _item(text: str) -> str:
    lines = textwrap.wrap(text, 96, break_long_words=False, break_on_hyphens=False)
    return "  - " + "\n    ".join(lines)
