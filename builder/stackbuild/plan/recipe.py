"""A whole recipe: the steps in their stages, and the image's variables and labels."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Literal

from pydantic import ValidationError

from stackbuild.errors import InputError
from stackbuild.facts.versions import key, minor
from stackbuild.lock.model import FORMAT, Base, Layer, Lock, Target, locked_libraries
from stackbuild.lock.recipe import (
    CHECKS_LABEL,
    INHERITED_PATH,
    LABEL_PREFIX,
    TITLE_LABEL,
    Recipe,
    RecipeStage,
    RecipeStep,
    StepFile,
)
from stackbuild.oci.tar import EPOCH
from stackbuild.plan.compiling import SourceBuild, in_build_order, source_build
from stackbuild.plan.files import PYTHON_PREFIX, scripts_of
from stackbuild.plan.layers import first_stages, layered, pins_of, scheme
from stackbuild.plan.steps import Steps, base_steps, python_steps, record_step
from stackbuild.stack.model import Stack
from stackbuild.stack.source import Source

CUDA_PATH = ("/usr/local/nvidia/bin", "/usr/local/cuda/bin")
SYSTEM_PATH = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")


def planned(stack: Stack, lock: Lock) -> Lock:
    """The lock with today's recipe, in place of any that it has."""
    named = {LABEL_PREFIX + "packages": " ".join(named_packages(stack))}
    return _with_recipe(stack, lock, FORMAT, named)


@lru_cache(32)  # `list` and `report` render every stack, and many may differ only in name
def migrated(stack: Stack, lock: Lock) -> Lock:
    """A format 1 lock with today's recipe. Its image still carries the lock in format 1, so
    migrating changes neither the image nor its tag. A lock that has a recipe keeps it."""
    return lock if lock.recipe else _with_recipe(stack, lock, 1, {})


def _with_recipe(stack: Stack, lock: Lock, carried: Literal[1, 2], labels: dict[str, str]) -> Lock:
    """`carried` is the format of the lock's copy in the image."""
    try:
        record = {"record.sh": StepFile(script="record.sh"), "stack.lock": StepFile(lock=carried)}
        steps = base_steps(lock) | python_steps(lock) | {"record": record_step(record)}
        # In format 1, compilers were locked on top of the stack's own system packages.
        first = steps.get("user-system") if carried == 1 else None
        builds = [
            source_build(one, stack.source.get(one.name, Source()), lock, first)
            for one in lock.sources
        ]
        labels = library_labels(lock) | labels
        recipe = arrange(stack, lock.target, lock.base, steps, builds, labels, lock)
    except ValidationError as error:
        cause = error.errors()[0]["msg"].removeprefix("Value error, ")
        fix = "Restore it from version control, or pin afresh with `stackbuild lock --update`."
        raise InputError(f"no image can be made of this lock: {cause}", fix=fix) from None
    return lock.model_copy(update={"format": FORMAT, "recipe": recipe})


def arrange(
    stack: Stack,
    target: Target,
    base: Base,
    steps: Steps,
    builds: Sequence[SourceBuild],
    more_labels: Mapping[str, str],
    lock: Lock | None = None,
) -> Recipe:
    """A draft has no lock, and so no layers of packages."""
    env = image_env(target, base)
    if any("triton" in step.run for step in steps.values()):
        env["TRITON_PTXAS_PATH"] = "/opt/stackbuild/triton-ptxas"
    labels = {**target_labels(target, base.image or base.kind), **more_labels}
    if builds:
        names = [build.name for build in builds]
        networked = [name for name in names if stack.source.get(name, Source()).network]
        labels[LABEL_PREFIX + "compiled"] = " ".join(names)
        labels[LABEL_PREFIX + "network"] = " ".join(networked)
    stages = _stages(steps, builds, lock)
    return Recipe(
        epoch=EPOCH,
        path=(f"{PYTHON_PREFIX}/bin", *_path_of(base)),
        env=tuple(env.items()),
        labels=tuple(labels.items()),
        clears_entrypoint="nvidia/cuda:" in (base.image or ""),
        system=steps.get("os"),
        scheme=scheme(lock) if lock and any(stage.has_wheels for stage in stages) else None,
        stages=stages,
        scripts=scripts_of([*steps.values(), *(step for one in stages for step in one.steps)]),
    )


