"""What a build gives: an image, or an error."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from stackbuild.audit import Audit
from stackbuild.engine.interface import Image
from stackbuild.errors import StackbuildError
from stackbuild.lock.packages import Change
from stackbuild.probe.result import ProbeError, ProbeResult

if TYPE_CHECKING:
    from stackbuild.image.binaries import Binaries


@dataclass(frozen=True)
class Built:
    """An image that may have no tag yet."""

    image: Image
    input_hash: str
    pulled: bool = False
    audit: Audit | None = None  # only of one that was built just now
    binaries: "Binaries | None" = None  # likewise
    probe: ProbeResult | None = None


@dataclass(frozen=True)
class AppliedFix:
    """One change that `build --fix` made to a stack."""

    change: str
    reason: str


@dataclass(frozen=True)
class BuildResult:
    """A stack's tagged image. `probe` is None if it was built without one."""

    stack: str
    image: str  # the tag that holds the input hash
    tags: tuple[str, ...]
    id: str  # the digest of the image's configuration
    size: int
    probe: ProbeResult | None
    engine: str
    pulled: bool = False  # it came from the registry instead of being built
    pushed: str | None = None  # its name in the registry
    difference: str | None = None  # from the image that the registry holds for the same inputs
    fixes: tuple[AppliedFix, ...] = ()
    changes: tuple[Change, ...] = ()  # of the lock, if the build wrote it

    def as_json(self) -> dict[str, Any]:
        probe = self.probe.as_json() if self.probe else None
        return vars(self) | {
            "tags": list(self.tags),
            "probe": probe,
            "fixes": [asdict(one) for one in self.fixes],
            "changes": [one.as_json() for one in self.changes],
        }


@dataclass(frozen=True)
class BuildOutcome:
    """How one of several builds ended. It has either a result or an error."""

    stack: str
    base: str | None
    seconds: float
    result: BuildResult | None = None
    error: StackbuildError | None = None

    def as_json(self, *, every_failure: bool = False) -> dict[str, Any] | None:
        """A failure has no entry, unless it is one of the user's code or `every_failure` is set."""
        if self.result:
            return self.result.as_json()
        probe = self.error.probe if isinstance(self.error, ProbeError) else None
        if not (every_failure or (probe and probe.code.status == "fail")):
            return None
        found = probe.as_json() if probe else None
        return {"stack": self.stack, "error": str(self.error), "probe": found, "fixes": []}
