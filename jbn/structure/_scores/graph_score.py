"""The score of a given graph."""

import numpy as np

from jbn._arguments import graph_of
from jbn._cpd import LinearGaussian, Uniform
from jbn._errors import ArgumentError, class_text
from jbn._graph import DAG
from jbn._learning.data import States, Weights
from jbn._model import Network
from jbn._model.data import Evidence
from jbn.structure._knowledge import edge_matrix
from jbn.structure._scores.search_problem import GraphPrior, Score, SearchProblem, parent_sets
from jbn.structure._table import Interventions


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

    A discrete variable with a continuous parent is scored as a multinomial logistic regression for each configuration
    of its discrete parents. If cells are missing, each family is scored on its available cases and rescaled to all the
    rows, which assumes that they are missing completely at random.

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
    for v in range(problem.size) if problem.table.has_gaps else ():
        problem.table.require_rows_with([*np.flatnonzero(edges[:, v]), v])
    return problem.total(parent_sets(edges))
