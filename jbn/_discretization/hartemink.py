"""Hartemink's (2001) binning: merge adjacent bins so as to keep the mutual information between columns."""

from collections.abc import Sequence

import numpy as np
from scipy.special import xlogy

from jbn._arrays import Host
from jbn._budget import MEMORY_BUDGET, bytes_text
from jbn._errors import IntractableError

_MOST_INITIAL_BINS = 50
_ROWS_PER_INITIAL_BIN = 10
_TIE = 1e-10
"""Losses, in nats for each row, that differ by less than this are equal up to rounding."""


def initial_bins(rows: int, wanted: int) -> int:
    return max(min(rows // _ROWS_PER_INITIAL_BIN, _MOST_INITIAL_BINS), 2 * wanted)


def kept_edges(codes: Sequence[Host], sizes: Sequence[int], wanted: Sequence[int]) -> list[Host]:
    """For each of the first columns, which of its inner edges remain when it has at most its `wanted` bins.

    Column v has `codes[v]` below `sizes[v]`, with -1 for a gap. The columns after those of `wanted` stay as they are.
    In each round, every column of the most bins merges one pair in its turn. Of pairs that lose equally much, the one
    with the fewest rows is merged.
    """
    tables = _PairTables(codes, sizes, len(wanted))
    for level in range(max(sizes[: len(wanted)], default=0), 1, -1):
        for v, count in enumerate(wanted):
            if count < level <= sizes[v]:
                tables.merge_cheapest(v)
    return [tables.bins(v)[1:] - tables.starts[v] - 1 for v in range(len(wanted))]


class _PairTables:
    """The two-way tables of each column to be cut with every other column, and what each merge would lose.

    With f(n) = n log n, n times the mutual information of a table is f summed over its cells, minus f summed over both
    margins, plus f(n). Here n counts the rows that observe both columns, so a column with many gaps weighs less.
    Bins and states are numbered through all the columns, and a merged bin keeps the number of its lowest part.
    """

    def __init__(self, codes: Sequence[Host], sizes: Sequence[int], num_cut: int) -> None:
        self.starts = starts = np.cumsum([0, *sizes])
        height, width, rows = starts[num_cut], starts[-1], len(codes[0])
        if (size := 4 * int(height) * int(width + len(sizes))) > MEMORY_BUDGET:
            raise IntractableError(
                f"The tables of {height:,} initial bins against {width:,} bins and states need {bytes_text(size)}, and "
                f"the limit is {bytes_text(MEMORY_BUDGET)}. Use fewer columns, or method='quantile'."
            )
        self._counts = np.zeros((height, width + len(sizes)), np.int32)
        """`[bins, states of all columns, then the margin with each column]`, and zero against a bin's own column."""
        self._signs, self._rows = np.repeat([-1.0, 1.0], [width, len(sizes)]), np.zeros(height, int)
        for v in range(num_cut):
            own, shifted = slice(starts[v], starts[v + 1]), codes[v].astype(np.intp) + 1
            self._rows[own] = np.bincount(shifted, minlength=sizes[v] + 1)[1:]
            for u in (u for u in range(len(sizes)) if u != v):
                shape = sizes[v] + 1, sizes[u] + 1
                table = np.bincount(shifted * shape[1] + codes[u] + 1, minlength=shape[0] * shape[1]).reshape(shape)
                self._counts[own, starts[u] : starts[u + 1]] = table[1:, 1:]
                self._counts[own, width + u] = table[1:, 1:].sum(1)
        self._n_log_n, self._tolerance = xlogy(n := np.arange(rows + 1), n), _TIE * rows
        self._is_live, self._next = np.ones(height, bool), np.arange(1, height + 1)
        self._next[starts[1 : num_cut + 1] - 1] = -1
        self._losses = np.array([*map(self._loss, range(height))])
        """Of merging each bin with the next."""

    def bins(self, v: int) -> Host:
        return np.asarray(self.starts[v] + np.flatnonzero(self._is_live[self.starts[v] : self.starts[v + 1]]))

    def merge_cheapest(self, v: int) -> None:
        bins = self.bins(v)
        losses, rows = self._losses[bins[:-1]], self._rows[bins[:-1]] + self._rows[bins[1:]]
        place = np.where(losses <= losses.min() + self._tolerance, rows, np.inf).argmin()
        low, high = bins[place : place + 2]
        # Every other column now sees one state where it saw two.
        lower = np.flatnonzero(self._is_live & (self._next >= 0))
        first, second = (self._counts[:, [low, high]][pair].T for pair in (lower, self._next[lower]))
        self._losses[lower] += self._pooling(first, second).sum(0) - self._pooling(first.sum(0), second.sum(0))
        self._counts[:, low] += self._counts[:, high]
        self._counts[low] += self._counts[high]
        self._counts[:, high], self._is_live[high] = 0, False
        self._rows[low], self._next[low] = rows[place], self._next[high]
        for changed in bins[max(place - 1, 0) : place + 1]:
            self._losses[changed] = self._loss(changed)

    def _loss(self, low: int) -> float:
        if (high := self._next[low]) < 0:
            return np.inf
        return float(self._pooling(self._counts[low], self._counts[high]) @ self._signs)

    def _pooling(self, first: Host, second: Host) -> Host:
        return np.asarray(self._n_log_n[first + second] - self._n_log_n[first] - self._n_log_n[second])
