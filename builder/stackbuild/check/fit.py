"""Does it run on this GPU and driver? Every command that says so asks `fit`.

The subject is a stack, as a `Question`, or a built image, as its `ImageContents`. Both come to one
build, which is judged by the rules that `check` uses.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cache, lru_cache, partial
from typing import Literal

from stackbuild.check.candidates import candidates
from stackbuild.check.compiling import architectures, nvcc_driver_problems
from stackbuild.check.judgement import Judgement, all_doubts, judge
from stackbuild.check.kernels import gpu_support
from stackbuild.check.libraries import cudnn_predates, takes_cuda
from stackbuild.check.question import Given, Libraries, Problem, Question, understand
from stackbuild.check.rules import cuda_of, machine_problems
from stackbuild.check.verdict import notes, stack_problems
from stackbuild.errors import InputError
from stackbuild.facts.builds import Build, builds
from stackbuild.facts.cuda import nvcc_for
from stackbuild.facts.frameworks import frameworks
from stackbuild.facts.gpus import Support, as_on_linux, support
from stackbuild.facts.names import FrameworkRequest, parse_gpu
from stackbuild.host.text import joined, sentence

_VERSION = re.compile(r"[0-9]{1,6}(\.[0-9]{1,6}){0,3}(\.post[0-9]{1,6})?")


@dataclass(frozen=True)
class Kernels:
    """The architectures of a package that was compiled beside the framework."""

    name: str
    sass: tuple[str, ...]
    ptx: tuple[str, ...]


@dataclass(frozen=True)
class ImageContents:
    """What is known of a built image. It may be anyone's, so any part may be missing or odd."""

    framework: str | None = None
    version: str | None = None
    cuda: str | None = None
    base: str | None = None
    libraries: Libraries = field(default_factory=Libraries)
    sass: tuple[str, ...] = ()  # of the framework's own binaries, which outrank the tables
    ptx: tuple[str, ...] = ()
    packages: tuple[Kernels, ...] = ()

    def question(self) -> Question:
        """A stack that would give such an image."""
        base = "nvidia" if "nvidia/cuda:" in (self.base or "") else self.base
        requirement = f"{self.framework}=={self.version}"
        return Question(requirement, self.cuda, base=base, held=self.libraries)


@dataclass(frozen=True)
class Fit:
    runs: Support
    verdict: Literal["ok", "untested", "incompatible"]
    reasons: tuple[str, ...]
    """Why not; or, if it runs, what is worth knowing."""
    doubts: tuple[str, ...] = ()
    """Those of the reasons that make it `untested`."""


Judge = Callable[[str | None, str | None], Fit]  # takes a GPU and a driver

NO_GPU = Fit("no", "incompatible", ("This machine has no NVIDIA GPU, so only its CPU computes.",))


@lru_cache(1024)
def as_asked(name: str, capability: str | None) -> str | None:
    """A device as `fit` takes it: by name, which tells a data-centre GPU from a GeForce, unless
    the driver reports another capability for it. None if the facts know neither."""
    for text in filter(None, (name, capability)):
        with suppress(InputError):
            if capability in (parse_gpu(text).capability, None):
                return text
    return None


def fit(
    subject: Question | ImageContents,
    gpu: str | None,
    driver: str | None,
    as_of: date | None = None,
    *,
    start_up_checked: bool = True,
) -> Fit:
    """The verdict of `check`, without its search for remedies, which is slow."""
    if isinstance(subject, ImageContents):
        given = replace(_given(subject, gpu, driver), start_up_checked=start_up_checked)
        return _fit(_judge_image(subject, given), given, subject.packages)
    given = understand(replace(subject, gpus=(gpu,) if gpu else (), driver=driver))
    given = replace(given, start_up_checked=start_up_checked)
    judgement = judge(given, as_of.isoformat() if as_of else None)
    faults = (*judgement.problems, *stack_problems(judgement.build, given))
    packages = tuple(_to_compile(judgement.build, given))
    return _fit(replace(judgement, problems=faults), given, packages)


@lru_cache(256)
def judge_for(subject: Question | ImageContents, as_of: date | None = None) -> Judge:
    """`fit` for many machines. Equal subjects get the same judge, which works each answer out
    once: a lab's stacks mostly differ in packages, and its machines in name."""
    return cache(partial(fit, subject, as_of=as_of))


def _fit(judgement: Judgement, given: Given, packages: tuple[Kernels, ...]) -> Fit:
    build = judgement.build
    if faults := judgement.problems:
        # The GPU first, since no driver mends that.
        ranked = sorted(faults, key=lambda problem: problem.part == "driver")
        reasons = [sentence(problem.message) for problem in ranked]
        only_driver = all(problem.part == "driver" for problem in faults)
        if only_driver and not machine_problems(build, replace(given, base="packages")):
            reasons[0] += " Built with `--base packages`, it would run."
        return Fit("no", "incompatible", tuple(reasons))
    packages_on_ptx = [
        f"{package.name} is not compiled for {gpu}, and reaches it through PTX."
        for gpu in given.gpus
        for package in packages
        if support(package.sass, package.ptx, gpu.capability) == "jit"
    ]
    through_jit = packages_on_ptx or any(
        gpu_support(build, gpu, cuda_of(build, given)) == "jit"
        or cudnn_predates(build, given, cuda_of(build, given), gpu)
        for gpu in given.gpus
    )
    return Fit(
        "jit" if through_jit else "native",
        "untested" if judgement.doubts else "ok",
        (*packages_on_ptx, *notes(judgement, given)),
        judgement.doubts,
    )


