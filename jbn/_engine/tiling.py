"""Taking a batch through the engine: first in plain arithmetic, then in wide for the cases that need it.

Traced batches become one loop in the caller's program. Concrete ones are cut into chunks of a fixed size, so that
one compiled function serves every batch size, and the chunks are shared among threads. Under a mesh, each device
takes its part of a traced batch or of a chunk.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import Host
from jbn._devices import ONE_CORE, AnyMesh, local_part, mesh_for, num_cores, over_rows
from jbn._engine.arithmetic import Number
from jbn._engine.kernel import Inputs, Kernel, Outputs, Task
from jbn._engine.lowering import Lowered, Tables
from jbn._engine.problem import Source
from jbn._engine.sizing import kernel_for

_CHUNK_ENTRIES = {True: 2**18, False: 2**24}
"""By whether the backend is a CPU."""

_TERMS_PER_THREAD = 2**21
"""A thread takes a millisecond to start."""


def run_traced(task: Task, inputs: Inputs, on_cpu: bool) -> tuple[jax.Array, jax.Array]:
    """Stage the whole batch. x64 must be on.

    Cutting it into several loops would not use more cores: XLA runs them one after another.
    """
    cases = len(inputs.codes)
    plain = kernel_for(task, cases, on_cpu)
    plain = replace(plain, tile=min(plain.tile, max(cases, 1)))
    tables = jax.tree.map(jnp.asarray, plain.lowered.tables)

    def sweep(kernel: Kernel, outputs: Outputs) -> Outputs:
        return kernel.sweep(tables, inputs, kernel.workspace(tables, inputs), outputs)[1]

    # The barrier keeps XLA from folding the search for busy tiles, which takes seconds on a large batch.
    outputs = plain.blank(inputs, jax.lax.optimization_barrier(jnp.ones(cases, bool)))
    if cases:
        outputs = sweep(plain, outputs)
        wide = replace(plain, wide=True)
        outputs = jax.lax.cond(outputs.pending.any(), lambda held: sweep(wide, held), lambda held: held, outputs)
    return outputs.value, outputs.gradient.astype(task.gradient_type(inputs).dtype)


def _workers(kernel: Kernel, cases: int, cores: int) -> int:
    """How many cores have a whole tile to do, enough work to repay their start, and a workspace within the budget."""
    task, lowered = kernel.task, kernel.lowered
    each = 32 * lowered.num_slots * kernel.tile * 2 ** len(task.along)
    slices = math.prod(task.problem.sizes[v] for v in task.problem.sliced)
    worthwhile = cases * lowered.num_terms * slices // _TERMS_PER_THREAD
    return max(1, min(cores, cases // kernel.tile, task.problem.budget // each, worthwhile))


def run_on_mesh(task: Task, inputs: Inputs, on_cpu: bool, mesh: AnyMesh) -> tuple[jax.Array, jax.Array]:
    """Stage the batch with a part for each device. Only a gradient in the tables passes between them."""
    summed, by_case = task.wrt is Source.TABLES, task.by_case()

    def one_part(rows: Inputs, shared: Inputs, real: jax.Array) -> Any:
        part = jax.tree.map(lambda c, row, whole: row if c else whole, by_case, rows, shared)
        value, gradient = run_traced(task, part._replace(scale=jnp.where(real, part.scale, 0)), on_cpu)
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
    on_cpu = jax.default_backend() == "cpu"
    mesh = local_part(mesh_for()) if cases > 1 else None
    cores, devices = num_cores() if on_cpu and mesh is None else 1, 1 if mesh is None else mesh.size
    kernel = kernel_for(task, cases, on_cpu)
    tiles = -(-cases // kernel.tile)
    workers = _workers(kernel, tiles * kernel.tile, cores)
    widths = [array.shape[1] for array in (inputs.codes, inputs.weights)] + [task.problem.num_target_entries]
    capacity = max(1, min(_CHUNK_ENTRIES[on_cpu] // (sum(widths) * kernel.tile), 256)) * kernel.tile
    if mesh is not None:  # here padding is computed, so a small batch gets a smaller chunk
        capacity = devices * min(capacity, 1 << (-(-cases // devices) - 1).bit_length())
    length = min(capacity, -(-tiles // workers) * kernel.tile)
    chunks = [slice(start, min(start + length, cases)) for start in range(0, cases, length)]

    def work(mine: list[slice]) -> Any:
        total = 0.0
        with jax.core.eval_context(), jax.enable_x64(True):
            worker = _Worker(kernel, inputs, capacity, mesh)
            for rows in mine:
                outputs = worker.run(rows)
                value[rows] = np.asarray(outputs.value)[: rows.stop - rows.start]
                if summed:
                    total += np.asarray(outputs.gradient)
                else:
                    gradient[rows] = np.asarray(outputs.gradient)[: rows.stop - rows.start]
        return total

    if workers == 1 and jax.sharding.get_abstract_mesh().empty:  # only another thread is free of the caller's mesh
        totals = [work(chunks)]
    else:
        with ThreadPoolExecutor(workers) as pool:
            totals = list(pool.map(work, [chunks[i::workers] for i in range(workers)]))
    if summed:
        gradient[:] = sum(totals)
    return value, gradient


class _Worker:
    """Runs chunks one after another, in workspaces of its own."""

    def __init__(self, kernel: Kernel, inputs: Inputs, capacity: int, mesh: AnyMesh | None) -> None:
        self._kernel = kernel
        self._mesh = mesh
        self._capacity = capacity
        self._by_case = kernel.task.by_case()
        # A new view, since JAX 0.10 would reuse the float32 form of an array that a trace without x64 has seen.
        self._inputs = jax.tree.map(lambda x, c: x if c else jax.device_put(x.view()), inputs, self._by_case)
        self._tables = _device_tables(kernel.lowered)
        self._workspaces: dict[Kernel, Number] = {}

    def run(self, rows: slice) -> Outputs:
        def cut(array: Any, by_case: bool) -> Any:
            if not by_case:
                return array
            padded = np.zeros((self._capacity, *array.shape[1:]), array.dtype)
            padded[: rows.stop - rows.start] = array[rows]
            return padded

        inputs = jax.tree.map(cut, self._inputs, self._by_case)
        if self._mesh is not None:
            value, gradient = _compiled_on_mesh(self._kernel.task, inputs, self._kernel.on_cpu, self._mesh)
            return Outputs(value, gradient, None)
        outputs = self._sweep(self._kernel, inputs, np.arange(self._capacity) < rows.stop - rows.start)
        if np.asarray(outputs.pending).any():
            outputs = self._sweep(replace(self._kernel, wide=True), inputs, outputs)
        return outputs

    def _sweep(self, kernel: Kernel, inputs: Inputs, outputs: Outputs | Host) -> Outputs:
        if kernel not in self._workspaces:
            self._workspaces[kernel] = _compiled(kernel)[0](self._tables, inputs)
        self._workspaces[kernel], done = _compiled(kernel)[1](self._tables, inputs, self._workspaces[kernel], outputs)
        return Outputs(*done)


@lru_cache(maxsize=32)
def _device_tables(lowered: Lowered) -> Tables:
    placed: Tables = jax.device_put(lowered.tables)
    return placed


@lru_cache(maxsize=64)
def _compiled(kernel: Kernel) -> tuple[Any, Any]:
    def sweep(tables: Tables, inputs: Inputs, workspace: Number, outputs: Outputs | jax.Array) -> Any:
        start = outputs if isinstance(outputs, Outputs) else kernel.blank(inputs, outputs)
        return kernel.sweep(tables, inputs, workspace, start)

    jit = partial(jax.jit, compiler_options=ONE_CORE if kernel.on_cpu else None)
    return jit(kernel.workspace), jit(sweep, donate_argnames="workspace")


_compiled_on_mesh = jax.jit(run_on_mesh, static_argnums=(0, 2, 3))


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> Host:
    """Zeros on a 64-byte boundary, which JAX takes over on a CPU without a copy."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    skip = -raw.ctypes.data % 64
    aligned: Host = raw[skip : skip + size].view(dtype).reshape(shape)
    return aligned
