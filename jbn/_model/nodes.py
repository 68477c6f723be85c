"""A network from nodes, or from another with some nodes changed or added."""

from collections.abc import Container, Iterable

from jbn._cpd import CPD, Bound
from jbn._errors import wrong_kind
from jbn._model.bayesian import Network, as_network, is_hybrid, parts_of, tables_of
from jbn._model.building import Node, assemble, structure_of
from jbn._model.hybrid_building import hybrid_parts, is_continuous


def network(nodes: Iterable[Node]) -> Network:
    """Validate nodes, given in any order, and build their network.

    Rows that sum to within 0.01 of 1 are renormalised. Of traced tables only the shape is checked.

    >>> from jbn import Table
    >>> rain = Node("Rain", Table([0.8, 0.2]), states=["no", "yes"])
    >>> wet = Node("Wet", Table([[0.9, 0.1], [0.2, 0.8]]), parents=["Rain"], states=["no", "yes"])
    >>> network([rain, wet])
    Network: 2 variables, 1 edges, 3 parameters
    variable  states   parents
    Rain      no, yes
    Wet       no, yes  Rain
    """
    if not isinstance(nodes, Iterable):
        raise wrong_kind("network takes a list of Node objects", nodes)
    listed = list(nodes)
    if any(isinstance(node, Node) and is_continuous(node) for node in listed):
        return as_network(hybrid_parts(listed))
    return Network(*assemble(structure_of(listed), {i: node.cpd for i, node in enumerate(listed)}))


def with_nodes(net: Network, nodes: Iterable[Node]) -> Network:
    """A node takes the place of the variable of its name, or else goes last."""
    given = {node.name: node for node in nodes}
    if is_hybrid(net):
        return as_network(hybrid_parts(list(({node.name: node for node in parts_of(net).nodes()} | given).values())))
    kept = {v: Node(v, CPD(), parents=net.parents(v), states=net.states(v)) for v in net.variables}
    graph = structure_of(list((kept | given).values()))
    return Network(
        *assemble(graph, {graph.domain.position(v): node.cpd for v, node in given.items()}, parts_of(net).tables)
    )


def tabulated(net: Network, *, keep_compact: bool = False) -> Network:
    """The same distribution with dense tables. One that is too large is refused."""
    others = [*tables_of(net).custom_cpds, *(() if keep_compact else tables_of(net).structure.forms)]
    return net.replace({net.variables[v]: Bound(None, tables_of(net).dense(v)) for v in others}) if others else net


def fresh_name(wanted: str, *taken: Container[str]) -> str:
    """`wanted`, with as many primes as make it new to all of `taken`."""
    while any(wanted in names for names in taken):
        wanted += "'"
    return wanted
