"""The square-root Kalman filter and smoother.

A step conditions the joint of the carried variables and the new slice on what is observed. Conditioning that on the
newly carried variables gives their root, to hand on, and how the past depends on them, which the smoother follows.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray, matmul
from jbn._budget import MEMORY_BUDGET
from jbn._cpd import rounding
from jbn._gaussian import Block, Selection, blocks_of, covariance_of, floors_of, log_density, sweep, total_effects
from jbn._model.layout import Regressions
from jbn.dynamic._network import Template
from jbn.dynamic._scan import scan_steps
from jbn.dynamic._slices import Steps, lagged


class Normal(NamedTuple):
    mean: jax.Array
    spread: jax.Array
    """A root going forward, and a covariance going back."""


class Estimates(NamedTuple):
    """`[steps, sequences, ...]`, over the carried variables of the step before and then the slice's own."""

    increments: jax.Array
    means: jax.Array
    covariances: jax.Array


class Linear(NamedTuple):
    columns: list[int]
    """Of each variable of a step's joint, in the slice."""
    carried: list[int]
    """Where the variables to hand on are in the joint."""
    bias: jax.Array
    weights: jax.Array
    """`[own, joint]`."""
    scale: jax.Array


def linear_of(template: Template, layout: Regressions, flat: AnyArray) -> Linear:
    own = tuple(range(len(template.variables)))
    block: Block = blocks_of(
        layout, Selection(frozenset(own), frozenset(lagged(template, layout)), own), MEMORY_BUDGET
    )[0]
    flat, columns = jnp.append(flat, 0), [*block.inputs[0].tolist(), *block.columns[0].tolist()]
    weights = jnp.concatenate([flat[block.outer_at[0, 0]].T, flat[block.inner_at[0, 0]]], 1)
    carried = [columns.index(layout.domain.column(name)) for name in template.carried]
    return Linear(columns, carried, flat[block.bias_at[0, 0]], weights, flat[block.bias_at[0, 0] + 1])


def nothing_before(sequences: int, dtype: Any) -> Normal:
    return Normal(jnp.zeros((sequences, 0), dtype), jnp.zeros((sequences, 0, 0), dtype))


def run(
    models: Sequence[Linear], stages: Sequence[Steps], belief: Normal, smooth: bool, dtype: Any
) -> tuple[Normal, list[Estimates]]:
    """Return the last belief too. `dtype` is that of the network and the data, which decides what counts as equal."""
    passes, links = [], []
    for model, (_, cases, active) in zip(models, stages, strict=True):
        past = len(model.columns) - len(model.bias)
        values = cases.values[:, np.array(model.columns)].reshape(*active.shape, -1).astype(model.bias.dtype)
        turns = [i for i, column in enumerate(model.columns) if i >= past and column in cases.maybe_measured]
        belief, (found, link) = scan_steps(_forward(model, turns, rounding(dtype)), belief, (values, active))
        passes.append(found)
        links.append(link)
    later = Normal(belief.mean, covariance_of(belief.spread))
    for i in reversed(range(len(stages) * smooth)):
        later, moved = scan_steps(
            _backward(models[i]), later, (passes[i].means, *links[i], stages[i].active), reverse=True
        )
        passes[i] = Estimates(passes[i].increments, *moved)
    return belief, passes


def _kept(active: jax.Array, new: Normal, old: Normal) -> Normal:
    if new.mean.shape != old.mean.shape:
        return new
    return Normal(
        jnp.where(active[:, None], new.mean, old.mean), jnp.where(active[:, None, None], new.spread, old.spread)
    )


def _forward(model: Linear, turns: list[int], tolerance: float) -> Callable[[Normal, Any], Any]:
    size, past = len(model.columns), len(model.columns) - len(model.bias)
    effects = total_effects(model.weights[:, past:])
    offset = jnp.pad((effects * model.bias).sum(1), (past, 0))
    moves = jnp.concatenate([jnp.eye(past, dtype=effects.dtype), matmul(effects, model.weights[:, :past])])
    noise, degenerate = jnp.pad(effects * model.scale, ((past, 0), (0, 0))), jnp.pad(model.scale == 0, (past, 0))
    carried, observed, real = np.array(model.carried, int), np.array(turns, int), effects.dtype
    selector = np.eye(size, dtype=real)[:, carried]

    def step(belief: Normal, inputs: Any) -> Any:
        values, active = inputs
        seen = ~jnp.isnan(values) & np.isin(np.arange(size), observed)
        values, prior = jnp.where(seen, values, 0), offset + (moves * belief.mean[:, None]).sum(-1)
        root = jnp.concatenate(
            [(moves[..., None] * belief.spread[:, None]).sum(2), jnp.broadcast_to(noise, (len(prior), *noise.shape))], 2
        )
        floors = floors_of(root)
        given = sweep(
            root, seen, jnp.where(degenerate, floors, 0), jnp.where(seen, values - prior, 0)[..., None], turns
        )
        residuals = given.residuals[..., 0]
        means = jnp.where(seen, values, prior - residuals)
        terms = jnp.pad(abs(model.bias) + (abs(model.weights) * abs(means)[:, None]).sum(-1), ((0, 0), (past, 0)))
        slack = tolerance * (abs(values) + terms)
        logs = log_density(residuals[:, observed], given.pivots, seen[:, observed], slack[:, observed])[0]
        onward = sweep(given.root, selector.any(1), floors, selector, model.carried)
        handed_on = Normal(means[:, carried], onward.gains[:, carried] * onward.pivots[:, None])
        link = (
            jnp.where(selector.any(1, keepdims=True), selector, -onward.residuals),
            covariance_of(onward.root),
        )
        found = Estimates(jnp.where(active, logs, 0), means, covariance_of(given.root))
        return _kept(active, handed_on, belief), (found, link)

    return step


def _backward(model: Linear) -> Callable[[Normal, Any], Any]:
    past, carried = len(model.columns) - len(model.bias), np.array(model.carried, int)

    def step(later: Normal, inputs: Any) -> Any:
        means, gains, rest, active = inputs
        means = means + (gains * (later.mean - means[:, carried])[:, None]).sum(-1)
        covariances = rest + matmul(matmul(gains, later.spread), gains.swapaxes(1, 2))
        return _kept(active, Normal(means[:, :past], covariances[:, :past, :past]), later), (means, covariances)

    return step
