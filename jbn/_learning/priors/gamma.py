"""Gamma variates, by the rejection method of Marsaglia and Tsang (2000) on whole arrays.

For a shape a >= 1, let d = a - 1/3 and t = x / (3 sqrt(d)), with x standard normal. An accepted d (1 + t)^3 is
Gamma(a). For a < 1, Gamma(a) = Gamma(a + 1) U^(1 / a), with U uniform.

`jax.random.gamma` splits keys and runs nested loops for each entry, which is many times slower on a CPU.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap

from jbn._runtime import threefry

_REJECTED = -np.inf
"""It stands for a rejected proposal."""
_GROUP = 32
"""The entries whose rejections are the bits of one word."""
_SERIES_BELOW = {np.dtype(np.float32): 0.1, np.dtype(np.float64): 0.005}
"""The |t| below which six terms of a series are more accurate than `log1p` less its first three terms."""


def gamma_variates(key: jax.Array, shapes: jax.Array) -> jax.Array:
    """Draw Gamma(shape, 1) for each entry. A shape of 0 gives 0, and a negative, infinite or NaN one gives NaN."""
    return _scales(shapes) * jnp.exp(_log_ratios(_seed(key), shapes))


def log_gamma_variates(key: jax.Array, shapes: jax.Array) -> jax.Array:
    """The logarithms of `gamma_variates`, which stay finite where a small shape makes those underflow."""
    return jnp.log(_scales(shapes)) + _log_ratios(_seed(key), shapes)


def _is_valid(shapes: jax.Array) -> jax.Array:
    return (shapes >= 0) & (shapes < np.inf)


def _scales(shapes: jax.Array) -> jax.Array:
    """The d of each entry, as a constant. An invalid shape gets one with which the loop ends."""
    shapes = jnp.where(_is_valid(shapes), jax.lax.stop_gradient(shapes), 1)
    return jnp.where(shapes < 1, shapes + 2 / 3, shapes - 1 / 3)


@jax.custom_jvp
def _log_ratios(seed: jax.Array, shapes: jax.Array) -> jax.Array:
    """log(variate / d). It is near 0 for a large shape, where log(variate) would round away part of the spread."""
    accepted = _accepted(seed, _scales(shapes).ravel()).reshape(shapes.shape)
    boost, _ = _uniforms(seed, jnp.uint32(0), shapes)
    logs = 3 * accepted + jnp.where(shapes < 1, jnp.log(boost) / jnp.abs(shapes), 0)
    return jnp.where(_is_valid(shapes), logs, np.nan)


@_log_ratios.defjvp
def _implicit_derivative(
    primals: tuple[jax.Array, jax.Array], tangents: tuple[jax.Array, jax.Array]
) -> tuple[jax.Array, jax.Array]:
    """The derivative of log(variate) in the shape, at a fixed quantile (Figurnov and others, 2018)."""
    seed, shapes = primals
    ratios, limits = _log_ratios(seed, shapes), jnp.finfo(shapes.dtype)
    # The derivative grows as 1 / shape^2, and its overflow would turn that of a variate of 0 into NaN.
    vanishes = shapes < limits.tiny**0.25
    a, logs = jnp.where(vanishes, 1, shapes), jnp.where(vanishes, 0, jnp.log(_scales(shapes)) + ratios)
    # Near 0 the distribution function is x^a / gamma(a + 1), which gives the derivative where x underflows.
    is_small = logs < np.log(limits.eps)
    # For a large shape JAX's series is slow and inexact, and a fixed quantile is a fixed normal x.
    is_large = shapes > limits.eps**-0.5
    moderate = jnp.where(is_large, 1, a)
    variates = _scales(moderate) * jnp.exp(jnp.where(is_small | vanishes | is_large, 0, ratios))
    of_small = (jax.lax.digamma(a + 1) - logs) / a
    of_large = (1 + 1.5 * jnp.expm1(-jnp.where(is_large, ratios, 0) / 3)) / jnp.where(is_large, a - 1 / 3, 1)
    of_moderate = jax.lax.random_gamma_grad(moderate, variates) / variates
    slopes = jnp.where(is_small, of_small, jnp.where(is_large, of_large, of_moderate))
    return ratios, jnp.where(vanishes, 0, slopes) * tangents[1]


def _accepted(seed: jax.Array, scales: jax.Array) -> jax.Array:
    """An accepted log(1 + t) for each d of a flat array, from the streams above 0.

    At least 95% of proposals are accepted, so after one for every entry, a round retries only the first rejected entry
    of each group. The rounds go on until none is left.
    """
    padded = jnp.pad(scales, (0, -len(scales) % _GROUP), constant_values=1)
    first, starts = _propose(seed, jnp.uint32(1), padded), jnp.arange(0, len(padded), _GROUP, dtype=np.uint32)
    flags = (first == _REJECTED).reshape(len(starts), _GROUP).astype(np.uint32)
    rejections = (flags << jnp.arange(_GROUP, dtype=np.uint32)[None]).sum(1, dtype=np.uint32)

    def retry(state: tuple[jax.Array, jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array, jax.Array]:
        stream, pending, logs = state
        lowest = pending & -pending
        places = jnp.where(pending > 0, starts + jax.lax.population_count(lowest - 1), len(padded))
        proposals = _propose(seed, stream, padded.at[places].get(mode="clip"))
        pending = jnp.where(proposals == _REJECTED, pending, pending ^ lowest)
        return stream + 1, pending, logs.at[places].set(proposals, mode="drop")

    *_, logs = jax.lax.while_loop(lambda state: _any_in_batch(state[1]), retry, (jnp.uint32(2), rejections, first))
    return logs[: len(scales)]


@custom_vmap
def _any_in_batch(flags: jax.Array) -> jax.Array:
    """`flags.any()`, but with one answer for a whole `vmap`. A further round leaves a finished draw as it is.

    With an answer for each draw, JAX would copy the loop's state in every round, to keep that of the finished ones.
    """
    return flags.any()


@_any_in_batch.def_vmap
def _over_batch(_size: int, _is_batched: object, flags: jax.Array) -> tuple[jax.Array, bool]:
    return _any_in_batch(flags), False


def _propose(seed: jax.Array, stream: jax.Array, scales: jax.Array) -> jax.Array:
    """One log(1 + t) for each d, or `_REJECTED`."""
    u, v = _uniforms(seed, stream, scales)
    t = jax.lax.erf_inv(2 * u - 1) * jnp.sqrt(2 / 9 / scales)
    return jnp.where((t > -1) & (jnp.log(v) < scales * _log_acceptance(t)), jnp.log1p(t), _REJECTED)


def _log_acceptance(t: jax.Array) -> jax.Array:
    """The log-probability of accepting t, over d: 3 (log(1 + t) - t + t^2 / 2 - t^3 / 3).

    A large d multiplies any rounding, and its t is so small that those terms would cancel, so it takes the series.
    """
    series = -(t**4) * (1 / 4 - t * (1 / 5 - t * (1 / 6 - t * (1 / 7 - t * (1 / 8 - t / 9)))))
    direct = jnp.log1p(t) - t * (1 - t * (1 / 2 - t / 3))
    return 3 * jnp.where(jnp.abs(t) < _SERIES_BELOW[t.dtype], series, direct)


def _seed(key: jax.Array) -> jax.Array:
    """Two words from a key of any kind. `jax.random.bits` would give an "rbg" key other words under `vmap`."""
    seed = jax.random.key(0, impl="threefry2x32")
    for word in jax.random.key_data(key):
        seed = jax.random.fold_in(seed, word)
    return jax.random.key_data(seed)


def _uniforms(seed: jax.Array, stream: jax.Array, like: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Two arrays of the shape and dtype of `like`, uniform strictly between 0 and 1. Each stream has its own."""
    places = jnp.arange(like.size, dtype=np.uint32).reshape(like.shape)
    words = threefry(seed, places, 2 * stream)
    if like.dtype == np.float64:
        lows = threefry(seed, places, 2 * stream + 1)
        u, v = ((high.astype(np.uint64) << 20) | (low >> 12) for high, low in zip(words, lows, strict=True))
    else:
        u, v = (word >> 9 for word in words)
    step = float(jnp.finfo(like.dtype).eps)
    return (u.astype(like.dtype) + 0.5) * step, (v.astype(like.dtype) + 0.5) * step
