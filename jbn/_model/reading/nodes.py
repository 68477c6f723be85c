"""A network's CPDs and nodes, as users get them."""

import copy
import numbers
import sys
from collections.abc import Iterator, Sequence
from typing import Any, overload

import numpy as np

from jbn._cpd import CPD, Ranked, Sigmoid, Softmax, set_caption
from jbn._display import table_text
from jbn._graph import spelled
from jbn._model.node import Node
from jbn._model.parts import NetworkParts
from jbn._model.reading.grids import Labels
from jbn._model.reading.text import Caption


def labels_of(parts: NetworkParts, variable: str) -> Labels:
    states, parents = parts.domain.states_of, parts.regressions.dag.parents(variable)
    return Labels(spelled(variable), states(variable), parents, tuple(map(states, parents)))


def with_caption(cpd: CPD, parts: NetworkParts, variable: str) -> CPD:
    cpd = copy.copy(cpd) if type(cpd) is Ranked else cpd  # the others are new, but networks share this one
    set_caption(cpd, Caption(labels_of(parts, variable), np.shape(parts.parameters)[:-1]))
    return cpd


def _name_of(node: object) -> object:
    return node.name if isinstance(node, Node) else node


class Nodes(Sequence[Node]):
    """The nodes of a network in declared order. A name or a position picks one, which is made only then."""

    def __init__(self, parts: NetworkParts) -> None:
        self._parts, self._names = parts, parts.domain.names

    def __len__(self) -> int:
        return len(self._names)

    def __iter__(self) -> Iterator[Node]:
        return map(self._node, self._names)

    def __contains__(self, node: object) -> bool:
        """Whether there is a node of that name."""
        return _name_of(node) in self._names

    def index(self, node: object, start: int = 0, stop: int = sys.maxsize) -> int:
        """The position of the node of that name."""
        return self._names.index(_name_of(node), start, stop)

    def count(self, node: object) -> int:
        """1 if there is a node of that name, and else 0."""
        return int(node in self)

    @overload
    def __getitem__(self, key: int | str) -> Node: ...

    @overload
    def __getitem__(self, key: slice) -> list[Node]: ...

    def __getitem__(self, key: Any) -> Node | list[Node]:
        if isinstance(key, slice):
            return [*map(self._node, self._names[key])]
        return self._node(self._names[int(key)] if isinstance(key, numbers.Integral) else key)

    def __add__(self, others: Sequence[Node]) -> list[Node]:
        return [*self, *others]

    def __radd__(self, others: Sequence[Node]) -> list[Node]:
        return [*others, *self]

    def __repr__(self) -> str:
        rows = ((node.name, type(node.cpd).__name__, ", ".join(node.parents)) for node in self)
        return table_text(("node", "cpd", "parents"), rows, len(self))

    def _node(self, name: str) -> Node:
        cpd, labels = self._parts.cpd(name), labels_of(self._parts, name)
        if isinstance(cpd, Softmax) and cpd.weights.shape == (2, 2) and labels.discrete:
            cpd = Sigmoid(cpd.weights, cpd.bias)  # `network` would refuse these shapes as ambiguous
        return Node(name, with_caption(cpd, self._parts, name), parents=labels.parents, states=labels.states or None)
