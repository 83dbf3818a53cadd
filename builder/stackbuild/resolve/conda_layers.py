"""Which conda packages a stack needs, and the layer of each."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from stackbuild.check import Choice
from stackbuild.errors import IncompatibleError
from stackbuild.facts.cuda import minors_of
from stackbuild.facts.frameworks import frameworks
from stackbuild.facts.versions import key, major, minor
from stackbuild.host.text import joined
from stackbuild.lock.model import Artifact, Layer, Lock, Reason, in_order
from stackbuild.lock.packages import BY_FRAMEWORK, BY_STACK
from stackbuild.resolve.conda import Channels, CondaPackage, admits, closure, spec_name

# From CUDA 12 on, conda-forge has one package for each library.
_LIBRARIES = [
    "cuda-cudart",
    "cuda-cupti",
    "cuda-nvrtc",
    "cuda-nvtx",
    "libcublas",
    "libcufft",
    "libcurand",
    "libcusolver",
    "libcusparse",
    "libnvjitlink",
]
_COMPILER = ("cuda-nvcc-impl", "cuda-cudart-dev")
_HEADERS = (
    "cuda-driver-dev",
    "cuda-profiler-api",
    "cuda-nvrtc-dev",
    "libcublas-dev",
    "libcurand-dev",
    "libcusolver-dev",
    "libcusparse-dev",
)
_FURTHER_HEADERS = ("libcufft-dev", "cuda-cupti-dev", "cuda-nvtx-dev", "cuda-nvml-dev")
_CUDA = re.compile(
    r"cuda(toolkit|-(?!python|bindings|core).*)|libcu(blas|fft|rand|solver|sparse).*|libnv(jit|vm|ptx|fatbin).*|nccl"
)
_CUDNN = re.compile(r"(lib)?cudnn(-dev)?")
_LAYERS: tuple[Layer, ...] = ("cuda", "cudnn", "python", "user")
_OLD_PIP = "pip<24.1"
_OLD_PIP_REASON = "later versions refuse the loose metadata of the packages of the stack's time"
_BY_PIP = "the pip packages need"
# Conda's newest of these break old packages, so they come from the index, as of the stack's date.
_FROM_INDEX = ("setuptools", "wheel")
# Conda's names that differ from the index's. The frameworks' own are in the facts.
_INDEX_NAMES = {
    "dask-core": "dask",
    "matplotlib-base": "matplotlib",
    "msgpack-python": "msgpack",
    "py-opencv": "opencv-python",
    "pytables": "tables",
    "python-graphviz": "graphviz",
    "seaborn-base": "seaborn",
}


@dataclass(frozen=True)
class CondaNeeds:
    """What conda is to bring, besides the stack's own list."""

    python: Sequence[str]
    cuda: Sequence[str]
    cudnn: Sequence[str]
    cuda_version: str


@dataclass(frozen=True)
class CondaLayers:
    layers: Mapping[Layer, tuple[Artifact, ...]]
    versions: Mapping[str, str]
    reasons: Mapping[str, Reason]

    @property
    def pins(self) -> list[Artifact]:
        return [pin for layer in self.layers.values() for pin in layer]

    @property
    def python_packages(self) -> dict[str, Artifact]:
        """By their names on the index."""
        on_python, names = dict(self.reasons["python"].needed_by), _index_names()
        return {
            names.get(name := canonicalize_name(pin.name), name): pin
            for pin in (*self.layers["python"], *self.layers["user"])
            if pin.name in on_python
        }

    @property
    def provides(self) -> dict[str, Version]:
        provides = {}
        for name, pin in self.python_packages.items():
            with suppress(InvalidVersion):
                provides[name] = Version(pin.version)
        return provides


def as_locked(lock: Lock) -> CondaLayers:
    layers = {layer: lock.layer(layer, "conda") for layer in _LAYERS}
    versions = {pin.name: pin.version for pins in layers.values() for pin in pins}
    return CondaLayers(layers, versions, lock.reasons["conda"])


def within(conda: CondaLayers, limits: Mapping[str, SpecifierSet]) -> CondaLayers | None:
    """The same packages under new limits, or None if one of them is outside those."""
    pins = {pin.name: pin for pin in conda.pins}
    constraints = [spec for spec in _as_constraints(limits) if spec_name(spec) in pins]
    if not all(admits(spec, pins[spec_name(spec)].version) for spec in constraints):
        return None
    current = {f"{_BY_PIP} {spec}" for spec in constraints}
    lifted = {
        name: Reason(needed_by=reason.needed_by)
        for name, reason in conda.reasons.items()
        if (held := reason.held_by) and held[1].startswith(_BY_PIP) and held[1] not in current
    }
    return replace(conda, reasons={**conda.reasons, **lifted})


