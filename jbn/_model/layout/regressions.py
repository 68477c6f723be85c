"""Where the coefficients of each regression of a network lie in one flat buffer."""

import math
import weakref
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jbn._arrays import AnyArray, Host, namespace
from jbn._cpd import Kind
from jbn._errors import TRAINING_ADVICE, ModelError
from jbn._graph import DAG
from jbn._model.variables.domain import Domain

Kinds = tuple[tuple[int, Kind], ...]

_interned: "weakref.WeakValueDictionary[object, Regressions]" = weakref.WeakValueDictionary()


class Regression(NamedTuple):
    """Its coefficients are a row of `width` numbers for each configuration of its discrete parents."""

    kind: Kind
    child: int
    given: tuple[int, ...]
    """The discrete parents."""
    shape: tuple[int, ...]
    """Their sizes."""
    inputs: tuple[int, ...]
    """The columns of the continuous parents."""
    predictors: int
    """The number of linear predictors in a row."""
    start: int
    """Its offset in the flat buffer."""

    @property
    def width(self) -> int:
        traits = self.kind.traits
        return self.predictors * (len(self.inputs) + 1) + traits.has_scale + traits.has_bounds

    @property
    def num_parameters(self) -> int:
        return math.prod(self.shape) * (self.width - self.kind.traits.predictor_per_state * (len(self.inputs) + 1))

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + math.prod(self.shape) * self.width)

    def rows(self, flat: AnyArray) -> AnyArray:
        """`[..., *discrete parents, width]`."""
        return flat[..., self.span].reshape(*flat.shape[:-1], *self.shape, self.width)


def intern_regressions(domain: Domain, dag: DAG, kinds: Kinds) -> "Regressions":
    """Return the one `Regressions` with this content, so that equal networks share their compiled code."""
    return _interned.get(key := (domain, dag, kinds)) or _interned.setdefault(key, Regressions(*key))


class Regressions:
    """The whole graph, and a regression for each variable that is continuous or has a continuous parent."""

    def __init__(self, domain: Domain, dag: DAG, kinds: Kinds) -> None:
        self.domain, self.dag, self.kinds = domain, dag, kinds
        self.of: dict[int, Regression] = {}
        self.length = 0
        for v, kind in kinds:
            given, inputs = domain.split(self.families[v][:-1])
            shape = tuple(domain.sizes[u] for u in given)
            predictors = domain.sizes[v] if kind.traits.predictor_per_state else 1
            self.of[v] = Regression(kind, v, given, shape, inputs, predictors, start=self.length)
            self.length = self.of[v].span.stop

    def __reduce__(self) -> tuple[Any, ...]:
        return intern_regressions, (self.domain, self.dag, self.kinds)

    def __repr__(self) -> str:
        return f"Regressions({len(self.of)} of {len(self.families)} variables)"

    def __iter__(self) -> Iterator[Regression]:
        return iter(self.of.values())

    def name(self, regression: Regression) -> str:
        return self.domain.by_position[regression.child]

    def column(self, regression: Regression) -> int:
        return regression.child - len(self.domain.variables)

    def context(self, regression: Regression, row: int) -> str:
        """The variable and its discrete parents' states in a row, for a message."""
        pairs = zip(regression.given, np.unravel_index(row, regression.shape), strict=True)
        given = ", ".join(f"{self.domain.variables[v]}={self.domain.states[v][state]}" for v, state in pairs)
        return repr(self.name(regression)) + (f" given {given}" if given else "")

    @cached_property
    def families(self) -> tuple[tuple[int, ...], ...]:
        domain = self.domain
        return tuple(domain.positions((*self.dag.parents(v), v), continuous=True) for v in domain.by_position)

    @cached_property
    def order(self) -> tuple[int, ...]:
        return self.domain.positions(self.dag.order, continuous=True)

    @cached_property
    def children(self) -> tuple[tuple[int, ...], ...]:
        return tuple(self.domain.positions(self.dag.children(v), continuous=True) for v in self.domain.by_position)

    @cached_property
    def logistic_cpds(self) -> tuple[int, ...]:
        """The discrete variables that have a continuous parent, and so a logistic or probit CPD."""
        return tuple(cpd.child for cpd in self if cpd.kind.has_discrete_child)

    @cached_property
    def is_scale(self) -> Host:
        marks = np.zeros(self.length, bool)
        for cpd in self:
            marks[cpd.span][cpd.width - 1 :: cpd.width] = cpd.kind.traits.has_scale
        return marks

    def entries_of(self, variables: Iterable[int]) -> Host:
        """Mark the coefficients of some variables."""
        marks = np.zeros(self.length, bool)
        for v in self.of.keys() & set(variables):
            marks[self.of[v].span] = True
        return marks

    @cached_property
    def is_bound(self) -> Host:
        """The ends of the uniforms. The likelihood is not smooth in them, so optimisers leave them alone."""
        return self.entries_of(cpd.child for cpd in self if cpd.kind.traits.has_bounds)

    @cached_property
    def _is_upper_end(self) -> Host:
        return np.asarray(self.is_bound & (np.cumsum(self.is_bound) % 2 == 0))

    def invalid(self, flat: AnyArray) -> AnyArray:
        """Mark the coefficients that are not finite, the negative scales, and the upper ends of empty uniforms."""
        xp = namespace(flat)
        marks = ~xp.isfinite(flat) | (self.is_scale & (flat < 0))
        return marks | (self._is_upper_end & (flat <= xp.roll(flat, 1))) if self.is_bound.any() else marks

    def check(self, flat: Host) -> None:
        """Refuse concrete coefficients of which one is invalid."""
        if not (wrong := np.flatnonzero(self.invalid(flat))).size:
            return
        place, value = int(wrong[0]), flat[wrong[0]]
        cpd = next(cpd for cpd in self if place < cpd.span.stop)
        if not np.isfinite(value):
            problem = f"holds {value:g}, but its parameters must be finite"
        elif cpd.kind.traits.has_bounds:
            problem = f"runs from {flat[place - 1]:g} to {value:g}, but `low` must be below `high`"
        else:
            problem = f"has the scale {value:g}, but a standard deviation cannot be negative"
        context = self.context(cpd, (place - cpd.start) // cpd.width)
        raise ModelError(f"The CPD of {context} {problem}. {TRAINING_ADVICE}", variable=self.name(cpd))


def discrete_part(domain: Domain, dag: DAG) -> DAG:
    """The graph of the discrete variables, in which those that have a continuous parent are roots."""
    continuous = set(domain.continuous)
    return DAG({v: dag.parents(v) if continuous.isdisjoint(dag.parents(v)) else () for v in domain.variables})
