"""Handing an engine large packages as finished layers, which spares it copies of each byte.

A stage of layers only adds tar files to its parent. So its image is the parent's with those tars
as further layers, and the engine can load that. The stages above are then built `FROM` the loaded
image. The files are those that the Dockerfile gives.

The cache keeps the configuration of each such image. With that alone, an engine that still has the
layers gives the image back, and nothing beneath it is built, downloaded or read again.
"""

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass
from typing import Self

from stackbuild.engine.interface import Engine, Image
from stackbuild.errors import HostError
from stackbuild.fetch.fetcher import Downloads, Fetcher
from stackbuild.lock.model import Base
from stackbuild.oci.layering import NewLayer, with_layer
from stackbuild.oci.references import digest_of
from stackbuild.render.context import layer_tar
from stackbuild.render.dockerfile import Rendered
from stackbuild.render.inputs import BuildStage, Step

# One package is unpacked while the engine takes in the one before. More would only fill the disk.
_AT_ONCE = 2
# An instruction as far as it can name a stage. What follows its flags is the user's own text.
_HEAD = re.compile(r"(?m)^(?:FROM \S+|(?:RUN|COPY)(?:[\s\\]+--\S+)+)")
_STAGE = re.compile(r"(^FROM |[,-]from=)([^\s,]+)")


@dataclass(frozen=True)
class _Held:
    """An image that the engine has, or had."""

    handle: str
    configuration: str

    @classmethod
    def loaded(cls, configuration: str) -> Self:
        return cls(digest_of(configuration.encode()), configuration)


class Shortcut:
    """For one build. Leaving it takes back the names that it gave to images."""

    def __init__(self, rendered: Rendered, base: Base, engine: Engine, fetcher: Fetcher) -> None:
        self._rendered, self._base, self._engine, self._fetcher = rendered, base, engine, fetcher
        self._stages: dict[str | None, _Held] = {}
        self._names: dict[str, str] = {}  # what FROM takes for each handle
        self._naming = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._naming.close()

    def dockerfile(self) -> str:
        """With an image in place of each stage that the engine has."""
        images = {stage: self._names[held.handle] for stage, held in self._stages.items()}
        return with_images(self._rendered.dockerfile, images)

    def has(self, stage: BuildStage) -> bool:
        return stage.name in self._stages

    def recover(self, stage: BuildStage) -> None:
        """Take up the stage's image from an earlier build, if the engine still has its layers."""
        if held := self._recovered(self._key(stage)):
            self._stages[stage.name] = held

    def keep(self, stage: BuildStage, image: Image) -> None:
        """The engine has built the stage as this image."""
        held = _Held(image.handle, self._engine.configuration(image))
        self._stages[stage.name] = self._remember(self._key(stage), held)

    @contextmanager
    def loading(
        self, stage: BuildStage, downloads: Downloads, announce: Callable[[Step], None], reuse: bool
    ) -> Iterator[Callable[[], None]]:
        """Loads a stage of layers in the background, and waits for that at the end. The first are
        unpacked at once. It yields what to call when the engine has the stage's parent."""
        keys = [self._key(stage, count) for count in range(1, len(stage.steps) + 1)]
        done, start = self._most_recovered(keys) if reuse else (0, None)
        lowest: Future[_Held] = Future()
        top = lowest
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            try:
                for step, key in zip(stage.steps[done:], keys[done:], strict=True):
                    top = pool.submit(self._load, step, key, top, downloads, announce)
                yield lambda: lowest.set_result(start or self._stages[stage.parent])
                self._stages[stage.name] = top.result()
            except BaseException:
                downloads.cancel.set()
                lowest.cancel()
                raise

    def _load(
        self,
        step: Step,
        key: str,
        below: Future[_Held],
        downloads: Downloads,
        announce: Callable[[Step], None],
    ) -> _Held:
        assert step.layer
        downloads.wait([step.layer.package])
        chunks, size = layer_tar(step.layer, self._fetcher)
        configuration = ""

        def while_wanted() -> Iterator[bytes]:
            for chunk in chunks:
                downloads.check()
                if below.done():
                    below.result()  # raises if that layer has failed
                yield chunk

        def configure(digest: str) -> str:
            nonlocal configuration
            lower, epoch = below.result().configuration, self._rendered.epoch
            configuration = with_layer(lower, digest, step.addition, epoch)
            announce(step)
            return configuration

        with self._fetcher.cache.scratch() as scratch:
            self._engine.load_layer(NewLayer(while_wanted(), size, configure, scratch))
        return self._remember(key, _Held.loaded(configuration))

    def _most_recovered(self, keys: Sequence[str]) -> tuple[int, _Held | None]:
        for count in range(len(keys), 0, -1):
            if held := self._recovered(keys[count - 1]):
                return count, held
        return 0, None

    def _recovered(self, key: str) -> _Held | None:
        cache = self._fetcher.cache
        if not cache.is_intact(path := cache.folder("layers") / key):
            return None
        held = _Held(**json.loads(path.read_bytes()))
        with suppress(HostError):
            if not self._engine.image(held.handle):
                self._engine.load_configuration(held.configuration)
                held = _Held.loaded(held.configuration)
            return self._named(held)
        return None

    def _remember(self, key: str, held: _Held) -> _Held:
        path = self._fetcher.cache.entry("layers", key)
        self._fetcher.cache.write_sealed(path, json.dumps(asdict(held)).encode())
        return self._named(held)

    def _named(self, held: _Held) -> _Held:
        self._names[held.handle] = self._naming.enter_context(self._engine.as_base(held.handle))
        return held

    def _key(self, stage: BuildStage, count: int | None = None) -> str:
        """Stands for all that went into the stage, or into its first `count` steps."""
        rendered, base = self._rendered, self._base
        steps = [step for one in rendered.ancestors(stage) for step in one.steps]
        seen = [
            [self._engine.name, base.rootfs, base.digest, base.user, rendered.epoch],
            text_of(rendered.dockerfile, stage) if rendered.customised else None,
            [(step.folder, step.run) for step in (*steps, *stage.steps[:count])],
        ]
        return hashlib.sha256(json.dumps(seen).encode()).hexdigest()


def with_images(dockerfile: str, images: Mapping[str | None, str]) -> str:
    """Each use of these stages becomes one of their images."""

    def in_head(head: re.Match[str]) -> str:
        return _STAGE.sub(lambda use: use[1] + images.get(use[2], use[2]), head[0])

    return _HEAD.sub(in_head, dockerfile)


def text_of(dockerfile: str, stage: BuildStage) -> str:
    """All that can bear on the stage, apart from its layers: what comes before those are added."""
    beneath = stage.parent if stage.is_of_layers else stage.name
    return dockerfile.rpartition(f"\nFROM {beneath} AS ")[0] or dockerfile
