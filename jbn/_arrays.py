"""Concrete arrays are handled by NumPy, which compiles nothing; traced ones by JAX."""

from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

Host: TypeAlias = NDArray[Any]
"""A NumPy array."""

AnyArray: TypeAlias = Any
"""A NumPy array, a JAX array or a tracer."""


def is_traced(*arrays: object) -> bool:
    return any(isinstance(array, jax.core.Tracer) for array in arrays)


def namespace(*arrays: object) -> Any:
    """Return `jax.numpy` if any of the arrays is traced, and `numpy` otherwise."""
    return jnp if is_traced(*arrays) else np


def as_array(value: object) -> AnyArray:
    """Make one array of an array or of nested lists, which may hold tracers."""
    try:
        return value if is_traced(value) else np.asarray(value)
    except jax.errors.TracerArrayConversionError:
        return jnp.asarray(value)


def to_device(array: AnyArray) -> jax.Array:
    """Make a JAX array that stays concrete even while a caller's function is being traced."""
    if isinstance(array, jax.Array):
        return array
    with jax.core.eval_context():
        placed: jax.Array = jax.device_put(array)
    return placed


def float_dtype(*dtypes: Any) -> np.dtype[Any]:
    """Return float32, or float64 where x64 is on and not all of `dtypes` are narrower floats."""
    narrow = bool(dtypes) and all(jnp.issubdtype(d, jnp.floating) and d.itemsize <= 4 for d in dtypes)
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float32 if narrow else np.float64))
