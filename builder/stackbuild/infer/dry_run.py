"""Tries the list against PyPI, and changes it as little as it takes to make it lock."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from datetime import date, timedelta

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from stackbuild.check import Choice
from stackbuild.distributions.interpreter import Interpreter
from stackbuild.errors import IncompatibleError, InputError, StackbuildError
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.infer.corrections import companion
from stackbuild.infer.index import CondaForge
from stackbuild.infer.requirements import Dependency, Line, Listing
from stackbuild.infer.tables import rows
from stackbuild.infer.translation import is_python_package
from stackbuild.infer.versions import is_from_pypi
from stackbuild.lock.model import Artifact
from stackbuild.lock.packages import BY_STACK
from stackbuild.resolve.pypi.conflicts import ConflictError
from stackbuild.resolve.pypi.indexes import Indexes
from stackbuild.resolve.pypi.releases import ProjectRelease, Releases
from stackbuild.resolve.pypi.request import Request, Rules, aliases_of
from stackbuild.resolve.pypi.resolver import PythonResolver, namesakes

_MOST_REPAIRS = 40
_GRACE = timedelta(days=365)


class DryRun:
    def __init__(self, fetcher: Fetcher, listing: Listing, choice: Choice, as_of: date) -> None:
        self._fetcher, self._listing, self._choice, self._as_of = fetcher, listing, choice, as_of
        self._remarks, self._python = listing.remarks, Interpreter.typical(choice.python)
        self._releases = Releases(Indexes(fetcher.pages), self._python)
        self._elsewhere: set[str] = set()
        self._capped: set[str] = set()
        self._resolver = PythonResolver(fetcher, self._python)
        self.pip: dict[str, Dependency] = {}
        self.conda: list[str] = []
        self.installed: dict[str, str] = {}
        """Every package that the trial ended with, and its version."""
        self._sdists: list[Artifact] = []
        self._with_cuda: set[str] = set()

    def run(self, packages: Sequence[Dependency], *, other_channels: bool) -> None:
        with closing(CondaForge(self._fetcher, self._choice)) as forge:
            for package in packages:
                if not self._place(package, forge):
                    forge.take(package, self._remarks, on_trust=other_channels)
        self.conda = forge.specs
        self._fetcher.reporter.step("Trying them together")
        failure: StackbuildError = IncompatibleError("too many of the packages conflict")
        for _ in range(_MOST_REPAIRS):
            try:
                self._resolve()
                if not self._cap():
                    return
            except ConflictError as error:
                failure = error
                if not self._repair(error):
                    break
            except (IncompatibleError, InputError) as error:
                failure = error
                break
        self._remarks.obstacle = failure.message

    def _place(self, package: Dependency, forge: CondaForge) -> bool:
        """False if it takes conda to install it."""
        releases = [] if package.url else self._releases.of(package.name)
        allowed = SpecifierSet(package.specifier, prereleases=True)
        fitting = [release for release in releases if allowed.contains(release.version)]
        ready = [release for release in fitting if release.file and not release.last_resort]
        if not is_python_package(package):
            # PyPI's package of this name may be another thing, or may have come years later.
            in_time = any((one.published or date.min) <= self._as_of + _GRACE for one in ready)
            if not in_time or (not package.pinned and forge.has_another(package, releases)):
                if package.exported:
                    self._remarks.leave(package.line, "PyPI does not have it")
                return package.exported
        elif package.url or companion(package.name, self._choice):
            self._elsewhere |= set() if ready and not package.url else {package.name}
        elif meant := namesakes().get(package.name):
            self._remarks.leave(package.line, f"PyPI's package of that name is not {meant}")
            return True
        elif not ready and self._listing.indexes and not fitting:
            self._elsewhere.add(package.name)
        elif not fitting and package.guessed and releases:
            self._remarks.guesses.append(f"Dropped the version of {package.quoted}: PyPI lacks it.")
            package = replace(package, specifier="")
        elif not fitting and _is_namesake(package, releases):
            reason = "PyPI's package of that name never had such a version, so it may be another"
            self._remarks.leave(package.line, reason)
            return True
        elif not ready:
            if not (replacement := self._nearest(package, releases, fitting)):
                lack = f"no file of it for Python {self._choice.python}" if releases else "none"
                self._remarks.leave(package.line, f"PyPI has {lack}")
                return True
            package = replacement
        self.pip[package.name] = package
        return True

    def _nearest(
        self,
        package: Dependency,
        releases: Sequence[ProjectRelease],
        fitting: Sequence[ProjectRelease],
    ) -> Dependency | None:
        usable = [one for one in releases if one.file and not one.last_resort]
        usable = [one for one in usable if not one.version.is_prerelease] or usable
        wanted = fitting[0].version if fitting else _version(package.pinned or package.floor)
        # The series is kept if it can be; else the next release, which keeps what the code uses.
        nearest = min(
            usable,
            key=lambda one: (
                one.version.release[:2] != wanted.release[:2],
                one.version < wanted,
                usable.index(one) * (1 if one.version < wanted else -1),
            ),
            default=None,
        )
        is_far = not nearest or (nearest.published or date.min) > self._as_of + 2 * _GRACE
        if is_far and any(release.file for release in fitting):
            return package  # to be built from its sdist
        if not nearest:
            return None
        lack = f"has no wheel for Python {self._choice.python}" if fitting else "is not on PyPI"
        self._remarks.guesses.append(
            f"Using {package.name} {nearest.version}, since {package.quoted} {lack}."
        )
        return replace(package, specifier=f"=={nearest.version}", guessed=True)

    def _resolve(self) -> None:
        choice = self._choice
        distribution = canonicalize_name(choice.distribution)
        framework = list(choice.requirements)
        # What comes from anywhere but PyPI is taken on trust.
        provided = {name: _version(self.pip[name].pinned) for name in self._elsewhere}
        if not is_from_pypi(choice):
            provided[distribution], framework = Version(choice.version), []
            provided |= {n: Version(v) for n in self.pip if (v := companion(n, choice))}
        wishes = Request(
            [*framework, "setuptools", "wheel"],
            [one.requirement for name, one in self.pip.items() if name not in provided],
            [
                (cap.requirement, cap.reason)
                for cap in choice.caps
                if Requirement(cap.requirement).name not in provided
            ],
        )
        provided.setdefault("pip", Version(self._python.pip))
        rules = Rules(self._as_of, aliases=aliases_of(choice), provided=provided)
        resolved = self._resolver.resolve(wishes, rules)
        self.installed = {one.name: one.version for one in (*resolved.framework, *resolved.user)}
        self._sdists = [one for one in resolved.user if one.kind == "sdist" and one.compiles]
        self._with_cuda = {name for name, its in resolved.native.items() if its.needs_cuda}

    def with_kernels(self) -> list[Dependency]:
        """The listed packages that have no wheel, and whose sdist compiles CUDA code."""
        return [
            replace(self.pip[one.name], specifier=f"=={one.version}")
            for one in self._sdists
            if one.name in self.pip and not self.pip[one.name].url
            if one.name in self._with_cuda
        ]

    def with_wheels_for_others(self) -> list[Dependency]:
        """All that would be compiled here, though it has wheels for other Pythons."""
        return [
            Dependency(one.name, Line(one.name, None, ""), f"=={one.version}")
            for one in self._sdists
            for release in self._releases.of(one.name)
            if release.last_resort and release.version == Version(one.version)
        ]

    def _cap(self) -> bool:
        """Adds a limit that a package needs and does not declare, unless the list has its own."""
        for row in rows("pairs"):
            package, limit = Requirement(row["package"]), Requirement(row["needs"])
            held, other = self.installed.get(package.name), self.installed.get(limit.name)
            if not held or not other or held not in package.specifier or other in limit.specifier:
                continue
            own = self.pip.get(limit.name) or Dependency(limit.name, Line(package.name, None, ""))
            if not own.pinned and row["package"] not in self._capped:
                self._capped.add(row["package"])
                self.pip[limit.name] = replace(own, specifier=str(limit.specifier & own.specifier))
                reason = f"{row['reason']}, which breaks {package.name} {held}"
                self._remarks.guesses.append(f"Added `{limit}`, since {reason}.")
                return True
        return False

    def _repair(self, error: ConflictError) -> bool:
        """Frees the pin that is fought over, else one that leads to it, else drops a package."""
        asked = [self.pip[name] for name in error.roots if name in self.pip]
        free = [one for one in asked if not companion(one.name, self._choice)]
        if pinned := [one for one in free if one.specifier]:
            package = max(pinned, key=lambda one: one.name in error.names)
            self.pip[package.name] = replace(package, specifier="")
            self._remarks.pins_in_doubt = True
            # The user has just been told what the stack asked for.
            others = [one for one in error.needs if one.name == package.name and one.by != BY_STACK]
            why = max(others, key=lambda one: bool(one.specifier), default=error.summary)
            why = why if error.names == (package.name,) else error.summary
            self._remarks.guesses.append(f"Dropped the pin {package.quoted}: {why}.")
        elif with_extras := [one for one in free if one.extras]:
            package = with_extras[0]
            self.pip[package.name] = replace(package, extras=())
            self._remarks.guesses.append(
                f"Dropped the extras of {package.quoted}: {error.summary}."
            )
        elif free and self._listing.indexes:
            self._elsewhere.add(free[0].name)
        elif free:
            self._remarks.leave(self.pip.pop(free[0].name).line, error.summary)
        return bool(free)


def _is_namesake(package: Dependency, releases: Sequence[ProjectRelease]) -> bool:
    """pip freeze also lists what was built on the spot, under whatever name and version it had."""
    if package.conda or not package.pinned or not releases:
        return False
    series = _version(package.pinned).release[:2]
    return not any(series) or all(one.version.release[:2] < series for one in releases)


def _version(text: str | None) -> Version:
    try:
        return Version(text or "0")
    except InvalidVersion:
        return Version("0")
