"""A network for a continuous target: a linear regression on its features, which have a network of their own."""

import numpy as np

from jbn._from_table.components import informative_labels, joint_moments, most_components
from jbn._from_table.features import completed_features
from jbn._from_table.forest import fit_forest
from jbn._from_table.interactions import fit_with_interactions
from jbn._from_table.normals import Family, fit_normals
from jbn._from_table.responses import Numbers
from jbn._from_table.searching import forest_edges
from jbn._from_table.table import Table
from jbn._model import Node

_LEAST_WHOLE_ROWS = 30


def regressor_nodes(table: Table, target: int) -> list[Node]:
    """`target` is a column among the continuous variables."""
    domain, values = table.domain, table.standardized[:, target]
    others = table.only(name for name in domain.names if name != domain.continuous[target])
    variables, columns = range(len(domain.variables)), range(len(domain.continuous) - 1)
    forest = fit_forest(others, variables, forest_edges(others, variables))
    features = completed_features(others, forest)
    given = informative_labels(others, values[:, None], variables, most_components(len(columns) + 1), features.values)
    design, estimate = fit_with_interactions(features, given, columns, Numbers(values))

    weights, shifts = np.zeros(len(columns)), np.zeros([domain.sizes[v] for v in given])
    for term, effects in design.effects(estimate.coefficients):
        if term.column is None:
            shifts += effects.reshape([domain.sizes[v] if v in term.scope else 1 for v in given])
        else:
            weights[term.column] = effects.item()
    family = Family(table, target, np.insert(weights, target, 0), given, shifts)
    # In a row with gaps, the residual also holds the error of filling them, which inference adds by itself.
    if np.isfinite(residuals := family.residuals()).sum() < _LEAST_WHOLE_ROWS:
        residuals = values - design.predictors(estimate.coefficients)[:, 0]
    # Residuals are smaller than errors by the coefficients' freedom, and a new row's error holds their error too.
    inflation = (len(table) + estimate.freedom) / max(len(table) - estimate.freedom, 1)
    variance = max(np.nanmean(residuals**2) * inflation, table.least_variances[target])
    normals = fit_normals(others, given, *joint_moments(others, given)[:2])
    return [*forest.nodes(), *normals.nodes(scales_may_differ=True), family.node(variance * family.variance_ratios())]
