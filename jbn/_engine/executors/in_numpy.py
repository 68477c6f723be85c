"""Running a program for one case, in NumPy. For a single case this is over before XLA could start compiling."""

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from string import ascii_letters
from typing import Any, NamedTuple

import numpy as np

from jbn._arrays import Host
from jbn._engine.executors.arena import Arena
from jbn._engine.executors.arithmetic import SMALLEST, Arithmetic, Number, Plain, Wide, at
from jbn._engine.executors.matrices import Product
from jbn._engine.executors.ranking import Ranking, best_assignments, with_slice
from jbn._engine.plan.cost import LARGE, last_reads, peak_entries
from jbn._engine.plan.ordering import Scope
from jbn._engine.plan.program import Op, Program, maximizing_steps
from jbn._engine.plan.slicing import with_fixed
from jbn._engine.plan.tree import size_of
from jbn._progress import progress
from jbn._runtime import check_cancelled

_PLAIN, _WIDE = Plain(), Wide(np)

_SMALL = 400
"""Below this many entries in two operands, one einsum call beats arranging them as matrices."""

_FREED = np.ones(())
_ROOM_FOR_GAPS = 1.25


class Result(NamedTuple):
    log_total: float
    gradients: list[Host]
    """The derivative of `log_total` in each wanted leaf, which broadcasts to that leaf. Empty if the total is zero."""
    assignment: dict[int, int]
    ranking: Ranking | None = None
    """The `count` best assignments, if they were asked for and the total is not zero."""


class _Heavy:
    """What a run needs only if it has large tensors. The slices of a run share it."""

    def __init__(self, program: Program, sizes: Sequence[int], advance: Callable[[float], None], slices: int) -> None:
        self._program, self._sizes, self._advance, self._slices = program, sizes, advance, slices

    @cached_property
    def _entries(self) -> list[int]:
        return [size_of(scope, self._sizes) for scope in self._program.scopes]

    @cached_property
    def last_reads(self) -> dict[int, int]:
        return last_reads(self._program)

    @cached_property
    def arena(self) -> Arena:
        return Arena(int(_ROOM_FOR_GAPS * peak_entries(self._program, self._entries, copies=1)))

    def drop_arena(self) -> None:
        vars(self).pop("arena", None)

    def clear_arena(self) -> None:
        if "arena" in vars(self):
            self.arena.clear()

    @cached_property
    def _total(self) -> int:
        return sum(self._entries[self._program.num_leaves :])

    def finish_step(self, out: int) -> None:
        check_cancelled()
        self._advance(self._entries[out] / self._total / self._slices)


