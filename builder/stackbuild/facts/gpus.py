"""GPUs by name, what each asks of the driver, and which compiled code it runs."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from functools import cache, lru_cache
from typing import Literal

from stackbuild.facts.cuda import toolkit
from stackbuild.facts.tables import table
from stackbuild.facts.versions import key

_BRANDS = re.compile(r"^((gpu \d+|nvidia|geforce|tesla|quadro|grid|gtx|rtx) )+")
# These two match what `model` leaves of a name.
_DATA_CENTRE = re.compile(r"([kmptalh] \d\d?|[pv] 100|a [18]00|g?[hb] \d00)\b")
_CONSUMER = re.compile(r"(titan|\d\d?[1-9]0)\b")
_WINDOWS_SPAN = 5  # 470 reached 475, and 396 is a branch of its own

Market = Literal["data centre", "consumer", "other"]

Support = Literal["native", "jit", "no"]


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: str

    def __str__(self) -> str:
        target = f"sm_{self.capability.replace('.', '')}"
        return target if self.name == target else f"{self.name} ({target})"


@dataclass(frozen=True)
class Generation:
    architecture: str
    first_cuda: str
    oldest_cuda: str
    """No older CUDA is known to work on it, even through PTX; empty if there is no such doubt."""
    last_driver: str
    """The last driver branch that supports it; empty while all do."""
    first_cudnn: str
    last_cudnn: str
    """The first and the last cuDNN with kernels for it; empty where unknown or open."""


@cache
def all_gpus() -> tuple[Gpu, ...]:
    """Oldest architecture first."""
    return tuple(Gpu(row["name"], row["capability"]) for row in table("gpus"))


@cache
def generations() -> dict[str, Generation]:
    """By compute capability."""
    return {
        row["capability"]: Generation(*(row[field.name] for field in fields(Generation)))
        for row in table("capabilities")
    }


def architectures(capabilities: Iterable[str]) -> str:
    """`Kepler to Volta (compute capability 3.7 to 7.0)`, for targets such as `3.7` or `9.0a`."""
    numbers = sorted({one.rstrip("af") for one in capabilities}, key=key)
    known = list(dict.fromkeys(one.architecture for one in generations().values()))
    names = {generations()[one].architecture for one in numbers if one in generations()}
    ordered = [name for name in known if name in names]
    span = "compute capability " + " to ".join(dict.fromkeys((numbers[0], numbers[-1])))
    if not ordered:
        return span
    unbroken = known.index(ordered[-1]) - known.index(ordered[0]) == len(ordered) - 1
    if unbroken and len(ordered) > 2:
        return f"{ordered[0]} to {ordered[-1]} ({span})"
    *rest, last = ordered
    return f"{', '.join(rest)} and {last} ({span})" if rest else f"{last} ({span})"


def is_known(gpu: Gpu) -> bool:
    return gpu.capability in generations()


@cache
def market(gpu: Gpu) -> Market:
    """`other` is a workstation's GPU, or a capability that GPUs of several markets have."""
    if gpu.name.startswith("sm_"):
        markets = {market(one) for one in all_gpus() if one.capability == gpu.capability}
        return markets.pop() if len(markets) == 1 else "other"
    brands, name = words(gpu.name).split(), model(gpu.name)
    if "tesla" in brands or "grid" in brands or _DATA_CENTRE.match(name):
        return "data centre"
    if "geforce" in brands or "gtx" in brands or _CONSUMER.match(name):
        return "consumer"
    return "other"


@lru_cache(1024)
def as_on_linux(driver: str) -> str:
    """Windows, and so WSL 2, numbers on within a branch: 582.28 is of 580, the last for Pascal.

    Only a last branch is worth telling apart; elsewhere the numbers compare as they are.
    """
    for last in {generation.last_driver for generation in generations().values()} - {""}:
        if 0 < key(driver)[0] - int(last) <= _WINDOWS_SPAN:
            return last
    return driver


def short_name(name: str) -> str:
    return name.removeprefix("NVIDIA ").removeprefix("GeForce ")


def words(name: str) -> str:
    """`tesla v 100 sxm 2` for `Tesla V100-SXM2`, so that spacing and case don't count."""
    return " ".join(re.findall(r"[a-z]+|[0-9]+", name.lower()))


def model(name: str) -> str:
    """The words of a name without the brands before them."""
    return _BRANDS.sub("", words(name))


@cache
def models() -> dict[str, Gpu]:
    return {model(gpu.name): gpu for gpu in all_gpus()}


def find_gpu(name: str) -> Gpu | None:
    """Suffixes for memory, form factor and the like are passed over, and stay in the name."""
    wanted = model(name)
    if wanted in models():
        return models()[wanted]
    for row in table("gpu-series"):
        if re.match(rf"(nvidia )?(geforce )?({row['pattern']})\b", words(name)):
            return Gpu(name, row["capability"])
    prefixes = [known for known in models() if wanted.startswith(f"{known} ")]
    return Gpu(name, models()[max(prefixes, key=len)].capability) if prefixes else None


def predates_ampere(cuda: str, capability: str) -> bool:
    """CUDA 10 and older start on Ampere and later, then hang or compute wrong numbers."""
    return key(cuda) < (11,) and key(capability) >= (8, 0)


def support(
    sass: Sequence[str], ptx: Sequence[str], capability: str, cuda: str | None = None
) -> Support:
    """How a binary with these targets (`3.5`, `9.0a`, `10.0f`), built with `cuda`, runs."""
    if cuda:
        kit = toolkit(cuda)
        dropped = kit is not None and key(capability) < key(kit.min_capability)
        if dropped or predates_ampere(cuda, capability):
            return "no"
    if any(_runs(target, capability, across_majors=False) for target in sass):
        return "native"
    if any(_runs(target, capability, across_majors=True) for target in ptx):
        return "jit"
    return "no"


def _runs(target: str, capability: str, *, across_majors: bool) -> bool:
    built, gpu = key(target), key(capability)
    if target.endswith("a"):
        return built == gpu
    if target.endswith("f") or not across_majors:
        return built[0] == gpu[0] and built <= gpu
    return built <= gpu
