"""Images as a folder of blobs, which is what Docker's and OCI's archives both hold."""

import hashlib
import json
import posixpath
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from stackbuild.errors import InputError
from stackbuild.oci import tar
from stackbuild.oci.references import Reference, digest_of

_OCI = "application/vnd.oci.image"
_FULL_NAME = "io.containerd.image.name"
_REF_NAME = "org.opencontainers.image.ref.name"
_COMPRESSIONS = {b"\x1f\x8b": "+gzip", b"\x28\xb5": "+zstd"}
_MAX_INDEXES = 4


@dataclass(frozen=True)
class Packed:
    """An image whose layers are files, each named by its sha256."""

    names: tuple[str, ...]
    config: bytes
    layers: tuple[Path, ...]

    @property
    def id(self) -> str:
        return digest_of(self.config)

    @property
    def diff_ids(self) -> list[str]:
        return list(json.loads(self.config)["rootfs"]["diff_ids"])

    @property
    def labels(self) -> dict[str, str]:
        match json.loads(self.config):
            case {"config": {"Labels": dict(labels)}}:
                return {key: str(value) for key, value in labels.items()}
        return {}


class Layout:
    """An empty folder to fill. A file goes under its hash, and so can't land anywhere else."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.blobs = folder / "blobs" / "sha256"
        self.blobs.mkdir(parents=True)
        self._files: dict[str, Path] = {}
        self._links: dict[str, str] = {}

    def add(self, content: IO[bytes]) -> Path:
        partial = self.folder / "partial"
        with partial.open("wb") as file:
            sha256 = tar.copy_hashing(content, file)
        return partial.replace(self.blobs / sha256)

    def unpack(self, entries: Iterable[tar.Entry]) -> list[Packed]:
        """The linux/amd64 images of a Docker or an OCI archive, with every hash checked."""
        for name, member, content in entries:
            if member.isreg():
                blob = self._files[name] = self.add(content)
                claimed = name.removeprefix("blobs/sha256/").removesuffix(".json")
                if len(claimed) == len(blob.name) and "/" not in claimed and claimed != blob.name:
                    raise tar.damaged(f"{name} has sha256 {blob.name}")
            else:
                start = posixpath.dirname(name) if member.issym() else ""
                self._links[name] = posixpath.normpath(posixpath.join(start, member.linkname))
        if not self._files.keys() & {"manifest.json", "index.json"}:
            raise InputError("this archive holds no image and no bundle, or it ends early")
        try:
            listed = self._docker() if "manifest.json" in self._files else self._oci("index.json")
            images = [image for image in listed if _is_amd64(image)]
            for image in images:
                _check_layers(image)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise tar.damaged("its manifests are not valid") from None
        if not images:
            raise InputError("this archive holds no linux/amd64 image")
        return images

    def write_index(self, image: Packed) -> None:
        """Make the folder an OCI layout of that image, whose layers are in it already."""
        for name, content in oci_entries(image):
            if isinstance(content, bytes):
                (self.folder / name).write_bytes(content)

    def _docker(self) -> Iterator[Packed]:
        for entry in json.loads(self._read("manifest.json")):
            layers = tuple(map(self._file, entry["Layers"]))
            yield Packed(_names(entry.get("RepoTags") or ()), self._read(entry["Config"]), layers)

    def _oci(self, name: str, names: tuple[str, ...] = (), depth: int = 0) -> Iterator[Packed]:
        document = json.loads(self._read(name))
        if "manifests" not in document:
            layers = tuple(self._file(_blob(layer)) for layer in document["layers"])
            yield Packed(names, self._read(_blob(document["config"])), layers)
            return
        for entry in document["manifests"]:
            notes, platform = entry.get("annotations") or {}, entry.get("platform") or {}
            if platform.get("architecture", "amd64") == "amd64" and depth < _MAX_INDEXES:
                own = notes.get(_FULL_NAME) or notes.get(_REF_NAME, "")
                # A bare `latest` is a tag within the archive, and names no repository.
                known = _names([own]) if set(own) & set(":/") else ()
                yield from self._oci(_blob(entry), known or names, depth + 1)

    def _file(self, name: str) -> Path:
        name = posixpath.normpath(name)
        if not (file := self._files.get(self._links.get(name, name))):
            raise tar.damaged(f"it lacks {name}")
        return file

    def _read(self, name: str) -> bytes:
        if (file := self._file(name)).stat().st_size > tar.MAX_DOCUMENT:
            raise tar.damaged(f"{name} is too large for a manifest")
        return file.read_bytes()


def docker_entries(images: Sequence[Packed]) -> Iterable[tuple[str, bytes | Path]]:
    files: dict[str, bytes | Path] = {}
    manifest = []
    for image in images:
        config = _place(image.config)
        files |= {config: image.config} | {_place(layer): layer for layer in image.layers}
        layers = list(map(_place, image.layers))
        manifest.append({"Config": config, "RepoTags": image.names, "Layers": layers})
    return ({"manifest.json": _json(manifest)} | files).items()


def oci_entries(image: Packed) -> Iterable[tuple[str, bytes | Path]]:
    manifest = _json(
        {
            "schemaVersion": 2,
            "mediaType": f"{_OCI}.manifest.v1+json",
            "config": _descriptor("config.v1+json", image.config),
            "layers": [_descriptor(f"layer.v1.tar{_compression(p)}", p) for p in image.layers],
        }
    )
    entry = _descriptor("manifest.v1+json", manifest)
    if image.names:  # one entry only: Podman and Apptainer refuse to choose among several
        entry["annotations"] = dict.fromkeys((_FULL_NAME, _REF_NAME), image.names[0])
    index = {"schemaVersion": 2, "mediaType": f"{_OCI}.index.v1+json", "manifests": [entry]}
    files: dict[str, bytes | Path] = {
        "oci-layout": _json({"imageLayoutVersion": "1.0.0"}),
        "index.json": _json(index),
    }
    blobs: list[bytes | Path] = [manifest, image.config, *image.layers]
    return (files | {_place(blob): blob for blob in blobs}).items()


def _check_layers(image: Packed) -> None:
    for layer, digest in zip(image.layers, image.diff_ids, strict=True):
        if digest != f"sha256:{layer.name}":
            with layer.open("rb") as file:
                if digest != "sha256:" + tar.copy_hashing(tar.decompressed(file), None):
                    raise tar.damaged(f"its layer {digest} has other content")


def _is_amd64(image: Packed) -> bool:
    config = json.loads(image.config)
    return (config.get("os"), config.get("architecture")) == ("linux", "amd64")


def _names(texts: Iterable[str]) -> tuple[str, ...]:
    names = []
    for text in texts:
        with suppress(InputError):
            name = Reference.parse(text)
            if name.tag or not name.digest:
                names.append(str(Reference(name.host, name.path, name.tag or "latest")))
    return tuple(names)


def _compression(layer: Path) -> str:
    with layer.open("rb") as file:
        return _COMPRESSIONS.get(file.read(2), "")


def _descriptor(kind: str, blob: bytes | Path) -> dict[str, Any]:
    size = len(blob) if isinstance(blob, bytes) else blob.stat().st_size
    return {"mediaType": f"{_OCI}.{kind}", "digest": f"sha256:{_sha256(blob)}", "size": size}


def _sha256(blob: bytes | Path) -> str:
    return hashlib.sha256(blob).hexdigest() if isinstance(blob, bytes) else blob.name


def _place(blob: bytes | Path) -> str:
    return f"blobs/sha256/{_sha256(blob)}"


def _blob(descriptor: Mapping[str, str]) -> str:
    return "blobs/" + descriptor["digest"].replace(":", "/")


def _json(document: object) -> bytes:
    return json.dumps(document, separators=(",", ":")).encode()
