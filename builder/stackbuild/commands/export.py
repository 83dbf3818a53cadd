"""`export`: an image as an archive, a SIF or a dev container, a stack as a bundle, or an SBOM."""

import json
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from stackbuild.archives.bundle import bundled
from stackbuild.archives.sbom import sbom_of
from stackbuild.engine.apptainer_program import Program
from stackbuild.engine.interface import Engine
from stackbuild.engine.select import engine_for, is_sif, lazy_engine, open_engine, settings_for
from stackbuild.errors import InputError, StaleLockError
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.fetch.tools import fetch_companions
from stackbuild.host.cache import sha256_of
from stackbuild.host.files import Output
from stackbuild.image.find import Found, carried_lock, current_inputs, find_image
from stackbuild.image.records import Records
from stackbuild.lock.staleness import current_lock
from stackbuild.oci import tar
from stackbuild.oci.layout import Layout, Packed, docker_entries, oci_entries
from stackbuild.oci.references import Reference
from stackbuild.progress import SILENT, Reporter
from stackbuild.render import labels
from stackbuild.render.dockerfile import render_stack
from stackbuild.resolve.locking import lock_to_fetch, write_lock
from stackbuild.run import devcontainer
from stackbuild.run.container import asked_for, on_image, set_up
from stackbuild.stack.catalogue import UnknownStackError
from stackbuild.stack.load import StackFile, load

# Each format's suffix. The first that a name ends with decides.
SUFFIXES = {
    "oci": ".oci.tar",
    "bundle": ".bundle.tar",
    "sif": ".sif",
    "devcontainer": devcontainer.FILE,
    "sbom": ".cdx.json",
    "docker": ".tar",
}


@dataclass(frozen=True)
class ExportResult:
    """The file that `export` wrote."""

    format: str
    path: Path
    size: int
    sha256: str

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {"path": str(self.path)}


def export(
    stack_or_image: str | Path,
    output: str | Path | None = None,
    *,
    format: str | None = None,
    force: bool = False,
    agree: bool | None = None,
    base: str | None = None,
    engine: str | None = None,
    reporter: Reporter = SILENT,
) -> ExportResult:
    """Write a file, which appears only when it is whole. `format` is as for `--format`.
    Without it the name of `output` decides, and without that the file is named after the stack.
    `agree` is for a dev container, as for `run`."""
    subject, is_named = str(stack_or_image), output is not None and not Path(output).is_dir()
    format = _format(format, Path(output or "").name if is_named else ".tar")
    if format == "devcontainer":
        path = _write_devcontainer(subject, output, force, agree, base, engine, reporter)
        return ExportResult(format, path, path.stat().st_size, sha256_of(path))
    path = Path(output or "", "" if is_named else _stem(subject) + SUFFIXES[format])
    file = Output(
        path, force=force, refusal="exists", fix="Give another name with -o, or pass --force."
    )
    file.check()
    if not path.parent.is_dir():
        raise InputError(f"there is no folder {path.parent}")
    with (
        Fetcher(settings_for(subject, base), reporter) as fetcher,
        lazy_engine(engine_for(subject, engine), reporter, settings=fetcher.settings) as opened,
    ):
        if format == "sbom":
            document = _sbom(subject, base, fetcher, opened)
            file.write(json.dumps(document, indent=2).encode() + b"\n")
        elif format == "bundle":
            stack = load(subject, base)
            lock = lock_to_fetch(stack, fetcher, opened)
            with bundled(stack, lock, fetcher, opened) as entries:
                _write_tar(entries, file)
        elif format == "sif":
            with file.staged() as partial:
                _write_sif(
                    find_image(subject, base, opened(), reporter), partial, opened(), fetcher
                )
        else:
            found = find_image(subject, base, opened(), reporter)
            with _saved(found, opened(), fetcher) as (_, image):
                listed = oci_entries(image) if format == "oci" else docker_entries([image])
                held = fetch_companions(fetcher)
                extras = [(f"stackbuild/{p.file_name}", fetcher.fetch(p)) for p in held]
                _write_tar([*listed, *extras], file)
    return ExportResult(format, path, path.stat().st_size, sha256_of(path))


