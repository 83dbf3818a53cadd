"""CUDA toolkits: their drivers, architectures, sonames, and the cuDNN packaged for them."""

from dataclasses import dataclass, replace
from functools import cache, lru_cache

from stackbuild.facts.tables import items, table
from stackbuild.facts.versions import at_least, key, major, minor, within

# Debian 12's nvcc, and the packages that hold it and the toolkit's headers. They are unpacked
# without what they depend on: the driver, profilers, and a second copy of CUDA's libraries.
DEBIAN_NVCC = "11.8"
DEBIAN_TOOLKIT = (
    *("nvidia-cuda-toolkit", "nvidia-cuda-dev", "libcupti-dev", "libnvidia-ml-dev"),
    *("libcu++-dev", "libcub-dev", "libthrust-dev"),
)


@dataclass(frozen=True)
class Toolkit:
    version: str
    min_driver: str
    """The driver that shipped with it; empty if unknown."""
    compat_driver: str
    """From CUDA 11: the oldest driver that runs it through minor-version compatibility."""
    min_capability: str
    max_capability: str
    max_gcc: str
    safe_gcc: str
    """If not empty, later ones are accepted, and then fail on the pybind11 that PyTorch brings."""
    cudnn_majors: tuple[str, ...]

    @property
    def driver_floor(self) -> str:
        return min(filter(None, (self.min_driver, self.compat_driver)), key=key)


@cache
def toolkits() -> dict[str, Toolkit]:
    """By X.Y, oldest first."""
    return {
        row["cuda"]: Toolkit(
            row["cuda"],
            row["min_driver"],
            row["compat_driver"],
            row["min_capability"],
            row["max_capability"],
            row["max_gcc"],
            row["safe_gcc"],
            items(row["cudnn_majors"]),
        )
        for row in table("cuda")
    }


def minors_of(cuda: str) -> list[str]:
    """The toolkits that `12` may mean, oldest first. `12.4` means only itself."""
    return [cuda] if "." in cuda else [one for one in toolkits() if major(one) == cuda]


def is_newer_than_data(cuda: str) -> bool:
    return key(minor(cuda)) > key(next(reversed(toolkits())))


@lru_cache(1024)
def toolkit(cuda: str) -> Toolkit | None:
    """None if there is no such toolkit. A later minor of the last major is taken to be like it."""
    newest = next(reversed(toolkits().values()))
    if is_newer_than_data(cuda) and major(cuda) == major(newest.version):
        return replace(newest, version=minor(cuda), min_driver="")
    return toolkits().get(minor(cuda))


def nvcc_for(cuda: str, base: str | None) -> str | None:
    """The nvcc that compiles for a CUDA on a kind of base, if there is one. The `packages` base
    takes conda-forge's, which start at 12, or else Debian's."""
    if base != "packages" or key(cuda) >= (12,):
        return minor(cuda)
    return DEBIAN_NVCC if major(cuda) == major(DEBIAN_NVCC) else None


@lru_cache(1024)
def newest_for_driver(driver: str) -> str | None:
    """The CUDA version that nvidia-smi prints with this driver."""
    fitting = [
        kit.version
        for kit in toolkits().values()
        if kit.min_driver and at_least(major(driver), major(kit.min_driver))
    ]
    return fitting[-1] if fitting else None


@cache
def soname(library: str, cuda: str) -> str | None:
    """What the toolkit calls a library: `libcusolver.so.11` for `cusolver` in CUDA 11.1."""
    for row in table("sonames"):
        if row["library"] == library and within(cuda, row["cuda"]):
            return f"lib{library}.so.{row['suffix'].format(cuda=minor(cuda))}"
    return None


@lru_cache(1024)
def packaged_cudnn(cuda: str) -> tuple[str, ...]:
    """The cuDNN releases that the `packages` or `legacy` base is known to have for a toolkit."""
    return next((items(row["cudnn"]) for row in table("cudnn") if within(cuda, row["cuda"])), ())


@cache
def ptxas_reach(framework: str, version: str) -> str | None:
    """For a release that assembles every kernel with ptxas, the newest capability that it can
    target, or an empty text if only its ptxas limits that. None for any other release."""
    for row in table("ptxas"):
        if row["framework"] == framework and within(version, row["versions"]):
            return row["newest_capability"]
    return None
