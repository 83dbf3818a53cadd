"""The image that a stack starts from: pinning it, and having that very image in the engine."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from stackbuild.engine.interface import Engine, Image
from stackbuild.errors import IncompatibleError, NetworkError, StaleLockError
from stackbuild.facts.bases import legacy_cudas
from stackbuild.facts.versions import agree, minor
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.fetch.http import NotFoundError
from stackbuild.fetch.registry import BaseRepository
from stackbuild.lock.model import Base, Layer
from stackbuild.oci.references import Reference, digest_of
from stackbuild.progress import Reporter
from stackbuild.resolve.apt.system import IMAGE_PATHS, DebSystem, debian, system_of_image

_OWN_CONDA = "/opt/conda/conda-meta/history"
_MIRROR = "To use a mirror of the registry, see [mirrors] in stackbuild.toml."

ImageKind = Literal["nvidia", "legacy", "image"]

_TOOLKIT = ("cuda-nvcc", "cuda-libraries-dev", "cuda-cupti-dev", "cuda-nvml-dev", "cuda-nvtx")
_LIBRARY = r"(cuda-cudart|cuda-nvrtc|libcu(?:blas|fft|rand|solver|sparse)|libnpp)"


@dataclass(frozen=True)
class ResolvedBase:
    """A base, and what it brings."""

    lock: Base  # as the lock records it
    system: DebSystem
    cuda: str | None = None
    cudnn: str | None = None
    # The apt packages that give a build stage nvcc and this CUDA's and cuDNN's headers. None if
    # the base's repositories have none; empty if it has them already.
    toolchain: tuple[str, ...] | None = None
    # The apt packages that bring CUDA and cuDNN, by layer.
    debs: Mapping[Layer, tuple[str, ...]] = field(default_factory=dict)


def packages_base() -> ResolvedBase:
    system = debian()
    return ResolvedBase(Base(kind="packages", distribution=system.distribution), system)


def image_base(
    reference: str, kind: ImageKind, previous: Base | None, engine: Engine, fetcher: Fetcher
) -> ResolvedBase:
    if previous and previous.image == reference:
        digest, image = previous.digest, _locked_image(previous, engine, fetcher)
    else:
        digest, image = _pin(reference, kind, engine, fetcher)
    files = engine.read_files(image.handle, (*IMAGE_PATHS, _OWN_CONDA))
    if _OWN_CONDA in files:
        raise IncompatibleError(
            f"the base {reference} has a Python of its own in /opt/conda, where the stack's goes",
            fix="Use the image that it was made from, or `extends` for one of stackbuild's.",
        )
    system = system_of_image(reference, files)
    base = Base(
        kind=kind,
        image=reference,
        digest=digest,
        rootfs=rootfs_of(image.layers),
        distribution=system.distribution,
        user=None if image.user.partition(":")[0] in ("", "0", "root") else image.user,
        cuda=image.env.get("CUDA_VERSION"),
    )
    packaged = (
        d.version for d in system.installed if re.fullmatch(r"libcudnn\d+(-cuda-\d+)?", d.name)
    )
    cudnn = next(packaged, None) or image.env.get("CUDNN_VERSION")
    cudnn = re.split("[-+]", cudnn)[0] if cudnn else None
    return ResolvedBase(base, system, base.cuda, cudnn, image_toolchain(system, base.cuda))


def provide(base: Base, engine: Engine, fetcher: Fetcher) -> str:
    """A local name for the locked base. Podman writes the name into the image, so it is one that
    does not depend on the mirror."""
    _locked_image(base, engine, fetcher)
    return local_name(base.rootfs or "")


def _pin(
    reference: str, kind: ImageKind, engine: Engine, fetcher: Fetcher
) -> tuple[str | None, Image]:
    repository = BaseRepository(fetcher, Reference.parse(reference))
    # A lab's own copy may be all that is left of a deleted tag, so it comes before a registry's.
    kept = None if kind == "nvidia" else engine.image(reference)
    digest: str | None = None
    if kept and kind == "image" and Reference.parse(reference).host in ("docker.io", "localhost"):
        image = kept
    else:
        try:
            digest = repository.amd64_digest()
            image = _pull(repository, digest, engine, fetcher.reporter)
        except NetworkError as error:
            if not kept:
                gone = isinstance(error, NotFoundError)
                cause = "its registry does not have it" if gone else error.message
                raise NetworkError(
                    f"can't get the base {reference}: {cause}", fix=_way_out(kind)
                ) from None
            digest, image = None, kept
    if digest is None:
        fetcher.reporter.notice(
            f"The base {reference} was taken from this engine, not from a registry. Other machines "
            "need the same copy."
        )
    engine.tag(image, local_name(rootfs_of(image.layers)))
    return digest, image


def _locked_image(base: Base, engine: Engine, fetcher: Fetcher) -> Image:
    assert base.image and base.rootfs
    image = engine.image(local_name(base.rootfs)) or engine.image(base.image)
    if base.digest and not (image and rootfs_of(image.layers) == base.rootfs):
        if fetcher.offline:
            raise NetworkError(f"the base {base.image} is not in the engine, and this is --offline")
        try:
            repository = BaseRepository(fetcher, Reference.parse(base.image))
            image = _pull(repository, base.digest, engine, fetcher.reporter)
        except NetworkError as error:
            raise NetworkError(error.message, fix=error.fix or _way_out(base.kind)) from None
    if not image or rootfs_of(image.layers) != base.rootfs:
        raise StaleLockError(
            f"this engine does not have the copy of {base.image} that the lock pins",
            fix="Load that copy, or pin the one at hand with `stackbuild lock --update`.",
        )
    engine.tag(image, local_name(base.rootfs))
    return image


def _way_out(kind: str) -> str:
    if kind == "legacy":
        return f"{_MIRROR} A copy that you load into the engine under that name serves too."
    return f"To build without a registry, pass `--base packages`. {_MIRROR}"


def _pull(repository: BaseRepository, digest: str, engine: Engine, reporter: Reporter) -> Image:
    name = repository.pull_name(digest)
    reporter.step(f"Pulling {name}")
    return engine.pull(name, plain_http=repository.plain_http)


def rootfs_of(layers: Sequence[str]) -> str:
    """A hash of an image's files. Unlike its digest, it survives `save` and `load`."""
    return digest_of("\n".join(layers).encode())


