"""A network with some nodes changed or added."""

from collections.abc import Container, Iterable

from jbn._cpd.base import CPD, Bound
from jbn._model.building import Node, assemble, structure_of
from jbn._model.network import Network


def with_nodes(net: Network, nodes: Iterable[Node]) -> Network:
    """A node takes the place of the variable of its name, or else goes last."""
    given = {node.name: node for node in nodes}
    kept = {v: Node(v, CPD(), parents=net.parents(v), states=net.states(v)) for v in net.variables}
    graph = structure_of(list((kept | given).values()))
    return Network(*assemble(graph, {graph.domain.position(v): node.cpd for v, node in given.items()}, net._parts))


def tabulated(net: Network, *, keep_compact: bool = False) -> Network:
    """The same distribution with dense tables. One that is too large is refused."""
    others = [*net._own_kinds, *(() if keep_compact else net._structure.forms)]
    return net.replace({net.variables[v]: Bound(None, net._dense(v)) for v in others}) if others else net


def fresh_name(wanted: str, *taken: Container[str]) -> str:
    """`wanted`, with as many primes as make it new to all of `taken`."""
    while any(wanted in names for names in taken):
        wanted += "'"
    return wanted
