"""Finding columns that are relabelled copies or linear functions of others.

Given its copy, a variable is independent of everything. So independence tests remove all its edges, and a score cannot
choose between the two. Of the columns in such a relation, the last in alphabetical order is called the duplicate.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from scipy.linalg import solve_triangular

from jbn._arrays import Host
from jbn.structure._table import CaseTable

Duplicates = dict[int, tuple[int, ...]]
"""For each duplicate, the columns that determine it. None of those is a duplicate."""

_UNEXPLAINED = 2e-5
"""The 1 - R^2 below which a column is a linear function of others. It allows for rounding to three digits."""
_LEAST_COEFFICIENT = 1e-3
_MIN_ROWS = 10
"""A relation may be due to chance, unless at least this many rows could have contradicted it."""
_SAMPLED_ROWS = 512


def duplicates_in(table: CaseTable) -> Duplicates:
    """Find the duplicates in the complete rows, and keep those that hold in every row that observes them."""
    duplicates = _among(table, range(len(table.names)))
    return {v: sources for v, sources in duplicates.items() if not table.has_gaps or _among(table, (*sources, v))}


def _among(table: CaseTable, variables: Sequence[int]) -> Duplicates:
    """The duplicates in the rows that observe all these variables, which are numbered in their order."""
    if not (usable := table.rows_with(variables) & (table.weights > 0)).any():
        return {}
    table = table if usable.all() and len(variables) == len(table.names) else table.part(variables, usable)
    duplicates = _relabelled_copies(table)
    continuous = [v for v in np.flatnonzero((table.sizes == 0) & ~table.constant).tolist() if v not in duplicates]
    if len(continuous) > 1 and len(table.weights) >= _MIN_ROWS:
        values = np.array([table.columns[v] - table.columns[v][0] for v in continuous])
        linear = _linear_functions(np.corrcoef(values / abs(values).max(1, keepdims=True)), len(table.weights))
        duplicates |= {continuous[v]: tuple(continuous[u] for u in sources) for v, sources in linear.items()}
    return dict(sorted(duplicates.items()))


def _relabelled_copies(table: CaseTable) -> Duplicates:
    """The columns that partition the rows exactly as some discrete column does."""

    def same_partition(variables: Iterable[int], step: int) -> list[list[int]]:
        groups = defaultdict(list)
        for v in variables:
            _, first, places = np.unique(table.columns[v][::step], return_index=True, return_inverse=True)
            groups[first[places].tobytes()].append(v)
        return [group for group in groups.values() if len(group) > 1 and table.sizes[group].any()]

    duplicates: Duplicates = {}
    # A sample of the rows tells nearly all columns apart.
    for candidates in same_partition(np.flatnonzero(~table.constant).tolist(), len(table.weights) // _SAMPLED_ROWS + 1):
        for group in same_partition(candidates, 1):
            original = next(v for v in group if table.sizes[v])
            counts = np.bincount(table.columns[original], table.weights)
            if counts.sum() - max(counts.max(), np.count_nonzero(counts)) >= _MIN_ROWS:
                duplicates |= {v: (original,) for v in group if v != original}
    return duplicates


def _linear_functions(correlations: Host, num_rows: int) -> Duplicates:
    """Find them by a Cholesky factorisation that skips each column which the earlier ones explain."""
    duplicates: Duplicates = {}
    originals, basis, factor = list[int](), list[int](), np.zeros_like(correlations)
    for v, with_others in enumerate(correlations):
        # Pairs come first, since a copy can be detected even with more columns than rows.
        if (copied := np.flatnonzero(1 - with_others[originals] ** 2 < _UNEXPLAINED)).size:
            duplicates[v] = (originals[copied[0]],)
            continue
        if (size := len(basis)) + _MIN_ROWS <= num_rows:
            explained = solve_triangular(factor[:size, :size], with_others[basis], lower=True) if size else np.zeros(0)
            if (unexplained := 1 - explained @ explained) < _UNEXPLAINED:
                coefficients = solve_triangular(factor[:size, :size], explained, lower=True, trans="T")
                duplicates[v] = tuple(itertools.compress(basis, abs(coefficients) > _LEAST_COEFFICIENT))
                continue
            factor[size, : size + 1] = *explained, np.sqrt(unexplained)
            basis.append(v)
        originals.append(v)
    return duplicates
