"""The values that a node can take, given its parents' cells, and its own cells within those."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jbn._arrays import Host
from jbn._discretization.cells import Binned, Cells
from jbn._discretization.conditionals import Random, Unsuitable
from jbn._discretization.drawing import REPEATS
from jbn._discretization.spreading import Spread
from jbn._discretization.tabulation import parent_points

_UNDEFINED = 1e-9
"""A node is left to the samplers if it is undefined more often, as the logarithm of a normal may be."""


class Support(NamedTuple):
    ends: tuple[float, float]
    atoms: Host
    """The likeliest first."""
    is_whole: bool = False
    is_finite: bool = False
    """Whether the atoms are all that there is."""

    def within(self, interval: tuple[float, float], rounding: float) -> "Support":
        """The part in a closed interval. An atom that rounding has put just outside it is kept."""
        low, high = interval
        slack = 0 if self.is_whole else rounding * abs(self.atoms)
        atoms = self.atoms[(self.atoms >= low - slack) & (self.atoms <= high + slack)]
        low, high = (np.ceil(low), np.floor(high)) if self.is_whole else interval
        return self._replace(ends=(max(low, self.ends[0]), min(high, self.ends[1])), atoms=atoms)

    def cells(self, edges: Host, count: int) -> Cells:
        """Those between the edges, cut at about `count` atoms at most. There are none if the support is empty."""
        low, high = self.ends
        if len(self.atoms) <= 2 * count and (self.is_finite or (low >= high and not self.is_whole)):
            return Cells.of_atoms(np.sort(self.atoms))
        if self.is_whole:
            low, high = np.floor(low + 0.5) - 0.5, np.ceil(high - 0.5) + 0.5
        if not low < high:
            return Cells.of_atoms(self.atoms[:0])
        edges = np.unique(np.clip(edges, low, high))
        if len(edges := edges[np.diff(edges, append=np.inf) > 2e-14 * abs(edges)]) < 2:
            span = abs(edge := edges[0] if len(edges) else np.clip(0, low, high)) + 1
            edges = np.array([low if low > -np.inf else edge - span, high if high < np.inf else edge + span])
        atoms = self.atoms[: count if self.is_finite else count // 2 + 8]
        return Cells.between(edges, atoms, self.is_whole)


def function_support(spread: Spread, masses: Host) -> Support:
    """`masses` are the probabilities of the trapezoids."""
    if masses.sum() < 1 - _UNDEFINED:
        raise Unsuitable
    is_point = spread.is_point
    atoms = _distinct(spread.corners[3, is_point], masses[is_point], is_finite := bool(is_point.all()))
    return Support(spread.ends, atoms, spread.is_whole, is_finite)


def built_in_support(node: Random, parents: Mapping[int, Binned]) -> Support:
    rules, values = parent_points(node.parents, {v: parents[v].cells for v in node.parents})
    distribution: Any = node.distribution(values)
    weights = [rule.weights * parents[v].masses[rule.owners] for v, rule in zip(node.parents, rules, strict=True)]
    masses, low, high = np.broadcast_arrays(np.asarray(math.prod(np.ix_(*weights)))[..., None], *distribution.ends)
    is_defined = ~np.isnan(low + 0.0) & ~np.isnan(high + 0.0) & ~np.isnan(distribution.tail(np.array(0.5)))
    if not is_defined.any() or masses[~is_defined].sum() > _UNDEFINED:
        raise Unsuitable
    is_atom = (low == high) & (not distribution.is_count)
    atoms = _distinct(low[is_atom].astype(np.float64), masses[is_atom], is_finite := bool(is_atom.all()))
    return Support((low[is_defined].min(), high[is_defined].max()), atoms, distribution.is_count, is_finite)


def custom_support(draws: Host) -> Support:
    """A value that comes up several times is an atom."""
    values, counts = np.unique(draws, return_counts=True)
    is_whole = bool((values == np.floor(values)).all() and len(values) < len(draws) * 0.9)
    atoms = values[np.argsort(-counts, kind="stable")][: (counts >= REPEATS).sum() * (not is_whole)]
    return Support((-np.inf, np.inf), atoms, is_whole)


def _distinct(values: Host, masses: Host, keep_all: bool) -> Host:
    """The distinct values, the likeliest first. Those that differ only by rounding count as one."""
    values, places = np.unique(values, return_inverse=True)
    is_new = np.diff(values, prepend=-np.inf) > 5e-13 * abs(values)
    totals = np.bincount((np.cumsum(is_new) - 1)[places], masses, is_new.sum())
    order = np.argsort(-totals, kind="stable")
    return np.asarray(values[is_new][order if keep_all else order[totals[order] > 0]] + 0.0)
