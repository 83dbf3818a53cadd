"""A system's repositories taken together, with an earlier lock's pins preferred."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, islice
from typing import Literal, Self

from stackbuild.errors import IncompatibleError, NetworkError
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.fetch.members import deb_member
from stackbuild.host.text import decode
from stackbuild.lock.downloads import climbs
from stackbuild.lock.model import Artifact, Reason
from stackbuild.lock.packages import BY_STACK
from stackbuild.resolve.apt.control import Deb, DebIndex, Relation, compare, stanzas, version_key
from stackbuild.resolve.apt.repository import package_indexes
from stackbuild.resolve.apt.solver import AptSolver
from stackbuild.resolve.apt.system import DebSystem


class Archive:
    """The packages in `moving` leave their pins for a later version, if there is one that fits."""

    def __init__(
        self,
        fetcher: Fetcher,
        system: DebSystem,
        previous: Iterable[Artifact],
        moving: Collection[str] = (),
    ) -> None:
        self._fetcher, self._system, self._moving = fetcher, system, moving
        # A pin may be downloaded to read it, and so only from one of the system's repositories.
        sources = {repository.source for repository in system.repositories}
        self._pins = dict.fromkeys(
            pin
            for pin in previous
            if pin.kind == "deb" and pin.source in sources and not climbs(pin.file)
        )

    @cached_property
    def _indexes(self) -> list[DebIndex]:
        indexes: list[DebIndex] = []
        for repository in self._system.repositories:
            try:
                indexes += package_indexes(self._fetcher, repository)
            except NetworkError as error:
                if not repository.optional:
                    raise
                self._fetcher.reporter.notice(
                    f"A vendor's apt repository in the base can't be read, so its packages are "
                    f"not on offer: {error.message}"
                )
        return indexes

    def _offering(self, names: Iterable[str]) -> list[Deb]:
        return [deb for name in names for index in self._indexes for deb in index.offering(name)]

    @cached_property
    def _kept(self) -> list[Deb]:
        listed = {deb.fields["SHA256"]: deb for deb in self._offering(p.name for p in self._pins)}
        return [_pinned(self._fetcher, pin, listed.get(pin.sha256)) for pin in self._pins]

    @cached_property
    def _solver(self) -> AptSolver:
        return AptSolver((), self._kept, self._indexes)

    @cached_property
    def _moving_solver(self) -> AptSolver:
        """It is not offered what a moving package leaves behind, or a pin that depends on that
        very version would bring it back."""
        named = [deb for deb in self._offering(self._moving) if deb.name in self._moving]
        left = [
            pin
            for pin in self._pins
            if any(deb.name == pin.name and compare(deb.version, pin.version) > 0 for deb in named)
        ]

        def is_offered(deb: Deb) -> bool:
            return all(
                deb.name != pin.name or compare(deb.version, pin.version) > 0 for pin in left
            )

        listed = chain.from_iterable(self._indexes)
        return AptSolver(filter(is_offered, listed), filter(is_offered, self._kept))

    @cached_property
    def _at_hand(self) -> list[Deb]:
        """The pins, if all are downloaded. Reading them is far quicker than reading the index."""
        if not all(self._fetcher.store.path(pin.sha256).exists() for pin in self._pins):
            return []
        return [_pinned(self._fetcher, pin, None) for pin in self._pins]

    def essential(self, are_pinned: bool) -> list[str]:
        debs = (are_pinned and self._at_hand) or [
            deb for index in self._indexes for deb in index.essential()
        ]
        return sorted({deb.name for deb in debs if deb.fields.get("Essential") == "yes"})

    def files(self, names: Iterable[str]) -> list[Artifact]:
        """Each package alone, to be unpacked rather than installed: its pin, or the newest."""
        pinned = {pin.name: pin for pin in self._pins if pin.name not in self._moving}
        return [pinned.get(name) or self._newest(name).artifact() for name in names]

    def _newest(self, name: str) -> Deb:
        if named := [deb for deb in self._offering([name]) if deb.name == name]:
            return max(named, key=lambda deb: version_key(deb.version))
        fix = "Check apt's mirror in `stackbuild doctor`."
        raise IncompatibleError(f"{self._system.distribution} has no package {name}", fix=fix)

    def install(self, names: Sequence[str], installed: Collection[Deb], who: str) -> list[Deb]:
        """`names` are written as for apt-get: `git`, or `git=1:2.39.5-0+deb12u2`."""
        wanted = list(map(_relation, names))
        if all(any(deb.satisfies(relation) for deb in installed) for relation in wanted):
            return []  # without the repositories, which an old base may have outlived
        if self._moving:
            with suppress(IncompatibleError):
                return self._moving_solver.solve(wanted, installed, who)
        if {relation.name for relation in wanted} <= {d.name for d in (*self._at_hand, *installed)}:
            with suppress(IncompatibleError):
                return AptSolver((), self._at_hand).solve(wanted, installed, who)
        return self._solver.solve(wanted, installed, who)


def _relation(text: str) -> Relation:
    name, _, version = text.partition("=")
    return Relation(name, "=" if version else None, version or None)


def _pinned(fetcher: Fetcher, pin: Artifact, listed: Deb | None) -> Deb:
    """A pin that has left the index still knows its dependencies: they are in its own file."""
    if listed:
        fields = listed.fields
    else:
        control = deb_member(fetcher.fetch(pin), "control", "control")
        fields = next(stanzas(decode(control).splitlines()))
    location = {"Filename": pin.file, "SHA256": pin.sha256, "Size": str(pin.size)}
    return Deb(fields | location, pin.source, pin.seen)


class Installed:
    """The installed set, as it grows from layer to layer."""

    def __init__(self, archive: Archive, installed: Iterable[Deb]) -> None:
        self._archive = archive
        self.present = {deb.name: deb for deb in installed}
        self._asked: list[tuple[str, str]] = []

    def add(self, names: Sequence[str], who: str) -> list[Artifact]:
        """The files that installing these adds. `who` is named in a conflict: "the stack"."""
        added = self._archive.install(names, self.present.values(), who)
        self.present |= {deb.name: deb for deb in added}
        self._asked += ((who, text) for text in sorted(names))
        return [deb.artifact() for deb in added]

    def trial(self, names: Sequence[str], who: str) -> list[Artifact]:
        """As `add`, without counting them as installed."""
        return self.branch().add(names, who)

    def branch(self) -> Self:
        """For a stage whose packages stay out of the image."""
        return type(self)(self._archive, self.present.values())

    def reasons(self) -> dict[str, Reason]:
        """Of the packages that were added. A base image's own are in no lock."""
        offers = defaultdict(list)
        for deb in self.present.values():
            for name in (deb.name, *(provided.name for provided in deb.provides)):
                offers[name].append(deb)
        added = sorted((deb for deb in self.present.values() if deb.source), key=str)
        needs = [(who, text, _relation(text)) for who, text in dict.fromkeys(self._asked)]
        for deb in added:
            for clause in deb.depends:
                met = (one for one in clause if any(d.satisfies(one) for d in offers[one.name]))
                needs += ((deb.name, str(one), one) for one in islice(met, 1))
        needed_by: dict[str, dict[tuple[str, str], None]] = defaultdict(dict)
        held_by: dict[str, tuple[Literal["pin", "requirement"], str]] = {}
        for who, text, relation in needs:
            for name in {deb.name for deb in offers[relation.name] if deb.satisfies(relation)}:
                needed_by[name][who, text] = None
                if relation.op == "=" and who == BY_STACK:
                    held_by[name] = ("pin", text)
                elif relation.op == "=":
                    held_by.setdefault(name, ("requirement", f"{who} needs {text}"))
        return {
            deb.name: Reason(needed_by=tuple(needed_by[deb.name]), held_by=held_by.get(deb.name))
            for deb in added
        }
