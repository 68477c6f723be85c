"""Running a program for one case, in NumPy. For a single case this is over before XLA could start compiling."""

import itertools
import math
from collections.abc import Sequence
from string import ascii_letters
from typing import Any, NamedTuple

import jax
import numpy as np

from jbn._arrays import Host
from jbn._engine.executors.arithmetic import SMALLEST, Arithmetic, Number, Plain, Wide, at
from jbn._engine.executors.ranking import Ranking, best_assignments, with_slice
from jbn._engine.plan.ordering import Scope
from jbn._engine.plan.program import Op, Program, matrix_axes, maximizing_steps
from jbn._engine.plan.slicing import with_fixed
from jbn._engine.plan.tree import size_of
from jbn._runtime import check_cancelled

_PLAIN, _WIDE = Plain(), Wide(np)

_SMALL = 400
"""Below this many entries in two operands, one einsum call beats arranging them as matrices."""


class Result(NamedTuple):
    log_total: float
    gradients: list[Host]
    """The derivative of `log_total` in each wanted leaf, which broadcasts to that leaf. Empty if the total is zero."""
    assignment: dict[int, int]
    ranking: Ranking | None = None
    """The `count` best assignments, if they were asked for and the total is not zero."""


class _Matrix(NamedTuple):
    """How a tensor becomes a stack of matrices. It repeats along the `absent` variables."""

    absent: Scope
    order: tuple[int, ...]
    groups: tuple[Scope, ...]

    @classmethod
    def of(cls, scope: Scope, *groups: Scope) -> "_Matrix":
        axes = [v for group in groups for v in group]
        absent = tuple([v for v in axes if v not in scope])
        return cls(absent, tuple(map((absent + scope).index, axes)), groups)

    def __call__(self, x: Host, sizes: Sequence[int]) -> Host:
        if self.absent:
            x = np.broadcast_to(x, [*map(sizes.__getitem__, self.absent), *x.shape])
        return x.transpose(self.order).reshape([math.prod(map(sizes.__getitem__, group)) for group in self.groups])


class _Product(NamedTuple):
    left: _Matrix
    right: _Matrix
    made: Scope
    """The axes of the result, which `order` puts as the program has them."""
    order: tuple[int, ...]


class NumpyExecutor:
    """Runs a program on leaves that are float64 arrays, with an axis for each variable of their scope.

    What it works out about a step holds for any sizes, and serves the next case too.
    """

    def __init__(self, program: Program, wanted: Sequence[int], maximize: bool = False) -> None:
        self.program, self._wanted, self._maximize = program, wanted, maximize
        self._subscripts: dict[int, str] = {}
        self._products: dict[int, _Product] = {}

    def run(self, sizes: Sequence[int], leaves: Sequence[Host], count: int = 0) -> Result:
        program = self.program
        with np.errstate(all="ignore"):
            arithmetic: Arithmetic = _PLAIN
            tensors = self._steps(sizes, list(leaves), _PLAIN)
            if not _in_range(tensors):
                arithmetic = _WIDE
                tensors.clear()
                tensors = self._steps(sizes, [_WIDE.lift(leaf) for leaf in leaves], _WIDE)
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
        scopes, narrow, whole = self.program.scopes, with_fixed(sizes, sliced), itertools.repeat(slice(None))
        log_total, assignment, ranking = -math.inf, dict[int, int](), None
        gradients = [np.zeros(leaves[leaf].shape) for leaf in self._wanted]
        for states in itertools.product(*(range(sizes[v]) for v in sliced)):
            check_cancelled()
            fixed = dict(zip(sliced, states, strict=True))
            cut = {v: slice(state, state + 1) for v, state in fixed.items()}
            windows: list[Any] = [(*map(cut.get, scope, whole), ...) for scope in scopes[: len(leaves)]]
            part = self.run(narrow, [leaf[window] for leaf, window in zip(leaves, windows, strict=True)], count)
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

    def _steps(self, sizes: Sequence[int], tensors: list[Number], arithmetic: Arithmetic) -> list[Number]:
        """Append each step's result to the leaves. Plain results are not renormalised here, but checked all at once."""
        scopes, plain = self.program.scopes, arithmetic is _PLAIN
        for out, (op, a, b) in enumerate(self.program.steps, len(tensors)):
            left, right = tensors[a], tensors[b]
            if op is Op.RESCALER:
                tensors.append(arithmetic.rescaler(left))
            elif plain and op is Op.SUM and left.size + right.size < _SMALL and left.ndim + right.ndim <= 52:
                if not (subscripts := self._subscripts.get(out)):
                    subscripts = self._subscripts[out] = _subscripts(scopes[a], scopes[b], scopes[out])
                tensors.append(np.einsum(subscripts, left, right))
            else:
                if not (product := self._products.get(out)):
                    product = self._products[out] = _product(scopes[a], scopes[b], scopes[out])
                tensors.append(_contract(arithmetic, op, left, right, product, sizes))
        return tensors


