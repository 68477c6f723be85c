"""A Gibbs sweep over a hybrid network, for many chains side by side.

A sweep redraws each variable given its Markov blanket, with a Metropolis-Hastings test for the continuous ones. Then
one joint move changes the noise behind some variables, and lets their descendants follow. That crosses what single
changes cannot: scales of zero, strong correlations, and mixture components that lie far apart.

A variable that has a distribution of its own, such as a count, has no such noise. Both moves draw it anew from its CPD
or take a random step from it, and otherwise the joint move holds its value.
"""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._arrays import AnyArray
from jbn._cpd import AnyKind, Distribution, Kind
from jbn._runtime import cached_jit
from jbn._sampling.diagnostics import MIN_STARTS
from jbn._sampling.hybrid.layout import HybridLayout, Step, log_density, over_edges
from jbn._sampling.hybrid.weighting import Held, choose, weighted_draws
from jbn._sampling.kernel import Carry, Case, Start
from jbn._sampling.sums import shares, with_most_masses

_POOL = 64
"""The weighted draws that each chain's start is chosen from."""
_SMALLEST_STEP = 1e-2


@partial(cached_jit, static_argnums=3)
def start_chains(key: jax.Array, layout: HybridLayout, case: Case, chains: int) -> Start:
    """Each chain has a small pool of its own, so the starts are more spread out than the posterior."""
    drawing, choosing = jax.random.split(key)
    pool = weighted_draws(layout, case, layout.noise(drawing, chains * _POOL))
    logs = with_most_masses(pool.log_weights, pool.masses)[0]
    by_chain = logs.reshape(chains, _POOL)
    own = jax.random.categorical(choosing, by_chain) + _POOL * jnp.arange(chains)
    state, count = pool.state[:, jnp.where(by_chain.max(1) > -jnp.inf, own, logs.argmax())], (logs > -jnp.inf).sum()
    return Start(state, count > 0, scarce=(count > 0) & (count < min(MIN_STARTS, chains)))


def step_sizes(key: jax.Array, layout: HybridLayout, case: Case) -> jax.Array | None:
    """`[variables, 1]`: the largest scale of a random step, from draws that no chain's state has a part in.

    It is 0 for a custom CPD, which may mix point masses with a density, so that no step is sure to be reversible.
    """
    if not layout.others:
        return None
    draws = weighted_draws(layout, case, layout.noise(key, _POOL)).state
    spread = jnp.diff(jnp.nanquantile(draws, jnp.array([0.1, 0.9]), 1), axis=0).T.astype(draws.dtype)
    return jnp.where(layout.marks(lambda kind: bool(kind.traits.distribution)), spread + layout.marks(_is_count), 0)


def _is_count(kind: AnyKind) -> bool:
    return bool(kind.traits.distribution and kind.traits.distribution.is_count)


def _stepped(x: jax.Array, size: jax.Array, is_count: AnyArray, normal: jax.Array, uniform: jax.Array) -> jax.Array:
    """A symmetric step, on a scale from `size` down to a ten-thousandth of it."""
    step = size * _SMALLEST_STEP ** (2 * uniform) * normal
    return x + jnp.where(is_count, jnp.sign(step) * jnp.ceil(abs(step)), step)


def sweep(
    key: jax.Array, layout: HybridLayout, case: Case, sizes: jax.Array | None, index: jax.Array, carry: Carry
) -> Carry:
    single, joint = jax.random.split(jax.random.fold_in(key, index))
    return (_joint_move(joint, layout, case, sizes, _single_moves(single, layout, case, sizes, carry[0])),)


def _single_moves(
    key: jax.Array, layout: HybridLayout, case: Case, sizes: jax.Array | None, state: jax.Array
) -> jax.Array:
    shape, (normal, uniform) = (len(layout.order), state.shape[1]), jax.random.split(key)
    drawing = jax.random.fold_in(key, 2**31)
    randoms = jax.random.normal(normal, shape, state.dtype), *jax.random.uniform(uniform, (2, *shape), state.dtype)

    def update(state: jax.Array, drawn: Carry) -> tuple[jax.Array, None]:
        v, normal, uniform, spare = drawn
        step, states = layout.step(v), layout.states(1).astype(state.dtype)

        def discrete() -> Carry:
            return jnp.broadcast_to(jnp.minimum(states, step.size - 1), (len(states), len(normal))), 0 * normal

        def own(kind: AnyKind, distribution: Distribution) -> Carry:
            assert sizes is not None
            x, fresh = state[v], distribution.draw(jax.random.fold_in(drawing, v), normal.shape)
            walks, logs = (spare < 0.5) & (sizes[v] > 0), log_density(kind, distribution, jnp.stack([x, fresh]))
            stepped = _stepped(x, sizes[v], _is_count(kind), normal, 2 * spare)
            return jnp.where(walks, stepped, fresh), jnp.where(walks, 0, logs[0] - logs[1])

        def continuous() -> Carry:
            normal_proposal = partial(_propose, layout, step, state, v, normal, spare)
            new, correction = layout.by_distribution(step, state.__getitem__, own, normal_proposal)
            return jnp.where((states == 1) & jnp.isnan(case.values[v - layout.first_value]), new, state[v]), correction

        candidates, correction = layout.by_type(step, discrete, continuous)

        def add(edge: jax.Array, sums: Carry) -> Carry:
            terms = layout.density(layout.edges[edge, 0], lambda u: jnp.where(u == v, candidates, state[u]))
            return sums[0] + terms[0], sums[1] + terms[1]

        blank: Carry = jnp.zeros_like(candidates), jnp.zeros(candidates.shape, np.int32)
        logs, masses = over_edges(step.first_child, step.end, layout.most_edges.children, add, blank)

        def redraw() -> jax.Array:
            # A state with another number of point masses has, at these very values, probability zero or all of it.
            same = masses == jnp.where(states == state[v], masses, 0).sum(0)
            weights = shares(jnp.where(same, logs + layout.evidence(step, case), -jnp.inf))[0]
            return jnp.where(weights.any(0), choose(weights, uniform), state[v]).astype(state.dtype)

        def test() -> jax.Array:
            return jnp.where(jnp.log(uniform) < logs[1] - logs[0] + correction, candidates[1], candidates[0])

        return state.at[v].set(layout.by_type(step, redraw, test)), None

    return lax.scan(update, state, (layout.order, *randoms))[0]


