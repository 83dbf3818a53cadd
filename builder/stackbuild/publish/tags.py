"""The tags that say what a registry holds. Tags are all that every registry can list and add to."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self, cast

from stackbuild.image.records import LEVELS, Level

INDEX = "stackbuild-index"  # a repository with a tag for each stack
CACHE = "buildcache"
_MOVING = re.compile(r"latest|nvidia|packages|legacy|base-[0-9a-f]{8}")
_CLAIM = re.compile(r"([0-9a-f]{16})-([0-9a-f]{12})-(probed-[cg]pu)")
_EVENT = re.compile(r"([0-9a-f]{16})-([a-z0-9-]+)-([1-9][0-9]{12})-([0-9a-f]{64})")


@dataclass(frozen=True, order=True)
class Claim:
    """`HASH-ID-LEVEL`: the image with this id, built from these inputs, reached this level.

    It stays true whatever else is pushed, so pushers never need to change each other's tags.
    """

    inputs: str
    short_id: str
    level: Level

    @classmethod
    def of(cls, inputs: str, image_id: str, level: Level) -> Self:
        return cls(inputs, short(image_id), level)

    def __str__(self) -> str:
        return f"{self.inputs}-{self.short_id}-{self.level}"


@dataclass(frozen=True, order=True)
class EventTag:
    """`HASH-KIND-TIME-DIGEST`: enough of an event to tell whether it has to be read."""

    milliseconds: int
    inputs: str
    kind: str  # its action, or the tag that it moved
    digest: str  # of the artifact that holds it

    def __str__(self) -> str:
        return f"{self.inputs}-{self.kind}-{self.milliseconds}-{self.digest.partition(':')[2]}"


def events(tags: Iterable[str]) -> list[EventTag]:
    """Newest first."""
    matches = filter(None, map(_EVENT.fullmatch, tags))
    return sorted({EventTag(int(m[3]), m[1], m[2], f"sha256:{m[4]}") for m in matches})[::-1]


def is_hash(tag: str) -> bool:
    return bool(re.fullmatch("[0-9a-f]{16}", tag))


def claims(tags: Iterable[str], inputs: str) -> list[Claim]:
    matches = filter(None, map(_CLAIM.fullmatch, tags))
    return sorted(Claim(m[1], m[2], cast(Level, m[3])) for m in matches if m[1] == inputs)


def vote(inputs: str, short_id: str, number: int) -> str:
    """The tag by which a pusher backs an image for the hash tag, in the round of that number."""
    return f"{inputs}-{short_id}-vote{number}"


def votes(tags: Iterable[str], inputs: str, number: int) -> set[str]:
    """The short ids that have a vote in that round."""
    pattern = re.compile(vote(inputs, "([0-9a-f]{12})", number))
    return {match[1] for match in map(pattern.fullmatch, tags) if match}


def level_of(tags: Iterable[str], inputs: str, image_id: str) -> Level:
    levels = (claim.level for claim in claims(tags, inputs) if claim.short_id == short(image_id))
    return max(levels, key=LEVELS.index, default="built")


def moving(tags: Iterable[str]) -> list[str]:
    """`latest` first, then those of builds with `--base`."""
    return sorted(filter(_MOVING.fullmatch, tags), key=lambda tag: (tag != "latest", tag))


def short(digest: str) -> str:
    return digest.removeprefix("sha256:")[:12]
