"""Both passes over a tree of power sums, (sum of f^(1/w))^w, in JAX and in log space.

With w = 1 that is a sum. Near 0 it is a maximum, or from below a minimum. Such powers leave the range of any float, so
these trees cannot run as term tables. Each pass is one loop of known length.

A block takes microseconds, so XLA must not share it among the cores. It would for a gather or a scatter on a large
array, so those are on windows of the workspace. It would for a long list of operations, so a block runs in stages.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._arrays import AnyArray, each_step, gather
from jbn._engine.lowering.power_blocks import Block, Blocks
from jbn._runtime import backend_is_cpu, unfused, with_own_gradient

T = TypeVar("T")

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
        power = powers[block.power]
        peak, total = _stage(_exponentials, blocks, workspace, row, power)
        result = jnp.maximum(jnp.sign(power) * peak + power * jnp.log(total), LOG_ZERO)
        return _with_window(workspace, block.out, result), None

    return lax.scan(step, jnp.pad(leaves, (0, blocks.length - len(leaves))), blocks.rows)[0]


def _exponentials(blocks: Blocks, workspace: jax.Array, row: jax.Array, power: jax.Array) -> tuple[jax.Array, ...]:
    """The largest term of each lane, and the sum of the terms' powers beside it."""

    def signed_terms() -> list[jax.Array]:
        block = Block.of(row)
        terms = [_window(blocks, workspace, block.out), *_products(blocks, workspace, row)]
        used = [block.is_continued, *(state < block.num_states for state in range(blocks.depth))]
        return [jnp.where(is_used, jnp.sign(power) * term, -jnp.inf) for is_used, term in zip(used, terms, strict=True)]

    terms, scale = _stage(signed_terms), jnp.sign(power) / power
    peak = lax.stop_gradient(reduce(jnp.maximum, terms))
    return peak, reduce(jnp.add, [jnp.exp(jnp.maximum(term - peak, LOG_ZERO) * scale) for term in terms])


def _total_and_gradient(num_entries: int, blocks: Blocks, point: jax.Array) -> tuple[jax.Array, jax.Array]:
    leaves, powers = point[:num_entries], point[num_entries:]
    workspace = upward(blocks, leaves, powers)
    beliefs, entropies = _downward(blocks, workspace, powers)
    is_leaf = jnp.arange(len(leaves)) < Block.of(blocks.rows[0]).out  # the rest is padding, which results overwrite
    return workspace[blocks.root], jnp.concatenate([jnp.where(is_leaf, beliefs[: len(leaves)], 0), entropies])


def _downward(blocks: Blocks, workspace: jax.Array, powers: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The derivatives of the root in the workspace, and in the powers."""
    states, lanes = np.arange(blocks.depth, dtype=np.int32)[:, None], np.arange(blocks.lanes, dtype=np.int32)

    def read(beliefs: jax.Array, row: jax.Array) -> tuple[jax.Array, jax.Array]:
        block = Block.of(row)
        gaps = jnp.stack(_stage(_products, blocks, workspace, row)) - _window(blocks, workspace, block.out)
        is_used = (states < block.num_states) & (lanes < block.num_lanes)
        belief = jnp.where(is_used, _window(blocks, beliefs, block.out), 0)
        return belief, jnp.minimum(gaps * (1 / powers[block.power]), 0)

    def share_out(beliefs: jax.Array, row: jax.Array) -> tuple[tuple[jax.Array, jax.Array], jax.Array]:
        belief, log_shares = _stage(read, beliefs, row)
        shares = _stage(lambda: belief * jnp.exp(log_shares))
        return _stage(_by_operand, blocks, row, shares), -(shares * log_shares).sum()

    def add(beliefs: jax.Array, window: tuple[jax.Array, jax.Array]) -> jax.Array:
        start, values = window
        return _with_window(beliefs, start, _window(blocks, beliefs, start) + values)

    def step(beliefs: jax.Array, row: jax.Array) -> tuple[jax.Array, jax.Array]:
        windows, entropy = _stage(share_out, beliefs, row)
        return each_step(add, beliefs, windows), entropy

    seed = jnp.zeros_like(workspace).at[blocks.root].set(1)
    beliefs, entropies = lax.scan(step, seed, blocks.rows, reverse=True)
    return beliefs, jax.ops.segment_sum(entropies, Block.of(blocks.rows.T).power, len(powers))


def _products(blocks: Blocks, workspace: jax.Array, row: jax.Array) -> list[jax.Array]:
    """Those of the two operands, at each state."""
    block = Block.of(row)

    def operand(start: AnyArray, pattern: AnyArray) -> Any:
        return gather(_window(blocks, workspace, start), blocks.patterns[pattern])

    return [jnp.add(*map(operand, _starts(block, state), block.patterns)) for state in range(blocks.depth)]


def _by_operand(blocks: Blocks, row: jax.Array, shares: jax.Array) -> tuple[jax.Array, jax.Array]:
    """For each state and each operand: where its window starts, and the shares that its entries get."""
    block = Block.of(row)
    places = jnp.concatenate([blocks.patterns[i] + side * blocks.lanes for side, i in enumerate(block.patterns)])
    both = jnp.tile(shares.T, (2, 1))
    sums = jnp.zeros_like(both).at[places].add(both, mode="promise_in_bounds", wrap_negative_indices=False)
    starts = [start for state in range(blocks.depth) for start in _starts(block, state)]
    return jnp.stack(starts), sums.T.reshape(-1, blocks.lanes)


def _starts(block: Block, state: int) -> list[AnyArray]:
    """Of each operand's window. A spare state repeats the last one."""
    held = jnp.minimum(state, block.num_states - 1)
    return [start + stride * held for start, stride in zip(block.starts, block.strides, strict=True)]


def _stage(function: Callable[..., T], *arguments: Any) -> T:
    """It also keeps exponentials from being fused with a gather or a logarithm, and so lets them be vectorised."""
    return unfused(partial(function, *arguments), backend_is_cpu())


def _window(blocks: Blocks, array: jax.Array, start: AnyArray) -> jax.Array:
    return lax.dynamic_slice_in_dim(array, start, blocks.lanes, allow_negative_indices=False)


def _with_window(array: jax.Array, start: AnyArray, values: jax.Array) -> jax.Array:
    return lax.dynamic_update_slice_in_dim(array, values, start, 0, allow_negative_indices=False)
