"""Pinning the files of each package that a stack compiles."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from stackbuild.check import Choice
from stackbuild.distributions.declared import Native
from stackbuild.distributions.file_names import url_file_name
from stackbuild.errors import IncompatibleError, InputError
from stackbuild.facts.recipes import recipe_values
from stackbuild.facts.versions import minor
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.lock.model import Artifact, Compilation, Lock, Tree
from stackbuild.resolve.pypi.indexes import Indexes
from stackbuild.resolve.source.contents import SourceContents, read_contents
from stackbuild.stack.model import Stack
from stackbuild.stack.source import PLACES, Source, is_local


@dataclass(frozen=True)
class Pinned:
    """A package's files, before anything is known of its tools."""

    source: Source
    contents: SourceContents
    lock: Compilation
    previous: Compilation | None

    @property
    def native(self) -> Native:
        return self.contents.declared.native or Native()

    @property
    def needs_nvcc(self) -> bool:
        guess = self.lock.is_framework or self.contents.uses_cuda
        return guess if self.source.cuda is None else self.source.cuda


def as_it_asks(one: Pinned) -> Pinned:
    """With the switches and programs that its setup.py asks for. A framework has its recipe."""
    if one.lock.is_framework:
        return one
    native, lock = one.native, one.lock
    if one.needs_nvcc:
        asked = {"switches": native.switches, "options": native.options}
        lock = lock.model_copy(update=asked | {"kernels": native.cuda == "kernels"})
    source = one.source.model_copy(update={"apt": (*one.source.apt, *native.programs)})
    return replace(one, lock=lock, source=source)


def pin_sources(
    stack: Stack,
    choice: Choice,
    previous: Lock | None,
    fetcher: Fetcher,
    moving: Collection[str] = (),
) -> tuple[Choice, list[Pinned]]:
    """The choice comes back with the version that the framework's own source states. A package in
    `moving` follows its branch."""
    earlier = {one.name: one for one in previous.sources} if previous else {}
    pinned = []
    for name, source in sorted(stack.sources().items()):
        fetcher.reporter.step(f"  Reading the source of {name}")
        pinned.append(
            one := _pin(name, source, stack, choice, earlier.get(name), fetcher, name in moving)
        )
        if one.lock.is_framework:
            if minor(one.lock.version) != minor(choice.version):
                raise IncompatibleError(
                    f"the source of {name} is version {one.lock.version}, not {choice.version}",
                    fix=f"Write `framework: {name}=={one.lock.version}`, or change its `ref`.",
                )
            choice = replace(choice, version=one.lock.version)
    return choice, pinned


def _pin(
    name: str,
    source: Source,
    stack: Stack,
    choice: Choice,
    previous: Compilation | None,
    fetcher: Fetcher,
    moves: bool,
) -> Pinned:
    is_framework, release = name == stack.package, (choice.framework, choice.version)
    if not any(getattr(source, place) for place in PLACES):
        git, _, ref = recipe_values("git", *release)[0].rpartition("@")
        source = source.model_copy(update={"git": git, "ref": source.ref or ref})
    archive = _archive(name, source, stack, previous.archive if previous else None, fetcher, moves)
    contents = read_contents(fetcher.fetch(archive), name, source.subdirectory)
    recipe = recipe_values("recipe", *release)[0] if is_framework else "pip"
    if recipe != "tensorflow" and not contents.is_package and not source.patches:
        fix = "Name the folder that has one as `subdirectory`, or add one with a patch."
        raise InputError(f"the source of {name} has no setup.py or pyproject.toml", fix=fix)
    stated = source.version or source.sdist or contents.version
    version = stated or (choice.version if is_framework else "0")
    patches = (
        pin_file(patch, f"{n:02}.patch", "file", fetcher) for n, patch in enumerate(source.patches)
    )
    lock = Compilation.model_validate(
        {"name": name, "version": version, "recipe": recipe, "is_framework": is_framework}
        | {"archive": archive, "patches": tuple(patches), "network": source.network}
    )
    one = as_it_asks(Pinned(source, contents, lock, previous))
    if one.native.is_incomplete and source.sdist and not (source.patches or source.cuda is False):
        raise IncompatibleError(
            f"the sdist of {name} {version} lacks {one.native.lacking}, which it compiles",
            fix="Use a later `sdist`, or take it from its repository with `git` and `ref`.",
        )
    return one


