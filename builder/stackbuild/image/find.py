"""From a STACK or IMAGE argument to an image in the engine.

A stack's name stands for the image of the stack as it is now, and one that passed its last probe.
Any other image has to be asked for: an older one as NAME:HASH, and a failed one by its id.
"""

from dataclasses import dataclass, replace
from pathlib import Path

from stackbuild.engine.interface import Engine, Image
from stackbuild.engine.select import is_sif
from stackbuild.errors import BuildError, InputError, StaleLockError
from stackbuild.host.text import as_argument
from stackbuild.image.records import Record, Records
from stackbuild.lock.model import Lock, parse_lock, read_lock
from stackbuild.lock.staleness import usable_lock
from stackbuild.oci.references import local_repository, variant_of
from stackbuild.progress import Reporter
from stackbuild.render import labels
from stackbuild.render.dockerfile import render_stack
from stackbuild.render.labels import TITLE
from stackbuild.settings import home, load_settings
from stackbuild.stack import values
from stackbuild.stack.catalogue import UnknownStackError
from stackbuild.stack.load import StackFile, load

LOCK_IN_IMAGE = "/opt/stackbuild/stack.lock"


@dataclass(frozen=True)
class Found:
    reference: str
    image: Image
    file: StackFile | None = None
    record: Record | None = None

    def refuse_failure(self, failure: str | None, engine: Engine) -> None:
        """Unless the user gave the image's id, which is how to get a shell in a failed one."""
        if not failure or short_id(self.image).startswith(
            self.reference.removeprefix("sha256:")[:12]
        ):
            return
        name = self.file.arguments if self.file else as_argument(self.reference)
        raise BuildError(
            f"{self.reference} failed its last probe here:\n  {failure}",
            fix=f"To try it again, run `stackbuild probe {name}`. {shell_hint(self.image, engine)}",
        )


def short_id(image: Image) -> str:
    return image.handle.removeprefix("sha256:")[:12]


def shell_hint(image: Image, engine: Engine) -> str:
    shell = f"stackbuild run --engine {engine.name} {short_id(image)}"
    return f"For a shell in the failed image, run `{shell}`."


def current_inputs(file: StackFile) -> str | None:
    """The input hash of the stack as it is now. None without a lock that fits it."""
    lock = usable_lock(file)
    return render_stack(file, lock).input_hash if lock else None


def find_image(
    argument: str | Path,
    base: str | None,
    engine: Engine,
    reporter: Reporter,
    *,
    even_failed: bool = False,
) -> Found:
    found = _find(str(argument), base, engine, reporter)
    if record := _record(found.image):
        Records(home()).touch(found.image.labels[labels.INPUTS], found.image.handle)
        if not even_failed:
            found.refuse_failure(record.failure, engine)
    return replace(found, record=record)


def _find(text: str, base: str | None, engine: Engine, reporter: Reporter) -> Found:
    if is_sif(text) and (image := engine.image(text)):
        return Found(str(Path(text).absolute()), image)
    try:
        file = load(text, base)
    except UnknownStackError as unknown:
        if found := _by_name(text, base, engine):
            if ":" not in text and not _was_pulled(found.image):
                reporter.notice(
                    f"There is no stack named {text} here, so this is the image that last got "
                    f"that name: {_pinned(text, found.image)}."
                )
            return found
        if image := engine.image(text):
            return Found(text, image)
        if ":" in text or "/" in text:
            fix = engine.pull_advice(text)
            raise InputError(f"{engine.name} has no image {text}", fix=fix) from None
        unknown.fix = f"{unknown.fix}{_or_pull(text)}"
        raise unknown from None
    return _of_stack(file, base, engine, reporter)


