"""The fleet file: a lab's machines, by GPU and driver, in YAML or CSV."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any

import yaml

from stackbuild.check.fit import as_asked
from stackbuild.credentials import redact, suggests_secret
from stackbuild.errors import InputError
from stackbuild.facts.gpus import Gpu
from stackbuild.facts.names import cards_called, parse_gpu, parse_version
from stackbuild.stack import spreadsheet
from stackbuild.stack.document import MAX_BYTES, Document, Place, parse_document
from stackbuild.stack.values import plain

FORMAT = "1"
_SHAPE = "Under `machines:`, list each like `- {name: ada, gpus: [RTX 3090], driver: 535.104.05}`."
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # how .xlsx, .ods and .xls begin
_WITH_CAPABILITY = re.compile(r"(.+) \((sm_[0-9]+)\)")


@dataclass(frozen=True)
class Machine:
    name: str
    gpus: tuple[Gpu, ...]  # one of each model
    driver: str | None
    fields: Mapping[str, str] = field(default_factory=dict, hash=False)  # the lab's own


def read_fleet(path: str | Path) -> tuple[Machine, ...]:
    path = Path(path)
    content, suffix = _content(path), path.suffix.lower()
    if suffix in spreadsheet.SUFFIXES or (
        suffix not in (".yaml", ".yml") and spreadsheet.is_table(content)
    ):
        return _from_table(content, path)
    return _from_yaml(_document(content, path))


def _from_yaml(document: Document) -> tuple[Machine, ...]:
    with _at(document, "format"):
        if (found := document.values.get("format", FORMAT)) != FORMAT:
            fix = f"This stackbuild reads format {FORMAT}; a later one takes an upgrade."
            raise InputError(f"unknown format `{found}`", fix=fix)
    _refuse_misspelt_keys(document, document.values, (), ("format", "machines"))
    entries = document.values.get("machines")
    if not entries or not isinstance(entries, list):
        where = document.where(("machines",))
        raise InputError("no machines are listed", where=where, fix=_SHAPE)
    machines: dict[str, Machine] = {}
    for number, entry in enumerate(entries):
        with _at(document, "machines", number):
            machine = _machine(document, entry, ("machines", number))
            if machine.name in machines:
                fix = "Keep the newer entry, or rename one."
                raise InputError(f"{machine.name} is listed twice", fix=fix)
        machines[machine.name] = machine
    return tuple(machines.values())


def _from_table(content: bytes, path: Path) -> tuple[Machine, ...]:
    """An inventory often has a row for each GPU, so rows of one name are one machine."""
    rows: dict[str, list[Machine]] = defaultdict(list)
    drivers: dict[str, str] = {}
    for row in spreadsheet.read_rows(content, path):
        with _located(row.where):
            one = _from_row(row)
            if one.driver and (first := drivers.setdefault(one.name, one.driver)) != one.driver:
                message = f"{one.name} is listed twice, with drivers {first} and {one.driver}"
                raise InputError(message, fix="Keep the newer row, or rename one.")
        rows[one.name].append(one)
    if not rows:
        raise InputError("no machines are listed below the headings", where=f"{path}:1")
    return tuple(_merged(parts, drivers.get(name)) for name, parts in rows.items())


def _from_row(row: spreadsheet.Row) -> Machine:
    if not row.name:
        raise InputError("this row has no name", fix="Fill it in, also where cells were merged.")
    if not row.gpus:
        fix = "Write `none` if it has none. Remove the row if it is a note or a total."
        raise InputError(f"the row of {row.name[:60]!r} names no GPU", fix=fix)
    gpus = [gpu for text in spreadsheet.gpus_in(row.gpus) for gpu in _gpus(text)]
    driver = spreadsheet.driver_in(row.driver)
    driver = driver and parse_version(driver, "driver")
    return Machine(_name(row.name), tuple(dict.fromkeys(gpus)), driver, _fields(row.own))


def _merged(parts: Sequence[Machine], driver: str | None) -> Machine:
    values: dict[str, list[str]] = defaultdict(list)
    for part in parts:
        for heading, text in part.fields.items():
            values[heading].append(text)
    fields = {heading: "; ".join(dict.fromkeys(texts)) for heading, texts in values.items()}
    gpus = tuple(dict.fromkeys(gpu for part in parts for gpu in part.gpus))
    return Machine(parts[0].name, gpus, driver, fields)


def entry_of(name: str, gpus: list[tuple[str, str | None]], driver: str | None) -> str:
    """A machine's line in the file. `gpus` are names, each with its capability if known."""
    spelt = (spelling(Gpu(gpu, capability)) if capability else gpu for gpu, capability in gpus)
    values = {"name": name, "gpus": list(dict.fromkeys(spelt)), "driver": driver}
    text = yaml.dump(
        {key: value for key, value in values.items() if value is not None},
        default_flow_style=True,
        sort_keys=False,
        allow_unicode=True,
        width=float("inf"),
    )
    return f"- {text.strip()}"


