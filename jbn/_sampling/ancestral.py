"""Ancestral sampling of one tile: a loop over the variables, each step of which works on a row of samples."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._engine.machine import gather
from jbn._sampling.bits import RANGE, random_bits
from jbn._sampling.layout import Layout
from jbn._sampling.wide import Wide, log_chance

SCOUTS = 0.25
"""The share of the samples that are scouts, where a proposal has any."""


class Proposal(NamedTuple):
    """Tables to draw from, and what each draw adds to a sample's log weight."""

    layout: Layout
    thresholds: jax.Array
    """For each entry, the least random number that gives this state or a later one."""
    log_ratios: jax.Array | None
    log_scale: jax.Array
    """What to add to the log of the mean weight to get the log-probability of the evidence."""
    log_odds: jax.Array | None = None
    """If scouts draw from a second half of `thresholds`: for each entry, their probability over the others'."""
    summed: tuple[Wide, jax.Array, jax.Array] | None = None
    """Compact CPDs, the logs of all entries, and which of the CPDs add their child's own probability to a weight."""


def thresholds_of(layout: Layout, probabilities: jax.Array) -> jax.Array:
    """Share the random numbers among the states of each row.

    Shares are integers, so a zero gets none whatever the rounding, and a small probability loses nothing by
    following a large one. What rounding leaves over goes to the row's largest entry.
    """
    shares = jnp.round(probabilities * float(RANGE)).astype(np.uint32)
    places = jnp.arange(len(shares), dtype=np.int32)
    largest = places == layout.row_maxima(jnp.where(shares == layout.row_maxima(shares), places, -1))
    shares += jnp.where(largest, np.uint32(RANGE) - layout.row_sums(shares), 0)
    # Each row adds exactly RANGE, and unsigned sums wrap around.
    return jnp.cumsum(shares, dtype=np.uint32) - shares - layout.row_of.astype(np.uint32) * np.uint32(RANGE)


def draw(key: jax.Array, proposal: Proposal, size: int, dtype: np.dtype[Any]) -> tuple[jax.Array, jax.Array | None]:
    """Return `[visible variables, size]` codes, and their log weights if the proposal has any."""
    layout, thresholds, log_ratios, _, log_odds, summed = proposal
    seed = jax.random.bits(key, (2,), np.uint32)
    half: Any = 0
    if log_odds is not None:
        is_scout = random_bits(seed, jnp.int32(len(layout.steps)), size) < round(SCOUTS * RANGE)
        half = is_scout.astype(np.int32) * len(log_odds)

    def one_variable(carry: tuple[jax.Array, Any], step: jax.Array) -> tuple[tuple[jax.Array, Any], None]:
        codes, sums = carry
        variable, states, first_entry, first_link, last_link, depth = step

        def add_parent(link: jax.Array, row: jax.Array) -> jax.Array:
            parent, stride = gather(layout.links, link)
            return row + gather(codes, parent).astype(np.int32) * stride  # type: ignore[no-any-return]

        row = lax.fori_loop(first_link, last_link, add_parent, jnp.full(size, first_entry))
        numbers = random_bits(seed, variable, size)

        def halve(level: jax.Array, entry: jax.Array) -> jax.Array:
            probe = jnp.minimum(entry + (1 << (depth - 1 - level)), row + states - 1)
            return jnp.where(numbers >= gather(thresholds, probe + half), probe, entry)

        entry = lax.fori_loop(np.int32(0), depth, halve, row)
        sums = jax.tree.map(lambda held, logs: held + gather(logs, entry), sums, (log_ratios, log_odds))
        codes = lax.dynamic_update_index_in_dim(codes, (entry - row).astype(dtype), variable, 0)
        return (codes, sums), None

    blank = jnp.zeros((len(layout.steps), size), dtype)
    start = blank, jax.tree.map(lambda logs: jnp.zeros(size, logs.dtype), (log_ratios, log_odds))
    codes, (log_weights, odds) = lax.scan(one_variable, start, layout.steps)[0]
    if odds is not None:  # whoever drew a sample, it is weighed against the mixture
        log_weights -= jnp.logaddexp(math.log(1 - SCOUTS), math.log(SCOUTS) + odds)
    if summed is not None:
        wide, log_entries, flags = summed

        def add_chance(chain: jax.Array, logs: jax.Array) -> Any:
            chance = partial(log_chance, wide, log_entries, chain, lambda v: codes[v].astype(np.int32))
            return lax.cond(flags[chain], lambda: logs + chance(), lambda: logs)

        log_weights = lax.fori_loop(0, len(flags), add_chance, log_weights)
    return codes[: len(layout.first_states)], log_weights


def tile_size(num_variables: int) -> int:
    """How many samples are drawn at once. The figure for accelerators is a guess."""
    return 1024 if jax.default_backend() == "cpu" else 2 ** min(20, 27 - num_variables.bit_length())
