"""A program as term tables and dense steps over numbered values, each at the earliest level at which it can run.

Every entry that is computed has a number, and all others share that of zero. A *shared* operand is a table. It has no
numbers, and is read from the flat array of tables, with a zero put in front.
"""

import heapq
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from jbn._arrays import Host
from jbn._engine.lowering.analysis import Analysis
from jbn._engine.lowering.patterns import Pattern, flags_of
from jbn._engine.plan.cost import MAX_TERMS
from jbn._engine.plan.program import Op, maximizing_steps

ZERO, ONE = 0, 1
"""The numbers of the constants, and their slots. The leaves follow."""

FOREVER = 2**31 - 1
MAX_FAN = 128
"""Longer sums are added in pieces, which bounds their rounding and gives a device more to do at once."""

_FIRST_MAXIMIZING_LEVEL = 2**30
"""All sums come before all maxima, so that a loop over levels has one operation."""

# Rough costs, in terms of a term table.
_MULTIPLY_COST = 0.2
_MOVE_COST = 2.5
"""Gathering or storing an entry."""
_MIN_SAVING = 30_000
"""What a dense step must save to be worth compiling."""


@dataclass(frozen=True, eq=False)
class Operation:
    """It makes the values from `first` on, each as a sum or a maximum of products of `a` and `b`.

    Those of a dense step are `[stack, rows, columns]`, and add up `a[:, s, r] * b[:, s, c]`.
    """

    level: int
    maximizes: bool
    is_shared: bool
    first: int
    a: Host
    b: Host


@dataclass(frozen=True, eq=False)
class Terms(Operation):
    """A term table: value `first + i` takes the next `counts[i]` of `a * b`."""

    counts: Host


