"""Running a schedule on one tile of cases.

The workspace is a jet of arrays with a row for each slot and a column for each case, so every term is arithmetic on
whole rows. They are held flat, or XLA would lay them out by case, as the inputs are.
"""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._arrays import each_step, gather
from jbn._engine.executors.arithmetic import Jet, Number, Scaled
from jbn._engine.lowering.schedule import Block, Stage
from jbn._runtime import barrier, unfused

_MAX_WRITTEN_OUT = 4
"""Sums up to this long are written out, so that all those of a stage are one kernel. Longer ones compile too slowly."""
_MIN_SIDE = 8
"""Matrices that differ by case need the case axis in front, and thinner ones don't repay moving it there and back."""


@dataclass(frozen=True)
class Machine:
    jet: Jet
    tile: Any
    on_cpu: bool

    def rows(self, workspace: Number) -> Number:
        """As `[slots, tile]` arrays."""
        return jax.tree.map(lambda x: x.reshape(x.shape[0] // self.tile, self.tile), workspace)

    def store(self, workspace: Number, rows: Number, first_slot: Any) -> Number:
        """Write `[slots, tile]` numbers to consecutive slots."""
        start = jnp.asarray(first_slot, np.int64) * self.tile
        update = partial(lax.dynamic_update_slice, start_indices=(start,), allow_negative_indices=False)
        # Without the barrier, XLA copies the code of every earlier store into each later gather.
        return barrier(jax.tree.map(lambda flat, new: update(flat, new.ravel()), workspace, rows))

    def run(self, stages: list[Stage], workspace: Number, shared: Number) -> Number:
        """Fill the workspace from its leaves and the `shared` operands, which have a case axis if the tables vary."""

        def turn(workspace: Number, stage: Stage) -> Number:
            # If XLA fused the gathers with the store, it would have to copy the whole workspace.
            results = unfused(partial(self._kernels, stage.blocks, workspace, shared), self.on_cpu)
            return self.store(workspace, self.jet.renormalize(_joined(results)), stage.first_slots)

        for stage in stages:
            workspace = each_step(turn, workspace, stage)
        return workspace

    def _kernels(self, blocks: list[Block], workspace: Number, shared: Number) -> list[Number]:
        results, rows = [], self.rows(workspace)
        for is_short, alike in itertools.groupby(blocks, lambda block: len(block.a) <= _MAX_WRITTEN_OUT):
            each = [self._compute(block, shared if block.is_shared else rows, rows) for block in alike]
            results += [_joined(each)] if is_short else each
        return results

    def _compute(self, block: Block, source: Number, rows: Number) -> Number:
        """The results of one turn of a block, as `[results, tile]`. Its first operands are in `source`."""
        (inner, stack, height), width, base = block.a.shape, block.b.shape[2], self.jet.base

        def operands() -> tuple[Number, Number]:
            return gather(source, block.a), gather(rows, block.b)

        # A dense step gathers each operand once, and not again for every product that it is part of.
        a, b = unfused(operands, self.on_cpu) if height * width > 1 else operands()
        is_shared = jax.tree.leaves(source)[0].ndim == 1
        is_matrix = height > 1 if is_shared else min(height, width, inner) >= _MIN_SIDE
        if is_matrix and isinstance(base, Scaled) and not block.maximizes:
            results = self.jet.multiply(a, b, partial(base.contract, f"isr{'' if is_shared else 't'},isct->srct"))
        else:
            a = jax.tree.map(partial(lax.expand_dims, dimensions=(3, 4) if is_shared else (3,)), a)
            results = self._combined(a, jax.tree.map(partial(lax.expand_dims, dimensions=(2,)), b), block.maximizes)
        return jax.tree.map(lambda x: x.reshape(stack * height * width, self.tile), results)

    def _combined(self, a: Number, b: Number, maximizes: bool) -> Number:
        """The sum or the maximum of `a * b` along the first axis."""
        jet, (count, *shape) = self.jet, jnp.broadcast_shapes(*(x.shape for x in jax.tree.leaves((a, b))))
        combine, zero = jet.maximum if maximizes else jet.add, jet.lift(jnp.zeros((), jet.base.dtype))
        if count <= _MAX_WRITTEN_OUT:
            pairs = (jax.tree.map(partial(lax.index_in_dim, index=k, keepdims=False), (a, b)) for k in range(count))
            return reduce(combine, itertools.starmap(jet.multiply, pairs))
        if self.on_cpu:  # where a reduction would hold all the products at once

            def add_term(total: Number, pair: tuple[Number, Number]) -> tuple[Number, None]:
                return combine(total, jet.multiply(*pair)), None

            zeros = jax.tree.map(lambda x: jnp.broadcast_to(x, shape), zero)
            return lax.scan(add_term, zeros, (a, b), unroll=_MAX_WRITTEN_OUT if isinstance(jet.base, Scaled) else 1)[0]
        if isinstance(jet.base, Scaled):
            return tuple(part.max(0) if maximizes else part.sum(0) for part in jet.multiply(a, b))
        return lax.reduce(jet.multiply(a, b), zero, combine, (0,))


def _joined(numbers: Iterable[Number]) -> Number:
    return jax.tree.map(lambda *x: lax.concatenate(x, 0), *numbers)
