"""One step of a program in NumPy, as a stack of matrix products.

Most of a large step's time goes on copying its operands into that form. So the axes keep the order that they have in
the larger operand's memory, which leaves long runs to copy, and the result is laid out so that its own runs are long.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from jbn._arrays import Host
from jbn._engine.executors.arena import Arena
from jbn._engine.executors.arithmetic import SMALLEST, Number, Wide, at
from jbn._engine.plan.ordering import Scope
from jbn._engine.plan.program import Op, matrix_axes

_WIDE = Wide(np)

_TINY_PRODUCT = 64
"""Matrices that take fewer multiplications do not repay a call of BLAS for each."""


class _Matrix(NamedTuple):
    """How a tensor becomes a stack of matrices. It repeats along the `absent` variables."""

    absent: Scope
    order: tuple[int, ...]
    groups: tuple[Scope, ...]

    @classmethod
    def of(cls, scope: Scope, *groups: Scope) -> "_Matrix":
        axes = [v for group in groups for v in group]
        absent = tuple([v for v in axes if v not in scope])
        return cls(absent, tuple(map((absent + scope).index, axes)), groups)

    def shape(self, sizes: Sequence[int]) -> list[int]:
        return [math.prod(map(sizes.__getitem__, group)) for group in self.groups]

    def axes(self, x: Host, sizes: Sequence[int]) -> Host:
        """A view with the axes in order."""
        if self.absent:
            x = np.broadcast_to(x, [*map(sizes.__getitem__, self.absent), *x.shape])
        return x.transpose(self.order)

    def __call__(self, x: Host, sizes: Sequence[int]) -> Host:
        return self.axes(x, sizes).reshape(self.shape(sizes))


class Product(NamedTuple):
    """It is right for any sizes and layouts, and fast for those of the operands that it was made from."""

    swaps: bool
    """Whether the second operand is the left one."""
    left: _Matrix
    right: _Matrix
    made: Scope
    """The axes of the result, which `order` puts as the program has them."""
    order: tuple[int, ...]

    @classmethod
    def of(cls, a: Scope, b: Scope, out: Scope, first: Host, second: Host) -> "Product":
        if swaps := first.size > second.size:
            a, b, first, second = b, a, second, first
        strides = {v: (1, stride) for v, stride in zip(a, first.strides, strict=True)}
        strides |= {v: (0, stride) for v, stride in zip(b, second.strides, strict=True)}
        stack, rows, inner, columns = (
            tuple(sorted(group, key=strides.__getitem__, reverse=True)) for group in matrix_axes(a, b, out)
        )
        left, right, made = (
            _Matrix.of(a, stack, rows, inner),
            _Matrix.of(b, stack, inner, columns),
            stack + rows + columns,
        )
        return cls(swaps, left, right, made, tuple(map(made.index, out)))

    def plain(self, op: Op, first: Host, second: Host, sizes: Sequence[int]) -> Host:
        first, second = (second, first) if self.swaps else (first, second)
        left, right = self.left(first, sizes), self.right(second, sizes)
        if right.shape[1] == 1:
            return self._shaped(left * right, sizes)
        if op is Op.SUM:
            return self._shaped(left @ right, sizes)
        result = np.empty((*left.shape[:2], right.shape[2]))
        _by_terms(op, left, right, result, np.empty_like(result))
        return self._shaped(result, sizes)

    def plain_in(self, arena: Arena, op: Op, first: Host, second: Host, sizes: Sequence[int]) -> tuple[Host, Host]:
        """`plain` for large tensors. Return the result, and the block of the arena that it lies in."""
        first, second = (second, first) if self.swaps else (first, second)
        (stack, rows, inner), (_, _, columns) = self.left.shape(sizes), self.right.shape(sizes)
        is_by_terms = op is Op.MAX or inner == 1
        # An elementwise loop is fast along the last axis in memory, so that should be a long one.
        is_stack_last = stack > columns and (columns if is_by_terms else rows * inner * columns) <= _TINY_PRODUCT
        blocks: list[Host] = []

        def empty(height: int, width: int) -> Host:
            blocks.append(block := arena.take(stack * height * width))
            if is_stack_last:
                return block.reshape(height, width, stack).transpose(2, 0, 1)
            return block.reshape(stack, height, width)

        def arranged(x: Host, height: int, width: int) -> Host:
            if x.flags.c_contiguous and not is_stack_last:
                return x.reshape(stack, height, width)
            matrices = empty(height, width)
            np.copyto(matrices.reshape(x.shape), x)  # splitting an axis always gives a view
            return matrices

        result = empty(rows, columns)
        left = arranged(self.left.axes(first, sizes), rows, inner)
        right = arranged(self.right.axes(second, sizes), inner, columns)
        if is_by_terms or is_stack_last:
            _by_terms(op, left, right, result, empty(rows, columns) if inner > 1 else result)
        else:
            np.matmul(left, right, out=result)
        for block in blocks[1:]:
            arena.give_back(block)
        return self._shaped(result, sizes), blocks[0]

    def wide(self, op: Op, first: Number, second: Number, sizes: Sequence[int]) -> Number:
        first, second = (second, first) if self.swaps else (first, second)
        left = jax.tree.map(lambda x: self.left(x, sizes), first)
        right = jax.tree.map(lambda x: self.right(x, sizes), second)
        result = _wide_product(left, right) if op is Op.SUM else None
        if result is None:
            combine = _WIDE.maximum if op is Op.MAX else _WIDE.add
            for k in range(right[0].shape[1]):
                term = _WIDE.multiply(at(left, np.s_[:, :, k, None]), at(right, np.s_[:, None, k]))
                result = combine(result, term) if k else term
            result = _WIDE.renormalize(result)
        return jax.tree.map(lambda x: self._shaped(x, sizes), result)

    def _shaped(self, x: Host, sizes: Sequence[int]) -> Host:
        return x.reshape([*map(sizes.__getitem__, self.made)]).transpose(self.order)


def _by_terms(op: Op, left: Host, right: Host, result: Host, term: Host) -> None:
    combine = np.maximum if op is Op.MAX else np.add
    for k in range(right.shape[1]):
        np.multiply(left[:, :, k, None], right[:, None, k], out=term if k else result)
        if k:
            combine(result, term, out=result)


def _wide_product(left: Number, right: Number) -> Number | None:
    """A matrix product in plain floats, if the numbers of each row and each column lie near enough to each other."""
    matrices, scale = [], 0
    for (mantissas, exponents), axis in ((left, -1), (right, -2)):
        peaks = exponents.max(axis, keepdims=True)
        matrices.append(np.ldexp(mantissas, exponents - peaks))
        if ((matrices[-1] < SMALLEST) & (mantissas != 0)).any():
            return None
        scale = scale + peaks
    return _WIDE.renormalize((matrices[0] @ matrices[1], scale))