def local_name(rootfs: str) -> str:
    return f"localhost/stackbuild-base:{rootfs.removeprefix('sha256:')[:16]}"


def image_toolchain(system: DebSystem, cuda: str | None) -> tuple[str, ...] | None:
    """The apt packages for nvcc and CUDA's headers. Empty if the image has them already, and None
    if its repositories lack them."""
    if not cuda:
        return None
    suffix = minor(cuda).replace(".", "-")
    installed = {deb.name: deb.version for deb in system.installed}
    # Up to CUDA 9.0, nvcc is in `core`.
    if not installed.keys().isdisjoint((f"cuda-nvcc-{suffix}", f"cuda-core-{suffix}")):
        return ()
    if not any("/cuda/repos/" in repository.source for repository in system.repositories):
        return None
    if not (old := legacy_cudas(cuda)):
        toolkit = tuple(f"{name}-{suffix}" for name in _TOOLKIT)
    elif agree(old[0].version, cuda):
        toolkit = old[0].packages("runtime", "devel")
    else:
        return None
    # The installed libraries' own headers come first: the newest would upgrade the libraries.
    headers = {
        f"{match[1]}-dev{match[2]}": version
        for name, version in sorted(installed.items())
        if (
            match := re.fullmatch(f"{_LIBRARY}(-{suffix})", name)
            or re.fullmatch(r"(libcudnn\d+)(-cuda-\d+|)", name)
            or re.fullmatch(r"(libnccl)2()", name)
        )
    }
    rest = (one for one in toolkit if one.partition("=")[0] not in installed | headers)
    return (*(f"{name}={version}" for name, version in headers.items()), *rest)
