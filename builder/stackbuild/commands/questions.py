"""A stack file as a question for `check`."""

from dataclasses import replace

from stackbuild.check import Question
from stackbuild.commands.lock import usable_lock
from stackbuild.errors import IncompatibleError
from stackbuild.facts.names import parse_framework
from stackbuild.lockfile import Lock
from stackbuild.stack.load import StackFile


def as_built(file: StackFile) -> Question:
    """The stack with its locked release and on the base that it gets, for `check` to judge."""
    return _as_built(file, usable_lock(file))


def _as_built(file: StackFile, lock: Lock | None) -> Question:
    question = file.stack.question()
    try:
        question = replace(question, base=file.stack.base or file.choice().base)
    except IncompatibleError:
        return question
    return _at_release(question, lock.target.version) if lock else question


def _at_release(question: Question, version: str) -> Question:
    request = replace(parse_framework(question.framework), specifier=f"=={version}")
    return replace(question, framework=str(request))


def as_image(file: StackFile) -> Question:
    """With the release and the CUDA that its image gets, so that no other is picked for a GPU."""
    question = _as_built(file, lock := usable_lock(file))
    if lock:
        return replace(question, cuda=question.cuda or lock.target.cuda)
    try:
        choice = file.choice()
    except IncompatibleError:
        return question
    return replace(_at_release(question, choice.version), cuda=question.cuda or choice.cuda)
