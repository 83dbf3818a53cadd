"""One round's edits: for each problem, the first option that locks and costs the code nothing."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date

from stackbuild.code.project import Project, Use, read_project
from stackbuild.errors import IncompatibleError
from stackbuild.evidence import DatedIndex
from stackbuild.facts.frameworks import frameworks
from stackbuild.facts.versions import minor
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.fix.edits import Edit, EditedStack
from stackbuild.fix.options import Options, locked_versions
from stackbuild.fix.problems import Absent, Broken, Problem
from stackbuild.lock.model import Lock
from stackbuild.lock.packages import BY_STACK
from stackbuild.probe.result import Missing
from stackbuild.resolve.pypi.conflicts import ConflictError
from stackbuild.stack.load import StackFile

_MOST_FOR_A_STRAY = 2
"""Releases to try of a package that the main scripts start without. Each takes a build."""


@dataclass(frozen=True)
class Stuck:
    """A problem that no edit mends, and a sentence for each way that is closed."""

    problem: Problem
    obstacles: tuple[str, ...]

    def __str__(self) -> str:
        return " ".join((f"{self.problem}.", *self.obstacles))


@dataclass(frozen=True)
class Plan:
    draft: EditedStack
    stuck: tuple[Stuck, ...] = ()


class Planner:
    """It remembers what earlier rounds tried. `resolve` locks a stack without writing anything."""

    def __init__(self, fetcher: Fetcher, resolve: Callable[[StackFile], Lock]) -> None:
        self._fetcher, self._resolve = fetcher, resolve
        self._locks: dict[str, Lock] = {}
        self._indexes: dict[tuple[str, str], DatedIndex] = {}
        self._refused: dict[Edit, str] = {}
        self._failed: dict[str, set[str]] = defaultdict(set)
        self._project = Project()

    def lock(self, draft: EditedStack) -> Lock:
        if (checksum := draft.file.stack.checksum()) not in self._locks:
            self._locks[checksum] = self._resolve(draft.file)
        return self._locks[checksum]

    def plan(self, draft: EditedStack, problems: Sequence[Problem]) -> Plan:
        """`problems` are those of the draft's own image."""
        self._read_code(draft)
        for problem in problems:
            if not isinstance(problem, Absent):
                self._failed[problem.package].add(problem.version)
        useless = [edit for edit in draft.edits if edit.problem in problems]
        for edit in useless:
            self._refused[edit] = f"`{draft.describe(edit)}` was tried, and did not help."
        draft = draft.minus(useless)

        problems = [self._at_its_root(problem, draft) for problem in problems]
        ordered = sorted(problems, key=lambda problem: self._is_stray(problem, draft))
        # Leaving a file out makes its other needs moot, so the round then starts over without them.
        while True:
            plan = self._mend_each(draft, ordered)
            given_up = [one for one in plan.stuck if self._is_stray(one.problem, draft)]
            if not given_up:
                return plan
            for stuck in given_up:
                draft = self._leave_out(draft, stuck)
                ordered.remove(stuck.problem)

    def widened(self, draft: EditedStack, conditional: Sequence[Missing]) -> EditedStack:
        """With the packages that only some runs of the main scripts import, as under
        `if args.wandb`. Like a stray file's, they must cost the rest nothing."""
        places = [one for one in conditional if one.reached and one.kind == "module"]
        if places:
            self._read_code(draft)
        for name in dict.fromkeys(one.absent for one in places):
            problem = Absent(name, None, None, tuple(one for one in places if one.absent == name))
            wider = self._mend(draft, problem, draft, is_stray=True)
            if isinstance(wider, EditedStack) and self._compiled(wider) <= self._compiled(draft):
                draft = wider
        return draft

    def _compiled(self, draft: EditedStack) -> set[str]:
        lock = self.lock(draft)
        sdists = {one.name for one in lock.layer("user", "sdist") if one.compiles}
        return sdists | {one.name for one in lock.sources if one.from_pip}

    def _read_code(self, draft: EditedStack) -> None:
        if (code := draft.file.stack.code) and code.folder:
            python = minor(self.lock(draft).target.python)
            self._project = read_project(code.folder, code.exclude, code.ignore, python)

    def _mend_each(self, draft: EditedStack, problems: Sequence[Problem]) -> Plan:
        start, stuck = draft, []
        for problem in problems:
            if self._is_moot(problem, start, draft):
                continue
            outcome = self._mend(draft, problem, start)
            if isinstance(outcome, Stuck):
                stuck.append(outcome)
                continue
            draft = outcome
            for foreseen in self._foreseen(problem, outcome):
                if not self._is_moot(foreseen, outcome, draft):
                    mended = self._mend(draft, foreseen, start)
                    draft = mended if isinstance(mended, EditedStack) else draft
        return Plan(draft, tuple(stuck))

    def _foreseen(self, problem: Problem, draft: EditedStack) -> Iterator[Absent]:
        """The modules that the main scripts import from a package that has just been added, and
        that its list of files lacks. The probe would show them only after another build."""
        edit = draft.edits[-1]
        if not (isinstance(problem, Absent) and edit.key == "pip" and edit.value == edit.name):
            return
        index, version = self._index(draft), locked_versions(self.lock(draft)).get(edit.name)
        release = index.release(edit.name, version) if version else None
        uses = {use.imported: use for use in self._project.uses if use.reached and use.at_import}
        for name, use in uses.items():
            is_its = name.startswith(f"{problem.name}.") and not use.conditional
            if is_its and release and index.has(release, name, is_module=True) == "absent":
                place = Missing(name, use.file, use.line, name, "name", edit.name, version)
                yield Absent(name, edit.name, version, (place,))

    def _is_moot(self, problem: Problem, start: EditedStack, draft: EditedStack) -> bool:
        """Whether this round's edits may have mended it already, which the next probe will show."""
        left_out = {edit.name for edit in draft.edits if edit.key == "exclude"}
        files = {one.file for one in problem.places}
        if files and files <= left_out and not problem.named:
            return True
        before, now = self.lock(start), self.lock(draft)
        if (before.target.version, before.target.python) != (now.target.version, now.target.python):
            return bool(problem.package)
        old, new = locked_versions(before), locked_versions(now)
        if not problem.package or old.get(problem.package) == new.get(problem.package):
            return False
        if not isinstance(problem, Absent) or problem.package not in new:
            return True
        release = self._index(draft).release(problem.package, new[problem.package])
        return not release or self._index(draft).has(release, problem.name) != "absent"

    def _mend(
        self, draft: EditedStack, problem: Problem, start: EditedStack, is_stray: bool = False
    ) -> EditedStack | Stuck:
        is_stray, obstacles = is_stray or self._is_stray(problem, draft), []
        failed = self._failed.get(problem.package or "", ())
        if is_stray and isinstance(problem, Broken) and len(failed) >= _MOST_FOR_A_STRAY:
            return Stuck(problem, (f"{len(failed)} of its releases have failed.",))
        index, fetcher = self._index(draft), self._fetcher
        options = Options(draft, self.lock(draft), self._project, index, fetcher, self._failed)
        for option in options.of(problem, is_stray):
            if isinstance(option, str):
                obstacles.append(option)
            elif option in draft.edits and option not in start.edits:
                return draft  # Another problem of this round has the same cause.
            elif option in draft.edits:
                continue
            elif objection := self._refused.get(option) or self._objection(draft, option, is_stray):
                obstacles.append(objection)
            else:
                return draft.plus(replace(option, problem=problem))
        # Of several options that one pin rules out, the first is enough to tell.
        told: dict[str, str] = {}
        for obstacle in obstacles:
            told.setdefault(obstacle.rpartition(" But ")[2], obstacle)
        return Stuck(problem, tuple(told.values()))

    def _objection(self, draft: EditedStack, edit: Edit, is_stray: bool) -> str | None:
        change = f"`{draft.describe(edit)}`"
        before = locked_versions(self.lock(draft))
        try:
            after = locked_versions(self.lock(draft.plus(edit)))
        except IncompatibleError as error:
            why = error.summary if isinstance(error, ConflictError) else ""
            return f"{change} does not lock: {why or ' '.join(error.message.split()).rstrip('.')}."
        for framework in frameworks().values() if is_stray else ():
            if not framework.helper and set(framework.aliases) & after.keys() - before.keys():
                return (
                    f"{change} would bring {framework.title}, which the main scripts do not need."
                )
        for package, version in after.items():
            if version != before.get(package) and version in self._failed.get(package, ()):
                return f"{change} leads back to {package} {version}, which has failed."
            if before.get(package, version) == version:
                continue
            is_main = is_stray and any(use.reached for use in self._users(package, draft))
            if is_main and package != edit.name:
                return f"{change} would move {package}, which the main scripts use."
            if use := self._use_lost(draft, package, before[package], version):
                where = f"{use.file}:{use.line}"
                return f"{change} would lose {use.name}, which is used in {where}."
        return None

    def _use_lost(self, draft: EditedStack, package: str, old: str, new: str) -> Use | None:
        """A name that the main scripts use, and that one release has and the other lacks."""
        index = DatedIndex(self._fetcher, indexes=draft.file.stack.indexes)
        if not self._project.uses or not re.fullmatch(r"[\d.]+(\.?post\d+)?(\+.*)?", new):
            return None
        before, after = index.release(package, old), index.release(package, new)
        if not (before and after):
            return None
        modules = index.top_modules(before)
        uses = {
            use.name: use for use in self._project.uses if use.reached and use.module in modules
        }
        for name, use in uses.items():
            if index.has(after, name) == "absent" and index.has(before, name) == "present":
                return use
        return None

    # ---- Stray files

    def _is_stray(self, problem: Problem, draft: EditedStack) -> bool:
        """Whether only stray files suffer from it, once the packages that serve them are gone."""
        places = {(one.file, one.line) for one in problem.places if one.reached}
        # What only some runs import can be given up, if it proves to be beyond mending.
        if isinstance(problem, Broken):
            places -= {(use.file, use.line) for use in self._project.uses if use.conditional}
        if places:
            return False
        for package in problem.named:
            asked, users = draft.asked(package), self._users(package, draft)
            is_users_own = asked and (asked.specifier or asked.url or not draft.is_listed(package))
            if is_users_own or not users or any(map(_is_essential, users)):
                return False
        return bool(problem.places or problem.named)

    def _at_its_root(self, problem: Problem, draft: EditedStack) -> Problem:
        """A package that fails goes with those of the stack that bring it, and others that import
        it only because it is there then mend. So if those are stray, the problem is theirs."""
        if isinstance(problem, Absent):
            return problem
        roots = self._roots(problem.package, draft)
        if isinstance(problem, Broken) and not set(roots) < set(problem.named):
            return problem
        places = tuple(one for one in problem.places if one.package in roots)
        narrow = replace(problem, named=tuple(roots), places=places)
        return narrow if self._is_stray(narrow, draft) else problem

    def _roots(self, dependency: str, draft: EditedStack) -> list[str]:
        """The stack's packages that bring it into the lock."""
        reasons = self.lock(draft).reasons.get("pip", {})
        roots, needed = [], [dependency]
        for package in needed:
            needers = [who for who, _ in reasons[package].needed_by] if package in reasons else []
            # An edit that only limits a dependency lists it too, but does not bring it.
            is_wanted = BY_STACK in needers and (
                draft.asked(package) or self._users(package, draft)
            )
            if is_wanted or set(needers) <= {BY_STACK}:
                roots.append(package)
            needed += (who for who in needers if who != BY_STACK and who not in needed)
        return roots

    def _users(self, package: str, draft: EditedStack) -> list[Use]:
        index, version = self._index(draft), locked_versions(self.lock(draft)).get(package)
        uses = (*self._project.uses, *self._project.optional)
        release = index.release(package, version) if version and uses else None
        modules = index.top_modules(release) if release else []
        return [use for use in uses if use.module in modules]

    def _leave_out(self, draft: EditedStack, stuck: Stuck) -> EditedStack:
        problem = stuck.problem
        files = [one.file for one in problem.places if not one.reached]
        why = " ".join((f"{problem}.", *stuck.obstacles[:1]))
        removals, withdrawn = [], []
        for package in problem.named:
            users = (use for use in self._users(package, draft) if not use.reached)
            files += (use.file for use in users if use in self._project.uses)
            withdrawn += [edit for edit in draft.edits if edit.name == package]
            if draft.is_listed(package):
                reason = f"Removed {package}, which the main scripts start without. {why}"
                removals.append(Edit("pip", package, None, reason))
        if not isinstance(problem, Absent):
            withdrawn += [edit for edit in draft.edits if edit.name == problem.package]
        if not problem.named:
            reason = f"Only some runs import it, and they fail. {why}"
            names = dict.fromkeys(one.absent for one in problem.places if one.reached)
            removals += (Edit("ignore", name, name, reason) for name in names)
        self._refused |= dict.fromkeys(withdrawn, why)
        reasons = dict.fromkeys(files, f"No main script imports it, and it can't run. {why}")
        for file in files:  # which grows, by the files that fail through these
            for importer, imported in self._project.imports.items():
                if file in imported and importer not in reasons:
                    reasons[importer] = f"It imports {file}, which is left out."
                    files.append(importer)
        known = {edit.name for edit in draft.edits if edit.key == "exclude"}
        new = (file for file in reasons if file not in known)
        exclusions = [Edit("exclude", file, as_pattern(file), reasons[file]) for file in new]
        return draft.minus(withdrawn).plus(*removals, *exclusions)

    def _index(self, draft: EditedStack) -> DatedIndex:
        target = self.lock(draft).target
        if (target.python, target.as_of) not in self._indexes:
            self._indexes[target.python, target.as_of] = DatedIndex(
                self._fetcher,
                python=target.python,
                as_of=date.fromisoformat(target.as_of),
                indexes=draft.file.stack.indexes,
            )
        return self._indexes[target.python, target.as_of]


def _is_essential(use: Use) -> bool:
    return use.reached and not use.conditional


def as_pattern(file: str) -> str:
    """What matches this one file in a .gitignore."""
    return "/" + re.sub(r"[*\[]", "?", file)
