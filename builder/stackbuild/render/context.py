"""A recipe written out as a folder that an engine can build with no network."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from stackbuild.atomic import write_atomically
from stackbuild.errors import InputError
from stackbuild.fetch.archives import conda_member, deb_member
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.lockfile import Artifact
from stackbuild.render.inputs import Content, Step, Tool
from stackbuild.render.recipe import Recipe

MARKER = ".stackbuild-context"
_STEP_FOLDER = re.compile(r"[a-z-]+-[0-9a-f]{16}")


def write_context(recipe: Recipe, folder: Path, fetcher: Fetcher, *, link: bool) -> None:
    """With `link`, packages are hard links into the store, so nobody may edit them."""
    _refuse_foreign(folder)
    fetcher.fetch_all(packages_of(recipe.steps))
    start_context(recipe, folder)
    add_steps(recipe.steps, folder, fetcher, link=link)


def start_context(recipe: Recipe, folder: Path) -> None:
    """The Dockerfile, with the folder of no step."""
    _refuse_foreign(folder)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / MARKER).touch()
    for earlier in folder.iterdir():
        if _STEP_FOLDER.fullmatch(earlier.name):
            shutil.rmtree(earlier)
    write_atomically(folder / "Dockerfile", recipe.dockerfile.encode())


def add_steps(steps: Iterable[Step], folder: Path, fetcher: Fetcher, *, link: bool) -> None:
    for step in steps:
        if (folder / step.folder).exists():
            continue
        for name, content in step.files.items():
            path = folder / step.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            _place(content, path, fetcher, link)
        # Engines put modes in their cache keys, and installers drop to users of their own.
        for inner, _, _ in os.walk(folder / step.folder):
            os.chmod(inner, 0o755)


def packages_of(steps: Iterable[Step]) -> Iterator[Artifact]:
    for step in steps:
        for content in step.files.values():
            if not isinstance(content, bytes):
                yield content.package if isinstance(content, Tool) else content


def _refuse_foreign(folder: Path) -> None:
    is_foreign = folder.exists() and not (folder / MARKER).exists()
    if is_foreign and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not empty", fix="Give a new or an empty folder.")


def _place(content: Content, path: Path, fetcher: Fetcher, link: bool) -> None:
    if isinstance(content, bytes):
        path.write_bytes(content)
    else:
        source = (
            _unpacked(content, fetcher) if isinstance(content, Tool) else fetcher.fetch(content)
        )
        try:
            os.link(source, path) if link else shutil.copyfile(source, path)
        except OSError:  # a file system without hard links
            shutil.copyfile(source, path)
    path.chmod(0o755 if isinstance(content, Tool) else 0o644)


def _unpacked(tool: Tool, fetcher: Fetcher) -> Path:
    path = fetcher.home / "tools" / tool.package.sha256
    if not path.exists():
        package = fetcher.fetch(tool.package)
        if tool.package.kind == "deb":
            write_atomically(path, deb_member(package, "data", tool.member))
        else:
            write_atomically(path, conda_member(package, tool.member))
    return path
