"""A sweep of single-site Gibbs updates, for many chains side by side."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._arrays import gather
from jbn._sampling.bits import RANGE, random_bits, seed_of
from jbn._sampling.discrete.colours import sweep_colours
from jbn._sampling.discrete.compact_cpds import Links, child_log_prob
from jbn._sampling.discrete.proposals import TableArrays
from jbn._sampling.discrete.schedule import Schedule
from jbn._sampling.kernel import Carry, Case, Sweeper
from jbn._sampling.parallel import varying


def _current_entries(schedule: Schedule, codes: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The codes with a row for every table's variable, and each table's entry at them. Both are `[tables, chains]`."""
    states = jnp.pad(codes.astype(np.int32), ((0, len(schedule.first_entries) - len(codes)), (0, 0)))
    tables, variables, strides = schedule.members
    first = jnp.broadcast_to(schedule.first_entries[:, None], states.shape)
    return states, first.at[tables].add(states[variables] * strides[:, None])


def table_sweeper(
    key: jax.Array, schedule: Schedule, model: TableArrays, case: Case, codes: jax.Array, group: jax.Array
) -> Sweeper:
    """A chain's random numbers follow from its place among all chains.

    On a CPU, each table's current entry is carried beside the codes, so an update needs no loop over parents.
    """
    places, seed = jnp.arange(len(codes) + 1, dtype=np.int32)[:, None] * codes.shape[1] + group, seed_of(key)
    logs = jnp.append(jnp.log(model.entries), 0), jnp.append(case.log_likelihoods, 0)
    if schedule.colours is not None:
        wide = partial(sweep_colours, schedule.colours, model.compact, logs, seed, (codes.shape[1], group))
        return lambda index, carry: (wide(index, *carry),), (jnp.pad(codes[:, group], ((0, 1), (0, 0))),)

    def sweep(index: jax.Array, carry: Carry) -> Carry:
        update = partial(_update_bundle, schedule, model.compact, *logs, random_bits(seed, index, places))
        return tuple(lax.fori_loop(0, len(schedule.bundles), update, carry))

    return sweep, _current_entries(schedule, codes[:, group])


def _update_bundle(
    schedule: Schedule,
    compact: Links | None,
    log_entries: jax.Array,
    log_likelihoods: jax.Array,
    numbers: jax.Array,
    bundle: jax.Array,
    carry: Carry,
) -> Carry:
    states, entries = carry
    (variables, sizes, first_states), (kind, first, last, *span) = schedule.bundles[bundle], schedule.headers[bundle]
    old = gather(states, variables)

    def redraw(padded: int) -> jax.Array:
        options = jnp.arange(padded, dtype=np.int32)[:, None]
        clipped = jnp.minimum(options, sizes - 1)
        own = jnp.where(options < sizes, gather(log_likelihoods, first_states + clipped), -jnp.inf)

        def add_table(row: jax.Array, logs: jax.Array) -> Any:
            tables, strides = gather(schedule.holders, row)
            return logs + gather(log_entries, gather(entries, tables) + (clipped[..., None] - old) * strides[:, None])

        logs = lax.fori_loop(first, last, add_table, varying(jnp.broadcast_to(own[..., None], (padded, *old.shape))))

        def add_compact(row: jax.Array, logs: jax.Array) -> jax.Array:
            assert compact is not None
            slot, cpd = schedule.compact_holders[row]

            def trying(v: jax.Array) -> jax.Array:
                return jnp.where(v == variables[slot], clipped[:, slot, None], states[v])

            return logs.at[:, slot].add(child_log_prob(compact, log_entries, cpd, trying))

        if compact is not None:
            logs = lax.fori_loop(span[0], span[1], add_compact, logs)
        return _choose(logs, gather(numbers, jnp.minimum(variables, len(numbers) - 1)), old)

    new = lax.switch(kind, [partial(redraw, padded) for padded in schedule.kinds])

    def move_table(row: jax.Array, entries: jax.Array) -> jax.Array:
        tables, strides = gather(schedule.holders, row)
        return entries.at[tables].add((new - old) * strides[:, None], mode="promise_in_bounds")

    return states.at[variables].set(new, mode="promise_in_bounds"), lax.fori_loop(first, last, move_table, entries)


def _choose(logs: jax.Array, numbers: jax.Array, old: jax.Array) -> jax.Array:
    """Draw along the first axis. Only a state of positive weight can win, whatever the rounding."""
    weights = jnp.exp(logs - logs.max(0))
    target = weights.sum(0) * (numbers.astype(weights.dtype) / float(RANGE))

    def consider(state: jax.Array, carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        chosen, before = carry
        return jnp.where((weights[state] > 0) & (before <= target), state, chosen), before + weights[state]

    start = old, jnp.zeros_like(target)
    chosen: jax.Array = lax.fori_loop(np.int32(0), np.int32(len(logs)), consider, start, unroll=min(len(logs), 4))[0]
    return chosen
