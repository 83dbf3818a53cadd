"""A repository's URL as people paste it, and a clone of it for the user to keep."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import CompletedProcess
from typing import Self
from urllib.parse import quote, unquote

from stackbuild.credentials import redact
from stackbuild.errors import HostError, InputError, NetworkError
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.fetch.git import PATIENCE, git_environment
from stackbuild.host import git
from stackbuild.host.files import Output
from stackbuild.host.text import as_argument

_START = r"(?:https?|ssh|git|file)://[^/\s]*/|\w[\w.-]*@\w[\w.-]*:"
# pip writes a revision after `@` and npm after `#`. A forge's page has it in the path.
_URL = re.compile(rf"(?P<url>(?:{_START})[^@#?]+)(?:\?[^#]*)?(?:@(?P<at>[^#]+))?(?:#(?P<hash>.*))?")
_PAGE = re.compile(r"(https?://[^/]+/[^/]+/.+?)(?:/-)?/(?:tree|commit|releases/tag)/(.+)")
# People paste a password as it is, with any `/` or `@` in it.
_LOGIN = re.compile(r"(https?://)((?:[^/:]+:[^@]*@)?[^/]*?|[^/:]+:[^@]*)@[\w.:-]+/")
_LOGIN_FIX = (
    "If it is private, set up git's credential helper or an SSH key, so that `git clone` asks "
    "for nothing. Or clone it yourself, and give the folder to --from."
)


def is_url(place: str | Path) -> bool:
    is_shaped = re.match(r"[A-Za-z][\w+]+://|\w[\w.-]*@\w[\w.-]*:", str(place).strip())
    return bool(is_shaped) and not os.path.exists(place)


@dataclass(frozen=True)
class Origin:
    url: str
    """With no credential. It alone is shown and stored."""
    ref: str | None
    url_with_login: str = field(repr=False)

    @classmethod
    def parse(cls, typed: str, ref: str | None = None) -> Self:
        typed = typed.strip().removeprefix("git+")
        if (login := _LOGIN.match(typed)) and redact(login[0]) != login[0]:
            typed = f"{login[1]}{quote(login[2], safe=':%')}{typed[login.end(2) :]}"
        public = redact(typed)
        if not public.isprintable() or not (parts := _URL.fullmatch(public)):
            fix = "Give one such as https://HOST/OWNER/NAME or git@HOST:OWNER/NAME.git."
            raise InputError("this is not the URL of a git repository", fix=fix)
        url, in_url = parts["url"].rstrip("/"), parts["at"]
        if parts["hash"] and not re.search("[?=]|#readme$", public):  # or it is a page's anchor
            in_url = in_url or parts["hash"]
        if page := _PAGE.fullmatch(url):
            url, in_url = page[1], unquote(page[2])
        if ref and in_url and ref != in_url:
            raise InputError(f"the URL names {in_url}, and --ref names {ref}", fix="Give one.")
        ref = ref or in_url
        if ref and (not re.fullmatch(r"\w[\w./+@-]*", ref) or ".." in ref):
            raise InputError(f"`{ref}` is not a branch, a tag or a commit")
        # What followed the repository's name is cut from the typed URL too.
        name = url.rpartition("/")[2]
        rest = re.search(rf"{re.escape(name + public.removeprefix(url))}(?:[?&#].*)?$", typed)
        return cls(url, ref, typed[: rest.start()] + name if rest else url)

    @property
    def folder(self) -> Path:
        """Where `git clone` would put it."""
        last = re.split("[/:]", self.url.removesuffix("/.git"))[-1].removesuffix(".git")
        return Path(re.sub(r"[^\w.+-]+", "-", unquote(last)).strip(".-") or "repository")


def clone(origin: Origin, folder: Path, fetcher: Fetcher) -> None:
    """The folder appears only when it is whole. One that is there already is never touched, and
    serves if it is a clone of that repository at that revision."""
    shown = origin.url + (f" at {origin.ref}" if origin.ref else "")
    if os.path.lexists(folder):
        if _is_clone_of(origin, folder):
            fetcher.reporter.notice(f"{folder} is a clone of {shown} already. Reading that.")
            return
        raise InputError(
            f"{folder} exists, and is not a clone of {shown}",
            fix=f"Name another folder with --clone-to, or read this one with "
            f"`--from {as_argument(str(folder))}`.",
        )
    if not git.program():
        raise HostError(f"cloning {origin.url} takes `git`, which is not on PATH")
    fetcher.reporter.step(f"Cloning {shown} into {folder}")
    options, env = [*PATIENCE, *_way_to(origin, fetcher)], git_environment(fetcher.settings)
    is_here = origin.url.startswith("file:")

    with Output(folder, fix="Name another folder with --clone-to.").staged() as partial:

        def in_clone(*arguments: str) -> CompletedProcess[bytes]:
            return git.run(*options, "-C", str(partial), *arguments, env=env)

        done = git.run(*options, "clone", "--quiet", "--", origin.url, str(partial), env=env)
        if done.returncode:
            message = f"can't clone {origin.url}: {_cause(done)}"
            raise InputError(message) if is_here else NetworkError(message, fix=_LOGIN_FIX)
        if origin.ref and in_clone("checkout", "--quiet", origin.ref, "--").returncode:
            # A commit on no branch, or a pull request's ref, comes only when it is asked for.
            is_fetched = not in_clone("fetch", "--quiet", "origin", origin.ref).returncode
            if not is_fetched or in_clone("checkout", "--quiet", "FETCH_HEAD", "--").returncode:
                raise InputError(f"{origin.url} has no branch, tag or commit {origin.ref}")
        if (partial / ".gitmodules").exists():
            if not is_here:  # or a stranger's submodule could name a repository on this machine
                env["GIT_ALLOW_PROTOCOL"] = env["GIT_ALLOW_PROTOCOL"].replace(":file", "")
            done = in_clone("submodule", "--quiet", "update", "--init", "--recursive")
            if done.returncode:
                fetcher.reporter.notice(f"Not every submodule could be cloned: {_cause(done)}")
        for record in (partial / ".git").rglob("FETCH_HEAD"):  # which names the URL that was used
            record.unlink()


def _way_to(origin: Origin, fetcher: Fetcher) -> list[str]:
    """git is given the plain URL, which it stores, and a rule that holds for this command only."""
    plain, real = origin.url, origin.url_with_login
    if real == plain:
        real = fetcher.mirrors.url(plain)
    if real == plain:
        return []
    # With a rule for the whole host, the submodules there get the login too.
    if (host := re.match(r"\w+://[^/]+(/.*)", plain)) and real.endswith(f"@{plain.split('//')[1]}"):
        plain, real = plain.removesuffix(host[1]) + "/", real.removesuffix(host[1]) + "/"
    rule = ["-c", f"url.{real.replace('=', '%3D')}.insteadOf={plain}"]
    # A helper would save a login that worked.
    return [*rule, "-c", "credential.helper="] if redact(real) != real else rule


def _is_clone_of(origin: Origin, folder: Path) -> bool:
    def plain(url: str) -> str:
        return redact(url.strip()).rstrip("/").removesuffix(".git")

    def commit(ref: str) -> str:
        return git.query(folder, "rev-parse", "--quiet", "--verify", f"{ref}^{{commit}}")

    if not os.path.lexists(folder / ".git"):
        return False
    if plain(git.query(folder, "config", "remote.origin.url")) != plain(origin.url):
        return False
    return not origin.ref or commit(origin.ref) == commit("HEAD") != ""


def _cause(done: CompletedProcess[bytes]) -> str:
    lines = redact(done.stderr.decode(errors="replace")).strip().splitlines()
    first = next((line for line in lines if not line.lower().startswith("warning:")), "git failed")
    return "".join(filter(str.isprintable, first.removeprefix("fatal: ")))
