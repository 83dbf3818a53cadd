"""The stack's `code` in a container, as after `pip install -e .`.

Nothing is installed. The container gets the files that pip would have written: a path file, the
metadata and the commands. So the project's setup.py never runs, and its folder is left as it is.
"""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from importlib.resources import files
from pathlib import Path, PurePosixPath

from stackbuild.code.package import DESCRIPTIONS, Package, read_packages
from stackbuild.engine.interface import Container, Mount
from stackbuild.progress import Reporter

_ELSEWHERE = "/code"
_INSTALLED = "/opt/stackbuild-project"
PYTHON = "/opt/conda/bin/python"
_COMMAND = """\
#!{python}
import functools, importlib, sys
if __name__ == "__main__":
    sys.exit(functools.reduce(getattr, {names!a}, importlib.import_module({module!a}))())
"""
_SCRIPT = """\
#!{python}
import os, runpy
if __name__ == "__main__":
    runpy.run_path(getattr(os, "fsdecode", str)({path!r}), run_name="__main__")
"""


def with_project(
    container: Container, folder: Path, here: Path, site_packages: str, reporter: Reporter
) -> Container:
    """The container already has `here` as its working folder."""
    container, place = _mounted(container, folder, here, reporter)
    own, *inner = read_packages(folder)

    def inside(path: Path) -> bytes:
        return os.fsencode(place / path.relative_to(folder).as_posix())

    arguments = (
        _escaped(own.name or ""),
        [f"{_INSTALLED}/lib".encode(), *map(inside, own.roots)],
        [inside(root) for package in inner for root in package.roots],
        {name: inside(path) for name, path in own.renamed.items()},
    )
    start = f"import stackbuild_project; stackbuild_project.install{arguments!a}\n"
    script = files("stackbuild.run") / "scripts/stackbuild_project.py"
    added = {
        f"{site_packages}/stackbuild-project.pth": start.encode(),
        f"{site_packages}/stackbuild_project.py": script.read_bytes(),
        **{f"{_INSTALLED}/lib/{name}": text.encode() for name, text in _metadata(own)},
        **{f"{_INSTALLED}/bin/{name}": text for name, text in _commands(own).items()},
        **{f"{_INSTALLED}/bin/{path.name}": _script(path, inside(path)) for path in own.scripts},
    }
    # Bytecode would litter the project, and can hide an edit made within the same second.
    env = {"PATH": f"{_INSTALLED}/bin:{container.env['PATH']}", "PYTHONDONTWRITEBYTECODE": "1"}
    return replace(container, files={**container.files, **added}, env={**container.env, **env})


def _mounted(
    container: Container, folder: Path, here: Path, reporter: Reporter
) -> tuple[Container, PurePosixPath]:
    """With the project in view, and its path there."""
    for mount in container.mounts:
        if folder.is_relative_to(source := mount.source.resolve()):
            return container, PurePosixPath(mount.target, folder.relative_to(source).as_posix())
    workspace = container.workdir or "/"
    if here.is_relative_to(folder) and Mount(here, workspace) in container.mounts:
        # The whole project takes the place of the current folder, so that `../data` works too.
        if not any(os.path.exists(folder / name) for name in (".git", *DESCRIPTIONS)):
            reporter.notice(f"The stack's `code`, {folder}, is mounted at {workspace}.")
        mounts = [
            Mount(folder, workspace) if one.target == workspace else one for one in container.mounts
        ]
        workdir = f"{workspace}/{here.relative_to(folder).as_posix()}"
        return replace(container, mounts=tuple(mounts), workdir=workdir), PurePosixPath(workspace)
    taken = {mount.target for mount in container.mounts}
    target = f"{_INSTALLED}/code" if _ELSEWHERE in taken else _ELSEWHERE
    reporter.notice(f"The stack's `code`, {folder}, is mounted read-only at {target}.")
    mount = Mount(folder, target, read_only=True)
    return replace(container, mounts=(*container.mounts, mount)), PurePosixPath(target)


def _metadata(package: Package) -> Iterator[tuple[str, str]]:
    """Without requirements: the lock has settled those, and pkg_resources would hold to them."""
    if not package.name:
        return
    info = f"{_escaped(package.name)}-{package.version}.dist-info"
    yield (
        f"{info}/METADATA",
        f"Metadata-Version: 2.1\nName: {package.name}\nVersion: {package.version}\n",
    )
    yield f"{info}/entry_points.txt", "".join(map(_section, package.entry_points.items()))


def _section(item: tuple[str, Mapping[str, str]]) -> str:
    group, entries = item
    return f"[{group}]\n" + "".join(f"{name} = {target}\n" for name, target in entries.items())


def _commands(package: Package) -> dict[str, bytes]:
    found = {}
    for name, target in package.commands.items():
        module, _, function = target.partition(":")
        found[name] = _COMMAND.format(python=PYTHON, names=function.split("."), module=module)
    return {name: text.encode() for name, text in found.items()}


def _script(path: Path, inside: bytes) -> bytes:
    """As pip does, this puts the image's Python in the place of any that the script names."""
    first = b""
    with suppress(OSError), path.open("rb") as file:
        first = file.readline(200)
    if b"python" in first or path.suffix == ".py":
        return _SCRIPT.format(python=PYTHON, path=inside).encode()
    program = first[2:].split() if first.startswith(b"#!") else [b"sh"]
    return os.fsencode(f'#!/bin/sh\nexec {shlex.join(map(os.fsdecode, (*program, inside)))} "$@"\n')


def _escaped(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()
