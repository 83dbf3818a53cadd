"""Text that people saved, and text that they will read or type."""

import json
import os
import re
import shlex
from collections.abc import Sequence

UNREADABLE = "\ufffd"


def decode(content: bytes) -> str:
    """UTF-8, UTF-16 or UTF-32. Any other byte becomes UNREADABLE, which in a comment does no harm.

    Code pages are not guessed: a guess can be wrong about a short file, even a valid UTF-8 one.
    """
    return content.decode(encoding_of(content), "replace")


def encoding_of(content: bytes) -> str:
    """The one that `decode` uses, for writing a file back as it was saved."""
    return json.detect_encoding(content)


def abridged(names: Sequence[str], most: int) -> str:
    """The first few, and a count of the rest: `a, b and 3 more`."""
    shown = ", ".join(names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


def joined(words: Sequence[str], conjunction: str) -> str:
    """As in a sentence: `a, b and c`."""
    *rest, last = words
    return f"{', '.join(rest)} {conjunction} {last}" if rest else last


def sentence(message: str) -> str:
    """With a capital and a full stop."""
    is_plain_word = re.match(r"[a-z]+ ", message)  # unlike sm_86 or nvidia-tensorflow
    return (message[0].upper() + message[1:] if is_plain_word else message).rstrip(".") + "."


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def escaped(text: str) -> str:
    """A stranger's text on one line, with nothing that a terminal would act on."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def as_argument(text: str) -> str:
    """For a command that the user is told to type."""
    if os.name != "nt":
        return shlex.quote(text)
    return f'"{text}"' if " " in text else text
