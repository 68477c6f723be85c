"""The table of a function of its parents.

The parents' cells are cut into boxes, on each of which the function is nearly linear. A linear function of one or two
uniform variables has a trapezoid as its density, whose corners are the function's values at those of the box. A box
that holds a jump or a kink is halved several times, and one on which the function is flat gives an atom.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jbn._arrays import Host
from jbn._discretization.cells import Cells, runs
from jbn._discretization.conditionals import Function, Unsuitable

PIECES = 1, 6, 2
"""For each cell, by the number of parents that have intervals."""
_HALVINGS = 0, 32, 3
_CURVATURE = 0.0, 0.01, 0.1
"""A box is halved if the value at its middle departs from a plane by this share of its range."""
_MIDDLE = 0.5 + 2**-10 / math.pi
"""Just off the centre, where a value is a whole number only if the function makes it one."""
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
        first, last = (
            np.maximum(first[divided], 0),
            np.minimum(last[divided], size - 1),
        )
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
    parts = {v: cells[v].pieces(PIECES[len(wide)], keep_means=True) for v in node.parents}
    shape, counts = tuple(len(cells[v]) for v in parts), [len(part.owners) for part in parts.values()]
    places = dict(zip(parts, np.indices(counts).reshape(len(counts), math.prod(counts)), strict=True))
    rows, weights = np.zeros(math.prod(counts), np.intp), np.ones(math.prod(counts))
    for v, part in parts.items():
        rows, weights = rows * len(cells[v]) + part.owners[places[v]], weights * part.weights[places[v]]
    low, high = ({v: part[side][places[v]] for v, part in parts.items()} for side in (1, 2))
    limit, done = 4 * len(rows) + 2**12, []
    for halvings in range(_HALVINGS[len(wide)], -1, -1):
        corners, middle = _values(node, cells, wide, low, high, len(rows))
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
        rows, weights = rows[is_rough], weights[is_rough]
        low, high = ({v: x[is_rough] for v, x in side.items()} for side in (low, high))
        for v in wide:
            rows, weights, low, high = _halved(v, cells[v].is_whole, rows, weights, low, high)
    rows, weights, corners, middle, is_smooth = (np.concatenate(x, -1) for x in zip(*done, strict=True))
    if not len(rows):
        raise Unsuitable
    is_whole = bool((middle == np.floor(middle)).all() and abs(middle).min() < 2**40)
    corners = np.clip(corners, -_LARGEST, _LARGEST)
    if not is_whole and not is_smooth.all():
        _widen_spikes(corners, is_smooth)
    return Spread(shape, rows, weights, corners, is_whole, is_whole or all(cells[v].is_whole for v in wide))


def _values(
    node: Function,
    cells: Mapping[int, Cells],
    wide: Sequence[int],
    low: Mapping[int, Host],
    high: Mapping[int, Host],
    count: int,
) -> tuple[Host, Host]:
    """The function at the corners of the boxes, sorted, and at their middles."""
    middles, sides = {}, []
    for v in low:
        width = high[v] - low[v]
        middles[v] = np.round(low[v] + width / 2) if cells[v].is_whole else low[v] + width * _MIDDLE
        if v in wide:
            is_one = cells[v].is_whole & (width == 1)
            sides.append([{v: np.where(is_one, middles[v], side[v])} for side in (low, high)])
    points = [middles | {v: x for side in corner for v, x in side.items()} for corner in itertools.product(*sides)]
    values = np.stack([np.broadcast_to(node.value(point), count) for point in points]).astype(np.float64)
    middle = np.broadcast_to(node.value(middles), count) if wide else values[0]
    return np.repeat(np.sort(values, 0), 4 // len(values), 0), middle


def _halved(
    v: int, is_whole: bool, rows: Host, weights: Host, low: Mapping[int, Host], high: Mapping[int, Host]
) -> tuple[Host, Host, dict[int, Host], dict[int, Host]]:
    width = high[v] - low[v]
    left = np.ceil(width / 2) if is_whole else width / 2
    shares = np.where(width > 0, left / width, 1)
    two = np.flatnonzero(shares < 1)
    sources, cut = np.r_[np.arange(len(rows)), two], low[v] + left
    new_low, new_high = ({u: x[sources] for u, x in side.items()} for side in (low, high))
    new_low[v], new_high[v] = np.r_[low[v], cut[two]], np.r_[cut, high[v][two]]
    return rows[sources], weights[sources] * np.r_[shares, 1 - shares[two]], new_low, new_high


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
