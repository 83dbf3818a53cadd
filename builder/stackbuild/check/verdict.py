"""The answer to a question, with the notes that don't change it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date
from typing import Literal

from stackbuild.check.compiling import is_compiled, source_problems
from stackbuild.check.defaults import UNPACKAGED_PYTHONS, held_cudnn, overrules_cudnn
from stackbuild.check.judgement import Judgement, judge
from stackbuild.check.kernels import gpu_support
from stackbuild.check.libraries import cudnn_predates
from stackbuild.check.question import Given, Libraries, Problem, Question, understand
from stackbuild.check.rules import cuda_of, needs_legacy, nvidia_base_problems
from stackbuild.check.suggestions import Fix, fixes, is_remedy
from stackbuild.facts.bases import legacy_cudas
from stackbuild.facts.builds import Build
from stackbuild.facts.cuda import packaged_cudnn, toolkit, toolkits
from stackbuild.facts.frameworks import frameworks
from stackbuild.facts.quirks import quirks
from stackbuild.facts.recipes import recipe_rows
from stackbuild.facts.versions import agree, at_least, key, minor
from stackbuild.host.text import joined

_ON_ARM = re.compile(r"\bG[HB][ -]?\d", re.IGNORECASE)
THREE_CUDA_VERSIONS = (
    "Three things are called the CUDA version. nvidia-smi prints the newest that the driver "
    "supports: if yours came from there, leave it out and give the driver. nvcc prints that of "
    "the host's toolkit, which no image uses. The one meant here is that in the image, which "
    "must be one that the wheel is built for."
)


def notes(judgement: Judgement, given: Given) -> tuple[str, ...]:
    if judgement.problems:
        wrong_cuda = given.cuda and any(problem.part == "cuda" for problem in judgement.problems)
        return (*judgement.doubts, *([THREE_CUDA_VERSIONS] if wrong_cuda else []))
    build = judgement.build
    cuda = cuda_of(build, given)
    return (
        *judgement.doubts,
        *_variant(judgement, given),
        *_libraries(build, given, cuda),
        *_host(build, given, cuda),
        *_recipe(build, given),
        *(quirk.reason for quirk in quirks("note", build, cuda, given.capabilities)),
    )


def _variant(judgement: Judgement, given: Given) -> Iterator[str]:
    build, first = judgement.build, judgement.among[0]
    if key(build.version) < key(first.version):
        yield f"{build} fits what was given better than the newer {first.version}."
    plain = [one for one in judgement.among if one.version == build.version and one.on_pypi]
    if plain and not build.on_pypi and not given.request.variant:
        yield (
            f"This is the {build.variant} build from the project's own index. "
            f"The wheel on PyPI is for CUDA {plain[0].cuda}."
        )


def _libraries(build: Build, given: Given, cuda: str) -> Iterator[str]:
    if overrules_cudnn(build, given):
        own = " ".join(filter(None, ("cuDNN", held_cudnn(build, given))))
        why = "does not use cuDNN" if build.cudnn_rule == "optional" else f"brings its own {own}"
        yield f"{build} {why}, so cuDNN {given.cudnn} is not installed."
    elif given.cudnn and build.supply == "image" and key(cuda) < (11,):
        yield from _unknown_cudnn(build, given, given.cudnn, cuda)
    if build.supply == "image" and not build.cuda_range and key(cuda) < key(build.cuda):
        yield (
            f"{build} is built with CUDA {build.cuda}. CUDA {cuda} has the libraries that it "
            "loads, but may lack newer functions in them."
        )
    if given.python and minor(given.python) in UNPACKAGED_PYTHONS:
        yield f"There is a wheel for Python {given.python}, but images get 2.7, or 3.5 and later."


def _unknown_cudnn(build: Build, given: Given, cudnn: str, cuda: str) -> Iterator[str]:
    known, way_out = packaged_cudnn(cuda), "NVIDIA's apt repositories may have it: `base: legacy`."
    if (held := legacy_cudas(cuda)) and (given.base == "legacy" or needs_legacy(build, cuda)):
        known = tuple(sorted(held[0].cudnn + held[0].other_cudnn, key=key))
        way_out = "Locking shows whether NVIDIA's apt repositories have it."
    if known and not any(agree(one, cudnn) for one in known):
        yield (
            f"No package of cuDNN {cudnn} is known for CUDA {minor(cuda)}, only of "
            f"{', '.join(known)}. {way_out}"
        )


def _host(build: Build, given: Given, cuda: str) -> Iterator[str]:
    kit = toolkit(cuda)
    if kit and given.driver and not at_least(given.driver, kit.min_driver):
        yield (
            f"Driver {given.driver} runs CUDA {kit.version} through minor-version compatibility: "
            "everything works but compiling PTX and features that need a newer driver."
        )
    if not given.base and key(cuda) >= (11,):
        for problem in nvidia_base_problems(build, given):
            yield f"This stack needs the packages base: {problem.message}."
    if not given.base and needs_legacy(build, cuda) and (held := legacy_cudas(cuda)):
        yield (
            f"CUDA {minor(cuda)} comes on the legacy base, which needs Docker Hub for Ubuntu "
            f"{held[0].ubuntu}, Ubuntu's archive and NVIDIA's apt repositories, or their mirrors."
        )
    for gpu in given.gpus:
        if _ON_ARM.search(gpu.name):
            yield f"{gpu.name} comes in Arm machines, and the images are for x86-64."
        if gpu_support(build, gpu, cuda) == "jit":
            yield (
                f"{build} has no kernels for {gpu}. The driver compiles them from PTX, "
                "which can take many minutes on the first run."
            )
        if older := cudnn_predates(build, given, cuda_of(build, given), gpu):
            yield f"The driver compiles the kernels of cuDNN {older} for {gpu} from PTX."


def _recipe(build: Build, given: Given) -> list[str]:
    rows = recipe_rows("note", build.framework, build.version) if is_compiled(build, given) else []
    return [row["reason"] for row in rows]


@dataclass(frozen=True)
class Verdict:
    """Whether the versions work together, why not, and what would."""

    verdict: Literal["ok", "untested", "incompatible"]
    problems: tuple[Problem, ...] = ()
    suggestions: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    fixes: tuple[Fix, ...] = ()
    """The suggestions that are changes, as questions."""
    subject: str = ""
    """The release that was judged, such as `TensorFlow 1.13.2`."""

    def as_json(self) -> dict[str, object]:
        return {
            "verdict": self.verdict,
            "subject": self.subject,
            "problems": [{"part": one.part, "message": one.message} for one in self.problems],
            "suggestions": list(self.suggestions),
            "notes": list(self.notes),
        }


def check(question: Question, as_of: date | None = None) -> Verdict:
    """Judge what is given: it passes if some official build fits all of it."""
    given = understand(question)
    return verdict_of(question, given, judge(given, as_of.isoformat() if as_of else None))


def stack_problems(build: Build, given: Given) -> dict[Problem, str]:
    """Those of what the stack adds to the framework, each with its remedy."""
    conflicts = {Problem("packages", one.message): one.remedy for one in given.conflicts}
    return dict(source_problems(build, given)) | conflicts


def verdict_of(question: Question, given: Given, judgement: Judgement) -> Verdict:
    remarks, subject = notes(judgement, given), str(judgement.build)
    if faults := stack_problems(judgement.build, given):
        every = (*judgement.problems, *faults)
        return Verdict(
            "incompatible", every, tuple(dict.fromkeys(faults.values())), subject=subject
        )
    if judgement.problems and is_compiled(judgement.build, given):
        others = _other_toolkits(given, judgement)
        return Verdict("incompatible", judgement.problems, others, subject=subject)
    if not judgement.problems:
        return Verdict("untested" if judgement.doubts else "ok", notes=remarks, subject=subject)
    gpus = joined([gpu.name for gpu in given.gpus] or ["them"], "and")
    # Every remedy changes the stack, and so what is locked.
    question, given = replace(question, held=Libraries()), replace(given, held=Libraries())
    if is_remedy(given):
        text = f"Name {gpus} in the stack's `gpus`, and run `stackbuild lock --update` on it."
        found: tuple[Fix, ...] = (Fix(text, question),)
    else:
        found = fixes(question, given, judgement)
    advice = [fix.text for fix in found]
    if not found:
        title = frameworks()[given.request.name].title
        advice = [
            f"No official build of {title} is known to run on {gpus}; it takes a build from source."
        ]
    elif given.gpus and _no_build_runs(given):
        advice.insert(0, f"No official build of {given.request} runs on {gpus}.")
    return Verdict("incompatible", judgement.problems, tuple(advice), remarks, found, subject)


def _other_toolkits(given: Given, refused: Judgement) -> tuple[str, ...]:
    """What to change where the framework is compiled."""
    names = tuple(gpu.name for gpu in given.gpus)
    mine = tuple(replace(one, gpus=names, architectures=()) for one in given.compiled)
    given = replace(given, held=Libraries())
    if is_remedy(replace(given, compiled=mine)):
        return ("Add the GPU to the stack's `gpus`, which are what it is compiled for.",)
    fitting = [
        cuda
        for cuda in toolkits()
        if is_remedy(replace(given, cuda=cuda, cudnn=None, base=None, compiled=mine))
    ]
    if not fitting:
        return ("No CUDA fits all of that: leave out the Python, the driver or a GPU.",)
    if refused.build.cuda in fitting:
        return (f"Use CUDA {refused.build.cuda}, and leave out the cuDNN and the base.",)
    later = [cuda for cuda in fitting if key(cuda) > key(refused.build.cuda)]
    return (f"Compile it for CUDA {later[0] if later else fitting[-1]}, which may take patches.",)


def _no_build_runs(given: Given) -> bool:
    only_gpus = replace(given, cuda=None, cudnn=None, python=None, driver=None, base=None)
    return bool(judge(only_gpus).problems)
