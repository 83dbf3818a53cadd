"""A rendered lock written out as a folder that an engine can build with no network.

Its marker lists each file with its sha256, or during a change with both the old and the new.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from pydantic import TypeAdapter

from stackbuild.errors import InputError
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.fetch.members import bunzipped, conda_member, deb_member
from stackbuild.host.cache import sha256_of
from stackbuild.host.files import Output, write_atomically
from stackbuild.lock.model import Artifact
from stackbuild.render.conda_layer import conda_layer
from stackbuild.render.dockerfile import Rendered
from stackbuild.render.inputs import (
    Content,
    Installed,
    InstalledConda,
    InstalledWheel,
    PlainTar,
    Step,
    Tool,
)
from stackbuild.render.wheel_layer import WheelLayer

MARKER = ".stackbuild-context"


def write_context(
    rendered: Rendered, folder: Path, fetcher: Fetcher, *, link: bool = False, force: bool = False
) -> None:
    """Into a folder of the user's. With `link`, packages are hard links into the store, so nobody
    may edit them."""
    context = UserContext(folder, force)
    context.check()
    fetcher.fetch_all(packages_of(rendered.steps))
    hashes = {"Dockerfile": _sha256(rendered.dockerfile.encode(), fetcher)}
    contents = {
        f"{step.folder}/{name}": content
        for step in rendered.steps
        for name, content in step.files.items()
    }
    hashes |= {name: _sha256(content, fetcher) for name, content in contents.items()}
    with context.replacing(hashes):
        for name, content in contents.items():
            with Output(folder / name, force=True).staged() as partial:
                _place(content, partial, fetcher, link)
            (folder / name).chmod(_mode(content))
        for step in rendered.steps:
            _open_folders(folder / step.folder)
        Output(folder / "Dockerfile", force=True).write(rendered.dockerfile.encode())


def start_context(folder: Path, fetcher: Fetcher) -> None:
    """An empty one, in a folder of the cache's own."""
    fetcher.cache.remove(folder)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / MARKER).touch()


def write_dockerfile(text: str, folder: Path) -> None:
    write_atomically(folder / "Dockerfile", text.encode())


def add_step(step: Step, folder: Path, fetcher: Fetcher) -> None:
    if (folder / step.folder).exists():
        return
    for name, content in step.files.items():
        path = folder / step.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        _place(content, path, fetcher, link=True)
    _open_folders(folder / step.folder)


def packages_of(steps: Iterable[Step]) -> Iterator[Artifact]:
    for step in steps:
        for content in step.files.values():
            if not isinstance(content, bytes):
                yield content if isinstance(content, Artifact) else content.package


def layer_tar(installed: Installed, fetcher: Fetcher) -> tuple[Iterator[bytes], int | None]:
    """Uncompressed, and its size if that is known beforehand."""
    if isinstance(installed, InstalledConda):
        path, name = fetcher.fetch(installed.package), installed.package.file_name
        return conda_layer(path, name, installed.prefix, installed.epoch), None
    layer = _wheel_layer(installed, fetcher)
    return layer.plain(), layer.size


def _wheel_layer(wheel: InstalledWheel, fetcher: Fetcher) -> WheelLayer:
    package = wheel.package
    return WheelLayer(fetcher.fetch(package), package.file_name, wheel.scheme, wheel.epoch)


def _open_folders(folder: Path) -> None:
    """Engines put modes in their cache keys, and installers drop to users of their own."""
    for inner, _, _ in os.walk(folder):
        os.chmod(inner, 0o755)


def _mode(content: Content) -> int:
    return 0o755 if isinstance(content, Tool) else 0o644


def _sha256(content: Content, fetcher: Fetcher) -> str:
    if isinstance(content, bytes):
        return hashlib.sha256(content).hexdigest()
    return content.sha256 if isinstance(content, Artifact) else sha256_of(_file(content, fetcher))


def _place(content: Content, path: Path, fetcher: Fetcher, link: bool) -> None:
    if isinstance(content, bytes):
        path.write_bytes(content)
    else:
        source = _file(content, fetcher)
        try:
            os.link(source, path) if link else shutil.copyfile(source, path)
        except OSError:  # a file system without hard links
            shutil.copyfile(source, path)
    path.chmod(_mode(content))


