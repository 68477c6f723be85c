"""The progress bar of long jobs."""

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
