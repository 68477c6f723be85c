"""The proposal of each method that draws independent samples."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbn._runtime import barrier, cached_jit
from jbn._sampling.discrete.ancestral import TableProposal, thresholds_of
from jbn._sampling.discrete.compact_cpds import Links
from jbn._sampling.discrete.layout import Layout
from jbn._sampling.kernel import Case, Sampler
from jbn._sampling.loopy.messages import ENTRY_WORK, FactorGraph, Propagation, propagate, segment_peaks

_PRIOR_SHARE = 0.05
"""The share of each row that ignores loopy propagation. It bounds the harm that a wrong message can do to a weight."""
_FLATTENING = 0.6
"""The power to which the defensive component raises its rows."""


class TableArrays(NamedTuple):
    """What the proposals of all cases are made from."""

    layout: Layout
    entries: jax.Array
    graph: FactorGraph | None = None
    compact: Links | None = None

    def work(self, method: Sampler, count: int) -> int:
        """That of a proposal, and of so many independent samples from it."""
        layout = self.layout
        return len(layout.steps) * count + len(layout.row_of) * (ENTRY_WORK if method == "importance_sampling" else 8)

    def propagated(self, case: Case) -> Propagation:
        assert self.graph is not None
        steps = None if self.layout.levels is None else self.layout.levels.propagation_steps
        return propagate(self.graph, self.entries, case.log_likelihoods, fixed_steps=steps)


@cached_jit
def prior_proposal(layout: Layout, entries: jax.Array) -> TableProposal:
    return TableProposal(layout, thresholds_of(layout, entries), None, entries[0] * 0)


@cached_jit
def posterior_thresholds(layout: Layout, tables: jax.Array) -> jax.Array:
    """For tables whose rows are not normalised."""
    layout = replace(layout, row_of=barrier(layout.row_of))  # under `jit`, XLA would take seconds to fold it
    sums = layout.row_sums(tables)
    return thresholds_of(layout, jnp.where(sums > 0, tables / sums, 0))


@partial(cached_jit, static_argnums=0)
def proposal_for(method: Sampler, model: TableArrays, case: Case) -> TableProposal:
    layout, zero = model.layout, jnp.zeros((), model.entries.dtype)
    if case.posterior is not None:
        tables, log_evidence = case.posterior
        return TableProposal(layout, posterior_thresholds(layout, tables), None, log_evidence)
    if method == "rejection_sampling":
        # A draw's weight is then its chance of being accepted.
        peaks = segment_peaks(case.log_likelihoods, layout.variable_of, len(layout.steps))
        log_ratios = (case.log_likelihoods - peaks[layout.variable_of])[layout.state_of]
        return TableProposal(layout, thresholds_of(layout, model.entries), log_ratios, peaks.sum())
    if method == "likelihood_weighting":
        probabilities, log_sums = _tilted(model, case.log_likelihoods)
        # A variable without evidence adds exactly nothing.
        untouched = layout.row_maxima(abs(case.log_likelihoods[layout.state_of])) == 0
        proposal = TableProposal(layout, thresholds_of(layout, probabilities), jnp.where(untouched, 0, log_sums), zero)
        proposal = with_links_summed(model, case, proposal)
        return proposal._replace(log_bound=_log_bound(model, case, proposal))
    guided = guided_rows(model, case, model.propagated(case).log_support)
    return with_links_summed(model, case, _defensive_mixture(model, case, guided))


def _log_bound(model: TableArrays, case: Case, proposal: TableProposal) -> jax.Array:
    """The sum over the tables of the largest term that an entry adds, among the entries that the evidence allows."""
    graph = model.graph
    assert graph is not None
    excluded = (case.log_likelihoods == -jnp.inf)[graph.state_of_slot][graph.slot_of_pair]
    excluded = (model.entries == 0).at[graph.entry_of_pair].max(excluded)
    terms = jnp.where(excluded, -jnp.inf, proposal.log_ratios)  # type: ignore[arg-type]
    return jax.ops.segment_max(terms, graph.table_of_entry, len(model.layout.steps), indices_are_sorted=True).sum()


def with_links_summed(model: TableArrays, case: Case, proposal: TableProposal) -> TableProposal:
    """Weigh the observed child of a compact CPD by its probability given its parents, as that of a table is."""
    if (compact := model.compact) is None:
        return proposal
    layout, allowed = model.layout, (case.log_likelihoods > -np.inf).astype(np.int32)
    observed = jax.ops.segment_sum(allowed, layout.variable_of, len(layout.steps))[compact.spans[:, 2]] == 1
    replaced = jnp.append(observed, False)[compact.cpd_of][layout.variable_of][layout.state_of]
    return proposal._replace(
        log_ratios=jnp.where(replaced, case.log_likelihoods[layout.state_of], proposal.log_ratios),  # type: ignore[arg-type]
        log_odds=None if proposal.log_odds is None else jnp.where(replaced, 0, proposal.log_odds),
        summed=(compact, jnp.log(model.entries), observed),
    )


def _defensive_mixture(model: TableArrays, case: Case, guided: jax.Array) -> TableProposal:
    """Mix the guided proposal with one of flatter rows, halfway back to those of likelihood weighting.

    Wrong messages can make a mode unlikely at several variables at once. No draw then finds it, so no weight shows
    the loss.
    """
    proposal, layout = weighted_proposal(model, case, guided), model.layout
    flat = jnp.where(guided > 0, guided + _tilted(model, case.log_likelihoods)[0], 0) ** _FLATTENING
    defensive = flat / layout.row_sums(flat)
    log_odds = jnp.where(guided > 0, jnp.log(defensive) - jnp.log(guided), 0)
    thresholds = jnp.append(proposal.thresholds, thresholds_of(layout, defensive))
    return proposal._replace(thresholds=thresholds, log_odds=log_odds)


def guided_rows(model: TableArrays, case: Case, support: jax.Array) -> jax.Array:
    """Each table times the likelihood of the evidence below it, as loopy propagation sees that (EPIS-BN)."""
    # Where propagation proves the evidence impossible, draws still show it, with weight zero.
    hopeless = jax.ops.segment_max(support, model.layout.variable_of, len(model.layout.steps)) == -jnp.inf
    support = jnp.where(hopeless[model.layout.variable_of], case.log_likelihoods, support)
    cautious = jnp.where(support == -jnp.inf, support, case.log_likelihoods)
    return (1 - _PRIOR_SHARE) * _tilted(model, support)[0] + _PRIOR_SHARE * _tilted(model, cautious)[0]


def weighted_proposal(model: TableArrays, case: Case, probabilities: jax.Array) -> TableProposal:
    """Draw from any rows that cover the posterior, and correct for them."""
    log_targets = jnp.log(model.entries) + case.log_likelihoods[model.layout.state_of]
    log_ratios = jnp.where(log_targets == -jnp.inf, log_targets, log_targets - jnp.log(probabilities))
    thresholds = thresholds_of(model.layout, probabilities)
    return TableProposal(model.layout, thresholds, log_ratios, jnp.zeros((), log_ratios.dtype))


def _tilted(model: TableArrays, log_weights: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Multiply the tables by a weight for each state, and return the normalised rows with the logs of their sums.

    A row that comes to zero is a dead end. It is spread evenly over the states that have a weight.
    """
    layout, weights = model.layout, log_weights[model.layout.state_of]
    logs = jnp.log(model.entries) + weights
    log_sums = layout.row_log_sums(logs)
    allowed = (weights == layout.row_maxima(weights)).astype(logs.dtype)
    return jnp.where(log_sums == -jnp.inf, allowed / layout.row_sums(allowed), jnp.exp(logs - log_sums)), log_sums
