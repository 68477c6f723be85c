"""Rows that have become one cell, because a stray quote was closed by another further down.

Such a file is valid CSV, so only its shape gives it away: without the quotes, the lines of that row are whole rows.
"""

from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc


class Merger(NamedTuple):
    row: int
    num_lines: int
    is_prose: bool
    """Whether a space follows every delimiter in the cell, as it does in a sentence and not in this table."""


def merged_rows(cells: pa.RecordBatch, width: int, delimiter: str) -> Iterator[Merger]:
    """Yield the rows with a cell of several lines, most of which would be rows of `width` cells without its quotes."""
    columns = cells.columns[:width]
    for column, texts in enumerate(columns):
        data = texts.buffers()[2]
        if data is None or not (b"\n" in (raw := data.to_pybytes()) or b"\r" in raw):
            continue
        is_padded = any(pc.mean(pc.starts_with(one.fill_null(""), " ")).as_py() > 0.5 for one in columns[1:])
        for row in pc.indices_nonzero(pc.match_substring_regex(texts, r"[\r\n]")).to_pylist():
            row_cells = [one[row].as_py() for one in columns]
            lines = [line.split(delimiter) for line in row_cells[column].replace("\r", "\n").split("\n")]
            if any('"' in field and field.strip('"') for line in lines for field in line):
                continue  # a writer that escaped this quote also meant the quotes around the cell
            lines[0] = row_cells[:column] + lines[0]
            lines[-1] += [cell for cell in row_cells[column + 1 :] if cell is not None]
            lines = [line for line in lines if line != [""]]
            whole = sum(len(line) >= width and not any(line[width:]) for line in lines)
            if whole > max(len(lines) / 2, 1):
                is_spaced = row_cells[column].count(f"{delimiter} ") == row_cells[column].count(delimiter) > 0
                yield Merger(row, len(lines), is_spaced and not is_padded)
