"""A fleet as a spreadsheet saves it: finding the table, and undoing what became of its numbers."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from difflib import get_close_matches
from itertools import islice
from pathlib import Path

from stackbuild.errors import InputError
from stackbuild.facts.cuda import toolkits
from stackbuild.facts.versions import at_least
from stackbuild.host.text import UNREADABLE, decode
from stackbuild.stack.values import plain

SUFFIXES = (".csv", ".tsv")
_DELIMITERS = ",;\t|"
_MOST_TITLE_ROWS = 50
# Headings, without case, spaces or punctuation. Of several for a machine's name, the first counts.
_NAME = (
    *("name", "hostname", "host", "machinename", "machine", "nodename", "node"),
    *("computername", "computer", "servername", "server", "workstation"),
)
_GPUS = re.compile(r"(nvidia)?(gpu|graphicscard)s?[0-9]*((model|name|type)s?)?[0-9]*")
_DRIVER = re.compile(r"(nvidia|gpu)?drivers?(version)?")
_NOTHING = ("none", "no", "n/a", "na", "-", "0", "[]")
_UNKNOWN = (*_NOTHING, "?", "unknown", "#n/a")
_SEPARATOR = re.compile(r"[,;+&|/\r\n\u3001]|\band\b")
_MEMORY = re.compile(r"[0-9]+ ?[GM]i?B?", re.IGNORECASE)
_AS_TEXT = "Write it with a `v` before it, as in v535.104.05, which a spreadsheet leaves alone."


@dataclass(frozen=True)
class Row:
    where: str
    name: str
    gpus: str
    driver: str
    own: dict[str, str]  # the lab's columns, by heading


@dataclass(frozen=True)
class _Columns:
    headings: Sequence[str]
    name: int
    gpus: set[int]
    driver: int | None

    def own(self) -> dict[int, str]:
        """A heading for each other column. One that is missing or taken gets the column's place."""
        own: dict[int, str] = {}
        taken = {""}
        for number, heading in enumerate(self.headings):
            if number not in (self.name, self.driver) and number not in self.gpus:
                is_free = heading not in taken
                own[number] = heading if is_free else f"{heading} (column {number + 1})".strip()
                taken.add(heading)
        return own


def is_table(content: bytes) -> bool:
    return _delimiter(decode(content)) is not None


def read_rows(content: bytes, path: Path) -> Iterator[Row]:
    """Those below the headings, but for blank ones, comments and the headings repeated."""
    text = decode(content)
    if (delimiter := _delimiter(text)) is None:
        fix = "Begin with a row such as `name,gpus,driver`."
        raise InputError("no row has the headings `name` and `gpus`", where=f"{path}:1", fix=fix)
    rows = _rows(text, delimiter, path)
    first, headings = next((where, cells) for where, cells in rows if _are_headings(cells))
    _refuse_unreadable(headings, first)
    columns = _columns(headings, first)
    own = columns.own()
    for where, cells in rows:
        if not any(cells) or cells == headings or re.match(r"#(\s|$)", cells[0]):
            continue
        _refuse_unreadable(cells, where)
        if any(cells[len(headings) :]):
            fix = f"Put a cell that holds {delimiter!r} in double quotes."
            raise InputError("this row has more cells than the headings", where=where, fix=fix)
        filled = {number: cell for number, cell in enumerate(cells) if cell}
        yield Row(
            where,
            filled.get(columns.name, ""),
            "\n".join(cell for number, cell in filled.items() if number in columns.gpus),
            "" if columns.driver is None else filled.get(columns.driver, ""),
            {own[number]: cell for number, cell in filled.items() if number in own},
        )


def _refuse_unreadable(cells: Sequence[str], where: str) -> None:
    if any(UNREADABLE in cell for cell in cells):
        raise InputError("this row is not UTF-8", where=where, fix="Save the sheet as CSV UTF-8.")


def gpus_in(cell: str) -> list[str]:
    """`T4` and `2x A100` for `T4; 2x A100, 80 GB`."""
    text = re.sub(r"(?m)^([0-9]{1,2}),([0-9])$", r"\1.\2", plain(cell))  # a compute capability
    lines = (line for line in text.splitlines() if line.lower() not in _NOTHING)
    pieces = (piece.strip("[] ") for line in lines for piece in _SEPARATOR.split(line))
    gpus = [piece for piece in pieces if piece]
    return gpus[:1] + [piece for piece in gpus[1:] if not _MEMORY.fullmatch(piece)]


