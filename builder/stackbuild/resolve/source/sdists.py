"""The packages from an index that come with no wheel, and are compiled as if under `source`; and
what each extension's own files decide about its stage, or rule out."""

import io
import re
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from stackbuild.check import Choice
from stackbuild.check.question import Compiled
from stackbuild.distributions.declared import Declared, Native
from stackbuild.errors import IncompatibleError, NetworkError
from stackbuild.facts.names import parse_gpu
from stackbuild.facts.versions import key, minor
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.fetch.ranges import NoRangesError, RemoteFile
from stackbuild.host.text import joined
from stackbuild.lock.model import Artifact, Compilation, Lock
from stackbuild.lock.packages import BY_STACK, BY_WHEEL
from stackbuild.resolve.apt_layers import AptNeeds
from stackbuild.resolve.base.image import ResolvedBase
from stackbuild.resolve.pypi.framework import at_release
from stackbuild.resolve.pypi.resolver import Resolved
from stackbuild.resolve.source.contents import SourceContents
from stackbuild.resolve.source.origins import Pinned, as_it_asks
from stackbuild.resolve.source.toolchain import Toolchains
from stackbuild.stack.model import Stack
from stackbuild.stack.source import Source

Stage = tuple[Pinned, Sequence[Artifact]]  # a package, and the Python packages that build it


def with_sdists(
    listed: Sequence[Stage], python: Resolved, previous: Lock | None
) -> tuple[Resolved, list[Stage]]:
    """What is left for pip to install, and every package to compile. An sdist of plain Python or
    C is quickly built, and stays with pip unless it builds on one of these."""
    earlier = {one.name: one for one in previous.sources} if previous else {}
    sdists = {one.name: one for one in python.user if one.kind == "sdist"}
    compiled = {one.lock.name: one.lock.version for one, _ in listed}
    for name, sdist in sdists.items():
        if python.native[name].is_extension:
            compiled[name] = sdist.version

    def is_compiled(tool: Artifact) -> bool:
        return tool.kind == "sdist" and compiled.get(tool.name) == tool.version

    while more := [
        one for one in sdists.values() if not is_compiled(one) and any(map(is_compiled, one.tools))
    ]:
        compiled |= {one.name: one.version for one in more}

    from_pip = [
        (_pinned(sdist, python.native[name], earlier.get(name)), sdist.tools)
        for name, sdist in sdists.items()
        if name in compiled
    ]
    stages: list[Stage] = []
    for one, tools in sorted((*listed, *from_pip), key=lambda stage: stage[0].lock.name):
        below = tuple(tool.name for tool in tools if is_compiled(tool))
        lock = one.lock.model_copy(update={"builds_on": below})
        stages.append((replace(one, lock=lock), [t for t in tools if t.name not in below]))
    user = tuple(one for one in python.user if one.name not in compiled)
    return replace(python, user=user), stages


def _pinned(sdist: Artifact, native: Native, previous: Compilation | None) -> Pinned:
    archive = sdist.model_copy(update={"tools": ()})
    lock = Compilation(name=sdist.name, version=sdist.version, archive=archive, from_pip=True)
    contents = SourceContents(
        sdist.version,
        Declared(native=native),
        is_package=True,
        compiles=sdist.compiles,
        uses_cuda=native.cuda != "none",
    )
    return as_it_asks(Pinned(Source(), contents, lock, previous))


def _compiling(stack: Stack, choice: Choice, one: Pinned) -> Choice:
    """The choice as it would have been with the package under `source`, which may refuse it."""
    compiled = Compiled(one.lock.name, is_framework=False, needs_nvcc=True, gpus=stack.gpus)
    known = (*stack.question().compiled, compiled)
    return at_release(stack, choice.version, cuda=minor(choice.cuda), compiled=known)


def needs_legacy(
    stack: Stack, choice: Choice, base: ResolvedBase, pinned: Sequence[Pinned]
) -> bool:
    """Whether the stack leaves its base open, and an sdist turns out to need the legacy one."""
    if stack.base or base.lock.kind == "legacy":
        return False
    sure = (one for one in pinned if one.lock.from_pip and one.native.needs_cuda)
    return any(_compiling(stack, choice, one).base == "legacy" for one in sure)


def fitted(
    stack: Stack,
    toolchains: Toolchains,
    needs: AptNeeds,
    one: Pinned,
    tools: Sequence[Artifact],
) -> tuple[Toolchains, Stage]:
    """A package's stage, with the architectures and the apt packages that it gets."""
    if one.lock.is_framework:
        return toolchains, (one, tools)
    choice, base = toolchains.choice, toolchains.base
    if base.lock.kind == "packages":
        stack = stack.model_copy(update={"base": "packages"})
    if one.lock.from_pip and one.needs_nvcc:
        has_nvcc = base.toolchain is not None or not base.cuda
        try:
            choice = replace(choice, architectures=_compiling(stack, choice, one).architectures)
        except IncompatibleError:
            if one.native.needs_cuda:
                raise
            has_nvcc = False
        if not (has_nvcc or one.native.needs_cuda):  # it may well build without
            one = replace(one, source=one.source.model_copy(update={"cuda": False}))
    choice = replace(choice, architectures=_chosen_architectures(one, stack, choice))
    # Its stage has only the system packages that it may use, so that adding another leaves the
    # wheel in the cache. A CUDA extension takes long, and has no use for any but headers.
    askers = {BY_WHEEL + name for name in (one.lock.name, *(tool.name for tool in tools))}
    if not (one.lock.from_pip and one.lock.kernels):
        askers.add(BY_STACK)
    apt = {text for who, text in needs.user if who in askers or re.search("-dev($|=)", text)}
    source = one.source.model_copy(update={"apt": (*one.source.apt, *sorted(apt))})
    return replace(toolchains, choice=choice), (replace(one, source=source), tools)


