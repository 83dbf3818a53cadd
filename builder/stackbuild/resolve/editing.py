"""A change to a stack's packages, locked before anything is written: for `add` and `remove`."""

import glob
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

from stackbuild.engine.select import lazy_engine
from stackbuild.errors import InputError, StackbuildError
from stackbuild.facts.frameworks import frameworks
from stackbuild.facts.names import parse_framework
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.host import project
from stackbuild.host.files import Output
from stackbuild.lock.model import Lock, Manager, read_lock
from stackbuild.lock.packages import changes
from stackbuild.lock.staleness import is_current, lock_advice
from stackbuild.progress import Reporter
from stackbuild.resolve.locking import LockResult, begin_locking, resolve_lock, save_lock
from stackbuild.settings import load_settings
from stackbuild.stack import values
from stackbuild.stack.catalogue import Location, catalogue, name_for_user
from stackbuild.stack.edit import StackText
from stackbuild.stack.load import StackFile, load, load_at
from stackbuild.stack.model import package_name
from stackbuild.stack.write import stack_text

PARSERS: dict[Manager, Callable[[str], str]] = {
    "pip": values.requirement,
    "conda": values.conda_spec,
    "apt": values.apt_package,
}


def manager_of(apt: bool, conda: bool) -> Manager | None:
    if apt and conda:
        raise InputError("--apt can't be used with --conda", fix="Run them one after the other.")
    return "apt" if apt else "conda" if conda else None


@dataclass(frozen=True)
class StackChange:
    """`original` is the stack before the change. If it is a shipped one, the text is that of a
    stack that extends it, whose file does not exist yet."""

    original: StackFile
    before: StackText
    text: StackText

    @classmethod
    def of(cls, stack: str | Path, reporter: Reporter) -> Self:
        file = load(stack)
        if file.location.shipped and (own := catalogue().get(name_for_user(file.name))):
            shipped, file = file, load_at(own)
            if file.stack.extends != shipped.name:
                raise InputError(
                    f"{shipped.name} comes with stackbuild, and {own.path} does not extend it",
                    fix=f"Rename that stack, or write one that says `extends: {shipped.name}`.",
                )
            reporter.notice(f"{shipped.name} comes with stackbuild, so this is for {own.path}.")
        if file.location.shipped:
            path = project.stacks_folder() / f"{name_for_user(file.name)}.yaml"
            text = StackText(path, stack_text({"extends": file.name}).encode())
        else:
            text = StackText(file.location.path, file.location.path.read_bytes())
        return cls(file, text, text)

    @cached_property
    def file(self) -> StackFile:
        if self.text == self.before:
            return self.original
        return load_at(Location(self.text.path), self.text.document)

    def to(self, text: StackText) -> Self:
        return replace(self, text=text)

    def lines(self, manager: Manager, name: str) -> list[str]:
        """Those that name the package, also by inheritance."""
        return [one for one in getattr(self.file.stack, manager) if package_name(one) == name]

    def is_framework(self, name: str) -> bool:
        aliases = frameworks()[parse_framework(self.file.stack.framework).name].aliases
        return name in map(package_name, aliases)

    def places(self, key: Manager | Literal["without"], name: str) -> list[tuple[str, int]]:
        """Where the file itself names the package, the last first."""
        parse = values.plain if key == "without" else PARSERS[key]
        items = reversed(list(enumerate(self.text.items((key,)))))
        return [(key, number) for number, item in items if package_name(parse(item)) == name]

    def unlisted(self, key: Manager | Literal["without"], name: str) -> Self:
        """Without the file's own lines for the package."""
        text = self.text
        for place in self.places(key, name):
            text = text.remove(place)
        return self.to(text)

    def inheriting_only(self, wanted: Mapping[Manager, Sequence[str]]) -> Self:
        """With the parent's other packages under `without`. That key knows no managers, so a
        wanted line that goes with its namesake is listed anew."""
        change, text = self, self.text
        for manager, lines in wanted.items():
            names = set(map(package_name, getattr(change.file.stack, manager)))
            for name in sorted(names - set(map(package_name, lines))):
                change = change.to(text := text.append(("without",), name))
        for manager, lines in wanted.items():
            for line in lines:
                if not change.lines(manager, package_name(line)):
                    text = text.append((manager,), line)
        return change.to(text)

    def packages(self) -> dict[Manager, list[str]]:
        return {manager: list(getattr(self.file.stack, manager)) for manager in PARSERS}


