"""The lock and the Dockerfile of a rebuilt tag. The lock has CUDA in the framework's place."""

from contextlib import closing
from datetime import UTC, datetime
from typing import Literal

from stackbuild.cuda_base.tag import Tag
from stackbuild.engine.interface import Engine
from stackbuild.facts.bases import Part
from stackbuild.facts.versions import minor
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.lock.model import FORMAT, Artifact, Layer, Lock, Target, in_order
from stackbuild.lock.recipe import TITLE_LABEL, Recipe, StepFile
from stackbuild.oci.references import digest_of
from stackbuild.oci.tar import EPOCH
from stackbuild.plan.files import Files, conda_files, scripts_of
from stackbuild.plan.layers import first_stages
from stackbuild.plan.recipe import CUDA_PATH, SYSTEM_PATH, image_env
from stackbuild.plan.steps import base_steps, make_steps
from stackbuild.render.dockerfile import Rendered, render_lock
from stackbuild.resolve.base.image import packages_base
from stackbuild.resolve.base.kinds import base_layers
from stackbuild.resolve.base.legacy import legacy_base
from stackbuild.resolve.conda import Channels
from stackbuild.resolve.conda_layers import CondaNeeds, solve_layers
from stackbuild.stack.model import Stack

_PARTS: tuple[Part, ...] = ("base", "runtime", "devel")

# Not /opt/conda, where many Dockerfiles install Miniconda and a stack puts its own Python.
PYTHON_PREFIX = "/opt/python"


def checksum(tag: Tag, kind: str) -> str:
    return digest_of(f"nvidia/cuda:{tag.name} {kind}".encode())


def lock_tag(tag: Tag, kind: str, engine: Engine, fetcher: Fetcher) -> Lock:
    if kind == "legacy":
        parts = _PARTS[: _PARTS.index(tag.flavour) + 1]
        base = legacy_base(tag.cuda, tag.cudnn, parts, None, engine, fetcher)
    else:
        base = packages_base()
    debs, bottom = base_layers(base, (), fetcher)
    layers: dict[Layer, list[Artifact]] = {"tools": [], **bottom}
    glibc = minor(debs.present["libc6"].version.partition("-")[0])
    versions = {"cudatoolkit": base.cuda, "cudnn": base.cudnn, "python": "none"}
    with closing(Channels(fetcher, ())) as channels:
        layers["tools"].append(channels.solve(["micromamba"], glibc=glibc)["micromamba"].artifact)
        if kind == "packages":
            conda = solve_layers(
                channels, _needs(tag), ("setuptools", "wheel"), glibc=glibc, limits={}, previous=()
            )
            layers |= {layer: list(conda.layers[layer]) for layer in ("cuda", "cudnn")}
            layers["python"] = [*conda.layers["python"], *conda.layers["user"]]
            versions |= conda.versions
    cuda = versions["cudatoolkit"] or tag.cuda.version
    lock = Lock(
        stack=checksum(tag, kind),
        target=Target(
            framework="cuda",
            version=cuda,
            cuda=cuda,
            cudnn=versions["cudnn"],
            python=versions["python"] or "none",
            as_of=str(datetime.now(UTC).date()),
        ),
        base=base.lock,
        layers={layer: in_order(artifacts) for layer, artifacts in layers.items() if artifacts},
    )
    return _with_recipe(tag, lock, carried=FORMAT)


def _needs(tag: Tag) -> CondaNeeds:
    """Old Dockerfiles count on the Python 3 of their Ubuntu. Debian's has no wheels of that age."""
    python = "3.5" if tag.cuda.ubuntu == "16.04" else "3.6"
    cuda = minor(tag.cuda.version)
    cudnn = [f"cudnn={tag.cudnn}"] if tag.cudnn else []
    return CondaNeeds([f"python={python}", "pip"], [f"cudatoolkit={cuda}"], cudnn, cuda)


def migrated(tag: Tag, lock: Lock) -> Lock:
    """As `plan.migrated` is for a stack's lock."""
    return lock if lock.recipe else _with_recipe(tag, lock, carried=1)


def render_tag(tag: Tag, lock: Lock) -> Rendered:
    """A project's templates are for its stacks, and do not apply."""
    return render_lock(migrated(tag, lock), Stack(), {}, None)


def _with_recipe(tag: Tag, lock: Lock, carried: Literal[1, 2]) -> Lock:
    target = lock.target
    python = conda_files(lock.layer("python"), PYTHON_PREFIX, lock)
    python.pop("cuda.sh", None)
    record: Files = {
        "record.sh": StepFile(script="base-record.sh"),
        "base.lock": StepFile(lock=carried),
    }
    steps = base_steps(lock) | make_steps(
        lock, ("python", f"Python {target.python}", python), ("record", "The lock", record)
    )
    env = image_env(target, lock.base)
    labels: dict[str, str | None] = {
        TITLE_LABEL: f"nvidia/cuda:{tag.name}, rebuilt",
        "com.nvidia.cuda.version": target.cuda,
    }
    if target.cudnn:
        env["CUDNN_VERSION"] = labels["com.nvidia.cudnn.version"] = target.cudnn
    if tag.flavour == "devel":
        env["LIBRARY_PATH"] = "/usr/local/cuda/lib64/stubs"
    above_system = (step for name, step in steps.items() if name != "os")
    recipe = Recipe(
        epoch=EPOCH,
        path=(*CUDA_PATH, *([f"{PYTHON_PREFIX}/bin"] if python else []), *SYSTEM_PATH),
        env=tuple(env.items()),
        labels=tuple(labels.items()),
        system=steps.get("os"),
        stages=tuple(first_stages(above_system, lock)),
        scripts=scripts_of(steps.values()),
    )
    return lock.model_copy(update={"format": FORMAT, "recipe": recipe})
