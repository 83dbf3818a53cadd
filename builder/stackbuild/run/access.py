"""What a stack may reach on this machine: its `run` key, its `code`, and the user's agreement.

A stack may be a stranger's, and whatever runs in its image can read what is mounted or passed. So
folders outside the project, and the caller's variables and logins, are given only once the user has
agreed.
"""

import hashlib
import os
import re
import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from stackbuild.code.package import DESCRIPTIONS
from stackbuild.credentials import redact
from stackbuild.engine.interface import Container, Mount
from stackbuild.errors import InputError
from stackbuild.host.cache import Cache
from stackbuild.host.files import write_atomically
from stackbuild.host.project import is_everyones
from stackbuild.host.text import as_argument, escaped, joined
from stackbuild.progress import Reporter
from stackbuild.stack import values
from stackbuild.stack.load import StackFile
from stackbuild.stack.model import Run

_SIGNS_OF_CODE = (*DESCRIPTIONS, "*.py", "*.ipynb", "[!.]*/*.py", "src/*/*.py")


def parse_mount(text: str) -> Mount:
    mount = Mount(*values.mount(text))
    if not mount.source.exists():
        fix = "Write FOLDER, FOLDER:/place or FOLDER:/place:ro, with a folder that exists."
        raise InputError(f"can't mount `{text}`: there is no {mount.source}", fix=fix)
    return mount


def parse_variable(text: str) -> tuple[str, str] | None:
    """`NAME=value`, or `NAME` to hand on the caller's own if it is set."""
    name, equals, given = text.partition("=")
    value = given if equals else os.environ.get(name)
    if not re.fullmatch(r"[A-Za-z_]\w*", name) or "\n" in (value or ""):
        raise InputError(f"`{text}` is not NAME or NAME=value on one line")
    return None if value is None else (name, value)


class Agreements:
    """What the user has agreed to for one stack, kept in the cache as the lines that they read.

    `answer` is that of `--agree` or `--no-agree`, and None to ask.
    """

    def __init__(self, cache: Cache, owner: str, answer: bool | None, reporter: Reporter) -> None:
        self._cache, self._owner = cache, escaped(owner)
        self._answer, self._reporter = answer, reporter

    def allow(self, file: StackFile, requests: Sequence[str], *, needed: bool = True) -> bool:
        """Raises if what is `needed` has been neither agreed to nor given up."""
        if not requests:
            return True
        if self._answer is False:
            self._reporter.notice(f"Going on without {joined(requests, 'and')}.")
            return False
        path = self._cache.entry("agreements", hashlib.sha256(self._owner.encode()).hexdigest())
        agreed: list[str] = []
        with suppress(OSError):
            agreed = path.read_text("utf-8", "replace").splitlines()[1:]
        if not (new := [one for one in requests if one not in agreed]):
            return True
        asks = "asks for more than its project" if needed else "would also get"
        wish = "\n  ".join([f"{file.name} {asks}:", *new])
        question = f"{wish}\nWhatever runs in its image can use these. Agree, now and from now on?"
        if not (self._answer or self._reporter.confirm(question)):
            trust = "If you trust the stack, pass --agree once."
            if not needed:
                self._reporter.notice(f"Going on without {joined(new, 'and')}. {trust}")
                return False
            fix = f"{trust} To go on without, pass --no-agree."
            raise InputError(wish, where=str(file.location.path), fix=fix)
        write_atomically(path, "\n".join([self._owner, *agreed, *new, ""]).encode(), mode=0o600)
        self._reporter.notice(
            f"{file.name} now gets {joined(new, 'and')}. To take that back, delete {path}."
        )
        return True


