"""Reads frameworks, versions and GPUs as people write them."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache

from stackbuild.errors import InputError
from stackbuild.facts.frameworks import frameworks
from stackbuild.facts.gpus import Gpu, find_gpu, generations, model, models, words
from stackbuild.facts.tables import items, table
from stackbuild.facts.versions import key

NVIDIA_BUILD = "nv"
"""The variant of `nvidia-tensorflow`, alone or before the month of the build: `nv22.12`."""

_NUMBER = r"[0-9]{1,6}"
_RELEASE = rf"{_NUMBER}(?:\.{_NUMBER}){{0,3}}"
_CLAUSE = re.compile(
    rf"(?P<operator>===|==|~=|!=|<=|>=|<|>|=|@|:|-|)v?(?P<version>{_RELEASE})"
    rf"(?P<tail>\.[*x]|\.?post{_NUMBER}|(?:a|b|rc|\.?dev)[0-9]{{1,9}}|)(?:\+(?P<local>[a-z0-9.]+))?"
)
_VARIANT = r"cu(?:da)?-?(?P<digits>[0-9]{2}x|[0-9]{2,3})"
_REQUEST = re.compile(
    rf"(?P<name>[a-z]+(?:[-_ ][a-z]+)*?)(?:[-_]{_VARIANT}(?:mkl)?)?"
    r" ?(?:\[(?P<extras>[^\]]*)\])? ?(?P<clauses>(?:[=<>~!@:(]|-?v?[0-9]).*)?"
)
_COUNT = re.compile(
    r"^([1-9][0-9]? ?[x\u00d7*] ?)+|( [x\u00d7*] ?[1-9][0-9]?)+$",
    re.IGNORECASE,
)
# What packages put around a driver's version: nvidia-driver-535-server, 535.104.05-0ubuntu1, 470xx.
_DRIVER_PACKAGE = re.compile(
    r"(?:(?:nvidia|cuda)-(?:(?:drivers?|headless|utils|dkms|open)-)*|[0-9]:)?"
    r"(?:(?P<full>[0-9]+\.[0-9.]+)(?:-[0-9][\w.+~]*)?|(?P<branch>[0-9]+)(?:xx)?)"
    r"(?:[ -]\(?(?:server|open|dkms|grid|lts|proprietary)\)?)*"
)
_SAYS_WHICH = re.compile(r"\b(ada|pro|blackwell|turing|pascal|maxwell)\b")
_CPU_ONLY = "is a build without GPU support"
_EXAMPLES = {"cudnn": "7.6.5", "python": "3.6", "driver": "535.104.05"}


@dataclass(frozen=True)
class FrameworkRequest:
    name: str
    specifier: str = ""
    """As for pip, except that `==1.13` stands for any patch of 1.13."""
    variant: str | None = None
    """`cu113`, `cu12x`, `cu12`, or NVIDIA's build of TensorFlow."""

    @property
    def pinned(self) -> str | None:
        """The version after a lone `==`."""
        found = re.fullmatch(r"==([^,*]+)", self.specifier)
        return found[1] if found else None

    def __str__(self) -> str:
        framework = frameworks()[self.name]
        plain = framework.aliases[0]
        if not self.variant:
            return plain + self.specifier
        name = framework.with_variant.format(variant=self.variant, digits=self.variant[2:])
        if self.pinned and name == f"{plain}[{self.variant}]":
            return f"{plain}{self.specifier}+{self.variant}"
        if self.variant.startswith(NVIDIA_BUILD) and self.variant != NVIDIA_BUILD:
            return f"{name}{self.specifier}+{self.variant}"
        return name + self.specifier


@lru_cache(1024)
def parse_framework(text: str) -> FrameworkRequest:
    """Read `PyTorch`, `TF 1.13`, `torch==1.11.0+cu113`, `cupy-cuda12x`, `jax[cuda12]>=0.5`."""
    found = _REQUEST.fullmatch(_tidy(text).lower())
    if not found:
        raise InputError(
            f"{text!r} is not a framework with an optional version",
            fix="Write it like tensorflow==1.13.1, torch>=2.1 or jax.",
        )
    spelling = re.sub(r"[_ ]", "-", found["name"])
    specifier, local = _specifier(found["clauses"] or "", text)
    if spelling.endswith("-cpu") or "cpu" in (local, found["extras"]):
        raise InputError(f"{text!r} {_CPU_ONLY}", fix="Leave out `cpu`.")
    if spelling == "nvidia-tensorflow" or (local or "").startswith(NVIDIA_BUILD):
        return _nvidia_build(text, spelling, specifier, local)
    name = _framework_name(spelling)
    if local and not re.fullmatch(_VARIANT, local):
        raise InputError(f"+{local} in {text!r} is not a CUDA variant", fix="One is like +cu118.")
    named = {found["digits"]} | {
        match["digits"] for match in re.finditer(_VARIANT, f"{found['extras']} {local}")
    }
    variants = sorted(f"cu{digits}" for digits in named if digits)
    if len(variants) > 1:
        raise InputError(f"{text!r} names both {' and '.join(variants)}", fix="Keep one.")
    if variants and "{" not in frameworks()[name].with_variant:
        raise InputError(
            f"{frameworks()[name].title} has no variant {variants[0]}",
            fix="Give the CUDA version on its own.",
        )
    return FrameworkRequest(name, specifier, variants[0] if variants else None)


