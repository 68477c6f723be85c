"""Markov chains on a hybrid network.

A sweep redraws each variable given its Markov blanket, with a Metropolis-Hastings test for the continuous ones. Then
one joint move changes the noise behind some variables, and lets their descendants follow. That crosses what single
changes cannot: scales of zero, strong correlations, and mixture components that lie far apart.
"""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._arrays import nan_if
from jbn._cpd import Kind
from jbn._model.data import as_data
from jbn._model.variables import Domain
from jbn._runtime import cached_jit
from jbn._sampling import tally
from jbn._sampling.hybrid import as_cases
from jbn._sampling.reliability import chains_suffice
from jbn._sampling.samples import Samples
from jbn._sampling.spreading import Job, over_cases, varying
from jbn._sampling.walk import Step, Walk
from jbn._sampling.weighting import Seen, choose, is_unsound, ranked, run, shares

_POOL = 64
"""The weighted draws that each chain's start is chosen from."""
_QUANTILES = (0.25, 0.5, 0.75)
_SMALLEST_STEP = 1e-2
_UPDATE_DRAWS = 100
"""About how many draws from a table take as long as one update."""


def chain_samples(
    key: jax.Array,
    walk: Walk,
    cases: Seen,
    domain: Domain,
    count: int,
    chains: int,
    made: int,
    length: int,
    warmup: int,
    thin: int,
) -> Samples:
    """Make `made` draws in each chain, and return the first `length`."""
    job, draws = Job(_one_case, domain, count, chains, made, length), _UPDATE_DRAWS * len(walk.steps)
    shared, sweeps = (walk, np.int32(warmup), np.int32(thin)), warmup + thin * made
    samples: Samples = over_cases(job, key, shared, cases, cases.values.shape[:-1], draws * chains * sweeps)
    return samples


@partial(cached_jit, static_argnums=range(5))
def _one_case(
    domain: Domain,
    count: int,
    chains: int,
    made: int,
    length: int,
    key: jax.Array,
    shared: Any,
    seen: Seen,
) -> Samples:
    (walk, warmup, thin), (starting, running) = shared, jax.random.split(key)

    def advance(state: jax.Array, draw: jax.Array) -> tuple[jax.Array, jax.Array]:
        def one_sweep(index: jax.Array, state: jax.Array) -> jax.Array:
            single, joint = jax.random.split(jax.random.fold_in(jax.random.fold_in(running, draw), index))
            return _joint_move(joint, walk, seen, _sweep(single, walk, seen, state))

        state = lax.fori_loop(0, thin + warmup * (draw == 0), one_sweep, state)
        return state, state

    start, found = _start(starting, walk, seen, chains)
    kept = lax.scan(advance, varying(start), jnp.arange(made))[1]
    r_hat, ess = _diagnostics(domain, walk, kept)
    states = kept[:length].transpose(2, 0, 1).reshape(chains * length, -1)[:count]
    blank = jnp.where(jnp.arange(len(walk.steps)) < walk.first_value, -1, jnp.nan).astype(states.dtype)
    drawn = as_cases(domain, walk, jnp.where(found, states, blank))
    r_hat, nan = jnp.where(found, r_hat, jnp.nan), jnp.array(jnp.nan, states.dtype)
    log_weights = jnp.full(count, jnp.where(found, 0, -jnp.inf), states.dtype)
    ess = jnp.where(found, ess * (count / (chains * made)), 0)
    ess = nan_if(is_unsound(walk, seen), ess)
    ok = chains_suffice(r_hat, ess)
    return Samples(as_data(drawn), log_weights, ess, ok, nan, nan, seen.log_likelihoods > -np.inf, None, r_hat, length)


def _start(key: jax.Array, walk: Walk, seen: Seen, chains: int) -> tuple[jax.Array, jax.Array]:
    """Each chain has a small pool of its own, so the starts are more spread out than the posterior."""
    drawing, choosing = jax.random.split(key)
    pool = run(walk, seen, walk.noise(drawing, chains * _POOL))
    logs = ranked(pool.log_weights, pool.masses)[0]
    by_chain = logs.reshape(chains, _POOL)
    own = jax.random.categorical(choosing, by_chain) + _POOL * jnp.arange(chains)
    return pool.state[:, jnp.where(by_chain.max(1) > -jnp.inf, own, logs.argmax())], logs.max() > -jnp.inf


def _sweep(key: jax.Array, walk: Walk, seen: Seen, state: jax.Array) -> jax.Array:
    shape, (normal, uniform) = (len(walk.order), state.shape[1]), jax.random.split(key)
    randoms = jax.random.normal(normal, shape, state.dtype), *jax.random.uniform(uniform, (2, *shape), state.dtype)

    def update(state: jax.Array, drawn: Any) -> tuple[jax.Array, None]:
        v, normal, uniform, spare = drawn
        step, states = walk.step(v), walk.states(1).astype(state.dtype)

        def discrete() -> Any:
            return jnp.broadcast_to(jnp.minimum(states, step.size - 1), (len(states), len(normal))), 0 * normal

        def continuous() -> Any:
            new, correction = _propose(walk, step, state, v, normal, spare)
            return jnp.where((states == 1) & jnp.isnan(seen.values[v - walk.first_value]), new, state[v]), correction

        candidates, correction = walk.by_type(step, discrete, continuous)

        def add(link: jax.Array, sums: Any) -> Any:
            terms = walk.density(walk.links[link, 0], lambda u: jnp.where(u == v, candidates, state[u]))
            return jax.tree.map(jnp.add, sums, terms)

        blank = jnp.zeros_like(candidates), jnp.zeros(candidates.shape, np.int32)
        logs, masses = lax.fori_loop(step.first_child, step.end, add, varying(blank))

        def redraw() -> jax.Array:
            # A state with another number of point masses has, at these very values, probability zero or all of it.
            same = masses == jnp.where(states == state[v], masses, 0).sum(0)
            weights = shares(jnp.where(same, logs + seen.tilt(walk, step), -jnp.inf))[0]
            return jnp.where(weights.any(0), choose(weights, uniform), state[v]).astype(state.dtype)

        def test() -> jax.Array:
            return jnp.where(jnp.log(uniform) < logs[1] - logs[0] + correction, candidates[1], candidates[0])

        return state.at[v].set(walk.by_type(step, redraw, test)), None

    return lax.scan(update, state, (walk.order, *randoms))[0]