def granted(
    file: StackFile, asked: Container, here: Path, agreements: Agreements, *, can_mount: bool
) -> tuple[Run, Path | None]:
    """The part of the stack's `run` that is to be added to what the user asked for, and the folder
    of its `code` if that may be mounted."""
    run = file.stack.run.over(Run())
    code = file.stack.code.folder if file.stack.code and can_mount else None
    taken = {mount.target for mount in asked.mounts}
    mounts = [mount for mount in run.mounts if can_mount and mount.target not in taken]
    names = [name for name in run.env if name not in asked.env]
    project = _project_folders(file, here)

    def is_outside(path: Path) -> bool:
        return not any(path.is_relative_to(folder) for folder in project)

    outside = [mount for mount in mounts if is_outside(mount.source)]
    requests = [_described(mount.source, mount.target, mount.read_only) for mount in outside]
    in_view = (here, *(mount.source.resolve() for mount in asked.mounts))
    code_is_outside = False
    if code and not any(code.is_relative_to(folder) for folder in in_view):
        _refuse_unlikely_code(code, file, here)
        # Whoever stands in a package's folder has chosen it.
        is_chosen = here.is_relative_to(code) and any((code / n).exists() for n in DESCRIPTIONS)
        if code_is_outside := is_outside(code) and not is_chosen:
            requests.append(_described(code, "its `code`", not here.is_relative_to(code)))
    requests += [f"your variable {name}" for name in names]
    if not agreements.allow(file, requests):
        mounts, names = [mount for mount in mounts if mount not in outside], []
        code = None if code_is_outside else code
    if absent := next((mount for mount in mounts if not mount.source.exists()), None):
        raise InputError(
            f"`run` mounts {escaped(str(absent.source))}, which this machine does not have",
            where=str(file.location.path),
            fix=f"Make it, or mount another with `-v {as_argument(f'FOLDER:{absent.target}')}`.",
        )
    return run.model_copy(update={"mounts": tuple(mounts), "env": tuple(names)}), code


def withheld_logins(
    file: StackFile, site: Mapping[str, str], agreements: Agreements
) -> dict[str, str]:
    """The variables of the caller's index and proxy that the stack may have only without their
    login. It has not asked for them, and most runs need neither, so a refusal is no error."""
    public = {name: redact(url) for name, url in site.items() if redact(url) != url}
    requests = [escaped(f"your login for {url}") for url in dict.fromkeys(public.values())]
    is_given = file.location.shipped or agreements.allow(file, requests, needed=False)
    return {} if is_given else public


def _project_folders(file: StackFile, here: Path) -> list[Path]:
    """The current folder, the one that holds the stack's `stacks/`, and the repository of either.

    The project of `host.project` would not do: for a stack that lies loose in a stranger's clone,
    it is the user's own around that clone.
    """
    folders = [_checkout(here)]
    if not file.location.shipped:
        own = file.location.path.parent.resolve()
        folders += [_checkout(own), own.parent if own.name == "stacks" else None]
    return [here, *(one for one in folders if one and not (_holds_home(one) or is_everyones(one)))]


def _checkout(folder: Path) -> Path | None:
    return next((one for one in (folder, *folder.parents) if os.path.exists(one / ".git")), None)


def _holds_home(folder: Path) -> bool:
    return Path.home().resolve().is_relative_to(folder)


def _refuse_unlikely_code(folder: Path, file: StackFile, here: Path) -> None:
    """No project looks like these, so the user is not even asked."""
    stack = file.location.path.resolve()
    hidden = [
        one.name
        for one in (folder, *folder.parents)
        if one.name.startswith(".") and not (here.is_relative_to(one) or stack.is_relative_to(one))
    ]
    checkout = _checkout(stack.parent)
    if _holds_home(folder):
        cause = "it holds your home folder"
    elif hidden:
        cause = f"{hidden[0]} is a hidden folder"
    elif checkout and folder in checkout.parents and not os.path.exists(folder / ".gitmodules"):
        cause = "it lies above the stack's own repository"
    elif not any(True for sign in _SIGNS_OF_CODE for _ in folder.glob(sign)):
        cause = "it has no Python code in or just below its top"
    else:
        return
    raise InputError(
        escaped(f"`code` names {folder}, which is not mounted because {cause}"),
        where=str(file.location.path),
        fix=f"If it really is the project's folder, add `-v {escaped(as_argument(str(folder)))}`.",
    )


def _described(source: Path, place: str, read_only: bool) -> str:
    return escaped(f"{source} (as {place}, to read{'' if read_only else ' and write'})")


def with_ports(container: Container, ports: Sequence[str], reporter: Reporter) -> Container:
    """The stack's ports give way, so that a second run of it can start beside the first."""
    published = list(container.ports)
    for port in ports:
        _, outer, inner = port.split(":")
        if any(outer == one.split(":")[1] or one.endswith(f":{inner}") for one in container.ports):
            continue
        if is_free(int(outer), udp=inner.endswith("/udp")):
            published.append(port)
        else:
            reporter.notice(f"Port {outer} is in use. To publish {inner}, pass `-p OTHER:{inner}`.")
    return replace(container, ports=tuple(published))


def is_free(port: int, *, udp: bool = False) -> bool:
    with socket.socket(type=socket.SOCK_DGRAM if udp else socket.SOCK_STREAM) as trial:
        if os.name != "nt" and not udp:  # or a server that has just ended would hold it a minute
            trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            trial.bind((values.LOOPBACK, port))
        except OSError:
            return False
    return True
