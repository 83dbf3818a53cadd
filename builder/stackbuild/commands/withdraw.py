"""`withdraw`: take a published image out of use, or put it back."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stackbuild.errors import InputError
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.oci.references import variant_of
from stackbuild.progress import SILENT, Reporter
from stackbuild.publish.history import Event, UntrustedError, WithdrawnError
from stackbuild.publish.location import chosen_registry, named_image
from stackbuild.publish.push import check_keys
from stackbuild.publish.registry import LabRegistry
from stackbuild.stack import values

_LONGEST_REASON = 1000


@dataclass(frozen=True)
class WithdrawResult:
    """How an image stands after `withdraw`."""

    stack: str
    reference: str
    withdrawal: Event | None  # None once it is in use again
    changed: bool
    latest: str | None  # the reference of the image that `pull STACK` now gets

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {"withdrawal": self.withdrawal.as_json() if self.withdrawal else None}


def withdraw(
    subject: str | Path,
    *,
    reason: str | None = None,
    undo: bool = False,
    base: str | None = None,
    registry: str | None = None,
    reporter: Reporter = SILENT,
) -> WithdrawResult:
    """Mark `STACK:HASH`, or a stack's latest image, so that `pull` passes it over and gives the
    reason. Nothing is deleted, and `undo` takes the mark off."""
    reason = " ".join((reason or "").split())
    if not (reason or undo):
        raise InputError("a withdrawal needs a reason", fix="Say why, with --reason.")
    if len(reason) > _LONGEST_REASON or not reason.isprintable():
        raise InputError(f"the reason must be plain text of at most {_LONGEST_REASON} characters")
    stack, tag, registry, settings = named_image(str(subject), registry)
    place = chosen_registry(registry, settings)
    moving = variant_of(values.base(base)) if base else None
    with Fetcher(settings, reporter) as fetcher:
        lab = LabRegistry(fetcher, place, signing=True)
        if not (image := lab.marked(stack, tag or moving)):
            fix = f"See `stackbuild list --history {stack}`."
            raise InputError(f"{place} has no image of {subject}", fix=fix)
        history = lab.history(stack, push=True)
        check_keys(lab, history.is_signed(image.inputs), image.reference)
        withdrawal = history.withdrawal(image.inputs)
        changed = bool(withdrawal) if undo else not withdrawal or withdrawal.reason != reason
        if changed:
            history.add("restored" if undo else "withdrawn", image, reason=reason or None)
            withdrawal = history.withdrawal(image.inputs)
        latest = None
        with suppress(UntrustedError, WithdrawnError):
            latest = lab.latest_of(stack, lambda one: moving in (None, one.tag), quiet=True)
        return WithdrawResult(
            image.stack, image.reference, withdrawal, changed, latest.reference if latest else None
        )
