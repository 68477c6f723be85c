"""Learning which of its parents' states a variable really depends on."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from jbn._arguments import whole_number
from jbn._arrays import Host, is_traced
from jbn._cpd import Tree
from jbn._errors import ArgumentError
from jbn._graph import DAG, Names, spelled, spelled_names
from jbn._learning.data import States, Weights, is_stream, select
from jbn._learning.priors import Beta, Dirichlet, prior_counts
from jbn._learning.statistics import Counter
from jbn._model import Node
from jbn._model.data import Evidence
from jbn._model.variables import Domain

_MAX_DEPTH = 200


def fit_tree(
    data: Evidence,
    variable: str,
    parents: Names,
    *,
    prior: Dirichlet | Beta | None = None,
    lookahead: int = 1,
    weights: Weights = None,
    states: States | None = None,
) -> Node:
    """Learn a `Tree` for one variable from complete rows, and return it as a node with these parents.

    Each test sets one state of a parent apart from the others. The tree grows greedily, `lookahead` tests past the last
    that helped, and is then pruned to the best marginal likelihood less the cost of naming each test. A leaf holds its
    posterior mean under `prior`, by default `Dirichlet(1.0)`.

    >>> rows = {"A": [0, 0, 1, 1] * 20, "B": [0, 1, 0, 1] * 20, "Y": [0, 0, 0, 1] * 20}
    >>> list(fit_tree(rows, "Y", ["A", "B"]).cpd.independences())
    [ContextIndependence(context={'A': '0'}, parents=('B',))]
    """
    variable = spelled(variable)
    names, lookahead = (*spelled_names(parents), variable), whole_number("lookahead", lookahead, 0)
    if len(set(names)) < len(names) or is_stream(data):
        raise ArgumentError("fit_tree takes one table, a variable, and parents that differ from it and each other.")
    if not isinstance(prior, Dirichlet | Beta | None):
        raise ArgumentError(f"The prior of a leaf must be a Dirichlet or a Beta, not {prior!r}.")
    apart = DAG(dict.fromkeys(names, ()))
    counter = Counter(apart, states, keep=True).add(select(data, names, weights), weights)
    counter.finish(discrete=names).discrete("fit_tree")
    [batch], domain = counter.kept, counter.structure.domain
    if is_traced(batch.data.codes, batch.weights):
        raise ArgumentError("The shape of a tree depends on the data, so the data must be concrete.")
    alpha = prior_counts(counter.structure, {variable: prior or Dirichlet(1.0)})[counter.structure.span(len(names) - 1)]
    amounts = batch.weights_or_ones()
    grower = _Grower(domain, np.asarray(batch.data.codes)[amounts > 0], amounts[amounts > 0], alpha, lookahead)
    tree = grower.grow(np.arange(len(grower.codes)), lookahead, 0)[1]
    return Node(variable, tree, parents=names[:-1], states=domain.states[-1])


class _Grower(NamedTuple):
    domain: Domain
    codes: Host
    weights: Host
    alpha: Host
    lookahead: int

    def grow(self, rows: Host, patience: int, depth: int) -> tuple[float, Tree]:
        """The best subtree for some rows, and its score."""
        counts = np.bincount(self.codes[rows, -1], self.weights[rows], len(self.alpha))
        leaf = float(self._score(counts)), Tree.leaf((counts + self.alpha) / (counts + self.alpha).sum())
        if np.count_nonzero(counts) < 2 or depth == _MAX_DEPTH or not (tests := self._tests(rows, counts)):
            return leaf
        cost = math.log(2 * len(tests))
        score, axis, state = max(tests, key=lambda test: test[0])
        patience = self.lookahead if score - cost > leaf[0] else patience - 1
        if patience < 0:
            return leaf
        chosen = self.codes[rows, axis] == state
        (first, yes), (second, no) = (self.grow(part, patience, depth + 1) for part in (rows[chosen], rows[~chosen]))
        if first + second - cost <= leaf[0]:
            return leaf
        others = list(self.domain.states[axis])
        label = others.pop(state)
        return first + second - cost, Tree(self.domain.variables[axis], {label: yes, tuple(others): no})

    def _tests(self, rows: Host, counts: Host) -> Sequence[tuple[float, int, int]]:
        tests, children, amounts = [], self.codes[rows, -1], self.weights[rows]
        for axis, size in enumerate(self.domain.sizes[:-1]):
            cells = self.codes[rows, axis].astype(np.int64) * len(counts) + children
            table = np.bincount(cells, amounts, size * len(counts)).reshape(size, -1)
            present = np.flatnonzero(table.any(1))
            scores = self._score(table) + self._score(np.maximum(counts - table, 0))
            tests += [(scores[s], axis, s) for s in present[: len(present) - (len(present) <= 2)].tolist()]
        return tests

    def _score(self, counts: Host) -> Host:
        total = self.alpha.sum()
        by_state = (gammaln(counts + self.alpha) - gammaln(self.alpha)).sum(-1)
        score: Host = by_state + gammaln(total) - gammaln(counts.sum(-1) + total)
        return score
