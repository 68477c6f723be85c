"""The order of a Gibbs sweep, with every Markov blanket compiled to index arrays."""

import itertools
from dataclasses import dataclass, field
from functools import lru_cache

import jax
import numpy as np

from jbn._arrays import to_device
from jbn._cpd.table import strides_of
from jbn._engine.ordering import moral_graph
from jbn._model.structure import Structure

_WIDTH = 4


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Schedule:
    """Blocks of variables that share no table, and so can be updated together.

    A variable's blanket is the tables that hold it, each with the variable's stride in it. Gaps are filled by a
    spare variable, with one state and a table of its own, that comes after the others.
    """

    kinds: tuple[int, ...] = field(metadata={"static": True})
    """The numbers of states that blocks are padded to. There are few, since each has code of its own."""
    blocks: jax.Array
    """`[blocks, 3, width]`: the variables, their sizes, and their first states among those of all variables."""
    headers: jax.Array
    """`[blocks, 3]`: the place of the block's size among `kinds`, and its first and last row of `holders`."""
    holders: jax.Array
    """`[rows, 2, width]`: a table, and the stride."""
    members: jax.Array
    """`[3, members of all families]`: a table, a variable of it, and the stride."""
    first_entries: jax.Array


@lru_cache(maxsize=16)
def schedule_of(structure: Structure) -> Schedule:
    import networkx

    sizes, offsets, spare = structure.domain.sizes, structure.domain.offsets, len(structure.families)
    holders: list[list[tuple[int, int]]] = [[] for _ in range(spare + 1)]
    for table, (family, shape) in enumerate(zip(structure.families, structure.shapes, strict=True)):
        for v, stride in zip(family, strides_of(shape), strict=True):
            holders[v].append((table, stride))
    colours = networkx.greedy_color(networkx.Graph(moral_graph(structure.families)))

    # Variables that are alike share a block, which keeps the padding small.
    order = sorted(range(spare), key=lambda v: (colours[v], _padded(sizes[v]), len(holders[v])))
    blocks, headers = [], []
    rows: list[tuple[tuple[int, int], ...]] = []
    for _, group in itertools.groupby(order, colours.get):
        alike = list(group)
        for start in range(0, len(alike), _WIDTH):
            block = [*alike[start : start + _WIDTH], *[spare] * _WIDTH][:_WIDTH]
            blocks.append([(v, 1, offsets[-1]) if v == spare else (v, sizes[v], offsets[v]) for v in block])
            first = len(rows)
            rows += itertools.zip_longest(*(holders[v] for v in block), fillvalue=(spare, 0))
            headers.append([_padded(max(size for _, size, _ in blocks[-1])), first, len(rows)])
    kinds = sorted({kind for kind, _, _ in headers})
    arrays = (
        np.swapaxes(blocks, 1, 2),
        [(kinds.index(kind), first, last) for kind, first, last in headers],
        np.swapaxes(rows, 1, 2),
        np.transpose([(table, v, stride) for v, held in enumerate(holders) for table, stride in held]),
        structure.offsets,
    )
    return Schedule(tuple(kinds), *(to_device(np.array(array, np.int32)) for array in arrays))


def _padded(size: int) -> int:
    return 1 << max(size - 1, 1).bit_length()
