"""Sharing independent pieces of a run (tiles, groups of chains, or cases) among cores or devices.

A piece takes its randomness from its index, so the draws are the same wherever and in whatever order it runs.
"""

import math
import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, TypeAlias, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._arrays import AnyArray, has_tracers, is_symbolic, is_traced, is_tracing, namespace
from jbn._progress import progress
from jbn._runtime import (
    ONE_CORE,
    AnyMesh,
    aligned_zeros,
    backend_is_cpu,
    bucket,
    cached_jit,
    map_chunks,
    mesh_for,
    num_threads,
    over_rows,
    to_device_quickly,
)
from jbn._sampling.kernel import Tree

CHUNK_WORK = 2**22
"""How many draws from tables a thread makes at a time. They take about ten milliseconds."""
LONGEST_WORK = 2**26
"""The most that one compiled call should do, so that Ctrl-C stops a run within a second."""
WIDE_WORK = 2**27
"""How many draws from tables an accelerator makes side by side. Its workspace is a few bytes for each."""
TILE_SIZE = 1088
"""How many samples a CPU draws at once. Rows whose length is a power of two would compete for the same lines of the
cache when a tile is transposed."""

Show: TypeAlias = Callable[[int, int], None]
"""Shows the progress of a run: how much is done, out of how much."""


class Job:
    """A function with its first, static arguments. Unlike two `partial`s, two equal jobs share their compiled code."""

    def __init__(self, function: Callable[..., Any], *statics: object) -> None:
        self._parts = function, statics

    def __call__(self, *arguments: Any) -> Any:
        return self._parts[0](*self._parts[1], *arguments)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Job) and self._parts == other._parts

    def __hash__(self) -> int:
        return hash(self._parts)


class Workers(NamedTuple):
    """The devices of a mesh, or threads, or just the one program that is being traced or run."""

    number: int = 1
    mesh: AnyMesh | None = None
    are_threads: bool = False

    def padded(self, size: int) -> int:
        """The size to compile for. Only the results of threads are NumPy arrays, which can be cut at no cost."""
        return bucket(size, slack=64) if self.are_threads else size


def workers_for(arrays: object, work: float = math.inf) -> Workers:
    """Who can share so much work on a pytree of arrays."""
    leaves = jax.tree.leaves(arrays)
    if is_tracing():  # the work belongs in the caller's program, even if the arrays are concrete
        leaves.append(jax.device_put(np.int32(0)))
    if (mesh := mesh_for(*leaves)) is not None:
        return Workers(mesh.size, mesh)
    if is_traced(*leaves) or not backend_is_cpu():
        return Workers()
    # Even one thread pays: a chunk stays in the cache, and NumPy gets a large result's memory faster than XLA does.
    return Workers(int(min(num_threads(), 2 * work / CHUNK_WORK)) if work >= CHUNK_WORK else 1, are_threads=True)


