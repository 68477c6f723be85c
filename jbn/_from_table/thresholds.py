"""A network in which the class is a child of its discrete features: directly, or through the sum of their effects.

It serves where independent features divide the classes sharply. Given the class, those depend on each other in a way
that no tree can hold.
"""

import math
from collections.abc import Mapping

import numpy as np
from scipy.special import softmax

from jbn._arrays import Host
from jbn._cpd import Table as TableCPD
from jbn._exact import plan
from jbn._from_table.design import Features, Scope
from jbn._from_table.forest import Forest
from jbn._from_table.sums import spread, sum_of
from jbn._model import Node, network

_ENTRIES, _OPERATIONS = 2**14, 2**24


def threshold_nodes(
    features: Features, forest: Forest, target: int, effects: Mapping[Scope, Host], scores: Host, intercepts: Host
) -> list[Node] | None:
    """`scores + intercepts` are the log odds of some rows. A chain has only their first principal component.

    None if inference would be slow.
    """
    domain, variables = features.table.domain, tuple(sorted(forest.parents))
    name, states = domain.variables[target], domain.states[target]
    if len(states) * math.prod(domain.sizes[v] for v in variables) <= _ENTRIES:
        table = softmax(sum((spread(x, scope, variables) for scope, x in effects.items()), intercepts), -1)
        parents = [domain.variables[v] for v in variables]
        return [*forest.nodes(), Node(name, TableCPD(table.clip(1e-30)), parents=parents, states=states)]

    center = scores.mean(0)
    deviations = scores - center
    direction = np.linalg.svd(deviations - deviations.mean(1, keepdims=True), full_matrices=False)[2][0]

    # The standard deviation of a logistic distribution, at the sharpest boundary between two classes.
    noise = 1.8 / np.diff(np.sort(direction)).max()
    total = sum_of(features, forest, {scope: x @ direction for scope, x in effects.items()}, noise, name)
    logits = np.outer(total.values - center @ direction, direction) + center + intercepts
    last = Node(name, TableCPD(softmax(logits, 1).clip(1e-30)), parents=[total.nodes[-1].name], states=states)
    nodes = [*forest.nodes(), *total.nodes, last]
    return nodes if plan(network(nodes)).operations <= _OPERATIONS else None
