"""Taking a batch through the engine: first in plain arithmetic, then in wide for the cases that need it.

Traced batches become one loop in the caller's program. Concrete ones are cut into chunks of a fixed size, so that
one compiled function serves every batch size, and the chunks are shared among threads. Under a mesh, each device
takes its part of a traced batch or of a chunk.
"""

import math
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import Host
from jbn._engine.executors.arithmetic import Number
from jbn._engine.executors.sizing import sweep_for
from jbn._engine.executors.sweep import Outputs, Sweep
from jbn._engine.lowering.lower import Lowered, Tables
from jbn._engine.problem import Source
from jbn._engine.task import Inputs, Task
from jbn._runtime import (
    ONE_CORE,
    AnyMesh,
    aligned_zeros,
    backend_is_cpu,
    barrier,
    cached,
    cached_jit,
    local_part,
    map_chunks,
    mesh_for,
    num_threads,
    over_rows,
)

Staged: TypeAlias = Callable[[Task, Inputs], tuple[jax.Array, jax.Array]]

_CHUNK_ENTRIES = {True: 2**18, False: 2**24}
"""By whether the backend is a CPU."""

_TERMS_PER_THREAD = 2**21
"""A thread takes a millisecond to start."""
_TERMS_PER_CHUNK = 2**27
"""About a tenth of a second on a CPU, so that Ctrl-C need not wait."""


def run_traced(task: Task, inputs: Inputs, on_cpu: bool) -> tuple[jax.Array, jax.Array]:
    """Stage the whole batch. x64 must be on.

    Cutting it into several loops would not use more cores: XLA runs them one after another.
    """
    if inputs.is_grouped:
        return _group_by_group(task, inputs, on_cpu)
    task, inputs = task.normalized(inputs)
    cases = len(inputs.codes)
    plain = sweep_for(task, cases, on_cpu)
    plain = replace(plain, tile=min(plain.tile, max(cases, 1)))
    tables = jax.tree.map(jnp.asarray, plain.lowered.tables)

    def run(sweep: Sweep, outputs: Outputs) -> Outputs:
        return sweep.run(tables, inputs, sweep.workspace(tables, inputs), outputs)[1]

    # The barrier keeps XLA from folding the search for busy tiles, which takes seconds on a large batch.
    outputs = plain.blank(inputs, barrier(jnp.ones(cases, bool)))
    if cases:
        outputs = run(plain, outputs)
        wide = replace(plain, wide=True)
        outputs = jax.lax.cond(outputs.pending.any(), lambda held: run(wide, held), lambda held: held, outputs)
    return outputs.value, outputs.gradient.astype(task.gradient_type(inputs).dtype)


