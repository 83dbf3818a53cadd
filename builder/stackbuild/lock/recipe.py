"""The recipe in a lock: the stages, steps and scripts that make an image of its pins.

A recipe is data and never Dockerfile text. Each string here is either a plain word or is quoted
where it is printed, so a recipe can run commands inside the build and can do nothing else.
"""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

# The stage that the template's `base` block opens. Every other stage descends from it. Templates
# know it by this name, though it is empty where CUDA's layers come before Python.
FIRST_STAGE = "python"
# In `path`, this stands for the PATH of the base image.
INHERITED_PATH = "${PATH}"
# Lines of an image's list of a compiled package's libraries, for the audit.
COMPILED_FOR = "# compiled for "  # and the architectures
MUST_HAVE_KERNELS = "# must have kernels"
# With no base image, the system's step has this file, which is unpacked before it runs.
MOUNT_POINTS = "mount-points.tar"
LABEL_PREFIX = "org.stackbuild."
# The stack gives these two, whatever the recipe says.
TITLE_LABEL, CHECKS_LABEL = "org.opencontainers.image.title", LABEL_PREFIX + "checks"
_MOST_TEXT = 64 << 20  # bytes of scripts, counting each as often as it is named


def _printable(text: str) -> str:
    if not text.isprintable():
        raise ValueError("it holds a line break or a control character")
    return text


def _comment(text: str) -> str:
    if "\\" in text:
        raise ValueError("it holds a backslash")
    return _printable(text)


def _own_label(name: str) -> str:
    if name.removeprefix(LABEL_PREFIX) in ("inputs", "audit", "customised"):
        raise ValueError("only a build sets this label")
    return name


Line = Annotated[str, AfterValidator(_printable)]
Comment = Annotated[str, AfterValidator(_comment)]
_Name = Annotated[str, Field(pattern=r"^[a-z][a-z0-9-]{0,119}$")]
_Argument = Annotated[str, Field(pattern=r"^[A-Za-z0-9_./=+-]+$")]
_Folder = Annotated[str, Field(pattern=r"^(/[A-Za-z0-9_./+-]*|\$\{PATH\})$")]
_Place = Annotated[str, Field(pattern=r"^(/[a-z][a-z0-9.-]*)+$")]
_Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
_Label = Annotated[
    str,
    Field(pattern=r"^(org\.stackbuild|org\.opencontainers\.image|com\.nvidia)(\.[a-z0-9-]+)+$"),
    AfterValidator(_own_label),
]
_TextLine = Annotated[str, Field(pattern=r"^[^\n]*$")]
# No part begins with a dot, and on Windows a colon in the first would name a drive.
_PATH = re.compile(r"\w[\w.+-]{0,254}(/\w[\w.+~%:!-]{0,254}){0,7}", re.ASCII)


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class StepFile(Frozen):
    """Where one of a step's files comes from. It has one of these, and perhaps more of a `pin`."""

    pin: Line | None = None  # as `Lock.pin_names` has it
    member: _Argument | None = None  # a program to take out of that package
    plain: bool = False  # that package with its bzip2 undone
    script: str | None = None  # one of the recipe's `scripts`
    # The lines follow the stack's `env` for the source that the step compiles. That may name a
    # site's own hosts, so it stays out of the lock, which goes into the image.
    source_env: bool = False
    lines: tuple[_TextLine, ...] | None = None
    folders: tuple[Annotated[str, Field(pattern=r"^[a-z]{1,99}$")], ...] | None = None  # as a tar
    lock: Literal[1, 2] | None = None  # this lock, as `Lock.carried` gives it in that format

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        origins = (self.pin or None, self.script, self.lines, self.folders, self.lock)
        extras = bool(self.member) + self.plain
        if sum(origin is not None for origin in origins) != 1 or extras > bool(self.pin):
            raise ValueError("a file is one pin, script, list of lines, tar of folders or lock")
        return self


class RecipeStep(Frozen):
    """One RUN, and so one layer. It sees its files in /.inputs."""

    name: _Name
    summary: Comment
    run: Annotated[tuple[_Argument, ...], Field(min_length=1)]
    mount: _Name | None = None  # the stage whose /built it sees as /.built
    # The source that it compiles. If the stack gives that source the network, the step has it.
    compiles: Line | None = None
    alone: bool = False  # it takes all the memory, so no other such step runs beside it
    pins: tuple[str, ...] = ()  # the paths of packages that keep their file names
    files: dict[str, StepFile] = {}  # all others, by their paths

    def all_files(self) -> dict[str, StepFile]:
        return {path: StepFile(pin=path.rpartition("/")[2]) for path in self.pins} | self.files

    @model_validator(mode="after")
    def _stays_in_its_folder(self) -> Self:
        paths = {*self.pins, *self.files}
        for path in paths:
            if not _PATH.fullmatch(path):
                raise ValueError(f"{path!a} is not a path in a step's folder")
            parts = path.split("/")
            if any("/".join(parts[:depth]) in paths for depth in range(1, len(parts))):
                raise ValueError(f"{path} lies under another file")
        for path, file in self.files.items():
            # The hash in a folder's name covers the path and the package, and so must imply this.
            if file.member and file.member.rpartition("/")[2] != path:
                raise ValueError(f"{path} is not named after its member")
        return self


