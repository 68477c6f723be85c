"""Sharing work among the devices of a mesh."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractMesh, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from jbn._arrays import is_traced

AnyMesh: TypeAlias = Mesh | AbstractMesh
T = TypeVar("T")

_lent: ContextVar[Mesh | None] = ContextVar("lent", default=None)


@cache
def is_alone() -> bool:
    """Whether there is one device, so that a call of microseconds need not look for a mesh."""
    return bool(jax.device_count() == 1)


def mesh_for(*arrays: Any) -> Any:
    """The mesh to share work on these arrays over: that of `jax.set_mesh`, or else the one that they are sharded on.

    It is None for one device, and inside a `shard_map`, where the work is shared already. Under a trace it is
    abstract. Otherwise it is a `Mesh`, which may span processes.
    """
    ambient = jax.sharding.get_abstract_mesh()
    if ambient.manual_axes:
        return None
    if is_traced(*arrays):
        meshes = [ambient, *(jax.typeof(x).sharding.mesh for x in arrays if is_traced(x))]
    else:
        try:
            current = jax.sharding.get_mesh()
        except ValueError:  # while JAX traces it tells no devices, so concrete work stays on this process's cores
            return None
        shardings = [x.sharding for x in arrays if isinstance(x, jax.Array)]
        spread = [x.mesh for x in shardings if isinstance(x, NamedSharding) and not x.is_fully_replicated]
        meshes = [current, _lent.get(), *spread]
    return next((mesh for mesh in meshes if mesh is not None and mesh.size > 1), None)


def local_part(mesh: Mesh | None) -> Mesh | None:
    """The devices of a mesh that belong to this process, along one axis, if there are several."""
    devices = [] if mesh is None else mesh.local_devices
    return Mesh(np.array(devices), ("cases",)) if len(devices) > 1 else None


def split_among(mesh: Mesh | None, rows: T) -> T:
    """Put concrete rows on a mesh from `local_part`, if they divide evenly. A compiled function follows them."""
    if mesh is None or len(jax.tree.leaves(rows)[0]) % mesh.size:
        return rows
    placed: T = jax.device_put(rows, NamedSharding(mesh, P(mesh.axis_names)))
    return placed


@contextmanager
def from_host(mesh: Mesh) -> Iterator[None]:
    """Keep a mesh for the concrete batches that ask `mesh_for`, and leave all other arrays off it."""
    token = _lent.set(mesh)
    try:
        with jax.set_mesh(None):
            yield
    finally:
        _lent.reset(token)


def leading_axes(*arrays: Any) -> Any:
    """The Explicit axes that the first dimension of any of these arrays is sharded on, or None."""
    specs = (jax.typeof(x).sharding.spec for x in arrays if isinstance(x, jax.Array))
    return next((spec[0] for spec in specs if len(spec) and spec[0] is not None), None)


def without_explicit_axes(function: Callable[..., T], arguments: tuple[Any, ...], *spec: Any) -> T:
    """Call a function with the mesh's axes made Auto, and shard each array of its result by `spec`.

    On Explicit axes every gather and reshape would have to name the sharding of its result. Concrete arguments
    stay concrete.
    """
    leaves, tree = jax.tree.flatten(arguments)
    traced = {i: x for i, x in enumerate(leaves) if is_traced(x)}

    def call(given: dict[int, jax.Array]) -> T:
        return function(*jax.tree.unflatten(tree, [given.get(i, x) for i, x in enumerate(leaves)]))

    mesh = mesh_for(*leaves)
    with jax.sharding.use_abstract_mesh(mesh):
        result: T = jax.sharding.auto_axes(call, axes=mesh.explicit_axes, out_sharding=P(*spec))(traced)
    return result


def explicit_spec(*arrays: Any) -> tuple[Any, ...]:
    """The spec of the first traced array that is sharded on Explicit axes, or `()`. In a `shard_map` none counts."""
    specs = (tuple(jax.typeof(x).sharding.spec) for x in arrays if is_traced(x))
    spec = next(filter(any, specs), ())
    return spec if spec and mesh_for(*arrays) is not None else ()


def varying_with(tree: T, others: Any) -> T:
    """In the caller's `shard_map`, mark arrays as differing among devices wherever any of `others` does.

    A loop's carry must start with the type that it ends with. Elsewhere this does nothing.
    """

    def axes(array: Any) -> frozenset[Any]:
        return frozenset(jax.typeof(array).manual_axis_type.varying if is_traced(array) else ())

    if not (every := frozenset().union(*map(axes, jax.tree.leaves((tree, others))))):
        return tree
    marked: T = jax.tree.map(lambda x: jax.lax.pcast(x, tuple(sorted(every - axes(x), key=str)), to="varying"), tree)
    return marked


def over_rows(
    mesh: AnyMesh, function: Callable[[Any, Any, jax.Array], tuple[Any, Any]], rows: Any, shared: Any = ()
) -> tuple[Any, Any]:
    """Call `function(rows, shared, real)` on each device, with its part of the first axis of the pytree `rows`.

    The function returns a pytree with that axis, and one to be summed over the devices. The last row is repeated
    until the parts are equal, and `real` is False for the copies. On Explicit axes the result is sharded as `rows`
    is. There must be a row. Call this under `jit`.
    """
    leaves, axes = jax.tree.leaves(rows), tuple(mesh.axis_names)
    count, given = len(leaves[0]), leading_axes(*leaves)
    spare, explicit = -count % mesh.size, tuple(mesh.explicit_axes)

    def placed(x: Any, *spec: Any) -> Any:
        return jax.sharding.reshard(x, NamedSharding(mesh, P(*spec))) if explicit else x

    def split(x: Any) -> Any:
        if spare:
            x = placed(jnp.asarray(x))[jnp.minimum(jnp.arange(count + spare), count - 1)]
        return placed(x, explicit)

    def one_part(part: Any, shared: Any) -> tuple[Any, Any]:
        size = (count + spare) // mesh.size
        by_row, summed = function(part, shared, jax.lax.axis_index(axes) * size + jnp.arange(size) < count)
        return by_row, jax.lax.psum(summed, axes)

    mapped = jax.shard_map(one_part, mesh=mesh, in_specs=(P(axes), P()), out_specs=(P(axes), P()), check_vma=False)
    by_row, summed = mapped(jax.tree.map(split, rows), jax.tree.map(placed, shared))
    return jax.tree.map(lambda x: placed(placed(x)[:count] if spare else x, given), by_row), summed
