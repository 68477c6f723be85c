"""The whole posterior of the parameters, from complete rows."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

from jbn._arguments import check_key
from jbn._arrays import AnyArray, has_tracers, namespace, widened
from jbn._cpd import Kind, cpd_of
from jbn._errors import ArgumentError, ImpossibleEvidenceError, listing
from jbn._graph import DAG
from jbn._learning.data import Observations, States, Weights
from jbn._learning.estimation import estimated, network_of, warn_of_rounding
from jbn._learning.priors import (
    Belief,
    Dirichlet,
    Prior,
    check_prior,
    checked_counts,
    covers_gaussians,
    dirichlet,
    gaussian_priors,
    prior_counts,
)
from jbn._learning.statistics import Counter, Scatter
from jbn._model import Network, parts_of, with_regressions
from jbn._model.layout import Regressions, Structure
from jbn._model.variables import Domain
from jbn._runtime import across_devices


@across_devices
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
    custom_cpds = parts_of(model).custom_cpds if isinstance(model, Network) else ()
    _require_conjugate([counter.structure.domain.variables[v] for v in (*uncounted, *custom_cpds)])
    if data is not None:
        read = counter.add(data, weights, progress).layout
        _require_possible(counter.finish(read.parents_of_discrete() if covers_gaussians(prior) else read.domain.names))
    elif stateless := counter.layout.stateless():
        raise ArgumentError(f"With no data, the states of {stateless[0]!r} must come from a Network or from `states`.")
    layout = counter.layout.regressions
    _require_conjugate([layout.name(one) for one in layout if one.kind is not Kind.GAUSSIAN])
    beliefs = {
        v: Belief(one, counter.statistics.get(v) or Scatter.none(len(one.count), len(layout.of[v].inputs) + 1))
        for v, one in gaussian_priors(layout, prior, required=True).items()
    }
    alpha = prior_counts(counter.structure, prior, required=True)
    return Posterior(alpha, counter.counts, beliefs, counter.structure, layout, counter.layout.dtype)


def _require_conjugate(others: list[str]) -> None:
    if others:
        raise ArgumentError(
            f"No prior here is conjugate to the CPD of {listing(others)}. For an estimate, use jbn.fit."
        )


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """A belief about a network's parameters, with each row of each CPD independent. Make one with `posterior`."""

    _prior: AnyArray
    _counts: AnyArray
    _beliefs: dict[int, Belief]
    _structure: Structure = field(metadata={"static": True})
    _layout: Regressions = field(metadata={"static": True})
    _dtype: np.dtype[Any] = field(metadata={"static": True})

    def mean(self) -> Network:
        """The expected tables, coefficients and variances. If discrete, it is also the predictive of one more case."""
        statistics = {v: belief.data for v, belief in self._gaussians.items()}
        coefficients = estimated(self._layout, statistics, {v: belief.prior for v, belief in self._gaussians.items()})
        return self._network(self._structure.rows.normalize(self._alpha), [coefficients])

    def mode(self) -> Network:
        """The most probable parameters."""
        return self._network(
            dirichlet.mode(self._structure.rows, self._alpha), map(Belief.mode, self._gaussians.values())
        )

    def sample(self, key: jax.Array) -> Network:
        """Draw a network. Mapping a query over keys gives its error bars.

        >>> import jbn
        >>> belief = posterior(jbn.examples.sprinkler(), None, prior=jbn.Dirichlet(1.0))
        >>> ask = lambda key: jbn.query(belief.sample(key), "Rain", {"Wet": 1}).values[1]
        >>> print(f"{jax.vmap(ask)(jax.random.split(jax.random.key(0), 4000)).mean():.1f}")
        0.5
        """
        check_key(key)
        rows = [belief.draw(jax.random.fold_in(key, v)) for v, belief in self._gaussians.items()]
        tables = jax.random.fold_in(key, len(self._layout.families)) if rows else key
        return self._network(dirichlet.draw(tables, self._structure.rows, self._alpha, self._dtype), rows)

    def interval(self, variable: str, level: float = 0.95) -> tuple[Any, Any]:
        """The ends of the central credible interval of each entry of a table, or as two `LinearGaussian`."""
        if (v := self._domain.position(variable, continuous=True)) not in self._beliefs:
            return self[variable].interval(level)
        if not 0 <= level <= 1 or has_tracers(self._beliefs[v]):
            raise ArgumentError(f"The interval of {variable!r} needs a concrete posterior, and a level from 0 to 1.")
        self._flat(map(Belief.mode, self._gaussians.values()))  # the ends are as coarse as the mode
        ends = (rows.reshape(*self._layout.of[v].shape, -1) for rows in self._gaussians[v].interval(level))
        low, high = (cpd_of(Kind.GAUSSIAN, rows.astype(self._dtype), 0) for rows in ends)
        return low, high

    @across_devices
    def update(self, data: Observations, *, weights: Weights = None, progress: bool = True) -> "Posterior":
        """The belief after more rows. They must use the same states."""
        counter = self._count(data, weights, progress)
        return replace(self, _counts=self._parts[1] + counter.counts, _beliefs=_after(self._unscaled, counter))

    @property
    def log_marginal_likelihood(self) -> AnyArray:
        """The log-probability of all rows so far, with the parameters integrated out. It is float64 unless traced."""
        return dirichlet.log_marginal_likelihoods(self._structure.rows, *self._parts).sum() + _evidence(self._gaussians)

    @across_devices
    def log_predictive(self, data: Observations, *, weights: Weights = None) -> AnyArray:
        """The log-probability of more complete rows, all together, with the parameters integrated out."""
        counter = self._count(data, weights, False)
        gained = _evidence(_after(self._gaussians, counter)) - _evidence(self._gaussians)
        return dirichlet.log_marginal_likelihoods(self._structure.rows, self._alpha, counter.counts).sum() + gained

    def __getitem__(self, variable: str) -> Dirichlet:
        """The belief about one variable's table."""
        position = self._domain.position(variable)
        table = self._alpha[self._structure.span(position)].reshape(self._structure.shapes[position])
        return Dirichlet.tree_unflatten(None, [table])

    __iter__ = None  # `__getitem__` takes names, so Python must not try it with 0, 1, 2

    def __repr__(self) -> str:
        over = f"Posterior over the {'CPDs' if self._beliefs else 'tables'} of {len(self._layout.families)} variables"
        if not isinstance(self._counts, np.ndarray):
            return over
        rows = (
            next(iter(self._beliefs.values())).data.count if self._beliefs else self._counts[self._structure.span(0)]
        ).sum()
        return f"{over}, after {rows:,.12g} rows; log marginal likelihood {self.log_marginal_likelihood:.6g}"

    @property
    def _parts(self) -> tuple[AnyArray, AnyArray]:
        if self._counts.ndim != 1:
            raise ArgumentError("This is a stack of posteriors. Map over it with jax.vmap.")
        prior, counts = (checked_counts(widened(x), "posterior") for x in (self._prior, self._counts))
        return prior, counts

    @property
    def _alpha(self) -> AnyArray:
        return namespace(*self._parts).add(*self._parts)

    @property
    def _gaussians(self) -> dict[int, Belief]:
        """A prior that follows the data is scaled anew after each update, so the order of the rows does not matter."""
        return {v: belief.scaled() for v, belief in self._unscaled.items()}

    @property
    def _unscaled(self) -> dict[int, Belief]:
        return {v: _checked(jax.tree.map(widened, belief)) for v, belief in self._beliefs.items()}

    @property
    def _domain(self) -> Domain:
        return self._layout.domain

    def _network(self, entries: AnyArray, rows: Iterable[AnyArray]) -> Network:
        return with_regressions(network_of(self._structure, entries, self._dtype), self._flat(rows), self._layout)

    def _flat(self, rows: Iterable[AnyArray]) -> AnyArray:
        """All the coefficients in the network's dtype, with a warning if that cannot hold them."""
        pieces = [np.zeros(0, self._dtype), *(x.ravel() for x in rows)]
        flat, statistics = namespace(*pieces).concatenate(pieces), {v: x.data for v, x in self._beliefs.items()}
        if not has_tracers(statistics):
            warn_of_rounding(self._layout, statistics, flat, self._dtype)
        return flat.astype(self._dtype)

    def _count(self, data: Observations, weights: Weights, progress: bool) -> Counter:
        counter = Counter(self._network(self._prior, [np.zeros(self._layout.length)]))
        return _require_possible(counter.add(data, weights, progress))


