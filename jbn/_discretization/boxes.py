"""Boxes within the cells of a function's parents, and cutting them where the function changes its form."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jbn._arrays import Host
from jbn._discretization.cells import Cells
from jbn._discretization.conditionals import Function, Unsuitable, Values

_MIDDLE = 0.5 + 2**-10 / math.pi
"""Just off the centre, where a value is a whole number only if the function makes it one."""
_BISECTIONS = 52
_SLIVER = 1e-12
"""No cut is made so near to an end, relative to the box's width and its place."""


class Boxes(NamedTuple):
    """Each lies in one configuration of the parents' cells, its row, and has a share of that as its weight."""

    cells: Mapping[int, Cells]
    rows: Host
    weights: Host
    low: Values
    high: Values

    @staticmethod
    def of(cells: Mapping[int, Cells], pieces: int) -> "Boxes":
        parts = {v: x.pieces(pieces, keep_means=True) for v, x in cells.items()}
        counts = [len(part.owners) for part in parts.values()]
        places = dict(zip(parts, np.indices(counts).reshape(len(counts), math.prod(counts)), strict=True))
        rows, weights = np.zeros(math.prod(counts), np.intp), np.ones(math.prod(counts))
        for v, part in parts.items():
            rows, weights = rows * len(cells[v]) + part.owners[places[v]], weights * part.weights[places[v]]
        low, high = ({v: part[side][places[v]] for v, part in parts.items()} for side in (1, 2))
        return Boxes(cells, rows, weights, low, high)

    def take(self, chosen: Host) -> "Boxes":
        low, high = ({v: x[chosen] for v, x in side.items()} for side in (self.low, self.high))
        return Boxes(self.cells, self.rows[chosen], self.weights[chosen], low, high)

    def middles(self) -> dict[int, Host]:
        return {
            v: np.round((low + self.high[v]) / 2) if self.cells[v].is_whole else low + (self.high[v] - low) * _MIDDLE
            for v, low in self.low.items()
        }

    def at_corners(self, function: Function, wide: Sequence[int]) -> Host:
        """`[corners, boxes]`, for the parents that have intervals. A box of one whole number has no ends."""
        middles, sides = self.middles(), []
        for v in wide:
            is_one = self.cells[v].is_whole & (self.high[v] - self.low[v] == 1)
            sides.append([(v, np.where(is_one, middles[v], side[v])) for side in (self.low, self.high)])
        corners = (function.value(middles | dict(corner)) for corner in itertools.product(*sides))
        return np.stack([np.broadcast_to(x, len(self.rows)) for x in corners]).astype(np.float64)

    def halved(self, v: int) -> "Boxes":
        width = self.high[v] - self.low[v]
        cuts = self.low[v] + (np.ceil(width / 2) if self.cells[v].is_whole else width / 2)
        return self._split(v, chosen := np.flatnonzero(cuts < self.high[v]), cuts[chosen])

    def cut_at(self, switches: Sequence[Function], wide: Sequence[int]) -> "Boxes":
        """Cut where a switch changes its sign. The function's own values would not show a band between two of them."""
        boxes = self
        for switch in switches:
            if len(along := [v for v in wide if v in switch.parents]) == 1:
                for compare in (np.greater, np.greater_equal):
                    boxes = boxes._cut_where(compare, switch, along[0])
        boxes._refuse_thin_bands([x for x in switches if len({*wide} & {*x.parents}) > 1], wide)
        return boxes

    def _cut_where(self, compare: Callable[[Host, int], Host], switch: Function, v: int) -> "Boxes":
        is_whole, middles = self.cells[v].is_whole, self.middles()
        before, after = self.low[v] + is_whole / 2, self.high[v] - is_whole / 2
        first, last = (compare(switch.value(middles | {v: x}), 0) for x in (before, after))
        if not len(chosen := np.flatnonzero(first != last)):
            return self
        before, after, first = before[chosen], after[chosen], first[chosen]
        middles = {u: x[chosen] for u, x in middles.items()}
        for _ in range(int((after - before).max()).bit_length() if is_whole else _BISECTIONS):
            between = np.floor((before + after) / 2) if is_whole else (before + after) / 2
            is_before = compare(switch.value(middles | {v: between}), 0) == first
            before, after = np.where(is_before, between, before), np.where(is_before, after, between)
        cuts, low, high = after - is_whole / 2, self.low[v][chosen], self.high[v][chosen]
        is_inside = np.minimum(cuts - low, high - cuts) > _SLIVER * (high - low + abs(cuts))
        return self._split(v, chosen[is_inside], cuts[is_inside])

    def _split(self, v: int, chosen: Host, cuts: Host) -> "Boxes":
        """The upper parts of the chosen boxes come last."""
        count, low, high = len(self.rows), self.low[v][chosen], self.high[v][chosen]
        boxes = self.take(np.r_[np.arange(count), chosen])
        boxes.high[v][chosen] = boxes.low[v][count:] = cuts
        boxes.weights[chosen] *= (cuts - low) / (high - low)
        boxes.weights[count:] *= (high - cuts) / (high - low)
        return boxes

    def _refuse_thin_bands(self, switches: Sequence[Function], wide: Sequence[int]) -> None:
        """No cut follows a line across a plane, so two lines that mostly cross the same boxes are too close."""
        if len(switches) < 2:
            return
        lines = {abs(x).tobytes(): x > 0 for x in (self.at_corners(switch, wide) for switch in switches)}
        crossings = np.sum([x.any(0) & ~x.all(0) for x in lines.values()], 0)
        if 2 * (crossings > 1).sum() > (crossings > 0).sum():
            raise Unsuitable
