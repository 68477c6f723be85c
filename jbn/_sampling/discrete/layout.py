"""A directed model as index arrays."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import jax
import numpy as np

from jbn._arrays import Host
from jbn._cpd import Rows, strides_of
from jbn._model.layout import Structure
from jbn._runtime import cached, to_device
from jbn._sampling.discrete.compact_cpds import Links, link_shapes
from jbn._sampling.discrete.levels import Levels, levels_of
from jbn._sampling.discrete.packing import as_table
from jbn._sampling.loopy.messages import segment_log_sums
from jbn._sampling.parallel import TILE_SIZE, wide_tile_size


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Layout:
    """How to walk tables that lie end to end in a flat buffer, parents before children."""

    steps: jax.Array
    """`[variables, 6]`: the variable, its size, its first entry, its span of `parents`, and its search depth."""
    parents: jax.Array
    """`[edges, 2]`: a parent, and its stride in the child's table."""
    row_of: jax.Array
    """For each entry, its row."""
    row_starts: jax.Array
    state_of: jax.Array
    """For each entry, the child's state, among the states of all variables end to end."""
    variable_of: jax.Array
    """For each of those states, its variable."""
    first_states: jax.Array
    """For each variable that users see, its first state."""
    owners: jax.Array
    """`variable_of`, for the states of those variables."""
    code_dtype: np.dtype[np.signedinteger] = field(metadata={"static": True})
    levels: Levels | None = field(default=None, metadata={"static": True})
    """The schedule for an accelerator. A CPU has none, so that layouts of the same sizes share its compiled code."""
    tile_size: int = field(default=TILE_SIZE, metadata={"static": True})

    def as_wide(self, samples: int, compact: Links | None = None) -> "Layout":
        """With the schedule for an accelerator, and tiles that suit so many samples. The arrays must be concrete."""
        shapes = () if compact is None else link_shapes(as_table(compact.links), as_table(compact.spans))
        levels = levels_of(as_table(self.steps), as_table(self.parents), shapes)
        return replace(self, levels=levels, tile_size=wide_tile_size(len(self.steps), samples))

    def row_sums(self, entries: jax.Array) -> jax.Array:
        """For every entry, the sum of its row."""
        return jax.ops.segment_sum(entries, self.row_of, len(self.row_starts), indices_are_sorted=True)[self.row_of]

    def row_maxima(self, entries: jax.Array) -> jax.Array:
        return jax.ops.segment_max(entries, self.row_of, len(self.row_starts), indices_are_sorted=True)[self.row_of]

    def row_log_sums(self, logs: jax.Array) -> jax.Array:
        return segment_log_sums(logs, self.row_of, len(self.row_starts))[self.row_of]


def lay_out(
    families: Sequence[Sequence[int]], sizes: Sequence[int], order: Sequence[int], visible: int, *, padded: bool = False
) -> Layout:
    """Lay out tables in the order of `families`, each of which ends with its child. `order` is a topological one.

    With `padded`, lengths are rounded up to powers of 4, so that similar models share their compiled code. The
    padding of the buffer is one further row.
    """
    shapes = [tuple(sizes[v] for v in family) for family in families]
    rows, first_states = Rows(shapes), np.cumsum([0, *sizes])[[family[-1] for family in families]]
    places = np.arange(len(rows.row_of)) - rows.starts[rows.row_of]
    return replace(
        lay_out_walk(families, sizes, order, visible, padded=padded),
        row_of=_indices(rows.row_of, len(rows.starts) if padded else None),
        row_starts=_indices(rows.starts, len(rows.row_of) if padded else None),
        state_of=_indices(np.repeat(first_states, [*map(math.prod, shapes)]) + places, 0 if padded else None),
    )


def lay_out_walk(
    families: Sequence[Sequence[int]], sizes: Sequence[int], order: Sequence[int], visible: int, *, padded: bool = False
) -> Layout:
    """As `lay_out`, but the arrays over entries and rows are empty. That is enough to draw from given thresholds."""
    shapes = [tuple(sizes[v] for v in family) for family in families]
    offsets = [0, *itertools.accumulate(map(math.prod, shapes))]
    place = {family[-1]: i for i, family in enumerate(families)}
    steps, parents = [], [(0, 0)]
    for v in order:
        first = len(parents)
        parents += zip(families[place[v]][:-1], strides_of(shapes[place[v]]), strict=False)
        steps.append((v, sizes[v], offsets[place[v]], first, len(parents), (sizes[v] - 1).bit_length()))
    variable_of, none = np.repeat(np.arange(len(sizes)), sizes), _indices(np.empty(0))
    return Layout(
        steps=_indices(np.array(steps)),
        parents=_indices(np.array(parents), 0 if padded else None),
        row_of=none,
        row_starts=none,
        state_of=none,
        variable_of=_indices(variable_of),
        first_states=_indices(np.cumsum([0, *sizes])[:visible]),
        owners=_indices(variable_of[variable_of < visible]),
        code_dtype=np.min_scalar_type(-max(sizes)),
    )


def _indices(array: Host, padding: int | None = None) -> jax.Array:
    """With a `padding`, that fills the array up to a power of 4."""
    if padding is not None:
        length = 4 ** -(-len(array).bit_length() // 2)
        array = np.concatenate([array, np.full((length - len(array), *array.shape[1:]), padding)])
    return to_device(array.astype(np.int32))


@cached
def layout_of(structure: Structure, visible: int) -> Layout:
    return lay_out(structure.families, structure.domain.sizes, structure.domain.positions(structure.dag.order), visible)
