"""A network with an edge more, and the same distribution, or with an edge fewer."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from jbn._arrays import AnyArray, is_traced, log_of, namespace, real_array
from jbn._cpd import (
    CPD,
    WITH_EXPOSURE,
    Expression,
    Formula,
    FormulaKind,
    Kind,
    Regressed,
    Tree,
    is_whole,
    state_numbers,
)
from jbn._errors import ArgumentError, ModelError
from jbn._graph import spelled
from jbn._model.editing.averaging import averaged
from jbn._model.editing.nodes import node_with, with_nodes
from jbn._model.editing.pieces import Line, causes_of, compact_cpd, line_of, logistic_table, regression_of, tabular_cpd
from jbn._model.editing.renaming import state_position
from jbn._model.layout.regressions import Regression
from jbn._model.layout.structure import family_of
from jbn._model.parts import NetworkParts

_ADVICE = "Give with_nodes a Node that has the new parents and a CPD for them."


def with_edge(parts: NetworkParts, parent: str, child: str) -> NetworkParts:
    parent, child = spelled(parent), spelled(child)
    parents = parts.regressions.dag.with_edge(parent, child).parents(child)
    if regression := regression_of(parts, child):
        cpd = _regression_with(parts, regression, parent)
    elif parts.domain.states_of(parent):
        cpd = _table_with(parts, child, parents)
    else:
        cpd = _softmax_of_table(parts, child, parent)
    return with_nodes(parts, [node_with(parts, child, cpd, parents)])


def without_edge(parts: NetworkParts, parent: str, child: str, at: object) -> NetworkParts:
    parent, child = spelled(parent), spelled(child)
    parents = parts.regressions.dag.without_edge(parent, child).parents(child)
    is_discrete = bool(parts.domain.states_of(parent))
    if at is not None:
        at = state_position(parts.domain, parent, at) if is_discrete else _checked_number(parent, at)
    elif _is_unused(parts, parent, child):
        at = 0
    if at is None:
        cpd = averaged(parts, parent, child)
    elif regression := regression_of(parts, child):
        cpd = _regression_at(parts, regression, parent, at)
    else:
        cpd = _table_at(parts, child, parent, at)
    return with_nodes(parts, [node_with(parts, child, cpd, parents)])


def _table_with(parts: NetworkParts, child: str, parents: tuple[str, ...]) -> CPD:
    family = family_of(parts.domain, (*parents, child))
    if causes := causes_of(parts, child):
        return causes.with_effect(parents[-1], np.tile(causes.absent, (family.sizes[-2], 1)), 0).cpd(parts.dtype)
    if isinstance(tree := compact_cpd(parts, child), Tree):
        return tree
    family.check_table()
    table = parts.dense(parts.domain.position(child))
    return tabular_cpd(parts, child, table[..., None, :].repeat(family.sizes[-2], -2))


def _softmax_of_table(parts: NetworkParts, child: str, parent: str) -> CPD:
    table = parts.dense(parts.domain.position(child))
    if not is_traced(table) and not table.all():
        raise ModelError(
            f"With the continuous parent {parent!r}, {child!r} becomes a Softmax, which cannot hold the zeros of its "
            f"table. {_ADVICE}",
            variable=child,
        )
    logs = log_of(table)
    kind, bias = (Kind.SIGMOID, logs[..., 1:] - logs[..., :1]) if table.shape[-1] == 2 else (Kind.SOFTMAX, logs)
    return Line(kind, np.zeros((*bias.shape, 1), np.float32), bias, bias[..., :0]).cpd(parts.dtype)


def _regression_with(parts: NetworkParts, regression: Regression, parent: str) -> CPD:
    kind, size, child = regression.kind, len(parts.domain.states_of(parent)), parts.regressions.name(regression)
    if isinstance(kind, FormulaKind):
        if isinstance(kind.function, Expression):
            return Formula(kind.function.with_unread_argument())
        return Formula(partial(_without_last, kind.function))
    if not kind.traits.is_linear or (kind.traits.has_bounds and not size):
        raise ModelError(
            f"The CPD of {child!r} has no weight that could be 0 for {parent!r}. {_ADVICE}", variable=child
        )
    if size:
        rows = regression.rows(parts.checked_coefficients)
        return Regressed(kind, rows[..., None, :].repeat(size, -2).astype(parts.dtype))
    line = line_of(parts, regression)
    weights = namespace(line.bias).concatenate([line.weights, np.zeros((*line.bias.shape, 1), np.float32)], -1)
    return replace(line, weights=weights).cpd(parts.dtype)


def _without_last(function: Callable[..., Any], *values: Any) -> Any:
    """Unlike a lambda, it can be pickled if the function can."""
    return function(*values[:-1])


def _with_value(function: Callable[..., Any], place: int, value: Any, *values: Any) -> Any:
    return function(*values[:place], value, *values[place:])


def _is_unused(parts: NetworkParts, parent: str, child: str) -> bool:
    """Whether the child's parameters show that it ignores the parent, as they do after `with_edge`."""
    if not (regression := regression_of(parts, child)):
        return _is_untested(compact_cpd(parts, child), parent) or _has_no_effect(parts, child, parent)
    if isinstance(kind := regression.kind, FormulaKind) and isinstance(kind.function, Expression):
        return not kind.function.reads(parts.regressions.dag.parents(child).index(parent))
    if not regression.kind.traits.is_linear or is_traced(parts.checked_coefficients):
        return False
    place = _place(parts, regression, parent)
    if parts.domain.states_of(parent):
        return not np.ptp(regression.rows(parts.checked_coefficients), place).any()
    return (
        place >= regression.kind.traits.has_counting_parent and not line_of(parts, regression).weights[..., place].any()
    )


