"""Tests of conditional independence on partial correlations."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr

from jbn._arrays import Host
from jbn.structure._table import CaseTable
from jbn.structure._tests.contingency import chi_square_tail

_RANK = 1e-10
"""A variance below this share of the original is what rounding leaves of a function of the given variables."""


class LinearTests:
    """Tests on the correlations. A discrete variable stands as an indicator for each state but one."""

    def __init__(self, table: CaseTable) -> None:
        pairs = zip(table.columns, table.sizes, strict=True)
        blocks = [
            column == np.arange(size - 1)[:, None] if size else column[None] - column[0] for column, size in pairs
        ]
        self._owners, self._rows = np.repeat(np.arange(len(blocks)), [*map(len, blocks)]), table.weights.sum()
        squares = np.atleast_2d(np.cov(np.concatenate(blocks), aweights=table.weights, ddof=0))
        spreads = np.sqrt(np.where(np.diag(squares) > 0, np.diag(squares), 1))
        self._correlations = squares / spreads / spreads[:, None]

    def fisher_z(self, x: int, given: Sequence[int], others: Host) -> Host:
        left, rank = self._partial(np.append(x, others), np.array(given, int))
        variances = np.diag(left)
        usable = (variances[1:] > _RANK) & (variances[0] > _RANK)
        correlations = left[0, 1:] / np.sqrt(np.where(usable, variances[0] * variances[1:], np.inf))
        z = np.arctanh(np.minimum(abs(correlations), 1 - 1e-16)) * np.sqrt(max(self._rows - rank - 3, 0))
        return np.asarray(2 * ndtr(-z))

    def wilks(self, x: int, given: Sequence[int], others: Host) -> Host:
        return self.wilks_of_sets([x], given, others[:, None])

    def wilks_of_sets(self, x: Sequence[int], given: Sequence[int], others: Host) -> Host:
        """Bartlett's test that all the partial canonical correlations are zero. Each row of `others` is a set."""
        columns, found = np.flatnonzero(np.isin(self._owners, [*x, *others.ravel()])), []
        left, rank = self._partial(columns, np.flatnonzero(np.isin(self._owners, given)))
        owners = self._owners[columns, None]
        own = _whitener(left, (owners == x).any(1))
        for y in others:
            correlations = own @ left @ _whitener(left, (owners == y).any(1)).T
            squares = np.minimum(np.linalg.svd(correlations, compute_uv=False) ** 2, 1 - 1e-16)
            rows = self._rows - rank - (sum(correlations.shape) + 3) / 2
            found.append((-max(rows, 0) * np.log1p(-squares).sum(), correlations.size))
        return chi_square_tail(*np.transpose(found))

    def _partial(self, columns: Host, given: Host) -> tuple[Host, int]:
        """The covariances that the given columns leave, and the rank of those."""
        explained = _whitener(self._correlations[np.ix_(given, given)], np.ones(len(given), bool))
        explained = explained @ self._correlations[np.ix_(given, columns)]
        return self._correlations[np.ix_(columns, columns)] - explained.T @ explained, len(explained)


def _whitener(covariances: Host, chosen: Host) -> Host:
    """Rows that turn the chosen columns into independent ones of unit variance, as many as their rank."""
    values, vectors = np.linalg.eigh(covariances[np.ix_(chosen, chosen)])
    rows = np.zeros(((values > _RANK).sum(), len(chosen)))
    rows[:, chosen] = (vectors[:, values > _RANK] / np.sqrt(values[values > _RANK])).T
    return rows
