"""The index patterns of one step: which of its terms count, and where their factors lie.

A mask has a flag for each entry of a tensor, and None stands for all of them. Masks are `bytes`, so that steps of the
same shape with the same zeros share their work and their indices.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from jbn._arrays import Host, matmul
from jbn._engine.lowering.addressing import offsets_along
from jbn._engine.plan.cost import MAX_TERMS
from jbn._engine.plan.ordering import Scope
from jbn._engine.plan.program import matrix_axes

Mask: TypeAlias = bytes | None
Axis: TypeAlias = tuple[int, int, int, int]
"""The number of a variable's states, and its strides in `a`, `b` and `out`."""

NONE = -1
"""The index of an entry that is not stored."""

_SUMS_SORTED_TOGETHER = 128
"""Sums of one length make a run. Sorting more of them at once would lose their operands from the cache."""

# Rough cycles of the kernel.
_TERM, _SUM, _BLOCK, _MULTIPLICATION, _LOAD, _IDLE_ENTRY = 1.8, 2, 14, 0.3, 0.8, 3


def as_mask(flags: Host) -> Mask:
    return None if flags.all() else flags.tobytes()


def flags_of(mask: Mask, size: int) -> Host:
    return np.ones(size, bool) if mask is None else np.frombuffer(mask, bool)


def union(first: Mask, second: Mask) -> Mask:
    return None if first is None or second is None else as_mask(flags_of(first, 0) | flags_of(second, 0))


def intersection(first: Mask, second: Mask) -> Mask:
    if first is None or second is None:
        return second if first is None else first
    return (flags_of(first, 0) & flags_of(second, 0)).tobytes()


def count(mask: Mask, size: int) -> int:
    return size if mask is None else int(np.count_nonzero(flags_of(mask, 0)))


def stored_indices(stored: Mask, live: Mask, size: int) -> Host:
    """For each entry of a tensor, its place among the stored ones. It is `NONE` unless the entry is also live."""
    places = np.arange(size, dtype=np.int32) if stored is None else flags_of(stored, 0).cumsum(dtype=np.int32) - 1
    used = intersection(stored, live)
    return places if used is None else np.where(flags_of(used, 0), places, np.int32(NONE))


class Demand(NamedTuple):
    """What it takes to make the wanted entries of a step's result."""

    a: Mask
    b: Mask
    num_terms: int = 0
    is_dense: bool = False
    """Whether the CPU kernel should run the step as a dense one."""
    cycles: float = 0


