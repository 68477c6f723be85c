"""The CPDs that have a continuous child or continuous parents.

Each is a regression with one row of coefficients for each configuration of its discrete parents. A row holds, for each
linear predictor, the weights and then the bias. A Gaussian's ends with its scale, and a uniform's is its two ends.
"""

import enum
import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special

from jbn._arrays import AnyArray, is_traced, namespace, real_array
from jbn._cpd.base import CPD, Bound, Family
from jbn._errors import ModelError, listing
from jbn._runtime import to_device


class Kind(enum.IntEnum):
    """A family of regressions. Its row in `_TRAITS` is all that the layout of a network needs to know of it."""

    GAUSSIAN = 0
    UNIFORM = 1
    PROBIT = 2
    SIGMOID = 3
    SOFTMAX = 4

    @property
    def traits(self) -> "Traits":
        return _TRAITS[self]

    @property
    def has_discrete_child(self) -> bool:
        return _TRAITS[self].has_discrete_child


class Traits(NamedTuple):
    has_discrete_child: bool = False
    predictor_per_state: bool = False
    """Whether each state of the child has a linear predictor, of which one is redundant."""
    has_scale: bool = False
    """Whether a row ends with a coefficient that cannot be negative, which optimisers see as its logarithm."""
    has_bounds: bool = False
    """Whether the bias is the lower end of an interval, and the upper end follows. Optimisers leave both alone."""
    is_normal: bool = False
    """Whether the child is its linear predictor plus normal noise of that scale."""


_TRAITS = {
    Kind.GAUSSIAN: Traits(has_scale=True, is_normal=True),
    Kind.UNIFORM: Traits(has_bounds=True),
    Kind.PROBIT: Traits(has_discrete_child=True),
    Kind.SIGMOID: Traits(has_discrete_child=True),
    Kind.SOFTMAX: Traits(has_discrete_child=True, predictor_per_state=True),
}


class Regressive(CPD):
    """The interface of a CPD whose child, or one of whose parents, is continuous."""

    _has_continuous_child: ClassVar[bool]

    def _regress(self, family: Family, inputs: tuple[str, ...]) -> "Regressed":
        """Check this CPD. `family` has the discrete parents and the child, and `inputs` the continuous parents."""
        raise NotImplementedError

    def _bind(self, family: Family) -> Bound:
        kind = type(self).__name__
        if has_continuous_child(self):
            raise family.fault(f"is a {kind}, which is for a continuous variable. Leave `states` out")
        raise family.fault(f"is a {kind}, which needs a continuous parent. With none, use a Table")


