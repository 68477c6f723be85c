"""A tree of power sums as blocks of one shape, so that a single loop runs any tree and compiles in a moment.

Every tensor has its own stretch of one workspace. A block makes up to `lanes` consecutive entries of a step's result,
from up to `depth` states of the variable that it sums. A longer sum goes on in the next block.

All scopes must be sorted in one order. At each state, a block then reads a window of `lanes` entries of an operand.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import numpy as np

from jbn._arrays import AnyArray, Host
from jbn._engine.lowering.addressing import offsets_of, strides_of
from jbn._engine.plan.ordering import Scope
from jbn._engine.plan.tree import Tree, size_of, summed_variables
from jbn._runtime import bucket

_LANES, _DEPTHS = (16, 64, 256, 1024), (2, 4, 16)
_TERMS_PER_BLOCK = 150
"""Starting a block takes as long as this many terms."""
_FEW_TERMS = 2**14
"""Padding up to this size takes no time worth saving, and lets small trees share one program."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Blocks:
    rows: AnyArray
    """`[blocks, 11]`, with the columns of `Block`."""
    patterns: AnyArray
    """`[patterns, lanes]`: how far from its start each lane reads an operand."""
    root: AnyArray
    """Where the total lies."""
    depth: int = field(metadata={"static": True})
    length: int = field(metadata={"static": True})
    """Of the workspace, which has room for a block's spare lanes."""

    @property
    def lanes(self) -> int:
        return int(self.patterns.shape[1])


class Block(NamedTuple):
    out: AnyArray
    num_lanes: AnyArray
    num_states: AnyArray
    is_continued: AnyArray
    power: AnyArray
    """Which of the powers it sums with."""
    starts: AnyArray
    """This and the rest have an entry for each of the two operands."""
    strides: AnyArray
    """Of the summed variable."""
    patterns: AnyArray

    @classmethod
    def of(cls, row: AnyArray) -> "Block":
        columns = [*row]
        return cls._make([*columns[:5], columns[5:7], columns[7:9], columns[9:]])


def tensor_starts(tree: Tree, sizes: Sequence[int]) -> list[int]:
    """Where each tensor starts in the workspace, and last where they end."""
    return [0, *itertools.accumulate(size_of(scope, sizes) for scope in tree.scopes)]


def power_blocks(tree: Tree, sizes: Sequence[int], powers: Mapping[int, int], least_length: int) -> Blocks:
    """`powers` says which power each tensor is summed with. The others take power 0."""
    starts = tensor_starts(tree, sizes)
    summed = [summed_variables(tree, pair) for pair in range(len(tree.pairs))]
    lanes, depth = _best_shape(np.diff(starts[tree.num_leaves :]), np.array([size_of(v, sizes) for v in summed]))
    patterns: dict[tuple[Scope, Scope], int] = {}
    pieces = []
    for out, (pair, variables) in enumerate(zip(tree.pairs, summed, strict=True), tree.num_leaves):
        scope, num_states = tree.scopes[out], size_of(variables, sizes)
        shape, cut, width = [sizes[v] for v in scope], len(scope), 1
        while cut and width * shape[cut - 1] <= lanes:
            cut, width = cut - 1, width * shape[cut - 1]
        states = np.arange(0, num_states, depth)
        rows = np.empty((math.prod(shape[:cut]), len(states), 11), np.int32)
        rows[..., 0] = starts[out] + width * np.arange(len(rows))[:, None]
        rows[..., 1], rows[..., 2], rows[..., 3] = width, np.minimum(num_states - states, depth), states > 0
        rows[..., 4] = powers.get(out, 0)
        for side, operand in enumerate(pair):
            held = strides_of(tree.scopes[operand], sizes)
            strides, stride = [held.get(v, 0) for v in scope], sum(held.get(v, 0) for v in variables)
            rows[..., 5 + side] = offsets_of(shape[:cut], strides[:cut])[:, None] + (starts[operand] + stride * states)
            rows[..., 7 + side] = stride
            rows[..., 9 + side] = patterns.setdefault((tuple(shape[cut:]), tuple(strides[cut:])), len(patterns))
        pieces.append(rows.reshape(-1, 11))

    few, count = _FEW_TERMS // lanes, sum(map(len, pieces))
    idle = np.zeros((bucket(count, least=few // depth) - count, 11), np.int32)
    idle[:, 0], idle[:, 2] = starts[-1], 1
    table = np.zeros((1 << max(len(patterns), few).bit_length(), lanes), np.int32)
    for number, (lengths, steps) in enumerate(patterns):
        table[number, : math.prod(lengths)] = offsets_of(lengths, steps)
    length = bucket(max(starts[-1] + lanes, least_length), least=_FEW_TERMS)
    return Blocks(np.concatenate([*pieces, idle]), table, np.array(starts[-2], np.int32), depth, length)


def _best_shape(entries: Host, states: Host) -> tuple[int, int]:
    def cost(shape: tuple[int, int]) -> float:
        lanes, depth = shape
        count = (np.ceil(entries / lanes) * np.ceil(states / depth)).sum()
        return max(float(count * (_TERMS_PER_BLOCK + lanes * (depth + 1))), 8 * _FEW_TERMS)

    return min(itertools.product(_LANES, _DEPTHS), key=cost)
