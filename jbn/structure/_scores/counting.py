"""Contingency tables of one family against each of many further variables, from one pass over the rows.

They are the product of a sparse matrix, which marks each row's cell in the family's table, with the one-hot encoding of
the data. That runs on the host in integers, so nothing is compiled, and its cost does not depend on the number of
cells.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from jbn._arrays import Host
from jbn._budget import MEMORY_BUDGET, bytes_text
from jbn._errors import IntractableError
from jbn.structure._table import CaseTable

_MAX_INT16 = np.iinfo(np.int16).max
_COLUMNS_PER_PASS = 12
"""Counting one further variable with `bincount` takes about as long as this many columns of the product."""
_OVERHEAD = 4
_FLOAT_ROWS = 2**11
_FLOAT_ENTRIES = 2**16


class Counts:
    """Weighted counts of the discrete variables of a table."""

    def __init__(self, table: CaseTable) -> None:
        self._table, self._rows = table, len(table.weights)
        self.has_whole_weights = bool((table.weights % 1 == 0).all() and table.weights.max() <= _MAX_INT16)
        # The last state of each variable is left out of the one-hot matrix, since the others determine it.
        self._widths = np.maximum(table.sizes - 1, 0)
        self._ends = np.cumsum(self._widths)

    def cells(self, variables: Sequence[int]) -> tuple[Host, int]:
        """Return each row's configuration of the variables as a number, `[rows]`, and a bound on those numbers."""
        cells, count = np.zeros(self._rows, np.int32), 1
        for v in variables:
            cells, count = self.refine_cells(cells, count, v)
        return cells, count

    def refine_cells(self, cells: Host, count: int, v: int, max_cells: int = 2**8) -> tuple[Host, int]:
        """Add `v` to a result of `cells`. Beyond `max_cells`, only the configurations that occur are numbered."""
        size = int(self._table.sizes[v])
        if count * size > 8 * self._rows + 2**16:
            used, cells = np.unique(cells.astype(np.int64) * size + self._table.columns[v], return_inverse=True)
            return cells.astype(np.int32), len(used)
        cells, count = cells * size + self._table.columns[v], count * size
        if count <= max_cells:
            return cells, count
        places = np.cumsum(np.bincount(cells, minlength=count) > 0, dtype=np.int32) - 1
        return places.take(cells), int(places[-1]) + 1

    def family(self, child: int, parents: Sequence[int], weights: Host) -> Host:
        """The counts `[parent configurations, the child's states]`. Empty configurations may be left out."""
        cells, count = self._with_child(child, parents)
        return self.tally(cells, count, weights).reshape(-1, self._table.sizes[child])

    def tally(self, cells: Host, count: int, weights: Host) -> Host:
        counts = np.bincount(cells, None if weights is self._table.weights and self._is_unweighted else weights, count)
        return counts.astype(np.int64, copy=False) if self.has_whole_weights else counts

    def cross_tabulate(self, child: int, parents: Sequence[int], candidates: Host, weights: Host) -> tuple[Host, Host]:
        """Return `counts[parent configurations, the child's states, columns]` and `owners[columns]`.

        There is a column for each state of each candidate, and `owners` holds that candidate's index in `candidates`.
        """
        cells, count = self._with_child(child, parents)
        sizes, codes = self._table.sizes, self._table.columns
        if len(candidates) <= _OVERHEAD + self._ends[-1] / _COLUMNS_PER_PASS:
            # bincount would widen its input to intp each time.
            scaled = {size: cells * np.intp(size) for size in set(sizes[candidates])}
            tables = (self.tally(scaled[sizes[u]] + codes[u], count * sizes[u], weights) for u in candidates)
            counts = np.concatenate([table.reshape(count, -1) for table in tables], 1)
            owners = np.repeat(np.arange(len(candidates)), sizes[candidates])
        else:
            widths = self._widths[candidates]
            owners, ends = np.repeat(np.arange(len(candidates)), widths), np.cumsum(widths)
            columns = np.arange(ends[-1]) + (self._ends[candidates] - ends)[owners]
            sums = leading = self._product(cells, count, weights)[:, columns]
            if (widths != 1).any():
                sums = np.diff(np.pad(leading.cumsum(1), ((0, 0), (1, 0)))[:, [0, *ends]])
            last = self.tally(cells, count, weights)[:, None] - sums
            counts = np.concatenate([leading, last if self.has_whole_weights else last * (last > 1e-10 * sums)], 1)
            owners = np.append(owners, np.arange(len(candidates)))
        return counts.reshape(-1, sizes[child], len(owners)), owners

    def sums_by_state(self, rows: Host, addends: Host, candidates: Host) -> tuple[Host, Host]:
        """Sum `addends[terms, rows]` within each state of each candidate, which has at least two.

        Return `sums[terms, columns]` and `owners[columns]`, with the columns of `cross_tabulate`.
        """
        widths = self._widths[candidates]
        owners, ends = np.repeat(np.arange(len(candidates)), widths), np.cumsum(widths)
        step = _FLOAT_ENTRIES // int(self._ends[-1]) + 1
        chunks = (slice(start, start + step) for start in range(0, len(rows), step))
        sums = sum(addends[:, chunk] @ self._one_hot[rows[chunk]].astype(np.float64) for chunk in chunks)
        leading = np.take(sums, np.arange(ends[-1]) + (self._ends[candidates] - ends)[owners], 1)
        last = addends.sum(1)[:, None] - (
            leading if (widths == 1).all() else np.add.reduceat(leading, ends - widths, 1)
        )
        return np.concatenate([leading, last], 1), np.append(owners, np.arange(len(candidates)))

    def _with_child(self, child: int, parents: Sequence[int]) -> tuple[Host, int]:
        (cells, count), size = self.cells(parents), int(self._table.sizes[child])
        return cells * size + self._table.columns[child], count * size

    def _product(self, cells: Host, count: int, weights: Host) -> Host:
        from scipy.sparse import csc_array

        multiplicities = weights.astype(np.int16) if self.has_whole_weights else weights
        total = np.zeros((count, self._ends[-1]), np.int64 if self.has_whole_weights else np.float64)
        for rows in self._chunks:
            starts = np.arange(rows.stop - rows.start + 1, dtype=np.int32)
            row_cells = csc_array((multiplicities[rows], cells[rows], starts), (count, len(starts) - 1))
            total += row_cells @ self._one_hot[rows]
        return total

    @cached_property
    def _is_unweighted(self) -> bool:
        return bool((self._table.weights == 1).all())

    @cached_property
    def _chunks(self) -> list[slice]:
        """Ranges of rows so short that their counts fit in int16, or that their copy in floats stays in the cache."""
        sums, chunks, start = np.append([0], np.cumsum(self._table.weights)), [], 0
        while start < self._rows:
            if self.has_whole_weights:
                end = int(np.searchsorted(sums, sums[start] + _MAX_INT16, "right")) - 1
            else:
                end = start + _FLOAT_ROWS
            chunks.append(slice(start, start := min(end, self._rows)))
        return chunks

    @cached_property
    def _one_hot(self) -> Host:
        if (size := 3 * self._rows * int(self._ends[-1])) > MEMORY_BUDGET:
            raise IntractableError(
                f"Counting {self._rows:,} rows of {self._table.sizes.sum():,} states needs {bytes_text(size)}, and the "
                f"limit is {bytes_text(MEMORY_BUDGET)}. Use fewer rows, variables or states."
            )
        indicators = [self._table.columns[v] == np.arange(width)[:, None] for v, width in enumerate(self._widths)]
        return np.ascontiguousarray(np.concatenate(indicators).T).astype(np.int16)
