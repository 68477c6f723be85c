"""From a problem to the words that the CPU kernel runs. kernel/program.h describes them, and program.cc reads them.

An entry is *stored* if it is computed or its tensor is part of a dense step.
"""

import hashlib
import itertools
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np

from jbn._arrays import Host
from jbn._engine.lowering import patterns
from jbn._engine.lowering.analysis import Analysis
from jbn._engine.lowering.patterns import NONE, flags_of, stored_indices
from jbn._engine.lowering.slots import assign_slots
from jbn._engine.plan.program import Op, maximizing_steps
from jbn._engine.problem import Problem, Source

Runs = Sequence[tuple[int, int]]

_PACKED_TERMS, _TERMS, _DENSE = range(3)
_MAX_PACKED = 2**16


def source_number(source: Source | None) -> int:
    return 0 if source is None else 1 + source.value


def bytecode(problem: Problem, wrt: Source | None, rows: Runs | None = None) -> Host:
    """The program for a problem's value and its derivative in `wrt`. With `rows` it normalises the tables first."""
    likely, certain = problem.useful_guess, problem.support
    if likely is None:
        pieces = [*_Lowering(problem, wrt, certain, problem.is_for_few_cases).words(rows or (), ()), [0]]
    else:
        edges = np.flatnonzero(np.diff(likely, prepend=True, append=True))
        zeros = np.stack([edges[::2], edges[1::2] - edges[::2]], 1)
        fallback = [*_Lowering(problem, wrt, certain, True).words(rows or (), ()), [0]]
        pieces = [
            *_Lowering(problem, wrt, likely, False).words(rows or (), zeros),
            [sum(map(len, fallback))],
            *fallback,
        ]
    words = np.concatenate([np.zeros(4), *pieces], dtype=np.uint32, casting="unsafe")
    words[:4] = np.frombuffer(hashlib.sha256(words.data).digest()[:16], np.uint32)
    return words


def cycles_per_tile(problem: Problem, wrt: Source | None) -> float:
    """An estimate for the kernel, which counts only the terms that are live."""
    return sum(demand.cycles for demand in Analysis(problem, wrt, problem.support).demands.values())


class _Lowering(Analysis):
    def __init__(self, whole: Problem, wrt: Source | None, support: Host | None, is_compact: bool) -> None:
        super().__init__(whole, wrt, support, is_compact)
        self._whole, self._wrt = whole, wrt
        self._pool: list[Host] = []
        self._pool_size = 0
        self._dense = {out for out, demand in self.demands.items() if demand.is_dense}
        in_full = {*range(self.tables.start), self.program.root}
        in_full.update(t for out, a, b, _ in self.steps if out in self._dense for t in (a, b, out))
        self._stored = [None if t in in_full else mask for t, mask in enumerate(self.computed)]

    def words(self, rows: Runs, zeros: Runs | Host) -> list[Any]:
        """The program in pieces, up to its fallback."""
        problem, tables, starts, whole = self.problem, self.tables, self.starts, self._whole
        lengths = [*map(patterns.count, self._stored, self.sizes)]
        choices = list(maximizing_steps(self.program))
        kept = {self.program.root, *self.program.adjoints, *(t for _, *pair in choices for t in pair)}
        slots, num_slots = assign_slots(self.program, [n * (t not in tables) for t, n in enumerate(lengths)], kept)
        slots[tables.start : tables.stop] = itertools.accumulate([0, *(lengths[t] for t in tables)][:-1])
        weights = problem.numbers(Source.WEIGHTS)
        first_log = sum(lengths[t] for t in weights) - problem.num_logs
        logs = {t for t in weights if starts[t] >= first_log}
        place = {v: i for i, v in enumerate(problem.maximized)}

        records: list[Sequence[tuple[int, ...]]] = [
            [(slot, length, t in tables) for t, (slot, length) in enumerate(zip(slots, lengths, strict=True))],
            [(t, starts[t]) for t in problem.numbers(Source.INDICATORS)],
            [(t, starts[t], t in logs) for t in weights],
            list(self._step_records(lengths)),
            [(t, of, t in logs, *self._pooled(self._indices(of)[sources])) for t, of, _, sources in self.outputs],
            [(place[v], *self._operand(a, place), *self._operand(b, place)) for v, a, b in choices],
        ]
        parameters = [starts[t] + np.flatnonzero(flags_of(self._stored[t], self.sizes[t])) for t in tables]
        positions = [starts[t] + places for t, _, places, _ in self.outputs if t in tables]
        sliced = [(whole.sizes[v], place.get(v, NONE)) for v in whole.sliced]
        return [
            [source_number(self._wrt), whole.budget % 2**32, whole.budget >> 32, num_slots, problem.num_targets],
            *_as_list(self._pool),
            *_as_list(parameters),
            *_as_list(positions),
            *_as_list([[problem.sizes[v] for v in problem.maximized]]),
            *(piece for pairs in (rows, sliced, zeros) for piece in ([len(pairs)], np.ravel(pairs))),
            *([len(group), *itertools.chain.from_iterable(group)] for group in records),
            [self.program.root],
        ]

    def _step_records(self, lengths: list[int]) -> Iterable[tuple[int, ...]]:
        dense = cache(lambda pattern: self._pooled(pattern.dense()))
        terms = cache(lambda pattern, *arguments: self._pooled(pattern.terms(*arguments)))
        for (out, a, b, pattern), step in zip(self.steps, self.program.steps, strict=True):
            masks = ((each[a], each[b], each[out]) for each in (self._stored, self.computed))
            is_short = max(lengths[a], lengths[b]) <= _MAX_PACKED
            form = _DENSE if out in self._dense else _PACKED_TERMS if is_short else _TERMS
            indices = dense(pattern) if form == _DENSE else terms(pattern, *masks, form == _PACKED_TERMS)
            yield out, a, b, form, step.op is Op.MAX, *indices

    def _operand(self, tensor: int, place: dict[int, int]) -> tuple[int, ...]:
        axes = [number for v, stride in self.strides[tensor].items() for number in (place[v], stride)]
        return tensor, *self._pooled(self._indices(tensor)), len(axes) // 2, *axes

    def _indices(self, tensor: int) -> Host:
        return stored_indices(self._stored[tensor], self.computed[tensor], self.sizes[tensor])

    def _pooled(self, indices: Host) -> tuple[int, int]:
        self._pool.append(indices)
        self._pool_size += len(indices)
        return self._pool_size - len(indices), len(indices)


def _as_list(pieces: Sequence[Any]) -> list[Any]:
    return [[sum(map(len, pieces))], *pieces]
