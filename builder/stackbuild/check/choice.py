"""Fills in what a question leaves open, and says how to install the result."""

import datetime
from dataclasses import dataclass
from functools import lru_cache

from stackbuild.check.compiling import architectures, is_compiled
from stackbuild.check.defaults import (
    cudnn_ceiling,
    default_base,
    default_python,
    expected_cudnn,
    held_cudnn,
)
from stackbuild.check.judgement import judge
from stackbuild.check.question import Question, understand
from stackbuild.check.rules import cuda_of
from stackbuild.check.verdict import verdict_of
from stackbuild.errors import IncompatibleError
from stackbuild.facts.builds import Build, builds, distributions
from stackbuild.facts.frameworks import frameworks
from stackbuild.facts.quirks import Kind, companions, quirks
from stackbuild.facts.recipes import recipe_rows, recipe_values
from stackbuild.facts.versions import key, major, minor


@dataclass(frozen=True)
class Cap:
    """A constraint that applies only if its package is installed."""

    requirement: str
    reason: str


@dataclass(frozen=True)
class Choice:
    framework: str
    version: str
    cuda: str
    cudnn: str | None
    """May be partial. None if none is needed, or if the wheel holds one of unknown version."""
    python: str
    distribution: str
    requirements: tuple[str, ...]
    indexes: tuple[str, ...]
    """Besides PyPI. One that ends in `.html` is a flat page of links."""
    cuda_in_wheels: bool
    aliases: tuple[str, ...]
    """Names that mean `distribution`, and must never be installed beside it."""
    caps: tuple[Cap, ...]
    cuda_extras: tuple[str, ...]
    """Conda packages that belong with CUDA."""
    apt: tuple[str, ...]
    base: str
    """The default kind, whatever base the question names."""
    variant: str | None = None
    newest_until: datetime.date | None = None
    """The last day before a later release came out. None while there is none."""
    notes: tuple[str, ...] = ()
    from_source: bool = False
    """Then `requirements` are only what the framework needs and does not declare."""
    architectures: tuple[str, ...] = ()
    """What anything in the stack is compiled for."""
    expected_cudnn: str | None = None
    """What `cudnn` comes to at most, once it is locked on the question's base."""


@lru_cache(256)
def choose(question: Question, as_of: datetime.date | None = None) -> Choice:
    """The newest release that fits, in its preferred build; none after `as_of` unless pinned."""
    given = understand(question)
    judgement = judge(given, as_of.isoformat() if as_of else None)
    verdict = verdict_of(question, given, judgement)
    if verdict.problems:
        raise IncompatibleError(
            "\n".join(problem.message for problem in verdict.problems),
            fix="\n".join((*verdict.suggestions, *verdict.notes)),
        )
    build = judgement.build
    cuda, cudnn = cuda_of(build, given), held_cudnn(build, given)
    python = default_python(build, given.python)
    fields = {
        "distribution": build.distribution,
        "version": build.version,
        "variant": build.variant,
        "local": f"+{build.variant}" if build.index else "",
        "binary": build.binary,
        "binary_version": build.binary_version,
        "python_tag": _python_tag(python),
        "cuda": minor(cuda),
        "cudnn": cudnn,
    }

    def needed(kind: Kind) -> tuple[str, ...]:
        found = quirks(kind, build, cuda, given.capabilities)
        return tuple(quirk.value.format_map(fields) for quirk in found)

    caps = [
        Cap(quirk.value.format_map(fields), quirk.reason.format_map(fields))
        for quirk in quirks("cap", build, cuda, given.capabilities)
        if cudnn or "{cudnn}" not in quirk.value
    ]
    if last := cudnn_ceiling(build, given):
        limit = f"nvidia-cudnn-cu{major(cuda)}<{major(last)}.{key(last)[1] + 1}"
        gpus = "the stack's `gpus`" if given.gpus else f"every GPU of CUDA {major(cuda)}"
        caps.append(Cap(limit, f"cuDNN {last} is the last with kernels for {gpus}"))
    caps += [Cap(one.format_map(fields), f"it goes with {build}") for one in companions(build)]
    from_source, release = is_compiled(build, given), (build.framework, build.version)
    if from_source:
        rows = recipe_rows("cap", *release)
        caps += [Cap(row["value"], row["reason"]) for row in rows]
    base = default_base(build, given)
    # Before CUDA 11 the packages base has no nvcc, and NVIDIA's images are gone.
    if (from_source or any(one.needs_nvcc for one in given.compiled)) and key(cuda) < (11,):
        base = "legacy"
    names = {*frameworks()[build.framework].aliases, *distributions(build.framework)}
    return Choice(
        framework=build.framework,
        version=build.version,
        cuda=cuda,
        cudnn=cudnn,
        python=python,
        distribution=build.distribution,
        requirements=(*(one.format_map(fields) for one in build.requirements), *needed("pip")),
        indexes=(build.index,) if build.index else (),
        cuda_in_wheels=build.supply != "image",
        aliases=tuple(sorted(names - {build.distribution})),
        caps=tuple(caps),
        cuda_extras=needed("conda"),
        apt=(*needed("apt"), *(recipe_values("image-apt", *release) if from_source else ())),
        base=base,
        variant=build.variant or None,
        newest_until=_newest_until(build),
        notes=verdict.notes,
        from_source=from_source,
        architectures=architectures(build, given, cuda) if from_source or given.compiled else (),
        expected_cudnn=expected_cudnn(build, given, given.base or base),
    )


def _python_tag(python: str) -> str:
    tag = "cp" + minor(python).replace(".", "")
    flags = "mu" if key(python) < (3,) else "m" if key(python) < (3, 8) else ""
    return f"{tag}-{tag}{flags}"


def _newest_until(build: Build) -> datetime.date | None:
    later = [
        other.date
        for other in builds(build.framework)
        if build.date and other.date > build.date and key(other.version) > key(build.version)
    ]
    return datetime.date.fromisoformat(min(later)) - datetime.timedelta(days=1) if later else None
