"""A network for a discrete target: a logistic regression, and a model of its features around it."""

import numpy as np

from jbn._arrays import Host
from jbn._from_table.components import joint_moments, label_parents
from jbn._from_table.features import completed_features
from jbn._from_table.forest import Forest, fit_forest
from jbn._from_table.interactions import fit_with_interactions, strengths_of
from jbn._from_table.moments import regressed
from jbn._from_table.normals import Normals, fit_normals
from jbn._from_table.responses import classes_of
from jbn._from_table.searching import forest_edges
from jbn._from_table.table import Table
from jbn._from_table.tilting import LogOdds, fit_joint
from jbn._model import Node

_RIVALRY = 0.002
"""The product of two strengths is about the squared correlation of the features, given the target."""


def classifier_nodes(table: Table, target: int) -> list[Node]:
    forest, odds = _logistic_regression(table, target)
    normals, counts = _normals(table, target, [*forest.parents], odds.slopes), table.counts(target) + 0.5
    return [*fit_joint(odds, forest, normals, counts / counts.sum()).nodes(target)]


def _logistic_regression(table: Table, target: int) -> tuple[Forest, LogOdds]:
    """The regression, and a forest of the discrete features that has an edge for each of its interactions."""
    sizes, columns = table.domain.sizes, range(len(table.domain.continuous))
    variables = [v for v in range(len(sizes)) if v != target]
    edges = forest_edges(table, variables)
    features = completed_features(table, fit_forest(table, variables, edges))
    bins = table.domain.matcher(target).bins
    response = classes_of(table.codes[target], sizes[target], table.levels(target) if bins else None)
    design, estimate = fit_with_interactions(features, variables, columns, response)
    pairs = [term.scope for term in design.terms if term.kind == "pair"]
    # Given the target, strong features explain each other away, even if they are independent.
    strengths = strengths_of(table, design, estimate, response)
    rivals = [(u, v) for u in [*strengths][:1] for v in strengths if u != v and strengths[u] * strengths[v] > _RIVALRY]
    forest = fit_forest(table, variables, [*pairs, *edges, *rivals])

    biases, slopes, tables = estimate.offsets, np.zeros((sizes[target], len(columns))), dict[int, Host]()
    for term, effects in design.effects(estimate.coefficients @ response.contrasts):
        if term.scope:
            v, factor = term.scope[-1], effects.T.reshape(sizes[target], -1, sizes[term.scope[-1]])
            if forest.parents[term.scope[0]] == v:
                v, factor = term.scope[0], factor.swapaxes(1, 2)
            tables[v] = tables.get(v, 0) + factor
        elif term.column is not None:
            slopes[:, term.column] = effects[0]
        else:
            biases = biases + effects[0]
    return forest, LogOdds(biases, slopes, tables)


def _normals(table: Table, target: int, variables: list[int], slopes: Host) -> Normals:
    """The continuous part of h. Tilting shifts its mean by S w_y, for its covariance S and the slopes w_y of a class.

    So given the discrete features, the data's covariance should be S + S C S, where C is that of w_y.
    """
    num_classes, count = slopes.shape
    given = label_parents(table, variables, [target])
    mean, covariance, _ = joint_moments(table, [target, *given])
    classes, labels, values = np.split(np.arange(len(mean)), [num_classes, len(mean) - count])
    (class_effects, class_spread), (effects, total) = (regressed(covariance, labels, x) for x in (classes, values))
    root = np.linalg.cholesky(total)
    eigenvalues, axes = np.linalg.eigh(root.T @ slopes.T @ class_spread @ slopes @ root)
    within = root @ axes * (2 / (1 + np.sqrt(1 + 4 * eigenvalues.clip(0)))) @ (root @ axes).T
    effects = effects - class_effects @ slopes @ within
    across = (of_labels := covariance[labels][:, labels]) @ effects
    untilted = np.block([[of_labels, across], [across.T, effects.T @ across + within]])
    return fit_normals(table, given, np.append(mean[labels], mean[values] - mean[classes] @ slopes @ within), untilted)
