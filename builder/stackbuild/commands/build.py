"""`build`: lock if there is no lock, pull or else build, probe, tag and push."""

from __future__ import annotations

import inspect
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import wraps
from itertools import chain, repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from stackbuild.engine.gpus import select_gpus
from stackbuild.engine.interface import Engine
from stackbuild.engine.select import open_engine
from stackbuild.errors import HostError, InputError, StackbuildError
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.host.gpus import detect
from stackbuild.image.outcome import AppliedFix, BuildOutcome, BuildResult, Built
from stackbuild.image.records import Record, Records
from stackbuild.image.validate import failed_code, failed_probe, probe_and_record
from stackbuild.lazy import lazy_module
from stackbuild.lock.model import Lock, read_lock
from stackbuild.lock.packages import changes
from stackbuild.lock.questions import as_image, cautions
from stackbuild.lock.staleness import current_lock, is_current
from stackbuild.probe.fitness import obstacles
from stackbuild.progress import SILENT, Reporter
from stackbuild.publish.location import chosen_registry, configured_registry, required_level
from stackbuild.render.dockerfile import Rendered, render_stack
from stackbuild.settings import load_settings
from stackbuild.stack import values
from stackbuild.stack.catalogue import Location
from stackbuild.stack.load import StackFile, load
from stackbuild.stack.selection import load_selected, select

# A build that finds its image, and has no registry, needs none of these.
if TYPE_CHECKING:
    from stackbuild.fix import loop
    from stackbuild.image import build as image_build
    from stackbuild.publish import builders, push, registry
    from stackbuild.resolve import locking
else:
    loop = lazy_module("stackbuild.fix.loop")
    image_build = lazy_module("stackbuild.image.build")
    builders = lazy_module("stackbuild.publish.builders")
    push = lazy_module("stackbuild.publish.push")
    registry = lazy_module("stackbuild.publish.registry")
    locking = lazy_module("stackbuild.resolve.locking")


@dataclass(frozen=True, kw_only=True)
class BuildOptions:
    """The keywords of `build` and `build_all`."""

    base: str | None = None
    fix: bool = False
    no_cache: bool = False
    probe: bool = True
    offline: bool = False
    gpus: str | None = None
    engine: str | None = None
    push: bool = False
    registry: str | None = None
    require: str | None = None
    builder: str | None = None
    reporter: Reporter = SILENT

    def refuse_conflicts(self) -> None:
        if self.push and not self.probe:
            fix = "Leave out --no-probe or --push."
            raise InputError("only a probed image is pushed", fix=fix)
        if self.fix and not self.probe:
            raise InputError("--fix can't go with --no-probe: it mends what the probe finds")
        if self.fix and self.offline:
            raise InputError("--fix can't go with --offline: it asks the package index")
        if self.offline and (self.push or self.builder):
            raise InputError(f"{'--push' if self.push else '--builder'} can't go with --offline")


P = ParamSpec("P")
Subject = TypeVar("Subject")
Result = TypeVar("Result")


def _keywords_of(
    options: Callable[P, BuildOptions],
) -> Callable[
    [Callable[[Subject, BuildOptions], Result]], Callable[Concatenate[Subject, P], Result]
]:
    """Turns `f(subject, options)` into a function that takes each option as a keyword, and that
    shows those keywords to `help` and to type checkers."""

    def decorate(function: Callable[[Subject, BuildOptions], Result]) -> Any:
        own = inspect.signature(function, eval_str=True)
        subject, _ = own.parameters.values()
        keywords = inspect.signature(options, eval_str=True).parameters.values()
        signature = own.replace(parameters=[subject, *keywords])

        @wraps(function)
        def command(*args: Any, **kwargs: Any) -> Result:
            given: Any = signature.bind(*args, **kwargs).arguments
            return function(given.pop(subject.name), BuildOptions(**given))

        command.__signature__ = signature  # type: ignore[attr-defined]
        return command

    return decorate


@_keywords_of(BuildOptions)
def build(stack: str | Path, options: BuildOptions) -> BuildResult:
    """Build a stack's image. It gets its tags only once it has passed the probe.

    With `fix`, the stack and its lock are changed until it does, or else left as they were."""
    return build_file(load(stack, options.base), options)


@_keywords_of(BuildOptions)
def build_all(stacks: Sequence[str | Path], options: BuildOptions) -> Iterator[BuildOutcome]:
    """Build each stack as the iterator is read. A name that matches none is an error at once."""
    base = values.base(options.base) if options.base else None
    return _outcomes(select(stacks), replace(options, base=base))


