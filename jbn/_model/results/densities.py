"""Posteriors of continuous variables."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jbn._arrays import AnyArray, as_array, has_tracers, is_traced, namespace, real_array, widened
from jbn._cpd import MAX_PARAMETERS, Kind
from jbn._display import is_printable, table_text
from jbn._errors import ArgumentError, listing
from jbn._model.results.components import Components, evaluate, log_mixture
from jbn._runtime import in_float64, to_device

_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Moments:
    """The mean and the variance of a continuous variable, or their standard errors."""

    mean: jax.Array
    variance: jax.Array

    def _column(self, column: int) -> "Moments":
        picked: Moments = jax.tree.map(lambda x: to_device(as_array(x)[..., column]), self)
        return picked


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Mixture:
    """An exact posterior: a mixture of the variable's own distribution, such as of normals or of Poissons.

    Its fields are `[..., components]`, and a component of variance 0 is a point mass.

    >>> import jbn
    >>> cost = jbn.marginals(jbn.examples.harvest(), targets="Cost")["Cost"]
    >>> print(cost, f"{cost.log_density(4.5):.3f}")
    Mixture(mean=6, variance=6.275, 2 components) -4.613
    """

    weights: jax.Array
    means: jax.Array
    variances: jax.Array
    _parameters: ClassVar[tuple[jax.Array, ...]] = ()
    _kinds: ClassVar[tuple[Kind, ...]] = ()

    @property
    def mean(self) -> jax.Array:
        """The mean of the whole mixture, `[...]`."""
        return to_device(self._moments()[0].astype(self.means.dtype))

    @property
    def variance(self) -> jax.Array:
        """The variance of the whole mixture, `[...]`."""
        return to_device(self._moments()[1].astype(self.means.dtype))

    def log_density(self, x: ArrayLike) -> jax.Array:
        """The log density at `x`, which broadcasts against the batch axes. On a point mass it is infinite.

        For a count it is the log-probability.
        """
        return self._at("log_density", x)

    def density(self, x: ArrayLike) -> jax.Array:
        """The density at `x`, or for a count its probability."""
        return self._at("density", x)

    def cdf(self, x: ArrayLike) -> jax.Array:
        """The probability of at most `x`."""
        return self._at("tail", x)

    def survival(self, x: ArrayLike) -> jax.Array:
        """The probability of more than `x`. Unlike `1 - cdf(x)`, it keeps its digits far in the upper tail."""
        return self._at("tail", x, True)

    def quantile(self, q: ArrayLike) -> jax.Array:
        """The least x whose `cdf` is at least `q`, which broadcasts against the batch axes."""
        shares = checked_shares(q)
        slack = 2 * float(np.finfo(self.weights.dtype).eps)
        return self._in_float64("quantile", shares, (slack,), self.means.dtype)

    def _at(self, method: str, x: ArrayLike, *options: object) -> jax.Array:
        points = _points(x, self.means)
        if self._kinds:  # the incomplete gamma and beta functions need the digits
            return self._in_float64(method, points, options, points.dtype)
        return to_device(evaluate(method, options, self._components(as_array), points).astype(points.dtype))

    def _in_float64(self, method: str, x: AnyArray, options: tuple[object, ...], dtype: Any) -> jax.Array:
        if is_traced(x) or has_tracers(self):
            arguments = self._components(jnp.asarray), x
            return jnp.asarray(in_float64(partial(evaluate, method, options), arguments, dtype))
        with np.errstate(over="ignore"):
            return to_device(np.asarray(evaluate(method, options, self._components(widened), widened(x)), dtype))

    def _components(self, convert: Callable[[AnyArray], AnyArray]) -> Components:
        parameters = tuple(map(convert, self._parameters))
        return Components(convert(self.weights), convert(self.means), convert(self.variances), parameters, self._kinds)

    def _moments(self) -> tuple[AnyArray, AnyArray]:
        weights, means, variances = map(widened, (self.weights, self.means, self.variances))
        if weights.shape[-1] == 1:
            return means[..., 0], variances[..., 0]
        xp = namespace(weights, means, variances)
        if self._kinds:  # a component of weight 0 may have no moments
            means, variances = (xp.where(weights == 0, 0, x) for x in (means, variances))
        # Measured from the heaviest component, equal means stay exact whatever the rounding of the weights.
        origin = xp.take_along_axis(means, weights.argmax(-1)[..., None], -1)
        mean = origin + (weights * (means - origin)).sum(-1, keepdims=True)
        return mean[..., 0], (weights * (variances + (means - mean) ** 2)).sum(-1)

    def __repr__(self) -> str:
        if not is_printable(self.weights, self.means, self.variances):
            return f"Mixture({self.weights!r}, {self.means!r}, {self.variances!r})"
        mean, variance = (f"{x:.6g}" if not x.ndim else str(x) for x in (self.mean, self.variance))
        return f"Mixture(mean={mean}, variance={variance}, {self.weights.shape[-1]:,} components)"


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class GeneralMixture(Mixture):
    """A mixture in which not all components are normal. The further fields are those of `Components`."""

    _parameters: tuple[jax.Array, ...] = ()  # type: ignore[misc]
    _kinds: tuple[Kind, ...] = field(default=(), metadata=_STATIC)  # type: ignore[misc]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Mixtures:
    """The mixtures of several variables, with their components end to end."""

    components: Mixture
    offsets: tuple[int, ...] = field(metadata=_STATIC)

    def _column(self, column: int) -> Mixture:
        span = slice(*self.offsets[column : column + 2])
        picked: Mixture = jax.tree.map(lambda x: to_device(as_array(x)[..., span]), self.components)
        return picked


def mixture_of(
    kinds: Iterable[Kind], weights: AnyArray, means: AnyArray, variances: AnyArray, *rest: AnyArray
) -> Mixture:
    """`rest` is each component's kind and parameters, if there are other `kinds` than the normal."""
    fields = weights, means, variances
    return GeneralMixture(*fields, rest, tuple(sorted(set(kinds)))) if rest else Mixture(*fields)


