"""Fitting under a mesh, of which each process holds its own part of the data.

A process works on its own devices, and then all of them exchange small summaries. A process that fails sends its
error in place of its next summary, so the others raise too, and none is left waiting.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import Mesh, NamedSharding

from jbn import _errors
from jbn._arrays import Host, is_traced
from jbn._errors import ArgumentError, Error
from jbn._runtime.mesh import explicit_spec, from_host, is_alone, mesh_for, without_explicit_axes
from jbn._runtime.placement import to_device
from jbn._runtime.serialization import as_host, digest, is_key, packed, unpacked

T = TypeVar("T")
Arguments = ParamSpec("Arguments")

_FAILURE = "failure"
_together: ContextVar[bool] = ContextVar("together", default=False)


def are_several() -> bool:
    """Whether the fit in progress is one of several processes."""
    return _together.get()


def rank() -> int:
    return jax.process_index() if are_several() else 0


def is_first() -> bool:
    """Whether this process is the one that shows progress and writes files."""
    return not rank()


def across_devices(function: Callable[Arguments, T]) -> Callable[Arguments, T]:
    """Decorate a fit, so that under a mesh its batches are sharded and its processes pool their parts."""

    @wraps(function)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> T:
        if is_alone() or are_several():
            return function(*arguments, **options)
        # A mapping or a list may hold a label for each row, which would be slow to walk.
        leaves, tree = jax.tree.flatten(
            (arguments, tuple(options.items())), lambda x: isinstance(x, Mapping | list) and not _of_arrays(x)
        )

        def run(given: list[Any]) -> T:
            positional, named = jax.tree.unflatten(tree, given)
            return function(*positional, **dict(named))

        if explicit_spec(*leaves):
            traced = {i: x for i, x in enumerate(leaves) if is_traced(x)}
            return without_explicit_axes(lambda new: run([new.get(i, x) for i, x in enumerate(leaves)]), (traced,))
        if is_traced(*leaves) or (mesh := mesh_for(*leaves)) is None:
            return function(*arguments, **options)
        with from_host(mesh), _joining(mesh):
            return run([*map(_off_the_mesh, leaves)])

    return call


def _of_arrays(container: Any) -> bool:
    """Whether this is a container inside a network or a `Data`, as opposed to one of the user's."""
    return isinstance(container, dict) and all(isinstance(key, int | tuple) for key in container)


def _off_the_mesh(leaf: Any) -> Any:
    if not isinstance(leaf, jax.Array) or not isinstance(leaf.sharding, NamedSharding):
        return leaf
    if not (leaf.is_fully_addressable or leaf.is_fully_replicated):
        raise ArgumentError("An array is spread over several processes. Let each process pass its own rows instead.")
    host = to_device(as_host(leaf))
    return jax.random.wrap_key_data(host, impl=jax.random.key_impl(leaf)) if is_key(leaf) else host


@contextmanager
def _joining(mesh: Mesh) -> Iterator[None]:
    owners = {device.process_index for device in mesh.devices.flat}
    if owners == {jax.process_index()}:
        yield
        return
    if len(owners) < jax.process_count():
        raise ArgumentError("The mesh must have devices of this process only, or of every process.")
    token = _together.set(True)
    try:
        yield
        gathered("the end", ())
    except Exception as error:
        # When the runtime itself has failed, there is no one to tell.
        if not getattr(error, "known_to_all", False) and not isinstance(error, jax.errors.JaxRuntimeError):
            _exchange([np.array([_FAILURE, type(error).__name__, str(error)])])
        raise
    finally:
        _together.reset(token)


def gathered(topic: str, tree: T) -> list[T]:
    """Every process's pytree, in their order, with NumPy leaves whose shapes may differ. All must call this."""
    if not are_several():
        return [tree]
    leaves, structure = jax.tree.flatten(tree)
    messages = _exchange([np.array([topic]), *map(as_host, leaves)])
    for number, (heading, *_) in enumerate(messages):
        if heading[0] == _FAILURE:
            kind = getattr(_errors, heading[1], None)
            kind = kind if isinstance(kind, type) and issubclass(kind, Error) else Error
            raise _known_to_all(kind(f"Process {number} failed with {heading[1]}: {heading[2]}"))
    if any(message[0][0] != topic or len(message) != 1 + len(leaves) for message in messages):
        raise _known_to_all(ArgumentError("The processes are out of step. Each must make the same call to jbn."))
    return [jax.tree.unflatten(structure, message[1:]) for message in messages]


def require_same(facts: Mapping[str, Any], advice: str = "Only the data may differ.") -> None:
    """Refuse to go on unless the processes agree on each of some pytrees, whose keys say what they are."""
    if are_several():
        first, *others = gathered("agreement", [digest(fact) for fact in facts.values()])
        for number, other in enumerate(others, 1):
            for name, mine, theirs in zip(facts, first, other, strict=True):
                if mine != theirs:
                    raise ArgumentError(f"Processes 0 and {number} differ in {name}. {advice}")


def from_first(topic: str, content: bytes) -> bytes:
    """Process 0's bytes."""
    return gathered(topic, np.frombuffer(content, np.uint8))[0].tobytes()


def numbered(parts: list[tuple[Any, Any]]) -> Host:
    """Given each process's chosen rows and its number of rows, their places when the parts are laid end to end."""
    firsts = np.cumsum([0, *(int(count) for _, count in parts)])
    return np.concatenate([np.asarray(rows, np.int64) + first for (rows, _), first in zip(parts, firsts, strict=False)])


def _known_to_all(error: Exception) -> Exception:
    error.known_to_all = True  # type: ignore[attr-defined]
    return error


def _exchange(arrays: list[Host]) -> list[list[Host]]:
    content = np.frombuffer(packed(arrays), np.uint8)
    sizes = process_allgather(np.array(len(content), np.int32))
    # Rounding up lets messages of similar sizes share their compiled code.
    padded = np.pad(content, (0, (1 << int(sizes.max()).bit_length()) - len(content)))
    return [unpacked(row[:size].tobytes()) for row, size in zip(process_allgather(padded), sizes, strict=True)]
