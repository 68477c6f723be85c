"""From scopes to a contraction tree that fits a memory budget."""

from collections.abc import Sequence
from typing import NamedTuple

from jbn._engine.annealing import anneal
from jbn._engine.dense import MAX_TERMS
from jbn._engine.ordering import HOPELESS, Order, Scope
from jbn._engine.program import Program
from jbn._engine.tree import Tree, bucket_tree, size_of

MANY_RUNS = 30_000
"""How many cases a compiled plan is assumed to serve. It is fixed, so that no plan depends on a batch's size."""

BYTES_PER_ENTRY = 26
"""8 in plain arithmetic, 12 in wide, and 6 for the maps from entries to slots."""
_BYTES_PER_TERM = 12
_BYTES_PER_OPERAND_ENTRY = 16
_BYTES_PER_WIDE_ENTRY = 12
_COPIES_IN_NUMPY = 3
"""The temporaries of a step in wide arithmetic, over its operands and result."""

MAX_ENTRIES = 2**31 - 1
"""Entries are addressed by 32-bit integers."""


def contraction_tree(
    leaves: Sequence[Scope], sizes: Sequence[int], order: Order, *, runs: float, keep_order: bool
) -> Tree:
    """Eliminate in `order`, and then improve the tree, unless each variable has to keep a step of its own."""
    tree = bucket_tree(leaves, sizes, order.variables)
    return tree if keep_order or order.cost >= HOPELESS else anneal(tree, sizes, runs)


class Cost(NamedTuple):
    """What one case takes, with zeros counted like any other entry."""

    operations: int
    entries: int
    peak_bytes: int


def cost_of(program: Program, sizes: Sequence[int], compiled: bool = True) -> Cost:
    """A program that is not `compiled` runs in NumPy, and needs no index tables."""
    entries = [size_of(scope, sizes) for scope in program.scopes]
    operations = terms = largest_step = 0
    for out, (_, a, b) in enumerate(program.steps, program.num_leaves):
        count = size_of({*program.scopes[a], *program.scopes[b]}, sizes)
        operations += count
        terms += min(count, MAX_TERMS)
        largest_step = max(largest_step, entries[a] + entries[b] + entries[out])
    peak = BYTES_PER_ENTRY * sum(entries) + _BYTES_PER_TERM * terms + _BYTES_PER_OPERAND_ENTRY * largest_step
    if not compiled:
        peak = _BYTES_PER_WIDE_ENTRY * (sum(entries) + _COPIES_IN_NUMPY * largest_step)
    return Cost(operations, sum(entries), peak)