def _to_compile(build: Build, given: Given) -> Iterator[Kernels]:
    for package in given.compiled:
        are_known = package.gpus or package.architectures
        if package.needs_nvcc and are_known and not package.is_framework:
            targets = package.architectures or architectures(build, given, cuda_of(build, given))
            yield Kernels(package.name, targets, targets[-1:])


def _given(image: ImageContents, gpu: str | None, driver: str | None) -> Given:
    driver = _version(driver)
    return Given(
        FrameworkRequest(image.framework or ""),
        cuda=_version(image.cuda),
        cudnn=None,
        python=None,
        gpus=(parse_gpu(gpu),) if gpu else (),
        driver=driver and as_on_linux(driver),
        base=image.base or "unknown",
        held=Libraries(_version(image.libraries.cudnn), _version(image.libraries.ptxas)),
    )


def _version(text: str | None) -> str | None:
    found = _VERSION.match(text or "")
    return found[0] if found else None


def _judge_image(image: ImageContents, given: Given) -> Judgement:
    """Where its CUDA is not known it may be any of several builds, and gets the benefit."""
    pool, stand_in = _builds(image)
    judged = ((build, machine_problems(build, given)) for build in pool)
    build, faults = min(judged, key=lambda pair: len(pair[1]))
    faults += tuple(_package_problems(image.packages, given))
    doubts = all_doubts(build, given, stand_in)
    if isinstance(build, _Unlisted):
        doubts = (f"The facts don't cover {build}.", *doubts)
    return Judgement(build, faults, doubts, (build,))


def _package_problems(packages: tuple[Kernels, ...], given: Given) -> Iterator[Problem]:
    for package in packages:
        targets = list(dict.fromkeys(package.sass + package.ptx))
        for gpu in given.gpus:
            if targets and support(package.sass, package.ptx, gpu.capability) == "no":
                built = joined(targets, "and")
                message = f"{package.name} is compiled for {built}, and does not run on {gpu}"
                yield Problem("gpu", message)
        if targets and given.cuda:
            nvcc = nvcc_for(given.cuda, given.base)
            found = nvcc_driver_problems(package.name, package.sass, package.ptx, nvcc, given)
            yield from (problem for problem, _ in found)


@lru_cache(256)
def _builds(image: ImageContents) -> tuple[tuple[Build, ...], str | None]:
    """What the image may hold, and the release whose facts were borrowed for that, if any."""
    cuda = _version(image.cuda)
    official, stand_in = _official(image.framework, _version(image.version))
    pool = [build for build in official if not cuda or takes_cuda(build, cuda)]
    if not pool:
        # One from source or from elsewhere, of whose binaries the tables know nothing.
        model = official[0] if official else _unlisted(image)
        unknown = replace(model, supply="image", cudnn="", cudnn_rule="optional", sass=(), ptx=())
        pool = [replace(unknown, cuda=cuda or "", cuda_range="", needs=())]
    if image.sass or image.ptx:
        pool = [
            build if build.compiles_at_run_time else replace(build, sass=image.sass, ptx=image.ptx)
            for build in pool
        ]
    return tuple(pool), stand_in


def _official(framework: str | None, version: str | None) -> tuple[list[Build], str | None]:
    if not (framework and version and framework in frameworks()):
        return [], None
    # Forks too, as an image does not say that it holds one.
    if listed := [build for build in builds(framework) if build.version == version]:
        return listed, None
    try:
        found = candidates(FrameworkRequest(framework, f"=={version}"))
    except InputError:
        return [], None
    if found.newer:
        return [replace(build, sass=(), ptx=()) for build in found.builds], found.stand_in
    return list(found.builds), found.stand_in


class _Unlisted(Build):
    """A release that the facts lack. Its CUDA and its binaries can still be judged."""

    def __str__(self) -> str:
        return f"{self.distribution} {self.version}".strip()


def _unlisted(image: ImageContents) -> Build:
    return _Unlisted(
        framework="",
        version=_version(image.version) or "",
        date="",
        variant="",
        distribution=image.framework or "this image",
        binary="",
        binary_version="",
        supply="image",
        cuda="",
        cuda_range="",
        cudnn="",
        cudnn_rule="optional",
        needs=(),
        pythons=(),
        compiles_at_run_time=False,
        sass=(),
        ptx=(),
        requirements=(),
        index="",
        measured=False,
    )
