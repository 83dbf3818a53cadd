"""The framework's and the user's Python packages, as locked files."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date

from msgspec import structs
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from stackbuild.credentials import redact
from stackbuild.distributions.declared import Declared, Native, parse_declared
from stackbuild.distributions.interpreter import Interpreter
from stackbuild.errors import IncompatibleError
from stackbuild.facts.builds import distributions
from stackbuild.facts.frameworks import frameworks
from stackbuild.facts.tables import table
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.host.text import joined
from stackbuild.lock.model import Artifact, Reason, in_order
from stackbuild.lock.packages import BY_FRAMEWORK, BY_STACK
from stackbuild.resolve.pypi.conflicts import ConflictError, Proof, Remedy
from stackbuild.resolve.pypi.indexes import PYPI, FrameworkBuild, Indexes
from stackbuild.resolve.pypi.metadata import Metadata
from stackbuild.resolve.pypi.reasons import Reasons
from stackbuild.resolve.pypi.releases import ProjectRelease, Releases, oldest
from stackbuild.resolve.pypi.request import BY_CAP, Need, Request, Rules
from stackbuild.resolve.pypi.search import Search

_MOST_REMEDIES_TRIED = 3
# Modules that old setup.py files import without declaring them.
_UNDECLARED_TOOLS = {"numpy": "numpy", "Cython": "cython"}
# Conda's packages of these names are C libraries or programs, with versions of their own.
_NATIVE_IN_CONDA = {"blosc", "brotli", "cmake", "flatbuffers", "leveldb", "lmdb", "ninja", "snappy"}
_NATIVE_IN_CONDA |= {"ffmpeg", "sox", "tk", "tzdata", "wget", "xxhash", "zstd"}


@dataclass(frozen=True)
class Resolved:
    framework: tuple[Artifact, ...]
    user: tuple[Artifact, ...]
    notices: tuple[str, ...]
    reasons: Mapping[str, Reason] = field(default_factory=dict)
    native: Mapping[str, Native] = field(default_factory=dict)  # of each sdist


class PythonResolver:
    def __init__(
        self,
        fetcher: Fetcher,
        python: Interpreter,
        listed: Sequence[str] = (),
        build: FrameworkBuild | None = None,
    ) -> None:
        """`listed` is what the stack has under `indexes`."""
        self._python = python
        self._metadata = Metadata(fetcher)
        self.releases = Releases(Indexes(fetcher.pages, listed, build), python)

    def limits(self, request: Request, rules: Rules) -> dict[str, SpecifierSet]:
        """What the framework, the caps and the stack ask of each package, for conda to respect."""
        roots, caps, _ = self._needs(request, rules)
        search = self._solve(rules, [need for need in roots if need.by == BY_FRAMEWORK], caps)
        needs = [need for its in search.reached(search.roots).values() for need in its]
        needs = [need for need in needs if need.version]
        needs += (n for n in roots if n.by == BY_STACK and n.name not in _NATIVE_IN_CONDA)
        limits: dict[str, SpecifierSet] = defaultdict(SpecifierSet)
        for need in [*needs, *caps]:
            limits[need.name] &= need.specifier
        return dict(limits)

    def search(self, request: Request, rules: Rules) -> Search:
        """The question, for a caller that wants only versions and has no use for advice."""
        roots, caps, _ = self._needs(request, rules)
        return self._search(rules, roots, caps)

    def resolve(self, request: Request, rules: Rules) -> Resolved:
        roots, caps, notices = self._needs(request, rules)
        self._refuse_namesakes(roots)
        search = self._without_ancient_sdists(self._solve(rules, roots, caps))
        chosen = _chosen(search)
        artifacts = self._artifacts(chosen, rules, chosen)
        late = []
        for artifact in artifacts:
            published = chosen[artifact.name].published
            pin = rules.previous.get(artifact.name)
            is_new = not pin or pin.sha256 != artifact.sha256
            if is_new and published and published > rules.day(artifact.name):
                late.append(f"{artifact.name} {artifact.version} ({published})")
        if late:
            notices.append(
                f"Took {joined(late, 'and')} from after the stack's date, {rules.as_of}, since "
                "nothing older fits."
            )
        reasons = Reasons(search)
        notices += reasons.notices()
        notices += (
            f"No package came from {index}. If one should have, check that URL and its login in "
            "~/.netrc: some servers answer a stranger as if they had nothing."
            for index in self.releases.indexes.unused()
        )
        shared = search.reached(need for need in roots if need.by == BY_FRAMEWORK)
        return Resolved(
            tuple(artifact for artifact in artifacts if artifact.name in shared),
            tuple(artifact for artifact in artifacts if artifact.name not in shared),
            tuple(notices),
            reasons.by_name(),
            {
                one.name: self._declared(one.name, chosen[one.name]).native or Native()
                for one in artifacts
                if one.kind == "sdist"
            },
        )

    def _needs(self, request: Request, rules: Rules) -> tuple[list[Need], list[Need], list[str]]:
        """The roots, the caps that the stack does not overrule, and a notice for each other cap."""

        def parsed(texts: Iterable[str], by: str, reason: str = "") -> list[Need]:
            return [
                Need.of(requirement, rules, by, reason=reason)
                for requirement in map(Requirement, texts)
                if self._python.applies(requirement.marker)
            ]

        user = parsed(sorted(request.user), BY_STACK)
        held = [name for name, pin in rules.previous.items() if pin.source != PYPI]
        self.releases.indexes.expected = [*held, *(need.name for need in user if not need.file)]
        alone = self._search(rules, user)
        caps, notices = [], []
        for text, reason in request.caps:
            for cap in parsed([text], BY_CAP, reason):
                own = [n for n in user if n.name == cap.name and (n.file or n.specifier)]
                project = alone.project(cap.name) if own else None
                if project and not project.fitting(cap, *own):
                    notices.append(f"The stack's own {cap.name} wins over {text}. Beware: {reason}")
                else:
                    caps.append(cap)
        return [*parsed(request.framework, BY_FRAMEWORK), *user], caps, notices

    def _refuse_namesakes(self, roots: Sequence[Need]) -> None:
        """A project that is not on PyPI may have lost its name there to a stranger. To pin one of
        the stranger's releases shows that it is meant."""
        meant = namesakes()
        for need in (one for one in roots if one.name in meant and not one.file):
            versions = [release.version for release in self.releases.of(need.name)]
            is_meant = need.is_exact and any(need.specifier.filter(versions, prereleases=True))
            if versions and not (is_meant or self.releases.indexes.holder(need.name)):
                raise IncompatibleError(
                    f"PyPI's {need.name} is not {meant[need.name]}, but an unrelated project",
                    fix=f"Write `source: {{{need.name}: {{git: {meant[need.name]}}}}}` in its "
                    f"place. If you do mean PyPI's, pin it: `{need.name}=={versions[0]}`.",
                )

    def _search(self, rules: Rules, roots: Sequence[Need], caps: Sequence[Need] = ()) -> Search:
        return Search(self.releases, self._metadata, self._python, rules, roots, caps)

    def _solve(self, rules: Rules, roots: Sequence[Need], caps: Sequence[Need] = ()) -> Search:
        search = self._search(rules, roots, caps)
        if not search.run():
            proof = Proof(search, search.solver.proof)
            raise proof.error(self._remedy(search, proof))
        return search

    def _without_ancient_sdists(self, search: Search) -> Search:
        """Such a release fits by being too old to know of the trouble, and would fail only after a
        long build. So the conflict of the later ones is the answer."""
        while ancient := next(_ancient_sdists(search), None):
            floor, version = ancient
            try:
                search = self._solve(search.rules, search.roots, [*search.caps, floor])
            except ConflictError as error:
                pin = f"`{floor.name}=={version}`"
                error.fix = f"{error.fix} To build the old release on purpose, write {pin}."
                raise
        return search

    def _remedy(self, failed: Search, proof: Proof) -> Remedy | None:
        """Tries the stack with one line set free. It may hold further conflicts, so the second
        round has only the lines of this one."""
        lines = [need for need in proof.lines_of_the_stack() if need.specifier]
        involved = [need for need in failed.roots if need.by != BY_STACK or need in proof.needs]
        for roots in (failed.roots, involved):
            for line in lines[:_MOST_REMEDIES_TRIED]:
                free = replace(line, specifier=SpecifierSet())
                others = [need for need in roots if need is not line]
                trial = self._search(failed.rules, [*others, free], failed.caps)
                if line.name not in failed.rules.aliases.values() and trial.run():
                    return Remedy(line.name, line.text, str(trial.chosen(line.name).version))
        return None

    def _artifacts(
        self,
        chosen: Mapping[str, ProjectRelease],
        rules: Rules,
        runtime: Mapping[str, ProjectRelease],
        building: tuple[str, ...] = (),
    ) -> tuple[Artifact, ...]:
        artifacts = []
        for name, release in chosen.items():
            if not (file := release.file):
                continue
            location = redact(file.url) if file.source == "url" else file.name
            pin = rules.previous.get(name)
            same_file = pin and (pin.source, pin.file) == (file.source, location)
            if pin and same_file and file.sha256 in (None, pin.sha256):  # spares a request
                file = structs.replace(file, sha256=pin.sha256, size=file.size or pin.size)
            file = self._metadata.hashed(file)
            artifact = Artifact(
                name=name,
                version=str(release.version),
                kind="wheel" if file.name.endswith(".whl") else "sdist",
                source=file.source,
                file=location,
                sha256=file.sha256 or "",
                size=self._metadata.size(file),
                uploaded=str(file.uploaded)
                if file.uploaded and file.name.endswith(".whl")
                else None,
            )
            if artifact.kind == "sdist":
                artifact = self._with_tools(artifact, release, rules, runtime, building)
            artifacts.append(artifact)
        return in_order(artifacts)

    def _with_tools(
        self,
        sdist: Artifact,
        release: ProjectRelease,
        rules: Rules,
        runtime: Mapping[str, ProjectRelease],
        building: tuple[str, ...],
    ) -> Artifact:
        if sdist.name in building:
            raise IncompatibleError(f"{' and '.join(building)} each need the other to be built")
        declared = self._declared(sdist.name, release)
        native = declared.native or Native()
        _check_buildable(sdist, declared, runtime.keys() | rules.provided.keys(), building)
        pin = rules.previous.get(sdist.name)
        previous = {tool.name: tool for tool in pin.tools} if pin else {}
        # An extension must be compiled against the NumPy that it will run with. A framework's
        # build helpers work with the setuptools that the framework got.
        on_framework = not rules.aliases.keys().isdisjoint(declared.build_imports)
        for name in runtime.keys() - (() if on_framework else ("setuptools", "wheel")):
            version = str(runtime[name].version)
            if name not in previous or previous[name].version != version:
                previous[name] = sdist.model_copy(update={"version": version, "tools": ()})
        # The stage that builds it has these already, and the framework is too large to copy.
        at_hand = {name: version for name, version in rules.provided.items() if name == "pip"}
        held = {**rules.provided, **{name: one.version for name, one in runtime.items()}}
        at_hand |= {name: held[name] for name in held.keys() & rules.aliases.values()}
        day = max(rules.as_of, release.published or date.min)
        rules = Rules(day, aliases=rules.aliases, provided=at_hand, previous=previous)
        imported = (
            _UNDECLARED_TOOLS.get(module) or module
            for module in (native.imports if native.is_extension else declared.build_imports)
            if canonicalize_name(module) != sdist.name
            and (module in _UNDECLARED_TOOLS or canonicalize_name(module) in runtime)
        )
        wanted = (*declared.build_requires, *native.build_requires, *imported)
        roots = [
            Need.of(tool, rules, f"building {sdist.file_name}")
            for tool in self._python.requirements(wanted)
        ]
        # What the stack takes from a link or from source is not looked for on the index.
        linked = {} if building else {n: runtime[n].file for n in runtime.keys() - at_hand.keys()}
        roots = [
            replace(need, file=file)
            if (file := linked.get(need.name)) and file.source == "url"
            else need
            for need in roots
        ]
        chosen = _chosen(self._solve(rules, roots))
        tools = self._artifacts(chosen, rules, runtime, (*building, sdist.name))
        compiles = declared.compiles or any(tool.compiles for tool in tools)
        return sdist.model_copy(update={"tools": tools, "compiles": compiles})

    def _declared(self, name: str, release: ProjectRelease) -> Declared:
        assert release.file
        declared = self._metadata.declared(release.file)
        # These come with most old stacks, and a compiler would slow each build.
        if any(row["distribution"] == name for row in table("optional-c")):
            return replace(declared, build_imports=(), compiles=False, native=None)
        return declared


