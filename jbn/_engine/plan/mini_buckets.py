"""A mini-bucket tree: elimination in which a bucket that is too large is split, and each part is summed by itself.

That is the exact tree of a model with one copy of the variable for each part. A *shift* in each part, over the
variables that all parts of the bucket share, brings the copies to agree.
"""

import bisect
import itertools
import math
from collections.abc import Collection, Sequence
from functools import cache, partial
from typing import NamedTuple

from jbn._engine.plan.ordering import Scope, search_order
from jbn._engine.plan.tree import Tree, TreeBuilder, size_of

_ORDERS = 1, 2, 3, 4, 7, 10
"""The variants of `search_order` that are compared. The narrowest order is often not the one with the fewest splits."""
_FACTORS_COMPARED = 20_000
"""The number of orders times that of the factors is kept to about this."""


class MiniBucket(NamedTuple):
    cluster: set[int]
    members: list[int]
    """Factors and messages. The message of mini-bucket `i` has the number `len(factors) + i`."""


class Partition(NamedTuple):
    buckets: dict[int, list[MiniBucket]]
    """For each variable, in the order of elimination."""
    constants: list[int]
    """The factors and messages whose scope is empty."""
    entries: int
    """The total size of the clusters."""

    @property
    def num_splits(self) -> int:
        return sum(map(len, self.buckets.values())) - len(self.buckets)


def partition(
    factors: Sequence[Scope], sizes: Sequence[int], order: Sequence[int], max_entries: float, max_variables: float
) -> Partition:
    """Split each bucket into few parts within both limits. A factor past a limit stays whole."""
    rank = {v: i for i, v in enumerate(order)}.__getitem__
    scopes, waiting = [*map(set, factors)], [list[int]() for _ in range(len(order) + 1)]
    for factor, scope in enumerate(scopes):
        waiting[min(map(rank, scope), default=-1)].append(factor)
    buckets, entries = {}, 0
    for v, members in zip(order, waiting, strict=False):
        parts = _packed(members, scopes, sizes, max_entries, max_variables)
        for part in parts:
            scopes.append(part.cluster - {v})
            waiting[min(map(rank, scopes[-1]), default=-1)].append(len(scopes) - 1)
        buckets[v], entries = parts, entries + sum(size_of(part.cluster, sizes) for part in parts)
    return Partition(buckets, waiting[-1], entries)


def _packed(
    members: list[int], scopes: list[set[int]], sizes: Sequence[int], max_entries: float, max_variables: float
) -> list[MiniBucket]:
    """Each member, largest first, joins the part that it enlarges least."""
    parts: list[MiniBucket] = []
    with_room: dict[int, int] = {}
    for member in sorted(members, key=lambda member: -size_of(scopes[member], sizes)):
        scope = scopes[member]
        best = next((i for i, part in enumerate(parts) if scope <= part.cluster), None)
        if best is None:
            options = (
                (growth, i)
                for i, volume in with_room.items()
                if volume * (growth := size_of(new := scope - parts[i].cluster, sizes)) <= max_entries
                and len(parts[i].cluster) + len(new) <= max_variables
            )
            growth, best = min(options, default=(size_of(scope, sizes), len(parts)))
            if best == len(parts):
                parts.append(MiniBucket(set(), []))
            parts[best].cluster.update(scope)
            volume = with_room.pop(best, 1) * growth
            if 2 * volume <= max_entries and len(parts[best].cluster) < max_variables:
                with_room[best] = volume
        parts[best].members.append(member)
    return parts


class MiniBucketTree(NamedTuple):
    tree: Tree
    """Its leaves are the constant 1, the factors and the shifts. Every scope is in the order of elimination."""
    sizes: Sequence[int]
    messages: dict[int, list[int]]
    """For each variable in the order of elimination, the tensor that each part of its bucket sums it out of."""
    shifts: dict[int, list[int]]
    """For each variable whose bucket is split, the leaf that is each part's shift."""


def plan_mini_buckets(
    factors: Sequence[Scope],
    sizes: Sequence[int],
    max_entries: int,
    i_bound: float = math.inf,
    *,
    last: Collection[int] = (),
    has_unary_shifts: bool = False,
) -> MiniBucketTree:
    """The tree with the fewest splits whose clusters have `max_entries` in all, and each at most `i_bound` variables.

    If none is that small, it is the smallest. The variables of `last` are eliminated last. With unary shifts, the
    clusters are a join graph.
    """

    def finest_needed(variant: int) -> Partition:
        order = search_order(factors, sizes, last=last, variant=variant).variables
        within = cache(partial(partition, factors, sizes, order, max_variables=i_bound))
        limits = [max_entries >> shift for shift in range(max(max_entries.bit_length(), 1))]
        if within(max_entries).entries <= max_entries:
            return within(max_entries)
        first = bisect.bisect_left(limits, True, 0, len(limits) - 1, key=lambda n: within(n).entries <= max_entries)
        return within(limits[first])

    variants = _ORDERS[: max(_FACTORS_COMPARED // (len(factors) + 1), 1)]
    best = min(map(finest_needed, variants), key=lambda parts: (parts.num_splits, parts.entries))
    return _tree(factors, sizes, best, has_unary_shifts)


def _tree(factors: Sequence[Scope], sizes: Sequence[int], parts: Partition, has_unary_shifts: bool) -> MiniBucketTree:
    rank = {v: i for i, v in enumerate(parts.buckets)}.__getitem__
    leaves, shifts = [(), *(tuple(sorted(scope, key=rank)) for scope in factors)], {}
    for v, bucket in parts.buckets.items():
        if len(bucket) > 1:
            shifts[v] = [*range(len(leaves), len(leaves) + len(bucket))]
            shared = {v} if has_unary_shifts else set.intersection(*(part.cluster for part in bucket))
            leaves += [tuple(sorted(shared, key=rank))] * len(bucket)
    builder, messages = TreeBuilder(leaves, sizes, [*parts.buckets]), {}
    tensors = [*range(1, 1 + len(factors))]
    for v, bucket in parts.buckets.items():
        messages[v] = [
            builder.eliminate([*map(tensors.__getitem__, part.members), *([shift] if shift else [])], v)
            for part, shift in itertools.zip_longest(bucket, shifts.get(v, ()))
        ]
        tensors += messages[v]
    return MiniBucketTree(builder.finish([tensors[t] for t in parts.constants]), sizes, messages, shifts)
