"""The normals of many particles as a mixture of few, so that a result does not grow with the particles."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._model.results import Mixture
from jbn.dynamic._switching.resampling import ordered

MOST_COMPONENTS = 128

_CLASS_BITS = 12
"""A class of variances shares the exponent and the first bit of the mantissa. The last class is for weights of 0."""


def reduced(weights: jax.Array, means: jax.Array, variances: jax.Array) -> Mixture:
    """Merge neighbouring components of one mixture. That keeps its mean and its variance, and its point masses apart.

    The components are sorted by class of variance and then by mean, and cut into runs. Half of the cuts are spread by
    weight. The others go by the distance between neighbours, so that they fall between modes and in the tails.
    """
    size, count = len(weights), MOST_COMPONENTS
    if size <= count:
        return Mixture(weights, means, variances)
    classes = jnp.where(weights > 0, ordered(abs(variances)) >> (63 - _CLASS_BITS), 2**_CLASS_BITS - 1)
    # One sort of integers that hold the class, the leading bits of the mean, and the index.
    index_bits, offsets = size.bit_length(), ordered(means - (weights * means).sum())
    leading = (offsets >> (_CLASS_BITS + index_bits)) + 2 ** (63 - _CLASS_BITS - index_bits)
    keys = ((classes - 2 ** (_CLASS_BITS - 1)) << (64 - _CLASS_BITS)) + (leading << index_bits) + np.arange(size)
    order = lax.sort(keys, is_stable=False) & (2**index_bits - 1)
    weights, means, variances, classes = (x[order] for x in (weights, means, variances, classes))

    apart, widths = abs(jnp.diff(means)), jnp.sqrt(variances[1:]) + jnp.sqrt(variances[:-1])
    steps = jnp.where(apart < widths, apart / widths, apart > 0)
    distances = jnp.cumsum(jnp.pad(jnp.where(jnp.diff(classes) > 0, 1, steps) * (weights[1:] > 0), (1, 0)))
    shares = distances / jnp.where(distances[-1] > 0, distances[-1], 1) + jnp.cumsum(weights) - weights
    runs = (shares * (count / 2 - 1)).astype(np.int32) + (variances > 0)
    runs = jnp.where(weights > 0, jnp.where((weights > 0).sum() <= count, np.arange(size), runs), count)

    totals = jax.ops.segment_sum(weights, runs, count)
    # Measured from one of its members, a run of equal point masses stays a point mass.
    origins = jnp.where(totals > 0, jax.ops.segment_max(means, runs, count), means[0])
    own = jnp.minimum(runs, count - 1)

    def average(x: jax.Array) -> jax.Array:
        return jax.ops.segment_sum(weights * x, runs, count) / jnp.where(totals > 0, totals, 1)

    centres = origins + average(means - origins[own])
    return Mixture(totals, centres, average(variances + (means - centres[own]) ** 2))
