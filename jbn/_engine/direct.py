"""Running a program once, in NumPy. For a single case this is over before XLA could start compiling."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from jbn._arrays import Host
from jbn._engine.arithmetic import SMALLEST, Arithmetic, Number, Plain, Wide, at
from jbn._engine.backtracking import maximizing_steps
from jbn._engine.ordering import Scope
from jbn._engine.program import Op, Program, matrix_axes
from jbn._engine.tree import size_of

_PLAIN, _WIDE = Plain(np), Wide(np)

_SMALL = 400
"""Below this many entries in two operands, one einsum call beats arranging them as matrices."""


class Result(NamedTuple):
    log_total: float
    gradients: list[Host]
    """The derivative of `log_total` in each wanted leaf, with its adjoint's axes. Empty if the total is zero."""
    assignment: dict[int, int]


def run_directly(program: Program, sizes: Sequence[int], leaves: Sequence[Host], maximize: bool = False) -> Result:
    """Compute a program from its leaves, which are float64 arrays with an axis for each variable of their scope."""
    with np.errstate(all="ignore"):
        arithmetic: Arithmetic = _PLAIN
        tensors = _run(program, sizes, list(leaves), _PLAIN)
        if not _in_range(tensors):
            arithmetic = _WIDE
            tensors.clear()
            tensors = _run(program, sizes, [_WIDE.lift(leaf) for leaf in leaves], _WIDE)
        root = tensors[program.root]
        log_total = float(arithmetic.log(root))
        if log_total == -math.inf:
            return Result(log_total, [], {})
        log_total -= sum(float(arithmetic.log(tensors[t])) for t in program.rescalers)
        gradients = [arithmetic.ratio(tensors[t], root) for t in program.adjoints]
        return Result(log_total, gradients, _backtrack(program, tensors, arithmetic) if maximize else {})


def _run(program: Program, sizes: Sequence[int], tensors: list[Number], arithmetic: Arithmetic) -> list[Number]:
    """Append each step's result to the leaves. Plain results are not settled here, but checked all at once."""
    scopes, plain = program.scopes, arithmetic is _PLAIN
    for op, a, b in program.steps:
        left, right, out = tensors[a], tensors[b], scopes[len(tensors)]
        if op is Op.RESCALER:
            tensors.append(arithmetic.rescaler(left))
        elif plain and op is Op.SUM and left.size + right.size < _SMALL:
            label = (scopes[a] + scopes[b]).index
            first, second = [*range(left.ndim)], [*map(label, scopes[b])]
            tensors.append(np.einsum(left, first, right, second, [*map(label, out)]))
        else:
            tensors.append(_contract(arithmetic, op, left, scopes[a], right, scopes[b], out, sizes))
    return tensors


def _contract(
    arithmetic: Arithmetic, op: Op, left: Number, a: Scope, right: Number, b: Scope, out: Scope, sizes: Sequence[int]
) -> Number:
    stack, rows, inner, columns = matrix_axes(a, b, out)

    def arrange(number: Number, scope: Scope, *groups: Scope) -> Number:
        axes = [v for group in groups for v in group]

        def one(x: Host) -> Host:
            if absent := [v for v in axes if v not in scope]:
                x = np.broadcast_to(x, [*(sizes[v] for v in absent), *x.shape])
            moved = x.transpose([*map([*absent, *scope].index, axes)])
            return moved.reshape([size_of(group, sizes) for group in groups])

        return jax.tree.map(one, number)

    result = None
    if op is Op.SUM:
        matrices = arrange(left, a, stack, rows, inner), arrange(right, b, stack, inner, columns)
        result = matrices[0] @ matrices[1] if arithmetic is _PLAIN else _wide_product(*matrices)
    if result is None:
        combine = arithmetic.maximum if op is Op.MAX else arithmetic.add
        left, right = arrange(left, a, inner, stack, rows, ()), arrange(right, b, inner, stack, (), columns)
        result = arithmetic.multiply(at(left, 0), at(right, 0))
        for k in range(1, size_of(inner, sizes)):
            result = combine(result, arithmetic.multiply(at(left, k), at(right, k)))
        result = arithmetic.settle(result)
    made = (*stack, *rows, *columns)
    return jax.tree.map(lambda x: x.reshape([sizes[v] for v in made]).transpose([*map(made.index, out)]), result)


def _wide_product(left: Number, right: Number) -> Number | None:
    """A matrix product in plain floats, if the numbers of each row and each column lie near enough to each other."""
    matrices, scale = [], 0
    for (mantissas, exponents), axis in ((left, -1), (right, -2)):
        peaks = exponents.max(axis, keepdims=True)
        matrices.append(np.ldexp(mantissas, exponents - peaks))
        if ((matrices[-1] < SMALLEST) & (mantissas != 0)).any():
            return None
        scale = scale + peaks
    return _WIDE.settle((matrices[0] @ matrices[1], scale))


def _in_range(tensors: list[Host]) -> bool:
    pieces = [x for x in tensors if x.size >= _SMALL]
    pieces.append(np.concatenate([x for x in tensors if x.size < _SMALL], axis=None))
    return all(math.isfinite(_PLAIN.settle(piece).max()) for piece in pieces)


def _backtrack(program: Program, tensors: list[Number], arithmetic: Arithmetic) -> dict[int, int]:
    assignment: dict[int, int] = {}
    for variable, *pair in maximizing_steps(program):
        a, b = (at(tensors[t], tuple(assignment.get(v, slice(None)) for v in program.scopes[t])) for t in pair)
        assignment[variable] = int(arithmetic.log(arithmetic.multiply(a, b)).argmax())
    return assignment
