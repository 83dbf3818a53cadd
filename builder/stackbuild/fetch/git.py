"""Commits of git repositories, read from a bare copy. Nothing is checked out, so nothing runs."""

import hashlib
import os
import posixpath
import re
import subprocess
import tarfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from filelock import FileLock

from stackbuild.errors import HostError, InputError, NetworkError, StackbuildError
from stackbuild.fetch.mirrors import Mirrors
from stackbuild.host import git
from stackbuild.host.cache import Cache
from stackbuild.lock.model import Tree
from stackbuild.oci.tar import EPOCH
from stackbuild.settings import Settings
from stackbuild.stack import folders
from stackbuild.stack.folders import patterns
from stackbuild.stack.source import is_local

PATIENCE = ("-c", "http.lowSpeedLimit=1000", "-c", "http.lowSpeedTime=60")
_FETCH = (*PATIENCE, "fetch", "--quiet", "--no-tags", "--force")
_PATIENT_SSH = "ssh -o ConnectTimeout=30 -o ServerAliveInterval=20"

_TOP = "source"
_MAX_NESTING = 10
_LINK, _PROGRAM = "120000", "100755"


@dataclass(frozen=True)
class Item:
    path: str
    mode: str
    object: str


def git_environment(settings: Settings) -> dict[str, str]:
    """For a git that reaches the network: the site's proxy and CAs, and no questions."""
    env = {"GIT_TERMINAL_PROMPT": "0", "GIT_ALLOW_PROTOCOL": "https:http:ssh:git:file"}
    if settings.ca:
        env["GIT_SSL_CAINFO"] = str(settings.ca)
    if settings.proxy:
        env |= dict.fromkeys(("http_proxy", "https_proxy"), settings.proxy)
    has_own_ssh = os.environ.keys() & {"GIT_SSH", "GIT_SSH_COMMAND"}
    if not has_own_ssh and not git.run("config", "core.sshCommand").stdout:
        env["GIT_SSH_COMMAND"] = _PATIENT_SSH
    return env


class GitCopy:
    def __init__(self, origin: str, settings: Settings, mirrors: Mirrors) -> None:
        if not git.program():
            raise HostError(f"reading {origin} takes `git`, which is not on PATH")
        self.origin, self._url = origin, mirrors.url(origin)
        self._cache = Cache(settings.home)
        self._folder = self._cache.entry("git", hashlib.sha256(origin.encode()).hexdigest()[:16])
        self._is_checked = False
        self._env = git_environment(settings)

    def commit(self, ref: str, *, offline: bool = False) -> str:
        """The commit that a branch, a tag or a hash means now. It is then in the copy."""
        with FileLock(f"{self._folder}.lock"):
            if not self._is_checked and self._folder.exists() and self._is_damaged():
                self._cache.remove(self._folder, keep_receipt=True)
            self._is_checked = True
            self._folder.mkdir(exist_ok=True)
            self._git("init", "--quiet", "--bare")
            is_hash = re.fullmatch(r"[0-9a-f]{40}", ref)
            if is_hash and self._find(f"refs/pinned/{ref}"):
                return ref
            if offline and not is_local(self.origin):
                fix = "Run once without --offline to download it."
                raise NetworkError(f"{self.origin} is not in the cache", fix=fix)
            for stale in self._folder.glob("*.lock"):  # of a fetch that was killed
                stale.unlink()
            found = self._fetch(ref)
            self._git("update-ref", f"refs/pinned/{found}", found)
            return found

    def commit_as_of(self, day: str) -> str:
        """The default branch's last commit of that day or earlier; its newest if it has none."""
        newest = self.commit("HEAD")
        with FileLock(f"{self._folder}.lock"):
            self._fetch_history()
        last = ("rev-list", "-1", "--first-parent", f"--before={day}T23:59:59Z", newest)
        return self.commit(self._git(*last).stdout.decode().strip() or newest)

    def items(self, commit: str) -> list[Item]:
        listed = self._git("ls-tree", "-r", "-z", commit).stdout.split(b"\0")
        rows = (
            re.split(r"[ \t]", row.decode(errors="surrogateescape"), maxsplit=3)
            for row in listed
            if row
        )
        return [Item(path, mode, name) for mode, _, name, path in rows]

    def submodule_origins(self, commit: str) -> Mapping[str, str]:
        """By path."""
        listed = self._git("config", "-z", "--list", f"--blob={commit}:.gitmodules").stdout
        keys = dict(row.partition("\n")[::2] for row in listed.decode(errors="replace").split("\0"))
        return {
            path.strip("/"): self._beside(keys.get(key.removesuffix("path") + "url", ""))
            for key, path in keys.items()
            if key.endswith(".path")
        }

    @contextmanager
    def reader(self) -> Iterator["Reader"]:
        with git.start(
            f"--git-dir={self._folder}", "cat-file", "--batch", env=self._env
        ) as running:
            assert running.stdin and running.stdout
            yield Reader(running.stdin, running.stdout, self._folder)

    def _is_damaged(self) -> bool:
        """A full fsck would also object to flaws in the repository's own old commits."""
        if self._git("fsck", "--connectivity-only", "--no-dangling").returncode:
            return True
        every_object = ("cat-file", "--batch-all-objects", "--unordered", "--batch")
        unpacked = self._git(*every_object, output=subprocess.DEVNULL)
        return bool(unpacked.returncode) or b"error:" in unpacked.stderr

    def _fetch(self, ref: str) -> str:
        shallow = self._git(*_FETCH, "--depth=1", "--", self._url, ref)
        if not shallow.returncode and (found := self._find("FETCH_HEAD")):
            return found
        # A short hash, or a commit that the server gives only with its history.
        self._fetch_history()
        if found := self._find(ref):
            return found
        raise InputError(f"{self.origin} has no branch, tag or commit {ref}")

    def _fetch_history(self) -> None:
        deepen = ["--unshallow"] if (self._folder / "shallow").exists() else []
        everything = ("refs/heads/*:refs/heads/*", "refs/tags/*:refs/tags/*")
        whole = self._git(*_FETCH, *deepen, "--prune", "--", self._url, *everything)
        if whole.returncode:
            cause = whole.stderr.decode(errors="replace").strip().partition("\n")[0]
            if is_local(self.origin):
                raise InputError(f"can't read the repository {self.origin}: {cause}")
            fix = "If it has moved, name its copy under [mirrors] in stackbuild.toml."
            raise NetworkError(f"can't fetch {self.origin}: {cause}", fix=fix)

    def _find(self, ref: str) -> str:
        return (
            self._git("rev-parse", "--quiet", "--verify", f"{ref}^{{commit}}")
            .stdout.decode()
            .strip()
        )

    def _beside(self, url: str) -> str:
        """A submodule's URL, which may be relative to this one."""
        if url.startswith(("./", "../")):
            if is_local(self.origin):
                return os.path.normpath(Path(self.origin, url))
            start, path = re.fullmatch(r"(\w+://[^/]*|[^:]*:)(.*)", self.origin).groups()  # type: ignore[union-attr]
            return start + posixpath.normpath(f"{path}/{url}")
        is_here = is_local(url) or url.startswith("file:")
        if is_here and not (is_local(self.origin) or self.origin.startswith("file:")):
            raise InputError(f"a submodule of {self.origin} points at `{url}`, on this machine")
        # GitHub closed its git:// port in 2022, and old repositories still name it.
        return url.replace("git://github.com/", "https://github.com/", 1)

    def _git(
        self, *arguments: str, output: int = subprocess.PIPE
    ) -> subprocess.CompletedProcess[bytes]:
        options = (f"--git-dir={self._folder}", "-c", "gc.auto=0")
        return git.run(*options, *arguments, env=self._env, output=output)


