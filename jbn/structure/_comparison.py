"""How a learned graph differs from another."""

from dataclasses import dataclass

from jbn._arguments import graph_of
from jbn._errors import ArgumentError, listing
from jbn._graph import DAG, PDAG, Edge
from jbn._model import Network

AnyGraph = DAG | PDAG | Network


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `compare` returns. Each pair is in alphabetical order. A precision or recall of 0 out of 0 counts as 1."""

    missing: tuple[Edge, ...]
    """The pairs that are adjacent only in the reference."""
    extra: tuple[Edge, ...]
    """The pairs that are adjacent only in the graph."""
    misdirected: tuple[Edge, ...]
    """The pairs that are adjacent in both, with a different orientation."""
    precision: float
    """The share of the graph's edges that the reference has too, whichever way they point."""
    recall: float
    """The share of the reference's edges that the graph has too, whichever way they point."""
    arrow_precision: float
    """The share of the graph's directed edges that the reference has too, pointing the same way."""
    arrow_recall: float
    """The share of the reference's directed edges that the graph has too, pointing the same way."""

    @property
    def distance(self) -> int:
        """The structural Hamming distance: the number of missing, extra and misdirected edges."""
        return len(self.missing) + len(self.extra) + len(self.misdirected)

    def __repr__(self) -> str:
        return (
            f"Comparison: distance {self.distance} ({len(self.missing)} missing, {len(self.extra)} extra, "
            f"{len(self.misdirected)} misdirected), precision {self.precision:.3g}, recall {self.recall:.3g}"
        )


def compare(graph: AnyGraph, reference: AnyGraph, *, equivalence: bool = True) -> Comparison:
    """Compare two graphs over the same variables.

    A DAG is replaced by its CPDAG, since observational data identify only its Markov equivalence class. With
    `equivalence=False` every direction counts, which suits a graph learned from interventions.

    >>> compare(DAG({"B": "A", "C": "B"}), DAG({"B": ["A", "C"]}))
    Comparison: distance 2 (0 missing, 0 extra, 2 misdirected), precision 1, recall 1
    """
    first, second = (partly_directed(one, equivalence) for one in (graph, reference))
    if odd := sorted(set(first.variables) ^ set(second.variables)):
        raise ArgumentError(f"The graphs must have the same variables, but only one has {listing(odd)}.")
    ours = {(min(edge), max(edge)): edge for edge in first.directed} | dict.fromkeys(first.undirected, ())
    theirs = {(min(edge), max(edge)): edge for edge in second.directed} | dict.fromkeys(second.undirected, ())
    both, arrows = ours.keys() & theirs.keys(), set(first.directed) & set(second.directed)
    pairs = (both, ours), (both, theirs), (arrows, first.directed), (arrows, second.directed)
    return Comparison(
        tuple(sorted(theirs.keys() - both)),
        tuple(sorted(ours.keys() - both)),
        tuple(sorted(pair for pair in both if ours[pair] != theirs[pair])),
        *(len(part) / len(whole) if whole else 1.0 for part, whole in pairs),
    )


def hamming_distance(graph: AnyGraph, reference: AnyGraph) -> int:
    """Return the structural Hamming distance between the CPDAGs of two graphs.

    >>> hamming_distance(DAG({"B": "A"}), DAG({"A": "B"}))
    0
    """
    return compare(graph, reference).distance


def partly_directed(graph: AnyGraph, equivalence: bool) -> PDAG:
    if isinstance(graph, PDAG):
        return graph
    dag = graph_of(graph)
    return dag.cpdag() if equivalence else PDAG(dag.edges, variables=dag.variables)
