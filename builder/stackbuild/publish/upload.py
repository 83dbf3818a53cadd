"""Adding an image to a registry, in an order that is sound at every point where it may stop:
the stack's index entry, the layers under a claim, the hash tag if it is free, and `latest`.

A registry can't write a tag only if it is free, and a request may arrive late. So the tag is safe
only if every pusher that writes it writes the same image. They agree through tags that each only
adds, and no step depends on how long another takes.
"""

import gzip
import json
import random
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any, Literal

from stackbuild.engine.interface import Engine, Image
from stackbuild.errors import NetworkError
from stackbuild.fetch.http import NotFoundError
from stackbuild.fetch.registry import DeniedError, Manifest, Remote
from stackbuild.image.records import LEVELS, Level
from stackbuild.oci.references import digest_of, slug
from stackbuild.publish import tags
from stackbuild.publish.latest import Candidate, Latest
from stackbuild.publish.published import Published
from stackbuild.publish.registry import LabRegistry, describe
from stackbuild.render import labels

_OCI = "application/vnd.oci.image"

Status = Literal["pushed", "raised", "present", "kept"]

RIVAL_SECONDS = 5.0
_MOST_ROUNDS = 20


@dataclass(frozen=True)
class PushResult:
    """All but `status`, `difference` and `moved` is of the image that the registry now holds."""

    stack: str
    reference: str
    digest: str
    id: str
    level: Level
    # It is new; only its level is; it was there; or another image of the same inputs was.
    status: Status
    difference: str | None = None
    moved: bool = False  # this push took `latest`, or its like for another base, to it
    signed: bool = False  # with a key that this machine trusts

    def as_json(self) -> dict[str, Any]:
        return dict(vars(self))


@dataclass(frozen=True)
class Submission:
    stack: str
    image: Image
    id: str
    level: Level
    required: Level
    latest: str = "latest"  # or its like for another base
    # When it is to be the latest: in any case; unless the push only raises its level; if the
    # stack has no latest at all. Where it is to be and may not, the push is refused.
    leads: Literal["always", "unless-raised", "if-first"] = "unless-raised"
    rollback: bool = False
    force: bool = False
    arguments: str | None = None  # how `push` would name it, if not by its stack
    probes: Sequence[Mapping[str, Any]] = ()  # those that it has passed here
    sbom: Mapping[str, Any] | None = None

    @property
    def claim(self) -> tags.Claim:
        return tags.Claim.of(self.image.labels[labels.INPUTS], self.id, self.level)

    @property
    def candidate(self) -> Candidate:
        said = labels.described(self.image.labels)
        known = (self.claim.inputs, said["framework"] or "", said["version"] or "")
        return Candidate(self.stack, *known, self.arguments or self.stack, self.latest)


def upload(lab: LabRegistry, engine: Engine, submission: Submission) -> PushResult:
    remote, claim = lab.remote(submission.stack, push=True), submission.claim
    remote.check_writable()
    latest = Latest(lab, submission.candidate)
    history = latest.history
    held = history.held
    if leads := _leads(submission, latest, held):
        latest.intend()
    _enter_in_index(lab, submission.stack)
    try:
        manifest = _held(remote, claim.inputs)
    except DeniedError:  # GHCR's word for a repository that has yet to be made
        manifest = None
    manifest = manifest and history.mended(claim.inputs, manifest)
    status: Status = "present"
    if not manifest:
        # A rival that has its claim already is the first, so these layers would serve nobody.
        if not rivals_of(remote, held, claim):
            lab.reporter.step(f"Pushing {remote.name}:{claim.inputs}")
            engine.push(submission.image, f"{remote.name}:{claim}", plain_http=lab.plain_http)
        manifest, status = _take_hash_tag(remote, submission), "pushed"
    held = remote.tags()
    published, difference = history.attested(describe(remote, claim.inputs, manifest, held)), None
    is_higher = LEVELS.index(submission.level) > LEVELS.index(published.level)
    if published.id != submission.id:  # and so it is not signed: it could be anyone's
        status, difference = "kept", _difference(published, submission)
    elif is_higher or status == "pushed":
        if str(claim) not in held:
            remote.put_manifest(str(claim), manifest)
        status = "pushed" if status == "pushed" else "raised"
        published = replace(published, level=submission.level)
        history.add_publication(published, manifest, submission.probes, submission.sbom)
        published = history.attested(published)
    moved = False
    if leads and LEVELS.index(published.level) >= LEVELS.index(submission.required):
        moved = latest.move(published, manifest)
    else:
        latest.stay(published, manifest)
    known = (published.reference, published.digest, published.id, published.level)
    return PushResult(submission.stack, *known, status, difference, moved, published.verified)


def _leads(submission: Submission, latest: Latest, held: list[str]) -> bool:
    """Whether this push is to move `latest`. It raises if it is to, and may not."""
    if submission.leads == "if-first":
        return not tags.moving(held)
    if not (objection := latest.objection(rollback=submission.rollback, force=submission.force)):
        return True
    level = tags.level_of(held, submission.claim.inputs, submission.id)
    raises = level != "built" and LEVELS.index(submission.level) > LEVELS.index(level)
    if raises and submission.leads == "unless-raised":
        return False
    raise objection


def _take_hash_tag(remote: Remote, submission: Submission) -> Manifest:
    inputs = submission.claim.inputs
    manifest = agreed_image(remote, submission.claim)
    if held := _held(remote, inputs):
        return held
    try:
        remote.put_manifest(inputs, manifest)
    except NetworkError:
        if not _held(remote, inputs):  # where tags are immutable, the second writer is refused
            raise
    return remote.manifest(inputs)


