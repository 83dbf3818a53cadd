"""From a rendered lock to an untagged, audited image."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.request import getproxies

from filelock import FileLock

from stackbuild.audit import LABEL, Audit, audit_image
from stackbuild.engine.interface import BuildJob, Engine, Image
from stackbuild.errors import HostError, NetworkError
from stackbuild.facts.names import known_gpus
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.image.binaries import Binaries
from stackbuild.image.outcome import Built
from stackbuild.image.runner import BuildRunner
from stackbuild.image.shortcut import Shortcut
from stackbuild.image.space import check_space
from stackbuild.image.stages import Stages
from stackbuild.lock.model import Lock
from stackbuild.render import labels
from stackbuild.render.context import start_context
from stackbuild.render.dockerfile import Rendered
from stackbuild.resolve.base.image import provide
from stackbuild.stack.load import StackFile

Run = Callable[[Mapping[str, str]], Image]


def assemble(
    file: StackFile,
    lock: Lock,
    rendered: Rendered,
    engine: Engine,
    fetcher: Fetcher,
    no_cache: bool,
    job_options: Mapping[str, Any] = {},
) -> Built:
    name = file.latest.removeprefix("stackbuild/").replace(":", ".")
    with building(name, lock, rendered, engine, fetcher, no_cache, job_options) as run:
        framework, gpus = lock.target.framework, known_gpus(file.stack.gpus)
        binaries = Binaries(file, lock, rendered, fetcher)
        if not no_cache and (audit := binaries.audit()):
            image, audit = run(_as_label(audit)), audit.for_gpus(gpus)
            return Built(image, rendered.input_hash, audit=audit, binaries=binaries)
        image = run({})
        fetcher.reporter.step("Auditing its binaries")
        audit = audit_image(engine, image.handle, gpus, framework=framework, may_start=True)
        binaries.keep(audit)
        # The same Dockerfile again, all from the cache, to give the image its audit.
        labelled = run(_as_label(audit))
        engine.discard(image)
        return Built(labelled, rendered.input_hash, audit=audit, binaries=binaries)


@contextmanager
def building(
    name: str,
    lock: Lock,
    rendered: Rendered,
    engine: Engine,
    fetcher: Fetcher,
    no_cache: bool,
    job_options: Mapping[str, Any] = {},
) -> Iterator[Run]:
    """Writes the context, and yields what builds it with further labels. `no_cache` holds for the
    first of those builds."""
    if obstacle := engine.build_obstacle():
        raise HostError(obstacle)
    if rendered.network and fetcher.offline:
        raise NetworkError("this stack downloads as it compiles, and this is --offline")
    check_space(rendered, engine, fetcher)
    # BuildKit keeps one copy of all contexts of a name, and takes only what differs from it.
    family = next((one.folder for one in rendered.steps if one.name in ("conda", "cuda")), name)
    context = fetcher.cache.own_entry("contexts", name) / family
    args = _proxies(fetcher) if rendered.network else {}
    job = BuildJob(
        context,
        args,
        no_cache=no_cache,
        network=rendered.network,
        epoch=rendered.epoch,
        **job_options,
    )
    own_labels = {labels.INPUTS: rendered.input_hash}
    if rendered.customised:
        own_labels[labels.CUSTOMISED] = rendered.input_hash

    def run(more: Mapping[str, str]) -> Image:
        nonlocal job
        image = runner.run(replace(job, labels={**own_labels, **more}))
        job = replace(job, no_cache=False)
        runner.silence()
        return image

    loads_layers = engine.takes_layers and not job.builder and _adds_its_layers(rendered)
    context.parent.mkdir(parents=True, exist_ok=True)
    with (
        FileLock(f"{context.parent}.lock"),
        Shortcut(rendered, lock.base, engine, fetcher) as shortcut,
        _site_ca(rendered, fetcher) as ca,
    ):
        job = replace(job, ca=ca)
        fetcher.reporter.step("Fetching its files")
        start_context(context, fetcher)
        runner = BuildRunner(rendered, engine, fetcher.cache.new_log(name), fetcher.reporter)
        stages = Stages(rendered, fetcher, runner, shortcut, loads_layers)
        if not no_cache:
            stages.recover()
        with stages.downloads() as downloads:
            if lock.base.image:
                job = replace(job, args={**args, "BASE": provide(lock.base, engine, fetcher)})
            stages.prepare(replace(job, cancel=downloads.cancel), downloads)
        yield run


def _adds_its_layers(rendered: Rendered) -> bool:
    """Whether it has stages of layers, as the recipe has them. A template may do otherwise."""
    lines = rendered.dockerfile.splitlines()
    instructions = "\n".join(line for line in lines if line and not line.startswith("#"))
    expected = [
        "\n".join([f"FROM {one.parent} AS {one.name}", *(s.addition for s in one.steps), "FROM "])
        for one in rendered.stages
        if one.is_of_layers
    ]
    return bool(expected) and all(text in instructions for text in expected)


def _proxies(fetcher: Fetcher) -> dict[str, str]:
    """Engines keep build arguments of these names out of the image and its history."""
    proxies = getproxies()
    if own := fetcher.settings.proxy:
        proxies |= {"http": own, "https": own}
    return {f"{kind}_proxy": proxies[kind] for kind in ("http", "https", "no") if kind in proxies}


@contextmanager
def _site_ca(rendered: Rendered, fetcher: Fetcher) -> Iterator[Path | None]:
    """A file for the engine to mount as a secret, so that no layer or hash depends on the site."""
    if not (rendered.network and (bundle := fetcher.http.ca_bundle())):
        yield None
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "ca.pem")
        path.write_bytes(bundle)
        yield path


def _as_label(audit: Audit) -> dict[str, str]:
    """Without the sentences, whose wording must not decide an image's id."""
    return {LABEL: replace(audit, problems=(), notes=(), unserved=()).as_label()}
