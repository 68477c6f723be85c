"""The square-root Kalman filter and smoother.

Each step forms the joint of the previous carried variables and its own, and conditions it on what is observed. A second
conditioning, on the new carried variables, gives the square root of their covariance for the next step, and the
regression of all the others on them, which the Rauch-Tung-Striebel smoother follows backwards.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import matmul
from jbn._budget import MEMORY_BUDGET
from jbn._cpd import rounding
from jbn._gaussian import Selection, blocks_of, covariance_of, floors_of, log_density, sweep, total_effects
from jbn._model import NetworkParts
from jbn.dynamic._lags import Template
from jbn.dynamic._scan import scan_steps
from jbn.dynamic._slices import Request, Steps, lagged


class Normal(NamedTuple):
    mean: jax.Array
    spread: jax.Array
    """A square root of the covariance in the filter, and the covariance itself in the smoother."""


class Estimates(NamedTuple):
    """`[steps, sequences, ...]`, over the carried variables of the step before and then the step's own."""

    increments: jax.Array
    means: jax.Array
    covariances: jax.Array


class _Model(NamedTuple):
    """own variables = bias + weights @ joint + scale * noise, where the joint has `past` earlier variables first."""

    columns: list[int]
    """The column in the time slice of each variable of the joint."""
    past: int
    carried: list[int]
    """The places in the joint of the variables that the next step depends on."""
    bias: jax.Array
    weights: jax.Array
    scale: jax.Array


def _model_of(template: Template, net: NetworkParts) -> _Model:
    past = lagged(template, net.regressions)
    own = tuple(range(len(template.variables)))
    block = blocks_of(net.regressions, Selection(frozenset(own), frozenset(past), own), MEMORY_BUDGET)[0]
    flat, columns = jnp.append(net.checked_coefficients, 0), [*past, *block.columns[0].tolist()]
    outer_at = np.full((len(past), len(own)), -1, np.int32)  # a lag that is only handed on has weights of 0
    outer_at[[*map(past.index, block.inputs[0].tolist())]] = block.outer_at[0, 0]
    weights = jnp.concatenate([flat[outer_at].T, flat[block.inner_at[0, 0]]], 1)
    carried, bias_at = [columns.index(net.domain.column(name)) for name in template.outgoing], block.bias_at[0, 0]
    return _Model(columns, len(past), carried, flat[bias_at], weights, flat[bias_at + 1])


def run(
    template: Template, nets: Sequence[NetworkParts], stages: Sequence[Steps], request: Request, belief: Normal | None
) -> tuple[Normal, list[tuple[list[int], Estimates]]]:
    """Return the last filtered belief, and for each stage the columns of its joint and the estimates of them."""
    models, passes, regressions = [_model_of(template, nets[steps.which]) for steps in stages], [], []
    count, dtype = stages[0].active.shape[1], models[0].bias.dtype
    past = models[0].past
    belief = belief or Normal(jnp.zeros((count, past), dtype), jnp.zeros((count, past, past), dtype))
    for model, (_, cases, active) in zip(models, stages, strict=True):
        values = cases.values[:, np.array(model.columns)].reshape(*active.shape, -1).astype(dtype)
        measured = [i for i, column in enumerate(model.columns) if i >= model.past and column in cases.maybe_measured]
        step = _filter_step(model, measured, rounding(request.dtype))
        belief, (estimates, regression) = scan_steps(step, belief, (values, active))
        passes.append(estimates)
        regressions.append(regression)
    later = Normal(belief.mean, covariance_of(belief.spread))
    for i in () if request.task == "filter" else reversed(range(len(stages))):
        inputs = passes[i].means, *regressions[i], stages[i].active
        later, smoothed = scan_steps(_smoother_step(models[i]), later, inputs, reverse=True)
        passes[i] = Estimates(passes[i].increments, *smoothed)
    return belief, [(model.columns, estimates) for model, estimates in zip(models, passes, strict=True)]


def _kept(active: jax.Array, new: Normal, old: Normal) -> Normal:
    if new.mean.shape != old.mean.shape:
        return new
    return Normal(
        jnp.where(active[:, None], new.mean, old.mean), jnp.where(active[:, None, None], new.spread, old.spread)
    )


def _filter_step(model: _Model, measured: list[int], tolerance: float) -> Callable[..., tuple[Normal, object]]:
    size, past = len(model.columns), model.past
    effects = total_effects(model.weights[:, past:])
    offset = jnp.pad((effects * model.bias).sum(1), (past, 0))
    transition = jnp.concatenate([jnp.eye(past, dtype=effects.dtype), matmul(effects, model.weights[:, :past])])
    noise, degenerate = jnp.pad(effects * model.scale, ((past, 0), (0, 0))), jnp.pad(model.scale == 0, (past, 0))
    carried, observed, dtype = np.array(model.carried, int), np.array(measured, int), effects.dtype
    selector = np.eye(size, dtype=dtype)[:, carried]

    def step(belief: Normal, inputs: Sequence[jax.Array]) -> tuple[Normal, object]:
        values, active = inputs
        seen = ~jnp.isnan(values) & np.isin(np.arange(size), observed)
        values, prior = jnp.where(seen, values, 0), offset + (transition * belief.mean[:, None]).sum(-1)
        propagated = (transition[..., None] * belief.spread[:, None]).sum(2)
        root = jnp.concatenate([propagated, jnp.broadcast_to(noise, (prior.shape[0], *noise.shape))], 2)
        floors = floors_of(root)
        given = sweep(
            root, seen, jnp.where(degenerate, floors, 0), jnp.where(seen, values - prior, 0)[..., None], measured
        )
        residuals = given.residuals[..., 0]
        means = jnp.where(seen, values, prior - residuals)
        terms = jnp.pad(abs(model.bias) + (abs(model.weights) * abs(means)[:, None]).sum(-1), ((0, 0), (past, 0)))
        slack = tolerance * (abs(values) + terms)
        logs = log_density(residuals[:, observed], given.pivots, seen[:, observed], slack[:, observed])[0]
        given_carried = sweep(given.root, selector.any(1), floors, selector, model.carried)
        next_belief = Normal(means[:, carried], given_carried.gains[:, carried] * given_carried.pivots[:, None])
        gains = jnp.where(selector.any(1, keepdims=True), selector, -given_carried.residuals)
        estimates = Estimates(jnp.where(active, logs, 0), means, covariance_of(given.root))
        return _kept(active, next_belief, belief), (estimates, (gains, covariance_of(given_carried.root)))

    return step


def _smoother_step(model: _Model) -> Callable[..., tuple[Normal, object]]:
    past, carried = model.past, np.array(model.carried, int)

    def step(later: Normal, inputs: Sequence[jax.Array]) -> tuple[Normal, object]:
        means, gains, unexplained, active = inputs
        means = means + (gains * (later.mean - means[:, carried])[:, None]).sum(-1)
        covariances = unexplained + matmul(matmul(gains, later.spread), gains.swapaxes(1, 2))
        return _kept(active, Normal(means[:, :past], covariances[:, :past, :past]), later), (means, covariances)

    return step
