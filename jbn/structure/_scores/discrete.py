"""Scores of discrete families, in float64."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, xlogy

from jbn._arrays import AnyArray, Host
from jbn.structure._scores.counting import Counts
from jbn.structure._table import CaseTable

MAX_CELLS = 2**22
"""A search considers no family with a larger table."""

_MAX_ENTRIES = 2**24
"""Of the counts of one batch."""


class Rule(NamedTuple):
    """What a score is. `name` is one of log_likelihood, bic, aic, k2, bdeu and bge."""

    name: str
    strength: float = 1.0
    """For k2 the prior count in each cell, and for bdeu that in each table."""

    @property
    def is_bayesian(self) -> bool:
        return self.name in ("k2", "bdeu", "bge")

    def cost(self, rows: float) -> float:
        """Of one parameter."""
        return {"bic": math.log(max(rows, 1)) / 2, "aic": 1}.get(self.name, 0)


class DiscreteScores:
    def __init__(self, table: CaseTable, counts: Counts, rule: Rule) -> None:
        self._table, self._counts, self._rule = table, counts, rule

    def family(self, child: int, parents: Sequence[int]) -> float:
        weights = self._table.weights_for(child)
        counts = self._counts.family(child, parents, weights)[..., None]
        return float(self._by_column(counts, np.array([self._configurations(parents)]))[0]) - self._penalty(
            child, parents, weights
        )

    def additions(self, child: int, parents: Sequence[int], candidates: Host) -> Host:
        """The score with each candidate as one more parent."""
        sizes, weights, configurations = (
            self._table.sizes,
            self._table.weights_for(child),
            self._configurations(parents),
        )
        scores, fits = np.full(len(candidates), -np.inf), configurations * sizes[child] * sizes[candidates] <= MAX_CELLS
        if not fits.any():
            return scores
        if min(configurations, len(weights)) * sizes[child] * sizes.sum() > _MAX_ENTRIES:
            scores[fits] = [self.family(child, (*parents, u)) for u in candidates[fits]]
            return scores
        counts, owners = self._counts.crossed(child, parents, chosen := candidates[fits], weights)
        terms = self._by_column(counts, configurations * sizes[chosen][owners])
        scores[fits] = np.bincount(owners, terms) - self._penalty(child, parents, weights) * sizes[chosen]
        return scores

    def of_sets(self, members: Sequence[int], most: int) -> Iterator[tuple[int, float]]:
        """For each set of at most so many variables, as bits: an f for which a family's fit is f(it) - f(parents).

        That holds for every rule but K2, if no row is from an intervention.
        """
        weights = self._table.weights

        def visit(bits: int, cells: Host, count: int, volume: float) -> Iterator[tuple[int, float]]:
            counts = self._counts.tally(cells, count, weights)
            yield bits, float(self._terms(counts[counts > 0], self._rule.strength / volume).sum())
            for i in range(bits.bit_length(), len(members)) if bits.bit_count() < most else ():
                refined = self._counts.refined(cells, count, members[i], len(weights))
                yield from visit(bits | 1 << i, *refined, volume * self._table.sizes[members[i]])

        return visit(0, *self._counts.cells(()), 1.0)

    def _configurations(self, parents: Sequence[int]) -> float:
        return math.prod(map(float, self._table.sizes[list(parents)]))

    def _penalty(self, child: int, parents: Sequence[int], weights: Host) -> float:
        return self._rule.cost(weights.sum()) * self._configurations(parents) * (int(self._table.sizes[child]) - 1)

    def _by_column(self, counts: Host, configurations: Host) -> Host:
        states = counts.shape[1]
        alpha = self._rule.strength / (configurations * states if self._rule.name == "bdeu" else 1)
        found: Host = self._terms(counts, alpha).sum((0, 1)) - self._terms(counts.sum(1), alpha * states).sum(0)
        return found

    def _terms(self, counts: Host, alpha: AnyArray) -> AnyArray:
        """0 for a count of 0."""
        if not self._rule.is_bayesian:
            return xlogy(counts, counts) if self._n_log_n is None else self._n_log_n.take(counts)
        return gammaln(counts + alpha) - gammaln(alpha)

    @cached_property
    def _n_log_n(self) -> Host | None:
        total = self._table.weights.sum()
        return xlogy(n := np.arange(total + 1), n) if self._counts.is_whole and total <= _MAX_ENTRIES else None
