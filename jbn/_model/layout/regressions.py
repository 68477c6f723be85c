"""Where the coefficients of each regression of a network lie in one flat buffer."""

import math
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jbn._arrays import AnyArray, Host, namespace, safe_log
from jbn._cpd import AnyKind, CustomKind, Distribution, FunctionKind, Kind, is_whole, strides_of
from jbn._errors import TRAINING_ADVICE, ModelError
from jbn._graph import DAG
from jbn._model.variables.domain import Domain

Kinds = tuple[tuple[int, AnyKind], ...]

_interned: "weakref.WeakValueDictionary[object, Regressions]" = weakref.WeakValueDictionary()


class Regression(NamedTuple):
    """Its coefficients are a row of `width` numbers for each configuration of its discrete parents.

    A formula or a custom CPD, which is not `kind.traits.is_linear`, has one row for all of them.
    """

    kind: AnyKind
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
        if isinstance(self.kind, FunctionKind):
            return self.kind.width
        return self.predictors * (len(self.inputs) + 1) + self.kind.traits.num_extras

    @property
    def num_rows(self) -> int:
        return math.prod(self.shape) if self.kind.traits.is_linear else 1

    @property
    def num_parameters(self) -> int:
        if isinstance(self.kind, CustomKind):
            return self.kind.num_free
        traits = self.kind.traits
        held = traits.predictor_per_state * (len(self.inputs) + 1) + traits.has_trials + traits.has_counting_parent
        return self.num_rows * (self.width - held)

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.num_rows * self.width)

    def rows(self, flat: AnyArray) -> AnyArray:
        """`[..., *discrete parents, width]`, or `[..., width]` if there is one row for all."""
        shape = self.shape if self.kind.traits.is_linear else ()
        return flat[..., self.span].reshape(*flat.shape[:-1], *shape, self.width)

    def distribution(self, flat: AnyArray, states: Sequence[AnyArray], inputs: Sequence[AnyArray]) -> Distribution:
        """That of a numeric child, at the positions of its discrete parents and the values of its numeric ones.

        All those arrays broadcast against each other.
        """
        rows = namespace(flat, *states).asarray(self.rows(flat))
        return self.kind.distribution(rows[tuple(states)] if self.kind.traits.is_linear else rows, states, inputs)

    def states_in(self, configurations: AnyArray) -> list[AnyArray]:
        """The position of each discrete parent's state in some configurations, which are numbered as the rows are."""
        return [
            configurations // stride % size for stride, size in zip(strides_of(self.shape), self.shape, strict=True)
        ]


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
        if not regression.kind.traits.is_linear:
            return repr(self.name(regression))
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
    def formulas(self) -> tuple[Regression, ...]:
        """Parents first."""
        found = {cpd.child: cpd for cpd in self if cpd.kind.traits.is_formula}
        return tuple(found[v] for v in self.order if v in found) if found else ()

    @cached_property
    def is_scale(self) -> Host:
        """The coefficients that optimisers see as logarithms."""
        return self._marks(lambda cpd: np.s_[cpd.width - len(cpd.kind.traits.positive) :])

    @cached_property
    def _is_above_zero(self) -> Host:
        normal = (cpd.child for cpd in self if Kind.GAUSSIAN in (cpd.kind, getattr(cpd.kind, "term", None)))
        return np.asarray(self.is_scale & ~self.entries_of(normal))

    @cached_property
    def _is_trials(self) -> Host:
        return self._marks(lambda cpd: np.s_[cpd.width - cpd.kind.traits.has_trials :])

    @cached_property
    def is_held(self) -> Host:
        """The coefficients that no optimiser moves: the ends of uniforms, trials, and the weight of a count."""
        counts = self._marks(lambda cpd: np.s_[: cpd.kind.traits.has_counting_parent])
        return np.asarray(self.is_bound | self._is_trials | counts)

    def _marks(self, within_row: Callable[[Regression], slice]) -> Host:
        marks = np.zeros(self.length, bool)
        for cpd in self:
            cpd.rows(marks)[..., within_row(cpd)] = True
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

    @cached_property
    def _custom(self) -> list[tuple[slice, CustomKind]]:
        return [(cpd.span, cpd.kind) for cpd in self if isinstance(cpd.kind, CustomKind)]

    @property
    def num_free(self) -> int:
        """The length of what `unconstrain` returns."""
        return self.length + sum(kind.num_free for _, kind in self._custom)

    def unconstrain(self, flat: AnyArray) -> AnyArray:
        """A number for each coefficient, and then the free parameters of the custom CPDs, which those replace."""
        xp = namespace(flat)
        pieces = [xp.where(self.is_scale, safe_log(xp.where(self.is_scale, flat, 1)), flat)]
        pieces += [kind.unconstrain(flat[span]) for span, kind in self._custom]
        return namespace(*pieces).concatenate(pieces)

    def constrain(self, old: AnyArray, free: AnyArray) -> AnyArray:
        """Undo `unconstrain`. What is held keeps its value from `old`, and so does a scale of 0."""
        xp, own, done = namespace(free, old), free[: self.length], self.length
        with np.errstate(over="ignore"):
            flat = xp.where(self.is_scale, xp.exp(xp.where(self.is_scale, own, 0)), own)
        flat = xp.where(self.is_held | (self.is_scale & (old == 0)), old, flat)
        for span, kind in self._custom:
            new = kind.constrain(old[span], free[done : (done := done + kind.num_free)])
            flat = namespace(flat, new).concatenate([flat[: span.start], new, flat[span.stop :]])
        return flat

    def invalid(self, flat: AnyArray) -> AnyArray:
        """Mark the coefficients that are not finite or out of range. Of an empty uniform it is the upper end."""
        xp = namespace(flat)
        marks = ~xp.isfinite(flat) | (self.is_scale & (flat < 0))
        if self._is_above_zero.any() or self._is_trials.any():
            marks = marks | (self._is_above_zero & (flat == 0)) | (self._is_trials & ~is_whole(flat))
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
        elif self._is_trials[place]:
            problem = f"has {value:g} trials, but they must be a whole number from 0"
        elif self._is_above_zero[place]:
            name = cpd.kind.traits.positive[(place - cpd.start) % cpd.width - cpd.width]
            problem = f"has {value:g} in `{name}`, which must be above 0"
        else:
            problem = f"has the scale {value:g}, but a standard deviation cannot be negative"
        context = self.context(cpd, (place - cpd.start) // cpd.width)
        raise ModelError(f"The CPD of {context} {problem}. {TRAINING_ADVICE}", variable=self.name(cpd))


def discrete_part(domain: Domain, dag: DAG) -> DAG:
    """The graph of the discrete variables, in which those that have a continuous parent are roots."""
    continuous = set(domain.continuous)
    return DAG({v: dag.parents(v) if continuous.isdisjoint(dag.parents(v)) else () for v in domain.variables})
