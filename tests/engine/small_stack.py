"""Stacks that build in half a minute."""

from stackbuild.host import shipped
from stackbuild.lock.model import read_lock
from stackbuild.plan import planned
from stackbuild.stack.load import load

SMALL, CURRENT = "chainer7.8-cu10.1", "jax0.12-cu12.9"


def small_stack(folder, name, more="", six_from=None, cuda=()):
    """Chainer on NumPy, and of CUDA only its runtime: a real framework, but a small image."""
    path = folder / f"stacks/{name}.yaml"
    path.parent.mkdir(parents=True, exist_ok=True)
    link = f"pip: ['{six_from}']\n" if six_from else ""
    path.write_text(f"extends: {SMALL}\n{link}{more}")
    lock = read_lock(shipped.STACKS / f"{SMALL}.lock")
    moved = {"source": "url", "file": six_from} if six_from else {}
    layers = {name: lock.layers[name] for name in ("tools", "os", "python")} | {"cuda": cuda}
    layers["framework"] = tuple(
        package.model_copy(update=moved) if package.name == "six" else package
        for package in lock.layers["framework"]
        if not package.name.startswith("cupy")
    )
    wheels = read_lock(shipped.STACKS / "torch1.13-cu11.7.packages.lock").layer("framework")
    (runtime,) = (wheel for wheel in wheels if wheel.name == "nvidia-cuda-runtime-cu11")
    layers["framework"] += (runtime,)
    _write_lock(path, lock, layers, runtime.version)


def current_stack(folder, name):
    """The same for today's JAX and Python."""
    path = folder / f"stacks/{name}.yaml"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"extends: {CURRENT}\nbase: packages\n")
    lock = read_lock(shipped.STACKS / f"{CURRENT}.packages.lock")
    wheels = lock.layer("framework")
    (runtime,) = (wheel for wheel in wheels if wheel.name.startswith("nvidia-cuda-runtime"))
    kept = (wheel for wheel in wheels if not wheel.name.startswith(("nvidia-", "jax-cuda")))
    _write_lock(path, lock, {**lock.layers, "framework": (*kept, runtime)}, runtime.version)


def _write_lock(path, lock, layers, cuda):
    target = lock.target.model_copy(update={"cuda": cuda, "cudnn": None})
    stack = load(path).stack
    changes = {"layers": layers, "target": target, "stack": stack.checksum(), "reasons": {}}
    path.with_suffix(".lock").write_text(planned(stack, lock.model_copy(update=changes)).text())
