"""Derivative rules for results that JAX cannot differentiate by itself."""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import jax

from jbn._errors import ArgumentError


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def refusing_derivative(message: str, arrays: Any) -> Any:
    """Return a pytree as it is, but raise if it is differentiated: JAX would give a zero, or an error of its own."""
    return arrays


@refusing_derivative.defjvp
def _refuse(message: str, *_: object) -> NoReturn:
    raise ArgumentError(message)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def with_derivative_of(function: Callable[..., jax.Array], value: jax.Array, *arguments: Any) -> jax.Array:
    """Return `value`, which equals `function(*arguments)`. The function runs only if a derivative is asked for."""
    return value


@with_derivative_of.defjvp
def _borrow(function: Callable[..., jax.Array], primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    return with_derivative_of(function, *primals), jax.jvp(function, primals[1:], tangents[1:])[1]
