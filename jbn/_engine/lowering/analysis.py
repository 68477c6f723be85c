"""Which entries of a program have to be computed. Both executors' programs are made from this.

An entry is *live* unless it is structurally zero, and *computed* if it is live and some result needs it.
"""

from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np

from jbn._arrays import Host
from jbn._engine.lowering import patterns
from jbn._engine.lowering.addressing import offsets_along, strides_of
from jbn._engine.lowering.patterns import Demand, Mask, Pattern, as_mask, flags_of
from jbn._engine.lowering.slices import one_slice
from jbn._engine.plan.program import ONE, Op, Program, Step, matrix_axes
from jbn._engine.plan.tree import size_of
from jbn._engine.problem import Problem, Source


class Analysis:
    """The program for a problem's value and its derivative in `wrt`, or for one slice of those. Lists go by tensor.

    `is_compact` is that of `Pattern.demand`.
    """

    def __init__(self, whole: Problem, wrt: Source | None, support: Host | None, is_compact: bool = False) -> None:
        self.problem = problem = one_slice(whole) if whole.sliced else whole
        self.tables = problem.numbers(Source.TABLES)
        self.program = program = _in_reading_order(_tables_first(problem.program(wrt), self.tables, problem.sizes))
        self.sizes = [size_of(scope, problem.sizes) for scope in program.scopes]
        self.strides = [strides_of(scope, problem.sizes) for scope in program.scopes]
        self.starts = [0, *(leaf.start for source in Source for leaf in problem.leaves[source])]
        self.steps = list(self._with_patterns())
        """For each step: its result, its operands and its pattern."""

        self._live: list[Mask] = [None] * program.num_leaves
        if support is not None:
            for t in self.tables:
                self._live[t] = as_mask(support[self.starts[t] : self.starts[t] + self.sizes[t]])
        live_in = cache(Pattern.live)
        for _, a, b, pattern in self.steps:
            self._live.append(live_in(pattern, self._live[a], self._live[b]))
        self.outputs = [*map(self._output, problem.wanted(wrt), program.adjoints)]
        self.computed, self.demands = self._live.copy(), dict[int, Demand]()
        self._choose_entries(is_compact)

    def _with_patterns(self) -> Iterable[tuple[int, int, int, Pattern]]:
        scopes, pattern_of = self.program.scopes, cache(Pattern)
        for out, (_, a, b) in enumerate(self.program.steps, self.program.num_leaves):
            strides = self.strides[a], self.strides[b], self.strides[out]
            groups = Pattern.groups((scopes[a], scopes[b], scopes[out]), strides, self.problem.sizes)
            yield out, a, b, pattern_of(groups, (self.sizes[a], self.sizes[b], self.sizes[out]))

    def _output(self, leaf: int, adjoint: int) -> tuple[int, int, Host, Host]:
        """A leaf, its adjoint, the entries whose derivatives are written, and those of the adjoint that hold them."""
        scope, strides = self.program.scopes[leaf], self.strides[adjoint]
        places = sources = np.arange(self.sizes[leaf], dtype=np.int32)
        if scope != self.program.scopes[adjoint]:
            sources = offsets_along([(self.problem.sizes[v], strides.get(v, 0)) for v in scope], 1).ravel()
        if leaf in self.tables:
            is_written = flags_of(self._live[adjoint], self.sizes[adjoint])[sources]
            if self.problem.skips_zeros:
                is_written &= flags_of(self._live[leaf], self.sizes[leaf])
            places, sources = places[is_written], sources[is_written]
        return leaf, adjoint, places, sources

    def _choose_entries(self, is_compact: bool) -> None:
        """From the results back to the leaves."""
        needed: dict[int, Mask] = {self.program.root: None}

        def need(tensor: int, mask: Mask) -> None:
            needed[tensor] = patterns.union(needed[tensor], mask) if tensor in needed else mask

        for _, adjoint, _, sources in self.outputs:
            flags = np.zeros(self.sizes[adjoint], bool)
            flags[sources] = True
            need(adjoint, as_mask(flags))
        demand_of = cache(Pattern.demand)
        for out, a, b, pattern in reversed(self.steps):
            self.computed[out] = patterns.intersection(needed[out], self._live[out])
            demand = demand_of(pattern, self._live[a], self._live[b], self.computed[out], is_compact)
            self.demands[out] = demand
            need(a, demand.a)
            need(b, demand.b)
        for t in self.tables:
            self.computed[t] = patterns.intersection(needed[t], self._live[t])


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
