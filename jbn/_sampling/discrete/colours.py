"""A Gibbs sweep for an accelerator: a static schedule, in which the variables of a colour are redrawn in one step.

The colours and the random numbers are those of the CPU's sweep, so from one state both reach the same next one.
"""

import itertools
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray, each_step, gather
from jbn._runtime import barrier, cached
from jbn._sampling.bits import RANGE, random_bits
from jbn._sampling.discrete.compact_cpds import Links, children_log_probs, link_shapes
from jbn._sampling.discrete.packing import Table, pack, padded
from jbn._sampling.parallel import varying

_STEP_WORK = 2**21
"""That of a step's launches, in units of one gather for one chain."""
_UPDATE_WORK = 8
"""That of an update's random number and its store."""
_UNROLLED_STATES = 8
"""Up to so many states, a draw is written out state by state, which makes it one kernel."""


class _ColourSteps(NamedTuple):
    """A run of steps. Each array starts with `[steps, width]`.

    Padding is a spare variable after the others, with one state, and a spare table whose one entry is 1.
    """

    variables: AnyArray
    sizes: AnyArray
    first_states: AnyArray
    holders: AnyArray
    """`[..., tables, 2]`: the first entry of a table that holds the variable, and the variable's stride in it."""
    others: AnyArray
    """`[..., tables, members, 2]`: another variable of that table, and its stride."""
    compact: AnyArray
    """`[..., CPDs]`: the compact CPDs that hold the variable, with -1 for padding."""


@dataclass(frozen=True, eq=False)
class Colours:
    runs: tuple[tuple[_ColourSteps, int, tuple[int, ...]], ...]
    """Each with its most states, and the most links and link states of its compact CPDs."""


@cached
def colours_of(steps: Table, edges: Table, colours: Table, links: Table, spans: Table, chains: int) -> Colours:
    """The tables are the arrays of a `Layout`, a `Schedule` and a `Links`."""
    steps, spare = tuple(sorted(steps)), len(colours)
    sizes, first_links = [size for _, size, *_ in steps], {link[0] for link in links}
    holders: list[list[tuple[int, int]]] = [[] for _ in range(spare + 1)]
    others: list[list[list[tuple[int, ...]]]] = [[] for _ in range(spare + 1)]
    for child, _, first_entry, first, last, _ in steps:
        # Any other variable stays in state 0.
        family = [(v, stride) for v, stride in (*edges[first:last], (child, 1)) if v < spare and sizes[v] > 1]
        for v, stride in [] if first_entry in first_links else family:
            holders[v].append((first_entry, stride))
            others[v].append([member for member in family if member[0] != v])
    compact: list[list[int]] = [[] for _ in range(spare + 1)]
    for cpd, (first, last, child) in enumerate(spans):
        for v in {child, *(parent for _, _, parent, size, _ in links[first:last] if size > 1)}:
            compact[v].append(cpd)

    of_cpds, by_colour = np.array(link_shapes(links, spans), int).reshape(-1, 2), dict[tuple[int, ...], list[int]]()
    shapes = []
    for v, colour in enumerate(colours):
        by_colour.setdefault(colour, []).append(v)
        members, of_links = max(map(len, others[v]), default=0), of_cpds[compact[v]].max(0, initial=0).tolist()
        shapes.append((sizes[v], len(holders[v]), members, len(compact[v]), *of_links))
    levels = [by_colour[colour] for colour in sorted(by_colour)]
    # An index of -1 reads the spare state and the spare entry, which come last.
    numbers = np.array([*zip(range(spare), sizes, np.cumsum([0, *sizes]), strict=False), (spare, 1, -1)], np.int32)
    runs = []
    for items, (states, tables, members, cpds, *of_links) in pack(levels, shapes, _work, _STEP_WORK / chains):
        flat, nobody = items.ravel(), np.zeros((members, 2), np.int32)
        arrays = (
            *numbers[flat].T,
            padded([holders[v] for v in flat], tables, (-1, 0)),
            padded([list(padded(others[v], members, (0, 0))) for v in flat], tables, nobody),
            padded([compact[v] for v in flat], cpds, -1),
        )
        runs.append((_ColourSteps(*(x.reshape(*items.shape, *x.shape[1:]) for x in arrays)), states, tuple(of_links)))
    return Colours(tuple(runs))


