"""The junction tree of an elimination order."""

from collections.abc import Iterable, Sequence

from jbn._engine.plan.greedy import eliminate
from jbn._engine.plan.ordering import Scope, moral_graph


def junction_tree(scopes: Iterable[Scope], order: Sequence[int]) -> tuple[list[Scope], list[tuple[int, int]]]:
    """The maximal clusters that eliminating in `order` makes of some factors, and the edges between them.

    An edge has the cluster nearer the root second. Unconnected parts of a network have no edge between them.
    """
    rank = {v: i for i, v in enumerate(order)}
    graph = moral_graph(scopes)
    clusters: list[Scope] = []
    edges: list[tuple[int, int]] = []
    # For each variable, the clusters that send it a message, with the size of that message's scope.
    senders: dict[int, list[tuple[int, int]]] = {v: [] for v in order}
    for v in order:
        separator = eliminate(graph, v)
        # A message as wide as this variable's cluster comes from a cluster that holds it whole.
        home = next((i for i, width in senders[v] if width == len(separator) + 1), len(clusters))
        if home == len(clusters):
            clusters.append(tuple(sorted((v, *separator))))
        edges += [(i, home) for i, _ in senders[v] if i != home]
        if separator:
            senders[min(separator, key=rank.__getitem__)].append((home, len(separator)))
    return clusters, edges
