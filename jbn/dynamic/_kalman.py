"""The square-root Kalman filter and smoother of a linear Gaussian network, for a batch of sequences."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import matmul
from jbn._budget import MEMORY_BUDGET
from jbn._cpd import rounding
from jbn._gaussian import Selection, blocks_of, covariance_of, total_effects
from jbn._model import NetworkParts
from jbn.dynamic._lags import Template
from jbn.dynamic._scan import scan_steps
from jbn.dynamic._slices import Request, Steps, lagged
from jbn.dynamic._square_root import Backward, Linear, carry_over, moved_covariances, moved_means, observe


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
    """A time slice, whose joint has `past` earlier variables first."""

    columns: list[int]
    """The column in the time slice of each variable of the joint."""
    past: int
    carried: list[int]
    """The places in the joint of the variables that the next step depends on."""
    linear: Linear


def _model_of(template: Template, net: NetworkParts) -> _Model:
    past = lagged(template, net.regressions)
    own = tuple(range(len(template.variables)))
    block = blocks_of(net.regressions, Selection(frozenset(own), frozenset(past), own), MEMORY_BUDGET)[0]
    flat, columns = jnp.append(net.checked_coefficients, 0), [*past, *block.columns[0].tolist()]
    outer_at = np.full((len(past), len(own)), -1, np.int32)  # a lag that is only handed on has weights of 0
    outer_at[[*map(past.index, block.inputs[0].tolist())]] = block.outer_at[0, 0]
    weights = jnp.concatenate([flat[outer_at].T, flat[block.inner_at[0, 0]]], 1)
    carried, bias_at = [columns.index(net.domain.column(name)) for name in template.outgoing], block.bias_at[0, 0]
    return _Model(columns, len(past), carried, Linear(flat[bias_at], weights, flat[bias_at + 1]))


def run(
    template: Template, nets: Sequence[NetworkParts], stages: Sequence[Steps], request: Request, belief: Normal | None
) -> tuple[Normal, list[tuple[list[int], Estimates]]]:
    """Return the last filtered belief, and for each stage the columns of its joint and the estimates of them."""
    models, passes, regressions = [_model_of(template, nets[steps.which]) for steps in stages], [], []
    count, dtype = stages[0].active.shape[1], models[0].linear.bias.dtype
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
        inputs = regressions[i], stages[i].active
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
    past, (bias, weights, scale) = model.past, model.linear
    effects = total_effects(weights[:, past:])
    offset, noise = jnp.pad((effects * bias).sum(1), (past, 0)), jnp.pad(effects * scale, ((past, 0), (0, 0)))
    transition = jnp.concatenate([jnp.eye(past, dtype=effects.dtype), matmul(effects, weights[:, :past])])

    def step(belief: Normal, inputs: Sequence[jax.Array]) -> tuple[Normal, object]:
        values, active = inputs
        prior = offset + (transition * belief.mean[:, None]).sum(-1)
        propagated = (transition[..., None] * belief.spread[:, None]).sum(2)
        root = jnp.concatenate([propagated, jnp.broadcast_to(noise, (prior.shape[0], *noise.shape))], 2)
        joint, logs, _ = observe(model.linear, prior, root, values, measured, tolerance)
        mean, spread, backward = carry_over(joint, model.carried)
        estimates = Estimates(jnp.where(active, logs, 0), joint.means, covariance_of(joint.root))
        return _kept(active, Normal(mean, spread), belief), (estimates, backward)

    return step


def _smoother_step(model: _Model) -> Callable[..., tuple[Normal, object]]:
    def step(later: Normal, inputs: tuple[Backward, jax.Array]) -> tuple[Normal, object]:
        (backward, active), past = inputs, model.past
        means, covariances = moved_means(backward, model.carried, later.mean), moved_covariances(backward, later.spread)
        return _kept(active, Normal(means[:, :past], covariances[:, :past, :past]), later), (means, covariances)

    return step