@dataclass(frozen=True, eq=False)
class Regressed(Regressive):
    """A regression that has been checked against its family: the counterpart of `Bound`."""

    kind: Kind
    rows: AnyArray
    """The coefficients, `[*discrete parents, width]`."""

    @property
    def _has_continuous_child(self) -> bool:  # type: ignore[override]
        return not self.kind.has_discrete_child

    def _regress(self, family: Family, inputs: tuple[str, ...]) -> "Regressed":
        return self


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class LinearGaussian(Regressive):
    """A continuous child that is normal around `weights @ x + bias`, with the standard deviation `scale`.

    `x` holds the continuous parents in declared order. `weights` is `[*discrete parents, continuous parents]`, and the
    others are `[*discrete parents]`. Each may leave out the discrete axes, to be the same for all of them.

    >>> harvest, cost = LinearGaussian([], 5, 1), LinearGaussian([-0.5], bias=[10, 5], scale=[1, 0.5])
    """

    weights: Any
    bias: Any
    scale: Any
    _has_continuous_child = True

    def _regress(self, family: Family, inputs: tuple[str, ...]) -> Regressed:
        scale = _checked(family, self.scale, "scale")
        if not is_traced(scale) and (scale < 0).any():
            raise family.fault(f"has the scale {scale.min():g}. A standard deviation cannot be negative")
        weights = _weights(family, self.weights, inputs)
        return _joined(Kind.GAUSSIAN, weights, _checked(family, self.bias, "bias")[..., None], scale[..., None])


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Uniform(Regressive):
    """A continuous child that is uniform from `low` to `high`, which may have an axis for each discrete parent.

    >>> angle = Uniform(0, 360)
    """

    low: Any
    high: Any
    _has_continuous_child = True

    def _regress(self, family: Family, inputs: tuple[str, ...]) -> Regressed:
        if inputs:
            raise family.fault(f"is a Uniform, which takes no continuous parent such as {inputs[0]!r}")
        low, high = _checked(family, self.low, "low"), _checked(family, self.high, "high")
        if not is_traced(low, high) and (empty := low >= high).any():
            raise family.fault(f"runs from {low[empty][0]:g} to {high[empty][0]:g}, but `low` must be below `high`")
        return _joined(Kind.UNIFORM, low[..., None], high[..., None])


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Probit(Regressive):
    """A child of two states, with P(second state) = Φ(weights @ x + bias). The shapes are those of `LinearGaussian`.

    >>> buys = Probit([-1], 6)
    """

    weights: Any
    bias: Any
    _has_continuous_child = False

    def _regress(self, family: Family, inputs: tuple[str, ...]) -> Regressed:
        if family.sizes[-1] != 2:
            raise family.fault(f"is a Probit, which needs two states and has {family.sizes[-1]}. For more, use Softmax")
        weights = _weights(family, self.weights, inputs)
        return _joined(Kind.PROBIT, weights, _checked(family, self.bias, "bias")[..., None])


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Softmax(Regressive):
    """A discrete child with probabilities in proportion to exp(x @ weights + bias).

    `weights` is `[*discrete parents, continuous parents, states]`, and `bias` is `[*discrete parents, states]`. Each
    may leave out the discrete axes. With two states, both may leave out the last axis: P(second state) is then a
    sigmoid.

    >>> grade, passes = Softmax([[-1, 0, 1]], [0, 1, 0]), Softmax([2], -1)
    """

    weights: Any
    bias: Any
    _has_continuous_child = False

    def _regress(self, family: Family, inputs: tuple[str, ...]) -> Regressed:
        *given, size = family.sizes
        shapes = [getattr(real_array(x), "shape", None) for x in (self.weights, self.bias)]
        by_state = shapes[0] in [(*lead, len(inputs), size) for lead in ((), given)]
        is_sigmoid = shapes[0] in [(len(inputs),), (*given, len(inputs)), ()] and shapes[1] in [(), tuple(given)]
        if size == 2 and is_sigmoid:
            if by_state and shapes[1] == (size,):
                raise family.fault(
                    "has shapes that fit both a sigmoid for each state of its discrete parent and one softmax for "
                    "both. Give weights of shape (2, 2, 2) and a bias of shape (2, 2)"
                )
            bias = _checked(family, self.bias, "bias")
            return _joined(Kind.SIGMOID, _weights(family, self.weights, inputs), bias[..., None])
        weights = _checked(family, self.weights, "weights", (len(inputs), size), f"{listing(inputs)}, and its states")
        bias = _checked(family, self.bias, "bias", (size,), "its states")
        rows = _joined(Kind.SOFTMAX, weights.swapaxes(-1, -2), bias[..., None]).rows
        return Regressed(Kind.SOFTMAX, rows.reshape(*given, -1))


def _checked(family: Family, value: object, what: str, tail: tuple[int, ...] = (), of: str = "") -> AnyArray:
    """Check a parameter of shape `tail` or `[*discrete parents, *tail]`, and broadcast it to the latter."""
    array, shape = real_array(value), (*family.sizes[:-1], *tail)
    if array is None or array.shape not in (shape, tail):
        axes = " and then ".join(filter(None, (listing(family.names[:-1]), of)))
        actual = "no rectangular array of real numbers" if array is None else f"shape {array.shape}"
        raise family.fault(f"needs `{what}` of shape {shape}{f', over {axes}' if axes else ''}, and has {actual}")
    if not is_traced(array) and not np.isfinite(array).all():
        raise family.fault(f"has {array[~np.isfinite(array)][0]} in `{what}`, which must be finite")
    return namespace(array).broadcast_to(array, shape)


