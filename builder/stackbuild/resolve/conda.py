"""Conda packages, solved by rattler over repodata that came through the user's mirror."""

from __future__ import annotations

import hashlib
import re
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import httpx
import zstandard
from filelock import FileLock

from stackbuild.errors import IncompatibleError, InputError, NetworkError
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.fetch.http import NotFoundError, RetryError
from stackbuild.host.coroutines import result_of
from stackbuild.lazy import lazy_module
from stackbuild.lock.model import Artifact

if TYPE_CHECKING:
    import rattler
    from rattler import exceptions as rattler_errors
else:
    rattler = lazy_module("rattler")
    rattler_errors = lazy_module("rattler.exceptions")

DEFAULT_CHANNEL = "conda-forge"
_FRESH_SECONDS = 1800


@dataclass(frozen=True)
class CondaPackage:
    artifact: Artifact
    depends: Mapping[str, str]  # each requirement as declared, by the name in it


class Channels:
    """A name comes only from the first channel that has it, and conda-forge is the last.

    The indexes are large, and are not fetched until one is needed. The packages in `moving` leave
    their pins for the newest version that fits."""

    def __init__(
        self, fetcher: Fetcher, names: Sequence[str], moving: Collection[str] = ()
    ) -> None:
        self._fetcher, self._moving = fetcher, moving
        self._names = [
            *dict.fromkeys(one for one in names if one != DEFAULT_CHANNEL),
            DEFAULT_CHANNEL,
        ]
        self._opened: list[rattler.SparseRepoData] = []
        self._records = cache(self._load_records)
        self._later = cache(self._find_later)

    @cached_property
    def _channels(self) -> dict[str, rattler.Channel]:
        # rattler needs a URL for each channel; with the mirror's, its messages would hold it.
        return {
            name: rattler.Channel(f"https://channel.invalid/{number}" if "://" in name else name)
            for number, name in enumerate(self._names)
        }

    @cached_property
    def _repodata(self) -> dict[str, list[rattler.SparseRepoData]]:
        repodata = {}
        for name, channel in self._channels.items():
            found = {one: _repodata(self._fetcher, name, one) for one in ("linux-64", "noarch")}
            if not any(found.values()):
                fix = "Check its name under `channels`, and conda's mirror in `stackbuild doctor`."
                raise NetworkError(f"the conda channel {name} was not found", fix=fix)
            repodata[name] = [
                _open(name, channel, subdir, path) for subdir, path in found.items() if path
            ]
            self._opened += repodata[name]
        return repodata

    def close(self) -> None:
        for repodata in self._opened:
            repodata.close()

    def versions(self, name: str) -> set[str]:
        return {str(record.version) for record in self._offered(name)}

    def has_for_cuda(self, name: str, cuda: str) -> bool:
        """Whether a part of CUDA is on offer for that version of it."""
        return any(
            all(admits(spec, cuda) for spec in record.depends if spec.split()[0] == "cuda-version")
            for record in self._offered(name)
        )

    def or_default(self, spec: str) -> str:
        """For what stackbuild itself asks for. Channels such as `nvidia` carry a few old copies of
        CUDA, which must not hide conda-forge's where none of them fits."""
        if len(self._names) == 1:
            return spec
        fits = any(map(rattler.MatchSpec(spec).matches, self._offered(spec_name(spec))))
        return spec if fits else f"{DEFAULT_CHANNEL}::{spec}"

    def _offered(self, name: str) -> list[rattler.RepoDataRecord]:
        for channel in self._repodata:
            if records := self._records(channel, name):
                return records
        return []

    def _load_records(self, channel: str, name: str) -> list[rattler.RepoDataRecord]:
        package = rattler.PackageName(name)
        return [one for held in self._repodata[channel] for one in held.load_records(package)]

    def solve(
        self,
        specs: Sequence[str],
        *,
        glibc: str,
        cuda: str | None = None,
        constraints: Sequence[str] = (),
        previous: Iterable[Artifact] = (),
    ) -> dict[str, CondaPackage]:
        """The packages for `specs`, keeping those of `previous` wherever they still fit."""
        virtual = {"__unix": "0", "__linux": "4.18", "__glibc": glibc, "__cuda": cuda}
        pins = [pin for pin in previous if pin.kind == "conda"]
        solved = self._solve(specs, virtual, constraints, pins)
        for name in sorted(solved.keys() & set(self._moving)):
            # The solver favours every pin alike, and so gives up none to move another. It is asked
            # for ever later versions, which those that need the package may not go back for.
            users = (one.artifact for one in solved.values() if name in one.depends)
            floors = [*constraints, *(f"{pin.name} >={pin.version}" for pin in users)]
            others = [one.artifact for other, one in solved.items() if other != name]
            bound = ">="
            with suppress(IncompatibleError):
                while name in solved:
                    later = f"{name} {bound}{solved[name].artifact.version}"
                    found = self._solve(specs, virtual, [*floors, later], others)
                    if name not in found:
                        break
                    solved, bound = found, ">"
        return solved

    def _solve(
        self,
        specs: Sequence[str],
        virtual: Mapping[str, str | None],
        constraints: Sequence[str],
        previous: Sequence[Artifact],
    ) -> dict[str, CondaPackage]:
        by_default = {spec_name(one) for one in specs if one.startswith(f"{DEFAULT_CHANNEL}::")}
        kept = [
            record
            for artifact in previous
            for record in (
                self._records(DEFAULT_CHANNEL, artifact.name)
                if artifact.name in by_default
                else self._offered(artifact.name)
            )
            if record.sha256 and record.sha256.hex() == artifact.sha256
        ]
        try:
            records = result_of(
                rattler.solve_with_sparse_repodata(
                    specs,
                    list(chain(*self._repodata.values())),
                    locked_packages=kept,
                    constraints=list(map(_as_conda_writes, constraints)),
                    channel_priority=rattler.ChannelPriority.Strict,
                    virtual_packages=[
                        rattler.GenericVirtualPackage(
                            rattler.PackageName(name),
                            rattler.Version(version),
                            rattler.BuildString("0"),
                        )
                        for name, version in virtual.items()
                        if version
                    ],
                )
            )
        except rattler_errors.InvalidMatchSpecError as error:
            raise InputError(f"a conda package is not written as conda reads it: {error}") from None
        except rattler_errors.SolverError as error:
            raise IncompatibleError(f"the conda packages conflict. {error}".rstrip()) from None
        return _with_depths({record.name.normalized: self._package(record) for record in records})

    def excludes_later(self, pin: Artifact, spec: str) -> bool:
        """Whether there are later versions than the pin's, and `spec` admits none of them."""
        later = self._later(pin)
        return bool(later) and not any(
            map(rattler.MatchSpec(_as_conda_writes(spec)).matches, later)
        )

    def need_of_later(
        self, pin: Artifact, chosen: Mapping[str, CondaPackage], system: Mapping[str, str]
    ) -> str | None:
        """What the next version needs and the image lacks, if every later one has such a need.
        `system` has the versions of virtual packages, such as `__cuda`."""

        @cache
        def is_unmet(spec: str) -> bool:
            if (name := spec_name(spec)) in system:
                return not admits(spec, system[name])
            other = self._record(chosen[name].artifact) if name in chosen else None
            return other is not None and not rattler.MatchSpec(spec).matches(other)

        def first_unmet(record: rattler.RepoDataRecord) -> str | None:
            # The system and Python can't move, so they are the better explanation.
            specs = [*record.depends, *record.constrains]
            specs.sort(key=lambda spec: (spec[:2] != "__", not spec.startswith("python ")))
            return next(filter(is_unmet, specs), None)

        later = self._later(pin)
        if not (later and all(map(first_unmet, later))):
            return None
        # Of the next version's builds, one for this Python says more than those for others.
        needs = [first_unmet(one) or "" for one in later if one.version == later[0].version]
        return " ".join(min(needs, key=lambda spec: spec.startswith("python")).split())

    def _find_later(self, pin: Artifact) -> list[rattler.RepoDataRecord]:
        version = rattler.Version(pin.version)
        later = (one for one in self._records(pin.source, pin.name) if one.version > version)
        return sorted(later, key=lambda one: (one.version, one.file_name))

    def _record(self, pin: Artifact) -> rattler.RepoDataRecord:
        records = self._records(pin.source, pin.name)
        return next(one for one in records if one.file_name == pin.file_name)

    def _package(self, record: rattler.RepoDataRecord) -> CondaPackage:
        source = next(
            name
            for name, channel in self._channels.items()
            if record.url.startswith(str(channel.base_url))
        )
        if not record.sha256:
            raise NetworkError(f"the channel {source} gives no sha256 for {record.file_name}")
        artifact = Artifact(
            name=record.name.normalized,
            version=str(record.version),
            kind="conda",
            source=source,
            file=f"{record.subdir}/{record.file_name}",
            sha256=record.sha256.hex(),
            size=record.size,
        )
        # Of several requirements on one name, the longest is the strictest.
        specs = sorted(record.depends, key=len)
        return CondaPackage(artifact, {spec_name(spec): spec for spec in specs})


