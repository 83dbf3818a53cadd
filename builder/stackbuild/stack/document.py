"""YAML as people type it, read into text, lists and mappings that remember their lines."""

import re
import unicodedata
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from stackbuild.errors import InputError
from stackbuild.host.text import UNREADABLE, decode

MAX_BYTES = 1 << 20
MAX_DEPTH = 20
MAX_VALUES = 50_000  # counted after aliases are expanded

Place = tuple[str | int, ...]

_BLANK = " \t\u00a0\u2000-\u200a\u202f\u3000"
# Only YAML's own punctuation is mended; inside a value, the user's text stays as it is.
_INDENT = re.compile(f"^[{_BLANK}]+")
_KEY = re.compile(f"^( *(?:- +)?[\\w-]+)[{_BLANK}]*(?:\uff1a[{_BLANK}]*|:[{_BLANK}]+)")
_TIGHT_KEY = re.compile(r"^(\w+):(?=\S)")
_DASH = re.compile(f"^( *)[-\uff0d\u2010-\u2014\u2212][{_BLANK}]+")
_COMMENT = re.compile(f"(?:^|[\t\u00a0\u3000][{_BLANK}]*)[#\uff03]")
_TRAILING = re.compile(f"[{_BLANK}]")


@dataclass
class Document:
    path: Path
    values: dict[str, Any] = field(default_factory=dict)
    lines: dict[Place, int] = field(default_factory=dict)

    def where(self, place: Place) -> str:
        """The file and line of a value, or of the nearest thing that holds it."""
        while place and place not in self.lines:
            place = place[:-1]
        return f"{self.path}:{self.lines.get(place, 1)}"


def read_document(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"can't read {path}: {error.strerror}") from None
    return parse_document(content, path)


@lru_cache(256)  # many stacks share a parent
def parse_document(content: bytes, path: Path) -> Document:
    if len(content) > MAX_BYTES:
        raise InputError(f"a stack may have at most {MAX_BYTES:,} bytes", where=str(path))
    lines = yaml_lines(content, path)
    text = "\n".join(lines)
    try:
        roots = list(yaml.compose_all(text, _ShallowLoader))
    except RecursionError:
        raise InputError(f"values are nested more than {MAX_DEPTH} deep", where=str(path)) from None
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, lines, path) from None
    except yaml.reader.ReaderError as error:
        where = f"{path}:{text.count(chr(10), 0, error.position) + 1}"
        raise InputError(f"a control character (U+{error.character:04X})", where=where) from None
    roots = [root for root in roots if root.value != ""]
    document = Document(path)
    if len(roots) > 1:
        where = f"{path}:{roots[1].start_mark.line + 1}"
        raise InputError("a second YAML document begins here; a file holds one stack", where=where)
    if roots and not isinstance(roots[0], yaml.MappingNode):
        where = f"{path}:{roots[0].start_mark.line + 1}"
        raise InputError("a stack is made of `key: value` lines", where=where)
    if roots:
        document.values = _convert(roots[0], (), document)
    return document


def yaml_lines(content: bytes, path: Path) -> list[str]:
    """One for each line of the file, with its punctuation as YAML wants it."""
    return [_mend(line) for line in re.split(r"\r*\n|\r", _decode(content, path))]


def _decode(content: bytes, path: Path) -> str:
    text = decode(content)
    if "\0" in text:
        fix = "If it is text in mixed encodings, save it as UTF-8."
        raise InputError("this file holds NUL bytes", where=str(path), fix=fix)
    return re.sub("[\ufeff\u200b]", "", text).rstrip("\x1a")


def _mend(line: str) -> str:
    while line and _TRAILING.match(line[-1]):
        line = line[:-1]
    # A full-width space takes the room of two. Tabs stay, to be refused by name.
    line = _INDENT.sub(lambda m: re.sub(r"[^\t]", " ", m[0].replace("\u3000", "  ")), line)
    line = _DASH.sub(lambda m: m[0] if m[0].isascii() and "\t" not in m[0] else f"{m[1]}- ", line)
    line = _TIGHT_KEY.sub(r"\1: ", _KEY.sub(r"\1: ", line))
    return line if re.search("['\"]", line.partition("#")[0]) else _COMMENT.sub(" #", line, 1)


