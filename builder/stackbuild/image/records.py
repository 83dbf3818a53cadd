"""What real builds and probes have shown, by the hash of the inputs that they used."""

import json
import os
import re
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, get_args

from stackbuild.host import shipped
from stackbuild.host.cache import Cache
from stackbuild.host.files import recall, remember, write_atomically

Level = Literal["rendered", "locked", "built", "probed-cpu", "probed-gpu"]
LEVELS: tuple[Level, ...] = get_args(Level)
CATALOGUE = shipped.STACKS / "verified.json"
CPU = "cpu"  # the hardware of a probe with no GPU


@dataclass(frozen=True)
class Record:
    """One image on this machine."""

    handle: str
    id: str
    # Passed probes, by the GPUs and driver that they ran on.
    probes: dict[str, dict[str, Any]] = field(default_factory=dict)
    source: str | None = None  # its name in the registry, if it was pulled
    # Why the last probe failed, by the same keys. A failure under CPU holds for every machine.
    failures: dict[str, str] = field(default_factory=dict)
    stack_files: tuple[str, ...] = ()  # those whose build has tagged it, as absolute paths

    def tagged_for(self, stack_file: Path) -> "Record":
        paths = (*self.stack_files, str(stack_file.resolve()))
        return replace(self, stack_files=tuple(dict.fromkeys(paths)))

    def other_owner(self, stack_file: Path) -> str | None:
        """The stack file that the image is of, if that is not this one. One that is gone may have
        become this one, as when a project is moved."""
        if str(stack_file.resolve()) in self.stack_files:
            return None
        return next(filter(os.path.isfile, self.stack_files), None)

    @property
    def failure(self) -> str | None:
        """Why the image is not to be trusted. A pass on one GPU outweighs a failure on another."""
        on_a_gpu = any(probe["level"] == "probed-gpu" for probe in self.probes.values())
        return self.failures.get(CPU) or (
            None if on_a_gpu else min(self.failures.values(), default=None)
        )

    def failure_on(self, hardware: str) -> str | None:
        return self.failures.get(CPU) or self.failures.get(hardware)

    def after_pass(self, hardware: str, probe: dict[str, Any]) -> "Record":
        """Every probe begins on the CPU. One that then skipped the GPU says nothing of that."""
        mended = (CPU, hardware) if probe["level"] == "probed-gpu" else (CPU,)
        failures = {key: why for key, why in self.failures.items() if key not in mended}
        return replace(self, probes=self.probes | {hardware: probe}, failures=failures)

    def after_failure(self, hardware: str, reason: str) -> "Record":
        probes = {key: one for key, one in self.probes.items() if hardware not in (CPU, key)}
        return replace(self, probes=probes, failures=self.failures | {hardware: reason})

    @property
    def level(self) -> Level:
        if self.failure:
            return "built"
        levels: list[Level] = ["built", *(probe["level"] for probe in self.probes.values())]
        return max(levels, key=LEVELS.index)


class Records:
    def __init__(self, home: Path) -> None:
        self._root = Cache(home).folder("records")

    def get(self, input_hash: str, handle: str) -> Record | None:
        return _read(self._path(input_hash, handle))

    def put(self, input_hash: str, record: Record) -> None:
        document = {"format": 1, **asdict(record)}
        write_atomically(self._path(input_hash, record.handle), json.dumps(document).encode())

    def level(self, input_hash: str) -> Level | None:
        levels = (record.level for record in self._of(input_hash))
        return max(levels, key=LEVELS.index, default=None)

    def failure(self, input_hash: str) -> str | None:
        """Why the image of these inputs failed its last probe here, unless another one passed."""
        if self.level(input_hash) != "built":
            return None
        return next(filter(None, (record.failure for record in self._of(input_hash))), None)

    def withdrawal(self, input_hash: str) -> str | None:
        """What the lab's registry last said of these inputs, if they are withdrawn there."""
        return (recall(self._root / input_hash / "withdrawn") or b"").decode() or None

    def note_withdrawal(self, input_hash: str, message: str) -> None:
        """An empty message takes it back."""
        if message != (self.withdrawal(input_hash) or ""):
            remember(self._root / input_hash / "withdrawn", message.encode())

    def touch(self, input_hash: str, handle: str) -> None:
        """Note that the image is in use, for `prune` to go by."""
        with suppress(OSError):
            os.utime(self._path(input_hash, handle))

    def uses(self) -> dict[str, float]:
        """When each image was last used, by its handle."""
        paths = self._root.glob("*/*.json")
        return {record.handle: path.stat().st_mtime for path in paths if (record := _read(path))}

    def pulled(self) -> set[str]:
        """The handles of the images that came from a registry."""
        records = filter(None, map(_read, self._root.glob("*/*.json")))
        return {record.handle for record in records if record.source}

    def _of(self, input_hash: str) -> list[Record]:
        return list(filter(None, map(_read, (self._root / input_hash).glob("*.json"))))

    def _path(self, input_hash: str, handle: str) -> Path:
        name = re.sub(r"\W", "-", handle.rpartition(":")[2])[-200:]
        return self._root / input_hash / f"{name}.json"


def catalogue_levels() -> dict[str, Level]:
    """The levels that the shipped stacks reached, as `bin/verify_catalogue.py` recorded them."""
    rows = json.loads(CATALOGUE.read_bytes())["stacks"].values() if CATALOGUE.exists() else ()
    return {row["inputs"]: row["level"] for row in rows if row.get("inputs")}


def _read(path: Path) -> Record | None:
    try:
        document = json.loads(path.read_bytes())
        record = Record(
            document["handle"],
            document["id"],
            document["probes"],
            document.get("source"),
            document.get("failures", {}),
            tuple(map(str, document.get("stack_files", ()))),
        )
        return record if record.level and isinstance(record.handle, str) else None
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None
