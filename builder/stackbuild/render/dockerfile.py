"""The Dockerfile of a stack: its lock's recipe, printed."""

import hashlib
import re
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import jinja2
import jinja2.sandbox

from stackbuild.errors import InputError
from stackbuild.host import project, shipped
from stackbuild.lock.model import Base, Lock, Target
from stackbuild.lock.recipe import Recipe
from stackbuild.lock.staleness import incomplete, lost_steps
from stackbuild.oci.tar import EPOCH
from stackbuild.plan import migrated
from stackbuild.plan.draft import draft
from stackbuild.render import labels
from stackbuild.render.inputs import SYSTEM_STAGE, BuildStage, Inputs, Step
from stackbuild.resolve.base.kinds import base_kind, base_reference
from stackbuild.stack.load import StackFile
from stackbuild.stack.model import Stack


@dataclass(frozen=True)
class Rendered:
    """A Dockerfile, and the stages of steps whose folders it installs from."""

    dockerfile: str
    stages: tuple[BuildStage, ...]
    epoch: int = EPOCH
    customised: bool = False  # the project's own template has changed it

    @property
    def steps(self) -> tuple[Step, ...]:
        """Packages with the same compilers share that step, which is here once."""
        staged = (step for stage in self.stages for step in stage.steps)
        return tuple({(step.folder, step.network): step for step in staged}.values())

    def ancestors(self, stage: BuildStage) -> list[BuildStage]:
        """The lowest first."""
        parents = [one for one in self.stages if stage.parent and one.name == stage.parent]
        return [*self.ancestors(parents[0]), *parents] if parents else []

    @property
    def input_hash(self) -> str:
        """The Dockerfile names each folder by its content, so it stands for all the inputs."""
        return hashlib.sha256(self.dockerfile.encode()).hexdigest()[:16]

    @property
    def network(self) -> bool:
        """Whether the stack lets a step download."""
        return any(step.network for step in self.steps)


def render_stack(file: StackFile, lock: Lock) -> Rendered:
    if missing := lost_steps(lock):
        raise incomplete(file, missing)
    lock = migrated(file.stack, lock)
    return render_lock(lock, file.stack, labels.of_stack(file), file.folder)


def render_lock(
    lock: Lock, stack: Stack, own_labels: Mapping[str, str], folder: Path | None
) -> Rendered:
    """`folder` is in the project whose templates apply. With None, only the shipped ones do."""
    recipe = lock.recipe
    assert recipe
    inputs = Inputs(recipe, lock, stack) if stack.source else _inputs_without_source(lock)
    values = _values(lock.target, lock.base, recipe, inputs, stack, own_labels)
    dockerfile = plain = _print(shipped.TEMPLATES, values)
    if folder is not None and project.has_templates(folder):
        dockerfile = _print(project.templates_folder(folder), values)

    system, (first, *rest) = (inputs.system,) if inputs.system else (), inputs.stages
    lowest = (
        [replace(first, steps=system + first.steps)]
        if lock.base.image
        else [BuildStage(SYSTEM_STAGE, None, system), replace(first, parent=SYSTEM_STAGE)]
    )
    return Rendered(dockerfile, (*lowest, *rest), recipe.epoch, customised=dockerfile != plain)


@lru_cache(32)  # `list` and `report` render every stack, and many may differ only in name
def _inputs_without_source(lock: Lock) -> Inputs:
    """`source` is all that a stack adds to its lock's steps."""
    assert lock.recipe
    return Inputs(lock.recipe, lock, Stack())


def draft_of(file: StackFile) -> str:
    """The Dockerfile as far as it is known without a lock, and so without the network."""
    stack, choice = file.stack, file.choice()
    kind, image = base_kind(stack, choice), base_reference(stack, choice)
    target, base, recipe = draft(stack, choice, kind, image)
    inputs = Inputs(recipe, None, stack)
    values = _values(target, base, recipe, inputs, stack, labels.of_stack(file))
    return _print(project.templates_folder(file.folder), values | {"draft": True})


def _values(
    target: Target,
    base: Base,
    recipe: Recipe,
    inputs: Inputs,
    stack: Stack,
    own_labels: Mapping[str, str],
) -> dict[str, Any]:
    """What a template sees."""
    image = base.image
    if image and base.digest:
        image = f"{image.partition('@')[0]}@{base.digest}"
    every_label = {**dict(recipe.labels), **own_labels}
    return {
        "draft": False,
        "target": target,
        "base_image": image,
        "base_user": base.user,
        "system": inputs.system,
        "stages": inputs.stages,
        "path": recipe.path,
        "image_env": dict(recipe.env),
        "stack_env": dict(sorted(stack.env.items())),
        "clears_entrypoint": recipe.clears_entrypoint,
        "labels": {name: value for name, value in every_label.items() if value is not None},
    }


def _print(templates: Path, values: Mapping[str, Any]) -> str:
    try:
        present = frozenset(path for path in templates.glob("*.j2") if not _was_shipped(path))
        environment = _environment(templates.absolute(), present)
        return environment.get_template("Dockerfile.j2").render(values)
    except (jinja2.TemplateError, RecursionError) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [f"{f.filename}:{f.lineno}" for f in frames if f.filename.endswith(".j2")]
        fix = (
            'Start with {% extends "stackbuild/Dockerfile.j2" %}, and put your changes in its '
            "blocks: base, env, extra, labels and command. An edited copy of another release's "
            "template does not work."
        )
        cause = f"there is no {error.name}" if isinstance(error, jinja2.TemplateNotFound) else error
        raise InputError(
            f"the template fails: {cause}", where=own[-1] if own else None, fix=fix
        ) from None


def _assignments(values: Mapping[str, str]) -> str:
    """For ENV and LABEL. Within double quotes, only these characters mean anything."""

    def quoted(text: str) -> str:
        return '"' + re.sub(r'[\\"$]', r"\\\g<0>", re.sub(r"[\x00-\x1f]", " ", text)) + '"'

    return " \\\n    ".join(f"{name}={quoted(value)}" for name, value in values.items())


class _ProjectLoader(jinja2.FileSystemLoader):
    def get_source(
        self, environment: jinja2.Environment, template: str
    ) -> tuple[str, str, Callable[[], bool]]:
        text, path, is_current = super().get_source(environment, template)
        if _was_shipped(Path(path)):
            raise jinja2.TemplateNotFound(template)
        return text, path, is_current


def _was_shipped(path: Path) -> bool:
    content = path.read_bytes().replace(b"\r\n", b"\n") if path.is_file() else b""
    return hashlib.sha256(content).hexdigest() in shipped.EARLIER_TEMPLATES


@cache
def _environment(user_folder: Path, user_templates: frozenset[Path]) -> jinja2.Environment:
    """One for each set of templates: Jinja notices an edit, but not a file that hides another."""
    own = jinja2.FileSystemLoader(shipped.TEMPLATES)
    user = _ProjectLoader(user_folder, encoding="utf-8-sig")
    environment = jinja2.sandbox.SandboxedEnvironment(
        loader=jinja2.ChoiceLoader([jinja2.PrefixLoader({"stackbuild": own}), user, own]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["assignments"] = _assignments
    return environment