def _propose(
    walk: Walk, step: Step, state: jax.Array, v: jax.Array, normal: jax.Array, uniform: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Draw from what the Gaussian factors say, which is exact where there are no others, or else take a small step."""
    read, x = state.__getitem__, state[v]
    own = walk.shape(step, read)
    precision = jnp.where(own.is_uniform, 4, 1) / own.width**2
    slope = (own.first + own.is_uniform * own.width / 2 - x) * precision

    def add(link: jax.Array, sums: Any) -> Any:
        child, place = walk.links[link]
        below = walk.step(child)
        shape, weight = walk.shape(below, read), walk.at(walk.row(below, read) + place)
        pull = jnp.where((below.kind == Kind.GAUSSIAN) & (weight != 0), weight / shape.second**2, 0)
        return sums[0] + pull * weight, sums[1] + pull * (state[child] - shape.first)

    precision, slope = lax.fori_loop(step.first_child + 1, step.end, add, varying((precision, slope)))
    scale, walks = lax.rsqrt(precision), uniform < 0.25
    new = x + jnp.where(walks, _SMALLEST_STEP ** (4 * uniform) * 2 * scale * normal, slope / precision + scale * normal)
    correction = jnp.where(walks, 0, (normal**2 - (slope * scale) ** 2) / 2)
    return jnp.where(jnp.isfinite(precision), new, x), correction


def _joint_move(key: jax.Array, walk: Walk, seen: Seen, state: jax.Array) -> jax.Array:
    """The move keeps the prior of the noise, so only the likelihood weights enter the test."""
    chains, (spreading, drawing, choosing, sizing) = state.shape[1], jax.random.split(key, 4)
    old, fresh = _noise_behind(walk, seen, state, walk.noise(spreading, chains)), walk.noise(drawing, chains)
    share, angle, uniform = jax.random.uniform(sizing, (3, chains), state.dtype)
    chosen = jax.random.uniform(choosing, state.shape) < len(state) ** -share
    angle = math.pi / 2 * _SMALLEST_STEP ** jnp.maximum(1.25 * angle - 0.25, 0)
    moved = jnp.where(walk.steps[:, :1] == Kind.GAUSSIAN, jnp.cos(angle) * old + jnp.sin(angle) * fresh, fresh)
    both = run(walk, seen, jnp.concatenate([old, jnp.where(chosen, moved, old)], 1))
    (before, after), (had, has) = both.log_weights.reshape(2, -1), both.masses.reshape(2, -1)
    accepted = jnp.where(has == had, jnp.log(uniform) < after - before, (has > had) & (after > -jnp.inf))
    return jnp.where(accepted, both.state[:, chains:], state)


def _noise_behind(walk: Walk, seen: Seen, state: jax.Array, fresh: jax.Array) -> jax.Array:
    """Draw noise that `run` turns into this state."""

    def one(v: jax.Array) -> Any:
        step, read = walk.step(v), state.__getitem__

        def discrete() -> jax.Array:
            weights, states = shares(walk.log_probs(step, read) + seen.tilt(walk, step))[0], walk.states(1)
            return (weights * jnp.where(states == state[v], fresh[v], states < state[v])).sum(0) / weights.sum(0)

        def continuous() -> jax.Array:
            shape = walk.shape(step, read)
            return jnp.where(shape.width > 0, (state[v] - shape.first) / shape.width, fresh[v])

        return walk.by_type(step, discrete, continuous)

    noise: jax.Array = lax.map(one, jnp.arange(len(state)))
    return noise


def _diagnostics(domain: Domain, walk: Walk, kept: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Split R-hat and the effective sample size. A continuous variable's states are its quartiles."""
    values, (made, _, chains) = kept[:, walk.first_value :], kept.shape
    edges = jnp.quantile(values[:: -(-made // 64)], jnp.array(_QUANTILES), (0, 2))
    quartiles = (values > edges[:, None, :, None]).sum(0)
    sizes = np.array([*domain.sizes, *[len(_QUANTILES) + 1] * len(domain.continuous)])
    cells = jnp.concatenate([kept[:, : len(domain.sizes)].astype(np.int32), quartiles.astype(np.int32)], 1)
    cells += (np.cumsum(sizes) - sizes).astype(np.int32)[:, None]
    half = (jnp.arange(made) >= made // 2).astype(np.int32)[:, None, None]
    visits = jnp.zeros((2, chains, sizes.sum()), np.int32).at[half, jnp.arange(chains), cells].add(1)
    lengths = np.array([made // 2, made - made // 2], kept.dtype)
    by_cell, ess = tally.chain_diagnostics(visits.astype(kept.dtype), lengths, 0)
    r_hat = jax.ops.segment_max(by_cell, np.repeat(np.arange(len(sizes)), sizes), len(sizes))
    return r_hat[np.array(domain.positions(domain.names, continuous=True))], ess
