"""How library code tells its caller what it is doing, without printing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Reporter:
    """Says nothing. Subclass it to show progress; methods may be called from several threads."""

    def step(self, message: str) -> None:
        """A stage of the work begins."""

    def notice(self, message: str) -> None:
        """Something that the user should know, though the work goes on."""

    def hint(self, message: str) -> None:
        """A notice that is about no stack in particular, and so need be shown only once."""
        self.notice(message)

    def confirm(self, question: str) -> bool:
        """Whether the user says yes. False where there is nobody to ask."""
        return False

    def output(self, line: str) -> None:
        """One line of the engine's own output."""

    @contextmanager
    def transfer(self, name: str, size: int | None) -> Iterator[Callable[[int], None]]:
        """A download. The callable is given the number of bytes held so far."""
        yield lambda done: None


SILENT = Reporter()
