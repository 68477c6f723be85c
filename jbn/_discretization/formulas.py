"""Taking a formula apart, into functions of at most two numeric variables each."""

from collections.abc import Callable, Container, Sequence

import numpy as np
import scipy.special

from jbn._arrays import Host
from jbn._cpd import Expression
from jbn._discretization.conditionals import Function, Values

_EQUALITIES = {"equal", "not_equal"}
_COMPARISONS = {"less", "less_equal", "greater", "greater_equal", "minimum", "maximum", *_EQUALITIES}
_BREAKS = {"abs", "sign", "floor", "ceil", "trunc", "rint", "fmod", *_COMPARISONS}
"""These have a jump or a kink, which is placed far more exactly along one variable than in a plane."""
_MOST_PARENTS = 3
"""With the discrete ones. A function of more is split too."""


def decomposed(
    expression: Expression, arguments: Sequence[Function], numeric: Container[int], add: Callable[[Function], int]
) -> Function:
    """The last function of several. `add` gets the others, and gives each a new variable, which is then `numeric`."""
    count, steps = expression.num_arguments, expression.steps
    leaves = dict(enumerate(arguments))
    sources: dict[int, frozenset[int]] = {}

    def program_of(place: int) -> list[tuple[int, Function | None]]:
        """The places that it needs, in order, with the leaves as they are now."""
        needed, queue = {place}, [place]
        for one in queue:
            fresh = set() if one in leaves else set(steps[one - count].operands) - needed
            needed |= fresh
            queue += fresh
        return [(one, leaves.get(one)) for one in sorted(needed)]

    def value_of(place: int) -> Function:
        program = program_of(place)

        def value(values: Values) -> Host:
            results: dict[int, Host] = {}
            for one, leaf in program:
                results[one] = leaf.value(values) if leaf else _apply(expression, one, results)
            return results[place]

        return Function(tuple(sorted({v for _, leaf in program if leaf for v in leaf.parents})), value)

    def switches_of(place: int) -> tuple[Function, ...]:
        operation, operands, _ = steps[place - count]
        if operation in _COMPARISONS:
            return (_difference(*map(value_of, operands)),)
        turns = operation in ("abs", "sign", "power") or (operation == "multiply" and operands[0] == operands[1])
        return (value_of(operands[0]),) if turns else ()

    def function_of(place: int) -> Function:
        switches = (x for one, leaf in program_of(place) for x in (leaf.switches if leaf else switches_of(one)))
        return value_of(place)._replace(switches=tuple(switches))

    def parents(place: int) -> frozenset[int]:
        if place in leaves:
            return frozenset(leaves[place].parents)
        if place not in sources:
            sources[place] = frozenset().union(*map(parents, steps[place - count].operands))
        return sources[place]

    def width(variables: frozenset[int]) -> tuple[int, int]:
        return sum(v in numeric for v in variables), len(variables)

    def is_too_wide(operation: str, operands: Sequence[int]) -> bool:
        each = [x for x in map(parents, operands) if x]
        numbers, total = width(frozenset().union(*each))
        return numbers > 2 or total > _MOST_PARENTS or (operation in _BREAKS and len(each) == 1 and numbers == 2)

    for place in _needed(expression):
        operation, operands, _ = steps[place - count]
        while is_too_wide(operation, operands) and (joint := [x for x in operands if len(parents(x)) > 1]):
            widest = max(joint, key=lambda x: width(parents(x)))
            leaves[widest] = variable(add(function_of(widest)))
        # What is left is a choice between two variables by a third. As a variable, the condition has just two cells.
        if width(frozenset().union(*map(parents, operands)))[0] > 2 and operands[0] not in leaves:
            leaves[operands[0]] = variable(add(function_of(operands[0])))
        # Two variables are equal on a line, which boxes in their plane would miss.
        if operation in _EQUALITIES and width(parents(place))[0] == 2:
            leaves[place] = _against_zero(operation, add(_difference(*map(function_of, operands))))
        parents(place)
    return function_of(expression.result)


def variable(v: int) -> Function:
    return Function((v,), lambda values: values[v])


def _difference(first: Function, second: Function) -> Function:
    parents = tuple(sorted({*first.parents, *second.parents}))
    return Function(
        parents, lambda values: first.value(values) - second.value(values), first.switches + second.switches
    )


def _against_zero(operation: str, v: int) -> Function:
    return Function((v,), lambda values: 1.0 * getattr(np, operation)(values[v], 0), (variable(v),))


def composed(outer: Function, v: int, inner: Function) -> Function:
    """`outer`, with `inner` in the place of its parent `v`."""
    if v not in outer.parents:
        return outer
    return Function(
        tuple(sorted({*outer.parents, *inner.parents} - {v})),
        lambda values: outer.value({**values, v: inner.value(values)}),
        inner.switches + tuple(composed(x, v, inner._replace(switches=())) for x in outer.switches),
    )


def _needed(expression: Expression) -> list[int]:
    """The places of the steps that the result depends on."""
    count, needed = expression.num_arguments, {expression.result}
    for place in range(expression.result, count - 1, -1):
        if place in needed:
            needed.update(expression.steps[place - count].operands)
    return sorted(place for place in needed if place >= count)


def _apply(expression: Expression, place: int, results: Values) -> Host:
    operation, operands, constant = expression.steps[place - expression.num_arguments]
    if not operands:
        return np.asarray(constant, np.float64)
    function = getattr(np, operation, None) or getattr(scipy.special, operation)
    return np.asarray(function(*(results[x] for x in operands)), np.float64)