class Operations:
    """No sum of a term table has over `max_fan` terms. Unless tables are `shared`, those that it reads are numbered."""

    def __init__(self, analysis: Analysis, max_fan: int, max_dense: int, shared: bool) -> None:
        self._analysis, self._max_fan = analysis, max_fan
        self.terms: list[Terms] = []
        self.dense: list[Operation] = []
        self.numbers: dict[int, Host] = {}
        """For each entry of each tensor."""
        self.num_values = ONE
        self._last_uses: dict[int, int] = {}
        """The last level that reads a run of values, by its first."""

        program, dense = analysis.program, _worth_being_dense(analysis, max_dense)
        read = {a for out, a, *_ in analysis.steps if a in analysis.tables and not shared and out not in dense}
        held: list[Host] = [np.empty(0, np.int32)]
        for t in [*range(analysis.tables.start), *sorted(read)]:
            places = np.flatnonzero(flags_of(analysis.computed[t], analysis.sizes[t]))
            self._number(t, places, self._new_values(len(places)))
            held += [1 + analysis.starts[t] + places] * (t in read)
        self.held = np.concatenate(held, dtype=np.int32)
        """The shared operands that are numbered after all. They are the last of the leaves."""
        self.num_leaves = self.num_values

        levels, firsts = [0] * program.num_leaves, dict[int, int]()
        for (out, a, b, pattern), step in zip(analysis.steps, program.steps, strict=True):
            level = max(1 + levels[a], 1 + levels[b], _FIRST_MAXIMIZING_LEVEL * (step.op is Op.MAX))
            self._last_uses |= {firsts[t]: max(level, self._last_uses[firsts[t]]) for t in (a, b) if t in firsts}
            maximizes = step.op is Op.MAX or (level >= _FIRST_MAXIMIZING_LEVEL and pattern.shape[3] == 1)
            is_shared = a in analysis.tables and (shared or out in dense)
            left = self._places(a) if is_shared else self.numbers[a]
            operands = left[pattern.entries(0)], self.numbers[b][pattern.entries(1)]
            add = self._add_dense if out in dense else self._add_sparse
            places, last = add(Operation(level, maximizes, is_shared, 0, *operands), pattern, out)
            levels.append(last.level)
            if len(places):
                firsts[out] = last.first
            self._number(out, places, last.first)
        kept = {program.root, *program.adjoints, *(t for _, *pair in maximizing_steps(program) for t in pair)}
        self._last_uses |= {firsts[t]: FOREVER for t in kept if t in firsts}

    def last_use(self, operation: Operation) -> int:
        return max(self._last_uses[operation.first], operation.level + 1)

    def _new_values(self, count: int) -> int:
        first, self.num_values = self.num_values, self.num_values + count
        self._last_uses[first] = 0
        return first

    def _number(self, tensor: int, places: Host, first: int) -> None:
        self.numbers[tensor] = numbers = np.full(self._analysis.sizes[tensor], ZERO, np.int32)
        numbers[places] = np.arange(first, first + len(places), dtype=np.int32)
        if (mask := self._analysis.computed[tensor]) is not None:
            numbers *= flags_of(mask, 0)

    def _places(self, table: int) -> Host:
        analysis, size = self._analysis, self._analysis.sizes[table]
        places = np.arange(1 + analysis.starts[table], 1 + analysis.starts[table] + size, dtype=np.int32)
        return places * flags_of(analysis.computed[table], size)

    def _add_sparse(self, step: Operation, pattern: Pattern, out: int) -> tuple[Host, Terms]:
        """Return the entries of `out` that get values, and the operation that makes those."""
        entries = pattern.entries(2).ravel()
        sums = np.flatnonzero(flags_of(self._analysis.computed[out], len(entries))[entries])
        a, b = pattern.factors(step.a, step.b, sums)
        is_term = (a != ZERO) & (b != ZERO)
        counts = is_term.sum(1, dtype=np.int32)
        terms = Terms(step.level, step.maximizes, step.is_shared, 0, a[is_term], b[is_term], counts)
        return entries[sums], self._add_terms(terms)

    def _add_terms(self, terms: Terms) -> Terms:
        if (counts := terms.counts).max(initial=0) <= self._max_fan:
            terms = replace(terms, first=self._new_values(len(counts)))
            if len(counts):
                self.terms.append(terms)
            return terms
        pieces = -(-counts // self._max_fan)
        lengths = (np.repeat(counts, pieces) + ranks(pieces)) // np.repeat(pieces, pieces)
        first = self._add_terms(replace(terms, counts=lengths)).first
        return self._add_pieces(terms, np.arange(first, first + len(lengths), dtype=np.int32), pieces)

    def _add_pieces(self, step: Operation, pieces: Host, counts: Host) -> Terms:
        return self._add_terms(
            Terms(step.level + 1, step.maximizes, False, 0, pieces, np.full_like(pieces, ONE), counts)
        )

    def _add_dense(self, step: Operation, pattern: Pattern, _: int) -> tuple[Host, Operation]:
        entries, inner = pattern.entries(2).ravel(), pattern.shape[3]
        # The pieces of the sums are to take no more memory than the operands do.
        pieces = max(1, min(-(-inner // MAX_FAN), (step.a.size + step.b.size) // len(entries)))

        def cut(operand: Host) -> Host:
            padded = np.pad(operand, ((0, 0), (0, 0), (0, -inner % pieces)), constant_values=ZERO)
            return (
                padded.reshape(*operand.shape[:2], -1, pieces)
                .transpose(2, 3, 0, 1)
                .reshape(-1, pieces * len(operand), operand.shape[1])
            )

        step = replace(step, first=self._new_values(pieces * len(entries)), a=cut(step.a), b=cut(step.b))
        self.dense.append(step)
        if pieces == 1:
            return entries, step
        values = np.arange(step.first, self.num_values, dtype=np.int32).reshape(pieces, -1).T.ravel()
        return entries, self._add_pieces(step, values, np.full(len(entries), pieces, np.int32))


def _worth_being_dense(analysis: Analysis, limit: int) -> set[int]:
    """The steps whose term tables would be too large, and up to `limit` more that einsums would speed up most."""

    def savings() -> Iterable[tuple[float, int]]:
        for out, a, _, pattern in analysis.steps:
            stack, rows, columns, inner = pattern.shape
            moved = stack * (rows * inner / (16 if a in analysis.tables else 1) + columns * inner + rows * columns)
            yield analysis.demands[out].num_terms - _MULTIPLY_COST * math.prod(pattern.shape) - _MOVE_COST * moved, out

    too_large = {out for out, demand in analysis.demands.items() if demand.num_terms > MAX_TERMS}
    return too_large | {out for saving, out in heapq.nlargest(limit, savings()) if saving > _MIN_SAVING}


def ranks(lengths: Host) -> Host:
    """0, 1, 2, ... within each of consecutive runs."""
    places: Host = np.arange(lengths.sum(), dtype=np.int32)
    places -= np.repeat((np.cumsum(lengths) - lengths).astype(np.int32), lengths)
    return places