def wide_tile_size(num_variables: int, samples: int) -> int:
    """How many of so many samples an accelerator draws at once. The tiles are even, so that the last wastes little."""
    tiles = -(-samples // min(max(WIDE_WORK >> num_variables.bit_length(), 1), 2**20))
    return bucket(-(-samples // tiles))


def side_by_side(work: int) -> int:
    """How many cases an accelerator runs at once, if each holds the arrays of so much work."""
    return max(WIDE_WORK // max(work, 1), 1)


def spread(
    job: Job,
    shared: object,
    pieces: object,
    work: int,
    shape: tuple[int, ...],
    *,
    axes: int = 1,
    together: int = 1,
    show: Show | None = None,
    label: str = "Sampling",
) -> Any:
    """Call `job(shared, piece)`, which takes `work`, along the first axis of the pytree `pieces`.

    The results are stacked, and their first `axes` axes are laid end to end and cut to `shape`. A device runs up to
    `together` pieces at once.
    """
    count = jax.tree.leaves(pieces)[0].shape[0]
    workers = workers_for((shared, pieces), count * work)
    if not (workers.are_threads and count):
        mesh = workers.mesh if not is_symbolic(count) and count > 1 else None
        return _on_devices(job, mesh, shape, axes, together, shared, pieces)
    return _arranged(_in_threads(job, shared, pieces, work, workers.number, show, label), shape, axes)


def over_tiles(job: Job, shared: object, count: int, size: int, work: int) -> Any:
    """The first `count` rows that `job(shared, index)` gives, `size` at a time. `work` is that of a row."""
    return spread(job, shared, np.arange(-(-count // size), dtype=np.int32), size * work, (count,), axes=2)


def over_cases(
    job: Job,
    shared: object,
    cases: object,
    shape: tuple[int, ...],
    work: int,
    *,
    key: jax.Array | None = None,
    together: int = 1,
    show: Show | None = None,
) -> Any:
    """Call `job(shared, case)` along the batch axes. With a `key`, each case first gets a key of its own.

    One case is called as it is, so that it can spread its own pieces. So is each concrete case that takes long.
    """
    if not shape:
        return awaited(job(shared, cases) if key is None else job(key, shared, cases))
    count, are_threads = math.prod(shape), workers_for((key, shared, cases)).are_threads
    cases = jax.tree.map(lambda x: (np.asarray(x) if are_threads else x).reshape(count, *x.shape[len(shape) :]), cases)
    if key is not None:
        indices = (jnp if is_symbolic(count) else np).arange(count, dtype=np.int32)
        job, shared, cases = Job(_with_own_key, job), (key, shared), (indices, cases)
    if are_threads and count and work > LONGEST_WORK:
        results = []
        with progress("Cases", count) as advance:
            for i in range(count):
                results.append(awaited(job(shared, jax.tree.map(operator.itemgetter(i), cases))))
                advance(1)
        return stacked(results, shape)
    return spread(job, shared, cases, work, shape, together=together, show=show, label="Cases")


def for_each_case(function: Callable[..., Tree], shape: tuple[int, ...], *by_case: object, together: int = 1) -> Tree:
    """Under a trace, map along the batch axes, only `together` cases at a time so that the workspace is bounded."""
    if not shape:
        return function(*by_case)
    flat = jax.tree.map(lambda x: x.reshape(math.prod(shape), *x.shape[len(shape) :]), by_case)
    results: Tree = _arranged(_mapped(lambda case: function(*case), flat, together), shape, 1)
    return results


def stacked(results: list[Tree], shape: tuple[int, ...]) -> Tree:
    """Join the results of the cases of a batch."""
    joined: Tree = jax.tree.map(lambda *x: namespace(*x).stack(x).reshape(shape + np.shape(x[0])), *results)
    return joined


def while_loop(condition: Callable[[Tree], AnyArray], body: Callable[[Tree], Tree], state: Tree, traced: bool) -> Tree:
    """`lax.while_loop` if `traced`, and else a Python loop, which can be interrupted and can count in 64 bits."""
    if traced:
        return lax.while_loop(condition, lambda state: varying(body(state)), varying(state))
    while condition(state):
        state = body(state)
    return state


def repeat(steps: int, body: Callable[[jax.Array, Tree], Tree], state: Tree) -> Tree:
    """A traced loop of `body(index, state)`, whose length XLA knows."""
    end: Tree = lax.fori_loop(0, steps, lambda index, state: varying(body(index, state)), varying(state))
    return end


def awaited(results: Tree) -> Tree:
    """Wait for concrete results in a way that Ctrl-C interrupts, as it does not their conversion to NumPy."""
    for leaf in jax.tree.leaves(results):
        if isinstance(leaf, jax.Array) and not is_traced(leaf):
            leaf.block_until_ready()
    return results


def widened(tree: Tree) -> Tree:
    """Concrete sums as NumPy arrays of 64 bits, so that a long run does not drift. Traced ones stay as they are."""
    if has_tracers(tree):
        return tree
    wide: Tree = jax.tree.map(lambda x: np.asarray(x, float if np.asarray(x).dtype.kind == "f" else np.int64), tree)
    return wide


def placed(results: Tree, dtype: np.dtype[np.floating]) -> Tree:
    """As JAX arrays, with floats in `dtype`."""

    def place(x: AnyArray) -> jax.Array:
        return to_device_quickly(x.astype(dtype) if x.dtype.kind == "f" and x.dtype != dtype else x)

    return cast(Tree, jax.tree.map(place, results))


def varying(start: Tree) -> Tree:
    """Mark the start of a loop as differing between the devices of a caller's `shard_map`, as its end will."""

    def mark(x: AnyArray) -> AnyArray:
        marked = jax.typeof(x).manual_axis_type.varying
        return lax.pcast(x, tuple(axis for axis in axes if axis not in marked), to="varying")

    axes = jax.sharding.get_abstract_mesh().manual_axes
    return jax.tree.map(mark, start) if axes else start


def _with_own_key(job: Job, shared: tuple[jax.Array, object], piece: tuple[jax.Array, object]) -> Any:
    return job(jax.random.fold_in(shared[0], piece[0]), shared[1], piece[1])


def _arranged(results: Any, shape: tuple[int, ...], axes: int) -> Any:
    def arrange(x: AnyArray) -> AnyArray:
        rest = x.shape[axes:]
        return x.reshape(math.prod(x.shape[:axes]), *rest)[: math.prod(shape)].reshape(*shape, *rest)

    return jax.tree.map(arrange, results)


def _mapped(function: Callable[[Any], Any], pieces: Any, together: int) -> Any:
    """`lax.map`, in even blocks of at most `together` pieces. Its own `batch_size` would compile a remainder too."""
    count = jax.tree.leaves(pieces)[0].shape[0]
    if together == 1 or count in (0, 1):
        return lax.map(function, pieces)
    blocks = (count + together - 1) // together
    if blocks == 1:
        return jax.vmap(function)(pieces)
    size = jax.core.min_dim(count, together) if is_symbolic(count) else -(-count // blocks)
    places = jnp.minimum(jnp.arange(blocks)[:, None] * size + jnp.arange(size), count - 1)
    results = lax.map(jax.vmap(function), jax.tree.map(lambda x: jnp.asarray(x)[places], pieces))
    return jax.tree.map(lambda x: x[jnp.divmod(jnp.arange(count), size)], results)


@partial(cached_jit, static_argnums=(0, 1, 2, 3, 4))
def _on_devices(
    job: Job, mesh: AnyMesh | None, shape: tuple[int, ...], axes: int, together: int, shared: Any, pieces: Any
) -> Any:
    """Only `together` pieces at a time on each device, so that the workspace is bounded."""

    def in_turn(pieces: Any, shared: Any, *_: jax.Array) -> tuple[Any, Any]:
        return _mapped(partial(job, shared), pieces, together), ()

    results = (in_turn(pieces, shared) if mesh is None else over_rows(mesh, in_turn, pieces, shared))[0]
    return _arranged(results, shape, axes)


_one_piece = cached_jit(Job.__call__, static_argnums=0)


@partial(cached_jit, static_argnums=0, compiler_options=ONE_CORE)
def _one_chunk(job: Job, shared: Any, pieces: Any, count: jax.Array) -> Any:
    """Run the first `count` pieces. The others are padding, which takes no time."""

    def arguments(index: AnyArray) -> tuple[Job, Any, Any]:
        return job, shared, jax.tree.map(operator.itemgetter(index), pieces)

    def add(index: jax.Array, results: Any) -> Any:
        store = partial(lax.dynamic_update_index_in_dim, index=index, axis=0)
        return jax.tree.map(store, results, _one_piece(*arguments(index)))

    length, shapes = len(jax.tree.leaves(pieces)[0]), _one_piece.eval_shape(*arguments(0))
    return lax.fori_loop(0, count, add, jax.tree.map(lambda x: jnp.zeros((length, *x.shape), x.dtype), shapes))


def _in_threads(
    job: Job, shared: object, pieces: object, work: int, threads: int, show: Show | None, label: str
) -> Any:
    """The stacked results as NumPy arrays, which may end with padding."""
    count, most = len(jax.tree.leaves(pieces)[0]), max(1, CHUNK_WORK // max(work, 1))
    step = -(-count // (threads * -(-count // (threads * most))))
    places = np.arange(bucket(step, slack=most))

    def arguments(start: int) -> tuple[object, object, np.int32]:
        chunk = jax.tree.map(lambda x: np.asarray(x).take(start + places, 0, mode="clip"), pieces)
        return shared, chunk, np.int32(min(step, count - start))

    if step == count:
        return jax.tree.map(np.asarray, awaited(_one_chunk(job, *arguments(0))))
    # The caller's settings hold only in the caller's thread. So that is the one that compiles.
    compiled = _one_chunk.lower(job, *arguments(0)).compile()
    results = jax.tree.map(lambda x: aligned_zeros((count, *x.shape[1:]), x.dtype), compiled.out_info)

    def run(start: int) -> None:
        for whole, part in zip(jax.tree.leaves(results), jax.tree.leaves(compiled(*arguments(start))), strict=True):
            whole[start : start + step] = np.asarray(part)[: min(step, count - start)]

    def wait(chunks: Iterator[None]) -> None:
        for number, _ in enumerate(chunks):
            if show:
                show(number * step, count)
            advance(step)

    with progress(label, count) as advance:
        map_chunks(run, range(0, count, step), threads, fold=wait)
    return results
