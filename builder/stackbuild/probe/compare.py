"""Compare what an image loaded and computed with what it should have."""

import re
from dataclasses import dataclass

from stackbuild.host.text import counted
from stackbuild.probe.driver_errors import beyond_compiling
from stackbuild.probe.result import Stage, Versions
from stackbuild.probe.transcript import Transcript
from stackbuild.probe.workload import Exercise, exercises

_STEPS = {
    "start": "the start of Python",
    "import": "the import of the framework",
    "device": "the choice of the device",
    "versions": "the reading of the libraries' versions",
    "libcuda": "the loading of the driver",
    "driver": "the start of the driver",
    "loads": "the making of the workloads",
    "timed matmul": "the large matrix product",
    "timed dcgan": "the DCGAN step",
    "timed script": "the script",
    "memory": "the reading of the memory in use",
    "soak": "the soak",
    "packages": "the import of the stack's packages",
    "code": "the imports of the code",
}
# Frameworks log the reason for which they gave up on a GPU, and raise something vaguer later.
LOGGED_CAUSES = (
    r"cannot open shared object|[Cc]ould not (load|create)|Cannot dlopen|Failed to (load|create)"
    r"|CUDA_ERROR_|CU(DNN|BLAS)_STATUS_|Ignoring visible gpu|Loaded runtime CuDNN|libdevice|ptxas"
    r"|failed call to cu"
)


@dataclass(frozen=True)
class Expectation:
    """The lock's versions and the stack's own checks. The defaults suit anyone's image."""

    framework: str | None = None
    version: str | None = None
    python: str | None = None
    cuda: str | None = None
    cudnn: str | None = None
    base: str | None = None
    gpus: tuple[str, ...] = ()
    imports: tuple[str, ...] = ()
    checks: tuple[str, ...] = ()  # Python source, run in the cpu stage
    timeout: int | None = None  # seconds for the cpu stage, and for each GPU
    # The names under the stack's pip, conda and source. None if the image does not tell them.
    packages: tuple[str, ...] | None = ()
    has_compiled: bool = False  # on this CPU, in an image with the same binaries

    @property
    def optional(self) -> tuple[str, ...]:
        """The exercises whose failure is only a warning.

        cuFFT of CUDA 11.7 fails on an RTX 4090 that does all else well. And a stack carries what
        it compiles with, but many good images from elsewhere have no compiler.
        """
        return ("fft",) if self.version else ("fft", "compiled")

    def differences(self, loaded: Versions, *, linked_in: bool = False) -> list[str]:
        """`linked_in`: the framework may hold CUDA and cuDNN inside itself, out of sight."""
        found = []
        for name, locked, actual, may_hide in (
            (self.framework, self.version, loaded.framework, False),
            ("Python", self.python, loaded.python, False),
            ("CUDA", self.cuda, loaded.cuda, linked_in),
            ("cuDNN", self.cudnn, loaded.cudnn, linked_in),
        ):
            if locked and actual and not same_release(locked, actual):
                found.append(f"the lock has {name} {locked}, but the image loads {actual}")
            elif locked and not actual and not may_hide:
                found.append(f"the lock has {name} {locked}, but the image can't load any")
        return found


def same_release(one: str, other: str) -> bool:
    """Whether the numbers that both versions give are equal: 7.6.5.32 is 7.6, 3.1 is not 3.10."""
    first, second = _numbers(one), _numbers(other)
    shared = min(len(first), len(second))
    return first[:shared] == second[:shared] if shared else one == other


def _numbers(version: str) -> list[int]:
    release = re.match(r"[0-9]{1,9}(\.[0-9]{1,9})*", version)
    return [int(part) for part in release[0].split(".")] if release else []


@dataclass(frozen=True)
class Marks:
    stage: Stage
    framework: str | None
    versions: Versions
    warnings: tuple[str, ...]


def mark(
    transcript: Transcript, expectation: Expectation, seconds: int, imported: str | None = None
) -> Marks:
    """`imported` tells of the stack's packages, for the account of a pass."""
    start = transcript.values.get("start") or {}
    libraries = transcript.values.get("versions") or {}
    versions = Versions(
        transcript.values.get("import"),
        start.get("python"),
        libraries.get("cuda"),
        libraries.get("cudnn"),
    )
    problems: list[str] = []
    warnings: list[str] = []
    for step, failure in transcript.failures.items():
        said = f"{failure.text}\n{transcript.stderr}"  # a linker's words are only in the log
        if step == "compiled" and (obstacle := beyond_compiling(said, versions.cuda)):
            warnings.append(f"{title_of(step)} failed, because {obstacle}")
        elif step in expectation.optional:
            warnings.append(f"{title_of(step)} failed: {failure.summary}")
        elif not problems:  # what follows a failure is its echo
            problems.append(f"{title_of(step)} failed: {failure.summary}")
            if step in ("device", *(each.name for each in exercises())):
                problems.append(transcript.last_words(LOGGED_CAUSES))
    if not transcript.complete:
        problems.append(interruption(transcript, seconds))
    elif start and not start.get("framework"):
        wanted = expectation.framework or "framework that stackbuild knows"
        problems.append(f"no Python interpreter in the image has any {wanted}")

    right, remarks = [], []
    for exercise in exercises():
        result = transcript.values.get(exercise.name) or {}
        if result.get("remark"):
            remarks.append((exercise, result["remark"]))
        if "numbers" not in result:
            continue
        if mistake := exercise.mistake(result["numbers"]):
            blamed = warnings if exercise.name in expectation.optional else problems
            blamed.append(f"the {exercise.title} {mistake}")
        else:
            right.append(exercise.title)
    if libraries:
        problems += expectation.differences(versions, linked_in=libraries["linked_in"])

    if problems:
        stage = Stage("fail", "\n".join(filter(None, problems)))
    else:
        stage = Stage("pass", _account(transcript, right, remarks, imported))
    return Marks(stage, start.get("framework"), versions, tuple(warnings))


def interruption(transcript: Transcript, seconds: int, subject: str = "the probe") -> str:
    """Where and how a run stopped short."""
    place = f"in {title_of(transcript.unfinished)}" if transcript.unfinished else "between steps"
    if not transcript.values and not transcript.unfinished:
        place = "before its first step"
    if transcript.exit_code is None:
        return f"{subject} hung {place}, and was stopped after {seconds} s"
    return f"{subject} {transcript.death} {place}\n{transcript.last_words()}".rstrip()


def title_of(step: str) -> str:
    titles = _STEPS | {each.name: f"the {each.title}" for each in exercises()}
    return titles.get(step, f"the stack's {step}" if step.startswith("check ") else f"`{step}`")


def _account(
    transcript: Transcript,
    right: list[str],
    remarks: list[tuple[Exercise, str]],
    imported: str | None,
) -> str:
    """What a pass stands for, which is less where the framework could not do everything."""
    parts = [f"right answers: {', '.join(right)}" if right else "imported; nothing was computed"]
    titles: dict[str, list[str]] = {}
    for exercise, remark in remarks:
        titles.setdefault(remark, []).append(exercise.title)
    parts += [f"{', '.join(names)}: {remark}" for remark, names in titles.items()]
    if modules := sum(step.startswith("import ") for step in transcript.values):
        listed = counted(modules, "module")
        imported = f"{imported} and {listed}" if imported else f"imported {listed}"
    if imported:
        parts.append(imported)
    if checks := sum(step.startswith("check ") for step in transcript.values):
        parts.append(f"ran {counted(checks, 'check')}")
    return "; ".join(parts)
