"""Counting the cells of tables: on the cores in NumPy, or in JAX."""

import math
from functools import partial, reduce
from operator import iadd

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._arrays import AnyArray, Host, is_symbolic, namespace
from jbn._cpd import strides_of
from jbn._model.layout import Structure
from jbn._runtime import (
    AnyMesh,
    cached_jit,
    eager_jit,
    from_host,
    in_bucket,
    is_on_accelerator,
    local_part,
    map_chunks,
    mesh_for,
    num_threads,
    over_rows,
    varying_with,
)

_CHUNK = 2**16
_TRACED_CHUNK = 2**12
_ROWS_PER_COPY = 2**8
_PARTIAL_COUNTS_BYTES = 2**30


def count_tables(structure: Structure, codes: AnyArray, weights: AnyArray | None) -> Host:
    """Counts for the flat buffer: integers, or float64 with weights. Cases on an accelerator are counted there."""
    dtype = np.dtype(np.int64 if weights is None else np.float64)
    if is_on_accelerator(codes):
        return np.asarray(_scatter_now(structure, *in_bucket(codes, weights, dtype)))
    codes, counts = np.asarray(codes), np.zeros(structure.offsets[-1], dtype)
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
        length = math.prod(shape)
        if v in structure.forms:
            cells = np.minimum(_compact_cells(structure, v, codes) - structure.offsets[v], length)
            amounts = None if weights is None else weights.repeat(cells.shape[1])
            counts[structure.span(v)] = np.bincount(cells.ravel(), amounts, length + 1)[:length]
            continue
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
    at_once = partial(_scatter_at_once, structure)
    if is_symbolic(codes.shape[0]):
        return at_once(codes, weights)
    counts: jax.Array = lax.platform_dependent(
        codes, weights, cpu=partial(_scatter_by_chunks, structure), default=at_once
    )
    return counts


_scatter_now = eager_jit(_scatter, static_argnums=0)


def _scatter_by_chunks(structure: Structure, codes: jax.Array, weights: jax.Array) -> jax.Array:
    """A chunk stays in a CPU's cache, and summing by chunks bounds the rounding of float32 weights."""
    size = min(len(codes), _rows_per_sum(structure, _TRACED_CHUNK))

    def add_chunk(counts: jax.Array, chunk: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        cells = _cells(structure, chunk[0], unrolled=False)
        return counts + jnp.zeros_like(counts).at[cells].add(chunk[1][:, None], mode="drop"), None

    cut, amounts = (_padded(x, size).reshape(-1, size, *x.shape[1:]) for x in (codes, weights))
    zeros = varying_with(jnp.zeros(structure.offsets[-1], weights.dtype), (cut, amounts))
    return lax.scan(add_chunk, zeros, (cut, amounts))[0]


def _scatter_at_once(structure: Structure, codes: jax.Array, weights: jax.Array) -> jax.Array:
    """One scatter of all rows, which are dealt in turn to many copies of the counts.

    That bounds the rounding of float32 weights, and keeps a GPU's threads from queueing to add to one cell.
    """
    rows = codes.shape[0]
    copies = rows // _rows_per_sum(structure, _ROWS_PER_COPY) + 1
    copy = lax.rem(lax.iota(np.uint32, rows), jnp.asarray(copies).astype(np.uint32))[:, None]
    zeros = jnp.zeros((copies, structure.offsets[-1]), weights.dtype)
    cells = _cells(structure, codes, unrolled=True)
    return zeros.at[copy, cells].add(weights[:, None], mode="drop").sum(0, weights.dtype)


def _rows_per_sum(structure: Structure, least: int) -> int:
    """Enough that a partial sum is no larger than the cells that its rows add to."""
    return max(least, structure.offsets[-1] // len(structure.families))


def _cells(structure: Structure, codes: jax.Array, *, unrolled: bool) -> jax.Array:
    """`int[rows, uses]`: the places in the flat buffer that each row adds to. One past its end stands for none.

    A GPU fuses `unrolled` sums over the families into the scatter, and so stores no places. A CPU is faster without.
    """
    pieces = [_compact_cells(structure, v, codes) for v in structure.forms]
    if tables := [v for v in range(len(structure.families)) if v not in structure.forms]:
        # Families are padded at the front with their own child, at a stride of zero.
        families, shapes = ([by_variable[v] for v in tables] for by_variable in (structure.families, structure.shapes))
        width = max(map(len, families))
        members = np.array([family[-1:] * (width - len(family)) + family for family in families], np.int32)
        strides = np.array([[0] * (width - len(shape)) + strides_of(shape) for shape in shapes], np.int32)
        states = codes[:, members].astype(np.int32)
        if unrolled:
            places = reduce(jnp.add, jnp.unstack(states * strides, axis=-1))
            has_gap = reduce(jnp.logical_or, jnp.unstack(states < 0, axis=-1))
        else:
            places, has_gap = (states * strides).sum(-1), (states < 0).any(-1)
        starts = np.array(structure.offsets, np.int32)[tables]
        pieces.append(jnp.where(has_gap, structure.offsets[-1], starts + places))
    return jnp.concatenate(pieces, 1)


def family_codes(structure: Structure, v: int, codes: AnyArray) -> AnyArray:
    """`int[rows, family]`. A missing cell, which only a row of weight zero may have, reads as the first state."""
    xp = namespace(codes)
    return xp.maximum(xp.asarray(codes)[:, np.array(structure.families[v])], 0)


def _compact_cells(structure: Structure, v: int, codes: AnyArray) -> AnyArray:
    """`_cells` for one compact CPD."""
    cases = family_codes(structure, v, codes)
    rows = structure.forms[v].rows_used(cases[:, :-1])
    xp = namespace(rows, cases)
    cells = structure.offsets[v] + rows.astype(np.int32) * structure.domain.sizes[v] + cases[:, -1:]
    return xp.where(rows < 0, structure.offsets[-1], cells)


def _padded(array: AnyArray, multiple: int) -> AnyArray:
    return namespace(array).pad(array, [(0, -len(array) % multiple)] + [(0, 0)] * (array.ndim - 1))
