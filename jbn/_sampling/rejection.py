"""Rejection sampling: the first draws to be accepted, in the order of their tiles.

How many tiles that takes is not known in advance. So workers run ahead on stretches of tiles, and a stretch that
turns out to hold the last sample is run again, to stop there.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._arrays import AnyArray, has_tracers, namespace
from jbn._runtime import aligned_zeros, cached_jit, to_device
from jbn._sampling.ancestral import Proposal, draw, tile_size
from jbn._sampling.bits import RANGE, random_bits, seed_of
from jbn._sampling.spreading import CHUNK_DRAWS, Job, Workers, spread, varying, workers_for

_MAX_TILES = 256
"""In a stretch. Its counts are then exact in float32."""
_ROUNDS = 8
"""The most stretches that a thread is given at once."""


class Stretch(NamedTuple):
    """Tiles from the start of stretch `number` on, until `wanted` samples are accepted or `allowed` are proposed."""

    number: AnyArray
    wanted: AnyArray
    allowed: AnyArray

    def keys(self, key: jax.Array, proposal: Proposal, tried: jax.Array) -> jax.Array:
        """The keys that draw and that accept the tile that follows so many proposals."""
        further, place = jnp.divmod(tried, stretch_length(proposal))
        return jax.random.split(
            jax.random.fold_in(jax.random.fold_in(key, self.number + further.astype(np.uint32)), place)
        )


def stretch_length(proposal: Proposal) -> int:
    """How many proposals a stretch holds."""
    variables = len(proposal.layout.steps)
    size = tile_size(variables)
    return size * min(max(CHUNK_DRAWS // (variables * size), 1), _MAX_TILES)


def stretches(proposal: Proposal, done: AnyArray, rate: AnyArray, wanted: AnyArray, allowed: AnyArray) -> Stretch:
    """The stretches to run at once after `done` others, each as if those before it accepted nothing.

    `rate` is the share of the proposals that can be expected to be accepted.
    """
    workers, length, xp = workers_for((proposal, wanted)), stretch_length(proposal), namespace(done, wanted, allowed)
    count = workers.number
    if workers.are_threads:
        count = math.ceil(min(wanted / rate / length, allowed / length, _ROUNDS * count))
    steps = np.arange(count)
    limits = xp.full(count, xp.minimum(wanted, length)), xp.clip(allowed - steps * length, 0, length)
    return Stretch((done + steps).astype(np.uint32), *(x.astype(np.int32) for x in limits))


def sound(accepted: AnyArray, wanted: AnyArray) -> AnyArray:
    """Which stretches did what they would have done in turn, given how many each has accepted."""
    return (accepted.cumsum() < wanted) | (np.arange(len(accepted)) == 0)


def accept(
    key: jax.Array, log_chances: jax.Array, wanted: jax.Array, allowed: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Accept at most `wanted` proposals of a tile's first `allowed`. Return which, and how many were looked at."""
    places = jnp.arange(len(log_chances), dtype=np.int32)
    numbers = random_bits(seed_of(key), jnp.int32(0), places)
    accepted = (numbers < (jnp.exp(log_chances) * float(RANGE)).astype(np.uint32)) & (places < allowed)

    def cut() -> Any:
        needed = jnp.cumsum(accepted, dtype=np.int32) - accepted < wanted
        return varying((accepted & needed, (needed & (places < allowed)).sum(dtype=np.int32)))

    found: tuple[jax.Array, jax.Array] = lax.cond(
        accepted.sum() >= wanted, cut, lambda: varying((accepted, jnp.minimum(allowed, len(places)).astype(np.int32)))
    )
    return found


def keep_accepted(key: jax.Array, proposal: Proposal, count: int, dtype: np.dtype[Any], cap: AnyArray) -> Any:
    """Return `[count, variables]` codes, how many of them are filled, and how many proposals that took."""
    workers, shared = workers_for((key, proposal)), (key, proposal)
    if workers == Workers() or has_tracers(shared):
        return _fill(count, dtype, shared, Stretch(np.uint32(0), np.int32(count), cap))
    length, visible = stretch_length(proposal), len(proposal.layout.first_states)
    job, kept = Job(_fill, min(count, length), dtype), aligned_zeros((count, visible), dtype)
    filled = tried = 0
    cap = 0 if np.isnan(np.asarray(proposal.log_ratios)).any() else cap
    while filled < count and tried < cap:
        ahead = stretches(proposal, tried // length, (filled + 1) / (tried + 1), count - filled, int(cap) - tried)
        found = spread(job, shared, ahead, CHUNK_DRAWS, ahead.wanted.shape)
        codes, accepted, looked_at = map(np.asarray, found)
        for i in np.flatnonzero(sound(accepted, count - filled)):
            kept[filled : filled + accepted[i]] = codes[i, : accepted[i]]
            filled, tried = filled + int(accepted[i]), tried + int(looked_at[i])
    kept[filled:] = -1
    return to_device(kept), np.int32(filled), np.int32(tried)


@partial(cached_jit, static_argnums=(0, 1))
def _fill(slots: int, dtype: np.dtype[Any], shared: tuple[jax.Array, Proposal], stretch: Stretch) -> Any:
    key, proposal = shared
    size = tile_size(len(proposal.layout.steps))
    piece = min(size // 16, slots)

    def add_tile(carry: Any) -> Any:
        kept, filled, tried = carry
        drawing, accepting = stretch.keys(key, proposal, tried)
        codes, log_chances = draw(drawing, proposal, size, dtype)
        assert log_chances is not None
        accepted, looked_at = accept(accepting, log_chances, stretch.wanted - filled, stretch.allowed - tried)
        ranks, new = jnp.cumsum(accepted, dtype=np.int32), accepted.sum(dtype=np.int32)

        # Most proposals are usually rejected, so only the others are moved, a piece at a time.
        def add_piece(index: jax.Array, kept: jax.Array) -> jax.Array:
            chosen = index * piece + jnp.arange(piece, dtype=np.int32)
            rows = codes.at[:, jnp.searchsorted(ranks, chosen + 1)].get(mode="fill", fill_value=-1).T
            return lax.dynamic_update_slice_in_dim(kept, rows, filled + index * piece, 0)

        return lax.fori_loop(0, -(-new // piece), add_piece, kept), filled + new, tried + looked_at

    assert proposal.log_ratios is not None
    valid = ~jnp.isnan(proposal.log_ratios).any()
    start = jnp.full((slots + piece, len(proposal.layout.first_states)), -1, dtype), jnp.int32(0), jnp.int32(0)
    kept, filled, tried = lax.while_loop(
        lambda carry: (carry[1] < stretch.wanted) & (carry[2] < stretch.allowed) & valid, add_tile, varying(start)
    )
    return kept[:slots], filled, tried
