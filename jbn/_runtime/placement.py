"""Turning NumPy arrays into JAX arrays, with as little copying and waiting as can be."""

import os
from functools import cache
from typing import Any

import jax
import numpy as np

from jbn._arrays import AnyArray, Host
from jbn._runtime import forks
from jbn._runtime.xla import backend_is_cpu

_COPIED_AT_ONCE = 2**16
"""The bytes up to which XLA surely copies an array in the calling thread. It hands larger ones to its own threads."""

_SMALL = 2**13


def to_device(array: AnyArray) -> jax.Array:
    """Make a JAX array that stays concrete even while a caller's function is being traced."""
    if isinstance(array, jax.Array):
        return array
    is_large = getattr(array, "nbytes", 0) > _COPIED_AT_ONCE
    with jax.core.eval_context():
        placed: jax.Array = jax.device_put(_aligned(array) if is_large and _is_better_copied(array) else array)
    # A copy that is under way at a fork would never end in the child.
    return placed.block_until_ready() if is_large else placed


def _is_better_copied(array: Host) -> bool:
    """If XLA has to copy an array, it needs its threads, and keeps the original in memory until a later call."""
    is_misaligned = isinstance(array, np.ndarray) and array.flags.c_contiguous and array.ctypes.data % 64 != 0
    return forks.is_stranded or (is_misaligned and backend_is_cpu())


def _aligned(array: Host) -> Host:
    """A copy that XLA on a CPU adopts without the help of a thread."""
    copy = aligned_zeros(array.shape, jax.dtypes.canonicalize_dtype(array.dtype))
    copy[...] = array
    return copy


def to_device_quickly(array: AnyArray) -> jax.Array:
    """`to_device` in a third of the time if the array is small, for the results of calls that take microseconds.

    The quick way commits the array to its device, so it is taken only where there is no other.
    """
    if isinstance(array, jax.Array) or array.size >= _SMALL:
        return to_device(array)
    if forks.is_stranded or not (sharding := _only_device(os.getpid())):
        return to_device(array)
    placed: jax.Array = jax.make_array_from_callback(array.shape, sharding, lambda _: array)
    return placed


@cache
def _only_device(process: int) -> jax.sharding.Sharding | None:
    """A forked process may have a new backend, so each process asks for itself."""
    first, *others = jax.devices()
    is_plain = not others and first.platform == "cpu"
    return to_device(np.zeros(1, np.int8)).sharding if is_plain else None


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> Host:
    """Zeros on a 64-byte boundary, which JAX takes over on a CPU without a copy."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    skip = -raw.ctypes.data % 64
    aligned: Host = raw[skip : skip + size].view(dtype).reshape(shape)
    return aligned