def build_file(file: StackFile, options: BuildOptions) -> BuildResult:
    settings, reporter, offline = load_settings(file.folder), options.reporter, options.offline
    place = (chosen_registry if options.push else configured_registry)(options.registry, settings)
    level = required_level(options.require, settings)
    options.refuse_conflicts()
    for note in cautions(file):
        reporter.notice(note)
    may_fix = options.fix and not file.location.shipped
    if options.fix and not may_fix:
        reporter.notice(f"--fix edits no shipped stack. Use it on one with `extends: {file.name}`.")
    lock = read_lock(file.lock_path) if may_fix and file.lock_path else current_lock(file)
    with (
        Fetcher(settings, reporter, offline=offline) as fetcher,
        open_engine(options.engine, reporter, settings=settings, offline=offline) as engine,
    ):
        lab = None
        if place and not offline:
            lab = registry.LabRegistry(fetcher, place, signing=options.push)
        steps = _Steps(options, fetcher, engine, lab)
        steps.look_ahead(file)
        if lock and is_current(file.stack, lock):
            locking.confirm_downloads(file, lock, fetcher, lambda: engine)
        earlier = lock
        fixes: tuple[AppliedFix, ...] = ()
        if may_fix:
            # --no-cache is for the first image: the later ones differ only at the top.
            later = replace(steps, options=replace(options, no_cache=False))
            rounds = chain([steps], repeat(later))
            mended = loop.mend(
                file, earlier, fetcher, engine, lambda *draft: next(rounds).probed_image(*draft)
            )
            file, lock, built, fixes = mended.file, mended.lock, mended.built, mended.fixes
        else:
            lock = lock or locking.write_lock(file, None, fetcher, lambda: engine)
            built = steps.probed_image(file, lock)
        if built.probe and not built.probe.image_passed:
            raise failed_probe(file.name, built.image, built.probe, engine)
        result = replace(steps.tag(file, built), fixes=fixes, changes=changes(earlier, lock))
        if built.probe and not built.probe.passed:
            raise failed_code(file, built.probe)
        if not (lab and options.push):
            return result
        records = Records(fetcher.home)
        pushed = push.push_image(lab, engine, built.image, file, level, records, as_latest=True)
        return replace(result, pushed=pushed.reference, difference=pushed.difference)


@dataclass(frozen=True)
class _Steps:
    """The steps of a build, with what they share."""

    options: BuildOptions
    fetcher: Fetcher
    engine: Engine
    lab: registry.LabRegistry | None

    def look_ahead(self, file: StackFile) -> None:
        """A fault of the GPUs, or a wrong login, should not take a build to come to light."""
        if self.options.probe:
            host = detect()
            gpus = select_gpus(self.options.gpus, host, self.engine)
            for obstacle in obstacles(as_image(file), gpus, host, self.engine):
                self.fetcher.reporter.notice(obstacle)
        if self.lab and self.options.push:
            self.lab.remote(file.name, push=True).check_writable()

    def probed_image(self, file: StackFile, lock: Lock) -> Built:
        rendered = render_stack(file, lock)
        if self.lab and self.options.push:
            push.check_push(self.lab, file, rendered.input_hash, lock.target)
        built = self._existing(file, rendered.input_hash) or self._new(file, lock, rendered)
        self._record(built)
        if not self.options.probe:
            return built
        result = probe_and_record(
            self.engine,
            built.image,
            self.fetcher,
            gpus=self.options.gpus,
            file=file,
            audit=built.audit,
            reuse=not built.audit,
            has_compiled=bool(built.binaries and built.binaries.have_compiled()),
        )
        if built.binaries and result.cpu.status == "pass" and not result.warnings:
            built.binaries.note_compiling()
        return replace(built, probe=result)

    def tag(self, file: StackFile, built: Built) -> BuildResult:
        image, engine = built.image, self.engine
        tags = (f"{file.repository}:{built.input_hash}", file.latest)
        for tag in tags:
            if {tag, f"docker.io/{tag}"}.isdisjoint(image.names):
                engine.tag(image, tag)
        record = self._record(built)
        if (owned := record.tagged_for(file.location.path)) != record:
            Records(self.fetcher.home).put(built.input_hash, owned)
        return BuildResult(
            file.name, tags[0], tags, record.id, image.size, built.probe, engine.name, built.pulled
        )

    def _existing(self, file: StackFile, input_hash: str) -> Built | None:
        """The image of these inputs that the engine has, or else the lab's registry."""
        if self.options.no_cache:
            return None
        if image := self.engine.image(f"{file.repository}:{input_hash}"):
            return Built(image, input_hash)
        if not self.lab:
            return None
        records = Records(self.fetcher.home)
        image = registry.download_if_published(
            self.lab, file.name, input_hash, self.engine, records
        )
        return Built(image, input_hash, pulled=True) if image else None

    def _new(self, file: StackFile, lock: Lock, rendered: Rendered) -> Built:
        job = {}
        if builder := self.options.builder:
            job = builders.builder_options(builder, file, lock, self.lab, self.fetcher)
        return image_build.assemble(
            file, lock, rendered, self.engine, self.fetcher, self.options.no_cache, job
        )

    def _record(self, built: Built) -> Record:
        records, handle = Records(self.fetcher.home), built.image.handle
        if not (record := records.get(built.input_hash, handle)):
            record = Record(handle, self.engine.config_digest(built.image))
            records.put(built.input_hash, record)
        records.touch(built.input_hash, handle)
        return record


def _outcomes(selected: dict[Location, bool], options: BuildOptions) -> Iterator[BuildOutcome]:
    # One after another, so that the layers which they share are in the engine's cache by then.
    for number, (location, is_named) in enumerate(selected.items(), 1):
        name, start = location.path.stem, time.monotonic()
        if len(selected) > 1:
            options.reporter.step(f"[{number}/{len(selected)}] {name}")
        result, error = None, None
        try:
            if not (file := load_selected(location, is_named, options.reporter)):
                continue
            result = build_file(file.on_base(options.base), options)
        except StackbuildError as failure:
            error = failure
        except OSError as failure:
            error = HostError.of(failure)
        yield BuildOutcome(name, options.base, time.monotonic() - start, result, error)