def needs(
    choice: Choice, as_of: str, *, has_cuda: bool, has_cudnn: bool, devel: bool
) -> CondaNeeds:
    python = [f"python={choice.python}", _OLD_PIP if as_of < "2024-06-20" else "pip"]
    cuda: list[str] = []
    split = key(choice.cuda) >= (12,)
    if not has_cuda and not choice.cuda_in_wheels:
        cuda += _LIBRARIES if split else [f"cudatoolkit={choice.cuda}"]
    if not has_cuda and devel:
        if not split:
            raise IncompatibleError(
                f"`devel` needs nvcc, which conda-forge has from CUDA 12 on, not for {choice.cuda}",
                fix="Use a `devel` image as the base: `base: nvidia` from CUDA 11 on. A package "
                "under `pip` or `source` is compiled without `devel`.",
            )
        cuda += (*_COMPILER, *_HEADERS)
    if not choice.cuda_in_wheels and not has_cuda:
        cuda += choice.cuda_extras
    wants_cudnn = choice.cudnn and not choice.cuda_in_wheels and not has_cudnn
    return CondaNeeds(
        python, cuda, [f"cudnn={choice.cudnn}"] if wants_cudnn else [], minor(choice.cuda)
    )


def solve_layers(
    channels: Channels,
    wanted: CondaNeeds,
    user: Sequence[str],
    *,
    glibc: str,
    limits: Mapping[str, SpecifierSet],
    previous: Sequence[Artifact],
) -> CondaLayers:
    ours = (*wanted.python, *wanted.cuda, *wanted.cudnn)
    same_cuda = [f"{name}={wanted.cuda_version}" for name in ("cudatoolkit", "cuda-version")]
    from_pip = _as_constraints(limits)
    packages = channels.solve(
        [*map(channels.or_default, ours), *user],
        glibc=glibc,
        cuda=wanted.cuda_version,
        constraints=[*same_cuda, "python_abi * *_cp*", *from_pip],
        previous=previous,
    )
    user_names = set(map(spec_name, user))
    for name in set(_FROM_INDEX) - user_names:
        packages.pop(name, None)

    def reached(specs: Sequence[str], kind: re.Pattern[str]) -> set[str]:
        return set(filter(kind.fullmatch, closure(packages, map(spec_name, specs))))

    # CUDA has a prefix of its own and runs on the system's C++ library, so that stacks with
    # different Pythons share its layers. What the base or the wheels bring is not added again.
    anywhere = {name for name in packages if _CUDA.fullmatch(name) or _CUDNN.fullmatch(name)}
    cuda = reached([*wanted.cuda, *(wanted.cudnn if wanted.cuda else ())], _CUDA)
    cudnn = reached(wanted.cudnn, _CUDNN)
    python = closure(packages, map(spec_name, wanted.python)) - set(_FROM_INDEX)
    rest = closure(packages, user_names) - python - cuda - cudnn - (anywhere - user_names)
    names: dict[Layer, set[str]] = {"cuda": cuda, "cudnn": cudnn, "python": python, "user": rest}
    asked = [*((BY_STACK, spec) for spec in user), *((BY_FRAMEWORK, spec) for spec in ours)]
    bounds = [(f"{BY_FRAMEWORK} needs", spec) for spec in same_cuda]
    bounds += ((_BY_PIP, spec) for spec in from_pip)
    system = {"__cuda": wanted.cuda_version, "__glibc": glibc}
    return CondaLayers(
        {layer: in_order(packages[name].artifact for name in names[layer]) for layer in names},
        {name: package.artifact.version for name, package in packages.items()},
        _reasons(channels, packages, cuda | cudnn | python | rest, asked, bounds, system),
    )


