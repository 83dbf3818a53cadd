"""Which distribution holds a module, and whether that is safe to act on.

Anyone can publish any free name, so that `import utils` has a holder on the index which no project
ever meant. A candidate is therefore read, and then judged.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from packaging.utils import canonicalize_name

from stackbuild.evidence.history import ReleaseFile
from stackbuild.evidence.index import DatedIndex
from stackbuild.facts.tables import items, table

DATA = Path(__file__).with_name("data")

# What a project's name adds to its module's: python-dateutil, PyYAML, absl-py, dm-haiku.
_PREFIXES = ("python-", "python3-", "py-", "py", "dm-", "pytorch-")
_SUFFIXES = ("-python", "-python3", "-py", "py", "3", "-core", "-pytorch", "-torch", "-binary")
_MOST_NAMES = 8


@dataclass(frozen=True)
class Holder:
    distribution: str
    release: ReleaseFile
    """The release that was read: the newest at the date, or the first if it came later."""
    is_sound: bool
    """Whether it may be installed without asking the user."""
    reason: str
    """A whole sentence that says why it is sound, or why not."""


def find_holder(
    index: DatedIndex,
    module: str,
    *,
    uses: Sequence[str] = (),
    locked: Mapping[str, str] | None = None,
) -> Holder | None:
    """The first sound holder; else the best of the others; else None.

    `module` may be dotted, as a namespace package's is. `uses` are full dotted names that the code
    takes from it, which tell a namesake from the real thing. `locked` has the versions of the
    packages whose requirements and extras may name the holder.
    """
    unsound = None
    for distribution, origin in _candidates(index, module, locked or {}):
        if holder := _judge(index, module, distribution, origin, uses):
            if holder.is_sound:
                return holder
            unsound = unsound or holder
    return unsound


def listed_holders(module: str) -> tuple[str, ...]:
    """The distributions that the tables give for a module, the likeliest first. Offline."""
    parts = module.split(".")
    prefixes = (".".join(parts[:length]) for length in range(len(parts), 0, -1))
    return next((_listed()[prefix] for prefix in prefixes if prefix in _listed()), ())


def is_common_name(module: str) -> bool:
    """Whether projects often have a module of their own by this name."""
    return any(row["module"] == module.partition(".")[0] for row in table("common_names", DATA))


@cache
def _listed() -> dict[str, tuple[str, ...]]:
    rows = (*table("debian_modules", DATA), *table("modules", DATA))
    return {row["module"]: items(row["distributions"]) for row in rows}


def _candidates(
    index: DatedIndex, module: str, locked: Mapping[str, str]
) -> Iterator[tuple[str, str]]:
    """Each with what vouches for it, if anything does. No name is guessed but the module's own:
    another spelling counts only if a table or a locked package names it."""
    parts = module.split(".")
    own = [canonicalize_name("-".join(parts[:length])) for length in range(1, len(parts[:3]) + 1)]
    listed = listed_holders(module)
    spellings = _usual_spellings(own[0])
    found: dict[str, str] = {}
    for name, version in locked.items():
        release = index.release(name, version)
        for requirement in index.requirements(release) if release else ():
            wanted = canonicalize_name(requirement.name)
            if wanted in listed or wanted in own or wanted in spellings:
                found.setdefault(wanted, f"{name} {version} names it in its requirements")
    for name in listed:
        found.setdefault(name, f"it is the usual source of {parts[0]}")
    found.setdefault(own[0], "")
    yield from found.items()
    if len(own) > 1 and any(row["module"] == parts[0] for row in table("namespaces", DATA)):
        yield from ((name, "") for name in reversed(own[1:]) if name not in found)


def _usual_spellings(name: str) -> set[str]:
    return {*(prefix + name for prefix in _PREFIXES), *(name + suffix for suffix in _SUFFIXES)}


def _judge(
    index: DatedIndex, module: str, distribution: str, origin: str, uses: Sequence[str]
) -> Holder | None:
    releases = index.releases(distribution)
    current = index.current(distribution)
    release = current or next(iter(releases), None)
    if not release or index.has(release, module, is_module=True) != "present":
        return None
    holds = f"{distribution} {release.version} holds {module}"

    def unsound(why: str) -> Holder:
        return Holder(distribution, release, is_sound=False, reason=f"{holds}, but {why}.")

    if not current:
        return unsound(f"it was first published on {release.published}, after {index.as_of}")
    top = module.partition(".")[0]
    for row in table("namesakes"):
        if row["distribution"] == distribution:
            return unsound(f"code that imports {top} nearly always means {row['meant']}")
    # The first step into the module is enough to know it by, and outlives what lies below it.
    steps = (".".join(name.split(".")[:2]) for name in uses if name.startswith(f"{top}."))
    used = list(dict.fromkeys(steps))[:_MOST_NAMES]
    answers = {name: index.has(release, name) for name in used}
    shown = [name for name in used if answers[name] == "present"]
    lacking = [name for name in used if answers[name] == "absent"]
    if lacking and not shown and not origin:
        return unsound(f"it has no {lacking[0]}, so it may be another project of that name")
    if is_common_name(top) and not (origin and (shown or "requirements" in origin)):
        return unsound(f"many projects have a module {top} of their own, and this may be one")
    if len(releases) == 1 and not (origin or shown):
        return unsound("that is its only release, and nothing else shows that it is the one meant")
    when = f" as of {index.as_of}" if index.as_of else ""
    because = origin or (f"it has {shown[0]}" if shown else "")
    reason = f"{holds}{when}, and {because}." if because else f"{holds}{when}."
    return Holder(distribution, release, is_sound=True, reason=reason)
