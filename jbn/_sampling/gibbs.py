"""Gibbs sampling."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray, is_traced, to_device
from jbn._errors import AccuracyWarning, ArgumentError, listing, warn
from jbn._exact.question import MEMORY_BUDGET, variables_of
from jbn._exact.question import Model as Distribution
from jbn._model.arguments import MAX_COUNT, check_key, whole_number
from jbn._model.conversion import encode
from jbn._model.data import Evidence
from jbn._model.domain import Domain
from jbn._model.hybrid import HybridNetwork
from jbn._sampling import tally
from jbn._sampling.chains import run_chains, start_chains
from jbn._sampling.hybrid import require_draws
from jbn._sampling.hybrid_chains import chain_samples
from jbn._sampling.proposals import Case, Model, ingredients
from jbn._sampling.request import case_keys, count_that_fits, for_each_case, no_sample
from jbn._sampling.samples import Samples, complete_cases
from jbn._sampling.schedule import Schedule, schedule_of
from jbn._sampling.walk import seen_of, walk_of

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
    data = encode(domain := variables_of(net), evidence)
    count = count_that_fits(net, data.shape, num_samples, memory_budget)
    run = chain_settings(count, num_chains, warmup, thin)
    if run.warmup + run.thin * run.length > MAX_COUNT:
        raise ArgumentError(f"A chain can make at most {MAX_COUNT:,} sweeps. Lower thin or warmup.")
    if isinstance(net, HybridNetwork):
        lengths = count, run.chains, max(run.length, MIN_LENGTH), run.length, run.warmup, run.thin
        samples: Samples = chain_samples(key, walk_of(net), seen_of(net, data), domain, data._frame_kind, *lengths)
        if not is_traced(samples.ok):
            require_draws("gibbs", data, np.exp(samples.log_weights[..., 0]))
            warn_of_disagreement(domain, samples.r_hat)
        return samples
    tables = net._expansion
    model, cases = ingredients("gibbs", tables, data, memory_budget)
    sizes = count, run.chains, run.length, tables.structure.domain.code_dtype
    found = _draws(key, schedule_of(tables), model, cases, *sizes, run.warmup, run.thin)
    codes, log_weights, ess, ok, nan, r_hat = found
    if not is_traced(ok):
        if not data.shape and log_weights[0] < 0:
            raise no_sample("gibbs", data)
        warn_of_disagreement(domain, r_hat)
    drawn, allowed = complete_cases(domain, codes, data._frame_kind), to_device(cases.log_likelihoods > -np.inf)
    return Samples(drawn, log_weights, ess, ok, nan, nan, allowed, None, r_hat, run.length)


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


def warn_of_disagreement(domain: Domain, r_hat: AnyArray) -> None:
    worst = np.nan_to_num(np.asarray(r_hat), nan=0, posinf=np.inf).reshape(-1, len(domain.names)).max(0, initial=0)
    if names := [domain.names[v] for v in np.argsort(-worst, kind="stable") if worst[v] > tally.MAX_R_HAT]:
        cause = "Zeros in the tables may have trapped them" if np.isinf(worst).any() else "They may need more sweeps"
        others = "likelihood_weighting" if domain.continuous else "importance_sampling or posterior_sampling"
        warn(
            f"The Gibbs chains have not mixed on {listing(names, 5)}: R-hat reaches {worst.max():.3g}, so do not trust "
            f"the estimates. {cause}. Raise num_samples or thin, or use {others}.",
            AccuracyWarning,
        )


def visits_of(model: Model, kept: jax.Array, counted: jax.Array) -> jax.Array:
    """`int[chains, states]`, over the `[length, variables, chains]` draws within the span `counted`."""
    first_states, chains = model.layout.first_states[:, None], jnp.arange(kept.shape[2])
    blank = jnp.zeros((len(chains), len(model.layout.owners)), np.int32)

    def add(index: jax.Array, visits: jax.Array) -> jax.Array:
        return visits.at[chains, kept[index] + first_states].add(1, mode="promise_in_bounds")

    visits: jax.Array = jax.lax.fori_loop(counted[0], counted[1], add, blank)
    return visits


@partial(jax.jit, static_argnums=(4, 5, 6, 7))
def _draws(
    key: jax.Array,
    schedule: Schedule,
    model: Model,
    cases: Case,
    count: int,
    chains: int,
    length: int,
    dtype: Any,
    *steps: int,
) -> Any:
    real, made = model.entries.dtype, max(length, MIN_LENGTH)

    def one_case(key: jax.Array, case: Case) -> Any:
        starting, running = jax.random.split(key)
        start = start_chains(starting, model, case, chains, dtype)
        kept = run_chains(running, schedule, model, case, start.codes, made, *steps, made)
        spans = np.array([[0, made // 2], [made // 2, made]], np.int32)
        halves = jax.lax.map(partial(visits_of, model, kept), spans).astype(real)
        by_state, ess = tally.chain_diagnostics(halves, np.diff(spans)[:, 0].astype(real), start.least)
        r_hat = jnp.where(start.found, jax.ops.segment_max(by_state, model.layout.owners, len(kept[0])), jnp.nan)
        codes = jnp.where(start.found, kept[:length].transpose(2, 0, 1).reshape(chains * length, -1)[:count], -1)
        log_weights = jnp.full(count, jnp.where(start.found, 0, -jnp.inf), real)
        ess = jnp.where(start.found, ess * (count / (chains * made)), 0)
        return codes, log_weights, ess, (r_hat <= tally.MAX_R_HAT).all(), jnp.array(jnp.nan, real), r_hat

    shape = cases.log_likelihoods.shape[:-1]
    return for_each_case(one_case, shape, case_keys(key, shape), cases)
