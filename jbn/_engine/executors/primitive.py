"""The engine as one JAX operation, closed under differentiation and batching.

Differentiating a `Task` adds a direction to it, and transposing swaps a direction with the gradient. So JAX never
looks inside the engine's loops, reverse mode stores nothing but the inputs, and `vmap` over cases reaches the
same tiles as a batch does. Cases are shared among the devices of a mesh only when the operation is lowered, so
that holds for every derivative too.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

from jbn._arrays import AnyArray, Host, is_symbolic
from jbn._engine.executors import native
from jbn._engine.executors.chunks import run_concrete
from jbn._engine.executors.sizing import Platform
from jbn._engine.executors.tiling import run_on_mesh, run_traced
from jbn._engine.problem import Source
from jbn._engine.task import Inputs, Task, distributions
from jbn._progress import progress
from jbn._runtime import backend_is_cpu, cached_jit, leading_axes, lower_with_x64, mesh_for, to_device, varying_with

_engine = Primitive("jbn_contract")
_engine.multiple_results = True

# The operands are the fields of `Inputs`, with the directions spread out at the end.
_SCALE, _DIRECTIONS = 3, 4

_MAX_CASES_IN_A_GROUP = 128

_LONG_WORK = 10**8


def run_primitive(task: Task, inputs: Inputs) -> tuple[jax.Array, jax.Array]:
    tables, weights, scale = (x.astype(task.dtype) for x in (inputs.tables, inputs.weights, inputs.scale))
    return _bind(task, jax.tree.map(to_device, Inputs(tables, weights, inputs.codes, scale)))


def _bind(task: Task, inputs: Inputs) -> tuple[jax.Array, jax.Array]:
    value, gradient = _engine.bind(*_alike(task, jax.tree.leaves(inputs)), task=task)
    return value, gradient


def _alike(task: Task, operands: list[Any]) -> list[Any]:
    """Give the operands the sharding that the results will have, so that a gradient has the type of its source."""
    by_case, operands = jax.tree.leaves(task.by_case()), varying_with(operands, ())
    if axes := leading_axes(*itertools.compress(operands, by_case)):
        mesh = next(jax.typeof(x).sharding.mesh for x in operands if leading_axes(x))
        shardings = [NamedSharding(mesh, P(axes) if c else P()) for c in by_case]
        operands = jax.sharding.reshard(operands, shardings)
    return operands


def _inputs(operands: Sequence[Any]) -> Inputs:
    return Inputs(*operands[:_DIRECTIONS], directions=tuple(operands[_DIRECTIONS:]))  # type: ignore[misc]


def run_now(task: Task, inputs: Inputs) -> tuple[Host, Host]:
    """Compute concrete inputs, in the CPU kernel if it can."""
    may_be_long = inputs.num_cases * task.problem.work_per_case > _LONG_WORK
    with progress("Cases", inputs.num_cases, timer=may_be_long) as advance:
        if native.stays_on_host() and native.covers(task):
            return native.run(task, jax.tree.map(np.asarray, inputs), advance)
        with jax.core.eval_context():
            task, inputs = task.normalized(inputs)
        return run_concrete(task, jax.tree.map(np.asarray, inputs), advance)


def _run(*operands: AnyArray, task: Task) -> list[jax.Array]:
    inputs = _inputs(operands)
    if mesh_for(*operands) is not None or (inputs.is_grouped and not (backend_is_cpu() and native.covers(task))):
        return list(_staged(task, operands))
    return [to_device(x) for x in run_now(task, inputs)]


@partial(cached_jit, static_argnums=0)
def _staged(task: Task, operands: Sequence[jax.Array]) -> tuple[jax.Array, jax.Array]:
    return _bind(task, _inputs(operands))


def _result_types(*operands: Any, task: Task) -> list[Any]:
    inputs = _inputs(operands)
    gradient = task.gradient_type(inputs)
    mesh = next((x.sharding.mesh for x in operands if not x.sharding.mesh.empty), inputs.scale.sharding.mesh)

    def result(shape: tuple[int, ...], dtype: Any, by_case: bool) -> Any:
        sharding = NamedSharding(mesh, P(*inputs.scale.sharding.spec) if by_case else P())
        return inputs.scale.update(shape=shape, dtype=np.dtype(dtype), weak_type=False, sharding=sharding)

    summed = task.wrt is Source.TABLES
    return [result(inputs.scale.shape, task.dtype, True), result(gradient.shape, gradient.dtype, not summed)]


def _lower(on_cpu: bool, context: Any, *operands: Any, task: Task) -> Any:
    # An exported program has to run where jbn is not installed, and on a device that is not known yet.
    is_exported = context.module_context.lowering_parameters.for_export
    platform = (
        Platform() if on_cpu else Platform.accelerator(None if is_exported else context.module_context.platforms[0])
    )
    is_native = on_cpu and not is_exported and native.covers(task)
    executor = native.run_traced if is_native else partial(run_traced, platform=platform)

    def run(*arrays: jax.Array) -> tuple[jax.Array, jax.Array]:
        inputs, mesh = _inputs(arrays), mesh_for(*arrays)
        if mesh is None or inputs.num_cases < 2 or inputs.is_grouped:
            return executor(task, inputs)
        return run_on_mesh(task, inputs, executor, mesh)

    # In the caller's shard_map all is local by now, and the loops need not say which of their arrays vary.
    local = [x.update(manual_axis_type=jax.sharding.ManualAxisType()) for x in context.avals_in]
    # The engine may work in float64 whatever the caller's setting. Only its own operations see this switch.
    return lower_with_x64(run, context.replace(avals_in=local), *operands)


def _differentiate(primals: Sequence[Any], tangents: Sequence[Any], *, task: Task) -> tuple[Any, Any]:
    inputs, moved = _inputs(primals), _inputs([None if type(t) is ad.Zero else t for t in tangents])
    if task.rows is not None and moved.tables is not None:
        tables, tangent = jax.jvp(partial(distributions, task.rows), [inputs.tables], [moved.tables])
        task, inputs, moved = replace(task, rows=None), inputs._replace(tables=tables), moved._replace(tables=tangent)
    parts: list[tuple[Any, Any]] = []
    for source, tangent in ((Source.TABLES, moved.tables), (Source.WEIGHTS, moved.weights)):
        if tangent is not None:
            longer = inputs._replace(directions=(*inputs.directions, tangent))
            parts.append(_bind(replace(task, along=(*task.along, source)), longer))
    for i, tangent in enumerate(moved.directions):
        if tangent is not None:
            directions = (*inputs.directions[:i], tangent, *inputs.directions[i + 1 :])
            parts.append(_bind(task, inputs._replace(directions=directions)))
    if moved.scale is not None:
        parts.append((None, _bind(task, inputs._replace(scale=moved.scale))[1]))
    results = _bind(task, inputs)
    sums = [_add([part[i] for part in parts]) for i in range(2)]
    return results, [
        ad.Zero(jax.typeof(x).to_tangent_aval()) if t is None else t for x, t in zip(results, sums, strict=True)
    ]


def _transpose(cotangents: Sequence[Any], *operands: Any, task: Task) -> list[Any]:
    (linear,) = (i for i, operand in enumerate(operands) if ad.is_undefined_primal(operand))
    of_value, of_gradient = (None if type(c) is ad.Zero else c for c in cotangents)
    inputs = _inputs(operands)
    known = [(s, d) for s, d in zip(task.along, inputs.directions, strict=True) if not ad.is_undefined_primal(d)]
    wrt = None if linear == _SCALE else task.along[linear - _DIRECTIONS]

    def call(scale: Any, pairs: list[Any]) -> tuple[jax.Array, jax.Array]:
        along, directions = tuple(s for s, _ in pairs), tuple(d for _, d in pairs)
        return _bind(replace(task, along=along, wrt=wrt), inputs._replace(scale=scale, directions=directions))

    parts = []
    if of_value is not None:
        parts.append(call(of_value, known)[1])
    if of_gradient is not None and task.wrt is not None:
        scale = jnp.ones(inputs.num_cases, task.dtype) if wrt is None else inputs.scale
        parts.append(call(scale, [*known, (task.wrt, of_gradient)])[wrt is not None])
    return [_add(parts) if i == linear else None for i in range(len(operands))]


def _add(terms: list[Any]) -> Any:
    present = [term for term in terms if term is not None]
    return reduce(jnp.add, present) if present else None


def _batch(_: Any, operands: Sequence[Any], axes: Sequence[int | None], *, task: Task) -> tuple[Any, Any]:
    mapped = tuple(axis is not None for axis in axes)
    if not any(mapped):
        return _engine.bind(*operands, task=task), (None, None)
    operands = [x if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in zip(operands, axes, strict=True)]
    by_case = jax.tree.leaves(task.by_case())
    size, cases = operands[mapped.index(True)].shape[0], operands[_SCALE].shape[-1]
    groups = operands[0].shape[1:-1] if mapped[0] else operands[0].shape[:-1]  # `(n,)` if an inner map made a stack
    varies = task.wrt is Source.TABLES or any(m and not c for m, c in zip(mapped, by_case, strict=True))
    if (varies or groups) and not _suits_groups(size, cases // math.prod(groups), operands):
        return _one_by_one(task, mapped, operands), (0, 0)

    def fold(x: jax.Array, is_mapped: bool, is_by_case: bool) -> jax.Array:
        if not (is_by_case or varies or groups):
            return x
        stacked = x if is_mapped else jnp.broadcast_to(x, (size, *x.shape))
        return stacked.reshape(size * stacked.shape[1], *stacked.shape[2:]) if is_by_case or groups else stacked

    value, gradient = _bind(task, _inputs([*map(fold, operands, mapped, by_case)]))
    leading = groups if task.wrt is Source.TABLES else (cases,)
    return [value.reshape(size, cases), gradient.reshape(size, *leading, gradient.shape[-1])], (0, 0)


def _suits_groups(size: Any, cases: Any, operands: list[jax.Array]) -> bool:
    """Whether the cases of several sets of tables should share tiles, in which the tables then vary by lane."""
    is_few = not is_symbolic(cases) and 0 < cases <= _MAX_CASES_IN_A_GROUP
    return is_few and size != 0 and mesh_for(*operands) is None


@partial(cached_jit, static_argnums=(0, 1))
def _one_by_one(task: Task, mapped: tuple[bool, ...], operands: list[jax.Array]) -> Any:
    """Map over what the cases of a tile share, such as the tables."""

    def one(items: list[Any]) -> Any:
        return _bind(task, _inputs([x if s is None else s for x, s in zip(operands, items, strict=True)]))

    return jax.lax.map(one, [x if m else None for x, m in zip(operands, mapped, strict=True)])


_engine.def_impl(_run)
_engine.def_abstract_eval(_result_types)
mlir.register_lowering(_engine, partial(_lower, False))
mlir.register_lowering(_engine, partial(_lower, True), platform="cpu")
ad.primitive_jvps[_engine] = _differentiate
ad.primitive_transposes[_engine] = _transpose
batching.fancy_primitive_batchers[_engine] = _batch
