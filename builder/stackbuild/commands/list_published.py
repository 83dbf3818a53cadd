"""`list --registry`."""

from stackbuild.fetch.fetcher import Fetcher
from stackbuild.publish.location import chosen_registry
from stackbuild.publish.published import Published
from stackbuild.publish.shelf import Shelf
from stackbuild.reporting import SILENT, Reporter
from stackbuild.settings import load_settings


def list_published(
    glob: str = "*", *, registry: str | None = None, reporter: Reporter = SILENT
) -> list[Published]:
    """The latest image of each stack in the registry. No layer is downloaded."""
    settings = load_settings()
    with Fetcher(settings, reporter) as fetcher:
        return Shelf(fetcher, chosen_registry(registry, settings)).latest(glob)
