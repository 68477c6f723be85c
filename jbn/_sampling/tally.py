"""Sums over the draws in each bin of a grid, and the histograms that they give.

Tallies on one grid add up, whatever their number of draws. Making one needs JAX. All else also works on NumPy arrays.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._arrays import AnyArray, is_traced, is_tracing, namespace
from jbn._model.results import Histogram, Moments
from jbn._sampling.grid import bins_of

MOST_GROUPS = 32
"""More chains than this share their counts, in groups."""
_RUN = 2**12
"""The most weights that are added one after another, since a running sum in float32 drifts."""
_SPACINGS = 4
"""A gap between two bins' draws is closed if it is within so many of their mean spacings on each side."""


class Tally(NamedTuple):
    """The extremes of a bin make its point mass exact if it has one value, and keep probability out of empty gaps."""

    sums: AnyArray
    """`[2, variables, bins]`: the sums of w and w^2. For chains, `[groups, variables, bins]`: the counts."""
    least: AnyArray
    """`[variables, bins]`. It is infinite in an empty bin."""
    greatest: AnyArray

    @staticmethod
    def none(variables: int, bins: int, dtype: np.dtype[np.floating], rows: int = 2) -> "Tally":
        xp, shape = jnp if is_tracing() else np, (variables, bins)
        return Tally(xp.zeros((rows, *shape), dtype), xp.full(shape, np.inf, dtype), xp.full(shape, -np.inf, dtype))

    @staticmethod
    def of(grid: jax.Array, values: jax.Array, weights: jax.Array) -> "Tally":
        """For `values[variables, draws]`."""
        bins, runs = bins_of(grid, values), jnp.arange(len(weights), dtype=np.int32) // _RUN
        sums = [_added(grid, -(-len(weights) // _RUN), runs, bins, x).sum(0) for x in (weights, weights**2)]
        return Tally(jnp.stack(sums), *_extremes(grid, bins, values, weights > 0))

    @staticmethod
    def of_chains(grid: jax.Array, values: jax.Array, counted: jax.Array, chains: jax.Array, groups: int) -> "Tally":
        """`chains[draws]` says which chain each draw is from."""
        bins = bins_of(grid, values)
        counts = _added(grid, groups, chains % groups, bins, counted.astype(values.dtype))
        return Tally(counts, *_extremes(grid, bins, values, counted))

    def scaled(self, factors: AnyArray) -> "Tally":
        """With the weights and their squares multiplied by `factors[2]`."""
        xp, stays = namespace(factors, *self), factors[0] > 0
        extremes = xp.where(stays, self.least, np.inf), xp.where(stays, self.greatest, -np.inf)
        return Tally(self.sums * factors[:, None, None], *extremes)

    def plus(self, other: "Tally") -> "Tally":
        xp = namespace(*self, *other)
        extremes = xp.minimum(self.least, other.least), xp.maximum(self.greatest, other.greatest)
        return Tally(self.sums + other.sums, *extremes)

    @np.errstate(all="ignore")
    def histogram(self, moments: Moments, chain_factor: float | None = None) -> tuple[Histogram, AnyArray]:
        """The histograms, with two knots for each bin, and the standard errors of their cumulative probabilities.

        Those come from the delta method, or with a `chain_factor` from the differences between groups of chains. None
        is less than the share of the heaviest draw, unless all draws are equal.
        """
        xp, both_ways = namespace(*self, moments.mean), namespace(*self).stack([self.sums, self.sums[..., ::-1]])
        sums = xp.concatenate([xp.zeros_like(both_ways[..., :1]), xp.cumsum(both_ways, -1)], -1)
        weights, sides = (self.sums[0], sums[:, 0]) if chain_factor is None else (self.sums.sum(0), sums.sum(1))
        # One running maximum finds each bin's filled neighbours, and keeps sums that were added in a tree in order.
        extremes = xp.stack([self.greatest, -self.least[:, ::-1]])
        extremes = xp.concatenate([xp.full_like(extremes[..., :1], -np.inf), extremes], -1)
        lower, upper, previous, following = _running_max(xp.concatenate([sides, extremes]))
        before, after, upper = sums[0], sums[1, ..., ::-1], upper[:, ::-1]
        total = lower[:, -1:]
        below, above = xp.where(upper == 0, 1, lower / total), xp.where(lower == 0, 1, upper / upper[:, :1])
        if chain_factor is None:
            draws = weights * (weights / xp.where(self.sums[1] > 0, self.sums[1], np.inf))
            variances = (before[1] * above**2 + after[1] * below**2) / total / total
        else:
            draws, variances = weights, (((before * above - after * below) / total) ** 2).sum(0) * chain_factor
        low, high, is_whole = self._ranges(draws, previous[:, :-1], -following[:, -2::-1])
        misplaced = self._misplaced(weights / total, high - low).repeat(2, 1)
        errors = xp.sqrt(xp.maximum(_at_knots(variances), (total + 2) ** -2.0) + misplaced**2)
        errors = xp.where(-following[:, -1:] < previous[:, -1:], errors, 0)
        values = xp.stack([low, high], -1).reshape(errors.shape)
        is_lost = (xp.isnan(moments.mean) | ~(total[:, 0] > 0))[:, None]
        at_knots = values, _at_knots(below), _at_knots(above), errors
        values, below, above, errors = (xp.where(is_lost, np.nan, x) for x in at_knots)
        return Histogram(moments.mean, moments.variance, values, below, above, is_whole), errors

    def _ranges(self, draws: AnyArray, previous: AnyArray, following: AnyArray) -> tuple[AnyArray, AnyArray, AnyArray]:
        """Each bin's two knots, and whether each variable takes whole numbers.

        The arguments are each bin's effective number of draws, and the nearest draw on each side of it.
        """
        (_, least, greatest), xp = self, namespace(*self, draws)
        # Large floats are all whole, whatever they measure.
        is_whole = ((least == xp.floor(least)) & (greatest == xp.floor(greatest))).all(1) & (abs(least).min(1) < 2**22)
        whole, has_span, has_previous, has_next = (
            is_whole[:, None],
            least < greatest,
            previous > -np.inf,
            following < np.inf,
        )
        reach = xp.where(has_span & (draws > _SPACINGS), (greatest - least) * (_SPACINGS / xp.maximum(draws, 1)), 0)
        low = xp.where(has_previous, xp.maximum(least - reach, previous / 2 + least / 2), least)
        high = xp.where(has_next, xp.minimum(greatest + reach, greatest / 2 + following / 2), greatest)
        low, high = xp.where(whole, least - has_span, low), xp.where(whole, greatest, high)
        # The knots of an empty bin lie anywhere between those of its neighbours.
        middle = xp.where(whole | ~has_next, previous, previous / 2 + following / 2)
        idle = xp.where(has_previous, middle, low.min(1, keepdims=True))
        return xp.where(least <= greatest, low, idle), xp.where(least <= greatest, high, idle), is_whole

    def _misplaced(self, masses: AnyArray, widths: AnyArray) -> AnyArray:
        """The error of interpolation. Where the density changes by a share c over a bin, it is c / 8 of the mass."""
        xp, has_span = namespace(masses, widths), self.least < self.greatest
        density = xp.where(has_span, masses / widths, 0)
        changes = (abs(density - x) / (density + x) for x in (xp.roll(density, k, 1) for k in (1, -1)))
        return xp.where(density > 0, masses * xp.fmin(xp.fmin(*changes), 1) / 4, 0)


def _added(grid: jax.Array, rows: int, row: jax.Array, bins: jax.Array, terms: jax.Array) -> jax.Array:
    """`[rows, variables, bins]`: the sums of `terms[draws]`, each in its `row`."""
    places, terms = (row * grid.size + bins).ravel(), jnp.broadcast_to(terms, bins.shape).ravel()
    return _scatter(jnp.zeros(rows * grid.size, terms.dtype), places, terms, "add").reshape(rows, *grid.shape)


def _extremes(grid: jax.Array, bins: jax.Array, values: jax.Array, counted: jax.Array) -> list[jax.Array]:
    def extreme(which: str, empty: float) -> jax.Array:
        start, terms = jnp.full(grid.size, empty, values.dtype), jnp.where(counted, values, empty)
        return _scatter(start, bins.ravel(), terms.ravel(), which).reshape(grid.shape)

    return [extreme("min", np.inf), extreme("max", -np.inf)]


def _scatter(start: jax.Array, places: jax.Array, terms: jax.Array, operation: str) -> jax.Array:
    """A CPU scatters flat arrays of scalars several times faster than rows."""
    update = getattr(start.at[places], operation)
    result: jax.Array = update(terms, mode="promise_in_bounds", wrap_negative_indices=False)
    return result


def _at_knots(at_edges: AnyArray) -> AnyArray:
    return at_edges.repeat(2, 1)[:, 1:-1]


def _running_max(array: AnyArray) -> AnyArray:
    return lax.cummax(array, array.ndim - 1) if is_traced(array) else np.maximum.accumulate(array, -1)
