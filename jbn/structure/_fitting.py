"""Fitting parameters to a mixture of observational and interventional rows."""

from collections.abc import Mapping

import numpy as np

from jbn._cpd import CPD, LinearGaussian, Table
from jbn._errors import EvidenceError
from jbn._graph import DAG
from jbn._learning.data import States, StructureFinder, Weights
from jbn._learning.em import fit_em
from jbn._learning.fitting import fit as fit_by_counting
from jbn._learning.priors import Prior
from jbn._model import Network, Node, network
from jbn._model.data import Evidence
from jbn.structure._table import CaseTable, Interventions, read_table


def fit(
    model: DAG | Network,
    data: Evidence,
    *,
    interventions: Interventions,
    prior: Prior | None = None,
    weights: Weights = None,
    states: States | None = None,
) -> Network:
    """Like `jbn.fit`, but each variable's CPD is fitted without the rows in which it was set.

    If cells are missing, they must be missing at random, and the fit is by EM, which starts from a given network.

    >>> rows = {"Drug": [0, 0, 0, 1, 1, 1], "Set": [None] * 4 + ["Drug"] * 2}
    >>> fit(DAG({"Drug": []}), rows, interventions="Set").table("Drug").tolist()
    [0.75, 0.25]
    """
    domain = StructureFinder(model, states).domain
    if isinstance(model, Network):
        states = {name: domain.states_of(name) or None for name in domain.names}
    table = read_table(data, domain.names, weights, states, interventions).without_weightless_rows()
    for name, flags in table.intervened.items():
        if not (table.observed[table.names.index(name)] & ~flags).any():
            raise EvidenceError(f"{name!r} is set in every row that shows it, so the data says nothing of its own CPD.")
    if table.has_gaps:
        return _fit_by_em(model, table, prior)
    net = fit_by_counting(model, table.data, prior=prior, weights=table.weights)
    for name, flags in table.intervened.items():
        family, row_weights = _family(model, name), table.weights * ~flags
        family_prior = {v: one for v, one in prior.items() if v == name} if isinstance(prior, Mapping) else prior
        fitted = fit_by_counting(family, table.data.only(family.variables), prior=family_prior, weights=row_weights)
        net = net.replace({name: fitted[name]})
    return net


def _fit_by_em(model: DAG | Network, table: CaseTable, prior: Prior | None) -> Network:
    """A variable that was set becomes a fixed switch: it copies a new variable with its CPD, except where it is set."""
    net: Network = fit_em(model, table.data, prior=prior, weights=table.weights, progress=False).network
    if not table.intervened:
        return net
    nodes = {node.name: node for node in net.nodes}
    cells = {
        v: np.array([*net.states(v), None], object)[x] if net.states(v) else x
        for v, x in zip(table.names, table.columns, strict=True)
    }
    suffix = "'" * max(map(len, table.names))  # so that the new names are longer than any other
    natural, is_set = ({v: f"{v} {role}{suffix}" for v in table.intervened} for role in ("natural", "set"))
    for v, flags in table.intervened.items():
        if not table.observed[place := table.names.index(v), flags].all():
            raise EvidenceError(
                f"{v!r} is missing in a row in which it was set. Give its value, or leave that row out."
            )
        if size := len(states := net.states(v)):
            switch: CPD = Table(np.stack([np.eye(size), np.full((size, size), 1 / size)]))
        else:
            switch = LinearGaussian([[1], [0]], [0, table.columns[place][flags].mean()], [0, table.spreads[place]])
        nodes[natural[v]] = Node(natural[v], net[v], parents=net.parents(v), states=states or None)
        nodes[is_set[v]] = Node(is_set[v], Table([0.5, 0.5]), states=["False", "True"])
        nodes[v] = Node(v, switch, parents=[is_set[v], natural[v]], states=states or None)
        cells[is_set[v]] = flags.astype(str)
    prior = {natural.get(v, v): one for v, one in prior.items()} if isinstance(prior, Mapping) else prior
    fixed = [*is_set, *is_set.values()]
    fitted = fit_em(network(nodes.values()), cells, prior=prior, fixed=fixed, weights=table.weights, progress=False)
    return net.replace({v: fitted.network[natural.get(v, v)] for v in net.variables})


def _family(model: DAG | Network, name: str) -> DAG | Network:
    """The model of one family: the variable keeps its type of CPD, and its parents become roots."""
    if isinstance(model, DAG):
        return DAG({name: model.parents(name)})

    def root(v: str) -> Node:
        if not (states := model.states(v)):
            return Node(v, LinearGaussian([], 0, 1))
        return Node(v, Table(np.full(len(states), 1 / len(states))), states=states)

    child = Node(name, model[name], parents=model.parents(name), states=model.states(name) or None)
    return network([child, *map(root, model.parents(name))])
