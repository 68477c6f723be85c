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


class TreeBuilder:
    """Adds contractions to some leaves, of which leaf 0 must be the constant 1. Scopes are sorted as `order` is.

    That leaf is the partner of a tensor that has none, and is the only one that may be used more than once.
    """

    def __init__(self, leaves: Sequence[Scope], sizes: Sequence[int], order: Sequence[int]) -> None:
        self.tree, self._sizes = Tree(list(leaves), []), sizes
        self.rank = {v: i for i, v in enumerate(order)}.__getitem__

    def eliminate(self, bucket: list[int], variable: int) -> int:
        """Multiply some tensors and sum a variable out. Return the message."""
        a, b, *_ = self._shrink(bucket)
        return self._contract(a, b, variable)

    def finish(self, constants: list[int]) -> Tree:
        """Make the product of these tensors the root."""
        a, b, *_ = self._shrink(constants)
        if b or a < self.tree.num_leaves:
            self._contract(a, b)
        return self.tree

    def _contract(self, a: int, b: int, summed: int = -1) -> int:
        scopes, pairs = self.tree
        scopes.append(tuple(sorted({*scopes[a], *scopes[b]} - {summed}, key=self.rank)))
        pairs.append((a, b))
        return len(scopes) - 1

    def _shrink(self, bucket: list[int]) -> list[int]:
        """Multiply tensors together until two are left."""
        scopes, sizes = self.tree.scopes, self._sizes
        # Rounds of neighbours keep the tree balanced: a hub's many messages then take few levels.
        while len(bucket) > _MAX_GREEDY:
            bucket.sort(key=lambda tensor: (len(scopes[tensor]), scopes[tensor]))
            odd = bucket[-1:] if len(bucket) % 2 else []
            bucket = [*map(self._contract, bucket[::2], bucket[1::2]), *odd]
        while len(bucket) > 2:
            a, b = min(itertools.combinations(bucket, 2), key=lambda p: size_of({*scopes[p[0]], *scopes[p[1]]}, sizes))
            bucket = [*(tensor for tensor in bucket if tensor != a and tensor != b), self._contract(a, b)]
        return [*bucket, 0, 0]


def bucket_tree(leaves: Sequence[Scope], sizes: Sequence[int], order: Sequence[int]) -> Tree:
    """Eliminate the variables one at a time. Leaf 0 must be the constant 1, with an empty scope."""
    builder = TreeBuilder(leaves, sizes, order)
    scopes, rank = builder.tree.scopes, builder.rank
    buckets: list[list[int]] = [[] for _ in range(len(order) + 1)]
    for tensor in range(1, len(leaves)):
        buckets[min(map(rank, leaves[tensor]), default=-1)].append(tensor)
    for v, bucket in zip(order, buckets, strict=False):
        if bucket:
            message = builder.eliminate(bucket, v)
            buckets[rank(scopes[message][0]) if scopes[message] else -1].append(message)
    return builder.finish(buckets[-1])


def operations(tree: Tree, sizes: Sequence[int]) -> int:
    """The multiplications of one upward pass, with zeros counted like any other entry."""
    return sum(size_of({*tree.scopes[a], *tree.scopes[b]}, sizes) for a, b in tree.pairs)


def summed_variables(tree: Tree, pair: int) -> list[int]:
    a, b = tree.pairs[pair]
    return sorted({*tree.scopes[a], *tree.scopes[b]}.difference(tree.scopes[tree.num_leaves + pair]))