@lru_cache(1024)
def parse_cuda(text: str) -> str:
    """Read `cu100`, `10.0`, `CUDA 10.0` or `10.0.130` as `10.0` or `10.0.130`.

    `12`, `cu12` and `12.x` give `12`, which leaves the minor open.
    """
    tidy = _tidy(text).lower()
    bare = re.sub(r"^(cuda ?toolkit|cuda|cu)?[ =:-]*(version[ :]*)?v?", "", tidy)
    if re.fullmatch(rf"[0-9]{{1,2}}\.[0-9]{{1,2}}(\.{_NUMBER})?", bare):
        return ".".join(map(str, key(bare)))
    if re.fullmatch(r"[6-9][0-9]|[12][0-9]{2}", bare):
        return f"{bare[:-1]}.{bare[-1]}"
    if found := re.fullmatch(r"([1-9]|[12][0-9])(\.?x|\.\*)?", bare):
        return found[1]
    raise InputError(f"{text!r} is not a CUDA version", fix="Write it like 12, 10.0 or cu100.")


@lru_cache(1024)
def parse_version(text: str, what: str) -> str:
    """Read a version of `cudnn`, `python` or `driver`: `v7.6.5`, `py36`, `R535`, `535-server`."""
    kind = what.lower()
    prefix = r"^(cudnn|c?python|py|cp|(nvidia[ -])?driver|r)?[ =:-]*(version[ :]*)?v?"
    bare = re.sub(r"\.[x*]$", "", re.sub(prefix, "", _tidy(text).lower()))
    if kind == "driver":
        bare = _unpackaged(bare) or _unpackaged(_tidy(text).lower()) or bare
    advice = f"Write it like {_EXAMPLES.get(kind, '1.2.3')}."
    if not re.fullmatch(_RELEASE, bare):
        raise InputError(f"{text!r} is not a {what} version", fix=advice)
    if kind == "driver":
        if key(bare) < (100,):
            raise InputError(
                f"{text!r} is not a driver version; it looks like a CUDA version",
                fix=f"Use the number that nvidia-smi prints after `Driver Version`. {advice}",
            )
        # Drivers keep their leading zeros: 470.82.01.
        return bare
    if kind == "python":
        bare = re.sub(r"^([23])([0-9]{1,2})$", r"\1.\2", bare)
        if key(bare)[0] not in (2, 3) or len(key(bare)) > 3:
            raise InputError(f"there is no Python {bare}", fix=advice)
    if kind == "cudnn" and re.fullmatch(r"[0-9]{4,5}", bare):
        # What cudnnGetVersion() returns, and so what logs show: 7605, or 90100 from cuDNN 9.
        bare = f"{bare[0]}.{bare[1:-2]}.{bare[-2:]}"
    return ".".join(map(str, key(bare)))


@lru_cache(1024)
def parse_gpu(text: str) -> Gpu:
    """Read `GTX 1060`, `Tesla V100-SXM2-16GB`, `4x A100`, `6.1` or `sm_61`. A count is dropped."""
    tidy = _COUNT.sub("", _tidy(text))
    found = re.fullmatch(
        r"(?:(?:sm|compute|cc)[_ -]?)?([1-9][0-9]?)\.([0-9])[af]?"
        r"|(?:(?:sm|compute|cc)[_ -]?)([1-9][0-9]?)([0-9])[af]?",
        tidy.lower(),
    )
    if found:
        capability = ".".join(part for part in found.groups() if part)
        if capability not in generations() and key(capability) < max(map(key, generations())):
            raise InputError(
                f"no GPU for x86-64 has compute capability {capability}",
                fix=f"Those known are {', '.join(generations())}.",
            )
        return Gpu(f"sm_{capability.replace('.', '')}", capability)
    _refuse_shared_name(tidy)
    if gpu := find_gpu(tidy):
        _refuse_several(tidy)
        return gpu
    near = _nearest(model(tidy), models(), cutoff=0.7)
    raise InputError(
        f"unknown GPU {text!r}",
        fix=(f"Did you mean {models()[near].name}? " if near else "")
        + "A compute capability, such as 8.6, serves for any NVIDIA GPU.",
    )


def gpu_name_as_locked(text: str, locked: Iterable[str]) -> str:
    """The name that a GPU had when its stack was locked. The facts may since have dropped or
    changed that name, or found that several cards share it."""
    tidy = _COUNT.sub("", _tidy(text))
    if kept := next((name for name in locked if model(name) == model(tidy)), None):
        return kept
    return ((find_gpu(tidy) if cards_called(tidy) else None) or parse_gpu(text)).name


