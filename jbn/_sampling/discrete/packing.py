"""Packing independent items, such as the variables of a topological level, into the wide steps of a static schedule.

The items of a step are padded to one shape. Steps of one width and shape form a run, which is compiled once.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np

from jbn._arrays import Host

MAX_RUNS = 32
"""This bounds the time to compile, however deep the network is."""
_PADDED_WORK = 1.5
"""The most that padding may multiply a step's work by, unless it costs less than another step would."""

Work: TypeAlias = Callable[..., Any]
"""The work of one item, from the numbers of its shape. It takes arrays too."""
Table: TypeAlias = tuple[tuple[int, ...], ...]
"""A matrix of indices that can be the key of a cache."""


class Run(NamedTuple):
    """Consecutive steps."""

    items: Host
    """`[steps, width]`, with -1 for padding."""
    shape: tuple[int, ...]
    """The largest of each number in the shapes of the items."""


def pack(levels: Sequence[Sequence[int]], shapes: Sequence[Sequence[int]], work: Work, step_work: float) -> list[Run]:
    """Schedule the levels in order. A step costs `step_work` beside the work of its items."""
    groups = [group for level in levels for group in _alike(level, shapes, work, step_work)]
    widths, largest = np.array([len(items) for items, _ in groups]), np.array([shape for _, shape in groups])
    candidates = np.union1d(widths, 2 ** np.arange(int(widths.max()).bit_length()))[:, None]

    def costs(span: Host) -> Host:
        """`[candidate widths, groups]`: the cost of one run up to each group. A wider group takes several steps."""
        steps = np.cumsum(-(-widths[span] // candidates), 1)
        total: Host = steps * (step_work + candidates * work(*np.maximum.accumulate(largest[span]).T.astype(float)))
        return total

    def best_cut(span: Host) -> tuple[float, int]:
        """What the best cut of a run saves, and its place."""
        heads, tails = costs(span).min(0), costs(span[::-1]).min(0)[::-1]
        savings = np.append(0, heads[-1] - heads[:-1] - tails[1:])
        return savings.max(), int(savings.argmax())

    spans = list(np.arange(len(groups)).reshape((-1, 1) if len(groups) <= MAX_RUNS else (1, -1)))
    cuts = [best_cut(span) for span in spans]
    while len(spans) < MAX_RUNS and max(cuts)[0] > 0:
        i = cuts.index(max(cuts))
        parts = np.split(spans[i], [cuts[i][1]])
        spans[i : i + 1], cuts[i : i + 1] = parts, map(best_cut, parts)

    def run_of(span: Host) -> Run:
        width = candidates[costs(span)[:, -1].argmin(), 0]
        items = [item for g in span for item in (*groups[g][0], *[-1] * (-widths[g] % width))]
        return Run(np.reshape(items, (-1, width)), tuple(largest[span].max(0).tolist()))

    return [run_of(span) for span in spans]


def _alike(
    level: Sequence[int], shapes: Sequence[Sequence[int]], work: Work, step_work: float
) -> Iterator[tuple[list[int], Sequence[int]]]:
    """Split a level into groups that need little padding, each with the shape to pad to."""
    first, *others = sorted(level, key=lambda item: -work(*shapes[item]))
    group, shape, useful = [first], shapes[first], work(*shapes[first])
    for item in others:
        own, joint = work(*shapes[item]), tuple(map(max, shape, shapes[item]))
        if (len(group) + 1) * work(*joint) > max(_PADDED_WORK * (useful + own), useful + own + step_work):
            yield group, shape
            group, joint, useful = [], tuple(shapes[item]), 0
        group.append(item)
        shape, useful = joint, useful + own
    yield group, shape


def padded(rows: Sequence[Sequence[Any]], length: int, filler: Any) -> Host:
    """`[rows, length, ...]`, as 32-bit integers."""
    filled = [[*row, *[filler] * (length - len(row))] for row in rows]
    return np.array(filled, np.int32).reshape(len(rows), length, *np.shape(filler))


def as_table(array: jax.Array) -> Table:
    """Of a concrete array."""
    return tuple(map(tuple, np.asarray(array).reshape(len(array), -1).tolist()))
