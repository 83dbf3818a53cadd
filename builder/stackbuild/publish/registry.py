"""The lab's registry: reading what it has published, and bringing an image into an engine."""

import fnmatch
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import islice, takewhile
from typing import Any

from stackbuild.engine.interface import Engine, Image
from stackbuild.errors import NetworkError
from stackbuild.fetch.fetcher import PARALLEL, Fetcher
from stackbuild.fetch.http import NotFoundError
from stackbuild.fetch.registry import DeniedError, Manifest, RegistryApi, Remote
from stackbuild.host.text import as_argument
from stackbuild.host.units import format_size
from stackbuild.image.records import Record, Records
from stackbuild.oci.references import is_path, local_repository, slug, variant_of
from stackbuild.publish import tags
from stackbuild.publish.cosign import Cosign
from stackbuild.publish.history import Event, History, UntrustedError, WithdrawnError
from stackbuild.publish.location import Registry
from stackbuild.publish.published import ForeignImageError, Published
from stackbuild.render import labels

_MOST_IN_CATALOGUE = 1000


@dataclass(frozen=True)
class Revision:
    """One image in a stack's history."""

    image: Published
    tags: tuple[str, ...]  # the moving tags, such as `latest`, that point to it now
    published: datetime | None  # None if it was pushed by a release that kept no history
    by: str | None
    withdrawal: Event | None
    refusal: str | None  # why the public key does not vouch for it
    events: tuple[Event, ...]  # newest first

    def as_json(self) -> dict[str, Any]:
        return self.image.as_json() | {
            "tags": list(self.tags),
            "published": self.published and self.published.isoformat(timespec="milliseconds"),
            "by": self.by,
            "withdrawal": self.withdrawal and self.withdrawal.as_json(),
            "refusal": self.refusal,
            "events": [event.as_json() for event in self.events],
        }


