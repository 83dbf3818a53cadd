"""The user's project: the folder that holds `stacks/`, `templates/` and `stackbuild.toml`.

It is found from any folder below it, as git finds a repository. A search may begin at the folder
of a stack's file, so that the stack means the same wherever the user stands. Paths come back
relative where the search began at a relative one, which keeps messages short.
"""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from stackbuild.host.text import decode

SETTINGS_FILE = "stackbuild.toml"
_STACK_FILES = (".yaml", ".yml", ".lock")
# Compose files say `extends` too, but only under a service.
_OUR_KEY = re.compile(r"""framework["']?\s*[:\uff1a]|^\W?["']?extends\b""", re.MULTILINE)
_LONGEST_HEAD = 1 << 16


def root(start: Path = Path()) -> Path:
    """The nearest project at or above `start`, or above the current folder; else that folder.

    Stacks count first, so that a subfolder with settings of its own does not hide them.
    """
    for origin in (start, Path()):
        for marks in (_has_stacks, _has_settings, _has_template):
            if found := next(filter(marks, _upwards(origin)), None):
                return found
    return Path()


def stacks_folder(start: Path = Path()) -> Path:
    return root(start) / "stacks"


def templates_folder(start: Path = Path()) -> Path:
    """Its templates may extend the shipped ones."""
    nearest = (one for one in _upwards(start) if _has_template(one) or _has_stacks(one))
    return (next(nearest, None) or root(start)) / "templates"


def has_templates(start: Path = Path()) -> bool:
    """They may do anything to the image."""
    return any(templates_folder(start).glob("*.j2"))


def settings_files(start: Path = Path()) -> list[Path]:
    """Each `stackbuild.toml` at or above the current folder and `start`, the nearest one last."""
    nearest_first = (folder for origin in (start, Path()) for folder in _upwards(origin))
    found: dict[Path, Path] = {}
    for path in (folder / SETTINGS_FILE for folder in nearest_first):
        if os.path.isfile(path):
            found.setdefault(path.resolve(), path)
    return list(reversed(found.values()))


def _upwards(start: Path) -> Iterator[Path]:
    yield start
    for parent in start.resolve().parents:
        if not is_everyones(parent):
            yield parent if start.is_absolute() else Path(os.path.relpath(parent))


def is_everyones(folder: Path) -> bool:
    """Anyone could leave settings in a folder such as /tmp, and so choose our mirrors."""
    mode = folder.stat().st_mode if os.path.isdir(folder) else 0
    return bool(mode & stat.S_IWOTH and mode & stat.S_ISVTX)


def _has_stacks(folder: Path) -> bool:
    """Other programs have a `stacks` folder too, so it counts only if it is empty or has ours."""
    with suppress(OSError), os.scandir(folder / "stacks") as entries:
        paths = map(Path, entries)
        first = next(paths, None)
        return not first or _is_stack_or_lock(first) or any(map(_is_stack_or_lock, paths))
    return False


def _is_stack_or_lock(path: Path) -> bool:
    if path.suffix.lower() not in _STACK_FILES or not path.is_file():
        return False
    with path.open("rb") as file:
        head = decode(file.read(_LONGEST_HEAD))
    return not head.strip() or bool(_OUR_KEY.search(head))  # an empty one is yet to be written


def _has_settings(folder: Path) -> bool:
    return os.path.isfile(folder / SETTINGS_FILE)


def _has_template(folder: Path) -> bool:
    return os.path.isfile(folder / "templates/Dockerfile.j2")
