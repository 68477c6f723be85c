"""The sum of many discrete features' effects, as a chain of hidden variables (parent divorcing).

One table over all those features would be too large. Each link adds a few effects to the sum so far, whose states are
points of a grid. A value between two points is shared among them, which keeps its mean.
"""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from jbn._arrays import Host
from jbn._cpd import Table as TableCPD
from jbn._from_table.design import Features, Scope
from jbn._from_table.forest import Forest
from jbn._graph import DAG
from jbn._model import Node
from jbn._prediction import hidden_name

_CONFIGURATIONS = 16
"""Those of the features of one link, unless a single effect has more."""
_ROUNDING = 0.03
"""The variance that rounding may add, as a share of the noise's."""
_FINE_POINTS, _COARSE_POINTS = 112, 16
_UNCOVERED = 1e-3
"""The probability of the sums that lie only between coarse points."""


class Sum(NamedTuple):
    nodes: list[Node]
    """The last is the whole sum."""
    values: Host
    """Those of its states."""


def sum_of(features: Features, forest: Forest, effects: Mapping[Scope, Host], noise: float, target: str) -> Sum:
    """Each of `effects` has an axis for each variable of its scope. `noise` is a standard deviation in their units."""
    domain, links = features.table.domain, _links(forest, effects)
    nodes, values, by_row = list[Node](), np.zeros(()), np.zeros(len(features.table))
    chances, step = np.ones(()), noise * math.sqrt(6 * _ROUNDING / len(links))
    for number, (scope, effect) in enumerate(links.items(), 1):
        by_row += sum(features.indicators(x) @ one.ravel() for x, one in effect)
        sums = np.add.outer(values, sum(spread(one, x, scope) for x, one in effect))
        counts = features.table.counts(*scope) + 1e-3
        # The chances take the links for independent, and the rows show where that is wrong.
        chances = np.multiply.outer(chances, counts / counts.sum())
        values = _grid(np.append(sums, by_row), np.append(chances, np.full(len(by_row), 1 / len(by_row))) / 2, step)
        table = np.stack([np.interp(sums, values, point) for point in np.eye(len(values))], -1)
        parents = [*(node.name for node in nodes[-1:]), *(domain.variables[v] for v in scope)]
        name = hidden_name(target, number, domain.names)
        nodes.append(Node(name, TableCPD(table), parents=parents, states=range(len(values))))
        chances = np.tensordot(chances, table, chances.ndim)
    return Sum(nodes, values)


def among_columns(dag: DAG, columns: Collection[str]) -> DAG:
    """The graph in which each hidden sum is replaced by the features that it adds up, and a common cause dropped."""

    def above(name: str) -> list[str]:
        return [u for parent in dag.parents(name) for u in ([parent] if parent in columns else above(parent))]

    return DAG({name: [*dict.fromkeys(above(name))] for name in dag.variables if name in columns})


def _grid(sums: Host, weights: Host, step: float) -> Host:
    """Points about a `step` apart around the likely sums, or further if they would be too many, and a few over all."""
    while True:
        cells, places = np.unique(np.floor(sums / step), return_inverse=True)
        order = np.argsort(-(masses := np.bincount(places, weights)), kind="stable")
        likely = cells[order[: masses[order].cumsum().searchsorted(1 - _UNCOVERED) + 1]]
        if len(fine := np.union1d(likely, likely + 1)) <= _FINE_POINTS:
            return np.asarray(step * np.union1d(fine, np.linspace(cells[0], cells[-1] + 1, _COARSE_POINTS).round()))
        step *= 1.2


def _links(forest: Forest, effects: Mapping[Scope, Host]) -> dict[Scope, list[tuple[Scope, Host]]]:
    """The effects of each link. They follow the forest depth first, which keeps inference narrow."""
    paths = dict[int | None, Scope]({None: ()})
    for v, parent in forest.parents.items():
        paths[v] = (*paths[parent], v)
    sizes, groups = forest.table.domain.sizes, [list[Scope]()]
    for scope in sorted(effects, key=lambda scope: max(paths[v] for v in scope)):
        before = {v for one in groups[-1] for v in one}
        if before and not before >= {*scope} and math.prod(sizes[v] for v in {*before, *scope}) > _CONFIGURATIONS:
            groups.append([])
        groups[-1].append(scope)
    links = dict[Scope, list[tuple[Scope, Host]]]()
    for group in groups:
        links.setdefault(tuple(sorted({v for x in group for v in x})), []).extend((x, effects[x]) for x in group)
    return links


def spread(effect: Host, scope: Scope, among: Scope) -> Host:
    """An effect with an axis for each variable `among` which its scope is. Both rise."""
    return np.expand_dims(effect, [axis for axis, v in enumerate(among) if v not in scope])
