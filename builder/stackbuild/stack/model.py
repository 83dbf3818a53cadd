"""The keys of a stack, and what they mean. The same definitions give its JSON schema."""

import json
import os
import re
from collections.abc import Callable
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Self

from packaging.utils import canonicalize_name
from pydantic import BeforeValidator, Field, ValidationInfo, model_validator

from stackbuild.check import Choice, Compiled, Question, choose
from stackbuild.errors import InputError
from stackbuild.facts import names
from stackbuild.facts.bases import legacy_cudas
from stackbuild.facts.builds import has_wheels
from stackbuild.facts.frameworks import framework_behind, frameworks, variant_served
from stackbuild.host.units import parse_timeout
from stackbuild.oci.references import digest_of
from stackbuild.stack import folders, values
from stackbuild.stack.source import Source, by_package, is_local, near_the_stack
from stackbuild.stack.values import LIST, SCALAR, TEXTS, BadValueError, Strict, Variables, text

# These are about one user's machine: no lock, image or bundle depends on them or holds them.
_PERSONAL = {"code", "run"}


def _version(what: str) -> BeforeValidator:
    return text(lambda typed: names.parse_version(values.plain(typed), what))


def _gpu(value: object, info: ValidationInfo) -> object:
    locked = (info.context or {}).get("locked_gpus")

    def parse(typed: str) -> str:
        if locked is None:
            return names.parse_gpu(values.plain(typed)).name
        return names.gpu_name_as_locked(values.plain(typed), locked)

    return values.parsed(value, parse)


def package_name(item: str) -> str:
    """Of a line under `pip`, `conda` or `apt`, in a spelling that is fit for comparing."""
    return canonicalize_name(re.split(r"[^\w.+-]", item)[0])


def _bare_name(typed: str) -> str:
    if not re.fullmatch(r"\w[\w.+-]*", name := values.plain(typed), re.ASCII):
        raise InputError(f"`{typed}` is not a package's name", fix="Give the name alone.")
    return package_name(name)


class ProbeChecks(Strict):
    imports: Annotated[tuple[Annotated[str, text(values.module)], ...], LIST, TEXTS] = Field(
        default=(), description="Modules that must import."
    )
    checks: Annotated[tuple[Annotated[str, text(str)], ...], LIST, TEXTS] = Field(
        default=(), description="Python source that must run without an exception."
    )
    timeout: Annotated[int | None, text(parse_timeout), SCALAR] = Field(
        default=None, description="The time limit of each stage, such as 10m."
    )

    def without(self, package: str) -> Self:
        """Less the imports and the checks of a module that is named like the package."""
        module = rf"{re.escape(package.replace('-', '_'))}(?!\w)"
        statement = re.compile(rf"(?im)(^|;)\s*(from|import(\s+[\w. ]+,)*)\s*{module}")
        imports = tuple(one for one in self.imports if not re.match(module, one, re.IGNORECASE))
        checks = tuple(one for one in self.checks if not statement.search(one))
        return self.model_copy(update={"imports": imports, "checks": checks})


class Code(Strict):
    """The user's project. Its folder may be absent, as on a machine that only builds."""

    path: Annotated[str | None, near_the_stack(None, "folder"), SCALAR] = Field(
        default=None, description="The project's folder, from this file."
    )
    exclude: Annotated[tuple[Annotated[str, text(str.strip)], ...], LIST, TEXTS] = Field(
        default=(), description="Files that the probe does not read, as in .gitignore."
    )
    ignore: Annotated[tuple[Annotated[str, text(values.module)], ...], LIST, TEXTS] = Field(
        default=(), description="Modules or dotted names that the image need not have."
    )

    @model_validator(mode="after")
    def _is_on_this_machine(self) -> Self:
        if self.path and not is_local(self.path):
            fix = "Clone the repository, and give the path of its folder."
            raise BadValueError(InputError("this takes a folder, not a URL", fix=fix))
        return self

    @property
    def folder(self) -> Path | None:
        """None unless it is there."""
        return Path(self.path) if self.path and os.path.isdir(self.path) else None

    def over(self, parent: Self) -> Self:
        """What the parent leaves out holds for as long as the project is the same."""
        if self.path and self.path != parent.path:
            return self
        exclude, ignore = parent.exclude + self.exclude, parent.ignore + self.ignore
        return parent.model_copy(update={"exclude": exclude, "ignore": ignore})


def _code(value: object) -> object:
    if isinstance(value, dict):
        return {k: v for k, v in value.items() if v is not None or k not in Code.model_fields}
    return {"path": value} if isinstance(value, str) else value


class StackMount(Strict):
    source: Path  # with its links followed, so that it shows where it really leads
    target: str
    read_only: bool


