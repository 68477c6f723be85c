"""Delimited text as a stream of cells."""

import csv
import io
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jbn._cli.options import Dialect
from jbn._cli.tables.input_file import InputFile
from jbn._cli.tables.quoting import whole_rows
from jbn._cli.tables.table_source import TOP_ROWS, Batch, TableSource, in_batches, table_of
from jbn._cli.tables.text_blocks import LONGEST_ROW, text_blocks
from jbn._errors import ArgumentError, FormatError
from jbn._model.variables import Matcher

_DELIMITERS = ",", ";", "\t", "|"
_STAND_IN = "\x1f"
"""The parsers take a delimiter of one ASCII character, so this one replaces any other."""


class DelimitedSource(TableSource):
    """Every cell stays text. An empty line is skipped, except in a file of one column."""

    delimiter: str

    def __init__(self, file: InputFile, dialect: Dialect, names: Matcher | None) -> None:
        self.file, self._encoding = file, dialect.encoding
        csv.field_size_limit(4 * LONGEST_ROW)
        _, start = next(text_blocks(file, dialect.encoding), (1, ""))
        self.delimiter = dialect.delimiter.replace(r"\t", "\t") if dialect.delimiter else _detected(start, names)
        if set(self.delimiter) & set('"\r\n'):
            raise ArgumentError(f"{self.delimiter!r} cannot separate cells.")
        self._mark = self.delimiter if len(self.delimiter.encode()) == 1 else _STAND_IN
        rows = (row for _, text in self._blocks() for row in _reader(text, self._mark))
        top = list(itertools.islice(itertools.filterfalse(_is_empty, rows), TOP_ROWS))
        self._keeps_empty_lines = all(len(row) == 1 for row in top)
        self.top = list(itertools.islice((row for _, text in self._blocks() for _, row in self._rows(text)), TOP_ROWS))

    def batches(self, size: int, stored: Sequence[int] = ()) -> Iterator[Batch]:
        width = max(map(len, self.top))
        return in_batches((self._parsed(text) for _, text in self._blocks()), size, width)

    def place(self, row: int) -> str:
        for line, text in self._blocks():
            if row < (count := len(self._parsed(text))):
                offset, _ = next(itertools.islice(self._rows(text), row, None))
                return f"line {line + offset:,}"
            row -= count
        return "the last line"

    def _blocks(self) -> Iterator[tuple[int, str]]:
        blocks = text_blocks(self.file, self._encoding)
        if self._mark != self.delimiter:
            blocks = ((line, self._marked(text)) for line, text in blocks)
        return whole_rows(blocks, self._mark, self.file)

    def _marked(self, text: str) -> str:
        if _STAND_IN in text:
            raise FormatError(f"{self.file} holds {_STAND_IN!r}, and so needs a delimiter of one ASCII character.")
        return text.replace(self.delimiter, _STAND_IN)

    def _rows(self, text: str) -> Iterator[tuple[int, list[str]]]:
        """Yield each row of a block, with the number of the block's lines that come before it."""
        lines, above = io.StringIO(text, newline=""), 0
        reader = csv.reader(lines, delimiter=self._mark, strict=True)
        for row in reader:
            if self._mark != self.delimiter:
                row = [cell.replace(_STAND_IN, self.delimiter) for cell in row]
            if self._keeps_empty_lines or not _is_empty(row):
                yield above, row or [""]
            above = reader.line_num

    def _parsed(self, text: str) -> pa.Table:
        """Arrow is the faster parser, but takes only rows of one length."""
        data = text.encode()
        first = next(filter(None, _reader(text[: 2**16], self._mark)), [])
        width = 1 if self._keeps_empty_lines else max(len(first), 2)
        names = [str(column) for column in range(width)]
        try:
            table = pyarrow.csv.read_csv(
                # Arrow drops a leading byte-order mark, so a cell that starts with one needs another before it.
                pa.BufferReader(b"\xef\xbb\xbf" + data if text.startswith("\ufeff") else data),
                pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 4, column_names=names),
                pyarrow.csv.ParseOptions(
                    delimiter=self._mark, newlines_in_values=True, ignore_empty_lines=not self._keeps_empty_lines
                ),
                pyarrow.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string())),
            )
        except pa.ArrowInvalid:
            return table_of([row for _, row in self._rows(text)])
        if self._mark != self.delimiter:
            return pa.table([pc.replace_substring(column, _STAND_IN, self.delimiter) for column in table], names)
        return table


def _is_empty(row: list[str]) -> bool:
    return len(row) < 2 and not "".join(row).strip()


def _reader(text: str, delimiter: str, *, skip_spaces: bool = False) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=skip_spaces)


def _detected(text: str, names: Matcher | None) -> str:
    """Prefer the delimiter with the most variables in a row, then the most rows of one length, then the longest."""

    def merit(delimiter: str) -> tuple[int, int, int]:
        rows = list(itertools.islice(filter(None, _reader(text, delimiter, skip_spaces=True)), 4 * TOP_ROWS))
        named = [sum(bool(names.matches(cell)) for cell in row) for row in rows[:TOP_ROWS]] if names else []
        lengths = Counter(len(row) for row in rows if len(row) > 1)
        count, length = max(((count, length) for length, count in lengths.items()), default=(0, 0))
        return max(named, default=0), count, length

    return max(_DELIMITERS, key=merit)
