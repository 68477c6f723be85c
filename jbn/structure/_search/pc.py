"""The PC algorithm, in the order-independent form of Colombo and Maathuis (2014)."""

import itertools
import numbers
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Unpack

import jax
import numpy as np

from jbn._arrays import Host
from jbn._errors import ArgumentError, EvidenceError
from jbn._graph import PDAG, with_meek_rules
from jbn._model.data import Evidence
from jbn._progress import progress_bar
from jbn.structure._duplicates import Duplicates, duplicates_in
from jbn.structure._independence_tests.choice import DISCRETE_TESTS, Tester, TestName, tester_of
from jbn.structure._knowledge import Knowledge, Options, edge_matrix, knowledge_of, split_options
from jbn.structure._scores.search_problem import unlearnable_edges
from jbn.structure._search.masking import maskings
from jbn.structure._table import read_table
from jbn.structure._warnings import warn_of_duplicates, warn_of_maskings

Separations = dict[tuple[int, int], dict[tuple[int, ...], float]]
"""For each pair (x, y) with x < y, its separating sets of the smallest size, with their p-values."""


def pc(
    data: Evidence | Sequence[str],
    *,
    test: TestName | Callable[[str, str, tuple[str, ...]], float | bool] | None = None,
    alpha: float = 0.01,
    **options: Unpack[Options],
) -> PDAG:
    """Learn a partially directed graph from tests of conditional independence, by the PC-stable algorithm.

    The edge between two variables is removed if some set of neighbours makes them independent, which means a p-value
    above `alpha`. Then v-structures are oriented, and Meek's rules are applied.

    `test` is a name from `independence_test`, or a function of `(x, y, given)` that returns a p-value, or True for
    independent. With a function, `data` may be just the names. The options are those of `hill_climb`, except
    `logistic`. `max_parents` limits the size of the conditioning sets, and rows from interventions are left out. Each
    test uses the rows that observe its variables, and two columns that no row observes together get no edge.

    >>> import jbn
    >>> dag = jbn.examples.sprinkler().dag
    >>> pc(dag.variables, test=dag.d_separated).directed
    (('Rain', 'Wet'), ('Sprinkler', 'Wet'))
    """
    if not isinstance(alpha, numbers.Real) or not 0 < alpha < 1:
        raise ArgumentError(f"alpha must lie between 0 and 1, such as 0.01, not {alpha!r}.")
    if options.get("logistic") is not None:
        raise ArgumentError(
            "logistic is for the methods that use a score. pc directs an edge whatever its columns are."
        )
    table_options, constraints = split_options(options)
    impossible: dict[str, Host] = {}
    duplicates: Duplicates = {}
    if callable(test) and isinstance(data, list | tuple):
        if table_options or len(set(data)) < len(data) or not data or not all(isinstance(name, str) for name in data):
            raise ArgumentError("In place of a table, pc takes distinct names, and no option about the table.")
        listed, names, constant = tuple(data), tuple(sorted(data)), np.zeros(len(data), bool)
    else:
        table = read_table(data, **table_options, discrete_only=test in DISCRETE_TESTS)
        listed, names, constant = table.data.variables, table.names, np.zeros(len(table.names), bool)
        if not callable(test):
            table = table.without_weightless_rows()
            if (intervened := np.any([*table.intervened.values()], 0)).all():
                raise EvidenceError("Every row is from an intervention, and pc uses only the others. Use order_search.")
            table = table.rows(~intervened) if intervened.any() else table
            constant, impossible, duplicates = table.constant, unlearnable_edges(table), duplicates_in(table)
            warn_of_duplicates(table, constraints, duplicates)
    knowledge = knowledge_of(names, constant, impossible, **constraints)
    tester = _custom_tester(test, names) if callable(test) else tester_of(table, test, alpha / 10)
    adjacent, separations = _skeleton(tester, knowledge, constant, duplicates, alpha, options.get("progress", True))
    if not callable(test):
        warn_of_maskings(table, constraints, maskings(table, tester, alpha, separations, adjacent, knowledge.allowed))

    def graph(arrows: Host) -> PDAG:
        directed = [(names[u], names[v]) for u, v in np.argwhere(arrows)]
        undirected = [(names[u], names[v]) for u, v in np.argwhere(adjacent & ~arrows & ~arrows.T)]
        return PDAG(directed, undirected, variables=listed)

    # A dependent pair whose edge is banned stays adjacent until the end, so that no rule treats it as independent.
    arrows, banned = _known_arrows(adjacent, knowledge)
    _orient_v_structures(arrows, adjacent & ~banned, separations)
    implied = edge_matrix(names, with_meek_rules(graph(arrows)).directed)
    for u, v in np.argwhere(implied & ~arrows & ~banned):
        arrows[(v, u) if _descendants(arrows, v)[u] else (u, v)] = True
    adjacent &= ~banned
    return graph(arrows)


