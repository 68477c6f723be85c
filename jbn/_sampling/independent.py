"""Keeping independent draws, with their weights and what those say of the evidence."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbn._runtime import cached_jit
from jbn._sampling.ancestral import Proposal, draw, thresholds_of, tile_size
from jbn._sampling.layout import Layout
from jbn._sampling.proposals import Case, Independent, Model, proposal_for
from jbn._sampling.rejection import keep_accepted
from jbn._sampling.reliability import MIN_EXACT_DRAWS, weights_suffice
from jbn._sampling.spreading import Job, over_cases, over_tiles
from jbn._sampling.tally import Weights


class Draws(NamedTuple):
    """One case's part of `Samples`."""

    codes: jax.Array
    log_weights: jax.Array
    ess: jax.Array
    ok: jax.Array
    log_evidence: jax.Array
    log_evidence_error: jax.Array
    acceptance_rate: jax.Array | None = None


def prior_draws(key: jax.Array, layout: Layout, entries: jax.Array, count: int, dtype: np.dtype[Any]) -> jax.Array:
    return _keep_all(key, _prior(layout, entries), count, dtype)[0]


def posterior_draws(
    key: jax.Array, method: Independent, model: Model, cases: Case, count: int, dtype: np.dtype[Any], cap: int
) -> Draws:
    job, shape = Job(_one_case, method, count, dtype), cases.log_likelihoods.shape[:-1]
    draws: Draws = over_cases(job, key, (model, np.int32(cap)), cases, shape, count * len(model.layout.steps))
    return draws


@cached_jit
def _prior(layout: Layout, entries: jax.Array) -> Proposal:
    return Proposal(layout, thresholds_of(layout, entries), None, entries[0] * 0)


def _one_case(method: Independent, count: int, dtype: np.dtype[Any], key: jax.Array, shared: Any, case: Case) -> Any:
    model, cap = shared
    proposal = proposal_for(method, model, case)
    if method == "rejection_sampling":
        codes, filled, tried = keep_accepted(key, proposal, count, dtype, cap)
        return Draws(codes, *_weigh_accepted(count, filled, tried, proposal.log_scale))
    codes, log_weights = _keep_all(key, proposal, count, dtype)
    if log_weights is None:
        return _weigh_exact(codes, proposal.log_scale)
    return Draws(codes, log_weights, *weigh(log_weights, proposal.log_scale, proposal.log_bound))


def _keep_all(key: jax.Array, proposal: Proposal, count: int, dtype: np.dtype[Any]) -> tuple[jax.Array, Any]:
    variables = len(proposal.layout.steps)
    size = min(tile_size(variables), count)
    kept: tuple[jax.Array, Any] = over_tiles(Job(_one_tile, size, dtype), (key, proposal), count, size, variables)
    return kept


def _one_tile(size: int, dtype: np.dtype[Any], shared: tuple[jax.Array, Proposal], index: jax.Array) -> Any:
    codes, log_weights = draw(jax.random.fold_in(shared[0], index), shared[1], size, dtype)
    return codes.T, log_weights


@cached_jit
def weigh(log_weights: jax.Array, log_scale: jax.Array, log_bound: jax.Array | None = None) -> tuple[jax.Array, ...]:
    """The effective sample size, whether it suffices, and the log-probability of the evidence with its error."""
    sums = Weights.of(jnp.zeros((0, len(log_weights)), np.int32), log_weights, 1)
    log_mean, error = sums.log_mean(float(len(log_weights)))
    return sums.ess, weights_suffice(sums, len(log_weights), log_bound), log_mean + log_scale, error


@cached_jit
def _weigh_exact(codes: jax.Array, log_scale: jax.Array) -> Draws:
    possible = jnp.isfinite(log_scale)
    log_weights = jnp.full(len(codes), jnp.where(possible, 0, log_scale))
    ess = jnp.where(possible, len(codes), 0).astype(log_scale.dtype)
    codes = jnp.where(possible, codes, -1)
    return Draws(codes, log_weights, ess, ess >= MIN_EXACT_DRAWS, log_scale, jnp.zeros_like(log_scale))


@partial(cached_jit, static_argnums=0)
def _weigh_accepted(count: int, filled: jax.Array, tried: jax.Array, log_scale: jax.Array) -> tuple[jax.Array, ...]:
    ess = filled.astype(log_scale.dtype)
    log_weights, rate = jnp.where(jnp.arange(count) < filled, 0, -jnp.inf).astype(ess.dtype), ess / tried
    ok = (filled == count) & (count >= MIN_EXACT_DRAWS)
    return log_weights, ess, ok, jnp.log(rate) + log_scale, jnp.sqrt((1 - rate) / ess), rate
