"""A framework whose release the stack leaves open gives way to the packages under `pip`.

Each release has its own CUDA, Python and caps, and those decide everything below the Python
packages. So it is settled first, by trying the `pip` list on one release after another.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from stackbuild.check import Choice
from stackbuild.check.candidates import candidates
from stackbuild.distributions.interpreter import Interpreter
from stackbuild.errors import IncompatibleError
from stackbuild.facts.names import parse_framework
from stackbuild.facts.versions import key
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.lock.packages import BY_FRAMEWORK, BY_STACK
from stackbuild.resolve.pypi.conflicts import Proof
from stackbuild.resolve.pypi.reasons import Reasons
from stackbuild.resolve.pypi.request import BY_CAP, Need, Request, Rules, aliases_of
from stackbuild.resolve.pypi.resolver import PythonResolver
from stackbuild.resolve.pypi.search import Search
from stackbuild.stack.model import Stack


def fitting_choice(stack: Stack, choice: Choice, rules: Rules, fetcher: Fetcher) -> Choice:
    """`choice`, unless another release lets the `pip` list resolve, or lets a package that builds
    on the framework be newer. Then it is the newest such release."""
    if not stack.pip or choice.from_source or parse_framework(stack.framework).pinned:
        return choice
    lines = (f"{choice.distribution}=={choice.version}", *stack.pip)
    if not rules.moving and all(_is_locked(Requirement(text), rules) for text in lines):
        return choice
    trials = _Trials(stack, rules, fetcher)
    best, cause = _as_declared(trials, choice) or _by_trying(trials, choice)
    if not rules.previous:
        best, cause = _with_wheels(trials, best) or (best, cause)
    if best is not choice:
        fetcher.reporter.notice(
            f"Took {best.distribution} {best.version} on CUDA {best.cuda}, the newest release "
            f"that fits the packages under `pip`: {cause}."
        )
    return best


def newest_choice(stack: Stack, choice: Choice, rules: Rules, fetcher: Fetcher) -> Choice:
    """For `--update-package`: the newest release that the stack admits, whatever its date, with
    which no package under `pip` has to go back."""
    if parse_framework(stack.framework).pinned:
        return choice
    listed = {canonicalize_name(Requirement(text).name) for text in stack.pip}
    floors = [
        f"{name}>={Version(rules.previous[name].version).public}"
        for name in sorted(listed & rules.previous.keys())
    ]
    trials = _Trials(stack, rules, fetcher)
    for other in _other_releases(stack.model_copy(update={"as_of": None}), choice):
        if key(other.version) < key(choice.version):
            break
        if not stack.pip or choice.from_source or trials.search(other, floors).run():
            return other
    return choice


def at_release(stack: Stack, version: str, **changes: object) -> Choice:
    """The stack's choice, held to one release of its framework."""
    request = parse_framework(stack.framework)
    if not request.pinned:
        request = replace(request, specifier=f"{request.specifier},=={version}".lstrip(","))
    return stack.choice(framework=str(request), **changes)


def _is_locked(wanted: Requirement, rules: Rules) -> bool:
    pin = rules.previous.get(canonicalize_name(wanted.name))
    return bool(pin and not wanted.extras and wanted.specifier.contains(pin.version, True))


def _as_declared(trials: "_Trials", choice: Choice) -> tuple[Choice, str] | None:
    """The common case, in which the newest release of a package names the framework that it needs.
    It spares reading all of that package's earlier releases."""
    if demands := trials.demands(choice):
        newest = [f"{need.by}=={need.version}" for need in demands]
        for other in _other_releases(trials.stack, choice):
            fits = all(need.specifier.contains(other.version) for need in demands)
            if fits and trials.search(other, newest).run():
                return other, " and ".join(map(str, demands))
    return None


def _by_trying(trials: "_Trials", choice: Choice) -> tuple[Choice, str]:
    search = trials.search(choice)
    if search.run():
        held = trials.held_by_release(choice, search)
        cause = " and ".join(f"{name} would be {version}" for name, version in held.items())
        is_in_the_way = bool(held)
    else:
        error = Proof(search, search.solver.proof).error()
        held, cause = {}, error.summary
        is_in_the_way = any(
            need.by in (BY_FRAMEWORK, BY_CAP) or need.name in search.rules.provided
            for need in error.needs
        )
    best = choice
    for other in _other_releases(trials.stack, choice) if is_in_the_way else ():
        if better := trials.improvement(other, held):
            best, held = other, trials.held_by_release(other, better)
            if not held:
                break
    return best, f"with {choice.version}, {cause}"


