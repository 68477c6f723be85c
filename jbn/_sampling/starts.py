"""Where Gibbs chains start: at states of positive probability, as far apart as can be found."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._runtime import cached_jit
from jbn._sampling import tally
from jbn._sampling.ancestral import draw
from jbn._sampling.chains import Chains, current_entries, run_group
from jbn._sampling.messages import propagate
from jbn._sampling.proposals import Case, Model, guided_rows, weighted_proposal, with_chains_summed
from jbn._sampling.schedule import Schedule
from jbn._sampling.spreading import Job
from jbn._sampling.wide import log_chance

_POOL = 4096
_MIN_STARTS = 8
"""With fewer independent starts, the chains could agree only because they began together."""
_SEARCHERS = 32
_ROUND_SWEEPS = 50
_ZERO_WEIGHTS = np.geomspace(0.05, 1e-4, 40)
"""For each round of the search, the weight of a zero entry against that of a positive one."""


class Start(NamedTuple):
    codes: jax.Array
    """`[variables, chains]`."""
    found: jax.Array
    """Whether the codes have positive probability."""
    least: jax.Array
    """For each state, a lower bound on its posterior that owes nothing to the chains."""
    scarce: jax.Array
    """Whether too few starts were found, or none, although the evidence may be possible."""


@partial(cached_jit, static_argnums=(3, 4))
def start_chains(key: jax.Array, model: Model, case: Case, chains: int, dtype: np.dtype[Any]) -> Start:
    """Start half of the chains near the posterior, and half spread evenly over what is possible.

    Zeros can cut the states into islands. Chains on different islands disagree, which shows the trap; the first
    half finds the heavy islands, and the second the wide ones.
    """
    assert model.graph is not None
    messages = propagate(model.graph, model.entries, case.log_likelihoods)
    guided = guided_rows(model, case, messages.log_support)
    possible = (guided > 0).astype(guided.dtype)
    drawing, choosing = jax.random.split(key)

    def pool(arguments: tuple[jax.Array, jax.Array]) -> Any:
        proposal = with_chains_summed(model, case, weighted_proposal(model, case, arguments[1]))
        return draw(arguments[0], proposal, _POOL, dtype)

    rows = jnp.stack([guided, possible / model.layout.row_sums(possible)])
    codes, log_weights = lax.map(pool, (jax.random.split(drawing), rows))
    even = jnp.where(log_weights > -jnp.inf, jnp.array([[-50.0], [0.0]]), -jnp.inf)
    heavy = jnp.stack([log_weights[0], log_weights[1] - 1e4])  # each half falls back on the other pool
    logits = jnp.stack([heavy.ravel(), even.ravel()])
    chances = jnp.cumsum(jax.nn.softmax(logits), 1)
    points = jax.random.uniform(choosing, (2, -(-chains // 2)), chances.dtype) * chances[:, -1:]
    chosen = jax.vmap(partial(jnp.searchsorted, side="right"))(chances, points)
    # Rounding could land on an impossible draw, which the best one then replaces.
    chosen = jnp.where(jnp.take_along_axis(logits, chosen, 1) > -jnp.inf, chosen, logits[0].argmax()).T.ravel()[:chains]

    cells = codes[0] + model.layout.first_states[:, None]
    sums = tally.Weights.of(cells, log_weights[0], len(model.layout.owners))
    p, variances = sums.estimate()
    least = p - 4 * tally.standard_errors(variances, sums.ess, True)
    count, valid = (log_weights > -jnp.inf).sum(), ~jnp.isnan(case.log_likelihoods).any()
    scarce = valid & (count < _MIN_STARTS) & (messages.log_evidence > -jnp.inf)
    return Start(jnp.concatenate(codes, 1)[:, chosen], valid & (count > 0), least, scarce)


@cached_jit
def search_for_starts(key: jax.Array, schedule: Schedule, model: Model, case: Case, start: Start) -> Start:
    """Replace scarce starts by simulated annealing, which meets constraints that forward sampling does not.

    Independent chains run on a model that has 1 for each positive entry, and for each zero a weight that falls from
    round to round. Each gives the first state at the end of a round that uses no zero.
    """
    (variables, chains), (scattering, running) = start.codes.shape, jax.random.split(jax.random.fold_in(key, 1))
    sizes = jnp.bincount(model.layout.owners, length=variables)[:, None]
    scattered = jax.random.randint(scattering, (variables, _SEARCHERS), 0, sizes).astype(start.codes.dtype)

    def one_round(carry: Any) -> Any:
        number, codes, kept, found = carry
        entries = jnp.where(model.entries > 0, 1, jnp.asarray(_ZERO_WEIGHTS, model.entries.dtype)[number])
        soft, steps = model._replace(entries=entries), (_ROUND_SWEEPS - 1, 1, 1)
        searchers = Chains(jax.random.fold_in(running, number), schedule, soft, allowed, codes, steps)
        codes = run_group(Job(_only_draw), 1, _SEARCHERS, searchers, jnp.int32(0))
        return number + 1, codes, jnp.where(found, kept, codes), found | _is_possible(schedule, model, codes)

    def unfinished(carry: Any) -> Any:
        return start.scarce & (carry[0] < len(_ZERO_WEIGHTS)) & (carry[3].mean() < 0.75)

    allowed = Case(jnp.where(case.log_likelihoods > -jnp.inf, 0, case.log_likelihoods))
    begin = jnp.int32(0), scattered, scattered, jnp.zeros(_SEARCHERS, bool)
    *_, kept, found = lax.while_loop(unfinished, one_round, begin)
    chosen = jnp.flatnonzero(found, size=_SEARCHERS)[jnp.arange(chains) % jnp.maximum(found.sum(), 1)]
    codes = jnp.where(found.any(), kept[:, chosen], start.codes)
    return Start(codes, start.found | found.any(), start.least, start.scarce & (found.sum() < _MIN_STARTS))


def _only_draw(_: Chains, kept: jax.Array) -> jax.Array:
    return kept[0]


def _is_possible(schedule: Schedule, model: Model, codes: jax.Array) -> jax.Array:
    """Which columns of `[variables, chains]` codes use no zero of any table."""
    states, entries = current_entries(schedule, codes)
    possible = (model.entries[entries[schedule.members[0]]] > 0).all(0)
    if (wide := model.wide) is not None:
        chance = partial(log_chance, wide, jnp.log(model.entries), states=states.__getitem__)
        possible &= (lax.map(chance, jnp.arange(len(wide.spans))) > -jnp.inf).all(0)
    return possible
