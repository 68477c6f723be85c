"""Running a function in float64, whatever the caller's x64 setting.

`jax.enable_x64` around a call is not enough under a trace: JAX differentiates, batches and lowers the call later, when
the setting is off again. So the call is one primitive, and each of its rules turns the setting on for itself.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr, Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir

from jbn._arrays import is_symbolic, is_traced, namespace
from jbn._runtime.mesh import varying_with
from jbn._runtime.placement import to_device

_WRITTEN_DIGITS = 4
"""The most digits of a decimal that `as_written` restores. One float32 in 3,000 is such a decimal by chance."""

_call = Primitive("jbn_float64")
_call.multiple_results = True


def in_float64(function: Callable[..., Any], arguments: Any, dtype: Any) -> Any:
    """Return `function(*arguments)`, with the floats of the arguments made float64 and those of the result `dtype`.

    Concrete leaves stay concrete. No tracer may be in the function's closure.
    """
    leaves, tree = jax.tree.flatten(arguments)
    traced, integer = [is_traced(x) for x in leaves], jax.dtypes.canonicalize_dtype(np.int64)
    result_trees = []

    def narrowed(x: Any) -> Any:
        wanted = dtype if _is_float(x) else integer if x.dtype == np.int64 else x.dtype
        return x if x.dtype == wanted else namespace(x).asarray(x).astype(wanted)

    def flat(*operands: Any) -> list[Any]:
        given = map(_widened, _merged(traced, operands, leaves))
        results, result_tree = jax.tree.flatten(function(*jax.tree.unflatten(tree, given)))
        result_trees.append(result_tree)
        return [*map(narrowed, results)]

    if any(traced):
        results = _bind(flat, varying_with(_chosen(traced, leaves), ()))
    else:
        with jax.core.eval_context(), jax.enable_x64(True):
            results = [*map(to_device, flat())]
    return jax.tree.unflatten(result_trees[0], results)


def _widened(leaf: Any) -> Any:
    """A float array in float64. A concrete one is a new view, since JAX may remember an array's float32 form."""
    return namespace(leaf).asarray(leaf).astype(np.float64) if _is_float(leaf) else leaf


def as_written(model: Any, dtype: Any) -> Any:
    """A model that was widened from `dtype`, with each number that stood for a short decimal, like 0.3, set to that.

    A long sequence meets the same parameter at every step, so that its rounding to float32 would add up.
    """

    def restored(x: Any) -> Any:
        held = lax.stop_gradient(jnp.asarray(x))
        unit = 10 ** (jnp.floor(jnp.log10(abs(held))) + 1 - _WRITTEN_DIGITS)
        decimal = jnp.round(held / unit) * unit
        return x + jnp.where(decimal.astype(dtype) == held.astype(dtype), decimal - held, 0)

    return model if dtype == np.float64 else jax.tree.map(lambda x: restored(x) if _is_float(x) else x, model)


def split_float64(x: jax.Array, dtype: Any) -> tuple[jax.Array, jax.Array]:
    """A float64 array as its value in `dtype`, and two residuals along a new last axis. `join_float64` undoes it."""
    limits, parts = np.finfo(dtype), []
    for _ in range(3):
        # A compiler may drop a cast to float32 and back, but not this.
        parts.append(lax.reduce_precision(x, limits.nexp, limits.nmant))
        x = jnp.where(jnp.isfinite(parts[-1]), x - parts[-1], 0)
    return parts[0], jnp.stack(parts[1:], -1)


def join_float64(value: jax.Array, residuals: jax.Array) -> jax.Array:
    return value + residuals.sum(-1)


