"""Term tables: many small or sparse steps as index arrays, `slot[out] = sum of slot[a] * slot[b]`.

The indices are data, so the code that runs them is the same for every network.
"""

from typing import NamedTuple

import numpy as np

from jbn._arrays import Host
from jbn._engine.plan.program import Op

ZERO_SLOT, ONE_SLOT = 0, 1

MAX_FAN = 8
"""The most terms that one block adds up. A longer sum takes several blocks, each starting from the one before."""


class Terms(NamedTuple):
    """The live terms of one step, by address: `out[i]` is the sum of the next `counts[i]` of `a * b`."""

    level: int
    op: Op
    out: Host
    counts: Host
    a: Host
    b: Host


class Blocks(NamedTuple):
    """Blocks of `width` sums, in running order. Each reads `fan` rows of `operands` and writes consecutive slots."""

    operands: Host
    """`[rows, 2, width]`: the slots of the two factors of each term."""
    headers: Host
    """`[blocks, 4]`: the kind, the fan, the first row of operands, and the first slot written."""


def pack(
    steps: list[Terms], slot_of: Host, first_slot: int, width: int, num_levels: int
) -> tuple[Blocks, list[tuple[Op, int]], Host, int]:
    """Give slots to the results of `steps`, recording them in `slot_of`, and cut the sums into blocks.

    Returns the blocks, the (operation, fan) of each kind of block, the first block of each level with the total
    last, and the first slot that is left free.
    """
    counts = np.concatenate([step.counts for step in steps])
    groups = np.repeat([step.level * len(Op) + step.op for step in steps], [len(step.out) for step in steps])

    # Sums of one level and operation share blocks. Sorting them by length keeps the padding small.
    order = np.lexsort((counts, groups))
    sorted_groups = groups[order]
    lanes = (np.arange(len(order)) - np.searchsorted(sorted_groups, sorted_groups)) % width
    firsts = np.flatnonzero(lanes == 0)
    slot_of[np.concatenate([step.out for step in steps])[order]] = first_slot + np.arange(len(order))

    longest = np.maximum.reduceat(counts[order], firsts)
    pieces = 1 + _carries(longest - 1)
    heights = longest + pieces - 1
    first_rows = np.cumsum(heights) - heights
    operands = np.full((heights.sum() + MAX_FAN, 2, width), ZERO_SLOT, np.uint32)
    first_cell = np.empty(len(order), np.int64)
    first_cell[order] = first_rows[np.cumsum(lanes == 0) - 1] * 2 * width + lanes
    done = 0
    for step in steps:  # one step at a time keeps the temporaries small
        places = _ranks(step.counts)
        cells = np.repeat(first_cell[done : done + len(step.out)], step.counts)
        cells += (places + _carries(places)) * (2 * width)
        operands.ravel()[cells], operands.ravel()[cells + width] = slot_of[step.a], slot_of[step.b]
        done += len(step.out)

    owner, piece = np.repeat(np.arange(len(firsts)), pieces), _ranks(pieces)
    rows, outputs = first_rows[owner] + piece * MAX_FAN, first_slot + firsts[owner]
    fans = np.minimum(heights[owner] - piece * MAX_FAN, MAX_FAN)
    operands[rows[piece > 0], 0] = outputs[piece > 0, None] + np.arange(width)
    operands[rows[piece > 0], 1] = ONE_SLOT
    levels, ops = np.divmod(sorted_groups[firsts][owner], len(Op))
    codes, kind = np.unique(ops * (MAX_FAN + 1) + fans, return_inverse=True)
    kinds = [(Op(code // (MAX_FAN + 1)), code % (MAX_FAN + 1)) for code in codes.tolist()]
    headers = np.stack([kind, fans, rows, outputs], axis=1).astype(np.int32)
    # A block always writes `width` slots. What it writes past its own sums, the next block overwrites.
    end = first_slot + len(order) + width
    return Blocks(operands, headers), kinds, np.searchsorted(levels, np.arange(num_levels + 1)), end


def _ranks(lengths: Host) -> Host:
    """0, 1, 2, ... within each of consecutive runs."""
    ranks: Host = np.arange(lengths.sum(), dtype=np.int32)
    ranks -= np.repeat((np.cumsum(lengths) - lengths).astype(np.int32), lengths)
    return ranks


def _carries(places: Host) -> Host:
    """How many rows before the term at this place in its sum are taken by the carry from an earlier block."""
    carries: Host = np.maximum(places - 1, 0) // (MAX_FAN - 1)
    return carries
