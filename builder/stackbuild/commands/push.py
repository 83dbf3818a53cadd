"""`push`: publish a stack's image to the lab's registry."""

from pathlib import Path

from stackbuild.engine.select import open_engine, settings_for
from stackbuild.errors import StaleLockError
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.image.find import find_image
from stackbuild.image.records import Records
from stackbuild.progress import SILENT, Reporter
from stackbuild.publish.location import chosen_registry, required_level
from stackbuild.publish.push import push_image
from stackbuild.publish.registry import LabRegistry
from stackbuild.publish.upload import PushResult
from stackbuild.stack import values


def push(
    stack: str | Path,
    *,
    base: str | None = None,
    registry: str | None = None,
    require: str | None = None,
    rollback: bool = False,
    force: bool = False,
    sign_pulled: bool = False,
    engine: str | None = None,
    reporter: Reporter = SILENT,
) -> PushResult:
    """Publish a stack's image, or the higher level that it has reached here.

    `rollback` lets `latest` go back to it, and `force` takes `latest` from another project's stack.
    With a signing key it signs the image, but one that was pulled unsigned only with `sign_pulled`.
    """
    settings = settings_for(stack, base)
    place, level = chosen_registry(registry, settings), required_level(require, settings)
    with (
        open_engine(engine, reporter, settings=settings) as opened,
        Fetcher(settings, reporter) as fetcher,
    ):
        found = find_image(stack, base, opened, SILENT)
        if found.file and found.reference == found.file.latest:
            raise StaleLockError(
                f"{found.file.name} has changed since its image was built",
                fix=f"Run `stackbuild build {found.file.arguments} --push`.",
            )
        lab, records = LabRegistry(fetcher, place, signing=True), Records(fetcher.home)
        return push_image(
            lab,
            opened,
            found.image,
            found.file,
            level,
            records,
            base=base and values.base(base),
            rollback=rollback,
            force=force,
            sign_pulled=sign_pulled,
        )