def _checked(belief: Belief) -> Belief:
    prior, data = belief
    positive = {name: x for name in ("count", "shape", "rate") if (x := getattr(prior, name)) is not None}
    prior = replace(prior, **{name: checked_counts(x, "posterior") for name, x in positive.items()})
    return Belief(prior, data._replace(count=checked_counts(data.count, "posterior")))


def _after(beliefs: Mapping[int, Belief], counter: Counter) -> dict[int, Belief]:
    more = counter.statistics
    return {v: x._replace(data=x.data.plus(more[v])) if v in more else x for v, x in beliefs.items()}


def _evidence(beliefs: Mapping[int, Belief]) -> AnyArray:
    return sum(belief.log_marginal_likelihood() for belief in beliefs.values())


def _require_possible(counter: Counter) -> Counter:
    if counter.impossible:
        raise ImpossibleEvidenceError(
            f"These rows contradict a Deterministic CPD: {listing(sorted(set(counter.impossible)))}."
        )
    return counter


def contents_of(belief: Posterior) -> tuple[Network, AnyArray, AnyArray, dict[int, Belief]]:
    """A network of the same form whose numbers are zero, the prior's counts, the data's, and the Gaussian beliefs."""
    outline = belief._network(np.zeros(belief._structure.offsets[-1]), [np.zeros(belief._layout.length)])
    return outline, belief._prior, belief._counts, belief._beliefs
