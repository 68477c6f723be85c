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
"""The most counts that one cross-tabulation, or the table of n log n, may hold."""


class Criterion(NamedTuple):
    """Which score is used. `name` is one of "log_likelihood", "bic", "aic", "k2", "bdeu" and "bge"."""

    name: str
    strength: float = 1.0
    """For K2 the prior count in each cell, and for BDeu the equivalent sample size."""

    @property
    def is_bayesian(self) -> bool:
        return self.name in ("k2", "bdeu", "bge")

    def penalty(self, rows: float) -> float:
        """The penalty for each parameter: log(n) / 2 for BIC, 1 for AIC, and otherwise 0."""
        return {"bic": math.log(max(rows, 1)) / 2, "aic": 1}.get(self.name, 0)


class DiscreteScores:
    def __init__(self, table: CaseTable, counts: Counts, criterion: Criterion) -> None:
        self._table, self._counts, self._criterion = table, counts, criterion

    def family(self, child: int, parents: Sequence[int]) -> float:
        weights = self._table.weights_for(child)
        counts = self._counts.family(child, parents, weights)[..., None]
        [fit] = self.by_column(counts, np.array([self._configurations(parents)]))
        return float(fit) - self._penalty(child, parents, weights)

    def additions(self, child: int, parents: Sequence[int], candidates: Host) -> Host:
        """The score with each candidate as one more parent."""
        sizes, weights = self._table.sizes, self._table.weights_for(child)
        configurations = self._configurations(parents)
        scores, fits = np.full(len(candidates), -np.inf), configurations * sizes[child] * sizes[candidates] <= MAX_CELLS
        if not fits.any():
            return scores
        if min(configurations, len(weights)) * sizes[child] * sizes.sum() > _MAX_ENTRIES:
            scores[fits] = [self.family(child, (*parents, u)) for u in candidates[fits]]
            return scores
        counts, owners = self._counts.cross_tabulate(child, parents, chosen := candidates[fits], weights)
        terms = self.by_column(counts, configurations * sizes[chosen][owners])
        scores[fits] = np.bincount(owners, terms) - self._penalty(child, parents, weights) * sizes[chosen]
        return scores

    def of_sets(self, members: Sequence[int], max_size: int) -> Iterator[tuple[int, float]]:
        """Yield each set S of at most `max_size` members, as a bit mask, with its local term f(S).

        Before any penalty, the score of a family is f(parents and child) - f(parents). That holds for every score but
        K2, provided that no row comes from an intervention.
        """
        weights = self._table.weights

        def visit(bits: int, cells: Host, count: int, num_cells: float) -> Iterator[tuple[int, float]]:
            counts = self._counts.tally(cells, count, weights)
            yield bits, float(self._terms(counts[counts > 0], self._criterion.strength / num_cells).sum())
            for i in range(bits.bit_length(), len(members)) if bits.bit_count() < max_size else ():
                refined = self._counts.refine_cells(cells, count, members[i], len(weights))
                yield from visit(bits | 1 << i, *refined, num_cells * self._table.sizes[members[i]])

        return visit(0, *self._counts.cells(()), 1.0)

    def _configurations(self, parents: Sequence[int]) -> float:
        return math.prod(map(float, self._table.sizes[list(parents)]))

    def _penalty(self, child: int, parents: Sequence[int], weights: Host) -> float:
        free_states = int(self._table.sizes[child]) - 1
        return self._criterion.penalty(weights.sum()) * self._configurations(parents) * free_states

    def by_column(self, counts: Host, configurations: Host) -> Host:
        """Each column's part of the score before any penalty, from `counts[configurations, states, columns]`."""
        states = counts.shape[1]
        alpha = self._criterion.strength / (configurations * states if self._criterion.name == "bdeu" else 1)
        return np.asarray(self._terms(counts, alpha).sum((0, 1)) - self._terms(counts.sum(1), alpha * states).sum(0))

    def _terms(self, counts: Host, alpha: AnyArray) -> AnyArray:
        """For each count n, log Gamma(n + alpha) - log Gamma(alpha) if the score is Bayesian, and else n log n."""
        if not self._criterion.is_bayesian:
            if counts.dtype.kind == "i" and self._n_log_n is not None:
                return self._n_log_n.take(counts)
            return xlogy(counts, counts)
        return gammaln(counts + alpha) - gammaln(alpha)

    @cached_property
    def _n_log_n(self) -> Host | None:
        total = self._table.weights.sum()
        return xlogy(n := np.arange(total + 1), n) if self._counts.has_whole_weights and total <= _MAX_ENTRIES else None
