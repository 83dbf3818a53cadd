"""One stack, resolved: the base, then conda's packages, Python's, and the system's."""

import re
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import astuple, replace

from stackbuild.check import Choice
from stackbuild.engine.interface import Engine
from stackbuild.errors import IncompatibleError
from stackbuild.facts.versions import agree, minor
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.lock.model import LAYERS, Artifact, Layer, Lock, Target, in_order
from stackbuild.resolve import apt_layers, conda_layers
from stackbuild.resolve.base.image import ResolvedBase
from stackbuild.resolve.base.kinds import resolve_base
from stackbuild.resolve.conda import Channels
from stackbuild.resolve.conda_layers import CondaLayers
from stackbuild.resolve.previous import Previous
from stackbuild.resolve.pypi.framework import at_release, fitting_choice, newest_choice
from stackbuild.resolve.pypi.resolver import Resolved
from stackbuild.resolve.python_layers import Pythons, python_reasons
from stackbuild.resolve.source import sdists
from stackbuild.resolve.source.origins import pin_sources
from stackbuild.resolve.source.requirements import stand_ins
from stackbuild.resolve.source.toolchain import Toolchains
from stackbuild.stack.model import Stack


def resolve(
    stack: Stack,
    choice: Choice,
    previous: Previous,
    fetcher: Fetcher,
    engine: Callable[[], Engine],
) -> Lock:
    """The pins and their reasons, with no recipe. The engine only reads a base image."""
    choice, base, as_of = _release_and_base(stack, choice, previous, fetcher, engine)
    pins, moving = previous.pins(choice, base.lock, as_of), previous.moving
    earlier_base = previous.lock.base if previous.lock else None
    system = apt_layers.AptSystem(base, pins, fetcher, earlier_base, moving["apt"])
    choice, pinned = pin_sources(stack, choice, previous.lock, fetcher, moving["pip"])

    with closing(Channels(fetcher, stack.channels, moving["conda"])) as channels:
        wanted = conda_layers.needs(
            choice, as_of, has_cuda=bool(base.cuda), has_cudnn=bool(base.cudnn), devel=stack.devel
        )
        of_conda: tuple[object, ...]
        of_conda = (astuple(wanted), sorted(stack.conda), stack.channels, system.glibc)
        shares_libraries = bool(wanted.cuda) and choice.cuda_in_wheels
        if shares_libraries:  # and so the answer depends on the wheels
            of_conda += (choice.distribution, choice.version)
        earlier = previous.answering("conda", of_conda)
        pythons = Pythons(stack, choice, wanted, channels, system.glibc, pins, fetcher)
        with stand_ins(pinned, choice) as described:
            conda, python = pythons.resolve(previous.rules(as_of, pins), described, earlier)
        python, tools = described.split(python)
        if shares_libraries:
            conda = conda_layers.beside_wheels(conda, python.framework)
        needs = apt_layers.needs(stack, choice, python)
        listed = [(one, tools[one.lock.name]) for one in pinned]
        python, stages = sdists.with_sdists(listed, python, previous.lock)
        sdists.check_headers([one for one, _ in stages], python, fetcher)
        if sdists.needs_legacy(stack, choice, base, [one for one, _ in stages]):
            on_legacy = stack.model_copy(update={"base": "legacy"})
            lock = resolve(on_legacy, choice, previous, fetcher, engine)
            return lock.model_copy(update={"stack": stack.checksum()})
        needs = replace(needs, user_compiles=any(one.compiles for one in python.user))
        for notice in python.notices:
            fetcher.reporter.notice(notice)
        installer = earlier.layer("tools", "conda") if earlier else [pythons.installer()]

        cuda, wheels = conda.layers["cuda"], python.framework if choice.cuda_in_wheels else ()
        toolchains = Toolchains(choice, base, channels, system.glibc, cuda, wheels, pins, fetcher)
        builds = [sdists.fitted(stack, toolchains, needs, *stage) for stage in stages]
        # An earlier stackbuild's stages began above the stack's own apt packages.
        of_stages = [("on the framework", *chain.request(*stage)) for chain, stage in builds]

        def of_apt(lock: Lock) -> object:
            return *system.request(needs, lock), of_stages, stack.channels if stages else ()

        if earlier := previous.lock and previous.answering("apt", of_apt(previous.lock)):
            apt = apt_layers.as_locked(earlier)
            sources = [chain.as_before(*stage) for chain, stage in builds]
        else:
            apt, after = system.solve(needs)
            sources = [chain.complete(one, after["framework"], its) for chain, (one, its) in builds]
    for notice in sdists.notices(sources, python.native, stack, minor(choice.cuda)):
        fetcher.reporter.notice(notice)

    rest: dict[Layer, Sequence[Artifact]]
    rest = {"tools": installer, "framework": python.framework, "user": python.user}
    layers = {
        layer: in_order(pin for of in (apt.layers, conda.layers, rest) for pin in of.get(layer, ()))
        for layer in LAYERS
    }
    lock = Lock(
        stack=stack.checksum(),
        target=_target(stack, choice, base, conda, python, as_of),
        base=base.lock,
        layers={layer: held for layer, held in layers.items() if held},
        sources=tuple(sources),
        gpus=tuple(sorted(set(stack.gpus))),
        reasons={"apt": apt_layers.credited(apt.reasons, needs), **python_reasons(conda, python)},
    )
    return previous.succeeded_by(lock, {"apt": of_apt(lock), "conda": of_conda})


