"""The arithmetic of Dirichlet rows in one flat array: float64 on the host, unless something is traced."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from jbn._arguments import checked_level
from jbn._arrays import AnyArray, Host, is_traced, namespace, safe_log
from jbn._cpd import Rows
from jbn._errors import ArgumentError, FitWarning, warn
from jbn._learning.priors.gamma import log_gamma_variates
from jbn._runtime import cached_jit

_LONGEST_LOG = 64
"""More than minus the logarithm of any uniform draw, which the gamma sampler divides by a count."""


def shares(rows: Rows, amounts: AnyArray, otherwise: AnyArray = 1.0) -> AnyArray:
    """Divide each row by its sum. A row that sums to zero is in proportion to `otherwise`."""
    return rows.normalize(namespace(amounts, otherwise).where(rows.sums(amounts) == 0, otherwise, amounts))


def mode(rows: Rows, alpha: AnyArray) -> AnyArray:
    """The mode of each row. A row of ones, whose density is flat, gives its mean."""
    if not is_traced(alpha) and ((alpha < 1) & (rows.lengths > 1)[rows.row_of]).any():
        warn(
            "A count below 1 makes the density infinite where its probability is 0, so there is no single mode. "
            "Such entries are 0 here, and a row with no count above 1 is its mean. Use mean(), or a stronger prior.",
            FitWarning,
        )
    return shares(rows, namespace(alpha).maximum(alpha - 1, 0), alpha)


def log_marginal_likelihoods(rows: Rows, alpha: AnyArray, counts: AnyArray, against: AnyArray = None) -> AnyArray:
    """For each row: the log-probability of one sequence with these counts, with the parameters integrated out.

    With `against`, the sequence's log-likelihood under those probabilities is subtracted. Log-gamma functions of large
    counts would cancel in float32, so their leading terms are combined analytically.
    """
    xp, weight, seen = namespace(alpha, counts, against), rows.sums(alpha), rows.sums(counts)
    before, after = alpha / weight, (alpha + counts) / (weight + seen)
    if against is None:
        fit = counts * xp.log(after)
    else:
        fit = _deviance(counts, seen * against) - _deviance(counts, seen * after)
    change = (counts - seen * before) / ((weight + seen) * before)
    shift = alpha * xp.where(change > -0.5, xp.log1p(xp.maximum(change, -0.5)), xp.log(after / before))
    by_entry = fit + shift + (_gamma_rest(alpha + counts) - _gamma_rest(alpha))
    return rows.totals(by_entry) - (_gamma_rest(rows.totals(alpha + counts)) - _gamma_rest(rows.totals(alpha)))


def log_dirichlet_multinomial(rows: Rows, alpha: AnyArray, counts: AnyArray) -> AnyArray:
    """For each row: the log-probability of these counts in any order."""
    xp = namespace(counts)

    def factorial_rest(n: AnyArray) -> AnyArray:
        return xp.where(n > 0, _gamma_rest(xp.where(n > 0, n, 1)) + safe_log(n), 0)

    orders = factorial_rest(rows.totals(counts)) - rows.totals(factorial_rest(counts))
    return log_marginal_likelihoods(rows, alpha, counts, shares(rows, counts)) + orders


def _deviance(counts: AnyArray, expected: AnyArray) -> AnyArray:
    """n log(n / m) - (n - m), which a rounding of m hardly changes."""
    xp, gap = namespace(counts, expected), counts - expected
    relative = gap / xp.where(expected > 0, expected, 1)
    logs = xp.where(relative > -0.5, xp.log1p(xp.maximum(relative, -0.5)), safe_log(counts) - safe_log(expected))
    return counts * logs - gap


def _gamma_rest(x: AnyArray) -> AnyArray:
    """log gamma(x) - (x log x - x), by Stirling's series where x is large."""
    xp = namespace(x)
    small, y = xp.minimum(x, 21.0), 1 / xp.maximum(x, 19.0)
    series = xp.log(2 * np.pi * y) / 2 + y * (1 / 12 - y**2 * (1 / 360 - y**2 * (1 / 1260 - y**2 / 1680)))
    log_gamma = jax.scipy.special.gammaln if is_traced(x) else special.gammaln
    return xp.where(x < 20, log_gamma(small) - small * (xp.log(small) - 1), series)


def interval(rows: Rows, alpha: AnyArray, level: float) -> tuple[Host, Host]:
    """The central credible interval of each entry, which alone has a beta distribution."""
    if is_traced(alpha):
        raise ArgumentError("JAX has no quantiles of a beta distribution. Take intervals outside jit and vmap.")
    checked_level(level)
    rest, tail = rows.sums(alpha) - alpha, (1 - level) / 2
    low, high = (np.where(rest > 0, special.betaincinv(alpha, rest, q), 1) for q in (tail, 1 - tail))
    return low, high


def draw(key: jax.Array, rows: Rows, alpha: AnyArray, dtype: np.dtype[Any]) -> jax.Array:
    """Draw every row."""
    if not is_traced(alpha):
        peaks, limits = rows.maxima(np.asarray(alpha)), np.finfo(dtype)
        if (is_extreme := (peaks > limits.max) | ((peaks > 0) & (peaks < _LONGEST_LOG * limits.tiny))).any():
            raise ArgumentError(
                f"A distribution whose largest count is {peaks[is_extreme][0]:g} cannot be drawn in {limits.dtype}."
            )
    return _draw(key, rows, alpha, dtype)


@partial(cached_jit, static_argnums=(1, 3))
def _draw(key: jax.Array, rows: Rows, alpha: AnyArray, dtype: np.dtype[Any]) -> jax.Array:
    """Small counts give gamma variates that underflow, so the draws are logarithms."""
    return rows.softmax(log_gamma_variates(key, jnp.asarray(alpha, dtype)), True)
