"""Running a user's function of single numbers over arrays."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray, is_traced
from jbn._runtime import bucket, cached_jit

_PIECE = 2**16
"""Concrete arrays go through one compiled size, in pieces, so that a large network inside has room."""


def elementwise(function: Callable[..., Any], static: object, shared: AnyArray, *arrays: AnyArray) -> Any:
    """`function(static, shared, *elements)` over arrays that broadcast. Concrete ones give NumPy's, in float64."""
    shape = jnp.broadcast_shapes(*map(np.shape, arrays))
    if is_traced(shared, *arrays):
        flat = _mapped(function, static, shared, math.prod(shape), [jnp.broadcast_to(x, shape).ravel() for x in arrays])
        return jax.tree.map(lambda x: x.reshape(shape + x.shape[1:]), flat)
    count, pieces = math.prod(shape), []
    size = min(bucket(count, least=64, slack=_PIECE), _PIECE)
    widened = (x.astype(np.float64) if x.dtype.kind == "f" else x for x in map(np.asarray, arrays))
    padded = [np.resize(np.broadcast_to(x, shape), max(count + -count % size, size)) for x in widened]
    with jax.core.eval_context(), jax.enable_x64(True):
        for start in range(0, max(count, 1), size):
            piece = [x[start : start + size] for x in padded]
            pieces.append(_compiled(function, static, np.array(shared, np.float64), size, piece))
    return jax.tree.map(lambda *x: np.concatenate(x)[:count].reshape(shape + x[0].shape[1:]), *pieces)


def _mapped(function: Callable[..., Any], static: object, shared: AnyArray, size: int, arrays: list[AnyArray]) -> Any:
    return jax.vmap(lambda elements: function(static, jnp.asarray(shared), *elements), axis_size=size)(arrays)


_compiled = cached_jit(_mapped, static_argnums=(0, 1, 3))
