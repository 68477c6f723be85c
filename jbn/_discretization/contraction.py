"""Running the exact engine on the tables of one round, and what a round may cost."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jbn._arrays import Host
from jbn._budget import MEMORY_BUDGET
from jbn._discretization.cells import Cells
from jbn._discretization.conditionals import Conditional, Function, Random, Unsuitable
from jbn._discretization.drawing import num_draws
from jbn._discretization.spreading import PIECES
from jbn._engine import NumpyExecutor
from jbn._engine.plan import ContractionPlan, Scope, plan_contraction

_LOG_RANGE = 600
"""A factor of a wider range is passed as several equal ones."""
_WORK_PER_BYTE, _LEAST_WORK, _MOST_WORK = 0.6, 2e8, 1e12
"""Work is counted in about nanoseconds, but from sizes alone, so that no answer depends on a machine's speed."""
_NOISE = 1e-21


class Factor(NamedTuple):
    scope: Scope
    values: Host
    is_log: bool = False
    is_exact: bool = False
    """Whether it is one of the network's own, which gets no floor."""


class Size(NamedTuple):
    """Of one variable's cells."""

    cells: int
    has_intervals: bool


class Limits(NamedTuple):
    budget: int

    @property
    def work(self) -> float:
        return min(max(_WORK_PER_BYTE * self.budget, _LEAST_WORK), _MOST_WORK)

    def check_node(self, node: Conditional, parents: Sequence[Cells], size: int, held: int) -> int:
        """Refuse to make a table that is far too large, beside the `held` entries. Return its own entries."""
        sizes = [Size(len(cells), not cells.is_point.all()) for cells in parents]
        entries, scratch, work = node_cost(node, sizes, size, size)
        if 16 * (held + entries) + scratch > self.budget or work > 4 * max(self.work, MEMORY_BUDGET * _WORK_PER_BYTE):
            raise Unsuitable
        return entries


def node_cost(node: Conditional, parents: Sequence[Size], size: int, count: int) -> tuple[int, int, int]:
    """The entries of a node's table, the bytes that it takes to make them, and the work."""
    rows, wide = math.prod(x.cells for x in parents), sum(x.has_intervals for x in parents)
    if isinstance(node, Function):
        boxes = rows * PIECES[min(wide, 2)] ** wide
        return rows * size, 600 * boxes, 20 * rows * size + 60 * max(rows * size - 2**24, 0) + 700 * boxes
    if isinstance(node, Random) and node.is_drawn:
        drawn = num_draws(count) + 16 * rows
        return rows * size, (40 + 24 * len(parents)) * drawn, 20 * rows * size + 400 * drawn
    points = rows * (4 if wide < 2 else 2) ** wide * size
    return rows * size, 100 * points, 150 * points


def plan_for(scopes: Sequence[Scope], sizes: Mapping[int, int], budget: int) -> ContractionPlan:
    """A plan for the total of some factors, and for every variable's posterior."""
    leaves = [(), *((v,) for v in sizes), *scopes]
    all_sizes = [sizes.get(v, 1) for v in range(max(sizes, default=0) + 1)]
    wanted = range(1, len(sizes) + 1)
    return plan_contraction(leaves, all_sizes, wanted, runs=0, budget=budget, compiled=False, may_slice=False)


def plan_work(plan: ContractionPlan) -> float:
    return math.inf if plan.shortfall else plan.cost.operations / 8 + 8 * plan.cost.entries


def contract(
    factors: Sequence[Factor], sizes: Mapping[int, int], depth: float, limits: Limits
) -> tuple[dict[int, Host], float, float]:
    """The posteriors, the log of what the factors were divided by, and the log of their total after that.

    Entries below exp(-depth) are raised to it. At a small depth so are the zeros, since then no message can underflow,
    and the engine needs no wide numbers.
    """
    unary: dict[Scope, Host] = {}
    others, log_scale = [], 0.0
    for factor in factors:
        if factor.is_log and len(factor.scope) < 2:
            unary[factor.scope] = unary.get(factor.scope, 0) + factor.values
        else:
            others.append(factor)
    scopes, leaves = [], []
    for scope, values, is_log, is_exact in [*others, *(Factor(scope, x, True) for scope, x in unary.items())]:
        copies = 1
        if is_log:
            if (peak := float(values.max())) == -math.inf:
                return {}, 0.0, -math.inf
            if not math.isfinite(peak):
                raise Unsuitable
            logs = np.where(values > -np.inf, np.maximum(values - peak, -depth), -np.inf)
            copies = max(math.ceil(-logs.min(initial=0, where=logs > -np.inf) / _LOG_RANGE), 1)
            values, log_scale = np.exp(logs / copies), log_scale + peak
        elif not scope or (is_exact and (peak := float(values.max())) < 1):
            if not (peak := float(values.max())):
                return {}, 0.0, -math.inf
            values, log_scale = values / peak, log_scale + math.log(peak)
        if depth < _LOG_RANGE / 4 and not is_exact and len(scope) > 1:
            values += math.exp(-depth)
        if scope:
            scopes += [scope] * copies
            leaves += [values] * copies
    plan = plan_for(scopes, sizes, max(limits.budget - 8 * sum(x.size for x in leaves), 1))
    if plan_work(plan) > 4 * limits.work:
        raise Unsuitable
    probes = [np.ones(()), *map(np.ones, sizes.values())]
    result = NumpyExecutor(plan.program, plan.wanted).run(plan.sizes, [*probes, *leaves])
    posteriors = (
        np.where(x > _NOISE, x, 0) + np.zeros(size) for x, size in zip(result.gradients, sizes.values(), strict=False)
    )
    return dict(zip(sizes, posteriors, strict=False)), log_scale, result.log_total