class LabRegistry:
    def __init__(self, fetcher: Fetcher, registry: Registry, *, signing: bool = False) -> None:
        self.registry, self.cosign = registry, Cosign(fetcher, signing=signing)
        self.reporter, self.cache = fetcher.reporter, fetcher.cache
        self._api = RegistryApi(fetcher.http, registry.host, registry.scheme)

    @property
    def plain_http(self) -> bool:
        return self._api.plain_http

    def remote(self, stack: str, *, push: bool = False) -> Remote:
        return Remote(self._api, self.registry.path(slug(stack)), push=push, cache=self.cache)

    def history(self, stack: str, *, push: bool = False) -> History:
        remote = self.remote(stack, push=push)
        try:
            held = remote.tags()
        except DeniedError:
            if not push:
                raise
            held = []  # GHCR denies a repository that is not made yet
        return History(remote, held, self.cosign, self.cache, self.reporter)

    def find(self, stack: str, tag: str) -> Published | None:
        """It raises for an image that is withdrawn, or that the public key does not vouch for."""
        history = self.history(stack)
        image = _tagged(history, tag)
        return self._in_use(history, image) if image else None

    def marked(self, stack: str, tag: str | None) -> Published | None:
        """The image that is meant by a tag, or else by the stack's name, whether or not it may be
        pulled. Where the tag has been moved without the key, the one that it left."""
        history = self.history(stack)
        tag = tag or next(iter(tags.moving(history.held)), "latest")
        events = history.events(["published"], tag) if tags.is_hash(tag) else history.events([tag])
        signed = next(events, None) if history.is_verified else None
        return _tagged(history, signed.digest if signed else tag)

    def latest_of(
        self, stack: str, suits: Callable[[Published], bool], *, quiet: bool = False
    ) -> Published | None:
        """Its `latest`, or else its latest on the first other base that suits."""
        history = self.history(stack)
        image = next(filter(suits, _moving(history)), None)
        return self._in_use(history, image, quiet) if image else None

    def revisions(self, stack: str) -> list[Revision]:
        """Newest first, and then those that have no date."""
        history = self.history(stack)
        moving = {tag: history.remote.manifest(tag).digest for tag in tags.moving(history.held)}

        def revision(inputs: str) -> Revision | None:
            with suppress(ForeignImageError):
                if image := _tagged(history, inputs):
                    return _revision(history, image, moving)
            return None

        with ThreadPoolExecutor(PARALLEL) as pool:
            found = filter(None, pool.map(revision, filter(tags.is_hash, sorted(history.held))))
            return sorted(found, key=lambda one: -one.published.timestamp() if one.published else 0)

    def tags_at(self, image: Published) -> list[str]:
        """The moving tags, such as `latest`, that point to this image now."""
        if tags.moving([image.tag]):
            return [image.tag]
        remote = self.remote(image.stack)
        moving = tags.moving(remote.tags())
        return [tag for tag in moving if remote.manifest(tag).digest == image.digest]

    def latest(self, glob: str = "*") -> list[Published]:
        def readable(stack: str) -> list[Published]:
            images = []
            try:
                history = self.history(stack)
                for image in _moving(history):
                    try:
                        if fnmatch.fnmatchcase(image.stack, glob):
                            images.append(self._in_use(history, image))
                    except (UntrustedError, WithdrawnError) as error:
                        self.reporter.notice(f"Leaving out {image.name}: {error.message}")
            except ForeignImageError:
                pass
            except (DeniedError, NotFoundError) as error:
                self.reporter.notice(f"Leaving out {stack}: {error.message}")
            return images

        with ThreadPoolExecutor(PARALLEL) as pool:
            return [image for images in pool.map(readable, self._names()) for image in images]

    def _in_use(self, history: History, image: Published, quiet: bool = False) -> Published:
        """For a moving tag whose image is withdrawn, the one that it had before."""
        image = history.verified(image)
        if not (withdrawal := history.withdrawal(image.inputs)):
            return image
        message = f"{image.reference} was {withdrawal}"
        for inputs in history.before(image) if tags.moving([image.tag]) else ():
            with suppress(UntrustedError, ForeignImageError):
                earlier = None if history.withdrawal(inputs) else _tagged(history, inputs)
                if earlier and earlier.framework == image.framework:  # or it is another project's
                    earlier = history.verified(earlier)
                    if not quiet:
                        self.reporter.notice(f"{message}\n  Taking {inputs}, from before it.")
                    return replace(earlier, tag=image.tag)
        see = f"`stackbuild list --history {as_argument(image.stack)}`"
        raise WithdrawnError(message, fix=f"For its other images, see {see}.")

    def _names(self) -> list[str]:
        """The catalogue adds what another tool has copied in. GHCR and Docker Hub have none."""
        names: set[str] = set()
        refusal = None
        try:
            names.update(self.remote(tags.INDEX).tags())
        except DeniedError as error:
            refusal = error
        with suppress(NetworkError):
            catalogue = list(islice(self._catalogue(), _MOST_IN_CATALOGUE + 1))
            names.update(catalogue[:_MOST_IN_CATALOGUE])
            if len(catalogue) > _MOST_IN_CATALOGUE:
                self.reporter.notice(
                    f"Only the first {_MOST_IN_CATALOGUE} names of the registry's catalogue were "
                    "read, so an image that another tool copied in may be missing."
                )
        if refusal and not names:
            raise refusal
        if not names and self._api.absence:  # such as a project that was never made
            self.reporter.notice(f"{self.registry} answers: {self._api.absence}")
        return sorted(name for name in names - {tags.INDEX} if is_path(name) and "/" not in name)

    def _catalogue(self) -> Iterator[str]:
        start = self.registry.path("")
        listed = self._api.pages(f"_catalog?last={start}", "registry:catalog:*", "repositories")
        # It is sorted, but a registry may start from its beginning whatever it is asked.
        reached = takewhile(lambda name: name.split("/") < f"{start}~".split("/"), listed)
        scanned = islice(reached, 10 * _MOST_IN_CATALOGUE)
        return (name.removeprefix(start) for name in scanned if name.startswith(start))


def _tagged(history: History, tag: str) -> Published | None:
    with suppress(NotFoundError):
        return describe(history.remote, tag, history.remote.manifest(tag), history.held)
    return None


