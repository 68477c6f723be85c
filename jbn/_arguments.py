"""Checks on the kind of an argument, which the layers above share."""

import numbers
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import is_traced
from jbn._errors import ArgumentError, wrong_kind
from jbn._graph import DAG

MAX_COUNT = 2 * 10**9
"""Compiled loops count in 32 bits."""


def check_key(key: object, role: str = "The first argument") -> None:
    typed = isinstance(key, jax.Array) and jnp.issubdtype(key.dtype, jax.dtypes.prng_key)
    if not typed and getattr(key, "dtype", None) != np.uint32:
        raise wrong_kind(f"{role} must be a key, such as jax.random.key(0)", key)
    if np.ndim(key) != (0 if typed else 1):  # type: ignore[arg-type]
        raise ArgumentError(f"{role} must be one key. For several, map over them with jax.vmap.")


def whole_number(name: str, value: object, least: int = 1, most: int = MAX_COUNT) -> int:
    """Check a count. A whole float such as 1e6 is one."""
    if is_traced(value):
        raise ArgumentError(f"{name} must be static. Close over it, or name it in jax.jit's static_argnames.")
    number: Any = value.item() if isinstance(value, np.ndarray | jax.Array) and not value.ndim else value
    is_number = isinstance(number, numbers.Real) and not isinstance(number, bool)
    if not (is_number and number >= least and number % 1 == 0):
        raise ArgumentError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    if number > most:
        raise ArgumentError(f"{name} can be at most {most:,}, not {value!r}.")
    return int(number)


def restart_count(restarts: object, key: object) -> int:
    """Check a number of random restarts, and the key that they need."""
    count = whole_number("restarts", restarts, 0)
    if key is not None:
        check_key(key, "key")
    elif count:
        raise ArgumentError("Restarts are random, so they need a key, such as key=jax.random.key(0).")
    return count


def tolerance(tol: object) -> float:
    if not isinstance(tol, numbers.Real) or not float(tol) >= 0:
        raise ArgumentError(f"tol must be a number that is not negative, not {tol!r}.")
    return float(tol)


def checked_level(level: object) -> float:
    if not isinstance(level, numbers.Real) or not 0 < float(level) < 1:
        raise ArgumentError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    return float(level)


def graph_of(model: object) -> DAG:
    dag = getattr(model, "dag", model)
    if not isinstance(dag, DAG):
        raise wrong_kind("This needs a directed graph: a DAG or a Network", model)
    return dag


def require_mapping(value: object, function: str, form: str) -> None:
    if not isinstance(value, Mapping):
        raise wrong_kind(f"{function} takes a mapping {form}", value)