def _release_and_base(
    stack: Stack, choice: Choice, previous: Previous, fetcher: Fetcher, engine: Callable[[], Engine]
) -> tuple[Choice, ResolvedBase, str]:
    """The framework's release, the base under it, and the date."""
    kept = previous.release(stack, choice.framework)
    if kept and kept != choice.version:
        with suppress(IncompatibleError):
            choice = at_release(stack, kept)
    # The date stays where it is if the release moves for `--update-package` or for a package.
    as_of = previous.as_of(stack, choice)
    if not stack.python and (python := previous.python(as_of)):
        with suppress(IncompatibleError):
            choice = at_release(stack, choice.version, python=python)
            stack = stack.model_copy(update={"python": python})
    if previous.moves_framework:
        choice = newest_choice(stack, choice, previous.rules(as_of), fetcher)
    choice = fitting_choice(stack, choice, previous.rules(as_of), fetcher)
    earlier_base = previous.lock.base if previous.lock else None
    base = resolve_base(stack, choice, earlier_base, engine, fetcher, previous.cuda_debs())
    judged = _on_image(stack, choice, base)
    return (
        judged,
        base,
        as_of if judged.version == choice.version else previous.as_of(stack, judged),
    )


def _on_image(stack: Stack, choice: Choice, base: ResolvedBase) -> Choice:
    """The base's CUDA and cuDNN are the ones that the framework gets, so they are judged."""
    if choice.cuda_in_wheels or not base.cuda:
        return choice
    for name, asked, held in (
        ("CUDA", stack.cuda, base.cuda),
        ("cuDNN", stack.cudnn, base.cudnn),
    ):
        if asked and held and not agree(asked, held):
            message = f"the stack asks for {name} {asked}, but {base.lock.image} has {held}"
            raise IncompatibleError(message, fix="Change the stack's version, or use another base.")
    libraries = {"cuda": minor(base.cuda), "cudnn": base.cudnn or stack.cudnn}
    with suppress(IncompatibleError):
        return at_release(stack, choice.version, **libraries)
    return stack.choice(**libraries)


def _target(
    stack: Stack,
    choice: Choice,
    base: ResolvedBase,
    conda: CondaLayers,
    python: Resolved,
    as_of: str,
) -> Target:
    def wheel(pattern: str) -> str | None:
        return next((a.version for a in python.framework if re.fullmatch(pattern, a.name)), None)

    if choice.cuda_in_wheels:
        cuda = minor(wheel(r"nvidia-cuda-runtime(-cu\d+)?") or choice.cuda)
        cudnn = wheel(r"nvidia-cudnn-cu\d+") or stack.cudnn
    else:
        cuda = base.cuda or conda.versions.get("cudatoolkit") or choice.cuda
        cudnn = base.cudnn or (conda.versions["cudnn"] if conda.layers["cudnn"] else None)
    return Target(
        framework=choice.framework,
        version=choice.version,
        cuda=cuda,
        cudnn=cudnn,
        python=conda.versions["python"],
        as_of=as_of,
        dated=bool(stack.as_of),
    )
