"""The static part of a CPD that has a numeric child or numeric parents, and how such a CPD is checked.

A built-in one is a regression, with a row of coefficients for each configuration of its discrete parents. A row holds,
for each linear predictor, the weights and then the bias. The distribution's other parameters follow.
"""

import abc
import enum
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, TypeAlias

import numpy as np

from jbn._arrays import AnyArray, is_traced, log_of, namespace, real_array, stop_gradients
from jbn._cpd import distributions
from jbn._cpd.base import CPD, Bound, Family
from jbn._cpd.distributions import Distribution, Parametric, SumDistribution
from jbn._errors import listing


class Traits(NamedTuple):
    """What the rest of jbn asks of a kind."""

    distribution: type[Parametric] | None = None
    """That of the child, if it is built in. It takes the linear predictor and the coefficients after the bias."""
    has_discrete_child: bool = False
    predictor_per_state: bool = False
    """Whether each state of the child has a linear predictor, of which one is redundant."""
    positive: tuple[str, ...] = ()
    """The names of the coefficients that end a row and must be positive. Optimisers see their logarithms."""
    has_bounds: bool = False
    """Whether the bias is the lower end of an interval, and the upper end follows. Optimisers leave both alone."""
    has_trials: bool = False
    """Whether a row ends with a whole number, which optimisers leave alone."""
    has_counting_parent: bool = False
    """Whether the first numeric parent is a number of trials or terms, or an exposure. Its weight is not read."""
    has_exposure: bool = False
    """Whether that parent multiplies the mean."""
    is_normal: bool = False
    """Whether the child is its linear predictor plus normal noise, whose scale may be 0."""
    is_linear: bool = True
    """Whether it has rows at all. A formula has no coefficients, and those of a custom CPD are its leaves."""
    is_formula: bool = False
    has_density: bool = True
    has_cdf: bool = True

    @property
    def num_extras(self) -> int:
        """How many coefficients follow the bias."""
        return len(self.positive) + self.has_bounds + self.has_trials


class Kind(enum.IntEnum):
    """A built-in family of regressions. Pickles hold the numbers."""

    GAUSSIAN = 0
    UNIFORM = 1
    PROBIT = 2
    SIGMOID = 3
    SOFTMAX = 4
    POISSON = 5
    LOG_NORMAL = 6
    GAMMA = 7
    BINOMIAL = 8
    BINOMIAL_OF_PARENT = 9
    NEGATIVE_BINOMIAL = 10
    BETA = 11
    STUDENT_T = 12
    POISSON_RATE = 13
    NEGATIVE_BINOMIAL_RATE = 14

    @property
    def traits(self) -> Traits:
        return _TRAITS[self]

    @property
    def has_discrete_child(self) -> bool:
        return _TRAITS[self].has_discrete_child

    def distribution(self, rows: AnyArray, states: Sequence[AnyArray], inputs: Sequence[AnyArray]) -> Parametric:
        """The child's, from rows `[..., width]` and the numeric parents. The discrete ones have chosen the rows."""
        traits, bias = self.traits, rows[..., len(inputs)]
        predictor = sum((rows[..., k] * inputs[k] for k in range(traits.has_counting_parent, len(inputs))), bias)
        extras = [rows[..., k] for k in range(len(inputs) + 1, rows.shape[-1])]
        return self.given(predictor, extras, inputs[0] if inputs else None)

    def given(self, predictor: AnyArray, extras: Sequence[AnyArray], first_input: AnyArray) -> Parametric:
        """The child's distribution, from its linear predictor and the coefficients after the bias."""
        traits = self.traits
        assert traits.distribution
        if traits.has_exposure:
            with np.errstate(invalid="ignore"):
                return traits.distribution(predictor + log_of(first_input), *extras)
        extras = [first_input] if traits.has_counting_parent else extras
        is_whole = traits.has_trials or traits.has_counting_parent
        return traits.distribution(predictor, *(stop_gradients(extras) if is_whole else extras))


_TRAITS = {
    Kind.GAUSSIAN: Traits(distributions.NormalDistribution, positive=("scale",), is_normal=True),
    Kind.UNIFORM: Traits(distributions.UniformDistribution, has_bounds=True),
    Kind.PROBIT: Traits(has_discrete_child=True),
    Kind.SIGMOID: Traits(has_discrete_child=True),
    Kind.SOFTMAX: Traits(has_discrete_child=True, predictor_per_state=True),
    Kind.POISSON: Traits(distributions.PoissonDistribution),
    Kind.LOG_NORMAL: Traits(distributions.LogNormalDistribution, positive=("scale",)),
    Kind.GAMMA: Traits(distributions.GammaDistribution, positive=("shape",)),
    Kind.BINOMIAL: Traits(distributions.BinomialDistribution, has_trials=True),
    Kind.BINOMIAL_OF_PARENT: Traits(distributions.BinomialDistribution, has_counting_parent=True),
    Kind.NEGATIVE_BINOMIAL: Traits(distributions.NegativeBinomialDistribution, positive=("shape",)),
    Kind.BETA: Traits(distributions.BetaDistribution, positive=("precision",)),
    Kind.STUDENT_T: Traits(distributions.StudentTDistribution, positive=("scale", "df")),
}
WITH_EXPOSURE = {Kind.POISSON: Kind.POISSON_RATE, Kind.NEGATIVE_BINOMIAL: Kind.NEGATIVE_BINOMIAL_RATE}
_TRAITS |= {new: old.traits._replace(has_counting_parent=True, has_exposure=True) for old, new in WITH_EXPOSURE.items()}


