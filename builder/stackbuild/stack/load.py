"""A stack file with all that it extends, and where its lock and tags go."""

import difflib
import glob
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from stackbuild.check import Choice
from stackbuild.errors import InputError, StackbuildError
from stackbuild.host import project
from stackbuild.host.text import as_argument
from stackbuild.oci.references import local_repository, variant_of
from stackbuild.stack import values
from stackbuild.stack.catalogue import Location, find, find_all, refuse_namesake
from stackbuild.stack.document import Document, read_document
from stackbuild.stack.model import Code, ProbeChecks, Run, Stack, package_name
from stackbuild.stack.source import Source
from stackbuild.stack.values import BadValueError

MAX_EXTENDS = 50
_UNTYPABLE = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
_DAMAGED_LOCK = (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError)
# What other tools call a stack's keys, for "Did you mean".
_OTHER_WORDS = {"packages": "pip", "requirements": "pip", "dependencies": "pip", "image": "base"}
_OTHER_WORDS |= {"from": "base", "environment": "env", "date": "as_of"}
_OTHER_WORDS |= {"volumes": "mounts", "mounts": "run", "ports": "run"}
_MAPPINGS: dict[str, type[values.Strict]] = {
    "probe": ProbeChecks,
    "source": Source,
    "code": Code,
    "run": Run,
}


@dataclass(frozen=True)
class StackFile:
    """A stack with its parents folded in, and where it came from."""

    location: Location
    stack: Stack
    variant: str | None = None  # set when --base overrides the stack's own

    @property
    def name(self) -> str:
        return self.location.path.stem

    @property
    def folder(self) -> Path:
        """Where the search for its project begins. A shipped stack is part of the current one."""
        return Path() if self.location.shipped else self.location.path.parent

    @property
    def arguments(self) -> str:
        """How to name this on a command line."""
        path = self.location.path
        has_name = self.location.shipped or path.parent == project.stacks_folder()
        named = self.name if has_name else str(path)
        return as_argument(named) + (f" --base {self.stack.base}" if self.variant else "")

    @property
    def repository(self) -> str:
        return local_repository(self.name)

    @property
    def latest(self) -> str:
        return f"{self.repository}:{self.variant or 'latest'}"

    @property
    def new_lock_path(self) -> Path:
        return (project.stacks_folder() if self.location.shipped else self.folder) / self._lock_name

    @property
    def lock_path(self) -> Path | None:
        candidates = (self.new_lock_path, self.location.path.with_name(self._lock_name))
        return next(filter(Path.is_file, candidates), None)

    @property
    def _lock_name(self) -> str:
        return ".".join(filter(None, (self.name, self.variant, "lock")))

    def choice(self) -> Choice:
        """The versions filled in. Refuses a stack that can't work."""
        try:
            return self.stack.choice()
        except StackbuildError as error:
            error.where = error.where or str(self.location.path)
            raise

    def on_base(self, base: str | None) -> Self:
        if base is None:
            return self
        base = values.base(base)
        stack = self.stack.model_copy(update={"base": base})
        other = replace(self, stack=stack, variant=variant_of(base))
        # The facts are asked last, since their default may have changed after a lock was made.
        own = self.stack.base or self._locked_base()
        if not own and not other._locked_base():
            own = self.choice().base
        return self if base == own else other

    def _locked_base(self) -> str | None:
        """The kind of base in its lock, if that is current. `lock` reports a damaged one."""
        with suppress(*_DAMAGED_LOCK):
            lock = json.loads(path.read_bytes()) if (path := self.lock_path) else {}
            if lock["stack"] == self.stack.checksum():
                return str(lock["base"]["kind"])
        return None


def load(argument: str | Path, base: str | None = None) -> StackFile:
    return load_at(find(str(argument))).on_base(base)


def load_all(arguments: Sequence[str | Path], base: str | None = None) -> list[StackFile]:
    locations = dict.fromkeys(found for name in arguments for found in find_all(str(name)))
    return [load_at(location).on_base(base) for location in locations]


def load_at(location: Location, edited: Document | None = None) -> StackFile:
    """`edited` stands in for the file, which need not exist, to try a change first."""
    if (name := location.path.stem).startswith("-") or _UNTYPABLE.search(name):
        fix = "Rename the file: it may not start with a dash, or hold a control character."
        raise InputError(f"{name!a} can't be a stack's name", fix=fix)
    stack = _read(location, edited or read_document(location.path))
    if not stack.framework:
        fix = "Add a line such as `framework: tensorflow==1.13.1`."
        raise InputError("`framework` is missing", where=f"{location.path}:1", fix=fix)
    for name, source in stack.source.items():
        if fault := source.fault(has_default_place=name == stack.package):
            where = read_document(location.path).where(("source", name))
            raise InputError(f"source: {name}: {fault.message}", where=where, fix=fault.fix)
    if stack.code and not stack.code.path:
        where = read_document(location.path).where(("code",))
        raise InputError("code: `path` is missing", where=where, fix="Add `path: FOLDER` under it.")
    return StackFile(location, stack)


def _read(location: Location, document: Document) -> Stack:
    """The facts name its GPUs, but may neither refuse a locked stack nor make its lock stale."""
    try:
        stack = _with_parents(document, ())
    except InputError:
        if locked := _as_locked(location, document, ()):
            return locked
        raise
    return (_as_locked(location, document, stack.gpus) if stack.gpus else None) or stack


