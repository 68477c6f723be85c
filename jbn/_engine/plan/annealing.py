"""Simulated annealing on a contraction tree, by rotations: (a b) c becomes (a c) b.

A rotation changes one intermediate tensor and nothing else, so it is cheap to score. It finds what no elimination
order can say: where small factors are best absorbed, and which variables are best summed in one step.
"""

import math
import random
from collections.abc import Sequence

from jbn._engine.plan.tree import Tree, operations, size_of

_BITS_PER_DOUBLING = 6
"""A variable owns bits in proportion to the log of its size, so that a scope's size follows from a bit count."""

_STORE_COST, _STORE_COST_IN_NUMPY = 1.5, 12
"""Storing an entry, and later loading it, costs about this many multiplications. NumPy also transposes it."""

_MOVE_COST = 5_000
"""Trying one rotation takes about as long as this many multiplications."""

_MAX_MOVES = 400_000
_MAX_SWEEPS = 1_500
_MAX_BITS = 20_000


def anneal(tree: Tree, sizes: Sequence[int], runs: float, compiled: bool = True, seed: int = 0) -> Tree:
    """Return a tree for the same sum that costs no more, searching for about as long as `runs` passes would take."""
    total, store_cost = operations(tree, sizes), _STORE_COST if compiled else _STORE_COST_IN_NUMPY
    children = dict(enumerate(tree.pairs, tree.num_leaves))
    active = _heavy_nodes(tree, sizes, total)
    variables = sorted({v for node in active for child in children[node] for v in tree.scopes[child]})
    bits, width = {}, 0
    for v in variables:
        count = max(1, round(_BITS_PER_DOUBLING * math.log2(sizes[v])))
        bits[v], width = ((1 << count) - 1) << width, width + count
    sweeps = int(min(_MAX_SWEEPS, min(_MAX_MOVES, total * runs / _MOVE_COST) / max(len(active), 1)))
    if not sweeps or width > _MAX_BITS:
        return tree

    masks = {t: sum(bits[v] for v in tree.scopes[t]) for node in active for t in (node, *children[node])}
    _rotate({node: children[node] for node in active}, masks, sweeps, width, children, store_cost, seed)
    scopes = list(tree.scopes)
    for node in active:
        scopes[node] = tuple(v for v in variables if masks[node] & bits[v])
    result = _renumber(tree.num_leaves, scopes, children)
    return result if _cost(result, sizes, store_cost) < _cost(tree, sizes, store_cost) else tree


def _cost(tree: Tree, sizes: Sequence[int], store_cost: float) -> float:
    stored = sum(size_of(scope, sizes) for scope in tree.scopes[tree.num_leaves :])
    return operations(tree, sizes) + store_cost * stored


def _heavy_nodes(tree: Tree, sizes: Sequence[int], total: int) -> list[int]:
    """The contractions that carry a real share of the work, and their operands."""
    heavy = set()
    for node, (a, b) in enumerate(tree.pairs, tree.num_leaves):
        if size_of({*tree.scopes[a], *tree.scopes[b]}, sizes) >= max(total / 10_000, 16):
            heavy |= {node, a, b}
    return sorted(node for node in heavy if node >= tree.num_leaves)


def _rotate(
    active: dict[int, tuple[int, int]],
    masks: dict[int, int],
    sweeps: int,
    width: int,
    children: dict[int, tuple[int, int]],
    store_cost: float,
    seed: int,
) -> None:
    """Anneal among the `active` nodes, updating `masks` and `children` in place."""
    size = [2 ** min(count / _BITS_PER_DOUBLING, 500) for count in range(width + 1)]
    uniform = random.Random(seed).random
    for sweep in range(sweeps):
        temperature = 0.25 * max(0.0, 1 - sweep / (0.9 * sweeps)) ** 2
        for node in active:
            choice = uniform()
            inner, c = children[node] if choice < 0.5 else children[node][::-1]
            if inner not in active:
                inner, c = c, inner
                if inner not in active:
                    continue
            a, b = children[inner] if choice % 0.5 < 0.25 else children[inner][::-1]
            in_a, in_b, in_c, old = masks[a], masks[b], masks[c], masks[inner]
            new = (in_a | in_c) & (in_b | masks[node])
            before = size[(in_a | in_b).bit_count()] + size[(old | in_c).bit_count()]
            after = size[(in_a | in_c).bit_count()] + size[(new | in_b).bit_count()]
            ratio = (after + store_cost * size[new.bit_count()]) / (before + store_cost * size[old.bit_count()])
            if ratio <= 1 or ratio * uniform() ** temperature < 1:
                children[inner], children[node], masks[inner] = (a, c), (inner, b), new


def _renumber(num_leaves: int, scopes: list[tuple[int, ...]], children: dict[int, tuple[int, int]]) -> Tree:
    """Put every contraction after its operands again."""
    downward, stack = [], [len(scopes) - 1]
    while stack:
        if (node := stack.pop()) >= num_leaves:
            downward.append(node)
            stack += children[node]
    number = {node: i for i, node in enumerate([*range(num_leaves), *reversed(downward)])}
    pairs = [(number[children[node][0]], number[children[node][1]]) for node in reversed(downward)]
    return Tree([scopes[node] for node in number], pairs)
