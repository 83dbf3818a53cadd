"""`report`: a page that shows which images run on which GPU and driver."""

import json
from collections.abc import Iterator
from datetime import date
from pathlib import Path
from typing import Any

from stackbuild.check.fit import judge_for
from stackbuild.commands.list import list_published, survey
from stackbuild.errors import InputError
from stackbuild.host.files import Output, head_of
from stackbuild.image.records import CATALOGUE
from stackbuild.lock.questions import as_image
from stackbuild.progress import SILENT, Reporter
from stackbuild.publish.location import Registry, chosen_registry, subject_in_registry
from stackbuild.publish.suitability import judge_of
from stackbuild.report.answers import ReportEntry
from stackbuild.report.page import SIGNATURE, render_page
from stackbuild.stack.fleet import read_fleet


def report(
    folder: str | Path,
    glob: str = "*",
    *,
    fleet: str | Path | None = None,
    registry: str | None = None,
    published: bool = False,
    force: bool = False,
    reporter: Reporter = SILENT,
) -> Path:
    """Write `index.html` about the stacks that `list_stacks` gives, or about the images in
    `registry`, or if `published` in the configured one."""
    if Path(folder).is_file():
        raise InputError(f"{folder} is a file", fix="Name a folder; it gets an index.html.")
    fix = "Name another folder, or pass --force to replace it."
    page = Output(Path(folder, "index.html"), _is_page, force, fix)
    page.check()
    machines = read_fleet(fleet) if fleet else ()
    in_registry = published or registry is not None
    place = chosen_registry(registry, subject_in_registry(glob)[1]) if in_registry else None
    entries = list(_published(glob, place, reporter) if place else _stacks(glob, reporter))
    if not entries:
        what = f"image in {place}" if place else "stack"
        raise InputError(f"no {what} matches {glob}" if glob != "*" else f"there is no {what}")
    text = render_page(entries, machines, str(place) if place else None, date.today())
    page.write(text.encode(errors="replace"))
    return page.path


def _is_page(path: Path) -> bool:
    return SIGNATURE.encode() in head_of(path)


def _stacks(glob: str, reporter: Reporter) -> Iterator[ReportEntry]:
    records = _catalogue_records()
    for found in survey(glob, base=None, variants=False, reporter=reporter):
        row, file = found.row, found.file
        base = ("--base", row.verified_base) if row.verified_base else ()
        record = records.get(found.input_hash, {})
        # The lock doesn't know a cuDNN that is compiled into a wheel, but the probe saw it.
        cudnn = row.cudnn or record.get("probe", {}).get("versions", {}).get("cudnn")
        yield ReportEntry(
            row.stack,
            *(row.framework, row.version, row.cuda, cudnn, row.python),
            size=record.get("size"),
            level=row.verified,
            command=("stackbuild", "build", row.stack, *base),
            fit=judge_for(as_image(file), file.stack.day()),
        )


def _catalogue_records() -> dict[str | None, Any]:
    rows = json.loads(CATALOGUE.read_bytes())["stacks"].values() if CATALOGUE.exists() else ()
    return {row["inputs"]: row for row in rows if row.get("inputs")}


def _published(glob: str, place: Registry, reporter: Reporter) -> Iterator[ReportEntry]:
    address = f"{place.scheme}://{place}" if place.scheme else str(place)
    for image in list_published(glob, registry=address, reporter=reporter):
        yield ReportEntry(
            image.name,
            *(image.framework, image.version, image.cuda, image.cudnn, image.python),
            size=image.size,
            level=image.level,
            command=("stackbuild", "pull", image.name, "--registry", address),
            fit=judge_of(image),
            reference=f"{image.reference}@{image.digest}",
        )
