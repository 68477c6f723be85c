"""`fit`, for directed and undirected networks."""

from typing import overload

from jbn._errors import ArgumentError
from jbn._graph import DAG
from jbn._learning.data import Observations, States, Weights
from jbn._learning.estimation import fit_directed
from jbn._learning.priors import Prior
from jbn._learning.ties import Tied, named_groups
from jbn._learning.undirected import Criterion, check_objective, fit_pseudo_likelihood
from jbn._model import MarkovNetwork, Network
from jbn._runtime import across_devices


@overload
def fit(
    model: DAG | Network,
    data: Observations,
    *,
    prior: Prior | None = ...,
    tied: Tied = ...,
    weights: Weights = ...,
    states: States | None = ...,
    progress: bool = ...,
) -> Network: ...
@overload
def fit(
    model: MarkovNetwork,
    data: Observations,
    *,
    weights: Weights = ...,
    objective: Criterion,
    l2: float = ...,
    progress: bool = ...,
) -> MarkovNetwork: ...
@across_devices
def fit(
    model: DAG | Network | MarkovNetwork,
    data: Observations,
    *,
    prior: Prior | None = None,
    tied: Tied = None,
    weights: Weights = None,
    states: States | None = None,
    objective: Criterion = "likelihood",
    l2: float = 0.0,
    progress: bool = True,
) -> Network | MarkovNetwork:
    """Estimate every CPD from complete rows: by maximum likelihood, or with a prior as the posterior mean.

    Of a `Network` the graph, the states and the kinds of CPD are used. A `DAG` gets its states from `states`, and
    otherwise from the data: in a categorical column's order, or else sorted. A column with a fractional number is
    continuous, and so is one whose `states` are None. `data` may be a stream of batches. `weights` gives a number for
    each row, or names the column that holds them.

    `tied` lists groups of variables that each share one CPD, such as `[["A", "B"], ["C", "D"]]`. A group's counts are
    pooled, and its prior counts once. Parents correspond in declared order, and states by their labels.

    A `MarkovNetwork` takes `objective="pseudo-likelihood"`, which maximises the sum of log P(variable | its neighbours)
    over the rows and the variables. Its scopes and zeros are used, and a term that needs a missing cell is left out.
    `l2` subtracts l2 / 2 times the sum of the squared log-potentials, each about the mean of its factor.

    >>> import jbn, numpy as np
    >>> days = {"Rain": ["no", "no", "no", "yes"], "Wet": ["no", "no", "yes", "yes"]}
    >>> net = fit(jbn.DAG({"Wet": ["Rain"]}), days, prior=jbn.Dirichlet(1.0))
    >>> print(np.array(net.table("Wet")).round(2))
    [[0.6  0.4 ]
     [0.33 0.67]]
    """
    check_objective(model, objective, l2)
    groups = named_groups(tied, model)
    if not isinstance(model, MarkovNetwork):
        return fit_directed(model, data, prior, weights, states, progress, groups)
    if objective == "likelihood":
        raise ArgumentError(
            "Maximum likelihood by counting needs the directed edges of a Bayesian network, and a MarkovNetwork has "
            "none. Pass objective='pseudo-likelihood', or where log Z fits the memory budget, use jbn.fit_gradient."
        )
    if prior is not None or states is not None:
        raise ArgumentError("A MarkovNetwork has its states, and takes no prior. To regularise the fit, pass l2.")
    return fit_pseudo_likelihood(model, data, weights, l2, progress)
