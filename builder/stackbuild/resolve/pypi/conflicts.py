"""Why Python packages can't be resolved: the solver's proof, as values and in words."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

from stackbuild.errors import IncompatibleError
from stackbuild.lock.packages import BY_FRAMEWORK, BY_STACK
from stackbuild.resolve.pypi.releases import newest
from stackbuild.resolve.pypi.request import BY_CAP, Need
from stackbuild.resolve.pypi.search import INCOMPLETE, Search, Unfit

_MOST_ALIKE = 3


@dataclass(frozen=True)
class Remedy:
    """A line of the stack's `pip` list, and a version with which the conflict is gone."""

    name: str
    line: str
    version: str

    @property
    def requirement(self) -> str:
        _, bracket, extras = self.line.partition("]")[0].partition("[")
        return f"{self.name}{f'[{extras}]' if bracket else ''}=={self.version}"


class ConflictError(IncompatibleError):
    """Also holds the proof, for a caller that may change its requirements."""

    needs: tuple[Need, ...] = ()
    """All that the proof rests on."""
    names: tuple[str, ...] = ()
    """The packages that no version was found for."""
    roots: tuple[str, ...] = ()
    """The stack's own packages that lead to them, the best one to loosen first."""
    summary: str = ""
    remedy: Remedy | None = None


