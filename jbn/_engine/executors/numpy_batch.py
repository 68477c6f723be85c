"""A concrete batch on a heavy plan, one case at a time in NumPy.

The compiled engine runs every case of a tile through the same steps. Here each case shrinks the steps by its own
evidence, which outweighs Python's cost for each step once the tables are large and have few zeros.
"""

import math

import numpy as np

from jbn._arrays import Host
from jbn._engine.executors.in_numpy import NumpyExecutor
from jbn._engine.executors.kernel import Inputs, Task
from jbn._engine.executors.sizing import kernel_for
from jbn._engine.plan.cost import Cost, cost_of
from jbn._engine.plan.slicing import with_fixed
from jbn._engine.problem import Problem, Source
from jbn._runtime import backend_is_cpu, cached, map_chunks, num_threads

_HEAVY = 2**20
"""A plan with fewer entries is always compiled."""

# Rough nanoseconds on a CPU: in NumPy, and then compiled.
_STEP, _ENTRY, _OPERATION = 12_000, 2, 0.05
_SLOT, _TERM, _BLOCK_TERM = 2.5, 0.1, 0.5


def pays(task: Task, inputs: Inputs) -> bool:
    """Whether `run` can do this task on NumPy inputs, and sooner than the compiled engine."""
    problem = task.problem
    if task.wrt not in (None, Source.INDICATORS) or problem.num_logs or not backend_is_cpu():
        return False
    direct, cost = _direct(problem, task.wrt)
    if problem.sliced or cost.entries < _HEAVY or not len(inputs.codes):
        return bool(problem.sliced)
    # The share of the cases that observe a variable shrinks, on average, every tensor that has it.
    sizes = np.array(problem.sizes, float)
    for scope, column in problem.leaves[Source.INDICATORS]:
        if column >= 0:
            sizes[scope[0]] -= (problem.sizes[scope[0]] - 1) * (inputs.codes[:, column] >= 0).mean()
    mean = cost_of(direct.program, sizes.tolist())
    time = _STEP * len(direct.program.steps) + _ENTRY * mean.entries + _OPERATION * mean.operations
    lowered = kernel_for(task, len(inputs.codes), True).lowered
    in_blocks = lowered.tables.blocks.operands.size // 2
    return bool(time < _SLOT * lowered.num_slots + _TERM * lowered.num_terms + _BLOCK_TERM * in_blocks)


def run(task: Task, inputs: Inputs) -> tuple[Host, Host]:
    """Return the task's value and gradient."""
    problem, gradient_type = task.problem, task.gradient_type(inputs)
    direct, cost = _direct(problem, task.wrt)
    value, gradient = np.zeros(len(inputs.codes), task.dtype), np.zeros(gradient_type.shape, gradient_type.dtype)
    ones = [np.ones([problem.sizes[v] for v in leaf.scope]) for leaf in problem.leaves[Source.INDICATORS]]
    indicators = [(leaf.scope[0], leaf.start) for leaf in problem.leaves[Source.INDICATORS] if leaf.start >= 0]
    tables = _leaves(problem, Source.TABLES, inputs.tables)

    def one_case(case: int) -> None:
        row = inputs.codes[case].tolist()
        leaves = [np.ones(()), *ones, *_leaves(problem, Source.WEIGHTS, inputs.weights[case]), *tables]
        codes = {v: row[column] for v, column in indicators if row[column] >= 0}
        value[case], adjoints, assignment = direct.run_given(problem.sizes, leaves, codes, problem.sliced)
        if assignment:
            gradient[case] = [assignment[v] for v in problem.maximized]
        elif adjoints:
            gradient[case] = np.concatenate(adjoints, axis=None) * inputs.scale[case]

    map_chunks(one_case, range(len(value)), num_threads(problem.budget, cost.peak_bytes))
    return value, gradient


@cached
def _direct(problem: Problem, wrt: Source | None) -> tuple[NumpyExecutor, Cost]:
    program = problem.program(wrt)
    cost = cost_of(program, with_fixed(problem.sizes, problem.sliced), compiled=False)
    return NumpyExecutor(program, problem.wanted(wrt), bool(problem.maximized)), cost


def _leaves(problem: Problem, source: Source, flat: Host) -> list[Host]:
    shapes = (([problem.sizes[v] for v in scope], start) for scope, start in problem.leaves[source])
    return [np.asarray(flat[start : start + math.prod(shape)], np.float64).reshape(shape) for shape, start in shapes]
