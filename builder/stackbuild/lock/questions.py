"""A stack and its lock as a question for `check`."""

from dataclasses import replace

from stackbuild.check import Compiled, Libraries, Question, choose
from stackbuild.check.packages import conflicts
from stackbuild.errors import IncompatibleError, InputError
from stackbuild.facts.names import parse_framework
from stackbuild.lock.model import Lock, locked_libraries
from stackbuild.lock.staleness import usable_lock
from stackbuild.stack.load import StackFile
from stackbuild.stack.model import Stack


def cautions(file: StackFile) -> tuple[str, ...]:
    """What the facts say of a stack before it is built. They may refuse one that is still to be
    locked. Of a locked one they only warn: it was sound by the facts of its day."""
    try:
        return file.choice().notes
    except (IncompatibleError, InputError) as error:
        if not usable_lock(file):
            raise
        lead = f"The lock of {file.name} is used as it is, though today's facts object"
        return (f"{lead}: {error.message}",)


def as_built(file: StackFile) -> Question:
    """The stack with what is locked and on the base that it gets, for `check` to judge."""
    return _as_built(file, usable_lock(file))


def _as_built(file: StackFile, lock: Lock | None) -> Question:
    question = file.stack.question()
    if lock:
        held = Libraries(**locked_libraries(lock))
        question = replace(question, base=file.stack.base or lock.base.kind, held=held)
        question = replace(question, compiled=_compiled(question, lock))
        return _at_release(question, lock.target.version, lock.target.cuda)
    try:
        question = replace(question, base=file.stack.base or file.choice().base)
    except IncompatibleError:
        return question
    return with_conflicts(question, file.stack)  # a lock would show that the packages agree


def _compiled(question: Question, lock: Lock) -> tuple[Compiled, ...]:
    """Locking has read the sources, and so knows which of them have kernels, and for what."""
    packages = {one.name: one for one in question.compiled}
    for one in lock.sources:
        if not one.is_framework:
            package = packages.get(one.name) or Compiled(one.name, False, False, question.gpus)
            found = one.architectures
            packages[one.name] = replace(package, needs_nvcc=bool(found), architectures=found)
    return tuple(packages.values())


def with_conflicts(question: Question, stack: Stack) -> Question:
    try:
        choice = choose(question, stack.day())
    except IncompatibleError:  # which the verdict will tell
        return question
    return replace(question, conflicts=conflicts(choice, stack.pip, stack.conda))


def _at_release(question: Question, version: str, cuda: str) -> Question:
    request = replace(parse_framework(question.framework), specifier=f"=={version}")
    names_minor = question.cuda and "." in question.cuda
    return replace(question, framework=str(request), cuda=question.cuda if names_minor else cuda)


def as_image(file: StackFile) -> Question:
    """With the release, CUDA and cuDNN that its image gets, so that no other is picked."""
    question = _as_built(file, lock := usable_lock(file))
    if lock:
        return question
    try:
        choice = file.choice()
    except IncompatibleError:
        return question
    held = Libraries(choice.expected_cudnn)
    return replace(_at_release(question, choice.version, choice.cuda), held=held)
