"""Where Gibbs chains start: at states of positive probability, as far apart as can be done."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._arrays import Host
from jbn._engine import find_state
from jbn._model.layout import Expansion, Structure
from jbn._runtime import cached, cached_jit
from jbn._sampling.diagnostics import MIN_STARTS
from jbn._sampling.discrete.proposals import TableArrays, guided_rows, weighted_proposal, with_links_summed
from jbn._sampling.kernel import Case, Draws, Start
from jbn._sampling.parallel import varying
from jbn._sampling.sums import Sums, Targets

_POOL = 4096
_SEARCHES = 2 * MIN_STARTS


@partial(cached_jit, static_argnums=3)
def start_chains(key: jax.Array, model: TableArrays, case: Case, chains: int) -> Start:
    """Start half of the chains near the posterior, and half spread evenly over what is possible.

    Zeros can cut the states into islands. Chains on different islands disagree, which shows the trap; the first
    half finds the heavy islands, and the second the wide ones.
    """
    messages = model.propagated(case)
    guided = guided_rows(model, case, messages.log_support)
    possible = (guided > 0).astype(guided.dtype)
    (drawing, choosing, ordering), is_wide = jax.random.split(key, 3), model.layout.levels is not None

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
    state = jnp.concatenate(codes, 1)[:, chosen]
    if case.starts is not None:  # where draws are too few to be spread, they give way to what a search has found
        searched = (case.starts[0] >= 0).sum()
        lacking = jnp.where(jnp.arange(chains) % 2, (log_weights[1] > -jnp.inf).sum(), count) < MIN_STARTS
        turns = (jnp.cumsum(lacking) - 1) % jnp.maximum(searched, 1)
        spread = case.starts[:, _farthest_first(ordering, case.starts)[turns]].astype(state.dtype)
        state = jnp.where(lacking & (searched > 0), spread, state)
        count = jnp.where((count < MIN_STARTS) & (searched > 0), jnp.minimum(searched, chains), count)
    scarce = ~case.invalid & (count < MIN_STARTS) & (messages.log_evidence > -jnp.inf)
    return Start(state, ~case.invalid & (count > 0), lower_bounds, scarce)


def _farthest_first(key: jax.Array, states: jax.Array) -> jax.Array:
    """An order of the searches in `states[rows, searches]`, with those that failed last.

    The key picks the first and breaks ties. Each next differs in the most rows from the nearest of those before it.
    """
    searches = jnp.arange(states.shape[1], dtype=np.int32)
    lots = jax.random.uniform(key, searches.shape)

    def pick(distances: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        chosen = jnp.where(distances == distances.max(), lots, -1).argmax()
        from_chosen = (states != states[:, chosen, None]).sum(0, dtype=np.int32)
        return varying(jnp.where(searches == chosen, -1, jnp.minimum(distances, from_chosen))), chosen

    return lax.scan(pick, varying(jnp.where(states[0] >= 0, np.int32(len(states)), -1)), length=len(searches))[1]


def searched_starts(model: Expansion, log_likelihoods: Host, rows: int) -> Host | None:
    """`[..., rows, searches]`: states that backtracking finds for concrete cases, and then -1 where it found none.

    That meets constraints that forward sampling does not. None if no table has a zero, but for links.
    """
    if model.support is None or model.with_zeros <= {link for cpd in model.decompositions for link in cpd}:
        return None
    allowed = (log_likelihoods > -np.inf).reshape(-1, log_likelihoods.shape[-1])
    states = np.array([_search(model.structure, model.support, case.tobytes())[:rows] for case in allowed], np.int32)
    return states.reshape(*log_likelihoods.shape[:-1], rows, _SEARCHES)


@cached
def _search(structure: Structure, support: bytes, allowed: bytes) -> Host:
    """The searches choose at random, but do not depend on the key, which may be traced: it picks among them."""
    domain, generator, positive = structure.domain, np.random.default_rng(0), np.frombuffer(support, bool)
    masks = np.split(np.frombuffer(allowed, bool), domain.offsets[1:-1])
    tables = (positive[structure.span(v)].reshape(shape) for v, shape in enumerate(structure.shapes))
    constraints = [(family, own) for family, own in zip(structure.families, tables, strict=True) if not own.all()]
    constraints += [((v,), mask) for v, mask in enumerate(masks) if not mask.all()]
    states = np.full((len(masks), _SEARCHES), -1)
    for search in range(_SEARCHES):
        if (state := find_state(constraints, domain.sizes, generator).state) is None:
            break
        states[:, search] = state
    return states