def known_gpus(names: Iterable[str]) -> tuple[str, ...]:
    """Those that the facts can judge. They may not refuse a name in a lock or on an image."""
    known = []
    for name in names:
        with suppress(InputError):
            known.append(parse_gpu(name).name)
    return tuple(known)


def _unpackaged(driver: str) -> str | None:
    found = _DRIVER_PACKAGE.fullmatch(driver)
    return (found["full"] or found["branch"]) if found else None


@lru_cache(1024)
def cards_called(text: str) -> tuple[str, ...]:
    """The cards of several generations that share this name; none if it tells which."""
    name = words(text)
    for row in table("gpu-namesakes"):
        is_shared = re.match(rf"(gpu \d+ )?(nvidia )?(geforce )?({row['pattern']})\b", name)
        if is_shared and not _SAYS_WHICH.search(name):
            return tuple(items(row["cards"]))
    return ()


def _refuse_shared_name(text: str) -> None:
    if cards := cards_called(text):
        raise InputError(
            f"GPUs of several generations are called {text!r}",
            fix=f"Say which it is: {' or '.join(cards)}. "
            "`stackbuild doctor` on that machine tells.",
        )


def _refuse_several(text: str) -> None:
    """What follows a GPU's name is taken for a suffix, so a second GPU would go unjudged."""
    pieces = re.sub(r"[,;/+&|\u3001]|\b(and|or)\b", " ", text).split()
    halves = ((pieces[:cut], pieces[cut:]) for cut in range(1, len(pieces)))
    if any(all(find_gpu(" ".join(half)) for half in pair) for pair in halves):
        raise InputError(
            f"{text!r} names more than one GPU",
            fix="Give each its own --gpu, or in a stack write a list: `gpus: [T4, A100]`.",
        )


def _tidy(text: str) -> str:
    """Undo full-width characters, invisible ones, stray quotes and spacing."""
    normal = unicodedata.normalize("NFKC", text)
    normal = re.sub("[\u2010-\u2015\u2212]", "-", normal).replace("\u3002", ".")
    visible = "".join(char for char in normal if unicodedata.category(char) != "Cf")
    return " ".join(visible.split()).strip("'\" ")


def _nearest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:

    return next(iter(get_close_matches(word, list(known), n=1, cutoff=cutoff)), None)


def _framework_name(spelling: str) -> str:
    for framework in frameworks().values():
        if re.fullmatch(framework.spellings, spelling):
            return framework.name
    near = "tensorflow" if spelling == "keras" else _nearest(spelling, [*frameworks(), "torch"])
    raise InputError(
        f"unknown framework {spelling!r}",
        fix=f"Did you mean {near}?" if near else f"Those known are {', '.join(frameworks())}.",
    )


def _nvidia_build(text: str, spelling: str, specifier: str, local: str | None) -> FrameworkRequest:
    month = re.fullmatch(r"nv([0-9]{2})\.([0-9]{1,2})", local or "")
    if (local and not month) or _framework_name(spelling.removeprefix("nvidia-")) != "tensorflow":
        raise InputError(
            f"{text!r} is not one of NVIDIA's TensorFlow builds",
            fix="Write it like nvidia-tensorflow==1.15.5+nv22.12.",
        )
    variant = f"{NVIDIA_BUILD}{month[1]}.{int(month[2]):02}" if month else NVIDIA_BUILD
    return FrameworkRequest("tensorflow", specifier, variant)


def _specifier(text: str, whole: str) -> tuple[str, str | None]:
    """The version clauses in pip's form, and the local label if there is one."""
    if not text:
        return "", None
    clauses, local = [], None
    parts = re.split(r",|(?<=[0-9*]) (?=[<>!])", text.strip("()"))
    for part in parts:
        found = _CLAUSE.fullmatch(re.sub(r"(?<![0-9]) | (?![0-9])", "", part))
        if not found:
            raise InputError(
                f"{part.strip()!r} in {whole!r} is not a version",
                fix="Write it like ==1.13.1, or >=2.1,<2.4.",
            )
        ranged = found["operator"] in ("~=", "!=", "<=", ">=", "<", ">")
        operator = found["operator"] if ranged else "=="
        version = ".".join(map(str, key(found["version"])))
        tail = re.sub(r"^(post|dev)", r".\1", found["tail"])
        if tail in (".*", ".x"):
            tail = ".*" if operator == "!=" else ""
        if found["local"] and (ranged or len(parts) > 1):
            raise InputError(f"+{found['local']} in {whole!r} needs one exact version before it")
        if operator == "~=" and "." not in version:
            raise InputError(f"~= in {whole!r} needs two numbers", fix=f"Write ~={version}.0.")
        clauses.append(operator + version + tail)
        local = found["local"]
    return ",".join(clauses), local
