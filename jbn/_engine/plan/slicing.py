"""Trading time for memory: fix a few variables, run the plan for each of their states, and add up the results."""

import math
from collections import Counter
from collections.abc import Collection, Sequence

from jbn._engine.plan.cost import BYTES_PER_ENTRY, Cost, cost_of, effort_in_numpy, shortfall_of
from jbn._engine.plan.ordering import Scope
from jbn._engine.plan.program import Program
from jbn._engine.plan.tree import size_of

MAX_OPERATIONS = 2**36
"""Of all the slices of one case together, which is some minutes of a CPU core. NumPy may do more in that time."""

_OPERATIONS_PER_STEP = 5_000
"""What the smallest step is counted as, so that no budget leads to millions of tiny slices."""


def with_fixed(sizes: Sequence[int], variables: Collection[int]) -> list[int]:
    """The sizes in one slice. The plan stays as it is, with one state left for each of `variables`."""
    return [1 if v in variables else size for v, size in enumerate(sizes)]


def slice_cost(program: Program, sizes: Sequence[int], sliced: Collection[int], compiled: bool) -> Cost:
    """The cost of one slice. Its memory includes the leaves, which stay whole."""
    cost = cost_of(program, with_fixed(sizes, sliced), compiled)
    return cost._replace(peak_bytes=cost.peak_bytes + _leaf_bytes(program, sizes))


def _leaf_bytes(program: Program, sizes: Sequence[int]) -> int:
    return BYTES_PER_ENTRY * sum(size_of(scope, sizes) for scope in program.scopes[: program.num_leaves])


def choose_sliced(
    program: Program, sizes: Sequence[int], budget: int, maximized: Scope, compiled: bool
) -> Scope | None:
    """Variables whose slices fit the budget, or None if they would take more than `MAX_OPERATIONS`.

    A sum inside a maximum cannot be split, so with `maximized` only those are sliced.
    """
    if _leaf_bytes(program, sizes) > budget:
        return None
    sliced: list[int] = []
    while True:
        now = with_fixed(sizes, sliced)
        cost, overhead = slice_cost(program, sizes, sliced, compiled), _OPERATIONS_PER_STEP * len(program.steps)
        in_numpy = math.inf if compiled else effort_in_numpy(cost.operations, cost.entries, bool(maximized))
        if (min(cost.operations, in_numpy) + overhead) * size_of(sliced, sizes) > MAX_OPERATIONS:
            return None
        if not shortfall_of(cost, budget):
            return tuple(sliced)
        held: Counter[int] = Counter()
        for scope in program.scopes[program.num_leaves :]:
            held.update(dict.fromkeys(scope, size_of(scope, now)))
        # The share of the memory that is left, against the number of slices that it takes.
        gains = {
            v: -math.log1p(-entries / cost.entries * (1 - 1 / now[v])) / math.log(now[v])
            for v, entries in held.items()
            if now[v] > 1 and (not maximized or v in maximized)
        }
        if not gains:
            return None
        sliced.append(max(gains, key=gains.__getitem__))
