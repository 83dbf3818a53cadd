"""What a lock holds, and its text."""

import json
import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import date
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Final, Literal, get_args

from pydantic import AfterValidator, Field, ValidationError, model_validator

from stackbuild.distributions.file_names import url_file_name
from stackbuild.errors import InputError
from stackbuild.facts.versions import at_least, minor
from stackbuild.lock.recipe import MOUNT_POINTS, Comment, Frozen, Line, Recipe

# It changes only when a key changes its meaning. A new key is left out where it has its default, so
# it changes no earlier lock, and an earlier stackbuild that meets one asks for an upgrade.
FORMAT: Final = 2

# In the order of the image. `tools` (the installers) and the compilers stay out of it.
Layer = Literal[
    "tools",
    "os",
    "cuda",
    "cudnn",
    "python",
    "framework-compiler",
    "framework",
    "user-compiler",
    "user",
]
LAYERS: tuple[Layer, ...] = get_args(Layer)

# These reach a Dockerfile and the install scripts, and a lock may come from anyone.
Word = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.+~:!-]*$")]
Digest = Annotated[str, Field(pattern=r"^sha256:[0-9a-f]{64}$")]
Day = Annotated[str, AfterValidator(lambda text: date.fromisoformat(text).isoformat())]
_Moment = Annotated[str, Field(pattern=r"^\d{8}T\d{6}Z$")]
_Switch = Annotated[str, Field(pattern=r"^[A-Za-z0-9_]+$")]
_FILE_NAME = re.compile(r"\w[\w.+~%:!-]*", re.ASCII)

# Other tools also write NAME.lock. These tell ours, and are matched with all spaces left out.
_OPENINGS = (b'{"format":1,"stack":"sha256:', b'{"format":2,"stack":"sha256:')
_SIGNS = re.compile(rb'"stack":"sha256:|\{"format":\d+[,}]("stack"|$)|"kind":"\w+","source":')
FOREIGN = "is not one of stackbuild's locks"
FOREIGN_FIX = "A stack's lock has the stack's name, so rename the stack or move that file."
LIBRARY_WHEELS = {"cudnn": r"nvidia-cudnn(-cu\d+)?", "ptxas": r"nvidia-cuda-nvcc(-cu\d+)?"}


class Tree(Frozen):
    """How to make a package's source into the same tar again."""

    origin: str | None = None  # a repository's URL, or `./NAME`: only the stack knows its place
    ref: str | None = None
    commit: Annotated[str, Field(pattern=r"^[0-9a-f]{40,64}$")] | None = None
    submodules: dict[str, str] = Field(default={})  # each one's commit, by its path
    exclude: tuple[str, ...] = ()

    def __hash__(self) -> int:
        return hash((self.origin, self.commit))


class Artifact(Frozen):
    name: Word
    version: Word
    kind: Literal["deb", "conda", "wheel", "sdist", "source", "file"]
    # An archive's, channel's or index's name, or its URL as the stack wrote it; `url` if `file`
    # is one; `git` or `folder` if it is made from `tree`. Never a mirror.
    source: str
    file: str
    sha256: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
    size: int | None = None
    seen: _Moment | None = None  # when a .deb was in its archive, to find it in the snapshots
    uploaded: Day | None = None  # of a wheel: the older ones get the lower layers
    depth: int = 0  # a conda package is linked after all those of lesser depth
    tools: tuple["Artifact", ...] = ()  # what an sdist is built with
    compiles: bool = False  # an sdist that needs a C compiler
    tree: Tree | None = None

    @property
    def file_name(self) -> str:
        return url_file_name(self.file) if self.source == "url" else posixpath.basename(self.file)

    @model_validator(mode="after")
    def _plain_file_name(self) -> "Artifact":
        if not _FILE_NAME.fullmatch(self.file_name):
            raise ValueError(f"{self.file_name!r} is not a package's file name")
        return self


