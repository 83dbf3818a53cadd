"""What a project's Python files and notebooks use from elsewhere."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

import stdlibs
from packaging.specifiers import SpecifierSet

from stackbuild.code.files import CHECK_OUT, ProjectFiles
from stackbuild.code.modules import Modules
from stackbuild.code.package import Package, read_packages
from stackbuild.code.source import Kind, Mention, PythonFile

_TEST = re.compile(r"(^|/)(tests?/|conftest\.py$)|(^|/)test_\w+\.py$|_test\.py$")
_MAIN_SCRIPT = re.compile(r"(\w+_)?(main|train|run)\w*\.py")
_STARTED = re.compile(r"(?<![\w./-])([\w./-]{1,200}\.py)\b|\s-m\s+([\w.]+)")


@dataclass(frozen=True)
class Use:
    """One place that needs a module, or a name in one."""

    name: str
    """In full and without aliases, such as `tensorflow.contrib.layers`."""
    imported: str
    """The start of `name` that an import statement gives as a module."""
    file: str
    """From the project's folder, with forward slashes."""
    line: int
    kind: Kind = "import"
    at_import: bool = True
    """It is outside any function, in a file that is not imported by functions alone."""
    conditional: bool = False
    """It is under an `if` that is no guard, such as `if args.wandb`; or else every import of its
    file or call of its function is."""
    reached: bool = True
    cell: int | None = None

    @property
    def module(self) -> str:
        return self.name.partition(".")[0]


@dataclass(frozen=True)
class Syntax:
    """A file's first use of a construct that only some Pythons can parse."""

    file: str
    line: int
    what: str
    pythons: str
    """A specifier, such as `<3`."""
    reached: bool = True

    def allows(self, python: str) -> bool:
        return SpecifierSet(self.pythons).contains(python, prereleases=True)


@dataclass(frozen=True)
class Project:
    files: tuple[str, ...] = ()
    """Those that were read, the shallowest first. Uses are in this order, and then by line."""
    entries: tuple[str, ...] = ()
    uses: tuple[Use, ...] = ()
    """What it needs of third parties."""
    standard: tuple[Use, ...] = ()
    """What it needs of the standard library of any Python, such as `cPickle` or `tomllib`."""
    optional: tuple[Use, ...] = ()
    """What it uses of third parties, and can do without."""
    fallbacks: Mapping[Use, tuple[Use, ...]] = field(default_factory=dict)
    """Each import in an `except`, with those of its `try`. It is needed if one of them fails."""
    compiled: tuple[Use, ...] = ()
    """What it needs of the extensions that its own setup.py files declare."""
    syntax: tuple[Syntax, ...] = ()
    limits: tuple[str, ...] = ()
    """A sentence for each cause that kept something from being read."""
    imports: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """For each file, those of the project's own that it can't be imported without."""
    empty_submodules: tuple[str, ...] = ()
    """The folders of the git submodules that are not checked out."""

    def lack_of_checkout(self, module: str) -> str | None:
        """A sentence, if the top-level module is named like one of the empty submodules."""
        for folder in self.empty_submodules:
            if folder.rpartition("/")[2].lower().replace("-", "_") == module.lower():
                return f"The git submodule {folder} is empty. {CHECK_OUT}"
        return None


