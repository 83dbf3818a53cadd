"""What is asked, as written and as understood, and what can be wrong with it."""

from dataclasses import dataclass
from typing import Literal

from stackbuild.facts.gpus import Gpu, as_on_linux
from stackbuild.facts.names import (
    FrameworkRequest,
    parse_cuda,
    parse_framework,
    parse_gpu,
    parse_version,
)

Part = Literal["cuda", "cudnn", "python", "driver", "gpu", "source", "packages"]


@dataclass(frozen=True)
class Compiled:
    """A package that the stack compiles."""

    name: str
    is_framework: bool
    needs_nvcc: bool  # as far as can be told with no network
    gpus: tuple[str, ...] = ()  # the stack's own, whichever are asked about
    gcc: str | None = None
    bazel: str | None = None
    network: bool = False
    architectures: tuple[str, ...] = ()  # as locked; until then they follow from `gpus`


@dataclass(frozen=True)
class Libraries:
    """What a lock or an image holds beside the framework. None where that is not known."""

    cudnn: str | None = None
    ptxas: str | None = None


@dataclass(frozen=True)
class Conflict:
    """A contradiction among a stack's packages."""

    message: str
    remedy: str


@dataclass(frozen=True)
class Question:
    """Text as people write it. What is left out is not judged."""

    framework: str
    cuda: str | None = None
    cudnn: str | None = None
    python: str | None = None
    gpus: tuple[str, ...] = ()
    driver: str | None = None
    base: str | None = None
    """`nvidia`, `packages`, `legacy` or an image reference."""
    compiled: tuple[Compiled, ...] = ()
    held: Libraries = Libraries()
    """What is settled already, and so can't be chosen to suit a GPU."""
    conflicts: tuple[Conflict, ...] = ()


@dataclass(frozen=True)
class Given:
    request: FrameworkRequest
    cuda: str | None
    """A major alone stands for whichever of its minors fits best."""
    cudnn: str | None
    python: str | None
    gpus: tuple[Gpu, ...]
    driver: str | None
    base: str | None
    compiled: tuple[Compiled, ...] = ()
    held: Libraries = Libraries()
    start_up_checked: bool = True
    """Whether the engine enforces an image's NVIDIA_REQUIRE_CUDA."""
    conflicts: tuple[Conflict, ...] = ()

    @property
    def capabilities(self) -> list[str]:
        return [gpu.capability for gpu in self.gpus]


def understand(question: Question) -> Given:
    return Given(
        request=parse_framework(question.framework),
        cuda=parse_cuda(question.cuda) if question.cuda else None,
        cudnn=parse_version(question.cudnn, "cuDNN") if question.cudnn else None,
        python=parse_version(question.python, "Python") if question.python else None,
        gpus=tuple(dict.fromkeys(map(parse_gpu, question.gpus))),
        driver=as_on_linux(parse_version(question.driver, "driver")) if question.driver else None,
        base=question.base or None,
        compiled=question.compiled,
        held=question.held,
        conflicts=question.conflicts,
    )


@dataclass(frozen=True)
class Problem:
    """One reason why a build is ruled out, and the part of the question at fault."""

    part: Part
    message: str
