"""`run`: a command in an image, as if on this machine."""

from collections.abc import Sequence
from pathlib import Path

from stackbuild.engine.select import engine_for, open_engine, settings_for
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.image.find import find_image
from stackbuild.progress import SILENT, Reporter
from stackbuild.run.container import asked_for, on_image, ready_to_attach, set_up


def run(
    stack_or_image: str | Path,
    command: Sequence[str] = (),
    *,
    base: str | None = None,
    gpus: str | None = None,
    ports: Sequence[str] = (),
    mounts: Sequence[str] = (),
    env: Sequence[str] = (),
    network: str | None = None,
    prefer_home: bool = False,
    agree: bool | None = None,
    engine: str | None = None,
    reporter: Reporter = SILENT,
) -> int:
    """Run a command, or a shell, on this process's streams. Returns its exit code.

    With `prefer_home`, what pip installs in the stack's home may hide locked packages. `agree` says
    whether the stack gets what it asks for beyond its project; with None, the reporter is asked.
    """
    asked = asked_for(command or ("bash",), ports, mounts, env, network)
    settings = settings_for(stack_or_image, base)
    with open_engine(engine_for(stack_or_image, engine), reporter, settings=settings) as opened:
        found = find_image(stack_or_image, base, opened, reporter, even_failed=True)
        asked = on_image(asked, found, gpus, opened, reporter)
        # The cache is let go before the command starts, so that a long job holds up no `prune`.
        with Fetcher(settings, reporter) as fetcher:
            container = set_up(
                asked, found, opened, fetcher, here=Path.cwd(), prefer_home=prefer_home, agree=agree
            )
            container = ready_to_attach(container, found.image, opened, fetcher)
        return opened.attach(container)
