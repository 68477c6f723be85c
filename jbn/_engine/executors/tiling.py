"""Taking a batch through the JAX executor a tile at a time, and the cases that are left pending through its fallback.

Under a trace that is one loop of known length, and one branch. Under a mesh, each device takes its part of the batch.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._arrays import AnyArray, is_symbolic
from jbn._engine.executors.arithmetic import Number
from jbn._engine.executors.sizing import Platform, Sizing
from jbn._engine.executors.sweep import Sweep
from jbn._engine.lowering.schedule import Indices
from jbn._engine.problem import Source
from jbn._engine.task import Inputs, Task
from jbn._runtime import AnyMesh, over_rows

Staged: TypeAlias = Callable[[Task, Inputs], tuple[jax.Array, jax.Array]]


class Outputs(NamedTuple):
    value: AnyArray
    gradient: AnyArray
    pending: AnyArray
    """The cases that have no trustworthy result yet. They have added nothing to a gradient in the tables."""


class _Rows(NamedTuple):
    """The rows of a tile among those of its batch, and how to read and write them."""

    places: jax.Array
    is_new: jax.Array
    """Those that count towards a sum. The others are padding, or were part of an earlier tile."""
    take: Callable[[jax.Array], jax.Array]
    put: Callable[[jax.Array, jax.Array], jax.Array]


def run_traced(task: Task, inputs: Inputs, platform: Platform) -> tuple[jax.Array, jax.Array]:
    """Stage the whole batch. x64 must be on."""
    task, inputs = task.normalized(inputs)
    cases, gradient = inputs.num_cases, task.gradient_type(inputs)
    if cases == 0:
        return jnp.zeros(0, task.dtype), jnp.zeros(gradient.shape, gradient.dtype)
    if is_symbolic(cases) and jax.core.max_dim(cases, 1) != cases:  # it may be 0, and a tile needs a row
        longer = jax.tree.map(lambda x, c: jnp.pad(x, [(0, int(c)), (0, 0)][: x.ndim]), inputs, task.by_case())
        value, result = run_traced(task, longer, platform)
        return value[:cases], result[: gradient.shape[0]]
    sizing = Sizing(task, inputs, platform)
    first = _fitted(sizing.first(), cases)
    outputs = in_tiles(first, first.schedule.indices, inputs, first.workspace(), cases)[1]
    if sizing.has_fallback:
        again = partial(_pending_again, _fitted(sizing.fallback(), cases), inputs)
        outputs = lax.cond(outputs.pending.any(), again, lambda same: same, outputs)
    return outputs.value, outputs.gradient.astype(gradient.dtype)


def _fitted(sweep: Sweep, cases: Any) -> Sweep:
    """With as few tiles, and those as small as can be."""
    if is_symbolic(cases):
        return sweep.with_tile(jax.core.min_dim(cases, sweep.tile))
    tiles = -(-cases // sweep.tile)
    return sweep.with_tile(min(cases, sweep.tile, -(-cases // (32 * tiles)) * 32))


def in_tiles(sweep: Sweep, indices: Indices, inputs: Inputs, workspace: Number, count: Any) -> tuple[Number, Outputs]:
    """Compute the first `count` cases. There must be a tile's worth of rows, and the last tile may overlap another."""
    task, cases = sweep.task, inputs.num_cases

    def one_tile(index: Any, carry: tuple[Number, Outputs]) -> tuple[Number, Outputs]:
        start = jnp.minimum(index * sweep.tile, cases - sweep.tile)
        places = start + jnp.arange(sweep.tile)
        rows = _Rows(
            places,
            is_new=(places >= index * sweep.tile) & (places < count),
            take=lambda array: lax.dynamic_slice_in_dim(array, start, sweep.tile, allow_negative_indices=False),
            put=lambda array, new: lax.dynamic_update_slice_in_dim(array, new, start, 0, allow_negative_indices=False),
        )
        return _add_tile(sweep, indices, inputs, rows, *carry)

    # A CPU has so many tiles that adding them up in float32 would lose digits.
    gradient = task.gradient_type(inputs)
    dtype = np.float64 if task.wrt is Source.TABLES and sweep.on_cpu else gradient.dtype
    blank = Outputs(jnp.zeros(cases, task.dtype), jnp.zeros(gradient.shape, dtype), jnp.zeros(cases, bool))
    if cases == sweep.tile:
        return one_tile(0, (workspace, blank))
    done: tuple[Number, Outputs] = lax.fori_loop(0, (count - 1) // sweep.tile + 1, one_tile, (workspace, blank))
    return done


def _pending_again(sweep: Sweep, inputs: Inputs, outputs: Outputs) -> Outputs:
    """Gather the pending cases into tiles of their own."""
    ranks = jnp.cumsum(outputs.pending, dtype=np.int32)

    def one_tile(index: Any, carry: tuple[Number, Outputs]) -> tuple[Number, Outputs]:
        places = chosen[index * sweep.tile + jnp.arange(sweep.tile)]
        rows = _Rows(
            places,
            is_new=index * sweep.tile + jnp.arange(sweep.tile) < ranks[-1],
            take=lambda array: array[places],
            put=lambda array, new: array.at[places].set(new),
        )
        return _add_tile(sweep, sweep.schedule.indices, inputs, rows, *carry)

    # The pending cases come first. The last tile is filled with copies of the last of them.
    cases = jnp.arange(inputs.num_cases, dtype=np.int32)
    last = jnp.full_like(cases, jnp.where(outputs.pending, cases, 0).max())
    chosen = last.at[jnp.where(outputs.pending, ranks - 1, inputs.num_cases)].set(cases, mode="drop")
    done: Outputs = lax.fori_loop(0, (ranks[-1] - 1) // sweep.tile + 1, one_tile, (sweep.workspace(), outputs))[1]
    return done


def _add_tile(
    sweep: Sweep, indices: Indices, inputs: Inputs, rows: _Rows, workspace: Number, outputs: Outputs
) -> tuple[Number, Outputs]:
    task = sweep.task
    groups = (rows.places // (inputs.num_cases // inputs.tables.shape[0]),) if inputs.is_grouped else ()
    tile = jax.tree.map(lambda x, by_case: (rows.take(x) if by_case else x[groups]).T, inputs, task.by_case())
    workspace, (value, gradient, sound) = sweep.solve(indices, tile, workspace)
    if task.wrt is Source.TABLES:
        shares = jnp.where(rows.is_new & sound, gradient, 0)
        places = (*groups, indices.positions[:, None]) if groups else indices.positions
        gradient = outputs.gradient.at[places].add((shares if groups else shares.sum(1)).astype(outputs.gradient.dtype))
    else:
        gradient = rows.put(outputs.gradient, gradient.T.astype(outputs.gradient.dtype))
    value, pending = rows.put(outputs.value, value.astype(task.dtype)), rows.put(outputs.pending, ~sound)
    return workspace, Outputs(value, gradient, pending)


def run_on_mesh(task: Task, inputs: Inputs, run: Staged, mesh: AnyMesh) -> tuple[jax.Array, jax.Array]:
    """Stage the batch with a part for each device. Only a gradient in the tables passes between them."""
    summed, by_case = task.wrt is Source.TABLES, task.by_case()

    def one_part(rows: Inputs, shared: Inputs, real: jax.Array) -> Any:
        part = jax.tree.map(lambda c, row, whole: row if c else whole, by_case, rows, shared)
        value, gradient = run(task, part._replace(scale=jnp.where(real, part.scale, 0)))
        return ((value,), (gradient,)) if summed else ((value, gradient), ())

    rows = jax.tree.map(lambda c, x: x if c else None, by_case, inputs)
    shared = jax.tree.map(lambda c, x: None if c else x, by_case, inputs)
    by_row, total = over_rows(mesh, one_part, rows, shared)
    return by_row[0], total[0] if summed else by_row[1]
