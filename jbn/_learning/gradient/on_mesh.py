"""The rows of a gradient fit, sharded over the devices of a mesh. Only the loss and its gradient leave a device."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from jbn._arrays import AnyArray, Host
from jbn._errors import ArgumentError
from jbn._learning.data import fit_bucket, with_copies
from jbn._learning.gradient.rows import Loss, WeightedRows
from jbn._learning.iterative import columns_in
from jbn._model import Network, dtype_of
from jbn._model.data import Cases
from jbn._runtime import mesh_for, over_rows, processes


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, kw_only=True)
class ShardedRows(WeightedRows):
    numbers: jax.Array
    """Each row's place in all the data, or -1 for padding. On one device the places are consecutive."""
    chosen: jax.Array | None = None
    """The places of a minibatch."""
    mesh: Mesh = field(metadata={"static": True})
    largest_part: float = field(metadata={"static": True})
    """Roughly the largest fraction of the rows that one device holds."""

    def minibatch(self, chosen: jax.Array) -> "ShardedRows":
        return replace(self, chosen=chosen)

    def numbers_of(self, mask: jax.Array) -> Host:
        numbers = {shard.device: np.asarray(shard.data) for shard in self.numbers.addressable_shards}
        shards = jax.device_put(mask, self.numbers.sharding).addressable_shards
        mine = np.concatenate([numbers[shard.device][np.asarray(shard.data)] for shard in shards])
        return np.sort(np.concatenate(processes.gathered("impossible rows", mine))).astype(np.int64)

    def mean_loss(self, loss: Loss, net: Network) -> tuple[jax.Array, jax.Array]:
        def on_device(part: Any, shared: Any, _: jax.Array) -> tuple[jax.Array, jax.Array]:
            (data, shares, numbers), (net, count, chosen) = part, shared
            rows = WeightedRows(data, shares, count)
            if chosen is None:
                return rows.mean_loss(loss, net)[::-1]
            return jnp.zeros(len(shares), bool), self._minibatch_loss(loss, net, rows, numbers, chosen)

        rows, shared = (self.data, self.shares, self.numbers), (net, self.count, self.chosen)
        impossible, value = over_rows(self.mesh, on_device, rows, shared)
        return value, impossible

    def _minibatch_loss(
        self, loss: Loss, net: Network, rows: WeightedRows, numbers: jax.Array, chosen: jax.Array
    ) -> jax.Array:
        """What one device's `rows` add to the loss. They run in tiles, and one nearly always has them all."""
        places, expected = chosen - numbers[0], len(chosen) * self.largest_part
        mine = (places >= 0) & (places < (numbers >= 0).sum())
        size = min(len(chosen), math.ceil(expected + 3 * math.sqrt(expected)))
        tiles = jnp.flatnonzero(mine, size=-(-len(chosen) // size) * size, fill_value=-1).reshape(-1, size)

        def tile_loss(tile: jax.Array) -> jax.Array:
            taken = rows.taken(places[jnp.where(tile < 0, tile[0], tile)], (tile >= 0) * rows.count / len(chosen))
            return taken.mean_loss(loss, net)[0].astype(dtype_of(net))

        zero = jnp.zeros((), dtype_of(net))
        return jnp.sum(lax.map(lambda tile: lax.cond(tile[0] < 0, lambda _: zero, tile_loss, tile), tiles))


def sharded(rows: WeightedRows, count: int, loss: Loss, net: Network) -> WeightedRows:
    """Shard this process's `count` concrete rows, if there is a mesh and the loss has a number for each row."""
    if (given := mesh_for()) is None:
        return rows
    if not jax.eval_shape(lambda rows, net: rows.losses(loss, net), rows, net).shape:
        if processes.are_several():
            raise ArgumentError("With several processes, loss must return a number for each row.")
        return rows
    devices = given.devices.flat if processes.are_several() else given.local_devices
    mesh = Mesh(np.array(sorted(devices, key=lambda device: device.process_index)), ("cases",))
    local = len(mesh.local_devices)
    counts, sizes = np.array(processes.gathered("row counts", (count, fit_bucket(-(-count // local), rows.data)))).T
    places = np.arange(local * (size := int(sizes.max())))
    shares = 1 / rows.count if rows.shares is None else with_copies(rows.shares, len(places))
    shares = np.where(places < count, shares, 0).astype(dtype_of(net))
    numbers = np.where(places < count, places + counts[: processes.rank()].sum(), -1).astype(np.int32)
    data = with_copies(jax.tree.map(_common, rows.data, is_leaf=lambda x: isinstance(x, Cases)), len(places))

    def on_mesh(x: Host) -> AnyArray:
        x, shape = np.asarray(x, jax.dtypes.canonicalize_dtype(x.dtype)), (mesh.size * size, *x.shape[1:])
        return jax.make_array_from_process_local_data(NamedSharding(mesh, P("cases")), x, shape)

    data, shares, numbers = jax.tree.map(on_mesh, (data, shares, numbers))
    part = 1 / max(1, round(rows.count / size))
    return ShardedRows(
        data, shares, rows.count, rows.key, rows.batch_size, numbers=numbers, mesh=mesh, largest_part=part
    )


def _common(data: Any) -> Any:
    """All processes must compile one program, so a column counts as complete only if it is so in every part."""
    if not isinstance(data, Cases) or not processes.are_several():
        return data
    processes.require_same({"their columns": columns_in(data)}, "Give each part the same ones, even if empty.")
    complete = processes.gathered("complete columns", np.array(data.always_observed, int))
    return replace(data, always_observed=tuple(sorted(set.intersection(*(set(x.tolist()) for x in complete)))))
