"""Tests of conditional independence that are based on partial correlations."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr

from jbn._arrays import Host
from jbn.structure._independence_tests.contingency import chi_square_tail
from jbn.structure._table import CaseTable

_RANK_TOLERANCE = 1e-10
"""A residual variance below this share of the original is rounding error, and counts as zero."""


class LinearTests:
    """A discrete variable is dummy-coded, with an indicator for each state but the last."""

    def __init__(self, table: CaseTable) -> None:
        pairs = zip(table.columns, table.sizes, strict=True)
        blocks = [x == np.arange(size - 1)[:, None] if size else x[None] - x[0] for x, size in pairs]
        self._owners, self._rows = np.repeat(np.arange(len(blocks)), [*map(len, blocks)]), table.weights.sum()
        covariances = np.atleast_2d(np.cov(np.concatenate(blocks), aweights=table.weights, ddof=0))
        deviations = np.sqrt(np.where(np.diag(covariances) > 0, np.diag(covariances), 1))
        self._correlations = covariances / deviations / deviations[:, None]

    def fisher_z(self, x: int, given: Sequence[int], others: Host) -> Host:
        partial, rank = self._partial(np.append(x, others), np.array(given, int))
        variances = np.diag(partial)
        usable = (variances[1:] > _RANK_TOLERANCE) & (variances[0] > _RANK_TOLERANCE)
        correlations = partial[0, 1:] / np.sqrt(np.where(usable, variances[0] * variances[1:], np.inf))
        z = np.arctanh(np.minimum(abs(correlations), 1 - 1e-16)) * np.sqrt(max(self._rows - rank - 3, 0))
        return np.asarray(2 * ndtr(-z))

    def wilks(self, x: int, given: Sequence[int], others: Host) -> Host:
        return self.wilks_of_sets([x], given, others[:, None])

    def wilks_of_sets(self, x: Sequence[int], given: Sequence[int], others: Host) -> Host:
        """Bartlett's test that all the partial canonical correlations are zero. Each row of `others` is a set."""
        columns, statistics = np.flatnonzero(np.isin(self._owners, [*x, *others.ravel()])), []
        partial, rank = self._partial(columns, np.flatnonzero(np.isin(self._owners, given)))
        owners = self._owners[columns, None]
        own = _whitener(partial, (owners == x).any(1))
        for y in others:
            correlations = own @ partial @ _whitener(partial, (owners == y).any(1)).T
            squares = np.minimum(np.linalg.svd(correlations, compute_uv=False) ** 2, 1 - 1e-16)
            rows = self._rows - rank - (sum(correlations.shape) + 3) / 2
            statistics.append((-max(rows, 0) * np.log1p(-squares).sum(), correlations.size))
        return chi_square_tail(*np.transpose(statistics))

    def _partial(self, columns: Host, given: Host) -> tuple[Host, int]:
        """The partial covariance matrix of `columns` given the columns `given`, and the rank of the latter."""
        explained = _whitener(self._correlations[np.ix_(given, given)], np.ones(len(given), bool))
        explained = explained @ self._correlations[np.ix_(given, columns)]
        return self._correlations[np.ix_(columns, columns)] - explained.T @ explained, len(explained)


def _whitener(covariances: Host, chosen: Host) -> Host:
    """The matrix `[rank, columns]` that maps the chosen columns to uncorrelated variables of unit variance."""
    values, vectors = np.linalg.eigh(covariances[np.ix_(chosen, chosen)])
    rows = np.zeros(((values > _RANK_TOLERANCE).sum(), len(chosen)))
    rows[:, chosen] = (vectors[:, values > _RANK_TOLERANCE] / np.sqrt(values[values > _RANK_TOLERANCE])).T
    return rows
