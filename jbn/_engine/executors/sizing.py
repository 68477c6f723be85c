"""How the JAX executor runs a task on a platform: the arithmetics, the style of schedule, and the cases in a tile."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import is_symbolic
from jbn._budget import MEMORY_BUDGET
from jbn._engine.executors.arithmetic import Scaled, Wide
from jbn._engine.executors.sweep import Sweep
from jbn._engine.lowering.schedule import Style, schedule_of
from jbn._engine.problem import Source
from jbn._engine.task import Inputs, Task
from jbn._runtime import backend_is_cpu, cached

_MAX_SCALED_BITS = {np.float32: 192, np.float64: 4096}
"""Of the number of joint states, which bounds the surprise of an ordinary case. With more, such cases could well leave
the range of `Scaled`, so it is not tried. Nor is it in float32 for an undirected model, whose total could overflow."""
_MAX_FLOAT32_STEPS = 8192
"""Past so many steps the roundings of float32 add up. The CPU kernel has the same limit."""

_ON_CPU = Style(is_rolled=True, overhead=200, max_stage=2**12)
_CPU_TILE = 32
_FEW_CASES = 6
"""On a CPU up to this many cases run one at a time, in float64, which beats padding them to a tile."""

_ON_ACCELERATOR = Style(is_rolled=False, overhead=2**10, max_stage=2**22)
"""An estimate: over 1,024 cases, so many terms take about as long as launching a kernel does."""
_MAX_TILE, _MAX_FALLBACK_TILE = 2**20, 2**12

_schedule_of = cached(schedule_of)


class Platform(NamedTuple):
    """What a task is lowered for."""

    is_cpu: bool = True
    memory: int = MEMORY_BUDGET
    """The budget of the tiles, if the user gave none."""

    @staticmethod
    def accelerator(name: str | None) -> "Platform":
        """Its budget is half of its memory. With no name, or no such device here, that is unknown."""
        try:
            statistics = jax.local_devices(backend=name)[0].memory_stats() if name else None
        except RuntimeError:
            statistics = None
        return Platform(False, (statistics or {}).get("bytes_limit", 0) // 2 or MEMORY_BUDGET)

    @staticmethod
    def default() -> "Platform":
        """Where a plain call runs."""
        return Platform() if backend_is_cpu() else Platform.accelerator(jax.default_backend())


class Sizing:
    """A batch gets a `first` sweep. If that may leave cases pending, those get the `fallback`, which never does."""

    def __init__(self, task: Task, inputs: Inputs, platform: Platform) -> None:
        self._task, self._inputs, self._platform = task, inputs, platform
        problem, cases = task.problem, inputs.num_cases
        is_few = platform.is_cpu and not is_symbolic(cases) and cases <= _FEW_CASES
        self._tile = 1 if is_few else _CPU_TILE if platform.is_cpu else _MAX_TILE
        self._is_guess = problem.useful_guess is not None

        # Derivatives along a direction cancel, maxima compare, and slices make one long sum.
        is_delicate = task.along or problem.maximized or problem.sliced
        is_long = len(problem.tree.pairs) * (3 if task.wrt else 1) > _MAX_FLOAT32_STEPS
        narrow = np.float32 if task.dtype == np.float32 and not (is_delicate or is_long or is_few) else np.float64
        # To a CPU, float64 costs less than an exponent does. To a consumer card it costs far more.
        broad = np.float64 if platform.is_cpu else narrow
        self._wide = Wide(jnp, np.float64 if problem.num_logs else broad, unbounded=bool(problem.num_logs))
        bits = sum(math.log2(problem.sizes[v]) for v in {leaf.scope[-1] for leaf in problem.leaves[Source.TABLES]})
        limits = _MAX_SCALED_BITS | ({np.float32: -1} if task.is_undirected else {})
        fitting = (Scaled(dtype) for dtype in (narrow, broad) if bits <= limits[dtype])
        self._first: Scaled | Wide = next(fitting, self._wide)

    @property
    def has_fallback(self) -> bool:
        return self._first is not self._wide or self._is_guess

    def first(self) -> Sweep:
        """Along two directions or more, an unrolled schedule would take too long to compile."""
        return self._sweep(self._first, self._is_guess, len(self._task.along) > 1, self._tile)

    def fallback(self) -> Sweep:
        return self._sweep(self._wide, False, True, min(self._tile, _MAX_FALLBACK_TILE))

    def _sweep(self, arithmetic: Scaled | Wide, is_guess: bool, is_rolled: bool, tile: int) -> Sweep:
        """With the largest tile, up to the one given, whose arrays fit half of the budget."""
        task, problem, on_cpu = self._task, self._task.problem, self._platform.is_cpu
        style = _ON_CPU if on_cpu else _ON_ACCELERATOR._replace(is_rolled=is_rolled)
        sweep = Sweep(task, _schedule_of(problem, task.wrt, is_guess, style), arithmetic, tile, is_guess, on_cpu)
        budget = self._platform.memory if problem.budget is MEMORY_BUDGET else problem.budget
        fitting = max(1, budget // 2 // sweep.bytes_per_case(self._inputs))
        return sweep.with_tile(min(tile, 1 << (fitting.bit_length() - 1)))
