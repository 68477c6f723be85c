"""Bounds from a mini-bucket tree, by Hölder's inequality (Liu and Ihler, 2011).

The total is at most that of the tree whose parts take power sums, for any positive weights that add up to 1 in each
bucket, and any shifts whose logs add up to 0. So every step of tightening gives a true bound, converged or not.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.ops import segment_sum

from jbn._engine import both_passes, upward
from jbn.approximate._relaxation import Ties

_FIRST_RATE, _FASTER, _SLOWER, _MAX_RATE = 0.3, 1.05, 0.7, 1.0
_MOMENTUM = 0.5
_WEIGHT_RATE = 3
_LEAST_WEIGHT = 1e-4
_LEAST_BELIEF = 1e-30

_COLD = 1e-9
"""The power at which a sum counts as a maximum. It is above the true maximum, by at most this times a log size."""


class Tightening(NamedTuple):
    """The best point so far, and how the next will differ."""

    bound: jax.Array
    point: tuple[jax.Array, jax.Array]
    """The leaves, and the logs of the weights."""
    direction: tuple[jax.Array, jax.Array]
    velocity: tuple[jax.Array, jax.Array]
    rate: jax.Array


def begin(ties: Ties, leaves: jax.Array) -> Tightening:
    point = leaves, jnp.zeros(len(ties.bucket_of_part))
    still = jax.tree.map(jnp.zeros_like, point)
    return Tightening(jnp.float64(np.inf), point, still, still, jnp.float64(_FIRST_RATE / _FASTER))


def tighten(ties: Ties, old: Tightening, temperature: jax.Array | float = 1.0) -> Tightening:
    """Move all shifts and weights at once. A move that loosens the bound is taken back, and the next is shorter."""
    velocity = jax.tree.map(lambda d, v: old.rate * d + _MOMENTUM * v, old.direction, old.velocity)
    leaves, log_weights = point = jax.tree.map(jnp.add, old.point, velocity)
    weights, part, cell = _weights(ties, log_weights), ties.part_of_entry, ties.cell_of_entry
    powers = _powers(ties, weights, temperature)
    bound, beliefs, entropies = both_passes(ties.blocks, leaves, powers)

    # At the best point, the parts of a bucket have equal beliefs and equal entropies.
    logs = jnp.log(beliefs + _LEAST_BELIEF)
    gaps = segment_sum(weights[part] * logs, cell, len(ties.bucket_of_cell))[cell] - logs
    surplus = entropies - _by_bucket(ties, weights * entropies)
    direction = jnp.where(part > 0, powers[part] * gaps, 0), -_WEIGHT_RATE * surplus
    better = Tightening(bound, point, direction, velocity, jnp.minimum(old.rate * _FASTER, _MAX_RATE))
    undone = old._replace(velocity=jax.tree.map(jnp.zeros_like, velocity), rate=old.rate * _SLOWER)
    chosen: Tightening = jax.tree.map(partial(jnp.where, bound < old.bound), better, undone)
    return chosen


def messages(ties: Ties, best: Tightening) -> jax.Array:
    """The workspace at the best point, with true maxima."""
    leaves, log_weights = best.point
    return upward(ties.blocks, leaves, _powers(ties, _weights(ties, log_weights), _COLD))


def lower_bound(ties: Ties, best: Tightening) -> jax.Array:
    """The inequality is reversed if all weights of a bucket but one are negative. Here those nearly take minima."""
    buckets = ties.bucket_of_part
    others = _by_bucket(ties, jnp.ones(len(buckets))) - 1
    powers = jnp.where(buckets != jnp.roll(buckets, 1), 1 + _LEAST_WEIGHT * others, -_LEAST_WEIGHT)
    return both_passes(ties.blocks, best.point[0], powers)[0]


def _weights(ties: Ties, logs: jax.Array) -> jax.Array:
    buckets = ties.bucket_of_part
    weights = jnp.exp(logs - jax.ops.segment_max(logs, buckets, len(logs))[buckets]) + _LEAST_WEIGHT
    return weights / _by_bucket(ties, weights)


def _powers(ties: Ties, weights: jax.Array, temperature: jax.Array | float) -> jax.Array:
    return jnp.where(ties.is_maximized, temperature, 1) * weights


def _by_bucket(ties: Ties, values: jax.Array) -> jax.Array:
    """For each part, the total of its bucket."""
    return segment_sum(values, ties.bucket_of_part, len(values))[ties.bucket_of_part]
