"""Distributions of whole numbers."""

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
    log_sigmoid,
    poisson_term,
    special,
)
from jbn._cpd.distributions.reals import GammaDistribution
from jbn._runtime import in_float64, varying_with

_LEAST_MEAN = 1e-12
"""It stands for a mean of 0, whose logarithm no coefficient can hold."""
_FEW_TRIALS = 16
"""So many are drawn one by one."""
_NEARLY_NORMAL = 2.0**13
"""JAX draws a Poisson count in float32, which is biased for large means. Beyond this one, a skewed normal is closer."""


class _Count(Parametric):
    is_count = True
    support = "whole numbers from 0"
    _some_value = 0

    def supports(self, x: AnyArray) -> AnyArray:
        return is_whole(x)

    def link(self, x: AnyArray) -> AnyArray:
        return namespace(x).log(x + 0.5)

    def _tail(self, xp: Any, x: AnyArray, upper: bool) -> AnyArray:
        end = self.ends[1]
        between = self._tail_at(xp, xp.where((x < 0) | (x >= end), 0, xp.floor(x)), upper)
        return xp.where(x < 0, upper, xp.where(x >= end, not upper, between))

    @property
    def ends(self) -> tuple[AnyArray, AnyArray]:
        return 0, np.inf

    def _tail_at(self, xp: Any, count: AnyArray, upper: bool) -> AnyArray:
        raise NotImplementedError


