"""Finds the working containers that a Podman build leaves if it is ended.

They have no labels, and Podman lists nothing that tells them from another program's. But each keeps
its build's options in a file, so a build is marked by a secret that no step asks for.
"""

import os
import re
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_MARK = re.compile(r"stackbuild-(\d+)-[0-9a-f]{12}")


def new_mark() -> str:
    return f"stackbuild-{os.getpid()}-{uuid.uuid4().hex[:12]}"


def option(mark: str) -> str:
    return f"--secret=id={mark},src={os.devnull}"


def marked(storage: Path, wanted: Callable[[str], bool]) -> list[str]:
    found = []
    for path in storage.glob("*-containers/*/userdata/buildah.json"):
        with suppress(OSError):
            if (mark := _MARK.search(path.read_text(errors="replace"))) and wanted(mark[0]):
                found.append(path.parents[1].name)
    return found


def is_orphan(mark: str) -> bool:
    return not Path("/proc", mark.split("-")[1]).exists()