class RecipeStage(Frozen):
    name: _Name | None = None  # the last one needs none
    parent: _Name | None = None  # the first one has none
    steps: tuple[RecipeStep, ...] = ()
    # In place of steps: pins of wheels or conda packages, of which `render` makes a layer each.
    layers: tuple[Line, ...] = ()
    prefix: _Place | None = None  # if they are conda packages

    @property
    def has_wheels(self) -> bool:
        return bool(self.layers) and not self.prefix

    @model_validator(mode="after")
    def _has_steps_or_layers(self) -> Self:
        if self.layers and (self.steps or not (self.name and self.parent)):
            raise ValueError("a stage of layers has a name and a parent, and no steps")
        return self


class WheelScheme(Frozen):
    """Where the image's Python has a wheel's files."""

    prefix: _Place
    site_packages: _Place
    headers: _Place


class Recipe(Frozen):
    epoch: Annotated[int, Field(ge=0, lt=2**32)]  # the date of every file and layer
    path: Annotated[tuple[_Folder, ...], Field(min_length=1)]
    # Pairs, since their order reaches the Dockerfile, and a JSON formatter may sort a mapping.
    env: Annotated[tuple[tuple[_Variable, Line], ...], Field(min_length=1)]
    labels: tuple[tuple[_Label, Line | None], ...]  # None keeps a place for the stack's own
    clears_entrypoint: bool = False
    # The step that makes the system, or adds to the base image's. It is in the `base` block.
    system: RecipeStep | None = None
    scheme: WheelScheme | None = None  # if a wheel is a layer
    stages: Annotated[tuple[RecipeStage, ...], Field(min_length=1)]  # the last is the image
    scripts: dict[Line, tuple[_TextLine, ...]]

    @property
    def steps(self) -> list[RecipeStep]:
        staged = [step for stage in self.stages for step in stage.steps]
        return [self.system, *staged] if self.system else staged

    @property
    def layers(self) -> list[str]:
        return [pin for stage in self.stages for pin in stage.layers]

    @model_validator(mode="after")
    def _names_only_its_own(self) -> Self:
        """An engine takes a name that is no earlier stage for an image, and pulls it."""
        first = self.stages[0]
        if (first.name, first.parent) != (FIRST_STAGE, None):
            raise ValueError(f"the first stage must be `{FIRST_STAGE}`, with no parent")
        parents: dict[str | None, str | None] = {}
        lines: dict[str | None, tuple[str | None, ...]] = {}  # each stage after its ancestors
        for stage in self.stages:
            if stage.name in (*parents, "system", "scratch", "context"):
                raise ValueError(f"the name of the stage `{stage.name}` is taken")
            if stage is not first and not (stage.parent and stage.parent in parents):
                raise ValueError(f"`{stage.parent}` is not an earlier stage")
            for mount in filter(None, (step.mount for step in stage.steps)):
                # An engine's cache key then covers all that the other stage began with.
                if mount not in parents or parents[mount] not in lines.get(stage.parent, ()):
                    raise ValueError(f"`{mount}` is not an earlier stage on one of its ancestors")
            parents[stage.name] = stage.parent
            lines[stage.name] = (*lines.get(stage.parent, ()), stage.name)
        if self.stages[-1].layers:
            raise ValueError("its layers need a stage above them")
        if not self.scheme and any(stage.has_wheels for stage in self.stages):
            raise ValueError("its wheels need a scheme")
        if self.system and (self.system.mount or self.system.compiles):
            raise ValueError("the system's step can't mount or compile")
        return self

    @model_validator(mode="after")
    def _compiles_aside(self) -> Self:
        """The network that a stack gives a source reaches no layer of the image."""
        ancestor = self.stages[-1].name
        for stage in reversed(self.stages):
            if stage.name == ancestor:
                if any(step.compiles for step in stage.steps):
                    raise ValueError("a step of the image itself can't compile")
                ancestor = stage.parent
        return self

    @model_validator(mode="after")
    def _has_its_scripts(self) -> Self:
        sizes = {name: len(lines) + sum(map(len, lines)) for name, lines in self.scripts.items()}
        files = (file for step in self.steps for file in step.files.values())
        named = [file.script for file in files if file.script is not None]
        if absent := sorted(set(named) - sizes.keys()):
            raise ValueError(f"it lacks the script {absent[0]!a}")
        if sum(sizes[name] for name in named) > _MOST_TEXT:
            raise ValueError("its scripts are too long")
        if sum(bool(file.lock) for step in self.steps for file in step.files.values()) > 1:
            raise ValueError("it puts the lock in more than one place")
        return self