def read_project(
    folder: Path, exclude: Sequence[str] = (), ignore: Sequence[str] = (), python: str | None = None
) -> Project:
    """`exclude` and `ignore` are as under a stack's `code`. With `python`, a branch for that
    version counts, and one for another does not; without, both are optional."""
    tree = ProjectFiles(folder.resolve(), exclude)
    sources = tree.read(python)
    packages = read_packages(tree.folder)
    modules = Modules(packages, tree.modules, sources)
    optional = _Optional(sources)
    links = {file: _links(file, source, modules, optional) for file, source in sources.items()}
    entries = _entries(tree, sources, packages[0], modules)
    reached = _closure(entries, {file: one.imports for file, one in links.items()})
    starts = [*entries, *(file for file, source in sources.items() if source.is_script)]
    needed = _loaded_by(lambda one: one.required, starts, links)
    unconditional = _loaded_by(lambda one: one.unconditional, starts, links)
    at_import = _loaded_by(lambda one: one.at_import, starts, links)
    left_out = set(ignore).union(*(sources[file].patched for file in reached))

    found: dict[tuple[str, bool], dict[Use, None]] = defaultdict(dict)
    syntax: list[Syntax] = []
    fallbacks: dict[Use, tuple[Use, ...]] = {}
    for file, source in sources.items():
        name, is_reached = tree.name_of(file), file in reached
        imports: list[Use] = []
        for one in links[file].outside:
            if _is_within(one.name, left_out) or _is_within(one.name, source.patched):
                continue
            use = Use(
                one.name,
                one.imported,
                name,
                one.line,
                one.kind,
                at_import=one.at_import and file in at_import,
                conditional=one.conditional or file not in unconditional,
                reached=is_reached,
                cell=one.cell,
            )
            owner = "standard" if use.module in _standard_library() else "third party"
            is_needed = file in needed and not optional.holds(one, file)
            found["compiled" if modules.is_compiled(use.name) else owner, is_needed][use] = None
            if use.at_import and use.kind != "attribute":
                imports.append(use)
        if file in needed:
            for use in imports:
                if lines := source.fallbacks.get(use.line):
                    fallbacks[use] = tuple(one for one in imports if one.line in lines)
            syntax += (Syntax(name, at, *what, is_reached) for what, at in source.syntax.items())
    return Project(
        files=tuple(map(tree.name_of, sources)),
        entries=tuple(map(tree.name_of, entries)),
        uses=tuple(found["third party", True]),
        standard=tuple(found["standard", True]),
        optional=tuple(found["third party", False]),
        fallbacks=fallbacks,
        compiled=tuple(found["compiled", True]),
        syntax=tuple(syntax),
        limits=tree.limits(),
        imports={
            tree.name_of(file): frozenset(map(tree.name_of, one.at_import))
            for file, one in links.items()
        },
        empty_submodules=tuple(tree.empty_submodules),
    )


class _Optional:
    """Tells which mentions the code can do without, where that takes more than their own place."""

    def __init__(self, sources: Mapping[Path, PythonFile]) -> None:
        self._sources = sources
        self._flags = {flag for one in sources.values() for flag in one.flags & one.defined}
        tried, plain = set(), set[str]()
        for file, source in sources.items():
            for one in source.mentions:
                if one.at_import and one.kind != "attribute" and not one.dead:
                    if self._is_guarded(one, file):
                        tried.add(one.imported)
                    elif not _TEST.search(file.name):
                        plain.update(_prefixes(one.imported))
        self._only_tried = tried - plain

    def holds(self, mention: Mention, file: Path) -> bool:
        """A function needs no guard of its own for what the project elsewhere only tries."""
        is_retried = not mention.at_import and _is_within(mention.name, self._only_tried)
        return is_retried or self._is_guarded(mention, file)

    def _is_guarded(self, mention: Mention, file: Path) -> bool:
        source = self._sources[file]
        if mention.optional or not source.flags.isdisjoint(mention.conditions):
            return True
        if (mention.conditions & self._flags) - source.assigned:  # a flag from another file
            return True
        is_plain_import = mention.at_import and mention.kind != "attribute"
        return not is_plain_import and _is_within(mention.name, source.tested)


class _Links(NamedTuple):
    """Where a file's mentions lead. The last three sets are kinds of its imports."""

    outside: list[Mention]
    """The mentions that no Python file of the project answers."""
    imports: set[Path]
    required: set[Path]
    unconditional: set[Path]
    at_import: set[Path]


