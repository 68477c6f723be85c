"""Addresses for the entries of a program's tensors, as if all were dense and laid end to end."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from jbn._arrays import Host
from jbn._engine.plan.ordering import Scope
from jbn._engine.plan.program import Program, matrix_axes
from jbn._engine.plan.tree import size_of


def strides_of(scope: Scope, sizes: Sequence[int]) -> dict[int, int]:
    strides, stride = {}, 1
    for v in reversed(scope):
        strides[v], stride = stride, stride * sizes[v]
    return strides


def offsets_along(axes: Sequence[Sequence[int]], width: int) -> Host:
    """`[places, width]`. Each axis is a size, and then its strides in `width` tensors."""
    offsets = np.zeros((1, width), np.int32)
    for size, *strides in reversed(axes):
        steps = np.arange(size, dtype=np.int32)[:, None, None] * np.array(strides, np.int32)
        offsets = (steps + offsets).reshape(-1, width)
    return offsets


class Addresses:
    def __init__(self, program: Program, sizes: Sequence[int]) -> None:
        self._program = program
        self._sizes = sizes
        self.starts = [0, *itertools.accumulate(size_of(scope, sizes) for scope in program.scopes)]
        self._small_patterns: dict[object, Host] = {}

    def strides(self, tensor: int) -> dict[int, int]:
        return strides_of(self._program.scopes[tensor], self._sizes)

    def grid(self, tensor: int, *groups: Scope) -> Host:
        """A tensor's addresses, with one axis for each group of variables. It repeats along variables it lacks."""
        strides = self.strides(tensor)
        key = tuple([tuple([(self._sizes[v], strides.get(v, 0)) for v in group]) for group in groups])
        pattern = self._small_patterns.get(key)
        if pattern is None:
            pattern = offsets_along([axis for group in key for axis in group], 1)
            pattern = pattern.reshape([math.prod(size for size, _ in group) for group in key])
            if pattern.size <= 4096:
                self._small_patterns[key] = pattern
        return pattern + self.starts[tensor]

    def step(self, out: int) -> tuple[Host, Host, Host]:
        """Address the step that makes `out`, such that `out[s, r, c]` is a sum over `a[s, r, :] * b[s, c, :]`."""
        scopes = self._program.scopes
        _, a, b = self._program.steps[out - self._program.num_leaves]
        stack, rows, inner, columns = matrix_axes(scopes[a], scopes[b], scopes[out])
        return (
            self.grid(a, stack, rows, inner),
            self.grid(b, stack, columns, inner),
            self.grid(out, stack, rows, columns),
        )
