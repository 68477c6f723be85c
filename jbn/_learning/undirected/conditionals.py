"""The terms of the pseudo-likelihood: each variable's distribution given its neighbours.

A row has the term of a variable only if it observes that variable and all its neighbours.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import Host, nan_if, safe_log
from jbn._engine.plan import size_of
from jbn._errors import EvidenceError, listing
from jbn._learning.data import Batch
from jbn._model import MarkovNetwork, Scopes, domain_of, potentials_of
from jbn._model.data import Cases, invalid_cases
from jbn._model.variables import Domain
from jbn._runtime import cached
from jbn._sampling import for_each_case, segment_log_sums

_SLOTS_PER_TILE = 2**20


class Neighbourhoods(NamedTuple):
    """An edge joins a factor to a variable of its scope."""

    offsets: Host
    """Where each factor starts among the potentials, and where the last one ends."""
    factor_of_edge: Host
    variable_of_edge: Host
    stride_of_edge: Host
    edges: list[Host]
    """Those of each variable."""
    members: list[Host]
    """Each variable with its neighbours, in order."""


@cached
def neighbourhoods(domain: Domain, scopes: Scopes) -> Neighbourhoods:
    sizes = domain.sizes
    listed = [(f, v, size_of(scope[i + 1 :], sizes)) for f, scope in enumerate(scopes) for i, v in enumerate(scope)]
    edges, members = [list[int]() for _ in sizes], [{v} for v in range(len(sizes))]
    for edge, (factor, v, _) in enumerate(listed):
        edges[v].append(edge)
        members[v].update(scopes[factor])
    factors, variables, strides = np.array(listed, np.int32).reshape(-1, 3).T
    return Neighbourhoods(
        np.cumsum([0, *(size_of(scope, sizes) for scope in scopes)]),
        factors,
        variables,
        strides,
        [np.array(x, int) for x in edges],
        [np.array(sorted(x)) for x in members],
    )


def require_labels(data: Cases) -> None:
    if data.likelihoods:
        raise EvidenceError(
            "Pseudo-likelihood conditions on labels, and the data has sets or likelihoods for "
            f"{listing([data.domain.variables[v] for v in data.likelihoods])}. Leave those cells missing."
        )


def check_conditionals(net: MarkovNetwork, batch: Batch, targets: tuple[int, ...] = ()) -> None:
    """Refuse to fit a factor that no row's terms depend on."""
    domain, scopes = domain_of(net), potentials_of(net)[0]
    observed, members = (batch.data.codes[batch.weights_or_ones() > 0] >= 0).T, neighbourhoods(domain, scopes).members
    has_term = {v: observed[members[v]].all(0).any() for v in targets or range(len(members)) if domain.sizes[v] > 1}
    for number, scope in enumerate(scopes):
        if (marks := [has_term[v] for v in scope if v in has_term]) and not any(marks):
            hidden = [domain.variables[v] for v in np.flatnonzero(~observed.any(1))]
            raise EvidenceError(
                f"Pseudo-likelihood cannot fit factor {number}, over {listing([domain.variables[v] for v in scope])}: "
                "no row observes one of those variables with all its neighbours. "
                + (f"No row observes {listing(hidden)}. " if hidden else "")
                + "The likelihood sums out what is missing: use jbn.fit_gradient with no objective."
            )


def log_pseudo_likelihoods(net: MarkovNetwork, data: Cases, targets: tuple[int, ...]) -> jax.Array:
    """For each row, the sum of its terms, or of those of the targets. It is -inf if one of them meets a zero."""
    domain, (scopes, potentials) = domain_of(net), potentials_of(net)
    offsets, factors, variables, strides, *_ = neighbourhoods(domain, scopes)
    sizes, first_states = np.array(domain.sizes), np.array(domain.offsets[:-1])
    variable_of_state = jnp.asarray(np.arange(len(sizes)).repeat(sizes))
    # A slot is an edge with a state of its variable.
    edge_of_slot = np.arange(len(variables)).repeat(sizes[variables])
    code_of_slot = np.arange(len(edge_of_slot)) - (np.cumsum(sizes[variables]) - sizes[variables])[edge_of_slot]
    state_of_slot = first_states[variables][edge_of_slot] + code_of_slot
    is_wanted = np.isin(np.arange(len(sizes)), targets) | (not targets)
    logs, is_zero = jnp.asarray(safe_log(potentials)), jnp.asarray(potentials == 0, np.int32)

    @jax.checkpoint
    def one_row(cells: jax.Array) -> jax.Array:
        codes, gaps = jnp.maximum(cells, 0).astype(np.int32), (cells < 0).astype(np.int32)
        entries = offsets[:-1] + jax.ops.segment_sum(codes[variables] * strides, factors, len(scopes))
        places = (entries[factors] - codes[variables] * strides)[edge_of_slot] + code_of_slot * strides[edge_of_slot]
        scores, zeros = (jax.ops.segment_sum(x[places], state_of_slot, len(variable_of_state)) for x in (logs, is_zero))
        factor_gaps = jax.ops.segment_sum(gaps[variables], factors, len(scopes))
        is_used = is_wanted & (gaps.at[variables].add(factor_gaps[factors]) == 0)
        own = first_states + codes
        # The observed state always stays in the sum, so that a term which is not used has a finite derivative too.
        allowed = (zeros == 0).at[own].set(True)
        totals = segment_log_sums(jnp.where(allowed, scores, -jnp.inf), variable_of_state, len(sizes))
        return jnp.where(
            (is_used & (zeros[own] > 0)).any(), -jnp.inf, jnp.where(is_used, scores[own] - totals, 0).sum()
        )

    together = max(1, _SLOTS_PER_TILE // max(len(edge_of_slot), 1))
    terms = for_each_case(one_row, data.shape, jnp.asarray(data.codes), together=together)
    return jnp.asarray(nan_if(invalid_cases(data), terms))