def _stages(
    steps: Steps, builds: Sequence[SourceBuild], lock: Lock | None
) -> tuple[RecipeStage, ...]:
    """Whatever needs a compiler is built in a side stage, so that the image gets none."""

    def listed(*names: str) -> list[RecipeStep]:
        """A step whose packages include sdists mounts the stage that builds them."""
        found = (steps[name] for name in names if name in steps)
        return [
            step.model_copy(update={"mount": side})
            if (side := f"{step.name}-sdists") in steps
            else step
            for step in found
        ]

    def stage(name: str | None, parent: str | None, own: list[RecipeStep]) -> RecipeStage:
        return RecipeStage(name=name, parent=parent, steps=tuple(own))

    def sdists(name: str, parent: str | None) -> list[RecipeStage]:
        return [stage(name, parent, listed(name))] if name in steps else []

    def wheels(layer: Layer, parent: str | None) -> list[RecipeStage]:
        pins = pins_of(layered(lock, layer), lock) if lock else ()
        return [RecipeStage(name=f"{layer}-wheels", parent=parent, layers=pins)] if pins else []

    stages = first_stages(listed("cuda", "cudnn", "python", "framework-system"), lock)
    parent = stages[-1].name
    large = wheels("framework", parent)
    stages += sdists("framework-sdists", parent) + large
    parent, framework = large[0].name if large else parent, listed("framework")
    if compiled := next((build for build in builds if build.is_framework), None):
        stages += [stage("requirements", parent, framework), compiled.stage("requirements")]
        parent, framework = "requirements", [compiled.step_in_image()]

    # An extension's stage starts below all that is the user's, so that a change there leaves its
    # wheel in the cache.
    extensions = in_build_order([build for build in builds if build is not compiled])
    stages.append(stage("framework", parent, framework))
    stages += [one.stage("framework", extensions) for one in extensions]
    parent = "framework"
    if system := listed("user-system"):
        stages.append(stage("user-system", parent, system))
        parent = "user-system"
    large = wheels("user", parent)
    stages += sdists("user-sdists", parent) + large
    user = listed("user-bytecode", "user") + [one.step_in_image() for one in extensions]
    return (*stages, stage(None, large[0].name if large else parent, user + listed("record")))


def _path_of(base: Base) -> tuple[str, ...]:
    if base.cuda:
        return (INHERITED_PATH,)
    return (*CUDA_PATH, INHERITED_PATH) if base.image else (*CUDA_PATH, *SYSTEM_PATH)


def image_env(target: Target, base: Base) -> dict[str, str]:
    """What NVIDIA's images set, for a base that is not one of them."""
    env = {"LANG": "C.UTF-8"}
    if base.cuda:
        return env
    major = key(target.cuda)[0]
    return env | {
        "CUDA_VERSION": target.cuda,
        "LD_LIBRARY_PATH": "/usr/local/nvidia/lib:/usr/local/nvidia/lib64",
        "NVIDIA_DRIVER_CAPABILITIES": "compute,utility",
        # From CUDA 11 on, any minor runs on its major's first driver.
        "NVIDIA_REQUIRE_CUDA": f"cuda>={f'{major}.0' if major >= 11 else minor(target.cuda)}",
        "NVIDIA_VISIBLE_DEVICES": "all",
    }


def target_labels(target: Target, base: str) -> dict[str, str | None]:
    """`render.labels` reads these back. Every key is always there, so that none is inherited from
    a base that stackbuild made."""
    cudnn = f", cuDNN {target.cudnn}" if target.cudnn else ""
    summary = (
        f"{target.framework} {target.version}, CUDA {target.cuda}{cudnn}, Python {target.python}"
    )
    values = target.model_dump(include={"framework", "version", "cuda", "cudnn", "python"})
    return {
        TITLE_LABEL: None,
        "org.opencontainers.image.description": summary,
        "org.opencontainers.image.version": target.version,
        **{LABEL_PREFIX + name: value or "" for name, value in (values | {"base": base}).items()},
        CHECKS_LABEL: None,
    }


def library_labels(lock: Lock) -> dict[str, str]:
    """A label for each library that the target does not tell."""
    return {
        f"{LABEL_PREFIX}wheel.{name}": version
        for name, version in locked_libraries(lock).items()
        if version and version != getattr(lock.target, name, None)
    }


def named_packages(stack: Stack) -> tuple[str, ...]:
    """The names under `pip`, `conda` and `source`, but for the framework's."""
    names = {re.split(r"[^\w.-]", text)[0] for text in (*stack.pip, *stack.conda, *stack.source)}
    return tuple(sorted(names - {stack.package}))
