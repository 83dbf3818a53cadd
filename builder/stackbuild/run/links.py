"""Links in the workspace that lead to nothing in the container, such as `data -> ../datasets`."""

import os
import posixpath
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path, PurePosixPath

from stackbuild.engine.interface import Mount
from stackbuild.host.text import as_argument, escaped

# Every run pays for the search, and a project may hold a data set.
_DEPTH = 3
_MOST_IN_A_FOLDER = 1000
_MOST_FOLDERS = 200
_MOST_NAMED = 3


def link_notices(workspace: Mount, mounts: Sequence[Mount]) -> list[str]:
    """Each names a link, with the mount that would make it work."""
    needed: dict[str, tuple[Path, Path]] = {}
    for link in _links(workspace.source):
        name = link.relative_to(workspace.source)
        text, real = Path(os.readlink(link)).as_posix(), Path(os.path.realpath(link))
        place = posixpath.normpath(posixpath.join(workspace.target, name.parent.as_posix(), text))
        is_served = any(PurePosixPath(place).is_relative_to(mount.target) for mount in mounts)
        if not is_served and place != "/" and os.path.exists(real):
            needed.setdefault(place, (name, real))
    notices = [
        f"{name} is a link to {real}, which the container can't reach there. Add "
        f"`-v {as_argument(f'{real}:{place}')}`, or list that under `mounts` in the stack's `run`."
        for place, (name, real) in islice(needed.items(), _MOST_NAMED)
    ]
    if len(needed) > _MOST_NAMED:
        notices[-1] += f" There are {len(needed) - _MOST_NAMED:,} more such links."
    return list(map(escaped, notices))


def _links(top: Path) -> Iterator[Path]:
    """The nearest first. Hidden folders and Python environments are full of links for the host."""
    folders = deque([(top, 1)])
    for _ in range(_MOST_FOLDERS):
        if not folders:
            return
        folder, depth = folders.popleft()
        with suppress(OSError), os.scandir(folder) as listing:
            entries = sorted(islice(listing, _MOST_IN_A_FOLDER), key=lambda entry: entry.name)
            if any(entry.name in ("pyvenv.cfg", "conda-meta") for entry in entries):
                continue
            for entry in entries:
                if entry.is_symlink():
                    yield Path(entry)
                elif depth < _DEPTH and entry.is_dir() and not entry.name.startswith("."):
                    folders.append((Path(entry), depth + 1))
