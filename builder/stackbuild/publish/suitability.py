"""Whether a published image runs on a machine, from its labels alone, and which runs best."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Self

from packaging.specifiers import SpecifierSet

from stackbuild.check.fit import ImageContents, Judge, as_asked, fit, judge_for
from stackbuild.engine.gpus import chosen_devices, select_gpus
from stackbuild.engine.interface import Engine
from stackbuild.errors import InputError
from stackbuild.facts.gpus import as_on_linux
from stackbuild.facts.names import FrameworkRequest, parse_framework, parse_gpu, parse_version
from stackbuild.facts.versions import agree, key
from stackbuild.host.gpus import Device, HostGpus, detect
from stackbuild.image.records import LEVELS
from stackbuild.probe.fitness import labelled_contents, obstacles
from stackbuild.progress import Reporter
from stackbuild.publish.published import Published


@dataclass(frozen=True)
class Card:
    name: str
    capability: str | None  # None where the driver does not tell


@dataclass(frozen=True)
class Hardware:
    cards: tuple[Card, ...] = ()
    driver: str | None = None
    # GPUs that were asked for must all be served. Of those that a machine happens to have, one
    # will do: the other may only drive its display.
    needs_all: bool = False
    start_up_checked: bool = True  # whether its engine enforces NVIDIA_REQUIRE_CUDA

    @classmethod
    def named(cls, gpus: Sequence[str], driver: str | None) -> Self:
        cards = (Card(text, parse_gpu(text).capability) for text in gpus)
        return cls(tuple(cards), _driver(driver), needs_all=True)

    @classmethod
    def found(
        cls, devices: Sequence[Device], driver: str | None, *, start_up_checked: bool = True
    ) -> Self:
        cards = (Card(each.name, each.capability) for each in devices)
        return cls(tuple(dict.fromkeys(cards)), _driver(driver), False, start_up_checked)

    def __str__(self) -> str:
        parts = [" and ".join(card.name for card in self.cards)]
        return " with ".join(filter(None, [*parts, self.driver and f"driver {self.driver}"]))


@dataclass(frozen=True)
class Suitability:
    """An image on all the GPUs of a machine."""

    image: Published
    runs: bool
    objections: tuple[str, ...] = ()  # one for each GPU that it can't use, even if it `runs`
    through_jit: int = 0
    doubts: tuple[str, ...] = ()  # why it is untested there


def contents_of(image: Published) -> ImageContents:
    contents = labelled_contents(image.labels)
    return replace(contents, framework=image.framework, version=image.version, cuda=image.cuda)


def judge(image: Published, machine: Hardware) -> Suitability:
    contents, checked = contents_of(image), machine.start_up_checked
    gpus = [as_asked(card.name, card.capability) for card in machine.cards] or [None]
    fits = [fit(contents, gpu, machine.driver, start_up_checked=checked) for gpu in gpus]
    objections = tuple(one.reasons[0] for one in fits if one.runs == "no")
    runs = not objections if machine.needs_all else len(objections) < len(fits)
    doubts = dict.fromkeys(doubt for one in fits for doubt in one.doubts)
    for card, gpu in zip(machine.cards, gpus, strict=False):
        if gpu is None:
            doubts[f"{card.name} is not in the data."] = None
    return Suitability(
        image, runs, objections, sum(one.runs == "jit" for one in fits), tuple(doubts)
    )


def ranked(images: Iterable[Published], machine: Hardware) -> list[Suitability]:
    """Best first: it runs, on more of the GPUs, beyond doubt, natively; then the newest, and the
    best tested."""

    def merit(found: Suitability) -> tuple[object, ...]:
        image = found.image
        is_untested = bool(machine.cards and found.doubts)
        suits = (found.runs, -len(found.objections), not is_untested, -found.through_jit)
        tested = LEVELS.index(image.level)
        return (*suits, key(image.version), tested, key(image.cuda), image.tag == "latest")

    return sorted((judge(image, machine) for image in images), key=merit, reverse=True)


def matches(image: Published, request: FrameworkRequest) -> bool:
    digits = (request.variant or "").removeprefix("cu").rstrip("x")
    if image.framework != request.name or not image.cuda.replace(".", "").startswith(digits):
        return False
    if request.pinned:
        return agree(image.version, request.pinned)
    release = ".".join(map(str, key(image.version))) or "0"
    return SpecifierSet(request.specifier).contains(release)


def _driver(text: str | None) -> str | None:
    return as_on_linux(parse_version(text, "driver")) if text else None


def judge_of(image: Published) -> Judge:
    return judge_for(contents_of(image))


def chosen(images: Sequence[Published], subject: str) -> list[Published]:
    """By a name or a glob, else by a requirement such as `torch>=2`."""
    named = [i for i in images if fnmatchcase(i.stack, subject) or fnmatchcase(i.name, subject)]
    try:
        return named or [i for i in images if matches(i, parse_framework(subject))]
    except InputError:
        return []


def local_hardware(
    driver: str | None, gpus: str | None, engine: Engine, reporter: Reporter
) -> Hardware:
    host = HostGpus() if engine.remote or gpus == "none" else detect()
    selection = select_gpus(gpus, host, engine)
    for obstacle in obstacles(None, selection, host, engine):
        reporter.notice(obstacle)
    # CUDA_VISIBLE_DEVICES may hide every GPU from this shell, but the image is for the machine.
    devices = chosen_devices(selection, host) or host.devices
    return Hardware.found(devices, driver or host.driver, start_up_checked=engine.checks_start_up)
