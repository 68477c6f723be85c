"""The sufficient statistics of regressions."""

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import jax
import numpy as np

from jbn._arrays import AnyArray, Host, is_traced, matmul, namespace
from jbn._model.layout import Regression, Regressions


def sums_by(cells: AnyArray, amounts: AnyArray, count: int) -> AnyArray:
    """Add up `amounts[rows, ...]` in each of so many cells."""
    if is_traced(cells, amounts):
        return jax.ops.segment_sum(amounts, cells, count)
    if count == 1:
        return amounts.sum(0, keepdims=True)
    columns = amounts.reshape(len(amounts), math.prod(amounts.shape[1:])).T
    return np.stack([np.bincount(cells, column, count) for column in columns], 1).reshape(count, *amounts.shape[1:])


class Scatter(NamedTuple):
    """For each configuration: the weight, the mean, and the sums of products of deviations from it.

    The axes are the continuous parents and then the child. Raw sums of squares would cancel.
    """

    count: AnyArray
    mean: AnyArray
    squares: AnyArray

    @staticmethod
    def none(count: int, width: int) -> "Scatter":
        return Scatter(np.zeros(count), np.zeros((count, width)), np.zeros((count, width, width)))

    @staticmethod
    def of(cells: AnyArray, weights: AnyArray, points: AnyArray, count: int) -> "Scatter":
        xp, weights = namespace(cells, weights, points), weights[:, None]
        origin = xp.asarray(points)[weights.argmax()]
        points = xp.where(weights == 0, 0, points - origin)
        total = sums_by(cells, weights, count)
        mean = sums_by(cells, weights * points, count) / xp.where(total == 0, 1, total)
        deviations = points - (mean if count == 1 else mean[cells])
        weighted = weights * deviations
        if count == 1:
            squares = matmul(weighted.T, deviations)[None]
        else:
            squares = xp.stack([sums_by(cells, weighted * column[:, None], count) for column in deviations.T], 1)
        return Scatter(total[:, 0], xp.where(total == 0, 0, mean + origin), squares)

    def plus(self, other: "Scatter") -> "Scatter":
        xp, count, apart = namespace(*self, *other), self.count + other.count, other.mean - self.mean
        share = (other.count / xp.where(count == 0, 1, count))[:, None]
        between = (self.count[:, None] * share * apart)[:, :, None] * apart[:, None]
        return Scatter(count, self.mean + share * apart, self.squares + other.squares + between)

    def merged(self) -> "Scatter":
        """All the configurations as one."""
        cells = np.zeros(len(self.count), np.int32)
        between = Scatter.of(cells, self.count, self.mean, 1)
        return between._replace(squares=between.squares + sums_by(cells, self.squares, 1))

    def moved(self, places: Host, count: int) -> "Scatter":
        return Scatter(*(sums_by(places, x, count) for x in self))


class Extent(NamedTuple):
    """For each configuration, the least value and the greatest."""

    low: AnyArray
    high: AnyArray

    @staticmethod
    def of(cells: AnyArray, low: AnyArray, high: AnyArray, count: int) -> "Extent":
        if is_traced(cells, low, high):
            return Extent(jax.ops.segment_min(low, cells, count), jax.ops.segment_max(high, cells, count))
        extent = Extent(np.full(count, np.inf), np.full(count, -np.inf))
        np.minimum.at(extent.low, cells, low)
        np.maximum.at(extent.high, cells, high)
        return extent

    def plus(self, other: "Extent") -> "Extent":
        xp = namespace(*self, *other)
        return Extent(xp.minimum(self.low, other.low), xp.maximum(self.high, other.high))

    def moved(self, places: Host, count: int) -> "Extent":
        return Extent.of(places, *self, count)


class Choices(NamedTuple):
    """The rows of a logistic CPD, which has no sufficient statistics. A cell is a (configuration, state) pair."""

    inputs: AnyArray
    cells: AnyArray
    weights: AnyArray

    def plus(self, other: "Choices") -> "Choices":
        return Choices(*_concatenated(self, other))

    def moved(self, places: Host, count: int) -> "Choices":
        return self._replace(cells=namespace(self.cells).asarray(places)[self.cells])


class Outcomes(NamedTuple):
    """The rows of a numeric CPD that has no sufficient statistics. A cell is a configuration."""

    inputs: AnyArray
    cells: AnyArray
    values: AnyArray
    weights: AnyArray

    def plus(self, other: "Outcomes") -> "Outcomes":
        return Outcomes(*_concatenated(self, other))

    def moved(self, places: Host, count: int) -> "Outcomes":
        return self._replace(cells=namespace(self.cells).asarray(places)[self.cells])


class Totals(NamedTuple):
    """For each row of coefficients: the weight, and the weighted sums of a pytree of sufficient statistics."""

    count: AnyArray
    sums: AnyArray

    def plus(self, other: "Totals") -> "Totals":
        total: Totals = jax.tree.map(operator.add, self, other)
        return total

    def moved(self, places: Host, count: int) -> "Totals":
        total: Totals = jax.tree.map(lambda x: sums_by(places, x, count), self)
        return total

    def means(self) -> AnyArray:
        count = namespace(self.count).where(self.count == 0, 1, self.count)
        return jax.tree.map(lambda x: (x.T / count).T, self.sums)


def _concatenated(first: Iterable[AnyArray], second: Iterable[AnyArray]) -> list[AnyArray]:
    return [namespace(*pair).concatenate(pair) for pair in zip(first, second, strict=True)]


Statistics: TypeAlias = dict[int, AnyArray]
"""By the position of the child: one of the classes above. A CPD that no fit changes has none."""


def added(first: Mapping[int, AnyArray], second: Mapping[int, AnyArray]) -> Statistics:
    return {**first, **{v: first[v].plus(more) if v in first else more for v, more in second.items()}}


def widened(statistics: Statistics, old: Regressions, new: Regressions, places: Sequence[Host]) -> Statistics:
    """Move to a layout that has more states. `places` has each old state's new position."""
    moved = {}
    for v, summary in statistics.items():
        scope = scope_of(old.of[v])
        sizes = [new.domain.sizes[u] for u in scope]
        cells = np.arange(math.prod(sizes)).reshape(sizes)[np.ix_(*(places[u] for u in scope))].ravel()
        moved[v] = summary.moved(cells, math.prod(sizes))
    return moved


def scope_of(one: Regression) -> tuple[int, ...]:
    return (*one.given, one.child) if one.kind.has_discrete_child else one.given
