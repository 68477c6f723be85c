"""Scores of continuous families, from one scatter matrix for each configuration of their discrete parents."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
from scipy.special import gammaln

from jbn._arrays import AnyArray, Host
from jbn.structure._scores.counting import Counts
from jbn.structure._scores.discrete import Rule
from jbn.structure._table import CaseTable

_FLOOR = 1e-12
"""No variance counts as less than this share of the column's, so that an exact relation has a finite score."""
_COLLINEAR = 1e-10
_KEPT_ENTRIES = 2**19
_BGE_RIDGE = 0.5
"""The prior's scale matrix is this times the identity, for one prior row and n + 2 degrees of freedom."""


class GaussianScores:
    def __init__(self, table: CaseTable, counts: Counts, rule: Rule) -> None:
        self._table, self._counts, self._rule = table, counts, rule
        self._members = np.flatnonzero(table.sizes == 0)
        self._places = np.cumsum(table.sizes == 0) - 1
        self._values = np.array([table.columns[v] for v in self._members]).reshape(-1, len(table.weights)).T
        shares = table.weights / table.weights.sum()
        self._variances = shares @ (self._values - shares @ self._values) ** 2
        self._kept = lru_cache(maxsize=64)(self._scatter)

    def family(self, child: int, parents: Sequence[int]) -> float:
        given, inputs = self._split(parents)
        if not inputs:
            counts, squares = self._moments(child, given, [child])
            return float(self._scores(child, parents, 0, counts, squares[:, 0, 0, None], np.zeros(1))[0])
        return float(self.additions(child, (*given, *inputs[:-1]), np.array(inputs[-1:]))[0])

    def additions(self, child: int, parents: Sequence[int], candidates: Host) -> Host:
        """The score with each candidate as one more parent."""
        scores, continuous = np.empty(len(candidates)), self._table.sizes[candidates] == 0
        scores[~continuous] = [self.family(child, (*parents, u)) for u in candidates[~continuous]]
        if not continuous.any():
            return scores
        (given, inputs), chosen = self._split(parents), candidates[continuous].tolist()
        counts, squares = self._moments(child, given, [*inputs, child, *chosen])
        own, count = np.diagonal(squares, 0, 1, 2), len(inputs)
        left, rows, log_volume = own.copy(), squares[:, : count + 1].copy(), np.zeros(1)

        def usable(columns: slice) -> Host:
            """A parent that the others determine in some configuration adds nothing there."""
            return np.asarray(
                left[:, columns]
                > _COLLINEAR * own[:, columns] + _FLOOR * self._tiny(counts, [*inputs, child, *chosen][columns])
            )

        for i in range(count):
            pivot = np.where(usable(slice(i, i + 1)), left[:, i, None], np.inf)
            log_volume, gains = log_volume + np.log(pivot[0]), rows[:, i] / pivot
            left, rows = left - gains * rows[:, i], rows - gains[:, : count + 1, None] * rows[:, None, i]
        pivots = np.where(usable(slice(count + 1, None)), left[:, count + 1 :], np.inf)
        residuals = left[:, count, None] - rows[:, count, count + 1 :] ** 2 / pivots
        scores[continuous] = self._scores(child, parents, 1, counts, residuals, log_volume + np.log(pivots[0]))
        return scores

    def has_full_rank(self) -> bool:
        squares = self._moments(self._members[0], (), self._members.tolist())[1][0]
        spreads = np.sqrt(np.diag(squares))
        return bool(spreads.all() and np.linalg.eigvalsh(squares / spreads / spreads[:, None])[0] > _COLLINEAR)

    def of_sets(self, members: Sequence[int], most: int) -> Iterator[tuple[Host, Host]]:
        """Sets of at most so many variables, as bits, with the log-determinants of their scatter."""
        squares = self._moments(members[0], (), members)[1][0]
        for size in range(most + 1):
            sets = itertools.combinations(range(len(members)), size)
            while len(chosen := np.array([*itertools.islice(sets, 2**13)], int)):
                yield (1 << chosen).sum(1), np.linalg.slogdet(squares[chosen[:, :, None], chosen[:, None]])[1]

    def from_volumes(self, child: int, size: int, with_child: Host, without: Host) -> Host:
        """The scores of families of so many parents, from the log-determinants of `of_sets`."""
        counts = self._table.weights.sum(keepdims=True)
        return self._scores(child, (), size, counts, np.exp(with_child - without)[None], without)

    def _split(self, parents: Sequence[int]) -> tuple[tuple[int, ...], list[int]]:
        sizes = self._table.sizes
        return tuple(sorted(u for u in parents if sizes[u])), [u for u in parents if not sizes[u]]

    def _tiny(self, counts: Host, variables: Sequence[int]) -> AnyArray:
        return 0 if self._rule.name == "bge" else counts[:, None] * self._variances[self._places[variables]]

    def _moments(self, child: int, given: tuple[int, ...], variables: Sequence[int]) -> tuple[Host, Host]:
        """The weight and the scatter of each configuration that has rows."""
        places, every = self._places[list(variables)], tuple(range(len(self._members)))
        source = child if self._table.names[child] in self._table.intervened else None
        if not given or (
            len(variables) > 8 and math.prod(self._table.sizes[list(given)]) * len(every) ** 2 <= _KEPT_ENTRIES
        ):
            counts, squares = self._kept(source, given, every)
            return counts, squares[:, places[:, None], places]
        return self._scatter(source, given, tuple(places))

    def _scatter(self, source: int | None, given: tuple[int, ...], places: tuple[int, ...]) -> tuple[Host, Host]:
        weights = self._table.weights if source is None else self._table.weights_for(source)
        cells, count = self._counts.cells(given)
        order = np.argsort(cells.astype(np.min_scalar_type(count)), kind="stable")
        counts, squares, columns = [], [], self._values[:, places]
        for rows in np.split(order, np.cumsum(np.bincount(cells))[:-1]):
            if total := (amounts := weights[rows]).sum():
                deviations = columns[rows] - columns[rows[0]]
                deviations -= amounts @ deviations / total
                counts.append(total)
                squares.append(deviations.T @ (deviations * amounts[:, None]))
        ridge = _BGE_RIDGE * (self._rule.name == "bge") * np.eye(len(places))
        return np.array(counts or [0.0]), np.array(squares or [0 * ridge]) + ridge

    def _scores(
        self, child: int, parents: Sequence[int], more: int, counts: Host, residuals: Host, log_volumes: Host
    ) -> Host:
        """From `residuals[configurations, families]`. Each family has `parents`, and so many more continuous ones."""
        (given, inputs), rows = self._split(parents), counts.sum()
        size = len(inputs) + more
        if self._table.constant[child] or not rows:
            return np.zeros(residuals.shape[1])
        if self._rule.name == "bge":
            degrees = (size + 3) / 2
            constant = gammaln(degrees + rows / 2) - gammaln(degrees) + (size + 1.5) * math.log(_BGE_RIDGE)
            constant -= (rows * math.log(math.pi) + math.log(rows + 1)) / 2
            return np.asarray(constant - (degrees + rows / 2) * np.log(residuals[0]) - log_volumes / 2)
        # Too few rows are fitted exactly, whatever they are, so they get no credit: they count as the column at large.
        overall = self._variances[self._places[child]]
        variances = np.where(
            counts[:, None] <= size + 1, overall, np.maximum(residuals / counts[:, None], _FLOOR * overall)
        )
        parameters = math.prod(map(float, self._table.sizes[list(given)])) * (size + 2)
        return np.asarray(-(counts @ (np.log(2 * math.pi * variances) + 1)) / 2 - self._rule.cost(rows) * parameters)
