"""The normal and uniform CPDs, and those of a discrete child of numeric parents."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special

from jbn._arrays import AnyArray, is_traced, namespace, real_array
from jbn._cpd.base import Family
from jbn._cpd.captions import captioned
from jbn._cpd.kinds import AnyKind, Kind, Regressed, Regressive, checked, checked_weights, joined
from jbn._errors import listing


@captioned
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

    def _regress(self, family: Family, inputs: tuple[str, ...]) -> Regressed:
        scale = checked(family, self.scale, "scale")
        if not is_traced(scale) and (scale < 0).any():
            raise family.fault(f"has the scale {scale.min():g}. A standard deviation cannot be negative")
        weights = checked_weights(family, self.weights, inputs)
        return joined(Kind.GAUSSIAN, weights, checked(family, self.bias, "bias")[..., None], scale[..., None])


@captioned
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Uniform(Regressive):
    """A continuous child that is uniform from `low` to `high`, which may have an axis for each discrete parent.

    >>> angle = Uniform(0, 360)
    """

    low: Any
    high: Any

    def _regress(self, family: Family, inputs: tuple[str, ...]) -> Regressed:
        if inputs:
            raise family.fault(f"is a Uniform, which takes no continuous parent such as {inputs[0]!r}")
        low, high = checked(family, self.low, "low"), checked(family, self.high, "high")
        if not is_traced(low, high) and (empty := low >= high).any():
            raise family.fault(f"runs from {low[empty][0]:g} to {high[empty][0]:g}, but `low` must be below `high`")
        return joined(Kind.UNIFORM, low[..., None], high[..., None])


@captioned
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
        weights = checked_weights(family, self.weights, inputs)
        return joined(Kind.PROBIT, weights, checked(family, self.bias, "bias")[..., None])


@captioned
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
            return Sigmoid(self.weights, self.bias)._regress(family, inputs)
        weights = checked(family, self.weights, "weights", (len(inputs), size), f"{listing(inputs)}, and its states")
        bias = checked(family, self.bias, "bias", (size,), "its states")
        rows = joined(Kind.SOFTMAX, weights.swapaxes(-1, -2), bias[..., None]).rows
        return Regressed(Kind.SOFTMAX, rows.reshape(*given, -1))


@captioned
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Sigmoid(Softmax):
    """A `Softmax` of two states that is known to leave out the last axis, even where its shapes would not show that."""

    def _regress(self, family: Family, inputs: tuple[str, ...]) -> Regressed:
        if family.sizes[-1] != 2:
            raise family.fault(f"is a sigmoid, which needs two states and has {family.sizes[-1]}")
        bias = checked(family, self.bias, "bias")
        return joined(Kind.SIGMOID, checked_weights(family, self.weights, inputs), bias[..., None])


def state_log_probs(kind: AnyKind, predictors: AnyArray) -> AnyArray:
    """From the `[predictors, ...]` of a logistic or probit CPD, the log-probabilities `[states, ...]`."""
    xp = namespace(predictors)
    if kind is Kind.SOFTMAX:
        return (jax.nn if xp is jnp else scipy.special).log_softmax(predictors, 0)
    both = xp.concatenate([-predictors, predictors])
    if kind is Kind.SIGMOID:
        return -xp.logaddexp(0, -both)
    return (jax.scipy.special if xp is jnp else scipy.special).log_ndtr(both)


def rounding(dtype: np.dtype[Any]) -> float:
    """How far a value may lie from a point mass and still be on it, relative to the terms that sum to the mass."""
    return 32 * float(np.finfo(dtype).eps)
