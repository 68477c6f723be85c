"""The mean and the variance of the G statistic over all permutations of one variable within each stratum.

On a sparse table these are far from the k and 2k of a chi-square variable with k degrees of freedom. G is the sum over
cells of 2 (n log(n / e) - n + e), for observed counts n and expected counts e. Given the margins, each n is
hypergeometric, which gives the mean.

For the variance, each cell's term is expanded in the orthonormal (Hahn) polynomials of its distribution. Terms of
different degrees are uncorrelated. The correlation between the terms of degree d in two cells is a factor for their
rows times a factor for their columns. The row factor is 1 for the same row, and otherwise (-1)^d u u', where u^2 =
(r)_d / (N - r)_d in falling factorials, for a row total r and a stratum total N. The small remainder beyond the degree
`_DEGREES` is treated as uncorrelated between cells.
"""

import numpy as np
from scipy.special import gammaln

from jbn._arrays import Host

_DENSE = 10
"""A stratum whose expected counts all reach this needs only Williams' correction."""
_DEGREES = 2
_POINTS = 24
"""The number of counts at which a cell's distribution is evaluated. A wide one is smooth, so counts may be skipped."""
_SPREAD_PER_STEP = 2.2
_CELLS_AT_ONCE = 2**10
_LOG_FACTORIALS = gammaln(np.arange(2**15) + 1.0)
_CACHE_SIZE = 2**18
_HASH_MULTIPLIERS = np.array([[2_654_435_761], [40_503_001], [97_531]])


class CellExpansions:
    """`_expansions` behind a hash table, since the small strata of a search often have the same margins."""

    def __init__(self) -> None:
        self._margins, self._known = np.zeros((_CACHE_SIZE, 3)), np.zeros((_CACHE_SIZE, 2 + _DEGREES))

    def __call__(self, row: Host, column: Host, total: Host) -> Host:
        margins = np.array([np.minimum(row, column), np.maximum(row, column), total])
        slots = (margins.astype(np.int64) * _HASH_MULTIPLIERS).sum(0) % _CACHE_SIZE
        expansions = self._known.take(slots, 0)
        new = np.flatnonzero((margins != self._margins.take(slots, 0).T).any(0))
        # Cells of like width go together, so that the narrow ones are evaluated at fewer points.
        new = new[np.argsort(margins[0, new])]
        for start in range(0, len(new), _CELLS_AT_ONCE):
            cells = new[start : start + _CELLS_AT_ONCE]
            expansions[cells] = _expansions(*margins[:, cells]).T
        self._margins[slots[new]], self._known[slots[new]] = margins.T[new], expansions[new]
        return np.ascontiguousarray(expansions.T)


def g_moments(rows: Host, columns: Host, owners: Host, expansions: CellExpansions) -> tuple[Host, Host]:
    """The mean and the variance of G for the test of one variable against each of several others.

    `rows[strata, states]` are the integer counts of the one variable, and `columns[strata, columns]` are those of the
    others, side by side. `owners[columns]` says which of the others each column belongs to.
    """
    rows, columns, count = rows.astype(float), columns.astype(float), int(owners.max()) + 1
    totals = rows.sum(1)
    tables = np.arange(len(rows))[:, None] * count + owners

    def by_table(terms: Host) -> Host:
        return np.bincount(tables.ravel(), terms.ravel(), len(rows) * count).reshape(-1, count)

    row_inverses, column_inverses = (np.divide(1, x, out=np.zeros_like(x), where=x > 0) for x in (rows, columns))
    degrees = np.maximum((rows > 0).sum(1, keepdims=True) - 1, 0) * (by_table(columns > 0) - 1)
    least_expected = columns / np.maximum(totals * row_inverses.max(1), 1)[:, None]
    sparse = (degrees > 0) & (by_table((columns > 0) & (least_expected < _DENSE)) > 0)
    dense = (degrees > 0) & ~sparse
    excess = (totals * row_inverses.sum(1) - 1)[:, None] * (totals[:, None] * by_table(column_inverses) - 1)
    means = dense * (degrees + excess / (6 * np.maximum(totals, 1))[:, None])
    mean, variance = means.sum(0), (2 * means**2 / np.maximum(degrees, 1)).sum(0)
    if not sparse.any():
        return mean, variance

    stratum, column = np.nonzero(sparse[:, owners] & (columns > 0))
    line, row = np.nonzero(rows[stratum] > 0)
    stratum, column = stratum[line], column[line]
    table, owner = tables[stratum, column], owners[column]
    margins = rows[stratum, row], columns[stratum, column], totals[stratum]
    cell_means, remainders, *coefficients = expansions(*margins)
    shares = remainders + _correlated_parts(coefficients, *margins, table * rows.shape[1] + row, line, table)
    return mean + np.bincount(owner, cell_means, count), variance + np.bincount(owner, shares, count)


