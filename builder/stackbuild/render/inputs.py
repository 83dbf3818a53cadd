"""A recipe's steps with their files at hand, and the names of the folders that hold those."""

import hashlib
import shlex
import tarfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from stackbuild.lock.model import Artifact, Lock, Tree
from stackbuild.lock.recipe import Recipe, RecipeStep, StepFile, WheelScheme
from stackbuild.stack.model import Stack
from stackbuild.stack.source import Source, is_local

SYSTEM_STAGE = "system"  # with no base image, the template's `base` block opens it


@dataclass(frozen=True)
class Tool:
    """A program taken out of a locked package."""

    package: Artifact
    member: str


@dataclass(frozen=True)
class PlainTar:
    """A locked .tar.bz2, decompressed."""

    package: Artifact


@dataclass(frozen=True)
class InstalledWheel:
    """A locked wheel, as a tar file of what installing it writes."""

    package: Artifact
    scheme: WheelScheme
    epoch: int

    @cached_property
    def key(self) -> str:
        return _layer_key(self.package, self.scheme.model_dump_json(), self.epoch)


@dataclass(frozen=True)
class InstalledConda:
    """The same of a locked conda package."""

    package: Artifact
    prefix: str
    epoch: int

    @cached_property
    def key(self) -> str:
        return _layer_key(self.package, self.prefix, self.epoch)


Installed = InstalledWheel | InstalledConda
Content = bytes | Artifact | Tool | PlainTar | Installed


@dataclass(frozen=True)
class Step:
    name: str
    summary: str
    run: tuple[str, ...]
    files: Mapping[str, Content]
    mount: str | None = None
    network: bool = False
    alone: bool = False

    @property
    def layer(self) -> Installed | None:
        """If it runs nothing, and only adds this."""
        return next((one for one in self.files.values() if isinstance(one, Installed)), None)

    @property
    def addition(self) -> str:
        """The instruction that adds its layer."""
        (file,) = self.files
        return f"ADD {self.folder}/{file} /"

    @cached_property
    def folder(self) -> str:
        """Named by its content, since some engines cache a step by its text alone."""
        if not self.files:
            return self.name
        digest = hashlib.sha256()
        for path, content in sorted(self.files.items()):
            digest.update(f"{path} {_key(content)}\n".encode())
        return f"{self.name}-{digest.hexdigest()[:16]}"


@dataclass(frozen=True)
class BuildStage:
    name: str | None
    parent: str | None
    steps: tuple[Step, ...]

    @property
    def is_of_layers(self) -> bool:
        return any(step.layer for step in self.steps)


class Inputs:
    """Opens a recipe. A draft has no lock, and its steps have no files."""

    def __init__(self, recipe: Recipe, lock: Lock | None, stack: Stack) -> None:
        self._recipe, self._lock, self._stack = recipe, lock, stack
        self._pins = _located_pins(lock, stack) if lock else {}
        self.system = self._step(recipe.system, ()) if recipe.system else None
        self.stages: list[BuildStage] = []
        for stage in recipe.stages:
            steps = tuple(self._step(step, self.stages) for step in stage.steps)
            steps += tuple(self._layer(self._pins[pin], stage.prefix) for pin in stage.layers)
            self.stages.append(BuildStage(stage.name, stage.parent, steps))

    def _step(self, step: RecipeStep, earlier: Sequence[BuildStage]) -> Step:
        # Only the stack can give a step the network. A lock's word for it counts for nothing.
        source = self._stack.source.get(step.compiles or "", Source())
        files = {path: self._content(file, source) for path, file in step.all_files().items()}
        if step.mount and files:
            # For the cache key, which on some engines knows nothing of the other stage. A line is
            # the last word of a step's name, and its hash.
            (mounted,) = (stage for stage in earlier if stage.name == step.mount)
            folders = ("-".join(one.folder.split("-")[-2:]) for one in mounted.steps)
            files["built-from.txt"] = _text(folders)
        return Step(
            step.name, step.summary, step.run, files, step.mount, source.network, step.alone
        )

    def _layer(self, package: Artifact, prefix: str | None) -> Step:
        summary, epoch = f"{package.name} {package.version}", self._recipe.epoch
        if prefix:
            conda = InstalledConda(package, prefix, epoch)
            return Step("conda", summary, (), {"installed.tar": conda})
        assert self._recipe.scheme
        wheel = InstalledWheel(package, self._recipe.scheme, epoch)
        return Step("wheel", summary, (), {"installed.tar.gz": wheel})

    def _content(self, file: StepFile, source: Source) -> Content:
        if file.pin:
            package = self._pins[file.pin]
            if file.plain:
                return PlainTar(package)
            return Tool(package, file.member) if file.member else package
        if file.script is not None:
            return _text(self._recipe.scripts[file.script])
        if file.folders is not None:
            return _empty_folders(file.folders, self._recipe.epoch)
        if file.lock and self._lock:
            return self._lock.carried(file.lock).encode()
        env = sorted(source.env.items()) if file.source_env else []
        assignments = (f"{name}={shlex.quote(value)}" for name, value in env)
        return _text([*assignments, *(file.lines or ())])


def _layer_key(package: Artifact, place: str, epoch: int) -> str:
    return hashlib.sha256(f"{package.sha256} {place} {epoch}".encode()).hexdigest()


def _key(content: Content) -> str:
    if isinstance(content, bytes):
        return hashlib.sha256(content).hexdigest()
    if isinstance(content, Installed):
        return content.key
    if isinstance(content, PlainTar):
        return f"{content.package.sha256} plain"
    return (content.package if isinstance(content, Tool) else content).sha256


def _located_pins(lock: Lock, stack: Stack) -> dict[str, Artifact]:
    """A lock does not say where a local file lies, since that differs between machines."""
    names = lock.pin_names()
    pins = {name: artifact for artifact, name in names.items()}
    for one in lock.sources:
        source = stack.source.get(one.name, Source())
        places = (source.git or source.path or source.archive, *source.patches)
        for artifact, place in zip((one.archive, *one.patches), places, strict=False):
            if place and is_local(place):
                tree = (artifact.tree or Tree()).model_copy(update={"origin": place})
                pins[names[artifact]] = artifact.model_copy(update={"tree": tree})
    return pins


def _text(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def _empty_folders(names: Sequence[str], epoch: int) -> bytes:
    headers = []
    for name in names:
        folder = tarfile.TarInfo(name)
        folder.type, folder.mode, folder.mtime = tarfile.DIRTYPE, 0o755, epoch
        headers.append(folder.tobuf(tarfile.USTAR_FORMAT))
    return b"".join(headers).ljust(tarfile.RECORDSIZE, b"\0")
