"""An image in a registry, as its manifest and configuration describe it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from stackbuild.errors import InputError
from stackbuild.facts.versions import minor
from stackbuild.image.records import Level
from stackbuild.oci.references import slug
from stackbuild.publish.tags import is_hash, level_of
from stackbuild.render import labels
from stackbuild.render.labels import TITLE


class ForeignImageError(InputError):
    """What the registry holds under that name was not built by stackbuild."""


@dataclass(frozen=True)
class Published:
    """An image in a registry, as its manifest and labels describe it."""

    stack: str
    reference: str  # REGISTRY/NAME:HASH
    digest: str  # of its manifest
    framework: str
    version: str
    cuda: str
    cudnn: str | None
    python: str
    size: int  # to download
    level: Level
    labels: Mapping[str, str]
    id: str = ""  # the digest of its configuration
    tag: str = "latest"  # what it was found by: `packages` for one built with `--base packages`
    layers: tuple[str, ...] = field(default=(), repr=False)  # uncompressed, as in `Image`
    verified: bool = False  # a public key is set, and vouches for it and its level

    @classmethod
    def read(
        cls,
        repository: str,
        tag: str,
        digest: str,
        manifest: Mapping[str, Any],
        config: Mapping[str, Any],
        tags: Sequence[str],
    ) -> Self:
        """`tag` is what it was asked for by, and `tags` are all that the repository has."""
        foreign = ForeignImageError(f"{repository}:{tag} is not an image that stackbuild built")
        try:
            held = {key: str(value) for key, value in config["config"]["Labels"].items()}
            inputs, image_id = held[labels.INPUTS], str(manifest["config"]["digest"])
            size = sum(int(layer["size"]) for layer in manifest["layers"])
            layers = tuple(map(str, config["rootfs"]["diff_ids"]))
        except (LookupError, TypeError, AttributeError, ValueError, OverflowError):
            raise foreign from None
        said = labels.described(held)
        texts = [said[key] for key in ("framework", "version", "cuda", "python")]
        # They go to a terminal, and the hash into a path.
        is_sound = all(texts) and "".join([*texts, said["cudnn"] or ""]).isprintable()
        if not (is_sound and is_hash(inputs)):
            raise foreign
        title, its_name = held.get(TITLE, ""), repository.rpartition("/")[2]
        return cls(
            title if title.isprintable() and slug(title) == its_name else its_name,
            f"{repository}:{inputs}",
            digest,
            said["framework"],
            said["version"],
            minor(said["cuda"]),
            said["cudnn"] and ".".join(said["cudnn"].split(".")[:3]),
            said["python"],
            size,
            level_of(tags, inputs, image_id),
            held,
            image_id,
            tag,
            layers,
        )

    @property
    def name(self) -> str:
        """As `pull` takes it."""
        return self.stack if self.tag == "latest" else f"{self.stack}:{self.tag}"

    @property
    def repository(self) -> str:
        return self.reference.rpartition(":")[0]

    @property
    def inputs(self) -> str:
        return self.reference.rpartition(":")[2]

    def as_json(self) -> dict[str, Any]:
        document = vars(self) | {"labels": dict(self.labels)}
        del document["layers"]
        return document
