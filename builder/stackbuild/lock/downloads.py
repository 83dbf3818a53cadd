"""Where a lock's pins are downloaded from, and whether its stack asks for that.

A pin's sha256 keeps a host from changing a file. It does not keep an edited lock from sending
stackbuild, with the user's logins, to a host or a local file of its own choosing. This does.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import unquote

from packaging.requirements import Requirement

from stackbuild.credentials import redact
from stackbuild.lock.model import Artifact, Lock
from stackbuild.stack.model import Stack

# Where the facts have ever sent stackbuild for a file. This may grow, and may never shrink. It is
# not read from the facts, since they may not refuse a lock.
PUBLISHERS = (
    "https://developer.download.nvidia.com/compute",
    "https://download.pytorch.org/whl",
    "https://github.com/bazelbuild/bazel/releases/download",
    "https://github.com/cudamat/cudamat",
    "https://github.com/cupy/cupy",
    "https://github.com/pytorch/pytorch",
    "https://github.com/tensorflow/tensorflow",
    "https://pypi.ngc.nvidia.com",
    "https://storage.googleapis.com/jax-releases",
)


@dataclass(frozen=True)
class Download:
    """A pin from a place that the stack does not name."""

    pin: Artifact
    place: str
    # A package may link to another, and a base image may have a vendor's apt repository. Only
    # resolving can tell whether one does.
    may_be_implied: bool

    def __str__(self) -> str:
        return f"{self.pin.name} from {redact(self.place)!a}"


def unnamed_downloads(stack: Stack, lock: Lock) -> list[Download]:
    links = set(_links(stack))
    found = []
    for pin in lock.pin_names():
        if pin.source in ("git", "folder"):
            place = (pin.tree.origin if pin.tree else None) or "./"
            # Only the stack says where a local one lies.
            is_named, may_be_implied = place.startswith("./") or place in links, False
        elif pin.source == "url":
            place = pin.file
            is_named, may_be_implied = place in links, pin.kind in ("wheel", "sdist")
        elif climbs(pin.file):
            found.append(Download(pin, f"{pin.source}/{pin.file}", may_be_implied=False))
            continue
        else:
            place = pin.source
            is_named = place in _archives(stack, pin)
            may_be_implied = pin.kind == "deb" and lock.base.kind in ("image", "nvidia")
        if not (is_named or is_publishers(place)):
            found.append(Download(pin, place, may_be_implied))
    return found


def is_publishers(url: str) -> bool:
    return not climbs(url) and any(f"{url}/".startswith(f"{root}/") for root in PUBLISHERS)


def climbs(path: str) -> bool:
    """Out of its archive, and so perhaps into a stranger's on the same host."""
    return ".." in unquote(path).replace("\\", "/").split("/")


def _archives(stack: Stack, pin: Artifact) -> tuple[str, ...]:
    if pin.kind == "deb":
        return ("debian", "debian-security", "ubuntu")
    if pin.kind == "conda":
        return ("conda-forge", *stack.channels)
    return ("pypi", *stack.indexes)


def _links(stack: Stack) -> Iterator[str]:
    """The URLs of single files and repositories, as a lock writes them."""
    requirements = [*stack.pip]
    places: list[str | None] = []
    for source in stack.source.values():
        requirements += source.build_requires
        places += (source.git, source.archive, *source.patches)
    places += (Requirement(text).url for text in requirements if "@" in text)
    for place in filter(None, places):
        yield from (place, place.partition("#")[0])
