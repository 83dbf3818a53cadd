"""Every answer that the page can give, worked out here so that its script only looks them up."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from stackbuild.check.driver import driver_branches
from stackbuild.check.fit import Fit, Judge, as_asked
from stackbuild.facts.bases import admitted_branches
from stackbuild.facts.cuda import toolkits
from stackbuild.facts.gpus import Gpu, all_gpus, generations, market, short_name
from stackbuild.facts.names import parse_gpu
from stackbuild.facts.versions import major
from stackbuild.image.records import Level
from stackbuild.stack.fleet import Machine

# They come with Arm processors, which the images are not for.
_ON_ARM = re.compile(r"G[HB][0-9]")


@dataclass(frozen=True)
class ReportEntry:
    name: str
    framework: str
    version: str
    cuda: str
    cudnn: str | None
    python: str
    size: int | None
    level: Level
    command: tuple[str, ...]  # that gets the very image that has this level and these verdicts
    fit: Judge
    reference: str | None = None  # in a registry, with its digest


@dataclass(frozen=True)
class GpuOption:
    """An option in the page's list of GPUs."""

    name: str
    like: str  # the GPU in the grid that has the same answers


def _like(gpu: Gpu) -> str:
    """Answers depend on the capability and, for NVIDIA's images, on the market."""
    if market(gpu) == market(parse_gpu(gpu.capability)):
        return gpu.capability
    kind = (gpu.capability, market(gpu))
    return next(one.name for one in all_gpus() if (one.capability, market(one)) == kind)


def gpu_options() -> dict[str, list[GpuOption]]:
    """By architecture, newest first."""
    groups: dict[str, list[GpuOption]] = {}
    for capability, generation in reversed(generations().items()):
        options = [
            GpuOption(short_name(gpu.name), _like(gpu))
            for gpu in reversed(all_gpus())
            if gpu.capability == capability and not _ON_ARM.match(gpu.name)
        ]
        options.append(GpuOption(f"Compute capability {capability}", capability))
        groups.setdefault(generation.architecture, []).extend(options)
    return groups


def branches(capability: str) -> list[str]:
    """The driver branches that have this GPU, and at which some answer may change."""
    first, last = driver_branches(Gpu(capability, capability))
    floors = (one for kit in toolkits().values() for one in (kit.min_driver, kit.compat_driver))
    admitted = (branch for cuda in toolkits() for branch in admitted_branches(cuda))
    known = {int(major(floor)) for floor in (*floors, *admitted, last) if floor}
    return [str(one) for one in sorted(known) if int(first or 0) <= one <= int(last or one)]


def answers(entries: Sequence[ReportEntry], machines: Sequence[Machine]) -> dict[str, Any]:
    """A column has an index into `fits` for each judge, and `judges` says which is each entry's.
    The reasons of a fit index `texts`."""
    judges: dict[Judge, int] = {}
    of_entries = [judges.setdefault(entry.fit, len(judges)) for entry in entries]
    columns = _Columns(list(judges))
    likes = dict.fromkeys(option.like for options in gpu_options().values() for option in options)
    grid = {
        like: {
            driver: columns.column_like(parse_gpu(like), driver or None)
            for driver in ("", *branches(parse_gpu(like).capability))
        }
        for like in likes
    }
    fleet = [
        {
            "name": machine.name,
            "driver": machine.driver,
            "fields": list(machine.fields.items()),
            "gpus": [
                {
                    "name": short_name(gpu.name),
                    "column": columns.column(as_asked(gpu.name, gpu.capability), machine.driver),
                }
                for gpu in machine.gpus
            ],
        }
        for machine in machines
    ]
    texts: dict[str, int] = {}
    fits = [
        [one.runs, one.verdict, [texts.setdefault(text, len(texts)) for text in one.reasons]]
        for one in columns.fits
    ]
    return {
        "judges": of_entries,
        "grid": grid,
        "machines": fleet,
        "fits": fits,
        "texts": list(texts),
    }


@dataclass
class _Columns:
    """Works out columns, and numbers each distinct verdict so that the page holds it once."""

    judges: Sequence[Judge]
    fits: dict[Fit, int] = field(default_factory=dict)
    known: dict[tuple[str | None, str | None], list[int]] = field(default_factory=dict)

    def column(self, gpu: str | None, driver: str | None) -> list[int]:
        if (gpu, driver) not in self.known:
            self.known[gpu, driver] = [self._index(judge(gpu, driver)) for judge in self.judges]
        return self.known[gpu, driver]

    def column_like(self, gpu: Gpu, driver: str | None) -> list[int]:
        """For all GPUs of its capability and market, so the reasons name the capability alone."""
        plain = parse_gpu(gpu.capability)
        # The market matters only on a branch that some image admits.
        if gpu == plain or not any(driver in admitted_branches(cuda) for cuda in toolkits()):
            return self.column(plain.name, driver)
        named, unnamed = str(gpu), str(plain)
        return [
            self._index(replace(one, reasons=tuple(t.replace(named, unnamed) for t in one.reasons)))
            for one in (judge(gpu.name, driver) for judge in self.judges)
        ]

    def _index(self, fit: Fit) -> int:
        return self.fits.setdefault(fit, len(self.fits))