class Compilation(Frozen):
    """A package that is compiled in a stage of its own."""

    name: Word
    version: Word
    recipe: Literal["pip", "cupy", "pytorch", "tensorflow"] = "pip"
    is_framework: bool = False
    gcc: Word | None = None
    architectures: tuple[Word, ...] = ()  # empty if it gets no nvcc
    network: bool = False
    from_pip: bool = False  # an sdist that `pip` leads to, with no entry under `source`
    kernels: bool = False  # the audit fails if the result has none
    builds_on: tuple[Word, ...] = ()  # other sources, which are installed where it compiles
    # The variables and the arguments of its setup.py that turn its CUDA code on.
    switches: tuple[tuple[_Switch, _Switch], ...] = ()
    options: tuple[Annotated[str, Field(pattern=r"^--[a-z_-]+$")], ...] = ()
    archive: Artifact
    patches: tuple[Artifact, ...] = ()
    toolchain: tuple[Artifact, ...] = ()  # gcc and nvcc, which packages share
    tools: tuple[Artifact, ...] = ()  # Bazel, and conda's and Python's packages

    @property
    def commit(self) -> str | None:
        return self.archive.tree.commit if self.archive.tree else None

    def text(self) -> str:
        lists = ("patches", "toolchain", "tools")
        head = json.dumps(self.model_dump(exclude_defaults=True, exclude={"archive", *lists}))
        parts = [f'"archive": {json.dumps(self.archive.model_dump(exclude_defaults=True))}']
        parts += [
            f'"{key}": {artifact_lines(getattr(self, key), 6)}'
            for key in lists
            if getattr(self, key)
        ]
        return ",\n      ".join([f"    {head[:-1]}", *parts]) + "}"


class Target(Frozen):
    """The versions that the image holds."""

    framework: Word
    version: Word
    cuda: Word
    cudnn: Word | None = None
    python: Word
    as_of: Day
    dated: bool = False  # the stack itself gave `as_of`


class Base(Frozen):
    kind: Literal["packages", "nvidia", "legacy", "image"]
    image: Annotated[str, Field(pattern=r"^[A-Za-z0-9][\w./:@-]*$")] | None = None
    digest: Digest | None = None  # of the amd64 manifest; None for an image in no registry
    rootfs: Digest | None = None  # over the layers' digests, the same in every engine's store
    distribution: Comment
    user: Word | None = None  # if it is not root
    cuda: Word | None = None  # the CUDA that the image brings


Manager = Literal["apt", "conda", "pip"]


class Reason(Frozen):
    """Why a package is in the lock, and at this version."""

    # Each is who needs it and the requirement as declared: ("keras", "six>=1.9.0"). Who is another
    # package's name, or a phrase that no package is named, such as "the stack".
    needed_by: tuple[tuple[Line, Line], ...] = ()
    # What keeps it from a later version, and the particulars: the requirement, the cap with its
    # reason, or the day.
    held_by: tuple[Literal["pin", "requirement", "cap", "date"], Line] | None = None


