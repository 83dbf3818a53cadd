"""The steps that compile a package in a stage of its own, and install its wheel."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter

from stackbuild.facts.cuda import DEBIAN_TOOLKIT, nvcc_for
from stackbuild.facts.versions import minor
from stackbuild.lock.model import Artifact, Compilation, Lock
from stackbuild.lock.recipe import (
    COMPILED_FOR,
    MUST_HAVE_KERNELS,
    RecipeStage,
    RecipeStep,
    StepFile,
)
from stackbuild.plan.files import (
    PYTHON_PREFIX,
    conda_files,
    deb_files,
    lines,
    make_step,
    named,
    placed,
    scripts,
    sdist_files,
)
from stackbuild.plan.layers import cuda_prefix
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
    as_tool: RecipeStep | None = None  # installs it where another source compiles
    builds_on: tuple[str, ...] = ()

    def stage(self, parent: str, others: Sequence["SourceBuild"] = ()) -> RecipeStage:
        below = (
            one.as_tool.model_copy(update={"mount": one._stage_name})
            for one in others
            if one.as_tool and one.name in self.builds_on
        )
        last = self.compile.model_copy(update={"compiles": self.name, "alone": True})
        steps = (*self.preparation, *below, last)
        return RecipeStage(name=self._stage_name, parent=parent, steps=steps)

    def step_in_image(self) -> RecipeStep:
        return self.install.model_copy(update={"mount": self._stage_name})

    @property
    def _stage_name(self) -> str:
        return f"compile-{self.name}"


def in_build_order(builds: Sequence[SourceBuild]) -> list[SourceBuild]:
    """Each after those that it builds on."""
    by_name = {one.name: one for one in builds}
    order = TopologicalSorter({one.name: one.builds_on for one in builds}).static_order()
    return [by_name[name] for name in order if name in by_name]


def source_build(
    one: Compilation, source: Source, lock: Lock, first: RecipeStep | None = None
) -> SourceBuild:
    """`first` brings system packages that the compilers' pins count on."""
    cuda = minor(lock.target.cuda)
    preparation = [first] if first and not one.is_framework else []
    if one.gcc:
        debs = _of_kind(one.toolchain, "deb")
        files = deb_files([deb for deb in debs if deb.name not in DEBIAN_TOOLKIT], lock)
        if toolkit := [deb for deb in debs if deb.name in DEBIAN_TOOLKIT]:
            files |= placed("toolkit", toolkit) | scripts("source/debian-nvcc.sh")
        if from_conda := _of_kind(one.toolchain, "conda"):
            files |= conda_files(from_conda, cuda_prefix(lock), lock)
            files |= scripts("link-wheels.sh")
        files |= scripts("source/toolchain.sh") | {"toolchain.txt": lines(f"{one.gcc} {cuda}")}
        nvcc = nvcc_for(cuda, lock.base.kind)
        summary = f"gcc {one.gcc}, and nvcc {nvcc}" if one.architectures else f"gcc {one.gcc}"
        preparation.append(make_step("toolchain", summary, files, lock))
    if tools := _of_kind(one.tools, "deb", "conda"):
        files = deb_files(_of_kind(tools, "deb"), lock)
        files |= conda_files(_of_kind(tools, "conda"), "/opt/tools", lock)
        files.pop("cuda.sh", None)
        preparation.append(make_step("tools", f"Tools for {one.name}: {named(tools)}", files, lock))
    conda = lock.layer("user", "conda")
    if conda and not (first or one.is_framework or (one.from_pip and one.kernels)):
        files = conda_files(conda, PYTHON_PREFIX, lock)
        preparation.append(make_step("conda", "The stack's conda packages", files, lock))

    python_tools = _of_kind(one.tools, "wheel", "sdist")
    files = scripts("source/compile.sh", "source/checks.sh", "source/repack.py")
    files |= scripts("source/nvcc.sh") if one.recipe == "pip" else {}
    if one.architectures and not one.is_framework and (one.kernels or not one.from_pip):
        files |= scripts("source/as_if_gpu.py", "source/in_parallel.py")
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

    files = scripts("source/built.sh", "bytecode.py") | {"package.txt": lines(one.name)}
    as_tool = make_step("built", f"The wheel of {one.name}, to build on", files, lock)
    if not source.no_deps:
        others = (other for other in lock.sources if other is not one and not one.is_framework)
        files["sources.txt"] = lines(*(f"requires {other.name}," for other in others))
    if one.architectures:
        demands = [MUST_HAVE_KERNELS] if one.kernels else []
        files["kernels.txt"] = lines(COMPILED_FOR + " ".join(one.architectures), *demands)
    install = make_step("built", f"The wheel of {one.name}", files, lock)
    steps = (tuple(preparation), compile, install)
    return SourceBuild(one.name, one.is_framework, *steps, as_tool, one.builds_on)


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
        "OPTIONS": " ".join(one.options),
        "NETWORK": "yes" if source.network else "",
        "SECONDS": str(source.timeout or (24 if one.is_framework else 4) * _HOUR),
        "JOB_MB": str(4096 if one.architectures else 2048),
    }
    assignments = tuple(f"SB_{name}={shlex.quote(value)}" for name, value in values.items())
    switches = (f': "${{{name}:={value}}}"' for name, value in one.switches)  # the stack's win
    return StepFile(source_env=True, lines=(*assignments, *switches))
