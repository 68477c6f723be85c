"""A sheet of an Excel workbook as text cells, so that it gives the result of its CSV. It is held in memory."""

import datetime
import itertools
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import openpyxl
import pyarrow as pa
import pyarrow.compute as pc
from openpyxl.cell.read_only import EMPTY_CELL
from openpyxl.utils.escape import unescape

from jbn._cli.tables.input_file import InputFile
from jbn._cli.tables.table_header import header_cell
from jbn._cli.tables.table_source import TOP_ROWS, Batch, TableSource, in_batches, table_of
from jbn._cli.terminal import note
from jbn._errors import ArgumentError, Error, FormatError, listing
from jbn._model.variables import Matcher, spellings

_CHUNK_ROWS = 10_000


class WorkbookSource(TableSource):
    def __init__(self, file: InputFile, sheet: str | None, variables: Matcher | None) -> None:
        self.file = file
        self._formulas = set[str]()
        self._dated, self._timed = set[int](), set[int]()
        """The columns that hold a date, and those that hold a date with a time other than midnight."""
        with self._opened(results=False) as book:
            name = self._chosen(book, sheet, variables)
            tables = self._read(book[name], results=False)
        # openpyxl shows either a formula or its result. Results alone would pass off a missing one as an empty cell.
        if self._formulas:
            with self._opened(results=True) as book:
                tables = self._read(book[name], results=True)
        table = pa.concat_tables(tables, promote_options="default")
        columns = [column.fill_null("") for column in table.columns]
        for column in self._dated - self._timed:
            columns[column] = pc.replace_substring_regex(columns[column], r"^(\d+-\d\d-\d\d) 00:00:00$", r"\1")
        self._table = pa.table(columns, table.column_names)
        self.top = [_trimmed(list(row.values())) for row in self._table.slice(0, TOP_ROWS).to_pylist()]

    def batches(self, size: int, stored: Sequence[int] = ()) -> Iterator[Batch]:
        return in_batches([self._table], size, self._table.num_columns)

    def place(self, row: int) -> str:
        return f"row {row + 1:,} of the sheet"

    @contextmanager
    def _opened(self, *, results: bool) -> Iterator[Any]:
        with self.file.open() as stream, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # they are about styles and extensions
            try:
                with zipfile.ZipFile(stream) as archive:
                    if part := archive.testzip():
                        raise zipfile.BadZipFile(f"the checksum of {part} fails")
                with closing(openpyxl.load_workbook(stream, read_only=True, data_only=results)) as book:
                    for sheet in book.worksheets:
                        sheet.reset_dimensions()  # or rows beyond the size that the file states would be dropped
                    yield book
            except (Error, MemoryError):
                raise
            except Exception as error:  # openpyxl has no error class of its own for a malformed file
                damage = self.file.damaged(error, "the workbook")
                raise FormatError(f"{damage} If it has a password, save its sheet as CSV.") from None

    def _chosen(self, book: Any, sheet: str | None, variables: Matcher | None) -> str:
        """The sheet that was asked for, or else the only one that could hold the cases."""
        names: list[str] = [one.title for one in book.worksheets]
        if sheet is not None:
            if len(matches := Matcher(tuple(names)).matches(sheet)) != 1:
                raise ArgumentError(f"{self.file} has no sheet {sheet!r}. Pass one of {listing(names)} to --sheet.")
            return names[matches[0]]
        filled = [name for name in names if any(cell is not None for row in book[name].values for cell in row)]
        if not filled:
            raise FormatError(f"{self.file} is empty.")
        if len(filled) == 1:
            return filled[0]
        if len(possible := [name for name in filled if _may_hold_cases(book[name], variables)]) != 1:
            raise ArgumentError(f"{self.file} has data in the sheets {listing(filled)}. Pass one of them to --sheet.")
        note(f"The sheet {possible[0]!r} is read, of {listing(filled)}. For another, pass --sheet.")
        return possible[0]

    def _read(self, sheet: Any, *, results: bool) -> list[pa.Table]:
        rows, tables = self._rows(sheet, results=results), [table_of([])]
        while chunk := list(itertools.islice(rows, _CHUNK_ROWS)):
            tables.append(table_of(chunk))
        return tables

    def _rows(self, sheet: Any, *, results: bool) -> Iterator[list[str]]:
        """Empty rows at the end are left out: they hold only formatting."""
        done = 0
        for number, cells in enumerate(sheet.iter_rows(), 1):
            if row := _trimmed([self._text(cell, results=results) for cell in cells]):
                yield from itertools.repeat([], number - done - 1)
                yield row
                done = number

    def _text(self, cell: Any, *, results: bool) -> str:
        value = cell.value
        if cell.data_type == "f":
            self._formulas.add(cell.coordinate)
        if value is None:
            # A formula whose result is the empty text has the type "str".
            if results and cell is not EMPTY_CELL and cell.data_type == "n" and cell.coordinate in self._formulas:
                raise FormatError(
                    f"The formula in cell {cell.coordinate} of {self.file} has no saved result. Open the workbook in a "
                    "spreadsheet, and save it."
                )
            return ""
        if isinstance(value, datetime.datetime):
            (self._dated if value.time() == datetime.time() else self._timed).add(cell.column - 1)
        return str(unescape(value)) if isinstance(value, str) else spellings(value)[0]


def _may_hold_cases(sheet: Any, variables: Matcher | None) -> bool:
    """Whether some cell near the top names a variable or, if those are not known, some row has several cells."""
    rows = ([str(cell) for cell in row if cell is not None] for row in sheet.values)
    top = itertools.islice(filter(None, rows), TOP_ROWS)
    if variables is None:
        return any(len(row) > 1 for row in top)
    return any(variables.matches(header_cell(cell, variables)) for row in top for cell in row)


def _trimmed(row: list[str]) -> list[str]:
    while row and not row[-1]:
        row.pop()
    return row