def _mount(value: object, info: ValidationInfo) -> object:
    near = Path((info.context or {}).get("folder", ""))

    def parse(typed: str) -> StackMount:
        # As typed first: a name may really hold full-width characters.
        spellings = (typed.strip(), values.plain(typed).replace("\\", "/"))
        mounts = [values.mount(one, near) for one in spellings]
        source, target, read_only = next((m for m in mounts if os.path.exists(m[0])), mounts[1])
        if ":" in source.name and not os.path.exists(source):
            fix = "Write FOLDER:/place, and end it with :ro to make it read-only."
            raise InputError(f"{typed!a} does not give an absolute place to mount at", fix=fix)
        return StackMount(source=Path(os.path.realpath(source)), target=target, read_only=read_only)

    if isinstance(value, dict):
        fix = "Write FOLDER:/place or FOLDER:/place:ro, with no space after a colon."
        raise BadValueError(InputError("a mount is one piece of text", fix=fix))
    return values.parsed(value, parse)


class Run(Strict):
    """What `stackbuild run` adds to the container. Only then need its folders exist."""

    mounts: Annotated[tuple[Annotated[StackMount, BeforeValidator(_mount)], ...], LIST, TEXTS] = (
        Field(default=(), description="FOLDER[:PLACE][:ro], with FOLDER from this file.")
    )
    ports: Annotated[tuple[Annotated[str, text(values.local_port)], ...], LIST, TEXTS] = Field(
        default=(), description="PORT or HOST_PORT:PORT, published on loopback."
    )
    env: Annotated[tuple[Annotated[str, text(values.passed_variable)], ...], LIST, TEXTS] = Field(
        default=(), description="Names of the caller's variables to pass on."
    )

    def over(self, parent: Self) -> Self:
        """Of two mounts at one place, or two uses of one port, the later counts."""
        mounts = {mount.target: mount for mount in parent.mounts + self.mounts}
        inner = {port.split(":")[2] for port in self.ports}
        ports = (*(port for port in parent.ports if port.split(":")[2] not in inner), *self.ports)
        update = {
            "mounts": tuple(mounts.values()),
            "ports": tuple({(one.split(":")[1], "udp" in one): one for one in ports}.values()),
            "env": tuple(dict.fromkeys(parent.env + self.env)),
        }
        return self.model_copy(update=update)


def _run(value: object) -> object:
    if isinstance(value, dict):
        return {k: v for k, v in value.items() if v is not None or k not in Run.model_fields}
    fix = "A stack runs no commands as it is built. List packages under `pip`, `conda` or `apt`."
    raise BadValueError(InputError("this takes the keys mounts, ports and env", fix=fix))


