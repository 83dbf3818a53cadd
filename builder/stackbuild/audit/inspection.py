"""From a file tree to an Audit."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from stackbuild.audit import sonames
from stackbuild.audit.fatbin import Architecture
from stackbuild.audit.installs import find_installs
from stackbuild.audit.kernels import all_targets, own_targets
from stackbuild.audit.libraries import library_problems, missing_compilers, not_found, triton_notes
from stackbuild.audit.loader import LibraryRequest, Loader
from stackbuild.audit.result import Audit, CompiledPackage
from stackbuild.audit.startup import Startup, start
from stackbuild.audit.tree import NOT_ELF, Binary, Damaged, FileTree
from stackbuild.lock.recipe import COMPILED_FOR, MUST_HAVE_KERNELS

LISTS = "/opt/stackbuild/compiled"


def inspect_image(
    tree: FileTree,
    env: Mapping[str, str],
    framework: str | None = None,
    compiled: Mapping[str, Sequence[str]] = {},
) -> Audit:
    """`compiled` are the libraries of each package that was compiled for the image."""
    startup = _choose(tree, env, framework)
    if startup is None:
        return Audit()
    install = startup.install
    audit = _describe(startup)
    if not startup.uses_cuda:
        problem = (
            f"{install.distribution} {install.version} in {install.site} is built without CUDA."
        )
        return replace(audit, problems=(problem,))
    missing = tuple(not_found(startup.required))
    absent = [name for name in not_found(startup.optional) if name not in missing]
    notes = [f"Optional parts lack {', '.join(absent)}."] if absent else []
    packages = tuple(
        inspect_package(name, paths, tree, startup.loader)
        for name, paths in compiled.items()
        if set(install.entries).isdisjoint(paths)
    )
    unloadable = (
        f"{package.name} links {soname}, which the loader would not find. What a source lists "
        "under `apt` stays out of the image: add the library's package to the stack's own `apt`."
        for package in packages
        for soname in package.missing
    )
    hollow = (
        f"{package.name} was compiled without GPU kernels, though its setup.py has CUDA code. It "
        "may ask for a variable or look for a GPU: read the build's log, and list it under "
        "`source` with that `env`, or with `cuda: false` if you mean to do without."
        for package in packages
        if MUST_HAVE_KERNELS in compiled[package.name] and not (package.sass or package.ptx)
    )
    return replace(
        audit,
        missing=missing,
        compiled=packages,
        problems=(
            *library_problems(tree, startup),
            *missing_compilers(tree, env, install),
            *unloadable,
            *hollow,
        ),
        notes=(*notes, *triton_notes(tree, env, install)),
    )


def inspect_wheel(tree: FileTree) -> Audit:
    """A wheel has needs, but nothing is missing until it is installed somewhere."""
    if startup := _choose(tree, {}, None):
        return _describe(startup)
    return Audit()


def inspect_extension(tree: FileTree) -> Audit:
    """A wheel of any other package, such as torchvision."""
    binaries = {}
    for path, entry in tree.files.items():
        name = path.rpartition("/")[2]
        if isinstance(entry, Damaged) and entry != NOT_ELF:
            raise entry.error(name)
        if isinstance(entry, Binary):
            binaries[name] = entry
    groups = [group for binary in binaries.values() for group in binary.kernels]
    linked = {soname for binary in binaries.values() for soname in binary.linkage.needed}
    general, every = own_targets(groups), all_targets(groups)
    return Audit(
        sass=_written(general.sass),
        ptx=_written(general.ptx),
        all_sass=_written(every.sass),
        all_ptx=_written(every.ptx),
        needs=tuple(sorted(filter(sonames.is_cuda, linked - binaries.keys()))),
    )


def _choose(tree: FileTree, env: Mapping[str, str], framework: str | None) -> Startup | None:
    """The first framework built for CUDA, else the first of any kind."""
    first = None
    for install in find_installs(tree, env):
        if framework in (None, install.layout.name):
            startup = start(tree, env, install)
            if startup.uses_cuda:
                return startup
            first = first or startup
    return first


def _describe(startup: Startup) -> Audit:
    install = startup.install
    groups = [group for loaded in startup.own for group in loaded.binary.kernels]
    own, every = own_targets(groups), all_targets(groups)
    packages = {path.removeprefix(install.site).split("/")[1] for path in install.entries}
    homes = tuple(f"{install.site}/{package}{end}" for package in packages for end in "/.")
    requests = (*startup.required, *startup.optional)
    bundled = {r.soname for r in requests if r.found and r.found.path.startswith(homes)}

    def wanted(requests: Iterable[LibraryRequest]) -> set[str]:
        names = {r.soname for r in requests if r.by in startup.own or r.by.path.startswith(homes)}
        return set(filter(sonames.is_cuda, names - bundled))

    needs = wanted(startup.required)
    return Audit(
        framework=install.layout.name,
        distribution=install.distribution,
        version=install.version,
        cuda=startup.toolkit.cuda,
        cudnn=startup.toolkit.cudnn,
        bundles_cuda=any(sonames.stem(soname) == "cudart" for soname in bundled),
        sass=_written(own.sass),
        ptx=_written(own.ptx),
        all_sass=_written(every.sass),
        all_ptx=_written(every.ptx),
        needs=tuple(sorted(needs)),
        optional=tuple(sorted(wanted(startup.optional) - needs)),
    )


def _written(architectures: Iterable[Architecture]) -> tuple[str, ...]:
    return tuple(map(str, sorted(architectures)))


def listed_libraries(files: Mapping[str, bytes]) -> dict[str, list[str]]:
    """By package, from the files under LISTS."""
    return {
        path.rpartition("/")[2]: content.decode(errors="replace").splitlines()
        for path, content in sorted(files.items())
    }


def inspect_package(
    name: str, paths: Sequence[str], tree: FileTree, loader: Loader
) -> CompiledPackage:
    """The loader has the framework in it, as an extension finds it."""
    binaries = {path: entry for path in paths if isinstance(entry := tree.get(path), Binary)}
    begin = len(loader.requests)
    for path in binaries:
        loader.load(path)
    own = {path.rpartition("/")[2] for path in binaries}
    linked = {soname for binary in binaries.values() for soname in binary.linkage.needed}
    groups = [group for binary in binaries.values() for group in binary.kernels]
    # A library that it links statically has code for more GPUs than the package runs on.
    planned = {word for line in paths if line.startswith(COMPILED_FOR) for word in line.split()}
    its_own = [
        group
        for group in groups
        if planned.issuperset(str(one) for one in group.targets.sass if not one.suffix)
    ]
    targets = all_targets(its_own if any(group.targets.sass for group in its_own) else groups)
    return CompiledPackage(
        name,
        sass=tuple(map(str, sorted(targets.sass))),
        ptx=tuple(map(str, sorted(targets.ptx))),
        needs=tuple(sorted(filter(sonames.is_cuda, linked - own))),
        missing=tuple(soname for soname in not_found(loader.requests[begin:]) if soname not in own),
    )
