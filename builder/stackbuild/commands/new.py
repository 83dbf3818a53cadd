"""`new`: a stack for a framework, or for a repository, with what is left open filled in."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

from stackbuild.check import Choice, Question, choose
from stackbuild.check.fit import as_asked
from stackbuild.check.question import Given, understand
from stackbuild.errors import IncompatibleError, InputError
from stackbuild.facts.frameworks import frameworks
from stackbuild.facts.names import NVIDIA_BUILD, FrameworkRequest
from stackbuild.facts.versions import minor
from stackbuild.fetch.clone import Origin, clone, is_url
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.host import project
from stackbuild.host.files import Output
from stackbuild.host.gpus import detect
from stackbuild.infer.framework import refuse_unsupported
from stackbuild.infer.pipeline import InferredStack, infer, stack_name
from stackbuild.progress import SILENT, Reporter
from stackbuild.settings import load_settings
from stackbuild.stack import values
from stackbuild.stack.catalogue import SUFFIXES, name_for_user, namesakes
from stackbuild.stack.write import Guess, stack_text

_OTHER_GPU = "To choose for another, name it with --gpu, or pass --gpu none."
_OTHER_FILE = "Give another file with -o, or pass --force."


@dataclass(frozen=True)
class NewStack:
    """A stack's text, the versions that it names, and how they were arrived at."""

    name: str
    """Such as `tf1.13-cu10.0`, or the repository's."""
    text: str
    framework: str
    version: str
    cuda: str
    cudnn: str | None
    python: str
    guesses: tuple[str, ...]
    """A sentence for each thing that was filled in or changed."""
    notes: tuple[str, ...]
    left_out: tuple[str, ...] = ()
    """The lines of a repository's files that the stack does not follow, each with the reason."""
    obstacle: str | None = None
    """Why it won't lock as it is, if that is known."""

    def as_json(self) -> dict[str, object]:
        return {
            "name": self.name,
            "framework": self.framework,
            "version": self.version,
            "cuda": self.cuda,
            "cudnn": self.cudnn,
            "python": self.python,
            "guesses": list(self.guesses),
            "notes": list(self.notes),
            "left_out": list(self.left_out),
            "obstacle": self.obstacle,
        }


def new(
    requirement: str | None = None,
    *,
    from_path: str | Path | None = None,
    cuda: str | None = None,
    cudnn: str | None = None,
    python: str | None = None,
    gpus: Sequence[str] = (),
    driver: str | None = None,
    base: str | None = None,
    as_of: str | None = None,
    folder: str | Path | None = None,
    offline: bool = False,
    ref: str | None = None,
    clone_to: str | Path | None = None,
    reporter: Reporter = SILENT,
) -> NewStack:
    """The text of a stack, with what is not given filled in. `save_stack` writes it.

    `from_path` is a repository or one of its files. Its packages are tried against the index unless
    `offline` is set, and paths in the stack start from `folder`, where it is to be saved. A
    repository's stack is for this machine's GPUs unless `gpus` names others, or is `["none"]`.
    A git URL is first cloned, at `ref`, into `clone_to` or a folder of its name.
    """
    refuse_unsupported(requirement or "")
    is_for_none = [gpu.lower() for gpu in gpus] == ["none"]
    gpus = () if is_for_none else gpus
    base = values.base(base) if base else None
    question = Question(requirement or "", cuda, cudnn, python, tuple(gpus), driver, base)
    day = date.fromisoformat(values.day(as_of)) if as_of else None
    if from_path and is_url(from_path):
        from_path = _cloned(Origin.parse(str(from_path), ref), clone_to, reporter)
    elif ref or clone_to:
        fix = "For a repository on this machine, give its file:// URL."
        raise InputError("--ref and --clone-to are for `--from URL`", fix=fix)
    if from_path is None:
        if not requirement:
            fix = "Give one such as tensorflow==1.13, or a repository with --from."
            raise InputError("no framework is named", fix=fix)
        return for_framework(question, day)
    folder = Path(folder or project.stacks_folder())
    here = question if is_for_none or gpus else _on_this_machine(question)
    try:
        with nullcontext() if offline else Fetcher(load_settings(), reporter) as fetcher:
            draft = infer(Path(from_path), here, day, folder, fetcher)
    except IncompatibleError as error:
        if here != question:
            error.fix = f"{error.fix}\nThat is this machine's GPU. {_OTHER_GPU}"
        raise
    if here != question:
        guess = f"Made it for this machine's {' and '.join(here.gpus)}. {_OTHER_GPU}"
        draft = replace(draft, guesses=(guess, *draft.guesses))
    return for_repository(draft)


def _cloned(origin: Origin, clone_to: str | Path | None, reporter: Reporter) -> Path:
    folder = Path(clone_to or origin.folder)
    with Fetcher(load_settings(), reporter) as fetcher:
        clone(origin, folder, fetcher)
    return folder


