"""Likelihood weighting: the loop that turns noise into weighted draws."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._cpd import AnyKind, Distribution
from jbn._sampling.hybrid.layout import HybridLayout, log_density
from jbn._sampling.kernel import Carry, Case
from jbn._sampling.parallel import varying
from jbn._sampling.sums import shares


class WeightedStates(NamedTuple):
    state: jax.Array
    log_weights: jax.Array
    masses: jax.Array
    """How many observed values lie on point masses."""


class Held(NamedTuple):
    """What a joint move makes of the variables that have a distribution of their own, `[variables, draws]`."""

    values: jax.Array
    """NaN to draw anew."""
    weighed: jax.Array
    """Whether the density of a value enters the weight."""


def choose(weights: jax.Array, uniform: jax.Array) -> jax.Array:
    """Invert the distribution along the first axis. No rounding reaches a weight of zero."""
    ends = jnp.cumsum(weights, 0)
    return ((ends <= uniform * ends[-1]) & (ends < ends[-1])).sum(0)


def weighted_draws(
    layout: HybridLayout, case: Case, noise: jax.Array, state: jax.Array | None = None, held: Held | None = None
) -> WeightedStates:
    """The variables that are not in the layout's order keep their rows of `state`."""

    def visit(done: WeightedStates, v: jax.Array) -> tuple[WeightedStates, None]:
        step, read = layout.step(v), done.state.__getitem__

        def discrete() -> Carry:
            evidence = layout.evidence(step, case)
            weights, peak = shares(layout.log_probs(step, read) + evidence)
            untouched = ((evidence == 0) | (layout.states(1) >= step.size)).all()
            logs = jnp.where(untouched, 0, peak + jnp.log(weights.sum(0)))
            return choose(weights, noise[v]).astype(noise.dtype), logs, jnp.zeros_like(done.masses)

        def continuous() -> Carry:
            cpd, x = layout.continuous(step, read), case.values[v - layout.first_value]
            terms = (jnp.where(jnp.isnan(x), 0, term) for term in cpd.density(x))
            return jnp.where(jnp.isnan(x), cpd.first + cpd.width * noise[v], x), *terms

        def drawn(kind: AnyKind, distribution: Distribution) -> Carry:
            x = jnp.broadcast_to(case.values[v - layout.first_value], done.masses.shape)
            weighed = ~jnp.isnan(x)
            if held:
                x, weighed = jnp.where(weighed, x, held.values[v]), weighed | held.weighed[v]

            def filled() -> jax.Array:
                return jnp.where(jnp.isnan(x), distribution.draw(layout.key_of(noise[v]), x.shape), x)

            def weight() -> jax.Array:
                return jnp.where(weighed, log_density(kind, distribution, x), 0)

            row = lax.cond(jnp.isnan(x).any(), lambda: varying(filled()), lambda: varying(x))
            logs = lax.cond(weighed.any(), lambda: varying(weight()), lambda: varying(jnp.zeros_like(x)))
            # Where the CPD is undefined, an observed value is reported like a draw that is not finite.
            return jnp.where(jnp.isnan(logs), jnp.nan, row), logs, jnp.zeros_like(done.masses)

        row, logs, masses = layout.by_type(
            step, discrete, lambda: layout.by_distribution(step, read, drawn, continuous)
        )
        # An impossible draw has no weight, even if some other term of it is undefined.
        is_out = ((done.log_weights == -jnp.inf) | (logs == -jnp.inf)) & ~case.invalid
        log_weights = jnp.where(is_out, -jnp.inf, done.log_weights + logs)
        return WeightedStates(done.state.at[v].set(row), log_weights, done.masses + masses), None

    logs = jnp.full(noise.shape[1], jnp.where(case.invalid, jnp.nan, 0), noise.dtype)
    start = WeightedStates(jnp.zeros_like(noise) if state is None else state, logs, jnp.zeros(len(logs), np.int32))
    done: WeightedStates = lax.scan(visit, varying(start), layout.order)[0]
    return done