def _as_conda_writes(spec: str) -> str:
    """pip's `==1.2.*` is conda's `1.2.*`."""
    return re.sub(r"==(?=\S+\*$)", "", spec)


def admits(spec: str, version: str) -> bool:
    """For a requirement on the version alone, which needs no index."""
    versions = rattler.MatchSpec(_as_conda_writes(spec)).version
    return not versions or rattler.VersionSpec(versions).matches(rattler.Version(version))


def _with_depths(packages: dict[str, CondaPackage]) -> dict[str, CondaPackage]:
    """micromamba links a list of files in the order given, and post-link scripts rely on it."""
    depths: dict[str, int] = {}

    def depth(name: str) -> int:
        if name not in depths:
            depths[name] = 0  # ends a cycle
            below = sorted(packages.keys() & packages[name].depends.keys())
            depths[name] = max((depth(other) + 1 for other in below), default=0)
        return depths[name]

    return {
        name: CondaPackage(
            package.artifact.model_copy(update={"depth": depth(name)}), package.depends
        )
        for name, package in sorted(packages.items())
    }


def closure(packages: dict[str, CondaPackage], roots: Iterable[str]) -> set[str]:
    reached: set[str] = set()
    pending = list(roots)
    while pending:
        if (name := pending.pop()) in packages and name not in reached:
            reached.add(name)
            pending += packages[name].depends
    return reached


