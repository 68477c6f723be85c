"""The progress bar of long jobs."""

import threading
import time
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

_DELAY = 2.0
"""The seconds that a job runs before `progress` shows a bar."""

_live: list["_Job | None"] = []
"""The jobs that are running on any thread, outermost first. None stands for one that has a bar of its own."""


def progress_bar(wanted: bool, *, transient: bool = False, counts: bool = True) -> "Progress":
    """A bar on standard error, which shows only on a terminal or in a notebook.

    Inside its `with` block, wanted or not, `progress` shows no other.
    """
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

    console = Console(stderr=True)
    shown = wanted and (console.is_terminal or console.is_jupyter)
    columns = *Progress.get_default_columns(), *([MofNCompleteColumn()] if counts else []), TimeElapsedColumn()
    return _bar_class()(*columns, console=console, disable=not shown, transient=transient, redirect_stdout=False)


@cache
def _bar_class() -> type["Progress"]:
    """Made on first use, since rich is slow to import."""
    from rich.progress import Progress

    class Bar(Progress):
        def __enter__(self) -> Self:
            self.start()
            _live.append(None)
            return self

        def __exit__(self, *_: object) -> None:
            _live.remove(None)
            self.stop()

    return Bar


def progress(description: str, total: float | None, *, timer: bool = False) -> "_Job":
    """For a job that is usually short: `with progress("Cases", 100) as advance`, and then `advance(1)` for each.

    A transient bar appears at the first call of `advance` after two seconds, unless the job is part of another.
    `advance` may be called from any thread. With a `total` of None the bar shows only that work goes on.
    With `timer` it appears on time without any such call. That takes a thread, so it is not for the shortest jobs.
    """
    return _Job(description, total, timer)


class _Job:
    def __init__(self, description: str, total: float | None, timer: bool) -> None:
        self._description, self._total, self._done = description, total, 0.0
        self._due, self._lock = time.monotonic() + _DELAY, threading.Lock()
        self._shown: tuple[Progress, TaskID] | None = None
        self._timer = threading.Timer(_DELAY, self._advance, [0]) if timer else None

    def __enter__(self) -> Callable[[float], None]:
        _live.append(self)
        if self._timer:
            self._timer.start()
        return self._advance

    def __exit__(self, *_: object) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer.join()
        with self._lock:
            _live.remove(self)
            if self._shown:
                self._shown[0].stop()

    def _advance(self, amount: float) -> None:
        """A part of another job lets that one's bar appear, since its next step may be far off."""
        self._done += amount
        for outermost in _live[:1]:
            if outermost and time.monotonic() >= outermost._due:
                outermost._show()

    def _show(self) -> None:
        with self._lock:
            if self not in _live or None in _live:
                return
            if not self._shown:
                bar = progress_bar(wanted=True, transient=True, counts=False)
                self._shown = bar, bar.add_task(self._description, total=self._total, completed=int(self._done))
                bar.start()
            self._shown[0].update(self._shown[1], completed=self._done)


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
