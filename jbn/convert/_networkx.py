"""Graphs to and from networkx."""

from typing import Any

import networkx

from jbn._errors import ArgumentError, ModelError
from jbn._graph import DAG, PDAG, Graph
from jbn._model import MarkovNetwork, Network
from jbn.convert._libraries import not_convertible, variable_names
from jbn.decision import InfluenceDiagram
from jbn.dynamic import DynamicNetwork


def from_networkx(graph: Any, *, partial: bool = False) -> DAG | PDAG | Graph:
    """Turn a directed networkx graph into a `DAG`, and an undirected one into a `Graph`.

    With `partial` the result is a `PDAG`, in which two opposite arcs are one undirected edge. Nodes become strings.
    Attributes, such as weights, are not read.

    >>> from_networkx(networkx.DiGraph([(1, 2), (3, 2)]))
    DAG({'1': (), '2': ('1', '3'), '3': ()})
    """
    if not isinstance(graph, networkx.Graph):
        raise not_convertible("from_networkx", "a networkx graph", graph)
    names = variable_names(graph)
    for a, b in graph.edges():
        if graph.number_of_edges(a, b) > 1:
            raise ModelError(f"{a!r} and {b!r} are joined twice. Keep one edge.", variable=names[a])
    mutual = [(names[a], names[b]) for a, b in graph.edges() if graph.has_edge(b, a)]
    if partial:
        directed = [(names[a], names[b]) for a, b in graph.edges() if not graph.has_edge(b, a)]
        return PDAG(directed, mutual, variables=names.values())
    if not graph.is_directed():
        return Graph(mutual, variables=names.values())
    for a, b in mutual:
        if a != b:
            raise ModelError(
                f"{a!r} and {b!r} point at each other. If that stands for an undirected edge, pass partial=True.",
                variable=a,
            )
    return DAG({names[v]: [names[parent] for parent in graph.predecessors(v)] for v in graph})


def to_networkx(model: DAG | PDAG | Graph | Network | MarkovNetwork | InfluenceDiagram) -> Any:
    """Return a graph, or that of a model, as a networkx `DiGraph` or `Graph`.

    An undirected edge of a `PDAG` becomes two opposite arcs.

    >>> import jbn
    >>> list(to_networkx(jbn.examples.student()).predecessors("Grade"))
    ['Intelligence', 'Difficulty']
    """
    if isinstance(model, DynamicNetwork):
        raise ArgumentError("A DynamicNetwork has two graphs. Convert its `initial` or its `transition`, or unroll it.")
    graph = model.dag if isinstance(model, Network | InfluenceDiagram) else model
    graph = graph.graph if isinstance(graph, MarkovNetwork) else graph
    if not isinstance(graph, DAG | PDAG | Graph):
        raise not_convertible("to_networkx", "a DAG, a PDAG, a Graph or a model that has one", model)
    result = networkx.Graph() if isinstance(graph, Graph) else networkx.DiGraph()
    result.add_nodes_from(graph.variables)
    if isinstance(graph, PDAG):
        result.add_edges_from([*graph.directed, *graph.undirected, *((b, a) for a, b in graph.undirected)])
    else:
        result.add_edges_from(graph.edges)
    return result
