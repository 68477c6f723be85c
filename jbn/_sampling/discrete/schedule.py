"""The order of a sweep of single-site updates, with every Markov blanket compiled to index arrays."""

import itertools
from dataclasses import dataclass, field

import jax
import numpy as np

from jbn._cpd import strides_of
from jbn._engine.plan import moral_graph
from jbn._model.layout import Decompositions, Structure
from jbn._runtime import cached, to_device
from jbn._sampling.discrete.colours import Colours

_WIDTH = 4


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Schedule:
    """Bundles of variables that share no table, and so can be updated together.

    A variable's blanket is the tables that hold it, each with the variable's stride in it. Gaps are filled by a
    spare variable, with one state and a table of its own, that comes after the others.
    """

    kinds: tuple[int, ...] = field(metadata={"static": True})
    """The numbers of states that bundles are padded to. There are few, since each has code of its own."""
    bundles: jax.Array
    """`[bundles, 3, width]`: the variables, their sizes, and their first states among those of all variables."""
    headers: jax.Array
    """`[bundles, 5]`: the place of its size among `kinds`, and its spans of `holders` and `compact_holders`."""
    holders: jax.Array
    """`[rows, 2, width]`: a table, and the stride."""
    members: jax.Array
    """`[3, members of all families]`: a table, a variable of it, and the stride."""
    first_entries: jax.Array
    compact_holders: jax.Array
    """`[rows, 2]`: a place in a bundle, and a compact CPD that holds the variable there."""
    colour_of: jax.Array
    """For each variable that is updated, its colour. A sweep takes the colours in order."""
    colours: Colours | None = field(default=None, metadata={"static": True})
    """The schedule for an accelerator, which takes the place of the bundles."""


@cached
def schedule_of(structure: Structure, visible: int, decompositions: Decompositions) -> Schedule:
    import networkx

    sizes, offsets, spare = structure.domain.sizes, structure.domain.offsets, len(structure.families)
    holders: list[list[tuple[int, int]]] = [[] for _ in range(spare + 1)]
    links = {link for cpd in decompositions for link in cpd}
    scopes = [family for table, family in enumerate(structure.families) if table not in links]
    for family in scopes:
        for v, stride in zip(family, strides_of(structure.shapes[family[-1]]), strict=True):
            holders[v].append((family[-1], stride))
    in_compact: list[list[int]] = [[] for _ in range(spare + 1)]
    for number, cpd in enumerate(decompositions):
        scopes.append(tuple({v for link in cpd for v in structure.families[link] if v < visible}))
        for v in scopes[-1]:
            in_compact[v].append(number)
    graph = moral_graph(tuple(v for v in scope if v < visible) for scope in scopes)
    colours = networkx.greedy_color(networkx.Graph(graph))

    # Variables that are alike share a bundle, which keeps the padding small.
    order = sorted(range(visible), key=lambda v: (colours[v], _padded(sizes[v]), len(holders[v])))
    compact_rows = [(0, 0)]
    bundles, headers = [], []
    rows: list[tuple[tuple[int, int], ...]] = []
    for _, group in itertools.groupby(order, colours.get):
        alike = list(group)
        for start in range(0, len(alike), _WIDTH):
            bundle = [*alike[start : start + _WIDTH], *[spare] * _WIDTH][:_WIDTH]
            bundles.append([(v, 1, offsets[-1]) if v == spare else (v, sizes[v], offsets[v]) for v in bundle])
            first, first_compact = len(rows), len(compact_rows)
            compact_rows += [(slot, cpd) for slot, v in enumerate(bundle) for cpd in in_compact[v]]
            rows += itertools.zip_longest(*(holders[v] for v in bundle), fillvalue=(spare, 0))
            headers.append(
                [_padded(max(size for _, size, _ in bundles[-1])), first, len(rows), first_compact, len(compact_rows)]
            )
    kinds = sorted({kind for kind, *_ in headers})
    arrays = (
        np.swapaxes(bundles, 1, 2),
        [(kinds.index(kind), *spans) for kind, *spans in headers],
        np.swapaxes(rows, 1, 2),
        np.transpose([(table, v, stride) for v, held in enumerate(holders) for table, stride in held]),
        structure.offsets,
        compact_rows,
        [colours[v] for v in range(visible)],
    )
    return Schedule(tuple(kinds), *(to_device(np.array(array, np.int32)) for array in arrays))  # type: ignore[arg-type]


def _padded(size: int) -> int:
    return 1 << max(size - 1, 1).bit_length()
