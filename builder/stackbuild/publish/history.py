"""What has happened to a stack in the registry, and how much of it to believe.

Each event is an in-toto statement, signed if there is a key, under a tag of its own. Tags are only
added. With a public key, only signed events count, and the other tags are held against them: a
signature alone would still be good after its image was moved to another name.
"""

import base64
import getpass
import hashlib
import json
import os
import socket
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

from pydantic import TypeAdapter

from stackbuild.errors import NetworkError, StackbuildError
from stackbuild.fetch.http import NotFoundError
from stackbuild.fetch.registry import Manifest, Remote
from stackbuild.host.cache import Cache
from stackbuild.host.files import recall, remember
from stackbuild.image.records import LEVELS, Level, Records
from stackbuild.oci.references import DIGEST
from stackbuild.progress import Reporter
from stackbuild.publish import tags
from stackbuild.publish.cosign import BUNDLE, STATEMENT, Cosign
from stackbuild.publish.published import Published

PROBE, HISTORY = "urn:stackbuild:probe:1", "urn:stackbuild:history:1"
_SIGNATURE, _SBOM = "https://sigstore.dev/cosign/sign/v1", "https://cyclonedx.org/bom"
_EPOCH, _TICK = datetime(1970, 1, 1, tzinfo=UTC), timedelta(milliseconds=1)
_LARGEST = 1 << 22

Action = Literal["published", "moved", "withdrawn", "restored"]


class UntrustedError(StackbuildError):
    """A public key is set, and it does not vouch for the image under that name."""

    exit_code = 1


class WithdrawnError(StackbuildError):
    """The image has been taken out of use."""

    exit_code = 1


@dataclass(frozen=True)
class Event:
    """Something that was done to a published image."""

    action: Action
    inputs: str
    digest: str
    time: datetime
    by: str  # as the machine that did it says
    level: Level | None = None  # at which it was published
    tag: str | None = None  # that was moved to it
    previous: str | None = None  # the inputs that the tag left
    reason: str | None = None  # for which it was withdrawn

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {"time": self.time.isoformat(timespec="milliseconds")}

    def __str__(self) -> str:
        fuller = {"moved": f"made {self.tag}", "published": f"published as {self.level}"}
        what = fuller.get(self.action, self.action)
        reason = f": {self.reason}" if self.reason else ""
        return f"{what} on {self.time:%Y-%m-%d %H:%M} UTC by {self.by}{reason}"


_EVENT = TypeAdapter(Event)


