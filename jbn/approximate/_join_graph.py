"""Join-graph propagation: belief propagation among the parts of a mini-bucket tree (Dechter, Kask and Mateescu, 2002).

Each shift holds the message from the other parts of its bucket, and a pass over the tree does all the rest exactly.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.ops import segment_max, segment_sum

from jbn._engine import both_passes
from jbn.approximate._relaxation import Ties

_DAMPING, _SETTLED = 0.4, 1e-3
_LOWEST = -200.0
"""The floor of a log-message, which keeps the beliefs within the range of a float."""
_LEAST_BELIEF = 1e-140


class Propagation(NamedTuple):
    leaves: jax.Array
    beliefs: jax.Array
    """For each entry of the leaves."""
    log_total: jax.Array
    """The Bethe approximation on the join graph."""
    change: jax.Array
    """The most by which the last step moved a belief."""

    @property
    def has_settled(self) -> bool:
        """Roughly, which is enough beside the error of the approximation itself."""
        return float(self.change) <= _SETTLED


def begin(leaves: jax.Array) -> Propagation:
    return Propagation(leaves, jnp.zeros_like(leaves), jnp.float64(np.nan), jnp.float64(np.inf))


def propagate(ties: Ties, old: Propagation) -> Propagation:
    part, cell, buckets = ties.part_of_entry, ties.cell_of_entry, ties.bucket_of_cell
    ones = jnp.ones(len(ties.bucket_of_part))
    log_total, beliefs, _ = both_passes(ties.blocks, old.leaves, ones)

    sent = jnp.where(part > 0, jnp.log(beliefs + _LEAST_BELIEF) - old.leaves, 0)
    products = segment_sum(sent, cell, len(buckets))
    received = products[cell] - sent
    received = jnp.maximum(received - segment_max(received, part, len(ones))[part], _LOWEST)
    leaves = jnp.where(part > 0, _DAMPING * old.leaves + (1 - _DAMPING) * received, old.leaves)

    peaks = segment_max(products, buckets, len(ones))[buckets]
    totals = peaks + jnp.log(segment_sum(jnp.exp(products - peaks), buckets, len(ones)))[buckets]
    correction = jnp.where(buckets > jnp.roll(buckets, 1), totals, 0).sum()
    return Propagation(leaves, beliefs, log_total + correction, abs(beliefs - old.beliefs).max())
