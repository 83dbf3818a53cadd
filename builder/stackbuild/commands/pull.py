"""`pull`: fetch a published image that runs on this machine, probe it and tag it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stackbuild.engine.select import open_engine, settings_for
from stackbuild.errors import BuildError
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.image.records import Level, Records
from stackbuild.image.validate import failed_probe, probe_and_record
from stackbuild.oci.references import local_repository
from stackbuild.probe import ProbeResult
from stackbuild.progress import SILENT, Reporter
from stackbuild.publish.choice import choose
from stackbuild.publish.location import chosen_registry, split_registry
from stackbuild.publish.registry import LabRegistry, download, follow_latest
from stackbuild.publish.suitability import Hardware, local_hardware
from stackbuild.stack import values


@dataclass(frozen=True)
class PullResult:
    """The image that `pull` fetched, and its probe on this machine if there was one."""

    stack: str
    image: str  # its name here
    reference: str  # and in the registry
    digest: str
    id: str
    level: Level  # as the registry shows it
    probe: ProbeResult | None
    engine: str
    verified: bool = False  # a public key is set, and vouches for it and its level

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {"probe": self.probe.as_json() if self.probe else None}


def pull(
    subject: str | Path,
    *,
    base: str | None = None,
    registry: str | None = None,
    for_gpus: Sequence[str] = (),
    driver: str | None = None,
    probe: bool = True,
    gpus: str | None = None,
    engine: str | None = None,
    reporter: Reporter = SILENT,
) -> PullResult:
    """Fetch a stack's image, or the best for a requirement such as `torch>=2`, if it can run on
    this machine, or on `for_gpus` and `driver`. It gets its tags once it has passed the probe."""
    registry, text = split_registry(str(subject), registry)
    settings = settings_for(text, base)
    place, base = chosen_registry(registry, settings), base and values.base(base)
    with (
        open_engine(engine, reporter, settings=settings) as opened,
        Fetcher(settings, reporter) as fetcher,
    ):
        machine = Hardware.named(for_gpus, driver)
        if probe or not for_gpus:  # what is wrong here should not take a download to come to light
            this = local_hardware(driver, gpus, opened, reporter)
            machine = machine if for_gpus else this
        lab = LabRegistry(fetcher, place)
        fit = choose(lab, text, base, machine)
        for objection in fit.objections:
            reporter.notice(f"It can't use one of the GPUs: {objection}")
        if machine.cards and fit.doubts:
            reporter.notice(f"It is untested on {machine}: {' '.join(fit.doubts)}")
        chosen, records = fit.image, Records(fetcher.home)
        image = download(lab, chosen, opened, records)
        result = None
        if probe:
            result = probe_and_record(opened, image, fetcher, gpus=gpus, reuse=True)
            if not result.passed:
                raise failed_probe(chosen.stack, image, result, opened)
        elif (record := records.get(chosen.inputs, image.handle)) and record.failure:
            raise BuildError(
                f"{chosen.reference} failed its last probe here:\n  {record.failure}",
                fix="No tag was moved. To try it again, leave out --no-probe.",
            )
        repository = local_repository(chosen.stack)
        opened.tag(image, f"{repository}:{chosen.inputs}")
        follow_latest(lab, chosen, base, image, opened)
        known = (chosen.reference, chosen.digest, chosen.id, chosen.level)
        name = f"{repository}:{chosen.inputs}"
        return PullResult(chosen.stack, name, *known, result, opened.name, chosen.verified)
