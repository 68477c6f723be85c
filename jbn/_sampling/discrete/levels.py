"""The static schedule of ancestral sampling: the variables of a topological level are drawn in one step."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jbn._arrays import AnyArray, Host
from jbn._runtime import cached
from jbn._sampling.discrete.packing import Run, Table, pack, padded
from jbn._sampling.loopy.messages import PROPOSAL_STEPS

_DRAW_WORK = 8
"""That of a draw's random number and its store, in units of one gather."""
_STEP_WORK = 32
"""That of a step's launches, for each sample of a full tile."""
_SETTLING_STEPS = 16


class LevelSteps(NamedTuple):
    """A run of steps. Each array starts with `[steps, width]`, and `first_row` is `[steps]`."""

    first_row: AnyArray
    """The step's draws fill consecutive rows of the codes, from this one on."""
    variables: AnyArray
    """-1 for padding, which has one state."""
    sizes: AnyArray
    first_entries: AnyArray
    parents: AnyArray
    """`[..., parents, 2]`: the row of a parent, and its stride."""


@dataclass(frozen=True, eq=False)
class Levels:
    runs: tuple[tuple[LevelSteps, int], ...]
    """Each with the depth of its binary search."""
    row_of: Host
    """For each variable, its row of the codes."""
    variable_of: Host
    """For each row, its variable, or -1 for padding."""
    compact: tuple[Run, ...]
    """The compact CPDs. Their shapes are those of `link_shapes`."""
    propagation_steps: int
    """How long loopy propagation runs for a proposal. An accelerator does not look at whether it has converged."""


@cached
def levels_of(steps: Table, edges: Table, compact_shapes: Table) -> Levels:
    """`steps` and `edges` are the `steps` and `parents` of a `Layout`."""
    count = len(steps)
    # The last row describes padding, whose index is -1.
    numbers, parents = np.array([*sorted(steps), (-1, 1, 0, 0, 0, 0)], np.int32), [list[tuple[int, ...]]()] * count
    level_of, levels = [0] * count, list[list[int]]()
    for v, _, _, first, last, _ in steps:
        parents[v] = [edge for edge in edges[first:last] if numbers[edge[0], 1] > 1]
        level_of[v] = max((level_of[parent] + 1 for parent, _ in parents[v]), default=0)
        if level_of[v] == len(levels):
            levels.append([])
        levels[level_of[v]].append(v)
    shapes = [(len(parents[v]), int(numbers[v, 5])) for v in range(count)]
    runs, row_of, rows = [], np.zeros(count + 1, np.int32), 0
    for items, (most, depth) in pack(levels, shapes, lambda p, depth: _DRAW_WORK + p + depth, _STEP_WORK):
        places = rows + np.arange(items.size, dtype=np.int32).reshape(items.shape)
        row_of[items], rows = places, rows + items.size
        held = padded([parents[v] if v >= 0 else [] for v in items.ravel()], most, (0, 0))
        held[..., 0] = row_of[held[..., 0]]
        variables, sizes, first_entries = np.moveaxis(numbers[items, :3], -1, 0)
        runs.append(
            (LevelSteps(places[:, 0], variables, sizes, first_entries, held.reshape(*items.shape, most, 2)), depth)
        )
    variable_of = np.concatenate([run.variables.ravel() for run, _ in runs])
    every = [range(len(compact_shapes))]
    compact = pack(every, compact_shapes, lambda links, size: links * size**2, _STEP_WORK) if compact_shapes else []
    return Levels(tuple(runs), row_of[:count], variable_of, tuple(compact), _propagation_steps(parents))


def _propagation_steps(parents: list[list[tuple[int, ...]]]) -> int:
    """Enough to cross the network and then settle. Too few would make a worse proposal, and never a wrong one."""
    import networkx

    graph = networkx.Graph((v, parent) for v, edges in enumerate(parents) for parent, _ in edges)
    parts = networkx.connected_components(graph)
    distances = (d for part in parts for d in networkx.single_source_shortest_path_length(graph, min(part)).values())
    # No two variables are further apart than twice the distance from any one to the furthest.
    return min(2 * max(distances, default=0) + _SETTLING_STEPS, PROPOSAL_STEPS)
