"""The likelihood of evidence, averaged over each cell of its parents, however sharp its peak."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from jbn._arrays import Host
from jbn._discretization.cells import Cells, share
from jbn._discretization.conditionals import Values
from jbn._discretization.tabulation import log_averaged, parent_points

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(3)
_HALVINGS = 48
_NEGLIGIBLE = 25
"""An interval is left as it is if its log-likelihood must stay this far below the largest."""


def log_likelihood(function: Callable[[Values], Host], parents: Sequence[int], cells: Mapping[int, Cells]) -> Host:
    """`[*parents' cells]`: the logarithm of the average of exp(`function`).

    Along the last parent that has intervals of real numbers, the quadrature is adaptive.
    """
    real = [v for v in parents if not cells[v].is_whole and not cells[v].is_point.all()]
    others = [v for v in parents if v not in real[-1:]]
    rules, values = parent_points(others, cells)
    shape = [len(rule.low) for rule in rules]
    if not real:
        return log_averaged(np.broadcast_to(function(values), (*shape, 1)), rules)[..., 0]
    lines = {v: np.broadcast_to(x, (*shape, 1)).ravel() for v, x in values.items()}
    logs = _integrated(function, lines, math.prod(shape), real[-1], cells[real[-1]])
    return np.moveaxis(log_averaged(logs.reshape(*shape, -1), rules), -1, parents.index(real[-1]))


def _integrated(function: Callable[[Values], Host], lines: Values, count: int, v: int, cells: Cells) -> Host:
    """`[lines, cells]`. A line has its own values of the other parents. Intervals are halved until smooth."""
    places = np.arange(count * len(cells))
    starts, width, peaks, done = np.zeros(len(places)), 1.0, np.full(count, -np.inf), []
    tilts, limit = cells.tilts + np.zeros(len(cells)), 4 * len(places) + 2**10
    for halvings in range(_HALVINGS, -1, -1):
        rows, owners = np.divmod(places, len(cells))
        offsets = width * (_NODES[:, None] + 1) / 2
        point = {u: x[rows] for u, x in lines.items()} | {
            v: cells.low[owners] + (starts + offsets) * cells.widths[owners]
        }
        logs = np.broadcast_to(function(point), (3, len(places)))
        logs = np.where(np.isnan(logs), -np.inf, logs)
        top = logs.max(0)
        np.maximum.at(peaks, rows, top)
        bend, rise = abs(logs[0] + logs[2] - 2 * logs[1]), abs(logs[2] - logs[0])
        is_rough = (top > -np.inf) & ~((bend < 0.2) & (rise < 2))
        is_rough &= ~(top + np.where(bend < np.inf, 2 * bend + rise / 2, 0) < peaks[rows] - _NEGLIGIBLE)
        if not halvings or 2 * is_rough.sum() > limit:
            is_rough[:] = False
        weights = _WEIGHTS[:, None] * np.exp(tilts[owners] * offsets)
        mean = (weights * np.exp(logs - np.maximum(top, -1e300))).sum(0) / weights.sum(0)
        logs = top + np.log(mean * share(tilts[owners], starts, starts + width))
        done.append((places[~is_rough], logs[~is_rough]))
        if not is_rough.any():
            break
        width /= 2
        places, starts = np.tile(places[is_rough], 2), np.r_[starts[is_rough], starts[is_rough] + width]
    places, logs = map(np.concatenate, zip(*done, strict=True))
    top = np.full(count * len(cells), -1e300)
    np.maximum.at(top, places, logs)
    return np.asarray(top + np.log(np.bincount(places, np.exp(logs - top[places]), len(top)))).reshape(count, -1)
