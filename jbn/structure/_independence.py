"""Tests of conditional independence, of one variable against several at once."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, TypeAlias

import numpy as np
from scipy.special import chdtrc, ndtr, xlogy

from jbn._arrays import Host
from jbn._errors import ArgumentError, listing
from jbn._graph.names import Names, as_names
from jbn._learning.batches import Weights
from jbn._learning.layout import States
from jbn._model.data import Evidence
from jbn.structure._counting import Counts
from jbn.structure._table import CaseTable, read_table

TestName: TypeAlias = Literal["g2", "chi2", "fisher_z", "wilks"]

Tester: TypeAlias = Callable[[int, Sequence[int], Host], Host]
"""From a variable, those that are given and some others, the p-value for each of the others."""

_RANK = 1e-10
"""A variance below this share of the original is what rounding leaves of a function of the given variables."""


def independence_test(
    data: Evidence,
    x: str,
    y: str,
    given: Names = (),
    *,
    test: TestName | None = None,
    weights: Weights = None,
    states: States | None = None,
) -> float:
    """Return the p-value of the hypothesis that `x` and `y` are independent given some variables.

    `test` is "g2" or "chi2" for discrete variables, "fisher_z" for continuous ones, or "wilks" for any. The default is
    the first that fits. Degrees of freedom count only the states that occur in each configuration of the given ones.

    >>> rows = {"A": [0] * 20 + [1] * 20, "B": [0] * 15 + [1] * 20 + [0] * 5}
    >>> print(f"{independence_test(rows, 'A', 'B', test='chi2'):.5f}")
    0.00157
    """
    if len(set(names := (x, y, *as_names(given)))) < len(names):
        raise ArgumentError(f"A variable is named twice in {listing(names)}.")
    table = read_table(data, names, weights, states).require_complete()
    first, second, *rest = map(table.names.index, table.data.variables)
    return float(tester_of(table, test)(first, rest, np.array([second]))[0])


def tester_of(table: CaseTable, test: object) -> Tester:
    discrete = table.sizes > 0
    if test is None:
        test = "g2" if discrete.all() else "wilks" if discrete.any() else "fisher_z"
    if not isinstance(test, str) or test not in ("g2", "chi2", "fisher_z", "wilks"):
        raise ArgumentError(f"test must be 'g2', 'chi2', 'fisher_z', 'wilks' or a function, not {test!r}.")
    if test != "wilks" and (odd := np.flatnonzero(discrete == (test == "fisher_z"))).size:
        kind = "discrete" if test == "fisher_z" else "continuous"
        raise ArgumentError(f"The test {test!r} takes no {kind} column such as {table.names[odd[0]]!r}. Use 'wilks'.")
    if test in ("g2", "chi2"):
        return partial(_contingency, Counts(table), table.weights, test == "g2")
    return _Linear(table).fisher_z if test == "fisher_z" else _Linear(table).wilks


def _contingency(counts: Counts, weights: Host, by_ratio: bool, x: int, given: Sequence[int], others: Host) -> Host:
    observed, owners = counts.crossed(x, given, others, weights)
    columns, own = observed.sum(1), observed[:, :, owners == 0].sum(2)
    expected = own[:, :, None] * (columns / np.maximum(own.sum(1, keepdims=True), 1e-300))[:, None]
    safe = np.where(expected > 0, expected, 1)
    terms = 2 * xlogy(observed, observed / safe) if by_ratio else (observed - expected) ** 2 / safe
    spare = np.maximum((own > 0).sum(1) - 1, 0)
    degrees = np.bincount(owners, spare @ (columns > 0)) - spare.sum()
    return _tail(np.bincount(owners, terms.sum((0, 1))), degrees)


def _tail(statistics: Host, degrees: Host) -> Host:
    return np.where(degrees > 0, chdtrc(np.maximum(degrees, 1), np.maximum(statistics, 0)), 1.0)


class _Linear:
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
        """Bartlett's test that all the partial canonical correlations are zero."""
        columns, found = np.flatnonzero(np.isin(self._owners, [x, *others])), []
        left, rank = self._partial(columns, np.flatnonzero(np.isin(self._owners, given)))
        own = _whitener(left, self._owners[columns] == x)
        for y in others:
            correlations = own @ left @ _whitener(left, self._owners[columns] == y).T
            squares = np.minimum(np.linalg.svd(correlations, compute_uv=False) ** 2, 1 - 1e-16)
            rows = self._rows - rank - (sum(correlations.shape) + 3) / 2
            found.append((-max(rows, 0) * np.log1p(-squares).sum(), correlations.size))
        return _tail(*np.transpose(found))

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
