"""`list`."""

import fnmatch
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from stackbuild.check import Choice
from stackbuild.errors import StackbuildError
from stackbuild.facts.versions import minor
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.host.gpus import HostGpus, detect
from stackbuild.image.records import LEVELS, Level, Records, catalogue_levels
from stackbuild.lock.model import Target
from stackbuild.lock.questions import as_image
from stackbuild.lock.staleness import usable_lock
from stackbuild.probe.fitness import judge_device
from stackbuild.progress import SILENT, Reporter
from stackbuild.publish.location import chosen_registry, named_image, subject_in_registry
from stackbuild.publish.published import Published
from stackbuild.publish.registry import LabRegistry, Revision
from stackbuild.publish.suitability import Hardware, judge
from stackbuild.render.dockerfile import draft_of, render_stack
from stackbuild.settings import home as cache_home
from stackbuild.stack import values
from stackbuild.stack.catalogue import SUFFIXES, Location, catalogue, find
from stackbuild.stack.load import StackFile, load_at

HostVerdict = Literal["ok", "untested", "incompatible"]
_BEST_FIRST: tuple[HostVerdict, ...] = ("ok", "untested", "incompatible")


@dataclass(frozen=True)
class Listed:
    """A stack on one base: its versions, and how far it has been verified."""

    stack: str
    framework: str
    version: str
    cuda: str
    cudnn: str | None
    python: str
    verified: Level
    verified_base: str | None  # set if that level was reached with --base
    fits_host: bool | None  # None on a machine with no GPU
    failure: str | None = None  # why its image failed its last probe here
    host_verdict: HostVerdict | None = None  # what `check` says of the GPU that it fits best


def list_stacks(
    glob: str = "*", *, base: str | None = None, variants: bool = False, reporter: Reporter = SILENT
) -> list[Listed]:
    """The project's stacks and the shipped ones, or the one at a path. One that can't be read
    gets a notice. Each is on `base`, else where it has got furthest; with `variants` it is on
    `base` or its own, and then on each further base on which it has a lock."""
    return [one.row for one in survey(glob, base, variants, reporter)]


@dataclass(frozen=True)
class Surveyed:
    """A row of `list`, with what it took to work it out."""

    row: Listed
    file: StackFile
    input_hash: str | None


def survey(glob: str, base: str | None, variants: bool, reporter: Reporter) -> Iterator[Surveyed]:
    host, levels, base = detect(), _Levels(cache_home()), base and values.base(base)
    for location in _matching(glob):
        try:
            files = _on_bases(load_at(location), base, variants)
            found = [_surveyed(file, host, levels) for file in files]
        except StackbuildError as error:
            reporter.notice(f"Leaving out {location.path.stem}: {error}")
            continue
        if variants:
            yield from found
        else:
            yield max(found, key=lambda one: LEVELS.index(one.row.verified))


def _matching(glob: str) -> list[Location]:
    if Path(glob).suffix in SUFFIXES and (Path(glob).is_file() or not set(glob) & set("*?[")):
        return [find(glob)]
    return [location for name, location in catalogue().items() if fnmatch.fnmatchcase(name, glob)]


class _Levels:
    def __init__(self, home: Path) -> None:
        self._local, self._shipped = Records(home), catalogue_levels()

    def failure(self, input_hash: str | None) -> str | None:
        return self._local.failure(input_hash) if input_hash else None

    def of(self, input_hash: str | None) -> Level:
        if not input_hash:
            return "rendered"
        if self.failure(input_hash):  # which outweighs what the catalogue saw elsewhere
            return "built"
        known = filter(
            None, ("locked", self._local.level(input_hash), self._shipped.get(input_hash))
        )
        return max(known, key=LEVELS.index)


def _on_bases(file: StackFile, base: str | None, variants: bool) -> list[StackFile]:
    files = [file.on_base(base or None)]
    if variants:
        others = map(file.on_base, values.BASES)
        files += [o for o in others if o.variant not in (None, files[0].variant) and o.lock_path]
    elif not base and (other := file.on_base("packages")).variant and usable_lock(other):
        files.append(other)
    return files


def _surveyed(file: StackFile, host: HostGpus, levels: _Levels) -> Surveyed:
    held: Target | Choice
    if lock := usable_lock(file):
        held, inputs = lock.target, render_stack(file, lock).input_hash
    else:
        held, inputs = file.choice(), None
        draft_of(file)  # which raises if it is not even that
    verdict = _host_verdict(file, host)
    row = Listed(
        stack=file.name,
        framework=held.framework,
        version=held.version,
        cuda=minor(held.cuda),
        cudnn=held.cudnn and ".".join(held.cudnn.split(".")[:3]),
        python=held.python,
        verified_base=file.variant,
        fits_host=verdict != "incompatible" if verdict else None,
        host_verdict=verdict,
        verified=levels.of(inputs),
        failure=levels.failure(inputs),
    )
    return Surveyed(row, file, inputs)


def _host_verdict(file: StackFile, host: HostGpus) -> HostVerdict | None:
    if not host.devices:
        return None
    question = as_image(file)
    fits = (judge_device(question, device, host) for device in host.devices)
    return min((fit.verdict for fit in fits if fit), key=_BEST_FIRST.index, default=None)


def list_published(
    glob: str = "*", *, registry: str | None = None, reporter: Reporter = SILENT
) -> list[Published]:
    """The latest image of each stack in the registry. No layer is downloaded."""
    glob, settings = subject_in_registry(glob)
    with Fetcher(settings, reporter) as fetcher:
        return LabRegistry(fetcher, chosen_registry(registry, settings)).latest(glob)


def list_history(
    stack: str | Path, *, registry: str | None = None, reporter: Reporter = SILENT
) -> list[Revision]:
    """Every image of one stack in the registry, newest first, with what was done to it."""
    name, tag, registry, settings = named_image(str(stack), registry)
    with Fetcher(settings, reporter) as fetcher:
        found = LabRegistry(fetcher, chosen_registry(registry, settings)).revisions(name)
    return [one for one in found if tag in (None, one.image.inputs, one.image.digest, *one.tags)]


def host_verdicts(images: Sequence[Published]) -> list[HostVerdict | None]:
    """Whether each image runs on one of this machine's GPUs. None on a machine that has none."""
    host = detect()
    machine = Hardware.found(host.devices, host.driver)

    def verdict(image: Published) -> HostVerdict:
        found = judge(image, machine)
        if not found.runs:
            return "incompatible"
        return "untested" if found.doubts else "ok"

    return [verdict(image) if host.devices else None for image in images]
