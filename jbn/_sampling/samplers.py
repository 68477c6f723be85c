"""The samplers whose draws are independent."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arguments import MAX_COUNT, check_key, whole_number
from jbn._arrays import is_traced
from jbn._budget import MEMORY_BUDGET, budget_bytes
from jbn._errors import AccuracyWarning, warn
from jbn._exact import log_total
from jbn._model import (
    Model,
    Network,
    checked_domain_of,
    directed_domain_of,
    domain_of,
    dtype_of,
    expansion_of,
    is_hybrid,
    parts_of,
)
from jbn._model.data import Cases, Data, Evidence, as_data, cases_of, encode
from jbn._runtime import to_device
from jbn._sampling.advice import MIN_DRAWS_TO_WARN, Call
from jbn._sampling.hybrid import require_draws, require_hybrid_method, weighted_samples
from jbn._sampling.independent import posterior_draws, prior_draws
from jbn._sampling.layout import layout_of
from jbn._sampling.log_range import resolved, with_offset, without_offsets
from jbn._sampling.proposals import WEIGHTED, Independent, ingredients
from jbn._sampling.request import case_by_case
from jbn._sampling.samples import Samples, complete_cases, with_rows_of


def sample(key: jax.Array, net: Network, num_samples: int, *, memory_budget: float = MEMORY_BUDGET) -> Data:
    """Draw complete cases from the network, parents before children.

    More draws than fit in `memory_budget` bytes raise `IntractableError`. Under a trace, invalid parameters give
    the code -2 and the value infinity, for which every function gives NaN. NaN itself would mean a missing value.

    >>> import jbn
    >>> data = sample(jax.random.key(0), jbn.examples.sprinkler(), 100_000)
    >>> print(data.codes.shape, f"{data['Wet'].mean():.2f}")
    (100000, 4) 0.65
    """
    check_key(key)
    domain = directed_domain_of(net, continuous=True)
    nothing = encode(domain, None)
    count = Call("likelihood_weighting", net, nothing, memory_budget).count_to_keep(num_samples)
    if is_hybrid(net):
        samples = weighted_samples(key, parts_of(net), nothing, count)
        if not parts_of(net).is_traced:
            return samples.data
        valid = samples.ess > 0
        codes, values = jnp.where(valid, samples.data.codes, -2), jnp.where(valid, samples.data.values, np.inf)
        return as_data(replace(cases_of(samples.data), codes=codes, values=values))
    model = expansion_of(net)
    entries, layout = to_device(model.entries.astype(model.dtype)), layout_of(model.structure, model.num_visible)
    codes = prior_draws(key, layout, entries, count, model.structure.domain.code_dtype)
    # Traced tables cannot be checked, and a code of -2 gives NaN wherever it is used.
    codes = jnp.where((entries >= 0).all(), codes, -2) if is_traced(entries) else codes
    return as_data(complete_cases(domain, codes))


def rejection_sampling(
    key: jax.Array,
    net: Network,
    evidence: Evidence,
    num_samples: int,
    *,
    max_proposals: int | None = None,
    memory_budget: float = MEMORY_BUDGET,
) -> Samples:
    """Draw from the network, and keep the draws that agree with the evidence, until there are `num_samples`.

    It gives up after `max_proposals`: by default 1,000 for each sample, at least a million and at most two billion.
    Slots that are still empty then have code -1 and log weight -inf, and `ok` is false.

    >>> import jbn
    >>> samples = rejection_sampling(jax.random.key(0), jbn.examples.sprinkler(), {"Sprinkler": 1}, 100_000)
    >>> print(f"{samples.acceptance_rate:.2f}")
    0.30
    """
    cap = proposal_cap(whole_number("num_samples", num_samples, most=2**62), max_proposals, MAX_COUNT)
    samples = _draw("rejection_sampling", key, net, evidence, num_samples, memory_budget, cap)
    if not is_traced(samples.ok) and not np.all(samples.log_weights[..., -1] == 0):
        others = Call("rejection_sampling", net, encode(domain_of(net), evidence), memory_budget).alternatives()
        warn(
            f"rejection_sampling accepted only {int(np.min(samples.ess)):,} of {int(num_samples):,} samples in {cap:,} "
            f"proposals. Raise max_proposals, or use {others}.",
            AccuracyWarning,
        )
    return samples


def likelihood_weighting(
    key: jax.Array, net: Network, evidence: Evidence, num_samples: int, *, memory_budget: float = MEMORY_BUDGET
) -> Samples:
    """Fix the observed variables, draw the others, and weigh each draw by the likelihood of the evidence.

    A variable with soft evidence is drawn from its table times that likelihood. If the weights are too uneven to
    support the standard errors, `ok` is false, and with 1,000 draws or more there is an `AccuracyWarning`.

    >>> import jbn
    >>> samples = likelihood_weighting(jax.random.key(0), jbn.examples.sprinkler(), {"Cloudy": 1, "Rain": 1}, 3)
    >>> print(np.exp(samples.log_weights).round(3))
    [0.4 0.4 0.4]
    """
    return _draw("likelihood_weighting", key, net, evidence, num_samples, memory_budget)


def importance_sampling(
    key: jax.Array, net: Network, evidence: Evidence, num_samples: int, *, memory_budget: float = MEMORY_BUDGET
) -> Samples:
    """Draw from tables that loopy propagation has tilted towards the evidence, and weigh each draw to correct for it.

    This is the sampler for unlikely evidence on networks that are too wide for exact inference.

    >>> import jbn
    >>> calls = {"JohnCalls": 1, "MaryCalls": 1}
    >>> samples = importance_sampling(jax.random.key(0), jbn.examples.burglary(), calls, 1_000_000)
    >>> print(f"{samples.query('Burglary').values[1]:.2f}")
    0.28
    """
    return _draw("importance_sampling", key, net, evidence, num_samples, memory_budget)


def posterior_sampling(
    key: jax.Array, net: Model, evidence: Evidence, num_samples: int, *, memory_budget: float = MEMORY_BUDGET
) -> Samples:
    """Draw exact, independent samples from the posterior, however unlikely the evidence is.

    It needs exact inference on the ancestors of the evidence, and raises the same errors as `marginals`.

    >>> import jbn
    >>> calls = {"JohnCalls": 1, "MaryCalls": 1}
    >>> samples = posterior_sampling(jax.random.key(0), jbn.examples.burglary(), calls, 1_000_000)
    >>> print(f"{samples.data['Burglary'].mean():.2f}")
    0.28
    """
    return _draw("posterior_sampling", key, net, evidence, num_samples, memory_budget)


def proposal_cap(count: int, max_proposals: int | None, most: int) -> int:
    if max_proposals is None:
        return min(max(1_000 * count, 10**6), most)
    return whole_number("max_proposals", max_proposals, most=most)


def _draw(
    method: Independent, key: jax.Array, net: Model, evidence: Evidence, num_samples: int, budget: float, cap: int = 0
) -> Samples:
    check_key(key)
    data, offset = without_offsets(encode(checked_domain_of(net), evidence))
    call = Call(method, net, data, budget)
    if is_hybrid(net):
        require_hybrid_method(method, "likelihood_weighting or gibbs")
    else:
        call.require_direction()
    count = call.count_to_keep(num_samples)
    if is_hybrid(net):
        samples = weighted_samples(key, parts_of(net), data, count)
        require_draws(method, data, samples.ess)
    else:
        samples = with_rows_of(
            data, case_by_case(partial(_discrete_samples, method, net, count, budget, cap), key, data)
        )
        if not is_traced(samples.ess) and not data.shape and not samples.ess > 0:
            raise call.no_sample()
    ok = samples.ok
    if method in WEIGHTED:
        ok, warned = resolved(ok, method, data, samples.log_evidence, dtype_of(net))
        if count >= MIN_DRAWS_TO_WARN and not warned:
            call.warn_of_weights(samples.ok, samples.ess, count)
    return replace(samples, ok=ok, log_evidence=with_offset(samples.log_evidence, offset))


def _discrete_samples(
    method: Independent, net: Model, count: int, budget: float, cap: int, key: jax.Array, data: Cases
) -> Samples:
    tables, domain = expansion_of(net), domain_of(net)
    model, cases = ingredients(method, tables, data, budget)
    codes, *fields, rate = posterior_draws(key, method, model, cases, count, tables.structure.domain.code_dtype, cap)
    log_weights, ess, ok, log_evidence, error = fields
    if is_traced(cases.log_likelihoods):  # they are NaN where the tables or the evidence are invalid
        codes = jnp.where(jnp.isnan(cases.log_likelihoods).any(-1)[..., None, None], -1, codes)
    drawn, allowed = complete_cases(domain, codes), to_device(cases.log_likelihoods > -np.inf)
    if tables.log_scale is not None:
        log_evidence = log_evidence - log_total(tables, domain, budget_bytes(budget))
    return Samples(as_data(drawn), log_weights, ess, ok, log_evidence, error, allowed, rate)
