"""A network with some nodes changed or added."""

from collections.abc import Container, Iterable

import numpy as np

from jbn._arrays import namespace
from jbn._model.building import Node, parameters_of, structure_of
from jbn._model.network import Network


def with_nodes(net: Network, nodes: Iterable[Node]) -> Network:
    """A node takes the place of the variable of its name, or else goes last. The other tables move in one gather."""
    given, old = {node.name: node for node in nodes}, net._structure
    kept = {v: Node(v, None, parents=net.parents(v), states=net.states(v)) for v in net.variables}  # type: ignore[arg-type]
    new = structure_of(list((kept | given).values()))
    sources = np.zeros(new.offsets[-1], np.int32)
    for v, name in enumerate(net.variables):
        if name not in given:
            sources[new.span(v)] = np.arange(old.offsets[v], old.offsets[v + 1])
    base = namespace(net._single).asarray(net._single)[sources]
    return Network(parameters_of(new, {new.domain.position(v): node.cpd for v, node in given.items()}, base), new)


def fresh_name(wanted: str, *taken: Container[str]) -> str:
    """`wanted`, with as many primes as make it new to all of `taken`."""
    while any(wanted in names for names in taken):
        wanted += "'"
    return wanted