class Pattern:
    """`out[s, r, c] = a[s, r, :] * b[s, c, :]`, for the stack, the rows, the columns and the inner axis."""

    def __init__(self, groups: tuple[tuple[Axis, ...], ...], sizes: tuple[int, int, int]) -> None:
        self._offsets = [offsets_along(axes, 3) for axes in groups]
        self.shape = stack, rows, columns, inner = [len(offsets) for offsets in self._offsets]
        self._sizes = sizes
        self._num_blocks = stack * -(-rows // 4) * -(-columns // 4)
        self._num_loads = stack * inner * (rows * -(-columns // 4) + columns * -(-rows // 4))

    @staticmethod
    def groups(
        scopes: Sequence[Scope], strides: Sequence[dict[int, int]], sizes: Sequence[int]
    ) -> tuple[tuple[Axis, ...], ...]:
        """The axes of a step, from the scopes and strides of `a`, `b` and `out`."""
        (stack, rows, inner, columns), (a, b, out) = matrix_axes(*scopes), strides
        return tuple(
            [
                tuple([(sizes[v], a.get(v, 0), b.get(v, 0), out.get(v, 0)) for v in group])
                for group in (stack, rows, columns, inner)
            ]
        )

    def live(self, a: Mask, b: Mask) -> Mask:
        """The entries of the result that are not structurally zero."""
        if a is None and b is None:
            return None
        flags = np.empty(self._sizes[2], bool)
        flags[self.entries(2)] = matmul(self._gathered(a, 0), self._gathered(b, 1).mT) > 0
        return as_mask(flags)

    def demand(self, a: Mask, b: Mask, wanted: Mask, is_compact: bool) -> Demand:
        """`is_compact` favours dense steps, whose indices are few and quick to make."""
        operations, needed, idle = math.prod(self.shape), Demand(None, None), 0
        num_sums, num_terms = count(wanted, self._sizes[2]), operations
        if (a, b, wanted) != (None, None, None):
            left, right, out = (self._gathered(mask, side) for side, mask in enumerate((a, b, wanted)))
            uses = matmul(out, right) * left, matmul(out.mT, left) * right
            needed = Demand(self._scattered(uses[0], 0), self._scattered(uses[1], 1))
            num_terms = int(uses[0].sum(dtype=np.float64))
            idle = sum(self._sizes) - count(needed.a, self._sizes[0]) - count(needed.b, self._sizes[1]) - num_sums
        as_terms = (_TERM * num_terms + _SUM * num_sums) * (4 if is_compact and operations > 64 else 1)
        as_dense = _MULTIPLICATION * operations + _LOAD * self._num_loads + _BLOCK * (self._num_blocks + 2)
        as_dense += _SUM * self._sizes[2] + _IDLE_ENTRY * idle
        is_dense = as_dense < as_terms or num_sums * self.shape[3] > MAX_TERMS
        return needed._replace(num_terms=num_terms, is_dense=is_dense, cycles=as_dense if is_dense else as_terms)

    def dense(self) -> Host:
        """The indices of a dense step, as `Step` in kernel/program.h describes them."""
        return np.concatenate([np.array(self.shape, np.int32), *self._offsets], axis=None)

    def terms(self, stored: tuple[Mask, ...], computed: tuple[Mask, ...], is_packed: bool) -> Host:
        """Those of a term table. An entry that is stored but not computed is zero, so it is a sum of no terms."""
        inner = self.shape[3]
        a, b, out = (
            stored_indices(stored[side], computed[side] if side < 2 else None, self._sizes[side])[self.entries(side)]
            for side in range(3)
        )
        sums = np.flatnonzero(out != NONE)
        a, b = self.factors(a, b, sums)
        is_term = (a != NONE) & (b != NONE)
        if computed[2] != stored[2]:
            is_term &= flags_of(computed[2], self._sizes[2])[self.entries(2).ravel()[sums], None]
        fans = np.count_nonzero(is_term, axis=1)

        # A row is the header of a run, which only its first row keeps, and then a sum.
        words = [a | b << 16] if is_packed else [a, b]
        table = np.empty((len(sums), 3 + len(words) * inner), np.int32)
        is_kept = np.zeros(table.shape, bool)
        table[:, 0], table[:, 2], is_kept[:, 2] = fans, out.ravel()[sums], True
        for first, word in enumerate(words, 3):
            table[:, first :: len(words)], is_kept[:, first :: len(words)] = word, is_term
        if is_term.all():
            table[:1, 1], is_kept[:1, :2] = len(sums), True
        else:
            order = np.lexsort((fans, np.arange(len(sums)) // _SUMS_SORTED_TOGETHER))
            table, is_kept = table[order], is_kept[order]
            starts = np.flatnonzero(np.diff(table[:, 0], prepend=-1))
            table[starts, 1], is_kept[starts, :2] = np.diff(starts, append=len(sums)), True
        return table[is_kept]

    def factors(self, a: Host, b: Host, sums: Host) -> tuple[Host, Host]:
        """`[sums, inner]`: what some sums multiply. All three arguments follow the axes of `entries`."""
        _, rows, columns, inner = self.shape
        of_a, of_b = sums // columns, sums // (rows * columns) * columns + sums % columns
        return a.reshape(-1, inner)[of_a], b.reshape(-1, inner)[of_b]

    def entries(self, side: int) -> Host:
        """The entries of `a`, `b` or `out`, along the three axes that it has."""
        stack, middle, last = (self._offsets[axis][:, side] for axis in ((0, 1, 3), (0, 2, 3), (0, 1, 2))[side])
        entries: Host = stack[:, None, None] + (middle[:, None] + last)
        return entries

    def _gathered(self, mask: Mask, side: int) -> Host:
        return flags_of(mask, self._sizes[side]).take(self.entries(side)).astype(np.float32)

    def _scattered(self, uses: Host, side: int) -> Mask:
        flags = np.zeros(self._sizes[side], bool)
        flags[self.entries(side)[uses > 0]] = True
        return as_mask(flags)
