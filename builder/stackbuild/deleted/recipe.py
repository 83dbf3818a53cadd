"""The Dockerfile of a rebuilt tag."""

from stackbuild import shipped
from stackbuild.deleted.tag import Tag
from stackbuild.lockfile import Lock
from stackbuild.render.environment import template_environment
from stackbuild.render.foundation import foundation_parts, image_env
from stackbuild.render.inputs import conda_files, make_step, scripts
from stackbuild.render.recipe import Recipe

# Not /opt/conda, where many Dockerfiles install Miniconda and a stack puts its own Python.
PYTHON_PREFIX = "/opt/python"
_RECORD = "base-record.sh"


def recipe_of(tag: Tag, lock: Lock) -> Recipe:
    target, base = lock.target, lock.base
    python = conda_files(lock.layer("python"), PYTHON_PREFIX, lock)
    python.pop("cuda.sh", None)
    record = {"record.sh": scripts(_RECORD)[_RECORD], "base.lock": lock.text().encode()}
    parts = [
        *foundation_parts(lock),
        ("python", f"Python {target.python}", python),
        ("record", "The lock", record),
    ]
    steps = {name: make_step(name, summary, files) for name, summary, files in parts if files}
    env = image_env(target, base)
    labels = {
        "org.opencontainers.image.title": f"nvidia/cuda:{tag.name}, rebuilt",
        "com.nvidia.cuda.version": target.cuda,
    }
    if target.cudnn:
        env["CUDNN_VERSION"] = labels["com.nvidia.cudnn.version"] = target.cudnn
    if tag.flavour == "devel":
        env["LIBRARY_PATH"] = "/usr/local/cuda/lib64/stubs"
    dockerfile = (
        template_environment(shipped.TEMPLATES)
        .get_template("base.j2")
        .render(
            tag=tag.name,
            base_image="@".join(filter(None, (base.image, base.digest))),
            steps=steps,
            python_prefix=PYTHON_PREFIX,
            env=env,
            labels=labels,
        )
    )
    return Recipe(dockerfile, tuple(steps.values()))
