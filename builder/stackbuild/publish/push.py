"""Whether an image may be pushed, and what its push may do to `latest`."""

from contextlib import suppress
from dataclasses import replace

from stackbuild.archives.sbom import sbom_of
from stackbuild.engine.interface import Engine, Image
from stackbuild.errors import BuildError, InputError
from stackbuild.fetch.registry import DeniedError
from stackbuild.host.text import as_argument
from stackbuild.image.find import carried_lock
from stackbuild.image.records import LEVELS, Level, Records
from stackbuild.image.validate import record_of
from stackbuild.lock.model import Target
from stackbuild.oci.references import variant_of
from stackbuild.publish.history import History, UntrustedError, WithdrawnError
from stackbuild.publish.latest import Candidate, Latest
from stackbuild.publish.published import Published
from stackbuild.publish.registry import LabRegistry
from stackbuild.publish.upload import PushResult, Submission, upload
from stackbuild.render import labels
from stackbuild.render.labels import TITLE
from stackbuild.settings import FILE_NAME
from stackbuild.stack.load import StackFile


def check_push(lab: LabRegistry, file: StackFile, inputs: str, target: Target) -> None:
    """Refuse before a build what `push_image` would refuse after it."""
    known = (inputs, target.framework, target.version, file.arguments, file.variant or "latest")
    latest = Latest(lab, Candidate(file.name, *known, is_built=False))
    _check_history(lab, latest.history, file.name, inputs, file.variant or "latest")
    if objection := latest.objection():
        raise objection


def check_keys(lab: LabRegistry, is_signed: bool, subject: str) -> None:
    """Refuse to write what those who verify would ignore, or would take for tampering."""
    if not lab.cosign.signs and (is_signed or lab.cosign.trusted):
        cause = f"{subject} is signed" if is_signed else "a public key is set"
        raise InputError(
            f"{cause}, and this machine has no signing key",
            fix=f"Set `signing-key` in {FILE_NAME} or STACKBUILD_SIGNING_KEY, or leave this to "
            "whoever has the key.",
        )


def _check_history(
    lab: LabRegistry, history: History, stack: str, inputs: str, tag: str | None
) -> None:
    """`tag` is the one that the push may move."""
    is_signed = bool(tag and not history.signs and history.is_move_signed(tag))
    check_keys(lab, is_signed, f"{history.remote.name}:{tag}")
    if withdrawal := history.withdrawal(inputs):
        undo = f"stackbuild withdraw {as_argument(f'{stack}:{inputs}')} --undo"
        raise WithdrawnError(
            f"{stack} was not pushed: {inputs} was {withdrawal}",
            fix=f"Mend the stack, which gives it another hash, or run `{undo}`.",
        )


def push_image(
    lab: LabRegistry,
    engine: Engine,
    image: Image,
    file: StackFile | None,
    required: Level,
    records: Records,
    *,
    base: str | None = None,
    as_latest: bool = False,
    rollback: bool = False,
    force: bool = False,
    sign_pulled: bool = False,
) -> PushResult:
    """With `as_latest` the image becomes the latest or is refused, even if it was pulled."""
    if not (record := record_of(engine, image, records)):
        raise InputError("stackbuild did not build that image", fix="Push it with its engine.")
    stack, inputs, level = image.labels[TITLE], image.labels[labels.INPUTS], record.level
    if file:
        arguments, variant = file.arguments, file.variant
    else:
        arguments, variant = as_argument(f"{stack}:{inputs}"), base and variant_of(base)
    if record.failure:
        raise BuildError(
            f"{stack} was not pushed: it failed its last probe here:\n  {record.failure}",
            fix=f"To try it again, run `stackbuild probe {arguments}`.",
        )
    history = lab.history(stack, push=True)
    _check_history(lab, history, stack, inputs, None if force else variant or "latest")
    is_short = LEVELS.index(level) < LEVELS.index(required)
    needs_signature = history.signs and record.source and not sign_pulled
    same = _same_bytes(lab, stack, inputs, record.id) if is_short or needs_signature else None
    if needs_signature and not same:
        raise UntrustedError(
            f"{stack} was not pushed: it was pulled from {record.source}, and no signature here "
            "vouches for it",
            fix=f"If you know where it is from, run `stackbuild push {arguments} --sign-pulled`.",
        )
    if same and is_short:  # another machine has probed it
        level = same.level
    if LEVELS.index(level) < LEVELS.index(required):
        where = " on a machine with a GPU" if required == "probed-gpu" else ""
        raise BuildError(
            f"{stack} was not pushed: it is {record.level}, and {required} is required",
            fix=f"Run `stackbuild probe {arguments}`{where}.",
        )
    submission = Submission(stack, image, record.id, level, required, variant or "latest")
    submission = replace(submission, rollback=rollback, force=force, arguments=arguments)
    if history.signs:
        lock = carried_lock(image, engine)
        sbom = sbom_of(stack, lock, inputs) if lock else None
        submission = replace(submission, probes=list(record.probes.values()), sbom=sbom)
    if as_latest or rollback or force:
        submission = replace(submission, leads="always")
    elif not file or (record.source and not _came_from(record.source, lab)):
        submission = replace(submission, leads="if-first")
    result = upload(lab, engine, submission)
    if history.signs and not result.signed:
        raise UntrustedError(
            f"{stack} was not signed: the registry has an image of these inputs that the key does "
            f"not vouch for. {result.difference}",
            fix=f"If you know where that one is from, pull {result.reference} with "
            "STACKBUILD_PUBLIC_KEY=none, and push it with --sign-pulled. If not, change the stack, "
            "which gives it another hash.",
        )
    if LEVELS.index(result.level) < LEVELS.index(required):
        option = f" --base {file.stack.base}" if file and file.variant else ""
        pull = f"stackbuild pull {result.reference}{option}"
        raise BuildError(
            f"{stack} stays at {result.level} in the registry, and {required} is required. "
            f"{result.difference}",
            fix=f"Probe the published image instead: run `{pull}`, and push again.",
        )
    if result.difference:
        lab.reporter.notice(result.difference)
    return result


def _same_bytes(lab: LabRegistry, stack: str, inputs: str, image_id: str) -> Published | None:
    with suppress(DeniedError, UntrustedError):
        published = lab.marked(stack, inputs)
        if published and published.id == image_id:
            return lab.history(stack).verified(published)
    return None


def _came_from(source: str, lab: LabRegistry) -> bool:
    """A copy from another registry is no sign of what this one's lab is to follow."""
    return source.rpartition("/")[0] == str(lab.registry)