def _file(content: Artifact | Tool | PlainTar | Installed, fetcher: Fetcher) -> Path:
    match content:
        case Artifact():
            return fetcher.fetch(content)
        case Tool():
            return _unpacked(content, fetcher)
        case PlainTar(package):
            return _kept(
                f"{package.sha256}.tar", lambda: bunzipped(fetcher.fetch(package)), fetcher
            )
        case InstalledWheel():
            name = f"{content.key}.tar.gz"
            return _kept(name, lambda: _wheel_layer(content, fetcher).gzipped(), fetcher)
        case InstalledConda():
            return _kept(f"{content.key}.tar", lambda: layer_tar(content, fetcher)[0], fetcher)


def _kept(name: str, make: Callable[[], Iterable[bytes]], fetcher: Fetcher) -> Path:
    """An engine takes a file with another date for a new one, and copies it again."""
    path = fetcher.cache.entry("layers", name)
    if not fetcher.cache.is_intact(path):
        with fetcher.cache.scratch() as scratch:
            with (scratch / "layer").open("wb") as file:
                file.writelines(make())
            (scratch / "layer").replace(path)
        fetcher.cache.seal(path)
    return path


def _unpacked(tool: Tool, fetcher: Fetcher) -> Path:
    # By the member too, or one lock could choose what another gets from the same package.
    name = hashlib.sha256(f"{tool.package.sha256} {tool.member}".encode()).hexdigest()
    path = fetcher.cache.entry("tools", name)
    if not fetcher.cache.is_intact(path):
        package = fetcher.fetch(tool.package)
        if tool.package.kind == "deb":
            content = deb_member(package, "data", tool.member)
        else:
            content = conda_member(package, tool.member)
        fetcher.cache.write_sealed(path, content)
    return path


class UserContext:
    def __init__(self, folder: Path, force: bool) -> None:
        self._folder, self._force = folder, force
        self._marker = Output(folder / MARKER, force=True)

    def check(self) -> None:
        """What can be known before the lock is rendered."""
        folder = self._folder
        self._marker.check()
        is_foreign = folder.is_dir() and any(folder.iterdir()) and not self._marker.path.exists()
        if is_foreign and not self._force:
            fix = "Give a new or an empty folder, or pass --force to write among its files."
            raise InputError(f"{folder} is not empty", fix=fix)

    @contextmanager
    def replacing(self, hashes: Mapping[str, str]) -> Iterator[None]:
        """For writing these files. Earlier ones that are not among them go."""
        known = self._listed()
        for name, sha256 in hashes.items():
            known.setdefault(name, []).append(sha256)
        for name, versions in known.items():
            Output(
                self._folder / name,
                partial(_is_one_of, versions),
                self._force,
                fix="Nothing was changed. Give another folder, or pass --force to replace it.",
                refusal="has been edited, or stackbuild can't show that it wrote it",
            ).check()
        self._list(known)
        for name in known.keys() - hashes.keys():
            self._remove(name)
        yield
        self._list({name: [sha256] for name, sha256 in hashes.items()})

    def _listed(self) -> dict[str, list[str]]:
        try:
            listed = TypeAdapter(dict[str, list[str]]).validate_json(self._marker.path.read_bytes())
        except (OSError, ValueError):
            return {}
        top = self._folder.resolve()
        return {
            name: versions
            for name, versions in listed.items()
            if Path(os.path.realpath((top / name).parent)).is_relative_to(top)
        }

    def _list(self, files: Mapping[str, list[str]]) -> None:
        self._marker.write(json.dumps(files, indent=1, sort_keys=True).encode() + b"\n")

    def _remove(self, name: str) -> None:
        (self._folder / name).unlink(missing_ok=True)
        with suppress(OSError):  # one that still holds something
            for parent in Path(name).parents[:-1]:
                (self._folder / parent).rmdir()


def _is_one_of(hashes: list[str], path: Path) -> bool:
    return sha256_of(path) in hashes
