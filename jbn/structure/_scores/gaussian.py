"""Scores of continuous families, from one scatter matrix for each configuration of their discrete parents."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
from scipy.special import gammaln

from jbn._arrays import AnyArray, Host
from jbn.structure._scores.counting import Counts
from jbn.structure._scores.discrete import Criterion
from jbn.structure._table import CaseTable

FLOOR = 1e-12
"""The least residual variance, as a share of the column's variance, so that an exact relation has a finite score."""
COLLINEAR = 1e-10
_MAX_CACHED_ENTRIES = 2**19
_BGE_RIDGE = 0.5
"""BGe's prior scale matrix is this times the identity, for one prior row and d + 2 degrees of freedom in d columns."""


class GaussianScores:
    def __init__(self, table: CaseTable, counts: Counts, criterion: Criterion) -> None:
        self._table, self._counts, self._criterion = table, counts, criterion
        self._members = np.flatnonzero(table.sizes == 0)
        self._places = np.cumsum(table.sizes == 0) - 1
        self._values = np.array([table.columns[v] for v in self._members]).reshape(-1, len(table.weights)).T
        shares = table.weights / table.weights.sum()
        self._variances = shares @ (self._values - shares @ self._values) ** 2
        self._cached_scatter = lru_cache(maxsize=64)(self._scatter)

    def family(self, child: int, parents: Sequence[int]) -> float:
        discrete, inputs = self._split(parents)
        if not inputs:
            counts, scatter = self._moments(child, discrete, [child])
            return float(self._scores(child, parents, 0, counts, scatter[:, 0, 0, None], np.zeros(1))[0])
        return float(self.additions(child, (*discrete, *inputs[:-1]), np.array(inputs[-1:]))[0])

    def additions(self, child: int, parents: Sequence[int], candidates: Host) -> Host:
        """The score with each candidate as one more parent."""
        scores, continuous = np.empty(len(candidates)), self._table.sizes[candidates] == 0
        scores[~continuous] = [self.family(child, (*parents, u)) for u in candidates[~continuous]]
        if not continuous.any():
            return scores
        (discrete, inputs), chosen = self._split(parents), candidates[continuous].tolist()
        counts, scatter = self._moments(child, discrete, [*inputs, child, *chosen])
        # Regress on the present continuous parents by Gaussian elimination, and then on each candidate.
        diagonal, count = np.diagonal(scatter, 0, 1, 2), len(inputs)
        residual, rows, log_det = diagonal.copy(), scatter[:, : count + 1].copy(), np.zeros(1)

        def usable(columns: slice) -> Host:
            """Whether a column is not collinear with the parents so far, in each configuration."""
            floor = FLOOR * self._typical_squares(counts, [*inputs, child, *chosen][columns])
            return np.asarray(residual[:, columns] > COLLINEAR * diagonal[:, columns] + floor)

        for i in range(count):
            pivot = np.where(usable(slice(i, i + 1)), residual[:, i, None], np.inf)
            log_det, gains = log_det + np.log(pivot[0]), rows[:, i] / pivot
            residual, rows = residual - gains * rows[:, i], rows - gains[:, : count + 1, None] * rows[:, None, i]
        pivots = np.where(usable(slice(count + 1, None)), residual[:, count + 1 :], np.inf)
        residuals = residual[:, count, None] - rows[:, count, count + 1 :] ** 2 / pivots
        scores[continuous] = self._scores(child, parents, 1, counts, residuals, log_det + np.log(pivots[0]))
        return scores

    def has_full_rank(self) -> bool:
        scatter = self._moments(self._members[0], (), self._members.tolist())[1][0]
        spreads = np.sqrt(np.diag(scatter))
        return bool(spreads.all() and np.linalg.eigvalsh(scatter / spreads / spreads[:, None])[0] > COLLINEAR)

    def of_sets(self, members: Sequence[int], max_size: int) -> Iterator[tuple[Host, Host]]:
        """Yield batches of the sets of at most `max_size` members, as bit masks, with log det of their scatter."""
        scatter = self._moments(members[0], (), members)[1][0]
        for size in range(max_size + 1):
            sets = itertools.combinations(range(len(members)), size)
            while len(chosen := np.array([*itertools.islice(sets, 2**13)], int)):
                yield (1 << chosen).sum(1), np.linalg.slogdet(scatter[chosen[:, :, None], chosen[:, None]])[1]

    def from_log_dets(self, child: int, size: int, with_child: Host, without: Host) -> Host:
        """The scores of families with `size` parents, from the log-determinants with and without the child."""
        counts = self._table.weights.sum(keepdims=True)
        return self._scores(child, (), size, counts, np.exp(with_child - without)[None], without)

    def _split(self, parents: Sequence[int]) -> tuple[tuple[int, ...], list[int]]:
        """The discrete parents and the continuous ones."""
        sizes = self._table.sizes
        return tuple(sorted(u for u in parents if sizes[u])), [u for u in parents if not sizes[u]]

    def _typical_squares(self, counts: Host, variables: Sequence[int]) -> AnyArray:
        return 0 if self._criterion.name == "bge" else counts[:, None] * self._variances[self._places[variables]]

    def _moments(self, child: int, discrete: tuple[int, ...], variables: Sequence[int]) -> tuple[Host, Host]:
        """The weights `[configurations]` and scatter matrices of the configurations of `discrete` that have rows."""
        places, every = self._places[list(variables)], tuple(range(len(self._members)))
        intervened = child if self._table.names[child] in self._table.intervened else None
        entries = math.prod(map(float, self._table.sizes[list(discrete)])) * len(every) ** 2
        if not discrete or (len(variables) > 8 and entries <= _MAX_CACHED_ENTRIES):
            counts, scatter = self._cached_scatter(intervened, discrete, every)
            return counts, scatter[:, places[:, None], places]
        return self._scatter(intervened, discrete, tuple(places))

    def _scatter(self, intervened: int | None, discrete: tuple[int, ...], places: tuple[int, ...]) -> tuple[Host, Host]:
        weights = self._table.weights if intervened is None else self._table.weights_for(intervened)
        cells, count = self._counts.cells(discrete)
        order = np.argsort(cells.astype(np.min_scalar_type(count)), kind="stable")
        counts, scatter, columns = [], [], self._values[:, places]
        for rows in np.split(order, np.cumsum(np.bincount(cells))[:-1]):
            if total := (row_weights := weights[rows]).sum():
                deviations = columns[rows] - columns[rows[0]]
                deviations -= row_weights @ deviations / total
                counts.append(total)
                scatter.append(deviations.T @ (deviations * row_weights[:, None]))
        ridge = bge_ridge(self._criterion) * np.eye(len(places))
        return np.array(counts or [0.0]), np.array(scatter or [0 * ridge]) + ridge

    def _scores(
        self, child: int, parents: Sequence[int], extra: int, counts: Host, residuals: Host, log_dets: Host
    ) -> Host:
        """The scores of families that each have `parents` and `extra` more continuous ones.

        `residuals[configurations, families]` are residual sums of squares. Only BGe reads `log_dets[families]`, the
        log-determinants of the parents' scatter.
        """
        (discrete, inputs), rows = self._split(parents), counts.sum()
        size = len(inputs) + extra
        if self._table.constant[child] or not rows:
            return np.zeros(residuals.shape[1])
        if self._criterion.name == "bge":
            return bge_scores(rows, size, residuals[0], log_dets)
        parameters = math.prod(map(float, self._table.sizes[list(discrete)])) * (size + 2)
        log_likelihood = counts @ log_likelihoods(
            counts[:, None], size, residuals, self._variances[self._places[child]]
        )
        return np.asarray(log_likelihood - self._criterion.penalty(rows) * parameters)


def log_likelihoods(rows: Host, num_inputs: AnyArray, residuals: Host, overall: AnyArray) -> Host:
    """The maximised log-likelihood per row of regressions with these residual sums of squares.

    One with no more rows than coefficients is always fitted exactly, so it gets the child's `overall` variance.
    """
    variances = np.where(rows <= num_inputs + 1, overall, np.maximum(residuals / rows, FLOOR * overall))
    return np.asarray(-(np.log(2 * math.pi * variances) + 1) / 2)


def bge_ridge(criterion: Criterion) -> float:
    """What the score adds to the diagonal of a scatter matrix."""
    return _BGE_RIDGE * (criterion.name == "bge")


def bge_scores(rows: AnyArray, num_inputs: AnyArray, residuals: Host, log_dets: Host) -> Host:
    degrees = (num_inputs + 3) / 2
    constant = gammaln(degrees + rows / 2) - gammaln(degrees) + (num_inputs + 1.5) * math.log(_BGE_RIDGE)
    constant -= (rows * math.log(math.pi) + np.log(rows + 1)) / 2
    return np.asarray(constant - (degrees + rows / 2) * np.log(residuals) - log_dets / 2)
