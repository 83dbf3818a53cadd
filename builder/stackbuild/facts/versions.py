"""Dotted versions, where a short one stands for all that begin with it (7.6 for 7.6.5).

`packaging` can't say that, and importing it would take a third of the time that `check` has.
"""

import re
from functools import lru_cache


@lru_cache(maxsize=4096)
def key(version: str) -> tuple[int, ...]:
    """Sorts versions. A post-release counts as a further part; a local label is ignored."""
    return tuple(int(part) for part in re.findall(r"[0-9]+", version.partition("+")[0]))


def major(version: str) -> str:
    return version.partition(".")[0]


def minor(version: str) -> str:
    """`10.0` for `10.0.130`."""
    return ".".join(version.split(".")[:2])


def agree(one: str, other: str) -> bool:
    """Equal as far as both go."""
    return all(a == b for a, b in zip(key(one), key(other), strict=False))


@lru_cache(maxsize=4096)
def at_least(version: str, floor: str) -> bool:
    """A short version gets the benefit of the doubt: driver 418 may well be 418.39."""
    return agree(version, floor) or key(version) > key(floor)


@lru_cache(maxsize=4096)
def within(version: str, span: str) -> bool:
    """Whether it is in `1.13`, `1.0-2.8` or `2.15-`, ends included. An empty span holds all."""
    first, dash, last = span.partition("-")
    top = key(last if dash else first)
    return key(version) >= key(first) and key(version)[: len(top)] <= top