@dataclass(frozen=True)
class SumKind:
    """The sum of as many independent terms as the first numeric parent says. Its rows are those of a term."""

    term: Kind
    name: ClassVar[str] = "RANDOM_SUM"
    has_discrete_child: ClassVar[bool] = False

    @property
    def traits(self) -> Traits:
        return self.term.traits._replace(
            distribution=None, has_counting_parent=True, is_normal=False, has_density=False, has_cdf=False
        )

    def distribution(self, rows: AnyArray, states: Sequence[AnyArray], inputs: Sequence[AnyArray]) -> SumDistribution:
        return SumDistribution(inputs[0], self.term.distribution(rows[..., 1:], states, inputs[1:]))

    def given(self, predictor: AnyArray, extras: Sequence[AnyArray], first_input: AnyArray) -> SumDistribution:
        return SumDistribution(first_input, self.term.given(predictor, extras, None))


@dataclass(frozen=True)
class FunctionKind(abc.ABC):
    """A kind that runs a user's code. All configurations of its discrete parents share its coefficients."""

    is_numeric: tuple[bool, ...]
    """For each parent, in declared order."""
    has_discrete_child: ClassVar[bool] = False

    @property
    @abc.abstractmethod
    def name(self) -> str: ...

    @property
    @abc.abstractmethod
    def traits(self) -> Traits: ...

    @property
    @abc.abstractmethod
    def width(self) -> int: ...

    @abc.abstractmethod
    def distribution(self, rows: AnyArray, states: Sequence[AnyArray], inputs: Sequence[AnyArray]) -> Distribution:
        """The child's, from the coefficients `[width]`, the discrete parents' positions and the numeric parents."""

    @abc.abstractmethod
    def cpd(self, coefficients: AnyArray) -> CPD:
        """The CPD as users know it."""

    def in_declared_order(self, states: Sequence[AnyArray], inputs: Sequence[AnyArray]) -> tuple[AnyArray, ...]:
        sources = iter(states), iter(inputs)
        return tuple(next(sources[is_numeric]) for is_numeric in self.is_numeric)


AnyKind: TypeAlias = Kind | SumKind | FunctionKind


class Regressive(CPD):
    """The interface of a built-in CPD whose child, or one of whose parents, is numeric."""

    _has_continuous_child: ClassVar[bool] = True

    def _regress(self, family: Family, inputs: tuple[str, ...]) -> "Regressed":
        """Check this CPD. `family` has the discrete parents and the child, and `inputs` the numeric parents."""
        raise NotImplementedError

    def _bind(self, family: Family) -> Bound:
        kind = type(self).__name__
        if self._has_continuous_child:
            raise family.fault(f"is a {kind}, which is for a continuous variable. Leave `states` out")
        raise family.fault(f"is a {kind}, which needs a continuous parent. With none, use a Table")


@dataclass(frozen=True, eq=False)
class Regressed(Regressive):
    """A regression that has been checked against its family: the counterpart of `Bound`."""

    kind: AnyKind
    rows: AnyArray
    """The coefficients: `[*discrete parents, width]`, or `[width]` for a `FunctionKind`."""

    @property
    def _has_continuous_child(self) -> bool:  # type: ignore[override]
        return not self.kind.has_discrete_child

    def _regress(self, family: Family, inputs: tuple[str, ...]) -> "Regressed":
        return self


def checked(family: Family, value: object, what: str, tail: tuple[int, ...] = (), of: str = "") -> AnyArray:
    """Check a parameter of shape `tail` or `[*discrete parents, *tail]`, and broadcast it to the latter."""
    array, shape = real_array(value), (*family.sizes[:-1], *tail)
    if array is None or array.shape not in (shape, tail):
        axes = " and then ".join(filter(None, (listing(family.names[:-1]), of)))
        actual = "no rectangular array of real numbers" if array is None else f"shape {array.shape}"
        raise family.fault(f"needs `{what}` of shape {shape}{f', over {axes}' if axes else ''}, and has {actual}")
    if not is_traced(array) and not np.isfinite(array).all():
        raise family.fault(f"has {array[~np.isfinite(array)][0]} in `{what}`, which must be finite")
    return namespace(array).broadcast_to(array, shape)


def checked_weights(family: Family, value: object, inputs: tuple[str, ...]) -> AnyArray:
    array = real_array(value)
    if array is not None and (array.shape, len(inputs)) == ((), 1):
        value = array[None]
    return checked(family, value, "weights", (len(inputs),), f"its continuous parents {listing(inputs)}".strip())


def joined(kind: AnyKind, *pieces: AnyArray) -> Regressed:
    return Regressed(kind, namespace(*pieces).concatenate([piece for piece in pieces if piece.size], -1))
