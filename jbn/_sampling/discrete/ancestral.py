"""Ancestral sampling of one tile: a loop over the variables, each step of which works on a row of samples."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap

from jbn._arrays import gather
from jbn._runtime import as_one_function, backend_is_cpu
from jbn._sampling.bits import RANGE, Generators, seed_of
from jbn._sampling.discrete.compact_cpds import Links, child_log_prob
from jbn._sampling.discrete.layout import Layout
from jbn._sampling.kernel import Draws
from jbn._sampling.parallel import tile_size, varying

DEFENSIVE_SHARE = 0.25
"""In a defensive mixture, the share of the samples that are drawn from its flatter component."""


class TableProposal(NamedTuple):
    """Tables to draw from, and what each draw adds to a sample's log weight."""

    layout: Layout
    thresholds: jax.Array
    """For each entry, the least random number that gives this state or a later one."""
    log_ratios: jax.Array | None
    log_scale: jax.Array
    log_odds: jax.Array | None = None
    """For a defensive mixture: log(defensive / main) for each entry. Its `thresholds` follow the main ones."""
    summed: tuple[Links, jax.Array, jax.Array] | None = None
    """Compact CPDs, the logs of all entries, and which of the CPDs add their child's own probability to a weight."""
    log_bound: jax.Array | None = None

    @property
    def work(self) -> int:
        return len(self.layout.steps)

    @property
    def tile_size(self) -> int:
        return tile_size(self.work)

    def draw(self, key: jax.Array, size: int) -> Draws:
        layout, thresholds, log_ratios, _, log_odds, summed, _ = self
        generators, half = Generators.seeded(seed_of(key), size), None
        if log_odds is not None:
            generators, numbers = generators.next()
            half = (numbers < round(DEFENSIVE_SHARE * RANGE)).astype(np.int32) * len(log_odds)
        sums = jax.tree.map(lambda logs: jnp.zeros(size, logs.dtype), (log_ratios, log_odds))
        start = varying((jnp.zeros((len(layout.steps), size), layout.code_dtype), sums, generators))
        loop = _draw_natively if backend_is_cpu() else _draw_variables
        tables = layout.steps, layout.parents, thresholds, (log_ratios, log_odds)
        codes, (log_weights, odds) = loop(np.int32(len(layout.steps)), tables, half, start)
        if odds is not None:  # whichever component drew a sample, it is weighed against the mixture
            log_weights -= jnp.logaddexp(math.log(1 - DEFENSIVE_SHARE), math.log(DEFENSIVE_SHARE) + odds)
        if summed is not None:
            compact, log_entries, flags = summed

            def add_child(cpd: jax.Array, logs: jax.Array) -> Any:
                term = partial(child_log_prob, compact, log_entries, cpd, lambda v: codes[v].astype(np.int32))
                return lax.cond(flags[cpd], lambda: logs + term(), lambda: logs)

            log_weights = lax.fori_loop(0, len(flags), add_child, varying(log_weights))
        return Draws(codes[: len(layout.first_states)], log_weights=log_weights)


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


def _draw_variables(count: Any, tables: Any, half: jax.Array | None, start: Any) -> Any:
    """Fill the codes, and add up the terms of the drawn entries. `half` is where each sample's thresholds start."""
    steps, parents, thresholds, terms = tables

    def one_variable(index: jax.Array, carry: tuple[jax.Array, Any, Generators]) -> Any:
        codes, sums, generators = carry
        variable, states, first_entry, first_parent, last_parent, depth = gather(steps, index)

        def add_parent(edge: jax.Array, row: jax.Array) -> jax.Array:
            parent, stride = gather(parents, edge)
            return row + gather(codes, parent).astype(np.int32) * stride  # type: ignore[no-any-return]

        row = lax.fori_loop(first_parent, last_parent, add_parent, varying(jnp.full(codes.shape[1], first_entry)))
        generators, numbers = generators.next()

        def halve(level: jax.Array, entry: jax.Array) -> jax.Array:
            probe = jnp.minimum(entry + (1 << (depth - 1 - level)), row + states - 1)
            return jnp.where(numbers >= gather(thresholds, probe if half is None else probe + half), probe, entry)

        entry = lax.fori_loop(np.int32(0), depth, halve, row)
        sums = jax.tree.map(lambda held, logs: held + gather(logs, entry), sums, terms)
        drawn = (entry - row).astype(codes.dtype)
        codes = lax.dynamic_update_index_in_dim(codes, drawn, variable, 0, allow_negative_indices=False)
        return codes, sums, generators

    # `as_one_function` needs every array read, even if the caller drops the codes or the sums. No count is negative.
    reading = sum(x.ravel()[0].astype(np.int32) for x in jax.tree.leaves((tables, half, start)))
    return lax.fori_loop(np.int32(0), jnp.where(count < 0, reading, count), one_variable, start)[:2]


@custom_vmap
def _draw_natively(*arguments: Any) -> Any:
    return as_one_function(_draw_variables, *arguments)


@_draw_natively.def_vmap
def _draw_batch(size: int, batched: Any, *arguments: Any) -> Any:
    """Under `vmap` the store of a row is a scatter, which XLA cannot put in one function."""
    axes = jax.tree.map(lambda is_batched: 0 if is_batched else None, tuple(batched))
    drawn = jax.vmap(_draw_variables, axes, axis_size=size)(*arguments)
    return drawn, jax.tree.map(lambda _: True, drawn)
