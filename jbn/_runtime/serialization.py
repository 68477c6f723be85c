"""What leaves the process: arrays as bytes, digests that are the same in any process, and exported programs."""

import hashlib
import io
from collections.abc import Iterable
from functools import partial
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import Host
from jbn._errors import ArgumentError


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


def refuse_serialized_exports(*classes: type) -> None:
    """Say what to do where `Exported.serialize` meets one of these pytrees. JAX would advise registering it."""

    def refuse(name: str, _: object) -> NoReturn:
        raise ArgumentError(
            f"A serialised program runs without jbn, so it can neither take nor return a {name}. Export a function of "
            "arrays that closes over the network, such as "
            "lambda codes: dict(jbn.marginals(net, net.from_codes(codes)))."
        )

    for one in classes:
        refusal = partial(refuse, one.__name__)
        jax.export.register_pytree_node_serialization(
            one, serialized_name=f"jbn.{one.__name__}", serialize_auxdata=refusal, deserialize_auxdata=refusal
        )


def digest(tree: Any) -> str:
    """Of the arrays, numbers and text in a pytree, and where it has None. Static fields do not count."""
    hasher = hashlib.sha256()
    for leaf in jax.tree.leaves(tree, lambda x: x is None):
        array = as_host(repr(leaf) if leaf is None or isinstance(leaf, int) else leaf)
        hasher.update(f"{array.dtype.name}{array.shape}".encode() + array.tobytes())
    return hasher.hexdigest()