def namesakes() -> dict[str, str]:
    """Names on PyPI, each with the better-known project from elsewhere that people mean by it."""
    return {row["distribution"]: row["meant"] for row in table("namesakes")}


def _check_buildable(
    sdist: Artifact, declared: Declared, installed: Collection[str], building: Sequence[str]
) -> None:
    name, native = sdist.name, declared.native or Native()
    if building and native.cuda == "kernels" and name not in installed:
        raise IncompatibleError(
            f"building {building[-1]} needs {name}, which has no wheel and compiles CUDA code",
            fix=f"Add {name} under `pip`, so that it is compiled first.",
        )
    own = {
        canonicalize_name(one.name) for one in map(parse_declared, declared.build_requires) if one
    }
    for framework in frameworks().values() if native.is_extension else ():
        names = {*framework.aliases, *distributions(framework.name)}
        if framework.module in native.tools and names.isdisjoint((*installed, *own, name)):
            raise IncompatibleError(
                f"{name} {sdist.version} has no wheel, and is compiled against "
                f"{framework.module}, which the stack does not have",
                fix=f"Use `framework: {framework.aliases[0]}`, or add that under `pip`.",
            )


def _ancient_sdists(search: Search) -> Iterator[tuple[Need, Version]]:
    """The named packages that went back by years to an sdist, though no requirement for them and
    no pin asks for that. Each as the bound that rules it out, and its version."""
    for name, needs in sorted(search.reached(search.roots).items()):
        project, number = search.project(name), search.solver.decisions[name]
        if project.pinned >> number & 1 or all(need.by != BY_STACK for need in needs):
            continue
        allowed = project.fitting(*needs, *(cap for cap in search.caps if cap.name == name))
        if wheels := project.superseding(number, allowed):
            old, first = search.chosen(name), project.releases[oldest(wheels)]
            reason = f"{old.version} would fit, but it is from {old.published} and has no wheel"
            floor = Requirement(f"{name}>={first.version}")
            yield Need.of(floor, search.rules, BY_CAP, reason=reason), old.version


def _chosen(search: Search) -> dict[str, ProjectRelease]:
    return {name: search.chosen(name) for name in search.reached(search.roots)}
