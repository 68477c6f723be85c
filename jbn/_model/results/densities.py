"""Posteriors of continuous variables."""

import math
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import stats
from jax.typing import ArrayLike

from jbn._arrays import AnyArray, namespace
from jbn._cpd import normal_log_density
from jbn._display import is_printable, table_text
from jbn._errors import ArgumentError, listing
from jbn._runtime import to_device

_STATIC = {"static": True}


def _wide(array: AnyArray) -> AnyArray:
    return np.asarray(array, np.float64) if namespace(array) is np else array


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Moments:
    """The mean and the variance of a continuous variable, or their standard errors."""

    mean: jax.Array
    variance: jax.Array

    def _column(self, column: int) -> "Moments":
        picked: Moments = jax.tree.map(lambda x: to_device(namespace(x).asarray(x)[..., column]), self)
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
        deviations, sharp = jnp.asarray(x)[..., None] - self.means, self.variances == 0
        logs = normal_log_density(deviations, jnp.sqrt(jnp.where(sharp, 1, self.variances)))
        on_mass = (sharp & (deviations == 0) & (self.weights > 0)).any(-1)
        return jnp.where(on_mass, np.inf, jax.nn.logsumexp(logs, -1, jnp.where(sharp, 0, self.weights)))

    def density(self, x: ArrayLike) -> jax.Array:
        """The density at `x`."""
        return jnp.exp(self.log_density(x))

    def cdf(self, x: ArrayLike) -> jax.Array:
        """The probability of at most `x`."""
        deviations, sharp = jnp.asarray(x)[..., None] - self.means, self.variances == 0
        below = stats.norm.cdf(deviations / jnp.sqrt(jnp.where(sharp, 1, self.variances)))
        return (self.weights * jnp.where(sharp, deviations >= 0, below)).sum(-1)

    def _moments(self) -> tuple[AnyArray, AnyArray]:
        weights, means, variances = map(_wide, (self.weights, self.means, self.variances))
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
        picked: Mixture = jax.tree.map(lambda x: to_device(namespace(x).asarray(x)[..., span]), self.components)
        return picked


def _joint_text(joint: Any) -> str:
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
        apart = _wide(self.means) - self._mean()[..., None, :]
        spread = _wide(self.covariances) + apart[..., None] * apart[..., None, :]
        return to_device((_wide(self.weights)[..., None, None] * spread).sum(-3).astype(self.means.dtype))

    def log_density(self, x: ArrayLike) -> jax.Array:
        """The log density at `x[..., variables]`. It is NaN if the variables have none, as when one is observed."""
        if jnp.shape(x := jnp.asarray(x))[-1:] != (len(self.variables),):
            raise ArgumentError(f"x needs a last axis for {listing(self.variables)}, and has shape {jnp.shape(x)}.")
        unused = (self.weights == 0)[..., None, None]
        factor = jnp.linalg.cholesky(jnp.where(unused, jnp.eye(len(self.variables)), self.covariances))
        deviations = (x[..., None, :] - self.means)[..., None]
        factor = jnp.broadcast_to(factor, (*deviations.shape[:-1], len(self.variables)))
        whitened = lax.linalg.triangular_solve(factor, deviations, left_side=True, lower=True)[..., 0]
        logs = -(0.5 * (whitened**2 + math.log(2 * math.pi)) + jnp.log(jnp.diagonal(factor, 0, -2, -1))).sum(-1)
        return jax.nn.logsumexp(logs, -1, jnp.broadcast_to(self.weights, logs.shape))

    def _mean(self) -> AnyArray:
        weights, means = _wide(self.weights)[..., None], _wide(self.means)
        origin = namespace(weights, means).take_along_axis(means, weights.argmax(-2)[..., None], -2)
        return origin[..., 0, :] + (weights * (means - origin)).sum(-2)

    __repr__ = _joint_text
