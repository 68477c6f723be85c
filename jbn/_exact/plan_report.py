"""`jbn.plan`: the plan that an exact call would run, with names and costs."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from jbn._budget import MEMORY_BUDGET, budget_bytes, bytes_text
from jbn._display import table_text
from jbn._engine.plan import Scope, eliminate, junction_tree, moral_graph, size_of
from jbn._errors import ArgumentError, listing
from jbn._exact.continuous import discrete_question, prune_continuous
from jbn._exact.dispatch import choose_route
from jbn._exact.question import Need, Question, order_of
from jbn._exact.routes.batch import Batch
from jbn._exact.routes.route import Outline
from jbn._gaussian import Group, observe_determined, peak_bytes
from jbn._model import Model, checked_domain_of, expansion_of, is_hybrid, parts_of, target_positions
from jbn._model.data import Cases, Columns, Evidence, assemble, encode
from jbn._model.layout import Expansion
from jbn._model.variables import Domain


class ContinuousGroup(NamedTuple):
    """Continuous variables that are conditioned together, once for each configuration of their discrete parents."""

    variables: tuple[str, ...]
    parents: tuple[str, ...]
    components: int


@jax.tree_util.register_static
@dataclass(frozen=True, repr=False)
class Plan:
    """A junction tree, with the cost of one case. Zeros are counted like any other entry."""

    order: tuple[str, ...]
    """The variables that take part, in the order of their elimination."""
    clusters: tuple[tuple[str, ...], ...]
    """The variables of each node of the tree."""
    edges: tuple[tuple[int, int], ...]
    """The pairs of clusters that exchange messages."""
    separators: tuple[tuple[str, ...], ...]
    """For each edge, the variables that its clusters share."""
    operations: int
    """The multiplications of the upward and downward passes, in all slices together."""
    peak_bytes: int
    """An estimate of the memory that the plan needs. Slicing brings it within the budget."""
    width: int
    """One less than the variables of the largest cluster. It counts the auxiliary ones, which are not listed."""
    groups: tuple[ContinuousGroup, ...] = ()
    """Each group of continuous variables, with its discrete parents and its number of components."""
    sliced: tuple[str, ...] = ()
    """The variables that are fixed at each of their configurations in turn, to fit the budget."""
    num_slices: int = 1
    """The number of those configurations. It counts the states of auxiliary variables too."""
    fits: bool = True
    """Whether the plan is within the budget, whole or in slices. If not, running it raises `IntractableError`."""

    def __repr__(self) -> str:
        links = {i: (j, ", ".join(shared)) for (i, j), shared in zip(self.edges, self.separators, strict=True)}
        rows = ((i, ", ".join(cluster), *links.get(i, ("", ""))) for i, cluster in enumerate(self.clusters))
        return (
            f"Plan: {len(self.order)} variables, width {self.width}, {self.operations:,} operations, "
            f"{bytes_text(self.peak_bytes)}"
            + (f", in {self.num_slices:,} slices over {listing(self.sliced)}" if self.num_slices > 1 else "")
            + ("\n" if self.fits else ", which is over the budget\n")
            + table_text(("cluster", "variables", "sends to", "separator"), rows, len(self.clusters))
            + self._groups_text()
        )

    def _groups_text(self) -> str:
        rows = (
            (", ".join(group.variables), ", ".join(group.parents), f"{group.components:,}") for group in self.groups
        )
        header = "continuous group", "discrete parents", "components"
        return "\n" + table_text(header, rows, len(self.groups)) if self.groups else ""


def plan(
    net: Model,
    targets: str | Iterable[str] | None = None,
    observed: str | Iterable[str] = (),
    *,
    joint: bool = False,
    elimination_order: Iterable[str] | None = None,
    evidence: Evidence = None,
    check_evidence: bool | None = None,
    memory_budget: float = MEMORY_BUDGET,
) -> Plan:
    """Return the plan that `marginals` would run, or with `joint` the one that `query` would.

    Given `evidence`, it is the plan of that very call, or of the costliest case if a batch is answered case by case.
    A few cases on a light network run all of it, whatever the targets, since that is faster than pruning.
    Given only the names of the `observed` variables, it is the plan for a batch in which every case
    observes them. Given neither, it is that of a batch that observes nothing; `evidence={}` is one such case.
    Without `evidence` there is nothing to check, so `check_evidence` is then False by default.
    No large table is allocated, and a plan is returned however large it is.

    >>> import jbn
    >>> print(*plan(jbn.examples.sprinkler()).clusters)
    ('Cloudy', 'Sprinkler', 'Rain') ('Sprinkler', 'Rain', 'Wet')
    >>> plan(jbn.examples.burglary(), "JohnCalls", observed="Alarm").order
    ('JohnCalls',)
    >>> sorted(plan(jbn.examples.burglary(), ["JohnCalls", "MaryCalls"], joint=True, evidence={"Alarm": 1}).order)
    ['JohnCalls', 'MaryCalls']
    """
    domain, budget, by_name = checked_domain_of(net), budget_bytes(memory_budget), evidence is None
    seen, chosen = domain.positions(observed, continuous=True), target_positions(domain, targets, continuous=True)
    if seen and not by_name:
        raise ArgumentError("Give either the names of the `observed` variables or the `evidence`, not both.")
    data = _observing(domain, seen) if by_name else encode(domain, evidence).flat()
    positions, columns = domain.split(chosen)
    need = Need.POSSIBILITY if joint else Need.PROBABILITY
    if by_name if check_evidence is None else not check_evidence:
        need = Need.NOTHING
    scopes = (positions,) if joint and positions else tuple((v,) for v in positions)
    question = Question(scopes, (), need, order_of(domain, elimination_order), budget, continuous_targets=columns)
    groups: list[Group] = []
    if is_hybrid(net):
        parts, joined = parts_of(net), tuple(v for v in chosen if joint and v >= len(domain.variables))
        data = observe_determined(parts, data)
        continuous = prune_continuous(parts, data, chosen, budget, joined, narrowest=by_name or len(data) == 1)
        model, groups = parts.expansion, continuous.groups
        data, question = discrete_question(data, continuous, question)
    else:
        model = expansion_of(net)
    if not domain.variables:
        outline = Outline([], [], None)
    elif seen or peak_bytes(groups) > budget or (by_name and not Batch(model, data, question).plan.whole_shortfall):
        outline = Batch(model, data, question).outline()
    else:
        outline = choose_route(model, data.centered()[0], question, "elimination").outline()
    return _report(domain, model, outline, groups, budget)


def _observing(domain: Domain, seen: Scope) -> Cases:
    """Two cases that observe these variables, and no others."""
    positions, columns = domain.split(seen)
    cells = Columns(dict.fromkeys(positions, np.zeros(2, np.int8)), values=dict.fromkeys(columns, np.zeros(2)))
    return assemble(domain, cells).flat().rows(np.zeros(2, int))


def _report(domain: Domain, model: Expansion, outline: Outline, groups: list[Group], budget: int) -> Plan:
    def names(positions: Iterable[int]) -> tuple[str, ...]:
        return tuple(domain.variables[v] for v in positions if v < model.num_visible)

    (clusters, edges), contraction = junction_tree(outline.scopes, outline.order), outline.plan
    planned = set(contraction.elimination_order if contraction else outline.order if outline.unplanned else ())
    graph, sizes = moral_graph(outline.scopes), model.structure.domain.sizes
    folded = [size_of([*eliminate(graph, v), v], sizes) for v in outline.order if v not in planned]
    cost = outline.cost
    return Plan(
        order=names(outline.order),
        clusters=tuple(map(names, clusters)),
        edges=tuple(edges),
        separators=tuple(names(sorted({*clusters[i]} & {*clusters[j]})) for i, j in edges),
        operations=cost.operations + sum(folded) + sum(2 * x.components * len(x.members) ** 3 for x in groups),
        peak_bytes=max(cost.peak_bytes, 8 * max(folded, default=0)) + peak_bytes(groups),
        width=max(map(len, clusters), default=1) - 1,
        groups=tuple(
            ContinuousGroup(tuple(domain.by_position[v] for v in group.members), names(group.scope), group.components)
            for group in groups
        ),
        sliced=names(contraction.sliced) if contraction else (),
        num_slices=contraction.num_slices if contraction else 1,
        fits=peak_bytes(groups) <= budget and outline.fits,
    )
