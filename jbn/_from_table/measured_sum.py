"""The summed effect of the continuous features as a hidden discrete variable, from which a chain of sums can start.

A label with continuous parents has no exact posterior under gaps. So the sum is their parent instead: its states are
points of a grid with normal weights, and given one, the features are normal with just what that leaves of their spread.
"""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from jbn._arrays import Host
from jbn._cpd import Table as TableCPD
from jbn._from_table.components import joint_moments
from jbn._from_table.design import Features
from jbn._from_table.moments import in_sequence
from jbn._from_table.normals import Family
from jbn._from_table.sums import Sum
from jbn._model import Node
from jbn._prediction import hidden_name

_POINTS = np.linspace(-4, 4, 25)
"""In standard deviations."""
_BLUR = 0.2
"""The sum's standard deviation around a point. At 0.6 of their spacing, the points blend into a smooth density."""


def measured_sum(features: Features, slopes: Host, target: str) -> tuple[Sum, list[Node]]:
    """The hidden variable, and the nodes of the continuous features. With none of those, the sum is a plain zero."""
    table = features.table
    if not len(slopes):
        return Sum.zero(len(table)), []
    mean, covariance, _ = joint_moments(table, [])
    spread, name = np.sqrt(slopes @ covariance @ slopes) + 1e-300, hidden_name(target, 1, table.domain.names)
    chances = softmax(-(_POINTS**2) / (2 * (share := 1 - _BLUR**2)))
    across = share * covariance @ slopes / spread
    coefficients, variances = in_sequence(np.block([[np.full((1, 1), share), across], [across[:, None], covariance]]))
    nodes = []
    for child, (effect, *weights) in enumerate(coefficients[1:]):
        family = Family(table, child, np.array(weights), [], mean[child] - weights @ mean + effect * _POINTS)
        node = family.node(max(variances[1 + child], table.least_variances[child]))
        nodes.append(replace(node, parents=[name, *node.parents]))
    hidden = Node(name, TableCPD(chances), states=range(len(_POINTS)))
    # Given the features, the point's mean is `share` times the sum.
    return Sum([hidden], slopes @ mean + spread * _POINTS / share, chances, features.values @ slopes), nodes
