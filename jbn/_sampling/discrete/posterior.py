"""The posterior as a network of its own, from which ancestral sampling gives exact, independent draws.

Once the variables before it are eliminated, a variable depends on the later ones only through its neighbours. So
its cluster's posterior, which the engine gives, is its table in a network that runs in the reverse order.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jbn._arrays import AnyArray, Host, is_traced, namespace
from jbn._budget import Shortfall, budget_bytes
from jbn._engine.plan import Cost, Order, Scope, eliminate, moral_graph, search_order, shortfall_of, size_of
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
_BYTES_PER_CASE = 24
_CASES_TRIED = 4
_WORTH_SEARCHING, _SEARCH_GAIN = 2**20, 16


class PosteriorNetwork(NamedTuple):
    clusters: tuple[Scope, ...]
    entries: int
    """Those of the clusters."""
    layout: Layout
    unchanged: Host
    """The entries of the variables with no evidence below them, which keep their tables."""

    def tables(self, model: Expansion, of_clusters: AnyArray) -> AnyArray:
        """Complete the entries `[..., entries]` of the clusters to the buffer that the layout describes."""
        xp, batch = namespace(of_clusters, model.entries), of_clusters.shape[:-1]
        padding = np.zeros(len(self.layout.row_of) - self.entries - len(self.unchanged))
        shared = xp.concatenate([model.entries[self.unchanged], padding]).astype(model.dtype)
        return xp.concatenate([of_clusters, xp.broadcast_to(shared, (*batch, len(shared)))], -1)


def cluster_posteriors(
    network: PosteriorNetwork, model: Expansion, data: Cases, memory_budget: float
) -> tuple[AnyArray, AnyArray]:
    """For each case: the network's tables, whose rows are not normalised, and the log of the evidence's weight."""
    question = make_question(model.structure.domain, Need.PROBABILITY, None, memory_budget, targets=network.clusters)
    log_evidence, joints = answer_unnormalized(model, data, question, "elimination")
    return network.tables(model, joints), log_evidence


def plan_or_refuse(model: Expansion, data: Cases, memory_budget: float) -> PosteriorNetwork:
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
    """What to advise where exact inference does not fit. Traced factors may leave Gibbs chains with no start."""
    can_start = not (model.pinned and is_traced(model.entries))
    suits = {"importance_sampling": not model.pinned, "gibbs": can_start, "loopy_propagation": True}
    return [*(name for name in suits if suits[name]), "jbn.approximate.marginals"]


def entries_that_fit(budget: int, cases: int) -> int:
    """The most entries that the clusters of so many cases may have within so many bytes."""
    return budget // (_BYTES_PER_ENTRY + _BYTES_PER_CASE * cases)


def relevant_and_known(model: Expansion, data: Cases) -> tuple[frozenset[int], frozenset[int]]:
    """The ancestors of the evidence, and those of them that have one state left in every case."""
    structure, cases = model.structure, known_cases(data)
    maybe_observed, known = data.maybe_observed, [v for v, size in enumerate(structure.domain.sizes) if size == 1]
    known += data.always_observed
    if not is_traced(data.codes):
        seen = np.asarray(data.codes).reshape(cases, model.num_visible) >= 0
        maybe_observed = tuple(np.flatnonzero(seen.any(0)).tolist())
        known += np.flatnonzero(seen.all(0)).tolist()
        if cases == 1 and not is_traced(model.entries, *data.likelihoods.values()):
            known += implied_codes(model, {v: int(np.ravel(data.codes)[v]) for v in maybe_observed})
    relevant = frozenset(ancestral_set(structure.families, [*maybe_observed, *data.likelihoods, *model.pinned]))
    return relevant, relevant.intersection(known)


@cached
def network_within(
    structure: Structure, relevant: frozenset[int], known: frozenset[int], most: int, visible: int
) -> PosteriorNetwork | None:
    """The posterior network, if its clusters have at most so many entries."""
    scopes, sizes = _scopes(structure, relevant, known), structure.domain.sizes
    order = affordable_order(scopes, sizes, most)
    return posterior_network(structure, _clusters(scopes, order, known), visible) if order.cost <= most else None


def affordable_order(scopes: Sequence[Scope], sizes: Sequence[int], most: int) -> Order:
    """One greedy run, and a longer search only if that might bring the clusters down to `most` entries."""
    order = search_order(scopes, sizes, variant=1)
    if _WORTH_SEARCHING < order.cost < _SEARCH_GAIN * most:
        return min(order, search_order(scopes, sizes), key=lambda order: order.cost)
    return order


def reversed_families(structure: Structure, clusters: Sequence[Scope]) -> tuple[list[Scope], list[int]]:
    """The families of a posterior network, and a topological order. Variables in no cluster keep their parents.

    The clusters are in the order of elimination, and each ends with its own variable.
    """
    clustered = {cluster[-1] for cluster in clusters}
    below = [v for v in structure.domain.positions(structure.dag.order) if v not in clustered]
    families = [*clusters, *(structure.families[v] for v in below)]
    return families, [*(cluster[-1] for cluster in reversed(clusters)), *below]


def posterior_network(structure: Structure, clusters: tuple[Scope, ...], visible: int) -> PosteriorNetwork:
    sizes, (families, order) = structure.domain.sizes, reversed_families(structure, clusters)
    layout, below = lay_out(families, sizes, order, visible, padded=True), order[len(clusters) :]
    spans = [np.arange(structure.offsets[v], structure.offsets[v + 1]) for v in below]
    entries = sum(size_of(cluster, sizes) for cluster in clusters)
    return PosteriorNetwork(clusters, entries, layout, np.concatenate([np.empty(0, int), *spans]))


def _plan(model: Expansion, data: Cases, memory_budget: float) -> PosteriorNetwork | Shortfall:
    budget = budget_bytes(memory_budget)
    return _reverse(model.structure, *relevant_and_known(model, data), known_cases(data), budget, model.num_visible)


@cached
def _reverse(
    structure: Structure, relevant: frozenset[int], known: frozenset[int], cases: int, budget: int, visible: int
) -> PosteriorNetwork | Shortfall:
    scopes, sizes = _scopes(structure, relevant, known), structure.domain.sizes
    order = search_order(scopes, sizes)
    if order.shortfall:
        return order.shortfall
    clusters = _clusters(scopes, order, known)
    entries = sum(size_of(cluster, sizes) for cluster in clusters)
    cost = Cost(entries, 4 * entries, entries * (_BYTES_PER_ENTRY + _BYTES_PER_CASE * cases))
    return shortfall_of(cost, budget) or posterior_network(structure, clusters, visible)


def _scopes(structure: Structure, relevant: frozenset[int], known: frozenset[int]) -> list[Scope]:
    return [tuple(u for u in structure.families[v] if u not in known) for v in sorted(relevant)]


def _clusters(scopes: list[Scope], order: Order, known: frozenset[int]) -> tuple[Scope, ...]:
    graph = moral_graph(scopes)
    return *((*sorted(eliminate(graph, v)), v) for v in order.variables), *((v,) for v in sorted(known))
