"""Parameters from rows of which some come from interventions."""

from collections.abc import Mapping

from jbn._errors import EvidenceError
from jbn._graph.dag import DAG
from jbn._learning import estimates
from jbn._learning.batches import Weights
from jbn._learning.layout import States
from jbn._learning.prior_layout import Prior
from jbn._model.arguments import graph_of
from jbn._model.data import Evidence
from jbn._model.network import Network
from jbn.structure._table import Interventions, read_table


def fit(
    dag: DAG,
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
    table = read_table(data, graph_of(dag).variables, weights, states, interventions).require_complete()
    net = estimates.fit(dag, table.data, prior=prior, weights=table.weights)
    for name, flags in table.intervened.items():
        if not (rest := table.weights * ~flags).any():
            raise EvidenceError(f"{name!r} is set in every row, so the data says nothing of its own CPD.")
        net = net.replace(
            {
                name: estimates.fit(
                    DAG({name: dag.parents(name)}), table.data, prior=_own(prior, dag, name), weights=rest
                )[name]
            }
        )
    return net


def _own(prior: Prior | None, dag: DAG, name: str) -> Prior | None:
    return {v: prior[v] for v in (*dag.parents(name), name) if v in prior} if isinstance(prior, Mapping) else prior
