"""The tag that the lab follows: `latest`, or its like for another base.

It moves neither back nor to another project's stack, unless the user asks.
"""

import hashlib
from contextlib import suppress
from dataclasses import dataclass

from stackbuild.errors import BuildError, NetworkError
from stackbuild.facts.versions import at_least
from stackbuild.fetch.http import NotFoundError
from stackbuild.fetch.registry import DeniedError, Manifest
from stackbuild.host.files import write_atomically
from stackbuild.publish import tags
from stackbuild.publish.history import Event
from stackbuild.publish.published import ForeignImageError, Published
from stackbuild.publish.registry import LabRegistry, describe


@dataclass(frozen=True)
class Candidate:
    """An image that is to become the latest, as far as it is known before it is built."""

    stack: str
    inputs: str
    framework: str
    version: str
    arguments: str  # how `push` would name it
    tag: str = "latest"
    is_built: bool = True


class Latest:
    """In the registry, a push that was killed before its last step looks like one that a newer
    push has followed. So a pusher first notes on its own disk where the tag is."""

    def __init__(self, lab: LabRegistry, candidate: Candidate) -> None:
        self.history = lab.history(candidate.stack, push=True)
        self._reporter, self._remote = lab.reporter, self.history.remote
        self._candidate, self._name = candidate, f"{self._remote.name}:{candidate.tag}"
        key = hashlib.sha256(f"{self._name}:{candidate.inputs}".encode()).hexdigest()
        self._note = lab.cache.entry("pushes", key)

    def objection(self, *, rollback: bool = False, force: bool = False) -> BuildError | None:
        """Why the tag should not move to the candidate."""
        candidate, held = self._candidate, self.history.held
        # A stack's first image on another base joins those that are there.
        tag = candidate.tag if candidate.tag in held else next(iter(tags.moving(held)), None)
        if not tag or not (manifest := self._manifest(tag)):
            return None
        signed = self.history.last_move(tag) if self.history.is_verified else None
        if signed and signed.digest != manifest.digest:
            return None if force or signed.inputs == candidate.inputs else self._strayed(signed)
        current = self._described(manifest)
        # Images hold no name of a project. But a stack's revisions share a framework.
        if not current or current.framework != candidate.framework:
            return None if force else self._taken(tag, current)
        if tag != candidate.tag or current.inputs == candidate.inputs or rollback or self._is_due():
            return None
        if candidate.inputs in held:
            return self._backwards(
                f"its inputs {candidate.inputs} were published before, and {self._name} is now "
                f"at {current.inputs}"
            )
        if not (force or at_least(candidate.version, current.version)):
            return self._backwards(
                f"it has {candidate.framework} {candidate.version}, and {self._name} has "
                f"{current.version}, so it is an older stack or another project's"
            )
        return None

    def intend(self) -> None:
        write_atomically(self._note, self._place())

    def move(self, image: Published, manifest: Manifest) -> bool:
        """After `intend`. Returns whether it moved, and False if it was there."""
        inputs, before = self._candidate.inputs, self._manifest(self._candidate.tag)
        if before and before.digest == manifest.digest:
            if self.history.signs:
                self._record(image, None)
            self._note.unlink(missing_ok=True)
            return False
        origin = self._inputs_of(before) if before else None
        if origin not in (None, inputs) and not self._is_due():
            self._note.unlink(missing_ok=True)
            raise BuildError(
                f"{inputs} is published, but meanwhile another push took {self._name} to "
                f"{origin}, and it stays there",
                fix=f"If the lab is to follow your image, run {self._command('--rollback')}.",
            )
        self._record(image, origin)
        try:
            self._remote.put_manifest(self._candidate.tag, manifest)
        except NetworkError as error:
            message = f"{inputs} is published, but {self._name} was not moved: {error.message}"
            fix = "If the registry makes tags immutable, exempt this one. Then push again."
            raise type(error)(message, fix=error.fix or fix) from None
        self._note.unlink(missing_ok=True)
        source = f" from {origin}" if origin else ""
        self._reporter.notice(f"Moved {self._name}{source} to {inputs}.")
        return True

    def stay(self, image: Published, manifest: Manifest) -> None:
        before = self._manifest(self._candidate.tag)
        if before and before.digest != manifest.digest:
            self._reporter.notice(f"{self._name} stays at {self._inputs_of(before)}.")
        elif before and image.verified and not self.history.last_move(self._candidate.tag):
            self._record(image, None)  # it was the latest before the lab had a key
        self._note.unlink(missing_ok=True)

    def _record(self, image: Published, origin: str | None) -> None:
        """Before the tag moves, so that the same push finishes one that was killed in between."""
        last = self.history.last_move(self._candidate.tag)
        if last and self.history.is_verified:  # and not wherever a stranger has put the tag
            origin = last.inputs
        if not (last and last.digest == image.digest and origin in (None, image.inputs)):
            previous = origin if origin and tags.is_hash(origin) else None
            with self.history.if_possible():
                self.history.add("moved", image, tag=self._candidate.tag, previous=previous)

    def _strayed(self, signed: Event) -> BuildError:
        return BuildError(
            f"{self._candidate.stack} was not pushed: {self._remote.name}:{signed.tag} has been "
            f"moved without the key since {signed.inputs} was {signed}",
            fix=f"Find out who did. To move it to your image, run {self._command('--force')}.",
        )

    def _taken(self, tag: str, current: Published | None) -> BuildError:
        candidate = self._candidate
        holder = "an image that stackbuild did not build"
        if current:
            holder = f"{current.framework} {current.version}"
        return BuildError(
            f"{candidate.stack} was not pushed: it has {candidate.framework} {candidate.version}, "
            f"and {self._remote.name}:{tag} is {holder}, which may be another project's",
            fix="Give your stack another name, or the registry another prefix. "
            f"To take the name over, run {self._command('--force')}.",
        )

    def _backwards(self, reason: str) -> BuildError:
        return BuildError(
            f"{self._candidate.stack} was not pushed: {reason}",
            fix="Bring your checkout up to date. Or, to take the lab back to this image, run "
            f"{self._command('--rollback')}.",
        )

    def _command(self, option: str) -> str:
        arguments = self._candidate.arguments
        push = f"`stackbuild push {arguments} {option}`"
        return push if self._candidate.is_built else f"`stackbuild build {arguments}` and {push}"

    def _is_due(self) -> bool:
        """A push here meant to move it, and nobody has moved it since."""
        return self._note.is_file() and self._note.read_bytes() == self._place()

    def _place(self) -> bytes:
        manifest = self._manifest(self._candidate.tag)
        return manifest.digest.encode() if manifest else b""

    def _manifest(self, tag: str) -> Manifest | None:
        with suppress(NotFoundError, DeniedError):
            return self._remote.manifest(tag)
        return None

    def _described(self, manifest: Manifest) -> Published | None:
        with suppress(ForeignImageError, NotFoundError):
            return describe(self._remote, self._candidate.tag, manifest, ())
        return None

    def _inputs_of(self, manifest: Manifest) -> str:
        described = self._described(manifest)
        return described.inputs if described else manifest.digest
