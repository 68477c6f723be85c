"""Choosing overlapping blocks that keep tied variables together, and that the engine can plan within a limit."""

import heapq
import itertools
import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jbn._engine.plan import Order, Scope, search_order
from jbn._runtime import check_cancelled
from jbn._sampling.discrete.blocks.ties import CONSTRAINED, Ties

_LOOSE = 0.1
"""A block does not grow along a weaker tie, across which a chain mixes anyway."""
_NEAREST = 6
"""A variable starts a block, unless one holds the first so many that it reaches. Of a small block less is asked."""
_STAGE_ENTRIES = 2**13
"""Blocks are drawn side by side while their workspace stays in a CPU's cache."""


class Limits(NamedTuple):
    """On the entries of a block's clusters, which every chain fills in every sweep."""

    most: int
    """No block has more. Only one that holds a whole group of constrained variables is sure to get so many."""
    free: int
    """Any block may have so many."""
    per_variable: int
    """A large block may have so many for each of its variables."""

    @staticmethod
    def of(budget: int, num_variables: int) -> "Limits":
        scale = max(budget >> 26, 1)
        return Limits(min(budget, scale << 14), scale * max(2**15 // num_variables, 2**9), scale * 32)


def choose_blocks(scopes: Sequence[Scope], sizes: Sequence[int], ties: Ties, budget: int) -> list[list[int]]:
    """The stages of a sweep over the variables of `ties`, each as an elimination order.

    A stage is one block, or several that share no factor. Every variable is in at least one.
    """
    limits, holders = Limits.of(budget, len(ties)), dict[int, list[Scope]]()
    for scope in scopes:
        for v in scope:
            holders.setdefault(v, []).append(scope)

    def order_of(members: Sequence[int]) -> Order:
        inside = set(members)
        own = {tuple(u for u in scope if u in inside) for v in members for scope in holders[v]}
        return search_order(sorted(own), sizes, variant=1)

    def largest_block(seed: int) -> Order:
        """The longest start of the seed's growth that is within the limits, by doubling and then bisection."""
        growth, members = _growth(seed, ties), list[int]()
        best, fits, fails = order_of([seed]), 1, None
        while fails is None or fails > fits + 1 + fits // 8:
            length = 2 * fits if fails is None else (fits + fails) // 2
            members += itertools.islice(growth, max(length - len(members), 0))
            if (length := min(length, len(members))) == fits:
                break
            order = order_of(members[:length])
            if order.cost <= min(max(limits.free, limits.per_variable * length), limits.most):
                best, fits = order, length
            else:
                fails = length
        return best

    blocks, done = list[Order](), set[int]()

    def add(order: Order) -> None:
        """A variable at the rim may be held by its ties to the outside, so another block must have it too."""
        inside, nearest = set(order.variables), min(max(len(order.variables) - 2, 2), _NEAREST)
        done.update(v for v in inside - done if inside.issuperset(itertools.islice(_growth(v, ties), nearest)))
        blocks.append(order)

    for group in _constrained_groups(ties):
        if len(group) <= limits.most // 2 and (order := order_of(group)).cost <= limits.most:
            add(order)
    for seed in random.Random(0).sample(sorted(ties), len(ties)):
        check_cancelled()
        if seed not in done:
            order = largest_block(seed)
            if not any(set(order.variables) == set(other.variables) for other in blocks[-50:]):
                add(order)
    return _staged(blocks, holders)


def _growth(seed: int, ties: Ties) -> Iterator[int]:
    """The variables that the seed reaches, each next one by the strongest tie to those before (Prim's order)."""
    heap, seen, arrivals = [(0.0, 0, seed)], set[int](), itertools.count()
    while heap:
        if (v := heapq.heappop(heap)[-1]) not in seen:
            seen.add(v)
            yield v
            for u, strength in ties[v].items():
                if strength >= _LOOSE and u not in seen:
                    # Among equal ties the earlier come first, which keeps a block compact.
                    heapq.heappush(heap, (-round(strength, 3), next(arrivals), u))


def _constrained_groups(ties: Ties) -> Iterator[list[int]]:
    """The connected groups of strong ties. If each is a block, no zero can trap a chain."""
    seen = set[int]()
    for first in ties:
        if first in seen:
            continue
        group = [first]
        seen.add(first)
        for v in group:
            reached = [u for u, strength in ties[v].items() if strength >= CONSTRAINED and u not in seen]
            group += reached
            seen.update(reached)
        if len(group) > 1:
            yield group


def _staged(blocks: Sequence[Order], holders: dict[int, list[Scope]]) -> list[list[int]]:
    """Put each block in the first stage that has room, and none of its variables or their neighbours."""
    stages: list[list[int]] = []
    costs: list[float] = []
    near: dict[int, set[int]] = {}
    for variables, cost in blocks:
        barred = set[int]().union(*(near.get(v, ()) for v in variables))
        free = (i for i, held in enumerate(costs) if i not in barred and held + cost <= _STAGE_ENTRIES)
        if (stage := next(free, len(stages))) == len(stages):
            stages.append([])
            costs.append(0)
        stages[stage] += variables
        costs[stage] += cost
        for u in {u for v in variables for scope in holders[v] for u in scope}:
            near.setdefault(u, set()).add(stage)
    return stages
