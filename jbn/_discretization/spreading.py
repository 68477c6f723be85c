"""The table of a function of its parents.

The parents' cells are cut into boxes, on each of which the function is nearly linear. A linear function of one or two
uniform variables has a trapezoid as its density, whose corners are the function's values at those of the box. A box
that holds a jump or a kink is halved several times, and one on which the function is flat gives an atom.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from jbn._arrays import Host
from jbn._discretization.boxes import Boxes
from jbn._discretization.cells import Cells, runs
from jbn._discretization.conditionals import Function, Unsuitable

PIECES = 1, 6, 2
"""For each cell, by the number of parents that have intervals."""
_HALVINGS = 0, 32, 3
_CURVATURE = 0.0, 0.01, 0.1
"""A box is halved if the value at its middle departs from a plane by this share of its range."""
_LARGEST = 1e100


@dataclass(frozen=True, eq=False)
class Spread:
    """A function's distribution in each configuration of its parents' cells, as a mixture of trapezoids."""

    shape: tuple[int, ...]
    rows: Host
    """For each trapezoid, its configuration."""
    weights: Host
    corners: Host
    """`[4, trapezoids]`, sorted. Where the function is undefined there is no trapezoid."""
    is_whole: bool
    is_discrete: bool
    """Whether its values are countable, so that a trapezoid stands for many atoms."""

    @cached_property
    def is_point(self) -> Host:
        return np.asarray(self.corners[3] - self.corners[0] <= 1e-14 * abs(self.corners[0]))

    @property
    def ends(self) -> tuple[float, float]:
        return self.corners[0].min(), self.corners[3].max()

    def masses(self, parents: Sequence[Host]) -> Host:
        """The probability of each trapezoid, if the parents are independent and have these probabilities."""
        return np.asarray(self.weights * np.ravel(math.prod(np.ix_(*parents)))[self.rows])

    def table(self, cuts: Host) -> Host:
        """`[*parents' cells, intervals between the cuts]`."""
        size, is_point = len(cuts) - 1, self.is_point
        last = np.searchsorted(cuts, self.corners[3]) - 1
        first = np.where(is_point, last, np.searchsorted(cuts, self.corners[0], "right") - 1)
        whole = np.flatnonzero((first == last) & (first >= 0) & (first < size))
        divided = np.flatnonzero(first < last)
        first, last = np.maximum(first[divided], 0), np.minimum(last[divided], size - 1)
        owners, ranks = runs(last - first + 1)
        columns, owners = first[owners] + ranks, divided[owners]
        shares = _trapezoid_mass(self.corners[:, owners], cuts[columns], cuts[columns + 1])
        places = self.rows[whole] * size + np.searchsorted(cuts, self.corners[3, whole]) - 1
        places = np.concatenate([places, self.rows[owners] * size + columns])
        weights = np.concatenate([self.weights[whole], self.weights[owners] * shares])
        table = np.bincount(places, weights, math.prod(self.shape) * size)
        return table.astype(np.float64, copy=False).reshape(*self.shape, size)

    def at(self, x: float, tolerance: float) -> tuple[Host, Host]:
        """The probability of an atom at `x`, and the density there, in each configuration."""
        a, b, c, d = self.corners
        hits = self.is_point & (abs(a - x) <= (0 if self.is_whole else tolerance))
        heights = np.minimum(np.where(x < b, (x - a) / (b - a), 1), np.where(x > c, (d - x) / (d - c), 1))
        # On the border of two boxes, each gives half.
        heights = np.where((x == a) | (x == d), heights / 2, heights)
        densities = np.where(~self.is_point & (a <= x) & (x <= d), 2 * heights / ((d - a) + (c - b)), 0)
        count, densities = math.prod(self.shape), densities * (not self.is_whole or x == round(x))
        atom, density = (np.bincount(self.rows, self.weights * y, count).reshape(self.shape) for y in (hits, densities))
        return (atom + density, 0 * density) if self.is_discrete else (atom, density)


def spread(node: Function, cells: Mapping[int, Cells]) -> Spread:
    wide = [v for v in node.parents if not cells[v].is_point.all()]
    if len(wide) >= len(PIECES):
        raise Unsuitable
    boxes = Boxes.of({v: cells[v] for v in node.parents}, PIECES[len(wide)]).cut_at(node.switches, wide)
    shape, limit, done = tuple(len(cells[v]) for v in node.parents), 4 * len(boxes.rows) + 2**12, []
    for halvings in range(_HALVINGS[len(wide)], -1, -1):
        rows, weights, corners = boxes.rows, boxes.weights, boxes.at_corners(node, wide)
        middle = np.broadcast_to(node.value(boxes.middles()), len(rows)) if wide else corners[0]
        corners = np.repeat(np.sort(corners, 0), 4 // len(corners), 0)
        error, extent = abs(middle - corners.mean(0)), corners[3] - corners[0]
        is_smooth = (error <= _CURVATURE[len(wide)] * extent + 1e-13 * abs(middle)) & (extent < np.inf)
        is_rough = ~is_smooth & ~(np.isnan(middle) & np.isnan(corners[0])) & ~(np.isinf(middle) & np.isinf(corners[0]))
        if not halvings or is_rough.sum() * 2 ** len(wide) > limit:
            is_rough[:] = False
        # What is still not smooth becomes a narrow spike, which no value on the far side of a jump can pass for.
        corners = np.where(is_smooth, corners, middle)
        kept = ~is_rough & ~np.isnan(middle)
        done.append(
            (rows[kept], weights[kept], corners[:, kept], middle[kept], is_smooth[kept] | np.isinf(middle[kept]))
        )
        if not is_rough.any():
            break
        boxes = reduce(Boxes.halved, wide, boxes.take(is_rough))
    rows, weights, corners, middle, is_smooth = (np.concatenate(x, -1) for x in zip(*done, strict=True))
    if not len(rows):
        raise Unsuitable
    is_whole = bool((middle == np.floor(middle)).all() and abs(middle).min() < 2**40)
    corners = np.clip(corners, -_LARGEST, _LARGEST)
    if not is_whole and not is_smooth.all():
        _widen_spikes(corners, is_smooth)
    return Spread(shape, rows, weights, corners, is_whole, is_whole or all(cells[v].is_whole for v in wide))


def _widen_spikes(corners: Host, is_smooth: Host) -> None:
    """Give the spikes a little width, so that they are not taken for atoms, unless they lie on one."""
    atoms = corners[0, is_smooth & (corners[0] == corners[3])]
    spikes = np.flatnonzero(~is_smooth)
    spikes = spikes[~np.isin(corners[0, spikes], atoms)]
    corners[2:, spikes] += 1e-11 * abs(corners[0, spikes])


def _trapezoid_mass(corners: Host, low: Host, high: Host) -> Host:
    """Of the intervals from `low` to `high`. It is a sum of areas, so a small one keeps its digits."""
    a, b, c, d = corners

    def part(start: Host, end: Host) -> tuple[Host, Host]:
        return np.minimum(np.maximum(low, start), end), np.minimum(np.maximum(high, start), end)

    (u, v), (w, x), (y, z) = part(a, b), part(b, c), part(c, d)
    rising = (v - u) * (((u - a) + (v - a)) / (b - a + 1e-300))
    falling = (z - y) * (((d - y) + (d - z)) / (d - c + 1e-300))
    return np.asarray((rising + 2 * (x - w) + falling) / ((d - a) + (c - b)))