def driver_in(cell: str) -> str | None:
    """The version that was typed, where the spreadsheet took it for a number."""
    text = plain(cell).removeprefix("'")
    if not text or text.lower() in _UNKNOWN:
        return None
    if re.fullmatch(r"[0-9.,]+e[+-]?[0-9]+", text, re.IGNORECASE):
        raise InputError(f"a spreadsheet has rounded this driver to {text}", fix=_AS_TEXT)
    if found := re.fullmatch(r"([0-9]{3})[.,]([0-9]{1,20})", text):
        return _with_lost_zeros(found[1], found[2])
    # Where a dot groups thousands, 535.104.05 becomes 53510405 or 53.510.405.
    if found := re.fullmatch(r"([0-9]{1,3}([.,' ]?)[0-9]{3}(?:\2[0-9]{3})?)(?:[.,]0+)?", text):
        digits = re.sub(r"\D", "", found[1])
        if parts := re.fullmatch(r"([0-9]{3})([0-9]{2,3})([0-9]{2})?", digits):
            return ".".join(filter(None, parts.groups()))
        raise InputError(f"a spreadsheet has turned this driver into {text}", fix=_AS_TEXT)
    return text


def _with_lost_zeros(branch: str, decimals: str) -> str:
    """A driver's second part has two digits, or is from 100 to 199. So 418.4 was 418.40, but 440.1
    was 440.10 or 440.100. That is refused only if a verdict turns on it."""
    branch, _, padded = f"{Decimal(f'{branch}.{decimals}'):.3f}".partition(".")
    if padded == "000":
        return branch
    short, long = f"{branch}.{padded[:2]}", f"{branch}.{padded}"
    if not padded.endswith("0") or (decimals == padded and padded.startswith("1")):
        return long
    if padded.startswith("1") and decimals != "10":
        floors = (one for kit in toolkits().values() for one in (kit.min_driver, kit.compat_driver))
        if any(at_least(short, floor) != at_least(long, floor) for floor in floors):
            raise InputError(
                f"driver {branch}.{decimals} may be {short} or {long}, since a spreadsheet drops "
                "the zeros at the end of a number",
                fix=f"Write v{short} or v{long}, which a spreadsheet leaves alone.",
            )
    return short


def _delimiter(text: str) -> str | None:
    """The one that splits some row into our headings. A title may come before that row."""
    for delimiter in _DELIMITERS:
        with suppress(InputError):
            rows = islice(_rows(text, delimiter, Path(), strict=False), _MOST_TITLE_ROWS)
            if any(_are_headings(cells) for _, cells in rows):
                return delimiter
    return None


def _rows(
    text: str, delimiter: str, path: Path, strict: bool = True
) -> Iterator[tuple[str, list[str]]]:
    """Each with the line on which it begins."""
    text = re.sub("[\ufeff\u200b]", "", text).rstrip("\x1a\0")
    lines = io.StringIO(re.sub(r"\r*\n|\r", "\n", text))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    where = f"{path}:1"
    try:
        for cells in reader:
            yield where, [_unwrapped(cell.strip()) for cell in cells]
            where = f"{path}:{reader.line_num + 1}"
    except csv.Error as error:
        fix = 'Close each quote just before the delimiter, and write a quote inside a cell as "".'
        raise InputError(f"this row is not CSV: {error}", where=where, fix=fix) from None


def _unwrapped(cell: str) -> str:
    """`="535.104.05"` is how a program keeps a spreadsheet from reading text as a number."""
    found = re.fullmatch(r'="([^"]*)"', cell)
    return found[1] if found else cell


def _key(heading: str) -> str:
    return re.sub(r"[\W_]", "", plain(heading).lower())


def _is_gpus(heading: str) -> bool:
    return bool(_GPUS.fullmatch(_key(heading))) and "#" not in heading  # `# GPUs` is a count


def _are_headings(cells: Sequence[str]) -> bool:
    return any(map(_is_gpus, cells)) and any(_key(cell) in _NAME for cell in cells)


def _columns(headings: Sequence[str], where: str) -> _Columns:
    keys = list(map(_key, headings))
    name = next(key for key in _NAME if key in keys)
    drivers = [number for number, key in enumerate(keys) if _DRIVER.fullmatch(key)]
    if len(drivers) > 1 or keys.count(name) > 1:
        what = "driver" if len(drivers) > 1 else "machine's name"
        raise InputError(f"two columns give the {what}", where=where, fix="Rename or remove one.")
    near = [key for key in keys if "driver" in key] or get_close_matches("driver", keys, 1, 0.75)
    if near and not drivers:
        fix = "Call it `driver`, or give a column of your own a name that is less like that."
        message = f"no column is the driver's, but `{headings[keys.index(near[0])]}` may be"
        raise InputError(message, where=where, fix=fix)
    gpus = {number for number, heading in enumerate(headings) if _is_gpus(heading)}
    # Beside `GPU model`, a column called `GPUs` says how many there are.
    if any(re.search("model|name|type", keys[number]) for number in gpus):
        gpus = {number for number in gpus if keys[number] not in ("gpu", "gpus")}
    return _Columns(headings, keys.index(name), gpus, drivers[0] if drivers else None)
