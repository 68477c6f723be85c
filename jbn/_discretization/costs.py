"""What a round takes, and how many cells the budget allows.

Work is in about nanoseconds. It is counted from sizes alone, so that no answer depends on a machine's speed.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jbn._budget import MEMORY_BUDGET
from jbn._discretization.cells import Binned, Cells
from jbn._discretization.conditionals import Conditional, Function, Random, Unsuitable
from jbn._discretization.drawing import num_draws
from jbn._discretization.graph import Graph
from jbn._discretization.refinement import NEGLIGIBLE
from jbn._discretization.spreading import PIECES
from jbn._engine.plan import ContractionPlan, Scope, plan_contraction

_WORK_PER_BYTE, _LEAST_WORK, _MOST_WORK = 0.6, 2e8, 1e12
_LARGE_TABLE = 2**24
"""Entries beyond this many cost more, in page faults."""


class _Size(NamedTuple):
    cells: int
    has_intervals: bool


class Limits(NamedTuple):
    budget: int

    @property
    def work(self) -> float:
        """For one round."""
        return min(max(_WORK_PER_BYTE * self.budget, _LEAST_WORK), _MOST_WORK)

    def check_node(self, node: Conditional, parents: Sequence[Cells], size: int, held: int) -> int:
        """Refuse to make a table that is far too large, beside the `held` entries. Return its own entries."""
        sizes = [_Size(len(cells), not cells.is_point.all()) for cells in parents]
        entries, scratch, work = _node_cost(node, sizes, size, size)
        if 16 * (held + entries) + scratch > self.budget or work > 4 * max(self.work, MEMORY_BUDGET * _WORK_PER_BYTE):
            raise Unsuitable
        return entries

    def allow(self, graph: Graph, posteriors: Mapping[int, Binned], count: int) -> bool:
        """Whether a round fits in which each numeric variable has `count` cells over its present posterior."""
        sizes = {v: _forecast(x, count, v in graph) for v, x in posteriors.items()}
        costs = [
            _node_cost(node, [sizes[u] for u in node.parents], sizes[v].cells if v in sizes else 1, count)
            for v, node in graph.nodes.items()
        ]
        entries, scratch, work = np.array(costs, float).reshape(-1, 3).T
        if (room := self.budget - 16 * entries.sum()) <= scratch.max(initial=0) or work.sum() > self.work:
            return False
        scopes = [scope for scope, _ in graph.tables]
        scopes += [node.parents if v in graph.observed else (*node.parents, v) for v, node in graph.nodes.items()]
        plan = plan_for([x for x in scopes if x], {v: size.cells for v, size in sizes.items()}, int(room))
        return bool(work.sum() + plan_work(plan) <= self.work)


def plan_for(scopes: Sequence[Scope], sizes: Mapping[int, int], budget: int) -> ContractionPlan:
    """A plan for the total of some factors, and for every variable's posterior."""
    leaves = [(), *((v,) for v in sizes), *scopes]
    all_sizes = [sizes.get(v, 1) for v in range(max(sizes, default=0) + 1)]
    wanted = range(1, len(sizes) + 1)
    return plan_contraction(leaves, all_sizes, wanted, runs=0, budget=budget, compiled=False, may_slice=False)


def plan_work(plan: ContractionPlan) -> float:
    return math.inf if plan.shortfall else plan.cost.operations / 8 + 8 * plan.cost.entries


def _node_cost(node: Conditional, parents: Sequence[_Size], size: int, count: int) -> tuple[int, int, int]:
    """The entries of a node's table, the bytes that it takes to make them, and the work."""
    rows, wide = math.prod(x.cells for x in parents), sum(x.has_intervals for x in parents)
    entries = rows * size
    if isinstance(node, Function):
        boxes = rows * PIECES[min(wide, 2)] ** wide
        return entries, 600 * boxes, 20 * entries + 60 * max(entries - _LARGE_TABLE, 0) + 700 * boxes
    if isinstance(node, Random) and node.is_drawn:
        draws = num_draws(count) + 16 * rows
        return entries, (40 + 24 * len(parents)) * draws, 20 * entries + 400 * draws
    points = entries * (4 if wide < 2 else 2) ** wide
    return entries, 100 * points, 150 * points


def _forecast(posterior: Binned, count: int, is_numeric: bool) -> _Size:
    cells, live = posterior.cells, np.flatnonzero(posterior.masses > NEGLIGIBLE)
    if not is_numeric or not (cells.widths > 0).any():
        return _Size(len(cells), False)
    if cells.is_whole and (span := int(cells.high[live[-1]] - cells.low[live[0]])) <= 1.5 * count:
        return _Size(span + 2, False)
    return _Size(count + 2 + 2 * int((cells.widths == 0).sum()), True)
