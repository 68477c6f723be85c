"""The sum of a number of independent terms."""

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray
from jbn._cpd.distributions.base import Distribution, Parametric
from jbn._cpd.distributions.counts import is_whole
from jbn._runtime import varying_with

MAX_TERMS = 2**20
"""Each term is drawn, so a count that has run away must not hang a sampler."""


class SumDistribution(Distribution):
    """It has no density and no CDF in closed form. It is undefined unless `count` is a whole number."""

    def __init__(self, count: AnyArray, term: Parametric) -> None:
        self.count, self.term = count, term

    def draw(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        count, term = jnp.asarray(self.count), self.term
        is_defined = is_whole(count) & (count <= MAX_TERMS)

        def add(i: jax.Array, sums: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            # Kahan's sum, since float32 would drop the late terms' digits.
            total, lost = sums
            amount = jnp.where(i < count, term.draw(jax.random.fold_in(key, i), shape), 0) + lost
            return total + amount, amount - (total + amount - total)

        zero = varying_with(jnp.zeros(shape, term.dtype), (key, count, term.parameters))
        total = jax.lax.fori_loop(0, jnp.where(is_defined, count, 0).max().astype(np.int32), add, (zero, zero))[0]
        return jnp.where(is_defined, total, np.nan)
