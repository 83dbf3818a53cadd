"""An image made by putting a layer on another, in the forms for an engine that has the other.

Docker and Podman pass over a layer that they hold, so neither form has the content of those.
"""

import hashlib
import json
import tarfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath
from tempfile import TemporaryFile

from stackbuild.oci import tar
from stackbuild.oci.references import digest_of

_DOCKER = "application/vnd.docker"


@dataclass(frozen=True)
class NewLayer:
    """It is hashed on its way. `configure` is then given its digest, waits until the engine has
    the layers beneath, and returns the image's configuration."""

    chunks: Iterable[bytes]
    size: int | None
    configure: Callable[[str], str]
    scratch: Path  # a folder in which to learn its size


def path_in_layer(name: str) -> PurePosixPath:
    """For a name from a package. In a layer, one that starts with `.wh.` deletes a file."""
    path = PurePosixPath(name)
    is_unsafe = any(part == ".." or part.startswith(".wh.") for part in path.parts)
    if is_unsafe or path.is_absolute() or not path.parts:
        raise ValueError(f"{name!a} is not a path within the package")
    return path


def with_layer(configuration: str, digest: str, instruction: str, epoch: int) -> str:
    """The configuration of the image with one more layer, which `instruction` stands for."""
    image = json.loads(configuration)
    created = datetime.fromtimestamp(epoch, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    image["created"] = created
    image["rootfs"]["diff_ids"].append(digest)
    image["history"].append({"created": created, "created_by": instruction})
    return json.dumps(image, sort_keys=True, separators=(",", ":"))


def archive(layer: NewLayer) -> Iterator[bytes]:
    """What `docker load` takes."""
    if layer.size is None:
        with TemporaryFile(dir=layer.scratch) as file:
            file.writelines(layer.chunks)
            size = file.tell()
            file.seek(0)
            yield from archive(replace(layer, chunks=tar.chunks_of(file), size=size))
        return
    digest = hashlib.sha256()
    yield _header("top.tar", layer.size)
    for chunk in layer.chunks:
        digest.update(chunk)
        yield chunk
    yield from _description(layer.configure(f"sha256:{digest.hexdigest()}"), ["top.tar"])


def empty_archive(configuration: str) -> Iterator[bytes]:
    """For an engine that holds every layer. One that lacks any refuses it."""
    return _description(configuration, [])


def write_folder(layer: NewLayer, folder: Path) -> Path:
    """What Podman's `dir:` takes. Returns the layer's file."""
    digest = hashlib.sha256()
    with (folder / "top").open("wb") as file:
        for chunk in layer.chunks:
            digest.update(chunk)
            file.write(chunk)
    configuration = layer.configure(f"sha256:{digest.hexdigest()}").encode()
    layers = json.loads(configuration)["rootfs"]["diff_ids"]
    manifest = {
        "schemaVersion": 2,
        "mediaType": f"{_DOCKER}.distribution.manifest.v2+json",
        "config": _descriptor("container.image.v1+json", digest_of(configuration)),
        "layers": [_descriptor("image.rootfs.diff.tar", one) for one in layers],
    }
    (folder / "manifest.json").write_text(json.dumps(manifest), encoding="ascii")
    (folder / digest_of(configuration).removeprefix("sha256:")).write_bytes(configuration)
    return (folder / "top").rename(folder / digest.hexdigest())


def _descriptor(kind: str, digest: str) -> dict[str, object]:
    return {"mediaType": f"{_DOCKER}.{kind}", "digest": digest, "size": -1}  # which is unknown


def _description(configuration: str, present: list[str]) -> Iterator[bytes]:
    count = len(json.loads(configuration)["rootfs"]["diff_ids"]) - len(present)
    held = [f"held-{number}.tar" for number in range(count)]
    name = f"{digest_of(configuration.encode()).removeprefix('sha256:')}.json"
    manifest = json.dumps([{"Config": name, "Layers": held + present}]).encode()
    files = dict.fromkeys(held, b"") | {name: configuration.encode(), "manifest.json": manifest}
    for path, content in files.items():
        yield _header(path, len(content)) + content + bytes(-len(content) % tarfile.BLOCKSIZE)
    yield tar.END


def _header(name: str, size: int) -> bytes:
    header = tarfile.TarInfo(name)
    header.size = size
    return header.tobuf(tarfile.PAX_FORMAT)
