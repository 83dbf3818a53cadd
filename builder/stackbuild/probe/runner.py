"""Start the script in an image, with a plan of what to do there."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib import resources
from typing import Any

from stackbuild.engine.interface import Container, Engine, Image, Mount
from stackbuild.errors import HostError
from stackbuild.facts.frameworks import helpers_last
from stackbuild.host.cache import Cache
from stackbuild.probe.compare import Expectation
from stackbuild.probe.transcript import Transcript, read_transcript
from stackbuild.probe.workload import exercises
from stackbuild.settings import load_settings

FOLDER = "/opt/stackbuild-probe"
CPU_SECONDS = 300
# Where the driver has to compile a framework's PTX, the first run takes minutes.
GPU_SECONDS = 1200
DRIVER_SECONDS = 180
# For one import. A few compile something the first time, and take a minute or two.
IMPORT_SECONDS = 120

_JIT_CACHE = "/var/cache/stackbuild-jit"
_ENV = {
    "PYTHONNOUSERSITE": "1",
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTHONIOENCODING": "utf-8",
    # Else torch.compile starts a worker for each core, for the sake of one kernel.
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
}
_CPU_ENV = {"JAX_PLATFORMS": "cpu"}
_GPU_ENV = {
    # nvidia-smi's order. CUDA's own is fastest first.
    "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
    # TF32 keeps ten bits of each number, too few to tell right from wrong.
    "NVIDIA_TF32_OVERRIDE": "0",
    # The GPU may be shared, and these two would each take most of its memory.
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}
# For images that tell nothing of what they load. Newest first.
_ANY_RUNTIME = (
    *(f"libcudart.so.{v}" for v in ["13", "12", "11.0", "10.2", "10.1", "10.0", "9.2", "9.1"]),
    *(f"libcudart.so.{v}" for v in ["9.0", "8.0", "7.5", "7.0", "6.5"]),
    *(f"libcudnn.so.{major}" for major in range(9, 1, -1)),
)

STUB_FOLDER = "/opt/stackbuild-stub"


@dataclass(frozen=True)
class Runner:
    engine: Engine
    reference: str
    image: Image
    expectation: Expectation
    needs: tuple[str, ...] = ()  # the sonames that the audit found the framework to ask for

    def seconds(self, device: str) -> int:
        return self.expectation.timeout or (CPU_SECONDS if device == "cpu" else GPU_SECONDS)

    def on_cpu(self, stub: bytes) -> Transcript:
        return self.run(self.cpu_container(stub), self.seconds("cpu"))

    @property
    def import_seconds(self) -> int:
        """For all the imports of one container, several of which may each hang twice."""
        return 10 * (self.expectation.timeout or IMPORT_SECONDS)

    def importing(
        self, task: str, stub: bytes | None, gpus: tuple[str, ...] = (), **plan: Any
    ) -> Transcript:
        """The task `packages` or `code`: with the stub, or else on the GPUs."""
        plan |= {"task": task, "patience": self.expectation.timeout or IMPORT_SECONDS}
        if stub is None:
            return self.run(self.gpu_container(gpus, **plan), self.import_seconds)
        return self.run(self.cpu_container(stub, **plan), self.import_seconds)

    def survey(self, gpus: tuple[str, ...]) -> Transcript:
        """Ask the driver what it has, with no framework in between."""
        container = self._container(make_plan(self.expectation, None), _GPU_ENV)
        return self.run(replace(container, gpus=gpus), DRIVER_SECONDS)

    def on_gpu(self, gpus: tuple[str, ...], ordinal: int) -> Transcript:
        """One container for each GPU, so that a hang on one says nothing of the next."""
        return self.run(self.gpu_container(gpus, ordinal=ordinal), self.seconds("gpu"))

    def cpu_container(self, stub: bytes, **changes: Any) -> Container:
        """`changes` are to the plan."""
        plan = make_plan(self.expectation, "cpu", self.needs) | changes
        return with_stub(self._container(plan, _CPU_ENV), self.image.env, stub)

    def gpu_container(self, gpus: tuple[str, ...], **changes: Any) -> Container:
        plan = make_plan(self.expectation, "gpu", self.needs) | changes
        locked = self.expectation
        mounts, env = jit_cache(self.engine, self.image, locked.framework, locked.version)
        if mounts:
            plan["jit_cache"] = _JIT_CACHE
        return replace(self._container(plan, _GPU_ENV | env), gpus=gpus, mounts=mounts)

    def _container(self, plan: dict[str, Any], env: dict[str, str]) -> Container:
        files = {f"{FOLDER}/{name}": content for name, content in script_files(plan).items()}
        return Container(self.reference, ("/bin/sh", f"{FOLDER}/start.sh"), _ENV | env, files)

    def run(self, container: Container, seconds: float) -> Transcript:
        return read_transcript(self.engine.capture(container, seconds))


def jit_cache(
    engine: Engine, image: Image, framework: str | None, version: str | None
) -> tuple[tuple[Mount, ...], dict[str, str]]:
    """The mount and variables with which the driver keeps what it compiles from an image's PTX.

    `framework` and `version` are the lock's, and None for an image that has no lock.
    """
    # The most that the driver allows. Its default is too small for one framework's kernels.
    env = {"CUDA_CACHE_MAXSIZE": str(4 << 30)}
    if engine.remote:
        return (), env
    # Rebuilds of a stack share a cache. A stranger's image can't write code into theirs.
    owner = f"{framework} {version}" if version else image.handle
    name = hashlib.sha256(owner.encode()).hexdigest()[:16]
    folder = Cache(load_settings().home).entry("jit", name)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise HostError(
            f"Can't make the JIT cache {folder}: {error.strerror}.",
            fix="Set STACKBUILD_HOME to a folder that you can write to.",
        ) from error
    return (Mount(folder, _JIT_CACHE),), env | {"CUDA_CACHE_PATH": _JIT_CACHE}


def make_plan(
    expectation: Expectation, device: str | None, needs: tuple[str, ...] = ()
) -> dict[str, Any]:
    """What the script is to do. With no device, it only questions the driver."""
    return {
        "framework": expectation.framework,
        "modules": [(one.name, one.module) for one in helpers_last()],
        "own_queue": [one.name for one in helpers_last() if one.own_queue],
        "task": None,
        "device": device,
        "ordinal": None,
        "jit_cache": None,
        "exercises": [(each.name, each.arguments) for each in exercises()] if device else [],
        "optional": expectation.optional,
        "has_compiled": expectation.has_compiled and device == "cpu",
        "sonames": [*needs, *_ANY_RUNTIME],
        "imports": expectation.imports if device == "cpu" else (),
        "checks": expectation.checks if device == "cpu" else (),
    }


def script_files(plan: dict[str, Any]) -> dict[str, bytes]:
    """The script, its adapters and its plan, by file name."""
    scripts = resources.files("stackbuild.probe") / "scripts"
    files = {
        file.name: file.read_bytes().replace(b"\r\n", b"\n")
        for file in scripts.iterdir()
        if file.name.endswith((".py", ".sh"))
    }
    return files | {"plan.json": json.dumps(plan).encode()}


def with_stub(container: Container, image_env: Mapping[str, str], stub: bytes) -> Container:
    """The same container with the stub as its libcuda. The stub hides any real GPU."""
    own_path = container.env.get("LD_LIBRARY_PATH", image_env.get("LD_LIBRARY_PATH"))
    path = f"{STUB_FOLDER}:{own_path}" if own_path else STUB_FOLDER
    return replace(
        container,
        files={**container.files, f"{STUB_FOLDER}/libcuda.so.1": stub},
        env={**container.env, "LD_LIBRARY_PATH": path},
    )
