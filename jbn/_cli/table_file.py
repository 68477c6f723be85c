"""A table file's header, and the rows below it."""

import itertools
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jbn._arrays import Host
from jbn._cli.formulas import unguarded
from jbn._cli.options import Dialect
from jbn._cli.table_source import TableSource
from jbn._cli.terminal import note
from jbn._errors import FitWarning, FormatError, listing, warn
from jbn._model.domain import Domain, mixed_domain
from jbn._model.encoding import match_headers
from jbn._model.labels import Matcher

_TOTAL = r"^\s*((grand )?totals?|sum):?\s*$"


class Rows(NamedTuple):
    cells: pa.RecordBatch
    blank: Host
    done: int
    """How many rows lie between the header and these."""
    path: Path
    stored: list[pa.Array]
    """Some columns of a Parquet file, in their own types."""

    def first(self, flags: Host) -> str:
        """Say where the first flagged row is."""
        return f"row {self.done + int(flags.argmax()) + 1:,} below the header of {self.path}"

    def distinct(self, column: int, without: Host | None = None) -> tuple[list[str], Host]:
        """The texts of a column, and each row's place among them. The rows flagged in `without` count as empty."""
        texts = self.cells.column(column).fill_null("")
        encoded = (texts if without is None else pc.if_else(without, "", texts)).dictionary_encode()
        return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()


class TableFile:
    """A table whose header names variables. The header is the first row that names one, unless that is a title.

    With no domain, the header is the first row that is more than half filled, and every cell of it names a variable.
    """

    def __init__(self, path: Path, domain: Domain | None, dialect: Dialect) -> None:
        self.path, self.dialect, self._source = path, dialect, TableSource(path, dialect)
        self.marks = {mark.strip() for mark in ("", *(dialect.missing or ()))}
        """What an unobserved cell holds."""
        top = [[respelled(cell, domain.headers if domain else None) for cell in row] for row in self._source.top]
        if not any(cell.strip() for row in top for cell in row):
            raise FormatError(f"{path} is empty.")
        place, domain = self._own_header(top) if domain is None else (self._find_header(top, domain), domain)
        self.header = top[place]
        if self._source.is_parquet:
            self._above, self._width = 0, len(self.header)
        else:
            self._above, self._width = place + 1, max(i for i, cell in enumerate(self.header) if cell.strip()) + 1
        matched = match_headers(domain, zip(self.header, itertools.count()), strict=False)
        self.columns: dict[str, int] = {domain.by_position[v]: column for v, column in matched.items()}
        """The column of each variable that has one."""
        self.num_rows = self._source.num_rows - self._above

    def column_named(self, name: str) -> int:
        found = Matcher(tuple(self.header)).matches(name)
        if len(found) != 1 or self.header.count(self.header[found[0]]) > 1:
            problem = "more than one column" if found else "no column"
            raise FormatError(f"{self.path} has {problem} {name!r}. Its columns are {listing(self.header)}.")
        return found[0]

    def batches(self, size: int, stored: Sequence[int] = ()) -> Iterator[Rows]:
        """Yield the rows below the header in order, at most `size` at a time."""
        done = -self._above
        for cells, typed in self._source.batches(size, stored):
            if done + len(cells) > 0:
                yield self._checked(cells.slice(max(-done, 0)), max(done, 0), typed)
            done += len(cells)

    def _own_header(self, top: list[list[str]]) -> tuple[int, Domain]:
        filled = [[cell.strip() for cell in row if cell.strip()] for row in top]
        widest = max(map(len, filled))
        place, header = next((i, row) for i, row in enumerate(filled) if 2 * len(row) > widest)
        if any(filled[:place]):
            note(f"The header is taken to be {listing(header)}, and what is above it to be a title.")
        if len(set(header)) < len(header):
            raise FormatError(
                f"{self.path} needs a header with a different name for each column, and has {listing(header)}."
            )
        return place, mixed_domain(dict.fromkeys(header, ()))

    def _find_header(self, top: list[list[str]], domain: Domain) -> int:
        counts = [sum(bool(domain.headers.matches(cell)) for cell in row) for row in top]
        if not any(counts):
            raise FormatError(
                f"{self.path} has no header that names a variable. Its first row is {listing(top[0])}; the variables "
                f"are {listing(domain.names)}."
                + " If its columns are split wrongly, pass --delimiter."
                * (not self._source.is_parquet)
            )
        first = next(i for i, count in enumerate(counts) if count)
        is_title = sum(bool(cell.strip()) for cell in top[first]) == 1 and max(counts) > 1
        return counts.index(max(counts)) if is_title else first

    def _checked(self, cells: pa.RecordBatch, done: int, stored: list[pa.Array]) -> Rows:
        filled = np.array([flags_of(pc.not_equal(pc.utf8_trim_whitespace(column), "")) for column in cells.columns])
        rows = Rows(cells, np.asarray(~filled.any(0)), done, self.path, stored)
        if (short := flags_of(cells.column(self._width - 1).is_null()) & ~rows.blank).any():
            raise FormatError(f"The {rows.first(short)} has fewer cells than the header. Give every column a cell.")
        if (long := np.asarray(filled[self._width :].any(0))).any():
            raise FormatError(
                f"The {rows.first(long)} has more cells than the header. Quote cells that hold the delimiter."
            )
        totals = flags_of(pc.match_substring_regex(cells.column(0), _TOTAL, ignore_case=True))
        if totals.sum() == 1 and rows.blank[totals.argmax() + 1 :].all():
            warn(f"The {rows.first(totals)} looks like a row of totals, but counts as a case.", FitWarning)
        return rows


def respelled(text: str, names: Matcher | None = None) -> str:
    """Undo what saving did to a name: an apostrophe against formulas, and accents that are characters of their own.

    Where the names are known, a text that is one of them stays as it is.
    """
    if names is None:
        return unicodedata.normalize("NFC", unguarded(text))
    return next(filter(names.matches, [text, unguarded(text)]), text)


def flags_of(column: pa.Array) -> Host:
    flags: Host = column.fill_null(False).to_numpy(zero_copy_only=False)
    return flags
