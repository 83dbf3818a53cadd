"""Judging what is compiled from source, where no wheel fixes the CUDA or the architectures."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from stackbuild.check.defaults import default_base
from stackbuild.check.question import Given, Problem
from stackbuild.check.rules import cuda_of
from stackbuild.facts.builds import Build
from stackbuild.facts.cuda import nvcc_for, packaged_cudnn, toolkit
from stackbuild.facts.gpus import generations, support
from stackbuild.facts.names import parse_gpu
from stackbuild.facts.recipes import recipe_rows, recipe_spans, recipe_values
from stackbuild.facts.versions import agree, at_least, key, major, minor, within
from stackbuild.host.text import joined


def is_compiled(build: Build, given: Given) -> bool:
    """A framework with no wheels is always compiled."""
    return not build.requirements or any(one.is_framework for one in given.compiled)


def as_compiled(build: Build, given: Given) -> Build:
    """The release as it comes out of the compiler, for the CUDA and cuDNN at hand."""
    cuda = given.cuda if given.cuda and toolkit(given.cuda) else build.cuda
    if not build.requirements:
        cuda = cuda_of(build, given)
    targets = architectures(build, given, cuda)
    spans = recipe_values("python", build.framework, build.version)
    pythons = tuple(one for one in build.pythons if all(within(one, span) for span in spans))
    uses_cudnn = build.cudnn_rule != "optional"
    return replace(
        build,
        variant="",
        supply="image",
        cuda=minor(cuda),
        cuda_range=minor(cuda) if build.requirements else build.cuda_range,
        cudnn=(given.cudnn or _cudnn(build, cuda)) if uses_cudnn else "",
        cudnn_rule="major" if uses_cudnn else "optional",
        needs=(),
        pythons=pythons,
        sass=targets,
        ptx=targets[-1:],
        requirements=(),
        index="",
    )


def architectures(build: Build, given: Given, cuda: str) -> tuple[str, ...]:
    """Those of the stack's GPUs, else the framework's, as far as this nvcc knows them."""
    kit = toolkit(cuda)
    known = [
        one
        for one in generations()
        if not kit or key(kit.min_capability) <= key(one) <= key(kit.max_capability)
        if one != "2.1"  # which has no PTX of its own
    ]
    wanted = [parse_gpu(gpu).capability for one in given.compiled for gpu in one.gpus]
    # With no stack yet, the GPUs asked about are the ones that it would be compiled for.
    wanted = wanted if given.compiled or build.requirements else given.capabilities
    wanted = wanted or [one.rstrip("af") for one in build.sass]
    # A GPU that is newer than nvcc gets the newest code that it can run or compile.
    nearest = (max((k for k in known if key(k) <= key(one)), key=key, default="") for one in wanted)
    firsts = {major(one): one for one in reversed(known)}.values()
    return tuple(sorted(set(nearest) - {""} or firsts, key=key))


def source_problems(build: Build, given: Given) -> Iterator[tuple[Problem, str]]:
    """Each with its remedy."""
    cuda = cuda_of(build, given)
    for package in given.compiled:
        # Before CUDA 11, what needs nvcc makes `legacy` the default.
        base = given.base or ("legacy" if key(cuda) < (11,) else default_base(build, given))
        nvcc = nvcc_for(cuda, base)
        kit = toolkit(nvcc or cuda)
        newest = kit.max_gcc if kit and package.needs_nvcc else ""
        if package.gcc and newest and not within(package.gcc, f"-{newest}"):
            message = f"nvcc {nvcc or minor(cuda)} takes gcc {newest} or older, not {package.gcc}"
            yield Problem("source", message), f"Leave `gcc` out of the tools of {package.name}."
        if package.needs_nvcc and not nvcc:
            message = f"{package.name} needs nvcc {minor(cuda)}, and this base's starts at CUDA 11"
            yield Problem("source", message), "Use `base: legacy`."
        elif package.is_framework and nvcc != minor(cuda):
            message = f"{package.name} needs nvcc {minor(cuda)}, and this base has only {nvcc}"
            yield Problem("source", message), f"Use `cuda: {nvcc}`, or `base: nvidia`."
        if package.is_framework:
            yield from _framework_problems(build, package.bazel, package.network)
        elif package.needs_nvcc:
            targets = package.architectures or architectures(build, given, cuda)
            are_known = package.gpus or package.architectures
            for gpu in given.gpus:
                if are_known and support(targets, targets[-1:], gpu.capability) == "no":
                    built = joined(list(targets), "and")
                    message = f"{package.name} is compiled for {built}, and does not run on {gpu}"
                    yield Problem("gpu", message), f"Add {gpu.name} to the stack's `gpus`."
            yield from nvcc_driver_problems(package.name, targets, targets[-1:], nvcc, given)


def nvcc_driver_problems(
    package: str, sass: Sequence[str], ptx: Sequence[str], nvcc: str | None, given: Given
) -> Iterator[tuple[Problem, str]]:
    """A package's nvcc may be newer than the stack's CUDA. Its kernels run on any driver of their
    major's minor-version compatibility, but its PTX only from the driver that came with it."""
    kit, driver = toolkit(nvcc) if nvcc else None, given.driver
    if not (kit and driver):
        return
    first = toolkit(f"{major(kit.version)}.0") if kit.compat_driver else kit
    if first and not at_least(driver, first.driver_floor):
        return  # the stack's CUDA rules this driver out already
    if not at_least(driver, kit.driver_floor):
        message = f"{package} is compiled by nvcc {nvcc}, which needs driver {kit.driver_floor}"
        yield Problem("source", f"{message} or newer, not {driver}"), "Use a newer driver."
    elif kit.min_driver and not at_least(driver, kit.min_driver):
        for gpu in given.gpus:
            if support(sass, ptx, gpu.capability) == "jit":
                message = (
                    f"{package} reaches {gpu} only through the PTX of nvcc {nvcc}, which driver "
                    f"{driver} can't compile: that takes {kit.min_driver} or newer"
                )
                remedy = f"Use a newer driver, or add {gpu.name} to the stack's `gpus`."
                yield Problem("source", message), remedy


