"""Derivatives of every order for a function that computes its own gradient, all by forward mode.

Reverse mode through a loop that updates a large array would copy that array at every turn. It is not needed: higher
derivatives are symmetric, so transposing one only puts the cotangent in the place of a direction.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

_along = Primitive("jbn_gradient_along")
"""Its operands are `num_constants` constants, a point and some directions."""


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def with_own_gradient(function: Callable[..., Any], constants: Any, point: jax.Array) -> tuple[jax.Array, jax.Array]:
    """`function(constants, point)`, which gives a scalar and its gradient. The constants are unbatched integers."""
    value, gradient = function(constants, point)
    return value, gradient


@with_own_gradient.defjvp
def _first_order(function: Callable[..., Any], primals: Any, tangents: Any) -> Any:
    (constants, point), direction = primals, tangents[1]
    value, gradient = with_own_gradient(function, constants, point)
    arrays, tree = jax.tree.flatten(constants)

    def gradient_at(arrays: Sequence[jax.Array], point: jax.Array) -> Any:
        return function(jax.tree.unflatten(tree, arrays), point)[1]

    change = _along.bind(*arrays, point, direction, gradient=gradient_at, num_constants=len(arrays))
    return (value, gradient), ((gradient * direction).sum(), change)


def _run(*operands: Any, gradient: Callable[..., Any], num_constants: int) -> Any:
    def along(function: Callable[[Any], Any], direction: Any, point: Any) -> Any:
        return jax.jvp(function, (point,), (direction,))[1]

    derivative, (point, *directions) = partial(gradient, operands[:num_constants]), operands[num_constants:]
    for direction in directions:
        derivative = partial(along, derivative, direction)
    return derivative(point)


def _differentiate(primals: Sequence[Any], tangents: Sequence[Any], **options: Any) -> tuple[Any, Any]:
    """Moving the point adds a direction, and the result is linear in each of those."""
    terms = [
        _along.bind(*primals, t, **options)
        if i == options["num_constants"]
        else _along.bind(*primals[:i], t, *primals[i + 1 :], **options)
        for i, t in enumerate(tangents)
        if i >= options["num_constants"] and type(t) is not ad.Zero
    ]
    return _along.bind(*primals, **options), sum(terms[1:], terms[0])


def _transpose(cotangent: Any, *operands: Any, **options: Any) -> list[Any]:
    given = [ad.instantiate_zeros(cotangent) if ad.is_undefined_primal(x) else x for x in operands]
    result = _along.bind(*given, **options)
    return [result if ad.is_undefined_primal(x) else None for x in operands]


def _batch(_: Any, operands: Any, axes: Sequence[int | None], *, gradient: Any, num_constants: int) -> tuple[Any, Any]:
    size = next((x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None), None)
    if size is None:
        return _along.bind(*operands, gradient=gradient, num_constants=num_constants), None
    stacks = [
        jnp.broadcast_to(x, (size, *x.shape)) if axis is None else jnp.moveaxis(x, axis, 0)
        for x, axis in zip(operands[num_constants:], axes[num_constants:], strict=True)
    ]
    each = jax.vmap(gradient, (None, 0))
    return _along.bind(*operands[:num_constants], *stacks, gradient=each, num_constants=num_constants), 0


_along.def_impl(_run)
_along.def_abstract_eval(lambda *operands, **_: operands[-1])
mlir.register_lowering(_along, mlir.lower_fun(_run, multiple_results=False))
ad.primitive_jvps[_along] = _differentiate
ad.primitive_transposes[_along] = _transpose
batching.fancy_primitive_batchers[_along] = _batch
