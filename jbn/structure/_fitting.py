"""Fitting parameters to a mixture of observational and interventional rows."""

from collections.abc import Mapping

import numpy as np

from jbn._cpd import LinearGaussian, Table
from jbn._errors import EvidenceError
from jbn._graph import DAG
from jbn._learning.data import States, StructureFinder, Weights
from jbn._learning.fitting import fit as fit_by_counting
from jbn._learning.priors import Prior
from jbn._model import Network, Node, network
from jbn._model.data import Evidence
from jbn.structure._table import DROP_INCOMPLETE, Interventions, read_table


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

    >>> rows = {"Drug": [0, 0, 0, 1, 1, 1], "Set": [None] * 4 + ["Drug"] * 2}
    >>> fit(DAG({"Drug": []}), rows, interventions="Set").table("Drug").tolist()
    [0.75, 0.25]
    """
    domain = StructureFinder(model, states).domain
    if isinstance(model, Network):
        states = {name: domain.states_of(name) or None for name in domain.names}
    table = read_table(data, domain.names, weights, states, interventions).require_complete(DROP_INCOMPLETE)
    net = fit_by_counting(model, table.data, prior=prior, weights=table.weights)
    for name, flags in table.intervened.items():
        if not (row_weights := table.weights * ~flags).any():
            raise EvidenceError(f"{name!r} is set in every row, so the data says nothing of its own CPD.")
        family = _family(model, name)
        family_prior = {v: one for v, one in prior.items() if v == name} if isinstance(prior, Mapping) else prior
        fitted = fit_by_counting(family, table.data.only(family.variables), prior=family_prior, weights=row_weights)
        net = net.replace({name: fitted[name]})
    return net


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
