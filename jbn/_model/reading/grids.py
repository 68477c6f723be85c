"""The numbers of a CPD in named columns, with a row for each configuration of its discrete parents."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jbn._arrays import Host
from jbn._cpd import Binomial, Expression, Formula, RandomSum, Softmax, formula_text
from jbn._model.node import fresh_name

Axis = tuple[str, Sequence[str]]
"""A name and its labels."""


class Labels(NamedTuple):
    """A variable and its parents, with their states. A numeric variable has none."""

    name: str
    states: tuple[str, ...]
    parents: tuple[str, ...]
    parent_states: tuple[tuple[str, ...], ...]

    @property
    def discrete(self) -> list[Axis]:
        return [(name, states) for name, states in zip(self.parents, self.parent_states, strict=True) if states]

    @property
    def numeric(self) -> list[str]:
        return [name for name, states in zip(self.parents, self.parent_states, strict=True) if not states]


class Grid(NamedTuple):
    axes: list[Axis]
    columns: dict[str, Host]
    """Each has those axes."""

    @property
    def num_rows(self) -> int:
        return math.prod(len(labels) for _, labels in self.axes)


def table_grid(table: object, labels: Labels) -> Grid:
    return Grid(labels.discrete, _columns(labels.states, np.asarray(table)))


def regression_grid(cpd: Any, labels: Labels) -> Grid:
    """A column for each numeric parent that has a weight, and then one for each other argument of the CPD's class."""
    axes, inputs = labels.discrete, labels.numeric[counting_role(cpd) is not None :]
    cpd = cpd.term if isinstance(cpd, RandomSum) else cpd
    arrays = {field.name: getattr(cpd, field.name) for field in dataclasses.fields(cpd) if field.name != "exposure"}
    weights = np.asarray(arrays.pop("weights", np.zeros(0)))
    if isinstance(cpd, Softmax) and cpd.bias.ndim > len(axes):
        axes, weights = [*axes, (labels.name, labels.states)], weights.swapaxes(-1, -2)
    others = {fresh_name(name, labels.parents): np.asarray(x) for name, x in arrays.items() if x is not None}
    return Grid(axes, _columns(inputs, weights) | others)


def counting_role(cpd: object) -> str | None:
    """What the first numeric parent is to a regression in which it has no weight."""
    if isinstance(cpd, Binomial) and cpd.trials is None:
        return "number of trials"
    if isinstance(cpd, RandomSum):
        return "number of terms"
    return "exposure" if getattr(cpd, "exposure", False) else None


def function_text(cpd: Formula, labels: Labels) -> str:
    if isinstance(cpd.function, Expression):
        return formula_text(cpd.function, labels.parents)
    return f"{getattr(cpd.function, '__name__', 'function')}({', '.join(labels.parents)})"


def _columns(headers: Iterable[str], array: Host) -> dict[str, Host]:
    return {header: array[..., i] for i, header in enumerate(headers)}
