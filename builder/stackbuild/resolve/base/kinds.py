"""Which kind of base a stack starts from, and the system packages that complete it."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from stackbuild.check import Choice
from stackbuild.engine.interface import Engine
from stackbuild.facts.bases import Flavour, Part, legacy_cudas, nvidia_tag
from stackbuild.facts.frameworks import frameworks
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.lock.model import Artifact, Base, Layer
from stackbuild.lock.packages import BY_BASE
from stackbuild.resolve.apt.archive import Archive, Installed
from stackbuild.resolve.base.image import ResolvedBase, image_base, packages_base
from stackbuild.resolve.base.legacy import legacy_base
from stackbuild.stack.model import Stack

# Besides Debian's essential set. cuSOLVER and many wheels expect the system's OpenMP.
_DEBIAN_ROOT = ("usr-is-merged", "mawk", "apt", "ca-certificates", "libgomp1", "libstdc++6")
_ANY_ROOT = ("libgomp1", "libstdc++6")


def base_kind(stack: Stack, choice: Choice) -> str:
    """`nvidia`, `packages`, `legacy` or an image: the stack's own, else the default."""
    return stack.base or choice.base


def base_reference(stack: Stack, choice: Choice) -> str | None:
    """None for the `packages` base, which starts from no image."""
    kind = base_kind(stack, choice)
    if kind == "legacy":
        return legacy_cudas(choice.cuda)[0].image
    if kind != "nvidia":
        return None if kind == "packages" else kind
    flavour: Flavour = "devel" if stack.devel else "base" if choice.cuda_in_wheels else "runtime"
    cudnn = None if choice.cuda_in_wheels else choice.cudnn
    return f"docker.io/nvidia/cuda:{nvidia_tag(choice.cuda, cudnn, flavour)}"


def resolve_base(
    stack: Stack,
    choice: Choice,
    previous: Base | None,
    engine: Callable[[], Engine],
    fetcher: Fetcher,
    pins: Sequence[Artifact] = (),
) -> ResolvedBase:
    """`previous` is the earlier lock's base, whose image is kept if the stack still names it."""
    kind = base_kind(stack, choice)
    if kind == "legacy":
        stack.choice(base=kind)  # refuses a patch of CUDA that it lacks, also as the default
        cuda, cudnn = legacy_cudas(choice.cuda)[0], None if choice.cuda_in_wheels else choice.cudnn
        return legacy_base(cuda, cudnn, _parts(stack, choice), previous, engine(), fetcher, pins)
    if reference := base_reference(stack, choice):
        found = image_base(
            reference, "nvidia" if kind == "nvidia" else "image", previous, engine(), fetcher
        )
    else:
        found = packages_base()
    # With `devel`, nvcc comes in NVIDIA's image of that name or, where no CUDA does, from conda.
    has_nvcc = stack.devel and (kind == "nvidia" or not found.cuda)
    return replace(found, toolchain=()) if has_nvcc else found


def base_layers(
    base: ResolvedBase,
    pins: Sequence[Artifact],
    fetcher: Fetcher,
    previous: Base | None = None,
    moving: Collection[str] = (),
) -> tuple[Installed, dict[Layer, list[Artifact]]]:
    """The lowest layers' .deb files, and what is installed after them."""
    if not base.lock.image:
        # Debian's nvcc is not in this index, and would be downloaded to learn what it needs.
        pins = [pin for pin in pins if not pin.file.startswith("pool/non-free/")]
    archive = Archive(fetcher, base.system, pins, moving)
    debs = Installed(archive, base.system.installed)
    if not base.lock.image:
        root = debs.add((*_DEBIAN_ROOT, *archive.essential(previous == base.lock)), BY_BASE)
        return debs, {"os": root, "tools": debs.trial(["busybox-static"], BY_BASE)}
    certificates = ("ca-certificates",) if base.lock.kind == "legacy" else ()
    wanted: dict[Layer, Sequence[str]] = {"os": _ANY_ROOT + certificates, **base.debs}
    return debs, {layer: debs.add(names, BY_BASE) for layer, names in wanted.items()}


def _parts(stack: Stack, choice: Choice) -> tuple[Part, ...]:
    """The parts of an old CUDA toolkit that go into the image."""
    if stack.devel:
        return ("base", "runtime", "devel")
    if choice.cuda_in_wheels:
        return ("base",)
    framework = frameworks()[choice.framework]
    parts: tuple[Part, ...] = ("base", "runtime", *framework.legacy_parts)
    return (*parts, *framework.compiled_legacy_parts) if choice.from_source else parts
