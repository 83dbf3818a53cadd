"""Whether a lock still serves its stack: made for it as it is now, and with nothing lost."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from urllib.parse import unquote

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, canonicalize_version

from stackbuild.distributions.declared import parse_declared, read_cached
from stackbuild.distributions.file_names import parse_file_name
from stackbuild.distributions.interpreter import Interpreter
from stackbuild.errors import StaleLockError
from stackbuild.facts.builds import distributions
from stackbuild.facts.frameworks import frameworks
from stackbuild.host.cache import Cache
from stackbuild.host.text import abridged
from stackbuild.lock.downloads import Download, unnamed_downloads
from stackbuild.lock.model import LAYERS, Artifact, Lock, read_lock
from stackbuild.lock.packages import lost_packages
from stackbuild.stack.load import StackFile
from stackbuild.stack.model import Stack

_IN_THE_IMAGE = [layer for layer in LAYERS if layer != "tools" and "compiler" not in layer]
_PYTHON_KINDS = ("wheel", "sdist", "conda")
# The images that each kind of base has ever stood for. This may grow, and may never shrink.
_IMAGES = {
    "packages": "",
    "nvidia": r"docker\.io/nvidia/cuda:[\w.-]+",
    "legacy": r"docker\.io/library/ubuntu:[\w.-]+",
}


def is_current(stack: Stack, lock: Lock) -> bool:
    """As far as the lock itself shows."""
    return lock.stack == stack.checksum() and not lost(stack, lock)


def perhaps_added(stack: Stack, lock: Lock, cache: Cache) -> list[Download]:
    """The downloads that the stack does not name, but for a link that the cache shows one of the
    lock's packages to declare."""
    if not (unnamed := unnamed_downloads(stack, lock)):
        return []
    cached = filter(None, (read_cached(cache, pin.sha256) for pin in lock.pin_names()))
    needs = filter(None, (parse_declared(text) for one in cached for text in one.requires))
    links = {need.url.partition("#")[0] for need in needs if need.url}
    return [one for one in unnamed if not (one.may_be_implied and one.place in links)]


def lost(stack: Stack, lock: Lock) -> list[str]:
    """What the lock itself shows to be missing from it."""
    missing = lost_base(stack, lock)
    builds = _names_of(lock.target.framework)
    # The facts may since have dropped the name of its build, and so the version counts too.
    versions = {one.version.partition("+")[0] for one in lock.layer("framework", *_PYTHON_KINDS)}
    if builds and not builds & _python_names(lock) and lock.target.version not in versions:
        missing.append(lock.target.framework)
    asked = [re.split(r"[ =<>!~]", spec)[0] for spec in stack.conda]
    if lock.layer("python"):
        asked += ("python", "pip")
    missing += (name for name in asked if name not in _names(lock, "conda"))
    if not stack.conda:
        missing += _absent_requests(stack, lock)
    if lock.reasons.get("apt") and lock.base.kind == "packages":
        met = {text for one in lock.reasons["apt"].values() for _, text in one.needed_by}
        met |= _names(lock, "deb")
        missing += (text for text in stack.apt if met.isdisjoint((text, text.partition("=")[0])))
    named = builds if lock.target.framework in missing else ()
    missing += (name for name in lost_packages(lock) if name not in named)
    # No empty layer is ever written.
    empty = [f"its `{layer}` layer" for layer, held in lock.layers.items() if not held]
    edited = [f"the version of {pin.file_name}" for pin in edited_versions(lock)]
    return list(dict.fromkeys(missing)) or empty or list(lost_steps(lock)) or edited


def edited_versions(lock: Lock) -> dict[Artifact, str]:
    """The pins that give another version than their file's name does, each with the file's. The
    file is what gets installed, and the version is what `why`, `check` and the SBOM report."""
    pins = (pin for layer in lock.layers.values() for pin in layer)
    return {pin: version for pin in pins if (version := _other_version(pin))}


def _other_version(pin: Artifact) -> str | None:
    """None too for a file whose name is not of the usual form."""
    file = unquote(pin.file_name)
    if pin.kind == "deb":  # whose name has no epoch
        epoch, colon, version = pin.version.rpartition(":")
        found = re.fullmatch(r"[^_]+_(?:\d+:)?(\d[^_]*)_(amd64|all)\.deb", file)
        return epoch + colon + found[1] if found and found[1] != version else None
    if pin.kind == "conda":
        found = re.fullmatch(r"-([^-]+)-[^-]+\.(conda|tar\.bz2)", file.removeprefix(pin.name))
        return found[1] if found and found[1] != pin.version else None
    if pin.kind in ("wheel", "sdist") and (parsed := parse_file_name(file)):
        is_same = canonicalize_version(parsed.version) == canonicalize_version(pin.version)
        return None if is_same or parsed.project != pin.name else str(parsed.version)
    return None


def lost_base(stack: Stack, lock: Lock) -> list[str]:
    """A lock pins the base that the stack asks for, and can't put another in its place."""
    kind, image = lock.base.kind, lock.base.image or ""
    if kind == "image":
        is_asked = image == stack.base
    else:
        is_asked = stack.base in (None, kind) and bool(re.fullmatch(_IMAGES[kind], image))
    return [] if is_asked else [f"the stack's base, and has {image or kind} in its place"]


