"""Gibbs sampling."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arguments import MAX_COUNT, check_key, whole_number
from jbn._arrays import AnyArray, is_traced, namespace, nan_if
from jbn._budget import MEMORY_BUDGET
from jbn._errors import ArgumentError
from jbn._model import Model as Distribution
from jbn._model import checked_domain_of, dtype_of, expansion_of, is_hybrid, parts_of
from jbn._model.data import Evidence, as_data, encode
from jbn._runtime import cached_jit, to_device
from jbn._sampling import tally
from jbn._sampling.advice import MIN_DRAWS_TO_WARN, Call
from jbn._sampling.chains import Chains, in_groups, sweep_draws, visits_of
from jbn._sampling.hybrid import check_resolution, require_draws
from jbn._sampling.hybrid_chains import chain_samples
from jbn._sampling.log_range import least_drawn, resolved, without_offsets
from jbn._sampling.proposals import Case, ingredients
from jbn._sampling.reliability import chains_suffice
from jbn._sampling.samples import Samples, complete_cases, with_rows_of
from jbn._sampling.schedule import schedule_of
from jbn._sampling.spreading import Job, over_cases
from jbn._sampling.starts import Start, search_for_starts, start_chains
from jbn._sampling.walk import walk_of
from jbn._sampling.weighting import seen_of

NUM_CHAINS = 64
MIN_LENGTH = 4
"""Split R-hat needs two draws in each half of a chain."""


def gibbs(
    key: jax.Array,
    net: Distribution,
    evidence: Evidence,
    num_samples: int,
    *,
    num_chains: int = NUM_CHAINS,
    warmup: int | None = None,
    thin: int = 1,
    memory_budget: float = MEMORY_BUDGET,
) -> Samples:
    """Run chains that redraw each variable given its Markov blanket, and return their draws end to end.

    A sweep updates every variable once. Each chain discards `warmup` sweeps, by default half as many as it goes on
    to make and at least 200, and then keeps every `thin`-th. Zeros in the tables can trap a chain. If the chains
    disagree, `r_hat` is above 1.1, `ok` is false, and there is an `AccuracyWarning`.

    >>> import jbn
    >>> samples = gibbs(jax.random.key(0), jbn.examples.sprinkler(), {"Sprinkler": 1, "Wet": 1}, 400_000)
    >>> print(f"{samples.marginals()['Rain'][1]:.2f}", samples.ok)
    0.32 True
    """
    check_key(key)
    data = without_offsets(encode(domain := checked_domain_of(net), evidence))[0]
    call = Call("gibbs", net, data, memory_budget)
    count = call.count_to_keep(num_samples)
    run = chain_settings(count, num_chains, warmup, thin)
    if run.warmup + run.thin * run.length > MAX_COUNT:
        raise ArgumentError(f"A chain can make at most {MAX_COUNT:,} sweeps. Lower thin or warmup.")
    if is_hybrid(net):
        lengths = count, run.chains, max(run.length, MIN_LENGTH), run.length, run.warmup, run.thin
        samples = with_rows_of(
            data, chain_samples(key, walk_of(parts_of(net)), seen_of(parts_of(net), data), domain, *lengths)
        )
        check_resolution(parts_of(net), data, samples.data.values)
        if not is_traced(samples.ok):
            require_draws("gibbs", data, np.exp(samples.log_weights[..., 0]))
        return _checked(call, samples)
    tables = expansion_of(net)
    model, cases = ingredients("gibbs", tables, data, memory_budget)
    job = partial(Job, _one_case, count, run.chains, run.length, tables.structure.domain.code_dtype)
    shared = schedule_of(tables), model, np.int32(run.warmup), np.int32(run.thin)
    draws = run.chains * sweep_draws(len(domain.variables), run.warmup + run.thin * run.length)
    found = over_cases(job(False), key, shared, cases, data.shape, draws)
    # The search is slow to compile and seldom needed, so a batch goes without it at first.
    if data.shape and not is_traced(found[-1]) and np.any(found[-1]):
        found = over_cases(job(True), key, shared, cases, data.shape, draws)
    codes, log_weights, ess, ok, nan, r_hat, scarce = found
    drawn, allowed = complete_cases(domain, codes, data.frame_kind), to_device(cases.log_likelihoods > -np.inf)
    ess = nan_if(namespace(cases.log_likelihoods).isnan(cases.log_likelihoods).any(-1), ess)
    samples = Samples(as_data(drawn), log_weights, ess, ok, nan, nan, allowed, None, r_hat, run.length)
    if not is_traced(ok) and not data.shape and log_weights[0] < 0:
        raise call.no_sample()
    return _checked(call, samples, scarce & (log_weights[..., 0] == 0))


def _checked(call: Call, samples: Samples, few_starts: AnyArray = False) -> Samples:
    """The samples with their final `ok`, after at most one warning."""
    count, least = samples.log_weights.shape[-1], least_drawn(call.data, samples.data.codes)
    ok, warned = resolved(samples.ok, "gibbs", call.data, least, dtype_of(call.net))
    if not (is_traced(ok) or warned or call.warn_of_chains(samples.r_hat, few_starts)) and count >= MIN_DRAWS_TO_WARN:
        call.warn_of_weights(ok, samples.ess, count)
    return replace(samples, ok=ok)


class Run(NamedTuple):
    chains: int
    length: int
    warmup: int
    thin: int


def chain_settings(count: int, num_chains: int, warmup: int | None, thin: int) -> Run:
    chains, thin = whole_number("num_chains", num_chains, 2, 2**16), whole_number("thin", thin)
    length = -(-count // chains)
    discarded = max(200, max(length, MIN_LENGTH) * thin // 2) if warmup is None else whole_number("warmup", warmup, 0)
    return Run(chains, length, discarded, thin)


def _one_case(
    count: int, chains: int, length: int, dtype: Any, search: bool, key: jax.Array, shared: Any, case: Case
) -> Any:
    schedule, model, warmup, thin = shared
    (starting, running), made = jax.random.split(key), max(length, MIN_LENGTH)
    start = start_chains(starting, model, case, chains, dtype)
    if search or (not is_traced(start.scarce) and start.scarce):
        start = search_for_starts(starting, schedule, model, case, start)
    ready = Chains(running, schedule, model, case, start.codes, (warmup, thin, np.int32(made)))
    return _diagnosed(count, made, model.layout.owners, start, *in_groups(Job(_by_chain, length), ready, made))


def _by_chain(length: int, chains: Chains, kept: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each chain's first `length` draws, and the visits of its two halves."""
    spans = np.array([[0, len(kept) // 2], [len(kept) // 2, len(kept)]], np.int32)
    return kept[:length].transpose(2, 0, 1), jax.lax.map(partial(visits_of, chains.model, kept), spans).swapaxes(0, 1)


@partial(cached_jit, static_argnums=(0, 1))
def _diagnosed(count: int, made: int, owners: jax.Array, start: Start, kept: jax.Array, halves: jax.Array) -> Any:
    real, (chains, length, variables) = start.least.dtype, kept.shape
    lengths = np.array([made // 2, made - made // 2], real)
    by_state, ess = tally.chain_diagnostics(halves.swapaxes(0, 1).astype(real), lengths, start.least)
    r_hat = jnp.where(start.found, jax.ops.segment_max(by_state, owners, variables), jnp.nan)
    codes = jnp.where(start.found, kept.reshape(chains * length, variables)[:count], -1)
    log_weights = jnp.full(count, jnp.where(start.found, 0, -jnp.inf), real)
    ess = jnp.where(start.found, ess * (count / (chains * made)), 0)
    ok = chains_suffice(r_hat, ess) & ~start.scarce
    return codes, log_weights, ess, ok, jnp.array(jnp.nan, real), r_hat, start.scarce
