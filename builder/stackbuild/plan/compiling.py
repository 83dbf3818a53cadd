"""The steps that compile a package in a stage of its own, and install its wheel."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from stackbuild.facts.cuda import DEBIAN_TOOLKIT, nvcc_for
from stackbuild.facts.versions import minor
from stackbuild.lock.model import Artifact, Compilation, Lock
from stackbuild.lock.recipe import RecipeStage, RecipeStep, StepFile
from stackbuild.plan.files import (
    conda_files,
    deb_files,
    lines,
    make_step,
    named,
    placed,
    scripts,
    sdist_files,
)
from stackbuild.stack.source import Source

_HOUR = 3600


@dataclass(frozen=True)
class SourceBuild:
    """One package's steps, before they have their place among the stages."""

    name: str
    is_framework: bool
    preparation: tuple[RecipeStep, ...]
    compile: RecipeStep
    install: RecipeStep

    def stage(self, parent: str) -> RecipeStage:
        last = self.compile.model_copy(update={"compiles": self.name})
        return RecipeStage(name=self._stage_name, parent=parent, steps=(*self.preparation, last))

    def step_in_image(self) -> RecipeStep:
        return self.install.model_copy(update={"mount": self._stage_name})

    @property
    def _stage_name(self) -> str:
        return f"compile-{self.name}"


def source_build(one: Compilation, source: Source, lock: Lock) -> SourceBuild:
    cuda = minor(lock.target.cuda)
    preparation = []
    if one.gcc:
        debs = _of_kind(one.toolchain, "deb")
        files = deb_files([deb for deb in debs if deb.name not in DEBIAN_TOOLKIT], lock)
        if toolkit := [deb for deb in debs if deb.name in DEBIAN_TOOLKIT]:
            files |= placed("toolkit", toolkit) | scripts("source/debian-nvcc.sh")
        files |= conda_files(_of_kind(one.toolchain, "conda"), f"/usr/local/cuda-{cuda}", lock)
        files |= scripts("source/toolchain.sh") | {"toolchain.txt": lines(f"{one.gcc} {cuda}")}
        nvcc = nvcc_for(cuda, lock.base.kind)
        summary = f"gcc {one.gcc}, and nvcc {nvcc}" if one.architectures else f"gcc {one.gcc}"
        preparation.append(make_step("toolchain", summary, files, lock))
    if tools := _of_kind(one.tools, "deb", "conda"):
        files = deb_files(_of_kind(tools, "deb"), lock)
        files |= conda_files(_of_kind(tools, "conda"), "/opt/tools", lock)
        files.pop("cuda.sh", None)
        preparation.append(make_step("tools", f"Tools for {one.name}: {named(tools)}", files, lock))

    python_tools = _of_kind(one.tools, "wheel", "sdist")
    files = scripts("source/compile.sh", "source/checks.sh", "source/repack.py")
    files |= scripts("source/nvcc.sh") if one.recipe == "pip" else {}
    files["recipe.sh"] = StepFile(script=f"source/for-{one.recipe}.sh")
    files |= sdist_files(python_tools, (), lock) | placed("wheels", _of_kind(one.tools, "wheel"))
    files["tools.txt"] = lines(*(f"{tool.name}=={tool.version}" for tool in python_tools))
    files["settings.sh"] = _settings(one, source, lock)
    files["source"] = one.archive
    files |= {f"patches/{patch.name}": patch for patch in one.patches}
    if bazel := _of_kind(one.tools, "file"):
        files["bazel.sh"] = bazel[0]
    summary = compile_summary(one.name, one.architectures, source)
    compile = make_step("compile", summary, files, lock)

    files = scripts("source/built.sh", "bytecode.py")
    files["package.txt"] = lines(f"{one.name} {'no-deps' if source.no_deps else 'deps'}")
    install = make_step("built", f"The wheel of {one.name}", files, lock)
    return SourceBuild(one.name, one.is_framework, tuple(preparation), compile, install)


def compile_summary(name: str, architectures: Sequence[str], source: Source) -> str:
    summary = f"Compile {name}"
    if architectures:
        summary += f" for compute capability {', '.join(architectures)}"
    if source.cpu_flags:
        summary += f" with {' '.join(source.cpu_flags)}"
    return f"{summary}. The stack lets this step download" if source.network else summary


def _of_kind(packages: Sequence[Artifact], *kinds: str) -> list[Artifact]:
    return [package for package in packages if package.kind in kinds]


def _settings(one: Compilation, source: Source, lock: Lock) -> StepFile:
    values = {
        "NAME": one.name,
        "VERSION": one.version,
        "SUBDIRECTORY": source.subdirectory,
        "CUDA": minor(lock.target.cuda),
        "NVCC": nvcc_for(lock.target.cuda, lock.base.kind) or "",
        "CUDNN": (lock.target.cudnn or "") if one.is_framework else "",
        "GCC": one.gcc or "",
        "BAZEL": next((tool.version for tool in one.tools if tool.kind == "file"), ""),
        "ARCHITECTURES": " ".join(one.architectures),
        "CPU_FLAGS": " ".join(source.cpu_flags),
        "NETWORK": "yes" if source.network else "",
        "SECONDS": str(source.timeout or (24 if one.is_framework else 4) * _HOUR),
        "JOB_MB": str(4096 if one.architectures else 2048),
    }
    assignments = tuple(f"SB_{name}={shlex.quote(value)}" for name, value in values.items())
    return StepFile(source_env=True, lines=assignments)
