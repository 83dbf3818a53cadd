"""Whether a build fits on the disk, before it starts."""

import shutil
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from stackbuild.engine.interface import Engine
from stackbuild.errors import HostError
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.host.units import format_size
from stackbuild.render.context import packages_of
from stackbuild.render.dockerfile import Rendered
from stackbuild.render.inputs import Step

# The catalogue's images are 1.5 to 3 times the size of their packages. While an engine commits a
# layer, it holds it twice more.
_AT_LEAST, _AT_MOST = 1.5, 6
_WITH_TARS = 3  # for an engine that takes no layers, the cache holds those too
FREE_SPACE = "Free some with `stackbuild prune --older-than 30d`, or move STACKBUILD_HOME."


def bytes_of(steps: Iterable[Step]) -> int:
    return sum(_sizes(steps).values())


def bytes_absent(steps: Iterable[Step], fetcher: Fetcher) -> int:
    """How much of these steps' files is not downloaded yet."""
    path = fetcher.store.path
    return sum(size for sha256, size in _sizes(steps).items() if not path(sha256).exists())


def _sizes(steps: Iterable[Step]) -> dict[str, int]:
    return {package.sha256: package.size or 0 for package in packages_of(steps)}


def check_space(rendered: Rendered, engine: Engine, fetcher: Fetcher) -> None:
    """Refuses what can't fit, and warns of what may not: the engine's cache can't be seen into.
    A package that is not downloaded yet is taken to be in no cached layer."""
    whole, absent = bytes_of(rendered.steps), bytes_absent(rendered.steps, fetcher)
    places: dict[int, Path] = {}
    least: Counter[int] = Counter()
    most: Counter[int] = Counter()
    for folder, needs in (
        (fetcher.home, (absent, absent if engine.takes_layers else absent * _WITH_TARS)),
        (engine.storage(), (absent * _AT_LEAST, whole * _AT_MOST)),
    ):
        if folder and folder.exists():
            places.setdefault(disk := folder.stat().st_dev, folder)
            least[disk] += int(needs[0])
            most[disk] += int(needs[1])
    for disk, folder in places.items():
        free = shutil.disk_usage(folder).free
        state = f"{folder} has {format_size(free)} free, and this build"
        if free < least[disk]:
            raise HostError(f"{state} needs at least {format_size(least[disk])}", fix=FREE_SPACE)
        if free < most[disk]:
            fetcher.reporter.notice(f"{state} may need {format_size(most[disk])}. {FREE_SPACE}")