def source_doubts(official: Build, build: Build) -> list[str]:
    if minor(official.cuda) == build.cuda or not official.requirements:
        return []
    return [
        f"{build} was released for CUDA {official.cuda}. Compiling it for {build.cuda} may take "
        "patches."
    ]


def _framework_problems(
    build: Build, bazel: str | None, network: bool
) -> Iterator[tuple[Problem, str]]:
    release = (build.framework, build.version)
    if not recipe_values("recipe", *release):
        remedy = f"Use its wheel. There are recipes for {joined(recipe_spans(), 'and')}."
        yield Problem("source", f"stackbuild has no recipe for {build}"), remedy
        return
    tested = recipe_values("bazel", *release)
    for row in recipe_rows("bazels", *release):
        if bazel and not within(bazel, row["value"]):
            span = row["value"].replace("-", " to ")
            message = f"{build} builds with Bazel {span}, not {bazel}: {row['reason']}"
            yield Problem("source", message), f"Use a Bazel from {span}, such as {tested[0]}."
    if tested and not network:
        message = f"Bazel downloads what {build} depends on, and the stack does not allow that"
        yield Problem("source", message), "Add `network: true` to its `source`."


def _cudnn(build: Build, cuda: str) -> str:
    """The one that the release was made for, if this CUDA has it."""
    kit, packaged = toolkit(cuda), packaged_cudnn(cuda)
    if build.cudnn and (not kit or major(build.cudnn) in kit.cudnn_majors):
        fitting = [one for one in packaged if agree(minor(one), minor(build.cudnn))]
        return minor(fitting[-1]) if fitting else major(build.cudnn)
    return kit.cudnn_majors[-1] if kit else build.cudnn