class Proof:
    def __init__(self, search: Search, facts: Sequence[Need | Unfit]) -> None:
        self._search = search
        # Newest first. A need is among the facts once for each extra that it asks for.
        needs = dict.fromkeys(fact for fact in facts if isinstance(fact, Need))
        self.needs = sorted(needs, key=lambda one: (one.by, one.version or 0, one.text))[::-1]
        self._unfit = [fact for fact in facts if isinstance(fact, Unfit)]
        self._for: dict[str, list[Need]] = defaultdict(list)
        for need in self.needs:
            self._for[need.name].append(need)
        self.obstacles = {name: why for name in sorted(self._for) if (why := self._obstacle(name))}

    def lines_of_the_stack(self) -> list[Need]:
        """The best one to loosen first: a pin that is fought over, then any that has versions."""
        own = (need for need in self.needs if need.by == BY_STACK)
        return sorted(own, key=lambda n: (not n.specifier, n.name not in self.obstacles, n.name))

    def error(self, remedy: Remedy | None = None) -> ConflictError:
        roots = (need for need in reversed(self.needs) if not need.version)
        seen: set[str] = set()
        lines = []
        for root in sorted(roots, key=lambda need: (need.by == BY_CAP, need.by == BY_STACK)):
            lines += [str(root), *(() if root.by == BY_CAP else self._below(root.name, seen, 1))]
        for name, why in list(self.obstacles.items())[: 2 * _MOST_ALIKE]:
            lines.append(f"but {why}")
            if holder := self._search.releases.indexes.holder(name):
                lines.append(f"({name} is on {holder}, so it is not taken from any other index)")
        message = "\n  ".join(["the Python packages can't be resolved:", *lines])
        error = ConflictError(message, fix=self._fix(remedy))
        error.needs, error.names, error.remedy = tuple(self.needs), tuple(self.obstacles), remedy
        error.roots = tuple(dict.fromkeys(need.name for need in self.lines_of_the_stack()))
        error.summary = "; ".join(
            f"{self._strictest(name)}, but {why}"
            for name, why in list(self.obstacles.items())[:_MOST_ALIKE]
        )
        return error

    def _below(self, name: str, seen: set[str], depth: int) -> Iterator[str]:
        if name in seen:
            return
        seen.add(name)
        for other in sorted(self._for):
            if needs := [need for need in self._for[other] if need.by == name]:
                yield from ("  " * depth + line for line in _merged(needs))
                yield from self._below(other, seen, depth + 1)

    def _strictest(self, name: str) -> str:
        project = self._search.project(name)

        def width(need: Need) -> int:
            return project.fitting(need).bit_count()

        # Of a package's releases, the one that asks least shows that none will do.
        askers = {need.by: need for need in sorted(self._for[name], key=width)}
        return ", ".join(map(str, sorted(askers.values(), key=width)[:_MOST_ALIKE]))

    def _obstacle(self, name: str) -> str | None:
        """None for a package that only passes the trouble on."""
        project, needs = self._search.project(name), self._for[name]
        if name in self._search.rules.provided:
            if all(map(project.fitting, needs)):
                return None
            return f"the image has {name} {self._search.rules.provided[name]} from conda"
        if not project.releases:
            if self._search.releases.indexes.holder(name):
                return f"{name} has no wheel or sdist, only files that pip does not install"
            return f"no index has a package named {name}"
        python = f"Python {self._search.python.version.removesuffix('.99')}"  # of a typical one
        offer = ""
        if usable := project.usable & project.final or project.usable:
            offer = f"; the newest for {python} is {project.releases[newest(usable)].version}"
        distinct = {(need.by, need.text): need for need in needs}.values()
        pairs = [
            pair
            for pair in combinations(filter(project.fitting, distinct), 2)
            if (pair[0].by != pair[1].by or not pair[0].version) and not project.fitting(*pair)
        ]
        unmet = pairs or [(need, need) for need in needs if not project.fitting(need)]
        if unmet and (both := project.matching(unmet[0][0]) & project.matching(unmet[0][1])):
            version = project.releases[newest(both)].version
            return f"{name} {version} has no file for {python} on Linux{offer}"
        if unmet and not pairs:
            return f"there is no such {name}{offer}"
        if not pairs and (unfit := [one for one in self._unfit if one.name == name]):
            first = max(unfit, key=lambda one: one.release.version)
            more = f", and {len(unfit) - 1} more can't be used either" if len(unfit) > 1 else ""
            return f"{first}{more}"
        if pairs or not any(need.by == name for need in self.needs):
            return f"no version of {name} is all of that"
        return None

    def _fix(self, remedy: Remedy | None) -> str:
        if remedy:
            return f"Change `{remedy.line}` under `pip` to `{remedy.requirement}`, which fits."
        own = self.lines_of_the_stack()
        lines = " or ".join(f"`{need.text}`" for need in own[: 2 * _MOST_ALIKE])
        # A package under `source` comes here as a link.
        place = "in the stack" if any(need.file for need in own) else "under `pip`"
        options = [f"change or remove {lines} {place}"] if own else []
        if any(need.by in (BY_FRAMEWORK, BY_CAP) for need in self.needs):
            options.append("choose another release under `framework`")
        if any("Python " in why for why in self.obstacles.values()):
            options.append("set another `python`")
        if self._search.rules.provided.keys() & self.obstacles.keys():
            options.append("change the `conda` list")
        options += (
            f"take {name} from its repository, with `source: {{{name}: {{git: URL, ref: TAG}}}}`"
            for name, why in self.obstacles.items()
            if INCOMPLETE in why
        )
        advice = ", or ".join(options) or "use another release of the package that is being built"
        return f"{advice[0].upper()}{advice[1:]}."


def _merged(needs: Sequence[Need]) -> list[str]:
    """What the releases of one package, newest first, need of another."""
    runs: list[list[Need]] = []
    for need in needs:
        if runs and runs[-1][0].text == need.text:
            runs[-1].append(need)
        else:
            runs.append([need])
    if len(runs) <= _MOST_ALIKE:
        return [f"{_span(run)} {run[0].text}" for run in runs]
    rest = [need for run in runs[1:] for need in run]
    return [
        f"{_span(runs[0])} {runs[0][0].text}",
        f"{_span(rest)} other versions, from {rest[-1].text} to {rest[0].text}",
    ]


def _span(needs: Sequence[Need]) -> str:
    last, first = needs[0], needs[-1]
    if first.version == last.version:
        return f"{last.by} {last.version} needs"
    return f"{last.by} {first.version} to {last.version} need"
