"""Fitting the features of each class so that their posterior agrees with a regression, and they with the data.

The loss is the mean divergence of the posterior from the regression's probabilities, plus a small multiple of the
features' negative log-likelihood. Most often h alone can serve both. Where the classes are divided too sharply for
that, the log odds give way too, by mixing those of the classes.
"""

from dataclasses import replace

import numpy as np
import scipy.optimize
from scipy.special import log_softmax, softmax

from jbn._arrays import Host
from jbn._from_table.forest import Forest
from jbn._from_table.normals import Normals
from jbn._from_table.tilting import Additive, ClassConditionals

_LIKELIHOOD_WEIGHT = 0.01
_SCALING_STEPS, _SEARCH_STEPS = 10, 200
_TOLERANCE = 2e-3


def fit_class_conditionals(
    log_odds: Additive, scores: Host, intercepts: Host, shares: Host, forest: Forest, normals: Normals
) -> ClassConditionals:
    """`scores` are the `log_odds` of some rows, `[rows, classes]`, and `shares` the frequencies of the classes.

    Mixed over the classes, the discrete features should be as in `forest`. The `normals` are those of h already.
    """
    start = ClassConditionals(log_odds, forest, normals, np.zeros(len(normals.variances)))
    wanted = [shares @ start.shifts, *(x[0] for x in forest.joints(forest.tilted({}, 1)).values())]
    start, moments = _scaled(start, shares), np.concatenate([x.ravel() for x in wanted])
    goal, directions = softmax(scores + intercepts, 1), _principal_directions(scores)
    basis, coordinates = log_odds.combined(directions.T), scores @ directions
    class_means = goal.T @ coordinates / (goal.sum(0)[:, None] + 1e-300)
    # What all classes have in common is a part of h.
    centering = (np.eye(len(shares)) - shares) / np.sqrt(shares)
    curvatures = np.concatenate([normals.variances, moments[len(wanted[0]) :] + 1e-4, np.ones(class_means.size)])
    scales, ends = curvatures**-0.5, np.cumsum([x.size for x in wanted])

    def moved(step: Host) -> tuple[ClassConditionals, Host]:
        pulls, *moves, mixing = np.split(step * scales, ends)
        mixing, tables = centering @ mixing.reshape(class_means.shape), start.forest.log_tables.items()
        logs = {v: x + move.reshape(x.shape) for (v, x), move in zip(tables, moves, strict=True)}
        mixed = log_odds.combined(np.eye(len(shares)) + mixing @ directions.T)
        return ClassConditionals(mixed, replace(forest, log_tables=logs), normals, pulls), mixing

    def loss(step: Host) -> tuple[float, Host]:
        """In units of the log-likelihood, up to a constant."""
        model, mixing = moved(step)
        log_posterior = log_softmax(scores + coordinates @ mixing.T + np.log(shares) - model.log_totals, 1)
        errors = (np.exp(log_posterior) - goal) / len(goal) / _LIKELIHOOD_WEIGHT
        value = shares @ (model.log_totals - (mixing * class_means).sum(1)) - (step * scales)[: ends[-1]] @ moments
        weights = shares - errors.sum(0)  # the derivative in `log_totals`
        statistics = np.hstack([model.shifts, *(x.reshape(len(shares), -1) for x in model.pairs.values())])
        in_mixing = errors.T @ coordinates + weights[:, None] * model.means_of(basis) - shares[:, None] * class_means
        gradient = np.append(weights @ statistics - moments, centering.T @ in_mixing)
        return value - (goal * log_posterior).sum() / len(goal) / _LIKELIHOOD_WEIGHT, gradient * scales

    options = {"maxiter": _SEARCH_STEPS, "gtol": _TOLERANCE, "ftol": 0, "maxcor": 20}
    return moved(scipy.optimize.minimize(loss, np.zeros(len(scales)), jac=True, method="L-BFGS-B", options=options).x)[
        0
    ]


def _scaled(model: ClassConditionals, shares: Host) -> ClassConditionals:
    """A start, by iterative scaling: the mixture of the classes gets nearly the tables that the forest has now."""
    wanted = model.forest.log_tables
    for _ in range(_SCALING_STEPS):
        mixed = {v: np.tensordot(shares, x, 1) + 1e-300 for v, x in model.pairs.items()}
        steps = {v: wanted[v] - np.log(x / x.sum(-1, keepdims=True)) for v, x in mixed.items()}
        logs = {v: x + steps[v].clip(-4, 4) for v, x in model.forest.log_tables.items()}
        model = replace(model, forest=replace(model.forest, log_tables=logs))
    return model


def _principal_directions(scores: Host) -> Host:
    """`[classes, directions]`, along which the scores are uncorrelated and have unit variance."""
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(scores, rowvar=False, ddof=0)))
    is_kept = variances > 1e-3
    return np.asarray(axes[:, is_kept] / np.sqrt(variances[is_kept]))
