"""A logistic regression of the outcome on the treatment and the adjusted variables, with main effects only."""

from collections.abc import Sequence

import numpy as np

from jbn._arrays import Host

_RIDGE = 1e-6
"""The ridge penalty, against the mean log-likelihood. It keeps the coefficients finite under separation."""


def identifies_treatments(counts: Host, sizes: Sequence[int]) -> bool:
    """Whether the treatment's coefficients are identifiable beside those of adjusted variables of these `sizes`."""
    treatments = counts.shape[1]
    design = _design(np.flatnonzero(counts.sum(-1)), (*sizes, treatments))
    gram = design.T @ design
    gained = np.linalg.matrix_rank(gram) - np.linalg.matrix_rank(gram[:-treatments, :-treatments])
    return bool(gained == treatments - 1)


def logistic_responses(counts: Host, sizes: Sequence[int]) -> Host:
    """The fitted P(outcome | stratum, treatment), in the shape of `counts`. It is 0 in a stratum that has no row."""
    from scipy import optimize, special

    (_, treatments, outcomes), axes = counts.shape, (*sizes, counts.shape[1])
    cells = np.flatnonzero(np.repeat(counts.any((1, 2)), treatments))
    design, shares = _design(cells, axes), counts.reshape(-1, outcomes)[cells] / counts.sum()

    def log_probs(flat: Host) -> Host:
        logs: Host = special.log_softmax(design @ flat.reshape(-1, outcomes), axis=1)
        return logs

    def loss(flat: Host) -> tuple[float, Host]:
        logs = log_probs(flat)
        slope = design.T @ (np.exp(logs) * shares.sum(1, keepdims=True) - shares)
        return _RIDGE / 2 * flat @ flat - (shares * logs).sum(), slope.ravel() + _RIDGE * flat

    start, limits = np.zeros(design.shape[1] * outcomes), {"ftol": 0, "gtol": 1e-9}
    best = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=limits).x
    responses = np.zeros(counts.shape)
    responses.reshape(-1, outcomes)[cells] = np.exp(log_probs(best))
    return responses


def _design(cells: Host, axes: Sequence[int]) -> Host:
    """The design matrix for some cells of a table: a column of ones, and an indicator for each state of each axis."""
    codes = np.unravel_index(cells, axes)
    indicators = (column[:, None] == np.arange(size) for column, size in zip(codes, axes, strict=True))
    return np.column_stack([np.ones(len(cells)), *indicators])
