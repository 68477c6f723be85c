"""Both passes over a tree of power sums, (sum of f^(1/w))^w, in JAX and in log space.

With w = 1 that is a sum. Near 0 it is a maximum, or from below a minimum. Such powers leave the range of any float, so
these trees cannot run as term tables. Each pass is one loop of known length.
"""

from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._arrays import gather
from jbn._engine.lowering.power_blocks import Block, Blocks
from jbn._runtime import backend_is_cpu, unfused, with_own_gradient

LOG_ZERO = -1e30
"""Stands for the log of zero. It is finite, so that no difference or derivative is NaN."""


def both_passes(blocks: Blocks, leaves: jax.Array, powers: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The log total, and its derivatives in the leaves, which are beliefs, and in the powers, which are entropies."""
    function = partial(_total_and_gradient, len(leaves))
    total, gradient = with_own_gradient(function, blocks, jnp.concatenate([leaves, powers]))
    return total, gradient[: len(leaves)], gradient[len(leaves) :]


def upward(blocks: Blocks, leaves: jax.Array, powers: jax.Array) -> jax.Array:
    """The workspace, with the logs of every tensor. `leaves` has those of the leaves, end to end."""

    def step(workspace: jax.Array, row: jax.Array) -> tuple[jax.Array, None]:
        block = Block.of(row)
        power, so_far = powers[block.power], lax.dynamic_slice_in_dim(workspace, block.out, blocks.lanes)
        sign = jnp.sign(power)
        terms = [jnp.where(block.is_continued, sign * so_far, -jnp.inf)]
        for state in range(blocks.depth):
            product = _product(workspace, _places(blocks, block, state))
            terms.append(jnp.where(state < block.num_states, sign * product, -jnp.inf))

        def exponentials() -> tuple[jax.Array, jax.Array]:
            peak = lax.stop_gradient(reduce(jnp.maximum, terms))
            gaps = (jnp.maximum(term - peak, LOG_ZERO) for term in terms)
            return peak, reduce(jnp.add, [jnp.exp(gap * (sign / power)) for gap in gaps])

        # Fused with a gather or a logarithm, the exponentials would not be vectorised.
        peak, total = unfused(exponentials, backend_is_cpu())
        result = jnp.maximum(sign * peak + power * jnp.log(total), LOG_ZERO)
        return lax.dynamic_update_slice_in_dim(workspace, result, block.out, 0), None

    return lax.scan(step, jnp.pad(leaves, (0, blocks.length - len(leaves))), blocks.rows)[0]


def _total_and_gradient(num_entries: int, blocks: Blocks, point: jax.Array) -> tuple[jax.Array, jax.Array]:
    leaves, powers = point[:num_entries], point[num_entries:]
    workspace = upward(blocks, leaves, powers)
    beliefs, entropies = _downward(blocks, workspace, powers)
    is_leaf = jnp.arange(len(leaves)) < Block.of(blocks.rows[0]).out  # the rest is padding, which results overwrite
    return workspace[blocks.root], jnp.concatenate([jnp.where(is_leaf, beliefs[: len(leaves)], 0), entropies])


def _downward(blocks: Blocks, workspace: jax.Array, powers: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The derivatives of the root in the workspace, and in the powers."""
    states, lanes = np.arange(blocks.depth, dtype=np.int32)[:, None], np.arange(blocks.lanes, dtype=np.int32)

    def step(carry: tuple[jax.Array, jax.Array], rows: tuple[jax.Array, jax.Array]) -> tuple[Any, jax.Array]:
        (beliefs, belief), block = carry, Block.of(rows[0])
        places, result = _places(blocks, block, states), lax.dynamic_slice_in_dim(workspace, block.out, blocks.lanes)
        log_shares = jnp.minimum((_product(workspace, places) - result) * (1 / powers[block.power]), 0)
        is_used = (states < block.num_states) & (lanes < block.num_lanes)
        shares = unfused(lambda: jnp.where(is_used, belief * jnp.exp(log_shares), 0), backend_is_cpu())
        for operand in places:
            beliefs = beliefs.at[operand].add(shares, mode="promise_in_bounds", wrap_negative_indices=False)
        # The next block's belief is read after the stores. Before them, XLA would copy the whole array.
        return (beliefs, lax.dynamic_slice_in_dim(beliefs, rows[1], blocks.lanes)), -(shares * log_shares).sum()

    columns, seed = Block.of(blocks.rows.T), jnp.zeros_like(workspace).at[blocks.root].set(1)
    start = seed, lax.dynamic_slice_in_dim(seed, columns.out[-1], blocks.lanes)
    (beliefs, _), entropies = lax.scan(step, start, (blocks.rows, jnp.roll(columns.out, 1)), reverse=True)
    return beliefs, jax.ops.segment_sum(entropies, columns.power, len(powers))


def _product(workspace: jax.Array, places: list[jax.Array]) -> jax.Array:
    return jnp.add(*(gather(workspace, operand) for operand in places))


def _places(blocks: Blocks, block: Block, states: Any) -> list[jax.Array]:
    """For each operand, where the lanes read it at some states. A spare state repeats the last one."""
    states = jnp.minimum(states, block.num_states - 1)
    operands = zip(block.starts, block.strides, block.patterns, strict=True)
    return [start + stride * states + blocks.patterns[pattern] for start, stride, pattern in operands]