class NumpyExecutor:
    """Runs a program on leaves that are float64 arrays, with an axis for each variable of their scope.

    What it works out about a step holds for any sizes, and serves the next case too.
    """

    def __init__(self, program: Program, wanted: Sequence[int], maximize: bool = False) -> None:
        self.program, self._wanted, self._maximize = program, wanted, maximize
        self._subscripts: dict[int, str] = {}
        self._products: dict[int, Product] = {}

    def run(self, sizes: Sequence[int], leaves: Sequence[Host], count: int = 0) -> Result:
        with progress("Inference", 1) as advance:
            return self._run(sizes, leaves, count, _Heavy(self.program, sizes, advance, 1))

    def _run(self, sizes: Sequence[int], leaves: Sequence[Host], count: int, heavy: _Heavy) -> Result:
        program = self.program
        with np.errstate(all="ignore"):
            arithmetic: Arithmetic = _PLAIN
            if not (tensors := self._plain_steps(sizes, list(leaves), heavy)):
                heavy.drop_arena()
                arithmetic, tensors = _WIDE, self._wide_steps(sizes, [_WIDE.lift(leaf) for leaf in leaves], heavy)
            root = tensors[program.root]
            log_total = float(arithmetic.log(root))
            if log_total == -math.inf:
                return Result(log_total, [], {})
            log_total -= sum(float(arithmetic.log(tensors[t])) for t in program.rescalers)
            gradients = [
                _aligned(arithmetic.ratio(tensors[t], root), program.scopes[t], program.scopes[leaf])
                for t, leaf in zip(program.adjoints, self._wanted, strict=True)
            ]
            assignment = _backtrack(program, tensors, arithmetic) if self._maximize else {}
            ranking = best_assignments(program, sizes, tensors, arithmetic, log_total, count) if count else None
            return Result(log_total, gradients, assignment, ranking)

    def run_sliced(self, sizes: Sequence[int], leaves: Sequence[Host], sliced: Scope, count: int = 0) -> Result:
        """Run once for each configuration of the `sliced` variables.

        A slice whose total is zero adds no gradient, so a gradient is right only at entries that are not zero.
        Gradients have the whole shapes of their leaves.
        """
        log_total, assignment, ranking = -math.inf, dict[int, int](), None
        gradients = [np.zeros(leaves[leaf].shape) for leaf in self._wanted]
        for fixed, windows, part in self._slices(sizes, leaves, sliced, count):
            ranking = with_slice(ranking, part.ranking, fixed, count) if part.ranking else ranking
            if self._maximize:
                if part.log_total > log_total:
                    log_total, assignment = part.log_total, part.assignment | fixed
            elif part.log_total != -math.inf:
                before, log_total = log_total, float(np.logaddexp(log_total, part.log_total))
                for leaf, gradient, more in zip(self._wanted, gradients, part.gradients, strict=True):
                    if before != -math.inf:
                        gradient *= math.exp(before - log_total)
                    gradient[windows[leaf]] += more * math.exp(part.log_total - log_total)
        return Result(log_total, gradients if log_total != -math.inf else [], assignment, ranking)

    def _slices(
        self, sizes: Sequence[int], leaves: Sequence[Host], sliced: Scope, count: int
    ) -> Iterator[tuple[dict[int, int], list[Any], Result]]:
        """Yield each slice's states, its part of each leaf, and its result."""
        scopes, narrow, whole = self.program.scopes, with_fixed(sizes, sliced), itertools.repeat(slice(None))
        done, slices = 0.0, size_of(sliced, sizes)
        with progress("Slices", 1) as advance:

            def within(share: float) -> None:
                nonlocal done
                done += share
                advance(share)

            heavy = _Heavy(self.program, narrow, within, slices)
            for number, states in enumerate(itertools.product(*(range(sizes[v]) for v in sliced)), 1):
                check_cancelled()
                fixed = dict(zip(sliced, states, strict=True))
                cut = {v: slice(state, state + 1) for v, state in fixed.items()}
                windows: list[Any] = [(*map(cut.get, scope, whole), ...) for scope in scopes[: len(leaves)]]
                yield fixed, windows, self._run(narrow, [*map(operator.getitem, leaves, windows)], count, heavy)
                within(number / slices - done)

    def _plain_steps(self, sizes: Sequence[int], tensors: list[Host], heavy: _Heavy) -> list[Host] | None:
        """Append each step's result to the leaves. Return None if a value leaves the range of `Plain`."""
        scopes, blocks = self.program.scopes, dict[int, Host]()
        heavy.clear_arena()
        for out, (op, a, b) in enumerate(self.program.steps, len(tensors)):
            left, right = tensors[a], tensors[b]
            if op is Op.RESCALER:
                tensors.append(_PLAIN.rescaler(left))
            elif op is Op.SUM and left.size + right.size < _SMALL and left.ndim + right.ndim <= 52:
                if not (subscripts := self._subscripts.get(out)):
                    subscripts = self._subscripts[out] = _subscripts(scopes[a], scopes[b], scopes[out])
                tensors.append(np.einsum(subscripts, left, right))
            elif max(left.size, right.size, size_of(scopes[out], sizes)) < LARGE:
                tensors.append(self._product(out, left, right).plain(op, left, right, sizes))
            else:
                result, block = self._product(out, left, right).plain_in(heavy.arena, op, left, right, sizes)
                if not _in_range(block):
                    return None
                if result.size < LARGE:
                    result = result.copy("K")
                    heavy.arena.give_back(block)
                else:
                    blocks[out] = block
                tensors.append(result)
                for t in {a, b} & blocks.keys():
                    if heavy.last_reads.get(t) == out:
                        heavy.arena.give_back(blocks.pop(t))
                        tensors[t] = _FREED
                heavy.finish_step(out)
        unchecked = [x for t, x in enumerate(tensors) if x.size >= _SMALL and t not in blocks]
        unchecked.append(np.concatenate([x for x in tensors if x.size < _SMALL], axis=None))
        return tensors if all(map(_in_range, unchecked)) else None

    def _wide_steps(self, sizes: Sequence[int], tensors: list[Number], heavy: _Heavy) -> list[Number]:
        for out, (op, a, b) in enumerate(self.program.steps, len(tensors)):
            left, right = tensors[a], tensors[b]
            if op is Op.RESCALER:
                tensors.append(_WIDE.rescaler(left))
            else:
                tensors.append(self._product(out, left[0], right[0]).wide(op, left, right, sizes))
            for t, (mantissas, _) in ((a, left), (b, right)):
                if mantissas.size >= LARGE and heavy.last_reads.get(t) == out:
                    tensors[t] = _FREED
            heavy.finish_step(out)
        return tensors

    def _product(self, out: int, left: Host, right: Host) -> Product:
        if not (product := self._products.get(out)):
            scopes, (_, a, b) = self.program.scopes, self.program.steps[out - self.program.num_leaves]
            product = self._products[out] = Product.of(scopes[a], scopes[b], scopes[out], left, right)
        return product


def _subscripts(a: Scope, b: Scope, out: Scope) -> str:
    letter = dict(zip(b + a, ascii_letters, strict=False)).__getitem__
    return f"{''.join(map(letter, a))},{''.join(map(letter, b))}->{''.join(map(letter, out))}"


def _in_range(x: Host) -> bool:
    """Whether `Plain` would leave this as it is, in fewer passes over it."""
    if not math.isfinite(x.max()):
        return False
    return bool(x.min() >= SMALLEST or np.count_nonzero(x < SMALLEST) == np.count_nonzero(x == 0))


def _aligned(adjoint: Host, has: Scope, scope: Scope) -> Host:
    """An adjoint may be another tensor over again, with its axes in that one's order, and may lack some."""
    if has == scope:
        return adjoint
    moved = np.transpose(adjoint, [has.index(v) for v in scope if v in has])
    return np.expand_dims(moved, [axis for axis, v in enumerate(scope) if v not in has])


def _backtrack(program: Program, tensors: list[Number], arithmetic: Arithmetic) -> dict[int, int]:
    assignment: dict[int, int] = {}
    for variable, *pair in maximizing_steps(program):
        a, b = (at(tensors[t], tuple(assignment.get(v, slice(None)) for v in program.scopes[t])) for t in pair)
        assignment[variable] = int(arithmetic.log(arithmetic.multiply(a, b)).argmax())
    return assignment
