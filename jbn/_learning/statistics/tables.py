"""Counting the cells of plain tables: on the cores in NumPy, or in JAX on the devices of a mesh."""

import math
from functools import partial, reduce
from operator import iadd

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray, Host, namespace
from jbn._cpd import strides_of
from jbn._model.layout import Structure
from jbn._runtime import (
    AnyMesh,
    cached_jit,
    from_host,
    local_part,
    map_chunks,
    mesh_for,
    num_threads,
    over_rows,
    varying_with,
)

_CHUNK = 2**16
_TRACED_CHUNK = 2**12
_PARTIAL_COUNTS_BYTES = 2**30


def count_tables(structure: Structure, codes: AnyArray, weights: Host | None) -> Host:
    """Counts for the flat buffer: integers, or float64 with weights. Those of compact CPDs are left at zero."""
    codes, counts = np.asarray(codes), np.zeros(structure.offsets[-1], np.int64 if weights is None else np.float64)
    # A chunk's columns stay in the cache, and no table is swept for the sake of a few rows.
    size = max(_CHUNK, *map(math.prod, structure.shapes))
    if (mesh := local_part(mesh_for())) is not None:
        size = mesh.size * min(size, 1 << (len(codes) // mesh.size).bit_length())
        amounts = np.ones(len(codes), np.int64) if weights is None else weights
        with from_host(mesh), jax.enable_x64(True):
            for start in range(0, len(codes), size):
                chunk = (_padded(x[start : start + size], size) for x in (codes, amounts))
                counts += np.asarray(_scatter_on(mesh, structure, *chunk))
        return counts

    def count(start: int) -> Host:
        rows = slice(start, start + size)
        return _count_chunk(np.zeros_like(counts), structure, codes[rows], None if weights is None else weights[rows])

    threads = num_threads(_PARTIAL_COUNTS_BYTES, 2 * counts.nbytes, compiled=False)
    return map_chunks(count, range(0, len(codes), size), threads, fold=lambda parts: reduce(iadd, parts, counts))


def _count_chunk(counts: Host, structure: Structure, codes: Host, weights: Host | None) -> Host:
    columns = np.ascontiguousarray(codes.T)
    gaps = (columns.min(1) < 0).tolist()
    for v, (family, shape) in enumerate(zip(structure.families, structure.shapes, strict=True)):
        if v in structure.forms:
            continue
        length = math.prod(shape)
        cells = columns[family[0]].astype(np.int16 if length < 2**15 else np.int32)
        for member, states in zip(family[1:], shape[1:], strict=True):
            cells *= states
            cells += columns[member]
        for member in family:
            if gaps[member]:
                cells = np.where(columns[member] < 0, length, cells)
        counts[structure.span(v)] = np.bincount(cells, weights, length + 1)[:length]
    return counts


def count_traced(structure: Structure, codes: jax.Array, weights: jax.Array) -> jax.Array:
    """The same under a trace, in the type of the weights."""
    mesh = mesh_for(codes, weights)
    counts: jax.Array = (_scatter if mesh is None else partial(_scatter_on, mesh))(structure, codes, weights)
    return counts


@partial(cached_jit, static_argnums=(0, 1))
def _scatter_on(mesh: AnyMesh, structure: Structure, codes: jax.Array, weights: jax.Array) -> AnyArray:
    def one_part(rows: tuple[jax.Array, jax.Array], _: object, real: jax.Array) -> tuple[object, jax.Array]:
        return (), _scatter(structure, rows[0], jnp.where(real, rows[1], 0))

    return over_rows(mesh, one_part, (codes, weights))[1]


@partial(cached_jit, static_argnums=0)
def _scatter(structure: Structure, codes: jax.Array, weights: jax.Array) -> jax.Array:
    # Families are padded at the front with their own child, at a stride of zero.
    tables, total = [v for v in range(len(structure.families)) if v not in structure.forms], structure.offsets[-1]
    if not tables:
        return jnp.zeros(total, weights.dtype)
    families, shapes = ([by_variable[v] for v in tables] for by_variable in (structure.families, structure.shapes))
    width = max(map(len, families))
    members = np.array([family[-1:] * (width - len(family)) + family for family in families], np.int32)
    strides = np.array([[0] * (width - len(shape)) + strides_of(shape) for shape in shapes], np.int32)
    # Summing by chunks bounds the memory, and the rounding of float32 weights.
    size = min(len(codes), max(_TRACED_CHUNK, total // len(members)))

    def add_chunk(counts: jax.Array, chunk: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        states = chunk[0][:, members].astype(np.int32)
        cells = (states * strides).sum(-1) + np.array(structure.offsets, np.int32)[tables]
        cells = jnp.where((states < 0).any(-1), total, cells)
        return counts + jnp.zeros_like(counts).at[cells].add(chunk[1][:, None], mode="drop"), None

    cut, amounts = (_padded(x, size).reshape(-1, size, *x.shape[1:]) for x in (codes, weights))
    return jax.lax.scan(add_chunk, varying_with(jnp.zeros(total, weights.dtype), (cut, amounts)), (cut, amounts))[0]


def _padded(array: AnyArray, multiple: int) -> AnyArray:
    return namespace(array).pad(array, [(0, -len(array) % multiple)] + [(0, 0)] * (array.ndim - 1))