class _ShallowLoader(yaml.BaseLoader):
    """Composing recurses, so it is stopped at MAX_DEPTH."""

    depth = 0

    def get_event(self) -> Any:
        event = super().get_event()  # type: ignore[no-untyped-call]
        self.depth += isinstance(event, yaml.CollectionStartEvent)
        self.depth -= isinstance(event, yaml.CollectionEndEvent)
        if self.depth > MAX_DEPTH:
            raise RecursionError
        return event


def _convert(node: yaml.Node, place: Place, document: Document) -> Any:
    document.lines.setdefault(place, node.start_mark.line + 1)
    if len(place) > MAX_DEPTH or len(document.lines) > MAX_VALUES:
        message = f"aliases expand to more than {MAX_VALUES:,} values or {MAX_DEPTH} levels"
        raise InputError(message, where=document.where(place[:1]))
    if isinstance(node, yaml.ScalarNode):
        _refuse_unreadable(node.value, document.where(place))
        return None if not node.style and node.value in ("", "~", "null") else node.value
    if isinstance(node, yaml.SequenceNode):
        return [_convert(item, (*place, n), document) for n, item in enumerate(node.value)]
    mapping: dict[str, Any] = {}
    for key_node, value_node in node.value:
        line = key_node.start_mark.line + 1
        if not isinstance(key_node, yaml.ScalarNode):
            fix = "Put text that starts with { or [ in quotes."
            raise InputError("a key must be text", where=f"{document.path}:{line}", fix=fix)
        _refuse_unreadable(key_node.value, f"{document.path}:{line}")
        key = unicodedata.normalize("NFKC", key_node.value).strip()
        key = _spelt(key, place)
        if key in mapping:
            message = f"`{key}` is given twice; first on line {document.lines[*place, key]}"
            raise InputError(message, where=f"{document.path}:{line}")
        document.lines[*place, key] = line
        mapping[key] = _convert(value_node, (*place, key), document)
    return mapping


def _refuse_unreadable(text: str, where: str) -> None:
    if UNREADABLE in text:
        raise InputError("this line is not UTF-8", where=where, fix="Save the file as UTF-8.")


def _spelt(key: str, place: Place) -> str:
    """The stack's own keys may be written in any case. The user's names stay as they are."""
    match place:
        case ("env",) | ("source", _, "env" | "tools"):
            return key
        case ("source",):
            return key.lower().replace("_", "-")
    return key.lower().replace("-", "_")


def _syntax_error(error: yaml.MarkedYAMLError, lines: list[str], path: Path) -> InputError:
    problem = error.problem or ""
    # For a line with no colon or an open quote, the place where it began is the useful one.
    began = error.context_mark if "scanning" in (error.context or "") else None
    mark = began or error.problem_mark
    number = min(mark.line if mark else 0, len(lines) - 1)
    if UNREADABLE in lines[number].partition("#")[0]:
        _refuse_unreadable(lines[number], f"{path}:{number + 1}")
    fix = None
    # The reader's own words for these quote the value, which may be a password.
    if re.search(r"(undefined|duplicate) (alias|anchor|tag)", f"{error.context} {problem}"):
        problem = "a value starts with *, & or !"
        fix = "Put a value that starts with a symbol in quotes."
    elif "\t" in lines[number]:
        problem, fix = "a tab", "YAML is indented with spaces."
    elif lines[number].startswith("```"):
        problem, fix = "a Markdown code fence", "Remove the lines of backticks."
    elif lines[number].startswith(("<<<<<<<", "=======", ">>>>>>>")):
        problem = "a merge conflict"
    elif "expected ':'" in problem or "mapping values" in problem:
        fix = "Each line is `key: value`, or `- item` in a list. Check this and the line above."
    elif re.search(r"\[.*\w\[", lines[number]):
        fix = 'Within [ ], put a package with extras in quotes: ["gym[atari]"].'
    elif re.search(r"[:-] [>@*!%`]", lines[number]):
        fix = "Put a value that starts with a symbol in quotes."
    return InputError(f"this is not YAML: {problem}", where=f"{path}:{number + 1}", fix=fix)