def _expansions(row: Host, column: Host, total: Host) -> Host:
    """`[2 + degrees, cells]`: the mean of each cell's term, the variance of its remainder, and its coefficients."""
    expected, least, most = row * column / total, np.maximum(row + column - total, 0), np.minimum(row, column)
    spread = np.sqrt(expected * (1 - row / total) * (total - column) / (total - 1))
    step = np.ceil(spread / _SPREAD_PER_STEP)
    first = np.maximum(np.minimum(np.rint(expected) - step * (_POINTS // 2), most - step * (_POINTS - 1)), least)
    counts = first + step * np.arange(min(_POINTS, int((most - least).max()) + 1))[:, None]
    possible, counts = counts <= most, np.minimum(counts, most)
    corners = counts, row - counts, column - counts, total - row - column + counts
    tabulated = total.max() < len(_LOG_FACTORIALS)
    logs = np.asarray(sum(_LOG_FACTORIALS.take(n.astype(np.intp)) if tabulated else gammaln(n + 1) for n in corners))
    probabilities = np.exp(logs.min(0) - logs) * possible
    probabilities /= probabilities.sum(0)
    deviations = counts - expected
    terms = 2 * (counts * np.log(np.maximum(counts, 1) / expected) - deviations)

    def average(a: Host, b: Host) -> Host:
        return np.asarray(np.einsum("pc,pc,pc->c", probabilities, a, b))

    mean = (probabilities * terms).sum(0)
    terms -= mean
    coefficients, before, polynomial, norm = [], np.zeros(1), np.ones_like(counts), np.zeros(1)
    for degree in range(1, _DEGREES + 1):  # the three-term recurrence of orthonormal polynomials
        raised = deviations * polynomial
        raised -= average(raised, polynomial) * polynomial + norm * before
        norm = np.where(most - least >= degree, np.sqrt(average(raised, raised)), 0)
        before, polynomial = polynomial, raised / np.where(norm > 0, norm, np.inf)
        coefficients.append(average(terms, polynomial))
    return np.array([mean, average(terms, terms) - sum(x**2 for x in coefficients), *coefficients])


def _correlated_parts(
    coefficients: list[Host], row: Host, column: Host, total: Host, same_row: Host, same_column: Host, same_table: Host
) -> Host:
    """The covariance of each cell's polynomial terms with those of its whole table. `same_*` number the groups."""

    def summed(terms: Host, groups: Host) -> Host:
        return np.asarray(np.bincount(groups, terms)[groups])

    shares, u, w = np.zeros(len(row)), np.ones(len(row)), np.ones(len(row))
    for lower, a in enumerate(coefficients):
        u, w = (
            x * np.sqrt(np.maximum(n - lower, 0) / np.where(total - n > lower, total - n - lower, np.inf))
            for x, n in ((u, row), (w, column))
        )
        sign = 1 if lower % 2 else -1
        along_row, along_column = summed(a * w, same_row) - a * w, summed(a * u, same_column) - a * u
        elsewhere = summed(a * u * w, same_table) - u * along_row - w * along_column - a * u * w
        shares += a * (a + sign * (w * along_row + u * along_column) + u * w * elsewhere)
    return shares
