"""The posterior as a network of its own, from which ancestral sampling gives exact, independent draws.

Once the variables before it are eliminated, a variable depends on the later ones only through its neighbours. So
its cluster's posterior, which the engine gives, is its table in a network that runs in the reverse order.
"""

from typing import NamedTuple

import numpy as np

from jbn._arrays import AnyArray, Host, is_traced, namespace
from jbn._budget import Shortfall, budget_bytes
from jbn._engine.plan import Cost, Scope, eliminate, moral_graph, search_order, shortfall_of, size_of
from jbn._errors import IntractableError
from jbn._exact import Need, answer_unnormalized, implied_codes, make_question
from jbn._graph import ancestral_set
from jbn._model.data import Cases
from jbn._model.layout import Expansion, Structure
from jbn._runtime import cached
from jbn._sampling.discrete.layout import Layout, lay_out
from jbn._sampling.kernel import known_cases

_BYTES_PER_ENTRY = 100
"""For the layout and the thresholds, with their padding and temporaries."""
_CASES_TRIED = 4


class _PosteriorNetwork(NamedTuple):
    clusters: tuple[Scope, ...]
    layout: Layout
    unchanged: Host
    """The entries of the variables with no evidence below them, which keep their tables."""


def posterior_tables(model: Expansion, data: Cases, memory_budget: float) -> tuple[Layout, AnyArray, AnyArray]:
    """Return the posterior network's layout and, for each case, its tables and the log of the evidence's weight.

    The rows of the tables are not normalised.
    """
    plan = plan_or_refuse(model, data, memory_budget)
    question = make_question(model.structure.domain, Need.PROBABILITY, None, memory_budget, targets=plan.clusters)
    log_evidence, joints = answer_unnormalized(model, data, question, "elimination")
    xp = namespace(joints, model.entries)
    padding = np.zeros(len(plan.layout.row_of) - joints.shape[-1] - len(plan.unchanged))
    shared = xp.concatenate([model.entries[plan.unchanged], padding]).astype(model.dtype)
    return plan.layout, xp.concatenate([joints, xp.broadcast_to(shared, (*data.shape, len(shared)))], -1), log_evidence


def plan_or_refuse(model: Expansion, data: Cases, memory_budget: float) -> _PosteriorNetwork:
    if isinstance(planned := _plan(model, data, memory_budget), Shortfall):
        refusal, others = planned.refusal(budget_bytes(memory_budget)), " or ".join(approximate_methods(model))
        raise IntractableError(f"{refusal} For an approximate answer, use {others}.")
    return planned


def exact_draws_fit(model: Expansion, data: Cases, memory_budget: float) -> bool:
    """Whether `posterior_sampling` would take this evidence. Of a batch that is too wide, a few cases stand for all."""

    def fits(cases: Cases) -> bool:
        return not isinstance(_plan(model, cases, memory_budget), Shortfall)

    rows = range(min(known_cases(data), _CASES_TRIED))
    return fits(data) or (len(rows) > 1 and all(fits(data.flat().rows(np.s_[i : i + 1])) for i in rows))


def approximate_methods(model: Expansion) -> list[str]:
    """What to advise where exact inference does not fit. Zeros may trap Gibbs chains."""
    positive = not is_traced(model.entries) and bool((model.entries > 0).all())
    suits = {"importance_sampling": not model.pinned, "gibbs": positive, "loopy_propagation": True}
    return [name for name in suits if suits[name]]


def _plan(model: Expansion, data: Cases, memory_budget: float) -> _PosteriorNetwork | Shortfall:
    structure, cases = model.structure, known_cases(data)
    maybe_observed, known = data.maybe_observed, [v for v, size in enumerate(structure.domain.sizes) if size == 1]
    if not is_traced(data.codes):
        seen = np.asarray(data.codes).reshape(cases, model.num_visible) >= 0
        maybe_observed = tuple(np.flatnonzero(seen.any(0)).tolist())
        known += np.flatnonzero(seen.all(0)).tolist()
        if cases == 1 and not is_traced(model.entries, *data.likelihoods.values()):
            known += implied_codes(model, {v: int(np.ravel(data.codes)[v]) for v in maybe_observed})
    relevant = frozenset(ancestral_set(structure.families, [*maybe_observed, *data.likelihoods, *model.pinned]))
    budget = budget_bytes(memory_budget)
    return _reverse(structure, relevant, relevant.intersection(known), cases, budget, model.num_visible)


@cached
def _reverse(
    structure: Structure, relevant: frozenset[int], known: frozenset[int], cases: int, budget: int, visible: int
) -> _PosteriorNetwork | Shortfall:
    sizes = structure.domain.sizes
    scopes = [tuple(u for u in structure.families[v] if u not in known) for v in sorted(relevant)]
    order = search_order(scopes, sizes)
    if order.shortfall:
        return order.shortfall
    graph = moral_graph(scopes)
    clusters = [(*sorted(eliminate(graph, v)), v) for v in order.variables] + [(v,) for v in sorted(known)]
    entries = sum(size_of(cluster, sizes) for cluster in clusters)
    if shortfall := shortfall_of(Cost(entries, 4 * entries, entries * (_BYTES_PER_ENTRY + 24 * cases)), budget):
        return shortfall

    below = [v for v in structure.domain.positions(structure.dag.order) if v not in relevant]
    families = [*clusters, *(structure.families[v] for v in below)]
    layout = lay_out(families, sizes, [*(cluster[-1] for cluster in reversed(clusters)), *below], visible, padded=True)
    spans = [np.arange(structure.offsets[v], structure.offsets[v + 1]) for v in below]
    return _PosteriorNetwork(tuple(clusters), layout, np.concatenate([np.empty(0, int), *spans]))