class Lock(Frozen):
    format: Literal[1, 2] = 1
    stack: Digest  # checksum of the stack's meaning
    target: Target
    base: Base
    layers: dict[Layer, tuple[Artifact, ...]]
    sources: tuple[Compilation, ...] = ()
    # The stack's `gpus` by the names that its checksum covers, in case the facts change one.
    gpus: tuple[Line, ...] = ()
    # The packages that `lock --update-package` moved past `as_of`, each with the day of that.
    updated: dict[Word, Day] = Field(default={})
    reasons: dict[Manager, dict[Word, Reason]] = Field(default={})
    # For apt and conda, a checksum of what each was asked and what it answered.
    solved: dict[Manager, Digest] = Field(default={})
    recipe: Recipe | None = None

    def __hash__(self) -> int:
        return hash(self.stack)

    @model_validator(mode="after")
    def _has_its_installers(self) -> "Lock":
        needed = (
            {"micromamba", "busybox-static"} if self.base.kind == "packages" else {"micromamba"}
        )
        if absent := needed - {tool.name for tool in self.layer("tools")}:
            raise ValueError(f"it lacks {', '.join(sorted(absent))}")
        if (self.base.kind == "packages") == bool(self.base.image and self.base.rootfs):
            raise ValueError("its base is not described in full")
        return self

    @model_validator(mode="after")
    def _recipe_fits(self) -> "Lock":
        if (self.format == 2) != bool(self.recipe):
            raise ValueError("a lock of format 2 has a recipe, and one of format 1 has none")
        system = self.recipe.system if self.recipe else None
        if self.recipe and not self.base.image and not (system and MOUNT_POINTS in system.files):
            raise ValueError("it has no base image, and no step that makes a system")
        return self

    def pin_names(self) -> dict[Artifact, str]:
        """Every pin, and how a recipe names it: by its file name or, if that is shared with a file
        of other content, by its sha256."""
        pins = [pin for layer in self.layers.values() for pin in layer]
        for one in self.sources:
            pins += (one.archive, *one.patches, *one.toolchain, *one.tools)
        names = {pin: pin.file_name for pin in _with_tools(pins)}
        uses = Counter(name for name, _ in {(name, pin.sha256) for pin, name in names.items()})
        return {pin: name if uses[name] == 1 else pin.sha256 for pin, name in names.items()}

    def layer(self, layer: Layer, *kinds: str) -> tuple[Artifact, ...]:
        return tuple(a for a in self.layers.get(layer, ()) if not kinds or a.kind in kinds)

    def text(self) -> str:
        """JSON with one file to a line, so that a diff shows which pins moved."""
        head = {"format": self.format} | self.model_dump(
            include={"stack", "target", "base", "gpus"}, exclude_defaults=True
        )
        lines = [f'  "{key}": {json.dumps(value)},\n' for key, value in head.items()]
        if self.updated:
            lines.append(f'  "updated": {json.dumps(self.updated, sort_keys=True)},\n')
        if self.sources:
            lines += [
                '  "sources": [\n',
                ",\n".join(one.text() for one in self.sources),
                "\n  ],\n",
            ]
        layers = [
            f'    "{layer}": {artifact_lines(self.layers[layer], indent=4)}'
            for layer in LAYERS
            if self.layers.get(layer)
        ]
        sections = ['  "layers": {\n' + ",\n".join(layers) + "\n  }"]
        if self.reasons:
            reasons = self.model_dump(mode="json", exclude_defaults=True, include={"reasons"})
            ordered = {key: dict(sorted(of.items())) for key, of in reasons["reasons"].items()}
            sections.append(f'  "reasons": {_spread(dict(sorted(ordered.items())), 2)}')
        if self.solved:
            sections.append(f'  "solved": {_spread(dict(sorted(self.solved.items())), 1)}')
        if self.recipe:
            sections.append(f'  "recipe": {_recipe_text(self.recipe)}')
        return "{\n" + "".join(lines) + ",\n".join(sections) + "\n}\n"

    def carried(self, format: int) -> str:
        """The text that goes into the image. It has no reasons, so that rewording or completing
        them changes no image. In format 1 it has only the pins."""
        left_out: dict[str, Any] = {"format": format, "gpus": (), "reasons": {}, "solved": {}}
        if format == 1:
            left_out |= {"updated": {}, "recipe": None}
        return self.model_copy(update=left_out).text()


def _with_tools(pins: Iterable[Artifact]) -> Iterator[Artifact]:
    for pin in pins:
        yield pin
        yield from _with_tools(pin.tools)


class _Text(str):
    """JSON that is already laid out."""


def _spread(value: Any, depth: int) -> _Text:
    """JSON with a line for each item, down to `depth`, for a key of the lock's top level."""
    if isinstance(value, _Text):
        return value
    if not (depth and value and isinstance(value, dict | list)):
        return _Text(json.dumps(value))
    if isinstance(value, dict):
        items = [f"{json.dumps(key)}: {_spread(item, depth - 1)}" for key, item in value.items()]
    else:
        items = [_spread(item, depth - 1) for item in value]
    opening, closing = "{}" if isinstance(value, dict) else "[]"
    body = ",\n  ".join(items).replace("\n", "\n  ")
    return _Text(f"{opening}\n    {body}\n  {closing}")


