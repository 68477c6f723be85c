"""Where Gibbs chains start: at states of positive probability, as far apart as can be done."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._runtime import cached_jit
from jbn._sampling.diagnostics import MIN_STARTS
from jbn._sampling.discrete.compact_cpds import child_log_prob
from jbn._sampling.discrete.proposals import TableArrays, guided_rows, weighted_proposal, with_links_summed
from jbn._sampling.discrete.schedule import Schedule
from jbn._sampling.discrete.sweeps import current_entries, table_sweeper
from jbn._sampling.kernel import Carry, Case, Draws, Start
from jbn._sampling.parallel import varying
from jbn._sampling.sums import Sums, Targets

_POOL = 4096
_SEARCHERS = 32
_ROUND_SWEEPS = 50
_ZERO_WEIGHTS = np.geomspace(0.05, 1e-4, 40)
"""For each round of the search, the weight of a zero entry against that of a positive one."""


@partial(cached_jit, static_argnums=3)
def start_chains(key: jax.Array, model: TableArrays, case: Case, chains: int) -> Start:
    """Start half of the chains near the posterior, and half spread evenly over what is possible.

    Zeros can cut the states into islands. Chains on different islands disagree, which shows the trap; the first
    half finds the heavy islands, and the second the wide ones.
    """
    messages = model.propagated(case)
    guided = guided_rows(model, case, messages.log_support)
    possible = (guided > 0).astype(guided.dtype)
    (drawing, choosing), is_wide = jax.random.split(key), model.layout.levels is not None

    def pool(arguments: tuple[jax.Array, jax.Array]) -> Draws:
        proposal = with_links_summed(model, case, weighted_proposal(model, case, arguments[1]))
        return proposal.draw(arguments[0], _POOL)

    rows = jnp.stack([guided, possible / model.layout.row_sums(possible)])
    codes, _, log_weights, _ = lax.map(pool, (jax.random.split(drawing), rows))
    even = jnp.where(log_weights > -jnp.inf, jnp.array([[-50.0], [0.0]]), -jnp.inf)
    heavy = jnp.stack([log_weights[0], log_weights[1] - 1e4])  # each half falls back on the other pool
    logits = jnp.stack([heavy.ravel(), even.ravel()])
    chances = jnp.cumsum(jax.nn.softmax(logits), 1)
    points = jax.random.uniform(choosing, (2, -(-chains // 2)), chances.dtype) * chances[:, -1:]
    chosen = jax.vmap(partial(jnp.searchsorted, side="right", method="scan_unrolled" if is_wide else "scan"))(
        chances, points
    )
    # Rounding could land on an impossible draw, which the best one then replaces.
    chosen = jnp.where(jnp.take_along_axis(logits, chosen, 1) > -jnp.inf, chosen, logits[0].argmax()).T.ravel()[:chains]

    first_states, none = model.layout.first_states, np.zeros(0, np.int32)
    every_state = Targets(np.arange(len(first_states)), first_states, none, len(model.layout.owners), is_joint=False)
    sums = Sums.of(Draws(codes[0], log_weights=log_weights[0]), every_state, is_wide=is_wide)
    averages, count = sums.averages(), (log_weights > -jnp.inf).sum()
    lower_bounds = averages.probabilities - 4 * averages.standard_errors(sums.ess, True)
    scarce = ~case.invalid & (count < MIN_STARTS) & (messages.log_evidence > -jnp.inf)
    return Start(jnp.concatenate(codes, 1)[:, chosen], ~case.invalid & (count > 0), lower_bounds, scarce)


@cached_jit
def search_for_starts(key: jax.Array, schedule: Schedule, model: TableArrays, case: Case, start: Start) -> Start:
    """Replace scarce starts by simulated annealing, which meets constraints that forward sampling does not.

    Independent chains run on a model that has 1 for each positive entry, and for each zero a weight that falls from
    round to round. Each gives the first state at the end of a round that uses no zero.
    """
    (variables, chains), (scattering, running) = start.state.shape, jax.random.split(jax.random.fold_in(key, 1))
    sizes = jnp.bincount(model.layout.owners, length=variables)[:, None]
    scattered = jax.random.randint(scattering, (variables, _SEARCHERS), 0, sizes).astype(start.state.dtype)

    def one_round(carry: Carry) -> Carry:
        number, codes, kept, done = carry
        entries = jnp.where(model.entries > 0, 1, jnp.asarray(_ZERO_WEIGHTS, model.entries.dtype)[number])
        soft, everyone = model._replace(entries=entries), jnp.arange(_SEARCHERS, dtype=np.int32)
        sweep, first = table_sweeper(jax.random.fold_in(running, number), schedule, soft, allowed, codes, everyone)
        codes = lax.fori_loop(0, _ROUND_SWEEPS, sweep, varying(first))[0][:variables].astype(codes.dtype)
        return number + 1, codes, jnp.where(done, kept, codes), done | _is_possible(schedule, model, codes)

    def unfinished(carry: Carry) -> Any:
        return start.scarce & (carry[0] < len(_ZERO_WEIGHTS)) & (carry[3].mean() < 0.75)

    allowed = case._replace(log_likelihoods=jnp.where(case.log_likelihoods > -jnp.inf, 0, case.log_likelihoods))
    begin: Carry = jnp.int32(0), scattered, scattered, jnp.zeros(_SEARCHERS, bool)
    *_, kept, done = lax.while_loop(unfinished, one_round, begin)
    chosen = jnp.flatnonzero(done, size=_SEARCHERS)[jnp.arange(chains) % jnp.maximum(done.sum(), 1)]
    codes = jnp.where(done.any(), kept[:, chosen], start.state)
    return Start(codes, start.possible | done.any(), start.lower_bounds, start.scarce & (done.sum() < MIN_STARTS))


def _is_possible(schedule: Schedule, model: TableArrays, codes: jax.Array) -> jax.Array:
    """Which columns of `[variables, chains]` codes use no zero of any table."""
    states, entries = current_entries(schedule, codes)
    possible = (model.entries[entries[schedule.members[0]]] > 0).all(0)
    if (compact := model.compact) is not None:
        log_prob = partial(child_log_prob, compact, jnp.log(model.entries), states=states.__getitem__)
        possible &= (lax.map(log_prob, jnp.arange(len(compact.spans))) > -jnp.inf).all(0)
    return possible
