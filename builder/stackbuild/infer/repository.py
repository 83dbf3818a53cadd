"""A repository's files, read within bounds."""

import os
import re
import unicodedata
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from stackbuild.errors import InputError
from stackbuild.host.text import UNREADABLE, abridged, decode
from stackbuild.infer.requirements import Listing

MAX_BYTES = 1 << 20
_LOOK_ALIKES = {
    **dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-"),
    **dict.fromkeys("\u2018\u2019", "'"),
    **dict.fromkeys("\u201c\u201d", '"'),
    **dict.fromkeys("\ufeff\u200b\u200c\u200d\u200e\u200f\u2060\u00ad\x1a", ""),
    "\u3000": "  ",
    "\u2265": ">=",
    "\u2264": "<=",
}

MAX_ENTRIES = 1_000_000
MAX_PER_FOLDER = 200_000
MAX_DEPTH = 8
MAX_INCLUDES = 100

SETUP_FOLDERS = re.compile(r"\.?(docker\w*|envs?|environments?|requirements|conda|configs?|binder)")
_SKIPPED = re.compile(r"\..*|__pycache__|node_modules|site-packages|build|dist|.*\.egg-info")
_CODE = r".*\.(py|ipynb|cu)"
_SIGNS = re.compile(r"\.git|(readme|licen[cs]e)(\.\w+)?|setup\.py|pyproject\.toml", re.IGNORECASE)


def read_text(path: Path, shown: str) -> str:
    try:
        if not path.is_file():
            raise InputError(f"there is no file {shown}")
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"can't read {shown}: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"a list of packages may have at most {MAX_BYTES:,} bytes", where=shown)
    text = plain_text(content)
    if "\0" in text:
        fix = "If it is text in mixed encodings, save it as UTF-8."
        where = _place(shown, text, text.index("\0"))
        raise InputError("this line holds NUL bytes", where=where, fix=fix)
    if found := re.search(r"^(<{7}|>{7}) ", text, re.MULTILINE):
        where = _place(shown, text, found.start())
        raise InputError("a merge conflict", where=where, fix="Keep one side of it.")
    if text.startswith(("{\\rtf", "version https://git-lfs")) or re.match(r"\s*<(!|html)", text):
        fix = "Get the file's own text, and save it as plain text."
        raise InputError("this is a web page, rich text or an LFS pointer", where=shown, fix=fix)
    return text


def _place(shown: str, text: str, position: int) -> str:
    return f"{shown}:{text.count(chr(10), 0, position) + 1}"


def plain_text(content: bytes) -> str:
    """Without what a word processor, an input method or a terminal adds to it."""
    text = decode(content)
    if not text.isascii() or "\x1a" in text:
        text = unicodedata.normalize("NFKC", text.translate(str.maketrans(_LOOK_ALIKES)))
    return re.sub(r"\r{0,3}\n|\r", "\n", re.sub(r"\x1b\[[0-9;]{0,20}m", "", text))


def joined_lines(text: str) -> list[tuple[int, str]]:
    """Numbered lines, each with its continuations and without whole-line comments."""
    lines: list[tuple[int, list[str]]] = []
    continued = False
    for number, line in enumerate(text.split("\n"), 1):
        line = line.rstrip()
        if not line or line.lstrip().startswith("#"):
            continue
        if not continued:
            lines.append((number, []))
        # After a byte that can't be read, a backslash may be the other half of a character.
        continued = line.endswith("\\") and not line.endswith(f"{UNREADABLE}\\")
        lines[-1][1].append(line.removesuffix("\\"))
    return [(number, "".join(parts).strip()) for number, parts in lines]