def _subscripts(a: Scope, b: Scope, out: Scope) -> str:
    letter = dict(zip(b + a, ascii_letters, strict=False)).__getitem__
    return f"{''.join(map(letter, a))},{''.join(map(letter, b))}->{''.join(map(letter, out))}"


def _product(a: Scope, b: Scope, out: Scope) -> _Product:
    stack, rows, inner, columns = matrix_axes(a, b, out)
    left, right, made = _Matrix.of(a, stack, rows, inner), _Matrix.of(b, stack, inner, columns), stack + rows + columns
    return _Product(left, right, made, tuple(map(made.index, out)))


def _contract(
    arithmetic: Arithmetic, op: Op, left: Number, right: Number, product: _Product, sizes: Sequence[int]
) -> Number:
    def shaped(x: Host) -> Host:
        return x.reshape([*map(sizes.__getitem__, product.made)]).transpose(product.order)

    if arithmetic is _PLAIN and op is Op.SUM:
        left, right = product.left(left, sizes), product.right(right, sizes)
        return shaped(left * right if right.shape[1] == 1 else left @ right)
    left = jax.tree.map(lambda x: product.left(x, sizes), left)
    right = jax.tree.map(lambda x: product.right(x, sizes), right)
    result = _wide_product(left, right) if op is Op.SUM else None
    if result is None:
        combine = arithmetic.maximum if op is Op.MAX else arithmetic.add
        for k in range(size_of(product.right.groups[1], sizes)):
            term = arithmetic.multiply(at(left, np.s_[:, :, k, None]), at(right, np.s_[:, None, k]))
            result = combine(result, term) if k else term
        result = arithmetic.renormalize(result)
    return jax.tree.map(shaped, result)


def _wide_product(left: Number, right: Number) -> Number | None:
    """A matrix product in plain floats, if the numbers of each row and each column lie near enough to each other."""
    matrices, scale = [], 0
    for (mantissas, exponents), axis in ((left, -1), (right, -2)):
        peaks = exponents.max(axis, keepdims=True)
        matrices.append(np.ldexp(mantissas, exponents - peaks))
        if ((matrices[-1] < SMALLEST) & (mantissas != 0)).any():
            return None
        scale = scale + peaks
    return _WIDE.renormalize((matrices[0] @ matrices[1], scale))


def _in_range(tensors: list[Host]) -> bool:
    """Whether `Plain` would leave all these as they are, in fewer passes over them."""
    pieces = [x for x in tensors if x.size >= _SMALL]
    pieces.append(np.concatenate([x for x in tensors if x.size < _SMALL], axis=None))
    return all(
        math.isfinite(x.max()) and (x.min() >= SMALLEST or np.count_nonzero(x < SMALLEST) == np.count_nonzero(x == 0))
        for x in pieces
    )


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