def _format(given: str | None, name: str) -> str:
    plain = name.lower().replace(".tgz", ".tar").removesuffix(".gz").removesuffix(".zst")
    endings = (*SUFFIXES.items(), ("sbom", ".json"), ("bundle", ".bundle"), ("oci", ".oci"))
    chosen = given or next((key for key, suffix in endings if plain.endswith(suffix)), "")
    if chosen.lower() not in SUFFIXES:
        cause = f"unknown format `{given}`" if given else f"the name {name} tells no format"
        raise InputError(cause, fix=f"Give --format, with one of {', '.join(SUFFIXES)}.")
    if chosen.lower() in ("sif", "sbom", "devcontainer") and name.endswith((".gz", ".tgz", ".zst")):
        raise InputError(f"only archives are compressed, so it can't be named {name}")
    return chosen.lower()


def _stem(subject: str) -> str:
    name = Path(subject).name
    for suffix in (".yaml", ".yml", ".sif"):
        name = name.removesuffix(suffix)
    return name.replace(":", "-").replace("@", "-")


def _write_tar(entries: Iterable[tuple[str, bytes | Path]], output: Output) -> None:
    with output.open() as file, tar.compressing(file, output.path.name) as stream:
        tar.write(entries, stream)


@contextmanager
def _saved(found: Found, engine: Engine, fetcher: Fetcher) -> Iterator[tuple[Layout, Packed]]:
    fetcher.reporter.step(f"Reading {found.reference} from {engine.name}")
    with fetcher.cache.scratch() as scratch:
        layout = Layout(scratch)
        with engine.save(found.reference) as stream:
            image = layout.unpack(tar.entries(stream))[0]
        if found.file:  # so that the stack's name finds it on a machine with no such lock
            latest = str(Reference.parse(found.file.latest))
            image = replace(image, names=tuple(dict.fromkeys((latest, *image.names))))
        yield layout, image


def _write_sif(found: Found, path: Path, engine: Engine, fetcher: Fetcher) -> None:
    if own := engine.sif_of(found.image):
        shutil.copy(own, path)
        return
    program = Program()
    with _saved(found, engine, fetcher) as (layout, image):
        program.convert(layout, image, path, fetcher)


def _write_devcontainer(
    subject: str,
    output: str | Path | None,
    force: bool,
    agree: bool | None,
    base: str | None,
    engine: str | None,
    reporter: Reporter,
) -> Path:
    path, here = devcontainer.destination(Path(output or ""))
    settings = settings_for(subject, base)
    with (
        open_engine(engine_for(subject, engine), reporter, settings=settings) as opened,
        Fetcher(settings, reporter) as fetcher,
    ):
        file = devcontainer.output_at(path, fetcher.cache, force)
        file.check()
        found = find_image(subject, base, opened, reporter, even_failed=True)
        asked = asked_for((), network=None if opened.publishes_ports() else "host")
        asked = on_image(asked, found, None, opened, reporter)
        container = set_up(asked, found, opened, fetcher, here=here, agree=agree, starts_now=False)
        devcontainer.write_devcontainer(container, found, file, opened, fetcher)
    return path


def _sbom(
    subject: str, base: str | None, fetcher: Fetcher, opened: Callable[[], Engine]
) -> dict[str, Any]:
    """Of a stack from its lock, with no engine; of an image from the lock that it carries."""
    with suppress(UnknownStackError):
        file = None if is_sif(subject) else load(subject, base)
        if file and not _names_a_pulled_image(subject, base, file, fetcher.home, opened):
            lock = current_lock(file) or write_lock(file, None, fetcher, opened)
            return sbom_of(file.name, lock, render_stack(file, lock).input_hash)
    image = find_image(subject, base, opened(), fetcher.reporter, even_failed=True).image
    if not (carried := carried_lock(image, opened())):
        fix = "For someone else's image, use a scanner such as syft."
        raise InputError(f"{subject} has no lock in it: stackbuild did not build it", fix=fix)
    name = image.labels.get("org.opencontainers.image.title") or subject
    return sbom_of(name, carried, image.labels.get(labels.INPUTS))


def _names_a_pulled_image(
    subject: str, base: str | None, file: StackFile, home: Path, opened: Callable[[], Engine]
) -> bool:
    """Whether the other formats would export a pulled image of other inputs than the stack's."""
    pulled = Records(home).pulled()
    if not pulled:  # and so no engine is needed
        return False
    engine = opened()
    try:
        image = find_image(subject, base, engine, SILENT, even_failed=True).image
    except (InputError, StaleLockError):
        return False
    return image.handle in pulled and image.labels.get(labels.INPUTS) != current_inputs(file)
