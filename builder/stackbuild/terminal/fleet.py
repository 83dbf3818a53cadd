"""Stacks against machines, as a table that stays readable however many machines there are."""

from __future__ import annotations

import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from stackbuild import api
from stackbuild.terminal.output import print_table

_WORDS = {"native": "native", "jit": "JIT", "no": "no"}
_MARKS = {"native": "N", "jit": "J", "no": "-"}
_MOST_COLUMNS = 12  # with more groups, each gets a row instead
_MOST_SPELT_OUT = 3  # stacks, in a table with a row for each group
_MOST_NAMES = 4
_WIDEST_FIELD = 24


@dataclass
class Group:
    """Machines that have one model of GPU, and get the same answers."""

    gpu: str | None
    drivers: list[str | None]  # the oldest first
    machines: dict[str, Mapping[str, str]] = field(default_factory=dict)  # with their own fields
    fits: dict[str, api.FleetFit] = field(default_factory=dict)  # by stack

    @property
    def is_unserved(self) -> bool:
        return bool(self.gpu) and all(one.runs == "no" for one in self.fits.values())

    @property
    def driver(self) -> str:
        return " to ".join(filter(None, dict.fromkeys((self.drivers[0], self.drivers[-1]))))

    def head(self) -> list[str]:
        gpu = next(iter(self.fits.values())).short_gpu or "no GPU"
        return [_first_of(list(self.machines)), gpu, self.driver or "-"]

    def value(self, heading: str) -> str:
        """What its machines have in one of the lab's own fields."""
        values = dict.fromkeys(own[heading] for own in self.machines.values() if heading in own)
        return _first_of(list(map(_cut, values))) if values else "-"

    def __str__(self) -> str:
        names = ", ".join(list(self.machines)[:_MOST_NAMES])
        if (more := len(self.machines) - _MOST_NAMES) > 0:
            names += f" and {more:,} more"
        driver = f", driver {self.driver}" if self.driver else ""
        return f"{names} ({self.gpu or 'no GPU'}{driver})"


def grouped(fits: Iterable[api.FleetFit]) -> list[Group]:
    """By GPU and driver, in the order of the fleet file."""
    groups: dict[tuple[str | None, str | None], Group] = {}
    for one in fits:
        if (one.gpu, one.driver) not in groups:
            groups[one.gpu, one.driver] = Group(one.gpu, [one.driver])
        group = groups[one.gpu, one.driver]
        group.machines[one.machine] = one.fields
        group.fits[one.stack] = one
    return list(groups.values())


def print_fleet(fits: Sequence[api.FleetFit]) -> None:
    groups = grouped(fits)
    if len(groups) <= _MOST_COLUMNS:
        _print_as_columns(groups)
        _print_reasons_by_group(groups)
    else:
        groups = _by_gpu_and_driver(groups)
        rows = _across_drivers(groups)
        _print_as_rows(rows)
        _print_reasons_once(groups)
        groups = rows
    if unserved := [str(group) for group in groups if group.is_unserved]:
        print("\nNothing here runs on:", *unserved, sep="\n  ")


def _print_as_columns(groups: Sequence[Group]) -> None:
    own = _headings(groups)
    names = ["MACHINE", "GPU", "DRIVER", *(_cut(one).upper() for one in own), *groups[0].fits]
    columns = [
        [*group.head(), *map(group.value, own), *map(_word, group.fits.values())]
        for group in groups
    ]
    _print_within_width([names], columns)


def _print_reasons_by_group(groups: Sequence[Group]) -> None:
    for group in groups:
        # For many stacks, the notes on those that run well would bury the rest.
        told = [
            f"  {one.stack}: {_word(one)}. {_why(one)}"
            for one in group.fits.values()
            if one.reasons and one.gpu and (len(group.fits) == 1 or _word(one) != "native")
        ]
        if told:
            print("", f"{group}:", *told, sep="\n")


def _by_gpu_and_driver(groups: Sequence[Group]) -> list[Group]:
    gpus = list(dict.fromkeys(group.gpu for group in groups))

    def place(group: Group) -> tuple[int, list[int]]:
        return gpus.index(group.gpu), list(map(int, re.findall("[0-9]+", group.driver)))

    return sorted(groups, key=place)


