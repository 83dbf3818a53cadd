"""Which packages get a layer of their own, and in which order."""

from collections.abc import Iterable, Sequence

from packaging.utils import canonicalize_name

from stackbuild.facts.versions import key, minor
from stackbuild.lock.model import Artifact, Layer, Lock
from stackbuild.lock.recipe import FIRST_STAGE, RecipeStage, RecipeStep, WheelScheme
from stackbuild.plan.files import PYTHON_PREFIX

_LARGE = 4 << 20
_LARGE_CONDA = 32 << 20  # of CUDA's packages, only libraries are as large
# For the framework's wheels, and as many for the stack's. Docker takes 125 layers in all.
_MOST_LAYERS = 32


def layered(lock: Lock, layer: Layer) -> Sequence[Artifact]:
    """The oldest come first. Docker shares a layer only if those beneath it are the same, and an
    older wheel is likelier to be in the next image too."""
    # A layer only adds files. It takes pip to remove the release that conda has brought.
    from_conda = (*lock.layer("python", "conda"), *lock.layer("user", "conda"))
    taken = {canonicalize_name(package.name) for package in from_conda}
    wheels = [one for one in lock.layer(layer, "wheel") if one.name not in taken]
    large = sorted((one for one in wheels if (one.size or 0) >= _LARGE), key=_size)
    return sorted(large[-_MOST_LAYERS:], key=lambda wheel: wheel.uploaded or "")


def cuda_layered(lock: Lock) -> list[Artifact]:
    """Not on a base image, which may have a link where a layer would put a folder."""
    packages = (*lock.layer("cuda", "conda"), *lock.layer("cudnn", "conda"))
    return [one for one in packages if _size(one) >= _LARGE_CONDA and not lock.base.image]


def cuda_prefix(lock: Lock) -> str:
    return f"/usr/local/cuda-{minor(lock.target.cuda)}"


def first_stages(steps: Iterable[RecipeStep], lock: Lock | None) -> list[RecipeStage]:
    """The last has these steps. CUDA's layers lie beneath, so that all Pythons share them."""
    if not (lock and (packages := cuda_layered(lock))):
        return [RecipeStage(name=FIRST_STAGE, steps=tuple(steps))]
    name, pins = "cuda-libraries", pins_of(packages, lock)
    return [
        RecipeStage(name=FIRST_STAGE),
        RecipeStage(name=name, parent=FIRST_STAGE, layers=pins, prefix=cuda_prefix(lock)),
        RecipeStage(name="with-python", parent=name, steps=tuple(steps)),
    ]


def pins_of(packages: Iterable[Artifact], lock: Lock) -> tuple[str, ...]:
    names = lock.pin_names()
    return tuple(names[package] for package in packages)


def scheme(lock: Lock) -> WheelScheme:
    version = minor(lock.target.python)
    abi = "m" if (3,) <= key(version) < (3, 8) else ""
    return WheelScheme(
        prefix=PYTHON_PREFIX,
        site_packages=f"{PYTHON_PREFIX}/lib/python{version}/site-packages",
        headers=f"{PYTHON_PREFIX}/include/python{version}{abi}",
    )


def _size(package: Artifact) -> int:
    return package.size or 0
