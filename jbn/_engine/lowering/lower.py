"""From a program to the arrays that the machine runs.

Every entry that is computed gets a slot: a row of the workspace, with one column for each case of a tile. Entries
that are structurally zero, and entries that no result depends on, get none.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jbn._arrays import Host
from jbn._engine.lowering import dense
from jbn._engine.lowering.addressing import Addresses
from jbn._engine.lowering.backtracking import Choices, tabulate_choices
from jbn._engine.lowering.terms import ONE_SLOT, ZERO_SLOT, Blocks, Terms, pack
from jbn._engine.plan.program import Op, Program
from jbn._engine.problem import Problem, Source


class Tables(NamedTuple):
    """The arrays of a lowered program. They are arguments of the compiled code, not part of it."""

    blocks: Blocks
    dense: list[dense.Dense]
    stages: Host
    """`[stages + 1, 1 + shapes]`: how many blocks, and how many panels of each shape, come before each stage."""
    parameters: Host
    """The entries of the tables that have slots, which follow those of the indicators and weights."""
    root: Host
    rescalers: Host
    adjoints: Host
    """The slot of the adjoint of each entry of the wanted leaves."""
    choices: Choices | None


@dataclass(frozen=True, eq=False)
class Lowered:
    tables: Tables
    kinds: list[tuple[Op, int]]
    shapes: list[dense.Shape]
    num_slots: int
    num_terms: int
    """The terms of the blocks, padding included, and the multiplications of the dense steps."""


class _DenseStep(NamedTuple):
    level: int
    shape: dense.Shape
    a: Host
    b: Host
    out: Host


def lower(problem: Problem, wrt: Source | None, width: int) -> Lowered:
    """Lower the program for a problem's value and its derivative in `wrt`, with `width` sums to a block."""
    wanted = problem.wanted(wrt)
    program = problem.program(wrt)
    addresses = Addresses(program, problem.sizes)
    first_table, first_result = (
        addresses.starts[problem.numbers(Source.TABLES).start],
        addresses.starts[program.num_leaves],
    )
    parameters = np.add(*problem.entries(Source.TABLES))

    live = np.ones(addresses.starts[-1], bool)
    if problem.support is not None:
        live[first_table:first_result] = problem.support[parameters]
        _spread_zeros(program, addresses, live)
    root = np.array(addresses.starts[program.root])
    rescalers = np.array([addresses.starts[tensor] for tensor in program.rescalers], np.int32)
    adjoints = [addresses.grid(t, program.scopes[leaf]) for leaf, t in zip(wanted, program.adjoints, strict=True)]
    reported = np.concatenate([np.empty(0, np.int32), *adjoints])
    needed = np.zeros_like(live)
    needed[root] = needed[rescalers] = needed[reported] = True
    small, large = _split_steps(program, addresses, live, needed, problem.numbers(Source.TABLES))

    slot_of = np.full(len(live), ZERO_SLOT, np.uint32)
    held = first_table + np.flatnonzero((needed & live)[first_table:first_result])
    slots = np.concatenate([np.arange(first_table), held, *(step.out.ravel() for step in large)])
    slot_of[slots] = ONE_SLOT + np.arange(len(slots))
    num_levels = 1 + max([step.level for step in small] + [step.level for step in large])
    blocks, kinds, first_blocks, num_slots = pack(small, slot_of, ONE_SLOT + len(slots), width, num_levels)

    by_shape = defaultdict(list)
    for step in sorted(large, key=lambda step: step.level):
        by_shape[step.shape].append(step)
    stacks = [
        dense.Dense(
            np.concatenate([parameters[s.a - first_table] if shape.shared else slot_of[s.a] for s in steps]),
            np.concatenate([slot_of[s.b] for s in steps]),
            np.concatenate([slot_of[s.out[:, 0, 0, 0]] for s in steps]),
        )
        for shape, steps in by_shape.items()
    ]
    # A stage is the blocks up to and including a level that has dense steps, and then those steps.
    ends = np.array([0, *sorted({step.level + 1 for step in large} | {num_levels})])
    levels = [np.repeat([s.level for s in steps], [len(s.a) for s in steps]) for steps in by_shape.values()]
    stages = np.stack([first_blocks[ends], *(np.searchsorted(level, ends) for level in levels)], 1).astype(np.int32)

    choices = tabulate_choices(program, addresses, slot_of, problem) if problem.maximized else None
    outputs = slot_of[root], slot_of[rescalers], slot_of[reported]
    tables = Tables(blocks, stacks, stages, parameters[held - first_table], *outputs, choices)
    num_terms = blocks.operands.size // 2 + sum(step.out.size * step.shape.inner for step in large)
    return Lowered(tables, kinds, list(by_shape), num_slots, num_terms)


def _live_terms(live: Host, a: Host, b: Host) -> Host:
    """`[stack, rows, columns, inner]`: the terms of a step of which neither factor is structurally zero."""
    terms: Host = live[a][:, :, None, :] & live[b][:, None, :, :]
    return terms


def _spread_zeros(program: Program, addresses: Addresses, live: Host) -> None:
    for tensor in range(program.num_leaves, len(program.scopes)):
        a, b, out = addresses.step(tensor)
        live[out] = _live_terms(live, a, b).any(-1)


def _split_steps(
    program: Program, addresses: Addresses, live: Host, needed: Host, tables: range
) -> tuple[list[Terms], list[_DenseStep]]:
    """Lower each step in the cheaper way, last step first, marking in `needed` the entries that it reads."""
    levels = [-1] * program.num_leaves
    for _, left, right in program.steps:
        levels.append(1 + max(levels[left], levels[right]))
    nothing = np.empty(0, np.int32)
    small, large = [Terms(0, Op.SUM, nothing, nothing, nothing, nothing)], []
    for tensor, (op, left, right) in reversed(list(enumerate(program.steps, program.num_leaves))):
        a, b, out = addresses.step(tensor)
        if right in tables and (left not in tables or b.size > a.size):
            left, a, b, out = right, b, a, out.transpose(0, 2, 1)
        shared = left in tables and op is not Op.MAX  # backtracking reads its operands from slots
        terms = _live_terms(live, a, b)
        terms &= needed[out][..., None]
        if dense.pays(int(np.count_nonzero(terms)), a, b, out, shared):
            needed[b] = True
            needed[a] |= not shared
            a, b, out = dense.panels(a, b, out)
            _, stack, rows, columns = out.shape
            shape = dense.Shape(stack, rows, columns, a.shape[-1], shared, op is Op.MAX)
            large.append(_DenseStep(levels[tensor], shape, a, b, out))
            continue
        counts = terms.sum(-1, dtype=np.int32)
        a = np.broadcast_to(a[:, :, None, :], terms.shape)[terms]
        b = np.broadcast_to(b[:, None, :, :], terms.shape)[terms]
        needed[a] = needed[b] = True
        small.append(Terms(levels[tensor], op, out[counts > 0], counts[counts > 0], a, b))
    return small[::-1], large[::-1]
