"""Ancestral sampling of one tile. A CPU loops over the variables, and an accelerator draws a level at a time."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap

from jbn._arrays import AnyArray, each_step, gather
from jbn._runtime import as_one_function, barrier
from jbn._sampling.bits import RANGE, Generators, random_bits, seed_of
from jbn._sampling.discrete.compact_cpds import Links, child_log_prob, children_log_probs
from jbn._sampling.discrete.layout import Layout
from jbn._sampling.discrete.levels import Levels, LevelSteps
from jbn._sampling.kernel import Draws
from jbn._sampling.parallel import varying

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
        return self.layout.tile_size

    @property
    def is_wide(self) -> bool:
        return self.layout.levels is not None

    def draw(self, key: jax.Array, size: int) -> Draws:
        layout, summed = self.layout, self.summed
        codes, (log_weights, odds) = self._walk(seed_of(key), jnp.arange(size, dtype=np.uint32), None)
        if odds is not None:  # whichever component drew a sample, it is weighed against the mixture
            log_weights -= jnp.logaddexp(math.log(1 - DEFENSIVE_SHARE), math.log(DEFENSIVE_SHARE) + odds)
        if summed is not None:
            log_weights = _with_children(layout.levels, *summed, codes, varying(log_weights))
        return Draws(codes[: len(layout.first_states)], log_weights=log_weights)

    def codes_at(self, seed: jax.Array, places: jax.Array, given: jax.Array | None = None) -> jax.Array:
        """The codes of the samples with these indices. Those of `given` that are not -1 are kept, and not drawn."""
        if given is not None:
            missing = len(self.layout.steps) - len(given)
            given = jnp.pad(given, ((0, missing), (0, 0)), constant_values=-1).astype(self.layout.code_dtype)
        codes: jax.Array = self._walk(seed, places, given)[0]
        return codes[: len(self.layout.first_states)]

    def _walk(self, seed: jax.Array, places: jax.Array, given: jax.Array | None) -> Any:
        """The codes of all variables, and the sums of the drawn entries' log ratios and log odds."""
        layout, thresholds, log_ratios, _, log_odds, *_ = self
        size, terms = len(places), (log_ratios, log_odds)
        sums = jax.tree.map(lambda logs: jnp.zeros(size, logs.dtype), terms)
        if layout.levels is None:
            generators, half = Generators.seeded(seed, places), None
            if log_odds is not None:
                generators, numbers = generators.next()
                half = _component(numbers, len(log_odds))
            start = varying((jnp.zeros((len(layout.steps), size), layout.code_dtype), sums, generators))
            tables = layout.steps, layout.parents, thresholds, terms, given
            return _draw_natively(np.int32(len(layout.steps)), tables, half, start)
        # A generator gives its numbers in turn. A level needs them at once, so each variable has a stream.
        # The barrier keeps one copy of the rounds, and not one for each step, which would be slow to compile.
        streams = np.append(rows := layout.levels.variable_of, [len(layout.steps)])
        numbers = barrier(random_bits(seed, streams[:, None], places))
        half = None if log_odds is None else _component(numbers[-1], len(log_odds))
        blank = varying((jnp.zeros((len(rows), size), layout.code_dtype), sums))
        return _draw_levels(layout.levels, (thresholds, terms, given), half, numbers, blank)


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


def _component(numbers: jax.Array, entries: int) -> jax.Array:
    """Where each sample's thresholds start in a defensive mixture."""
    return (numbers < round(DEFENSIVE_SHARE * RANGE)).astype(np.int32) * entries


def _advanced(
    thresholds: jax.Array, half: jax.Array | None, numbers: jax.Array, entry: jax.Array, probe: jax.Array
) -> jax.Array:
    """One step of a binary search: move to the entry `probe` if the random number reaches its threshold."""
    return jnp.where(numbers >= gather(thresholds, probe if half is None else probe + half), probe, entry)


def _with_children(
    levels: Levels | None, compact: Links, log_entries: jax.Array, flags: jax.Array, codes: jax.Array, logs: jax.Array
) -> jax.Array:
    """Add to the log weights the probability that each flagged compact CPD gives its child."""

    def states(v: jax.Array) -> jax.Array:
        return codes[v].astype(np.int32)

    def add_child(cpd: jax.Array, logs: jax.Array) -> Any:
        return lax.cond(flags[cpd], lambda: logs + child_log_prob(compact, log_entries, cpd, states), lambda: logs)

    def add_children(shape: tuple[int, ...], logs: jax.Array, cpds: AnyArray) -> jax.Array:
        terms = children_log_probs(compact, log_entries, cpds, states, *shape)
        return logs + jnp.where(flags[cpds, None], terms, 0).sum(0)

    if levels is None:
        return lax.fori_loop(0, len(flags), add_child, logs)  # type: ignore[no-any-return]
    for cpds, shape in levels.compact:
        logs = each_step(partial(add_children, shape), logs, cpds.astype(np.int32))
    return logs


def _unless_given(given: jax.Array | None, variables: AnyArray, drawn: jax.Array) -> jax.Array:
    if given is None:
        return drawn
    own = gather(given, jnp.maximum(variables, 0))
    return jnp.where(own < 0, drawn, own)


def _draw_levels(levels: Levels, tables: Any, half: jax.Array | None, all_numbers: jax.Array, start: Any) -> Any:
    """As `_draw_variables`, in wide steps. `all_numbers` has the rows of the codes."""
    thresholds, terms, given = tables

    def one_step(depth: int, carry: tuple[jax.Array, Any], step: LevelSteps) -> Any:
        codes, sums = carry
        numbers = lax.dynamic_slice_in_dim(all_numbers, step.first_row, len(step.sizes), allow_negative_indices=False)
        row = jnp.broadcast_to(step.first_entries[:, None], numbers.shape)
        for parent in range(step.parents.shape[1]):
            row += gather(codes, step.parents[:, parent, 0]).astype(np.int32) * step.parents[:, parent, 1:]
        entry, last = row, row + step.sizes[:, None] - 1
        for level in reversed(range(depth)):
            entry = _advanced(thresholds, half, numbers, entry, jnp.minimum(entry + (1 << level), last))
        drawn = _unless_given(given, step.variables, (entry - row).astype(codes.dtype))
        # Past the barrier nothing reads the old codes, so they are updated in place.
        drawn, entries = barrier((drawn, jax.tree.map(lambda _: entry, terms)))
        is_real = step.variables[:, None] >= 0
        sums = jax.tree.map(lambda x, logs, i: x + jnp.where(is_real, gather(logs, i), 0).sum(0), sums, terms, entries)
        return lax.dynamic_update_slice_in_dim(codes, drawn, step.first_row, 0, allow_negative_indices=False), sums

    for steps, depth in levels.runs:
        start = each_step(partial(one_step, depth), start, steps)
    return gather(start[0], levels.row_of), start[1]


def _draw_variables(count: Any, tables: Any, half: jax.Array | None, start: Any) -> Any:
    """Fill the codes, and add up the terms of the drawn entries. `half` is where each sample's thresholds start."""
    steps, parents, thresholds, terms, given = tables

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
            return _advanced(thresholds, half, numbers, entry, probe)

        entry = lax.fori_loop(np.int32(0), depth, halve, row)
        sums = jax.tree.map(lambda held, logs: held + gather(logs, entry), sums, terms)
        drawn = _unless_given(given, variable, (entry - row).astype(codes.dtype))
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
