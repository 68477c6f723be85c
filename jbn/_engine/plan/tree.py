"""Variable elimination as a tree of pairwise contractions."""

import itertools
import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from jbn._engine.plan.ordering import Scope

_MAX_GREEDY = 10
"""The most tensors among which the cheapest pair is looked for, which takes cubic time."""


class Tree(NamedTuple):
    """Tensors are numbered leaves first. Pair `i` contracts two earlier tensors into tensor `num_leaves + i`.

    A contraction sums over whatever its operands have and its own scope lacks. The last tensor is the root,
    and its scope is empty.
    """

    scopes: list[Scope]
    pairs: list[tuple[int, int]]

    @property
    def num_leaves(self) -> int:
        return len(self.scopes) - len(self.pairs)


def size_of(scope: Collection[int], sizes: Sequence[int]) -> int:
    return math.prod([sizes[v] for v in scope])


def bucket_tree(leaves: Sequence[Scope], sizes: Sequence[int], order: Sequence[int]) -> Tree:
    """Eliminate the variables one at a time. Leaf 0 must be the constant 1, with an empty scope.

    That leaf is the partner of a tensor that has none, and is the only one that may be used more than once.
    """
    scopes, pairs = list(leaves), []
    rank = {v: i for i, v in enumerate(order)}.__getitem__
    buckets: list[list[int]] = [[] for _ in range(len(order) + 1)]
    for tensor in range(1, len(leaves)):
        buckets[min(map(rank, leaves[tensor]), default=-1)].append(tensor)

    def contract(a: int, b: int, summed: int = -1) -> int:
        scopes.append(tuple(sorted({*scopes[a], *scopes[b]} - {summed}, key=rank)))
        pairs.append((a, b))
        return len(scopes) - 1

    def shrink(bucket: list[int]) -> list[int]:
        """Multiply tensors together until two are left."""
        # Rounds of neighbours keep the tree balanced: a hub's many messages then take few levels.
        while len(bucket) > _MAX_GREEDY:
            bucket.sort(key=lambda tensor: (len(scopes[tensor]), scopes[tensor]))
            odd = bucket[-1:] if len(bucket) % 2 else []
            bucket = [*map(contract, bucket[::2], bucket[1::2]), *odd]
        while len(bucket) > 2:
            a, b = min(itertools.combinations(bucket, 2), key=lambda p: size_of({*scopes[p[0]], *scopes[p[1]]}, sizes))
            bucket = [*(tensor for tensor in bucket if tensor != a and tensor != b), contract(a, b)]
        return [*bucket, 0, 0]

    for v, bucket in zip(order, buckets, strict=False):
        if bucket:
            a, b, *_ = shrink(bucket)
            message = contract(a, b, v)
            buckets[rank(scopes[message][0]) if scopes[message] else -1].append(message)
    a, b, *_ = shrink(buckets[-1])
    if b or a < len(leaves):
        contract(a, b)
    return Tree(scopes, pairs)


def operations(tree: Tree, sizes: Sequence[int]) -> int:
    """The multiplications of one upward pass, with zeros counted like any other entry."""
    return sum(size_of({*tree.scopes[a], *tree.scopes[b]}, sizes) for a, b in tree.pairs)


def summed_variables(tree: Tree, pair: int) -> list[int]:
    a, b = tree.pairs[pair]
    return sorted({*tree.scopes[a], *tree.scopes[b]}.difference(tree.scopes[tree.num_leaves + pair]))
