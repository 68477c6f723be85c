"""The mini-bucket tree that a budget allows, with the index arrays that tie the parts of each bucket together."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from jbn._arrays import AnyArray, Host, namespace
from jbn._engine import Blocks, offsets_of, power_blocks, strides_of, tensor_starts
from jbn._engine.plan import MiniBucketTree, Scope, plan_mini_buckets, size_of
from jbn._runtime import bucket, cached
from jbn.approximate._factors import Factors, Layout

_BYTES_PER_ENTRY = 128
"""For each entry of the clusters. A pass takes about a fifth of that and its derivative half. The rest keeps
the default budget to some seconds."""
_MAX_ENTRIES = 2**30
"""Entries are addressed by 32-bit integers."""
_JOIN_GRAPH_SHARE = 8
"""Propagation makes more passes than tightening, and gains less from large clusters. It gets a part of the budget."""
_SUM, _MAX = 0, 1


class Ties(NamedTuple):
    """Parts 0 and 1 stand for all the sums and all the maxima that are not split. Sizes are padded."""

    blocks: Blocks
    part_of_entry: AnyArray
    """For each entry of the leaves: the part whose shift it is in, or 0."""
    cell_of_entry: AnyArray
    """Entries for one configuration in the shifts of one bucket share a cell. Cell 0 has those of no shift."""
    bucket_of_part: AnyArray
    bucket_of_cell: AnyArray
    is_maximized: AnyArray
    """For each part."""


class Relaxation(NamedTuple):
    plan: MiniBucketTree
    starts: list[int]
    """Of each tensor in the workspace."""
    ties: Ties
    sources: Host
    """The entries of the factors that the leaves start with, since those have their axes in another order."""

    @property
    def work(self) -> int:
        """The terms of one pass."""
        blocks = self.ties.blocks
        return len(blocks.rows) * blocks.lanes * blocks.depth

    def leaves(self, factors: Factors) -> AnyArray:
        """`[..., entries]`: the logs of the constant 1, of the factors, and of shifts that change nothing."""
        logs, spare = factors.logs[..., self.sources], len(self.ties.part_of_entry) - 1 - len(self.sources)
        return namespace(logs).pad(logs, [*[(0, 0)] * (logs.ndim - 1), (1, spare)])


@cached
def relaxation(
    layout: Layout, budget: int, i_bound: float = math.inf, *, maximized: Scope = (), probed: Scope | None = None
) -> Relaxation:
    """With `probed` it is a join graph, and each of those variables has a leaf of ones after the factors."""
    scopes, sizes = [*layout.scopes[: layout.num_weighed], *((v,) for v in probed or ())], layout.sizes
    entries = min(budget // _BYTES_PER_ENTRY + 2 * layout.starts[-1], _MAX_ENTRIES)
    plan = plan_mini_buckets(scopes, sizes, entries, i_bound, last=maximized, has_unary_shifts=probed is not None)
    starts, is_last = tensor_starts(plan.tree, sizes), set(maximized).__contains__
    powers = {messages[0]: _MAX for v, messages in plan.messages.items() if is_last(v)}
    bucket_of_part, bucket_of_cell, is_maximized = [_SUM, _MAX], [_SUM], [False, True]
    part_of_entry, cell_of_entry = np.zeros((2, _padded(starts[plan.tree.num_leaves])), np.int32)
    for number, (v, shifts) in enumerate(plan.shifts.items(), 2):
        cells = len(bucket_of_cell) + np.arange(size_of(plan.tree.scopes[shifts[0]], sizes))
        bucket_of_cell += [number] * len(cells)
        for message, shift in zip(plan.messages[v], shifts, strict=True):
            powers[message], span = len(bucket_of_part), slice(starts[shift], starts[shift + 1])
            part_of_entry[span], cell_of_entry[span] = powers[message], cells
            bucket_of_part.append(number)
            is_maximized.append(is_last(v))

    count = _padded(len(bucket_of_part))
    ties = Ties(
        power_blocks(plan.tree, sizes, powers, len(part_of_entry)),
        part_of_entry,
        cell_of_entry,
        np.r_[bucket_of_part, len(bucket_of_part) : count].astype(np.int32),
        np.pad(bucket_of_cell, (0, _padded(len(bucket_of_cell)) - len(bucket_of_cell))).astype(np.int32),
        np.pad(is_maximized, (0, count - len(is_maximized))),
    )
    return Relaxation(plan, starts, ties, _sources(layout, plan.tree.scopes[1 : 1 + layout.num_weighed]))


def _sources(layout: Layout, leaves: list[Scope]) -> Host:
    sizes, offsets, pieces = layout.sizes, cache(offsets_of), [np.zeros(0, int)]
    for leaf, scope, start in zip(leaves, layout.scopes, layout.starts, strict=False):
        strides = strides_of(scope, sizes)
        pieces.append(start + offsets(tuple([sizes[v] for v in leaf]), tuple([strides[v] for v in leaf])))
    return np.concatenate(pieces)


def join_graph(layout: Layout, budget: int, i_bound: float = math.inf, probed: Scope = ()) -> Relaxation:
    return relaxation(layout, budget // _JOIN_GRAPH_SHARE, i_bound, probed=probed)


def _padded(size: int) -> int:
    return bucket(size, least=1024, slack=4096)
