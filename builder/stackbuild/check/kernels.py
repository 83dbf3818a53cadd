"""Whether a build has code for a GPU: compiled, left to the driver, or made at run time."""

from functools import lru_cache

from stackbuild.check.question import Given
from stackbuild.facts.builds import Build
from stackbuild.facts.cuda import (
    ptxas_reach,
    toolkit,
)
from stackbuild.facts.gpus import (
    Gpu,
    Support,
    generations,
    is_known,
    predates_ampere,
    support,
)
from stackbuild.facts.quirks import quirks
from stackbuild.facts.versions import key
from stackbuild.host.text import joined


@lru_cache(4096)
def gpu_support(build: Build, gpu: Gpu, cuda: str) -> Support:
    if quirks("fault", build, cuda, [gpu.capability]):
        return "no"
    kit = toolkit(cuda)
    is_measured = build.sass or build.ptx
    if kit is None and not is_measured:
        return "jit"
    if is_measured or kit is None:
        return support(build.sass, build.ptx, gpu.capability, cuda)
    targets = [one for one in generations() if key(one) <= key(kit.max_capability)]
    return support(targets, targets, gpu.capability, cuda)


def jit_count(build: Build, given: Given, cuda: str) -> int:
    return sum(gpu_support(build, gpu, cuda) == "jit" for gpu in given.gpus)


def why_no_kernels(build: Build, gpu: Gpu, cuda: str) -> str:
    kit = toolkit(cuda)
    if cuda and predates_ampere(cuda, gpu.capability):
        return "on Ampere and later, CUDA before 11 fails, hangs or computes wrong numbers"
    if kit and key(gpu.capability) < key(kit.min_capability):
        return f"that CUDA starts at compute capability {kit.min_capability}"
    if faults := quirks("fault", build, cuda, [gpu.capability]):
        return faults[0].reason
    ptx = f"PTX for {joined(list(build.ptx), 'and')}" if build.ptx else "no PTX"
    return f"it has kernels for {joined(list(build.sass or ['none']), 'and')}, and {ptx}"


def ptxas_limit(build: Build, given: Given, cuda: str, gpu: Gpu) -> tuple[str, str] | None:
    """The newest capability that it can assemble for, and why, if the GPU is beyond that."""
    reach = ptxas_reach(build.framework, build.version)
    if reach is None or not is_known(gpu):
        return None
    limits = [(reach, "its compiler")] if reach else []
    for version in (cuda, given.held.ptxas):
        if version and (kit := toolkit(version)):
            limits.append((kit.max_capability, f"the ptxas of CUDA {kit.version}"))
    for newest, what in sorted(limits, key=lambda limit: key(limit[0])):
        if key(newest) < key(gpu.capability):
            return newest, f"{what} ends at compute capability {newest}"
    return None
