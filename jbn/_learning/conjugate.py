"""Fitting by counting: point estimates, and the whole posterior of the tables."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

from jbn._arrays import AnyArray, Host, is_traced, namespace, to_device
from jbn._cpd.base import CPD
from jbn._errors import ArgumentError, FitWarning, ImpossibleEvidenceError, listing, warn
from jbn._graph.dag import DAG
from jbn._learning import dirichlet
from jbn._learning.batches import Observations, Weights
from jbn._learning.counting import Counter
from jbn._learning.inner import fit_own_kind, fit_rows
from jbn._learning.layout import States
from jbn._learning.priors import Dirichlet, Prior, check_prior, prior_counts
from jbn._model.arguments import check_key
from jbn._model.building import splice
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

    Of a `Network` the graph, the states and the kinds of CPD are used.
    A `DAG` gets its states from `states`, and otherwise from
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
    counter = Counter(model, states).add(data, weights, progress).finish()
    return estimate(counter, prior, model._own_kinds if isinstance(model, Network) else {})


def estimate(counter: Counter, prior: Prior | None, own_kinds: Mapping[int, CPD] | None = None) -> Network:
    structure, own = counter.structure, dict(own_kinds or {})
    alpha = prior_counts(structure, prior)
    amounts, dtype = counter.counts + alpha, counter.layout.dtype

    def part(flat: AnyArray, v: int) -> AnyArray:
        return flat[structure.span(v)].reshape(structure.shapes[v])

    if not is_traced(amounts):
        _warn_of_unseen_rows(structure, amounts + ~free_entries(structure, own))
    if counter.impossible:
        warn(f"These rows contradict a Deterministic CPD: {listing(sorted(set(counter.impossible)))}.", FitWarning)
    entries = dirichlet.shares(structure.rows, amounts)
    if rows := {v: fit_rows(structure.forms[v], part(alpha, v), *cases) for v, cases in counter.cases.items()}:
        # Unsound traced data has made the counts NaN.
        entries = splice(structure, entries, rows, dtype) + 0 * amounts
    own = {v: fit_own_kind(cpd, part(amounts, v)) for v, cpd in own.items()}
    return network_of(structure, entries, dtype, own)


def network_of(
    structure: Structure, entries: AnyArray, dtype: np.dtype[Any], own: dict[int, CPD] | None = None
) -> Network:
    return Network(to_device(entries.astype(dtype)), structure, own or {})


def free_entries(structure: Structure, fixed: Iterable[int]) -> Host:
    free = np.ones(len(structure.families), bool)
    free[list(fixed)] = False
    return np.repeat(free, np.diff(structure.offsets))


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
    uncounted = [v for v, form in counter.structure.forms.items() if not form.countable]
    if others := [model.variables[v] for v in (*uncounted, *getattr(model, "_own_kinds", ()))]:
        raise ArgumentError(
            f"A Dirichlet is not conjugate to the CPD of {listing(others)}. For an estimate, use jbn.fit."
        )
    if data is not None:
        _require_possible(counter.add(data, weights, progress).finish())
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
        counter = Counter(Network(self._prior.astype(self._dtype), self._structure))
        return _require_possible(counter.add(data, weights, progress)).counts


def _require_possible(counter: Counter) -> Counter:
    if counter.impossible:
        raise ImpossibleEvidenceError(
            f"These rows contradict a Deterministic CPD: {listing(sorted(set(counter.impossible)))}."
        )
    return counter
