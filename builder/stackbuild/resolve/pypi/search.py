"""Steers PubGrub to the answer that keeps a lock still, true to its date, and free of fossils.

Any order of decisions finds an answer if there is one. The order picks which:

1. Packages that are told to move come first, then those with pins, then the rest from the stack
   downwards. Each takes its pin, or else the newest release of the date.
2. When a release has an upper bound that earlier decisions break, those give way. Its own earlier
   releases would fit only once they are too old to have the bound, and none of them would work.
3. When what breaks the bound is itself from after the date, later releases are tried first.
   The same after an sdist that lacks its kernels' source, since a later one mends that.
4. Pins give way to a named package that they would hold far behind.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial, reduce
from itertools import islice
from operator import or_

from stackbuild.distributions.file_names import parse_file_name
from stackbuild.distributions.interpreter import Interpreter
from stackbuild.fetch.ahead import Ahead, Once
from stackbuild.fetch.index_pages import IndexFile
from stackbuild.lock.packages import BY_STACK
from stackbuild.resolve.pypi.metadata import Metadata
from stackbuild.resolve.pypi.pubgrub import Solver, UnsolvableError
from stackbuild.resolve.pypi.releases import (
    IndexProject,
    ProjectRelease,
    Releases,
    members,
    newest,
    oldest,
)
from stackbuild.resolve.pypi.request import BY_CAP, LinkError, Need, Rules
from stackbuild.resolve.pypi.sdist import DamagedSdistError

_MOST_AHEAD = 16
INCOMPLETE = "has only an sdist, from which its author left out"
_SMALL_SDIST = 2 << 20  # reading an sdist takes all of it, which is too much for a guess


@dataclass(frozen=True)
class Unfit:
    """A release that can't be had, whatever else is chosen."""

    name: str
    release: ProjectRelease
    why: str

    def __str__(self) -> str:
        return f"{self.name} {self.release.version} {self.why}"


class _StartAgainError(Exception):
    """A package's metadata has brought a release into play that the search had left out."""


