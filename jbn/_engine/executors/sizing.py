"""How wide blocks are and how many cases make a tile, which follows the backend."""

from jbn._engine.executors.sweep import Sweep
from jbn._engine.lowering.lower import lower
from jbn._engine.task import Task
from jbn._runtime import cached

# By whether the backend is a CPU. The figures for accelerators are guesses, and unmeasured.
_BLOCK_WIDTH = {True: 8, False: 256}
_TILE = {True: 32, False: 1024}
_WORKSPACE_BYTES = {True: 2**29, False: 2**32}

_FEW_CASES = 6
"""Up to this many cases run one at a time, which beats padding them to a tile."""

_lower = cached(lower)


def sweep_for(task: Task, cases: int, on_cpu: bool) -> Sweep:
    """Choose the largest tile whose workspace fits the budget."""
    lowered = _lower(task.compiled, task.wrt, _BLOCK_WIDTH[on_cpu])
    # 8 bytes a slot in plain arithmetic and 12 in wide, which may both be in use, and temporaries beside them.
    per_case = 8 * lowered.num_slots * 2 ** len(task.along)
    limit = min(_WORKSPACE_BYTES[on_cpu], task.problem.budget // 4)
    tile = _TILE[on_cpu] if cases > _FEW_CASES else 1
    while tile > 1 and tile * per_case > limit:
        tile //= 2
    return Sweep(task, lowered, False, tile, on_cpu)
