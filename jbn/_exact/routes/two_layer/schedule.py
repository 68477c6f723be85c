"""The order of a sweep over the causes, whose state is the joint chance of which findings are on so far.

A finding has an axis of the state only while it is open: from just before its first cause until after its last. So a
good order closes some findings before it opens others, and takes each cause while the fewest are open.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_COST_PER_START = 2**22
"""Trying an order takes about as long as sweeping this many entries."""


class Step(NamedTuple):
    """With no cause, a step opens or closes its one finding."""

    cause: int | None
    findings: tuple[int, ...]
    axes: tuple[int, ...]
    """Those of the findings, in the larger of the states before and after it."""
    before: tuple[int, ...]
    """The findings that are open before it, one for each axis of the state. The next to close is first."""

    @property
    def size(self) -> int:
        """The entries of the larger of the states before and after it."""
        return 1 << len({*self.before, *self.findings})


def cost_of(steps: Sequence[Step]) -> int:
    """The entries that the upward pass goes through. Neighbouring axes share one matrix product."""
    return sum(step.size * (1 + min(len(step.findings), math.ceil(len(step.before) / 4))) for step in steps)


def closing_order(children: dict[int, int], count: int) -> list[int]:
    """Order `count` findings. `children` holds, for each cause, a bit for each of its findings."""
    causes = [[mask for mask in children.values() if mask >> f & 1] for f in range(count)]
    reach = [1 << f for f in range(count)]
    for mask in children.values():
        for f in _bits(mask):
            reach[f] |= mask

    def greedy(first: int | None) -> list[int]:
        order, opened, closed, pending = list[int](), 0, 0, [len(masks) for masks in causes]
        while left := [f for f in range(count) if not closed >> f & 1]:
            f = min(left, key=lambda f: (1 + pending[f]) << ((opened | reach[f]) & ~closed).bit_count())
            f = f if order or first is None else first
            for mask in causes[f]:
                for other in _bits(0 if mask & closed else mask):
                    pending[other] -= 1
            order.append(f)
            opened, closed = opened | reach[f], closed | 1 << f
        return order

    best = greedy(None)
    least = cost_of(schedule(children, best))
    for tries, first in enumerate(best[:32], 1):
        if tries * _COST_PER_START > least / 8:
            break
        if (cost := cost_of(schedule(children, order := greedy(first)))) < least:
            best, least = order, cost
    return best


def schedule(children: dict[int, int], order: Sequence[int]) -> list[Step]:
    """The steps that close the findings in this order. The last step closes the last of them."""
    events, opened = list[int](), 0
    for f in order:
        needs = {1 << f, *(mask for mask in children.values() if mask >> f & 1)}
        while needs := {mask & ~opened for mask in needs} - {0}:
            fewest = min(sorted(needs), key=int.bit_count)
            events += _bits(fewest)
            opened |= fewest
        events.append(f)
    rank, states, times = {f: i for i, f in enumerate(order)}, [tuple[int, ...]()], dict[int, list[int]]()
    for time, f in enumerate(events):
        states.append(tuple(sorted({*states[-1]} ^ {f}, key=rank.__getitem__)))
        times.setdefault(f, []).append(time)
    widths, steps = [len(state) for state in states], [list[Step]() for _ in events]
    for cause, mask in children.items():
        findings = tuple(sorted(_bits(mask), key=rank.__getitem__))
        all_open = range(max(times[f][0] for f in findings) + 1, times[findings[0]][1] + 1)
        time = min(all_open, key=widths.__getitem__)
        steps[time].append(Step(cause, findings, tuple(map(states[time].index, findings)), states[time]))
    for time, f in enumerate(events):
        steps[time].append(Step(None, (f,), (max(states[time : time + 2], key=len).index(f),), states[time]))
    return [*itertools.chain(*steps)]


def _bits(mask: int) -> Iterator[int]:
    while mask:
        yield (lowest := mask & -mask).bit_length() - 1
        mask ^= lowest
