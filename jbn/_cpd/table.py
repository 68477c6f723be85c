"""The conditional probability table, and row-wise arithmetic on many tables laid end to end."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray, Host, is_traced, namespace, nan_if, real_array, stop_gradients
from jbn._cpd.base import CPD, Bound, Family
from jbn._cpd.captions import captioned
from jbn._errors import ModelError, listing
from jbn._runtime import barrier, to_device

ROW_TOLERANCE = 0.01
"""How far from 1 a row may sum and still count as rounded."""

_MAX_FOLDED = 2**13
_MAX_UNROLLED = 8
"""XLA adds the columns of short rows twice as fast as it reduces each row."""


@captioned
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Table(CPD):
    """P(child | parents) as an array. The axes are the parents in declared order, then the child.

    `network` checks the table, since only it knows the variable's name and shape.

    >>> wet_given_rain = Table([[0.9, 0.1], [0.2, 0.8]])
    """

    probs: Any

    def _bind(self, family: Family) -> Bound:
        table = real_array(self.probs)
        if table is not None and table.shape == family.sizes:
            return Bound(None, table)
        problem = "is not a rectangular array of real numbers" if table is None else f"has shape {table.shape}"
        raise ModelError(
            f"The table of {family.names[-1]!r} {problem}. It must be numbers of shape {family.sizes}, "
            f"with axes {listing(family.names)}.",
            variable=family.names[-1],
        )


def normalized_table(table: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A traced table with each row divided by its sum, and whether some row is not proportional to a distribution."""
    if table.shape[-1] > _MAX_UNROLLED:
        totals, least = table.sum(-1), table.min(-1)
    else:
        columns = jnp.unstack(table, axis=-1)
        totals, least = reduce(jnp.add, columns), reduce(jnp.minimum, columns)
    return table / totals[..., None], ~((least >= 0) & (totals > 0) & (totals < np.inf)).all()


def strides_of(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


class Rows:
    """Where the rows lie in a flat buffer that holds tables of the given shapes end to end.

    One buffer keeps the cost of a call, and the size of a traced program, independent of the number of tables.
    """

    def __init__(self, shapes: Sequence[tuple[int, ...]]) -> None:
        counts = np.array([math.prod(shape[:-1]) for shape in shapes], np.int64)
        self.runs = tuple(zip(counts.tolist(), [shape[-1] for shape in shapes], strict=True))
        """For each table, the number of its rows and their length."""
        self.lengths = np.repeat(np.array([shape[-1] for shape in shapes], np.int64), counts)
        self.starts = np.cumsum(self.lengths) - self.lengths
        self.row_of = np.repeat(np.arange(len(self.lengths), dtype=np.int32), self.lengths)

    def _segments(self) -> AnyArray:
        """XLA would take seconds to fold a sum over many constant entries, which takes a millisecond to run."""
        return barrier(self.row_of) if len(self.row_of) > _MAX_FOLDED else self.row_of

    def sums(self, entries: AnyArray) -> AnyArray:
        """For every entry, the sum of its row."""
        totals = self.totals(entries)
        return totals[self.row_of] if is_traced(totals) else np.repeat(totals, self.lengths)

    def totals(self, entries: AnyArray) -> AnyArray:
        """The sum of each row."""
        if is_traced(entries):
            return jax.ops.segment_sum(entries, self._segments(), len(self.starts), indices_are_sorted=True)
        return np.add.reduceat(entries, self.starts)

    def normalize(self, entries: AnyArray) -> AnyArray:
        return entries / self.sums(entries)

    def distributions(self, entries: jax.Array) -> jax.Array:
        """Normalise traced entries. If one is invalid, all are NaN, so that no pruning can hide it."""
        normalized: jax.Array = nan_if(self.has_fault(entries), self.normalize(entries))
        return normalized

    def maxima(self, entries: AnyArray) -> AnyArray:
        """The largest entry of each row. It has no derivative, since it is only for rescaling."""
        if is_traced(entries):
            constant = stop_gradients(entries)
            return jax.ops.segment_max(constant, self._segments(), len(self.starts), indices_are_sorted=True)
        return np.maximum.reduceat(entries, self.starts)

    @np.errstate(all="ignore")
    def softmax(self, logits: AnyArray, support: AnyArray) -> jax.Array:
        """Exponentiate and normalise each row, with zero wherever `support` is false."""
        xp = namespace(logits, support)
        logits = xp.where(support, logits, -np.inf)
        return to_device(self.normalize(xp.exp(logits - self.maxima(logits)[self.row_of])))

    def first_fault(self, entries: Host, *, normalized: bool = True) -> tuple[int, str] | None:
        """Find an entry whose row is not a distribution, and say what is wrong with it.

        Unless the rows must be `normalized`, a row need only be proportional to a distribution.
        """
        if (bad := np.flatnonzero(~np.isfinite(entries) | (entries < 0))).size:
            return int(bad[0]), f"holds {entries[bad[0]]:g}; probabilities must be finite and not negative"
        with np.errstate(over="ignore"):
            totals = self.totals(entries)
        # The slack keeps 0.33 + 0.33 + 0.33 on the right side of the limit in binary.
        wrong = np.abs(totals - 1) > ROW_TOLERANCE + 1e-6 if normalized else (totals == 0) | (totals == np.inf)
        if (bad := np.flatnonzero(wrong)).size:
            problem = f"sums to {totals[bad[0]]:.6g}; each row must sum to 1, within {ROW_TOLERANCE}"
            return int(self.starts[bad[0]]), problem
        return None

    def has_fault(self, entries: jax.Array) -> jax.Array:
        """Whether some row of traced entries is not proportional to a distribution."""
        totals = self.totals(entries)
        faulty: jax.Array = (entries < 0).any() | ~((totals > 0) & (totals < np.inf)).all()
        return faulty

    def renormalize(self, entries: Host, dtype: np.dtype[Any]) -> Host:
        """Divide rounded rows by their sums. Rows as near to 1 as `dtype` allows keep their bits."""
        sums = self.sums(entries)
        is_exact = np.abs(sums - 1) <= 4 * np.finfo(dtype).eps
        return np.where(is_exact, entries, entries / sums).astype(dtype)
