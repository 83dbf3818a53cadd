"""An image made by putting a layer on another, as an archive for an engine that has the other.

Docker and Podman pass over a layer that they hold, so the archive has only empty files for those.
"""

import hashlib
import json
import tarfile
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime

from stackbuild.oci import tar


def image_id(configuration: str) -> str:
    return f"sha256:{hashlib.sha256(configuration.encode()).hexdigest()}"


def with_layer(configuration: str, digest: str, instruction: str, epoch: int) -> str:
    """The configuration of the image with one more layer, which `instruction` stands for."""
    image = json.loads(configuration)
    created = datetime.fromtimestamp(epoch, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    image["created"] = created
    image["rootfs"]["diff_ids"].append(digest)
    image["history"].append({"created": created, "created_by": instruction})
    return json.dumps(image, sort_keys=True, separators=(",", ":"))


def archive(layer: Iterable[bytes], size: int, configure: Callable[[str], str]) -> Iterator[bytes]:
    """The layer comes first, so that it can be hashed on its way. `configure` is then given its
    digest, and returns the image's configuration."""
    digest = hashlib.sha256()
    yield _header("top.tar", size)
    for chunk in layer:
        digest.update(chunk)
        yield chunk
    yield from _description(configure(f"sha256:{digest.hexdigest()}"), ["top.tar"])


def empty_archive(configuration: str) -> Iterator[bytes]:
    """For an engine that holds every layer. One that lacks any refuses it."""
    return _description(configuration, [])


def _description(configuration: str, present: list[str]) -> Iterator[bytes]:
    count = len(json.loads(configuration)["rootfs"]["diff_ids"]) - len(present)
    held = [f"held-{number}.tar" for number in range(count)]
    name = f"{image_id(configuration).removeprefix('sha256:')}.json"
    manifest = json.dumps([{"Config": name, "Layers": held + present}]).encode()
    files = dict.fromkeys(held, b"") | {name: configuration.encode(), "manifest.json": manifest}
    for path, content in files.items():
        yield _header(path, len(content)) + content + bytes(-len(content) % tarfile.BLOCKSIZE)
    yield tar.END


def _header(name: str, size: int) -> bytes:
    header = tarfile.TarInfo(name)
    header.size = size
    return header.tobuf(tarfile.PAX_FORMAT)