def _archive(
    name: str,
    source: Source,
    stack: Stack,
    previous: Artifact | None,
    fetcher: Fetcher,
    moves: bool,
) -> Artifact:
    if source.sdist:
        return _sdist(name, source.sdist, stack.indexes, fetcher)
    if source.archive:
        if previous and (previous.source, previous.file) == ("url", source.archive):
            return previous
        return pin_file(source.archive, f"{name}.archive", "source", fetcher)
    origin, commit, ref = source.git or source.path, None, source.ref or "HEAD"
    assert origin
    written = None if is_local(origin) else origin
    if source.git:
        day = None if source.ref else stack.as_of
        ref = f"HEAD@{day}" if day else ref
        # So that a change to another repository here is seen, though not where either lies.
        written = written or f"./{Path(origin).name}"
        kept = previous.tree if previous else None
        unmoved = kept and (kept.origin, kept.ref) == (written, ref) and kept.commit
        held = fetcher.repository(origin)
        if moves:
            commit = held.commit(source.ref or "HEAD")
        elif day and not unmoved:
            commit = held.commit_as_of(day)
        else:
            commit = held.commit(unmoved or ref)
    tree = Tree(origin=origin, commit=commit, exclude=source.exclude)
    sha256, submodules = fetcher.make_tar(tree)
    pinned = {"origin": written, "ref": ref if commit else None, "submodules": submodules}
    return Artifact(
        name=name,
        version=commit[:12] if commit else "0",
        kind="source",
        source="git" if commit else "folder",
        file=f"{name}.tar",
        sha256=sha256,
        size=fetcher.store.path(sha256).stat().st_size,
        tree=tree.model_copy(update=pinned),
    )


def pin_file(place: str, local_name: str, kind: str, fetcher: Fetcher) -> Artifact:
    """A file at a path or a URL. A local one is known by `local_name`, not by where it lies."""
    local = is_local(place)
    address, _, fragment = (Path(place).as_uri() if local else place).partition("#")
    name = local_name if local else url_file_name(address)
    if not re.fullmatch(r"\w[\w.+~-]*", name, re.ASCII):
        raise InputError(f"{place} does not end in a file's name")
    expected = re.search(r"sha256=([0-9a-f]{64})", fragment)
    url = fetcher.mirrors.url(address)
    sha256 = fetcher.store.download(url, name, expected[1] if expected else None, None)
    return Artifact.model_validate(
        {"name": local_name, "version": "0", "kind": kind, "sha256": sha256}
        | {"source": "folder" if local else "url", "file": name if local else address}
        | {"size": fetcher.store.path(sha256).stat().st_size}
    )


def _sdist(name: str, version: str, indexes: tuple[str, ...], fetcher: Fetcher) -> Artifact:
    offered = {
        parsed.version: file
        for file, parsed in reversed(Indexes(fetcher.pages, indexes).offers(name))
        if not parsed.tags
    }
    if not (file := offered.get(Version(version))):
        newest = ", ".join(map(str, sorted(offered)[-5:]))
        fix = f"The newest are {newest}." if offered else "Use `git` or `archive`."
        raise IncompatibleError(f"the index has no sdist of {name} {version}", fix=fix)
    sha256 = fetcher.store.download(
        fetcher.mirrors.url(file.url), file.name, file.sha256, file.size
    )
    where = {"source": file.source, "file": file.name, "sha256": sha256, "size": file.size}
    return Artifact.model_validate({"name": name, "version": version, "kind": "sdist"} | where)