class PoissonDistribution(_Count):
    """The parameter is the logarithm of the mean."""

    def draw(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        mean, (first, second) = jnp.exp(self.parameters[0]), jax.random.split(key)
        small = jax.random.poisson(first, jnp.where(mean < _NEARLY_NORMAL, mean, 0), shape).astype(self.dtype)
        z = jax.random.normal(second, shape, self.dtype)
        return jnp.where(mean < _NEARLY_NORMAL, small, jnp.round(mean + jnp.sqrt(mean) * z + (z**2 - 1) / 6))

    def statistics(self, x: AnyArray) -> tuple[AnyArray, ...]:
        return (x,)

    def estimate(self, *means: AnyArray) -> tuple[AnyArray, ...]:
        xp = namespace(*means)
        return (xp.log(xp.maximum(means[0], _LEAST_MEAN)),)

    def _log_density(self, xp: Any, x: AnyArray) -> AnyArray:
        log_mean, positive = self.parameters[0], xp.maximum(x, 1)
        if xp is jnp and self.dtype == np.float64:
            # This leaves six digits at a count of a billion, and needs no exponential for each state of each step.
            return x * xp.where(x > 0, log_mean, 0) - xp.exp(log_mean) - special(xp).gammaln(x + 1)
        return xp.where(x > 0, poisson_term(positive, log_mean - xp.log(positive)), -xp.exp(log_mean))

    def _tail_at(self, xp: Any, count: AnyArray, upper: bool) -> AnyArray:
        return (special(xp).gammainc if upper else special(xp).gammaincc)(count + 1, xp.exp(self.parameters[0]))

    def _moments(self, xp: Any) -> tuple[AnyArray, AnyArray]:
        return (mean := xp.exp(self.parameters[0])), mean


class NegativeBinomialDistribution(_Count):
    """The parameters are the logarithm of the mean, and the shape of the gamma that mixes a Poisson's mean."""

    def draw(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        first, second = jax.random.split(key)
        return PoissonDistribution(GammaDistribution(*self.parameters).draw_log(first, shape)).draw(second, shape)

    def _log_density(self, xp: Any, x: AnyArray) -> AnyArray:
        shape, odds = self.parameters[1], self._log_odds(xp)
        return binomial_term(shape, x, log_sigmoid(-odds), log_sigmoid(odds)) - xp.log1p(x / shape)

    def _tail_at(self, xp: Any, count: AnyArray, upper: bool) -> AnyArray:
        odds, expit = self._log_odds(xp), special(xp).expit
        is_poisson = self.parameters[1] > NEARLY_INFINITE * (1 + xp.exp(self.parameters[0]))
        shape = xp.where(is_poisson, 1, self.parameters[1])
        mixed = beta_tail(xp, shape, count + 1, expit(-odds), expit(odds), upper)
        return xp.where(is_poisson, PoissonDistribution(*self.parameters)._tail_at(xp, count, upper), mixed)

    def _moments(self, xp: Any) -> tuple[AnyArray, AnyArray]:
        mean = xp.exp(self.parameters[0])
        return mean, mean + mean**2 / self.parameters[1]

    def _log_odds(self, xp: Any) -> AnyArray:
        return self.parameters[0] - xp.log(self.parameters[1])


class BinomialDistribution(_Count):
    """The parameters are the log-odds of a success, and the trials. It is undefined unless those are a whole number."""

    support = "whole numbers from 0 to its trials"

    def supports(self, x: AnyArray) -> AnyArray:
        return is_whole(x) & is_whole(self.parameters[1]) & (x <= self.parameters[1])

    def draw(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        odds, trials = (jnp.broadcast_to(x, shape) for x in (self.parameters[0], self._trials))
        successes: jax.Array = in_float64(_binomial, (jax.random.bits(key, (2,), np.uint32), trials, odds), self.dtype)
        return successes

    def link(self, x: AnyArray) -> AnyArray:
        return namespace(x, self.parameters[1]).log((x + 0.5) / (abs(self.parameters[1] - x) + 0.5))

    def statistics(self, x: AnyArray) -> tuple[AnyArray, ...]:
        return x, self.parameters[1] - x

    def estimate(self, *means: AnyArray) -> tuple[AnyArray, ...]:
        xp = namespace(*means)
        successes, failures = (xp.log(xp.maximum(mean, _LEAST_MEAN)) for mean in means)
        return successes - failures, self.parameters[1]

    @property
    def ends(self) -> tuple[AnyArray, AnyArray]:
        return 0, self._trials

    @property
    def _trials(self) -> AnyArray:
        trials = self.parameters[1]
        return namespace(trials).where(is_whole(trials), trials, np.nan)

    def _log_density(self, xp: Any, x: AnyArray) -> AnyArray:
        odds, trials = self.parameters[:2]
        return binomial_term(x, trials - x, log_sigmoid(odds), log_sigmoid(-odds))

    def _tail_at(self, xp: Any, count: AnyArray, upper: bool) -> AnyArray:
        odds, expit = self.parameters[0], special(xp).expit
        return beta_tail(xp, xp.maximum(self._trials - count, 1), count + 1, expit(-odds), expit(odds), upper)

    def _moments(self, xp: Any) -> tuple[AnyArray, AnyArray]:
        mean = self._trials * special(xp).expit(self.parameters[0])
        return mean, mean * special(xp).expit(-self.parameters[0])


def is_whole(x: AnyArray) -> AnyArray:
    return (x >= 0) & (x < np.inf) & (x == namespace(x).floor(x))


def _binomial(key_data: jax.Array, trials: jax.Array, log_odds: jax.Array) -> jax.Array:
    """Count the uniform numbers below p, by drawing their median, which is a beta, and going on in one half.

    `jax.random.binomial` fails inside `shard_map`. Many trials need float64.
    """
    splitting, last = jax.random.split(jax.random.wrap_key_data(key_data, impl="threefry2x32"))

    def halve(carry: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        step, count, left, p = carry
        rank = jnp.maximum(jnp.ceil(left / 2), 1)
        gammas = jax.random.gamma(jax.random.fold_in(splitting, step), jnp.stack([rank, left + 1 - rank]).clip(1))
        median = gammas[0] / gammas.sum(0)
        above, below = (count + rank, left - rank, (p - median) / (1 - median)), (count, rank - 1, p / median)
        halves = zip(above, below, carry[1:], strict=True)
        return step + 1, *(jnp.where(left > _FEW_TRIALS, jnp.where(median < p, a, b), old) for a, b, old in halves)

    start: tuple[Any, ...] = varying_with((np.int32(0), 0 * trials, trials, jax.nn.sigmoid(log_odds)), key_data)
    _, count, left, p = jax.lax.while_loop(lambda carry: (carry[2] > _FEW_TRIALS).any(), halve, start)
    uniforms = jax.random.uniform(last, (*left.shape, _FEW_TRIALS), left.dtype)
    return jnp.asarray(count + 0 * p + ((uniforms < p[..., None]) & (np.arange(_FEW_TRIALS) < left[..., None])).sum(-1))