class History:
    def __init__(
        self, remote: Remote, held: list[str], cosign: Cosign, cache: Cache, reporter: Reporter
    ) -> None:
        """`held` are all the tags that the repository has."""
        self.remote, self.held = remote, held
        self.is_verified, self.signs = bool(cosign.trusted), cosign.signs
        self._cosign, self._cache, self._reporter = cosign, cache, reporter
        self._read: dict[tags.EventTag, Event | None] = {}
        # What has been verified here stays known, even if the registry loses it.
        self._kept = {
            key: cache.folder("history") / _sha256(f"{remote.name} {key}") for key in cosign.trusted
        }
        known = [path.name for folder in self._kept.values() for path in folder.glob("*")]
        self._tags = tags.events([*self.held, *known])

    def events(self, kinds: Collection[str] = (), inputs: str | None = None) -> Iterator[Event]:
        """Those to believe, newest first. A kind is an action, or the tag that was moved."""
        for tag in self._tags:
            is_wanted = (not kinds or tag.kind in kinds) and inputs in (None, tag.inputs)
            if is_wanted and (event := self._event(tag)):
                yield event

    def last_move(self, tag: str) -> Event | None:
        return next(self.events([tag]), None)

    def withdrawal(self, inputs: str) -> Event | None:
        """Those of other inputs are read too, so that they are kept, and `run` can tell of them."""
        last = {e.inputs: e for e in reversed(list(self.events(["withdrawn", "restored"])))}
        standing = {one: event for one, event in last.items() if event.action == "withdrawn"}
        for one in last:
            message = f"{self.remote.name}:{one} was {standing[one]}" if one in standing else ""
            Records(self._cache.home).note_withdrawal(one, message)
        return standing.get(inputs)

    def before(self, image: Published) -> list[str]:
        """The inputs that its moving tag had earlier, newest first, but for those that a rollback
        has left behind."""
        moves = reversed(list(self.events([image.tag])))
        visited = [inputs for move in moves for inputs in (move.previous, move.inputs) if inputs]
        line: list[str] = []
        for inputs in (*visited, image.inputs):
            line = line[: line.index(inputs) + 1] if inputs in line else [*line, inputs]
        return line[-2::-1]

    def attested(self, image: Published) -> Published:
        """With a public key, its level is the one that was signed, and not that of its tags."""
        if not self.is_verified:
            return image
        published = self.events(["published"], image.inputs)
        levels = [e.level for e in published if e.level and e.digest == image.digest]
        level: Level = max(levels, key=LEVELS.index, default="built")
        return replace(image, level=level, verified=bool(levels))

    def verified(self, image: Published) -> Published:
        """The same, but it raises unless the key vouches for the image under that very tag."""
        if not self.is_verified:
            return image
        claimed, image = image.level, self.attested(image)
        if image.tag != image.inputs and not DIGEST.fullmatch(image.tag):
            self._check_tag(image)
        if not image.verified:
            raise self._unsigned(image)
        if LEVELS.index(claimed) > LEVELS.index(image.level):
            self._reporter.notice(
                f"{image.reference} is taken as {image.level}, which is the level that was signed. "
                f"A tag claims {claimed}."
            )
        if not self.withdrawal(image.inputs):
            own = (t for t in self._tags if (t.inputs, t.kind) == (image.inputs, "withdrawn"))
            if not all(map(self._event, own)):
                notice = f"Ignoring a withdrawal of {image.reference} that the key did not sign."
                self._reporter.notice(notice)
        return image

    def is_signed(self, inputs: str) -> bool:
        """With any key, be it one that is not trusted."""
        own = (tag for tag in self._tags if (tag.inputs, tag.kind) == (inputs, "published"))
        return any(self._download(tag)[1] for tag in own)

    def is_move_signed(self, moving: str) -> bool:
        """The same of that tag's last move."""
        last = next((tag for tag in self._tags if tag.kind == moving), None)
        return bool(last and self._download(last)[1])

    def mended(self, inputs: str, manifest: Manifest) -> Manifest:
        """What the hash tag points to, once it is back at the image that was signed for it."""
        signed = [e.digest for e in self.events(["published"], inputs)] if self.signs else []
        if signed and manifest.digest not in signed:
            with suppress(NotFoundError):  # then it was deleted, to make way for this one
                manifest = self.remote.manifest(signed[0])
                self.remote.put_manifest(inputs, manifest)
                self._reporter.notice(f"Put {self.remote.name}:{inputs} back at its signed image.")
        return manifest

    def add_publication(
        self,
        image: Published,
        manifest: Manifest,
        probes: Sequence[Mapping[str, Any]],
        sbom: Mapping[str, Any] | None,
    ) -> None:
        """With a key this signs the image. The event comes last, as it says that all is there."""
        event = self._new("published", image, level=image.level)
        statement = self._statement(PROBE, image.digest, self._predicate(event, probes=probes))
        if not self.signs:
            with self.if_possible():
                self._put(event, self._store(statement))
            return
        statements = [statement]
        if not image.verified:
            statements.insert(0, self._statement(_SIGNATURE, image.digest, {}))
        if sbom:
            statements.insert(-1, self._statement(_SBOM, image.digest, sbom))
        stored = [self._store(each, manifest) for each in statements]
        self.remote.attach(manifest, stored)
        self._put(event, stored[-1])

    def add(self, action: Action, image: Published, **details: str | None) -> Event:
        """Its subject is the image's name. `cosign verify` takes any signed statement about a
        digest for a signature of it, and would so accept an image for having been withdrawn."""
        event = self._new(action, image, **details)
        subject = "sha256:" + _sha256(f"{self.remote.path}:{image.inputs}")
        self._put(event, self._store(self._statement(HISTORY, subject, self._predicate(event))))
        return event

    @contextmanager
    def if_possible(self) -> Iterator[None]:
        """Some registries take nothing but images. A push that is not signed does without."""
        try:
            yield
        except NetworkError as error:
            if self.signs:
                raise
            self._reporter.notice(f"`list --history` will lack this push: {error.message}")

    def _check_tag(self, image: Published) -> None:
        name = f"{self.remote.name}:{image.tag}"
        fix = "Nothing was downloaded. Tell whoever keeps the registry."
        if not tags.moving([image.tag]):
            message = f"{name} was refused: it is the image of {image.inputs} under another tag"
            raise UntrustedError(message, fix=fix)
        move = self.last_move(image.tag)
        if move and move.digest != image.digest:
            raise UntrustedError(
                f"{name} was refused: the tag has been moved without the key, from {move.inputs} "
                f"to {image.inputs} ({tags.short(image.digest)})",
                fix=f"{fix} The last signed one is `{image.stack}:{move.inputs}`.",
            )
        if not move and image.verified:
            message = f"{name} was refused: the image is signed, but not as the {image.tag}"
            raise UntrustedError(message, fix=fix)

    def _unsigned(self, image: Published) -> UntrustedError:
        cause = "it is not signed"
        if next(self.events(["published"], image.inputs), None):
            cause = "the key signed another image for these inputs, so the tag has been moved"
        elif self.is_signed(image.inputs):
            cause = "it is signed with another key, or for another repository"
        return UntrustedError(
            f"{image.reference} was refused: {cause}",
            fix="Nothing was downloaded. Ask whoever has the lab's signing key to push it.",
        )

    def _new(self, action: Action, image: Published, **details: Any) -> Event:
        now = _EPOCH + (datetime.now(UTC) - _EPOCH) // _TICK * _TICK
        if last := next(self.events(), None):  # whose machine's clock may be ahead of this one's
            now = max(now, last.time + _TICK)
        return Event(action, image.inputs, image.digest, now, _author(), **details)

    def _predicate(self, event: Event, **more: object) -> dict[str, Any]:
        said = {key: value for key, value in event.as_json().items() if value}
        return said | {"repository": self.remote.path} | more

    def _statement(self, kind: str, digest: str, predicate: Mapping[str, Any]) -> dict[str, Any]:
        subject = {"name": self.remote.name, "digest": {"sha256": digest.removeprefix("sha256:")}}
        return {
            "_type": "https://in-toto.io/Statement/v1",
            "subject": [subject],
            "predicateType": kind,
            "predicate": predicate,
        }

    def _store(self, statement: Mapping[str, Any], subject: Manifest | None = None) -> Manifest:
        if not self.signs:
            return self.remote.artifact(STATEMENT, json.dumps(statement).encode())
        annotations = {
            "dev.sigstore.bundle.content": "dsse-envelope",
            "dev.sigstore.bundle.predicateType": statement["predicateType"],
        }
        return self.remote.artifact(BUNDLE, self._cosign.sign(statement), subject, annotations)

    def _put(self, event: Event, artifact: Manifest) -> None:
        tag = _tag_of(event, artifact.digest)
        self.remote.put_manifest(str(tag), artifact)
        self._tags.insert(0, tag)
        self._read[tag] = event

    def _event(self, tag: tags.EventTag) -> Event | None:
        if tag not in self._read:
            self._read[tag] = self._believed(tag)
        return self._read[tag]

    def _believed(self, tag: tags.EventTag) -> Event | None:
        for folder in self._kept.values():
            if statement := recall(folder / str(tag)):
                return self._parse(statement, tag)
        statement, signature = self._download(tag)
        event = self._parse(statement, tag)
        if not (event and self.is_verified):
            return event
        for key, folder in self._kept.items():
            if signature and self._cosign.verifies(key, statement, signature):
                remember(self._cache.entry("history", folder.name) / str(tag), statement)
                return event
        return None

    def _download(self, tag: tags.EventTag) -> tuple[bytes, str | None]:
        """Its statement and signature, by the digest in the tag's name: moving the tag drops
        nothing. Junk has neither, but a registry that fails to answer is an error."""
        with suppress(NotFoundError, LookupError, TypeError, ValueError, RecursionError):
            (layer,) = self.remote.stored_manifest(tag.digest).document["layers"]
            if DIGEST.fullmatch(layer["digest"]) and layer["size"] <= _LARGEST:
                content = self.remote.blob(layer["digest"])
                if layer["mediaType"] != BUNDLE:
                    return content, None
                envelope = json.loads(content)["dsseEnvelope"]
                return base64.b64decode(envelope["payload"]), str(envelope["signatures"][0]["sig"])
        return b"", None

    def _parse(self, statement: bytes, tag: tags.EventTag) -> Event | None:
        """None unless it is of this repository, and is what its tag says. Else an old event could
        be passed off as a new one, or as another stack's."""
        with suppress(LookupError, TypeError, ValueError, RecursionError, OverflowError):
            document = json.loads(statement)
            event = _EVENT.validate_python(document["predicate"])
            texts = (event.by, event.reason, event.previous, event.digest)  # they go to a terminal
            if (
                document["predicateType"] in (PROBE, HISTORY)
                and (
                    document["predicate"]["repository"] == self.remote.path or not self.is_verified
                )
                and _tag_of(event, tag.digest) == tag
                and "".join(filter(None, texts)).isprintable()
                and tags.is_hash(event.previous or event.inputs)
            ):
                return replace(event, time=event.time.astimezone(UTC))
        return None


def _tag_of(event: Event, digest: str) -> tags.EventTag:
    kind = event.tag if event.action == "moved" and event.tag else event.action
    return tags.EventTag((event.time - _EPOCH) // _TICK, event.inputs, kind, digest)


def _author() -> str:
    if actor := os.environ.get("GITHUB_ACTOR"):  # a hosted runner's own names say nothing
        name = f"{actor} on GitHub Actions"
    else:
        try:
            name = f"{getpass.getuser()}@{socket.gethostname()}"
        except (KeyError, OSError):  # a container's user may have no name
            name = socket.gethostname()
    return "".join(filter(str.isprintable, name))


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
