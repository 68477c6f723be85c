"""The operations and the memory that a program takes."""

from collections.abc import Sequence
from typing import NamedTuple

from jbn._budget import Shortfall, bytes_text
from jbn._engine.plan.program import Op, Program
from jbn._engine.plan.tree import size_of

MAX_TERMS = 2**22
"""A step with more terms is dense whatever its speed, since its table would take too long to build."""

BYTES_PER_ENTRY = 26
"""8 in plain arithmetic, 12 in wide, and 6 for the maps from entries to slots."""
_BYTES_PER_TERM = 12
_BYTES_PER_OPERAND_ENTRY = 16
_BYTES_PER_WIDE_ENTRY = 12
_COPIES_IN_NUMPY = 3
"""The temporaries of a step in wide arithmetic, over its operands and result."""

_EFFORT_PER_ENTRY, _OPERATIONS_PER_EFFORT = 5, 16

LARGE = 2**16
"""A run in NumPy frees a tensor with so many entries once it has been read for the last time."""

MAX_ENTRIES = 2**31 - 1
"""Entries are addressed by 32-bit integers."""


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
        peak = _BYTES_PER_WIDE_ENTRY * peak_entries(program, entries, _COPIES_IN_NUMPY)
    return Cost(operations, sum(entries), peak)


def effort_in_numpy(operations: int, entries: int, maximizes: bool) -> float:
    """The time of a run, in units of about two nanoseconds. Sums are matrix products, so their operations are cheap."""
    return _EFFORT_PER_ENTRY * entries + operations / (1 if maximizes else _OPERATIONS_PER_EFFORT)


def last_reads(program: Program) -> dict[int, int]:
    """For each tensor that is not needed once the program ends, the last tensor that is made from it."""
    last = {t: out for out, (_, *pair) in enumerate(program.steps, program.num_leaves) for t in pair}
    retraced = [t for op, *pair in program.steps if op is Op.MAX for t in pair]
    for t in (*range(program.num_leaves), program.root, *program.rescalers, *program.adjoints, *retraced):
        last.pop(t, None)
    return last


def peak_entries(program: Program, entries: Sequence[int], copies: int) -> int:
    """The most entries that a run in NumPy holds at once, with so many copies of a step's operands and result."""
    last = last_reads(program) if max(entries) >= LARGE else {}
    held = peak = sum(entries[: program.num_leaves])
    for out, (_, a, b) in enumerate(program.steps, program.num_leaves):
        held += entries[out]
        peak = max(peak, held + copies * (entries[a] + entries[b] + entries[out]))
        held -= sum([entries[t] for t in {a, b} if entries[t] >= LARGE and last.get(t) == out]) if last else 0
    return peak


def shortfall_of(cost: Cost, budget: int) -> Shortfall | None:
    if cost.peak_bytes > budget:
        return Shortfall(f"about {bytes_text(cost.peak_bytes)}", more_memory_helps=cost.entries <= MAX_ENTRIES)
    if cost.entries > MAX_ENTRIES:
        return Shortfall(f"{cost.entries:,} table entries where jbn can address {MAX_ENTRIES:,}")
    return None
