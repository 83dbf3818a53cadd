"""`prune`: free disk space, of nothing but what stackbuild made."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import Literal

from stackbuild.engine.interface import Engine
from stackbuild.engine.select import open_engine
from stackbuild.host.cache import DISPOSABLE, Cache, usage_of
from stackbuild.host.leases import alone, holders
from stackbuild.host.shared_store import SharedStore
from stackbuild.host.units import format_size, parse_age, parse_size
from stackbuild.image.records import Records
from stackbuild.progress import SILENT, Reporter
from stackbuild.settings import Settings, load_settings

Kind = Literal["leftover", "download", "cache", "image"]

_OWN_NAME = re.compile(r"((docker\.io|localhost)/)?stackbuild/[^/]+")


@dataclass(frozen=True)
class Pruned:
    """A file, folder or image that `prune` has removed, or in a dry run would remove."""

    kind: Kind
    name: str
    size: int  # an image's includes the layers that it shares with others


@dataclass(frozen=True)
class _Item:
    what: Pruned
    used: float
    remove: Callable[[], bool]
    is_imported: bool = False


def prune(
    *,
    older_than: str | None = None,
    max_size: str | None = None,
    everything: bool = False,
    dry_run: bool = False,
    engine: str | None = None,
    reporter: Reporter = SILENT,
) -> list[Pruned]:
    """Remove leftovers; what has not been used for `older_than` (`30d`); and then the least
    recently used, until the rest fits in `max_size` (`20GB`). `everything` also empties the
    engine's cache of stackbuild's layers, and alone removes what was imported."""
    cutoff = time.time() - parse_age(older_than) if older_than else 0
    room = 0 if everything else parse_size(max_size) if max_size else None
    settings = load_settings()
    cache = Cache(settings.home)
    with (
        open_engine(engine, reporter) as opened,
        nullcontext() if dry_run else alone(cache.home, reporter),
    ):
        if not dry_run:
            for folder in DISPOSABLE:
                cache.adopt_inherited(folder)
        elif others := holders(cache.home):
            reporter.notice(f"The cache is in use, so this list may change: {', '.join(others)}.")
        # A shared file comes before the cache's link to it, since only the last link frees space.
        items = [*_shared(settings), *_files(cache), *_images(opened, Records(cache.home))]
        items.sort(key=lambda item: item.used)
        held = sum(item.what.size for item in items if item.what.kind != "leftover")
        if not dry_run:
            opened.remove_leftovers()
        removed, spared = [], 0
        for item in items:
            is_leftover = item.what.kind == "leftover"
            is_due = everything or item.used < cutoff or (room is not None and held > room)
            if not (is_leftover or is_due):
                continue
            if item.is_imported and not everything:
                spared += item.what.size
            elif dry_run or item.remove():
                removed.append(item.what)
                held -= 0 if is_leftover else item.what.size
            elif item.what.kind == "image":
                reporter.notice(f"{item.what.name} stays: a container or another image uses it.")
        if spared:
            reporter.notice(
                f"Imported files ({format_size(spared)}) stay, since this machine may not be able "
                "to download them. Only --all removes them."
            )
        if not dry_run:
            for folder, kind in DISPOSABLE.items():
                if kind != "download":  # whose receipts say what to import again
                    cache.drop_spent_receipts(folder)
            if everything:
                opened.remove_cached_layers()
        return removed


def _files(cache: Cache) -> Iterator[_Item]:
    for folder, kind in DISPOSABLE.items():
        for path in cache.owned(folder):
            with suppress(FileNotFoundError):  # a dry run looks on while others work
                # A context's packages are links to the store's, and take no room of their own.
                size, used = usage_of(path, with_shared=kind == "download")
                yield _Item(
                    Pruned(kind, path.relative_to(cache.home).as_posix(), size),
                    used,
                    partial(cache.remove, path, keep_receipt=True),
                    is_imported=kind == "download" and bool(cache.note(path)),
                )


def _shared(settings: Settings) -> Iterator[_Item]:
    """The user's own offers. Others' use of one counts as use."""
    if settings.shared_store:
        store = SharedStore(settings.shared_store)
        for file in store.own_files():
            status = file.status
            size = status.st_size if status.st_nlink == 1 else 0
            what = Pruned("leftover" if file.is_partial else "download", str(file.path), size)
            yield _Item(what, max(status.st_atime, status.st_mtime), partial(store.remove, file))


def _images(engine: Engine, records: Records) -> Iterator[_Item]:
    """Those with a record. Labels would not do: an image built on one of ours inherits them."""
    for handle, used in records.uses().items():
        image = engine.image(handle)
        # A name that the user gave an image keeps it.
        if image and all(map(_OWN_NAME.fullmatch, image.names)):
            name = min(image.names, key=len, default=handle[:19]).removeprefix("docker.io/")
            what = Pruned("image" if image.names else "leftover", name, image.size)
            yield _Item(what, used, partial(engine.remove, image))