def _on_this_machine(question: Question) -> Question:
    host = detect()
    names = (as_asked(device.name, device.capability) for device in host.devices)
    if not (gpus := tuple(dict.fromkeys(filter(None, names)))):
        return question
    return replace(question, gpus=gpus, driver=question.driver or host.driver)


def for_framework(question: Question, as_of: date | None = None) -> NewStack:
    """Raises IncompatibleError if nothing fits."""
    given, choice = understand(question), choose(question, as_of)
    keys = _version_keys(given, choice)
    short = frameworks()[choice.framework].short
    if (choice.variant or "").startswith(NVIDIA_BUILD):
        short = NVIDIA_BUILD + short
    return NewStack(
        name=f"{short}{minor(choice.version)}-cu{minor(choice.cuda)}",
        text=stack_text(keys | {"as_of": as_of}),
        framework=choice.framework,
        version=choice.version,
        cuda=choice.cuda,
        cudnn=choice.cudnn,
        python=choice.python,
        guesses=_guesses(given, choice),
        notes=choice.notes,
    )


def for_repository(draft: InferredStack) -> NewStack:
    plain = for_framework(draft.question, draft.as_of)
    keys = _version_keys(understand(draft.question), choose(draft.question, draft.as_of))
    notes = tuple(dict.fromkeys((*draft.notes, *plain.notes)))
    if draft.obstacle:
        notes = (f"This won't lock as it is: {draft.obstacle}", *notes)
    comments = {"Guesses": draft.guesses, "Left out": draft.left_out, "Notes": notes}
    keys |= {"as_of": draft.as_of, **draft.keys}
    keys |= {name: Guess(keys[name]) for name in draft.guessed if keys[name]}
    return replace(
        plain,
        name=draft.name or plain.name,
        text=stack_text(keys, title=draft.title, comments=comments),
        guesses=draft.guesses,
        notes=notes,
        left_out=draft.left_out,
        obstacle=draft.obstacle,
    )


def _version_keys(given: Given, choice: Choice) -> dict[str, object]:
    variant = choice.variant if given.request.variant else None
    framework = str(FrameworkRequest(choice.framework, f"=={choice.version}", variant))
    # A cuDNN that comes with the wheels is not the stack's to name.
    cudnn = choice.cudnn if given.cudnn or not choice.cuda_in_wheels else None
    gpus, base = tuple(gpu.name for gpu in given.gpus), given.base
    # A stack has no key for the driver, so it must name the base that the driver calls for.
    without_driver = Question(framework, choice.cuda, cudnn, choice.python, gpus)
    if not base and choose(without_driver).base != choice.base:
        base = choice.base
    return {
        "framework": framework,
        "cuda": choice.cuda,
        "cudnn": cudnn,
        "python": choice.python,
        "gpus": list(gpus),
        "base": base,
    }


def _guesses(given: Given, choice: Choice) -> tuple[str, ...]:
    release = f"{frameworks()[choice.framework].title} {choice.version}"
    guesses = []
    if given.request.pinned != choice.version:
        guesses.append(f"Chose {release}, the newest release that fits.")
    if "." not in (given.cuda or ""):
        guesses.append(f"Chose CUDA {choice.cuda}, which {release} is built for.")
    if not given.cudnn and choice.cudnn and not choice.cuda_in_wheels:
        guesses.append(f"Chose cuDNN {choice.cudnn}, which {release} loads.")
    if given.python != choice.python:
        guesses.append(
            f"Chose Python {choice.python}, which was in wide use when {release} came out."
        )
    return tuple(guesses)


def check_stack_path(
    path: Path | None,
    *,
    from_path: str | Path | None = None,
    clone_to: str | Path | None = None,
    force: bool = False,
) -> None:
    """Raise what `save_stack` would for this path. Call it before `new`, which can take time.
    With `from_path` as for `new`, it also refuses a stack's file that exists, unless `force`."""
    if path and path.suffix not in SUFFIXES:
        raise InputError(f"a stack's file must end in .yaml or .yml, and {path} does not")
    if from_path and is_url(from_path):
        from_path = clone_to or Origin.parse(str(from_path)).folder
    name = stack_name(Path(from_path)) if from_path else ""
    if path or name:
        may_exist = force or not from_path
        Output(_place(name, path), force=may_exist, fix=_OTHER_FILE, refusal="exists").check()


def save_stack(stack: NewStack, path: Path | None = None, *, force: bool = False) -> Path:
    """Write what `new` made, by default into the project's stacks/, and return the path."""
    check_stack_path(path)
    path, text = _place(stack.name, path), stack.text.encode()
    Output(path, lambda held: held.read_bytes() == text, force, _OTHER_FILE, "exists").write(text)
    return path


def _place(name: str, path: Path | None) -> Path:
    if not path:
        path = project.stacks_folder() / f"{name_for_user(name)}.yaml"
        if not path.exists():
            path = next(iter(namesakes(path)), path)
    if rivals := namesakes(path):
        raise InputError(
            f"{rivals[0]} exists, and {path} would be a second stack of that name",
            fix=f"Give another name with -o, or replace it with `-o {rivals[0]} --force`.",
        )
    return path