def _moving(history: History) -> Iterator[Published]:
    for tag in tags.moving(history.held):
        yield describe(history.remote, tag, history.remote.manifest(tag), history.held)


def _revision(history: History, image: Published, moving: Mapping[str, str]) -> Revision:
    refusal = None
    try:
        image = history.verified(image)
    except UntrustedError as error:
        # Listed under its tag, since its label may name the inputs of another row.
        image = replace(history.attested(image), reference=f"{image.repository}:{image.tag}")
        image, refusal = replace(image, verified=False), error.message.partition("refused: ")[2]
    events = tuple(history.events(inputs=image.inputs))
    first = next((one for one in reversed(events) if one.action == "published"), None)
    return Revision(
        image,
        tuple(tag for tag, digest in moving.items() if digest == image.digest),
        first.time if first else None,
        first.by if first else None,
        history.withdrawal(image.inputs),
        refusal,
        events,
    )


def describe(remote: Remote, tag: str, manifest: Manifest, held: Sequence[str]) -> Published:
    match manifest.document:
        case {"config": {"digest": str(digest)}}:
            config = remote.configuration(digest)
        case _:
            config = {}
    return Published.read(remote.name, tag, manifest.digest, manifest.document, config, held)


def download(lab: LabRegistry, published: Published, engine: Engine, records: Records) -> Image:
    """By digest, so that it is the very image that was judged. It gets no tag."""
    image = engine.image(f"{local_repository(published.stack)}:{published.inputs}")
    record = records.get(published.inputs, image.handle) if image else None
    if not (image and record and record.id == published.id):
        lab.reporter.step(f"Pulling {published.reference} ({format_size(published.size)})")
        name = f"{published.repository}@{published.digest}"
        image = engine.pull(name, plain_http=lab.plain_http)
        if not _is_published_image(image, published):
            raise NetworkError(f"{engine.name} pulled another image than {name}")
        record = records.get(published.inputs, image.handle)
    record = record or Record(image.handle, published.id)
    records.put(published.inputs, replace(record, source=published.reference))
    return image


def download_if_published(
    lab: LabRegistry, stack: str, inputs: str, engine: Engine, records: Records
) -> Image | None:
    """A registry that is down, or that refuses, costs only the time of a build."""
    try:
        published = lab.find(stack, inputs)
        if published and published.inputs == inputs:
            return download(lab, published, engine, records)
    except (NetworkError, ForeignImageError, UntrustedError, WithdrawnError) as error:
        lab.reporter.notice(f"Building {stack} here: {error.message}")
    return None


def _is_published_image(image: Image, published: Published) -> bool:
    """An engine that flattens an image has no layers to compare."""
    same_labels = published.labels.items() <= image.labels.items()
    return same_labels and image.layers in ((), published.layers)


def follow_latest(
    lab: LabRegistry, chosen: Published, base: str | None, image: Image, engine: Engine
) -> None:
    """Move the local `latest`, or its like for another base, only to what the lab follows."""
    # `run STACK`, with the same --base as here, goes by this tag.
    own = variant_of(base) if base else "latest"
    current = lab.tags_at(chosen)
    if chosen.tag in current or (base and current):
        current.append(own)
    for tag in dict.fromkeys([*current, own]):
        name = f"{local_repository(chosen.stack)}:{tag}"
        before = engine.image(name)
        if not before:
            engine.tag(image, name)
        elif before.handle != image.handle:
            origin = before.labels.get(labels.INPUTS, before.handle)
            if origin == chosen.inputs:  # the published bytes replace a build of the same inputs
                engine.tag(image, name)
            elif tag in current:
                engine.tag(image, name)
                lab.reporter.notice(f"Moved {name} from {origin} to {chosen.inputs}.")
            else:
                pinned = as_argument(f"{chosen.stack}:{chosen.inputs}")
                lab.reporter.notice(
                    f"{name} stays at {origin}, since this is not the registry's latest image. "
                    f"Run this one with `stackbuild run {pinned}`."
                )
