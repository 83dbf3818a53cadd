"""Which of a project's files are its code, and reading them within bounds."""

import os
import re
from collections import defaultdict, deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from stackbuild.code import notebook
from stackbuild.code.modules import MODULE_FILE
from stackbuild.code.package import ENVIRONMENT_MARKS, is_packaging
from stackbuild.code.source import PythonFile, read_source
from stackbuild.host.text import abridged, decode
from stackbuild.stack import folders

MAX_FILES = 10_000
MAX_ENTRIES = 1_000_000
MAX_SOURCE_BYTES = 1 << 20
MAX_NOTEBOOK_BYTES = 64 << 20  # nearly all of which is output
_NEVER_CODE = re.compile(
    r"\..*|__pycache__|node_modules|(site|dist)-packages|.*\.egg(-info)?"
    r"|(offline-)?run-\d{8}_\d{6}-\w+"  # Weights & Biases keeps a copy of the code with each run
)
_SUBMODULE = re.compile(r'^[ \t]*path[ \t]*=[ \t]*"?([^"\n]*[^"\s/])', re.MULTILINE)
CHECK_OUT = "Run `git submodule update --init --recursive` in the project's folder."


class ProjectFiles:
    """The project's files, less environments, build products and what git ignores."""

    def __init__(self, folder: Path, exclude: Sequence[str]) -> None:
        self.folder = folder
        self.modules: list[Path] = []
        self.instructions: list[Path] = []
        self._code: list[Path] = []
        self._excluded = folders.patterns([_as_pattern(line) for line in exclude])
        self._unread: dict[str, list[str]] = defaultdict(list)
        self._walk()
        listing = folder / ".gitmodules"
        is_plain = os.path.isfile(listing) and not listing.is_symlink()
        paths = _SUBMODULE.findall(self.text(listing)) if is_plain else []
        self.empty_submodules = [path for path in paths if self._is_empty(path)]

    def _is_empty(self, name: str) -> bool:
        path = os.path.join(self.folder, name)
        with suppress(OSError, ValueError):
            return Path(os.path.realpath(path)).is_relative_to(self.folder) and not os.listdir(path)
        return False

    def _walk(self) -> None:
        pending, seen = deque([(self.folder, folders.ignored_in(self.folder))]), 0
        while pending and seen < MAX_ENTRIES:
            folder, ignored = pending.popleft()
            try:
                with os.scandir(folder) as scan:
                    entries = sorted(scan, key=lambda entry: entry.name)
            except OSError:
                self._unread["can't be opened"].append(self.name_of(folder))
                continue
            seen += len(entries)
            if folder != self.folder and _is_no_code(folder, {entry.name for entry in entries}):
                continue
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    path = Path(entry.path)
                    if not _NEVER_CODE.fullmatch(entry.name) and not ignored.holds(path, True):
                        pending.append((path, ignored.below(path)))
                elif _is_telling(entry.name) and not ignored.holds(Path(entry.path), False):
                    self._note(Path(entry.path))
        for folder, _ in pending:
            self._unread[f"past the limit of {MAX_ENTRIES:,} names"].append(self.name_of(folder))

    def _note(self, path: Path) -> None:
        if path.name.startswith(".") or not os.path.isfile(path):
            return
        if MODULE_FILE.fullmatch(path.name):
            self.modules.append(path)
        # A link may lead to any of the user's files, and what is read gets quoted.
        if path.is_symlink() and not path.resolve().is_relative_to(self.folder):
            return
        if path.suffix in (".py", ".ipynb"):
            if not self._excluded.match_file(self.name_of(path)):
                self._code.append(path)
        elif path.parent == self.folder and path.name.lower().startswith("readme"):
            self.instructions.append(path)

    def read(self, python: str | None) -> dict[Path, PythonFile]:
        sources = {}
        for path in self._code[:MAX_FILES]:
            if not (text := self.text(path)) and os.path.getsize(path):
                continue
            if _is_tooling(path, text):
                continue
            try:
                cells = notebook.cells(text) if path.suffix == ".ipynb" else [notebook.Cell(text)]
            except ValueError:
                self._unread["not a notebook"].append(self.name_of(path))
                continue
            source = sources[path] = read_source(cells, python)
            source.is_script |= path.suffix == ".ipynb"
            if source.error and path.suffix == ".py":
                self._unread["not Python from there"].append(f"{self.name_of(path)}:{source.error}")
        for path in self._code[MAX_FILES:]:
            self._unread[f"past the limit of {MAX_FILES:,} files"].append(self.name_of(path))
        return sources

    def text(self, path: Path) -> str:
        """Empty if it can't be had."""
        most = MAX_NOTEBOOK_BYTES if path.suffix == ".ipynb" else MAX_SOURCE_BYTES
        try:
            if path.stat().st_size <= most:
                return decode(path.read_bytes()).replace("\r\n", "\n").replace("\r", "\n")
            self._unread[f"larger than {most >> 20} MiB"].append(self.name_of(path))
        except OSError:
            self._unread["can't be opened"].append(self.name_of(path))
        return ""

    def name_of(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix()

    def limits(self) -> tuple[str, ...]:
        unread = self._unread.items()
        limits = [f"Not read in full ({why}): {abridged(names, 3)}." for why, names in unread]
        if self.empty_submodules:
            names = abridged(self.empty_submodules, 3)
            limits.append(f"Not read (an empty git submodule): {names}. {CHECK_OUT}")
        return tuple(limits)


def _as_pattern(line: str) -> str:
    """People also write a path as their shell would take it."""
    return re.sub(r"^\./", "/", re.sub(r"\\(?=\w)", "/", line))


def _is_telling(name: str) -> bool:
    suffixes = (".py", ".ipynb", ".pyx", ".i", ".so", ".pyd")
    return name.endswith(suffixes) or name[:6].lower() == "readme"


def _is_no_code(folder: Path, names: set[str]) -> bool:
    if names & ENVIRONMENT_MARKS:
        return True
    if "bin" in names and os.path.exists(folder / "bin/activate"):  # an old virtualenv
        return True
    return folder.name in ("build", "dist", "_build") and "__init__.py" not in names


def _is_tooling(path: Path, text: str) -> bool:
    """Such a file runs where the project is packaged or documented, and not where it is used."""
    if path.name == "conf.py":
        return bool(re.search(r"sphinx|html_theme|master_doc", text)) or "doc" in path.parent.name
    return path.name.startswith("setup") and is_packaging(text)
