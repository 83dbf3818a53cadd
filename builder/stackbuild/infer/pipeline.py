"""The steps from a repository to its stack, in order."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from pathlib import Path

from packaging.utils import canonicalize_name

from stackbuild.check import Choice, Question, choose
from stackbuild.check.candidates import candidates, matches
from stackbuild.code.package import read_package
from stackbuild.code.project import Project, read_project
from stackbuild.errors import InputError, NetworkError
from stackbuild.evidence import DatedIndex
from stackbuild.facts.builds import Build, builds
from stackbuild.facts.frameworks import frameworks
from stackbuild.facts.names import parse_framework, parse_version
from stackbuild.facts.tables import items, table
from stackbuild.facts.versions import agree, minor
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.infer.as_of import date_of, in_period
from stackbuild.infer.corrections import corrected, prefer_releases
from stackbuild.infer.discovery import FILE_NAMES, Listings, discover
from stackbuild.infer.dry_run import DryRun
from stackbuild.infer.extensions import add_extensions, lacks_nvcc, use_nvcc
from stackbuild.infer.framework import Wanted, allowed_by_list, pick_framework, pick_releases
from stackbuild.infer.imports import add_from_readme, add_imported
from stackbuild.infer.index import ReleaseFiles, in_debian
from stackbuild.infer.lost_names import LostNames, places
from stackbuild.infer.repository import Checkout
from stackbuild.infer.requirements import Clue, Dependency, Line, Listing, Remarks, SourceEntry
from stackbuild.infer.tables import is_public_mirror
from stackbuild.infer.translation import framework_of
from stackbuild.infer.versions import pick_build, refuse_unfit, settle
from stackbuild.stack import values
from stackbuild.stack.write import Guess, printable

# What these hold comes from PyPI, conda-forge or the base instead.
_USUAL_CHANNELS = re.compile(
    r"(defaults?|nodefaults|main|free|anaconda|conda-forge|pytorch.*|nvidia.*|pyg|xformers"
    r"|fvcore|iopath|bottler|menpo|intel|huggingface)(/label/.*)?"
)


@dataclass(frozen=True)
class InferredStack:
    """A stack for a repository, before it is written."""

    name: str
    title: str
    question: Question
    """The framework, CUDA and Python, all settled."""
    as_of: date | None
    keys: dict[str, object]
    """The stack's other keys."""
    guesses: tuple[str, ...]
    left_out: tuple[str, ...]
    notes: tuple[str, ...]
    guessed: frozenset[str]
    """Which of `framework`, `cuda`, `cudnn`, `python` and `as_of` nobody asked for."""
    obstacle: str | None
    """Why it won't lock as it is."""
    compiled: tuple[Dependency, ...]
    """The releases that it would compile, and that have wheels for other Pythons."""


def infer(
    path: Path, given: Question, as_of: date | None, folder: Path, fetcher: Fetcher | None
) -> InferredStack:
    """`given` holds the user's options; its framework may be empty. The stack is for `folder`."""
    draft = _draft(path, given, as_of, folder, fetcher, ())
    if not draft.compiled or "python" not in draft.guessed:
        return draft
    # Only the dry run shows what the list brings along, and it needs a Python first.
    other = _draft(path, given, as_of, folder, fetcher, draft.compiled)
    is_better = len(other.compiled) < len(draft.compiled) and not other.obstacle
    return other if is_better and len(other.left_out) <= len(draft.left_out) else draft


def stack_name(path: Path) -> str:
    """After the repository's folder, which may be yet to be cloned. It may be empty."""
    root = Checkout(path, FILE_NAMES).root if os.path.exists(path) else path
    return re.sub(r"[^\w.-]+", "-", root.name).strip(".-")


