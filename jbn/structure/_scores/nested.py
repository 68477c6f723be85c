"""Scores of a family, and of that family without each of its parents, all on the rows that observe the whole family.

One pass over the rows gives the sufficient statistics for every candidate parent, each on its own rows. The statistics
of the smaller families are sums of those.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from jbn._arrays import Host
from jbn.structure._scores.discrete import Criterion, DiscreteScores
from jbn.structure._scores.gaussian import COLLINEAR, FLOOR, bge_ridge, bge_scores, log_likelihoods
from jbn.structure._table import CaseTable

_MAX_ENTRIES = 2**21
"""Candidates are taken in groups whose arrays have about this many entries."""


class NestedScores:
    """For tables and linear regressions."""

    def __init__(self, table: CaseTable, discrete: DiscreteScores, criterion: Criterion) -> None:
        self._table, self._discrete, self._criterion = table, discrete, criterion
        self._widths = np.maximum(table.sizes, 1)

    def alone(self, child: int) -> float:
        """The score with no parents, on the rows that observe the variable."""
        # As its own candidate, the child selects those rows.
        return float(self.nested(child, (), np.array([child]))[1][0, 0])

    def nested(self, child: int, parents: Sequence[int], candidates: Host) -> tuple[Host, Host]:
        """Return the weight of the rows that observe each family, `[candidates]`, and `[parents + 2, candidates]`.

        Those are the scores without each of `parents`, without the candidate, and of the whole family.
        """
        table, weights = self._table, self._table.weights_for(child)
        rows = np.flatnonzero(table.rows_with([child, *parents]) & (weights > 0))
        if not len(rows):
            return np.zeros(len(candidates)), np.zeros((len(parents) + 2, len(candidates)))
        discrete = [u for u in parents if table.sizes[u]]
        codes = self._slots[discrete].take(rows, 1)
        cells, count = configurations_of(codes, table.sizes[discrete])
        states = np.empty((len(discrete), count), np.int32)
        states[:, cells] = codes
        depth = int(table.sizes[child]) or (len(parents) - len(discrete) + 3) ** 2
        entries = np.cumsum(len(rows) + count * (self._widths[candidates] + 1) * depth * (len(parents) + 2))
        tally = self._counts if table.sizes[child] else self._moments
        parts = [
            self._scores(child, parents, group, states, tally(child, parents, group, rows, cells, count))
            for group in np.split(candidates, np.flatnonzero(np.diff(entries // _MAX_ENTRIES)) + 1)
        ]
        return np.concatenate([part[0] for part in parts]), np.concatenate([part[1] for part in parts], 1)

    @cached_property
    def _slots(self) -> Host:
        """`[variables, rows]`: a cell's state, or 0 for a number. A missing cell has the slot after those."""
        table = self._table
        codes = (column if size else 0 for column, size in zip(table.columns, table.sizes, strict=True))
        slots = [np.where(*cases) for cases in zip(table.observed, codes, self._widths, strict=True)]
        return np.array(slots, np.min_scalar_type(self._widths.max()))

    def _places(self, candidates: Host, rows: Host, cells: Host) -> tuple[Host, Host]:
        """Each row's entry of `[cells, slots]`, as `[candidates, rows]`, and which slots are for observed cells."""
        ends = np.cumsum(self._widths[candidates] + 1)
        is_observed = np.ones(ends[-1], bool)
        is_observed[ends - 1] = False
        places = self._slots[candidates].take(rows, 1) + cells * ends[-1]
        places += (ends - self._widths[candidates] - 1)[:, None]
        return places, is_observed

    def _counts(self, child: int, _: Sequence[int], candidates: Host, rows: Host, cells: Host, count: int) -> Host:
        """`[the child's states, cells, the candidates' states]`."""
        size, weights = int(self._table.sizes[child]), self._table.weights[rows]
        places, is_observed = self._places(candidates, rows, self._slots[child, rows] * np.intp(count) + cells)
        repeated = None if (weights == 1).all() else np.tile(weights, len(candidates))
        counts = np.bincount(places.ravel(), repeated, size * count * len(is_observed))
        return counts.reshape(size, count, -1)[:, :, is_observed]

    def _moments(
        self, child: int, parents: Sequence[int], candidates: Host, rows: Host, cells: Host, count: int
    ) -> Host:
        """`[terms, terms, cells, the candidates' states]`: sums of products of 1, the inputs, candidate and child.

        A continuous candidate has one state, and the terms of a discrete one are 0.
        """
        table, weights = self._table, self._table.weights[rows]
        inputs = [u for u in parents if not table.sizes[u]]
        terms = np.array([np.ones(len(rows)), *(table.standardized(v)[rows] for v in (*inputs, child))])
        own, (i, j) = np.delete(np.arange(len(terms) + 1), -2), np.triu_indices(len(terms))
        weighted, continuous = terms * weights, table.sizes[candidates] == 0
        products, is_number = weighted[i] * terms[j], np.repeat(continuous, self._widths[candidates])
        moments = np.zeros((len(terms) + 1, len(terms) + 1, count, len(is_number)))
        sums = np.empty((len(products), count, len(is_number)))
        if not continuous.all():
            places, is_observed = self._places(candidates[~continuous], rows, cells)
            marks = _by_row(np.ones(places.shape[::-1]), places.T, count * len(is_observed))
            sums[:, :, ~is_number] = (marks @ products.T).T.reshape(len(products), count, -1)[:, :, is_observed]
        if continuous.any():
            values = np.array([table.standardized(u) for u in candidates[continuous]]).take(rows, 1)
            sums[:, :, is_number] = _by_cell(
                products, table.observed[candidates[continuous]].take(rows, 1), cells, count
            )
            crossed = np.zeros((len(terms), count, len(is_number)))
            crossed[:, :, is_number] = _by_cell(weighted, values, cells, count)
            moments[-2, own] = moments[own, -2] = crossed
            moments[-2, -2][:, is_number] = _by_cell(weighted[:1], np.square(values, out=values), cells, count)[0]
        moments[own[i], own[j]] = moments[own[j], own[i]] = sums
        return moments

    def _scores(
        self, child: int, parents: Sequence[int], candidates: Host, states: Host, statistics: Host
    ) -> tuple[Host, Host]:
        """The result of `nested`. `states[discrete parents, cells]` describes the cells of `statistics`."""
        sizes, widths, count = self._table.sizes, self._widths[candidates], len(candidates)
        discrete, inputs = [u for u in parents if sizes[u]], [u for u in parents if not sizes[u]]
        owners, is_input = np.repeat(np.arange(count), widths), sizes[candidates] == 0
        # Each model is its statistics, their candidates, and the term that its regression leaves out.
        models = [
            (_merged(statistics, states, sizes[discrete], discrete.index(u)), owners, 0)
            if sizes[u]
            else (statistics, owners, 1 + inputs.index(u))
            for u in parents
        ]
        without_candidate = np.add.reduceat(statistics, np.cumsum(widths) - widths, -1)
        models += [(without_candidate, np.arange(count), 1 + len(inputs)), (statistics, owners, 0)]
        configurations = np.outer([*1 / self._widths[list(parents)], 1.0, 1.0], widths) * math.prod(
            sizes[discrete] * 1.0
        )
        configurations[-2] /= widths
        num_inputs = np.array([*(len(inputs) - (u in inputs) for u in parents), len(inputs), len(inputs)])
        num_inputs = num_inputs[:, None] + is_input
        num_inputs[-2] = len(inputs)

        flat = np.concatenate([x.reshape(*x.shape[:-2], -1) for x, _, _ in models], -1)
        labels = np.concatenate([np.tile(own + i * count, x.shape[-2]) for i, (x, own, _) in enumerate(models)])
        totals = flat.sum(0) if sizes[child] else flat[0, 0]
        rows = np.bincount(labels, totals, configurations.size)[-count:]
        flat, labels = flat.compress(totals > 0, -1), labels[totals > 0]
        if sizes[child]:
            terms = self._discrete.by_column(flat[None], configurations.take(labels))
            parameters = configurations * (sizes[child] - 1)
        elif self._table.constant[child]:
            return rows, np.zeros(configurations.shape)
        else:
            left_out = np.array([term for _, _, term in models])[labels // count]
            terms = self._regressions(
                child, inputs, candidates[labels % count], flat, left_out, num_inputs.take(labels)
            )
            parameters = configurations * (num_inputs + 2)
        fits = np.bincount(labels, terms, configurations.size).reshape(-1, count)
        return rows, fits - self._criterion.penalty(self._table.weights_for(child).sum()) * parameters

    def _regressions(
        self, child: int, inputs: list[int], candidates: Host, moments: Host, left_out: Host, num_inputs: Host
    ) -> Host:
        """The score of each regression in `moments[terms, terms, regressions]`, before any penalty."""
        counts, spreads = moments[0, 0], self._table.spreads
        scatter = moments[1:, 1:] - moments[0, 1:, None] * (moments[0, 1:] / counts)
        squares, floor = [*spreads[inputs] ** 2, spreads[candidates] ** 2, spreads[child] ** 2], FLOOR * counts
        if ridge := bge_ridge(self._criterion):
            floor = 0 * floor
            for i, square in enumerate(squares):
                scatter[i, i] += ridge / square
        diagonal, log_dets = np.diagonal(scatter).T, np.zeros(len(counts))
        for i, square in enumerate(squares[:-1]):
            is_used = (scatter[0, 0] > COLLINEAR * diagonal[i] + floor) & (left_out != i + 1)
            if ridge:
                log_dets += np.log(np.where(is_used, scatter[0, 0] * square, 1))
            scatter = scatter[1:, 1:] - scatter[0, 1:, None] * (
                scatter[0, 1:] / np.where(is_used, scatter[0, 0], np.inf)
            )
        residuals = scatter[0, 0] * squares[-1]
        if ridge:
            return bge_scores(counts, num_inputs, residuals, log_dets)
        return np.asarray(counts * log_likelihoods(counts, num_inputs, residuals, squares[-1]))


def configurations_of(codes: Host, sizes: Host) -> tuple[Host, int]:
    """Number the distinct columns of `codes[variables, rows]` in lexical order, and say how many there are."""
    cells, count = np.zeros(codes.shape[1], np.intp), 1
    for column, size in zip(codes, sizes.tolist(), strict=True):
        cells = cells * size + column
        if count * size > 8 * len(cells) + 2**10:
            used, cells = np.unique(cells, return_inverse=True)
            count = len(used)
        else:
            places = np.cumsum(np.bincount(cells) > 0) - 1
            cells, count = places.take(cells), int(places[-1]) + 1
    return cells, count


def _by_row(entries: Host, places: Host, length: int) -> Any:
    """The sparse matrix `[length, rows]` that has each row's `entries[rows, k]` at its `places[rows, k]`."""
    from scipy.sparse import csc_array

    starts = np.arange(0, places.size + 1, places.shape[1])
    return csc_array((entries.ravel(), places.ravel(), starts), (length, len(places)))


def _by_cell(left: Host, right: Host, cells: Host, count: int) -> Host:
    """`[left, cells, right]`: in each cell, the sums of the products of `left[:, rows]` and `right[:, rows]`."""
    if count > 1:
        left = _by_row(left.T, cells[:, None] + count * np.arange(len(left)), count * len(left))
    return np.asarray(left @ right.T.astype(np.float64, copy=False)).reshape(-1, count, len(right))


def _merged(statistics: Host, states: Host, sizes: Host, i: int) -> Host:
    """Add up the cells of `statistics[..., cells, states]` that differ only in the discrete parent `i`."""
    if len(sizes) == 1:
        return np.asarray(statistics.sum(-2, keepdims=True))
    others = np.arange(len(sizes)) != i
    cells = configurations_of(states[others], sizes[others])[0]
    lengths = np.bincount(cells)
    return np.add.reduceat(statistics.take(np.argsort(cells, kind="stable"), -2), np.cumsum(lengths) - lengths, -2)
