"""Reading a delimited file as a stream of text cells."""

import glob
import itertools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jbn._arrays import Host
from jbn._errors import FormatError, listing
from jbn._model.domain import Domain, mixed_domain
from jbn._model.encoding import match_headers
from jbn._model.labels import Matcher

Encoding: TypeAlias = Literal["utf-8", "utf-16", "latin-1"]

_TOP_ROWS = 50
"""How far down the header may be."""

# DuckDB finds the delimiter, unless it is given. Every cell stays text and no row is skipped. An empty cell is '',
# so that a null can only be padding, which shows a row to be short.
_READ = """getvariable('path'), encoding=getvariable('encoding'), header=false, all_varchar=true,
    null_padding=true, nullstr=getvariable('null'), quote='"', escape='"', comment='', parallel=false,
    hive_partitioning=false"""


class Rows(NamedTuple):
    cells: pa.RecordBatch
    blank: Host
    done: int
    """How many rows lie between the header and these."""
    path: Path

    def first(self, flags: Host) -> str:
        """Say where the first flagged row is."""
        return f"row {self.done + int(flags.argmax()) + 1:,} below the header of {self.path}"

    def distinct(self, column: int) -> tuple[list[str], Host]:
        """The texts of a column, and each row's place among them."""
        encoded = self.cells.column(column).fill_null("").dictionary_encode()
        return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()


class TableFile:
    """A table whose header names variables. The header is the first row that names one, unless that is a title.

    With no domain, the header is the first row of more than one cell, and every cell of it names a variable.
    """

    def __init__(self, path: Path, domain: Domain | None, *, encoding: Encoding, delimiter: str | None) -> None:
        path.open("rb").close()  # the system's own words for a file that cannot be opened are the clearest
        if not path.is_file():
            raise FormatError(f"{path} is not a regular file. It is read twice, so save the cases to a file first.")
        self.path = path
        self._connection = duckdb.connect(config={"autoinstall_known_extensions": False})
        self._connection.execute("set enable_progress_bar = false")
        self._set(path=glob.escape(str(path.resolve())), encoding=encoding, null="\0", delimiter=delimiter or "")
        self._options = _READ + (", delim=getvariable('delimiter')" if delimiter else "")
        with self._reading():
            if len(self._select("*").columns) == 1:
                self._set(null="")  # here an empty line is an empty cell, and must not be passed over
            [(num_rows,)] = self._select("count(*)").fetchall()
            top = [[cell or "" for cell in row] for row in self._select("*").limit(_TOP_ROWS).fetchall()]
        if domain is None:
            top = [[re.sub(r"^'(?=\s*[=+\-@])", "", cell) for cell in row] for row in top]
            filled = [[cell.strip() for cell in row if cell.strip()] for row in top]
            if not (header := next((row for row in filled if len(row) > 1), None) or next(filter(None, filled), None)):
                raise FormatError(f"{path} is empty.")
            if len(set(header)) < len(header):
                raise FormatError(
                    f"{path} needs a header with a different name for each column, and has {listing(header)}."
                )
            domain = mixed_domain(dict.fromkeys(header, ()))
        top = [[unguarded(domain.headers, cell) for cell in row] for row in top]
        counts = [sum(bool(domain.headers.matches(cell)) for cell in row) for row in top]
        if not any(counts):
            found = f"Its first row is {listing(top[0])}" if top else "It is empty"
            raise FormatError(
                f"{path} has no header that names a variable. {found}; the variables are {listing(domain.variables)}."
                " If its columns are split wrongly, pass --delimiter."
            )
        first = next(i for i, count in enumerate(counts) if count)
        is_title = sum(bool(cell.strip()) for cell in top[first]) == 1 and max(counts) > 1
        self._above = 1 + (counts.index(max(counts)) if is_title else first)
        self.header = top[self._above - 1]
        self._width = max(i for i, cell in enumerate(self.header) if cell.strip()) + 1
        self.columns: dict[int, int] = match_headers(domain, zip(self.header, itertools.count()), strict=False)
        """The column of each variable that has one."""
        self.num_rows: int = num_rows - self._above

    def column_named(self, name: str) -> int:
        found = Matcher(tuple(self.header)).matches(name)
        if len(found) != 1 or self.header.count(self.header[found[0]]) > 1:
            problem = "more than one column" if found else "no column"
            raise FormatError(f"{self.path} has {problem} {name!r}. Its columns are {listing(self.header)}.")
        return found[0]

    def batches(self, size: int) -> Iterator[Rows]:
        """Yield the rows below the header in order, at most `size` at a time."""
        done = -self._above
        with self._reading():
            for cells in self._select("*").to_arrow_reader(size):
                yield self._checked(cells.slice(min(max(-done, 0), len(cells))), max(done, 0))
                done += len(cells)

    def _set(self, **variables: str) -> None:
        for name, value in variables.items():
            self._connection.execute(f'set variable "{name}" = ?', [value])

    def _select(self, columns: str) -> duckdb.DuckDBPyRelation:
        return self._connection.sql(f"select {columns} from read_csv({self._options})")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            cause = re.split(r"\n\s*(?:\n|Possible|The search space)", str(error).split("Error: ", 1)[-1])[0]
            cause = " ".join(cause.split())[:400]
            if "unicode" in cause:
                cause += " Save it as UTF-8, or pass --encoding."
            elif "sniffing" in cause:
                cause = "It mixes kinds of line ending, has a stray quote, or is not text. Save it again as CSV."
            raise FormatError(f"{self.path} cannot be read as a table. {cause}") from None

    def _checked(self, cells: pa.RecordBatch, done: int) -> Rows:
        filled = np.array([_flags(pc.not_equal(pc.utf8_trim_whitespace(column), "")) for column in cells.columns])
        rows = Rows(cells, np.asarray(~filled.any(0)), done, self.path)
        if (short := _flags(cells.column(self._width - 1).is_null()) & ~rows.blank).any():
            raise FormatError(f"The {rows.first(short)} has fewer cells than the header. Give every column a cell.")
        if (long := np.asarray(filled[self._width :].any(0))).any():
            raise FormatError(
                f"The {rows.first(long)} has more cells than the header. Quote cells that hold the delimiter."
            )
        return rows


def unguarded(names: Matcher, text: str) -> str:
    """Drop the apostrophe that keeps a spreadsheet from running a name as a formula."""
    return text[1:] if text.startswith("'") and not names.matches(text) and names.matches(text[1:]) else text


def _flags(column: pa.Array) -> Host:
    flags: Host = column.fill_null(False).to_numpy(zero_copy_only=False)
    return flags
