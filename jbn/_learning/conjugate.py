"""Fitting by counting: point estimates, and the whole posterior of the tables."""

from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

from jbn._arrays import AnyArray, is_traced, namespace, to_device
from jbn._errors import ArgumentError, FitWarning, warn
from jbn._graph.dag import DAG
from jbn._learning import dirichlet
from jbn._learning.batches import Observations, Weights
from jbn._learning.counting import Counter
from jbn._learning.layout import States
from jbn._learning.priors import Dirichlet, Prior, check_prior, prior_counts
from jbn._model.arguments import check_key
from jbn._model.network import Network
from jbn._model.structure import Structure


def fit(
    model: DAG | Network,
    data: Observations,
    *,
    prior: Prior | None = None,
    weights: Weights = None,
    states: States | None = None,
    progress: bool = True,
) -> Network:
    """Estimate every table from complete rows: by maximum likelihood, or with a prior as the posterior mean.

    Of a `Network` only the graph and the states are used. A `DAG` gets its states from `states`, and otherwise from
    the data: in a categorical column's order, or else sorted. `data` may be a stream of batches. `weights` gives a
    number for each row, or names the column that holds them.

    >>> import jbn
    >>> days = {"Rain": ["no", "no", "no", "yes"], "Wet": ["no", "no", "yes", "yes"]}
    >>> net = fit(jbn.DAG({"Wet": ["Rain"]}), days, prior=jbn.Dirichlet(1.0))
    >>> print(np.array(net.table("Wet")).round(2))
    [[0.6  0.4 ]
     [0.33 0.67]]
    """
    check_prior(prior)
    return estimate(Counter(model, states).add(data, weights, progress).finish(), prior)


def estimate(counter: Counter, prior: Prior | None) -> Network:
    structure = counter.structure
    amounts = counter.counts + prior_counts(structure, prior)
    if not is_traced(amounts):
        _warn_of_unseen_rows(structure, amounts)
    return network_of(structure, dirichlet.shares(structure.rows, amounts), counter.layout.dtype)


def network_of(structure: Structure, entries: AnyArray, dtype: np.dtype[Any]) -> Network:
    return Network(to_device(entries.astype(dtype)), structure)


def _warn_of_unseen_rows(structure: Structure, amounts: AnyArray) -> None:
    rows = structure.rows
    if (unseen := rows.starts[(rows.totals(amounts) == 0) & (rows.lengths > 1)]).size:
        variable, parents = structure.locate(int(unseen[0]))
        given = ", ".join(f"{parent}={state}" for parent, state in parents.items())
        others = f", and likewise {len(unseen) - 1:,} other rows of the tables" if len(unseen) > 1 else ""
        warn(
            f"The data never shows {structure.domain.variables[variable]!r} given {given}{others}. Such a row is "
            "uniform. A prior, such as jbn.Dirichlet(1.0), says what to believe there.",
            FitWarning,
        )


def posterior(
    model: DAG | Network,
    data: Observations | None,
    *,
    prior: Prior,
    weights: Weights = None,
    states: States | None = None,
    progress: bool = True,
) -> "Posterior":
    """Return the belief about the tables after complete rows, or with `data=None` before any.

    The arguments are those of `fit`.

    >>> import jbn
    >>> belief = posterior(jbn.DAG({"Toss": []}), {"Toss": [1] * 7 + [0] * 3}, prior=jbn.Beta(2, 2))
    >>> print(belief["Toss"], f"{np.exp(belief.log_marginal_likelihood):.6g}")
    Dirichlet([5.0, 9.0]) 0.000932401
    """
    check_prior(prior, required=True)
    counter = Counter(model, states)
    if data is not None:
        counter.add(data, weights, progress).finish()
    elif stateless := counter.layout.stateless():
        raise ArgumentError(f"With no data, the states of {stateless[0]!r} must come from a Network or from `states`.")
    alpha = prior_counts(counter.structure, prior, required=True)
    return Posterior(alpha, counter.counts, counter.structure, counter.layout.dtype)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """A belief about a network's tables: an independent Dirichlet for each row. Make one with `posterior`."""

    _prior: AnyArray
    _counts: AnyArray
    _structure: Structure = field(metadata={"static": True})
    _dtype: np.dtype[Any] = field(metadata={"static": True})

    def mean(self) -> Network:
        """The expected tables. This network is also the predictive distribution of one more case."""
        return self._network(self._structure.rows.normalize(self._alpha))

    def mode(self) -> Network:
        """The most probable tables."""
        return self._network(dirichlet.mode(self._structure.rows, self._alpha))

    def sample(self, key: jax.Array) -> Network:
        """Draw a network. Mapping a query over keys gives its error bars.

        >>> import jbn
        >>> belief = posterior(jbn.examples.sprinkler(), None, prior=jbn.Dirichlet(1.0))
        >>> ask = lambda key: jbn.query(belief.sample(key), "Rain", {"Wet": 1}).values[1]
        >>> print(f"{jax.vmap(ask)(jax.random.split(jax.random.key(0), 4000)).mean():.1f}")
        0.5
        """
        check_key(key)
        return self._network(dirichlet.draw(key, self._structure.rows, self._alpha, self._dtype))

    def interval(self, variable: str, level: float = 0.95) -> tuple[jax.Array, jax.Array]:
        """The ends of the central credible interval of each entry of a variable's table."""
        return self[variable].interval(level)

    def update(self, data: Observations, *, weights: Weights = None, progress: bool = True) -> "Posterior":
        """The belief after more rows. They must use the same states."""
        return replace(self, _counts=self._parts[1] + self._count(data, weights, progress))

    @property
    def log_marginal_likelihood(self) -> Any:
        """The log-probability of all rows so far, with the tables integrated out. It is float64 unless traced."""
        return dirichlet.log_marginal_likelihoods(self._structure.rows, *self._parts).sum()

    def log_predictive(self, data: Observations, *, weights: Weights = None) -> Any:
        """The log-probability of more complete rows, all together, with the tables integrated out."""
        counts = self._count(data, weights, False)
        return dirichlet.log_marginal_likelihoods(self._structure.rows, self._alpha, counts).sum()

    def __getitem__(self, variable: str) -> Dirichlet:
        """The belief about one variable's table."""
        position = self._structure.domain.position(variable)
        table = self._alpha[self._structure.span(position)].reshape(self._structure.shapes[position])
        return Dirichlet.tree_unflatten(None, [table])

    __iter__ = None  # `__getitem__` takes names, so Python must not try it with 0, 1, 2

    def __repr__(self) -> str:
        over = f"Posterior over the tables of {len(self._structure.families)} variables"
        if not isinstance(self._counts, np.ndarray):
            return over
        rows = self._counts[self._structure.span(0)].sum()
        return f"{over}, after {rows:,.12g} rows; log marginal likelihood {self.log_marginal_likelihood:.6g}"

    @property
    def _parts(self) -> tuple[AnyArray, AnyArray]:
        if self._counts.ndim != 1:
            raise ArgumentError("This is a stack of posteriors. Map over it with jax.vmap.")
        prior, counts = (x if is_traced(x) else np.asarray(x, np.float64) for x in (self._prior, self._counts))
        return prior, counts

    @property
    def _alpha(self) -> AnyArray:
        return namespace(*self._parts).add(*self._parts)

    def _network(self, entries: AnyArray) -> Network:
        return network_of(self._structure, entries, self._dtype)

    def _count(self, data: Observations, weights: Weights, progress: bool) -> AnyArray:
        return Counter(Network(self._prior.astype(self._dtype), self._structure)).add(data, weights, progress).counts
