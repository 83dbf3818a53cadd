"""The SIFs in stackbuild's cache, and the blobs that they are made from.

Hundreds of jobs may share it, on a file system with no locks. So reading takes none, and every
change is one rename.

Apptainer's own client would miss stackbuild's proxy and CAs, keep a second copy of each layer in
the user's home, and drop the configuration that gives the image its id.
"""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
from filelock import FileLock

from stackbuild.engine import leftovers
from stackbuild.errors import InputError, NetworkError
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.fetch.registry import RegistryApi, Remote, document_of
from stackbuild.fetch.store import Store
from stackbuild.host.cache import Cache
from stackbuild.host.files import write_atomically
from stackbuild.oci.layout import Layout, Packed
from stackbuild.oci.references import DIGEST, Reference, digest_of
from stackbuild.oci.sif import Sif


def handle_of(image_id: str) -> str:
    """Not the id itself, which is Podman's handle: its probes say nothing of a SIF."""
    return digest_of(f"sif {image_id}".encode())


def is_sound(path: Path) -> bool:
    """Whether the SIF is there, and is neither cut short nor written over."""
    try:
        Sif.open(path).inspection()
    except (FileNotFoundError, InputError):
        return False
    return True


class SifStore:
    def __init__(self, home: Path) -> None:
        self._root = Cache(home).exclusive_folder("apptainer", "names/*.json")

    def find(self, reference: str) -> Path | None:
        if match := re.fullmatch(r"(?:sha256:)?([0-9a-f]{12,64})", reference):
            return next(self._root.glob(f"images/{match[1]}*.sif"), None)
        try:
            path = self._path(_entry(self._name_file(reference))[1])
        except InputError:
            return None
        return path if path.is_file() else None

    def name(self, handle: str, reference: str) -> None:
        document = {"format": 1, "name": _in_full(reference), "handle": handle}
        write_atomically(self._name_file(reference), json.dumps(document).encode())

    def is_named(self, handle: str) -> bool:
        return bool(self._name_files(handle))

    def tags(self, handle: str) -> tuple[str, ...]:
        names = (_entry(file)[0] for file in self._name_files(handle))
        return tuple(name for name in names if name and "@" not in name)

    def remove(self, handle: str) -> None:
        for file in (*self._name_files(handle), self._path(handle)):
            file.unlink(missing_ok=True)

    def _name_files(self, handle: str) -> list[Path]:
        return [file for file in self._root.glob("names/*.json") if _entry(file)[1] == handle]

    @contextmanager
    def making(self, image_id: str) -> Iterator[Path]:
        """Where locks work, jobs that want the same image wait for the first to make it."""
        path = self._path(handle_of(image_id))
        path.parent.mkdir(parents=True, exist_ok=True)
        with ExitStack() as held:
            if not is_sound(path):
                with suppress(OSError, NotImplementedError):
                    held.enter_context(FileLock(path.with_suffix(".lock"), poll_interval=1))
            yield path

    def remove_leftovers(self) -> None:
        leftovers.remove_folders(self._root / "images", leftovers.is_orphan)

    def _path(self, handle: str) -> Path:
        return self._root / "images" / f"{handle.removeprefix('sha256:')}.sif"

    def _name_file(self, reference: str) -> Path:
        key = hashlib.sha256(_in_full(reference).encode()).hexdigest()[:32]
        return self._root / "names" / f"{key}.json"


def _in_full(reference: str) -> str:
    name = Reference.parse(reference)
    tag = None if name.digest else name.tag or "latest"
    return str(Reference(name.host, name.path, tag, name.digest))


def _entry(file: Path) -> tuple[str, str]:
    """A name and its handle; both are empty if the file is missing or damaged."""
    with suppress(FileNotFoundError, ValueError):
        match json.loads(file.read_bytes()):
            case {"name": str(name), "handle": str(handle)} if DIGEST.fullmatch(handle):
                return name, handle
    return "", ""


@dataclass(frozen=True)
class _Blob:
    digest: str
    size: int


class RemoteImage:
    def __init__(self, fetcher: Fetcher, reference: Reference, plain_http: bool) -> None:
        self._fetcher, self._path = fetcher, reference.path
        self._api = RegistryApi(fetcher.http, reference.host, "http" if plain_http else None)
        name = reference.digest or reference.tag or "latest"
        manifest = Remote(self._api, reference.path).manifest(name).document
        layers = manifest.get("layers")
        self.id = _blob(manifest.get("config"), reference).digest
        self._layers = [_blob(e, reference) for e in (layers if isinstance(layers, list) else [0])]
        self.size = sum(layer.size for layer in self._layers)

    def download(self, layout: Layout) -> Packed:
        config = self._configuration()
        settings = document_of(config)
        if (settings.get("os"), settings.get("architecture")) != ("linux", "amd64"):
            raise NetworkError(f"{self._api.host}/{self._path} is not a linux/amd64 image")
        store = Store(layout.blobs.parent, self._fetcher.http, self._fetcher.reporter)
        files = []
        for number, layer in enumerate(self._layers, 1):
            # A token lasts minutes. Asking for the small blob again renews it.
            answer = self._configuration()
            asked = (answer.history or [answer])[0].request
            login = {key: asked.headers[key] for key in ("Authorization",) if key in asked.headers}
            url = str(asked.url).replace(self.id, layer.digest)
            sha256 = layer.digest.removeprefix("sha256:")
            store.download(url, f"layer {number}", sha256, layer.size, headers=login)
            files.append(store.path(sha256))
        return Packed((), config.content, tuple(files))

    def _configuration(self) -> httpx.Response:
        scope = f"repository:{self._path}:pull"
        response = self._api.request("GET", f"{self._path}/blobs/{self.id}", scope)
        if digest_of(response.content) != self.id:
            raise NetworkError(f"{self._api.host} sent other bytes than those of {self.id}")
        return response


def _blob(descriptor: object, reference: Reference) -> _Blob:
    match descriptor:
        case {"digest": str(digest), "size": int(size)} if DIGEST.fullmatch(digest):
            return _Blob(digest, size)
    raise NetworkError(f"the manifest of {reference} is not an image's")