def _is_float(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and bool(jnp.issubdtype(leaf.dtype, jnp.floating))


def _chosen(mask: Sequence[bool], items: Sequence[Any]) -> list[Any]:
    return [item for item, is_chosen in zip(items, mask, strict=True) if is_chosen]


def _merged(mask: Sequence[bool], chosen: Sequence[Any], items: Sequence[Any]) -> list[Any]:
    """`items`, with `chosen` in the places that `mask` marks."""
    rest = iter(chosen)
    return [next(rest) if is_chosen else item for item, is_chosen in zip(items, mask, strict=True)]


def _bind(function: Callable[..., Any], operands: Sequence[Any]) -> list[Any]:
    with jax.enable_x64(True):
        body = jax.make_jaxpr(function)(*operands)
    results: list[Any] = _call.bind(*operands, body=body)
    return results


def _as_typed(operands: Sequence[Any], avals: Sequence[Any]) -> list[Any]:
    """Outside `jit`, a rule gets the caller's own NumPy arrays, which with x64 on would pass for wider than traced."""
    pairs = zip(operands, avals, strict=True)
    return [x.astype(aval.dtype) if isinstance(x, np.ndarray | np.generic) else x for x, aval in pairs]


def _run(*operands: Any, body: ClosedJaxpr) -> list[Any]:
    with jax.enable_x64(True):
        results: list[Any] = jaxpr_as_fun(body)(*operands)
    return results


def _lower(context: Any, *operands: Any, body: ClosedJaxpr) -> Any:
    return lower_with_x64(jaxpr_as_fun(body), context, *operands)


def lower_with_x64(function: Callable[..., Any], context: Any, *operands: Any) -> Any:
    """A lowering rule that traces a function with x64 on, whatever the caller's setting.

    `jax.export` passes symbolic sizes, and the choice among several platforms, to every operation in integers whose
    width follows that setting. So there the function is exported by itself, and the call converts them.
    """
    if jax.enable_x64.value or not context.dim_var_values:
        with jax.enable_x64(True):
            return mlir.lower_fun(function, multiple_results=True)(context, *operands)
    platforms = context.platforms or context.module_context.platforms
    shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in context.avals_in]
    # An empty array shows each symbol by itself, since it may not follow from sizes such as `a * b`.
    scope = next((n.scope for x in shapes for n in x.shape if is_symbolic(n)), None)
    names = [name for name in context.module_context.shape_poly_state.dim_vars if scope and name != "_platform_index"]
    symbols = jax.ShapeDtypeStruct((0, *jax.export.symbolic_shape(",".join(names), scope=scope)), np.int8)
    with jax.enable_x64(True):
        whole = jax.jit(lambda _, *arrays: function(*arrays), keep_unused=True)
        exported = jax.export.export(whole, platforms=platforms)(symbols, *shapes)

    def call(*arrays: jax.Array) -> Any:
        return exported.call(jnp.zeros(symbols.shape, np.int8), *arrays)

    return mlir.lower_fun(call, multiple_results=True)(context, *operands)


def _differentiate(primals: Sequence[Any], tangents: Sequence[Any], *, body: ClosedJaxpr) -> tuple[Any, Any]:
    moved, floats = [type(t) is not ad.Zero for t in tangents], [*map(_is_float, body.out_avals)]

    def derivative(*operands: Any) -> Any:
        point, direction = operands[: len(moved)], operands[len(moved) :]

        def function(*free: Any) -> list[Any]:
            return _chosen(floats, jaxpr_as_fun(body)(*_merged(moved, free, point)))

        return jax.jvp(function, tuple(_chosen(moved, point)), direction)[1]

    primals, tangents = (_as_typed(x, body.in_avals) for x in (primals, tangents))
    changes = _bind(derivative, [*primals, *_chosen(moved, tangents)])
    zeros = [ad.Zero(result.to_tangent_aval()) for result in body.out_avals]
    return _call.bind(*primals, body=body), _merged(floats, changes, zeros)


def _transpose(cotangents: Sequence[Any], *operands: Any, body: ClosedJaxpr) -> list[Any]:
    linear, given = [*map(ad.is_undefined_primal, operands)], [type(c) is not ad.Zero for c in cotangents]
    known = [not is_linear for is_linear in linear]
    directions = [x.aval for x in _chosen(linear, operands)]

    def transposed(*arrays: Any) -> Any:
        point = _merged(known, arrays[: sum(known)], operands)

        def function(*free: Any) -> list[Any]:
            return _chosen(given, jaxpr_as_fun(body)(*_merged(linear, free, point)))

        # The function is linear, so its derivative anywhere is itself.
        return jax.vjp(function, *map(ad.zeros_like_aval, directions))[1]([*arrays[sum(known) :]])

    inputs, outputs = _as_typed(operands, body.in_avals), _as_typed(cotangents, body.out_avals)
    results = _bind(transposed, [*_chosen(known, inputs), *_chosen(given, outputs)])
    return _merged(linear, results, [None] * len(operands))


def _batch(_: Any, operands: Sequence[Any], axes: Sequence[int | None], *, body: ClosedJaxpr) -> tuple[Any, Any]:
    if all(axis is None for axis in axes):
        return _call.bind(*operands, body=body), [None] * len(body.out_avals)
    results = _bind(jax.vmap(jaxpr_as_fun(body), tuple(axes)), _as_typed(operands, body.in_avals))
    return results, [0] * len(results)


# JAX 0.12 would ask for a rule to expand the high-level operations of `body`, which `lower_fun` does by itself.
_call.is_high = lambda *_, **__: False  # type: ignore[method-assign]
_call.def_impl(_run)
_call.def_abstract_eval(lambda *_, body: body.out_avals)
mlir.register_lowering(_call, _lower)
ad.primitive_jvps[_call] = _differentiate
ad.primitive_transposes[_call] = _transpose
batching.fancy_primitive_batchers[_call] = _batch
