"""A stack's recipe as far as the facts tell it, with no lock and so without the network."""

from collections.abc import Iterator
from datetime import date

from stackbuild.check import Choice
from stackbuild.facts.bases import legacy_cudas
from stackbuild.facts.recipes import recipe_values
from stackbuild.lock.model import Base, Target
from stackbuild.lock.recipe import Recipe, RecipeStep
from stackbuild.plan.compiling import SourceBuild, compile_summary
from stackbuild.plan.files import command
from stackbuild.plan.recipe import arrange
from stackbuild.plan.steps import BOOTSTRAP, record_step
from stackbuild.stack.model import Stack


def draft(
    stack: Stack, choice: Choice, kind: str, image: str | None
) -> tuple[Target, Base, Recipe]:
    """`kind` and `image` are the base's, as `resolve.base.kinds` gives them."""
    versions = ("framework", "version", "cuda", "cudnn", "python")
    # A draft has no date yet, and prints none.
    target = Target(**{name: getattr(choice, name) for name in versions}, as_of=str(date.min))
    cuda = choice.cuda if image and "nvidia/cuda" in image else None
    base = Base(kind="image" if image else "packages", image=image, distribution="", cuda=cuda)
    steps = (*_base_steps(choice, kind), *_python_steps(stack, choice))
    by_name = {step.name: step for step in steps}
    return target, base, arrange(stack, target, base, by_name, [*_builds(stack, choice)], {})


def _step(name: str, summary: str, *actions: str) -> RecipeStep:
    return RecipeStep(name=name, summary=summary, run=command(actions))


def _base_steps(choice: Choice, kind: str) -> Iterator[RecipeStep]:
    has_cudnn = choice.cudnn and not choice.cuda_in_wheels
    if kind == "legacy":
        ubuntu = legacy_cudas(choice.cuda)[0].ubuntu
        installer = "dpkg" if ubuntu == "14.04" else "apt"
        yield _step("os", f"Ubuntu {ubuntu}", installer)
        yield _step("cuda", f"CUDA {choice.cuda}", installer, "legacy")
        if has_cudnn:
            yield _step("cudnn", f"cuDNN {choice.cudnn}", installer)
    elif kind == "packages":
        yield RecipeStep(name="os", summary="Debian 12", run=BOOTSTRAP)
        if not choice.cuda_in_wheels:
            yield _step("cuda", f"CUDA {choice.cuda}", "conda", "cuda")
        if has_cudnn:
            yield _step("cudnn", f"cuDNN {choice.cudnn}", "conda", "cuda")


def _python_steps(stack: Stack, choice: Choice) -> Iterator[RecipeStep]:
    yield _step("python", f"Python {choice.python}", "conda")
    summary = f"What {stack.package} needs" if choice.from_source else " ".join(choice.requirements)
    if choice.apt:
        yield _step("framework-system", f"What {stack.package} needs of the system", "apt")
    yield _step("framework", summary, "pip")
    if managers := [name for name in ("apt", "conda") if getattr(stack, name)]:
        yield _step("user-system", "The stack's apt and conda packages", *managers)
    if stack.pip:
        yield _step("user", "The stack's pip packages", "pip")
    yield record_step({})


def _builds(stack: Stack, choice: Choice) -> Iterator[SourceBuild]:
    for name, source in sorted(stack.sources().items()):
        is_framework = name == stack.package
        tested = recipe_values("bazel", choice.framework, choice.version) if is_framework else []
        tools = ({"bazel": tested[0]} if tested else {}) | source.tools
        pinned = "".join(f", {tool} {version}" for tool, version in sorted(tools.items()))
        known = choice.architectures if is_framework or source.cuda else ()
        yield SourceBuild(
            name,
            is_framework,
            (_step("toolchain", f"The compilers{pinned}", "apt", "toolchain"),),
            _step("compile", compile_summary(name, known, source), "compile"),
            _step("built", f"The wheel of {name}", "built"),
        )
