"""Running a lowered program on one tile of cases.

The workspace is a jet of `[slots, tile]` arrays. With the case axis last, every term is arithmetic on whole rows.
"""

import itertools
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._arrays import gather
from jbn._engine.executors.arithmetic import Jet, Number, Plain, at
from jbn._engine.lowering.dense import Dense, Shape
from jbn._engine.lowering.lower import Lowered, Tables
from jbn._engine.lowering.terms import ZERO_SLOT, Blocks
from jbn._engine.plan.program import Op
from jbn._runtime import as_one_function, barrier

_MAX_UNROLLED = 10


def store(workspace: Number, rows: Number, first_slot: Any) -> Number:
    """Write `[..., tile]` numbers to consecutive slots."""

    def update(slots: jax.Array, new: jax.Array) -> jax.Array:
        new = new.reshape(-1, slots.shape[1])
        return lax.dynamic_update_slice_in_dim(slots, new, first_slot, 0, allow_negative_indices=False)

    return jax.tree.map(update, workspace, rows)


def run(lowered: Lowered, tables: Tables, jet: Jet, workspace: Number, parameters: Number, on_cpu: bool) -> Number:
    """Fill the workspace from its leaves. Dense steps read tables from `parameters` instead."""

    def stage(index: jax.Array, workspace: Number) -> Number:
        begin, end = tables.stages[index], tables.stages[index + 1]
        if lowered.kinds:
            blocks = partial(_run_blocks, lowered.kinds, jet)
            blocks = partial(as_one_function, blocks) if on_cpu else blocks
            workspace = blocks(tables.blocks, begin[0], end[0], workspace)
        # Loops that mostly run zero times choose the shape, since a branch might copy the workspace.
        for i, (shape, panels) in enumerate(zip(lowered.shapes, tables.dense, strict=True), 1):
            one_panel = partial(_run_dense, jet, shape, panels, parameters, on_cpu)
            workspace = lax.fori_loop(begin[i], end[i], one_panel, workspace)
        return workspace

    return lax.fori_loop(0, len(tables.stages) - 1, stage, workspace)


def _item(array: Any, index: Any) -> Any:
    return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


def _unrolls(jet: Jet) -> bool:
    """Whether sums are written out, which runs faster but in a richer arithmetic takes too long to compile."""
    return isinstance(jet.base, Plain) and jet.order <= 1


def _combine(jet: Jet, maximize: bool, term: Callable[[Any], Number], count: Any) -> Number:
    """Sum or maximise `count` terms in a loop, which compiles quickly in any arithmetic."""
    combine = jet.maximum if maximize else jet.add
    zero = jet.lift(jnp.zeros(jax.tree.leaves(jax.eval_shape(term, 0))[0].shape))
    return lax.fori_loop(0, count, lambda k, total: combine(total, term(k)), zero)


def _run_blocks(
    kinds: list[tuple[Op, int]], jet: Jet, blocks: Blocks, begin: jax.Array, end: jax.Array, workspace: Number
) -> Number:
    unrolled = _unrolls(jet)

    def sums(op: Op, fan: int, header: jax.Array, workspace: Number) -> Number:
        def term(k: Any) -> Number:
            a, b = _item(blocks.operands, header[2] + k)
            return jet.multiply(gather(workspace, a), gather(workspace, b))

        if op is Op.RESCALER:
            return jet.rescaler(jet.renormalize(term(0)))
        if unrolled:
            return jet.renormalize(reduce(jet.maximum if op is Op.MAX else jet.add, map(term, range(fan))))
        return jet.renormalize(_combine(jet, op is Op.MAX, term, header[1]))

    variants = [(op, fan if unrolled else 0) for op, fan in kinds]
    distinct = list(dict.fromkeys(variants))
    # Besides choosing the code, the switch keeps XLA from fusing the arithmetic into the store, which would leave
    # each gather as a copy of its own. So even a single kind of block is listed twice.
    branches = [partial(sums, *variant) for variant in distinct * (2 if len(distinct) == 1 else 1)]
    branch_of = jnp.array([distinct.index(variant) for variant in variants], jnp.int32)

    def block(index: jax.Array, workspace: Number) -> Number:
        header = _item(blocks.headers, index)
        return store(workspace, lax.switch(_item(branch_of, header[0]), branches, header, workspace), header[3])

    return lax.fori_loop(begin, end, block, workspace)


def _run_dense(
    jet: Jet, shape: Shape, panels: Dense, parameters: Number, on_cpu: bool, index: jax.Array, workspace: Number
) -> Number:
    left, right, first_slot = (_item(array, index) for array in panels)
    source, tile = parameters if shape.shared else workspace, jax.tree.leaves(workspace)[0].shape[1]
    if isinstance(jet.base, Plain) and not shape.maximize and (not on_cpu or shape.suits_einsum(tile)):
        formula = "sri,scit->srct" if shape.shared else "srit,scit->srct"
        einsum = partial(jnp.einsum, formula, precision=lax.Precision.HIGHEST)
        result = jet.multiply(gather(source, left), gather(workspace, right), einsum)
        return store(workspace, jet.renormalize(result), first_slot)

    pieces = -(-shape.inner // (_MAX_UNROLLED if _unrolls(jet) else 1))
    length = -(-shape.inner // pieces)

    def cut(slots: jax.Array) -> jax.Array:
        padded = jnp.pad(slots, ((0, 0), (0, 0), (0, pieces * length - shape.inner)), constant_values=ZERO_SLOT)
        return jnp.moveaxis(padded.reshape(*slots.shape[:2], pieces, length), 2, 0)

    left, right = cut(left)[..., None] if shape.shared else cut(left), cut(right)

    def piece(k: Any) -> Number:
        # The barrier has each operand gathered once, and not again for every product that it is part of.
        a, b = barrier((gather(source, left[k]), gather(workspace, right[k])))
        pairs = ((at(a, np.s_[:, :, None, i]), at(b, np.s_[:, None, :, i])) for i in range(length))
        return reduce(jet.maximum if shape.maximize else jet.add, itertools.starmap(jet.multiply, pairs))

    result = piece(0) if pieces == 1 else _combine(jet, shape.maximize, piece, pieces)
    return store(workspace, jet.renormalize(result), first_slot)