class Stack(Strict):
    """A stackbuild stack. It needs `framework`, itself or through `extends`."""

    extends: Annotated[str | None, text(values.plain), SCALAR] = Field(
        default=None, description="The stack to start from: a name, or a path from this file."
    )
    framework: Annotated[
        str, text(lambda typed: str(names.parse_framework(values.plain(typed))))
    ] = Field(default="", description="The framework and its version, such as tensorflow==1.13.1.")
    cuda: Annotated[
        str | None, text(lambda typed: names.parse_cuda(values.plain(typed))), SCALAR
    ] = Field(default=None, description="The CUDA version, such as 10.0 or cu100.")
    cudnn: Annotated[str | None, _version("cuDNN"), SCALAR] = Field(
        default=None, description="The cuDNN version."
    )
    python: Annotated[str | None, _version("Python"), SCALAR] = Field(
        default=None, description="The Python version: 2.7, or from 3.5 on."
    )
    pip: Annotated[tuple[Annotated[str, text(values.requirement)], ...], LIST, TEXTS] = Field(
        default=(), description="Requirements, or URLs of wheels or sdists."
    )
    conda: Annotated[tuple[Annotated[str, text(values.conda_spec)], ...], LIST, TEXTS] = Field(
        default=(), description="Conda packages."
    )
    apt: Annotated[tuple[Annotated[str, text(values.apt_package)], ...], LIST, TEXTS] = Field(
        default=(), description="Packages of the base's own distribution."
    )
    without: Annotated[tuple[Annotated[str, text(_bare_name)], ...], LIST, TEXTS] = Field(
        default=(), description="Packages that the parent lists, and this stack does not take."
    )
    indexes: Annotated[tuple[Annotated[str, text(values.url)], ...], LIST, TEXTS] = Field(
        default=(), description="Python indexes that win over PyPI for the names they have."
    )
    channels: Annotated[tuple[Annotated[str, text(values.channel)], ...], LIST, TEXTS] = Field(
        default=(), description="Conda channels that win over conda-forge."
    )
    as_of: Annotated[str | None, text(values.day), SCALAR] = Field(
        default=None, description="Resolve Python packages as of this date."
    )
    gpus: Annotated[tuple[Annotated[str, BeforeValidator(_gpu)], ...], LIST, TEXTS] = Field(
        default=(), description="GPUs that it must run on, by name or compute capability."
    )
    devel: Annotated[bool, text(values.flag)] = Field(
        default=False, description="Keep nvcc and a compiler in the image."
    )
    base: Annotated[str | None, text(values.base), SCALAR] = Field(
        default=None, description="nvidia, packages, legacy, or any image."
    )
    env: Variables = Field(default={}, description="Environment variables, taken literally.")
    source: Annotated[dict[str, Source], BeforeValidator(by_package)] = Field(
        default={}, description="Packages to compile, the framework among them, by name."
    )
    probe: ProbeChecks = Field(
        default_factory=ProbeChecks, description="Further checks for the probe."
    )
    code: Annotated[
        Code | None, BeforeValidator(_code, json_schema_input_type=str | Code | None)
    ] = Field(default=None, description="Your project: its folder, from this file.")
    run: Annotated[Run, BeforeValidator(_run, json_schema_input_type=Run | None)] = Field(
        default_factory=Run, description="Mounts, ports and variables for `stackbuild run`."
    )

    def __hash__(self) -> int:
        return hash((self.framework, self.pip))

    def question(self) -> Question:
        """What `check` is asked about this stack."""
        versions = (self.framework, self.cuda or self._cuda_of_index(), self.cudnn, self.python)
        compiled = tuple(self._compiled(name, one) for name, one in self.sources().items())
        return Question(*versions, gpus=self.gpus, base=self.base, compiled=compiled)

    def _cuda_of_index(self) -> str | None:
        """Listing PyTorch's `whl/cu118` is how pip's users ask for that build."""
        request = names.parse_framework(self.framework)
        for index in self.indexes:
            variant = variant_served(index)
            if variant and not request.variant and framework_behind(index) == request.name:
                return names.parse_cuda(variant)
        return None

    @property
    def package(self) -> str:
        """The framework's name under `source`."""
        return frameworks()[names.parse_framework(self.framework).name].aliases[0]

    def sources(self) -> dict[str, Source]:
        """`source`, and the framework if it has no wheels."""
        framework = names.parse_framework(self.framework).name
        return ({} if has_wheels(framework) else {self.package: Source()}) | self.source

    def _compiled(self, name: str, source: Source) -> Compiled:
        is_framework, needs_nvcc = name == self.package, source.cuda
        if needs_nvcc is None and source.path:
            files = folders.entries(Path(source.path) / source.subdirectory, source.exclude)
            needs_nvcc = any(file.name.endswith(".cu") for file in files)
        gcc, bazel = source.tools.get("gcc"), source.tools.get("bazel")
        nvcc = is_framework or bool(needs_nvcc)
        return Compiled(name, is_framework, nvcc, self.gpus, gcc, bazel, source.network)

    def local_paths(self) -> list[Path]:
        """The folders and files whose content is part of the stack's meaning."""
        return [path for source in self.source.values() for path in source.local_paths()]

    def portable(self, place: Callable[[Path], str]) -> dict[str, Any]:
        """The keys of one file with the same meaning. `place` renames each local path."""
        left_out = {"extends", "without", "source", *_PERSONAL}
        keys = self.model_dump(mode="json", exclude_defaults=True, exclude=left_out)
        sources = {name: source.written(place) for name, source in self.source.items()}
        return keys | ({"source": sources} if sources else {})

    def choice(self, **changes: Any) -> Choice:
        """The versions filled in, with `changes` to the question. Refuses what can't work."""
        choice = choose(replace(self.question(), **changes), self.day())
        # conda-forge has no nvcc before CUDA 12.
        return (
            replace(choice, base="legacy") if self.devel and legacy_cudas(choice.cuda) else choice
        )

    def day(self) -> date | None:
        return date.fromisoformat(self.as_of) if self.as_of else None

    def checksum(self) -> str:
        """Of the meaning alone. Defaults are left out, so that a new key stales no old lock."""
        left_out = {"extends", "without", *_PERSONAL}
        meaning = self.model_dump(mode="json", exclude_defaults=True, exclude=left_out)
        if self.source:
            meaning["source"] = {name: source.meaning() for name, source in self.source.items()}
        for key in meaning.keys() & {"pip", "conda", "apt", "gpus"}:
            meaning[key] = sorted(set(meaning[key]))
        return digest_of(json.dumps(meaning, sort_keys=True).encode())


def json_schema() -> dict[str, Any]:
    schema = Stack.model_json_schema()
    for model in (schema, *schema["$defs"].values()):
        for entry in model["properties"].values():
            entry.pop("default", None)
            entry.pop("title", None)
    required = [{"required": ["framework"]}, {"required": ["extends"]}]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "anyOf": required}