def _weights(family: Family, value: object, inputs: tuple[str, ...]) -> AnyArray:
    array = real_array(value)
    if array is not None and (array.shape, len(inputs)) == ((), 1):
        value = array[None]
    return _checked(family, value, "weights", (len(inputs),), f"its continuous parents {listing(inputs)}".strip())


def _joined(kind: Kind, *pieces: AnyArray) -> Regressed:
    return Regressed(kind, namespace(*pieces).concatenate([piece for piece in pieces if piece.size], -1))


def cpd_of(kind: Kind, rows: AnyArray, size: int) -> CPD:
    """The CPD as users know it. `size` is the number of the child's states."""
    if kind is Kind.SOFTMAX:
        by_state = rows.reshape(*rows.shape[:-1], size, -1)
        return Softmax(to_device(by_state[..., :-1].swapaxes(-1, -2)), to_device(by_state[..., -1]))
    if kind is Kind.UNIFORM:
        return Uniform(to_device(rows[..., 0]), to_device(rows[..., 1]))
    if kind is Kind.GAUSSIAN:
        return LinearGaussian(to_device(rows[..., :-2]), to_device(rows[..., -2]), to_device(rows[..., -1]))
    return (Probit if kind is Kind.PROBIT else Softmax)(to_device(rows[..., :-1]), to_device(rows[..., -1]))


def state_log_probs(kind: Kind, predictors: AnyArray) -> AnyArray:
    """From the `[predictors, ...]` of a logistic or probit CPD, the log-probabilities `[states, ...]`."""
    xp = namespace(predictors)
    if kind is Kind.SOFTMAX:
        return (jax.nn if xp is jnp else scipy.special).log_softmax(predictors, 0)
    both = xp.concatenate([-predictors, predictors])
    if kind is Kind.SIGMOID:
        return -xp.logaddexp(0, -both)
    return (jax.scipy.special if xp is jnp else scipy.special).log_ndtr(both)


def normal_log_density(deviations: AnyArray, scales: AnyArray) -> AnyArray:
    xp = namespace(deviations, scales)
    return -0.5 * (deviations / scales) ** 2 - (xp.log(scales) + 0.5 * math.log(2 * math.pi))


def uniform_log_density(values: AnyArray, low: AnyArray, high: AnyArray) -> AnyArray:
    xp = namespace(values, low, high)
    return xp.where((low <= values) & (values <= high), -xp.log(xp.where(high > low, high - low, 1)), -np.inf)


def rounding(dtype: np.dtype[Any]) -> float:
    """How far a value may lie from a point mass and still be on it, relative to the terms that sum to the mass."""
    return 32 * float(np.finfo(dtype).eps)


def has_continuous_child(cpd: object) -> bool:
    return getattr(cpd, "_has_continuous_child", False)


def regress(cpd: object, family: Family, inputs: tuple[str, ...]) -> Regressed:
    """Check a regression. `family` has its discrete parents and its child, and `inputs` its continuous parents."""
    child, is_continuous = family.names[-1], not family.states[-1]
    if is_continuous and not has_continuous_child(cpd):
        raise ModelError(f"{child!r} is continuous, so its CPD must be a LinearGaussian or a Uniform.", variable=child)
    if not isinstance(cpd, Regressive):
        raise family.fault(f"has the continuous parent {inputs[0]!r}, so it must be a Probit or a Softmax")
    if has_continuous_child(cpd) and not is_continuous:
        cpd._bind(family)  # raises, and says what is wrong
    return cpd._regress(family, inputs)