def _custom_tester(test: Callable[..., object], names: Sequence[str]) -> Tester:
    def p_value(x: int, y: int, given: Sequence[int]) -> float:
        arguments = names[min(x, y)], names[max(x, y)], tuple(names[u] for u in given)
        if not isinstance(p := test(*arguments), numbers.Real | np.bool_ | jax.Array) or not 0 <= float(p) <= 1:
            raise ArgumentError(f"The test must return a p-value, or True or False, but gave {p!r} for {arguments}.")
        return float(p)

    return lambda x, given, others: np.array([p_value(x, y, given) for y in others])


def _skeleton(
    tester: Tester, knowledge: Knowledge, constant: Host, duplicates: Duplicates, alpha: float, progress: bool
) -> tuple[Host, Separations]:
    """Return the adjacency matrix and the separating sets.

    All tests with conditioning sets of one size use the adjacencies from before the first of them, so their order does
    not matter. No test conditions on a duplicate column, which would separate its original from everything.
    """
    kept = knowledge.required | knowledge.required.T
    adjacent = kept | ~(constant[:, None] | constant | np.eye(len(kept), dtype=bool))
    separations: Separations = defaultdict(dict)
    with progress_bar(progress, transient=True) as bar:
        task = bar.add_task("Tests")
        for level in itertools.takewhile(lambda k: k < adjacent.sum(0).max(), range(knowledge.max_parents + 1)):
            bar.reset(task, total=len(adjacent), description=f"Tests given {level}")
            before = adjacent.copy()
            for x, neighbours in enumerate(map(np.flatnonzero, before)):
                for given in itertools.combinations([u for u in neighbours.tolist() if u not in duplicates], level):
                    # Skip the tests that were already made from the other end of the edge.
                    fresh = (neighbours > x) | ~before[neighbours[:, None], np.array(given, int)].all(1)
                    others = neighbours[fresh & ~kept[x, neighbours] & (neighbours[:, None] != given).all(1)]
                    p_values = tester(x, given, others) if len(others) else np.empty(0)
                    independent = p_values > alpha
                    for y, p in zip(others[independent].tolist(), p_values[independent].tolist(), strict=True):
                        separations[min(x, y), max(x, y)][given] = p
                        adjacent[x, y] = adjacent[y, x] = False
                bar.advance(task)
    return adjacent, separations


def _descendants(arrows: Host, v: int) -> Host:
    reached, frontier = np.zeros(len(arrows), bool), arrows[v]
    while frontier.any():
        reached, frontier = reached | frontier, arrows[frontier].any(0) & ~reached & ~frontier
    return reached


def _known_arrows(adjacent: Host, knowledge: Knowledge) -> tuple[Host, Host]:
    """Return the edges that the constraints orient, and the pairs whose edge is ruled out in both directions."""
    arrows, banned = knowledge.required.copy(), ~(knowledge.allowed | knowledge.allowed.T)
    for u, v in np.argwhere(adjacent & knowledge.allowed & ~knowledge.allowed.T & ~arrows):
        banned[u, v] = banned[v, u] = _descendants(arrows, v)[u]
        arrows[u, v] = not banned[u, v]
    return arrows, banned


def _orient_v_structures(arrows: Host, adjacent: Host, separations: Separations) -> None:
    """Orient X - Z - Y as X -> Z <- Y if Z is not in the separating set of X and Y that has the largest p-value.

    The margin of a v-structure is that p-value minus the largest one of a separating set with Z. They are oriented by
    decreasing margin, and one that would contradict the arrows so far, or close a cycle, is skipped.
    """
    colliders = []
    for (x, y), sets in separations.items():
        for z in np.flatnonzero(adjacent[x] & adjacent[y]).tolist():
            p_with = max((p for given, p in sets.items() if z in given), default=0)
            p_without = max((p for given, p in sets.items() if z not in given), default=0)
            if p_without > p_with:
                colliders.append((round(p_with - p_without, 9), x, y, z))
    for _, x, y, z in sorted(colliders):
        if not _descendants(arrows, z)[[x, y]].any():
            arrows[[x, y], z] = True
