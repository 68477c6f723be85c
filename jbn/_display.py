"""Plain-text tables, for the `repr` of models and results."""

import itertools
from collections.abc import Iterable, Sequence

import jax

from jbn._arrays import is_traced

MAX_ROWS = 40
MAX_COLUMNS = 8


def is_printable(*leaves: object) -> bool:
    """Whether pytree leaves hold numbers. They may instead be tracers, or whatever `jax.tree.map` put there."""
    return all(isinstance(leaf, jax.Array) for leaf in leaves) and not is_traced(*leaves)


def table_text(header: Sequence[str], rows: Iterable[Sequence[object]], num_rows: int, limit: int = MAX_ROWS) -> str:
    """Align the first rows under a header, and count those left out."""
    lines = [list(header)]
    for row in itertools.islice(rows, limit):
        lines.append([f"{cell:.6g}" if isinstance(cell, float) else str(cell) for cell in row])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    text = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
    if num_rows > limit:
        text.append(f"... {num_rows - limit:,} more rows")
    return "\n".join(text)


def cases_text(header: Sequence[str], rows: Iterable[Sequence[object]], num_rows: int) -> str:
    """Show one numbered row for each case, with only the first columns of a wide table."""
    more = [f"... {len(header) - MAX_COLUMNS:,} more"] if len(header) > MAX_COLUMNS else []
    numbered = ((i, *row[:MAX_COLUMNS], *("..." for _ in more)) for i, row in enumerate(rows))
    return table_text(("case", *header[:MAX_COLUMNS], *more), numbered, num_rows)
