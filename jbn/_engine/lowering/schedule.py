"""The JAX executor's static schedule: stages that run one after another, on a workspace with a row for each slot.

A stage gathers operands, multiplies and adds them, and stores the results in consecutive slots. In an *unrolled*
schedule a level of the program is one stage, with a block for each length of sum. A *rolled* one gives all blocks one
shape, so that they make one loop. It pads more, but its code is small however deep the program is.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import numpy as np

from jbn._arrays import Host
from jbn._engine.lowering.analysis import Analysis
from jbn._engine.lowering.backtracking import Choices, tabulate_choices
from jbn._engine.lowering.operations import MAX_FAN, ZERO, Operation, Operations, Terms, ranks
from jbn._engine.lowering.slots import Workspace
from jbn._engine.problem import Problem, Source

_STATIC = {"static": True}

_MAX_PADDING = 0.45
"""What short sums may add to a block of an unrolled schedule. Cutting the block into turns adds a little more."""
_MAX_UNROLLED_LEVELS = 160
_ROLLED_FAN = 4
_MAX_DENSE = {False: 96, True: 24}
"""By whether the schedule is rolled. Each dense step has code of its own."""


class Style(NamedTuple):
    """What a platform wants of a schedule. Sizes are in terms."""

    is_rolled: bool
    overhead: int
    """The work that takes as long as starting a stage does."""
    max_stage: int
    """A larger stage is cut up, so that its temporaries stay in the cache."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Block:
    """`out[s, r, c]` is the sum or the maximum of `a[turn, :, s, r] * b[turn, :, s, c]`.

    A term table has one row and one column. Both arrays hold slots, unless `a` is shared.
    """

    a: Host
    b: Host
    is_shared: bool = field(metadata=_STATIC)
    maximizes: bool = field(metadata=_STATIC)

    @property
    def num_results(self) -> int:
        """In each turn."""
        return int(self.a.shape[2] * self.a.shape[3] * self.b.shape[3])

    @property
    def num_temporaries(self) -> int:
        """A dense step holds its operands and its results in two layouts. A term table reads from the slots."""
        is_dense = self.num_results > self.a.shape[2]
        return 2 * int(self.num_results + is_dense * (self.a[0].size + self.b[0].size))


class Stage(NamedTuple):
    """At each of its turns, the results of all blocks go end to end into the slots from `first_slots[turn]`."""

    blocks: list[Block]
    first_slots: Host


class Indices(NamedTuple):
    """The arrays of a schedule."""

    stages: list[Stage]
    held: Host
    """The shared operands that have slots too, which follow those of the indicators and weights."""
    root: Host
    adjoints: Host
    """The slots of the derivatives that are written."""
    positions: Host
    """Where those go, if they are derivatives in the tables."""
    choices: Choices | None


@dataclass(frozen=True, eq=False)
class Schedule:
    indices: Indices
    num_slots: int
    num_temporaries: int
    """The most values that a stage, or reading the results, may hold outside the workspace."""
    num_terms: int
    """Those of the term tables and of the dense steps, with padding."""


class _Draft(NamedTuple):
    """A stage whose blocks hold the numbers of values, with those of its results and the last levels that read them."""

    level: int
    blocks: list[Block]
    results: Host
    """`[turns, results]`, with `ZERO` for padding."""
    last_uses: Host