def apply(
    change: StackChange, base: str | None, engine: str | None, reporter: Reporter
) -> list[LockResult]:
    """Lock the changed stack on `base` and on each base that it has a lock for, and then write it
    all. Only if `base` is given may the others fail, and they are then left stale."""
    checksums = dict(_extending_stacks(change))
    targets = _targets(change, base)
    results: list[LockResult] = []
    locks, notices = [], []
    with (
        Fetcher(load_settings(change.file.folder), reporter) as fetcher,
        lazy_engine(engine, reporter, settings=fetcher.settings) as opened,
    ):
        for file in targets:
            try:
                earlier = pins_for(change.original, file.variant)
                if earlier and file.lock_path and is_current(file.stack, earlier):
                    results.append(LockResult(file.name, file.lock_path, False))
                    continue
                begin_locking(file, fetcher)
                lock = resolve_lock(file, earlier, fetcher, opened)
            except StackbuildError as error:
                if base and results:
                    cause = " ".join(error.message.split()).rstrip(".")
                    notices.append(f"{file.new_lock_path} is stale: {cause}. {lock_advice(file)}")
                    continue
                advice = "The stack and its lock are as they were."
                if len(targets) > 1 and not base:
                    advice += f" This was for {file.new_lock_path}. With --base, one lock will do."
                error.fix = "\n".join(filter(None, (error.fix, advice)))
                raise
            locks.append((file, lock))
            results.append(LockResult(file.name, file.new_lock_path, True, changes(earlier, lock)))
    save_edited(change.before, change.text, locks, reporter)

    if change.text != change.before:
        reporter.step(_what_was_written(change, base))
    for path, checksum in _extending_stacks(change):
        if checksums.get(path, checksum) != checksum:
            notices.append(f"{path} extends it, and has changed with it. Lock that too.")
    for notice in notices:
        reporter.notice(notice)
    return results


def _what_was_written(change: StackChange, base: str | None) -> str:
    if not change.original.location.shipped:
        return f"Edited {change.text.path}"
    return (
        f"{change.original.name} comes with stackbuild, and stays as it is. "
        f"Wrote {change.text.path}, which extends it and keeps its pins.\n"
        f"Next: stackbuild build {change.file.on_base(base).arguments}"
    )


def _targets(change: StackChange, base: str | None) -> list[StackFile]:
    """The one that was asked for comes first. Without any lock, that is the stack's own base."""
    bases: list[str | None] = [base] if base else []
    bases += _locked_bases(change.original)
    files = [change.file.on_base(one) for one in bases or [None]]
    return list({file.new_lock_path: file for file in files}.values())


def _locked_bases(file: StackFile) -> Iterator[str | None]:
    """Those of its locks in the user's project. None is its own."""
    if file.new_lock_path.is_file():
        yield None
    for path in sorted(file.new_lock_path.parent.glob(f"{glob.escape(file.name)}.*.lock")):
        variant = path.stem.removeprefix(f"{file.name}.")
        if variant in values.BASES:
            yield variant
        elif variant.startswith("base-") and (image := read_lock(path).base.image):
            yield image


def pins_for(original: StackFile, variant: str | None) -> Lock | None:
    """A base that has no lock yet takes the pins of another."""
    for one in (variant, None, *values.BASES):
        if path := replace(original, variant=one).lock_path:
            return read_lock(path)
    return None


def _extending_stacks(change: StackChange) -> Iterator[tuple[Path, str]]:
    """The project's other stacks that extend any and have a lock, each with its checksum."""
    for location in catalogue().values():
        if location.shipped or location.path.resolve() == change.text.path.resolve():
            continue
        with suppress(StackbuildError):
            file = load_at(location)
            if file.stack.extends and list(_locked_bases(file)):
                yield location.path, file.stack.checksum()


def stack_output(before: StackText) -> Output:
    """Through a link, and never over what someone has saved in the meantime."""
    return Output(
        before.path.resolve(),
        is_ours=lambda path: path.read_bytes() == before.content,
        refusal="was edited in the meantime",
        fix="Nothing was written. Run the command again.",
    )


def save_edited(
    before: StackText, text: StackText, locks: Sequence[tuple[StackFile, Lock]], reporter: Reporter
) -> None:
    """The stack and its locks, or after an error or a Ctrl-C none of them."""
    output = stack_output(before)
    contents = {file.new_lock_path: lock.text().encode() for file, lock in locks}
    contents[output.path] = text.content
    held = {path: _content(path) for path in contents}
    try:
        if text != before:
            output.write(text.content)
        for file, lock in locks:
            save_lock(file, lock, reporter)
    except BaseException:
        for path, earlier in held.items():
            if _content(path) != contents[path] or earlier == contents[path]:
                continue
            if earlier is None:
                path.unlink()
            else:
                Output(path, force=True).write(earlier)
        raise


def _content(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() else None
