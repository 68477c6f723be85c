"""A sweep over the blocks of the core, for many chains side by side."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._arrays import AnyArray, gather
from jbn._runtime import unfused
from jbn._sampling.bits import random_bits
from jbn._sampling.discrete.blocks.program import DRAWS, FIRST_SLOT, ROWS, ZERO, BlockProgram
from jbn._sampling.discrete.colours import choose_state
from jbn._sampling.kernel import Tree
from jbn._sampling.parallel import varying


def blank_workspace(program: BlockProgram, chains: int, dtype: np.dtype[Any]) -> jax.Array:
    return jnp.zeros((program.num_slots, chains), dtype).at[ZERO].set(-jnp.inf)


def sweep_blocks(
    program: BlockProgram,
    logs: jax.Array,
    seed: jax.Array,
    places: jax.Array,
    states: jax.Array,
    workspace: jax.Array,
    *,
    is_wide: bool,
) -> tuple[jax.Array, jax.Array]:
    """Redraw each block exactly, given the rest of `states[variables + 1, chains]`.

    `logs` holds the factors end to end, and `places` each chain's index among all chains.
    """
    lanes, spare = jnp.arange(len(places), dtype=np.int32), len(states) - 1

    def rows_of(variables: jax.Array) -> jax.Array:
        return jnp.where(variables < 0, spare, variables)

    def one_stage(stage: jax.Array, carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        states, workspace = carry
        spans, first_entries, outside = gather((program.spans, program.first_entries, program.outside), stage)
        (first_load, last_load), (first_sum, _), _ = spans
        entries = first_entries[:, None] + (gather(states, rows_of(outside[..., 0])) * outside[..., 1:]).sum(1)

        def each(kind: int, step: Callable[[jax.Array, jax.Array], jax.Array], start: jax.Array) -> Any:
            first, last = spans[kind]
            if not is_wide:
                return lax.fori_loop(first, last, step, start)
            # An accelerator needs a loop of known length, and repeating the last step changes nothing.
            clipped = jnp.minimum(first + jnp.arange(program.most_steps[kind], dtype=np.int32), last - 1)
            return lax.scan(lambda held, index: (step(index, held), None), start, clipped)[0]

        def store(workspace: jax.Array, rows: jax.Array, position: jax.Array) -> jax.Array:
            slot = FIRST_SLOT + ROWS * position
            return lax.dynamic_update_slice_in_dim(workspace, rows, slot, 0, allow_negative_indices=False)

        def load(step: jax.Array, workspace: jax.Array) -> jax.Array:
            factors, offsets = gather(program.loads, step)
            return store(workspace, gather(logs, gather(entries, factors) + offsets[:, None]), step - first_load)

        def add(step: jax.Array, workspace: jax.Array) -> jax.Array:
            def sums() -> jax.Array:
                a, b, c, d = (gather(workspace, slots) for slots in gather(program.sums, step))
                return _log_add(a + b, c + d)

            return store(workspace, unfused(sums, not is_wide), last_load - first_load + step - first_sum)

        def draw(step: jax.Array, states: jax.Array) -> jax.Array:
            draws, operands, given = gather((program.draws, program.operands, program.given), step)
            (variables, sizes), others = draws.T, gather(states, rows_of(given[..., 0]))
            numbers = random_bits(seed, DRAWS * step + jnp.arange(DRAWS, dtype=np.int32)[:, None], places)

            def drawn(options: AnyArray) -> jax.Array:
                clipped = jnp.minimum(options, sizes[:, None] - 1)
                weights = jnp.where(options == clipped, 0, -jnp.inf)
                for side in range(2):
                    first = operands[:, side, :1] + (others * given[..., 1 + side, None]).sum(1)
                    weights += gather(workspace, (first + clipped * operands[:, side, 1:], lanes))
                return choose_state(weights, numbers)

            new = over_states(drawn, sizes.max(), program.most_states, is_wide=is_wide)
            return states.at[rows_of(variables)].set(new, mode="promise_in_bounds", wrap_negative_indices=False)

        workspace = each(0, load, workspace)
        if len(program.sums):
            workspace = each(1, add, workspace)
        return each(2, draw, states), workspace

    swept: tuple[jax.Array, jax.Array] = lax.fori_loop(0, len(program.spans), one_stage, varying((states, workspace)))
    return swept


def over_states(function: Callable[[AnyArray], Tree], size: jax.Array, most: int, *, is_wide: bool) -> Tree:
    """Call `function` with the numbers `[states, 1, 1]` up to `size` or beyond, and compute its results apart.

    A CPU branches among a few lengths, so that one variable with many states does not slow the others.
    """
    lengths = [*(4**power for power in range(1, most.bit_length()) if 2 * 4**power <= most and not is_wide), most]
    branches = [partial(function, np.arange(length, dtype=np.int32)[:, None, None]) for length in lengths]
    if len(branches) == 1:
        return unfused(branches[0], not is_wide)
    results: Tree = lax.switch((size > np.array(lengths[:-1])).sum(), branches)
    return results


def _log_add(a: jax.Array, b: jax.Array) -> jax.Array:
    """`logaddexp`, without its `log1p`, which XLA does not vectorise for a CPU."""
    peak = jnp.maximum(a, b)
    return jnp.where(peak == -jnp.inf, peak, peak + jnp.log(1 + jnp.exp(jnp.minimum(a, b) - peak)))
