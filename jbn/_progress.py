"""The progress bar of long jobs."""

import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress


def progress_bar(wanted: bool, *, transient: bool = False) -> "Progress":
    """A bar on standard error, which shows only on a terminal or in a notebook."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

    console = Console(stderr=True)
    shown = wanted and (console.is_terminal or console.is_jupyter)
    columns = *Progress.get_default_columns(), MofNCompleteColumn(), TimeElapsedColumn()
    return Progress(*columns, console=console, disable=not shown, transient=transient, redirect_stdout=False)


class Pace:
    """Sizes for the pieces of a job, which grow until a piece takes about a second. So a bar moves on any job."""

    def __init__(self, most: int, first: int = 1) -> None:
        self._most, self._size, self._began = most, min(first, most), float("-inf")

    def next(self) -> int:
        now = time.monotonic()
        if now - self._began < 1:
            self._size = min(4 * self._size, self._most)
        self._began = now
        return self._size