def _of_stack(file: StackFile, base: str | None, engine: Engine, reporter: Reporter) -> Found:
    inputs, last = current_inputs(file), _by_name(file.name, base, engine)
    pulled = last if last and _was_pulled(last.image) else None
    # The lab's stack may have the name of a shipped one, and other inputs.
    if pulled and file.location.shipped and pulled.image.labels[labels.INPUTS] != inputs:
        return pulled
    # By its inputs, since another folder's stack of the same name may hold `latest`.
    if inputs and (image := engine.image(current := f"{file.repository}:{inputs}")):
        return Found(current, image, file)
    fix = f"Run `stackbuild build {file.arguments}`."
    latest = pulled.image if pulled else engine.image(file.latest) if file.lock_path else None
    if latest and _holds_the_lock(latest, file, engine):
        if inputs:
            reporter.notice(f"{file.latest} has this lock, from another stackbuild. {fix}")
        return Found(file.latest, latest, file)
    if file.lock_path and not inputs:
        fix = f"Run `stackbuild lock {file.arguments}`, and build it."
    if latest and not pulled and (owner := _other_owner(latest, file, engine)):
        message = f"{engine.title} has no image of {file.name}: {file.latest} is that of {owner}"
        raise InputError(message, fix=fix)
    if latest:
        raise StaleLockError(
            f"{file.latest} was built from other inputs than {file.name} has now",
            fix=f"{fix} To use that image as it is, name it: {_pinned(file.name, latest)}",
        )
    if not base and engine.image(f"{file.repository}:packages"):
        fix = f"It is built on the packages base: add `--base packages`. Or: {fix}"
    raise InputError(f"{engine.title} has no image of {file.name}", fix=fix + _or_pull(file.name))


def _holds_the_lock(image: Image, file: StackFile, engine: Engine) -> bool:
    """With a format 1 lock, an upgrade of stackbuild can change the input hash, and that should
    not stop a lab's jobs. A project's template can change it too, and that should."""
    was_customised = image.labels.get(labels.CUSTOMISED, "") == image.labels.get(labels.INPUTS)
    carried = None if was_customised else carried_lock(image, engine)
    if not carried or carried.stack != file.stack.checksum():
        return False
    lock = usable_lock(file) if file.lock_path else carried
    if not lock or lock.carried(carried.format) != carried.text():
        return False
    return not render_stack(file, lock).customised


def _other_owner(image: Image, file: StackFile, engine: Engine) -> str | None:
    """Another project's stack of the same name may hold `latest`. A copy of this project does not
    count, and is known by a lock that was made for the same stack as the image's."""
    record = _record(image)
    if not (record and (owner := record.other_owner(file.location.path))):
        return None
    carried, path = carried_lock(image, engine), file.lock_path
    return None if carried and path and carried.stack == read_lock(path).stack else owner


def carried_lock(image: Image, engine: Engine) -> Lock | None:
    content = engine.read_files(image.handle, [LOCK_IN_IMAGE]).get(LOCK_IN_IMAGE)
    return parse_lock(content, f"{image.labels.get(TITLE)}:{LOCK_IN_IMAGE}") if content else None


def _pinned(stack: str, image: Image) -> str:
    inputs = image.labels.get(labels.INPUTS)
    return as_argument(f"{stack}:{inputs}") if inputs else short_id(image)


def _or_pull(stack: str) -> str:
    return (
        f" If it is published, run `stackbuild pull {stack}`." if load_settings().registry else ""
    )


def _by_name(text: str, base: str | None, engine: Engine) -> Found | None:
    """NAME or NAME:HASH among stackbuild's own tags, with no stack file to go by."""
    name, _, tag = text.partition(":")
    tag = tag or (variant_of(values.base(base)) if base else "latest")
    reference = f"{local_repository(name)}:{tag}"
    image = None if "/" in text or "@" in text else engine.image(reference)
    return Found(reference, image) if image else None


def _record(image: Image) -> Record | None:
    inputs = image.labels.get(labels.INPUTS, "")
    return Records(home()).get(inputs, image.handle) if inputs.isalnum() else None


def _was_pulled(image: Image) -> bool:
    record = _record(image)
    return bool(record and record.source)
