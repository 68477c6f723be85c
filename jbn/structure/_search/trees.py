"""Chow-Liu trees and tree-augmented naive Bayes, in which a variable has at most one parent besides the class."""

from typing import Unpack

import numpy as np

from jbn._errors import ArgumentError
from jbn._graph import DAG, known, spelled
from jbn._model.data import Evidence
from jbn.structure._knowledge import Options
from jbn.structure._scores.search_problem import GraphPrior, Score, SearchProblem


def chow_liu(
    data: Evidence,
    *,
    root: str | None = None,
    score: Score = "log_likelihood",
    edge_prior: GraphPrior = None,
    **options: Unpack[Options],
) -> DAG:
    """Return the tree of the highest score, with its edges leading away from `root`.

    An edge that does not raise the score is left out, so "bic" can give a forest. The other arguments are those of
    `hill_climb`. With `logistic=True`, any discrete variable may have a continuous parent.

    >>> rows = {"A": [0, 0, 0, 1, 1, 1], "B": [0, 0, 1, 1, 1, 1], "C": [0, 1, 1, 1, 1, 1]}
    >>> chow_liu(rows, root="C").edges
    (('B', 'A'), ('C', 'B'))
    """
    root = spelled(root)
    problem = SearchProblem(data, score, edge_prior, options, root=root)
    return _best_tree(problem, [0] * problem.size, root)


def tree_augmented(
    data: Evidence,
    target: str,
    *,
    root: str | None = None,
    score: Score = "log_likelihood",
    edge_prior: GraphPrior = None,
    **options: Unpack[Options],
) -> DAG:
    """Return the graph of tree-augmented naive Bayes: `target` is a parent of every feature, and they form a tree.

    >>> rows = {"Y": [0, 0, 0, 0, 1, 1, 1, 1], "A": [0, 0, 1, 1, 0, 1, 1, 1], "B": [0, 0, 1, 1, 0, 1, 1, 0]}
    >>> tree_augmented(rows, "Y")
    DAG({'Y': (), 'A': ('Y',), 'B': ('Y', 'A')})
    """
    root, target = spelled(root), spelled(target)
    problem = SearchProblem(data, score, edge_prior, options, root=root, target=target)
    class_index = problem.table.names.index(known(problem.table.names, target))
    if not problem.table.sizes[class_index] or problem.required[:, class_index].any():
        raise ArgumentError(f"The target {target!r} must be discrete, and can have no required parent.")
    problem.allowed[:, class_index] = False
    base = [1 << class_index if allowed and problem.max_parents else 0 for allowed in problem.allowed[class_index]]
    return _best_tree(problem, [bits if problem.family(v, bits) > -np.inf else 0 for v, bits in enumerate(base)], root)


def _best_tree(problem: SearchProblem, base: list[int], root: str | None) -> DAG:
    """Add the best forest to the graph `base`: a maximum spanning forest, or for asymmetric gains a branching."""
    import networkx as nx

    gains = np.stack([problem.additions(v, bits) - problem.family(v, bits) for v, bits in enumerate(base)], 1)
    symmetric = np.allclose(gains, gains.T, 0, problem.tolerance) and not problem.required.any()
    first = [] if root is None else [problem.table.names.index(known(problem.table.names, root))]
    for v, bits in enumerate(base):
        if needed := problem.required_parents[v] & ~bits:
            if needed.bit_count() > 1 or v in first or gains[needed.bit_length() - 1, v] == -np.inf:
                raise ArgumentError(f"{problem.table.names[v]!r} has more required parents than this tree allows it.")
            gains[:, v] = np.where(np.arange(problem.size) == needed.bit_length() - 1, 1 + gains[gains > 0].sum(), 0)
    if not symmetric:
        gains[:, first] = 0
    weights = np.where(gains > problem.tolerance, np.round(gains / problem.tolerance), 0)
    if symmetric:
        forest = nx.maximum_spanning_tree(nx.from_numpy_array(np.triu(weights)))
        roots = [min(part, key=lambda v: (v not in first, v)) for part in nx.connected_components(forest)]
        edges = [edge for v in roots for edge in nx.bfs_edges(forest, v)]
    else:
        edges = nx.maximum_branching(nx.from_numpy_array(weights, create_using=nx.DiGraph)).edges
    for u, v in edges:
        base[v] |= 1 << u
    return problem.dag(base)
