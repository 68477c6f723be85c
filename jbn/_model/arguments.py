"""Checks on the kind of an argument, shared by networks, factors and data."""

from collections.abc import Mapping

import jax.numpy as jnp

from jbn._arrays import AnyArray, as_array
from jbn._errors import ArgumentError


def real_array(value: object) -> AnyArray | None:
    """Make an array of real numbers, or return None. A cast would turn None into NaN and drop imaginary parts."""
    try:
        array = as_array(value)
    except (TypeError, ValueError):
        return None
    real = array.dtype.kind in "fiub" or jnp.issubdtype(array.dtype, jnp.floating)
    return array if real else None


def require_mapping(value: object, function: str, form: str) -> None:
    if not isinstance(value, Mapping):
        raise ArgumentError(f"{function} takes a mapping {form}, not a {type(value).__name__}.")
