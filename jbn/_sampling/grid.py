"""The bins in which the draws of numeric variables are counted. A pilot sample places them, before the counting.

A grid is `[variables, bins]`: the greatest value of each bin, in order, and infinity for the last. Its edges are of
three kinds. Order statistics of the pilot follow the modes and isolate the point masses. Edges that are even in
asinh((x - median) / scale) reach the tails that the pilot missed. And edges that are even in log |x| approach zero.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._runtime import cached_jit
from jbn._sampling.parallel import varying

_MOST_BINS, _FEWEST_BINS = 2**11, 2**5
_BINS_IN_A_CASE = 2**17
"""Those of all its variables. More would take longer to add up than to fill."""
_BINS_IN_A_BATCH = 2**25
"""A bin becomes two knots of four numbers each, so in float32 these take 1 GiB."""


def num_bins(draws: int, variables: int, cases: int) -> int:
    """Enough that interpolation errs less than sampling does, if memory allows. Few sizes mean few compilations."""
    bins = _MOST_BINS if draws >= 2**17 or variables * cases <= 8 else 2**9 if draws >= 2**12 else 2**7
    if bins * variables > _BINS_IN_A_CASE:
        bins = min(bins, 2**9)
    while bins > _FEWEST_BINS and bins * variables * cases > _BINS_IN_A_BATCH:
        bins //= 2
    return bins


def pilot_size(bins: int) -> int:
    return max(bins // 2, 64)


def pilot_of(values: jax.Array, log_weights: jax.Array, bins: int) -> jax.Array:
    """Resample `values[variables, draws]` for a grid of so many bins.

    The weights are flattened to 1 / (1 + log(heaviest / w)), so that where one draw outweighs all others, the next
    best still give a scale. If no draw has weight, all count alike.
    """
    usable = jnp.isfinite(log_weights)
    gaps = jnp.where(usable, log_weights, -jnp.inf).max() - log_weights
    ends, size = jnp.cumsum(jnp.where(usable, 1 / (1 + gaps), ~usable.any())), pilot_size(bins)
    chosen = jnp.searchsorted(ends, (np.arange(size, dtype=ends.dtype) + 0.5) / size * ends[-1])
    return jnp.nan_to_num(jnp.take(values, chosen, 1, mode="clip"), posinf=0, neginf=0)


@partial(cached_jit, static_argnums=1)
def place_grid(pilot: jax.Array, bins: int) -> jax.Array:
    """The grid for `pilot[variables, draws]`."""
    pilot, dtype, limits = _sorted(pilot), pilot.dtype, jnp.finfo(pilot.dtype)
    # Cosine spacing takes more of the ranks near the ends. The extremes and zero come twice, as likely point masses.
    even = np.linspace(0, 1, bins // 4 - 4)
    ranks = np.round((even + (1 - np.cos(np.pi * even)) / 2) / 2 * (pilot.shape[1] - 1)).astype(np.int32)
    ordered = [pilot[:, np.append(ranks, [0, -1])], jnp.zeros((len(pilot), 2), dtype)]

    median = pilot[:, pilot.shape[1] // 2, None]
    scale = _typical(pilot - median, jnp.where(median == 0, 1, abs(median)) / 500) / 2
    steps = np.linspace(-1, 1, 5 * bins // 8)
    stretched = median + scale * np.sinh(12 * steps + 32 * steps**5).astype(dtype)

    size = _typical(pilot, 1)
    nearest = jnp.where(pilot == 0, size, abs(pilot)).min(1, keepdims=True)
    exponents = np.linspace(0, 2, bins // 8 - 1, dtype=dtype)
    small = jnp.where(pilot[:, :1] + pilot[:, -1:] < 0, -size, size) * (nearest / size) ** exponents

    edges = _sorted(jnp.clip(jnp.concatenate([*ordered, stretched, small], 1), limits.min, limits.max))
    edges = jnp.concatenate([edges, jnp.full((len(pilot), 1), jnp.inf, dtype)], 1)
    # A repeated edge gets a bin that holds that value alone. XLA may flush the neighbours of zero to zero.
    just_below = jnp.minimum(jnp.nextafter(edges, -jnp.inf), edges - limits.tiny)
    return jnp.where(edges == jnp.roll(edges, -1, 1), just_below, edges)


def bins_of(grid: jax.Array, values: jax.Array) -> jax.Array:
    """The bin of each of `values[variables, draws]`, as an index into the flattened grid, by bisection."""
    (variables, bins), edges = grid.shape, grid.ravel()

    def halve(step: jax.Array, index: jax.Array) -> jax.Array:
        half = np.int32(bins // 2) >> step.astype(np.int32)
        edge = edges.at[index + half - 1].get(mode="promise_in_bounds", wrap_negative_indices=False)
        return index + half * (edge < values)

    first = jnp.broadcast_to(bins * jnp.arange(variables, dtype=np.int32)[:, None], values.shape)
    index: jax.Array = lax.fori_loop(0, bins.bit_length() - 1, halve, varying(first))
    return index


def _typical(values: jax.Array, default: jax.Array | float) -> jax.Array:
    """The geometric mean of the sizes that are not zero, along the last axis."""
    count = (values != 0).sum(-1, keepdims=True, dtype=values.dtype)
    logs = jnp.log(jnp.where(values == 0, 1, jnp.minimum(abs(values), jnp.finfo(values.dtype).max)))
    return jnp.where(count > 0, jnp.exp(logs.sum(-1, keepdims=True) / jnp.maximum(count, 1)), default)


def _sorted(values: jax.Array) -> jax.Array:
    """Sort finite floats along the last axis as integers, which a CPU does several times faster."""
    integer = np.dtype(f"int{8 * values.dtype.itemsize}")

    def flipped(bits: jax.Array) -> jax.Array:
        return jnp.where(bits < 0, bits ^ np.iinfo(integer).max, bits)

    keys = lax.sort(flipped(lax.bitcast_convert_type(values, integer)), is_stable=False)
    return lax.bitcast_convert_type(flipped(keys), values.dtype)
