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
from jbn._cpd import LinearGaussian, Uniform
from jbn._errors import ArgumentError, class_text, listing
from jbn._graph import DAG, Edge
from jbn._learning.data import States, Weights
from jbn._learning.priors import BDeu, Dirichlet, EdgePenalty, counts_of
from jbn._model import Network
from jbn._model.data import Evidence
from jbn.structure._knowledge import edge_matrix, edge_prior_of, knowledge_of, split_options
from jbn.structure._scores.available import AvailableCaseScores
from jbn.structure._scores.counting import Counts
from jbn.structure._scores.discrete import Criterion, DiscreteScores
from jbn.structure._scores.gaussian import GaussianScores
from jbn.structure._scores.nested import NestedScores
from jbn.structure._table import CaseTable, Interventions, read_table
from jbn.structure._warnings import warn_of_directions, warn_of_duplicates

Score: TypeAlias = str | BDeu | Dirichlet
GraphPrior: TypeAlias = float | Mapping[Edge, float] | EdgePenalty | None

_SCORES = ("log_likelihood", "bic", "aic", "k2", "bdeu", "bge")
_UNSCORED = "leads from a continuous variable to a discrete one, which no score covers. Use jbn.discretize, or pc"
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
            scored_edges=knowledge.get("required", ()) if graph is None else graph.edges,
        )
        table = table.without_weightless_rows()
        self.progress = options.get("progress", True)
        self._set_up(table, score, edge_prior, knowledge, unlearnable_edges(table))
        if graph is None:
            warn_of_duplicates(table, knowledge | roles)
            warn_of_directions(table, knowledge | roles)

    def _set_up(
        self,
        table: CaseTable,
        score: Score,
        edge_prior: GraphPrior,
        knowledge: Mapping[str, Any],
        impossible: dict[str, Host],
    ) -> None:
        self.table, self.criterion, self.size = table, _criterion_of(score, table), len(table.names)
        self.unscored = (table.sizes[:, None] == 0) & (table.sizes > 0)
        impossible = impossible | {_UNSCORED: self.unscored}
        constraints = knowledge_of(table.names, table.constant, impossible, **knowledge)
        self.allowed, self.required, self.max_parents = constraints
        self.log_odds, self.offset = edge_prior_of(table.names, edge_prior)
        counts = Counts(table)
        self.discrete = DiscreteScores(table, counts, self.criterion)
        self.gaussian = GaussianScores(table, counts, self.criterion)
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
        for u in members(parents & ~self.required_parents[child]):
            scores[u] = self.family(child, parents ^ 1 << u)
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
        return self.table.graph(map(members, parents))

    def start(self, dag: DAG | Network | None) -> list[int]:
        """Check a graph to search from, and add the required edges."""
        edges = edge_matrix(self.table.names, () if dag is None else graph_of(dag).edges) | self.required
        names, parents = self.table.names, parent_sets(edges)
        for u, v in np.argwhere(edges & ~self.allowed)[:1]:
            raise ArgumentError(f"The start has the edge {names[u]!r} -> {names[v]!r}, which is not allowed.")
        for v, bits in enumerate(parents):
            if bits.bit_count() > self.max_parents or self.family(v, bits) == -np.inf:
                raise ArgumentError(f"{names[v]!r} starts with more parents than max_parents or the rows allow.")
        self.graph(parents)  # it raises an error for a cycle
        return parents

    def _scores(self, child: int) -> DiscreteScores | GaussianScores | AvailableCaseScores:
        if self.table.has_gaps:
            return self._available
        return self.discrete if self.table.sizes[child] else self.gaussian

    @cached_property
    def _available(self) -> AvailableCaseScores:
        nested = NestedScores(self.table, self.discrete, self.criterion)
        return AvailableCaseScores(self.table, nested.alone, nested.nested, self.tolerance)


def score(
    dag: DAG | Network,
    data: Evidence,
    *,
    score: Score = "bic",
    edge_prior: GraphPrior = None,
    weights: Weights = None,
    states: States | None = None,
    interventions: Interventions = None,
) -> float:
    """Return the score of a graph, in natural logarithms. Higher is better.

    For any table, `score` may be "log_likelihood" (the maximised log L), "bic" (log L - (k / 2) log n, for k parameters
    and n rows) or "aic" (log L - k). The other scores are log marginal likelihoods: "k2", "bdeu", `Dirichlet(count)` or
    `BDeu(size)` for a discrete table, and "bge" for a continuous one. `edge_prior` is the prior probability of every
    edge, a mapping from (parent, child) to probabilities, or an `EdgePenalty`.

    >>> rows = {"A": [0] * 4 + [1] * 4, "B": [0, 0, 0, 0, 1, 1, 1, 0]}
    >>> print(f"{score(DAG({'B': 'A'}), rows, score='k2'):.4f}")
    -11.0509
    """
    graph = graph_of(dag)
    numeric = {name: dag[name] for name in dag.variables if not dag.states(name)} if isinstance(dag, Network) else {}
    for name, cpd in numeric.items():
        if not isinstance(cpd, LinearGaussian | Uniform):
            raise ArgumentError(
                f"No score covers {name!r}, which is {class_text(cpd)}. To score the graph alone, pass net.dag. For "
                "the BIC of this network, take jbn.log_prob and num_parameters of what jbn.fit returns."
            )
    if isinstance(dag, Network) and states is None:
        states = {name: dag.states(name) or None for name in dag.variables}
    options = {"variables": graph.variables, "weights": weights, "states": states, "interventions": interventions}
    problem = SearchProblem(data, score, edge_prior, options, graph=graph)
    names = problem.table.names
    spelled = dict(zip(graph.variables, problem.table.data.variables, strict=True))
    edges = edge_matrix(names, [(spelled[a], spelled[b]) for a, b in graph.edges])
    for u, v in np.argwhere(edges & problem.unscored)[:1]:
        raise ArgumentError(f"No score covers the edge from the continuous {names[u]!r} to the discrete {names[v]!r}.")
    for v in range(problem.size) if problem.table.has_gaps else ():
        problem.table.require_rows_with([*np.flatnonzero(edges[:, v]), v])
    return problem.total(parent_sets(edges))
