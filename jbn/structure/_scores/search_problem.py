"""What every score-based search works on: a table, a score, and constraints.

A set of parents is a bit mask, and a graph is a list of those, one for each variable.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from jbn._arguments import graph_of
from jbn._arrays import Host
from jbn._errors import ArgumentError, listing
from jbn._graph import DAG, Edge
from jbn._learning.priors import BDeu, Dirichlet, EdgePenalty, counts_of
from jbn._model import Network
from jbn._model.data import Evidence
from jbn.structure._knowledge import edge_matrix, edge_prior_of, knowledge_of, logistic_edges, split_options
from jbn.structure._scores.available import STANDARD_ERRORS, AvailableCaseScores
from jbn.structure._scores.counting import Counts
from jbn.structure._scores.discrete import Criterion, DiscreteScores
from jbn.structure._scores.gaussian import GaussianScores
from jbn.structure._scores.logistic import LogisticScores
from jbn.structure._scores.nested import NestedScores
from jbn.structure._scores.pruning import pruned
from jbn.structure._table import CaseTable, read_table
from jbn.structure._warnings import warn_of_directions, warn_of_duplicates

Score: TypeAlias = str | BDeu | Dirichlet
GraphPrior: TypeAlias = float | Mapping[Edge, float] | EdgePenalty | None

_SCORES = ("log_likelihood", "bic", "aic", "k2", "bdeu", "bge")
_NOT_LOGISTIC = "leads from a continuous variable to a discrete one. Pass logistic=True, or use jbn.discretize"
_MAX_CACHED_ENTRIES = 2**26


def members(bits: int) -> Iterator[int]:
    while bits:
        yield (lowest := bits & -bits).bit_length() - 1
        bits ^= lowest


def bits_of(variables: Iterable[int]) -> int:
    return sum(1 << int(v) for v in variables)


def parent_sets(edges: Host) -> list[int]:
    """The graph of a boolean matrix `[parent, child]`."""
    return [bits_of(np.flatnonzero(column)) for column in edges.T]


def _criterion_of(score: Score, table: CaseTable) -> Criterion:
    if isinstance(score, BDeu | Dirichlet) and not counts_of(score).ndim:
        criterion = Criterion("bdeu" if isinstance(score, BDeu) else "k2", float(counts_of(score)))
    elif isinstance(score, str) and score.lower() in _SCORES:
        criterion = Criterion(score.lower())
    else:
        raise ArgumentError(
            f"score must be one of {listing(_SCORES)}, a BDeu or a Dirichlet of one count, not {score!r}."
        )
    if criterion.is_bayesian and (odd := np.flatnonzero((table.sizes > 0) == (criterion.name == "bge"))).size:
        kind = "discrete" if criterion.name == "bge" else "continuous"
        raise ArgumentError(
            f"The score {criterion.name!r} takes no {kind} column such as {table.names[odd[0]]!r}. Use 'bic'."
        )
    return criterion


def is_discrete_score(score: object) -> bool:
    return isinstance(score, BDeu | Dirichlet) or (isinstance(score, str) and score.lower() in ("k2", "bdeu"))


def unlearnable_edges(table: CaseTable) -> dict[str, Host]:
    """The edges that no method can learn, keyed by the reason, as `knowledge_of` takes them."""
    single = table.constant & (table.sizes <= 1)
    reasons = {"has a constant column at one end": single[:, None] | single}
    if table.has_gaps:
        observed = table.observed.astype(np.float32)
        reasons["joins two columns that no row observes together"] = observed @ observed.T == 0
    return reasons


class SearchProblem:
    """Scores of families, which are cached and include the log prior odds of their edges."""

    roots = 0
    """The variables that come first in every order."""

    def __init__(
        self,
        data: Evidence,
        score: Score,
        edge_prior: GraphPrior,
        options: Mapping[str, Any],
        *,
        graph: DAG | None = None,
        **roles: str | None,
    ) -> None:
        """`graph` is given if it is only to be scored, with no search. `roles` are a tree's `root` and `target`."""
        table_options, knowledge = split_options(options)
        table = read_table(
            data,
            **table_options,
            discrete_only=is_discrete_score(score),
            discrete=[roles.get("target") or ""],
        )
        table = table.without_weightless_rows()
        self.progress = options.get("progress", True)
        logistic, impossible = options.get("logistic"), unlearnable_edges(table)
        permitted = logistic_edges(table, logistic, knowledge | roles)
        impossible[_NOT_LOGISTIC] = table.measurement_to_label & ~permitted
        self._set_up(table, score, edge_prior, knowledge, impossible)
        if logistic is None and table.measurement_to_label.any():
            del impossible[_NOT_LOGISTIC]
            self._allowed_in_start = knowledge_of(table.names, table.constant, impossible, **knowledge).allowed
        if graph is None:
            warn_of_duplicates(table, knowledge | roles)
            warn_of_directions(table, logistic, knowledge | roles)

    def _set_up(
        self,
        table: CaseTable,
        score: Score,
        edge_prior: GraphPrior,
        knowledge: Mapping[str, Any],
        impossible: dict[str, Host],
    ) -> None:
        self.table, self.criterion, self.size = table, _criterion_of(score, table), len(table.names)
        constraints = knowledge_of(table.names, table.constant, impossible, **knowledge)
        self.allowed, self.required, self.max_parents = constraints
        self._allowed_in_start = self.allowed
        self.log_odds, self.offset = edge_prior_of(table.names, edge_prior)
        # Each step reads the column of one child.
        self.allowed, self.log_odds = np.asfortranarray(self.allowed), np.asfortranarray(self.log_odds)
        counts = Counts(table)
        self.discrete = DiscreteScores(table, counts, self.criterion)
        self.gaussian = GaussianScores(table, counts, self.criterion)
        self._nested = NestedScores(table, self.discrete, self.criterion)
        self._logistic = LogisticScores(table, self.discrete, self._nested, self.criterion)
        self._is_mixed = bool(table.sizes.any() and not table.sizes.all())
        self.required_parents = parent_sets(self.required)
        self.tolerance = 1e-9 + 1e-12 * table.weights.sum()
        """Scores that differ by less than this are equal up to rounding."""
        self._families: dict[tuple[int, int], float] = {}
        self._additions: dict[tuple[int, int], Host] = {}

    def family(self, child: int, parents: int) -> float:
        if (value := self._families.get((child, parents))) is None:
            listed = [*members(parents)]
            for u in listed:
                if (batch := self._additions.get((child, parents ^ 1 << u))) is not None and batch[u] > -np.inf:
                    value = float(batch[u])
                    break
            else:
                value = self._scores(child).family(child, listed) + float(self.log_odds[listed, child].sum())
            self._families[child, parents] = value
        return value

    def additions(self, child: int, parents: int) -> Host:
        """For each variable, the score with it as one more parent, or -inf where that is not allowed."""
        if (scores := self._additions.get((child, parents))) is None:
            listed, free, scores = [*members(parents)], self.allowed[:, child].copy(), np.full(self.size, -np.inf)
            free[listed] = False
            if self._is_mixed and self.table.sizes[child]:
                free &= ~self._logistic.are_too_large(child, listed)
            if len(listed) < self.max_parents and free.any():
                prior = self.log_odds[free, child] + self.log_odds[listed, child].sum()
                scores[free] = self._scores(child).additions(child, listed, np.flatnonzero(free)) + prior
            if len(self._additions) * self.size > _MAX_CACHED_ENTRIES:
                self._additions.clear()
            self._additions[child, parents] = scores
        return scores

    def gains(self, child: int, parents: int) -> Host:
        """For each variable, the change in the score if it joins the parents or leaves them, or -inf if it may not."""
        scores = self.additions(child, parents).copy()
        smaller = {u: parents ^ 1 << u for u in members(parents & ~self.required_parents[child])}
        unknown = [u for u, bits in smaller.items() if (child, bits) not in self._families]
        if len(unknown) > 1 and self._scores(child) is self.gaussian:
            removals = self.gaussian.removals(child, listed := [*members(parents)])
            odds = dict(zip(listed, self.log_odds[listed, child].tolist(), strict=True))
            for u in removals.keys() & unknown:
                self._families[child, smaller[u]] = removals[u] + sum(odds.values()) - odds[u]
        for u, bits in smaller.items():
            scores[u] = self.family(child, bits)
        return scores - self.family(child, parents)

    def reversal_gains(self, graph: list[int], gains: Host, tails: Host, heads: Host) -> Host:
        """The change in the score from reversing each of some edges. `gains` has a column for each child."""
        return np.asarray(gains[tails, heads] + gains[heads, tails])

    def total(self, parents: Iterable[int]) -> float:
        return math.fsum(map(self.family, range(self.size), parents)) + self.offset

    def better(self, best: list[int], candidate: list[int]) -> list[int]:
        """The graph with the higher score, or `best` in a tie."""
        return candidate if self.total(candidate) > self.total(best) + self.tolerance else best

    def graph(self, parents: Iterable[int]) -> DAG:
        """The result of a search. If the table has gaps, edges that only sampling noise kept are removed."""
        graph = list(parents)
        if self.table.has_gaps:
            edges = ((u, v) for v, bits in enumerate(graph) for u in members(bits))
            graph = pruned(graph, [edge for edge in edges if self._is_reversible(graph, *edge)], self._needless_parent)
        return self.dag(graph)

    def dag(self, parents: Iterable[int]) -> DAG:
        return self.table.graph(map(members, parents))

    def start(self, dag: DAG | Network | None) -> list[int]:
        """Check a graph to search from, and add the required edges."""
        edges = edge_matrix(self.table.names, () if dag is None else graph_of(dag).edges) | self.required
        names, parents = self.table.names, parent_sets(edges)
        for u, v in np.argwhere(edges & ~self._allowed_in_start)[:1]:
            raise ArgumentError(f"The start has the edge {names[u]!r} -> {names[v]!r}, which is not allowed.")
        self.allowed |= edges
        for v, bits in enumerate(parents):
            if bits.bit_count() > self.max_parents or self.family(v, bits) == -np.inf:
                raise ArgumentError(f"{names[v]!r} starts with more parents than max_parents or the rows allow.")
        self.dag(parents)  # it raises an error for a cycle
        return parents

    def _is_reversible(self, graph: list[int], u: int, v: int) -> bool:
        """Whether turning the edge, if it is covered, gives an allowed graph with the same score on complete rows."""
        table = self.table
        is_one_family = table.sizes[[v, *members(graph[u] | graph[v])]].all() or not table.sizes[[u, v]].any()
        is_observational = table.intervened.keys().isdisjoint((table.names[u], table.names[v]))
        return bool(
            is_one_family and is_observational and self.allowed[v, u] and self.log_odds[u, v] == self.log_odds[v, u]
        )

    def _needless_parent(self, child: int, parents: int) -> int:
        """The bit of the parent whose removal gains most on the family's own rows, or 0 if none gains."""
        if not (listed := [*members(parents)]):
            return 0
        gains = self._available.gains_of_parents(child, listed) + self.log_odds[listed, child]
        gains[self.required[listed, child]] = np.inf
        return 1 << listed[gains.argmin()] if gains.min() < -self.tolerance else 0

    def _scores(self, child: int) -> DiscreteScores | GaussianScores | LogisticScores | AvailableCaseScores:
        if self.table.has_gaps:
            return self._available
        if not self.table.sizes[child]:
            return self.gaussian
        return self._logistic if self._is_mixed else self.discrete

    @cached_property
    def _available(self) -> AvailableCaseScores:
        errors = 0 if self.criterion.name == "log_likelihood" else STANDARD_ERRORS
        return AvailableCaseScores(self.table, self._nested.alone, self._logistic.nested, self.tolerance, errors)
