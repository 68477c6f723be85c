"""Supervised binning: Fayyad and Irani's (1993) entropy splits, stopped by minimum description length."""

import heapq
import math

import numpy as np
from scipy.special import xlogy

from jbn._arrays import Host

_TIE = 1e-10
"""Entropies, in nats for each row, that differ by less than this are equal up to rounding."""


def supervised_edges(values: Host, classes: Host, most: int | None = None) -> Host:
    """The rising inner edges of the bins of `values` that tell `classes` apart, each midway between two values.

    A row whose value is NaN or whose class is negative is left out. If the splits would make more than `most` bins,
    those that gain the most information are made first.
    """
    values, classes = np.asarray(values, np.float64), np.asarray(classes)
    known = np.isfinite(values) & (classes >= 0)
    order = np.argsort(values[known])
    rows = _SortedRows(values[known][order], classes[known][order])
    cuts, waiting = list[int](), list[tuple[float, int, int, int]]()

    def offer(start: int, stop: int) -> None:
        if split := rows.split(start, stop):
            heapq.heappush(waiting, (-split[0], split[1], start, stop))

    offer(0, len(order))
    while waiting and (most is None or len(cuts) + 1 < most):
        _, cut, start, stop = heapq.heappop(waiting)
        cuts.append(cut)
        offer(start, cut)
        offer(cut, stop)
    at = np.array(sorted(cuts), int)
    return midpoints(rows.values[at - 1], rows.values[at])


def midpoints(below: Host, above: Host) -> Host:
    """A bin includes its lower edge, so between adjacent floats the edge is the upper one."""
    middle = below / 2 + above / 2
    return np.where(middle > below, middle, above)


class _SortedRows:
    """Rows in the order of their values. Finding the best split of m rows costs O(m), for any number of classes."""

    def __init__(self, values: Host, classes: Host) -> None:
        self.values, self._classes = values, np.unique(classes, return_inverse=True)[1]
        totals, by_class = np.bincount(self._classes), np.argsort(self._classes, kind="stable")
        self._ranks = np.empty(len(values), int)
        """How many earlier rows have the same class."""
        self._ranks[by_class] = np.arange(len(values)) - np.repeat(totals.cumsum() - totals, totals)
        self._n_log_n = xlogy(counts := np.arange(len(values) + 1), counts)
        self._increments = np.diff(self._n_log_n)

    def split(self, start: int, stop: int) -> tuple[float, int] | None:
        """The information that the best split of these rows gains, and its first upper row, if it is accepted."""
        values, classes, ranks, size = (
            self.values[start:stop],
            self._classes[start:stop],
            self._ranks[start:stop],
            stop - start,
        )
        if not len(cuts := np.flatnonzero(values[1:] > values[:-1]) + 1):
            return None
        totals = np.bincount(classes)
        last = np.zeros(len(totals), int)
        np.maximum.at(last, classes, ranks)
        later = last[classes] - ranks
        # n H = n log n - sum of c log c over the counts of the classes, and each row raises one count by one.
        lower = self._increments[totals[classes] - 1 - later].cumsum()
        upper = self._increments[later][::-1].cumsum()[::-1]
        left = self._n_log_n[cuts] - lower[cuts - 1] + self._n_log_n[size - cuts] - upper[cuts]
        cut = int(cuts[(left <= left.min() + _TIE * size).argmax()])

        below = np.bincount(classes[:cut], minlength=len(totals))
        (k, h), (k1, h1), (k2, h2) = map(self._classes_and_entropy, (totals, below, totals - below))
        gain = size * h - cut * h1 - (size - cut) * h2
        cost = math.log(size - 1) + math.log(3**k - 2) - (k * h - k1 * h1 - k2 * h2)
        return (gain, start + cut) if k > 1 and gain > cost else None

    def _classes_and_entropy(self, counts: Host) -> tuple[int, float]:
        size = counts.sum()
        return int(np.count_nonzero(counts)), float((self._n_log_n[size] - self._n_log_n[counts].sum()) / size)