def _is_untested(cpd: CPD | None, parent: str) -> bool:
    return isinstance(cpd, Tree) and all(tested != parent for tested, _ in cpd.tree_flatten()[1][0])


def _has_no_effect(parts: NetworkParts, child: str, parent: str) -> bool:
    v = parts.domain.position(child)
    if is_traced(parts.entries):
        return False
    if causes := causes_of(parts, child):
        return not np.ptp(causes.effects[parent], 0).any()
    return not np.ptp(parts.dense(v), parts.regressions.dag.parents(child).index(parent)).any()


def _place(parts: NetworkParts, regression: Regression, parent: str) -> int:
    """A parent's place among the discrete parents, or among the numeric ones."""
    column = parts.domain.column(parent)
    return regression.given.index(parts.domain.position(parent)) if column is None else regression.inputs.index(column)


def _checked_number(parent: str, at: object) -> AnyArray:
    if (value := real_array(at)) is None or value.ndim or not (is_traced(value) or np.isfinite(value)):
        raise ArgumentError(f"{parent!r} is continuous, so `at` must be one finite number, not {at!r}.")
    return value * 1.0


def _table_at(parts: NetworkParts, child: str, parent: str, state: Any) -> CPD:
    parents = parts.regressions.dag.parents(child)
    if causes := causes_of(parts, child):
        return causes.without(parent, causes.effects[parent][state]).cpd(parts.dtype)
    if (tree := compact_cpd(parts, child)) and _is_untested(tree, parent):
        return tree
    return tabular_cpd(parts, child, parts.dense(parts.domain.position(child)).take(state, parents.index(parent)))


def _regression_at(parts: NetworkParts, regression: Regression, parent: str, at: Any) -> CPD:
    kind, states, child = regression.kind, parts.domain.states_of(parent), parts.regressions.name(regression)
    if isinstance(kind, FormulaKind):
        value = (state_numbers(states) or ())[at] if states else at
        return Formula(partial(_with_value, kind.function, parts.regressions.dag.parents(child).index(parent), value))
    if not kind.traits.is_linear:
        raise ModelError(f"The CPD of {child!r} is a custom one, which takes {parent!r}. {_ADVICE}", variable=child)
    place = _place(parts, regression, parent)
    if states:
        return Regressed(kind, regression.rows(parts.checked_coefficients).take(at, place).astype(parts.dtype))
    old = line_of(parts, regression)
    line = replace(old, weights=namespace(old.weights).delete(old.weights, place, -1))
    if place < kind.traits.has_counting_parent:
        return _with_count(line, child, parent, at).cpd(parts.dtype)
    line = replace(line, bias=old.bias + at * old.weights[..., place])
    if not kind.has_discrete_child or len(regression.inputs) > 1:
        return line.cpd(parts.dtype)
    return logistic_table(parts, child, kind, line.bias)


def _with_count(line: Line, child: str, parent: str, count: AnyArray) -> Line:
    """A regression whose exposure or number of trials is a constant."""
    if line.kind is Kind.BINOMIAL_OF_PARENT:
        if not is_traced(count) and not is_whole(count):
            raise ArgumentError(
                f"{parent!r} is the number of trials of {child!r}, so `at` must be a whole number from 0."
            )
        return replace(line, kind=Kind.BINOMIAL, extras=0 * line.bias + count)
    if not line.kind.traits.has_exposure:
        raise ModelError(f"{child!r} is a RandomSum, which needs {parent!r} for its number of terms.", variable=child)
    if not is_traced(count) and count <= 0:
        raise ArgumentError(f"{parent!r} is the exposure of {child!r}, so `at` must be above 0.")
    plain = next(kind for kind, rate in WITH_EXPOSURE.items() if rate is line.kind)
    return replace(line, kind=plain, bias=line.bias + log_of(count))
