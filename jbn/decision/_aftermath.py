"""One network for the world before an action and after it."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from jbn._cpd.table import Table
from jbn._graph.trails import reachable
from jbn._model.building import Node
from jbn._model.editing import fresh_name, with_nodes
from jbn._model.network import Network
from jbn.causal._interventions import at_random


def aftermath(
    net: Network, operated: str, outcomes: Iterable[str], seen: Iterable[str]
) -> tuple[Network, dict[str, str]]:
    """Return the network with later copies of what can change on the way to the outcomes, and the copies' names.

    The copy of `operated` is set at random. Another variable keeps its state unless a parent has changed. If nothing
    at or below it is `seen`, its old state tells nothing, so it can simply be drawn anew.
    """
    dag, nodes = net.dag, dict[str, Node]()
    affected = dag.descendants(operated) & reachable(dag._parents, outcomes)
    remembered = reachable(dag._parents, seen)

    def add(node: Node) -> str:
        name = fresh_name(node.name, net, nodes)
        nodes[name] = replace(node, name=name)
        return name

    later = {operated: add(at_random(net, operated))}
    for v in filter(affected.__contains__, dag.order):
        states = net.states(v)
        drawn = add(Node(v, net[v], parents=[later.get(p, p) for p in net.parents(v)], states=states))
        if v in remembered:
            changed: list[str] = []
            for parent in filter(later.__contains__, net.parents(v)):
                differs = ~np.eye(len(net.states(parent)), dtype=bool)
                so_far = np.stack([differs, differs | True]) if changed else differs
                flag = Table(np.stack([~so_far, so_far], -1))
                changed = [add(Node(v, flag, parents=[*changed, parent, later[parent]], states=(0, 1)))]
            same = np.eye(len(states), dtype=bool)
            choice = Table(np.stack(np.broadcast_arrays(same[:, None], same[None])))
            drawn = add(Node(v, choice, parents=[*changed, v, drawn], states=states))
        later[v] = drawn
    return with_nodes(net, nodes.values()), later
