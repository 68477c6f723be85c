"""Scores of discrete variables in a mixed table.

With a continuous parent, a variable has a multinomial logistic regression for each configuration of its discrete
parents. That is the `Softmax` which `jbn.fit` gives it. Otherwise it has a table.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from jbn._arrays import Host
from jbn.structure._scores.discrete import MAX_CELLS, Criterion, DiscreteScores
from jbn.structure._scores.nested import NestedScores, configurations_of
from jbn.structure._scores.softmax_regression import Rows, maximized
from jbn.structure._table import CaseTable

_BATCH_ENTRIES = 2**16
"""Families are fitted together until they have this many counts. A larger batch would leave the cache."""


class _Family(NamedTuple):
    parents: Sequence[int]
    rows: Host
    """The positions of the rows that it is fitted to."""


class _Start(NamedTuple):
    """The fit of a family, from which those with one more parent start."""

    parents: Sequence[int]
    cells: Host
    """For each row of the table, its regression."""
    coefficients: Host


class LogisticScores:
    def __init__(self, table: CaseTable, discrete: DiscreteScores, nested: NestedScores, criterion: Criterion) -> None:
        self._table, self._discrete, self._nested, self._criterion = table, discrete, nested, criterion
        self._codes = cache(self._coded)

    def family(self, child: int, parents: Sequence[int]) -> float:
        if self._table.sizes[list(parents)].all():
            return self._discrete.family(child, parents)
        return float(self._scores(child, [self._on_observed_rows(child, parents)])[0])

    def additions(self, child: int, parents: Sequence[int], candidates: Host) -> Host:
        """The score with each candidate as one more parent."""
        scores, is_table = np.empty(len(candidates)), self._have_tables(parents, candidates)
        if is_table.any():
            scores[is_table] = self._discrete.additions(child, parents, candidates[is_table])
        if not is_table.all():
            present = self._on_observed_rows(child, parents)
            families = (_Family((*parents, u), present.rows) for u in candidates[~is_table])
            scores[~is_table] = self._scores(child, families, self._start(child, present))
        return scores

    def nested(self, child: int, parents: Sequence[int], candidates: Host) -> tuple[Host, Host]:
        """As `NestedScores.nested`, for any child."""
        if not self._table.sizes[child] or (is_table := self._have_tables(parents, candidates)).all():
            return self._nested.nested(child, parents, candidates)
        rows, scores = np.zeros(len(candidates)), np.zeros((len(parents) + 2, len(candidates)))
        if is_table.any():
            rows[is_table], scores[:, is_table] = self._nested.nested(child, parents, candidates[is_table])
        present, observed = self._on_observed_rows(child, parents), self._table.observed
        rows[~is_table] = observed[candidates[~is_table]][:, present.rows] @ self._table.weights[present.rows]
        if (chosen := ~is_table & (rows > 0)).any():
            wholes = (_Family((*parents, u), present.rows[observed[u, present.rows]]) for u in candidates[chosen])
            families = (
                _Family((*whole.parents[:i], *whole.parents[i + 1 :]), whole.rows)
                for whole in wholes
                for i in range(len(scores))
            )
            scores[:, chosen] = self._scores(child, families, self._start(child, present)).reshape(-1, len(scores)).T
        return rows, scores

    def are_too_large(self, child: int, parents: Sequence[int]) -> Host:
        """For each variable as one more parent: whether the regressions would have more parameters than rows."""
        sizes, variables = self._table.sizes, np.arange(len(self._table.sizes))
        width = 1 + sum(not sizes[u] for u in parents)
        parameters = self._num_parameters(child, parents) * np.where(sizes, sizes, (width + 1) / width)
        rows = max(self._table.weights.sum(), len(self._table.weights))
        return ~self._have_tables(parents, variables) & (parameters > min(rows, MAX_CELLS))

    def _have_tables(self, parents: Sequence[int], candidates: Host) -> Host:
        return np.asarray((self._table.sizes[candidates] > 0) & self._table.sizes[list(parents)].all())

    def _num_parameters(self, child: int, parents: Sequence[int]) -> float:
        sizes = self._table.sizes[list(parents)]
        return float(math.prod(sizes[sizes > 0] * 1.0) * (self._table.sizes[child] - 1) * (1 + (sizes == 0).sum()))

    def _on_observed_rows(self, child: int, parents: Sequence[int]) -> _Family:
        rows = self._table.rows_with([child, *parents]) & (self._table.weights_for(child) > 0)
        return _Family(parents, np.flatnonzero(rows))

    def _coded(self, v: int) -> Host:
        """Measurements are often rounded. Numbering their values lets equal rows be fitted as one."""
        column = self._table.columns[v]
        return column if self._table.sizes[v] else np.unique(column, return_inverse=True)[1]

    def _distinct_rows(self, child: int, family: _Family) -> tuple[Rows, Host]:
        """Return the rows of a family's regressions, and the position among them of each of the family's rows."""
        table, sizes = self._table, self._table.sizes
        discrete, inputs = ([u for u in family.parents if bool(sizes[u]) == kind] for kind in (True, False))
        codes = np.array([self._codes(u)[family.rows] for u in (*discrete, *inputs)], np.intp)
        codes = codes.reshape(len(family.parents), len(family.rows))
        places, count = configurations_of(codes, codes.max(1) + 1)
        examples = np.empty(count, np.intp)
        examples[places] = np.arange(len(places))
        slots = table.columns[child][family.rows] * np.intp(count) + places
        counts = np.bincount(slots, table.weights[family.rows], sizes[child] * count).reshape(-1, count)
        values = np.array([table.standardized(u)[family.rows[examples]] for u in inputs]).reshape(len(inputs), count)
        changes = np.diff(codes[: len(discrete)].take(examples, 1), axis=1).any(0)
        return Rows(values, counts, np.append([0], np.cumsum(changes))), places

    def _start(self, child: int, family: _Family) -> _Start | None:
        if self._table.sizes[list(family.parents)].all() or not len(family.rows):
            return None
        (rows, places), cells = self._distinct_rows(child, family), np.zeros(len(self._table.weights), np.intp)
        cells[family.rows] = rows.regressions[places]
        return _Start(family.parents, cells, maximized(rows, _unknown(rows))[1])

    def _scores(self, child: int, families: Iterable[_Family], start: _Start | None = None) -> Host:
        penalty = self._criterion.penalty(self._table.weights_for(child).sum())
        scores, waiting = list[float](), defaultdict[int, list[tuple[int, Rows, Host]]](list)

        def fit(batch: list[tuple[int, Rows, Host]]) -> None:
            numbers, parts, starts = zip(*batch, strict=True)
            firsts = np.cumsum([0, *map(len, starts)])[:-1]
            inputs, counts = (np.concatenate([part[i] for part in parts], 1) for i in (0, 1))
            regressions = np.concatenate([part.regressions + first for part, first in zip(parts, firsts, strict=True)])
            values = maximized(Rows(inputs, counts, regressions), np.concatenate(starts))[0]
            for number, value in zip(numbers, np.add.reduceat(values, firsts), strict=True):
                scores[number] += value

        for family in families:
            scores.append(-penalty * self._num_parameters(child, family.parents))
            if not len(family.rows) or self._table.sizes[child] == 1:
                continue
            rows, places = self._distinct_rows(child, family)
            initial = _unknown(rows)
            if start is not None and set(start.parents) <= set(family.parents):
                cells = np.empty(len(initial), np.intp)
                cells[rows.regressions[places]] = start.cells[family.rows]
                initial[:] = 0
                initial[:, :, : start.coefficients.shape[2]] = start.coefficients[cells]
            (batch := waiting[len(rows.inputs)]).append((len(scores) - 1, rows, initial))
            if sum(part.counts.size for _, part, _ in batch) > _BATCH_ENTRIES:
                fit(waiting.pop(len(rows.inputs)))
        for batch in waiting.values():
            fit(batch)
        return np.array(scores)


def _unknown(rows: Rows) -> Host:
    return np.full((rows.regressions[-1] + 1, len(rows.counts), 1 + len(rows.inputs)), np.nan)
