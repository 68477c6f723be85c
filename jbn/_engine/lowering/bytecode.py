"""From a problem to the words that the CPU kernel runs. kernel/program.h describes them, and program.cc reads them.

An entry is *live* unless it is structurally zero, *computed* if it is live and some result needs it, and *stored* if it
is computed or its tensor is part of a dense step. The kernel rescales by itself, so the program has no steps for that.
"""

import hashlib
import itertools
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np

from jbn._arrays import Host
from jbn._engine.lowering import patterns
from jbn._engine.lowering.addressing import offsets_along, strides_of
from jbn._engine.lowering.patterns import NONE, Mask, Pattern, as_mask, flags_of, stored_indices
from jbn._engine.lowering.slices import one_slice
from jbn._engine.lowering.slots import assign_slots
from jbn._engine.plan.program import ONE, Op, Program, Step, matrix_axes, maximizing_steps
from jbn._engine.plan.tree import size_of
from jbn._engine.problem import Problem, Source

Runs = Sequence[tuple[int, int]]

_PACKED_TERMS, _TERMS, _DENSE = range(3)
_MAX_PACKED = 2**16

_MIN_LIKELY_ZEROS = 0.05
"""A smaller share of the entries does not repay checking them at each call."""


def source_number(source: Source | None) -> int:
    return 0 if source is None else 1 + source.value


def bytecode(problem: Problem, wrt: Source | None, rows: Runs | None = None) -> Host:
    """The program for a problem's value and its derivative in `wrt`. With `rows` it normalises the tables first."""
    likely, certain = problem.likely_support, problem.support
    if likely is None or likely.mean() > (1 if certain is None else certain.mean()) - _MIN_LIKELY_ZEROS:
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
    return _Lowering(problem, wrt, problem.support, False).cycles


def _tables_first(program: Program, tables: range, sizes: Sequence[int]) -> Program:
    """Make each table the first operand of a sum, since only that one can be shared. Elsewhere it is copied first."""
    scopes, steps = program.scopes[: program.num_leaves], list[Step]()
    number = list(range(program.num_leaves))

    def emit(op: Op, a: int, b: int, like: int) -> int:
        steps.append(Step(op, a, b))
        scopes.append(program.scopes[like])
        return len(scopes) - 1

    def in_workspace(tensor: int) -> int:
        return emit(Op.SUM, tensor, ONE, tensor) if tensor in tables else number[tensor]

    for out, (op, a, b) in enumerate(program.steps, program.num_leaves):
        if b in tables and (a not in tables or size_of(scopes[b], sizes) > size_of(scopes[a], sizes)):
            a, b = b, a
        number.append(emit(op, number[a] if op is Op.SUM else in_workspace(a), in_workspace(b), out))
    return Program(scopes, steps, number[program.root], [], [*map(in_workspace, program.adjoints)])


def _in_reading_order(program: Program) -> Program:
    """Order the axes of each result as the first step that reads it goes through them."""
    scopes = program.scopes.copy()
    for out, (_, a, b) in reversed(list(enumerate(program.steps, program.num_leaves))):
        stack, rows, inner, columns = matrix_axes(scopes[a], scopes[b], scopes[out])
        for t, own in ((a, rows), (b, columns)):
            if t >= program.num_leaves:
                scopes[t] = tuple([v for v in (*stack, *own, *inner) if v in scopes[t]])
    return program._replace(scopes=scopes)


