"""Generalised linear models: counts, costs and shares, as regressions on their numeric parents.

The shapes of every argument are those of `LinearGaussian`. `x` holds the numeric parents in declared order.
"""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import jax
import numpy as np

from jbn._arrays import AnyArray, is_traced
from jbn._cpd.base import Family
from jbn._cpd.captions import captioned
from jbn._cpd.distributions import is_whole
from jbn._cpd.kinds import WITH_EXPOSURE, Kind, Regressed, Regressive, SumKind, checked, checked_weights, joined
from jbn._errors import class_text


@dataclass(frozen=True, eq=False)
class _Generalized(Regressive):
    weights: Any
    bias: Any
    _kind: ClassVar[Kind]

    def _regress(self, family: Family, inputs: tuple[str, ...]) -> Regressed:
        extras = [_positive(family, getattr(self, name), name)[..., None] for name in self._kind.traits.positive]
        if not isinstance(exposure := getattr(self, "exposure", False), bool):
            raise family.fault(f"has {exposure!r} as `exposure`. Pass True, and make that the first numeric parent")
        if exposure:
            unread = _weight_of_count(family, inputs, "one with an `exposure`")
            return joined(WITH_EXPOSURE[self._kind], unread, *self._line(family, inputs[1:]), *extras)
        return joined(self._kind, *self._line(family, inputs), *extras)

    def _line(self, family: Family, inputs: tuple[str, ...]) -> tuple[AnyArray, AnyArray]:
        return checked_weights(family, self.weights, inputs), checked(family, self.bias, "bias")[..., None]


@captioned
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Poisson(_Generalized):
    """A count whose mean is exp(weights @ x + bias). The shapes are those of `LinearGaussian`.

    >>> import jbn
    >>> season = jbn.Node("Season", jbn.Table([0.5, 0.5]), states=["calm", "stormy"])
    >>> claims = jbn.Node("Claims", Poisson([], np.log([2, 9])), parents=["Season"])
    >>> print(f"{jbn.marginals(jbn.network([season, claims]), {'Claims': 6})['Season'][1]:.4f}")
    0.8833
    """

    exposure: bool = field(default=False, kw_only=True, metadata={"static": True})
    """Whether the first numeric parent, such as a time at risk, multiplies the mean. `x` then holds the others."""
    _kind = Kind.POISSON


@captioned
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class NegativeBinomial(_Generalized):
    """A count with the mean m = exp(weights @ x + bias), and the variance m + m² / shape.

    >>> visits = NegativeBinomial([0.02], 0.5, shape=1.5)
    """

    shape: Any
    exposure: bool = field(default=False, kw_only=True, metadata={"static": True})
    """Whether the first numeric parent, such as a time at risk, multiplies the mean. `x` then holds the others."""
    _kind = Kind.NEGATIVE_BINOMIAL


@captioned
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Binomial(_Generalized):
    """The number of successes in `trials`, each with the probability sigmoid(weights @ x + bias).

    If `trials` is None, the first numeric parent is the number of trials, and `x` holds the others.

    >>> out_of_20, out_of_parent = Binomial([], -2.0, trials=20), Binomial([], -2.0, trials=None)
    """

    trials: Any

    def _regress(self, family: Family, inputs: tuple[str, ...]) -> Regressed:
        if self.trials is None:
            unread = _weight_of_count(family, inputs, "a Binomial with no `trials`")
            return joined(Kind.BINOMIAL_OF_PARENT, unread, *self._line(family, inputs[1:]))
        trials = checked(family, self.trials, "trials")
        if not is_traced(trials) and (wrong := ~is_whole(trials)).any():
            raise family.fault(f"has {trials[wrong][0]:g} in `trials`, which must be a whole number from 0")
        return joined(Kind.BINOMIAL, *self._line(family, inputs), trials[..., None])


@captioned
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class LogNormal(_Generalized):
    """A positive number whose logarithm is `LinearGaussian(weights, bias, scale)`.

    >>> loss = LogNormal([], np.log(20_000), scale=1.2)
    """

    scale: Any
    _kind = Kind.LOG_NORMAL


@captioned
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Gamma(_Generalized):
    """A positive number with the mean m = exp(weights @ x + bias), and the variance m² / shape.

    >>> exponential_wait = Gamma([], np.log(12), shape=1)
    """

    shape: Any
    _kind = Kind.GAMMA


@captioned
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class BetaRegression(_Generalized):
    """A share with the mean m = sigmoid(weights @ x + bias). It is Beta(m * precision, (1 - m) * precision).

    >>> recovered = BetaRegression([], 0.4, precision=8)
    """

    precision: Any
    _kind = Kind.BETA


@captioned
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class StudentT(_Generalized):
    """weights @ x + bias, plus `scale` times Student's t with `df` degrees of freedom.

    >>> daily_return = StudentT([], 0, scale=0.01, df=4)
    """

    scale: Any
    df: Any
    _kind = Kind.STUDENT_T


@captioned
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class RandomSum(Regressive):
    """The sum of independent draws from `term`. The first numeric parent says how many; the others are the term's.

    With a Poisson parent it is a compound Poisson variable: frequency and severity. It has no density in closed form,
    so it is sampled, or answered by `approximate.marginals`, and a fit leaves it as it is.

    >>> import jbn
    >>> claims = jbn.Node("Claims", Poisson([], np.log(5)))
    >>> total = jbn.Node("Total", RandomSum(LogNormal([], 10, 1)), parents=["Claims"])
    """

    term: Any

    def _regress(self, family: Family, inputs: tuple[str, ...]) -> Regressed:
        unread = _weight_of_count(family, inputs, "a RandomSum")
        term = self.term._regress(family, inputs[1:]) if isinstance(self.term, Regressive) else None
        if not (term and isinstance(term.kind, Kind) and term.kind in _TERMS):
            raise family.fault(
                f"is a RandomSum of {class_text(self.term)}. A term must be a built-in distribution of one number, "
                "such as a LogNormal or a Gamma, but no Uniform, and none with a parent for its trials or exposure"
            )
        return joined(SumKind(term.kind), unread, term.rows)


GENERALIZED: dict[Kind, type[_Generalized]] = {
    **{cpd._kind: cpd for cpd in (Poisson, NegativeBinomial, LogNormal, Gamma, BetaRegression, StudentT)},
    Kind.BINOMIAL: Binomial,
}
"""The classes whose fields are the weights, the bias, and the coefficients after it."""

_TERMS = {Kind.GAUSSIAN, *GENERALIZED}


def _positive(family: Family, value: object, what: str) -> AnyArray:
    array = checked(family, value, what)
    if not is_traced(array) and (array <= 0).any():
        raise family.fault(f"has {array.min():g} in `{what}`, which must be above 0")
    return array


def _weight_of_count(family: Family, inputs: tuple[str, ...], what: str) -> AnyArray:
    if not inputs:
        raise family.fault(
            f"is {what}, so it needs a numeric parent that holds a count or an amount. A Formula(lambda n: n) turns a "
            "discrete variable whose states are numbers into one"
        )
    return np.zeros((*family.sizes[:-1], 1), np.float32)
