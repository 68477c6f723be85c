"""Columns that repeat what others say.

Given its copy, a variable is independent of everything. So tests remove all its edges, and a score cannot choose
between the two. Of the columns in such a relation, the last in alphabetical order is called the duplicate.
"""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from scipy.linalg import solve_triangular

from jbn._arrays import Host
from jbn._gaussian import observed_cells
from jbn.structure._table import CaseTable

Duplicates = dict[int, tuple[int, ...]]
"""For each duplicate, the columns that determine it. None of those is a duplicate."""

_UNEXPLAINED = 2e-5
"""The share of its variance that a linear copy may have of its own, such as rounding to three digits leaves."""
_LEAST_COEFFICIENT = 1e-3
_EVIDENCE = 10
"""With fewer rows than this that could have contradicted it, a relation may be chance."""
_SAMPLED_ROWS = 512


def duplicates_in(table: CaseTable) -> Duplicates:
    """Judged by the complete rows."""
    if not (usable := observed_cells(table.data).all(1) & (table.weights > 0)).any():
        return {}
    table = table if usable.all() else table.rows(usable)
    found = _relabelled(table)
    continuous = [v for v in np.flatnonzero((table.sizes == 0) & ~table.constant).tolist() if v not in found]
    if len(continuous) > 1 and len(table.weights) >= _EVIDENCE:
        values = np.array([table.columns[v] - table.columns[v][0] for v in continuous])
        linear = _linear(np.corrcoef(values / abs(values).max(1, keepdims=True)), len(table.weights))
        found |= {continuous[v]: tuple(continuous[u] for u in sources) for v, sources in linear.items()}
    return dict(sorted(found.items()))


def _relabelled(table: CaseTable) -> Duplicates:
    """Columns that divide the rows just as some discrete one does."""

    def alike(variables: Iterable[int], step: int) -> list[list[int]]:
        groups = defaultdict(list)
        for v in variables:
            _, first, places = np.unique(table.columns[v][::step], return_index=True, return_inverse=True)
            groups[first[places].tobytes()].append(v)
        return [group for group in groups.values() if len(group) > 1 and table.sizes[group].any()]

    found: Duplicates = {}
    # A sample of the rows tells nearly all columns apart.
    for candidates in alike(np.flatnonzero(~table.constant).tolist(), len(table.weights) // _SAMPLED_ROWS + 1):
        for group in alike(candidates, 1):
            original = next(v for v in group if table.sizes[v])
            counts = np.bincount(table.columns[original], table.weights)
            if counts.sum() - max(counts.max(), np.count_nonzero(counts)) >= _EVIDENCE:
                found |= {v: (original,) for v in group if v != original}
    return found


def _linear(correlations: Host, num_rows: int) -> Duplicates:
    """By a Cholesky factorisation that passes over each column which the earlier ones explain."""
    found: Duplicates = {}
    originals, basis, factor = list[int](), list[int](), np.zeros_like(correlations)
    for v, with_others in enumerate(correlations):
        # Pairs come first, since they show even where there are more columns than rows.
        if (copied := np.flatnonzero(1 - with_others[originals] ** 2 < _UNEXPLAINED)).size:
            found[v] = (originals[copied[0]],)
            continue
        if (size := len(basis)) + _EVIDENCE <= num_rows:
            explained = solve_triangular(factor[:size, :size], with_others[basis], lower=True) if size else np.zeros(0)
            if (left := 1 - explained @ explained) < _UNEXPLAINED:
                coefficients = solve_triangular(factor[:size, :size], explained, lower=True, trans="T")
                found[v] = tuple(u for u, x in zip(basis, coefficients, strict=True) if abs(x) > _LEAST_COEFFICIENT)
                continue
            factor[size, : size + 1] = *explained, np.sqrt(left)
            basis.append(v)
        originals.append(v)
    return found
