"""A hidden parent of all discrete features, where they rise and fall together more than a forest lets them.

The items of a questionnaire do. A forest then understates how far the sum of their effects spreads, so a row with gaps
would get too narrow an interval, or the wrong base rate.
"""

import math
from collections.abc import Mapping

import numpy as np

from jbn._arrays import Host
from jbn._from_table.design import Features, Scope
from jbn._from_table.forest import Forest
from jbn._from_table.smoothing import refitted_by_em, smoothed_node
from jbn._from_table.sums import row_sums
from jbn._model import Node
from jbn._prediction import hidden_name

_STATES = 5
_EXCESS = 0.1
"""By what share the sum's variance may exceed that in the forest, beyond two standard errors."""
_MOST_ENTRIES = 2**14
"""Of the forest's tables. Larger ones would make inference slow."""
_FEWEST_ROWS, _SAMPLED_ROWS = 30, 5_000


def feature_nodes(features: Features, forest: Forest, effects: Mapping[Scope, Host], target: str) -> list[Node]:
    """The forest, with a common cause if it needs one. Each of `effects` has an axis for each variable of its scope."""
    table, singles = features.table, {scope[0]: x for scope, x in effects.items() if len(scope) == 1}
    sums = row_sums(features, (((v,), x) for v, x in singles.items()))
    bound = (1 + _EXCESS + 2 * math.sqrt(2 / len(table))) * _variance(forest, singles)
    entries = sum(x.size for x in forest.log_tables.values())
    if len(singles) < 3 or len(table) < _FEWEST_ROWS or sums.var() <= bound or entries > _MOST_ENTRIES:
        return [*forest.nodes()]

    # EM starts from equal parts of the rows, in the order of their sums.
    domain, order = table.domain, np.argsort(sums, kind="stable")[:: -(-len(table) // _SAMPLED_ROWS)]
    parts, name = [*map(table.rows, np.array_split(order, _STATES))], hidden_name(target, None, domain.names)
    counts = {name: np.array([*map(len, parts)], float)}
    nodes = [smoothed_node(name, [], range(_STATES), counts[name])]
    for v, parent in forest.parents.items():
        parents = [] if parent is None else [parent]
        counts[child := domain.variables[v]] = np.stack([part.counts(*parents, v) for part in parts])
        above = [name, *(domain.variables[u] for u in parents)]
        nodes.append(smoothed_node(child, above, domain.states[v], counts[child]))
    return refitted_by_em(nodes, counts, table.rows(order).only(counts))


def _variance(forest: Forest, effects: Mapping[int, Host]) -> float:
    """That of the sum of the effects, as the second derivative of its cumulant generating function."""
    step = 1e-3 / max([1e-30, *map(np.ptp, effects.values())])
    tilts = {v: step * np.array([-1, 0, 1])[:, None, None] * x for v, x in effects.items()}
    return float(np.diff(forest.tilted(tilts, 3).log_totals, 2)[0] / step**2)
