"""`check`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from stackbuild import check as rules
from stackbuild.check.fit import NO_GPU, Judge, as_asked, judge_for
from stackbuild.errors import IncompatibleError, InputError, StackbuildError
from stackbuild.facts.gpus import Support, short_name
from stackbuild.facts.names import parse_framework
from stackbuild.lazy import lazy_module
from stackbuild.lock.questions import as_built, as_image, with_conflicts
from stackbuild.progress import SILENT, Reporter
from stackbuild.stack import values
from stackbuild.stack.catalogue import Location, UnknownStackError, find, find_all
from stackbuild.stack.fleet import Machine, read_fleet
from stackbuild.stack.load import StackFile, load_at

# Only a check of published images needs these, and they would double the time of any other.
if TYPE_CHECKING:
    from stackbuild.fetch import fetcher as fetching
    from stackbuild.publish import location, suitability
    from stackbuild.publish import registry as registries
else:
    fetching = lazy_module("stackbuild.fetch.fetcher")
    location = lazy_module("stackbuild.publish.location")
    registries = lazy_module("stackbuild.publish.registry")
    suitability = lazy_module("stackbuild.publish.suitability")


@dataclass(frozen=True)
class FleetFit:
    """One stack on one model of GPU in one machine."""

    stack: str
    machine: str
    gpu: str | None  # None on a machine that has none
    driver: str | None
    runs: Support
    verdict: Literal["ok", "untested", "incompatible"]
    reasons: tuple[str, ...]
    fields: Mapping[str, str] = field(default_factory=dict, hash=False)  # the lab's own, as text

    @property
    def short_gpu(self) -> str | None:
        """The GPU's name without its brands, such as `RTX 4090`."""
        return short_name(self.gpu) if self.gpu else None


def check(
    subject: str | Path,
    *,
    cuda: str | None = None,
    cudnn: str | None = None,
    python: str | None = None,
    gpus: Sequence[str] = (),
    driver: str | None = None,
    base: str | None = None,
) -> rules.Verdict:
    """Judge a stack, or a requirement such as `torch==2.5`. The options replace the stack's."""
    found = _stack_or_requirement(str(subject))
    question, as_of = _question(found, cuda, cudnn, python, base, fixed=bool(gpus or driver))
    return rules.check(replace(question, gpus=tuple(gpus) or question.gpus, driver=driver), as_of)


def check_fleet(
    fleet: str | Path,
    subject: str | Path = "*",
    *,
    cuda: str | None = None,
    cudnn: str | None = None,
    python: str | None = None,
    base: str | None = None,
    registry: str | None = None,
    published: bool = False,
    reporter: Reporter = SILENT,
) -> list[FleetFit]:
    """Judge a stack, a glob of stacks or a requirement on every machine of a fleet file; or
    the images that it matches in `registry`, or if `published` in the configured one."""
    machines = read_fleet(fleet)
    if published or registry is not None:
        if cuda or cudnn or python or base:
            fix = "Leave out --cuda, --cudnn, --python and --base."
            raise InputError("a published image is judged as it is", fix=fix)
        return _published_fits(str(subject), registry, machines, reporter)
    subjects, is_glob = _subjects(str(subject))
    fits: list[FleetFit] = []
    for found in subjects:
        name = found if isinstance(found, str) else found.path.stem
        try:
            question, as_of = _question(found, cuda, cudnn, python, base, fixed=True)
        except StackbuildError as error:
            # Only a fault of that file is passed over; one in an option is the same for all.
            if not (is_glob and error.where):
                raise
            reporter.notice(f"Leaving out {name}: {error}")
            continue
        fits += _fits(name, judge_for(question, as_of), machines)
    if not fits:
        raise InputError(f"no stack that matches {subject} can be read")
    return fits


def _published_fits(
    subject: str, registry: str | None, machines: Sequence[Machine], reporter: Reporter
) -> list[FleetFit]:
    subject, settings = location.subject_in_registry(subject)
    with fetching.Fetcher(settings, reporter) as fetcher:
        lab = registries.LabRegistry(fetcher, location.chosen_registry(registry, settings))
        images = suitability.chosen(lab.latest(), subject)
    if not images:
        see = f"--registry {registry}" if registry else "--published"
        raise InputError(
            f"no published image matches {subject}", fix=f"See `stackbuild list {see}`."
        )
    judges = [(image.name, suitability.judge_of(image)) for image in images]
    return [one for name, judge in judges for one in _fits(name, judge, machines)]


def _question(
    found: Location | str,
    cuda: str | None,
    cudnn: str | None,
    python: str | None,
    base: str | None,
    *,
    fixed: bool,
) -> tuple[rules.Question, date | None]:
    if base:
        base = values.base(base)
    changes = {"cuda": cuda, "cudnn": cudnn, "python": python, "base": base}
    given: dict[str, Any] = {part: value for part, value in changes.items() if value}
    if isinstance(found, str):
        return rules.Question(found, **given), None

    file = load_at(found)
    if cuda or cudnn or python:
        # Other versions may call for another release or base than the stack has now.
        question = with_conflicts(replace(file.stack.question(), **given), file.stack)
    else:
        question = replace((as_image if fixed else as_built)(_on_base(file, base)), **given)
    return question, file.stack.day()


def _on_base(file: StackFile, base: str | None) -> StackFile:
    try:
        return file.on_base(base)
    except IncompatibleError:  # which the verdict will tell
        return file


def _fits(name: str, judge: Judge, machines: Sequence[Machine]) -> Iterator[FleetFit]:
    for machine in machines:
        for gpu in machine.gpus or (None,):
            one = judge(as_asked(gpu.name, gpu.capability), machine.driver) if gpu else NO_GPU
            where = (machine.name, gpu.name if gpu else None, machine.driver)
            yield FleetFit(name, *where, one.runs, one.verdict, one.reasons, machine.fields)


def _subjects(text: str) -> tuple[Sequence[Location | str], bool]:
    """And whether they come from a glob. `jax[cuda12]` and `torch==2.*` only look like one."""
    if set(text) & set("*?[") and not Path(text).is_file():
        try:
            return find_all(text), True
        except UnknownStackError:
            if not set(text) & set("=<>["):
                raise
    return [_stack_or_requirement(text)], False


def _stack_or_requirement(text: str) -> Location | str:
    try:
        return find(text)
    except UnknownStackError as unknown:
        try:
            parse_framework(text)
        except InputError as error:
            is_like_a_stack = "Did you mean" in (unknown.fix or "") and "=" not in text
            raise (unknown if is_like_a_stack else error) from None
        return text
