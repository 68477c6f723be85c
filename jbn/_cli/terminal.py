"""What the commands show to a person: tables, notes and progress. Users' text never acts as markup."""

import sys
from collections.abc import Sequence

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from jbn._model.display import table_text


def _printable(text: str) -> str:
    """Spell out control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def note(message: str) -> None:
    """Say something in one line, apart from the results."""
    print(f"jbn: {_printable(message)}", file=sys.stderr)


def show_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    cells = [[_printable(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
    print(table_text([_printable(name) for name in header], cells, len(rows), limit=len(rows)))


def progress_bar(results_on_stdout: bool) -> Progress:
    """A bar on standard error, if that is a terminal on which no results are being printed."""
    console = Console(stderr=True)
    hidden = not console.is_terminal or (results_on_stdout and sys.stdout.isatty())
    columns = *Progress.get_default_columns(), MofNCompleteColumn(), TimeElapsedColumn()
    return Progress(*columns, console=console, disable=hidden, redirect_stdout=False)
