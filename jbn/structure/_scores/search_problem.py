"""A table, a score and knowledge, behind the two calls that every search makes.

A set of parents is an integer's bits.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from jbn._arguments import graph_of
from jbn._arrays import Host
from jbn._errors import ArgumentError, listing
from jbn._graph import DAG, Edge
from jbn._learning.data import States, Weights
from jbn._learning.priors import BDeu, Dirichlet, EdgePenalty, counts_of
from jbn._model import Network
from jbn._model.data import Evidence
from jbn.structure._knowledge import edge_matrix, edge_prior_of, knowledge_of, split_options
from jbn.structure._scores.counting import Counts
from jbn.structure._scores.discrete import DiscreteScores, Rule
from jbn.structure._scores.gaussian import GaussianScores
from jbn.structure._table import DROP_INCOMPLETE, CaseTable, Interventions, read_table
from jbn.structure._warnings import warn_of_directions, warn_of_duplicates

Score: TypeAlias = str | BDeu | Dirichlet
GraphPrior: TypeAlias = float | Mapping[Edge, float] | EdgePenalty | None

_SCORES = ("log_likelihood", "bic", "aic", "k2", "bdeu", "bge")
_KEPT_ENTRIES = 2**26


def members(bits: int) -> Iterator[int]:
    while bits:
        yield (lowest := bits & -bits).bit_length() - 1
        bits ^= lowest


def bits_of(variables: Iterable[int]) -> int:
    return sum(1 << int(v) for v in variables)


def rule_of(score: Score, table: CaseTable) -> Rule:
    if isinstance(score, BDeu | Dirichlet) and not counts_of(score).ndim:
        rule = Rule("bdeu" if isinstance(score, BDeu) else "k2", float(counts_of(score)))
    elif isinstance(score, str) and score.lower() in _SCORES:
        rule = Rule(score.lower())
    else:
        raise ArgumentError(
            f"score must be one of {listing(_SCORES)}, a BDeu or a Dirichlet of one count, not {score!r}."
        )
    if rule.is_bayesian and (odd := np.flatnonzero((table.sizes > 0) == (rule.name == "bge"))).size:
        kind = "discrete" if rule.name == "bge" else "continuous"
        raise ArgumentError(
            f"The score {rule.name!r} takes no {kind} column such as {table.names[odd[0]]!r}. Use 'bic'."
        )
    return rule


def is_for_labels(score: object) -> bool:
    return isinstance(score, BDeu | Dirichlet) or (isinstance(score, str) and score.lower() in ("k2", "bdeu"))


def uninformed_edges(table: CaseTable) -> dict[str, Host]:
    """The edges that no method can learn, by the reason."""
    single = table.constant & (table.sizes <= 1)
    return {"has a constant column at one end": single[:, None] | single}


def unscored_edges(table: CaseTable) -> dict[str, Host]:
    """The edges that only a test can find, by the reason."""
    continuous = table.sizes == 0
    reason = "leads from a continuous variable to a discrete one, which no score covers. Use jbn.discretize, or pc"
    return {reason: continuous[:, None] & ~continuous}


class Problem:
    """Every score is cached, and includes the prior of its edges."""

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
        """With a `graph`, it is to be scored and there is no search. `roles` are the `root` and `target` of a tree."""
        of_table, known = split_options(options)
        table = read_table(
            data,
            **of_table,
            discrete_only=is_for_labels(score),
            discrete=[roles.get("target") or ""],
            scored_edges=known.get("required", ()) if graph is None else graph.edges,
        )
        self.table = table = table.require_complete() if graph is None else table.require_complete(DROP_INCOMPLETE)
        self.rule, self.size, self.progress = rule_of(score, table), len(table.names), options.get("progress", True)
        self.allowed, self.required, self.max_parents = knowledge_of(
            table.names, table.constant, uninformed_edges(table) | unscored_edges(table), **known
        )
        self.log_odds, self.offset = edge_prior_of(table.names, edge_prior)
        if graph is None:
            warn_of_duplicates(table, known | roles)
            warn_of_directions(table, known | roles)
        counts = Counts(table)
        self.discrete, self.gaussian = (
            DiscreteScores(table, counts, self.rule),
            GaussianScores(table, counts, self.rule),
        )
        self.least = [bits_of(np.flatnonzero(column)) for column in self.required.T]
        """Each variable's required parents."""
        self.slack = 1e-9 + 1e-12 * table.weights.sum()
        """What rounding can make of the difference between two equal scores."""
        self._families: dict[tuple[int, int], float] = {}
        self._additions: dict[tuple[int, int], Host] = {}

    def family(self, child: int, parents: int) -> float:
        if (found := self._families.get((child, parents))) is None:
            listed = [*members(parents)]
            for u in listed:
                if (batch := self._additions.get((child, parents ^ 1 << u))) is not None and batch[u] > -np.inf:
                    found = float(batch[u])
                    break
            else:
                found = self._scores(child).family(child, listed) + float(self.log_odds[listed, child].sum())
            self._families[child, parents] = found
        return found

    def additions(self, child: int, parents: int) -> Host:
        """For each variable, the score with it as one more parent, or -inf where that is not allowed."""
        if (found := self._additions.get((child, parents))) is None:
            listed, free, found = [*members(parents)], self.allowed[:, child].copy(), np.full(self.size, -np.inf)
            free[listed] = False
            if len(listed) < self.max_parents and free.any():
                prior = self.log_odds[free, child] + self.log_odds[listed, child].sum()
                found[free] = self._scores(child).additions(child, listed, np.flatnonzero(free)) + prior
            if len(self._additions) * self.size > _KEPT_ENTRIES:
                self._additions.clear()
            self._additions[child, parents] = found
        return found

    def total(self, parents: Iterable[int]) -> float:
        return math.fsum(map(self.family, range(self.size), parents)) + self.offset

    def graph(self, parents: Iterable[int]) -> DAG:
        return self.table.graph(map(members, parents))

    def start(self, dag: DAG | Network | None) -> list[int]:
        """A graph to search from, with the required edges added."""
        edges = edge_matrix(self.table.names, () if dag is None else graph_of(dag).edges) | self.required
        names, parents = self.table.names, [bits_of(np.flatnonzero(column)) for column in edges.T]
        for u, v in np.argwhere(edges & ~self.allowed)[:1]:
            raise ArgumentError(f"The start has the edge {names[u]!r} -> {names[v]!r}, which is not allowed.")
        for v, bits in enumerate(parents):
            if bits.bit_count() > self.max_parents or self.family(v, bits) == -np.inf:
                raise ArgumentError(f"{names[v]!r} starts with more parents than max_parents or the rows allow.")
        self.graph(parents)
        return parents

    def _scores(self, child: int) -> DiscreteScores | GaussianScores:
        return self.discrete if self.table.sizes[child] else self.gaussian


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
    """Return a graph's score, in natural logarithms. Higher is better.

    `score` is "log_likelihood", "bic" (less half of log(rows) for each parameter) or "aic" (less 1) for any table;
    "k2", "bdeu", `Dirichlet(count)` or `BDeu(size)` for a discrete one; or "bge" for a continuous one. `edge_prior` is
    the probability of every edge, a mapping from (parent, child) to probabilities, or an `EdgePenalty`.

    >>> rows = {"A": [0] * 4 + [1] * 4, "B": [0, 0, 0, 0, 1, 1, 1, 0]}
    >>> print(f"{score(DAG({'B': 'A'}), rows, score='k2'):.4f}")
    -11.0509
    """
    graph = graph_of(dag)
    if isinstance(dag, Network) and states is None:
        states = {name: dag.states(name) or None for name in dag.variables}
    options = {"variables": graph.variables, "weights": weights, "states": states, "interventions": interventions}
    problem = Problem(data, score, edge_prior, options, graph=graph)
    spelled = dict(zip(graph.variables, problem.table.data.variables, strict=True))
    edges, sizes = (
        edge_matrix(problem.table.names, [(spelled[a], spelled[b]) for a, b in graph.edges]),
        problem.table.sizes,
    )
    for u, v in np.argwhere(edges & (sizes[:, None] == 0) & (sizes > 0))[:1]:
        raise ArgumentError(
            f"No score covers the edge from the continuous {problem.table.names[u]!r} to the discrete "
            f"{problem.table.names[v]!r}."
        )
    return problem.total(bits_of(np.flatnonzero(column)) for column in edges.T)
