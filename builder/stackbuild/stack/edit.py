"""Changing a stack's values in its own text, so that its comments and layout stay.

PyYAML's nodes say where each value stands. Only the lines of the value that changes are rewritten,
and every other line keeps its bytes. A round-trip library would not do: it respells the whole file,
and refuses what `document` forgives.
"""

import codecs
import copy
import difflib
import json
import re
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import yaml

from stackbuild.errors import InputError
from stackbuild.host.text import encoding_of
from stackbuild.stack.document import Document, Place, parse_document, yaml_lines
from stackbuild.stack.write import Guess, is_guess, printable, value_text

_WIDTH = 100
_REASON, _REASON_GOES_ON = "# fix: ", "#      "
_EARLIER_REASON = re.compile(rf"^ *{_REASON}.*\n(?: *{_REASON_GOES_ON}.*\n)*\Z", re.MULTILINE)
_GUESS_MARK = re.compile(r"\s+# guess: \S+$")
# The parts of a line that the reader mends or can't decode, and that an edit leaves alone.
_KEY_AND_GAP = re.compile(r"^\s*[\w-]+\s*[:\uff1a]\s*(?=\S)")
_COMMENT = re.compile(r"(?<!\S)#.*")


@dataclass(frozen=True)
class StackText:
    """One stack file's bytes. A `reason` becomes a comment above the line that it explains.

    A place is a path of keys and indexes, such as `("pip", 2)`. Each edit is read back, and raises
    InputError unless it has changed that value and no other. A list in brackets stays so, unless
    an item is to get a comment."""

    path: Path
    content: bytes

    @property
    def document(self) -> Document:
        return parse_document(self.content, self.path)

    def get(self, place: Place) -> Any:
        """This file's own value, or None. A single item stands for a list of it."""
        value: Any = self.document.values
        for step in place:
            if isinstance(step, int):
                value = _listed(value)[step]
            else:
                value = value.get(step) if isinstance(value, dict) else None
        return value

    def items(self, place: Place) -> list[str]:
        return _listed(self.get(place))

    def is_guess(self, place: Place) -> bool:
        if self.get(place) is None:
            return False
        start = self._node(place).start_mark.index
        return is_guess(self._text[self._line_start(start) : self._line_end(start + 1)])

    def set(self, place: Place, value: str, reason: str = "") -> Self:
        """Replaces a value, or adds the key."""

        def change(holder: Any) -> None:
            holder[place[-1]] = value

        if self._is_in_brackets(place[:-1]) and not (reason or isinstance(value, Guess)):
            node = self._node(place)
            start, end = node.start_mark.index, node.end_mark.index
            edited = self._text[:start] + _quoted_like(node, value) + self._text[end:]
            return self._checked(edited, place[:-1], change)
        this = self._as_block(place[:-1], list if isinstance(place[-1], int) else dict)
        if place not in this.document.lines:
            line = f"{place[-1]}: {value_text(value)}"
            return this._checked(this._appended(place[:-1], line, reason), place[:-1], change)
        text, node = this._text, this._node(place)
        start, end = this._entry_start(place), this._line_end(node.end_mark.index)
        before = text[start : node.start_mark.index].rstrip(" ")
        comment = _GUESS_MARK.sub("", text[node.end_mark.index : end])
        # A guess is known by its line's only comment, so one that has the user's is theirs.
        line = f"{before} {value_text(str(value) if comment else value)}{comment}"
        edited = this._above(start, reason) + line + text[end:]
        return this._checked(edited, place[:-1], change)

    def append(self, place: Place, item: str, reason: str = "") -> Self:
        """Adds an item to a list, and the list if there is none."""
        if self._is_in_brackets(place) and not (reason or isinstance(item, Guess)):
            this, edited = self, self._added_in_brackets(self._node(place), item)
        else:
            this = self._as_block(place, list)
            edited = this._appended(place, f"- {value_text(item)}", reason)
        return this._checked(edited, place, lambda holder: holder.append(item), list)

    def remove(self, place: Place, reason: str = "") -> Self:
        """A key goes with its last entry, since an empty one would cancel what the parent has."""
        while len(place) > 1:
            holder = self.get(place[:-1])
            if not isinstance(holder, str) and len(holder) > 1:
                break
            place = place[:-1]
        if self._is_in_brackets(place[:-1]) and not reason:
            edited = self._removed_from_brackets(self._node(place[:-1]), int(place[-1]))
            return self._checked(edited, place[:-1], lambda holder: holder.pop(place[-1]))
        this = self._as_block(place[:-1], list if isinstance(place[-1], int) else dict)
        text, node = this._text, this._node(place)
        start, end = this._entry_start(place), this._line_end(_end(node))
        comments = [c for c in this._comments(start, end) if not _GUESS_MARK.match(f" {c}")]
        kept = "".join(f"{this._indent(start)}{comment}\n" for comment in comments)
        edited = this._above(start, reason) + kept + text[end + 1 :]
        return this._checked(edited, place[:-1], lambda holder: holder.pop(place[-1]))

    def as_mapping(self, key: str, name: str) -> Self:
        """From a key's short form to its long one: `code: X` becomes `code:` and `path: X`."""
        value = self.get((key,))
        if not isinstance(value, str):
            return self
        this = self._as_block((), dict)
        text, start = this._text, this._node((key,)).start_mark.index
        indent = this._indent(this._entry_start((key,)))
        edited = f"{text[:start].rstrip(' ')}\n{indent}  {name}: {text[start:]}"
        return this._checked(edited, (), lambda holder: holder.update({key: {name: value}}))

    @cached_property
    def _text(self) -> str:
        """As the reader sees it, which is line for line the file."""
        return "\n".join(yaml_lines(self.content, self.path)).removesuffix("\n") + "\n"

    @cached_property
    def _values(self) -> dict[str, Any]:
        """As if the file ended in a line break, which a closing `|` block would take as its own."""
        return parse_document(self._text.encode(), self.path).values

    @cached_property
    def _punctuation(self) -> str:
        """The text with its values blanked out, so that a `#` or a `,` within one is not found."""
        text = list(self._text)
        for token in yaml.scan(self._text, yaml.BaseLoader):
            if isinstance(token, yaml.ScalarToken):
                start, end = token.start_mark.index, token.end_mark.index
                text[start:end] = re.sub(".", "_", self._text[start:end])
        return "".join(text)

    @cached_property
    def _root(self) -> yaml.Node:
        return next(root for root in yaml.compose_all(self._text, yaml.BaseLoader) if root.value)

    def _pair(self, place: Place) -> tuple[yaml.Node, yaml.Node]:
        """The key's node and the value's. An item, or the root, is its own key."""
        if not place:
            return self._root, self._root
        holder, step = self._node(place[:-1]), place[-1]
        if isinstance(step, int):
            item = holder.value[step] if isinstance(holder, yaml.SequenceNode) else holder
            return item, item
        key, value = holder.value[list(self.get(place[:-1])).index(step)]
        return key, value

    def _node(self, place: Place) -> yaml.Node:
        return self._pair(place)[1]

    def _is_in_brackets(self, place: Place) -> bool:
        node = self._node(place) if place in self.document.lines else None
        return isinstance(node, yaml.SequenceNode) and bool(node.flow_style)

    def _added_in_brackets(self, node: yaml.Node, item: str) -> str:
        """On a line of its own, if the last item has one."""
        text = self._text
        if not node.value:
            start = text.index("[", node.start_mark.index) + 1
            return text[:start] + _quoted_like(node, item) + text[start:]
        last = node.value[-1]
        item, end = _quoted_like(last, item), last.end_mark.index
        lead = text[self._line_start(last.start_mark.index) : last.start_mark.index]
        line_end = self._line_end(end)
        if lead.strip():
            return f"{text[:end]}, {item}{text[end:]}"
        if node.end_mark.index <= line_end:
            return f"{text[:end]},\n{lead}{item}{text[end:]}"
        if self._comma_after(last, node) is not None:
            return f"{text[:line_end]}\n{lead}{item},{text[line_end:]}"
        return f"{text[:end]},{text[end:line_end]}\n{lead}{item}{text[line_end:]}"

    def _removed_from_brackets(self, node: yaml.Node, number: int) -> str:
        """Without the item and one comma. A line that this leaves blank goes too."""
        text, item = self._text, node.value[number]
        start, end = item.start_mark.index, item.end_mark.index
        before = node.value[number - 1]
        comma = self._comma_after(item, node)
        is_last = item is node.value[-1]
        if is_last and re.fullmatch(r"\s*,\s*", text[before.end_mark.index : start]):
            return text[: before.end_mark.index] + text[end:]
        if comma is None:
            comma = self._comma_after(before, node)
        assert comma is not None
        if comma < start:
            text, start, end = text[:comma] + text[comma + 1 :], start - 1, end - 1
        else:
            text = text[:comma] + text[comma + 1 :]
        head, tail = text[:start], text[end:].lstrip(" ")
        if tail.startswith("\n"):
            head = head.rstrip(" ").removesuffix("\n")
        elif tail.startswith("#") and head.endswith(("[", ",")):
            head += " "
        return head + tail

    def _comma_after(self, item: yaml.Node, holder: yaml.Node) -> int | None:
        gap = re.compile(r"(?:\s|#.*\n)*,")
        found = gap.match(self._text, item.end_mark.index, holder.end_mark.index)
        return found.end() - 1 if found else None

    def _as_block(self, place: Place, kind: type) -> Self:
        """With a key for this list or mapping, and a line for each of its entries."""
        this = self._as_block(place[:-1], dict) if place else self
        if place and place not in this.document.lines:
            edited = this._appended(place[:-1], f"{place[-1]}:", "")
            return this._checked(
                edited, place[:-1], lambda holder: holder.update({place[-1]: None})
            )
        text, (key, node) = this._text, this._pair(place)
        if isinstance(node, yaml.CollectionNode) and not node.flow_style:
            return this
        entries: list[tuple[yaml.Node, yaml.Node]] = [(node, node)] if this.get(place) else []
        if isinstance(node, yaml.CollectionNode):
            entries = [one if kind is dict else (one, one) for one in node.value]
        start = text.index(":", key.end_mark.index) + 1 if place else node.start_mark.index
        end = this._line_end(node.end_mark.index)
        indent = f"{this._indent(this._entry_start(place))}  " if place else ""
        comments = this._comments(start, end)
        lines = [f"  {comments.pop()}" if len(comments) == 1 else ""]
        lines += (indent + comment for comment in comments)
        dash = "- " if kind is list else ""
        lines += (indent + dash + text[a.start_mark.index : b.end_mark.index] for a, b in entries)
        edited = text[:start] + "\n".join(lines) + text[end:]
        value = (_listed(this.get(place)) if kind is list else this.get(place)) or None
        change = {place[-1]: value} if place else {}
        return this._checked(edited, place[:-1], lambda holder: holder.update(change))

    def _appended(self, place: Place, line: str, reason: str) -> str:
        """The text with one more entry at the end of a block, which may have none yet."""
        key, node = self._pair(place)
        if self.get(place):
            indent = self._indent(self._line_start(_entries(node)[0].start_mark.index))
        else:
            step = self._list_indent() if line.startswith("- ") else "  "
            indent = self._indent(self._line_start(key.start_mark.index)) + step
        end = self._line_end(_end(node)) + 1
        return f"{self._text[:end]}{_comment(reason, indent)}{indent}{line}\n{self._text[end:]}"

    def _list_indent(self) -> str:
        """How far this file sets a dash in from its key."""
        for key, node in self._root.value:
            if isinstance(node, yaml.SequenceNode) and not node.flow_style:
                line = self._line_start(node.value[0].start_mark.index)
                return self._indent(line)[key.start_mark.column :]
        return "  "

    def _above(self, start: int, reason: str) -> str:
        """The text before a line, with this reason in place of one that an earlier edit gave."""
        return _EARLIER_REASON.sub("", self._text[:start]) + _comment(reason, self._indent(start))

    def _comments(self, start: int, end: int) -> list[str]:
        return _COMMENT.findall(self._punctuation, start, end)

    def _entry_start(self, place: Place) -> int:
        return self._line_start(self._pair(place)[0].start_mark.index)

    def _line_start(self, index: int) -> int:
        return self._text.rfind("\n", 0, index) + 1

    def _line_end(self, index: int) -> int:
        """Of the line on which a value ends. A `|` block ends after its line break."""
        return self._text.index("\n", index - 1)

    def _indent(self, start: int) -> str:
        rest = self._text[start:]
        return " " * (len(rest) - len(rest.lstrip(" ")))

    def _checked(
        self, text: str, place: Place, change: Callable[[Any], object], kind: type = dict
    ) -> Self:
        """`change` does to the values at `place` what `text` is meant to."""
        expected = holder = copy.deepcopy(self._values)
        for number, step in enumerate(place, 1):
            holder[str(step)] = holder[str(step)] or (kind() if number == len(place) else {})
            holder = holder[str(step)]
        change(holder)
        try:
            edited = replace(self, content=self._encoded(text))
            if edited._values == expected:
                return edited
        except (InputError, UnicodeError):
            pass
        fix = "Write it as plain `key: value` and `- item` lines, with no anchors."
        where = self.document.where(place)
        raise InputError("this part of the stack can't be edited", where=where, fix=fix)

    def _encoded(self, text: str) -> bytes:
        """In the file's encoding and line endings, with its own bytes for each unchanged line."""
        encoding = encoding_of(self.content)
        decoded = self.content.decode(encoding, "surrogateescape").replace("\x1a", "")
        parts = re.split(r"(\r*\n|\r)", decoded)
        usual = parts[1] if len(parts) > 1 else "\n"
        saved, endings = parts[::2], [*parts[1::2], usual]
        old, new = self._text.split("\n")[:-1], text.split("\n")[:-1]
        lines: list[str] = []
        for tag, a, b, c, d in difflib.SequenceMatcher(None, old, new, False).get_opcodes():
            for offset, line in enumerate(new[c:d]):
                kept = saved[a + offset] if tag == "equal" else _as_saved(line, old, saved)
                lines += (kept, endings[a + offset] if a + offset < b else usual)
        edited = "".join(lines[:-1] if saved[-1] else lines)
        if self.content.startswith(codecs.BOM_UTF16_BE):  # which Python's utf-16 would turn round
            return codecs.BOM_UTF16_BE + edited.encode("utf-16-be")
        return edited.encode(encoding, "surrogateescape")


