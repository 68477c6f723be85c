"""The rows of a gradient fit, laid out on the devices of a mesh. Only the loss and its gradient leave a device."""

import math
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from jbn._arrays import AnyArray, Host
from jbn._errors import ArgumentError
from jbn._learning.gradient.objective import Objective
from jbn._learning.iterative.fingerprints import of_columns
from jbn._model import dtype_of
from jbn._model.data import Cases
from jbn._runtime import mesh_for, over_rows, processes


class Marks(NamedTuple):
    weights: AnyArray
    """Zero for the copies that make the devices' parts equal."""
    numbers: AnyArray
    """Each row's place in all the data, which on one device are consecutive. A copy has -1."""
    chosen: jax.Array | None = None
    """The numbers of a minibatch."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class SpreadObjective(Objective):
    """An objective whose rows come with `Marks` in place of weights."""

    mesh: Mesh = field(metadata={"static": True})
    num_rows: int = field(metadata={"static": True})

    def minibatch(self, rows: Any, chosen: jax.Array) -> Any:
        return rows[0], rows[1]._replace(chosen=chosen)

    def marked_rows(self, rows: Any, marked: jax.Array) -> Host:
        numbers = {shard.device: np.asarray(shard.data) for shard in rows[1].numbers.addressable_shards}
        marked = jax.device_put(marked, rows[1].numbers.sharding)
        mine = np.concatenate([numbers[shard.device][np.asarray(shard.data)] for shard in marked.addressable_shards])
        return np.sort(np.concatenate(processes.gathered("impossible rows", mine))).astype(np.int64)

    def mean_loss(self, net: Any, data: Cases, weights: Any) -> tuple[jax.Array, jax.Array]:
        count = self.num_rows if weights.chosen is None else len(weights.chosen)

        def one_part(part: Any, shared: Any, _: jax.Array) -> tuple[jax.Array, jax.Array]:
            (rows, marks), (net, chosen) = part, shared
            if chosen is None:
                value, impossible = Objective.mean_loss(self, net, rows, marks.weights)
                return impossible, value * (len(rows) / count)
            return jnp.zeros(len(rows), bool), self._own_share(net, rows, marks, chosen)

        impossible, value = over_rows(self.mesh, one_part, (data, weights._replace(chosen=None)), (net, weights.chosen))
        return value, impossible

    def _own_share(self, net: Any, rows: Cases, marks: Marks, chosen: jax.Array) -> jax.Array:
        """What this device's rows add to the mean of a minibatch. One piece nearly always holds them all."""
        places = chosen - marks.numbers[0]
        mine = (places >= 0) & (places < (marks.numbers >= 0).sum())
        expected = len(chosen) * len(rows) / self.num_rows
        size = min(len(chosen), math.ceil(expected + 3 * math.sqrt(expected)))
        order = jnp.flatnonzero(mine, size=-(-len(chosen) // size) * size, fill_value=-1).reshape(-1, size)

        def loss(piece: jax.Array) -> jax.Array:
            at = places[jnp.where(piece < 0, piece[0], piece)]
            amounts = jnp.where(piece < 0, 0, marks.weights[at])
            value = Objective.mean_loss(self, net, jax.tree.map(lambda x: x[at], rows), amounts)[0]
            return value.astype(dtype_of(net)) * (size / len(chosen))

        values = lax.map(
            lambda piece: lax.cond(piece[0] < 0, lambda _: jnp.zeros((), dtype_of(net)), loss, piece), order
        )
        return jnp.sum(values)


def spread(objective: Objective, data: Any, weights: Host | None, num_rows: int) -> tuple[Objective, Any] | None:
    """Lay concrete rows out on the mesh, if there is one, and if the loss has a number for each row."""
    if (given := mesh_for()) is None:
        return None
    if not jax.eval_shape(lambda *both: jnp.asarray(objective.losses(*both)), objective.net, data).shape:
        if processes.are_several():
            raise ArgumentError("With several processes, loss must return a number for each row.")
        return None
    devices = given.devices.flat if processes.are_several() else given.local_devices
    mesh = Mesh(np.array(sorted(devices, key=lambda device: device.process_index)), ("cases",))
    count, local = len(data), len(mesh.local_devices)
    counts, sizes = np.array(processes.gathered("row counts", (count, -(-count // local)))).T
    places = np.arange(local * sizes.max())
    real, sources = places < count, np.minimum(places, count - 1)
    amounts = np.where(real, 1 if weights is None else weights[sources], 0).astype(dtype_of(objective.net))
    marks = Marks(amounts, np.where(real, places + counts[: processes.rank()].sum(), -1).astype(np.int32))
    data = jax.tree.map(_common, data, is_leaf=lambda x: isinstance(x, Cases))
    data = jax.tree.map(lambda x: np.asarray(x)[sources].astype(jax.dtypes.canonicalize_dtype(x.dtype)), data)
    sharding, length = NamedSharding(mesh, P("cases")), mesh.size * int(sizes.max())
    rows = jax.tree.map(
        lambda x: jax.make_array_from_process_local_data(sharding, x, (length, *x.shape[1:])), (data, marks)
    )
    return SpreadObjective(*(getattr(objective, x.name) for x in fields(Objective)), mesh, num_rows), rows  # type: ignore[call-arg]


def _common(data: Any) -> Any:
    """All processes must compile one program, so a column counts as complete only if it is so in every part."""
    if not isinstance(data, Cases) or not processes.are_several():
        return data
    processes.require_same({"their columns": of_columns(data)}, "Give each part the same ones, even if empty.")
    certain = processes.gathered("complete columns", np.array(data.always_observed, int))
    return replace(data, always_observed=tuple(sorted(set.intersection(*(set(x.tolist()) for x in certain)))))
