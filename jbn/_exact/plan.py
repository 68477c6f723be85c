"""What exact inference would do, and what it would cost."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import jax

from jbn._engine.clusters import junction_tree
from jbn._engine.ordering import Scope, search_order
from jbn._engine.planning import MANY_RUNS, contraction_tree, cost_of
from jbn._engine.program import build_program
from jbn._exact.groups import Group, Selection, groups_of, peak_bytes
from jbn._exact.question import Model, bytes_text, target_positions, variables_of
from jbn._graph.relevance import ancestral_set, requisite
from jbn._model.display import table_text
from jbn._model.hybrid import HybridNetwork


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
    """The multiplications of the upward and downward passes."""
    peak_bytes: int
    """An estimate of the memory that the plan needs when compiled. One concrete case takes less."""
    width: int
    """One less than the variables of the largest cluster. It counts the auxiliary ones, which are not listed."""
    groups: tuple[ContinuousGroup, ...] = ()
    """Each group of continuous variables, with its discrete parents and its number of components."""

    def __repr__(self) -> str:
        links = {i: (j, ", ".join(shared)) for (i, j), shared in zip(self.edges, self.separators, strict=True)}
        rows = ((i, ", ".join(cluster), *links.get(i, ("", ""))) for i, cluster in enumerate(self.clusters))
        return (
            f"Plan: {len(self.order)} variables, width {self.width}, {self.operations:,} operations, "
            f"{bytes_text(self.peak_bytes)}\n"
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
) -> Plan:
    """Plan the marginals of `targets`, or with `joint` their joint posterior, given the `observed` variables.

    Variables that are observed, that are no ancestor of a target or an observation, or that are d-separated from
    the targets take no part. Nothing is allocated, so a plan is returned however large it is.

    A call makes a plan of its own, which can be larger: it also checks the d-separated evidence, and in a batch it
    keeps the variables that only some cases observe.

    >>> import jbn
    >>> print(*plan(jbn.examples.sprinkler()).clusters)
    ('Cloudy', 'Sprinkler', 'Rain') ('Sprinkler', 'Rain', 'Wet')
    >>> plan(jbn.examples.burglary(), "JohnCalls", observed="Alarm").order
    ('JohnCalls',)
    """
    domain = variables_of(net)
    everything = set(domain.positions(observed, continuous=True))
    wanted = target_positions(domain, targets, continuous=True)
    groups, linking = _continuous(net, wanted, everything, joint) if isinstance(net, HybridNetwork) else ([], [])
    model = net._tables if isinstance(net, HybridNetwork) else net._expansion
    families, sizes = model.structure.families, model.structure.domain.sizes
    seen = set(domain.split(everything)[0])
    asked = [v for v in domain.split(wanted)[0] if v not in seen]
    linking = [tuple(v for v in scope if v not in seen) for scope in linking]
    seeds = [*asked, *itertools.chain(*linking)]
    relevant = ancestral_set(families, [*seeds, *seen, *model.pinned])
    kept = requisite(families, model.structure.children, relevant, seeds, seen)
    seen |= {v for v in model.pinned if v >= model.num_visible}
    probes = [tuple(asked)] if joint else [(v,) for v in asked]
    leaves = [(), *probes, *linking, *(tuple(u for u in families[v] if u not in seen) for v in sorted(kept))]

    given = elimination_order is not None
    first = () if elimination_order is None else domain.split(domain.positions(elimination_order, continuous=True))[0]
    order = search_order(leaves, sizes, first=first, runs=MANY_RUNS)
    tree = contraction_tree(leaves, sizes, order, runs=MANY_RUNS, keep_order=given)
    cost = cost_of(build_program(tree, sizes, range(1, 1 + len(probes))), sizes)
    variables, clusters, edges = junction_tree(tree, order.variables if given else None)

    def names(positions: Iterable[int]) -> tuple[str, ...]:
        return tuple(domain.variables[v] for v in positions if v < model.num_visible)

    separators = tuple(names(sorted({*clusters[i]} & {*clusters[j]})) for i, j in edges)
    operations = cost.operations + sum(2 * group.components * len(group.members) ** 3 for group in groups)
    costs = operations, cost.peak_bytes + peak_bytes(groups), max(map(len, clusters), default=1) - 1
    named = tuple(
        ContinuousGroup(tuple(domain.by_position[v] for v in group.members), names(group.scope), group.components)
        for group in groups
    )
    return Plan(names(variables), tuple(map(names, clusters)), tuple(edges), separators, *costs, named)


def _continuous(net: HybridNetwork, targets: Scope, seen: set[int], joint: bool) -> tuple[list[Group], list[Scope]]:
    """The groups, and the scopes of the likelihoods that they and the thresholds leave."""
    layout, first = net._layout, len(net._domain.variables)
    relevant = frozenset(ancestral_set(layout.families, [*targets, *seen]))
    joined = tuple(v for v in targets if v >= first and joint)
    groups = groups_of(layout, Selection(relevant, frozenset(seen), joined))
    thresholds = [(*layout.of[v].given, v) for v in layout.thresholds if v in relevant]
    return groups, list(dict.fromkeys([*(group.scope for group in groups), *thresholds]))
