"""The residual sums of squares of many regressions that differ in one term, from the scatter of the shared terms.

In a scatter matrix the inputs come first and the child last. The first axis is over configurations of discrete parents.
"""

from contextlib import suppress

import numpy as np

from jbn._arrays import Host

_WELL_POSED = 1e-4
"""The shortcuts cancel digits. They give NaN where the other terms leave less than this share of a term's variance."""


def whitening(scatter: Host, least: Host) -> tuple[Host, Host]:
    """Return matrices that make the inputs orthonormal, and each input's sum of squares given those before it.

    An input for which that is at most `least` is collinear. Its row is zero, and its sum of squares is infinite.
    """
    with suppress(np.linalg.LinAlgError):
        factor = np.linalg.cholesky(scatter)
        if ((pivots := np.diagonal(factor, 0, 1, 2) ** 2) > least).all():
            return np.linalg.inv(factor), pivots
    count, pivots = scatter.shape[1], np.empty(least.shape)
    rows = np.concatenate([scatter, np.broadcast_to(np.eye(count), scatter.shape)], 2)
    for i in range(count):
        pivots[:, i] = np.where(rows[:, i, i] > least[:, i], rows[:, i, i], np.inf)
        rows[:, i] /= np.sqrt(pivots[:, i, None])
        rows[:, i + 1 :] -= rows[:, i, i + 1 : count, None] * rows[:, None, i]
    return rows[:, :, count:], pivots


def without_each_input(scatter: Host, typical: Host) -> tuple[Host, Host] | None:
    """The residual sum of squares without each input, and the log-determinant of the other inputs' scatter.

    `typical` has each term's sum of squares at its overall variance. The result is None if a term is nearly collinear.
    """
    least = _WELL_POSED * np.maximum(np.diagonal(scatter, 0, 1, 2), _WELL_POSED * typical)
    white, pivots = whitening(scatter, least)
    if np.isinf(pivots).any() or ((white**2).sum(1) * least > 1).any():
        return None
    precisions, weights = (white[:, :-1, :-1] ** 2).sum(1), white[:, -1, :-1] / white[:, -1, -1:]
    return pivots[:, -1:] + weights**2 / precisions, np.log(pivots[:, :-1]).sum(1, keepdims=True) + np.log(precisions)


def from_sums(sums: Host, variances: Host, typical: Host) -> Host:
    """The residual sums of squares from `sums[terms, terms, regressions]` of products of 1, the inputs and the child.

    Only the upper triangle is read, and it is overwritten. `variances` are those of the inputs and the child in the
    rows that were summed, and `typical` their overall ones.
    """
    least = _WELL_POSED * np.maximum(variances, _WELL_POSED * typical)[:, None] * sums[0, 0]
    pivot = np.where(sums[0, 0] > 0, sums[0, 0], np.nan)
    for i in range(len(sums) - 1):
        for j, ratio in enumerate(sums[i, i + 1 :] / pivot, i + 1):
            sums[j, j:] -= ratio * sums[i, j:]
        pivot = np.where(sums[i + 1, i + 1] > least[i], sums[i + 1, i + 1], np.nan)
    return pivot
