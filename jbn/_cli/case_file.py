"""Reading a delimited file of cases as a stream."""

import glob
import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jbn._arrays import AnyArray, Host
from jbn._errors import EvidenceError, FormatError, listing
from jbn._model.domain import Domain
from jbn._model.encoding import match_headers
from jbn._model.labels import MISSING, Matcher

Encoding: TypeAlias = Literal["utf-8", "utf-16", "latin-1"]

_TOP_ROWS = 50
"""How far down the header may be."""

# DuckDB finds the delimiter, unless it is given. Every cell stays text and no row is skipped. An empty cell is '',
# so that a null can only be padding, which shows a row to be short.
_READ = """getvariable('path'), encoding=getvariable('encoding'), header=false, all_varchar=true,
    null_padding=true, nullstr=getvariable('null'), quote='"', escape='"', comment='', parallel=false,
    hive_partitioning=false"""

_WHOLE_NUMBER = re.compile(r"\s*(-?\d+)[.,]00?\s*")
"""A column of integers with empty cells comes out of pandas as 1.0, 2.0."""


class Batch(NamedTuple):
    codes: Host
    """`[cases, variables]`."""
    kept: list[pa.Array]


class CaseFile:
    """A table whose header names variables. The header is the first row that names one, unless that is a title."""

    def __init__(
        self,
        path: Path,
        domain: Domain,
        *,
        encoding: Encoding,
        delimiter: str | None,
        missing: Collection[str],
        keep: Sequence[str],
    ) -> None:
        path.open("rb").close()  # the system's own words for a file that cannot be opened are the clearest
        if not path.is_file():
            raise FormatError(f"{path} is not a regular file. It is read twice, so save the cases to a file first.")
        self._path, self._domain, self._missing = path, domain, {mark.strip() for mark in missing}
        self._connection = duckdb.connect(config={"autoinstall_known_extensions": False})
        self._connection.execute("set enable_progress_bar = false")
        self._set(path=glob.escape(str(path.resolve())), encoding=encoding, null="\0", delimiter=delimiter or "")
        self._options = _READ + (", delim=getvariable('delimiter')" if delimiter else "")
        with self._reading():
            if len(self._select("*").columns) == 1:
                self._set(null="")  # here an empty line is an empty cell, and must not be passed over
            [(num_rows,)] = self._select("count(*)").fetchall()
            top = [[cell or "" for cell in row] for row in self._select("*").limit(_TOP_ROWS).fetchall()]
        top = [[_unguarded(domain.headers, cell) for cell in row] for row in top]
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
        self._header = top[self._above - 1]
        self._width = max(i for i, cell in enumerate(self._header) if cell.strip()) + 1
        self._columns: dict[int, int] = match_headers(domain, zip(self._header, itertools.count()), strict=False)
        self._kept = [self._column_named(name) for name in keep]
        self.num_cases: int = num_rows - self._above

    @property
    def observed(self) -> list[str]:
        return [self._domain.variables[v] for v in self._columns]

    @property
    def kept(self) -> list[str]:
        return [self._header[i].strip() for i in self._kept]

    @property
    def ignored(self) -> list[str]:
        used = {*self._columns.values(), *self._kept}
        return [cell for i, cell in enumerate(self._header) if cell.strip() and i not in used]

    def batches(self, size: int) -> Iterator[Batch]:
        """Yield the cases in order, at most `size` at a time."""
        done = -self._above
        with self._reading():
            for rows in self._select("*").to_arrow_reader(size):
                yield self._encode(rows.slice(min(max(-done, 0), len(rows))), max(done, 0))
                done += len(rows)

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
            raise FormatError(f"{self._path} cannot be read as a table. {cause}") from None

    def _column_named(self, name: str) -> int:
        found = Matcher(tuple(self._header)).matches(name)
        if len(found) != 1 or self._header.count(self._header[found[0]]) > 1:
            problem = "more than one column" if found else "no column"
            raise FormatError(f"{self._path} has {problem} {name!r}. Its columns are {listing(self._header)}.")
        return found[0]

    def _encode(self, rows: pa.RecordBatch, done: int) -> Batch:
        def where(flags: AnyArray) -> str:
            return f"row {done + int(flags.argmax()) + 1:,} below the header of {self._path}"

        filled = np.array([_flags(pc.not_equal(pc.utf8_trim_whitespace(column), "")) for column in rows.columns])
        blank = ~filled.any(0)
        if (short := _flags(rows.column(self._width - 1).is_null()) & ~blank).any():
            raise FormatError(f"The {where(short)} has fewer cells than the header. Give every column a cell.")
        if (long := filled[self._width :].any(0)).any():
            raise FormatError(f"The {where(long)} has more cells than the header. Quote cells that hold the delimiter.")

        codes = np.full((len(self._domain.variables), len(rows)), MISSING, self._domain.code_dtype)
        for variable, column in self._columns.items():
            cells = rows.column(column).fill_null("").dictionary_encode()
            places, distinct = cells.indices.to_numpy(), []
            for place, text in enumerate(cells.dictionary.to_pylist()):
                label = self._label(variable, text)
                fits = label is None or len(self._domain.matcher(variable).matches(label)) == 1
                try:
                    distinct.append(self._domain.code(variable, label, "" if fits else f" in {where(places == place)}"))
                except EvidenceError as error:
                    raise EvidenceError(f"{error} If it marks an unobserved cell, pass it to --missing.") from None
            codes[variable] = np.array(distinct, codes.dtype)[places]
        # With nothing to tell them by, blank rows must stay, or the results would not line up with the cases.
        stay = ~blank | (not self._kept)
        return Batch(codes.T[stay], [rows.column(i).filter(stay) for i in self._kept])

    def _label(self, variable: int, text: str) -> object:
        """What a cell stands for. A state is always itself, whatever else it looks like."""
        text = _unguarded(self._domain.matcher(variable), text)
        if self._domain.matcher(variable).matches(text):
            return text
        if not text.strip() or text.strip() in self._missing:
            return None
        number = _WHOLE_NUMBER.fullmatch(text)
        return number[1] if number and self._domain.matcher(variable).matches(number[1]) else text


def _unguarded(names: Matcher, text: str) -> str:
    """Drop the apostrophe that keeps a spreadsheet from running a name as a formula."""
    return text[1:] if text.startswith("'") and not names.matches(text) and names.matches(text[1:]) else text


def _flags(column: pa.Array) -> Host:
    flags: Host = column.fill_null(False).to_numpy(zero_copy_only=False)
    return flags
