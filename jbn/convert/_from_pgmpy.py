"""Models and graphs from pgmpy."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jbn import dynamic
from jbn._arrays import Host
from jbn._cpd import LinearGaussian, Table
from jbn._errors import ModelError, class_text, listing, warn
from jbn._graph import DAG, PDAG, Graph
from jbn._model import MarkovNetwork, Network, Node, from_tables, network
from jbn._model.variables import intern_domain, state_names
from jbn.convert._libraries import library, not_convertible, variable_names
from jbn.convert._networkx import from_networkx

States = dict[str, tuple[str, ...]]
_GRAPH_ONLY = "For the graph alone, use from_networkx."


def from_pgmpy(model: Any) -> Network | MarkovNetwork | dynamic.DynamicNetwork | DAG | PDAG | Graph:
    """Convert a discrete, linear Gaussian, Markov or dynamic network of pgmpy, or one of its graphs.

    Names and states become strings. A parent's states are matched by label, in whatever order a CPD lists them.

    >>> from pgmpy.factors.discrete import TabularCPD
    >>> from pgmpy.models import DiscreteBayesianNetwork
    >>> model = DiscreteBayesianNetwork([("Rain", "Wet")])
    >>> wet = TabularCPD("Wet", 2, [[0.75, 0], [0.25, 1]], evidence=["Rain"], evidence_card=[2])
    >>> model.add_cpds(TabularCPD("Rain", 2, [[0.8], [0.2]]), wet)
    >>> from_pgmpy(model).table("Wet").tolist()
    [[0.75, 0.25], [0.0, 1.0]]
    """
    models, base, factors = library("pgmpy.models"), library("pgmpy.base"), library("pgmpy.factors.discrete")
    converted: Network | MarkovNetwork | dynamic.DynamicNetwork | DAG | PDAG | Graph
    if isinstance(model, models.DynamicBayesianNetwork):
        converted = _dynamic(model, _cpds(model, factors.TabularCPD))
    elif isinstance(model, models.DiscreteBayesianNetwork):
        converted = _discrete(model, _cpds(model, factors.TabularCPD))
    elif isinstance(model, models.LinearGaussianBayesianNetwork):
        converted = _gaussian(model, _cpds(model, library("pgmpy.factors.continuous").LinearGaussianCPD))
    elif isinstance(model, models.DiscreteMarkovNetwork):
        converted = _markov(model.factors, list(model))
    elif isinstance(model, models.FactorGraph):
        converted = _markov(model.factors, [v for v in model if not isinstance(v, factors.DiscreteFactor)])
    elif isinstance(model, models.ClusterGraph):
        converted = _markov(model.factors, [v for cluster in model for v in cluster])
    elif isinstance(model, base.DAG | base.PDAG | base.UndirectedGraph):
        converted = from_networkx(model, partial=isinstance(model, base.PDAG))
    else:
        raise not_convertible("from_pgmpy", "a Bayesian or Markov network of pgmpy, or its DAG or PDAG", model)
    if marked := [v for v, roles in model.nodes(data="roles") if roles] or list(getattr(model, "latents", ())):
        warn(
            f"pgmpy gives {listing(marked)} a role, such as latent. The variables are kept, but jbn's models hold no "
            "roles: give them to the function that needs them, as with `hidden=`."
        )
    return converted


def _discrete(model: Any, cpds: dict[Any, Any]) -> Network:
    names = variable_names(model)
    _require_all(names, cpds)
    states = {names[v]: _labels(cpd, v, names[v]) for v, cpd in cpds.items()}
    return network(_node(cpds[v], names, states) for v in model)


def _gaussian(model: Any, cpds: dict[Any, Any]) -> Network:
    names = variable_names(model)
    _require_all(names, cpds)
    nodes = []
    for v, name in names.items():
        beta, parents = np.ravel(cpds[v].beta), [names[parent] for parent in cpds[v].evidence]
        if len(beta) != len(parents) + 1:
            raise ModelError(f"The `beta` of {name!r} needs an intercept and {len(parents)} weights.", variable=name)
        nodes.append(Node(name, LinearGaussian(beta[1:], beta[0], cpds[v].std), parents=parents))
    return network(nodes)


def _markov(factors: Sequence[Any], variables: Sequence[Any]) -> MarkovNetwork:
    names = variable_names([*variables, *(v for factor in factors for v in factor.variables)])
    states: States = {}
    for factor in factors:
        for v in factor.variables:
            states.setdefault(names[v], _labels(factor, v, names[v]))
    if loose := [name for name in names.values() if name not in states]:
        raise ModelError(f"No factor has {listing(loose)}, so the states are unknown. {_GRAPH_ONLY}", variable=loose[0])
    domain = intern_domain(tuple(names.values()), tuple(states[name] for name in names.values()))
    scopes = tuple(domain.positions([names[v] for v in factor.variables]) for factor in factors)
    return from_tables(domain, scopes, [_aligned(f, names, states, f"Factor {i}") for i, f in enumerate(factors)])


def _dynamic(model: Any, cpds: dict[Any, Any]) -> dynamic.DynamicNetwork:
    """pgmpy's nodes are (name, 0) and (name, 1). With no parent in the past, one CPD may serve both time slices."""
    names = variable_names(node[0] for node in model)
    looks_back = {child[0] for parent, child in model.edges if parent[1] != child[1]}
    for v in names.keys() - looks_back:
        for t in (0, 1):
            if (v, t) in cpds:
                cpds.setdefault((v, 1 - t), cpds[v, t])
    _require_all({(v, t): name for v, name in names.items() for t in (0, 1)}, cpds)
    states = {name: _labels(cpds[v, 0], cpds[v, 0].variable, name) for v, name in names.items()}
    states |= {dynamic.Previous(name): labels for name, labels in states.items()}

    def node(cpd: Any) -> Node:
        now = cpd.variable[1]
        family = {u: names[u[0]] if u[1] == now else dynamic.Previous(names[u[0]]) for u in cpd.variables}
        return _node(cpd, family, states)

    return dynamic.network([node(cpds[v, 0]) for v in names], [node(cpds[v, 1]) for v in names])


