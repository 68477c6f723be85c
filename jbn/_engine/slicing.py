"""Trading time for memory: fix a few variables, run the plan for each of their states, and add up the results."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from jbn._engine.ordering import Scope
from jbn._engine.planning import BYTES_PER_ENTRY, MAX_ENTRIES, cost_of
from jbn._engine.problem import Leaf, Problem, Source
from jbn._engine.program import Program
from jbn._engine.tree import Tree, size_of
from jbn._runtime.caches import cached

MAX_OPERATIONS = 2**36
"""Of all the slices of one case together, which is some minutes of a CPU core."""

_OPERATIONS_PER_STEP = 5_000
"""What the smallest step is counted as, so that no budget leads to millions of tiny slices."""


def with_fixed(sizes: Sequence[int], variables: Collection[int]) -> list[int]:
    """The sizes in one slice. The plan stays as it is, with one state left for each of `variables`."""
    return [1 if v in variables else size for v, size in enumerate(sizes)]


def choose_sliced(
    program: Program, sizes: Sequence[int], budget: int, maximized: Scope, compiled: bool
) -> Scope | None:
    """Variables whose slices fit the budget, or None if they would take more than `MAX_OPERATIONS`.

    A sum inside a maximum cannot be split, so with `maximized` only those are sliced.
    """
    whole_leaves = BYTES_PER_ENTRY * sum(size_of(scope, sizes) for scope in program.scopes[: program.num_leaves])
    sliced: list[int] = []
    while True:
        now = with_fixed(sizes, sliced)
        cost, overhead = cost_of(program, now, compiled), _OPERATIONS_PER_STEP * len(program.steps)
        if (cost.operations + overhead) * size_of(sliced, sizes) > MAX_OPERATIONS or whole_leaves > budget:
            return None
        if cost.peak_bytes + whole_leaves <= budget and cost.entries <= MAX_ENTRIES:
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


@cached
def one_slice(problem: Problem) -> Problem:
    """The problem of any one slice, for compiled code. The slice's states are the first columns of its codes.

    A leaf keeps its whole axis, as a variable of its own, and an indicator picks the slice's state from that.
    """
    sizes, tree = with_fixed(problem.sizes, problem.sliced), problem.tree
    scopes, pickers = tree.scopes[: tree.num_leaves], list[tuple[int, Leaf]]()
    for number, scope in enumerate(scopes):
        for column, v in enumerate(problem.sliced):
            if v in scope:
                scopes[number] = tuple(len(sizes) if u == v else u for u in scopes[number])
                pickers.append((number, Leaf((len(sizes), v), column)))
                sizes.append(problem.sizes[v])
    leaves = {
        source: [Leaf(scopes[n], leaf.start) for n, leaf in zip(problem.numbers(source), group, strict=True)]
        for source, group in problem.leaves.items()
    }
    indicators = [Leaf(scope, start + len(problem.sliced) * (start >= 0)) for scope, start in leaves[Source.INDICATORS]]
    leaves[Source.INDICATORS] = [*indicators, *(leaf for _, leaf in pickers)]

    first = 1 + len(indicators)
    scopes[first:first] = [leaf.scope for _, leaf in pickers]
    place = [t + len(pickers) * ((t >= first) + (t >= tree.num_leaves)) for t in range(len(tree.scopes))]
    pairs = []
    for picker, (number, leaf) in enumerate(pickers, first):
        pairs.append((place[number], picker))
        scopes.append(tuple(leaf.scope[1] if u == leaf.scope[0] else u for u in scopes[place[number]]))
        place[number] = len(scopes) - 1
    wider = Tree(scopes + tree.scopes[tree.num_leaves :], pairs + [(place[a], place[b]) for a, b in tree.pairs])
    return replace(problem, sizes=sizes, leaves=leaves, tree=wider, sliced=())