class _Lowering:
    def __init__(self, whole: Problem, wrt: Source | None, support: Host | None, is_compact: bool) -> None:
        self._whole, self._wrt = whole, wrt
        self._problem = problem = one_slice(whole) if whole.sliced else whole
        self._tables = problem.numbers(Source.TABLES)
        program = _tables_first(problem.program(wrt, rescale=False), self._tables, problem.sizes)
        self._program = program = _in_reading_order(program)
        self._sizes = [size_of(scope, problem.sizes) for scope in program.scopes]
        self._strides = [strides_of(scope, problem.sizes) for scope in program.scopes]
        self._starts = [0, *(leaf.start for source in Source for leaf in problem.leaves[source])]
        self._steps = list(self._with_patterns())
        self._pool: list[Host] = []
        self._pool_size, self.cycles = 0, 0.0

        self._live: list[Mask] = [None] * program.num_leaves
        if support is not None:
            for t in self._tables:
                self._live[t] = as_mask(support[self._starts[t] : self._starts[t] + self._sizes[t]])
        live_in = cache(Pattern.live)
        for _, a, b, pattern in self._steps:
            self._live.append(live_in(pattern, self._live[a], self._live[b]))
        self._outputs = [*map(self._output, problem.wanted(wrt), program.adjoints)]
        self._choose_entries(is_compact)

    def _with_patterns(self) -> Iterable[tuple[int, int, int, Pattern]]:
        scopes, pattern_of = self._program.scopes, cache(Pattern)
        for out, (_, a, b) in enumerate(self._program.steps, self._program.num_leaves):
            strides = self._strides[a], self._strides[b], self._strides[out]
            groups = Pattern.groups((scopes[a], scopes[b], scopes[out]), strides, self._problem.sizes)
            yield out, a, b, pattern_of(groups, (self._sizes[a], self._sizes[b], self._sizes[out]))

    def _output(self, leaf: int, adjoint: int) -> tuple[int, int, Host, Host]:
        """The entries of a leaf whose derivatives are written, and those of its adjoint that hold them."""
        scope, strides = self._program.scopes[leaf], self._strides[adjoint]
        places = sources = np.arange(self._sizes[leaf], dtype=np.int32)
        if scope != self._program.scopes[adjoint]:
            sources = offsets_along([(self._problem.sizes[v], strides.get(v, 0)) for v in scope], 1).ravel()
        if leaf in self._tables:
            is_written = flags_of(self._live[adjoint], self._sizes[adjoint])[sources]
            if self._problem.skips_zeros:
                is_written &= flags_of(self._live[leaf], self._sizes[leaf])
            places, sources = places[is_written], sources[is_written]
        return leaf, adjoint, places, sources

    def _choose_entries(self, is_compact: bool) -> None:
        """From the results back to the leaves: which entries are needed, and which steps are dense."""
        program, needed = self._program, dict[int, Mask]()
        whole = {*range(self._tables.start), program.root}

        def need(tensor: int, mask: Mask) -> None:
            needed[tensor] = patterns.union(needed[tensor], mask) if tensor in needed else mask

        need(program.root, None)
        for _, adjoint, _, sources in self._outputs:
            flags = np.zeros(self._sizes[adjoint], bool)
            flags[sources] = True
            need(adjoint, as_mask(flags))
        self._computed, self._dense, demand_of = self._live.copy(), set[int](), cache(Pattern.demand)
        for out, a, b, pattern in reversed(self._steps):
            self._computed[out] = patterns.intersection(needed[out], self._live[out])
            demand = demand_of(pattern, self._live[a], self._live[b], self._computed[out], is_compact)
            self.cycles += demand.cycles
            need(a, demand.a)
            need(b, demand.b)
            if demand.is_dense:
                self._dense.add(out)
                whole.update((a, b, out))
        for t in self._tables:
            self._computed[t] = patterns.intersection(needed[t], self._live[t])
        self._stored = [None if t in whole else mask for t, mask in enumerate(self._computed)]

    def words(self, rows: Runs, zeros: Runs | Host) -> list[Any]:
        """The program in pieces, up to its fallback."""
        problem, tables, starts, whole = self._problem, self._tables, self._starts, self._whole
        lengths = [*map(patterns.count, self._stored, self._sizes)]
        choices = list(maximizing_steps(self._program))
        kept = {self._program.root, *self._program.adjoints, *(t for _, *pair in choices for t in pair)}
        slots, num_slots = assign_slots(self._program, [n * (t not in tables) for t, n in enumerate(lengths)], kept)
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
            [(t, of, t in logs, *self._pooled(self._indices(of)[sources])) for t, of, _, sources in self._outputs],
            [(place[v], *self._operand(a, place), *self._operand(b, place)) for v, a, b in choices],
        ]
        parameters = [starts[t] + np.flatnonzero(flags_of(self._stored[t], self._sizes[t])) for t in tables]
        positions = [starts[t] + places for t, _, places, _ in self._outputs if t in tables]
        sliced = [(whole.sizes[v], place.get(v, NONE)) for v in whole.sliced]
        return [
            [source_number(self._wrt), whole.budget % 2**32, whole.budget >> 32, num_slots, problem.num_targets],
            *_as_list(self._pool),
            *_as_list(parameters),
            *_as_list(positions),
            *_as_list([[problem.sizes[v] for v in problem.maximized]]),
            *(piece for pairs in (rows, sliced, zeros) for piece in ([len(pairs)], np.ravel(pairs))),
            *([len(group), *itertools.chain.from_iterable(group)] for group in records),
            [self._program.root],
        ]

    def _step_records(self, lengths: list[int]) -> Iterable[tuple[int, ...]]:
        dense = cache(lambda pattern: self._pooled(pattern.dense()))
        terms = cache(lambda pattern, *arguments: self._pooled(pattern.terms(*arguments)))
        for (out, a, b, pattern), step in zip(self._steps, self._program.steps, strict=True):
            masks = ((each[a], each[b], each[out]) for each in (self._stored, self._computed))
            is_short = max(lengths[a], lengths[b]) <= _MAX_PACKED
            form = _DENSE if out in self._dense else _PACKED_TERMS if is_short else _TERMS
            indices = dense(pattern) if form == _DENSE else terms(pattern, *masks, form == _PACKED_TERMS)
            yield out, a, b, form, step.op is Op.MAX, *indices

    def _operand(self, tensor: int, place: dict[int, int]) -> tuple[int, ...]:
        axes = [number for v, stride in self._strides[tensor].items() for number in (place[v], stride)]
        return tensor, *self._pooled(self._indices(tensor)), len(axes) // 2, *axes

    def _indices(self, tensor: int) -> Host:
        return stored_indices(self._stored[tensor], self._computed[tensor], self._sizes[tensor])

    def _pooled(self, indices: Host) -> tuple[int, int]:
        self._pool.append(indices)
        self._pool_size += len(indices)
        return self._pool_size - len(indices), len(indices)


def _as_list(pieces: Sequence[Any]) -> list[Any]:
    return [[sum(map(len, pieces))], *pieces]
