"""A lock's layers as steps: for each, the scripts to run and the files that they need."""

from collections.abc import Sequence

from stackbuild.lock.model import Artifact, Layer, Lock
from stackbuild.lock.recipe import MOUNT_POINTS, RecipeStep, StepFile
from stackbuild.plan.files import (
    PYTHON_PREFIX,
    Files,
    conda_files,
    deb_files,
    lines,
    make_step,
    named,
    placed,
    program,
    scripts,
    sdist_files,
)
from stackbuild.plan.layers import cuda_layered, cuda_prefix, layered

# What the first step runs in an empty file system, which has no shell yet.
BOOTSTRAP = ("/.inputs/busybox", "sh", "/.inputs/bootstrap.sh")

Steps = dict[str, RecipeStep]  # by name, in order


def base_steps(lock: Lock) -> Steps:
    """The steps under Python: the system, CUDA and cuDNN."""
    target = lock.target
    system = deb_files(lock.layer("os"), lock)
    if lock.base.kind == "packages":
        system.pop("apt.sh", None)
        system |= scripts("bootstrap.sh", "debian.sh")
        system |= program("busybox-static", "bin/busybox", lock)
        system[MOUNT_POINTS] = StepFile(folders=("dev", "proc", "sys"))
    prefix, large = cuda_prefix(lock), cuda_layered(lock)
    if lock.base.kind == "legacy":
        cuda, cudnn = deb_files(lock.layer("cuda"), lock), deb_files(lock.layer("cudnn"), lock)
        cuda |= scripts("legacy.sh") | {"prefix.txt": lines(prefix)}
    else:
        cuda, cudnn = (
            conda_files([one for one in lock.layer(layer) if one not in large], prefix, lock)
            for layer in ("cuda", "cudnn")
        )
        if large:
            cuda |= scripts("cuda.sh") | {"prefix.txt": lines(prefix)}
    steps = make_steps(
        lock,
        ("os", f"{lock.base.distribution.title()}: {len(lock.layer('os'))} packages", system),
        ("cuda", f"{'The rest of ' if large else ''}CUDA {target.cuda}", cuda),
        ("cudnn", f"cuDNN {target.cudnn}", cudnn),
    )
    if lock.base.kind == "packages":
        steps["os"] = steps["os"].model_copy(update={"run": BOOTSTRAP})
    return steps


def python_steps(lock: Lock) -> Steps:
    """Python, the framework, and the stack's own packages."""
    target = lock.target
    release = f"{target.framework} {target.version}"
    is_compiled = any(one.is_framework for one in lock.sources)
    whole = f"What {release} needs" if is_compiled else f"{release} and what it needs"
    large_framework, framework = _by_installer(lock, "framework")
    large_user, user = _by_installer(lock, "user")
    framework_sdists = sdist_files(framework, lock.layer("framework-compiler"), lock)
    user_sdists = sdist_files(user, lock.layer("user-compiler"), lock)
    return make_steps(
        lock,
        (
            "python",
            f"Python {target.python}",
            conda_files(lock.layer("python"), PYTHON_PREFIX, lock),
        ),
        (
            "framework-system",
            f"What {release} needs of the system: {named(lock.layer('framework', 'deb'))}",
            deb_files(lock.layer("framework", "deb"), lock),
        ),
        ("framework-sdists", _built(framework), framework_sdists),
        (
            "framework",
            f"What else {release} needs" if large_framework else whole,
            _bytecode(large_framework) | _pip(framework) | _cuda_in_wheels(lock) | _triton(lock),
        ),
        (
            "user-system",
            f"The stack's apt and conda packages: {named(lock.layer('user', 'deb', 'conda'))}",
            deb_files(lock.layer("user", "deb"), lock)
            | conda_files(lock.layer("user", "conda"), PYTHON_PREFIX, lock),
        ),
        ("user-sdists", _built(user), user_sdists),
        ("user-bytecode", f"Bytecode for {named(large_user)}", _bytecode(large_user)),
        ("user", f"The stack's pip packages: {named(user)}", _pip(user)),
    )


def record_step(files: dict[str, StepFile]) -> RecipeStep:
    """The last, which puts the lock into the image."""
    run = ("/bin/sh", "/.inputs/record.sh")
    return RecipeStep(name="record", summary="The lock", run=run, files=files)


def make_steps(lock: Lock, *parts: tuple[str, str, Files]) -> Steps:
    """Each part is a name, a summary and files. One with no files is left out."""
    return {name: make_step(name, summary, files, lock) for name, summary, files in parts if files}


def _by_installer(lock: Lock, layer: Layer) -> tuple[Sequence[Artifact], list[Artifact]]:
    """The wheels that are layers of their own, and what is left for pip."""
    large = layered(lock, layer)
    return large, [one for one in lock.layer(layer, "wheel", "sdist") if one not in large]


def _wheels(wheels: Sequence[Artifact]) -> Files:
    pins = (f"{wheel.name}=={wheel.version} --hash=sha256:{wheel.sha256}" for wheel in wheels)
    return placed("wheels", wheels) | {"wheels.txt": lines(*pins)} if wheels else {}


def _bytecode(wheels: Sequence[Artifact]) -> Files:
    listed = {"unpacked.txt": lines(*(wheel.name for wheel in wheels))}
    return scripts("unpacked.sh", "bytecode.py") | listed if wheels else {}


def _pip(packages: Sequence[Artifact]) -> Files:
    wheels = [package for package in packages if package.kind == "wheel"]
    files = scripts("pip.sh", "bytecode.py") | _wheels(wheels) if packages else {}
    if sdists := [package.name for package in packages if package.kind == "sdist"]:
        files["built.txt"] = lines(*sdists)
    return files


def _cuda_in_wheels(lock: Lock) -> Files:
    has_own = lock.layer("cuda") or lock.base.cuda
    has_wheels = any(one.name.startswith("nvidia-") for one in lock.layer("framework", "wheel"))
    files = scripts("cuda-wheels.sh") if has_wheels or not has_own else {}
    has_headers = any(one.name.endswith("-dev") for one in lock.layer("cuda", "conda"))
    return files | scripts("link-wheels.sh") if has_wheels and has_headers else files


def _triton(lock: Lock) -> Files:
    """Triton's own ptxas is of CUDA 12, also in a build for CUDA 11."""
    names = {wheel.name for wheel in lock.layer("framework", "wheel")}
    has_both = {"triton", "nvidia-cuda-nvcc-cu11"} <= names
    return scripts("triton.sh", "triton-ptxas.sh") if has_both else {}


def _built(packages: Sequence[Artifact]) -> str:
    sdists = [package for package in packages if package.kind == "sdist"]
    return f"Wheels from sdists, in a stage that stays out of the image: {named(sdists)}"