def _reasons(
    channels: Channels,
    packages: Mapping[str, CondaPackage],
    installed: Collection[str],
    asked: Sequence[tuple[str, str]],
    bounds: Sequence[tuple[str, str]],
    system: Mapping[str, str],
) -> dict[str, Reason]:
    """`asked` has who asks for each requirement, and `bounds` the words that lead up to each."""
    needed_by = defaultdict(list)
    for who, spec in dict.fromkeys(asked):
        needed_by[spec_name(spec)].append((who, spec))
    for who in sorted(installed):
        for name, spec in packages[who].depends.items():
            needed_by[name].append((who, spec))

    def held_by(pin: Artifact) -> tuple[Literal["pin", "requirement", "cap"], str] | None:
        for who, spec in needed_by[pin.name]:
            if not channels.excludes_later(pin, spec):
                continue
            if (who, spec) == (BY_FRAMEWORK, _OLD_PIP):
                return "cap", f"{spec}: {_OLD_PIP_REASON}"
            return ("pin", spec) if who == BY_STACK else ("requirement", f"{who} needs {spec}")
        for lead, spec in bounds:
            if spec_name(spec) == pin.name and channels.excludes_later(pin, spec):
                return "requirement", f"{lead} {spec}"
        if not (need := channels.need_of_later(pin, packages, system)):
            return None
        name = spec_name(need)
        present = system.get(name) or packages[name].artifact.version
        return "requirement", f"the next version needs {need.lstrip('_')}, not {present}"

    return {
        name: Reason(needed_by=tuple(needed_by[name]), held_by=held_by(packages[name].artifact))
        for name in sorted(installed)
    }


def not_in_wheels(packages: Iterable[Artifact], wheels: Iterable[Artifact]) -> list[Artifact]:
    """Conda's headers depend on its own copy of their library, such as `libcublas`, which the
    wheel `nvidia-cublas-cu12` has too."""
    names = {re.sub(r"-cu\d+$", "", wheel.name) for wheel in wheels}
    return [one for one in packages if f"nvidia-{one.name.removeprefix('lib')}" not in names]


def beside_wheels(conda: CondaLayers, wheels: Iterable[Artifact]) -> CondaLayers:
    """Without the CUDA libraries that came with `devel`'s headers, and are in these wheels."""
    kept = not_in_wheels(conda.layers["cuda"], wheels)
    gone = {pin.name for pin in conda.layers["cuda"] if pin not in kept}
    reasons = {
        name: Reason(
            needed_by=tuple(need for need in reason.needed_by if need[0] not in gone),
            held_by=reason.held_by,
        )
        for name, reason in conda.reasons.items()
        if name not in gone
    }
    return replace(conda, layers={**conda.layers, "cuda": tuple(kept)}, reasons=reasons)


def solve_toolchain(
    channels: Channels, package: str, cuda: str, glibc: str, previous: Sequence[Artifact]
) -> tuple[list[Artifact], list[str]]:
    """nvcc and the toolkit's headers, for the stage that compiles `package`; and the headers that
    no channel has for this CUDA. Few packages need them all."""

    def has_nvcc(version: str) -> bool:
        return all(channels.has_for_cuda(name, version) for name in _COMPILER)

    def refusal(cause: str) -> IncompatibleError:
        others = [one for one in minors_of(major(cuda)) if one != cuda and has_nvcc(one)]
        way_out = f", or a stack for CUDA {joined(others, 'or')}" if others else ""
        message = f"compiling {package} needs nvcc {cuda}, and {cause}"
        return IncompatibleError(message, fix=f"Use `base: nvidia`{way_out}.")

    if not has_nvcc(cuda):
        raise refusal("conda-forge does not have it")
    wanted = (*_COMPILER, *_HEADERS, *_FURTHER_HEADERS)
    specs = [name for name in wanted if channels.has_for_cuda(name, cuda)]
    limit = [f"cuda-version={cuda}"]
    solve = partial(channels.solve, glibc=glibc, cuda=cuda, constraints=limit, previous=previous)

    def installs(name: str) -> bool:
        try:
            solve([name])
        except IncompatibleError:
            return False
        return True

    try:
        packages = solve(specs)
    except IncompatibleError:
        # The solver's own account lists every version of every part.
        culprit = next((name for name in specs if not installs(name)), None)
        cause = f"{culprit} needs what is not on offer for glibc {glibc}"
        raise refusal(f"conda-forge's {cause if culprit else 'parts of it conflict'}") from None
    found = [one.artifact for name, one in packages.items() if _CUDA.fullmatch(name)]
    return found, [name for name in wanted if name not in specs]


def _index_names() -> dict[str, str]:
    own = {
        package: framework.module
        for framework in frameworks().values()
        for package in framework.conda_packages
        if package not in (framework.module, *framework.internal_packages)
    }
    return _INDEX_NAMES | own


def _as_constraints(limits: Mapping[str, SpecifierSet]) -> list[str]:
    conda_names = {index: conda for conda, index in _index_names().items()}
    return [
        f"{conda_names.get(name, name)} {clause.operator}{clause.version}"
        for name, limit in limits.items()
        for clause in limit
        if name not in _FROM_INDEX
        if clause.operator != "===" and "+" not in clause.version
    ]