def _with_wheels(trials: "_Trials", choice: Choice) -> tuple[Choice, str] | None:
    """A package that builds on the framework may have wheels only for the releases of its day. Its
    sdist admits any, and would have to compile against one that it has never seen."""
    search = trials.search(choice)
    if not search.run() or not (unbuilt := trials.without_wheels(choice, search)):
        return None
    same = [f"{name}=={version}" for name, version in unbuilt.items()]
    for other in _other_releases(trials.stack, choice):
        search = trials.search(other, same)
        if search.run() and not trials.without_wheels(other, search):
            named = " and ".join(f"{name} {version}" for name, version in unbuilt.items())
            return other, f"with {choice.version}, there is no wheel of {named}"
    return None


def _other_releases(stack: Stack, choice: Choice) -> Iterator[Choice]:
    """Those that the rest of the stack admits, newest first."""
    request = parse_framework(stack.framework)
    builds = candidates(request).builds
    versions = {one.version for one in builds if not stack.as_of or one.date <= stack.as_of}
    for version in sorted(versions - {choice.version}, key=key, reverse=True):
        with suppress(IncompatibleError):
            yield stack.choice(framework=str(replace(request, specifier=f"=={version}")))


class _Trials:
    """Conda has not been asked yet, so they have a typical Python and none of its packages."""

    def __init__(self, stack: Stack, rules: Rules, fetcher: Fetcher) -> None:
        self.stack, self._rules, self._fetcher = stack, rules, fetcher
        compiled = set(map(canonicalize_name, stack.source))
        self._pip = [t for t in stack.pip if canonicalize_name(Requirement(t).name) not in compiled]
        self._resolvers: dict[str, PythonResolver] = {}

    def search(self, choice: Choice, more: Sequence[str] = ()) -> Search:
        request = Request.of(choice, [*self._pip, *more])
        if not choice.indexes and "://" not in choice.requirements[0]:
            return self._search(choice, request, {})
        # Reading each release on the framework's own index would take long, and say little more.
        caps = [(re.sub(r"\+[\w.]+", "", text), reason) for text, reason in request.caps]
        return self._on_bare(choice, Request((), request.user, caps))

    def demands(self, choice: Choice) -> list[Need]:
        """What the named packages' best releases need of the framework, and `choice` is not."""
        if self._rules.previous:
            return []
        search = self._on_bare(choice, Request((), self._pip))
        return [
            need
            for need in search.wishes()
            if need.name in search.rules.provided and not search.project(need.name).fitting(need)
        ]

    def improvement(self, choice: Choice, held: Mapping[str, Version]) -> Search | None:
        """An answer in which one of the `held` packages is newer, and none is older."""
        floors = [f"{name}>={version.public}" for name, version in held.items()]
        for gain in [[f"{name}>{version.public}"] for name, version in held.items()] or [[]]:
            if (search := self.search(choice, [*floors, *gain])).run():
                return search
        return None

    def held_by_release(self, choice: Choice, search: Search) -> dict[str, Version]:
        """The named packages whose best release wants another release of the framework.

        A bound of the framework's on a package, such as NumPy, does not count: the releases that
        lack it are the ones too old to know. Nor is a lock's framework moved for a small gain.
        """
        reasons, held = Reasons(search), {}
        for name, best in reasons.behind().items():
            is_slight = not reasons.is_far_behind(name) or name in self._rules.previous
            if self._rules.previous and is_slight and name not in self._rules.moving:
                continue
            own = [need for need in search.roots if need.by == BY_STACK and need.name == name]
            alone = self._on_bare(choice, Request((), [*(n.text for n in own), f"{name}=={best}"]))
            if not alone.run() and any(
                isinstance(fact, Need) and fact.name in alone.rules.provided
                for fact in alone.solver.proof
            ):
                held[name] = search.chosen(name).version
        return held

    def without_wheels(self, choice: Choice, search: Search) -> dict[str, Version]:
        """The named packages that need the framework and get an sdist, though they have wheels."""
        named = {need.name for need in search.roots if need.by == BY_STACK}
        framework = canonicalize_name(choice.distribution)
        return {
            name: search.chosen(name).version
            for name in sorted(named & search.solver.decisions.keys())
            if search.chosen(name).last_resort
            and any(
                need.name == framework for need in search.needs(name, search.solver.decisions[name])
            )
        }

    def _on_bare(self, choice: Choice, request: Request) -> Search:
        """With the framework at its version, and with none of its own requirements."""
        provided: dict[str, Version] = {
            canonicalize_name(choice.distribution): Version(choice.version)
        }
        return self._search(choice, request, provided)

    def _search(self, choice: Choice, request: Request, provided: Mapping[str, Version]) -> Search:
        if choice.python not in self._resolvers:
            python = Interpreter.typical(choice.python)
            self._resolvers[choice.python] = PythonResolver(
                self._fetcher, python, self.stack.indexes
            )
        rules = replace(self._rules, aliases=aliases_of(choice), provided=provided)
        return self._resolvers[choice.python].search(request, rules)