def _as_locked(location: Location, document: Document, gpus_today: Sequence[str]) -> Stack | None:
    """With other names for its GPUs, if one of its locks is then current."""
    folders = (StackFile(location, Stack()).new_lock_path.parent, location.path.parent)
    pattern = f"{glob.escape(location.path.stem)}.*lock"
    for path in (path for folder in dict.fromkeys(folders) for path in folder.glob(pattern)):
        with suppress(InputError, *_DAMAGED_LOCK):
            lock = json.loads(path.read_bytes())
            stack = _with_parents(document, (), lock.get("gpus", ()))
            if stack.gpus == gpus_today:
                continue
            # It may be the lock for a `--base`.
            bases = (stack.base, lock["base"]["kind"], lock["base"].get("image"))
            if lock["stack"] in (stack.model_copy(update={"base": b}).checksum() for b in bases):
                return stack
    return None


def validate(document: Document, locked_gpus: Sequence[str] | None = None) -> Stack:
    # An empty key is as good as none, but a misspelt one is still an error.
    given = {
        k: v for k, v in document.values.items() if v is not None or k not in Stack.model_fields
    }
    context = {"folder": document.path.parent, "locked_gpus": locked_gpus}
    try:
        return Stack.model_validate(given, context=context)
    except ValidationError as error:
        errors = [_input_error(detail, document) for detail in error.errors()]
        raise min(errors, key=lambda e: int((e.where or "").rpartition(":")[2])) from None


def _with_parents(
    document: Document, children: tuple[Path, ...], locked_gpus: Sequence[str] | None = None
) -> Stack:
    path = document.path
    refuse_namesake(path)
    own = validate(document, locked_gpus)
    if not own.extends:
        return own
    where, line = document.where(("extends",)), (*children, path)
    try:
        # A local stack may extend the shipped one of its own name.
        parent = find(own.extends, near=path.parent, skip=path).path
    except InputError as error:
        if own.extends != path.stem:
            raise InputError(error.message, where=where, fix=error.fix) from None
        parent = path
    if any(child.exists() and parent.samefile(child) for child in line):
        circle = " -> ".join(file.stem for file in (*line, parent))
        raise InputError(f"`extends` goes in a circle: {circle}", where=where)
    if len(line) > MAX_EXTENDS:
        raise InputError(f"`extends` goes more than {MAX_EXTENDS} stacks deep", where=where)
    return _merge(
        _with_parents(read_document(parent), line, locked_gpus), own, set(document.values)
    )


def _merge(parent: Stack, child: Stack, keys: set[str]) -> Stack:
    """Lists and mappings add to the parent's. A scalar, or a key left empty, replaces it."""
    for package in child.without:
        parent = _less(parent, package)
    merged: dict[str, Any] = {key: getattr(child, key) for key in keys}
    for key in child.model_fields_set:
        inherited, own = getattr(parent, key), merged[key]
        if key in ("pip", "conda", "apt"):
            replaced = set(map(package_name, own))
            merged[key] = (
                *(item for item in inherited if package_name(item) not in replaced),
                *own,
            )
        elif key in ("indexes", "channels"):
            merged[key] = tuple(dict.fromkeys(own + inherited))
        elif key == "env":
            merged[key] = inherited | own
        elif key == "source":
            merged[key] = inherited | {
                name: source.over(inherited[name]) if name in inherited else source
                for name, source in own.items()
            }
        elif (key == "code" and inherited and own) or key == "run":
            merged[key] = own.over(inherited)
        elif key == "probe":
            merged[key] = ProbeChecks.model_construct(
                imports=tuple(dict.fromkeys(inherited.imports + own.imports)),
                checks=inherited.checks + own.checks,
                timeout=own.timeout or inherited.timeout,
            )
    return parent.model_copy(update=merged)


def _less(stack: Stack, package: str) -> Stack:
    left: dict[str, Any] = {
        key: tuple(item for item in getattr(stack, key) if package_name(item) != package)
        for key in ("pip", "conda", "apt")
    }
    left["source"] = {name: one for name, one in stack.source.items() if name != package}
    return stack.model_copy(update=left | {"probe": stack.probe.without(package)})


def _input_error(detail: Any, document: Document) -> InputError:
    place = tuple(detail["loc"])
    cause = detail.get("ctx", {}).get("error")
    if isinstance(cause, BadValueError):
        where = document.where((*place, cause.key or ""))
        return InputError(f"{place[0]}: {cause.cause.message}", where=where, fix=cause.cause.fix)
    where = document.where(place)
    if detail["type"] == "extra_forbidden":
        known = list((_MAPPINGS[place[0]] if len(place) > 1 else Stack).model_fields)
        words = {word: word for word in known} | {
            other: key for other, key in _OTHER_WORDS.items() if key in known and other not in known
        }
        nearest = difflib.get_close_matches(place[-1], words, 1)
        fix = (
            f"Did you mean `{words[nearest[0]]}`?" if nearest else f"The keys: {', '.join(known)}."
        )
        return InputError(f"unknown key `{place[-1]}`", where=where, fix=fix)
    shape = "a list of `- item` lines"
    if place == ("probe",):
        shape = "the keys imports, checks and timeout"
    elif place == ("code",):
        shape = "one folder, or the keys path, exclude and ignore"
    elif place == ("run", "env"):
        shape = "a list of names, such as [HF_TOKEN]. Values go in the stack's own `env`"
    elif place[:-1] == ("source",):
        shape = "keys such as `git: URL` or `path: FOLDER`"
    return InputError(f"`{place[-1]}` takes {shape}", where=where)
