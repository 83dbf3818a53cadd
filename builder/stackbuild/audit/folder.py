"""Reads a file system that is at hand as a folder into a FileTree."""

import os
from collections.abc import Container, Mapping
from pathlib import Path

from stackbuild.audit.scan import Scanner, is_of_interest
from stackbuild.audit.tree import FileTree

_MOUNTED = ("/dev", "/proc", "/sys")
_SEARCHED = ("/opt", "/usr", "/lib")
_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH")


def read_folder(root: Path, env: Mapping[str, str], with_kernels: Container[str] = ()) -> FileTree:
    """Follows no link. Raises OSError for what the image may need and this user can't read."""
    named = [f"{path}/" for key in _SEARCH_PATHS for path in env.get(key, "").split(":")]
    tree, scanner, pending = FileTree(), Scanner(None, False, with_kernels), [""]
    while pending:
        folder = pending.pop()
        try:
            entries = list(os.scandir(f"{root}{folder}"))
        except PermissionError:
            if folder.startswith(_SEARCHED) or any(path.startswith(f"{folder}/") for path in named):
                raise
            continue
        for entry in entries:
            path = f"{folder}/{entry.name}"
            if entry.is_symlink():
                tree.links[path] = os.readlink(entry)
            elif entry.is_dir():
                pending += [path] * (path not in _MOUNTED)
            elif entry.is_file() and is_of_interest(path):
                with open(entry, "rb") as content:
                    if (found := scanner.scan(path, content, entry.stat().st_size)) is not None:
                        tree.files[path] = found
    return FileTree(dict(sorted(tree.files.items())), dict(sorted(tree.links.items())))
