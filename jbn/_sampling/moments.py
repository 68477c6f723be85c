"""From draws of continuous variables to means and variances with standard errors."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import matmul
from jbn._model.results import Moments
from jbn._runtime import cached_jit
from jbn._sampling.request import for_each_case
from jbn._sampling.tally import student_factor


def centred(values: jax.Array, log_weights: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """For `values[draws, variables]`: the normalised weights `[draws, 1]`, the means, and the deviations from them."""
    weights = jax.nn.softmax(log_weights)[:, None]
    origin = values[log_weights.argmax()]
    shifted = jnp.where(weights == 0, 0, values - origin)
    mean = (weights * shifted).sum(0)
    return weights, origin + mean, shifted - mean


@partial(cached_jit, static_argnums=2)
def moments_of(values: jax.Array, log_weights: jax.Array, chain_length: int) -> tuple[Moments, Moments]:
    """The moments and their standard errors: by the delta method, or from the differences between chains."""

    def one_case(values: jax.Array, log_weights: jax.Array) -> tuple[Moments, Moments]:
        weights, mean, deviations = centred(values, log_weights)
        variance = (weights * deviations**2).sum(0)

        def error(influences: jax.Array) -> jax.Array:
            terms = weights * influences
            if chain_length:
                chains = -(-len(terms) // chain_length)
                terms = jax.ops.segment_sum(terms, jnp.arange(len(terms)) // chain_length, chains)
                terms *= np.sqrt(chains / max(chains - 1, 1)).item() * student_factor(chains)
            return jnp.sqrt((terms**2).sum(0))

        return Moments(mean, variance), Moments(error(deviations), error(deviations**2 - variance))

    found: tuple[Moments, Moments] = for_each_case(one_case, log_weights.shape[:-1], values, log_weights)
    return found


@cached_jit
def joint_moments(values: jax.Array, log_weights: jax.Array) -> tuple[jax.Array, jax.Array]:
    def one_case(values: jax.Array, log_weights: jax.Array) -> tuple[jax.Array, jax.Array]:
        weights, mean, deviations = centred(values, log_weights)
        return mean, matmul(deviations.T, weights * deviations)

    found: tuple[jax.Array, jax.Array] = for_each_case(one_case, log_weights.shape[:-1], values, log_weights)
    return found
