"""The cells and the factor of one node, given the distributions of its parents on their cells."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from jbn._arrays import Host
from jbn._discretization import refinement
from jbn._discretization.cells import Binned, Cells
from jbn._discretization.conditionals import Choice, Function, Random, Unsuitable, Values
from jbn._discretization.contraction import Factor
from jbn._discretization.drawing import Drawn, pilot_draws
from jbn._discretization.likelihoods import log_likelihood
from jbn._discretization.spreading import spread
from jbn._discretization.supports import Support, built_in_support, custom_support, function_support
from jbn._discretization.tabulation import log_table

_LADDER = np.sort(np.r_[0, 8.0 ** np.arange(-10, 15), -(8.0 ** np.arange(-10, 15))])
"""The edges from which the search for a prior of unknown scale starts."""
_PRIOR_ROUNDS = 16
_MISMATCH = 0.1
"""A custom CPD is left to the samplers if its CDF or density is so far from its draws."""
_STATE = -1


class Impossible(Exception):
    """A node can take no value that agrees with the evidence."""


class Numeric:
    """A numeric node in one round. `expected` are its parents' last posteriors, and `pilot` any draws of it so far."""

    def __init__(
        self,
        v: int,
        node: Function | Random,
        parents: Mapping[int, Binned],
        expected: Sequence[Host],
        count: int,
        pilot: Host | None,
    ) -> None:
        self._v, self._node, self._parents, self._count = v, node, parents, count
        self._cells, self.pilot = {u: x.cells for u, x in parents.items()}, pilot
        if isinstance(node, Function):
            self._spread = spread(node, self._cells)
            self._masses = self._spread.masses([x.masses for x in parents.values()])
            self.support = function_support(self._spread, self._masses)
        elif node.draw:
            self.pilot = pilot_draws(node, parents) if pilot is None else pilot
            self.support = custom_support(self.pilot)
            self._drawn = partial(Drawn, node, parents, expected, count)
        else:
            self.support = built_in_support(node, parents)

    def tabulated(self, support: Support, edges: Host, depth: float | None) -> tuple[Cells, Factor]:
        """A barren node has no `depth`. Its outer cells take in what lies beyond them, so its rows sum to 1."""
        node, scope = self._node, (*self._node.parents, self._v)
        if self.pilot is not None and self.pilot.min() >= 0 and (edges < 0).any():  # its support may end there
            edges = np.union1d(edges, [0])
        if not len(own := support.cells(edges, self._count)):
            raise Impossible
        cuts = own.cuts if depth else np.r_[-np.inf, own.cuts[1:-1], np.inf]
        if isinstance(node, Function):
            return own, Factor(scope, self._spread.table(cuts))
        if node.is_drawn:
            return own, Factor(scope, self._drawn().table(cuts))
        logs = log_table(node, self._cells, own, cuts, (depth if node.parents else math.inf) if depth else 0)
        if not node.has_cdf and not depth:
            logs = (logs := np.maximum(logs, -1e300)) - logs.max(-1, keepdims=True)
            logs -= np.log(np.exp(logs).sum(-1, keepdims=True))
        return own, Factor(scope, logs, is_log=True)

    def forward(self, own: Cells, factor: Factor) -> Binned:
        """The node's distribution if its parents are independent."""
        table = factor.values
        for parent in self._parents.values():
            if factor.is_log:
                terms = table + parent.logs.reshape(-1, *[1] * (table.ndim - 1))
                table = (peak := np.maximum(terms.max(0), -1e300)) + np.log(np.exp(terms - peak).sum(0))
            else:
                table = np.tensordot(parent.masses, table, 1)
        return Binned.of_logs(own, table) if factor.is_log else Binned.of(own, table)

    def prior_edges(self) -> tuple[Host, float]:
        """Close in on that distribution. Return edges for it, and its interquartile range."""
        count, ends = self._count, self.support.ends
        if isinstance(self._node, Function):
            edges = refinement.quantile_edges(self._spread.corners[[0, 3]].ravel(), np.tile(self._masses, 2), count)
        elif self.pilot is not None:
            edges = refinement.guarded(refinement.quantile_edges(self.pilot, np.ones(len(self.pilot)), count))
        else:
            edges = _LADDER
        was_located = edges is not _LADDER
        for _ in range(_PRIOR_ROUNDS):
            prior = self.forward(*self.tabulated(self.support, edges, None))
            edges = refinement.refined(prior, count, ends, is_drawn=self.pilot is not None)
            if (is_located := refinement.is_located(prior, ends, 0)) and was_located:
                break
            was_located = is_located
        cells, below = prior.cells, np.cumsum(prior.masses)
        if self.pilot is not None:
            drawn = np.searchsorted(np.sort(self.pilot), cells.cuts[1:-1], "right") / len(self.pilot)
            if abs(drawn - below[:-1]).max(initial=0) > _MISMATCH:
                raise Unsuitable
        scale = np.ptp(np.interp([0.25, 0.75], below, cells.high)) or np.median(cells.widths)
        return edges if len(edges) else cells.low, float(scale)

    def likelihood(
        self, x: float, rounding: float, is_atom: Callable[[bool, bool], bool]
    ) -> Factor | Callable[[Values], Host]:
        """That of an observed value: its table, or else its logarithm as a function of the parents.

        `is_atom` is told whether the value could be an atom and whether it could have a density, and chooses.
        """
        node, support, tolerance = self._node, self.support, rounding * abs(x) + 1e-300
        has_atom = bool((abs(support.atoms - x) <= tolerance).any())
        if isinstance(node, Function):
            atom, density = self._spread.at(x, tolerance)
            return Factor(
                node.parents, np.log(atom if is_atom(bool(atom.any()), bool(density.any())) else density), is_log=True
            )
        if node.draw and not node.has_density:
            tolerance, has_atom = (0.25, x == round(x)) if support.is_whole else (tolerance, has_atom)
            if not node.has_cdf:
                return Factor(node.parents, np.log(self._drawn().likelihood(x, tolerance, has_atom)), is_log=True)
            reach = tolerance if has_atom else 1e-5 * np.ptp(np.quantile(self.pilot, [0.01, 0.99]))  # type: ignore[arg-type]
            return partial(_log_difference, node, x, reach, 1 if has_atom else 2 * reach)

        def log_hit(values: Values) -> Host:
            distribution: Any = node.distribution(values)
            low, high = distribution.ends
            return np.asarray(np.log(1.0 * ((low == high) & (abs(low - x) <= tolerance))))

        if not node.draw and is_atom(has_atom, not support.is_finite):
            return log_hit
        return lambda values: node.distribution(values).log_density(np.asarray(x))


def _log_difference(node: Random, x: float, reach: float, width: float, values: Values) -> Host:
    distribution = node.distribution(values)
    return np.asarray(
        np.log((distribution.tail(np.asarray(x + reach)) - distribution.tail(np.asarray(x - reach))) / width)
    )


def choice_factor(v: int, node: Choice, cells: Mapping[int, Cells]) -> Factor:
    scope, cells = (*node.parents, _STATE), {**cells, _STATE: cells[v]}
    logs = log_likelihood(lambda values: node.log_probability(values, values[_STATE]), scope, cells)
    return Factor((*node.parents, v), logs - np.logaddexp.reduce(logs, -1, keepdims=True), is_log=True)
