"""From a STACK argument to files: a path, else the project's stacks/, else the catalogue."""

import difflib
import fnmatch
from dataclasses import dataclass
from pathlib import Path

from stackbuild.errors import InputError
from stackbuild.host import project, shipped

SUFFIXES = (".yaml", ".yml", ".YAML", ".YML")


class UnknownStackError(InputError):
    """No stack has that name."""


@dataclass(frozen=True)
class Location:
    path: Path
    shipped: bool = False  # part of the installed package, where nothing is ever written


def catalogue() -> dict[str, Location]:
    found = {}
    for folder in (shipped.STACKS, project.stacks_folder()):
        for path in sorted(folder.glob("*"), reverse=True):
            if path.suffix in SUFFIXES:
                found[path.stem] = Location(path, folder is shipped.STACKS)
    return dict(sorted(found.items()))


def stack_names() -> list[str]:
    """The names of the project's stacks and of the shipped ones. It reads none of them."""
    return list(catalogue())


def name_for_user(name: str) -> str:
    """Under a shipped stack's name it would hide that one, and be taken for its lock's owner."""
    return f"my-{name}" if (shipped.STACKS / f"{name}.yaml").exists() else name


def refuse_namesake(path: Path) -> None:
    """NAME.yaml and NAME.yml would share one lock and one tag, and one would hide the other."""
    if others := namesakes(path):
        message = f"{path} and {others[0]} are both the stack {path.stem}"
        raise InputError(message, fix="Rename or remove one of them.")


def find_all(argument: str) -> list[Location]:
    if not Path(argument).is_file() and set(argument) & set("*?["):
        known = catalogue()
        matches = [known[name] for name in known if fnmatch.fnmatchcase(name, argument)]
        if not matches:
            raise UnknownStackError(f"no stack matches {argument}", fix="See `stackbuild list`.")
        return matches
    return [find(argument)]


def find(argument: str, *, near: Path | None = None, skip: Path | None = None) -> Location:
    """`near` is the folder of a file that names it; `skip` is that file."""
    folder = near or Path()
    path = folder / argument
    if path.suffix in SUFFIXES and path.is_file():
        installed = shipped.INSTALLED and path.resolve().parent == shipped.STACKS.resolve()
        return Location(path, installed)
    own = project.stacks_folder(folder)
    for place in (folder, own, shipped.STACKS) if near else (own, shipped.STACKS, folder):
        for suffix in SUFFIXES:
            path = place / f"{argument}{suffix}"
            if path.is_file() and not (skip and skip.exists() and path.samefile(skip)):
                return Location(path, place is shipped.STACKS)
    if Path(argument).suffix in SUFFIXES:
        raise InputError(f"there is no file {folder / argument}")
    if (folder / argument).is_file():
        raise InputError(f"{argument} is not a stack: its name must end in .yaml or .yml")
    nearest = difflib.get_close_matches(argument, catalogue(), 1)
    fix = f"Did you mean {nearest[0]}?" if nearest else "See `stackbuild list`."
    raise UnknownStackError(f"there is no stack named {argument}", fix=fix)


def namesakes(path: Path) -> list[Path]:
    """The other files in its folder that are stacks of the same name, such as NAME.yml."""
    others = filter(Path.is_file, map(path.with_suffix, SUFFIXES))
    return [other for other in others if not (path.exists() and other.samefile(path))]
