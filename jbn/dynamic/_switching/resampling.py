"""Resampling without duplicates, and the effective size of a sample that it has thinned.

Fearnhead and Clifford (2003) keep a particle of weight w with probability min(w / c, 1), and then give it the weight
max(w, c). The threshold c makes these probabilities sum to the number of places.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn.dynamic._log_space import peak_of


class Thinned(NamedTuple):
    chosen: jax.Array
    logs: jax.Array
    """The new log weights, whose expected values are the old ones. A place that stays empty has -inf."""
    chances: jax.Array
    """The probability that each had of being kept."""
    is_exact: jax.Array
    """Whether nothing was dropped."""


def thin(key: jax.Array, logs: jax.Array, count: int) -> Thinned:
    """Keep `count` particles. The choice is systematic, so neighbours stand in for each other."""
    size, live = len(logs), logs > -np.inf
    if size <= count:
        chosen = jnp.minimum(jnp.arange(count), size - 1)
        return Thinned(
            chosen, jnp.pad(logs, (0, count - size), constant_values=-np.inf), jnp.ones(count), jnp.array(True)
        )
    is_exact = live.sum() <= count
    threshold = jnp.where(is_exact, -np.inf, _log_threshold(logs, count))
    chances = jnp.where(live, jnp.exp(jnp.minimum(logs - threshold, 0)), 0)
    ends = jnp.floor(jnp.cumsum(chances) + jax.random.uniform(key)).astype(np.int32)
    places = jnp.where(live & (jnp.diff(ends, prepend=0) > 0), ends - 1, count)
    chosen = jnp.full(count, -1, np.int32).at[places].set(jnp.arange(size, dtype=np.int32), mode="drop")
    filled, chosen = chosen >= 0, jnp.where(chosen < 0, logs.argmax(), chosen)
    return Thinned(chosen, jnp.where(filled, jnp.maximum(logs[chosen], threshold), -np.inf), chances[chosen], is_exact)


def _log_threshold(logs: jax.Array, count: int) -> jax.Array:
    """c is the least, over k, of the sum of all but the k largest weights divided by `count` - k."""
    rising = from_ordered(lax.sort(ordered(logs), is_stable=False))
    # In units of the last weight that could be kept for certain, c is from 1 to the number of weights.
    unit = rising[-count]
    weights = jnp.exp(jnp.minimum(rising - unit, np.log(2 * len(logs))))
    sums = weights[:-count].sum() + jnp.cumsum(weights[-count:])
    return unit + jnp.log((sums / np.arange(1, count + 1)).min())


def ordered(x: jax.Array) -> jax.Array:
    """Integers in the order of some float64 numbers. A CPU sorts them several times faster."""
    bits = lax.bitcast_convert_type(x, np.int64)
    return bits ^ ((bits >> 63) & np.iinfo(np.int64).max)


def from_ordered(bits: jax.Array) -> jax.Array:
    return lax.bitcast_convert_type(bits ^ ((bits >> 63) & np.iinfo(np.int64).max), np.float64)


def normalized(logs: jax.Array) -> jax.Array:
    """Weights that sum to 1 along the last axis, or are all 0."""
    weights = jnp.exp(logs - peak_of(logs, logs.ndim - 1))
    total = weights.sum(-1, keepdims=True)
    return weights / jnp.where(total == 0, 1, total)


def located(weights: jax.Array, marks: jax.Array) -> jax.Array:
    """Invert the distribution of many particles at some marks in [0, 1)."""
    ends = jnp.cumsum(weights)
    return jnp.minimum(jnp.searchsorted(ends, marks * ends[-1], "right"), (ends < ends[-1]).sum()).astype(np.int32)


def variance_of(weights: jax.Array, particles: jax.Array, chances: jax.Array) -> jax.Array:
    """The reciprocal of the effective size of a weighted sample whose members descend from `particles`.

    It is the sum of W^2 (1 - p), where W is the weight of a particle's descendants and p is the probability that it had
    of surviving so far, as in the variance of a Horvitz-Thompson estimate. A particle that was certain adds nothing.
    """
    return (jax.ops.segment_sum(weights, particles, len(chances)) ** 2 * (1 - chances)).sum()
