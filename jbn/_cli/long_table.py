"""A table file whose rows are the steps of time series. It is held in memory."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from jbn._arrays import Host
from jbn._cli.case_file import CaseFile, batches_of
from jbn._cli.label_cells import plain_spelling
from jbn._cli.options import PanelColumns
from jbn._cli.tables.number_cells import NumberCells, holds_only_numbers
from jbn._cli.tables.table_file import TableFile
from jbn._cli.tables.table_header import respelled
from jbn._errors import ArgumentError, EvidenceError, FitWarning, listing, warn
from jbn._model.data import as_data, from_codes
from jbn._model.variables import MISSING, Domain
from jbn.dynamic import Sequences
from jbn.dynamic._interface import read_panel, warn_if_panel, warn_if_unsorted

_ROWS = re.compile(r"(?<=no id in row )\d+|(?<=no time in row )\d+|(?<=^Rows )\d+ and \d+")


class LongTable:
    def __init__(self, table: TableFile, keys: PanelColumns) -> None:
        self._table, self._batches = table, list(batches_of(table))
        self.series, self.time = ([*dict.fromkeys(map(table.column_named, names))] for names in keys)
        """The places of the columns."""
        if both := {*self.series} & {*self.time}:
            raise ArgumentError(f"{self.name(min(both))!r} is named in both --series and --time. Choose one.")
        blank = np.concatenate([np.ones(0, bool), *(rows.blank for rows in self._batches)])
        if blank.all():
            raise EvidenceError(f"{table.file} has no rows below its header, so it holds no series.")
        self.is_step = ~blank | (not keys)
        """`[rows]`. In a table with neither ids nor times, a blank row is a step that observes nothing."""
        columns = {self.name(i): self._labels(i) for i in self.series} | {
            self.name(i): self._times(i) for i in self.time
        }
        names = [[*map(self.name, places)] for places in (self.series, self.time)]
        # Of the other columns, only the names are read, for advice.
        others = dict.fromkeys(map(self.name, range(len(table.header))), self.is_step)
        try:
            self.panel = read_panel(others | columns, *names)
        except EvidenceError as error:
            raise EvidenceError(_ROWS.sub(self._renumbered, str(error))) from None
        for name, ids in self.panel.series_columns.items():
            _warn_of_twins(name, ids)

    def check_order(self, domain: Domain) -> None:
        """Warn if the columns that are no variables show that the rows are not steps in order."""
        if self.time:
            return
        texts = pa.table({self.name(i): self.cells([i])[0] for i in range(len(self._table.header)) if self.name(i)})
        if self.series:
            warn_if_unsorted(texts, domain, self.panel)
        else:
            warn_if_panel(texts, domain)

    def name(self, column: int) -> str:
        return self._table.header[column].strip()

    def cells(self, columns: Sequence[int], *, typed: bool = False) -> list[pa.Array]:
        """Some columns as they are written, or if `typed` and the file is Parquet as they are stored."""
        batches = self._table.batches(2**16, stored=columns) if typed else self._batches
        pieces = [rows.stored or [*map(rows.cells.column, columns)] for rows in batches]
        return [pa.chunked_array(x).combine_chunks().filter(self.is_step) for x in zip(*pieces, strict=True)]

    def sequences(self, source: CaseFile, more: int = 0) -> Sequences:
        """`[series, steps]`, with `more` steps that observe nothing at the end of each series."""
        self.check_order(source.domain)
        rows = np.pad(self.panel.rows, [(0, 0), (0, more)], constant_values=-1)

        def spread(pieces: list[Host], blank: float) -> Host:
            cells: Host = np.pad(np.concatenate(pieces)[self.is_step], [(0, 1), (0, 0)], constant_values=blank)
            return np.take(cells, rows, 0)

        codes = spread([*map(source.codes, self._batches)], MISSING)
        values = spread([*map(source.values, self._batches)], np.nan)
        data = from_codes(source.domain, codes, values, list(self._table.columns))
        return Sequences(as_data(data), self.panel.lengths + more)

    def _labels(self, column: int) -> Host:
        encoded = self.cells([column])[0].fill_null("").dictionary_encode()
        texts = (respelled(text).strip() for text in encoded.dictionary.to_pylist())
        labels = np.array([None if text in self._table.marks else text for text in texts], object)
        return np.asarray(labels[encoded.indices.to_numpy()])

    def _times(self, column: int) -> Any:
        if not holds_only_numbers(self._batches, column):
            return self._labels(column)
        numbers = NumberCells(self._table, [column])
        return np.concatenate([numbers.read(rows, column) for rows in self._batches])[self.is_step]

    def _renumbered(self, match: re.Match[str]) -> str:
        """The library counts the steps from 0, and the command the rows below the header from 1."""
        rows = np.flatnonzero(self.is_step)[[*map(int, match[0].split(" and "))]] + 1
        return f"{' and '.join(f'{row:,}' for row in rows)} below the header of {self._table.file}"


def _warn_of_twins(name: str, ids: Host) -> None:
    first: dict[str, str] = {}
    for one in dict.fromkeys(ids):
        if (twin := first.setdefault(plain_spelling(one), one)) != one:
            warn(
                f"{name!r} has the ids {listing([twin, one])}, which look alike and are taken as different series. If "
                "they mean the same, spell them alike.",
                FitWarning,
            )
            return
