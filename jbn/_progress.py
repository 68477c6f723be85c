"""The progress bar of long jobs."""

import threading
import time
from collections.abc import Callable
from functools import cache, wraps
from typing import TYPE_CHECKING, ParamSpec, Self, TypeVar

if TYPE_CHECKING:
    from rich.progress import Progress

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_DELAY = 2.0
"""The seconds that a job runs before `progress` shows a bar."""
_REFRESH = 0.1

_live: list["_Job | None"] = []
"""The jobs that are running on any thread, outermost first. None stands for one that has a bar of its own."""


def is_inside_job() -> bool:
    """Whether a `progress` or `progress_bar` block is running, such as that over folds, whose parts should be quiet."""
    return bool(_live)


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
            _live.append(None)
            try:
                for job in filter(None, _live[:]):
                    job.hide()
                self.start()
            except BaseException:
                _live.remove(None)
                raise
            return self

        def __exit__(self, *_: object) -> None:
            try:
                self.stop()
            finally:
                _live.remove(None)

    return Bar


def progress(description: str, total: float | None, *, timer: bool = False) -> "_Job":
    """For a job that is usually short: `with progress("Cases", 100) as advance`, and then `advance(1)` for each.

    A transient bar appears at the first call of `advance` after two seconds, and a job that is part of another shows
    that one's. `advance` may be called from any thread. With a `total` of None the bar shows only that work goes on.
    With `timer` it appears on time without any such call, even after this part of a job has ended. That takes a thread,
    so it is not for the shortest jobs.
    """
    return _Job(description, total, timer, False)


def phases(description: str, *, timer: bool = False) -> "_Job":
    """For a call whose jobs follow each other. They share one delay and one bar. `description` fills the gaps."""
    return _Job(description, None, timer, True)


def in_phases(description: str) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """`phases` around each call of a function."""

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @wraps(function)
        def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
            with _Job(description, None, False, True):
                return function(*arguments, **options)

        return call

    return decorate


class _Job:
    """Only the outermost job has a bar, and a thread that draws it. Both end with the job."""

    _done = 0.0
    _bar: "Progress | None" = None
    _shown: "_Job | None" = None
    """The job that the bar describes."""
    _thread: tuple[threading.Thread, threading.Event] | None = None
    """With the event that ends it."""

    def __init__(self, description: str, total: float | None, timer: bool, has_phases: bool) -> None:
        self._description, self._total, self._timer, self._has_phases = description, total, timer, has_phases
        self._began, self._lock = time.monotonic(), threading.Lock()

    def __enter__(self) -> Callable[[float], None]:
        _live.append(self)
        if self._timer and (outermost := _live[0]):
            try:
                with outermost._lock:
                    outermost._start_thread()
            except BaseException:  # such as Ctrl-C, after which the bar would never end
                self.__exit__()
                raise
        return self._advance

    def __exit__(self, *_: object) -> None:
        with self._lock:
            _live.remove(self)
        if self._thread:
            thread, ended = self._thread
            ended.set()
            self.hide()
            if thread.is_alive():
                thread.join()

    def hide(self) -> None:
        with self._lock:
            if self._bar:
                self._bar.stop()
            self._bar = self._shown = None

    def _advance(self, amount: float) -> None:
        """A part of another job lets that one's bar appear, since its next step may be far off."""
        self._done += amount
        for outermost in _live[:1]:
            if outermost and time.monotonic() >= outermost._began + _DELAY:
                outermost._show()

    def _start_thread(self) -> None:
        def draw() -> None:
            wait = self._began + _DELAY - time.monotonic()
            while not ended.wait(wait):
                self._show(refresh=True)
                wait = _REFRESH

        if not self._thread and self in _live:
            ended = threading.Event()
            self._thread = threading.Thread(target=draw, name="jbn progress", daemon=True), ended
            self._thread[0].start()

    def _show(self, *, refresh: bool = False) -> None:
        with self._lock:
            if self not in (live := _live[:]) or None in live:
                return
            self._start_thread()
            if not (bar := self._bar):
                bar = self._bar = progress_bar(wanted=True, transient=True, counts=False)
                bar.live.auto_refresh = False  # rich would not wait for its own thread to end
                bar.start()
            job = next((job for job in live if job and not job._has_phases), self)
            if job is not self._shown:
                for task in bar.task_ids:
                    bar.remove_task(task)
                bar.add_task(job._description, total=job._total, visible=False)
                self._shown, bar.tasks[0].start_time, refresh = job, self._began, True
            bar.update(bar.task_ids[0], completed=job._done, visible=True, refresh=refresh)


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