def _propose(
    layout: HybridLayout, step: Step, state: jax.Array, v: jax.Array, normal: jax.Array, uniform: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Propose from the product of the Gaussian factors, or a quarter of the time by a random walk.

    Also return the Hastings correction, log q(old) - log q(new).
    """
    read, x = state.__getitem__, state[v]
    own = layout.continuous(step, read)
    precision = jnp.where(own.is_uniform, 4, 1) / own.width**2
    slope = (own.first + own.is_uniform * own.width / 2 - x) * precision

    def add(edge: jax.Array, sums: Carry) -> Carry:
        child, place = layout.edges[edge]
        below = layout.step(child)
        cpd, weight = layout.continuous(below, read), layout.at(layout.row(below, read) + place)
        pull = jnp.where((below.kind == Kind.GAUSSIAN) & (weight != 0), weight / cpd.second**2, 0)
        return sums[0] + pull * weight, sums[1] + pull * (state[child] - cpd.first)

    alone: Carry = precision, slope
    precision, slope = over_edges(step.first_child + 1, step.end, layout.most_edges.children, add, alone)
    scale, walks = lax.rsqrt(precision), uniform < 0.25
    new = x + jnp.where(walks, _SMALLEST_STEP ** (4 * uniform) * 2 * scale * normal, slope / precision + scale * normal)
    correction = jnp.where(walks, 0, (normal**2 - (slope * scale) ** 2) / 2)
    return jnp.where(jnp.isfinite(precision), new, x), correction


def _joint_move(
    key: jax.Array, layout: HybridLayout, case: Case, sizes: jax.Array | None, state: jax.Array
) -> jax.Array:
    """The proposal leaves the prior of the noise invariant, so only the likelihood weights enter the test."""
    chains, (spreading, drawing, choosing, sizing) = state.shape[1], jax.random.split(key, 4)
    old, fresh = _noise_behind(layout, case, state, layout.noise(spreading, chains)), layout.noise(drawing, chains)
    share, angle, uniform = jax.random.uniform(sizing, (3, chains), state.dtype)
    chosen = jax.random.uniform(choosing, state.shape) < len(state) ** -share
    angle = math.pi / 2 * _SMALLEST_STEP ** jnp.maximum(1.25 * angle - 0.25, 0)
    moved = jnp.where(layout.steps[:, :1] == Kind.GAUSSIAN, jnp.cos(angle) * old + jnp.sin(angle) * fresh, fresh)
    held = None if sizes is None else _held(jax.random.fold_in(sizing, 1), layout, sizes, state, chosen)
    both = weighted_draws(layout, case, jnp.concatenate([old, jnp.where(chosen, moved, old)], 1), held=held)
    (before, after), (had, has) = both.log_weights.reshape(2, -1), both.masses.reshape(2, -1)
    accepted = jnp.where(has == had, jnp.log(uniform) < after - before, (has > had) & (after > -jnp.inf))
    return jnp.where(accepted, both.state[:, chains:], state)


def _held(key: jax.Array, layout: HybridLayout, sizes: jax.Array, state: jax.Array, chosen: jax.Array) -> Held:
    """Before the move and after it. The density of a variable that is drawn anew cancels with its proposal."""
    first, second = jax.random.split(key)
    normal, uniform = (
        jax.random.normal(first, state.shape, state.dtype),
        jax.random.uniform(second, state.shape, state.dtype),
    )
    walks = (uniform < 0.5) & (sizes > 0)
    stepped, is_redrawn = _stepped(state, sizes, layout.marks(_is_count), normal, 2 * uniform), chosen & ~walks
    after = jnp.where(is_redrawn, jnp.nan, jnp.where(chosen, stepped, state))
    return Held(jnp.concatenate([state, after], 1), jnp.tile(~is_redrawn, 2))


def _noise_behind(layout: HybridLayout, case: Case, state: jax.Array, fresh: jax.Array) -> jax.Array:
    """Draw noise that `weighted_draws` turns into this state."""

    def one(v: jax.Array) -> jax.Array:
        step, read = layout.step(v), state.__getitem__

        def discrete() -> AnyArray:
            weights, states = shares(layout.log_probs(step, read) + layout.evidence(step, case))[0], layout.states(1)
            return (weights * jnp.where(states == state[v], fresh[v], states < state[v])).sum(0) / weights.sum(0)

        def continuous() -> jax.Array:
            cpd = layout.continuous(step, read)
            return jnp.where(cpd.width > 0, (state[v] - cpd.first) / cpd.width, fresh[v])

        return layout.by_type(step, discrete, continuous)

    noise: jax.Array = lax.map(one, jnp.arange(len(state)))
    return jnp.where(layout.marks(lambda _: True), fresh, noise) if layout.others else noise