def schedule_of(problem: Problem, wrt: Source | None, is_guess: bool, style: Style) -> Schedule:
    """The schedule for a problem's value and its derivative in `wrt`. With `is_guess` it trusts the likely zeros."""
    analysis = Analysis(problem, wrt, problem.likely_support if is_guess else problem.support)
    is_rolled = style.is_rolled or _num_levels(analysis) > _MAX_UNROLLED_LEVELS
    operations = Operations(analysis, _ROLLED_FAN if is_rolled else MAX_FAN, _MAX_DENSE[is_rolled], not is_rolled)
    drafts = [*_term_drafts(operations, style._replace(is_rolled=is_rolled))]
    drafts += (
        _dense_draft(operations, x, style) for x in sorted(operations.dense, key=lambda x: (x.a.shape, x.b.shape))
    )
    drafts.sort(key=lambda draft: draft.level)
    slot_of, first_slots, num_slots = _assign_slots(operations, drafts)
    stages = list(_stages(drafts, first_slots, slot_of))

    def slots_of(tensor: int) -> Host:
        slots: Host = slot_of[operations.numbers[tensor]]
        return slots

    nothing = np.empty(0, np.int32)
    adjoints = np.concatenate([nothing, *(slots_of(of)[sources] for _, of, _, sources in analysis.outputs)])
    positions = [analysis.starts[t] + places for t, _, places, _ in analysis.outputs if t in analysis.tables]
    choices = tabulate_choices(analysis, slots_of) if problem.maximized else None
    root = np.asarray(slots_of(analysis.program.root)[0])
    indices = Indices(stages, operations.held, root, adjoints, np.concatenate([nothing, *positions]), choices)
    held = [sum(x.num_temporaries for x in stage.blocks) for stage in stages]
    num_terms = sum(x.a.size * x.b.shape[3] for stage in stages for x in stage.blocks)
    return Schedule(indices, num_slots, max([3 * len(adjoints), *held]), num_terms)


def _num_levels(analysis: Analysis) -> int:
    levels = [0] * analysis.program.num_leaves
    for _, a, b in analysis.program.steps:
        levels.append(1 + max(levels[a], levels[b]))
    return max(levels)