def _across_drivers(groups: Sequence[Group]) -> list[Group]:
    """Joins a GPU's neighbouring drivers where no answer changes between them."""

    def answers(group: Group) -> tuple[object, ...]:
        return group.gpu, bool(group.driver), *map(_word, group.fits.values())

    joined: list[Group] = []
    for group in groups:
        if not joined or answers(joined[-1]) != answers(group):
            joined.append(Group(group.gpu, [], fits=group.fits))
        joined[-1].drivers += group.drivers
        joined[-1].machines |= group.machines
    return joined


def _print_as_rows(groups: Sequence[Group]) -> None:
    stacks = list(groups[0].fits)
    heads = [["MACHINE", "GPU", "DRIVER"], *(group.head() for group in groups)]
    is_spelt_out = len(stacks) <= _MOST_SPELT_OUT
    if is_spelt_out:
        columns = [[stack, *(_word(group.fits[stack]) for group in groups)] for stack in stacks]
        columns += [
            [_cut(heading).upper(), *(group.value(heading) for group in groups)]
            for heading in _headings(groups)
        ]
    else:
        columns = [
            [str(number), *(_mark(group.fits[stack]) for group in groups)]
            for number, stack in enumerate(stacks, 1)
        ]
        print_table([(str(number), stack) for number, stack in enumerate(stacks, 1)])
        print("\nN is native, J is JIT, - is no, and ? is untested.\n")
    _print_within_width(list(zip(*heads, strict=True)), columns, gap=2 if is_spelt_out else 1)


def _print_reasons_once(groups: Sequence[Group]) -> None:
    if len(groups[0].fits) > 1:
        print("\nFor the reasons and your own fields, name one stack. --json has every machine.")
        return
    machines: dict[str, dict[str, Mapping[str, str]]] = {}
    for group in groups:
        (one,) = group.fits.values()
        if one.reasons and one.gpu:
            machines.setdefault(f"{_word(one)}. {_why(one)}", {}).update(group.machines)
    if machines:
        print()
    for reason, its_machines in machines.items():
        print(f"{_first_of(list(its_machines))}: {reason}")


def _print_within_width(
    fixed: Sequence[Sequence[str]], columns: Sequence[Sequence[str]], gap: int = 2
) -> None:
    """As several tables if need be, each of which begins with the `fixed` columns."""
    left = ["  ".join(row) + " " * (2 - gap) for row in zip(*map(_padded, fixed), strict=True)]
    room = shutil.get_terminal_size((120, 24)).columns - len(left[0])
    for number, part in enumerate(_parts(list(map(_padded, columns)), room, gap)):
        print(end="\n" if number else "")
        for row in zip(left, *part, strict=True):
            print((" " * gap).join(row).rstrip())


def _parts(columns: list[list[str]], room: int, gap: int) -> Iterator[list[list[str]]]:
    part: list[list[str]] = []
    for column in columns:
        if part and sum(gap + len(each[0]) for each in (*part, column)) > room:
            yield part
            part = []
        part.append(column)
    yield part


def _padded(column: Sequence[str]) -> list[str]:
    width = max(map(len, column))
    return [cell.ljust(width) for cell in column]


def _headings(groups: Sequence[Group]) -> list[str]:
    owns = (own for group in groups for own in group.machines.values())
    return list(dict.fromkeys(heading for own in owns for heading in own))


def _first_of(texts: Sequence[str]) -> str:
    return f"{texts[0]} +{len(texts) - 1}" if len(texts) > 1 else texts[0]


def _cut(text: str) -> str:
    return text if len(text) <= _WIDEST_FIELD else f"{text[: _WIDEST_FIELD - 3]}..."


def _word(fit: api.FleetFit) -> str:
    word = _WORDS[fit.runs]
    return f"{word} (untested)" if fit.verdict == "untested" else word


def _mark(fit: api.FleetFit) -> str:
    return _MARKS[fit.runs] + ("?" if fit.verdict == "untested" else "")


def _why(fit: api.FleetFit) -> str:
    return fit.reasons[0] if fit.verdict == "incompatible" else " ".join(fit.reasons)