@lru_cache(32)
def lost_steps(lock: Lock) -> tuple[str, ...]:
    """Where the pins and the recipe disagree, as they may after a merge or an edit by hand."""
    if not lock.recipe:
        return ()
    names = lock.pin_names()
    files = (file for step in lock.recipe.steps for file in step.all_files().values())
    used = {file.pin for file in files if file.pin} | {*lock.recipe.layers}
    unused = (pin for layer in _IN_THE_IMAGE for pin in lock.layer(layer) if names[pin] not in used)
    return tuple(sorted(used - {*names.values()}) or (f"the step for {pin.name}" for pin in unused))


def lost_sources(stack: Stack, lock: Lock) -> list[str]:
    return sorted(stack.source.keys() - {one.name for one in lock.sources})


def perhaps_lost(stack: Stack, lock: Lock, cache: Cache) -> list[str]:
    """What is missing unless it is there under another name, which only resolving can tell.

    Conda has its own names for some Python packages, and one apt package can provide another. If
    the lock has no reasons, what its packages need is known only of those in the cache."""
    if lock.reasons.get("pip"):
        return []  # they name every package, and `lost` reads them
    missing = [*_absent_requests(stack, lock), *_absent_dependencies(lock, cache)]
    if lock.base.kind == "packages":  # any other base has packages that are not in the lock
        asked = (package.partition("=")[0] for package in stack.apt)
        missing += (name for name in asked if name not in _names(lock, "deb"))
    return list(dict.fromkeys(missing))


def gained(before: Lock, after: Lock) -> list[str]:
    def names(lock: Lock) -> set[str]:
        return {one.name for layer in _IN_THE_IMAGE for one in lock.layer(layer)}

    return sorted(names(after) - names(before))


def _absent_requests(stack: Stack, lock: Lock) -> Iterator[str]:
    python, present = _interpreter(lock), _python_names(lock)
    for requirement in map(Requirement, stack.pip):
        if python.applies(requirement.marker) and not _is_among(requirement, present):
            yield requirement.name


def _absent_dependencies(lock: Lock, cache: Cache) -> Iterator[str]:
    python, present = _interpreter(lock), _python_names(lock)
    for package in _packages(lock, "wheel", "sdist"):
        declared = read_cached(cache, package.sha256)
        for needed in map(parse_declared, declared.requires if declared else ()):
            if needed and python.needs(needed) and not _is_among(needed, present):
                yield canonicalize_name(needed.name)


def _is_among(requirement: Requirement, present: set[str]) -> bool:
    """One build of a framework stands for its others."""
    name = canonicalize_name(requirement.name)
    families = map(_names_of, frameworks())
    return name in present or any(name in names and names & present for names in families)


def _names_of(framework: str) -> set[str]:
    if framework not in frameworks():
        return set()
    names = (*frameworks()[framework].aliases, *distributions(framework))
    return {canonicalize_name(name) for name in names}


def _python_names(lock: Lock) -> set[str]:
    names = _names(lock, *_PYTHON_KINDS) | {one.name for one in lock.sources}
    # A build for a CUDA that is newer than the facts, such as cupy-cuda14x, is still CuPy.
    names |= {re.sub(r"-cu(da)?\d+x?$", "", name) for name in names}
    return {canonicalize_name(name) for name in names}


def _names(lock: Lock, *kinds: str) -> set[str]:
    return {package.name for package in _packages(lock, *kinds)}


def _packages(lock: Lock, *kinds: str) -> list[Artifact]:
    return [package for layer in _IN_THE_IMAGE for package in lock.layer(layer, *kinds)]


def _interpreter(lock: Lock) -> Interpreter:
    """Markers ask about neither glibc nor pip."""
    return Interpreter(lock.target.python, glibc="", pip="")


def current_lock(file: StackFile) -> Lock | None:
    """None if there is none; an error if it is stale, or has lost what the stack asks for."""
    if not (path := file.lock_path):
        return None
    found = read_lock(path)
    if found.stack != file.stack.checksum():
        message = f"the lock is stale: {file.name} has changed since it was locked"
        raise StaleLockError(message, where=str(path), fix=lock_advice(file))
    if missing := lost(file.stack, found):
        raise incomplete(file, missing)
    return found


def usable_lock(file: StackFile) -> Lock | None:
    """The lock if there is one and it was made for the stack as it is now."""
    found = read_lock(path) if (path := file.lock_path) else None
    return found if found and found.stack == file.stack.checksum() else None


def incomplete(file: StackFile, missing: Sequence[str]) -> StaleLockError:
    message = f"the lock is incomplete: it has lost {', '.join(missing)}"
    return StaleLockError(message, where=str(file.lock_path), fix=lock_advice(file))


def unasked(file: StackFile, downloads: Sequence[Download]) -> StaleLockError:
    listed = abridged(list(map(str, downloads)), 3)
    message = f"the lock adds a download that {file.name} does not ask for: {listed}"
    fix = f"{lock_advice(file)} If that place is your site's mirror, name it in stackbuild.toml."
    return StaleLockError(message, where=str(file.lock_path), fix=fix)


def lock_advice(file: StackFile) -> str:
    return f"Run `stackbuild lock {file.arguments}`."