def _draft(
    path: Path,
    given: Question,
    as_of: date | None,
    folder: Path,
    fetcher: Fetcher | None,
    wheels: Sequence[Dependency],
) -> InferredStack:
    repository = Checkout(path, FILE_NAMES)
    found = discover(repository)
    listing, remarks = found.main, found.main.remarks
    project = _read_code(repository)
    own_names = (read_package(repository.root).name or "", repository.root.name)
    add_from_readme(found, project, set(map(canonicalize_name, own_names)))
    add_extensions(repository, project, listing)
    if given.python:
        given = replace(given, python=parse_version(given.python, "Python"))
    try:
        wanted = _wanted(given, found, project)
    except InputError as error:  # what it lacks may lie beyond a limit
        error.fix = "\n".join(filter(None, (error.fix, *map(printable, repository.limits)))) or None
        raise
    looked_up = (one.name for one in (*listing.packages, *wheels) if _is_looked_up(one))
    index = ReleaseFiles(fetcher, looked_up, remarks)
    names = LostNames(project, index)
    day = as_of or _date(repository, listing, wanted, index)
    asked = replace(given, framework=str(wanted.request))
    build, cuda = pick_build(asked, wanted, day, found, names)
    question = settle(asked, build, cuda, found, project, index, wheels)
    refuse_unfit(question, names)
    choice = choose(question)
    _remark_on_framework(choice, listing)
    _remark_on_names(build, day, found, project, names)
    if day and not as_of:
        day = in_period(day, build, listing, index)

    holders = DatedIndex(index.fetcher, python=choice.python, as_of=day) if index.fetcher else None
    add_imported(found, project, choice.framework, holders)
    if given.base == "packages":
        prefer_releases(listing)
    devel = use_nvcc(repository, project, listing, question)
    devel = devel or any("set `devel: true`" in note for note in choice.notes)
    keys: dict[str, object] = {"code": project.files and _relative(repository.root, folder)}
    packages, compiled = _packages(listing, question, day, index)
    keys |= {"devel": devel, **packages}
    keys["source"] = {one.name: source_entry(one, folder) for one in listing.sources}
    read = ", ".join(map(repository.name_of, listing.files)) or "its code"
    return InferredStack(
        name=stack_name(path),
        title=f"From {repository.root.name}: {read}",
        question=replace(question, cuda=choice.cuda),
        as_of=day,
        keys=keys,
        guesses=tuple(dict.fromkeys(map(printable, remarks.guesses))),
        left_out=tuple(remarks.omissions()),
        notes=tuple(dict.fromkeys(map(printable, (*repository.limits, *remarks.notes)))),
        guessed=_guessed(given, as_of, wanted, choice, listing),
        obstacle=remarks.obstacle and printable(remarks.obstacle),
        compiled=tuple(compiled),
    )


def _read_code(repository: Checkout) -> Project:
    project = read_project(repository.root, exclude=() if repository.has_tree else ("*",))
    repository.limits += project.limits
    return project


def _date(
    repository: Checkout, listing: Listing, wanted: Wanted, index: ReleaseFiles
) -> date | None:
    evidence = [*listing.packages, *filter(None, [wanted.package])]
    if dated := date_of(repository, listing, evidence, index):
        listing.remarks.guesses.append(f"Chose the date {dated[0]}, {dated[1]}.")
    elif not wanted.request.pinned:
        listing.remarks.notes.append("Nothing dates the repository. If it is old, give --as-of.")
    return dated and dated[0]


def _guessed(
    given: Question, as_of: date | None, wanted: Wanted, choice: Choice, listing: Listing
) -> frozenset[str]:
    is_pinned = allowed_by_list(choice.framework, listing) == f"=={choice.version}"
    asked = {
        "framework": is_pinned or wanted.is_users,
        "cuda": given.cuda or (is_pinned and any(c.value == choice.cuda for c in listing.cuda)),
        "cudnn": given.cudnn,
        "python": given.python or any(c.value == f"=={choice.python}.*" for c in listing.python),
        "as_of": as_of,
    }
    return frozenset(name for name, value in asked.items() if not value)


def source_entry(source: SourceEntry, folder: Path) -> dict[str, object]:
    """`folder` is where the stack will be."""
    entry = {
        "git": source.git,
        "ref": source.ref,
        "archive": source.archive,
        "sdist": source.sdist,
        "path": source.path and _relative(source.path, folder),
        "subdirectory": source.subdirectory,
        "no_deps": source.no_deps,
    }
    return {key: value for key, value in entry.items() if value}


def _relative(path: Path, folder: Path) -> str:
    try:
        return Path(os.path.relpath(path, folder.resolve())).as_posix()
    except ValueError:  # another drive
        return path.as_posix()


def _wanted(given: Question, found: Listings, project: Project) -> Wanted:
    request = parse_framework(given.framework) if given.framework else None
    if request and (request.specifier or request.variant):
        candidates(request)  # the user's own mistake is refused, where a repository's is mended
        return Wanted(request, None, is_users=True)
    stated = (re.fullmatch(r"==([23]\.[0-9]+)\.\*", clue.value) for clue in found.main.python)
    python = given.python or next((match[1] for match in stated if match), None)
    name = request.name if request else pick_framework(found, project)
    return pick_releases(name, found, project, minor(python) if python and "." in python else None)


def _is_looked_up(package: Dependency) -> bool:
    return not package.url and not framework_of(package.name)


def _remark_on_names(
    build: Build, day: date | None, found: Listings, project: Project, names: LostNames
) -> None:
    """What the code loses, where the stack has another release than the authors had."""
    # Asking again must not say each guess twice.
    aside = replace(found, main=replace(found.main, remarks=Remarks()))
    request = pick_releases(build.framework, aside, project, None).request
    known = builds(build.framework)
    allowed = [one for one in known if matches(one.version, request.specifier)]
    # An open range does not make a release that came out after their last work the authors'.
    possible = [one.version for one in allowed if not day or one.date <= str(day)]
    possible = possible or [one.version for one in allowed]
    if build.version in possible:
        return
    found.main.remarks.pins_in_doubt = True
    theirs = possible[0] if possible else known[-1].version
    if lost := names.lost(build.framework, theirs, build.version):
        found.main.remarks.notes.append(f"The code uses names that {build} lacks: {places(lost)}.")