def _held(remote: Remote, tag: str) -> Manifest | None:
    try:
        return remote.manifest(tag)
    except NotFoundError:
        return None


def _difference(published: Published, submission: Submission) -> str:
    pairs = list(zip_longest(published.layers, submission.image.layers))
    unlike = [str(number) for number, (one, other) in enumerate(pairs, 1) if one != other]
    what = (
        f"of {len(pairs)} layers, these differ: {', '.join(unlike)}"
        if unlike
        else "the layers are the same, and the configuration differs"
    )
    return (
        f"{published.reference} was kept. Its id is {tags.short(published.id)}, and this build of "
        f"the same inputs has {tags.short(submission.id)}; {what}."
    )


def _enter_in_index(lab: LabRegistry, stack: str) -> None:
    """The tag is all that counts. It points to an empty image, which any registry accepts."""
    index = lab.remote(tags.INDEX, push=True)
    try:
        if slug(stack) in index.tags():
            return
    except DeniedError:
        pass
    layer = bytes(1024)
    config = {
        "architecture": "amd64",
        "os": "linux",
        "config": {"Labels": {f"{labels.PREFIX}index.format": "1"}},
        "rootfs": {"type": "layers", "diff_ids": [digest_of(layer)]},
    }

    def put(kind: str, content: bytes) -> dict[str, Any]:
        index.put_blob(content)
        return {"mediaType": f"{_OCI}.{kind}", "digest": digest_of(content), "size": len(content)}

    media_type = f"{_OCI}.manifest.v1+json"
    try:
        document = {
            "schemaVersion": 2,
            "mediaType": media_type,
            "config": put("config.v1+json", json.dumps(config).encode()),
            "layers": [put("layer.v1.tar+gzip", gzip.compress(layer, mtime=0))],
        }
        manifest = Manifest(media_type, json.dumps(document).encode(), document)
        index.put_manifest(slug(stack), manifest)
    except (DeniedError, NotFoundError) as error:  # rights may be given by repository
        notice = f"`list --registry` may not show {stack}: {error.message}"
        lab.reporter.notice(f"{notice}. {error.fix}" if error.fix else notice)


def agreed_image(remote: Remote, own: tags.Claim) -> Manifest:
    """Call it once there is a claim for these inputs, be it `own` or a rival's.

    A pusher lists the claims after making its own, so of two at least one sees the other. One that
    sees none goes ahead. One that sees a rival must assume that the rival has gone ahead, and so
    proposes the rival's image. Both may do that, which the votes settle.
    """
    held = remote.tags()
    rivals = rivals_of(remote, held, own)
    if not rivals:
        if not _is_intact(remote, own):
            message = f"the image changed on its way to {remote.name}, so it was not tagged"
            raise NetworkError(message)
        return remote.manifest(str(own))
    if len(rivals) > 1:  # any of them may have gone ahead, so give the others time to show that
        held = _await_sign(remote, own.inputs, held)
    if own.inputs in held:
        return remote.manifest(own.inputs)
    choice = min(rivals)
    for number in range(1, _MOST_ROUNDS):
        began = time.monotonic()
        if not (cast := tags.votes(held, own.inputs, number)):
            vote = tags.vote(own.inputs, choice, number)
            remote.put_manifest(vote, _claimed(remote, held, own.inputs, choice))
        choice = min(cast, default=choice)
        held = remote.tags()
        if len(tags.votes(held, own.inputs, number)) > 1:
            # Pushers that keep in step split every vote. A random pause lets one get ahead.
            time.sleep(random.uniform(0, 4) * (time.monotonic() - began))
            held = remote.tags()
        # Whoever votes otherwise in the last round from now on will find this round's vote.
        if number > 1 and tags.votes(held, own.inputs, number - 1) == {choice}:
            return _claimed(remote, held, own.inputs, choice)
    raise NetworkError(
        f"the pushers of {remote.name}:{own.inputs} did not agree on one image", fix="Push again."
    )


def rivals_of(remote: Remote, held: list[str], own: tags.Claim) -> set[str]:
    """The short ids of the other images that have a claim for the same inputs."""
    others = (claim for claim in tags.claims(held, own.inputs) if claim.short_id != own.short_id)
    return {claim.short_id for claim in others if _is_intact(remote, claim)}


def _is_intact(remote: Remote, claim: tags.Claim) -> bool:
    match remote.manifest(str(claim)).document:
        case {"config": {"digest": str(digest)}}:
            return tags.short(digest) == claim.short_id
    return False


def _await_sign(remote: Remote, inputs: str, held: list[str]) -> list[str]:
    deadline = time.monotonic() + RIVAL_SECONDS
    while time.monotonic() < deadline and not (inputs in held or tags.votes(held, inputs, 1)):
        time.sleep(RIVAL_SECONDS / 10)
        held = remote.tags()
    return held


def _claimed(remote: Remote, held: list[str], inputs: str, short_id: str) -> Manifest:
    for claim in tags.claims(held, inputs):
        if claim.short_id == short_id:
            return remote.manifest(str(claim))
    message = f"{remote.name} has a vote for the image {short_id} of {inputs}, but not that image"
    raise NetworkError(message, fix=f"Delete the tags {inputs}-{short_id}-vote*, and push again.")
