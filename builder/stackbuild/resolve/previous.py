"""What an earlier lock hands on to the next: its release, date, pins, answers and reasons.

Conda's and apt's indexes are large. So a lock holds a checksum of what each was asked and what it
answered, and while that holds, the earlier answer is taken as it is.
"""

import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import cached_property
from itertools import chain

from packaging.utils import canonicalize_name

from stackbuild.check import Choice
from stackbuild.facts.versions import minor
from stackbuild.lock.model import (
    LAYERS,
    Artifact,
    Base,
    Lock,
    Manager,
    Reason,
)
from stackbuild.lock.packages import KEPT, changes, framework_names, named
from stackbuild.oci.references import digest_of
from stackbuild.resolve.pypi.request import Rules
from stackbuild.stack.model import Stack


@dataclass(frozen=True)
class Previous:
    lock: Lock | None
    update: Collection[str] = ()  # the names given to `--update-package`

    @cached_property
    def moving(self) -> dict[Manager, set[str]]:
        """A name that the lock does not have yet is pip's, which alone has a date to move past."""
        moving: dict[Manager, set[str]] = {"apt": set(), "conda": set(), "pip": set()}
        for name in self.update:
            found = named(self.lock, name) if self.lock else []
            for package in [one for one in found if not one.purpose] or found:
                moving[package.manager].add(package.name)
            if not found:
                moving["pip"].add(canonicalize_name(name))
        return moving

    @property
    def moves_framework(self) -> bool:
        return bool(self.lock and self.moving["pip"] & framework_names(self.lock))

    def release(self, stack: Stack, framework: str) -> str | None:
        """The framework's, which stays unless the stack has got another date."""
        if not self.lock or (before := self.lock.target).framework != framework:
            return None
        return before.version if stack.as_of == (before.as_of if before.dated else None) else None

    def as_of(self, stack: Stack, choice: Choice) -> str:
        if stack.as_of:
            return stack.as_of
        if self.lock and self.lock.target.version == choice.version and not self.lock.target.dated:
            return self.lock.target.as_of
        return str(choice.newest_until or _today())

    def python(self, as_of: str) -> str | None:
        """The Python to keep once a package moves past the date. A later framework's own default
        would have no wheels from that date."""
        is_past_date = self.moving["pip"] or self._days(as_of)
        return minor(self.lock.target.python) if self.lock and is_past_date else None

    def cuda_debs(self) -> list[Artifact]:
        layers = (
            (self.lock.layer("cuda", "deb"), self.lock.layer("cudnn", "deb")) if self.lock else ()
        )
        return [pin for layer in layers for pin in layer if pin.name not in self.moving["apt"]]

    def pins(self, choice: Choice, base: Base, as_of: str) -> list[Artifact]:
        """Another date, Python or CUDA calls for other wheels, and another distribution for other
        debs."""
        if not self.lock:
            return []
        kinds = {"conda"}
        if self.lock.base.distribution == base.distribution:
            kinds.add("deb")
        before = self.lock.target
        if before.as_of == as_of and all(
            minor(old) == minor(new)
            for old, new in ((before.python, choice.python), (before.cuda, choice.cuda))
        ):
            kinds |= {"wheel", "sdist"}
        pins = [pin for layer in self.lock.layers.values() for pin in layer]
        pins += (*_stage_packages(self.lock), *_compiled_sdists(self.lock))
        return [pin for pin in pins if pin.kind in kinds]

    def rules(self, as_of: str, pins: Iterable[Artifact] | None = None) -> Rules:
        """For the Python resolver. Until Python and CUDA are chosen, `pins` are all of the date."""
        if pins is None:
            pins = ()
            if self.lock and self.lock.target.as_of == as_of:
                pins = chain(*self.lock.layers.values(), _compiled_sdists(self.lock))
        days = {name: date.fromisoformat(day) for name, day in self._days(as_of).items()}
        return Rules(
            date.fromisoformat(as_of),
            previous={pin.name: pin for pin in pins if pin.kind in ("wheel", "sdist")},
            updated=days | dict.fromkeys(self.moving["pip"], _today()),
            moving=frozenset(self.moving["pip"]),
        )

    def _days(self, as_of: str) -> dict[str, str]:
        """A package stays past the date until the stack gets another."""
        return self.lock.updated if self.lock and self.lock.target.as_of == as_of else {}

    def answering(self, manager: Manager, request: object) -> Lock | None:
        """The lock, if its packages of this manager can be taken as they are."""
        if not self.lock or self.moving[manager] or (self.lock.sources and self.moving["conda"]):
            return None
        is_same = self.lock.solved.get(manager) == _checksum(request, self.lock, manager)
        return self.lock if is_same else None

    def succeeded_by(self, new: Lock, requests: Mapping[Manager, object]) -> Lock:
        """`new` with what the lock after it will need. `requests` are as given to `answering`."""
        return new.model_copy(
            update={
                "updated": self._updated(new),
                "reasons": new.reasons | {"pip": new.reasons["pip"] | self._holds(new)},
                "solved": {one: _checksum(request, new, one) for one, request in requests.items()},
            }
        )

    def _updated(self, new: Lock) -> dict[str, str]:
        """The days are in the image, so one that moved nothing is not recorded."""
        found = changes(self.lock, new)
        moved = self.moving["pip"] & {one.name for one in found if one.manager == "pip"}
        days = self._days(new.target.as_of) | dict.fromkeys(moved, str(_today()))
        return {name: day for name, day in days.items() if name in new.reasons["pip"]}

    def _holds(self, new: Lock) -> dict[str, Reason]:
        """The Python resolver looks no further than a pin that fits, so it may not find again what
        held the package. That still holds if no requirement has gone and no package has moved."""

        def needs(reasons: Mapping[str, Reason]) -> set[tuple[str, tuple[str, str]]]:
            return {(name, need) for name, one in reasons.items() for need in one.needed_by}

        if not self.lock or self.lock.target != new.target:
            return {}
        before, after = self.lock.reasons.get("pip", {}), new.reasons["pip"]
        if needs(before) - needs(after) or any(one.old for one in changes(self.lock, new)):
            return {}
        return {
            name: Reason(needed_by=reason.needed_by, held_by=before[name].held_by)
            for name, reason in after.items()
            if reason.held_by == KEPT and name in before
        }