def _work(states: Any, tables: Any, members: Any, cpds: Any, links: Any, link_states: Any) -> Any:
    return _UPDATE_WORK + tables * members + states * (1 + tables + cpds * links * link_states**2)


def sweep_colours(
    colours: Colours,
    compact: Links | None,
    logs: tuple[jax.Array, jax.Array],
    seed: jax.Array,
    chains: tuple[int, jax.Array],
    index: jax.Array,
    states: jax.Array,
) -> jax.Array:
    """Make sweep `index` from `states[variables + 1, chains]`.

    `logs` are those of the entries and of the likelihoods, each with a 0 at the end. `chains` has the number of all
    chains, and the places of these among them.
    """
    (log_entries, log_likelihoods), (count, group) = logs, chains

    def update(most: int, of_links: tuple[int, ...], states: jax.Array, step: _ColourSteps) -> jax.Array:
        options = jnp.arange(most, dtype=np.int32)[:, None]
        clipped = jnp.minimum(options, step.sizes - 1)
        logs = jnp.where(options < step.sizes, log_likelihoods[step.first_states + clipped], -jnp.inf)[..., None]
        rows = jnp.asarray(step.holders[..., :1] % len(log_entries))
        for member in range(step.others.shape[2]):
            rows += gather(states, step.others[:, :, member, 0]).astype(np.int32) * step.others[:, :, member, 1:]
        logs += gather(log_entries, rows + clipped[..., None, None] * step.holders[..., 1:]).sum(2)
        if step.compact.size:
            assert compact is not None

            def trying(v: jax.Array) -> jax.Array:
                """`[width, CPDs, options * chains]`."""
                is_own = (v == step.variables[:, None])[..., None, None]
                held = gather(states, v).astype(np.int32)[:, :, None]
                return jnp.where(is_own, clipped.T[:, None, :, None], held).reshape(*v.shape, -1)

            terms = children_log_probs(compact, log_entries, step.compact, trying, *of_links, may_pair=True).sum(1)
            logs += terms.reshape(len(terms), most, -1).swapaxes(0, 1)
        numbers = random_bits(seed, index, step.variables[:, None] * count + group)
        new = choose_state(barrier(logs), numbers).astype(states.dtype)
        return states.at[step.variables].set(new, mode="promise_in_bounds", wrap_negative_indices=False)

    for steps, most, of_links in colours.runs:
        states = each_step(partial(update, most, of_links), varying(states), steps)
    return states


def choose_state(logs: jax.Array, numbers: jax.Array) -> jax.Array:
    """Draw along the first axis. Only a state of positive weight can win, whatever the rounding."""
    uniform = numbers.astype(logs.dtype) / float(RANGE)
    if len(logs) > _UNROLLED_STATES:
        weights = jnp.exp(logs - logs.max(0))
        before = jnp.cumsum(jnp.concatenate([jnp.zeros_like(weights[:1]), weights]), 0)
        reached = (weights > 0) & (before[:-1] <= before[-1] * uniform)
        return jnp.where(reached, jnp.arange(len(logs), dtype=np.int32)[:, None, None], 0).max(0)
    peak = reduce(jnp.maximum, logs)
    each = [jnp.exp(row - peak) for row in logs]
    *starts, total = itertools.accumulate(each, initial=jnp.zeros_like(peak))
    chosen = jnp.zeros(numbers.shape, np.int32)
    for state, (weight, start) in enumerate(zip(each, starts, strict=True)):
        chosen = jnp.where((weight > 0) & (start <= total * uniform), state, chosen)
    return chosen
