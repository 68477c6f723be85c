"""The static part of a network: names, states, edges and the layout of its parameters."""

import itertools
import math
import weakref
from functools import cached_property
from typing import Any

import numpy as np

from jbn._cpd.table import Rows
from jbn._graph.dag import DAG
from jbn._model.domain import Domain

_interned: "weakref.WeakValueDictionary[object, Structure]" = weakref.WeakValueDictionary()


def structure(domain: Domain, dag: DAG) -> "Structure":
    """Return the one `Structure` with this content, so that equal networks share their compiled code."""
    return _interned.get((domain, dag)) or _interned.setdefault((domain, dag), Structure(domain, dag))


class Structure:
    """Everything about a network but its numbers. Build it with `structure`.

    Variables are positions in `domain`. A family is a variable's parents and then itself, which are the axes of
    its table, and `offsets` says where each table starts in the network's flat buffer.
    """

    def __init__(self, domain: Domain, dag: DAG) -> None:
        self.domain = domain
        self.dag = dag
        self.families = tuple(domain.positions((*dag.parents(v), v)) for v in domain.variables)
        self.shapes = tuple(tuple(domain.sizes[v] for v in family) for family in self.families)
        self.offsets = (0, *itertools.accumulate(map(math.prod, self.shapes)))

    def __reduce__(self) -> tuple[Any, ...]:
        return structure, (self.domain, self.dag)

    def __repr__(self) -> str:
        return f"Structure({len(self.families)} variables, {len(self.dag.edges)} edges)"

    @cached_property
    def rows(self) -> Rows:
        return Rows(self.shapes)

    @cached_property
    def children(self) -> tuple[tuple[int, ...], ...]:
        children: list[list[int]] = [[] for _ in self.families]
        for *parents, child in self.families:
            for parent in parents:
                children[parent].append(child)
        return tuple(map(tuple, children))

    def span(self, variable: int) -> slice:
        """Where a variable's table lies in the flat buffer."""
        return slice(self.offsets[variable], self.offsets[variable + 1])

    def locate(self, entry: int) -> tuple[int, dict[str, str]]:
        """The variable that an entry of the flat buffer belongs to, and its parents' states."""
        variable = int(np.searchsorted(self.offsets, entry, side="right")) - 1
        index = np.unravel_index(entry - self.offsets[variable], self.shapes[variable])
        pairs = zip(self.families[variable][:-1], index, strict=False)
        return variable, {self.domain.variables[p]: self.domain.states[p][state] for p, state in pairs}
