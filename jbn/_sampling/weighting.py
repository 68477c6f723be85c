"""Likelihood weighting along a walk: evidence as arrays, and the loop that turns noise into weighted draws."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._model import NetworkParts
from jbn._model.data import Cases
from jbn._runtime import to_device
from jbn._sampling.proposals import without_derivative
from jbn._sampling.request import log_likelihoods
from jbn._sampling.spreading import varying
from jbn._sampling.walk import Step, Walk


class Seen(NamedTuple):
    """One case's evidence."""

    log_likelihoods: jax.Array
    """For the states of all discrete variables."""
    values: jax.Array

    def tilt(self, walk: Walk, step: Step) -> jax.Array:
        """`[widest, 1]`."""
        logs = self.log_likelihoods.at[step.first_state + walk.states(1)].get(mode="clip")
        return jnp.where(walk.states(1) < step.size, logs, -jnp.inf)


def seen_of(net: NetworkParts, data: Cases) -> Seen:
    """The leaves have the batch axes of `data`."""
    values: Any = np.zeros((*data.shape, 0)) if data.values is None else data.values
    seen = Seen(log_likelihoods(net.expansion, data), values.astype(net.dtype))
    placed: Seen = without_derivative(seen) if data.is_traced else jax.tree.map(to_device, seen)
    return placed


class Weighed(NamedTuple):
    state: jax.Array
    log_weights: jax.Array
    masses: jax.Array
    """How many observed values lie on point masses."""


def ranked(log_weights: jax.Array, masses: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The log weights, of which only those with the most point masses count, and that number."""
    most = jnp.where(log_weights > -jnp.inf, masses, 0).max()
    return jnp.where(masses < most, -jnp.inf, log_weights), most


def shares(logs: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Weights along the first axis, as multiples of the largest, and the log of that."""
    peak = logs.max(0)
    return jnp.exp(logs - jnp.where(peak == -jnp.inf, 0, peak)), peak


def choose(weights: jax.Array, uniform: jax.Array) -> jax.Array:
    """Invert the distribution along the first axis. No rounding reaches a weight of zero."""
    ends = jnp.cumsum(weights, 0)
    return ((ends <= uniform * ends[-1]) & (ends < ends[-1])).sum(0)


def is_unsound(walk: Walk, seen: Seen) -> jax.Array:
    """Whether traced parameters or evidence are invalid."""
    return jnp.isnan(walk.numbers).any() | jnp.isnan(seen.log_likelihoods).any() | jnp.isinf(seen.values).any()


def run(walk: Walk, seen: Seen, noise: jax.Array, state: jax.Array | None = None) -> Weighed:
    """Likelihood weighting. The variables that are not in the walk's order keep their rows of `state`."""

    def visit(done: Weighed, v: jax.Array) -> tuple[Weighed, None]:
        step, read = walk.step(v), done.state.__getitem__

        def discrete() -> Any:
            tilt = seen.tilt(walk, step)
            weights, peak = shares(walk.log_probs(step, read) + tilt)
            untouched = ((tilt == 0) | (walk.states(1) >= step.size)).all()
            logs = jnp.where(untouched, 0, peak + jnp.log(weights.sum(0)))
            return choose(weights, noise[v]).astype(noise.dtype), logs, jnp.zeros_like(done.masses)

        def continuous() -> Any:
            shape, x = walk.shape(step, read), seen.values[v - walk.first_value]
            terms = (jnp.where(jnp.isnan(x), 0, term) for term in shape.density(x))
            return jnp.where(jnp.isnan(x), shape.first + shape.width * noise[v], x), *terms

        row, logs, masses = walk.by_type(step, discrete, continuous)
        return Weighed(done.state.at[v].set(row), done.log_weights + logs, done.masses + masses), None

    logs = jnp.full(noise.shape[1], jnp.where(is_unsound(walk, seen), jnp.nan, 0), noise.dtype)
    start = Weighed(jnp.zeros_like(noise) if state is None else state, logs, jnp.zeros(len(logs), np.int32))
    done: Weighed = lax.scan(visit, varying(start), walk.order)[0]
    return done
