"""Sums over the draws in each bin of a grid, and the histograms that they give.

Tallies on one grid add up, whatever their number of draws. Making one needs JAX. All else also works on NumPy arrays.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._arrays import AnyArray, is_traced, namespace
from jbn._model.results import Histogram, Moments
from jbn._sampling.grid import bins_of

_RUN = 2**12
"""The most weights that are added one after another, since a running sum in float32 drifts."""
_SPACINGS = 4
"""A gap between two bins' draws is closed if it is within so many of their mean spacings on each side."""


class Tally(NamedTuple):
    """The extremes of a bin make its point mass exact if it has one value, and keep probability out of empty gaps."""

    sums: AnyArray
    """`[variables, bins, 2]`: the sums of w and w^2. For chains, `[variables, bins, groups of chains]`: the counts."""
    extremes: AnyArray
    """`[variables, bins, 2]`: the greatest -x and x, or -inf in an empty bin."""

    @staticmethod
    def none(shape: tuple[int, ...], dtype: np.dtype[np.floating], width: int = 2) -> "Tally":
        return Tally(jnp.zeros((*shape, width), dtype), jnp.full((*shape, 2), -np.inf, dtype))

    @staticmethod
    def of(grid: jax.Array, values: jax.Array, weights: jax.Array) -> "Tally":
        """For `values[variables, draws]`."""
        bins, runs = bins_of(grid, values), jnp.arange(len(weights), dtype=np.int32) // _RUN
        sums = jnp.zeros((-(-len(weights) // _RUN) * grid.size, 2), weights.dtype)
        sums = sums.at[runs * grid.size + bins].add(jnp.stack([weights, weights**2], -1), mode="promise_in_bounds")
        return Tally(sums.reshape(-1, *grid.shape, 2).sum(0), _extremes(grid, bins, values, weights > 0))

    @staticmethod
    def of_chains(grid: jax.Array, values: jax.Array, counted: jax.Array, groups: jax.Array, width: int) -> "Tally":
        """`groups[draws]` says which of `width` groups of chains each draw is from."""
        bins, counts = bins_of(grid, values), jnp.zeros(grid.size * width, values.dtype)
        counts = counts.at[bins * width + groups].add(counted.astype(counts.dtype), mode="promise_in_bounds")
        return Tally(counts.reshape(*grid.shape, width), _extremes(grid, bins, values, counted))

    def scaled(self, factors: AnyArray) -> "Tally":
        """With the weights and their squares multiplied by `factors[2]`."""
        return Tally(self.sums * factors, namespace(factors, *self).where(factors[0] > 0, self.extremes, -np.inf))

    def plus(self, other: "Tally") -> "Tally":
        return Tally(self.sums + other.sums, namespace(*self, *other).maximum(self.extremes, other.extremes))

    def histogram(self, moments: Moments, chain_factor: float | None = None) -> tuple[Histogram, AnyArray]:
        """The histograms, with two knots for each bin, and the standard errors of their cumulative probabilities.

        Those come from the delta method, or with a `chain_factor` from the differences between groups of chains. None
        is less than the share of the heaviest draw, unless all draws are equal.
        """
        xp = namespace(*self, moments.mean)
        before, after = _cumulative(self.sums), _cumulative(self.sums[:, ::-1])[:, ::-1]
        if chain_factor is None:
            weights, lower, upper = self.sums[..., 0], before[..., 0], after[..., 0]
            draws = weights * (weights / xp.where(self.sums[..., 1] > 0, self.sums[..., 1], np.inf))
        else:
            weights, lower, upper = self.sums.sum(-1), before.sum(-1), after.sum(-1)
            draws = weights
        # Prefix sums that are added in a tree need not be monotonic to the last digit.
        lower, upper = _running_max(lower), _running_max(upper[:, ::-1])[:, ::-1]
        total = lower[:, -1:]
        below, above = xp.where(upper == 0, 1, lower / total), xp.where(lower == 0, 1, upper / upper[:, :1])
        if chain_factor is None:
            variances = (before[..., 1] * above**2 + after[..., 1] * below**2) / total / total
        else:
            deviations = (before * above[..., None] - after * below[..., None]) / total[..., None]
            variances = (deviations**2).sum(-1) * chain_factor
        values, is_whole, roughness = self._knots(weights, draws)
        errors = xp.sqrt(xp.maximum(_at_knots(variances), (total + 2) ** -2.0) + (roughness / total).repeat(2, 1) ** 2)
        errors = xp.where(
            self.extremes[..., 1].max(1, keepdims=True) > -self.extremes[..., 0].max(1)[:, None], errors, 0
        )
        is_lost = (xp.isnan(moments.mean) | ~(total[:, 0] > 0))[:, None]
        values, below, above, errors = (
            xp.where(is_lost, np.nan, x) for x in (values, _at_knots(below), _at_knots(above), errors)
        )
        return Histogram(moments.mean, moments.variance, values, below, above, is_whole), errors

    def _knots(self, weights: AnyArray, draws: AnyArray) -> tuple[AnyArray, AnyArray, AnyArray]:
        """The knots' values, whether all are whole, and for each bin the weight that interpolation may misplace."""
        xp, least, greatest = namespace(*self, weights), -self.extremes[..., 0], self.extremes[..., 1]
        is_filled, ends = least <= greatest, np.full((len(least), 1), np.inf, least.dtype)
        # Large floats are all whole, whatever they measure.
        has_digits = abs(self.extremes).min((1, 2)) < 2**22
        is_whole = (self.extremes == xp.floor(self.extremes)).all((1, 2)) & has_digits
        previous = xp.concatenate([-ends, _running_max(greatest)[:, :-1]], 1)
        following = xp.concatenate([-_running_max(-least[:, ::-1])[:, -2::-1], ends], 1)
        spans = xp.where(is_filled, greatest - least, 0)
        reach = xp.where(draws > _SPACINGS, spans * (_SPACINGS / xp.maximum(draws, 1)), 0)
        low = xp.where(previous > -np.inf, xp.maximum(least - reach, previous / 2 + least / 2), least)
        high = xp.where(following < np.inf, xp.minimum(greatest + reach, greatest / 2 + following / 2), greatest)
        low, high = xp.where(is_whole[:, None], least - (spans > 0), low), xp.where(is_whole[:, None], greatest, high)
        values = xp.where(is_filled[..., None], xp.stack([low, high], -1), -np.inf).reshape(len(low), -1)
        values = xp.maximum(_running_max(values), xp.where(is_filled, low, np.inf).min(1, keepdims=True))
        # Where the density changes by a share c over a bin, a straight line misplaces c / 8 of the bin's weight.
        density = xp.where(spans > 0, weights / xp.where(spans > 0, high - low, 1), 0)
        changes = [
            abs(density - x) / xp.where(spans > 0, density + x, 1) for x in (xp.roll(density, k, 1) for k in (1, -1))
        ]
        return values, is_whole, xp.where(density > 0, weights * xp.minimum(*changes) / 4, 0)


def _extremes(grid: jax.Array, bins: jax.Array, values: jax.Array, counted: jax.Array) -> jax.Array:
    both = jnp.where(counted[:, None], jnp.stack([-values, values], -1), -jnp.inf)
    empty = jnp.full((grid.size, 2), -jnp.inf, values.dtype)
    return empty.at[bins].max(both, mode="promise_in_bounds").reshape(*grid.shape, 2)


def _cumulative(sums: AnyArray) -> AnyArray:
    """The sums before each bin, and after the last."""
    xp = namespace(sums)
    return xp.concatenate([xp.zeros_like(sums[:, :1]), xp.cumsum(sums, 1)], 1)


def _at_knots(at_edges: AnyArray) -> AnyArray:
    return at_edges.repeat(2, 1)[:, 1:-1]


def _running_max(array: AnyArray) -> AnyArray:
    return lax.cummax(array, 1) if is_traced(array) else np.maximum.accumulate(array, 1)
