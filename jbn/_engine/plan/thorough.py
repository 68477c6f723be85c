"""The plan of one heavy case in NumPy, for which a search of some seconds can save minutes."""

import math
from collections.abc import Sequence

from jbn._engine.plan.contraction import ContractionPlan, with_cheaper_slices
from jbn._engine.plan.cost import effort_in_numpy
from jbn._engine.plan.ordering import WORK_PER_SECOND, Order, OrderSearch, Scope
from jbn._progress import progress

_DOUBTFUL = 2**34, 2**41
"""The costs of an order for which a little more search may decide whether any plan fits, if it has helped so far."""
_WORK_BEFORE_REFUSING = 2 * WORK_PER_SECOND
_MAX_WORK = 8 * WORK_PER_SECOND

_EFFORT_PER_WORK = 60
"""This makes the search about half as long as the run."""

_ANNEALING_ROUNDS = 3
_WORK_PER_TREE = 2 * WORK_PER_SECOND
"""The trees of one order differ severalfold by the luck of annealing, so a long search tries several."""


def plan_thoroughly(
    leaves: Sequence[Scope],
    sizes: Sequence[int],
    wanted: Sequence[int],
    *,
    hints: Sequence[Scope],
    maximized: Scope,
    budget: int,
    may_slice: bool,
) -> ContractionPlan:
    """The search is doubled for as long as the run would repay that. It is short until some plan fits."""

    def plan_of(order: Order, seed: int = 0) -> ContractionPlan:
        return ContractionPlan(
            leaves,
            sizes,
            wanted,
            order,
            maximized,
            runs=0 if maximized else 1 / _ANNEALING_ROUNDS,
            budget=budget,
            compiled=False,
            may_slice=may_slice,
            rounds=_ANNEALING_ROUNDS,
            seed=seed,
        )

    with progress("Planning", None, timer=True):
        search = OrderSearch(leaves, sizes, last=maximized, hints=hints)
        fixed, order = search.improved(runs=1, reach=0), search.improved(runs=1)
        if _DOUBTFUL[0] < order.cost < min(_DOUBTFUL[1], fixed.cost / 2):
            order = search.improved(runs=1, max_work=_WORK_BEFORE_REFUSING)
        best, work = with_cheaper_slices(plan_of(order), search), max(search.work, WORK_PER_SECOND // 8)
        while not best.shortfall and (work := 2 * work) <= min(_MAX_WORK, _effort(best) / _EFFORT_PER_WORK):
            order = search.improved(runs=math.inf, max_work=work)
            seeds = range(work, work + 1 + (0 if maximized else work // _WORK_PER_TREE))
            best = min(best, *(plan_of(order, seed) for seed in seeds), key=_effort)
        return best


def _effort(plan: ContractionPlan) -> float:
    if plan.shortfall:
        return math.inf
    return effort_in_numpy(plan.cost.operations, plan.cost.entries * plan.num_slices, bool(plan.maximized))
