"""Fitting a generalised linear model, by Newton's method in each configuration of its discrete parents."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._cpd import Kind
from jbn._learning.statistics import Outcomes, Scatter
from jbn._runtime import cached_jit

_TOLERANCE = 1e-13
"""For the gain that a full step promises, in the mean log-likelihood."""
_HALVINGS = 50
_LARGEST_STEP = 2.0
"""In the logarithm of a positive coefficient."""
_FLAT = 1e-10
"""The least curvature, relative to that along the axes."""


class _Search(NamedTuple):
    params: jax.Array
    """`[configurations, width]`: with the bias at the mean of the parents, and logarithms for what is positive."""
    losses: jax.Array
    moving: jax.Array
    steps: jax.Array


@partial(cached_jit, static_argnums=0)
def newton(kind: Kind, rows: jax.Array, outcomes: Outcomes, max_steps: int) -> jax.Array:
    """Improve `rows[configurations, width]`. The configurations are independent, so each has its own line search."""
    (inputs, cells, values, weights), (count, width), traits = outcomes, rows.shape, kind.traits
    bias = inputs.shape[1]
    scatter = Scatter.of(cells, weights, inputs, count) if bias else None
    totals, centers = jax.ops.segment_sum(weights, cells, count), scatter.mean if scatter else jnp.zeros((count, 0))
    centers = jnp.where(np.arange(bias) < traits.has_counting_parent, 0, centers).astype(rows.dtype)
    shares = weights / jnp.where(totals > 0, totals, 1)[cells]
    centered = jnp.where(shares[:, None] > 0, inputs - centers[cells], 0)
    is_log = np.arange(width) >= width - len(traits.positive)

    def losses_of(params: jax.Array) -> jax.Array:
        own = jnp.where(is_log, jnp.exp(jnp.where(is_log, params, 0)), params)[cells]
        logs = kind.distribution(own, (), list(centered.T)).log_density(values)
        return -jax.ops.segment_sum(jnp.where(shares > 0, shares * logs, 0), cells, count)

    def step(search: _Search) -> _Search:
        gradient, product = jax.linearize(jax.grad(lambda params: losses_of(params).sum()), search.params)
        hessian = lax.map(lambda axis: product(jnp.broadcast_to(axis, rows.shape)), jnp.eye(width, dtype=rows.dtype))
        direction = _direction(gradient, jnp.moveaxis(hessian, 0, -1))
        moving = search.moving & (-(gradient * direction).sum(1) > _TOLERANCE)
        direction = direction / jnp.maximum(abs(direction * is_log).max(1, keepdims=True) / _LARGEST_STEP, 1)

        def halve(trial: _Search) -> _Search:
            losses = losses_of(params := search.params + direction * 0.5 ** trial.steps.astype(rows.dtype))
            better = trial.moving & (losses < search.losses)
            params, losses = jnp.where(better[:, None], params, trial.params), jnp.where(better, losses, trial.losses)
            return _Search(params, losses, trial.moving & ~better, trial.steps + 1)

        first = search._replace(moving=moving, steps=jnp.zeros_like(search.steps))
        last = lax.while_loop(lambda trial: trial.moving.any() & (trial.steps < _HALVINGS), halve, first)
        return last._replace(moving=moving & ~last.moving, steps=search.steps + 1)

    start = (
        jnp.where(is_log, jnp.log(jnp.where(is_log, rows, 1)), rows).at[:, bias].add((rows[:, :bias] * centers).sum(1))
    )
    first = _Search(start, losses_of(start), totals > 0, jnp.zeros((), np.int32))
    params = lax.while_loop(lambda search: search.moving.any() & (search.steps < max_steps), step, first).params
    fitted = jnp.where(is_log, jnp.exp(params), params).at[:, bias].add(-(params[:, :bias] * centers).sum(1))
    return jnp.where(jnp.isnan(totals)[:, None], np.nan, jnp.where(totals[:, None] > 0, fitted, rows))


def _direction(gradient: jax.Array, hessian: jax.Array) -> jax.Array:
    """Newton's step, in units that make the diagonal 1. Negative curvature counts as positive, so that it descends."""
    diagonal = abs(jnp.diagonal(hessian, 0, 1, 2))
    diagonal = jnp.where(diagonal > 0, diagonal, abs(gradient))
    units = jnp.where(diagonal > 0, lax.rsqrt(diagonal), 0)
    curvatures, axes = jnp.linalg.eigh(hessian * units[:, :, None] * units[:, None])
    along = ((gradient * units)[:, :, None] * axes).sum(1) / jnp.maximum(abs(curvatures), _FLAT)
    return -units * jnp.sum(axes * along[:, None], 2)
