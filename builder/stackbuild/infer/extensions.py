"""The code in a repository that has to be compiled."""

import re
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name
from pydantic import ValidationError

from stackbuild.check import Compiled, Question, check, choose
from stackbuild.code.project import Project
from stackbuild.facts.versions import key
from stackbuild.infer.discovery import describe_project
from stackbuild.infer.repository import Checkout
from stackbuild.infer.requirements import Clue, Line, Listing, SourceEntry
from stackbuild.infer.translation import translate
from stackbuild.stack.source import Source

_MOST = 100
_COMPILES = re.compile(r"ext_modules|cythonize|Extension\(|cffi_modules|nvcc")
_LOADS = re.compile(r"torch\.utils\.cpp_extension\.load(_inline)?")


def add_extensions(repository: Checkout, project: Project, listing: Listing) -> None:
    """Makes a source of each setup.py that builds an extension for the GPU.

    The project itself is the stack's `code`, so it stays a source only if it compiles something."""
    remarks, kernels = listing.remarks, _kernels(repository)
    if not _COMPILES.search(repository.head(repository.root / "setup.py")) and project.files:
        listing.sources = [one for one in listing.sources if one.path != repository.root]
    scripts = [path for path in repository.files if path.name == "setup.py"]
    for script in repository.first(scripts, _MOST, "setup.py files"):
        text, folder, shown = repository.whole(script), script.parent, repository.name_of(script)
        has_kernels = any(kernel.is_relative_to(folder) for kernel in kernels)
        runs_nvcc = has_kernels and re.search(r"nvcc|\.cu\b", text)
        if not runs_nvcc and not re.search(r"CUDAExtension|CppExtension", text):
            continue
        if folder != repository.root and _is_dispensable(text, project):
            remarks.leave(Line(shown, None, ""), "the code can go on without this extension")
            listing.sources = [one for one in listing.sources if one.path != folder]
            continue
        if all(source.path != folder for source in listing.sources):
            needs = Listing(remarks=remarks)
            name = describe_project(repository, folder, needs)
            translate(needs)
            listed = {package.name for package in listing.packages}
            listing.packages += [one for one in needs.packages if one.name not in listed]
            listing.sources.append(
                SourceEntry(name, Line(shown, None, ""), path=folder, no_deps=True)
            )
    listing.sources = _one_of_each(listing)


def use_nvcc(repository: Checkout, project: Project, listing: Listing, question: Question) -> bool:
    """Whether the code, or its user, will run nvcc in the finished image.

    Where the base has no nvcc, what needs it is left out: most such code has a slower way too."""
    kernels, lack = _kernels(repository), lacks_nvcc(question)
    for source in list(listing.sources) if lack else ():
        if source.path and any(one.is_relative_to(source.path) for one in kernels):
            listing.sources.remove(source)
            listing.remarks.leave(source.line, f"it can't be compiled, since {lack}")
    listing.remarks.guesses += [
        f"Put the package of {one.line} under `source`, since it compiles an extension."
        for one in listing.sources
        if one.path and not one.line.text
    ]
    built = [path.parent for path in repository.files if path.name == "setup.py"]
    built = [one for one in built if _COMPILES.search(repository.head(one / "setup.py"))]
    loose = [one for one in kernels if not any(map(one.is_relative_to, built))]
    loading = (use for use in (*project.uses, *project.optional) if _LOADS.fullmatch(use.name))
    if (use := next(loading, None)) and (loose or not kernels):
        listing.apt.append(Clue("ninja-build", Line(use.file, use.line, "")))
        reason = f"{use.file} compiles an extension when it runs"
    elif loose:
        reason = f"no setup.py builds {repository.name_of(loose[0])}"
    else:
        return False
    if not lack and question.base == "packages" and key(choose(question).cuda) < (12,):
        lack = "this base keeps nvcc in an image only from CUDA 12 on. Use `base: nvidia`"
    if lack:
        listing.remarks.notes.append(f"The code may need nvcc ({reason}), but {lack}.")
    else:
        listing.remarks.guesses.append(f"Kept nvcc in the image (`devel`), since {reason}.")
    return not lack


def lacks_nvcc(question: Question) -> str | None:
    """Why the base that the user asked for can't compile CUDA code, and what to do."""
    verdict = check(replace(question, compiled=(Compiled("it", False, needs_nvcc=True),)))
    if not verdict.problems:
        return None
    remedy = " ".join(verdict.suggestions[:1]).rstrip(".")
    return f"this base has no nvcc for CUDA {choose(question).cuda}. {remedy}"


def _kernels(repository: Checkout) -> list[Path]:
    return [path for path in repository.files if path.suffix == ".cu"]


def _is_dispensable(script: str, project: Project) -> bool:
    """Whether the code imports what the script builds, but only where it may fail."""
    built = set(re.findall(r"""Extension\(\s*(?:name\s*=\s*)?["'](\w+)""", script))
    needed = {use.module for use in (*project.uses, *project.compiled)}
    return (
        bool(built) and built.isdisjoint(needed) and any(_is_tried(one, project) for one in built)
    )


def _is_tried(module: str, project: Project) -> bool:
    return any(use.module == module for use in project.optional)


def _fault(source: SourceEntry) -> str | None:
    keys = ("git", "ref", "archive", "subdirectory")
    try:
        Source.model_validate({key: value for key in keys if (value := getattr(source, key))})
    except ValidationError as error:
        return str(error.errors()[0].get("ctx", {}).get("error", "a stack can't name it"))
    return None


def _one_of_each(listing: Listing) -> list[SourceEntry]:
    sources: dict[str, SourceEntry] = {}
    for source in listing.sources:
        name = canonicalize_name(source.name or (source.path.name if source.path else ""))
        if not re.fullmatch(r"[a-z0-9]([a-z0-9-]*[a-z0-9])?", name):
            listing.remarks.leave(source.line, "the package's name is not known")
        elif fault := _fault(source):
            listing.remarks.leave(source.line, fault)
        elif name in sources:
            listing.remarks.leave(source.line, f"{sources[name].line} builds {name} already")
        else:
            sources[name] = replace(source, name=name)
    return list(sources.values())
