"""A directed acyclic graph over named variables."""

import graphlib
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import jax

from jbn._errors import ArgumentError, ModelError, listing, unknown_variable


def as_names(names: str | Iterable[str]) -> tuple[str, ...]:
    """Take one name, or several. A string is never split into letters, and a set is sorted."""
    if isinstance(names, (set, frozenset)):  # its own order changes from one process to the next
        return tuple(sorted(names, key=str))
    return tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)


@jax.tree_util.register_static
class DAG:
    """An immutable directed acyclic graph, given as each child's parents.

    A parent that is not itself a key is a root.

    >>> dag = DAG({"Grade": ["Intelligence", "Difficulty"], "Letter": ["Grade"]})
    >>> dag.order
    ('Intelligence', 'Difficulty', 'Grade', 'Letter')
    >>> dag.d_separated("Intelligence", "Difficulty")
    True
    >>> dag.d_separated("Intelligence", "Difficulty", given="Letter")
    False
    """

    def __init__(self, parents: Mapping[str, str | Iterable[str]]) -> None:
        if not isinstance(parents, Mapping):
            raise ArgumentError(f"DAG takes a mapping {{child: parents}}, not a {type(parents).__name__}.")
        self._parents = {child: as_names(names) for child, names in parents.items()}
        for child, names in list(self._parents.items()):
            for name in (child, *names):
                if not isinstance(name, str) or not name.strip():
                    owner = "A variable" if name is child else f"A parent of {child!r}"
                    raise ModelError(f"{owner} needs a non-empty string as its name, not {name!r}.", variable=child)
                self._parents.setdefault(name, ())
            if len(set(names)) < len(names):
                raise ModelError(f"{child!r} lists a parent twice: {listing(names)}.", variable=child)
        try:
            self._order = tuple(graphlib.TopologicalSorter(self._parents).static_order())
        except graphlib.CycleError as error:
            cycle = error.args[1]
            path = " -> ".join(map(repr, cycle))
            raise ModelError(f"The graph has a cycle: {path}. Remove an edge.", variable=cycle[0]) from None

    @property
    def variables(self) -> tuple[str, ...]:
        """The children in the order given, then the roots that were only named as parents."""
        return tuple(self._parents)

    @property
    def order(self) -> tuple[str, ...]:
        """The variables, with every parent before its children."""
        return self._order

    @property
    def edges(self) -> tuple[tuple[str, str], ...]:
        """The (parent, child) pairs."""
        return tuple((parent, child) for child, parents in self._parents.items() for parent in parents)

    def parents(self, variable: str) -> tuple[str, ...]:
        """The parents, in declared order."""
        return self._parents[self._known(variable)]

    def children(self, variable: str) -> tuple[str, ...]:
        """The variables that have this one as a parent."""
        return tuple(self._graph.successors(self._known(variable)))

    def ancestors(self, variable: str) -> frozenset[str]:
        """The variables with a directed path to this one, which is not its own ancestor."""
        import networkx

        return frozenset(networkx.ancestors(self._graph, self._known(variable)))

    def markov_blanket(self, variable: str) -> frozenset[str]:
        """The parents, the children and the children's other parents."""
        children = self.children(variable)
        spouses = (parent for child in children for parent in self._parents[child])
        return frozenset((*self._parents[variable], *children, *spouses)) - {variable}

    def d_separated(self, x: str | Iterable[str], y: str | Iterable[str], given: str | Iterable[str] = ()) -> bool:
        """Whether `given` blocks every trail between `x` and `y`. Each is a name or several."""
        import networkx

        xs, ys, zs = ({self._known(name) for name in as_names(names)} for names in (x, y, given))
        if shared := (xs & ys) | (xs & zs) | (ys & zs):
            raise ArgumentError(f"x, y and given must not overlap, but they share {listing(sorted(shared))}.")
        return bool(networkx.is_d_separator(self._graph, xs, ys, zs))

    def _known(self, variable: str) -> str:
        if not isinstance(variable, str) or variable not in self._parents:
            raise unknown_variable(variable, self.variables)
        return variable

    @cached_property
    def _graph(self) -> Any:
        import networkx

        graph = networkx.DiGraph()
        graph.add_nodes_from(self._parents)
        graph.add_edges_from(self.edges)
        return graph

    # Order counts, since it fixes the axes of a network built on the graph.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, DAG) and list(self._parents.items()) == list(other._parents.items())

    def __hash__(self) -> int:
        return hash(tuple(self._parents.items()))

    def __repr__(self) -> str:
        return f"DAG({self._parents!r})"
