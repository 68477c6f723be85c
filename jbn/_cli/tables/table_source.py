"""What the readers of all formats have in common: each gives a table as a stream of text cells."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from jbn._cli.tables.input_file import InputFile

TOP_ROWS = 50
"""The header must be among this many first rows."""


class Batch(NamedTuple):
    cells: pa.RecordBatch
    """Text. An empty cell is '', so a null can only be padding, which shows a row to be short."""
    stored: list[pa.Array]
    """The requested columns of a Parquet file, in their own types."""


class TableSource(ABC):
    file: InputFile
    top: list[list[str]]
    """The rows that may be the header."""
    delimiter: str | None = None
    """None unless the file is text."""

    @abstractmethod
    def batches(self, size: int, stored: Sequence[int] = ()) -> Iterator[Batch]:
        """Yield all rows, at most `size` at a time, with the columns `stored` in their own types if they have any."""

    @abstractmethod
    def place(self, row: int) -> str:
        """Describe where an editor shows a row, counted here from 0, such as "line 7". This may read the file again."""


def table_of(rows: Sequence[Sequence[str]]) -> pa.Table:
    """Short rows are padded with nulls."""
    columns = list(itertools.zip_longest(*rows)) or [(None,) * len(rows)]
    return pa.table({str(i): pa.array(column, pa.string()) for i, column in enumerate(columns)})


def in_batches(tables: Iterable[pa.Table], size: int, width: int) -> Iterator[Batch]:
    """Join and cut tables into batches of `size` rows, padded to at least `width` columns."""
    waiting, count = [table_of([[""] * width]).slice(0, 0)], 0
    for table in itertools.chain(tables, [None]):
        if table is not None:
            waiting.append(table)
            count += len(table)
        while count >= size or (count and table is None):
            joined = pa.concat_tables(waiting, promote_options="default")
            yield from (Batch(cells, []) for cells in joined.slice(0, size).combine_chunks().to_batches())
            waiting, count = [joined.slice(min(size, count))], max(count - size, 0)
