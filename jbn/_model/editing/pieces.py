"""Regressions and noisy gates, taken apart by parent so that one can be added, changed or left out."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jbn._arrays import AnyArray, as_array, namespace
from jbn._cpd import CPD, AnyKind, Deterministic, NoisyMax, NoisyOr, Regressed, Table, state_log_probs
from jbn._model.editing.summation import table_cpd
from jbn._model.layout.regressions import Regression
from jbn._model.parts import NetworkParts


@dataclass(frozen=True)
class Line:
    """A built-in regression. Each array has the axes of the discrete parents in front."""

    kind: AnyKind
    weights: AnyArray
    """`[..., predictors, numeric parents]`."""
    bias: AnyArray
    """`[..., predictors]`."""
    extras: AnyArray
    """`[..., the other coefficients]`."""

    def cpd(self, dtype: np.dtype[Any]) -> Regressed:
        xp = namespace(self.weights, self.bias, self.extras)
        lines = xp.concatenate([self.weights, self.bias[..., None]], -1).reshape(*self.bias.shape[:-1], -1)
        return Regressed(self.kind, xp.concatenate([lines, self.extras], -1).astype(dtype))


def regression_of(parts: NetworkParts, name: str) -> Regression | None:
    return parts.regressions.of.get(parts.domain.position(name, continuous=True))


def line_of(parts: NetworkParts, regression: Regression, rows: AnyArray = None) -> Line:
    """From the regression's own rows, or from others of their width."""
    rows = regression.rows(parts.checked_coefficients) if rows is None else rows
    end = regression.width - regression.kind.traits.num_extras
    lines = rows[..., :end].reshape(*rows.shape[:-1], regression.predictors, -1)
    return Line(regression.kind, lines[..., :-1], lines[..., -1], rows[..., end:])


def logistic_table(parts: NetworkParts, name: str, kind: AnyKind, bias: AnyArray) -> Table:
    """The CPD of a discrete variable that has lost its last numeric parent. `bias` is `[*parents, predictors]`."""
    xp = namespace(bias)
    return table_cpd(parts, name, xp.moveaxis(xp.exp(state_log_probs(kind, xp.moveaxis(bias, -1, 0))), 0, -1))


@dataclass(frozen=True)
class Causes:
    """A noisy-OR or a noisy-MAX."""

    effects: dict[str, AnyArray]
    """For each parent, `[its states, the child's]`. In the row of its off state the child is absent."""
    off: dict[str, int]
    leak: AnyArray
    descending: bool
    is_or: bool

    @property
    def absent(self) -> AnyArray:
        return np.eye(len(self.leak), dtype=self.leak.dtype)[-1 if self.descending else 0]

    def with_effect(self, parent: str, effect: AnyArray, off: int) -> "Causes":
        return replace(self, effects=self.effects | {parent: effect}, off=self.off | {parent: off})

    def only(self, parents: tuple[str, ...], leak: AnyArray) -> "Causes":
        return replace(self, effects={parent: self.effects[parent] for parent in parents}, leak=leak)

    def without(self, parent: str, effect: AnyArray) -> "Causes":
        """The gate in which a parent always has this effect, so that the leak is the stronger of the two."""
        levels, stronger = np.arange(len(self.leak)), np.minimum if self.descending else np.maximum
        leak = (self.leak[:, None, None] * effect[:, None] * (stronger.outer(levels, levels)[..., None] == levels)).sum(
            (0, 1)
        )
        return self.only(tuple(name for name in self.effects if name != parent), leak)

    def cpd(self, dtype: np.dtype[Any]) -> CPD:
        xp, leak = namespace(self.leak, *self.effects.values()), self.leak.astype(dtype)
        off = [self.off[parent] for parent in self.effects]
        effects = [xp.delete(x, at, 0).astype(dtype) for x, at in zip(self.effects.values(), off, strict=True)]
        if self.is_or and not any(off) and all(len(effect) == 1 for effect in effects):
            return NoisyOr(xp.asarray([effect[0, 1] for effect in effects], dtype), leak[1] / leak.sum())
        return NoisyMax(effects, leak, off=off, descending=self.descending)


def compact_cpd(parts: NetworkParts, name: str) -> CPD | None:
    """A variable's CPD as users know it, if it is a noisy gate, a tree or a function."""
    v, structure = parts.domain.position(name, continuous=True), parts.structure
    if not (form := structure.forms.get(v)):
        return None
    rows = parts.entries[structure.span(v)].reshape(structure.shapes[v])
    return form.cpd(rows.astype(parts.dtype), structure.family(v))


def causes_of(parts: NetworkParts, name: str) -> Causes | None:
    if not isinstance(cpd := compact_cpd(parts, name), NoisyOr | NoisyMax):
        return None
    if is_or := isinstance(cpd, NoisyOr):
        strengths, leak = (namespace(p).stack([1 - p, p], -1) for p in map(as_array, (cpd.strengths, cpd.leak)))
        cpd = NoisyMax(list(strengths[:, None]), leak)
    assert isinstance(cpd, NoisyMax)
    parents = parts.regressions.dag.parents(name)
    causes = Causes(
        {}, dict(zip(parents, cpd.off or [0] * len(parents), strict=True)), as_array(cpd.leak), cpd.descending, is_or
    )
    for parent, effect in zip(parents, map(as_array, cpd.effects), strict=True):
        causes.effects[parent] = namespace(effect).insert(effect, causes.off[parent], causes.absent, 0)
    return causes


def tabular_cpd(parts: NetworkParts, name: str, table: AnyArray) -> Table | Deterministic:
    """A `Table`, unless the variable was a function of its parents and still is."""
    is_function = isinstance(compact_cpd(parts, name), Deterministic) and isinstance(table, np.ndarray)
    if is_function and ((table == 0) | (table == 1)).all():
        return Deterministic(table.argmax(-1))
    return table_cpd(parts, name, table)
