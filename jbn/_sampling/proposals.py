"""The proposal of each method that draws independent samples."""

from functools import partial
from typing import Any, Literal, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray, is_traced
from jbn._derivatives import refusing_derivative
from jbn._model.data import Cases
from jbn._model.layout import Expansion
from jbn._runtime import cached_jit, to_device
from jbn._sampling.ancestral import Proposal, thresholds_of
from jbn._sampling.layout import Layout, layout_of, segment_peaks
from jbn._sampling.messages import FactorGraph, factor_graph, propagate
from jbn._sampling.posterior import posterior_tables
from jbn._sampling.request import log_likelihoods
from jbn._sampling.wide import Wide, wide_of

Independent: TypeAlias = Literal[
    "rejection_sampling", "likelihood_weighting", "importance_sampling", "posterior_sampling"
]

WEIGHTED = "likelihood_weighting", "importance_sampling"

_CAUTION = 0.05
"""The share of each row that ignores loopy propagation. It bounds the harm that a wrong message can do to a weight."""
_FLATTENING = 0.6
"""The power that scouts raise their rows to."""


class Model(NamedTuple):
    """What the proposals of all cases are made from."""

    layout: Layout
    entries: jax.Array
    graph: FactorGraph | None = None
    wide: Wide | None = None


class Case(NamedTuple):
    """What one case's proposal is made from. The last two are for the exact posterior."""

    log_likelihoods: AnyArray
    tables: AnyArray = None
    log_evidence: AnyArray = None


def ingredients(method: str, tables: Expansion, data: Cases, memory_budget: float) -> tuple[Model, Case]:
    """Gather what a method needs. The leaves of the `Case` have the batch axes of `data`."""
    entries, logs = to_device(tables.entries.astype(tables.dtype)), log_likelihoods(tables, data)
    if is_traced(entries, logs):
        entries, logs = without_derivative((entries, jnp.where((entries >= 0).all(), logs, np.nan)))
    if method == "posterior_sampling":
        layout, posterior, log_evidence = posterior_tables(tables, data, memory_budget)
        return Model(layout, entries), Case(logs, posterior, log_evidence)
    structure = tables.structure
    graph = None if method == "rejection_sampling" else factor_graph(structure)
    return Model(
        layout_of(structure, tables.num_visible), entries, graph, wide_of(structure, tables.decompositions)
    ), Case(logs)


def without_derivative(arrays: Any) -> Any:
    return refusing_derivative(
        "Samples have no derivative, since draws are discrete. Differentiate log_prob, marginals or query, "
        "or give the sampler jax.lax.stop_gradient(net).",
        arrays,
    )


@partial(cached_jit, static_argnums=0)
def proposal_for(method: Independent, model: Model, case: Case) -> Proposal:
    layout, zero = model.layout, jnp.zeros((), model.entries.dtype)
    if method == "posterior_sampling":
        sums = layout.row_sums(case.tables)
        return Proposal(
            layout, thresholds_of(layout, jnp.where(sums > 0, case.tables / sums, 0)), None, case.log_evidence
        )
    if method == "rejection_sampling":
        # A draw's weight is then its chance of being accepted.
        peaks = segment_peaks(case.log_likelihoods, layout.variable_of, len(layout.steps))
        log_ratios = (case.log_likelihoods - peaks[layout.variable_of])[layout.state_of]
        return Proposal(layout, thresholds_of(layout, model.entries), log_ratios, peaks.sum())
    if method == "likelihood_weighting":
        probabilities, log_sums = _tilted(model, case.log_likelihoods)
        # A variable without evidence adds exactly nothing.
        untouched = layout.row_maxima(abs(case.log_likelihoods[layout.state_of])) == 0
        proposal = Proposal(layout, thresholds_of(layout, probabilities), jnp.where(untouched, 0, log_sums), zero)
        proposal = with_chains_summed(model, case, proposal)
        return proposal._replace(log_bound=_log_bound(model, case, proposal))
    assert model.graph is not None
    guided = guided_rows(model, case, propagate(model.graph, model.entries, case.log_likelihoods).log_support)
    return with_chains_summed(model, case, _with_scouts(model, case, guided))