def alike(batches: Sequence[Mixtures]) -> list[Mixtures]:
    """Give each variable the same number and kinds of components in all of these. The added ones have weight 0."""
    most, kinds = np.diff([one.offsets for one in batches]).max(0), {k for x in batches for k in x.components._kinds}
    ranks, padded = np.concatenate([np.zeros(0, int), *map(np.arange, most)]), []
    for one in batches:
        counts = np.repeat(np.diff(one.offsets), most)
        sources = np.repeat(one.offsets[:-1], most).astype(int) + np.minimum(ranks, counts - 1)
        weights, *others = (x[..., sources] for x in jax.tree.leaves(one.components))
        if kinds and not one.components._kinds:
            others += [namespace(weights).zeros_like(weights)] * (1 + MAX_PARAMETERS)
        components = mixture_of(kinds, weights * (ranks < counts), *others)
        padded.append(Mixtures(components, (0, *itertools.accumulate(most.tolist()))))
    return padded


def checked_shares(q: ArrayLike) -> AnyArray:
    """The argument of `quantile`, as floats. A traced one outside [0, 1] becomes NaN."""
    if (given := real_array(q)) is None:
        raise ArgumentError(f"q must be a probability or an array of them, not {q!r}.")
    is_valid = (given >= 0) & (given <= 1)
    if not is_traced(given) and not is_valid.all():
        raise ArgumentError(f"q must lie between 0 and 1, not {given[~is_valid][0]:g}.")
    return namespace(given).where(is_valid, given, np.nan)


