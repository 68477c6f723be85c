"""Posteriors of continuous variables."""

import math
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax.typing import ArrayLike

from jbn._arrays import AnyArray, as_array, is_traced, namespace, widened
from jbn._cpd import normal_log_density
from jbn._display import is_printable, table_text
from jbn._errors import ArgumentError, listing
from jbn._runtime import to_device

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
    """A mixture of normals. Its fields are `[..., components]`, and a component of variance 0 is a point mass.

    >>> import jbn
    >>> cost = jbn.marginals(jbn.examples.harvest(), targets="Cost")["Cost"]
    >>> print(cost, f"{cost.log_density(4.5):.3f}")
    Mixture(mean=6, variance=6.275, 2 components) -4.613
    """

    weights: jax.Array
    means: jax.Array
    variances: jax.Array

    @property
    def mean(self) -> jax.Array:
        """The mean of the whole mixture, `[...]`."""
        return to_device(self._moments()[0].astype(self.means.dtype))

    @property
    def variance(self) -> jax.Array:
        """The variance of the whole mixture, `[...]`."""
        return to_device(self._moments()[1].astype(self.means.dtype))

    def log_density(self, x: ArrayLike) -> jax.Array:
        """The log density at `x`, which broadcasts against the batch axes. On a point mass it is infinite."""
        return to_device(self._log_density(x))

    @np.errstate(all="ignore")
    def density(self, x: ArrayLike) -> jax.Array:
        """The density at `x`."""
        logs = self._log_density(x)
        return to_device(namespace(logs).exp(logs))

    @np.errstate(all="ignore")
    def cdf(self, x: ArrayLike) -> jax.Array:
        """The probability of at most `x`."""
        xp, weights, deviations, scales, is_point = self._components_at(x)
        below = (scipy.special if xp is np else jax.scipy.special).ndtr(deviations / scales)
        return to_device((weights * xp.where(is_point, deviations >= 0, below)).sum(-1))

    @np.errstate(all="ignore")
    def _log_density(self, x: ArrayLike) -> AnyArray:
        xp, weights, deviations, scales, is_point = self._components_at(x)
        logs = _log_mixture(normal_log_density(deviations, scales), xp.where(is_point, 0, weights))
        return xp.where((is_point & (deviations == 0) & (weights > 0)).any(-1), np.inf, logs)

    def _components_at(self, x: ArrayLike) -> tuple[Any, AnyArray, AnyArray, AnyArray, AnyArray]:
        """The namespace, and for each component: its weight, x - mean, its scale, and whether it is a point mass."""
        points = _points(x, self.means)
        xp = namespace(points, self.weights, self.means, self.variances)
        weights, means, variances = map(xp.asarray, (self.weights, self.means, self.variances))
        deviations, is_point = points[..., None] - means, variances == 0
        if xp is np and means.shape[-1] < 16:  # NumPy is several times faster if its inner loop is over the points
            deviations = np.asfortranarray(deviations)
        return xp, weights, deviations, xp.sqrt(xp.where(is_point, 1, variances)), is_point

    def _moments(self) -> tuple[AnyArray, AnyArray]:
        weights, means, variances = map(widened, (self.weights, self.means, self.variances))
        if weights.shape[-1] == 1:
            return means[..., 0], variances[..., 0]
        xp = namespace(weights, means, variances)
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
@dataclass(frozen=True, eq=False)
class Mixtures:
    """The mixtures of several variables, with their components end to end."""

    components: Mixture
    offsets: tuple[int, ...] = field(metadata=_STATIC)

    def _column(self, column: int) -> Mixture:
        span = slice(*self.offsets[column : column + 2])
        picked: Mixture = jax.tree.map(lambda x: to_device(as_array(x)[..., span]), self.components)
        return picked


def _joint_text(joint: "JointMoments | JointMixture") -> str:
    kind = type(joint).__name__
    if not is_printable(*jax.tree.leaves(joint)) or joint.mean.ndim > 1:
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
        return to_device(_log_mixture(logs, weights))

    def _mean(self) -> AnyArray:
        weights, means = widened(self.weights)[..., None], widened(self.means)
        origin = namespace(weights, means).take_along_axis(means, weights.argmax(-2)[..., None], -2)
        return origin[..., 0, :] + (weights * (means - origin)).sum(-2)

    __repr__ = _joint_text


def _points(x: ArrayLike, means: jax.Array) -> AnyArray:
    """`x` in the dtype that JAX would give to x - means, so that a point mass is hit exactly, traced or not."""
    points = as_array(x)
    return points.astype(jnp.result_type(x if isinstance(x, int | float) else points, means))


def _log_mixture(logs: AnyArray, weights: AnyArray) -> AnyArray:
    """log Σ weights exp(logs) over the last axis. A component of weight 0 is left out, even if its log is NaN."""
    if is_traced(logs, weights):
        return jax.nn.logsumexp(logs, -1, jnp.broadcast_to(weights, logs.shape))
    logs = np.where(weights == 0, -np.inf, logs)
    peak = np.nan_to_num(logs.max(-1), neginf=0)
    return np.log((weights * np.exp(logs - peak[..., None])).sum(-1)) + peak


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
