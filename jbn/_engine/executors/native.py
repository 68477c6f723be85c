"""The CPU kernel as an executor: called directly on concrete arrays, and through `jax.ffi` under a trace.

Its source is in `kernel/`. An install that had no compiler lacks it, and the JAX executor then does its work.
"""

import os
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import jax
import numpy as np

from jbn._arrays import AnyArray, Host
from jbn._engine.lowering.bytecode import bytecode, source_number
from jbn._engine.problem import Problem, Source
from jbn._engine.task import Inputs, Task
from jbn._errors import warn
from jbn._progress import Pace
from jbn._runtime import aligned_zeros, backend_is_cpu, cached, mesh_for, num_threads, on_clearing

_TARGET = "jbn_contract"
_CODE_TYPES = frozenset(map(np.dtype, (np.int8, np.int16, np.int32)))
_NO_DIRECTION, _NO_WEIGHTS, _ONE = np.zeros(0, np.float32), np.zeros((1, 0)), np.ones(1)

_BLOCK = 64
"""The fewest cases that the kernel may run in float32."""
_WORK_PER_PIECE = 10**10


@cache
def kernel() -> Any:
    """The module that `_kernel.pyi` describes, or None."""
    if os.environ.get("JBN_CPU_KERNEL") == "0":
        return None
    try:
        from jbn._engine.executors import _kernel
    except ImportError as error:
        warn(
            f"jbn's CPU kernel is missing ({error}), so exact inference is slower. Install g++ or clang++ and Python's "
            "headers, and then jbn again, with pip's --no-cache-dir. Set JBN_CPU_KERNEL=0 to do without it quietly."
        )
        return None
    jax.ffi.register_ffi_target(_TARGET, _kernel.xla_handler(), platform="cpu")
    on_clearing(_kernel.forget_programs)
    return _kernel


def has_kernel() -> bool:
    return kernel() is not None


def stays_on_host() -> bool:
    """Whether a concrete batch in the host's memory is computed there.

    Beside an accelerator the kernel still takes it, unless a mesh is set: it answers most batches in less time than the
    accelerator needs to compile.
    """
    return backend_is_cpu() or (has_kernel() and mesh_for() is None)


def covers(task: Task) -> bool:
    """Whether there is a kernel, and it can do this task. It carries at most one direction."""
    return len(task.along) <= 1 and has_kernel()


def program_of(task: Task) -> Host:
    return _program(task.problem, task.wrt, task.rows.runs if task.rows else None)


_program = cached(bytecode)


def run(task: Task, inputs: Inputs, advance: Callable[[float], None] = lambda _: None) -> tuple[Host, Host]:
    """Compute a batch of NumPy inputs now, and tell `advance` of the cases that are done."""
    shape = task.gradient_type(inputs)
    value, gradient = aligned_zeros((len(inputs.codes),), task.dtype), aligned_zeros(shape.shape, shape.dtype)
    tables, weights, scale, direction = map(_floats, (inputs.tables, inputs.weights, inputs.scale, _direction(inputs)))
    arrays, program = (weights, _codes(inputs.codes), scale, direction, value, gradient), program_of(task)
    is_cut = not (task.wrt is Source.TABLES or task.along or inputs.is_grouped)
    for rows in _pieces(task.problem, len(value)) if is_cut else [slice(None)]:
        kernel().contract(program, tables, *(x[rows] for x in arrays), _along(task), num_threads(compiled=False))
        advance(len(value[rows]))
    return value, gradient


def _pieces(problem: Problem, cases: int) -> Iterator[slice]:
    """A long batch is cut, so that its progress shows. No piece is small enough to change the kernel's arithmetic."""
    start, least = 0, max(2 * num_threads(compiled=False), _WORK_PER_PIECE // (_BLOCK * problem.work_per_case + 1))
    pace = Pace(cases, first=least)
    while start + 2 * (length := _BLOCK * max(pace.next(), least)) <= cases:
        yield slice(start, start := start + length)
    yield slice(start, None)


class DirectCall:
    """`run` with less ado, for calls of microseconds: no direction or scale, and weights and tables in float64."""

    def __init__(self, problem: Problem, wrt: Source | None) -> None:
        self._program, self._contract = bytecode(problem, wrt), kernel().contract
        self._width = len(problem.maximized) or (problem.num_target_entries if wrt else 0)
        if wrt is Source.WEIGHTS:
            self._width = int(problem.lengths(wrt).sum())
        self._maximizes = bool(problem.maximized)

    def run(self, tables: Host, weights: Host | None, codes: Host, dtype: np.dtype[Any]) -> tuple[Host, Host]:
        cases = len(codes)
        value, gradient = np.empty(cases, dtype), np.empty((cases, self._width), np.int32 if self._maximizes else dtype)
        blank, scale, threads = (
            (_NO_WEIGHTS, _ONE, 1)
            if cases == 1
            else (np.empty((cases, 0)), np.ones(cases), num_threads(compiled=False))
        )
        weights = blank if weights is None else weights
        self._contract(self._program, tables, weights, _codes(codes), scale, _NO_DIRECTION, value, gradient, 0, threads)
        return value, gradient


def run_traced(task: Task, inputs: Inputs) -> tuple[jax.Array, jax.Array]:
    """Stage the batch as one custom call. The program is a constant in it, so a compiled function can be saved."""
    results = jax.ShapeDtypeStruct(inputs.scale.shape, task.dtype), task.gradient_type(inputs)
    arrays = inputs.tables, inputs.weights, _codes(inputs.codes), inputs.scale, _direction(inputs)
    value, gradient = jax.ffi.ffi_call(_TARGET, results)(program_of(task), *arrays, along=np.int32(_along(task)))
    return value, gradient


def _along(task: Task) -> int:
    return source_number(task.along[0] if task.along else None)


def _codes(codes: AnyArray) -> AnyArray:
    return codes if codes.dtype in _CODE_TYPES else codes.astype(np.int32)


def _direction(inputs: Inputs) -> Any:
    return inputs.directions[0] if inputs.directions else _NO_DIRECTION


def _floats(array: Host) -> Host:
    return np.require(array, np.float32 if array.dtype == np.float32 else np.float64, ["C", "A"])
