"""The stages of a blocked sweep as index arrays.

A stage is variable elimination along the engine's contraction tree, with the variables outside it at each chain's
states, and then a draw of each of its variables in the reverse order. All steps of a kind have one shape, so a sweep is
three short loops whatever the model. The workspace is `[slots, chains]`, and holds logarithms.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import numpy as np

from jbn._arrays import Host
from jbn._engine import offsets_of, strides_of
from jbn._engine.plan import Scope, bucket_tree, size_of, summed_variables
from jbn._runtime import to_device
from jbn._sampling.discrete.packing import padded

ROWS = 32
"""The slots that one step fills."""
DRAWS = 4
"""The variables that one step draws."""
ONE, ZERO, FIRST_SLOT = 0, 1, 2
"""The slots of the two constants, and the first of the others."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class BlockProgram:
    """A variable of -1 is padding, and stands for a spare row of the states."""

    spans: jax.Array
    """`[stages, 3, 2]`: where each stage's steps start and end in `loads`, `sums` and `draws`."""
    first_entries: jax.Array
    """`[stages, factors]`: where the factors that a stage reads start among the logs."""
    outside: jax.Array
    """`[stages, factors, members, 2]`: a variable of that factor that the stage leaves alone, and its stride."""
    loads: jax.Array
    """`[steps, 2, ROWS]`: a factor of the stage, and an offset from its entry at the states outside."""
    sums: jax.Array
    """`[steps, 4, ROWS]`: the slots a, b, c and d of a * b + c * d. The results follow the stage's loads."""
    draws: jax.Array
    """`[steps, DRAWS, 2]`: a variable and its size."""
    operands: jax.Array
    """`[steps, DRAWS, 2, 2]`: for the two tensors whose product it is drawn from, the first slot and its stride."""
    given: jax.Array
    """`[steps, DRAWS, members, 3]`: a variable that was drawn before it, and its stride in each of those tensors."""
    most_steps: tuple[int, ...] = field(metadata={"static": True})
    """Of each kind, in any one stage."""
    num_slots: int = field(metadata={"static": True})
    most_states: int = field(metadata={"static": True})

    @property
    def work(self) -> int:
        """That of a sweep of one chain."""
        return ROWS * (len(self.loads) + len(self.sums)) + DRAWS * len(self.draws) * (8 + 2 * self.most_states)


class _Draw(NamedTuple):
    variable: tuple[int, int]
    operands: list[tuple[int, int]]
    given: list[tuple[int, ...]]


class _Stage(NamedTuple):
    first_entries: list[int]
    outside: list[list[tuple[int, int]]]
    loads: Host
    sums: Host
    draws: list[_Draw]


_NO_DRAW = _Draw((-1, 1), [(ONE, 0), (ONE, 0)], [])