def _term_drafts(operations: Operations, style: Style) -> Iterator[_Draft]:
    by_level: defaultdict[int, list[Terms]] = defaultdict(list)
    for terms in sorted(operations.terms, key=operations.last_use):
        by_level[terms.level].append(terms)
    sums = np.array([sum(len(terms.counts) for terms in level) for level in by_level.values()])
    widths = 2 ** np.arange(style.max_stage.bit_length() - 2)
    width = widths[np.argmin([(-(-sums // w)).sum() * (style.overhead + _ROLLED_FAN * w) for w in widths])]
    for level, tables in sorted(by_level.items()):
        drafts: list[_Draft] = []
        for kind in sorted({(terms.is_shared, terms.maximizes) for terms in tables}):
            alike = [terms for terms in tables if (terms.is_shared, terms.maximizes) == kind]
            drafts += _blocks_of(operations, alike, style, int(width))
        small = [draft for draft in drafts if len(draft.results) == 1 and not style.is_rolled]
        small.sort(key=lambda draft: draft.blocks[0].a.shape[1])
        if small:
            blocks, results, last_uses = zip(*(draft[1:] for draft in small), strict=True)
            yield _Draft(level, [*itertools.chain(*blocks)], np.hstack(results), np.hstack(last_uses))
        yield from (draft for draft in drafts if len(draft.results) > 1 or style.is_rolled)


def _blocks_of(operations: Operations, tables: list[Terms], style: Style, rolled_width: int) -> Iterator[_Draft]:
    """Sort the sums of some term tables of one level and kind into blocks, each as a draft of its own."""
    level, maximizes, is_shared = tables[0].level, tables[0].maximizes, tables[0].is_shared
    a, b, counts = map(np.concatenate, zip(*((x.a, x.b, x.counts) for x in tables), strict=True))
    lengths = np.array([len(terms.counts) for terms in tables])
    results = np.repeat([terms.first for terms in tables], lengths) + ranks(lengths)
    last_uses, starts = np.repeat([*map(operations.last_use, tables)], lengths), np.cumsum(counts) - counts
    for shortest, fan in [(1, _ROLLED_FAN)] if style.is_rolled else _fans(np.bincount(counts), style.overhead):
        sums = np.flatnonzero((counts >= shortest) & (counts <= fan))
        turns = -(-len(sums) // rolled_width) if style.is_rolled else -(-len(sums) * fan // style.max_stage)
        width = rolled_width if style.is_rolled else -(-len(sums) // turns)
        is_real = (np.arange(turns * width) < len(sums)).reshape(turns, width)
        sums = np.resize(sums, is_real.shape)
        places = np.arange(fan)[:, None]
        is_term = is_real[:, None] & (places < counts[sums][:, None])
        terms = np.where(is_term, starts[sums][:, None] + places, 0)
        block = Block((a[terms] * is_term)[..., None], (b[terms] * is_term)[..., None], is_shared, maximizes)
        yield _Draft(level, [block], results[sums] * is_real, np.where(is_real, last_uses[sums], level))


def _fans(histogram: Host, overhead: int) -> Iterator[tuple[int, int]]:
    """The shortest and the longest sum of each block. Shorter sums join one while that costs less than a stage does."""
    lengths = np.flatnonzero(histogram).tolist()
    while lengths:
        shortest = fan = lengths.pop()
        terms, padding = fan * histogram[fan], 0
        while lengths:
            count, length = histogram[lengths[-1]], lengths[-1]
            terms, padding, more = terms + count * length, padding + count * (fan - length), count * (fan - length)
            if padding > _MAX_PADDING * terms or (more > overhead and 4 * length < 3 * fan):
                break
            shortest = lengths.pop()
        yield shortest, fan


def _dense_draft(operations: Operations, step: Operation, style: Style) -> _Draft:
    inner, stack, rows = step.a.shape
    size = stack * rows * step.b.shape[2]
    limit = max(1, style.max_stage * stack // (step.a.size + step.b.size + size))
    depth = next(d for d in range(min(limit, stack), 0, -1) if stack % d == 0)
    a, b = (x.reshape(inner, -1, depth, x.shape[2]).swapaxes(0, 1) for x in (step.a, step.b))
    results = np.arange(step.first, step.first + size, dtype=np.int32).reshape(len(a), -1)
    last_uses = np.broadcast_to(operations.last_use(step), results.shape)
    return _Draft(step.level, [Block(a, b, step.is_shared, step.maximizes)], results, last_uses)


def _assign_slots(operations: Operations, drafts: list[_Draft]) -> tuple[Host, list[int], int]:
    """The slot of each value, the first slot of each draft, and the number of slots.

    A level takes over the slots that no level from it on reads.
    """
    slot_of, workspace, first_slots = np.arange(operations.num_values, dtype=np.int32), Workspace(), []
    workspace.take(operations.num_leaves)
    freed: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    for level, group in itertools.groupby(drafts, lambda draft: draft.level):
        for _, _, results, last_uses in group:
            first_slots.append(first := workspace.take(results.size))
            slot_of[results.ravel()] = np.arange(first, first + results.size)
            uses = last_uses.ravel()
            edges = np.flatnonzero(np.diff(uses, prepend=-1, append=-1)).tolist()
            for start, end in itertools.pairwise(edges):
                freed[int(uses[start])].append((first + start, end - start))
        for run in freed.pop(level, ()):
            workspace.release(*run)
    slot_of[ZERO] = ZERO
    return slot_of, first_slots, workspace.size


def _stages(drafts: list[_Draft], first_slots: list[int], slot_of: Host) -> Iterator[Stage]:
    """Neighbours of one shape become the turns of one stage."""

    def shape(pair: tuple[_Draft, int]) -> object:
        return [(x.a.shape[1:], x.b.shape[1:], x.is_shared, x.maximizes) for x in pair[0].blocks]

    def joined(blocks: tuple[Block, ...]) -> Block:
        a, b = np.concatenate([x.a for x in blocks]), np.concatenate([x.b for x in blocks])
        return Block(a if blocks[0].is_shared else slot_of[a], slot_of[b], blocks[0].is_shared, blocks[0].maximizes)

    for _, group in itertools.groupby(zip(drafts, first_slots, strict=True), shape):
        alike, firsts = zip(*group, strict=True)
        slots = [
            first + np.arange(0, x.results.size, x.results.shape[1]) for x, first in zip(alike, firsts, strict=True)
        ]
        blocks = [*map(joined, zip(*(draft.blocks for draft in alike), strict=True))]
        yield Stage(blocks, np.concatenate(slots, dtype=np.int32))