def spec_name(spec: str) -> str:
    try:
        name = rattler.MatchSpec(spec).name
    except rattler_errors.InvalidMatchSpecError as error:
        raise InputError(f"`{spec}` is not a conda package: {error}") from None
    return str(getattr(name, "normalized", name))


def _open(name: str, channel: rattler.Channel, subdir: str, path: Path) -> rattler.SparseRepoData:
    try:
        return rattler.SparseRepoData(channel, subdir, path)
    except OSError as error:
        path.unlink(missing_ok=True)
        raise NetworkError(
            f"{subdir}/repodata.json of the conda channel {name} is not an index: {error}",
            fix="Check the channel's address, and conda's mirror in `stackbuild doctor`.",
        ) from None


def _repodata(fetcher: Fetcher, channel: str, subdir: str) -> Path | None:
    failure = None
    for root in fetcher.mirrors.channel(channel):
        url = f"{root}/{subdir}/repodata.json"
        path = fetcher.cache.entry("indexes", hashlib.sha256(url.encode()).hexdigest())
        with FileLock(path.with_suffix(".lock")):
            is_fresh = path.exists() and time.time() - path.stat().st_mtime < _FRESH_SECONDS
            if is_fresh and fetcher.cache.is_intact(path):
                return path
            for suffix in (".zst", ""):
                try:
                    _download(fetcher, url + suffix, path)
                except NotFoundError:
                    continue
                except NetworkError as error:
                    failure = error
                    break
                fetcher.cache.seal(path)
                return path
    if failure:
        raise failure
    return None


def _download(fetcher: Fetcher, url: str, path: Path) -> None:
    partial = path.with_suffix(".partial")

    def read(response: httpx.Response) -> None:
        unpacker = zstandard.ZstdDecompressor().decompressobj() if url.endswith(".zst") else None
        try:
            with partial.open("wb") as file:
                for chunk in response.iter_bytes(1 << 16):
                    file.write(unpacker.decompress(chunk) if unpacker else chunk)
        except zstandard.ZstdError as error:
            raise RetryError(f"the index is damaged: {error}") from None
        if unpacker and not unpacker.eof:
            raise RetryError("the index was cut short")

    fetcher.http.stream(url, read)
    partial.replace(path)
