"""What exact inference would do, and what it would cost."""

from collections.abc import Iterable
from dataclasses import dataclass

import jax

from jbn._engine.clusters import junction_tree
from jbn._engine.ordering import search_order
from jbn._engine.planning import MANY_RUNS, contraction_tree, cost_of
from jbn._engine.program import build_program
from jbn._exact.question import Model, bytes_text, target_positions, variables_of
from jbn._graph.relevance import ancestral_set, requisite
from jbn._model.display import table_text


@jax.tree_util.register_static
@dataclass(frozen=True, repr=False)
class Plan:
    """A junction tree, with the cost of one case. Zeros are counted like any other entry."""

    order: tuple[str, ...]
    """The variables that take part, in the order of their elimination."""
    clusters: tuple[tuple[str, ...], ...]
    edges: tuple[tuple[int, int], ...]
    """The pairs of clusters that exchange messages."""
    separators: tuple[tuple[str, ...], ...]
    """For each edge, the variables that its clusters share."""
    operations: int
    """The multiplications of the upward and downward passes."""
    peak_bytes: int
    """An estimate of the memory that the plan needs."""
    width: int
    """One less than the variables of the largest cluster. It counts the auxiliary ones, which are not listed."""

    def __repr__(self) -> str:
        links = {i: (j, ", ".join(shared)) for (i, j), shared in zip(self.edges, self.separators, strict=True)}
        rows = ((i, ", ".join(cluster), *links.get(i, ("", ""))) for i, cluster in enumerate(self.clusters))
        return (
            f"Plan: {len(self.order)} variables, width {self.width}, {self.operations:,} operations, "
            f"{bytes_text(self.peak_bytes)}\n"
            + table_text(("cluster", "variables", "sends to", "separator"), rows, len(self.clusters))
        )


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
    domain, model = variables_of(net), net._expansion
    families, sizes = model.structure.families, model.structure.domain.sizes
    seen = set(domain.positions(observed))
    asked = [v for v in target_positions(domain, targets) if v not in seen]
    relevant = ancestral_set(families, [*asked, *seen, *model.pinned])
    kept = requisite(families, model.structure.children, relevant, asked, seen)
    seen |= {v for v in model.pinned if v >= model.num_visible}
    probes = [tuple(asked)] if joint else [(v,) for v in asked]
    leaves = [(), *probes, *(tuple(u for u in families[v] if u not in seen) for v in sorted(kept))]

    given = elimination_order is not None
    first = () if elimination_order is None else domain.positions(elimination_order)
    order = search_order(leaves, sizes, first=first, runs=MANY_RUNS)
    tree = contraction_tree(leaves, sizes, order, runs=MANY_RUNS, keep_order=given)
    cost = cost_of(build_program(tree, sizes, range(1, 1 + len(probes))), sizes)
    variables, clusters, edges = junction_tree(tree, order.variables if given else None)

    def names(positions: Iterable[int]) -> tuple[str, ...]:
        return tuple(domain.variables[v] for v in positions if v < model.num_visible)

    separators = tuple(names(sorted({*clusters[i]} & {*clusters[j]})) for i, j in edges)
    costs = cost.operations, cost.peak_bytes, max(map(len, clusters), default=1) - 1
    return Plan(names(variables), tuple(map(names, clusters)), tuple(edges), separators, *costs)
