"""The plan of a sum of products: elimination order, contraction tree, program and slices."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from jbn._budget import Shortfall, bytes_text
from jbn._engine.plan.annealing import anneal
from jbn._engine.plan.cost import Cost, cost_of, shortfall_of
from jbn._engine.plan.ordering import OUT_OF_REACH, Order, OrderSearch, Scope
from jbn._engine.plan.program import Program, build_program
from jbn._engine.plan.slicing import MAX_OPERATIONS, choose_sliced, slice_cost
from jbn._engine.plan.tree import Tree, bucket_tree, operations, size_of, summed_variables

MANY_RUNS = 30_000
"""How many cases a compiled plan is assumed to serve. It is fixed, so that no plan depends on a batch's size."""

_FEW_SECONDS = 2**29
"""The entries that NumPy goes through in that time."""

_TOLERABLE_OVERHEAD = 2

_MIN_GAIN = 3
"""A round of annealing that shrinks the tensors by less is the last."""


@dataclass(frozen=True, eq=False)
class ContractionPlan:
    """How to sum or maximise a product of factors. Each stage is worked out when it is first needed."""

    leaves: Sequence[Scope]
    """The scopes of the factors. The first is empty, and stands for the constant 1."""
    sizes: Sequence[int]
    wanted: Sequence[int]
    """The leaves in which the program differentiates the total."""
    order: Order
    maximized: Scope = ()
    runs: float = 0
    """How many cases the plan is expected to serve, which pays for annealing. With 0 the tree follows the order."""
    budget: int | None = None
    """In bytes. With None the cost is not checked."""
    compiled: bool = True
    """Whether the memory is counted for compiled code, or for NumPy."""
    may_slice: bool = True
    rounds: int = 1
    """How often the tree is annealed at most. Each round takes the contractions that are then the heaviest."""
    seed: int = 0

    @cached_property
    def tree(self) -> Tree:
        tree = bucket_tree(self.leaves, self.sizes, self.order.variables)
        for _ in range(self.rounds if self.runs and self.order.cost < _reach(self.budget, self.compiled) else 0):
            before, tree = tree, anneal(tree, self.sizes, self.runs, self.compiled, self.seed)
            if tree is before or _MIN_GAIN * _stored(tree, self.sizes) > _stored(before, self.sizes):
                break
        return tree

    @cached_property
    def program(self) -> Program:
        return build_program(self.tree, self.sizes, self.wanted, frozenset(self.maximized))

    @property
    def elimination_order(self) -> list[int]:
        """That of the tree, which annealing may have changed."""
        if not self.runs:
            return self.order.variables
        return [v for pair in range(len(self.tree.pairs)) for v in summed_variables(self.tree, pair)]

    @property
    def upward_operations(self) -> int:
        return operations(self.tree, self.sizes)

    @cached_property
    def whole_cost(self) -> Cost:
        """Without slicing."""
        return cost_of(self.program, self.sizes, self.compiled)

    @cached_property
    def whole_shortfall(self) -> Shortfall | None:
        """Why the plan does not fit without slicing, or None if it does."""
        if self.budget is None:
            return None
        if shortfall := self.order.shortfall or shortfall_of(self.whole_cost, self.budget):
            return shortfall
        # NumPy frees its tensors, so a plan can be as slow as a sliced one although it fits.
        is_slow = not self.may_slice and self.whole_cost.entries > max(_FEW_SECONDS, self.budget // 8)
        return Shortfall(f"about {bytes_text(8 * self.whole_cost.entries)}") if is_slow else None

    @cached_property
    def sliced(self) -> Scope:
        """The variables that are fixed at each of their configurations in turn, to fit the budget."""
        if self.budget is None or not self.whole_shortfall or self.order.shortfall or not self.may_slice:
            return ()
        return choose_sliced(self.program, self.sizes, self.budget, self.maximized, self.compiled) or ()

    @property
    def num_slices(self) -> int:
        return size_of(self.sliced, self.sizes)

    @property
    def cost(self) -> Cost:
        """As the plan runs: the operations of all the slices, and the memory of one."""
        if not self.sliced:
            return self.whole_cost
        one = slice_cost(self.program, self.sizes, self.sliced, self.compiled)
        return one._replace(operations=one.operations * self.num_slices)

    @property
    def shortfall(self) -> Shortfall | None:
        """Why the plan cannot run, or None if it can."""
        if not (whole := self.whole_shortfall) or self.sliced:
            return None
        if self.order.shortfall or not self.may_slice:
            return whole
        limit = f"2^{MAX_OPERATIONS.bit_length() - 1} operations"
        return whole._replace(needs=f"{whole.needs} (no slicing fits in {limit} or fewer)")


def _stored(tree: Tree, sizes: Sequence[int]) -> int:
    return sum(size_of(scope, sizes) for scope in tree.scopes)


def _reach(budget: int | None, compiled: bool) -> int:
    """The cost of an order past which neither search nor annealing would make a plan fit."""
    return min(OUT_OF_REACH, max(MAX_OPERATIONS // 2, budget)) if compiled and budget is not None else OUT_OF_REACH


def plan_contraction(
    leaves: Sequence[Scope],
    sizes: Sequence[int],
    wanted: Sequence[int],
    *,
    maximized: Scope = (),
    given_order: Iterable[int] | None = None,
    free_first: Iterable[int] = (),
    runs: float = MANY_RUNS,
    budget: int | None = None,
    compiled: bool = True,
    may_slice: bool = True,
    variant: int = 0,
) -> ContractionPlan:
    """Search for an elimination order that starts with `free_first` and `given_order`, and ends with `maximized`.

    The tree is not annealed if it has to follow the order: a caller gave it, or backtracking retraces it.
    """
    first = [*free_first, *(given_order or ())]
    search = OrderSearch(leaves, sizes, first=first, last=maximized, variant=variant)
    order = search.order if variant else search.improved(runs, reach=_reach(budget, compiled))
    annealing_runs = 0 if maximized or given_order is not None else runs
    plan = ContractionPlan(
        leaves,
        sizes,
        wanted,
        order,
        maximized,
        runs=annealing_runs,
        budget=budget,
        compiled=compiled,
        may_slice=may_slice,
    )
    return plan if variant else with_cheaper_slices(plan, search)


def with_cheaper_slices(plan: ContractionPlan, search: OrderSearch) -> ContractionPlan:
    """The plan for the best order of a search, or if that one slices badly, the plan for another."""
    if plan.budget is None or not plan.may_slice or plan.order.cost > MAX_OPERATIONS // 2 or not plan.whole_shortfall:
        return plan
    if plan.sliced and plan.cost.operations < _TOLERABLE_OVERHEAD * plan.whole_cost.operations:
        return plan
    order = search.for_slicing(plan.budget / plan.whole_cost.peak_bytes, MAX_OPERATIONS)
    if not order or (other := replace(plan, order=order)).shortfall:
        return plan
    return other if plan.shortfall or other.cost.operations < plan.cost.operations else plan