class Search:
    """One question to the indexes. To the solver, `name[extra]` is a package of its own, which
    needs the same release of `name`."""

    def __init__(
        self,
        releases: Releases,
        metadata: Metadata,
        python: Interpreter,
        rules: Rules,
        roots: Sequence[Need],
        caps: Sequence[Need] = (),
    ) -> None:
        self.releases, self.python, self.rules = releases, python, rules
        self.roots, self.caps = roots, caps
        self._metadata = metadata
        self._given: dict[str, list[Need]] = defaultdict(list)
        for need in (*roots, *caps):
            self._given[need.name].append(need)
        self._links: dict[str, dict[IndexFile, None]] = defaultdict(dict)
        self._exact: dict[str, list[Need]] = defaultdict(list)
        for need in (*roots, *caps):
            if need.is_exact:
                self._exact[need.name].append(need)
        self.project = Once(self._read_project)
        self.solver: Solver[Need | Unfit] = Solver()

    def run(self) -> bool:
        """Whether there is an answer. If not, `solver.proof` says why."""
        while True:
            self._begin()
            try:
                with self._ahead:
                    self._solve()
            except _StartAgainError:
                continue
            except UnsolvableError:
                return False
            return True

    def wishes(self) -> list[Need]:
        """What the best release of each root needs, whether or not they go together."""

        def of(root: Need) -> list[Need]:
            project = self.project(root.name)
            left = project.fitting(*self._given[root.name])
            if not left:
                return []
            best = project.best(left)
            parts = (extra for extra in ("", *root.extras) if not self.flaw(root.name, best, extra))
            return [need for extra in parts for need in self.needs(root.name, best, extra)]

        self._begin()
        with self._ahead:
            for root in self.roots:
                self._ahead.start(partial(of, root))
            return [need for root in self.roots for need in of(root)]

    def needs(self, name: str, release: int, extra: str = "") -> list[Need]:
        """Those of a release, or those that an extra adds."""
        return self._needs((name, release, extra))

    def reached(self, roots: Iterable[Need]) -> dict[str, list[Need]]:
        """The packages of the answer that these needs lead to, each with all needs for it."""
        found: dict[str, list[Need]] = defaultdict(list)
        seen = set()
        pending = list(roots)
        for need in pending:
            found[need.name].append(need)
            for extra in ("", *need.extras):
                if (need.name, extra) not in seen:
                    seen.add((need.name, extra))
                    pending += self.needs(need.name, self.solver.decisions[need.name], extra)
        return dict(found)

    def chosen(self, name: str) -> ProjectRelease:
        return self.project(name).releases[self.solver.decisions[name]]

    def _begin(self) -> None:
        self.solver = Solver()
        self.project = Once(self._read_project)
        self._needs = Once(self._read_needs)
        self._ahead = Ahead()
        self._looked_at: set[tuple[str, int, str]] = set()
        self._stated: set[tuple[str, Need | int]] = set()
        self._depth: dict[str, int] = {}
        self._wanted: dict[str, list[Need]] = defaultdict(list)  # by any release tried so far
        self._tried: dict[str, int] = defaultdict(int)
        self._unless_exact: dict[str, int] = defaultdict(int)  # refused, as nothing named them
        self._leading = {name for name in self.rules.moving if name in self.rules.previous}
        self._yielded: set[tuple[str, str]] = set()  # who gave way to whom
        self._put_off: dict[str, int] = {}
        self._forward: dict[str, int] = {}  # the release after which to look first

    def _solve(self) -> None:
        for need in self.roots:
            self._ahead.start(partial(self._look_ahead, need))
        for need in self.roots:
            self._state(need, {}, depth=0)
        for name in sorted(self._leading):
            self._meet(name, depth=0)
        while True:
            self.solver.propagate()
            open_keys = {*self.solver.undecided(), *filter(self._may_lead, self._leading)}
            if not open_keys:
                return
            self._try(min(open_keys, key=self._turn))

    def _may_lead(self, name: str) -> bool:
        """It is decided even before anything needs it, or the pins above it would come first."""
        return name not in self.solver.decisions and bool(self._left(name))

    def _left(self, key: str) -> int:
        return self.solver.allowed(key) & self.project(_name(key)).usable

    def _turn(self, key: str) -> tuple[bool, int, bool, bool, int, str, bool, str]:
        name, allowed = _name(key), self.solver.allowed(key)
        return (
            allowed < 0 or allowed.bit_count() > 1,
            self._put_off.get(name, 0),
            name not in self._leading,
            name not in self.rules.previous,
            self._depth[name],
            name,
            key == name,
            key,
        )

    def _try(self, key: str) -> None:
        """Decide on its best release, or learn why that won't do."""
        name, _, extra = key.removesuffix("]").partition("[")
        project = self.project(name)
        left = self._left(key) & self.solver.allowed(name) or self._left(key)
        release = self._candidate(name, left)
        if self._is_held_back(name, release):
            self._leading.add(name)
            self.solver.restart()
            return
        self._read_ahead(name, release, left)
        if why := self.flaw(name, release, extra):
            self.solver.forbid({key: 1 << release}, Unfit(name, project.releases[release], why))
            if why.startswith(INCOMPLETE):
                self._forward.setdefault(name, release)
            return
        needs = self.needs(name, release, extra)
        self._look_below(name, release, extra)
        # One that is broken already spares asking the index about the others.
        broken = min(filter(self._is_broken, needs), key=self._is_open, default=None)
        stated = len(self._stated)
        for need in [broken] if broken else needs:
            self._state(need, {key: 1 << release}, self._depth[name] + 1)
        if extra:
            self._tie(key, release)
        # New facts may rule it out, so then it waits for its next turn.
        if len(self._stated) == stated:
            self.solver.decide(key, release)
        elif broken and (name in self._forward or project.best(left) <= release):
            self._make_room(name, release, broken, left)

    def _candidate(self, name: str, left: int) -> int:
        project, wanted = self.project(name), self._wanted[name]
        if left & project.pinned and name not in self.rules.moving:
            return newest(left & project.pinned)
        if name in self._forward:
            later = left & project.later(self._forward[name]) & project.ready
            if later:
                return oldest(later)
        wanted = [need for need in wanted if self._is_in_force(need)]
        prereleases = any(need.specifier.prereleases for need in wanted)
        days = [self.chosen(need.by).published or date.min for need in wanted if need.version]
        left = left & project.fitting(*self._given.get(name, ())) or left
        release = project.best(left, prereleases, max(days, default=date.min))
        return max(release, newest(left & project.pinned))

    def _is_in_force(self, need: Need) -> bool:
        if not need.version:
            return True
        return need.by in self.solver.decisions and self.chosen(need.by).version == need.version

    def _is_broken(self, need: Need) -> bool:
        if need.file or need.name not in self._depth:
            return False
        return not self.project(need.name).fitting(need) & self.solver.allowed(need.name)

    def _is_open(self, need: Need) -> bool:
        """Whether the question itself allows it, so that other decisions might."""
        roots = [one for one in self._given.get(need.name, ()) if one.by != BY_CAP]
        if need.file or not (roots or need.name in self.rules.provided):
            return True
        return bool(self.project(need.name).fitting(need, *roots))

    def _is_held_back(self, name: str, release: int) -> bool:
        project, given = self.project(name), self._given.get(name, ())
        if not self.rules.previous or name in self._leading or project.pinned >> release & 1:
            return False
        is_named = any(need.by == BY_STACK for need in given)
        return is_named and project.is_far_behind(release, project.fitting(*given) & project.ready)

    def _make_room(self, name: str, release: int, broken: Need, left: int) -> None:
        """Rules 2 and 3, for a release whose need can't be met as things stand."""
        project, other = self.project(name), self.project(broken.name)
        fitting, allowed = other.fitting(broken), self._left(broken.name)
        if not fitting or not allowed or newest(fitting) > oldest(allowed):
            return
        is_late = not allowed & other.in_date or broken.name in self.rules.updated
        if is_late and left & project.later(release) & project.ready:
            self._forward.setdefault(name, release)
            return
        floors = (need for need in self._wanted[broken.name] if not other.fitting(need) & fitting)
        if not self._is_open(broken):
            return
        before = len(self._yielded)
        for one in (broken.name, *(need.by for need in floors if self._is_in_force(need))):
            decided = self.solver.decisions.get(one)
            if decided is None or (one, name) in self._yielded or one == name:
                continue
            if name in self._leading or not self.project(one).pinned >> decided & 1:
                self._yielded.add((one, name))
                self._put_off[one] = len(self._yielded)
        if len(self._yielded) > before:
            self.solver.restart()

    def flaw(self, name: str, release: int, extra: str = "") -> str | None:
        """Why the release can't be had, whatever else is chosen."""
        project = self.project(name)
        file = project.releases[release].file
        if project.yanked >> release & 1 and not self._named_exactly(name) >> release & 1:
            self._unless_exact[name] |= 1 << release
            return "was yanked, and nothing asks for just that version"
        if name in self.rules.provided or not file:
            return None
        try:
            declared = self._metadata.declared(file)
            self.needs(name, release, extra)
        except (DamagedSdistError, LinkError) as error:
            if file.source == "url":
                raise
            if isinstance(error, LinkError):
                return f"needs what can't be locked: {error.message}"
            return "has only an sdist, which can't be read"
        if declared.native and declared.native.is_incomplete:
            return f"{INCOMPLETE} {declared.native.lacking}"
        # Some indexes don't list the Python that a file needs; the file itself does.
        wanted = declared.requires_python
        return None if self.python.meets(wanted) else f"needs Python {wanted}"

    def _state(self, need: Need, asker: Mapping[str, int], depth: int) -> None:
        """Tell the solver of a need, once."""
        if (mark := (next(iter(asker), ""), need)) in self._stated:
            return
        self._stated.add(mark)
        self._admit(need)
        self._meet(need.name, depth)
        self._wanted[need.name].append(need)
        fitting = self.project(need.name).fitting(need)
        for key in (need.name, *(f"{need.name}[{extra}]" for extra in need.extras)):
            # A package may ask for itself, with an extra.
            if term := asker.get(key, -1) & ~fitting:
                self.solver.forbid({**asker, key: term}, need)

    def _tie(self, key: str, release: int) -> None:
        if (key, release) not in self._stated:
            self._stated.add((key, release))
            self.solver.forbid({key: 1 << release, _name(key): ~(1 << release)})

    def _meet(self, name: str, depth: int) -> None:
        """A package's caps count from when it first comes up."""
        if name not in self._depth:
            self._depth[name] = depth
            project = self.project(name)
            for cap in (cap for cap in self.caps if cap.name == name):
                beyond = project.all & ~project.matching(cap)
                if cap.is_exact:
                    # A package that pins another patch of torchvision was tested with that one.
                    patches = beyond & project.series_of(project.matching(cap))
                    beyond &= ~(patches & self._named_exactly(name))
                    self._unless_exact[name] |= patches & beyond
                self._wanted[name].append(cap)
                self.solver.forbid({name: beyond}, cap)

    def _named_exactly(self, name: str) -> int:
        return reduce(or_, map(self.project(name).matching, self._exact[name]), 0)

    def _admit(self, need: Need) -> None:
        """A link or an exact version may name a release that is otherwise out of the question."""
        if need.file and need.version and need.file not in self._links[need.name]:
            self._links[need.name][need.file] = None
            raise _StartAgainError
        if need.version and need.is_exact and self._is_open(need):
            self._exact[need.name].append(need)
            if self._unless_exact[need.name] & self.project(need.name).matching(need):
                raise _StartAgainError

    def _read_project(self, name: str) -> IndexProject:
        pin, day = self.rules.previous.get(name), self.rules.day(name)
        if name in self.rules.provided:
            project = IndexProject([ProjectRelease(self.rules.provided[name], None, None)], day)
            project.usable = project.ready = project.all
            return project
        own = [need.file for need in self._given.get(name, ()) if need.file]
        releases = [] if own else list(self.releases.of(name, pin))
        for file in dict.fromkeys([*own, *self._links.get(name, ())]):
            if parsed := parse_file_name(file.name):
                releases.append(ProjectRelease(parsed.version, None, file))
        return IndexProject(releases, day, pin)

    def _read_needs(self, wanted: tuple[str, int, str]) -> list[Need]:
        name, number, extra = wanted
        release = self.project(name).releases[number]
        declared = self._metadata.declared(release.file).requires if release.file else ()
        needs = (
            Need.of(requirement, self.rules, name, release.version)
            for requirement in self.python.requirements(declared, extra)
        )
        return [need for need in needs if need.name != name or need.extras]

    # What follows only guesses at what the search will ask for, so that the answers are there.

    def _look_ahead(self, need: Need) -> None:
        if need.file:
            return
        project = self.project(need.name)
        left = project.fitting(need, *self._given.get(need.name, ()))
        if left := left & self.solver.allowed(need.name):
            release = newest(left & project.pinned) if left & project.pinned else project.best(left)
            if _is_cheap(project.releases[release]):
                for extra in ("", *need.extras):
                    self._look_below(need.name, release, extra)

    def _look_below(self, name: str, release: int, extra: str) -> None:
        if (name, release, extra) not in self._looked_at:
            self._looked_at.add((name, release, extra))
            needs = self.needs(name, release, extra)
            if all(self._is_open(need) and not self._is_broken(need) for need in needs):
                for need in needs:
                    self._ahead.start(partial(self._look_ahead, need))

    def _read_ahead(self, name: str, release: int, left: int) -> None:
        """The more releases of a package have failed, the more of the next are read at once."""
        project = self.project(name)
        self._tried[name] |= 1 << release
        count = min(self._tried[name].bit_count() - 2, _MOST_AHEAD)
        if count <= 0:
            return
        left &= ~self._tried[name]
        coming = members(left & project.in_date & project.final)
        if name in self._forward:
            coming = reversed(list(members(left & project.later(release))))
        for number in islice(coming, count):
            if (file := project.releases[number].file) and _is_cheap(project.releases[number]):
                self._ahead.start(partial(self._metadata.declared, file))


def _name(key: str) -> str:
    return key.partition("[")[0]


def _is_cheap(release: ProjectRelease) -> bool:
    file = release.file
    return bool(file and (file.name.endswith(".whl") or 0 < (file.size or 0) < _SMALL_SDIST))
