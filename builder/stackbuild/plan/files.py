"""The files that a step installs from, and the step that runs the scripts among them."""

import posixpath
from collections.abc import Iterable, Sequence
from functools import cache

from stackbuild.host import shipped
from stackbuild.host.text import abridged
from stackbuild.lock.model import Artifact, Lock
from stackbuild.lock.recipe import RecipeStep, StepFile

PYTHON_PREFIX = "/opt/conda"
_MOST_NAMED = 6
_ORDER = (  # in which a step runs the scripts that it has
    *("apt", "dpkg", "conda", "cuda", "legacy", "toolchain", "sdists", "compile"),
    *("unpacked", "pip", "built", "cuda-wheels", "link-wheels", "triton", "record"),
)

Files = dict[str, Artifact | StepFile]  # by their paths in the step's folder


def make_step(name: str, summary: str, files: Files, lock: Lock) -> RecipeStep:
    pins, others = [], {}
    names = lock.pin_names()
    for path, file in sorted((files | scripts("layer.sh")).items()):
        if isinstance(file, StepFile):
            others[path] = file
        elif names[file] == posixpath.basename(path):
            pins.append(path)
        else:
            others[path] = StepFile(pin=names[file])
    run = command(action for action in _ORDER if f"{action}.sh" in files)
    return RecipeStep(name=name, summary=summary, run=run, pins=tuple(pins), files=others)


def command(actions: Iterable[str]) -> tuple[str, ...]:
    return ("/bin/sh", "/.inputs/layer.sh", *actions)


def deb_files(packages: Sequence[Artifact], lock: Lock) -> Files:
    # apt 1.0 can't install from files.
    script = "dpkg.sh" if lock.base.distribution == "ubuntu 14.04" else "apt.sh"
    return scripts(script) | placed("debs", packages) if packages else {}


def conda_files(packages: Sequence[Artifact], prefix: str, lock: Lock) -> Files:
    """micromamba is slow with bzip2, which would take a fifth of a build. It knows an archive by
    its content, so it is given those as plain tar under the same name."""
    if not packages:
        return {}
    files = scripts("conda.sh", "bytecode.py" if prefix == PYTHON_PREFIX else "cuda.sh")
    names, urls = lock.pin_names(), []
    for package in sorted(packages, key=lambda package: (package.depth, package.name)):
        path, is_slow = f"conda/{package.file_name}", package.file.endswith(".bz2")
        files[path] = StepFile(pin=names[package], plain=True) if is_slow else package
        urls.append(f"file:///.inputs/{path}" + ("" if is_slow else f"#{package.sha256}"))
    files |= program("micromamba", "bin/micromamba", lock)
    return files | {"conda.txt": lines("@EXPLICIT", *urls), "prefix.txt": lines(prefix)}


def program(package: str, member: str, lock: Lock) -> Files:
    """One program out of one of the lock's tools. Empty if the lock has no such tool."""
    return {
        posixpath.basename(member): StepFile(pin=lock.pin_names()[tool], member=member)
        for tool in lock.layer("tools")
        if tool.name == package
    }


def sdist_files(packages: Sequence[Artifact], compiler: Sequence[Artifact], lock: Lock) -> Files:
    files: Files = {}
    for number, sdist in enumerate(dict.fromkeys(_build_order(packages))):
        folder = f"sdists/{number:03}-{sdist.name}"
        files |= placed(f"{folder}/source", [sdist])
        files |= placed("wheels", [tool for tool in sdist.tools if tool.kind == "wheel"])
        files[f"{folder}/tools.txt"] = lines(*(f"{t.name}=={t.version}" for t in sdist.tools))
    return files | scripts("sdists.sh") | deb_files(compiler, lock) if files else {}


def _build_order(packages: Sequence[Artifact]) -> Iterable[Artifact]:
    for package in packages:
        if package.kind == "sdist":
            yield from _build_order(package.tools)
            yield package


def named(packages: Sequence[Artifact]) -> str:
    return abridged([package.name for package in packages], _MOST_NAMED)


def placed(folder: str, packages: Sequence[Artifact]) -> Files:
    return {f"{folder}/{package.file_name}": package for package in packages}


def lines(*lines: str) -> StepFile:
    return StepFile(lines=lines)


def scripts(*names: str) -> Files:
    return {posixpath.basename(name): StepFile(script=name) for name in names}


def scripts_of(steps: Iterable[RecipeStep]) -> dict[str, tuple[str, ...]]:
    """The lines of each shipped script that these steps name."""
    names = {file.script for step in steps for file in step.files.values() if file.script}
    return {name: _script(name) for name in sorted(names)}


@cache
def _script(name: str) -> tuple[str, ...]:
    text = (shipped.TEMPLATES / "scripts" / name).read_text("utf-8")
    return tuple(text.removesuffix("\n").split("\n"))
