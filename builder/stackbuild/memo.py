"""Files that only save time: one that is damaged, or can't be written, is no fault."""

import hashlib
from contextlib import suppress
from pathlib import Path

from stackbuild.atomic import write_atomically


def recall(path: Path) -> bytes | None:
    with suppress(OSError):
        held = path.read_bytes()
        if hashlib.sha256(held[32:]).digest() == held[:32]:
            return held[32:]
    return None


def remember(path: Path, content: bytes) -> None:
    with suppress(OSError):
        write_atomically(path, hashlib.sha256(content).digest() + content)
