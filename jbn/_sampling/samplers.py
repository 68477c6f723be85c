"""The public samplers that keep their draws."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arguments import MAX_COUNT, check_key, whole_number
from jbn._arrays import AnyArray, is_traced
from jbn._budget import MEMORY_BUDGET
from jbn._errors import AccuracyWarning, ArgumentError, warn
from jbn._model import Model, Network, directed_domain_of, dtype_of, is_hybrid, parts_of
from jbn._model.data import Data, Evidence, as_data
from jbn._progress import phases
from jbn._runtime import to_device
from jbn._sampling.call import MIN_DRAWS_TO_WARN, Call
from jbn._sampling.chains import NUM_CHAINS, Settings, chain_samples
from jbn._sampling.diagnostics import Diagnostics
from jbn._sampling.discrete.layout import Layout, layout_of
from jbn._sampling.discrete.proposals import prior_proposal
from jbn._sampling.independent import blanked, independent_samples, keep_all
from jbn._sampling.kernel import Case, Draws, Kernel, Sampler, known_cases
from jbn._sampling.parallel import CHUNK_WORK, placed
from jbn._sampling.platforms import by_platform, with_suited_kernel
from jbn._sampling.samples import Samples, complete_cases

_MANY_VARIABLES = 500
"""Laying out such a network may take seconds, however few the draws."""


def sample(key: jax.Array, net: Network, num_samples: int, *, memory_budget: float = MEMORY_BUDGET) -> Data:
    """Draw complete cases from the network, parents before children.

    More draws than fit in `memory_budget` bytes raise `IntractableError`. Under a trace, invalid parameters give
    the code -2 and the value infinity, for which every function gives NaN. NaN itself would mean a missing value.
    A draw that is not finite raises `SamplingError`, and under a trace is infinity too.

    >>> import jbn
    >>> data = sample(jax.random.key(0), jbn.examples.sprinkler(), 100_000)
    >>> print(data.codes.shape, f"{data['Wet'].mean():.2f}")
    (100000, 4) 0.65
    """
    check_key(key)
    domain, call = directed_domain_of(net, continuous=True), Call.of("likelihood_weighting", net, None, memory_budget)
    count = call.count_to_keep(num_samples)
    with phases("Sampling", timer=_may_be_long(call, count)):
        if is_hybrid(net):
            draws = with_suited_kernel(partial(_hybrid_draws, count), count, key, *call.kernel(call.data))
        else:
            tables = call.tables
            model = layout_of(tables.structure, tables.num_visible), tables.entries.astype(tables.dtype)
            draws = by_platform(partial(_prior_draws, count, False), partial(_prior_draws, count, True), key, *model)
    if is_traced(draws.values):
        draws = draws._replace(values=jnp.where(jnp.isnan(draws.values), jnp.inf, draws.values))
    elif draws.values is not None and not (is_finite := np.isfinite(np.asarray(draws.values))).all():
        call.check_finite(~is_finite.all(0), "sample")
    call.check_resolution(draws.values)
    return as_data(complete_cases(domain, blanked(parts_of(net).is_invalid, draws, code=-2, value=np.inf)))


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
    call, samples = _independent("rejection_sampling", key, net, evidence, num_samples, memory_budget, cap)
    if not is_traced(samples.ok) and np.any(np.asarray(samples.log_weights)[..., -1] == -np.inf):
        fewest = int(np.nanmin(np.asarray(samples.ess)))
        warn(
            f"rejection_sampling accepted only {fewest:,} of {int(num_samples):,} samples "
            f"in {cap:,} proposals. Raise max_proposals, or use {call.alternatives()}.",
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
    return _independent("likelihood_weighting", key, net, evidence, num_samples, memory_budget)[1]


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
    return _independent("importance_sampling", key, net, evidence, num_samples, memory_budget)[1]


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
    return _independent("posterior_sampling", key, net, evidence, num_samples, memory_budget)[1]


def gibbs(
    key: jax.Array,
    net: Model,
    evidence: Evidence,
    num_samples: int,
    *,
    num_chains: int = NUM_CHAINS,
    warmup: int | None = None,
    thin: int = 1,
    block_budget: int | None = None,
    memory_budget: float = MEMORY_BUDGET,
) -> Samples:
    """Run chains that redraw blocks of variables exactly, given the rest, and return their draws end to end.

    A sweep updates every variable at least once. Each chain discards `warmup` sweeps, by default half as many as it
    goes on to make and at least 200, and then keeps every `thin`-th. If the chains disagree, `r_hat` is above 1.1, `ok`
    is false, and there is an `AccuracyWarning`.

    Variable elimination first sums out as much of a discrete model as fits in `block_budget` table entries, 2^26 by
    default. If that is all of it, the draws are independent. The rest is covered by overlapping blocks that keep
    tightly tied variables together. A wide model with no such ties is updated one variable at a time, unless
    `block_budget` is given. So is any model if it is 0. With traced evidence or tables, each case needs its own
    entries, and the default is 2,048 for each variable.

    >>> import jbn
    >>> samples = gibbs(jax.random.key(0), jbn.examples.sprinkler(), {"Sprinkler": 1, "Wet": 1}, 400_000)
    >>> print(f"{samples.marginals()['Rain'][1]:.2f}", samples.ok)
    0.32 True
    """
    check_key(key)
    call = Call.of("gibbs", net, evidence, memory_budget).with_block_budget(block_budget)
    count = call.count_to_keep(num_samples)
    settings = Settings.checked(count, num_chains, warmup, thin)
    if settings.warmup + settings.thin * settings.length > MAX_COUNT:
        raise ArgumentError(f"A chain can make at most {MAX_COUNT:,} sweeps. Lower thin or warmup.")
    call, driver = (
        call._replace(num_chains=settings.num_chains),
        partial(chain_samples, call.data.domain, count, settings),
    )
    return _samples(call, driver, key, count, -(-count // settings.num_chains))


def proposal_cap(count: int, max_proposals: int | None, most: int) -> int:
    if max_proposals is None:
        return min(max(1_000 * count, 10**6), most)
    return whole_number("max_proposals", max_proposals, most=most)


def _prior_draws(count: int, is_wide: bool, key: jax.Array, layout: Layout, entries: AnyArray) -> Draws:
    return keep_all(key, prior_proposal(layout.as_wide(count) if is_wide else layout, entries), count)


def _hybrid_draws(count: int, key: jax.Array, kernel: Kernel, case: Case) -> Draws:
    return keep_all(key, kernel.proposal("likelihood_weighting", case), count)


def _independent(
    method: Sampler, key: jax.Array, net: Model, evidence: Evidence, num_samples: int, budget: float, cap: int = 0
) -> tuple[Call, Samples]:
    check_key(key)
    call = Call.of(method, net, evidence, budget)
    count = call.count_to_keep(num_samples)
    return call, _samples(call, partial(independent_samples, method, count, cap), key, count)


def _may_be_long(call: Call, count: int) -> bool:
    """Other calls show their progress only when they report some, which spares the shortest a thread."""
    variables = len(call.data.domain.names)
    return (
        call.method == "gibbs"
        or variables >= _MANY_VARIABLES
        or variables * count * known_cases(call.data) > CHUNK_WORK
    )


def _samples(
    call: Call,
    driver: Callable[[jax.Array, Kernel, Case], tuple[Draws, Diagnostics]],
    key: jax.Array,
    count: int,
    chain_length: int = 0,
) -> Samples:
    with phases("Sampling", timer=_may_be_long(call, count)):
        (draws, report), allowed = call.run(driver, key)
    report, warned = call.concluded(report._replace(values=draws.values), draws.log_weights)
    if not warned and count >= MIN_DRAWS_TO_WARN:
        call.warn_of_weights(report.ok, report.ess, count)
    report, allowed = placed((report, allowed), dtype_of(call.net))
    return Samples(
        data=as_data(complete_cases(call.data.domain, draws, call.data.frame_kind)),
        log_weights=to_device(draws.log_weights),
        ess=report.ess,
        ok=report.ok,
        log_evidence=report.log_evidence,
        log_evidence_error=report.log_evidence_error,
        _allowed=allowed,
        acceptance_rate=report.acceptance_rate,
        r_hat=report.r_hat,
        _chain_length=chain_length,
    )
