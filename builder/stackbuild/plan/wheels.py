"""Which wheels get a layer of their own, and in which order."""

from collections.abc import Sequence

from packaging.utils import canonicalize_name

from stackbuild.facts.versions import key, minor
from stackbuild.lock.model import Artifact, Layer, Lock
from stackbuild.lock.recipe import WheelScheme
from stackbuild.plan.files import PYTHON_PREFIX

_LARGE = 4 << 20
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


def scheme(lock: Lock) -> WheelScheme:
    version = minor(lock.target.python)
    abi = "m" if (3,) <= key(version) < (3, 8) else ""
    return WheelScheme(
        prefix=PYTHON_PREFIX,
        site_packages=f"{PYTHON_PREFIX}/lib/python{version}/site-packages",
        headers=f"{PYTHON_PREFIX}/include/python{version}{abi}",
    )


def _size(wheel: Artifact) -> int:
    return wheel.size or 0
