"""Distributions that have a density."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray, namespace
from jbn._cpd.distributions.base import (
    NEARLY_INFINITE,
    Parametric,
    beta_tail,
    binomial_term,
    incomplete_beta,
    poisson_term,
    special,
    stirling_remainder,
)

_LARGE_SHAPE = 1e4
"""From here the first guess at a gamma's shape has more digits than the digamma function would leave."""


def normal_log_density(deviations: AnyArray, scales: AnyArray) -> AnyArray:
    xp = namespace(deviations, scales)
    return -0.5 * (deviations / scales) ** 2 - (xp.log(scales) + 0.5 * math.log(2 * math.pi))


def uniform_log_density(values: AnyArray, low: AnyArray, high: AnyArray) -> AnyArray:
    xp = namespace(values, low, high)
    return xp.where((low <= values) & (values <= high), -xp.log(xp.where(high > low, high - low, 1)), -np.inf)


class NormalDistribution(Parametric):
    """The parameters are the mean and the standard deviation. If that is 0 there is a CDF, and no density."""

    @property
    def ends(self) -> tuple[AnyArray, AnyArray]:
        (mean, scale), xp = self.parameters[:2], namespace(*self.parameters)
        return xp.where(scale == 0, mean, -np.inf), xp.where(scale == 0, mean, np.inf)

    def draw(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        mean, scale = self.parameters[:2]
        return jnp.asarray(mean + scale * jax.random.normal(key, shape, self.dtype))

    def _log_density(self, xp: Any, x: AnyArray) -> AnyArray:
        return normal_log_density(x - self.parameters[0], self.parameters[1])

    def _tail(self, xp: Any, x: AnyArray, upper: bool) -> AnyArray:
        mean, scale = self.parameters[:2]
        smooth = special(xp).ndtr((mean - x if upper else x - mean) / xp.where(scale == 0, 1, scale))
        return xp.where((scale == 0) & ~xp.isnan(mean), x < mean if upper else x >= mean, smooth)

    def _moments(self, xp: Any) -> tuple[AnyArray, AnyArray]:
        return self.parameters[0], self.parameters[1] ** 2


class UniformDistribution(Parametric):
    """The parameters are the two ends."""

    @property
    def ends(self) -> tuple[AnyArray, AnyArray]:
        return self.parameters[0], self.parameters[1]

    def draw(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        return jax.random.uniform(key, shape, self.dtype, *self.parameters[:2])

    def _log_density(self, xp: Any, x: AnyArray) -> AnyArray:
        return uniform_log_density(x, *self.parameters[:2])

    def _tail(self, xp: Any, x: AnyArray, upper: bool) -> AnyArray:
        low, high = self.parameters[:2]
        return xp.clip((high - x if upper else x - low) / (high - low), 0, 1)

    def _moments(self, xp: Any) -> tuple[AnyArray, AnyArray]:
        low, high = self.parameters[:2]
        return (low + high) / 2, (high - low) ** 2 / 12


class StudentTDistribution(Parametric):
    """The parameters are the centre, the scale and the degrees of freedom."""

    def draw(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        center, scale, freedom = self.parameters
        return jnp.asarray(center + scale * jax.random.t(key, freedom, shape, self.dtype))

    def _log_density(self, xp: Any, x: AnyArray) -> AnyArray:
        center, scale, freedom = self.parameters
        half = freedom / 2
        # log Γ(half + 1/2) - log Γ(half) - log(half) / 2, without the terms that cancel.
        ratio = stirling_remainder(half + 0.5) - stirling_remainder(half) + (half - 0.5) * xp.log1p(1 / freedom) - 0.5
        return ratio + normal_log_density(0, scale) - (half + 0.5) * xp.log1p(((x - center) / scale) ** 2 / freedom)

    def _tail(self, xp: Any, x: AnyArray, upper: bool) -> AnyArray:
        center, scale, freedom = self.parameters
        t = (center - x if upper else x - center) / scale
        # Near the centre, the complement has the digits. At the centre it has no derivative, so t is moved off it.
        t = t + xp.where(t == 0, 1e-17, 0)
        is_near, square = abs(t) < 1, xp.minimum(t**2, 1e300)
        a, b = xp.where(is_near, 0.5, freedom / 2), xp.where(is_near, freedom / 2, 0.5)
        share = incomplete_beta(xp, a, b, xp.where(is_near, square, freedom) / (freedom + square))
        beyond = xp.where(abs(t) > 1e150, 0, xp.where(is_near, 1 - share, share) / 2)
        return xp.where(freedom > 10 * NEARLY_INFINITE, special(xp).ndtr(t), xp.where(t < 0, beyond, 1 - beyond))

    def _moments(self, xp: Any) -> tuple[AnyArray, AnyArray]:
        center, scale, freedom = self.parameters
        variance = xp.where(freedom > 2, scale**2 * freedom / xp.where(freedom > 2, freedom - 2, 1), np.inf)
        return xp.where(freedom > 1, center, np.nan), xp.where(freedom > 1, variance, np.nan)


class _Positive(Parametric):
    support = "numbers above 0"

    @property
    def ends(self) -> tuple[AnyArray, AnyArray]:
        return 0, np.inf

    def supports(self, x: AnyArray) -> AnyArray:
        return (x > 0) & (x < np.inf)

    def link(self, x: AnyArray) -> AnyArray:
        return namespace(x).log(x)

    def _from_log(self, logs: jax.Array) -> jax.Array:
        """A draw that underflows would lie outside the support."""
        return jnp.maximum(jnp.exp(logs), jnp.finfo(self.dtype).tiny)


class LogNormalDistribution(_Positive):
    """The parameters are the mean and the standard deviation of the logarithm."""

    def draw(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        return self._from_log(NormalDistribution(*self.parameters).draw(key, shape))

    def _log_density(self, xp: Any, x: AnyArray) -> AnyArray:
        return normal_log_density(xp.log(x) - self.parameters[0], self.parameters[1]) - xp.log(x)

    def _tail(self, xp: Any, x: AnyArray, upper: bool) -> AnyArray:
        logs = xp.log(xp.where(x <= 0, 1, x))
        return xp.where(x <= 0, upper, NormalDistribution(*self.parameters).tail(logs, upper=upper))

    def _moments(self, xp: Any) -> tuple[AnyArray, AnyArray]:
        center, scale = self.parameters[:2]
        mean = xp.exp(center + scale**2 / 2)
        return mean, mean**2 * xp.expm1(scale**2)


class GammaDistribution(_Positive):
    """The parameters are the logarithm of the mean, and the shape."""

    def draw(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        return self._from_log(self.draw_log(key, shape))

    def draw_log(self, key: jax.Array, size: tuple[int, ...]) -> jax.Array:
        log_mean, shape = self.parameters[:2]
        return jnp.asarray(log_mean - jnp.log(shape) + jax.random.loggamma(key, shape, size, self.dtype))

    def statistics(self, x: AnyArray) -> tuple[AnyArray, ...] | None:
        """The shape comes from their difference, for which float32 has too few digits."""
        return (x, namespace(x).log(x)) if x.dtype == np.float64 else None

    def estimate(self, *means: AnyArray) -> tuple[AnyArray, ...]:
        """Solve log(shape) - digamma(shape) = log(mean) - mean(log), by Newton's method in 1 / shape (Minka, 2002)."""
        xp = namespace(*means)
        log_mean = xp.log(xp.where(means[0] > 0, means[0], 1))
        gap = xp.maximum(log_mean - means[1], 1e-20)
        shape = (3 - gap + xp.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)
        for _ in range(4):
            small = xp.minimum(shape, _LARGE_SHAPE)
            error = xp.log(small) - special(xp).digamma(small) - gap
            better = 1 / (1 / small + error / (small - small**2 * special(xp).polygamma(1, small)))
            shape = xp.where(shape < _LARGE_SHAPE, better, shape)
        return log_mean, shape

    def _log_density(self, xp: Any, x: AnyArray) -> AnyArray:
        log_mean, shape = self.parameters[:2]
        return poisson_term(shape, xp.log(x) - log_mean) + xp.log(shape) - xp.log(x)

    def _tail(self, xp: Any, x: AnyArray, upper: bool) -> AnyArray:
        log_mean, shape = self.parameters[:2]
        is_end = (x <= 0) | (x == np.inf)
        between = (special(xp).gammaincc if upper else special(xp).gammainc)(
            shape, xp.where(is_end, 1, x) * shape * xp.exp(-log_mean)
        )
        return xp.where(is_end, (x <= 0) == upper, between)

    def _moments(self, xp: Any) -> tuple[AnyArray, AnyArray]:
        mean = xp.exp(self.parameters[0])
        return mean, mean**2 / self.parameters[1]


class BetaDistribution(Parametric):
    """The parameters are the log-odds of the mean, and the precision a + b."""

    support = "numbers between 0 and 1, without those two"

    @property
    def ends(self) -> tuple[AnyArray, AnyArray]:
        return 0, 1

    def supports(self, x: AnyArray) -> AnyArray:
        return (x > 0) & (x < 1)

    def draw(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        limits, x = jnp.finfo(self.dtype), jax.random.beta(key, *self._shapes(jnp), shape, self.dtype)
        return jnp.clip(x, limits.tiny, 1 - limits.epsneg)

    def link(self, x: AnyArray) -> AnyArray:
        return special(namespace(x)).logit(x)

    def _log_density(self, xp: Any, x: AnyArray) -> AnyArray:
        (a, b), log_x, log_rest = self._shapes(xp), xp.log(x), xp.log1p(-x)
        return binomial_term(a, b, log_x, log_rest) + xp.log(a * (b / (a + b))) - log_x - log_rest

    def _tail(self, xp: Any, x: AnyArray, upper: bool) -> AnyArray:
        return beta_tail(xp, *self._shapes(xp), xp.clip(x, 0, 1), xp.clip(1 - x, 0, 1), upper)

    def _moments(self, xp: Any) -> tuple[AnyArray, AnyArray]:
        odds, precision = self.parameters[:2]
        mean = special(xp).expit(odds)
        return mean, mean * special(xp).expit(-odds) / (precision + 1)

    def _shapes(self, xp: Any) -> tuple[AnyArray, AnyArray]:
        odds, precision = self.parameters[:2]
        return precision * special(xp).expit(odds), precision * special(xp).expit(-odds)
