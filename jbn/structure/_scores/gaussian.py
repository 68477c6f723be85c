"""Scores of continuous families, from one scatter matrix for each configuration of their discrete parents."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache

import numpy as np
from scipy.special import gammaln

from jbn._arrays import AnyArray, Host
from jbn.structure._scores.counting import Counts
from jbn.structure._scores.discrete import Criterion
from jbn.structure._scores.residuals import from_sums, whitening, without_each_input
from jbn.structure._table import CaseTable

FLOOR = 1e-12
"""The least residual variance, as a share of the column's variance, so that an exact relation has a finite score."""
COLLINEAR = 1e-10
_MAX_CACHED_ENTRIES = 2**19
_FEW = 8
"""Up to so many variables are handled faster one by one, or alone, than along with all the others."""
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
        sizes, (discrete, inputs) = self._table.sizes[candidates], self._split(parents)
        scores, continuous, splitting = np.full(len(candidates), np.nan), sizes == 0, sizes > 1
        if continuous.any():
            scores[continuous] = self._with_inputs(child, discrete, inputs, candidates[continuous])
        if splitting.sum() > _FEW and not self._table.constant[child]:
            scores[splitting] = self._with_discrete(child, discrete, inputs, candidates[splitting])
        rest = np.isnan(scores) & ~continuous
        scores[rest] = [self.family(child, (*parents, u)) for u in candidates[rest]]
        return scores

    def removals(self, child: int, parents: Sequence[int]) -> dict[int, float]:
        """The score without each continuous parent. It is empty if they are too nearly collinear for this shortcut."""
        discrete, inputs = self._split(parents)
        counts, scatter = self._moments(child, discrete, terms := [*inputs, child])
        if not inputs or not (without := without_each_input(scatter, self._typical_squares(counts, terms))):
            return {}
        return dict(
            zip(inputs, self._scores(child, parents, -1, counts, without[0], without[1][0]).tolist(), strict=True)
        )

    def _with_inputs(self, child: int, discrete: tuple[int, ...], inputs: list[int], candidates: Host) -> Host:
        """Regress the child and each candidate on the present inputs, and then the child on each candidate."""
        count, variables = len(inputs), np.concatenate([[*inputs, child], candidates])
        counts, rows, diagonal = self._leading_rows(child, discrete, variables, count + 1)
        least = COLLINEAR * diagonal + FLOOR * self._typical_squares(counts, variables)
        white, pivots = whitening(rows[:, :count, :count], least[:, :count])
        explained = white @ rows[:, :count, count:]
        squares = diagonal[:, count:] - np.einsum("cij,cij->cj", explained, explained)
        products = rows[:, count, count + 1 :] - (explained[:, None, :, 0] @ explained[:, :, 1:])[:, 0]
        last = np.where(squares[:, 1:] > least[:, count + 1 :], squares[:, 1:], np.inf)
        residuals, log_dets = squares[:, :1] - products**2 / last, np.log(pivots[0]).sum() + np.log(last[0])
        return self._scores(child, (*discrete, *inputs), 1, counts, residuals, log_dets)

    def _with_discrete(self, child: int, discrete: tuple[int, ...], inputs: list[int], candidates: Host) -> Host:
        """One regression for each state of each candidate, in each configuration. NaN marks a nearly singular one."""
        weights, sizes = self._table.weights_for(child), self._table.sizes
        places, size = self._places[[*inputs, child]], len(inputs)
        (i, j), typical, fits = np.triu_indices(size + 2), self._variances[places], np.zeros(len(candidates))
        for rows in self._configurations(discrete, weights):
            shares, deviations = weights[rows] / weights[rows].sum(), self._values[rows[:, None], places]
            terms = np.vstack([np.ones(len(rows)), (deviations - shares @ deviations).T])
            products, owners = self._counts.sums_by_state(rows, (terms * weights[rows])[i] * terms[j], candidates)
            sums = np.empty((size + 2, size + 2, len(owners)))
            sums[i, j], counts = products, products[0]
            residuals = from_sums(sums, terms[1:] ** 2 @ shares, typical)
            fits += np.bincount(owners, counts * log_likelihoods(np.maximum(counts, 1), size, residuals, typical[-1]))
        parameters = math.prod(map(float, sizes[list(discrete)])) * sizes[candidates] * (size + 2)
        return np.asarray(fits - self._criterion.penalty(weights.sum()) * parameters)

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

    def _typical_squares(self, counts: Host, variables: Sequence[int] | Host) -> AnyArray:
        return 0 if self._criterion.name == "bge" else counts[:, None] * self._variances[self._places[variables]]

    def _moments(self, child: int, discrete: tuple[int, ...], variables: Sequence[int]) -> tuple[Host, Host]:
        """The weights `[configurations]` and scatter matrices of the configurations of `discrete` that have rows."""
        return self._leading_rows(child, discrete, np.array(variables), len(variables))[:2]

    def _leading_rows(
        self, child: int, discrete: tuple[int, ...], variables: Host, count: int
    ) -> tuple[Host, Host, Host]:
        """As `_moments`, with only the first `count` rows of each matrix, and then its diagonal."""
        places, intervened = (
            self._places[variables],
            child if self._table.names[child] in self._table.intervened else None,
        )
        entries = math.prod(map(float, self._table.sizes[list(discrete)])) * len(self._members) ** 2
        if discrete and (len(variables) <= _FEW or entries > _MAX_CACHED_ENTRIES):
            return self._scatter(intervened, discrete, places, count)
        counts, scatter, diagonal = self._cached_scatter(intervened, discrete)
        if len(places) == count:
            return counts, scatter[:, places[:, None], places], diagonal.take(places, 1)
        return counts, scatter.take(places[:count], 1).take(places, 2), diagonal.take(places, 1)

    def _scatter(
        self, intervened: int | None, discrete: tuple[int, ...], places: Host | None = None, count: int | None = None
    ) -> tuple[Host, Host, Host]:
        """`_leading_rows`, from the table. By default it gives all the rows, for all the continuous variables."""
        weights = self._table.weights if intervened is None else self._table.weights_for(intervened)
        places, values = np.arange(len(self._members)) if places is None else places, self._by_row
        if 4 * len(places) < len(self._members):  # otherwise copying whole rows is faster
            values, places = self._values[:, places], np.arange(len(places))
        groups, leading = self._configurations(discrete, weights), places[:count]
        counts = np.zeros(max(len(groups), 1))
        scatter, diagonal = np.zeros((len(counts), len(leading), len(places))), np.zeros((len(counts), len(places)))
        for c, rows in enumerate(groups):
            deviations, row_weights = values[rows], weights[rows]
            counts[c] = row_weights.sum()
            deviations -= values[rows[0]]
            deviations -= row_weights @ deviations / counts[c]
            scatter[c] = ((deviations[:, leading].T * row_weights) @ deviations).take(places, 1)
            diagonal[c] = (row_weights @ np.square(deviations, out=deviations)).take(places)
        ridge, own = bge_ridge(self._criterion), np.arange(len(leading))
        scatter[:, own, own] += ridge
        return counts, scatter, diagonal + ridge

    @cached_property
    def _by_row(self) -> Host:
        return np.ascontiguousarray(self._values)

    def _configurations(self, discrete: tuple[int, ...], weights: Host) -> list[Host]:
        """The rows of each configuration that has any weight."""
        cells, count = self._counts.cells(discrete)
        order = np.argsort(cells.astype(np.min_scalar_type(count)), kind="stable")
        return [rows for rows in np.split(order, np.cumsum(np.bincount(cells))[:-1]) if weights[rows].any()]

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
