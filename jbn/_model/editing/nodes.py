"""Adding and replacing nodes, which is how every other edit puts its result together."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from jbn._arrays import is_traced
from jbn._cpd import CPD, Bound
from jbn._errors import ModelError, listing, wrong_kind
from jbn._model.building import build, outline
from jbn._model.node import Node
from jbn._model.parts import NetworkParts


def listed(nodes: Iterable[Node], function: str) -> list[Node]:
    if not isinstance(nodes, Iterable):
        raise wrong_kind(f"{function} takes a list of Node objects", nodes)
    return list(nodes)


def from_nodes(nodes: Sequence[Node]) -> NetworkParts:
    return build(*outline(nodes), {node.name: node.cpd for node in nodes})


def with_nodes(parts: NetworkParts, nodes: Sequence[Node]) -> NetworkParts:
    domain, dag = outline(nodes, parts)
    cpds, old = {node.name: node.cpd for node in nodes}, parts.domain
    changed = [name for name in cpds if name in old and old.states_of(name) != domain.states_of(name)]
    if not changed:
        return build(domain, dag, cpds, parts)
    for name in changed:
        if left := [child for child in dag.children(name) if child not in cpds]:
            before, after = (listing(x.states_of(name)) or "none" for x in (old, domain))
            raise ModelError(
                f"The states of {name!r} were {before} and would be {after}, so replace its children {listing(left)} "
                "in the same call. with_state, without_state and rename_states see to the children themselves.",
                variable=name,
            )
    return build(domain, dag, {name: cpds[name] if name in cpds else kept_cpd(parts, name) for name in domain.names})


def kept_cpd(parts: NetworkParts, name: str) -> CPD:
    """A CPD for another network. Rows that sum to 1 as nearly as their dtype allows keep their bits."""
    cpd = parts.bound(name)
    if not isinstance(cpd, Bound) or is_traced(cpd.rows):
        return cpd
    stored = parts.rows(parts.domain.position(name))
    is_normalized = (abs(stored - cpd.rows) <= 4 * np.finfo(parts.dtype).eps * cpd.rows).all()
    return replace(cpd, rows=stored.astype(parts.dtype)) if is_normalized else cpd


def node_with(parts: NetworkParts, name: str, cpd: CPD, parents: Iterable[str] | None = None) -> Node:
    """A variable's node with another CPD, and perhaps other parents."""
    listed = parts.regressions.dag.parents(name) if parents is None else tuple(parents)
    return Node(name, cpd, parents=listed, states=parts.domain.states_of(name) or None)
