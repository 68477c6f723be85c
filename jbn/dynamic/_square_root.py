"""The parts of one step of the square-root Kalman filter and smoother, for a batch of normal distributions.

The **joint** of a step has the continuous variables that it takes from the past, and then its own. It is conditioned
twice. Conditioning on what is observed gives the likelihood. Conditioning on the variables that it passes on gives a
square root of their covariance, and the regression of all the others on them, which a smoother follows backwards.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import matmul
from jbn._gaussian import covariance_of, floors_of, log_density, sweep


class Linear(NamedTuple):
    """own variables = bias + weights @ joint + scale * noise. The arrays may start with the batch axis."""

    bias: jax.Array
    weights: jax.Array
    scale: jax.Array


class Observed(NamedTuple):
    """The joint, given the evidence so far."""

    means: jax.Array
    root: jax.Array
    floors: jax.Array


class Backward(NamedTuple):
    """joint = means + gains @ (carried variables - their means) + root @ noise, given the evidence so far."""

    means: jax.Array
    gains: jax.Array
    root: jax.Array


def observe(
    model: Linear, prior: jax.Array, root: jax.Array, values: jax.Array, measured: Sequence[int], tolerance: float
) -> tuple[Observed, jax.Array, jax.Array | None]:
    """Condition the joint `prior + root @ noise` on the `measured` places of `values`, but for NaN.

    Also return the log density of those values, and how many lie on point masses, within the relative `tolerance`.
    """
    size, places, floors = prior.shape[-1], np.array(measured, int), floors_of(root)
    if not len(places):
        return Observed(prior, root, floors), jnp.zeros(prior.shape[:-1], prior.dtype), None

    def with_past(x: jax.Array) -> jax.Array:
        return jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(size - x.shape[-1], 0)])

    seen = ~jnp.isnan(values) & np.isin(np.arange(size), places)
    values = jnp.where(seen, values, 0)
    deviations = jnp.where(seen, values - prior, 0)[..., None]
    given = sweep(root, seen, jnp.where(with_past(model.scale == 0), floors, 0), deviations, measured)
    residuals = given.residuals[..., 0]
    means = jnp.where(seen, values, prior - residuals)
    terms = with_past(abs(model.bias) + (abs(model.weights) * abs(means)[..., None, :]).sum(-1))
    slack = (tolerance * (abs(values) + terms))[..., places] if tolerance else None
    logs, masses = log_density(residuals[..., places], given.pivots, seen[..., places], slack)
    return Observed(means, given.root, floors), logs, masses


def carry_over(joint: Observed, carried: Sequence[int]) -> tuple[jax.Array, jax.Array, Backward]:
    """The means of the `carried` places, a square root of their covariance, and the joint's regression on them."""
    places, (means, root, floors) = np.array(carried, int), joint
    if not len(places):
        return means[..., :0], root[..., :0, :0], Backward(means, root[..., :0], root)
    selector = np.eye(means.shape[-1], dtype=means.dtype)[:, places]
    given = sweep(root, selector.any(1), floors, selector, carried)
    gains = jnp.where(selector.any(1, keepdims=True), selector, -given.residuals)
    spread = given.gains[..., places, :] * given.pivots[..., None, :]
    return means[..., places], spread, Backward(means, gains, given.root)


def moved_means(step: Backward, carried: Sequence[int], later: jax.Array) -> jax.Array:
    """The means of the joint, if the carried variables have the means or the values `later`."""
    return step.means + (step.gains * (later - step.means[..., np.array(carried, int)])[..., None, :]).sum(-1)


def moved_covariances(step: Backward, later: jax.Array) -> jax.Array:
    """The covariance of the joint, if the carried variables have the covariance `later` (Rauch-Tung-Striebel)."""
    return jnp.add(covariance_of(step.root), matmul(matmul(step.gains, later), step.gains.swapaxes(-1, -2)))