class Checkout:
    """A repository on disk. Nothing outside it is read, wherever its links point."""

    def __init__(self, path: Path, names: str) -> None:
        """`path` is its folder or one of its files. `names` is a pattern for those besides code."""
        self._wanted = re.compile(f"{_CODE}|{names}", re.IGNORECASE)
        if not os.path.exists(path):
            if re.match(r"\w[\w+]+:[/\\]|\w+@[\w.-]+:", str(path)):  # it may hold a password
                fix = "Give a URL in full, and as text rather than a path."
                raise InputError("this is neither a folder nor a repository's URL", fix=fix)
            raise InputError(f"there is no file or folder {path}")
        self.file = None if path.is_dir() else path.parent.resolve() / path.name
        self.root = self.file.parent if self.file else path.resolve()
        if self.file and SETUP_FOLDERS.fullmatch(self.root.name) and _is_project(self.root.parent):
            self.root = self.root.parent
        self.has_tree = not self.file or _is_project(self.root)
        """A lone file, as in Downloads, has no tree of its own."""
        self._reading: list[Path] = []
        self.limits: list[str] = []
        """A sentence for each limit that kept something from being read."""

    @cached_property
    def files(self) -> list[Path]:
        """Those that may be code, lists or prose, the shallowest first. Data is passed over."""
        found: list[Path] = []
        too_deep: list[Path] = []
        pending, seen = deque([(self.root, 0)]), 0
        while pending and seen < MAX_ENTRIES:
            folder, depth = pending.popleft()
            entries = _entries(folder)
            if depth and {"pyvenv.cfg", "conda-meta"} & {entry.name for entry in entries}:
                continue
            if len(entries) > MAX_PER_FOLDER:
                shown = self.name_of(folder)
                self.limits.append(f"Only {MAX_PER_FOLDER:,} names in {shown}/ were looked at.")
            seen += len(entries)
            for entry in entries:
                if not entry.is_dir(follow_symlinks=False):
                    if self._wanted.fullmatch(entry.name) and self._is_own_file(entry):
                        found.append(Path(entry.path))
                elif self.has_tree and not _SKIPPED.fullmatch(entry.name):
                    if depth < MAX_DEPTH:
                        pending.append((Path(entry.path), depth + 1))
                    else:
                        too_deep.append(Path(entry.path))
        self.passed_over([folder for folder, _ in pending], f"{MAX_ENTRIES:,} files and folders")
        self.passed_over(too_deep, f"{MAX_DEPTH} levels of folders")
        return found

    def first(self, paths: Sequence[Path], most: int, kind: str) -> Sequence[Path]:
        self.passed_over(paths[most:], f"{most:,} {kind}")
        return paths[:most]

    def passed_over(self, paths: Sequence[Path], limit: str) -> None:
        if paths:
            names = abridged([self.name_of(path) for path in paths], 1)
            self.limits.append(
                f"The limit of {limit} was reached, which leaves out {names}. "
                "If the right list is there, give it to --from."
            )

    def _is_own_file(self, entry: os.DirEntry[str]) -> bool:
        if entry.is_symlink():
            return os.path.isfile(entry.path) and self.holds(Path(entry.path))
        return entry.is_file()

    def holds(self, path: Path) -> bool:
        return Path(os.path.realpath(path)).is_relative_to(self.root)

    def name_of(self, path: Path) -> str:
        return Path(os.path.relpath(path, self.root)).as_posix()

    def whole(self, path: Path, size: int = MAX_BYTES) -> str:
        """As `head`, for a file that matters to its end."""
        if (text := self.head(path, size)) and path.stat().st_size > size:
            self.limits.append(f"Only the first {size:,} bytes of {self.name_of(path)} were read.")
        return text

    def head(self, path: Path, size: int = 200_000) -> str:
        """The start of a file. It is never an error."""
        with suppress(OSError):
            if path.is_file() and self.holds(path):
                with path.open("rb") as file:
                    return plain_text(file.read(size))
        return ""

    @contextmanager
    def reading(self, path: Path, listing: Listing, where: str | None = None) -> Iterator[str]:
        """A file's text, or nothing if the listing has it already. `where` includes it."""
        real, shown = Path(os.path.realpath(path)), self.name_of(path)
        if real in self._reading:
            cycle = [*self._reading[self._reading.index(real) :], real]
            names = " -> ".join(map(self.name_of, cycle))
            raise InputError(f"these files include each other: {names}", where=where)
        if len(listing.files) >= MAX_INCLUDES:
            raise InputError(f"more than {MAX_INCLUDES} files are included", where=where)
        # Lines that are left out get quoted, so a repository may not name just any file.
        is_near = real.suffix in (".txt", ".in") and real.is_relative_to(self.root.parent)
        if where and not self.holds(real) and not is_near:
            raise InputError(f"{shown} is outside the repository", where=where)
        if where and not os.path.isfile(real):
            raise InputError(f"there is no file {shown} to include", where=where)
        if real in listing.files:
            yield ""
            return
        listing.files.append(real)
        self._reading.append(real)
        try:
            yield read_text(real, shown)
        finally:
            self._reading.pop()


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as scan:
            entries = [entry for entry, _ in zip(scan, range(MAX_PER_FOLDER + 1), strict=False)]
    except OSError:
        return []
    return sorted(entries, key=lambda entry: entry.name)


def _is_project(folder: Path) -> bool:
    return any(_SIGNS.fullmatch(entry.name) for entry in _entries(folder))
