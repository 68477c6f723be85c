"""The compiled loops that keep independent draws: all of them with their weights, or those that are accepted."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._sampling.ancestral import Proposal, draw, thresholds_of, tile_size
from jbn._sampling.bits import RANGE, random_bits
from jbn._sampling.layout import Layout
from jbn._sampling.proposals import Case, Independent, Model, proposal_for
from jbn._sampling.request import case_keys, for_each_case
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


@partial(jax.jit, static_argnames=("count", "dtype"))
def prior_draws(key: jax.Array, layout: Layout, entries: jax.Array, count: int, dtype: np.dtype[Any]) -> jax.Array:
    return _keep_all(key, Proposal(layout, thresholds_of(layout, entries), None, entries[0] * 0), count, dtype)[0]


@partial(jax.jit, static_argnames=("method", "count", "dtype"))
def posterior_draws(
    key: jax.Array, method: Independent, model: Model, cases: Case, count: int, dtype: np.dtype[Any], cap: int
) -> Draws:
    def one_case(key: jax.Array, case: Case) -> Draws:
        proposal = proposal_for(method, model, case)
        if method == "rejection_sampling":
            return _keep_accepted(key, proposal, count, dtype, cap)
        return weigh(*_keep_all(key, proposal, count, dtype), proposal.log_scale)

    shape = cases.log_likelihoods.shape[:-1]
    draws: Draws = for_each_case(one_case, shape, case_keys(key, shape), cases)
    return draws


def _keep_all(key: jax.Array, proposal: Proposal, count: int, dtype: np.dtype[Any]) -> tuple[jax.Array, Any]:
    size = min(tile_size(len(proposal.layout.steps)), count)

    def add_tile(index: jax.Array, kept: tuple[jax.Array, Any]) -> Any:
        codes, log_weights = draw(jax.random.fold_in(key, index), proposal, size, dtype)
        # The last tile overwrites the end of the one before.
        start = jnp.minimum(index * size, count - size)
        return jax.tree.map(
            lambda old, new: lax.dynamic_update_slice_in_dim(old, new, start, 0), kept, (codes.T, log_weights)
        )

    no_weights = None if proposal.log_ratios is None else jnp.zeros(count, proposal.log_ratios.dtype)
    blank = jnp.zeros((count, len(proposal.layout.first_states)), dtype), no_weights
    kept: tuple[jax.Array, Any] = lax.fori_loop(0, -(-count // size), add_tile, blank)
    return kept


def weigh(codes: jax.Array, log_weights: jax.Array | None, log_scale: jax.Array) -> Draws:
    if log_weights is None:  # exact draws
        ok = jnp.isfinite(log_scale)
        log_weights = jnp.full(len(codes), jnp.where(ok, 0, log_scale))
        ess = jnp.where(ok, len(codes), 0).astype(log_scale.dtype)
        return Draws(jnp.where(ok, codes, -1), log_weights, ess, ok, log_scale, jnp.zeros_like(log_scale))
    sums = Weights.of(jnp.zeros((0, len(codes)), np.int32), log_weights, 1)
    log_mean, error = sums.log_mean(float(len(codes)))
    return Draws(codes, log_weights, sums.ess, sums.ess > 0, log_mean + log_scale, error)


def accept(
    key: jax.Array, log_chances: jax.Array, wanted: jax.Array, allowed: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Accept at most `wanted` proposals of a tile's first `allowed`. Return which, and how many were looked at."""
    places = jnp.arange(len(log_chances), dtype=np.int32)
    numbers = random_bits(jax.random.bits(key, (2,), np.uint32), jnp.int32(0), len(places))
    accepted = (numbers < (jnp.exp(log_chances) * float(RANGE)).astype(np.uint32)) & (places < allowed)

    def cut() -> tuple[jax.Array, jax.Array]:
        needed = jnp.cumsum(accepted, dtype=np.int32) - accepted < wanted
        return accepted & needed, (needed & (places < allowed)).sum(dtype=np.int32)

    found: tuple[jax.Array, jax.Array] = lax.cond(
        accepted.sum() >= wanted, cut, lambda: (accepted, jnp.minimum(allowed, len(places)).astype(np.int32))
    )
    return found


def _keep_accepted(key: jax.Array, proposal: Proposal, count: int, dtype: np.dtype[Any], cap: int) -> Draws:
    size = tile_size(len(proposal.layout.steps))
    piece = min(size // 16, count)

    def add_tile(carry: Any) -> Any:
        kept, filled, tried = carry
        drawing, accepting = jax.random.split(jax.random.fold_in(key, tried // size))
        codes, log_chances = draw(drawing, proposal, size, dtype)
        assert log_chances is not None
        accepted, looked_at = accept(accepting, log_chances, count - filled, cap - tried)
        ranks, new = jnp.cumsum(accepted, dtype=np.int32), accepted.sum(dtype=np.int32)

        # Most proposals are usually rejected, so only the others are moved, a piece at a time.
        def add_piece(index: jax.Array, kept: jax.Array) -> jax.Array:
            chosen = index * piece + jnp.arange(piece, dtype=np.int32)
            rows = codes.at[:, jnp.searchsorted(ranks, chosen + 1)].get(mode="fill", fill_value=-1).T
            return lax.dynamic_update_slice_in_dim(kept, rows, filled + index * piece, 0)

        return lax.fori_loop(0, -(-new // piece), add_piece, kept), filled + new, tried + looked_at

    assert proposal.log_ratios is not None
    valid = ~jnp.isnan(proposal.log_ratios).any()
    start = jnp.full((count + piece, len(proposal.layout.first_states)), -1, dtype), jnp.int32(0), jnp.int32(0)
    kept, filled, tried = lax.while_loop(lambda c: (c[1] < count) & (c[2] < cap) & valid, add_tile, start)
    ess = filled.astype(proposal.log_scale.dtype)
    log_weights = jnp.where(jnp.arange(count) < filled, 0, -jnp.inf).astype(ess.dtype)
    rate = ess / tried
    return Draws(
        kept[:count],
        log_weights,
        ess,
        filled == count,
        jnp.log(rate) + proposal.log_scale,
        jnp.sqrt((1 - rate) / ess),
        rate,
    )
