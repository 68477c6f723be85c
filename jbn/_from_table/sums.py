"""The sum of many discrete features' effects, as a chain of hidden variables (parent divorcing).

One table over all those features would be too large. Each link adds a few effects to the sum so far, whose states are
points of a grid. A value between two points is shared among them, which keeps its mean.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from jbn._arrays import Host
from jbn._cpd import Table as TableCPD
from jbn._from_table.design import Features, Scope
from jbn._from_table.forest import Forest
from jbn._model import Node, fresh_name

_CONFIGURATIONS = 16
"""Those of the features of one link, unless a single effect has more."""
_ROUNDING = 0.03
"""The variance that rounding may add, as a share of the noise's."""
_POINTS = 8, 128
_DEVIATIONS = 6


class Sum(NamedTuple):
    nodes: list[Node]
    """The last is the whole sum."""
    values: Host
    """Those of its states."""
    rounding: float
    """About the variance that the grids add."""


def sum_of(features: Features, forest: Forest, effects: Mapping[Scope, Host], noise: float, target: str) -> Sum:
    """Each of `effects` has an axis for each variable of its scope. `noise` is a standard deviation in their units."""
    domain, links = features.table.domain, _links(forest, effects)
    nodes, values, by_row, rounding = list[Node](), np.zeros(()), np.zeros(len(features.table)), 0.0
    for number, (scope, effect) in enumerate(links.items(), 1):
        by_row += sum(features.indicators(x) @ one.ravel() for x, one in effect)
        sums = np.add.outer(values, sum(spread(one, x, scope) for x, one in effect))
        reach = max(_DEVIATIONS * by_row.std(), np.ptp(by_row))
        low, high = max(sums.min(), by_row.mean() - reach), min(sums.max(), by_row.mean() + reach)
        count = int(np.clip((high - low) / (noise * math.sqrt(6 * _ROUNDING / len(links))) + 2, *_POINTS))
        values, step = np.linspace(low, max(high, low + 1e-6), count, retstep=True)
        table = (1 - abs(sums.clip(values[0], values[-1])[..., None] - values) / step).clip(0)
        parents = [*(node.name for node in nodes[-1:]), *(domain.variables[v] for v in scope)]
        name = fresh_name(f"{target} score {number}", domain.names)
        nodes.append(Node(name, TableCPD(table), parents=parents, states=range(count)))
        rounding += step**2 / 6
    return Sum(nodes, values, rounding)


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
