"""The PC algorithm, in the order-independent form of Colombo and Maathuis (2014)."""

import itertools
import numbers
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, Unpack

import jax
import numpy as np

from jbn._arrays import Host
from jbn._errors import ArgumentError, EvidenceError
from jbn._graph import PDAG, with_meek_rules
from jbn._model.data import Evidence
from jbn._progress import progress_bar
from jbn.structure._duplicates import Duplicates, duplicates_in
from jbn.structure._knowledge import Knowledge, Options, edge_matrix, knowledge_of, split_options
from jbn.structure._scores.search_problem import uninformed_edges
from jbn.structure._search.masking import maskings
from jbn.structure._table import read_table
from jbn.structure._tests.choice import DISCRETE_TESTS, Tester, TestName, tester_of
from jbn.structure._warnings import warn_of_duplicates, warn_of_maskings

Separations = dict[tuple[int, int], dict[tuple[int, ...], float]]
"""For a pair, in rising order: the smallest sets that separate it, with their p-values."""


def pc(
    data: Evidence | Sequence[str],
    *,
    test: TestName | Callable[[str, str, tuple[str, ...]], float | bool] | None = None,
    alpha: float = 0.01,
    **options: Unpack[Options],
) -> PDAG:
    """Remove the edge between two variables wherever some set makes them independent, and direct what that implies.

    `test` is a name from `independence_test`, or a function of `(x, y, given)` that returns a p-value, or True for
    independent. With a function, `data` may be just the names. A p-value above `alpha` counts as independent. The
    options are those of `hill_climb`. `max_parents` limits the size of the sets, and rows from interventions are left
    out.

    >>> import jbn
    >>> dag = jbn.examples.sprinkler().dag
    >>> pc(dag.variables, test=dag.d_separated).directed
    (('Rain', 'Wet'), ('Sprinkler', 'Wet'))
    """
    if not isinstance(alpha, numbers.Real) or not 0 < alpha < 1:
        raise ArgumentError(f"alpha must lie between 0 and 1, such as 0.01, not {alpha!r}.")
    of_table, known = split_options(options)
    impossible: dict[str, Host] = {}
    constant: Host | None = None
    duplicates: Duplicates = {}
    if callable(test) and isinstance(data, list | tuple):
        if of_table or len(set(data)) < len(data) or not data or not all(isinstance(name, str) for name in data):
            raise ArgumentError("In place of a table, pc takes distinct names, and no option about the table.")
        listed, names = tuple(data), tuple(sorted(data))
    else:
        table = read_table(data, **of_table, discrete_only=test in DISCRETE_TESTS)
        listed, names = table.data.variables, table.names
        if not callable(test):
            table = table.require_complete()
            if not (watched := ~np.any([np.zeros(len(table.weights), bool), *table.intervened.values()], 0)).any():
                raise EvidenceError("Every row is from an intervention, and pc uses only the others. Use order_search.")
            table = table if watched.all() else table.rows(watched)
            constant, impossible, duplicates = table.constant, uninformed_edges(table), duplicates_in(table)
            warn_of_duplicates(table, known, duplicates)
    constant = np.zeros(len(names), bool) if constant is None else constant
    knowledge = knowledge_of(names, constant, impossible, **known)
    tester = _own(test, names) if callable(test) else tester_of(table, test, alpha / 10)
    adjacent, separations = _skeleton(tester, knowledge, constant, duplicates, alpha, options.get("progress", True))
    if not callable(test):
        warn_of_maskings(table, known, maskings(table, tester, alpha, separations, adjacent, knowledge.allowed))

    def graph(arrows: Host) -> PDAG:
        directed, undirected = (
            [(names[u], names[v]) for u, v in np.argwhere(x)] for x in (arrows, adjacent & ~arrows & ~arrows.T)
        )
        return PDAG(directed, undirected, variables=listed)

    # A pair that may have no edge stays joined until the end, so that no rule takes it for independent.
    arrows, banned = _known_arrows(adjacent, knowledge)
    _add_colliders(arrows, adjacent & ~banned, separations)
    implied = edge_matrix(names, with_meek_rules(graph(arrows)).directed)
    for u, v in np.argwhere(implied & ~arrows & ~banned):
        arrows[(v, u) if _below(arrows, v)[u] else (u, v)] = True
    adjacent &= ~banned
    return graph(arrows)


def _own(test: Callable[..., Any], names: Sequence[str]) -> Tester:
    def one(x: int, y: int, given: Sequence[int]) -> float:
        arguments = names[min(x, y)], names[max(x, y)], tuple(names[u] for u in given)
        if not isinstance(found := test(*arguments), numbers.Real | np.bool_ | jax.Array) or not 0 <= float(found) <= 1:
            raise ArgumentError(
                f"The test must return a p-value, or True or False, but gave {found!r} for {arguments}."
            )
        return float(found)

    return lambda x, given, others: np.array([one(x, y, given) for y in others])


def _skeleton(
    tester: Tester, knowledge: Knowledge, constant: Host, duplicates: Duplicates, alpha: float, progress: bool
) -> tuple[Host, Separations]:
    """Within a level, every test sees the neighbours that the level began with.

    No test is given a duplicate, which would separate its original from everything.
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
                    # A test that the other end has made already is not made again.
                    fresh = (neighbours > x) | ~before[neighbours[:, None], np.array(given, int)].all(1)
                    others = neighbours[fresh & ~kept[x, neighbours] & (neighbours[:, None] != given).all(1)]
                    p_values = tester(x, given, others) if len(others) else np.empty(0)
                    for y, p in zip(
                        others[p_values > alpha].tolist(), p_values[p_values > alpha].tolist(), strict=True
                    ):
                        separations[min(x, y), max(x, y)][given] = p
                        adjacent[x, y] = adjacent[y, x] = False
                bar.advance(task)
    return adjacent, separations


def _below(arrows: Host, v: int) -> Host:
    found, frontier = np.zeros(len(arrows), bool), arrows[v]
    while frontier.any():
        found, frontier = found | frontier, arrows[frontier].any(0) & ~found & ~frontier
    return found


def _known_arrows(adjacent: Host, knowledge: Knowledge) -> tuple[Host, Host]:
    """The edges that can point one way only, and the pairs that can have none, be it for making a cycle."""
    arrows, banned = knowledge.required.copy(), ~(knowledge.allowed | knowledge.allowed.T)
    for u, v in np.argwhere(adjacent & knowledge.allowed & ~knowledge.allowed.T & ~arrows):
        banned[u, v] = banned[v, u] = _below(arrows, v)[u]
        arrows[u, v] = not banned[u, v]
    return arrows, banned


def _add_colliders(arrows: Host, adjacent: Host, separations: Separations) -> None:
    """From the surest on. One that contradicts the arrows so far is left out."""
    colliders = []
    for (x, y), sets in separations.items():
        for z in np.flatnonzero(adjacent[x] & adjacent[y]).tolist():
            with_it, without = (
                max((p for s, p in sets.items() if (z in s) == side), default=0) for side in (True, False)
            )
            if without > with_it:
                colliders.append((round(with_it - without, 9), x, y, z))
    for _, x, y, z in sorted(colliders):
        if not _below(arrows, z)[[x, y]].any():
            arrows[[x, y], z] = True
