"""The mean and covariance of columns with gaps, by EM for a multivariate normal."""

from typing import NamedTuple

import numpy as np

from jbn._arrays import Host

_MAX_STEPS = 60
_TOLERANCE = 2e-4
_CHUNK_ENTRIES = 2**22


class Moments(NamedTuple):
    mean: Host
    covariance: Host
    completed: Host
    """The rows, with each gap filled by its conditional mean."""


def moments_of(rows: Host, ridge: Host) -> Moments:
    """`rows` has NaN for gaps, and columns of about unit scale. `ridge` is added to the covariance's diagonal."""
    gaps = np.isnan(rows)
    mean = np.nansum(rows, 0) / np.maximum((~gaps).sum(0), 1)
    completed = np.where(gaps, mean, rows)
    chunks, is_whole = _chunks(gaps), ~gaps.any(1)
    whole_scatter, covariance = completed[is_whole].T @ completed[is_whole], np.zeros((len(mean),) * 2)
    uncertainty = np.diag(gaps.sum(0) * completed.var(0) / np.maximum(1 - gaps.mean(0), 1 / len(rows)))
    for _ in range(_MAX_STEPS):
        mean, partial, previous = completed.mean(0), completed[~is_whole], covariance
        covariance = (whole_scatter + partial.T @ partial + uncertainty) / len(rows) - np.outer(mean, mean)
        covariance += np.diag(ridge)
        if not chunks or abs(covariance - previous).max() < _TOLERANCE:
            break
        precision, uncertainty = np.linalg.inv(covariance), np.zeros_like(covariance)
        for chosen, patterns, of_row in chunks:
            block = patterns[:, :, None], patterns[:, None, :]
            conditional, columns = np.linalg.inv(precision[block]), patterns[of_row]
            pulls = np.take_along_axis(np.where(gaps[chosen], 0, rows[chosen] - mean) @ precision, columns, 1)
            completed[chosen[:, None], columns] = mean[columns] - (conditional[of_row] @ pulls[..., None])[..., 0]
            np.add.at(uncertainty, block, conditional * np.bincount(of_row)[:, None, None])
    return Moments(mean, covariance, completed)


def _chunks(gaps: Host) -> list[tuple[Host, Host, Host]]:
    """Rows with equally many gaps: their numbers, the columns of each pattern of gaps, and each row's pattern."""
    chunks, counts = [], gaps.sum(1)
    for count in np.unique(counts[counts > 0]):
        rows = np.flatnonzero(counts == count)
        for chosen in np.array_split(rows, len(rows) * count**2 // _CHUNK_ENTRIES + 1):
            if len(chosen):
                patterns, of_row = np.unique(
                    np.nonzero(gaps[chosen])[1].reshape(-1, count), axis=0, return_inverse=True
                )
                chunks.append((chosen, patterns, of_row.ravel()))
    return chunks


def regressed(covariance: Host, inputs: Host | slice, outputs: Host | slice) -> tuple[Host, Host]:
    """The coefficients `[inputs, outputs]` of a linear regression, and the covariance of its residuals."""
    across = covariance[inputs][:, outputs]
    coefficients = np.linalg.solve(covariance[inputs][:, inputs], across)
    return coefficients, covariance[outputs][:, outputs] - across.T @ coefficients


def in_sequence(covariance: Host) -> tuple[Host, Host]:
    """Each variable's regression on all the earlier ones: the coefficients `[child, parent]`, and the variances."""
    root = np.linalg.cholesky(covariance)
    return np.tril(-root.diagonal()[:, None] * np.linalg.inv(root), -1), root.diagonal() ** 2