def _group_by_group(task: Task, inputs: Inputs, on_cpu: bool) -> tuple[jax.Array, jax.Array]:
    groups, shape = len(inputs.tables), task.gradient_type(inputs).shape

    def split(x: jax.Array, by_case: bool) -> jax.Array:
        return x.reshape(groups, len(x) // groups, *x.shape[1:]) if by_case else x

    value, gradient = jax.lax.map(partial(run_traced, task, on_cpu=on_cpu), jax.tree.map(split, inputs, task.by_case()))
    return value.ravel(), gradient.reshape(shape)


def _terms_per_case(sweep: Sweep) -> int:
    problem = sweep.task.problem
    return sweep.lowered.num_terms * math.prod(problem.sizes[v] for v in problem.sliced)


def _threads(sweep: Sweep, cases: int) -> int:
    """How many cores have a whole tile to do, enough work to repay their start, and a workspace within the budget."""
    workspace = 32 * sweep.lowered.num_slots * sweep.tile * 2 ** len(sweep.task.along)
    worthwhile = cases * _terms_per_case(sweep) // _TERMS_PER_THREAD
    return max(1, min(num_threads(sweep.task.problem.budget, workspace), cases // sweep.tile, worthwhile))


def run_on_mesh(task: Task, inputs: Inputs, run: Staged, mesh: AnyMesh) -> tuple[jax.Array, jax.Array]:
    """Stage the batch with a part for each device. Only a gradient in the tables passes between them."""
    summed, by_case = task.wrt is Source.TABLES, task.by_case()

    def one_part(rows: Inputs, shared: Inputs, real: jax.Array) -> Any:
        part = jax.tree.map(lambda c, row, whole: row if c else whole, by_case, rows, shared)
        value, gradient = run(task, part._replace(scale=jnp.where(real, part.scale, 0)))
        return ((value,), (gradient,)) if summed else ((value, gradient), ())

    rows = jax.tree.map(lambda c, x: x if c else None, by_case, inputs)
    shared = jax.tree.map(lambda c, x: None if c else x, by_case, inputs)
    by_row, total = over_rows(mesh, one_part, rows, shared)
    return by_row[0], total[0] if summed else by_row[1]


def run_concrete(task: Task, inputs: Inputs) -> tuple[Host, Host]:
    """Compute a batch of NumPy inputs now."""
    cases, gradient_type = len(inputs.codes), task.gradient_type(inputs)
    summed = task.wrt is Source.TABLES
    value = aligned_zeros((cases,), task.dtype)
    gradient = aligned_zeros(gradient_type.shape, gradient_type.dtype)
    if not cases:
        return value, gradient
    on_cpu = backend_is_cpu()
    mesh = local_part(mesh_for()) if cases > 1 else None
    sweep = sweep_for(task, cases, on_cpu)
    tiles = -(-cases // sweep.tile)
    threads = _threads(sweep, tiles * sweep.tile) if mesh is None else 1
    widths = [array.shape[1] for array in (inputs.codes, inputs.weights)] + [task.problem.num_target_entries]
    capacity = max(1, min(_CHUNK_ENTRIES[on_cpu] // (sum(widths) * sweep.tile), 256)) * sweep.tile
    if mesh is not None:  # here padding is computed, so a small batch gets a smaller chunk
        capacity = mesh.size * min(capacity, 1 << (-(-cases // mesh.size) - 1).bit_length())
    length = min(capacity, -(-tiles // threads) * sweep.tile)
    if on_cpu and mesh is None:
        length = min(length, max(1, _TERMS_PER_CHUNK // max(1, _terms_per_case(sweep) * sweep.tile)) * sweep.tile)
    local = threading.local()

    def one_chunk(start: int) -> Any:
        rows = slice(start, min(start + length, cases))
        with jax.enable_x64(True):
            if not hasattr(local, "worker"):
                local.worker = _Worker(sweep, inputs, capacity, mesh)
            outputs = local.worker.run(rows)
        value[rows] = np.asarray(outputs.value)[: rows.stop - start]
        if summed:
            return np.asarray(outputs.gradient)
        gradient[rows] = np.asarray(outputs.gradient)[: rows.stop - start]
        return 0.0

    total = map_chunks(one_chunk, range(0, cases, length), threads, fold=sum)
    if summed:
        gradient[:] = total
    return value, gradient


class _Worker:
    """Runs chunks one after another, in workspaces of its own."""

    def __init__(self, sweep: Sweep, inputs: Inputs, capacity: int, mesh: AnyMesh | None) -> None:
        self._sweep = sweep
        self._mesh = mesh
        self._capacity = capacity
        self._by_case = sweep.task.by_case()
        # A new view, since JAX 0.10 would reuse the float32 form of an array that a trace without x64 has seen.
        self._inputs = jax.tree.map(lambda x, c: x if c else jax.device_put(x.view()), inputs, self._by_case)
        self._tables = _device_tables(sweep.lowered)
        self._workspaces: dict[Sweep, Number] = {}

    def run(self, rows: slice) -> Outputs:
        def cut(array: Any, by_case: bool) -> Any:
            if not by_case:
                return array
            padded = np.zeros((self._capacity, *array.shape[1:]), array.dtype)
            padded[: rows.stop - rows.start] = array[rows]
            return padded

        inputs = jax.tree.map(cut, self._inputs, self._by_case)
        if self._mesh is not None:
            value, gradient = _compiled_on_mesh(self._sweep.task, inputs, self._sweep.on_cpu, self._mesh)
            return Outputs(value, gradient, None)
        outputs = self._run(self._sweep, inputs, np.arange(self._capacity) < rows.stop - rows.start)
        if np.asarray(outputs.pending).any():
            outputs = self._run(replace(self._sweep, wide=True), inputs, outputs)
        return outputs

    def _run(self, sweep: Sweep, inputs: Inputs, outputs: Outputs | Host) -> Outputs:
        blank_workspace, run = _COMPILED[sweep.on_cpu]
        if sweep not in self._workspaces:
            self._workspaces[sweep] = blank_workspace(sweep, self._tables, inputs)
        self._workspaces[sweep], done = run(sweep, self._tables, inputs, self._workspaces[sweep], outputs)
        return Outputs(*done)


@cached
def _device_tables(lowered: Lowered) -> Tables:
    placed: Tables = jax.device_put(lowered.tables)
    return placed


def _run(sweep: Sweep, tables: Tables, inputs: Inputs, workspace: Number, outputs: Outputs | jax.Array) -> Any:
    start = outputs if isinstance(outputs, Outputs) else sweep.blank(inputs, outputs)
    return sweep.run(tables, inputs, workspace, start)


_COMPILED = {
    on_cpu: (
        cached_jit(Sweep.workspace, 0, compiler_options=options),
        cached_jit(_run, 0, donate_argnums=3, compiler_options=options),
    )
    for on_cpu, options in ((True, ONE_CORE), (False, None))
}


@partial(cached_jit, static_argnums=(0, 2, 3))
def _compiled_on_mesh(task: Task, inputs: Inputs, on_cpu: bool, mesh: AnyMesh) -> tuple[jax.Array, jax.Array]:
    return run_on_mesh(task, inputs, partial(run_traced, on_cpu=on_cpu), mesh)
