"""Arithmetic on the state of a sweep: a flat array that stands for one axis of two entries for each open finding."""

import bisect
import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any, Protocol

import numpy as np

from jbn._arrays import Host

_BLOCK_AXES = 14
"""A block with this many axes stays in the processor's cache through all the products of one step."""

_RUN_AXES = 7
"""The last axes are never split among blocks, so that a block is copied in long runs."""

_SPARE_AXES = 1
"""A block with so many axes too many costs less than a second pass."""

_WINDOW = 4
"""How many neighbouring axes share one matrix product. The last ones always do, since their runs are short."""


class Numbers(Protocol):
    """A number system. Everything that a sweep holds is a probability, and nothing is ever subtracted."""

    @property
    def add(self) -> np.ufunc: ...

    @property
    def multiply(self) -> np.ufunc: ...

    def lift(self, logs: Host) -> Host: ...

    def log_dot(self, a: Host, b: Host) -> float: ...

    def operator(self, logs: Host, axes: Sequence[int], width: int) -> Callable[[Host], Host]:
        """The map that multiplies each of the rising `axes` by its matrix, of `logs[axes, after, before]`."""


class Plain:
    """Float64. No factor is above 1, so an underflow adds at most 2^-1074 to the error of a result."""

    add, multiply = np.add, np.multiply
    floor = -960 * np.log(2)
    """The logarithm of the least result that underflow cannot have harmed."""

    def lift(self, logs: Host) -> Host:
        return np.asarray(np.exp(logs))

    def log_dot(self, a: Host, b: Host) -> float:
        return float(np.log(np.einsum("i,i", a, b)))

    def operator(self, logs: Host, axes: Sequence[int], width: int) -> Callable[[Host], Host]:
        matrices, windows = dict(zip(axes, np.exp(logs), strict=True)), []
        while matrices:  # from the end, where a product costs the most
            end = width if max(matrices) >= width - _WINDOW else max(matrices) + 1
            first = min(axis for axis in matrices if axis >= end - _WINDOW)
            windows.append((first, reduce(_kronecker, [matrices.pop(axis, _EYE) for axis in range(first, end)])))

        def apply(x: Host) -> Host:
            for first, matrix in windows:
                x = x.reshape(1 << first, len(matrix), -1)
                x = x[..., 0] @ matrix.T if x.shape[2] == 1 else matrix @ x
            return x.ravel()

        return apply


class Logarithms:
    """Tens of times slower than `Plain`, but with no limit of range."""

    add, multiply = np.logaddexp, np.add

    def lift(self, logs: Host) -> Host:
        return logs

    def log_dot(self, a: Host, b: Host) -> float:
        peak = (terms := a + b).max()
        return float(peak if peak == -np.inf else peak + np.log(np.exp(terms - peak).sum()))

    def operator(self, logs: Host, axes: Sequence[int], width: int) -> Callable[[Host], Host]:
        def apply(x: Host) -> Host:
            for axis, matrix in zip(axes, logs, strict=True):
                x = x.reshape(1 << axis, 2, -1)
                x = np.logaddexp(x[:, :1] + matrix[:, :1], x[:, 1:] + matrix[:, 1:])
            return x.ravel()

        return apply


_EYE = np.eye(2)


def _kronecker(a: Host, b: Host) -> Host:
    return (a[:, None, :, None] * b[:, None]).reshape(len(a) * len(b), -1)


class Blocks:
    """A state cut along some axes. Each block is a state of its own, with fewer axes.

    Those that a step leaves alone are cut first. If it acts on many, the first of its rising `axes` are cut too, and
    they take a pass of their own.
    """

    def __init__(self, axes: Sequence[int], width: int) -> None:
        excess = max(width - _BLOCK_AXES, 0)
        cut = [axis for axis in range(width - _RUN_AXES) if axis not in axes][:excess]
        if excess > len(cut) + _SPARE_AXES:
            cut += axes[: min(excess - len(cut), _BLOCK_AXES - _RUN_AXES)]
        self._choices = [(0, 1) if axis in cut else (slice(None),) for axis in range(max(cut, default=-1) + 1)]
        self.cut, self.width = sorted(cut), width - len(cut)

    def inner(self, axis: int) -> int:
        """Which axis of a block it is."""
        return axis - bisect.bisect(self.cut, axis)

    def of(self, state: Host) -> Iterator[Host]:
        """Views, which `ravel` makes flat."""
        shaped: Any = state.reshape(*[2] * len(self._choices), -1)
        return (shaped[index] for index in itertools.product(*self._choices))