def _links(file: Path, source: PythonFile, modules: Modules, optional: _Optional) -> _Links:
    by_module: dict[str, list[Mention]] = defaultdict(list)
    for mention in source.mentions:
        by_module[mention.name.partition(".")[0]].append(mention)
    places = {top: modules.find(top, group, file) for top, group in by_module.items() if top}
    links, attempts = _Links([], set(), set(), set(), set()), defaultdict[Path, set[bool]](set)
    for mention in source.mentions:
        relative = mention.name.lstrip(".")
        top, *parts = relative.split(".")
        if level := len(mention.name) - len(relative):
            place, parts = file.parents[min(level, len(file.parents)) - 1], [top, *parts]
        elif not (found := places[top]) or modules.is_compiled(mention.name):
            if not mention.dead and not modules.is_generated(top) and top != "__main__":
                links.outside.append(mention)
            continue
        else:
            place = found
        for imported in modules.files(place, parts):
            links.imports.add(imported)
            attempts[imported].add(bool(level))
            # Trying both `from . import a` and `import a` does not make it optional.
            if len(attempts[imported]) > 1 or not optional.holds(mention, file):
                links.required.add(imported)
                if not mention.conditional:
                    links.unconditional.add(imported)
                if mention.at_import:
                    links.at_import.add(imported)
    return links


def _loaded_by(
    kind: Callable[[_Links], set[Path]], starts: list[Path], links: Mapping[Path, _Links]
) -> set[Path]:
    """All files but those that only another kind of import loads, as a backend for apex is loaded
    only under a guard. One that nothing imports may be loaded by its name, and so it counts."""
    imports = {file: kind(one) for file, one in links.items()}
    others = [file for one in links.values() for file in one.imports - kind(one)]
    return _closure([*starts, *(links.keys() - _closure(others, imports))], imports)


def _entries(
    tree: ProjectFiles, sources: Mapping[Path, PythonFile], package: Package, modules: Modules
) -> list[Path]:
    """The main scripts, the commands and a library's packages.

    A main script has a name such as train.py, and is at the top or in the README; or it is the
    first that the README names. Without one, all that the README names count, or else every script.
    """
    names = {file: tree.name_of(file) for file in sources if not _TEST.search(tree.name_of(file))}
    named: list[Path] = []
    for readme in tree.instructions:
        for script, module in dict.fromkeys(_STARTED.findall(tree.text(readme))):
            named += _named(script, names) if script else modules.at_roots(f"{module}.__main__")
    named = [file for file in named if file in names and file.suffix == ".py"]
    at_top = [file for file in names if file.parent == tree.folder]
    main = {file for file in (*at_top, *named) if _MAIN_SCRIPT.fullmatch(file.name)}
    found = {*main, *named[:1]} if main else set(named)
    found.update(package.scripts)
    for target in package.commands.values():
        found.update(modules.at_roots(target.partition(":")[0]))
    inits = [file for file in names if file.name == "__init__.py" and package.name]
    library = [file for file in inits if file.parent.parent in package.roots]
    if not found:
        scripts = [*at_top, *(file for file in names if sources[file].is_script)]
        found.update(file for file in scripts if file.suffix == ".py" or not library)
    found.update(library)
    found = found or {file for file in names if _MAIN_SCRIPT.fullmatch(file.name)}
    return [file for file in sources if file in found] or list(names)


def _named(script: str, names: Mapping[Path, str]) -> list[Path]:
    """A README may give the path from a folder above or below the project's."""
    script = script.removeprefix("./")
    exact = [file for file, name in names.items() if name == script]
    below = (file for file, name in names.items() if name.endswith(f"/{script}"))
    above = (file for file, name in names.items() if script.endswith(f"/{name}"))
    return exact or list(below) or list(above)


def _closure(entries: Sequence[Path], imports: Mapping[Path, set[Path]]) -> set[Path]:
    reached, pending = set(entries), list(entries)
    while pending:
        new = imports[pending.pop()] - reached
        reached |= new
        pending += new
    return reached


def _is_within(name: str, names: set[str]) -> bool:
    return bool(names) and not names.isdisjoint(_prefixes(name))


def _prefixes(name: str) -> Iterator[str]:
    while name:
        yield name
        name = name.rpartition(".")[0]


@cache
def _standard_library() -> frozenset[str]:
    """Of Python 2.7 and later."""
    return stdlibs.stdlib_module_names("2.7") | stdlibs.module_names
