"""Choosing between a function for a CPU and one for an accelerator, by the platform that a program is lowered for.

`lax.platform_dependent` would trace both functions on every platform, and so make a CPU plan and trace schedules that
it never runs. Here the accelerator's function is traced only when the operation is lowered for an accelerator.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir

from jbn._arrays import is_traced, is_tracing
from jbn._runtime import backend_is_cpu
from jbn._sampling.kernel import Kernel, Tree

Flat = Callable[..., Sequence[Any]]
"""A function from arrays to a list of arrays."""

_choice = Primitive("jbn_by_platform")
_choice.multiple_results = True


def by_platform(on_cpu: Callable[..., Tree], on_accelerator: Callable[..., Tree], *arguments: Any) -> Tree:
    """Call one of two functions, whose results have the same types and no derivative.

    Concrete leaves of the arguments stay concrete. No tracer may be in either function's closure.
    """
    if not is_tracing():
        return (on_cpu if backend_is_cpu() else on_accelerator)(*arguments)
    leaves, tree = jax.tree.flatten(arguments)
    constants, result_trees = [None if is_traced(x) else x for x in leaves], []

    def flat(function: Callable[..., Tree], *operands: Any) -> list[Any]:
        given = iter(operands)
        results = function(*jax.tree.unflatten(tree, [next(given) if x is None else x for x in constants]))
        result_trees.append(jax.tree.structure(results))
        return jax.tree.leaves(results)

    results = _bind(partial(flat, on_cpu), partial(flat, on_accelerator), [x for x in leaves if is_traced(x)])
    chosen: Tree = jax.tree.unflatten(result_trees[0], results)
    return chosen


def with_suited_kernel(
    driver: Callable[..., Tree], samples: int, key: jax.Array, kernel: Kernel, *arguments: Any
) -> Tree:
    """Call `driver(key, kernel, *arguments)`. An accelerator gets the wide kernel, with tiles for so many samples."""

    def on_accelerator(key: jax.Array, kernel: Kernel, *arguments: Any) -> Tree:
        return driver(key, kernel.as_wide(samples), *arguments)

    return by_platform(driver, on_accelerator, key, kernel, *arguments)


def _bind(on_cpu: Flat, on_accelerator: Flat, operands: Sequence[Any]) -> Sequence[Any]:
    body, x64 = jax.make_jaxpr(on_cpu)(*operands), jax.config.values["jax_enable_x64"]
    results: Sequence[Any] = _choice.bind(*operands, body=body, on_accelerator=on_accelerator, x64=x64)
    return results


def _run(is_cpu: bool, *operands: Any, body: ClosedJaxpr, on_accelerator: Flat, x64: bool) -> Sequence[Any]:
    with jax.enable_x64(x64):
        results = jaxpr_as_fun(body)(*operands) if is_cpu else on_accelerator(*operands)
        return [jax.numpy.asarray(x, aval.dtype) for x, aval in zip(results, body.out_avals, strict=True)]


def _lower(is_cpu: bool, context: Any, *operands: Any, **parameters: Any) -> Any:
    with jax.enable_x64(parameters["x64"]):
        return mlir.lower_fun(partial(_run, is_cpu, **parameters), multiple_results=True)(context, *operands)


def _batch(
    operands: Sequence[Any], axes: Sequence[int | None], *, body: ClosedJaxpr, on_accelerator: Flat, x64: bool
) -> tuple[Sequence[Any], list[int]]:
    with jax.enable_x64(x64):
        results = _bind(jax.vmap(jaxpr_as_fun(body), tuple(axes)), jax.vmap(on_accelerator, tuple(axes)), operands)
    return results, [0] * len(results)


def _differentiate(primals: Sequence[Any], _: Sequence[Any], **parameters: Any) -> tuple[Any, Any]:
    results = _choice.bind(*primals, **parameters)
    return results, [ad.Zero(jax.typeof(x).to_tangent_aval()) for x in results]


# JAX 0.12 would ask for a rule to expand the high-level operations of `body`, which `lower_fun` does by itself.
_choice.is_high = lambda *_, **__: False  # type: ignore[method-assign]
_choice.def_impl(lambda *operands, **parameters: _run(backend_is_cpu(), *operands, **parameters))
_choice.def_abstract_eval(lambda *_, body, **__: body.out_avals)
mlir.register_lowering(_choice, partial(_lower, False))
mlir.register_lowering(_choice, partial(_lower, True), platform="cpu")
ad.primitive_jvps[_choice] = _differentiate
batching.primitive_batchers[_choice] = _batch