def _recipe_text(recipe: Recipe) -> str:
    """With a line for each file, variable and label, and for each line of a list or a script."""

    def step(keys: dict[str, Any]) -> _Text:
        files = {
            path: _spread(file, 2 if len(file.get("lines", ())) > 1 else 0)
            for path, file in sorted(keys.get("files", {}).items())
        }
        laid_out = {"pins": _spread(keys.get("pins"), 1), "files": _spread(files, 1)}
        return _spread({key: laid_out.get(key, value) for key, value in keys.items()}, 1)

    keys = recipe.model_dump(mode="json", exclude_defaults=True)
    if recipe.system:
        keys["system"] = step(keys["system"])
    for stage in keys["stages"]:
        if "layers" not in stage:
            stage["steps"] = list(map(step, stage.get("steps", ())))
    if recipe.scheme:
        keys["scheme"] = _spread(keys["scheme"], 0)
    keys |= {"path": _spread(keys["path"], 0), "scripts": dict(sorted(keys["scripts"].items()))}
    keys |= {key: _spread(keys[key], 1) for key in ("env", "labels")}
    return _spread(keys, 4)


def in_order(artifacts: Iterable[Artifact]) -> tuple[Artifact, ...]:
    return tuple(sorted(artifacts, key=lambda artifact: (artifact.kind, artifact.name)))


def artifact_lines(artifacts: Iterable[Artifact], indent: int) -> str:
    margin = " " * indent
    rows = []
    for artifact in artifacts:
        row = json.dumps(artifact.model_dump(exclude_defaults=True, exclude={"tools"}))
        if artifact.tools:
            row = f'{row[:-1]}, "tools": {artifact_lines(artifact.tools, indent + 2)}}}'
        rows.append(f"{margin}  {row}")
    return "[\n" + ",\n".join(rows) + f"\n{margin}]"


def is_lock(path: Path) -> bool:
    """Whether stackbuild wrote the file, even if it has since been damaged or cut short."""
    with path.open("rb") as file:
        text = file.read(1 << 20).translate(None, b" \t\n\r\f\v\0")
    return any(opening.startswith(text) for opening in _OPENINGS) or bool(_SIGNS.search(text))


def read_lock(path: Path) -> Lock:
    if not is_lock(path):
        raise InputError(f"{path} {FOREIGN}", fix=FOREIGN_FIX)
    return parse_lock(path.read_bytes(), str(path))


def parse_lock(content: bytes, where: str) -> Lock:
    fix = "Restore it from version control, or pin afresh with `stackbuild lock --update`."
    try:
        document: Any = json.loads(content)
    except json.JSONDecodeError as error:
        is_cut = error.pos == len(error.doc) or error.msg.startswith("Unterminated")
        cause = "it is cut short" if is_cut else error.msg
        cause = "it holds a merge conflict" if b"\n<<<<<<< " in content else cause
        where = f"{where}:{error.lineno}"
        raise InputError(f"this lock is damaged: {cause}", where=where, fix=fix) from None
    except (ValueError, RecursionError):
        raise InputError("this lock is not text", where=where, fix=fix) from None
    version = document.get("format") if isinstance(document, dict) else None
    if isinstance(version, int) and version > FORMAT:
        message = f"this lock has format {version}, and this stackbuild reads up to {FORMAT}"
        raise InputError(message, where=where, fix="Upgrade stackbuild.")
    try:
        return _validated(content)
    except ValidationError as error:
        first = error.errors()[0]
        place = ascii(".".join(map(str, first["loc"])))[1:-1]
        if first["type"] == "extra_forbidden":
            message = f"this lock has the key {place}, which this stackbuild does not know"
            fix = "Upgrade stackbuild. If the lock was edited, restore it from version control."
            raise InputError(message, where=where, fix=fix) from None
        cause = f"{place}: {first['msg'].removeprefix('Value error, ')}".removeprefix(": ")
        raise InputError(f"this lock is damaged: {cause}", where=where, fix=fix) from None


@lru_cache(32)  # a command reads a lock several times, and copies of a stack have the same
def _validated(content: bytes) -> Lock:
    return Lock.model_validate(json.loads(content))


def locked_libraries(lock: Lock) -> dict[str, str | None]:
    """The cuDNN, from whichever layer brings it, and a ptxas that is older than the CUDA."""
    wheels = [one for layer in lock.layers for one in lock.layer(layer, "wheel")]
    cudnn, ptxas = (
        next((one.version for one in wheels if re.fullmatch(pattern, one.name)), None)
        for pattern in LIBRARY_WHEELS.values()
    )
    is_older = ptxas and not at_least(ptxas, minor(lock.target.cuda))
    return {"cudnn": lock.target.cudnn or cudnn, "ptxas": ptxas if is_older else None}
