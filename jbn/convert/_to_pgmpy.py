"""Models and graphs for pgmpy."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import networkx
import numpy as np

from jbn._cpd import LinearGaussian
from jbn._errors import ArgumentError, class_text
from jbn._graph import DAG, PDAG, Graph
from jbn._io import check_exportable
from jbn._model import MarkovNetwork, Network, is_hybrid, parts_of
from jbn.convert._libraries import library, not_convertible
from jbn.convert._tables import dense_tables, on_host, potentials
from jbn.dynamic import DynamicNetwork, Previous


def to_pgmpy(model: Network | MarkovNetwork | DynamicNetwork | DAG | PDAG | Graph) -> Any:
    """Convert a discrete, linear Gaussian, Markov or dynamic network, or a graph, to pgmpy's class for it.

    Compact CPDs become tables. A network that mixes discrete and continuous variables is refused.

    >>> import jbn
    >>> to_pgmpy(jbn.examples.student()).get_cpds("Grade").get_values().shape
    (3, 4)
    """
    models, base = library("pgmpy.models"), library("pgmpy.base")
    check_exportable(model)
    if isinstance(model, DynamicNetwork):
        return _dynamic(model, models)
    if is_hybrid(model):
        result = _filled(models.LinearGaussianBayesianNetwork(), model.dag)
        result.add_cpds(*_gaussians(model))
    elif isinstance(model, Network):
        result = _filled(models.DiscreteBayesianNetwork(), model.dag)
        result.add_cpds(*_tabular_cpds(model, model.variables, {v: v for v in model.variables}))
    elif isinstance(model, MarkovNetwork):
        result, factor = _filled(models.DiscreteMarkovNetwork(), model.graph), library("pgmpy.factors.discrete")
        for scope, values in potentials(model).items():
            states = {v: list(model.states(v)) for v in scope}
            result.add_factors(factor.DiscreteFactor(list(scope), values.shape, values, states))
    elif isinstance(model, PDAG):
        result = base.PDAG(list(model.directed), list(model.undirected))
        result.add_nodes_from(model.variables)
    elif isinstance(model, DAG | Graph):
        result = _filled(base.DAG() if isinstance(model, DAG) else base.UndirectedGraph(), model)
    else:
        raise not_convertible("to_pgmpy", "a Network, a MarkovNetwork, a DynamicNetwork or a graph", model)
    return result


def _filled(empty: Any, graph: DAG | Graph) -> Any:
    empty.add_nodes_from(graph.variables)
    empty.add_edges_from(graph.edges)
    return empty


def _tabular_cpds(net: Network, variables: Iterable[str], names: Mapping[str, object]) -> Iterator[Any]:
    """`names` gives pgmpy's node for each of the network's variables."""
    tables = dense_tables(net)
    for variable in variables:
        table, parents = tables[variable], net.parents(variable)
        yield library("pgmpy.factors.discrete").TabularCPD(
            names[variable],
            table.shape[-1],
            table.reshape(-1, table.shape[-1]).T,
            evidence=[names[parent] for parent in parents] or None,
            evidence_card=table.shape[:-1] or None,
            state_names={names[v]: list(net.states(v)) for v in (variable, *parents)},
        )


def _gaussians(net: Network) -> Iterator[Any]:
    on_host(parts_of(net).checked_coefficients)  # refuses a traced network
    for v in net.dag.order:  # a discrete parent comes before its children, and is refused first
        if not isinstance(cpd := net[v], LinearGaussian):
            raise ArgumentError(
                f"A network of pgmpy is all discrete or all linear Gaussian. This one has continuous variables, and "
                f"{v!r} is {class_text(cpd)}. jbn.discretize(net, key=key) makes it all discrete."
            )
        beta = np.append(on_host(cpd.bias), on_host(cpd.weights))
        yield library("pgmpy.factors.continuous").LinearGaussianCPD(v, beta, float(cpd.scale), list(net.parents(v)))


def _dynamic(dbn: DynamicNetwork, models: Any) -> Any:
    first, later, result = dbn.initial, dbn.transition, models.DynamicBayesianNetwork()
    node = library("pgmpy.models.DynamicBayesianNetwork").DynamicNode
    names = [{v: node(v, t) for v in dbn.variables} for t in (0, 1)]
    names[1] |= {Previous(v): node(v, 0) for v in dbn.variables}
    if continuous := [v for v in dbn.variables if not dbn.states(v)]:
        raise ArgumentError(f"The dynamic networks of pgmpy are discrete, and {continuous[0]!r} is continuous.")
    for v in dbn.variables:
        if far := [parent for parent in dbn.parents(v) if isinstance(parent, Previous) and parent.lag > 1]:
            raise ArgumentError(
                f"The dynamic networks of pgmpy look back one step, and {v!r} has the parent {far[0]!r}. "
                "Convert jbn.dynamic.unroll(dbn, num_steps) instead."
            )
        if set(first.parents(v)) != {parent for parent in dbn.parents(v) if not isinstance(parent, Previous)}:
            raise ArgumentError(
                f"pgmpy needs the same edges within every step, and {v!r} has other parents in the first. "
                "Convert jbn.dynamic.unroll(dbn, num_steps) instead."
            )
        for step in names:
            networkx.DiGraph.add_node(result, step[v])  # pgmpy's own method adds to the first time slice only
    for v in dbn.variables:
        for parent in dbn.parents(v):
            result.add_edge(names[1][parent].to_tuple(), (v, 1))
    result.add_cpds(*_tabular_cpds(first, dbn.variables, names[0]), *_tabular_cpds(later, dbn.variables, names[1]))
    return result