def spelling(gpu: Gpu) -> str:
    """Its name, and its capability too where the name doesn't lead to that."""
    return gpu.name if as_asked(gpu.name, gpu.capability) == gpu.name else str(gpu)


def _content(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"can't read {path}: {error.strerror}") from None
    if content.startswith(_WORKBOOKS):
        raise InputError("this is a workbook", where=str(path), fix="Save its sheet as CSV UTF-8.")
    if len(content) > MAX_BYTES:
        raise InputError(f"a fleet may have at most {MAX_BYTES:,} bytes", where=str(path))
    return content


def _document(content: bytes, path: Path) -> Document:
    try:
        return parse_document(content, path)
    except InputError as error:
        # The reader is that of stacks, and speaks of them.
        if "`key: value` lines" in error.message:
            raise InputError("`machines:` is missing", where=error.where, fix=_SHAPE) from None
        error.message = re.sub(r"\b(a|one) stack\b", r"\1 fleet", error.message)
        raise


def _machine(document: Document, entry: object, place: Place) -> Machine:
    if not isinstance(entry, dict):
        raise InputError("a machine is made of `key: value` pairs", fix=_SHAPE)
    key = "gpu" if "gpus" not in entry and "gpu" in entry else "gpus"
    _refuse_misspelt_keys(document, entry, place, ("name", key, "driver"))
    for needed in ("name", key):
        if entry.get(needed) in (None, ""):
            fix = "`stackbuild doctor --entry` prints a machine's entry. `gpus: []` says none."
            raise InputError(f"this machine lacks `{needed}`", fix=fix)
    with _at(document, *place, "name"):
        name = _name(_text(entry["name"]))
    driver = None
    if entry.get("driver") is not None:
        with _at(document, *place, "driver"):
            driver = parse_version(_text(entry["driver"]), "driver")
    gpus = []
    for number, gpu in enumerate(entry[key] if isinstance(entry[key], list) else [entry[key]]):
        with _at(document, *place, key, number):
            if (text := _text(gpu)).lower() != "none":
                gpus += _gpus(text)
    own = {other: value for other, value in entry.items() if other not in ("name", key, "driver")}
    return Machine(name, tuple(dict.fromkeys(gpus)), driver, _fields(own))


def _name(name: str) -> str:
    if not name or not name.isprintable():
        raise InputError(f"{name!r} is not a machine's name")
    return name


def _fields(own: Mapping[str, object]) -> dict[str, str]:
    """They reach a terminal and a page that is passed around, and an inventory may hold logins."""
    return {
        _line(key): "(hidden)" if suggests_secret(key) else redact(_line(value))
        for key, value in own.items()
        if value
    }


def _line(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{_line(key)}: {_line(item)}" for key, item in _fields(value).items())
    if isinstance(value, list):
        return ", ".join(_line(item) for item in value if item)
    text = " ".join(str(value).split())
    return text if text.isprintable() else "".join(filter(str.isprintable, text))


def _gpus(text: str) -> list[Gpu]:
    """A name that several cards share stands for all of them, so that no verdict is too kind."""
    if found := _WITH_CAPABILITY.fullmatch(text):
        return [Gpu(found[1], parse_gpu(found[2]).capability)]
    try:
        return [parse_gpu(card) for card in cards_called(text) or [text]]
    except InputError as error:
        if "more than one" in error.message:
            error.fix = "Write a list: `gpus: [T4, A100]`."
        raise


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise InputError("one value belongs here", fix=_SHAPE)
    return plain(value)


def _refuse_misspelt_keys(
    document: Document, values: dict[str, Any], place: Place, known: tuple[str, ...]
) -> None:
    """Any other key, such as `room` or `owner`, is the lab's own."""
    for key, meant in product(values, known):
        # Beside `gpus`, `cpus` is no slip. But a `gpu` there would go unjudged.
        is_twin = key.removesuffix("s") == meant.removesuffix("s")
        if key not in known and (is_twin or (meant not in values and _resembles(key, meant))):
            raise InputError(
                f"unknown key `{key}`",
                where=document.where((*place, key)),
                fix=f"Did you mean `{meant}`? A key of your own needs a name that is less like it.",
            )


@lru_cache(1024)
def _resembles(key: str, known: str) -> bool:
    return known in key or SequenceMatcher(None, key, known).ratio() >= 0.75


def _at(document: Document, *place: str | int) -> AbstractContextManager[None]:
    return _located(document.where(place))


@contextmanager
def _located(where: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        error.where = error.where or where
        raise
