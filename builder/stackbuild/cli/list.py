"""`list`."""

from dataclasses import asdict
from typing import Annotated

from typer import Option

from stackbuild import api
from stackbuild.terminal import options
from stackbuild.terminal.output import Console, print_json, print_table, say

_FITS = {"ok": "yes", "untested": "untested", "incompatible": "no", None: "-"}
_VERSIONS = ("STACK", "FRAMEWORK", "CUDA", "CUDNN", "PYTHON")


def list_stacks(
    glob: Annotated[
        str, options.stack_argument(help="Such as 'tf*', or a stack's path.", metavar="GLOB")
    ] = "*",
    registry: Annotated[
        str | None, Option(help="List what is published there.", metavar="HOST[/PREFIX]")
    ] = None,
    published: Annotated[
        bool, Option("--published", help="The same, for the configured registry.")
    ] = False,
    history: Annotated[
        bool, Option("--history", help="Every published image of one stack, and what became of it.")
    ] = False,
    base: options.Base = None,
    variants: Annotated[
        bool, Option("--variants", help="A row for its own base, then each other with a lock.")
    ] = False,
    json: options.Json = False,
) -> None:
    """List the stacks, and how far each is verified."""
    if published or history or registry is not None:
        if base or variants:
            fix = "Leave out --base and --variants."
            raise api.InputError("a registry's images are listed on every base", fix=fix)
        return (_list_history if history else _list_published)(glob, registry, json)
    listed = api.list_stacks(glob, base=base, variants=variants, reporter=Console())
    if json:
        return print_json([asdict(row) for row in listed])
    header = (*_VERSIONS, "VERIFIED", "FITS GPU")
    rows = [
        (
            *(row.stack, f"{row.framework} {row.version}", row.cuda, row.cudnn or "-", row.python),
            ("failed" if row.failure else row.verified)
            + (f" (--base {row.verified_base})" if row.verified_base else ""),
            _FITS[row.host_verdict],
        )
        for row in listed
    ]
    return print_table([header, *rows]) if rows else say(f"No stack matches {glob}.")


def _list_published(glob: str, registry: str | None, json: bool) -> None:
    images = api.list_published(glob, registry=registry, reporter=Console())
    listed = list(zip(images, api.host_verdicts(images), strict=True))
    if json:
        return print_json([image.as_json() | _fit_keys(verdict) for image, verdict in listed])
    header = (*_VERSIONS, "LEVEL", "DOWNLOAD", "HASH", "FITS GPU")
    rows = [
        (
            *(row.name, f"{row.framework} {row.version}", row.cuda, row.cudnn or "-", row.python),
            *(row.level, api.format_size(row.size), row.inputs, _FITS[verdict]),
        )
        for row, verdict in listed
    ]
    nothing = "Nothing is published there." if glob == "*" else f"No image there matches {glob}."
    return print_table([header, *rows]) if rows else say(nothing)


def _list_history(stack: str, registry: str | None, json: bool) -> None:
    if stack == "*":
        raise api.InputError(
            "--history needs a stack", fix="Run `stackbuild list --history STACK`."
        )
    revisions = api.list_history(stack, registry=registry, reporter=Console())
    if json:
        return print_json([revision.as_json() for revision in revisions])
    if not revisions:
        return say(f"No image of {stack} is published there.")
    header = ("HASH", "FRAMEWORK", "LEVEL", "PUBLISHED (UTC)", "BY", "STATE")
    rows = [
        (
            *(one.image.inputs, f"{one.image.framework} {one.image.version}", one.image.level),
            f"{one.published:%Y-%m-%d %H:%M}" if one.published else "-",
            *(one.by or "-", _state(one)),
        )
        for one in revisions
    ]
    print_table([header, *rows])
    later = sorted((e for one in revisions for e in _later_events(one)), key=lambda e: e.time)
    if later:
        print("", *(f"{event.inputs} was {event}" for event in reversed(later)), sep="\n")
    return None


def _state(revision: "api.Revision") -> str:
    words = list(revision.tags)
    if revision.image.verified:
        words.append("signed")
    if revision.withdrawal:
        words.append("withdrawn")
    if revision.refusal:
        words.append(f"refused: {revision.refusal}")
    return ", ".join(words) or "-"


def _later_events(revision: "api.Revision") -> "list[api.Event]":
    """All but the push that brought the image, which its row shows."""
    events = list(reversed(revision.events))
    for action in ("published", "moved"):
        if events and events[0].action == action and revision.published:
            del events[0]
    return events


def _fit_keys(verdict: str | None) -> dict[str, object]:
    return {"fits_host": verdict != "incompatible" if verdict else None, "host_verdict": verdict}
