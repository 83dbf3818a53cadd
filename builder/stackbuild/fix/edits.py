"""A stack with edits that are not written yet, and which of its versions are the user's own."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Self

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from stackbuild.fix.problems import Broken, Problem
from stackbuild.image.outcome import AppliedFix
from stackbuild.stack.document import Place
from stackbuild.stack.edit import StackText
from stackbuild.stack.load import StackFile, load_at
from stackbuild.stack.model import package_name

Version = Literal["framework", "python", "cuda", "cudnn"]


@dataclass(frozen=True)
class Edit:
    key: Version | Literal["pip", "apt", "exclude", "ignore"]
    name: str
    """Which item of a list it is about. Empty for a key that has one value."""
    value: str | None
    """None removes it."""
    reason: str = field(compare=False)
    along: tuple["Edit", ...] = ()
    """What it takes besides, such as giving up the CUDA of the framework's old release."""
    problem: Problem | None = field(default=None, compare=False)


Option = Edit | str
"""An edit, or a sentence that says why a way is closed."""


@dataclass(frozen=True)
class EditedStack:
    original: StackFile
    original_text: StackText
    edits: tuple[Edit, ...] = ()

    def plus(self, *edits: Edit) -> Self:
        return replace(self, edits=(*self.edits, *edits))

    def minus(self, edits: Iterable[Edit]) -> Self:
        gone = set(edits)
        return replace(self, edits=tuple(edit for edit in self.edits if edit not in gone))

    @cached_property
    def text(self) -> StackText:
        text = self.original_text
        for edit in self._final():
            text = _applied(text, edit)
        return text

    @cached_property
    def file(self) -> StackFile:
        if not self.edits:
            return self.original
        edited = load_at(self.original.location, self.text.document)
        return edited.on_base(self.original.stack.base if self.original.variant else None)

    def mends(self) -> tuple[AppliedFix, ...]:
        return tuple(AppliedFix(self.describe(edit), edit.reason) for edit in self._final())

    def describe(self, edit: Edit) -> str:
        """Against the stack as the user has it."""
        if edit.key in ("exclude", "ignore"):
            return f"code: {edit.key} {edit.value}"
        before = getattr(self.original.stack, edit.key)
        if edit.name:
            before = next((item for item in before if package_name(item) == edit.name), None)
        if edit.value is None:
            return f"{edit.key}: remove {before}"
        return (
            f"{edit.key}: {before} -> {edit.value}" if before else f"{edit.key}: add {edit.value}"
        )

    def is_guess(self, key: Version) -> bool:
        return self.original_text.is_guess((key,))

    def is_listed(self, package: str) -> bool:
        """Whether the file itself names it, and not a parent or an edit."""
        return _place_of(self.original_text, "pip", package) is not None

    def asked(self, package: str) -> Requirement | None:
        """What the user asks of a package, less a version that stackbuild chose."""
        lines = [item for item in self.original.stack.pip if package_name(item) == package]
        if not lines:
            return None
        requirement, place = Requirement(lines[0]), _place_of(self.original_text, "pip", package)
        if place and self.original_text.is_guess(place):
            requirement.specifier = SpecifierSet()
        return requirement

    def _final(self) -> list[Edit]:
        """One for each value. Its reason has the first edit's and the last's: those between only
        tell of releases that were passed over."""
        first: dict[tuple[str, str], Edit] = {}
        final: dict[tuple[str, str], Edit] = {}
        for edit in (part for whole in self.edits for part in (whole, *whole.along)):
            subject = (edit.key, edit.name)
            start, reason = first.setdefault(subject, edit), edit.reason
            if start is not edit and isinstance(start.problem, Broken):
                reason = f"{start.problem}. {reason}"
            elif start is not edit:
                reason = f"{start.reason} {reason}"
            final[subject] = replace(edit, reason=reason, along=())
        return list(final.values())


def _applied(text: StackText, edit: Edit) -> StackText:
    place = _place_of(text, edit.key, edit.name) if edit.name else (edit.key,)
    if edit.value is None:
        return text.remove(place, edit.reason) if place else text
    if place:
        return text.set(place, edit.value, edit.reason)
    if edit.key in ("exclude", "ignore"):
        return text.as_mapping("code", "path").append(("code", edit.key), edit.value, edit.reason)
    return text.append((edit.key,), edit.value, edit.reason)


def _place_of(text: StackText, key: str, name: str) -> Place | None:
    names = [package_name(item.strip()) for item in text.items((key,))]
    return (key, names.index(name)) if name in names else None
