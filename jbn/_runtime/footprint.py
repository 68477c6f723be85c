"""Quick estimates of the memory that a cached plan or program holds."""

from dataclasses import dataclass, field
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr

_BYTES_PER_OBJECT = 48
_MAX_DEPTH = 7
_MAX_WALKED = 12
"""A longer list of plain values, such as the steps of a program, is estimated from its last item."""

# XLA does not report the size of CPU code. These follow the growth of resident memory.
_BYTES_PER_PROGRAM = 2**20
_BYTES_PER_EQUATION = 2**13


@dataclass(slots=True)
class Footprint:
    own_bytes: int = 0
    """Of Python's objects and of machine code."""
    arrays: dict[int, int] = field(default_factory=dict)
    """The bytes of each array, by its identity, since several entries of a cache may hold the same one."""


def footprint(value: Any, program: ClosedJaxpr | None = None) -> Footprint:
    result = Footprint(0 if program is None else _BYTES_PER_PROGRAM)
    held, unread, seen = [value], [] if program is None else [program], set()
    while unread:
        if id(jaxpr := unread.pop()) not in seen:
            seen.add(id(jaxpr))
            result.own_bytes += _BYTES_PER_EQUATION * len(jaxpr.eqns)
            held += [x for x in getattr(jaxpr, "consts", ()) if not isinstance(x, jax.core.Tracer)]
            for option in (x for equation in jaxpr.eqns for x in equation.params.values()):
                unread += [x for x in (option if isinstance(option, tuple) else [option]) if hasattr(x, "eqns")]
    result.own_bytes += _object_bytes(held, _MAX_DEPTH, result.arrays, set())
    return result


def _object_bytes(value: Any, depth: int, arrays: dict[int, int], seen: set[int]) -> int:
    """The bytes of Python's objects in a value. Its arrays are added to `arrays`."""
    if isinstance(value, int) or id(value) in seen or not depth or callable(value):
        return 8
    seen.add(id(value))
    if isinstance(value, bytes) or hasattr(value, "nbytes"):
        arrays[id(value)] = len(value) if isinstance(value, bytes) else value.nbytes
        return _BYTES_PER_OBJECT
    fields = getattr(value, "__dict__", None)
    parts = fields or value
    parts = list(parts.values()) if isinstance(parts, dict) else parts
    if not isinstance(parts, list | tuple) or not parts:
        return _BYTES_PER_OBJECT
    num_arrays = len(arrays)
    last = _object_bytes(parts[-1], depth - 1, arrays, seen)
    if len(parts) > _MAX_WALKED and len(arrays) == num_arrays and not fields:
        return last * len(parts)
    return _BYTES_PER_OBJECT + last + sum([_object_bytes(part, depth - 1, arrays, seen) for part in parts[:-1]])