def lower_blocks(
    orders: Sequence[Sequence[int]], scopes: Sequence[Scope], first_entries: Sequence[int], sizes: Sequence[int]
) -> BlockProgram:
    """`scopes` and `first_entries` describe the factors, whose logs lie in one flat array."""
    holders: dict[int, list[int]] = {}
    for factor, scope in enumerate(scopes):
        for v in scope:
            holders.setdefault(v, []).append(factor)
    stages = []
    for order in orders:
        read = sorted({factor for v in order for factor in holders[v]})
        stages.append(_lower_stage(order, [scopes[i] for i in read], [first_entries[i] for i in read], sizes))
    counts = np.array([(len(stage.loads), len(stage.sums), len(stage.draws) // DRAWS) for stage in stages])
    factors = max(len(stage.outside) for stage in stages)
    members = max(len(outside) for stage in stages for outside in stage.outside)
    outside = [list(padded(stage.outside, members, (-1, 0))) for stage in stages]
    variables, operands, given = zip(*(draw for stage in stages for draw in stage.draws), strict=True)
    draws = np.array(variables), np.array(operands), padded(given, max(map(len, given)), (-1, 0, 0))
    arrays = (
        np.stack([counts.cumsum(0) - counts, counts.cumsum(0)], -1),
        padded([stage.first_entries for stage in stages], factors, 0),
        padded(outside, factors, np.full((members, 2), (-1, 0))),
        np.concatenate([stage.loads for stage in stages]),
        np.concatenate([stage.sums for stage in stages]),
        *(x.reshape(len(x) // DRAWS, DRAWS, *x.shape[1:]) for x in draws),
    )
    return BlockProgram(  # type: ignore[misc]
        *(to_device(x.astype(np.int32)) for x in arrays),  # type: ignore[arg-type]
        most_steps=tuple(counts.max(0).tolist()),
        num_slots=FIRST_SLOT + ROWS * int(counts[:, :2].sum(1).max()),
        most_states=max(size for _, size in variables),
    )


def _lower_stage(order: Sequence[int], scopes: list[Scope], first_entries: list[int], sizes: Sequence[int]) -> _Stage:
    inside = set(order)
    leaves = [tuple(v for v in scope if v in inside) for scope in scopes]
    tree, loads, outside = bucket_tree([(), *leaves], sizes, order), [], []
    for factor, (scope, leaf) in enumerate(zip(scopes, leaves, strict=True)):
        strides = strides_of(scope, sizes)
        outside.append([(v, strides[v]) for v in scope if v not in inside])
        offsets = _offsets(leaf, strides, sizes)
        loads.append(np.stack([np.full_like(offsets, factor), offsets]))
    starts = list(itertools.accumulate((size_of(leaf, sizes) for leaf in leaves), initial=FIRST_SLOT))
    loading = _in_steps(np.concatenate(loads, 1))
    sums = _Sums(FIRST_SLOT + ROWS * len(loading))
    # For each tensor: its first slot, and the level after which it is ready.
    tensors, drawn = [(ONE, 0), *((start, 0) for start in starts[:-1])], []
    for number, pair in enumerate(tree.pairs):
        scope, summed = tree.scopes[tree.num_leaves + number], summed_variables(tree, number)
        strides_of_pair = [strides_of(tree.scopes[tensor], sizes) for tensor in pair]
        if summed:
            drawn.append((summed[0], scope, pair, strides_of_pair))
        if not scope:  # no draw needs the total
            tensors.append((ONE, 0))
            continue
        terms = [
            tensors[tensor][0] + _offsets((*scope, *summed), strides, sizes).reshape(size_of(scope, sizes), -1)
            for tensor, strides in zip(pair, strides_of_pair, strict=True)
        ]
        tensors.append(sums.add(*terms, level=max(tensors[tensor][1] for tensor in pair)))

    summing, final_slot = sums.scheduled()
    levels: dict[int, list[_Draw]] = {}
    level_of: dict[int, int] = {}
    for v, scope, pair, (first, second) in reversed(drawn):
        level_of[v] = max((level_of[u] + 1 for u in scope), default=0)
        slots = [int(final_slot[tensors[tensor][0]]) for tensor in pair]
        operands = [(slots[0], first.get(v, 0)), (slots[1], second.get(v, 0))]
        given = [(u, first.get(u, 0), second.get(u, 0)) for u in scope]
        levels.setdefault(level_of[v], []).append(_Draw((v, sizes[v]), operands, given))  # type: ignore[arg-type]
    draws = [draw for _, level in sorted(levels.items()) for draw in (*level, *[_NO_DRAW] * (-len(level) % DRAWS))]
    return _Stage(first_entries, outside, loading, summing, draws)


class _Sums:
    """Sums of products, cut into operations with two terms. Slots are provisional until all are scheduled."""

    def __init__(self, first_slot: int) -> None:
        self._first_slot = self._next_slot = first_slot
        self._levels: dict[int, list[tuple[int, Host]]] = {}

    def add(self, left: Host, right: Host, *, level: int) -> tuple[int, int]:
        """Sum the products of the slots `[results, terms]`. Return the first slot of the results, and their level."""
        while True:
            if left.shape[1] % 2:
                left, right = (np.concatenate([x, np.full((len(x), 1), ZERO)], 1) for x in (left, right))
            operations = np.stack([left[:, ::2], right[:, ::2], left[:, 1::2], right[:, 1::2]])
            first, level = self._next_slot, level + 1
            self._levels.setdefault(level, []).append((first, operations.reshape(4, -1)))
            self._next_slot += operations[0].size
            if operations.shape[2] == 1:
                return first, level
            left = np.arange(first, self._next_slot).reshape(operations.shape[1:])
            right = np.full_like(left, ONE)

    def scheduled(self) -> tuple[Host, Host]:
        """The steps, level by level, and for each provisional slot the one that they fill."""
        final_slot, steps, free = np.arange(self._next_slot), [np.empty((0, 4, ROWS), int)], self._first_slot
        for _, level in sorted(self._levels.items()):
            provisional = np.concatenate([first + np.arange(operations.shape[1]) for first, operations in level])
            final_slot[provisional] = free + np.arange(len(provisional))
            steps.append(_in_steps(np.concatenate([operations for _, operations in level], 1)))
            free += ROWS * len(steps[-1])
        return final_slot[np.concatenate(steps)], final_slot


def _in_steps(columns: Host) -> Host:
    """From `[fields, rows]` to `[steps, fields, ROWS]`, padded with zeros."""
    steps = math.ceil(columns.shape[1] / ROWS)
    filled = np.pad(columns, ((0, 0), (0, steps * ROWS - columns.shape[1])))
    return filled.reshape(len(columns), steps, ROWS).swapaxes(0, 1)


def _offsets(scope: Scope, strides: dict[int, int], sizes: Sequence[int]) -> Host:
    """For each joint state of a scope, the offset in a table with these strides."""
    return offsets_of([sizes[v] for v in scope], [strides.get(v, 0) for v in scope])
