"""Which engine to use: the one asked for, else the first that works on this machine."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from stackbuild.engine.interface import Engine, EngineUnavailableError
from stackbuild.errors import HostError, InputError
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.lazy import lazy_module
from stackbuild.progress import SILENT, Reporter
from stackbuild.settings import Settings, load_settings
from stackbuild.stack.catalogue import UnknownStackError
from stackbuild.stack.load import load

if TYPE_CHECKING:
    from stackbuild.engine import apptainer, docker, embedded, podman
else:
    apptainer = lazy_module("stackbuild.engine.apptainer")
    docker = lazy_module("stackbuild.engine.docker")
    embedded = lazy_module("stackbuild.engine.embedded")
    podman = lazy_module("stackbuild.engine.podman")


def engines() -> dict[str, type[Engine]]:
    """In the order in which they are tried. `lock` seldom needs one, and does not load them."""
    kinds = (docker.Docker, podman.Podman, embedded.Embedded, apptainer.Apptainer)
    return {kind.name: kind for kind in kinds}


def open_engine(
    name: str | None = None,
    reporter: Reporter = SILENT,
    *,
    settings: Settings | None = None,
    offline: bool = False,
) -> Engine:
    """`settings` are those of the stack at hand, and by default those of the current folder."""
    name = (name or os.environ.get("STACKBUILD_ENGINE") or "").strip().lower()
    if name and name not in engines():
        raise InputError(f"unknown engine `{name}`", fix=f"Use one of {', '.join(engines())}.")
    fetcher = Fetcher(settings or load_settings(), reporter, offline=offline)
    if name:
        return engines()[name].open(fetcher)
    passed_over: list[str] = []
    for kind in engines().values():
        try:
            engine = kind.open(fetcher)
        except EngineUnavailableError as error:
            passed_over.append(error.message)
            continue
        if kind.fallback_notice:
            reporter.hint(kind.fallback_notice.format(reasons="; ".join(passed_over)))
        return engine
    raise HostError("\n  ".join(["no container engine works here:", *passed_over]))


@contextmanager
def lazy_engine(
    name: str | None, reporter: Reporter, *, settings: Settings | None = None
) -> Iterator[Callable[[], Engine]]:
    """For work that may need no engine. It is opened at the first call."""
    with ExitStack() as opened:
        yield cache(lambda: opened.enter_context(open_engine(name, reporter, settings=settings)))


def is_sif(argument: str | Path) -> bool:
    return str(argument).endswith(".sif")


def engine_for(argument: str | Path, name: str | None) -> str | None:
    """The engine to ask for, given a command's stack or image: the path of a SIF settles it."""
    if not is_sif(argument):
        return name
    if not Path(argument).is_file():
        raise InputError(f"there is no file {argument}")
    if name and name.strip().lower() != apptainer.Apptainer.name:
        raise InputError(f"{name} can't run a SIF", fix="Leave out --engine.")
    return apptainer.Apptainer.name


def settings_for(argument: str | Path, base: str | None) -> Settings:
    """Those of the stack's own project, wherever the user stands. An image has no project."""
    try:
        folder = Path() if is_sif(argument) else load(str(argument), base).folder
    except UnknownStackError:
        folder = Path()
    return load_settings(folder)
