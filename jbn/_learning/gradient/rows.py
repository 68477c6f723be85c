"""The rows of a gradient fit, with their weights and their minibatches."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray, Host, has_tracers
from jbn._errors import ArgumentError
from jbn._learning.data import Batch, fit_bucket, with_copies
from jbn._model import Network
from jbn._model.data import Cases, Data, as_data

Loss: TypeAlias = Callable[[Network, Data], jax.Array]
"""A loss for each row, or their mean."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class WeightedRows:
    data: Any
    """Cases, or a batch of sequences."""
    shares: AnyArray | None
    """Each row's weight divided by the total. None means equal shares, and lets a custom loss return their mean."""
    count: AnyArray = 0
    """The number of rows in all the data, without padding."""
    key: jax.Array | None = None
    batch_size: int | None = field(default=None, metadata={"static": True})

    def at_step(self, step: AnyArray) -> "WeightedRows":
        """All the rows, or a minibatch that is drawn with replacement."""
        if self.key is None or self.batch_size is None:
            return self
        return self.minibatch(jax.random.randint(jax.random.fold_in(self.key, step), (self.batch_size,), 0, self.count))

    def minibatch(self, chosen: jax.Array) -> "WeightedRows":
        """Its shares sum to 1 in expectation."""
        return self.taken(chosen, self.count / len(chosen))

    def taken(self, places: jax.Array, factors: AnyArray) -> "WeightedRows":
        """Some rows, with their shares times `factors`."""
        data, shares = jax.tree.map(lambda x: x[places], (self.data, self.shares))
        return WeightedRows(data, None if shares is None else shares * factors)

    def losses(self, loss: Loss, net: Network) -> jax.Array:
        return jnp.asarray(loss(net, as_data(self.data) if isinstance(self.data, Cases) else self.data))

    def mean_loss(self, loss: Loss, net: Network) -> tuple[jax.Array, jax.Array]:
        """The sum of share * loss over the rows whose loss is finite, and a mask of the others, the impossible rows."""
        losses, shape = self.losses(loss, net), self.data.shape
        if not losses.shape and self.shares is None:
            return losses, jnp.zeros(shape, bool)
        if losses.shape != shape:
            also = ", or one number" if self.shares is None else ""
            raise ArgumentError(f"loss must return a number for each row, {shape}{also}, not shape {losses.shape}.")
        shares = 1 / losses.shape[0] if self.shares is None else self.shares
        terms = jnp.where(losses == np.inf, 0, losses) * jnp.where(shares < 0, np.nan, shares)
        return terms.sum(), (losses == np.inf) & (shares > 0)

    def numbers_of(self, mask: jax.Array) -> Host:
        """The places in all the data of the rows that a mask from `mean_loss` marks."""
        return np.flatnonzero(mask)


def weighted_rows(batch: Batch, total_weight: AnyArray, *, custom_loss: bool) -> WeightedRows:
    """Concrete rows are padded to a bucket, except for a custom loss, which need not treat each row alone."""
    data, shares, count = batch.data, batch.weights_or_ones() / total_weight, batch.data.size
    if custom_loss:
        return WeightedRows(data, None if batch.weights is None else shares, count)
    if has_tracers(data, shares):
        return WeightedRows(data, shares, count)
    size = fit_bucket(count, data)
    return WeightedRows(with_copies(data, size), np.append(shares, np.zeros(size - count)), count)
