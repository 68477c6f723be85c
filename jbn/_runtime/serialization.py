"""Arrays as bytes, and their digests, which are the same in any process and on any day."""

import hashlib
import io
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import Host


def is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def as_host(leaf: Any) -> Host:
    return np.asarray(jax.random.key_data(leaf) if is_key(leaf) else leaf)


def packed(arrays: Iterable[Host]) -> bytes:
    stream = io.BytesIO()
    for array in arrays:
        np.save(stream, array, allow_pickle=False)
    return stream.getvalue()


def unpacked(content: bytes) -> list[Host]:
    stream, arrays = io.BytesIO(content), []
    while stream.tell() < len(content):
        arrays.append(np.load(stream, allow_pickle=False))
    return arrays


def digest(tree: Any) -> str:
    """Of the arrays, numbers and text in a pytree, and where it has None. Static fields do not count."""
    hasher = hashlib.sha256()
    for leaf in jax.tree.leaves(tree, lambda x: x is None):
        array = as_host(repr(leaf) if leaf is None or isinstance(leaf, int) else leaf)
        hasher.update(f"{array.dtype.name}{array.shape}".encode() + array.tobytes())
    return hasher.hexdigest()
