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

from jbn._arrays import AnyArray, gather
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
        power, so_far = powers[block.power], _window(blocks, workspace, block.out)
        sign = jnp.sign(power)
        terms = [jnp.where(block.is_continued, sign * so_far, -jnp.inf)]
        for state in range(blocks.depth):
            product = _product(blocks, workspace, block, state)
            terms.append(jnp.where(state < block.num_states, sign * product, -jnp.inf))

        def exponentials() -> tuple[jax.Array, jax.Array]:
            peak = lax.stop_gradient(reduce(jnp.maximum, terms))
            gaps = (jnp.maximum(term - peak, LOG_ZERO) for term in terms)
            return peak, reduce(jnp.add, [jnp.exp(gap * (sign / power)) for gap in gaps])

        # Fused with a gather or a logarithm, the exponentials would not be vectorised.
        peak, total = unfused(exponentials, backend_is_cpu())
        result = jnp.maximum(sign * peak + power * jnp.log(total), LOG_ZERO)
        return _with_window(workspace, block.out, result), None

    return lax.scan(step, jnp.pad(leaves, (0, blocks.length - len(leaves))), blocks.rows)[0]


def _total_and_gradient(num_entries: int, blocks: Blocks, point: jax.Array) -> tuple[jax.Array, jax.Array]:
    leaves, powers = point[:num_entries], point[num_entries:]
    workspace = upward(blocks, leaves, powers)
    beliefs, entropies = _downward(blocks, workspace, powers)
    is_leaf = jnp.arange(len(leaves)) < Block.of(blocks.rows[0]).out  # the rest is padding, which results overwrite
    return workspace[blocks.root], jnp.concatenate([jnp.where(is_leaf, beliefs[: len(leaves)], 0), entropies])


def _downward(blocks: Blocks, workspace: jax.Array, powers: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The derivatives of the root in the workspace, and in the powers."""
    states, lanes = range(blocks.depth), np.arange(blocks.lanes, dtype=np.int32)

    def step(carry: tuple[jax.Array, jax.Array], rows: tuple[jax.Array, jax.Array]) -> tuple[Any, jax.Array]:
        (beliefs, belief), block = carry, Block.of(rows[0])
        result = _window(blocks, workspace, block.out)
        products = [_product(blocks, workspace, block, state) for state in states]
        log_shares = jnp.minimum((jnp.stack(products) - result) * (1 / powers[block.power]), 0)
        is_used = (np.array(states, np.int32)[:, None] < block.num_states) & (lanes < block.num_lanes)
        shares = unfused(lambda: jnp.where(is_used, belief * jnp.exp(log_shares), 0), backend_is_cpu())
        for side, pattern in enumerate(block.patterns):
            places = jnp.zeros_like(shares.T).at[blocks.patterns[pattern]]
            sums = places.add(shares.T, mode="promise_in_bounds", wrap_negative_indices=False)
            for state in states:
                start = _starts(block, state)[side]
                beliefs = _with_window(beliefs, start, _window(blocks, beliefs, start) + sums[:, state])
        # The next block's belief is read after the stores. Before them, XLA would copy the whole array.
        return (beliefs, _window(blocks, beliefs, rows[1])), -(shares * log_shares).sum()

    columns, seed = Block.of(blocks.rows.T), jnp.zeros_like(workspace).at[blocks.root].set(1)
    start = seed, _window(blocks, seed, columns.out[-1])
    (beliefs, _), entropies = lax.scan(step, start, (blocks.rows, jnp.roll(columns.out, 1)), reverse=True)
    return beliefs, jax.ops.segment_sum(entropies, columns.power, len(powers))


def _product(blocks: Blocks, workspace: jax.Array, block: Block, state: int) -> jax.Array:
    operands = zip(_starts(block, state), block.patterns, strict=True)
    return jnp.add(*(gather(_window(blocks, workspace, start), blocks.patterns[i]) for start, i in operands))


def _starts(block: Block, state: int) -> list[AnyArray]:
    """Of each operand's window. A spare state repeats the last one."""
    held = jnp.minimum(state, block.num_states - 1)
    return [start + stride * held for start, stride in zip(block.starts, block.strides, strict=True)]


def _window(blocks: Blocks, array: jax.Array, start: AnyArray) -> jax.Array:
    """XLA shares even a small gather or scatter among the cores, if its array is large. A window avoids that."""
    return lax.dynamic_slice_in_dim(array, start, blocks.lanes, allow_negative_indices=False)


def _with_window(array: jax.Array, start: AnyArray, values: jax.Array) -> jax.Array:
    return lax.dynamic_update_slice_in_dim(array, values, start, 0, allow_negative_indices=False)
