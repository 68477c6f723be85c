"""The arithmetic of Dirichlet rows that lie end to end: float64 on the host, unless something is traced."""

import numbers
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray, Host, is_traced, namespace
from jbn._cpd.table import Rows
from jbn._errors import ArgumentError, FitWarning, warn


def log_gamma(x: AnyArray) -> AnyArray:
    from scipy import special

    return jax.scipy.special.gammaln(x) if is_traced(x) else special.gammaln(x)


def shares(rows: Rows, amounts: AnyArray, otherwise: AnyArray = 1.0) -> AnyArray:
    """Divide each row by its sum. A row that sums to zero is in proportion to `otherwise`."""
    return rows.normalize(namespace(amounts, otherwise).where(rows.sums(amounts) == 0, otherwise, amounts))


def mode(rows: Rows, alpha: AnyArray) -> AnyArray:
    """The densest point. A flat row is dense everywhere, and gives the middle."""
    if not is_traced(alpha) and ((alpha < 1) & (rows.lengths > 1)[rows.row_of]).any():
        warn(
            "A count below 1 makes the density infinite where its probability is 0, so there is no single mode. "
            "Such entries are 0 here, and a row with no count above 1 is its mean. Use mean(), or a stronger prior.",
            FitWarning,
        )
    return shares(rows, namespace(alpha).maximum(alpha - 1, 0), alpha)


def log_marginal_likelihoods(rows: Rows, alpha: AnyArray, counts: AnyArray) -> AnyArray:
    """For each row: the log-probability of one sequence with these counts, with the parameters integrated out."""

    def rise(start: AnyArray, steps: AnyArray) -> AnyArray:
        return log_gamma(start + steps) - log_gamma(start)

    return rows.totals(rise(alpha, counts)) - rise(rows.totals(alpha), rows.totals(counts))


def interval(rows: Rows, alpha: AnyArray, level: float) -> tuple[Host, Host]:
    """The central credible interval of each entry, which alone has a beta distribution."""
    from scipy import special

    if is_traced(alpha):
        raise ArgumentError("JAX has no quantiles of a beta distribution. Take intervals outside jit and vmap.")
    if not isinstance(level, numbers.Real) or not 0 < float(level) < 1:
        raise ArgumentError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    rest, tail = rows.sums(alpha) - alpha, (1 - level) / 2
    low, high = (np.where(rest > 0, special.betaincinv(alpha, rest, q), 1) for q in (tail, 1 - tail))
    return low, high


@partial(jax.jit, static_argnames=("rows", "dtype"))
def draw(key: jax.Array, rows: Rows, alpha: AnyArray, dtype: np.dtype[Any]) -> jax.Array:
    """Draw every row. Small counts give gamma variates that underflow, so the draws are logarithms."""
    return rows.softmax(jax.random.loggamma(key, jnp.asarray(alpha, dtype), dtype=dtype), True)
