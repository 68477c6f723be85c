"""Summing out a stack of components that have the same scopes, and so share a plan."""

import itertools
from functools import cached_property

import numpy as np

from jbn._arrays import Host
from jbn._engine import DirectCall, Inputs, Leaf, NumpyExecutor, Problem, Source, Task, evaluate, has_kernel
from jbn._engine.plan import Scope, cost_of, plan_contraction, shortfall_of, size_of

_FLOAT = np.dtype(np.float64)
_RUNS_PER_COMPILATION = 4_096
"""Without the kernel, so many runs in NumPy take about as long as compiling the plan."""
_OPERATIONS_PER_CASE, _MAX_OPERATIONS = 2**16, 2**24
"""A plan is lowered if it has at most so many for each case, and in all. NumPy does well on larger steps."""
_LEAST_LOG = -600
"""The exponential of anything lower comes too near to underflow."""


class Contraction:
    """The sum of a product of factors over variables of these sizes. Every way of running it computes in float64."""

    def __init__(self, scopes: tuple[Scope, ...], sizes: Scope, budget: int) -> None:
        self._scopes, self._sizes, self._budget = scopes, sizes, budget
        self._starts = [0, *itertools.accumulate(size_of(scope, sizes) for scope in scopes)]
        self.width = self._starts[-1]
        self.plan = plan_contraction(
            [(), *scopes], sizes, range(1, 1 + len(scopes)), runs=1, budget=budget, compiled=False
        )

    @property
    def nbytes(self) -> int:
        """Roughly what the plan and its lowered program take, for the caches."""
        return 2**11 * len(self._scopes) + 16 * int(min(self.plan.order.cost, _OPERATIONS_PER_CASE))

    def run(self, logs: Host) -> tuple[Host, Host]:
        """From the log factors end to end, `[cases, width]`: each log total, and the posteriors in that shape."""
        is_light = self._lowered_operations <= min(_OPERATIONS_PER_CASE * len(logs), _MAX_OPERATIONS)
        if is_light and has_kernel():
            return self._in_kernel.run(np.zeros(0), logs, np.zeros((len(logs), 0), np.int8), _FLOAT)
        peaks = np.nan_to_num(np.maximum.reduceat(logs, self._starts[:-1], 1), neginf=0)
        centered = logs - peaks.repeat(np.diff(self._starts), 1)
        is_extreme = ((centered < _LEAST_LOG) & (centered > -np.inf)).any()
        if is_extreme or (len(logs) > _RUNS_PER_COMPILATION and is_light):
            inputs = Inputs(np.zeros(0), centered, np.zeros((len(logs), 0), np.int8), np.ones(len(logs)))
            totals, posteriors = evaluate(Task(self._problem, (), Source.WEIGHTS, _FLOAT, is_undirected=True), inputs)
        else:
            totals, posteriors = map(np.array, zip(*map(self._one_case, np.exp(centered)), strict=True))
        return totals + peaks.sum(1), posteriors

    def _one_case(self, entries: Host) -> tuple[float, Host]:
        executor, sizes, sliced = self._in_numpy, self._sizes, self.plan.sliced
        spans = zip(self._scopes, itertools.pairwise(self._starts), strict=True)
        leaves = [np.ones(()), *(entries[a:b].reshape([sizes[v] for v in scope]) for scope, (a, b) in spans)]
        total, gradients, *_ = executor.run_sliced(sizes, leaves, sliced) if sliced else executor.run(sizes, leaves)
        if total == -np.inf:
            return total, np.zeros(self.width)
        return total, np.concatenate([*map(np.multiply, leaves[1:], gradients)], axis=None)

    @cached_property
    def _lowered_operations(self) -> float:
        """Infinite if the lowered plan would not fit the budget."""
        cost = cost_of(self.plan.program, self._sizes)
        return np.inf if shortfall_of(cost, self._budget) else cost.operations

    @cached_property
    def _in_numpy(self) -> NumpyExecutor:
        return NumpyExecutor(self.plan.program, self.plan.wanted)

    @cached_property
    def _in_kernel(self) -> DirectCall:
        return DirectCall(self._problem, Source.WEIGHTS)

    @cached_property
    def _problem(self) -> Problem:
        return Problem(
            self._sizes,
            {Source.INDICATORS: [], Source.WEIGHTS: [*map(Leaf, self._scopes, self._starts)], Source.TABLES: []},
            self.plan.tree,
            num_targets=0,
            maximized=(),
            support=None,
            budget=self._budget,
            num_logs=self.width,
            sliced=self.plan.sliced,
            is_for_few_cases=True,
        )
