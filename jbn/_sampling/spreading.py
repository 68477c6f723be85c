"""Sharing independent pieces of a run among cores or devices.

A piece takes its randomness from its index, so the draws are the same wherever and in whatever order it runs.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax

from jbn._arrays import AnyArray, is_traced
from jbn._runtime import (
    ONE_CORE,
    aligned_zeros,
    backend_is_cpu,
    cached_jit,
    map_chunks,
    mesh_for,
    num_threads,
    over_rows,
    to_device,
)

CHUNK_DRAWS = 2**22
"""Samples times variables that a thread takes at a time, which is about ten milliseconds of work."""


class Job:
    """A function with its first, static arguments. Unlike two `partial`s, two equal jobs share their compiled code."""

    def __init__(self, function: Callable[..., Any], *statics: Any) -> None:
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
    mesh: Any = None
    are_threads: bool = False


def workers_for(arrays: Any, draws: float = math.inf) -> Workers:
    """Who can share the work of so many draws from a pytree of arrays."""
    # Under a caller's jit the probe is traced, even if the arrays are not, and the work belongs in that program.
    leaves = [*jax.tree.leaves(arrays), jax.device_put(np.int32(0))]
    if (mesh := mesh_for(*leaves)) is not None:
        return Workers(mesh.size, mesh)
    if is_traced(*leaves) or not backend_is_cpu() or draws < CHUNK_DRAWS:
        return Workers()
    # Even one thread pays: a chunk stays in the cache, and NumPy gets a large result's memory faster than XLA does.
    return Workers(int(min(num_threads(), 2 * draws / CHUNK_DRAWS)), are_threads=True)


def spread(job: Job, shared: Any, pieces: Any, draws: int, shape: tuple[int, ...], axes: int = 1) -> Any:
    """Call `job(shared, piece)` along the first axis of the pytree `pieces`. Each call makes about `draws` draws.

    The results are stacked, and their first `axes` axes are laid end to end and cut to `shape`.
    """
    count = len(jax.tree.leaves(pieces)[0])
    workers = workers_for((shared, pieces), count * draws)
    if not workers.are_threads or count < 2:
        return _mapped(job, workers.mesh if count > 1 else None, shape, axes, shared, pieces)
    found = _in_threads(job, shared, jax.tree.map(np.asarray, pieces), draws, workers.number)
    return jax.tree.map(lambda x: to_device(_arranged(x, shape, axes)), found)


def over_tiles(job: Job, shared: Any, count: int, size: int, draws: int) -> Any:
    """The first `count` rows that `job(shared, index)` gives, `size` at a time. A row takes `draws` draws."""
    return spread(job, shared, np.arange(-(-count // size), dtype=np.int32), size * draws, (count,), 2)


def over_cases(job: Job, key: jax.Array, shared: Any, cases: Any, shape: tuple[int, ...], draws: int) -> Any:
    """Call `job(key, shared, case)` for each case of a batch, with a key for each. One case is called as it is."""
    if not shape:
        return job(key, shared, cases)
    count = math.prod(shape)
    flat = jax.tree.map(lambda x: x.reshape(count, *x.shape[len(shape) :]), cases)
    return spread(Job(_with_own_key, job), (key, shared), (np.arange(count, dtype=np.int32), flat), draws, shape)


def varying(start: Any) -> Any:
    """Mark the start of a loop as differing between the devices of a caller's `shard_map`, as its end will."""

    def mark(x: AnyArray) -> AnyArray:
        marked = jax.typeof(x).manual_axis_type.varying
        return lax.pcast(x, tuple(axis for axis in axes if axis not in marked), to="varying")

    axes = jax.sharding.get_abstract_mesh().manual_axes
    return jax.tree.map(mark, start) if axes else start


def _with_own_key(job: Job, shared: Any, piece: Any) -> Any:
    return job(jax.random.fold_in(shared[0], piece[0]), shared[1], piece[1])


def _arranged(x: AnyArray, shape: tuple[int, ...], axes: int) -> AnyArray:
    rest = x.shape[axes:]
    return x.reshape(math.prod(x.shape[:axes]), *rest)[: math.prod(shape)].reshape(*shape, *rest)


@partial(cached_jit, static_argnums=(0, 1, 2, 3))
def _mapped(job: Job, mesh: Any, shape: tuple[int, ...], axes: int, shared: Any, pieces: Any) -> Any:
    """A piece at a time on each device, so that the workspace is not multiplied."""

    def in_turn(pieces: Any, shared: Any, *_: jax.Array) -> tuple[Any, Any]:
        return lax.map(partial(job, shared), pieces), ()

    found = (in_turn(pieces, shared) if mesh is None else over_rows(mesh, in_turn, pieces, shared))[0]
    return jax.tree.map(lambda x: _arranged(x, shape, axes), found)


_on_one_core = cached_jit(_mapped, static_argnums=(0, 1, 2, 3), compiler_options=ONE_CORE)


def _in_threads(job: Job, shared: Any, pieces: Any, draws: int, threads: int) -> Any:
    count = len(jax.tree.leaves(pieces)[0])
    rounds = -(-count // (threads * max(1, CHUNK_DRAWS // draws)))
    length = -(-count // (threads * rounds))

    def chunk(start: int) -> Any:
        return jax.tree.map(lambda x: x.take(np.arange(start, start + length), 0, mode="clip"), pieces)

    # The caller's settings, such as x64, hold only in the caller's thread. So that is the one that compiles.
    compiled = _on_one_core.lower(job, None, (length,), 1, shared, chunk(0)).compile()
    found = jax.tree.map(lambda x: aligned_zeros((count, *x.shape[1:]), x.dtype), compiled.out_info)

    def run(start: int) -> None:
        made = compiled(shared, chunk(start))
        for whole, part in zip(jax.tree.leaves(found), jax.tree.leaves(made), strict=True):
            whole[start : start + length] = np.asarray(part)[: count - start]

    map_chunks(run, range(0, count, length), threads)
    return found