def _cpds(model: Any, kind: type[Any]) -> dict[Any, Any]:
    """Each node's CPD. They are checked against the graph, since pgmpy lets the two disagree."""
    cpds: dict[Any, Any] = {}
    for cpd in model.cpds:
        v, problem = cpd.variable, None
        if not isinstance(cpd, kind):
            problem = f"has {class_text(cpd)}, which jbn cannot hold"
        elif v not in model:
            problem = "has a CPD, but is not in the graph"
        elif v in cpds:
            problem = "has two CPDs"
        elif set(cpd.variables[1:]) != set(model.predecessors(v)):
            edges, given = (listing(list(names)) or "none" for names in (model.predecessors(v), cpd.variables[1:]))
            problem = f"has the parents {edges} in the graph, but {given} in its CPD"
        if problem:
            raise ModelError(f"{v!r} {problem}.", variable=str(v))
        cpds[v] = cpd
    return cpds


def _require_all(names: Mapping[Any, str], cpds: Mapping[Any, Any]) -> None:
    if bare := [v for v in names if v not in cpds]:
        raise ModelError(f"There is no CPD for {listing(bare)}. {_GRAPH_ONLY}", variable=names[bare[0]])


def _node(cpd: Any, names: Mapping[Any, str], states: States) -> Node:
    name, *parents = (names[v] for v in cpd.variables)
    table = np.moveaxis(_aligned(cpd, names, states, f"The CPD of {name!r}"), 0, -1)
    return Node(name, Table(table), parents=parents, states=states[name])


def _labels(factor: Any, v: Any, name: str) -> tuple[str, ...]:
    size, given = factor.values.shape[factor.variables.index(v)], factor.state_names.get(v, ())
    if len(given) != size:
        over = listing(factor.variables)
        raise ModelError(f"The table over {over} names {len(given)} of the {size} states of {name!r}.", variable=name)
    return state_names(name, given)


def _aligned(factor: Any, names: Mapping[Any, str], states: States, owner: str) -> Host:
    """A factor's values, with each axis in the order of `states`."""
    values = np.asarray(factor.values)
    for axis, v in enumerate(factor.variables):
        listed, wanted = _labels(factor, v, names[v]), states[names[v]]
        if set(listed) != set(wanted):
            raise ModelError(
                f"{owner} gives {names[v]!r} the states {listing(listed)}, but they are {listing(wanted)}. "
                "Give every table the same `state_names`.",
                variable=names[v],
            )
        if listed != wanted:
            values = values.take([listed.index(state) for state in wanted], axis)
    return values