@dataclass(frozen=True)
class Reader:
    requests: IO[bytes]
    answers: IO[bytes]
    folder: Path

    @contextmanager
    def open(self, item: Item) -> Iterator[tuple[int, IO[bytes]]]:
        """The size, and a stream from which exactly that much must be read."""
        self.requests.write(f"{item.object}\n".encode())
        self.requests.flush()
        size = self.answers.readline().rpartition(b" ")[2].strip()
        if not size.isdigit():
            raise HostError(f"git's copy lacks {item.path}", fix=f"Remove {self.folder}.")
        yield int(size), self.answers
        self.answers.read(1)


def write_tar(
    tree: Tree, target: Path, repository: Callable[[str], GitCopy], *, offline: bool = False
) -> dict[str, str]:
    """Returns the commit of each submodule."""
    assert tree.origin
    submodules: dict[str, str] = {}
    excluded = patterns(tree.exclude).match_file

    def add_commit(origin: str, commit: str, prefix: str, depth: int) -> None:
        if depth > _MAX_NESTING:
            raise InputError(f"submodules are nested more than {_MAX_NESTING} deep at {prefix}")
        held = repository(origin)
        items = held.items(held.commit(commit, offline=offline))
        origins = held.submodule_origins(commit)
        with held.reader() as reader:
            for item in items:
                name = prefix + item.path
                if {"..", ".git"} & set(name.split("/")):
                    raise InputError(f"{origin} holds a file at {name}, which git itself refuses")
                if excluded(f"{name}/" if item.mode == git.SUBMODULE else name):
                    continue
                if item.mode != git.SUBMODULE:
                    with reader.open(item) as (size, content):
                        if item.mode == _LINK:
                            _add_link(
                                tar, name, content.read(size).decode(errors="surrogateescape")
                            )
                        else:
                            _add_file(tar, name, size, content, item.mode == _PROGRAM)
                elif item.path in origins:
                    submodules[name] = item.object
                    try:
                        add_commit(origins[item.path], item.object, f"{name}/", depth + 1)
                    except StackbuildError as error:
                        advice = f"If the build can do without {name}, list it under `exclude`."
                        error.fix = (
                            error.fix
                            if "`exclude`" in (error.fix or "")
                            else f"{error.fix or ''} {advice}".strip()
                        )
                        raise

    with tarfile.open(target, "w", format=tarfile.GNU_FORMAT, encoding="utf-8") as tar:
        if tree.commit:
            add_commit(tree.origin, tree.commit, "", 0)
            return submodules
        for entry in folders.entries(Path(tree.origin), tree.exclude):
            if entry.link:
                _add_link(tar, entry.name, entry.link)
            else:
                with entry.path.open("rb") as file:
                    _add_file(tar, entry.name, entry.path.stat().st_size, file, entry.executable)
    return submodules


def _header(name: str) -> tarfile.TarInfo:
    header = tarfile.TarInfo(f"{_TOP}/{name}")
    header.mtime = EPOCH
    return header


def _add_file(
    tar: tarfile.TarFile, name: str, size: int, content: IO[bytes], program: bool
) -> None:
    header = _header(name)
    header.size, header.mode = size, 0o755 if program else 0o644
    tar.addfile(header, content)


def _add_link(tar: tarfile.TarFile, name: str, target: str) -> None:
    header = _header(name)
    header.type, header.linkname = tarfile.SYMTYPE, target
    tar.addfile(header)
