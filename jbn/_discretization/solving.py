"""One round: the tables of a graph on given edges, and the posteriors that the exact engine makes of them."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from jbn._arrays import Host
from jbn._discretization import refinement
from jbn._discretization.cells import Binned, Cells
from jbn._discretization.conditionals import Choice, Unsuitable, Values
from jbn._discretization.contraction import Factor, contract
from jbn._discretization.costs import Limits
from jbn._discretization.graph import Graph
from jbn._discretization.likelihoods import log_likelihood
from jbn._discretization.nodes import Impossible, Numeric, choice_factor
from jbn._runtime import check_cancelled

_DEPTHS = 80.0, 600.0, 5400.0
"""The floor of a table is exp(-depth) times its peak. Unlikely evidence needs a lower one, which is slower."""
_USEFUL_COUNT = 40
"""A network that cannot have so many cells for each variable is too wide to be accurate."""
_MARGIN = 55.0
"""How far the total must lie above the floor."""


class Solution(NamedTuple):
    posteriors: dict[int, Binned]
    """Of the unobserved variables. It is empty if the evidence is impossible."""
    log_evidence: float
    interests: Mapping[int, Host] = {}
    """For a numeric variable with unobserved numeric children: each cell's part in those, tails included."""


class Solver:
    """It keeps what one round learns for the next."""

    def __init__(self, graph: Graph, limits: Limits) -> None:
        self.graph, self.limits = graph, limits
        self.ends: dict[int, tuple[float, float]] = {}
        """Of each variable's support, within any interval that it is known to lie in."""
        self.scales: dict[int, float] = {}
        """The interquartile range of each prior."""
        self._depth, self._rounding = _DEPTHS[0], 4 * float(np.finfo(graph.dtype).eps)
        self._pilots: dict[int, Host] = {}
        self._ambiguous: set[int] = set()
        """Observed variables whose value could be an atom, or have a density. An atom wins if it is possible."""
        self._has_atom: dict[int, bool] = {}
        self._prefer_atoms = True

    def solve(self, edges: Mapping[int, Host], expected: Mapping[int, Binned], count: int) -> Solution:
        """A variable that has no `edges` gets `count` cells from its prior. `expected` are the last posteriors."""
        while True:
            try:
                guesses, factors = self._factors(edges, expected, count)
            except Impossible:
                return Solution({}, -math.inf)
            if not expected and not self.limits.allow(self.graph, guesses, _USEFUL_COUNT):
                raise Unsuitable
            sizes = {v: len(x.cells) for v, x in guesses.items()}
            masses, log_scale, log_total = contract(factors, sizes, self._depth, self.limits)
            if log_total > _MARGIN - self._depth:
                posteriors = {v: Binned.of(guesses[v].cells, x) for v, x in masses.items()}
                return Solution(posteriors, log_scale + log_total, self._interests(factors, posteriors))
            if self._depth < _DEPTHS[-1]:
                self._depth = _DEPTHS[_DEPTHS.index(self._depth) + 1]
            elif log_total > -math.inf or self._pilots.keys() & self.graph.informed or len(self._ambiguous) > 1:
                raise Unsuitable  # it is not known to be impossible
            elif self._ambiguous and self._prefer_atoms:
                self._prefer_atoms, self._depth = False, _DEPTHS[0]
            else:
                return Solution({}, -math.inf)

    def _factors(
        self, edges: Mapping[int, Host], expected: Mapping[int, Binned], count: int
    ) -> tuple[dict[int, Binned], list[Factor]]:
        """Go down the graph, for a guess at each posterior on its new cells, and the factors.

        Within a cell, a parent lies as its posterior does if the child is barren. For any other child that would count
        the evidence twice, so there it lies as the message from above does.
        """
        graph, entries = self.graph, 0
        uniform = {v: Binned.of(Cells.of_atoms(np.arange(size)), np.ones(size)) for v, size in graph.states.items()}
        posteriors, messages = {v: expected.get(v, x) for v, x in uniform.items()}, dict(uniform)
        messages |= {v: Binned.of(x.cells, x.masses + 1e-30) for v, x in posteriors.items()}
        factors = [Factor(scope, table, is_exact=True) for scope, table in graph.tables]
        for v, logs in graph.log_weights.items():
            index = (int(graph.observed[v]),) if v in graph.observed else ()
            factors.append(Factor(() if index else (v,), np.asarray(logs[index]), is_log=True))
        groups: dict[tuple[int, ...], list[Callable[[Values], Host]]] = {}
        for v, node in graph.nodes.items():
            check_cancelled()
            parents = {u: (messages if v in graph.informed else posteriors)[u] for u in node.parents}
            cells = {u: x.cells for u, x in parents.items()}
            entries += self.limits.check_node(node, [*cells.values()], 1 if v in graph.observed else count, entries)
            if isinstance(node, Choice):
                if v in graph.observed:
                    state = np.asarray(graph.observed[v])
                    groups.setdefault(node.parents, []).append(partial(node.log_probability, states=state))  # type: ignore[call-arg]
                else:
                    factors.append(choice_factor(v, node, cells | {v: uniform[v].cells}))
                continue
            numeric = Numeric(v, node, parents, [posteriors[u].masses for u in parents], count, self._pilots.get(v))
            if numeric.pilot is not None:
                self._pilots[v] = numeric.pilot
            if v not in graph.observed:
                own, factor = self._tabulated(v, numeric, edges.get(v))
                factors.append(factor)
                if v in graph.informed or v not in expected:
                    messages[v] = posteriors[v] = numeric.forward(own, factor)
                if v in expected:
                    posteriors[v] = Binned.of(own, expected[v].within(own.cuts))
            elif isinstance(likelihood := self._likelihood(v, numeric), Factor):
                factors.append(likelihood)
            else:
                groups.setdefault(node.parents, []).append(likelihood)
        cells = {v: messages.get(v, x).cells for v, x in posteriors.items()}
        for scope, functions in groups.items():
            factors.append(Factor(scope, log_likelihood(partial(_sum, functions), scope, cells), is_log=True))
        return posteriors, factors

    def _interests(self, factors: Sequence[Factor], posteriors: Mapping[int, Binned]) -> dict[int, Host]:
        """Go up the graph. The tail of a ratio, say, comes from the middle of its denominator."""
        interests: dict[int, Host] = {}
        for scope, values, is_log, _ in reversed(factors):
            if len(scope) < 2 or (v := scope[-1]) not in self.graph or self.graph.nodes[v].parents != scope[:-1]:
                continue
            weights = refinement.emphasis(posteriors[v].masses)
            weights = weights + interests[v] / interests[v].sum() if v in interests else weights
            table = np.exp(values - values.max()) if is_log else values
            for u in scope[:-1]:
                if u in self.graph and not posteriors[u].cells.is_point.all():
                    joint = _pair(table, [posteriors[w].masses for w in scope[:-1]], scope.index(u))
                    interests[u] = interests.get(u, 1e-300) + joint @ (weights / np.maximum(joint.sum(0), 1e-300))
        return interests

    def _tabulated(self, v: int, numeric: Numeric, edges: Host | None) -> tuple[Cells, Factor]:
        support, interval, is_informed = numeric.support, self.graph.intervals.get(v), v in self.graph.informed
        if edges is None:
            edges, self.scales[v] = numeric.prior_edges()
            if is_informed:
                edges = refinement.guarded(np.union1d(edges, [end for end in interval or () if math.isfinite(end)]))
        support = support.within(interval, self._rounding) if interval else support
        self.ends[v] = support.ends
        return numeric.tabulated(support, edges, self._depth if is_informed else None)

    def _likelihood(self, v: int, numeric: Numeric) -> Factor | Callable[[Values], Host]:
        def is_atom(has_atom: bool, has_density: bool) -> bool:
            # Later cells can be so narrow that a function looks flat on one.
            if (has_atom := self._has_atom.setdefault(v, has_atom)) and has_density:
                self._ambiguous.add(v)
            return has_atom and (self._prefer_atoms or not has_density)

        return numeric.likelihood(self.graph.observed[v], self._rounding, is_atom)


def _pair(table: Host, parents: Sequence[Host], axis: int) -> Host:
    """The joint probabilities of one parent and the child, if the parents are independent."""
    before, after = (
        np.ravel(math.prod(np.ix_(*some))).astype(np.float64) for some in (parents[:axis], parents[axis + 1 :])
    )
    table = table.reshape(len(before), -1)
    table = (before @ table if len(before) > 1 else table).reshape(len(parents[axis]), len(after), -1)
    return np.asarray(parents[axis][:, None] * (after @ table))


def _sum(functions: Sequence[Callable[[Values], Host]], values: Values) -> Host:
    return np.asarray(sum(function(values) for function in functions))