def _as_saved(line: str, read: Sequence[str], saved: Sequence[str]) -> str:
    """A new line, with the key and the comment that it has from old lines as the file had them."""
    for part in (_KEY_AND_GAP, _COMMENT):
        for as_read, as_saved in zip(read, saved, strict=False):
            new, old, own = map(part.search, (line, as_read, as_saved))
            if new and old and own and new[0] == old[0]:
                line = line[: new.start()] + own[0] + line[new.end() :]
                break
    return line


def _quoted_like(neighbour: yaml.Node, item: str) -> str:
    """An item for a list in brackets, where a comma or a bracket needs quotes too."""
    style = getattr(neighbour, "style", None)
    if style == "'" and item.isascii() and item.isprintable() and "'" not in item:
        return f"'{item}'"
    return json.dumps(item) if style == '"' or re.search(r"[][{},?:#]", item) else value_text(item)


def _listed(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    return [] if value is None else [value]


def _entries(node: yaml.Node) -> list[yaml.Node]:
    """A list's items, or a mapping's keys and values."""
    if isinstance(node, yaml.MappingNode):
        return [part for pair in node.value for part in pair]
    return list(node.value)


def _end(node: yaml.Node) -> int:
    """A block's own end mark lies past the comments that follow it."""
    if isinstance(node, yaml.CollectionNode) and not node.flow_style:
        return _end(_entries(node)[-1])
    return int(node.end_mark.index)


def _comment(reason: str, indent: str) -> str:
    lines = textwrap.wrap(
        printable(reason),
        _WIDTH,
        initial_indent=indent + _REASON,
        subsequent_indent=indent + _REASON_GOES_ON,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return "".join(f"{line}\n" for line in lines)
