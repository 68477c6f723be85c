"""Bayesian model averaging over which features depend on the class, in closed form.

The prior and the marginal likelihood of a structure are both products over the features. So the sum over all 2^n
structures is a product of n sums of two terms, and each of those sums is a table (Dash and Cooper, 2002).
"""

import jax
import numpy as np

from jbn._arrays import AnyArray, namespace
from jbn._graph import DAG
from jbn._learning.data import Observations, States, Weights
from jbn._learning.estimation import network_of
from jbn._learning.priors import EdgePrior, Prior, check_prior, dirichlet, edge_log_odds, prior_counts
from jbn._learning.statistics import Counter, sums_by
from jbn._model import Network, dtype_of
from jbn._model.layout import Structure, intern_structure
from jbn._runtime import to_device
from jbn.naive_bayes._fitting import Features, count


def average(
    data: Observations,
    target: str,
    *,
    prior: Prior,
    edge_prior: EdgePrior = 0.5,
    features: Features = None,
    weights: Weights = None,
    states: States | None = None,
    progress: bool = True,
) -> Network:
    """Return the single network whose predictions equal the posterior average over all tables and all sets of edges.

    `edge_prior` is the prior probability that a feature depends on the class: one number, a mapping from features to
    numbers, or an `EdgePenalty`. `prior` must fit a feature's table both with and without the class as its parent. The
    other arguments are those of `fit`.

    >>> import jbn
    >>> rows = {"Y": [0, 0, 0, 0, 1, 1, 1, 1], "X1": [0, 0, 0, 0, 1, 1, 1, 0], "X2": [0, 1, 0, 1, 0, 1, 1, 0]}
    >>> net = average(rows, "Y", prior=jbn.Dirichlet(1.0))
    >>> print(np.array(jbn.naive_bayes.predict(net, {"X1": 1, "X2": 0})["Y"]).round(3))
    [0.248 0.752]
    """
    check_prior(prior, required=True)
    counter = count(data, target, features, weights, states, progress, discrete_only=True)
    return averaged(counter, prior, edge_prior)[0]


def edge_posteriors(
    data: Observations,
    target: str,
    *,
    prior: Prior,
    edge_prior: EdgePrior = 0.5,
    features: Features = None,
    weights: Weights = None,
    states: States | None = None,
    progress: bool = True,
) -> dict[str, jax.Array]:
    """Return the posterior probability that each feature depends on the class. The arguments are those of `average`.

    >>> import jbn
    >>> rows = {"Y": [0, 0, 0, 0, 1, 1, 1, 1], "X1": [0, 0, 0, 0, 1, 1, 1, 0], "X2": [0, 1, 0, 1, 0, 1, 1, 0]}
    >>> {name: round(float(p), 3) for name, p in edge_posteriors(rows, "Y", prior=jbn.Dirichlet(1.0)).items()}
    {'X1': 0.834, 'X2': 0.412}
    """
    check_prior(prior, required=True)
    counter = count(data, target, features, weights, states, progress, discrete_only=True)
    net, posteriors = averaged(counter, prior, edge_prior)
    return {name: to_device(p) for name, p in zip(net.variables[1:], posteriors.astype(dtype_of(net)), strict=True)}


def averaged(counter: Counter, prior: Prior, edge_prior: EdgePrior) -> tuple[Network, AnyArray]:
    """Return the averaged network, and each edge's posterior probability. The class is the counter's first variable."""
    connected, counts = counter.discrete("Averaging").structure, counter.counts
    target, *features = connected.domain.variables
    disconnected = intern_structure(connected.domain, DAG(dict.fromkeys(connected.domain.variables, ())))
    variable_of = np.repeat(np.arange(len(connected.shapes)), np.diff(connected.offsets))
    # For each entry of the tables with edges, the entry for the same state in the tables without.
    states = np.arange(len(counts)) - connected.rows.starts[connected.rows.row_of]
    state_of = np.take(disconnected.offsets, variable_of) + states
    marginal_counts = sums_by(state_of, counts, disconnected.offsets[-1])
    without_edge, log_marginal_without = _integrate(disconnected, prior, marginal_counts)
    with_edge, log_marginal_with = _integrate(connected, prior, counts, without_edge[state_of])

    log_odds = edge_log_odds(edge_prior, target, features) + (log_marginal_with - log_marginal_without)[1:]
    xp = namespace(log_odds, with_edge)
    present, absent = (xp.append(xp.exp(-xp.logaddexp(0, sign * log_odds)), 0.5) for sign in (-1, 1))
    # The class has the same table in both structures, so its weights, which are at index -1, need only sum to 1.
    entries = present[variable_of - 1] * with_edge + absent[variable_of - 1] * without_edge[state_of]
    return network_of(connected, entries, counter.layout.dtype), present[:-1]


def _integrate(
    tables: Structure, prior: Prior, counts: AnyArray, against: AnyArray = None
) -> tuple[AnyArray, AnyArray]:
    """Return the posterior mean of the tables, and each table's log marginal likelihood.

    The latter is relative to the likelihood under the entries `against`, which are by default that mean.
    """
    alpha = prior_counts(tables, prior, required=True)
    mean = tables.rows.normalize(alpha + counts)
    by_row = dirichlet.log_marginal_likelihoods(tables.rows, alpha, counts, mean if against is None else against)
    variable_of_row = np.searchsorted(tables.offsets, tables.rows.starts, side="right") - 1
    return mean, sums_by(variable_of_row, by_row, len(tables.shapes))