def _joint_text(joint: "JointMoments | JointMixture") -> str:
    kind = type(joint).__name__
    if not is_printable(*jax.tree.leaves(joint)) or joint.mean.ndim > 1:
        with np.printoptions(threshold=64):
            return f"{kind}({listing(joint.variables)}, {jax.tree.leaves(joint)!r})"
    rows = zip(joint.variables, joint.mean.tolist(), joint.covariance.tolist(), strict=True)
    header = "variable", "mean", *(f"cov({name})" for name in joint.variables[:6])
    return table_text(header, ((name, mean, *row[:6]) for name, mean, row in rows), len(joint.variables))


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class JointMoments:
    """The `mean` `[..., variables]` and `covariance` `[..., variables, variables]` of some continuous variables."""

    mean: jax.Array
    covariance: jax.Array
    variables: tuple[str, ...] = field(metadata=_STATIC)

    __repr__ = _joint_text


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class JointMixture:
    """A mixture of multivariate normals, which has one component in a linear Gaussian network.

    >>> import jbn
    >>> jbn.query(jbn.examples.harvest(), ["Harvest", "Cost"], {"Subsidy": 0})
    variable  mean  cov(Harvest)  cov(Cost)
    Harvest   5     1             -0.5
    Cost      7.5   -0.5          1.25
    """

    weights: jax.Array
    """`[..., components]`."""
    means: jax.Array
    """`[..., components, variables]`."""
    covariances: jax.Array
    variables: tuple[str, ...] = field(metadata=_STATIC)

    @property
    def mean(self) -> jax.Array:
        """`[..., variables]`."""
        return to_device(self._mean().astype(self.means.dtype))

    @property
    def covariance(self) -> jax.Array:
        """`[..., variables, variables]`."""
        apart = widened(self.means) - self._mean()[..., None, :]
        spread = widened(self.covariances) + apart[..., None] * apart[..., None, :]
        return to_device((widened(self.weights)[..., None, None] * spread).sum(-3).astype(self.means.dtype))

    @np.errstate(all="ignore")
    def log_density(self, x: ArrayLike) -> jax.Array:
        """The log density at `x[..., variables]`. It is NaN if the variables have none, as when one is observed."""
        if (points := _points(x, self.means)).shape[-1:] != (len(self.variables),):
            raise ArgumentError(f"x needs a last axis for {listing(self.variables)}, and has shape {points.shape}.")
        xp = namespace(points, self.weights, self.means, self.covariances)
        weights, identity = xp.asarray(self.weights), np.eye(len(self.variables), dtype=self.covariances.dtype)
        covariances = xp.where((weights == 0)[..., None, None], identity, self.covariances)
        factor, whitened = _whitened(covariances, points[..., None, :] - xp.asarray(self.means))
        logs = -(0.5 * (whitened**2 + math.log(2 * math.pi)) + xp.log(xp.diagonal(factor, 0, -2, -1))).sum(-1)
        return to_device(log_mixture(logs, weights))

    def _mean(self) -> AnyArray:
        weights, means = widened(self.weights)[..., None], widened(self.means)
        origin = namespace(weights, means).take_along_axis(means, weights.argmax(-2)[..., None], -2)
        return origin[..., 0, :] + (weights * (means - origin)).sum(-2)

    __repr__ = _joint_text


def _points(x: ArrayLike, means: jax.Array) -> AnyArray:
    """`x` in the dtype that JAX would give to x - means, so that a point mass is hit exactly, traced or not."""
    points = as_array(x)
    return points.astype(jnp.result_type(x if isinstance(x, int | float) else points, means))


def _whitened(covariances: AnyArray, deviations: AnyArray) -> tuple[AnyArray, AnyArray]:
    """The Cholesky factors L, and the solutions of L w = deviations. They hold NaN where a covariance is singular."""
    if is_traced(covariances, deviations):
        factor = jnp.broadcast_to(jnp.linalg.cholesky(covariances), (*deviations.shape, deviations.shape[-1]))
        solved = jax.lax.linalg.triangular_solve(factor, deviations[..., None], left_side=True, lower=True)
        return factor, solved[..., 0]
    # Column by column, since NumPy's own factorisation refuses the whole batch if one matrix is singular.
    factor, whitened = np.zeros_like(covariances), np.zeros_like(deviations)
    for j in range(deviations.shape[-1]):
        row = factor[..., j, :j]
        column = covariances[..., j:, j] - np.einsum("...ik,...k->...i", factor[..., j:, :j], row)
        factor[..., j:, j] = column / np.sqrt(column[..., :1])
        whitened[..., j] = (deviations[..., j] - np.einsum("...k,...k", row, whitened[..., :j])) / factor[..., j, j]
    return factor, whitened