def _remark_on_framework(choice: Choice, listing: Listing) -> None:
    remarks, release = listing.remarks, f"{frameworks()[choice.framework].title} {choice.version}"
    for package in listing.packages:
        if not (request := framework_of(package.name)) or request.name != choice.framework:
            continue
        if package.conda:
            remarks.notes.append(
                f"conda's {package.conda} ({package.line}) becomes the official wheel of {release} "
                f"for CUDA {choice.cuda}. That is another build, with its own compiler, BLAS and "
                "cuDNN, so results may differ in the last digits."
            )
        elif (
            package.name
            not in (choice.distribution, *frameworks()[choice.framework].internal_packages)
            or "cpu" in package.specifier
        ):
            remarks.guesses.append(
                f"Using {choice.distribution}, the GPU build of {package.quoted}."
            )
        if package.pinned and not agree(package.pinned, choice.version):
            remarks.leave(package.line, f"the stack has {release}")


def _packages(
    listing: Listing, question: Question, as_of: date | None, index: ReleaseFiles
) -> tuple[dict[str, object], list[Dependency]]:
    """The stack's keys, and the `compiled` of its draft."""
    choice = choose(question)
    listing.indexes = _valid(listing.indexes, values.url, listing)
    channels = [
        replace(one, value=listing.public(one.value, one.line))
        for one in listing.channels
        if not _is_usual_channel(one.value)
    ]
    channels = _valid(channels, values.channel, listing)
    packages = [
        package
        for package in corrected(listing, choice)
        if _valid([Clue(package.requirement, package.line)], values.requirement, listing)
    ]
    conda: list[str] = []
    compiled: list[Dependency] = []
    installed = {package.name for package in packages}
    if index.fetcher and packages:
        day = as_of or choice.newest_until or datetime.now(UTC).date()
        trial = DryRun(index.fetcher, listing, choice, day)
        try:
            trial.run(packages, other_channels=bool(channels))
            for package in trial.with_kernels():
                del trial.pip[package.name]
                if lack := lacks_nvcc(question):
                    listing.remarks.leave(package.line, f"it can't be compiled, since {lack}")
                else:
                    listing.sources.append(
                        SourceEntry(package.name, package.line, sdist=package.pinned)
                    )
                    listing.remarks.guesses.append(
                        f"Put {package.quoted} under `source`: it has CUDA code and no wheel."
                    )
            packages, conda = list(trial.pip.values()), trial.conda
            installed = {*trial.pip, *trial.installed}
            compiled = trial.with_wheels_for_others()
        except NetworkError as error:
            index.fetcher.reporter.notice(error.message)
            listing.remarks.notes.append("The index failed, so the packages are unchecked.")
    for channel in () if conda else channels:
        listing.remarks.leave(replace(channel.line, text=channel.value), "no package needs it")
    listing.apt += in_debian(index.fetcher, listing.unknown_apt, listing.remarks)
    if listing.remarks.pins_in_doubt and any(one.pinned and not one.guessed for one in packages):
        packages = [replace(one, guessed=True) for one in packages]
        listing.remarks.notes.append(
            "The repository's pins now stand beside other versions than its authors had. So they "
            "are marked as guesses, and `build --fix` may move one that fails."
        )
    keys: dict[str, object] = {
        "pip": [
            Guess(one.requirement)
            if one.guessed and one.pinned and not one.url
            else one.requirement
            for one in packages
        ],
        "conda": conda,
        "apt": _unique([*(one.value for one in listing.apt), *_libraries(installed, listing)]),
        "indexes": _unique(one.value for one in listing.indexes),
        "channels": _unique(one.value for one in channels) if conda else [],
        "env": _variables(listing),
    }
    return keys, compiled


def _is_usual_channel(channel: str) -> bool:
    """A lab's own server may have a `main` too."""
    if "://" in channel and not is_public_mirror(channel):
        return False
    names = (channel, channel.rstrip("/").rpartition("/")[2])
    return any(map(_USUAL_CHANNELS.fullmatch, names))


def _libraries(installed: set[str], listing: Listing) -> list[str]:
    libraries: list[str] = []
    for row in table("system-libraries"):
        if needing := sorted(installed.intersection(items(row["packages"]))):
            libraries += items(row["apt"])
            names = ", ".join(items(row["apt"]))
            listing.remarks.guesses.append(f"Added {names} from apt, for {needing[0]}.")
    return libraries


def _variables(listing: Listing) -> dict[str, str]:
    kept = {}
    for name, value in listing.env.items():
        try:
            values.variable(name, value)
            kept[name] = value
        except InputError as error:
            reason = f"{error.message}. {error.fix}" if error.fix else error.message
            listing.remarks.leave(Line(listing.files[0].name, None, name), reason)
    return kept


def _valid(clues: Sequence[Clue], parse: Callable[[str], str], listing: Listing) -> list[Clue]:
    """Those that a stack may hold."""
    kept = []
    for clue in clues:
        try:
            kept.append(replace(clue, value=parse(clue.value)))
        except InputError as error:
            listing.remarks.leave(clue.line, error.message)
    return kept


def _unique(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(texts))