def _chosen_architectures(one: Pinned, stack: Stack, choice: Choice) -> tuple[str, ...]:
    """Those of `choice` that the package has code for. Refuses a CUDA or a GPU that it rules out.

    A setup.py that lists several architectures has listed all that it knows to work. One alone is
    only its author's GPU. Under `source`, a package is compiled for any `gpus` that are named."""
    name, native = f"{one.lock.name} {one.lock.version}", one.native
    if not one.needs_nvcc or one.source.patches or one.source.path:
        return choice.architectures
    if native.oldest_cuda and key(minor(choice.cuda)) < key(native.oldest_cuda):
        raise IncompatibleError(
            f"compiling {name} takes CUDA {native.oldest_cuda} or later, not {minor(choice.cuda)}",
            fix=f"Use a framework for a later CUDA, or an earlier release of {one.lock.name}.",
        )
    if len(native.architectures) < 2:
        return choice.architectures
    oldest = native.architectures[0]
    fitting = tuple(each for each in choice.architectures if key(each) >= key(oldest))
    if not one.lock.from_pip:
        return choice.architectures if stack.gpus or not fitting else fitting
    too_old = [gpu for gpu in stack.gpus if key(parse_gpu(gpu).capability) < key(oldest)]
    if too_old or not fitting:
        what = joined(too_old, "and") or f"a GPU that nvcc {minor(choice.cuda)} knows"
        raise IncompatibleError(
            f"{name} has no wheel, and its kernels are for compute capability {oldest} and later, "
            f"which rules out {what}",
            fix=f"Change `gpus`, or drop {one.lock.name}. To compile it all the same, write "
            f"`source: {{{one.lock.name}: {{sdist: {one.lock.version}}}}}`.",
        )
    return fitting


def check_headers(pinned: Sequence[Pinned], python: Resolved, fetcher: Fetcher) -> None:
    """Refuses code for another PyTorch, by a header that the stack's wheel does not have."""
    wheels = (one for one in (*python.framework, *python.user) if one.kind == "wheel")
    torch = next((one for one in wheels if one.name == "torch"), None)
    asking = [
        one
        for one in pinned
        if one.native.torch_headers and not (one.source.patches or one.source.path)
        if one.source.cuda is not False
    ]
    if not (torch and asking and (headers := _headers(torch, fetcher))):
        return
    for one in asking:
        for header, file in one.native.torch_headers:
            if header not in headers:
                raise IncompatibleError(
                    f"{file} of {one.lock.name} {one.lock.version} includes <{header}>, which "
                    f"torch {torch.version} does not have",
                    fix=f"Use a torch of that release's time, or a release of {one.lock.name} of "
                    "this torch's time; or list it under `source` with `patches`.",
                )


def _headers(torch: Artifact, fetcher: Fetcher) -> set[str]:
    """From the wheel's list of files. Empty if that can't be had short of the whole download."""
    with suppress(NetworkError, NoRangesError, zipfile.BadZipFile):
        wheel: Path | io.BufferedReader = fetcher.store.path(torch.sha256)
        if not fetcher.store.path(torch.sha256).is_file():
            if not (urls := fetcher.urls(torch)):
                return set()
            wheel = io.BufferedReader(RemoteFile(fetcher.http, urls[0], torch.size))
        with zipfile.ZipFile(wheel) as zipped:
            names = zipped.namelist()
        # Both torch/include and the C++ API's folder deep inside it are searched.
        return {name[at.end() :] for name in names for at in re.finditer("/include/", name)}
    return set()


def notices(
    sources: Sequence[Compilation], native: Mapping[str, Native], stack: Stack, cuda: str
) -> list[str]:
    """What will be compiled though the stack does not say so, and what will not."""
    found = []
    for one in (one for one in sources if one.from_pip):
        text = f"{one.name} {one.version} has no wheel for this image, and will be compiled"
        if one.kernels:
            text += f" for CUDA {cuda} and compute capability {joined(one.architectures, 'and')}"
        if one.builds_on:
            text += f", after {joined(one.builds_on, 'and')}"
        if len(one.architectures) > 1 and one.kernels and not stack.gpus:
            text += ". Name your `gpus` in the stack, since each architecture adds to the time"
        found.append(f"{text}.")
    for name, its in sorted(native.items()):
        if its.switched_off and name not in stack.source:
            found.append(
                f"{name} will be built without its CUDA code, which its setup.py leaves out unless "
                f"{joined(its.switched_off, 'or')} is set. To set one, list {name} under `source` "
                "with an `env`."
            )
        elif its.lacking and name not in stack.source:
            found.append(
                f"{name} will be built without its optional CUDA code, since its sdist lacks "
                f"{its.lacking}. To have that, take {name} from its repository under `source`."
            )
        elif its.cuda == "optional" and name not in stack.source:
            found.append(
                f"{name} holds CUDA code that its build may leave out, or compile only when it "
                "runs. `stackbuild audit` will show whether it got kernels. If it takes a "
                "variable, list it under `source` with an `env`; to keep nvcc, set `devel`."
            )
    return found
