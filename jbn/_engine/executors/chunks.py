"""A batch of NumPy arrays in the JAX executor.

It is cut into chunks of a fixed size, so that one compiled function serves every batch. On a CPU the chunks are shared
among threads, and under a mesh each device takes its part of a chunk.
"""

import math
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from jbn._arrays import Host
from jbn._engine.executors.sizing import Platform, Sizing
from jbn._engine.executors.sweep import Sweep
from jbn._engine.executors.tiling import Outputs, in_tiles, run_on_mesh, run_traced
from jbn._engine.lowering.schedule import Indices, Schedule
from jbn._engine.problem import Source
from jbn._engine.task import Inputs, Task
from jbn._runtime import (
    ONE_CORE,
    WIDE_VECTORS,
    AnyMesh,
    aligned_zeros,
    cached,
    cached_jit,
    local_part,
    map_chunks,
    mesh_for,
    num_threads,
)

_CHUNK_ENTRIES, _MAX_TILES = 2**18, 256
"""What the inputs and results of a chunk may hold on a CPU."""
_TERMS_PER_THREAD = 2**21
"""A thread takes a millisecond to start."""
_TERMS_PER_CHUNK = 2**27
"""About a tenth of a second on a CPU, so that Ctrl-C need not wait."""
_MIN_ACCELERATOR_TILE = 2**10


def run_concrete(task: Task, inputs: Inputs, advance: Callable[[float], None] = lambda _: None) -> tuple[Host, Host]:
    """Compute a batch now, and tell `advance` of the cases that are done."""
    cases, gradient_type, platform = inputs.num_cases, task.gradient_type(inputs), Platform.default()
    value = aligned_zeros((cases,), task.dtype)
    is_summed = task.wrt is Source.TABLES
    gradient = aligned_zeros(gradient_type.shape, np.float64 if is_summed else gradient_type.dtype)
    if cases:
        sizing, mesh = Sizing(task, inputs, platform), local_part(mesh_for()) if cases > 1 else None
        outputs = Outputs(value, gradient, np.ones(cases, bool))
        _run_pending(sizing.first(), platform, mesh, inputs, outputs, advance)
        if outputs.pending.any():
            _run_pending(sizing.fallback(), platform, None, inputs, outputs, advance)
    return value, gradient.astype(gradient_type.dtype, copy=False)


def _run_pending(
    sweep: Sweep,
    platform: Platform,
    mesh: AnyMesh | None,
    inputs: Inputs,
    outputs: Outputs,
    advance: Callable[[float], None],
) -> None:
    """Compute the pending cases into `outputs`."""
    task, pending, local = sweep.task, np.flatnonzero(outputs.pending), threading.local()
    sweep, capacity, length, threads = _chunking(sweep, platform, mesh, inputs, len(pending))
    new_workspace, run = _COMPILED[platform.is_cpu]
    with jax.enable_x64(True):
        # A new view, since JAX 0.10 would reuse the float32 form of an array that a trace without x64 has seen.
        inputs = jax.tree.map(lambda x, by_case: x if by_case else jax.device_put(x.view()), inputs, task.by_case())

    def one_chunk(start: int) -> Any:
        rows = pending[start : start + length]

        def cut(array: Host, by_case: bool) -> Host:
            if not by_case:
                return array
            padded = np.zeros((capacity, *array.shape[1:]), array.dtype)
            padded[: len(rows)] = array[rows]
            return padded

        chunk = jax.tree.map(cut, inputs, task.by_case())
        with jax.enable_x64(True):
            if mesh is not None:
                done = Outputs(*_compiled_on_mesh(task, chunk, platform, mesh), np.zeros(capacity, bool))
            else:
                workspace = local.workspace if hasattr(local, "workspace") else new_workspace(sweep)
                local.workspace, done = run(sweep, _on_device(sweep.schedule), chunk, workspace, len(rows))
        for whole, part in zip(outputs, done, strict=True):
            if whole is not outputs.gradient or task.wrt is not Source.TABLES:
                whole[rows] = np.asarray(part)[: len(rows)]
        advance(len(rows) - int(outputs.pending[rows].sum()))
        return np.asarray(done.gradient, np.float64) if task.wrt is Source.TABLES else 0

    total = map_chunks(one_chunk, range(0, len(pending), length), threads, fold=sum)
    if task.wrt is Source.TABLES:
        outputs.gradient[:] += total


def _chunking(
    sweep: Sweep, platform: Platform, mesh: AnyMesh | None, inputs: Inputs, cases: int
) -> tuple[Sweep, int, int, int]:
    """The sweep to run, the rows of a chunk, how many of those are cases, and the number of threads."""
    problem, devices = sweep.task.problem, 1 if mesh is None else mesh.size
    enough = 1 << (-(-cases // devices) - 1).bit_length()
    if not platform.is_cpu:
        sweep = sweep.with_tile(min(sweep.tile, max(enough, _MIN_ACCELERATOR_TILE)))
        return sweep, devices * sweep.tile, devices * sweep.tile, 1
    width = inputs.codes.shape[1] + inputs.weights.shape[1] + problem.num_target_entries
    capacity = max(1, min(_CHUNK_ENTRIES // (width * sweep.tile), _MAX_TILES)) * sweep.tile
    if mesh is not None:  # here padding is computed, so a small batch gets a smaller chunk
        return sweep, devices * min(capacity, enough), devices * min(capacity, enough), 1
    tiles = -(-cases // sweep.tile)
    terms = max(1, sweep.schedule.num_terms) * math.prod(problem.sizes[v] for v in problem.sliced) * sweep.tile
    fitting = num_threads(problem.budget, sweep.bytes_per_case(inputs) * sweep.tile)
    threads = max(1, min(fitting, tiles, tiles * terms // _TERMS_PER_THREAD))
    length = min(-(-tiles // threads), max(1, _TERMS_PER_CHUNK // terms)) * sweep.tile
    return sweep, capacity, min(capacity, length), threads


@cached
def _on_device(schedule: Schedule) -> Indices:
    """They are arguments of the compiled code, which would take longer to compile with them as constants."""
    placed: Indices = jax.device_put(schedule.indices)
    return placed


_COMPILED = {
    is_cpu: (
        cached_jit(Sweep.workspace, 0, compiler_options=options),
        cached_jit(in_tiles, 0, donate_argnums=3, compiler_options=options),
    )
    for is_cpu, options in ((True, ONE_CORE | WIDE_VECTORS), (False, None))
}


@partial(cached_jit, static_argnums=(0, 2, 3))
def _compiled_on_mesh(task: Task, inputs: Inputs, platform: Platform, mesh: AnyMesh) -> tuple[jax.Array, jax.Array]:
    return run_on_mesh(task, inputs, partial(run_traced, platform=platform), mesh)