def _log_bound(model: Model, case: Case, proposal: Proposal) -> jax.Array:
    """The sum over the tables of the largest term that an entry adds, among the entries that the evidence allows."""
    graph = model.graph
    assert graph is not None
    excluded = (case.log_likelihoods == -jnp.inf)[graph.state_of_slot][graph.slot_of_pair]
    excluded = (model.entries == 0).at[graph.entry_of_pair].max(excluded)
    terms = jnp.where(excluded, -jnp.inf, proposal.log_ratios)  # type: ignore[arg-type]
    return jax.ops.segment_max(terms, graph.table_of_entry, len(model.layout.steps), indices_are_sorted=True).sum()


def with_chains_summed(model: Model, case: Case, proposal: Proposal) -> Proposal:
    """Weigh the observed child of a compact CPD by its probability given its parents, as that of a table is."""
    if (wide := model.wide) is None:
        return proposal
    layout, allowed = model.layout, (case.log_likelihoods > -np.inf).astype(np.int32)
    observed = jax.ops.segment_sum(allowed, layout.variable_of, len(layout.steps))[wide.spans[:, 2]] == 1
    replaced = jnp.append(observed, False)[wide.decomposition_of][layout.variable_of][layout.state_of]
    return proposal._replace(
        log_ratios=jnp.where(replaced, case.log_likelihoods[layout.state_of], proposal.log_ratios),  # type: ignore[arg-type]
        log_odds=None if proposal.log_odds is None else jnp.where(replaced, 0, proposal.log_odds),
        summed=(wide, jnp.log(model.entries), observed),
    )


def _with_scouts(model: Model, case: Case, guided: jax.Array) -> Proposal:
    """Let some samples draw from flatter rows, halfway back to those of likelihood weighting.

    Wrong messages starve a mode at several variables at once. No draw then finds it, so no weight shows the loss.
    """
    proposal, layout = weighted_proposal(model, case, guided), model.layout
    flat = jnp.where(guided > 0, guided + _tilted(model, case.log_likelihoods)[0], 0) ** _FLATTENING
    scouting = flat / layout.row_sums(flat)
    log_odds = jnp.where(guided > 0, jnp.log(scouting) - jnp.log(guided), 0)
    return proposal._replace(
        thresholds=jnp.append(proposal.thresholds, thresholds_of(layout, scouting)), log_odds=log_odds
    )


def guided_rows(model: Model, case: Case, support: jax.Array) -> jax.Array:
    """Each table times the likelihood of the evidence below it, as loopy propagation sees that (EPIS-BN)."""
    # Where propagation proves the evidence impossible, draws still show it, with weight zero.
    hopeless = jax.ops.segment_max(support, model.layout.variable_of, len(model.layout.steps)) == -jnp.inf
    support = jnp.where(hopeless[model.layout.variable_of], case.log_likelihoods, support)
    cautious = jnp.where(support == -jnp.inf, support, case.log_likelihoods)
    return (1 - _CAUTION) * _tilted(model, support)[0] + _CAUTION * _tilted(model, cautious)[0]


def weighted_proposal(model: Model, case: Case, probabilities: jax.Array) -> Proposal:
    """Draw from any rows that cover the posterior, and correct for them."""
    log_targets = jnp.log(model.entries) + case.log_likelihoods[model.layout.state_of]
    log_ratios = jnp.where(log_targets == -jnp.inf, log_targets, log_targets - jnp.log(probabilities))
    return Proposal(
        model.layout, thresholds_of(model.layout, probabilities), log_ratios, jnp.zeros((), log_ratios.dtype)
    )


def _tilted(model: Model, log_weights: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Multiply the tables by a weight for each state, and return the normalised rows with the logs of their sums.

    A row that comes to zero is a dead end. It is spread evenly over the states that have a weight.
    """
    layout, weights = model.layout, log_weights[model.layout.state_of]
    logs = jnp.log(model.entries) + weights
    log_sums = layout.row_log_sums(logs)
    allowed = (weights == layout.row_maxima(weights)).astype(logs.dtype)
    return jnp.where(log_sums == -jnp.inf, allowed / layout.row_sums(allowed), jnp.exp(logs - log_sums)), log_sums
