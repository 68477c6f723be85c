"""The sweeps of many Gibbs chains side by side."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._arrays import gather
from jbn._sampling.bits import RANGE, random_bits, seed_of
from jbn._sampling.proposals import Case, Model
from jbn._sampling.schedule import Schedule
from jbn._sampling.spreading import Job, over_tiles, varying, workers_for
from jbn._sampling.wide import Wide, log_chance

_SMALLEST_GROUP = 16
_UPDATE_DRAWS = 16
"""How many ancestral draws take as long as one update."""


class Chains(NamedTuple):
    """What every group of chains needs to go on."""

    key: jax.Array
    schedule: Schedule
    model: Model
    case: Case
    codes: jax.Array
    """`[variables, chains]`."""
    steps: tuple[Any, Any, Any]
    """The sweeps to discard, those for each draw, and the draws."""


def sweep_draws(variables: int, sweeps: int) -> int:
    """The work of one chain, counted in ancestral draws."""
    return _UPDATE_DRAWS * variables * sweeps


def in_groups(then: Job, chains: Chains, length: int) -> Any:
    """Run the chains, a group for each core or device. `then(chains, kept)` gives results for each chain of a group."""
    variables, count = chains.codes.shape
    draws = sweep_draws(variables, length)
    groups = max(1, min(workers_for(chains, count * draws).number, count // _SMALLEST_GROUP))
    size = -(-count // groups)
    return over_tiles(Job(run_group, then, length, size), chains, count, size, draws)


def visits_of(model: Model, kept: jax.Array, counted: jax.Array) -> jax.Array:
    """`int[chains, states]`, over the `[length, variables, chains]` draws within the span `counted`."""
    first_states, chains = model.layout.first_states[:, None], jnp.arange(kept.shape[2])
    blank = jnp.zeros((len(chains), len(model.layout.owners)), np.int32)

    def add(index: jax.Array, visits: jax.Array) -> jax.Array:
        return visits.at[chains, kept[index] + first_states].add(1, mode="promise_in_bounds")

    visits: jax.Array = lax.fori_loop(counted[0], counted[1], add, varying(blank))
    return visits


def current_entries(schedule: Schedule, codes: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The codes with a row for every table's variable, and each table's entry at them. Both are `[tables, chains]`."""
    states = jnp.pad(codes.astype(np.int32), ((0, len(schedule.first_entries) - len(codes)), (0, 0)))
    tables, variables, strides = schedule.members
    first = jnp.broadcast_to(schedule.first_entries[:, None], states.shape)
    return states, first.at[tables].add(states[variables] * strides[:, None])


def run_group(then: Job, length: int, size: int, chains: Chains, group: jax.Array) -> Any:
    """Keep `[length, variables, size]` draws. A chain's random numbers follow from its place among all chains.

    Each table's current entry is kept beside the codes, so an update needs no loop over anyone's parents.
    """
    key, schedule, model, case, codes, steps = chains
    members = jnp.minimum(group * size + jnp.arange(size, dtype=np.int32), codes.shape[1] - 1)
    places = jnp.arange(len(codes) + 1, dtype=np.int32)[:, None] * codes.shape[1] + members
    codes = codes[:, members]
    warmup, thin, draws = steps
    log_entries = jnp.append(jnp.log(model.entries), 0)
    log_likelihoods = jnp.append(case.log_likelihoods, 0)
    states, entries = current_entries(schedule, codes)
    seed = seed_of(key)

    def sweep(index: jax.Array, carry: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        states, entries, kept = carry
        numbers = random_bits(seed, index, places)
        update = partial(_update_block, schedule, model.wide, log_entries, log_likelihoods, numbers)
        states, entries = lax.fori_loop(0, len(schedule.blocks), update, (states, entries))
        slot = jnp.maximum(index - warmup, 0) // thin  # the last sweep to write a slot is the one that stays
        return states, entries, lax.dynamic_update_index_in_dim(kept, states[: len(codes)].astype(kept.dtype), slot, 0)

    blank = jnp.zeros((length, *codes.shape), codes.dtype)
    return then(chains, lax.fori_loop(0, warmup + thin * draws, sweep, varying((states, entries, blank)))[2])


def _update_block(
    schedule: Schedule,
    wide: Wide | None,
    log_entries: jax.Array,
    log_likelihoods: jax.Array,
    numbers: jax.Array,
    block: jax.Array,
    carry: tuple[jax.Array, jax.Array],
) -> tuple[jax.Array, jax.Array]:
    states, entries = carry
    (variables, sizes, first_states), (kind, first, last, *span) = schedule.blocks[block], schedule.headers[block]
    old = gather(states, variables)

    def redraw(padded: int) -> jax.Array:
        options = jnp.arange(padded, dtype=np.int32)[:, None]
        clipped = jnp.minimum(options, sizes - 1)
        own = jnp.where(options < sizes, gather(log_likelihoods, first_states + clipped), -jnp.inf)

        def add_table(row: jax.Array, logs: jax.Array) -> Any:
            tables, strides = gather(schedule.holders, row)
            return logs + gather(log_entries, gather(entries, tables) + (clipped[..., None] - old) * strides[:, None])

        logs = lax.fori_loop(first, last, add_table, varying(jnp.broadcast_to(own[..., None], (padded, *old.shape))))

        def add_chain(row: jax.Array, logs: jax.Array) -> jax.Array:
            assert wide is not None
            slot, chain = schedule.chain_holders[row]

            def trying(v: jax.Array) -> jax.Array:
                return jnp.where(v == variables[slot], clipped[:, slot, None], states[v])

            return logs.at[:, slot].add(log_chance(wide, log_entries, chain, trying))

        if wide is not None:
            logs = lax.fori_loop(span[0], span[1], add_chain, logs)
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
