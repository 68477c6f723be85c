"""A partly directed graph, which stands for a class of DAGs."""

import itertools
from collections.abc import Iterable
from typing import TYPE_CHECKING

import jax

from jbn._errors import ModelError, listing
from jbn._graph.names import Names
from jbn._graph.undirected import Edge, checked_edges, checked_names

if TYPE_CHECKING:
    from jbn._graph.dag import DAG


@jax.tree_util.register_static
class PDAG:
    """An immutable graph with edges of both kinds. `variables` need name only those that are on no edge.

    >>> import jbn
    >>> jbn.DAG({"B": "A", "C": "B"}).cpdag() == PDAG(undirected=[("A", "B"), ("C", "B")])
    True
    """

    def __init__(
        self, directed: Iterable[Edge] = (), undirected: Iterable[Edge] = (), *, variables: Names = ()
    ) -> None:
        self._directed = tuple(sorted(set(checked_edges(directed))))
        self._undirected = tuple(sorted({(min(edge), max(edge)) for edge in checked_edges(undirected)}))
        edges = self._directed + self._undirected
        self._variables = tuple(dict.fromkeys([*checked_names(variables), *itertools.chain(*edges)]))
        pairs: set[frozenset[str]] = set()
        for a, b in edges:
            if frozenset((a, b)) in pairs:
                raise ModelError(f"{a!r} and {b!r} are joined twice. Keep one edge.", variable=a)
            pairs.add(frozenset((a, b)))

    @property
    def variables(self) -> tuple[str, ...]:
        """The names."""
        return self._variables

    @property
    def directed(self) -> tuple[Edge, ...]:
        """The (parent, child) pairs."""
        return self._directed

    @property
    def undirected(self) -> tuple[Edge, ...]:
        """The edges that may point either way, each with its ends in alphabetical order."""
        return self._undirected

    def to_dag(self, *, force: bool = False) -> "DAG":
        """Direct the other edges with no cycle and no new v-structure (Dor and Tarsi, 1992), or say why that fails.

        With `force` it never fails: it adds v-structures, and reverses edges to break cycles, where it has to.

        >>> PDAG([("A", "B")], [("B", "C")]).to_dag().edges
        (('A', 'B'), ('B', 'C'))
        """
        from jbn._graph.dag import DAG

        parents, children, neighbours = _ends(self)
        if not force:  # refuses a directed cycle
            DAG({v: sorted(parents[v]) for v in sorted(parents)})
        adjacent, chosen = {v: parents[v] | children[v] | neighbours[v] for v in sorted(parents, reverse=True)}, {}

        def violations(v: str) -> tuple[int, int]:
            """The edges that must be reversed, and the v-structures that appear, if `v` is made a sink."""
            unshielded = sum(len(adjacent[v] - adjacent[u]) - 1 for u in neighbours[v] & adjacent[v])
            return len(children[v] & adjacent[v]), unshielded

        while adjacent:
            last = next((v for v in adjacent if violations(v) == (0, 0)), None)
            if last is None and not force:
                stuck = sorted(v for v in adjacent if not violations(v)[0])
                raise ModelError(
                    f"No DAG has these edges and just these v-structures: directing the edges at {listing(stuck)} "
                    "makes a new v-structure or a cycle. Tests on limited data can contradict each other, and so can a "
                    "hidden cause. force=True accepts new v-structures.",
                    variable=stuck[0],
                )
            last = last or min(adjacent, key=violations)
            chosen[last] = adjacent.pop(last)
            for u in chosen[last]:
                adjacent[u].remove(last)
        return DAG({v: [u for u in self._variables if u in chosen[v]] for v in self._variables})

    def _key(self) -> object:
        return frozenset(self._variables), self._directed, self._undirected

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PDAG) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        linked = set(itertools.chain(*self._directed, *self._undirected))
        lone = [v for v in self._variables if v not in linked]
        rest = f", variables={lone!r}" if lone else ""
        return f"PDAG(directed={list(self._directed)!r}, undirected={list(self._undirected)!r}{rest})"


def _ends(graph: PDAG) -> tuple[dict[str, set[str]], ...]:
    """Each variable's parents, children, and neighbours by an undirected edge."""
    parents, children, neighbours = ({v: set[str]() for v in graph.variables} for _ in range(3))
    for a, b in graph.directed:
        parents[b].add(a)
        children[a].add(b)
    for a, b in graph.undirected:
        neighbours[a].add(b)
        neighbours[b].add(a)
    return parents, children, neighbours


def with_meek_rules(graph: PDAG) -> PDAG:
    """Direct each edge whose other direction would make a cycle or a new v-structure (Meek, 1995)."""
    parents, children, neighbours = _ends(graph)
    adjacent = {v: parents[v] | children[v] | neighbours[v] for v in graph.variables}

    def is_forced(a: str, b: str) -> bool:
        return (
            not parents[a] <= adjacent[b]
            or not children[a].isdisjoint(parents[b])
            or any(d not in adjacent[c] for c, d in itertools.combinations(neighbours[a] & parents[b], 2))
            or any((parents[d] & neighbours[a]) - adjacent[b] - {b} for d in parents[b] & adjacent[a])
        )

    changed = True
    while changed:
        changed = False
        for a, b in sorted((v, u) for v in neighbours for u in neighbours[v]):
            if b in neighbours[a] and is_forced(a, b):
                neighbours[a].remove(b)
                neighbours[b].remove(a)
                parents[b].add(a)
                children[a].add(b)
                changed = True
    directed, undirected = ([(a, b) for a in ends for b in ends[a]] for ends in (children, neighbours))
    return PDAG(directed, undirected, variables=graph.variables)