def _stage_packages(lock: Lock) -> list[Artifact]:
    """The apt and conda packages that compile the lock's sources."""
    pins = (pin for one in lock.sources for pin in (*one.toolchain, *one.tools))
    return [pin for pin in pins if pin.kind in ("deb", "conda")]


def _compiled_sdists(lock: Lock) -> list[Artifact]:
    """As the Python resolver gave them, with the Python packages that build each."""
    return [
        one.archive.model_copy(
            update={"tools": tuple(t for t in one.tools if t.kind in ("wheel", "sdist"))}
        )
        for one in lock.sources
        if one.from_pip
    ]


def _checksum(request: object, lock: Lock, manager: Manager) -> str:
    """It covers the answer too, so that an answer which a merge has damaged is not taken."""
    pins = [
        (layer, pin.name, pin.sha256)
        for layer in LAYERS
        for pin in lock.layer(layer, "deb" if manager == "apt" else "conda")
    ]
    if manager == "apt":  # a source's apt and conda packages are solved together
        pins += (
            ("tools", one.name, pin.sha256)
            for one in lock.sources
            for pin in (*one.toolchain, *one.tools)
            if pin.kind not in ("wheel", "sdist")
        )
    reasons = {name: one.needed_by for name, one in lock.reasons.get(manager, {}).items()}
    text = json.dumps([request, pins, reasons], sort_keys=True)
    return digest_of(text.encode())


def _today() -> date:
    return datetime.now(UTC).date()
