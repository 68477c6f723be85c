"""The table of a random number: the probability of each of its cells, averaged over each cell of its parents."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jbn._arrays import Host
from jbn._cpd import Distribution
from jbn._discretization.cells import Cells, Pieces
from jbn._discretization.conditionals import Function, Random
from jbn._discretization.spreading import PIECES, spread

_SHARP = 1 / 6
"""Noise is too narrow for the points of a cell if it is less than this share of how far the mean moves in it."""
_LEAST_BUILT_IN, _LEAST_CUSTOM = 1e-280, 1e-11
"""Smaller probabilities have no digits left. A custom CPD has only one tail, so the other comes from a subtraction."""


def interval_masses(distribution: Distribution, cuts: Host) -> Host:
    """The probability of each (cuts[i], cuts[i + 1]], along a last axis, for which the parameters have room."""
    below = np.asarray(distribution.tail(cuts), np.float64)
    if not hasattr(distribution, "moments"):
        return np.maximum(np.diff(np.clip(below, 0, 1)), 0)
    above = np.asarray(distribution.tail(cuts, upper=True), np.float64)
    return np.maximum(np.where(below[..., :-1] > 0.5, -np.diff(above), np.diff(below)), 0)


def points_per_cell(parents: Sequence[Cells]) -> int:
    return 4 if sum(not cells.is_point.all() for cells in parents) < 2 else 2


def parent_points(parents: Sequence[int], cells: Mapping[int, Cells]) -> tuple[list[Pieces], dict[int, Host]]:
    """A rule for each parent, and its values along an axis of their own, with one more axis at the end."""
    count = points_per_cell([cells[v] for v in parents])
    rules = [cells[v].points(count) for v in parents]
    return rules, dict(zip(parents, np.ix_(*(rule.low for rule in rules), np.zeros(1)), strict=False))


def log_table(node: Random, cells: Mapping[int, Cells], own: Cells, cuts: Host, depth: float) -> Host:
    """`[*parents' cells, own cells]`: log-probabilities, which are right down to about -`depth`."""
    rules, values = parent_points(node.parents, cells)
    distribution, shape = node.distribution(values), [len(rule.low) for rule in rules]
    if not node.has_cdf:
        return _from_density(distribution, rules, own)
    table = np.nan_to_num(np.broadcast_to(interval_masses(distribution, cuts), (*shape, len(own))))
    for axis, rule in enumerate(rules):
        table = np.add.reduceat(table * _along(rule.weights, axis, table.ndim), rule.starts, axis)
    if not node.draw:
        table = _with_sharp_rows(node, cells, cuts, table)
    least = _LEAST_CUSTOM if node.draw else _LEAST_BUILT_IN
    if not node.has_density or depth < -math.log(least) or not (is_lost := table < least).any():
        return np.asarray(np.log(table))
    far = np.minimum(log_averaged(_from_ends(distribution, own), rules), math.log(least))
    return np.where(is_lost & (far > -np.inf), far, np.log(table))


def log_averaged(logs: Host, rules: Sequence[Pieces]) -> Host:
    """Average over the points of each cell along the first axes, in logarithms. NaN counts as impossible."""
    logs = np.broadcast_to(np.where(np.isnan(logs), -np.inf, logs), (*(len(x.low) for x in rules), logs.shape[-1]))
    for axis, rule in enumerate(rules):
        if len(starts := rule.starts) < len(rule.owners):
            peak = np.maximum(np.maximum.reduceat(logs, starts, axis), -1e300)
            terms = np.exp(logs - peak.take(rule.owners, axis)) * _along(rule.weights, axis, logs.ndim)
            logs = np.log(np.add.reduceat(terms, starts, axis)) + peak
    return logs


def _along(x: Host, axis: int, ndim: int) -> Host:
    return x.reshape(-1, *[1] * (ndim - axis - 1))


def _from_density(distribution: Distribution, rules: Sequence[Pieces], own: Cells) -> Host:
    """By Gauss's rule. At an atom, the density is taken to be a probability."""
    rule = Cells(own.low, own.high, own.is_whole).points(3)
    logs = log_averaged(distribution.log_density(rule.low), rules)
    logs = np.moveaxis(log_averaged(logs.reshape(-1, logs.shape[-1]).T, [rule]), 0, -1).reshape(*logs.shape[:-1], -1)
    return np.asarray(logs + np.log(np.where(own.widths > 0, own.widths, 1)))


def _from_ends(distribution: Distribution, own: Cells) -> Host:
    """Far in a tail, the density is nearly exponential between the ends of a cell."""
    inset = 0.5 if own.is_whole else 1e-9 * own.widths
    low, high = (distribution.log_density(x) for x in (own.low + inset, own.high - inset))
    fall = np.maximum(np.minimum(abs(high - low), 1e30), 1e-9)
    if own.is_whole:
        step = fall / np.maximum(own.widths - 1, 1)
        return np.asarray(np.maximum(low, high) + np.log(np.expm1(-step * own.widths) / np.expm1(-step)))
    return np.asarray(np.maximum(low, high) + np.log(own.widths * -np.expm1(-fall) / fall))


def _with_sharp_rows(node: Random, cells: Mapping[int, Cells], cuts: Host, table: Host) -> Host:
    """Where the points would give separate spikes, spread the mean over the cell instead, and keep only their tails."""
    wide = [v for v in node.parents if not cells[v].is_point.all()]
    if not 0 < len(wide) < len(PIECES):
        return table

    def moments(values: Mapping[int, Host]) -> tuple[Host, Host]:
        distribution: Any = node.distribution(values)
        return distribution.moments()  # type: ignore[no-any-return]

    def at(v: int, side: int) -> dict[int, Host]:
        places = {
            u: cells[u].centers + (u == v) * side * (cells[u].widths - cells[u].is_whole) / 2 for u in node.parents
        }
        axes = np.ix_(*(np.round(x) if cells[u].is_whole else x for u, x in places.items()))
        return dict(zip(node.parents, axes, strict=True))

    moves = sum(abs(moments(at(v, 1))[0] - moments(at(v, -1))[0]) for v in wide)
    noise = np.maximum(*(moments(at(wide[0], side))[1] for side in (-1, 1)))
    if not (is_sharp := np.broadcast_to(np.sqrt(noise) < _SHARP * moves, table.shape[:-1])).any():
        return table

    def mean(values: Mapping[int, Host]) -> Host:
        return moments({v: np.round(x) if cells[v].is_whole else x for v, x in values.items()})[0]

    means = spread(Function(node.parents, mean), cells).table(cuts)
    outside = np.where(means > 0, 0, table)
    blended = outside + means * np.maximum(1 - outside.sum(-1, keepdims=True), 0)
    return np.where(is_sharp[..., None], blended, table)
