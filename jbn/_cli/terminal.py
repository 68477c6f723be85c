"""What the commands show to a person: tables, notes and progress. Users' text never acts as markup."""

import sys
from collections.abc import Sequence
from pathlib import Path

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


def shows_progress(output: Path | None) -> bool:
    """A bar would garble results that go to the same terminal."""
    return output is not None or not sys.stdout.isatty()
