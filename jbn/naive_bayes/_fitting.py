"""Fitting a classifier, in closed form or by gradient."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np

from jbn._errors import ArgumentError, EvidenceError, listing
from jbn._graph import DAG, as_names
from jbn._learning.data import Observations, States, Weights, empty_data, find_header, is_stream, named_columns, select
from jbn._learning.estimation import estimate
from jbn._learning.gradient import Descent, descend, make_objective
from jbn._learning.iterative import Fit, check_informed, survey_data
from jbn._learning.priors import Prior, check_prior
from jbn._learning.statistics import Counter
from jbn._model import Network, domain_of, dtype_of
from jbn._model.data import Data, Encoded, Evidence, cases_of, check_range
from jbn._model.variables import Domain, spellings
from jbn._runtime import across_devices
from jbn.naive_bayes._prediction import class_position, log_joint

if TYPE_CHECKING:
    from optax import GradientTransformation

Features = str | Iterable[str] | None


@across_devices
def fit(
    data: Observations,
    target: str,
    *,
    prior: Prior | None,
    features: Features = None,
    weights: Weights = None,
    states: States | None = None,
    progress: bool = True,
) -> Network:
    """Fit a classifier of `target` from the other columns, or from `features`, by counting.

    A feature's cell may be missing. A continuous feature is Gaussian given the class. The other arguments are those of
    `jbn.fit`.

    >>> import jbn
    >>> mail = {"spam": ["yes", "yes", "no", "no"], "offer": [1, 1, 0, None], "agenda": [0, 0, 1, 1]}
    >>> print(np.array(fit(mail, "spam", prior=jbn.Dirichlet(1.0)).table("offer")).round(2))
    [[0.67 0.33]
     [0.25 0.75]]
    """
    check_prior(prior)
    return estimate(count(data, target, features, weights, states, progress), prior)


def count(
    data: Observations,
    target: str,
    features: Features,
    weights: Weights,
    states: States | None,
    progress: bool,
    *,
    discrete_only: bool = False,
) -> Counter:
    """The sufficient statistics of the classifier. The class is their first variable."""
    first = data
    if is_stream(data):
        tables = data if isinstance(data, Iterable) else data()
        tables = iter(tables if is_stream(tables) else [tables])
        if (first := next(tables, None)) is None:
            raise empty_data(0)
        data = itertools.chain([first], tables)
    dag = _graph(first, target, features, weights)
    if features is not None and is_stream(data):
        data = (select(table, dag.variables, weights) for table in data)
    elif features is not None:
        data = select(data, dag.variables, weights)
    counter = Counter(dag, states, skip_leaves=True).add(data, weights, progress)
    _require_discrete_target(counter.layout.domain)
    return counter.finish(discrete=dag.variables if discrete_only else dag.variables[:1])


def _require_discrete_target(domain: Domain) -> None:
    if (target := domain.names[0]) in domain.continuous:
        raise EvidenceError(
            f"The target {target!r} holds measurements, and a class must be a label. List its `states`."
        )


def star(target: str, features: Iterable[str]) -> DAG:
    """The graph of naive Bayes."""
    return DAG({target: (), **dict.fromkeys(features, (target,))})


def _graph(table: Evidence, target: str, features: Features, weights: Weights) -> DAG:
    headers = list(table.observed) if isinstance(table, Encoded) else [header for header, _ in named_columns(table)]
    names = [spellings(header)[0] for header in headers]
    label = find_header(headers, target, "the target")
    others = {label, find_header(headers, weights, "the weights")} if isinstance(weights, str) else {label}
    if features is None:
        return star(names[label], (name for place, name in enumerate(names) if place not in others))
    exact = {name: place for place, name in enumerate(names)}
    chosen = [exact[name] if name in exact else find_header(headers, name, "a feature") for name in as_names(features)]
    if both := [names[place] for place in chosen if place in others]:
        raise ArgumentError(f"The features must not include the target or the weights, but they hold {listing(both)}.")
    return star(names[label], (names[place] for place in chosen))


@across_devices
def fit_gradient(
    data: Observations,
    target: str,
    optimizer: "GradientTransformation",
    *,
    num_steps: int,
    prior: Prior | None,
    discriminative: bool = False,
    key: jax.Array | None = None,
    batch_size: int | None = None,
    features: Features = None,
    weights: Weights = None,
    states: States | None = None,
    tol: float = 1e-3,
    progress: bool = True,
) -> Fit:
    """Fit a classifier with an optax optimiser, starting from uniform tables. A row's class may be missing too.

    `discriminative` maximises the conditional likelihood P(class | features), which predicts better when the features
    are dependent given the class. The other arguments are those of `jbn.fit_gradient`.

    >>> import jbn, optax
    >>> twins = {"Y": [0, 0, 0, 0, 1, 1, 1, 1], "X1": [0, 0, 0, 1, 0, 1, 1, 1], "X2": [0, 0, 0, 1, 0, 1, 1, 1]}
    >>> result = fit_gradient(twins, "Y", optax.adam(0.1), num_steps=200, prior=None, discriminative=True)
    >>> print(np.array(jbn.naive_bayes.predict(result.network, {"X1": 1, "X2": 1})["Y"]).round(2))
    [0.25 0.75]
    """
    check_prior(prior)
    if is_stream(data):
        raise ArgumentError("fit_gradient takes one table. For a stream, call jbn.gradient_step on each batch.")
    dag = _graph(data, target, features, weights)
    chosen = data if features is None else select(data, dag.variables, weights)
    survey = survey_data(dag, chosen, weights, states, discrete=dag.variables[:1])
    _require_discrete_target(domain_of(survey.start))
    if not survey.summary.observed[0]:
        raise EvidenceError(f"Every cell is empty in the column of the target {dag.variables[0]!r}.")
    check_informed(survey, ())
    assert survey.batch is not None
    check_range(survey.batch.data, dtype_of(survey.start))
    summary, loss = survey.summary, _RowLoss(bool(discriminative))
    objective = make_objective(survey.start, summary.total_weight, summary.sizes, loss, prior)
    return descend(objective, survey, Descent(optimizer, num_steps, key, batch_size, tol, progress))


@dataclass(frozen=True)
class _RowLoss:
    """Each row's -log P(class, features), or -log P(class | features). Equal instances share compiled code."""

    discriminative: bool

    def __call__(self, net: Network, rows: Data) -> jax.Array:
        data = cases_of(rows)
        position, (logs, offset) = class_position(net), log_joint(net, data)
        codes = data.codes[..., position, None]
        soft_label = data.log_likelihood(position) if position in data.likelihoods else 0
        log_label = jnp.where((codes < 0) | (codes == np.arange(logs.shape[-1])), soft_label, -np.inf)
        labelled = jax.nn.logsumexp(logs + log_label, -1)
        return jax.nn.logsumexp(logs, -1) - labelled if self.discriminative else -labelled - offset[..., 0]
