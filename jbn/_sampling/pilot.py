"""The draws that place a stream's grid. They are made beside those that it counts, and from another key."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._arrays import AnyArray, namespace
from jbn._runtime import cached_jit
from jbn._sampling.grid import pilot_of, pilot_size, place_grid
from jbn._sampling.kernel import Proposal
from jbn._sampling.parallel import LONGEST_WORK, varying
from jbn._sampling.sums import Sums, Targets, with_most_masses

_STRETCH = np.uint32(2**32 - 1)
"""The number of a stretch that no stream reaches."""
_WIDE_TILE = 2**16

_Pilot = tuple[jax.Array, Sums, jax.Array]
"""`[variables, slots]`, the sums of the weights so far, and the number of tiles."""


def grid_for(key: jax.Array, proposal: Proposal, targets: Targets, proposals: AnyArray) -> jax.Array | None:
    """The grid of the continuous targets, for a stream of about so many proposals.

    Where the weights are uneven, a CPU goes on drawing for it, up to an eighth as many.
    """
    if not targets.bins:
        return None
    most = namespace(proposals).minimum(proposals // 8, LONGEST_WORK // proposal.work).astype(np.int32)
    grid: jax.Array = place_grid(_pilot(key, proposal, targets, most), targets.bins)
    return grid


@cached_jit
def _pilot(key: jax.Array, proposal: Proposal, targets: Targets, most: jax.Array) -> jax.Array:
    dtype, slots = proposal.log_scale.dtype, pilot_size(targets.bins)
    size = min(proposal.tile_size, _WIDE_TILE if proposal.is_wide else 2 * slots)
    no_cells = np.zeros((0, 2), dtype)

    def add_tile(held: _Pilot) -> _Pilot:
        """Each slot passes to the new tile with that tile's share of the weight."""
        pilot, sums, tiles = held
        drawing, choosing = jax.random.split(jax.random.fold_in(jax.random.fold_in(key, _STRETCH), tiles))
        tile = proposal.draw(drawing, size)
        log_weights, masses = with_most_masses(tile.log_weights, tile.masses)
        new = Sums.of_weights(log_weights)._replace(by_cell=no_cells, masses=masses)
        sums = sums.plus(new)
        share = jnp.exp(new.log_unit - sums.log_unit) * new.totals[0] / sums.totals[0] * (masses == sums.masses)
        stays = (jax.random.uniform(choosing, (slots,), dtype) >= share) & (tiles > 0)
        chosen = pilot_of(tile.values[targets.columns], log_weights, targets.bins)
        return jnp.where(stays, pilot, chosen), sums, tiles + 1

    def is_short(held: _Pilot) -> AnyArray:
        return (held[2] == 0) | ((held[1].ess < slots / 2) & (held[2] * size < most))

    none = Sums(np.array(-np.inf, dtype), np.zeros(3, dtype), no_cells)
    start: _Pilot = varying((jnp.zeros((len(targets.columns), slots), dtype), none, jnp.int32(0)))
    return (add_tile(start) if proposal.is_wide else lax.while_loop(is_short, add_tile, start))[0]
