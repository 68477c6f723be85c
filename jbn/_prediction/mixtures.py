"""Means, quantiles and draws of a mixture for each row. Its fields are NumPy's, `[rows, components]`."""

from typing import Any

import jax
import numpy as np
from scipy.special import log_ndtr, ndtri, ndtri_exp

from jbn._arrays import Host
from jbn._model.results import Mixture


def fields_of(mixture: Mixture) -> tuple[Host, Host, Host]:
    """The weights, means and standard deviations in float64. A component of weight 0 has a mean and a spread of 0."""
    weights, means, variances = (np.asarray(x, np.float64) for x in (mixture.weights, mixture.means, mixture.variances))
    means, variances = (np.where(weights == 0, 0, x) for x in (means, variances))
    return weights / weights.sum(1, keepdims=True), means, np.sqrt(variances)


def is_normal(mixture: Mixture) -> bool:
    """Whether every component is a normal or a point mass."""
    return type(mixture) is Mixture


def means(mixture: Mixture) -> Host:
    """Where a tail is too heavy for a mean, it is the median."""
    weights, centers, _ = fields_of(mixture)
    with np.errstate(invalid="ignore"):
        values: Host = (weights * centers).sum(1)
    if len(rows := np.flatnonzero(~np.isfinite(values) & ~np.isnan(weights[:, 0]))):
        values[rows] = quantiles(taken(mixture, rows), 0.5)
    return values


def quantiles(mixture: Mixture, share: float) -> Host:
    """Bisection is slow, so it is kept for the rows that have several components, and for only those components."""
    weights, centers, scales = fields_of(mixture)
    if is_normal(mixture) and not scales.any():
        order = centers.argsort(1)
        rank = (np.take_along_axis(weights, order, 1).cumsum(1) < share).sum(1)
        ranked = np.take_along_axis(centers, order, 1)[np.arange(len(rank)), np.minimum(rank, order.shape[1] - 1)]
        return np.where(np.isnan(weights[:, 0]), np.nan, ranked)
    with np.errstate(invalid="ignore"):
        values, live = (weights * (centers + ndtri(share) * scales)).sum(1), (weights > 0).sum(1)
    sizes = np.where(live > is_normal(mixture), 2 ** np.ceil(np.log2(np.maximum(live, 1))), 0).astype(int)
    for size in np.unique(sizes[sizes > 0]).tolist():
        rows = np.flatnonzero(sizes == size)
        kept = np.argsort(-weights[rows], 1)[:, :size]
        values[rows] = taken(mixture, (rows[:, None], kept)).quantile(share)
    return np.asarray(values)


def draws(mixture: Mixture, generator: np.random.Generator) -> Host:
    weights, centers, scales = fields_of(mixture)
    if not is_normal(mixture):
        return np.asarray(mixture.quantile(generator.uniform(2**-24, 1 - 2**-24, len(weights))), np.float64)
    codes = choices(weights, generator)
    chosen = np.arange(len(weights)), codes
    return np.where(codes < 0, np.nan, centers[chosen] + scales[chosen] * generator.standard_normal(len(weights)))


def choices(probabilities: Host, generator: np.random.Generator) -> Host:
    """A place in each row, with those probabilities, or -1 if they are NaN."""
    totals = probabilities.cumsum(1)
    places = (totals <= generator.random((len(totals), 1)) * totals[:, -1:]).sum(1)
    return np.where(np.isnan(totals[:, -1]), -1, places)


def taken(posterior: Any, index: object) -> Any:
    """Index an array, or each field of a mixture."""
    return jax.tree.map(lambda x: x[index], posterior)


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def squared_normal_scores(mixture: Mixture, x: Host, slack: Host, floor: float) -> tuple[Host, Host]:
    """z^2 where Phi(z) is the CDF at x, and whether any other x was possible. No tail is less than `floor`.

    Where the CDF jumps at x, as a count's does, it is the mean of z^2 over the jump, so its expectation stays 1.
    A point mass is at x if it is within `slack`.
    """
    tails = _normal_tails(mixture, x, slack) if is_normal(mixture) else _general_tails(mixture, x)
    below, at_most, above, at_least = np.minimum(np.maximum(tails, np.log(floor)), 0)
    outer, inner = np.where(at_most < at_least, [below, at_most], [above, at_least])
    ends, jump = ndtri_exp([outer, inner]), -np.expm1(outer - inner)
    moments = np.where(np.isfinite(ends), ends * np.exp(-(ends**2) / 2 - inner), 0) / np.sqrt(2 * np.pi)
    squares = np.where(jump > 1e-3, 1 + (moments[0] - moments[1]) / jump, ends[1] ** 2)
    return squares, ~(np.maximum(below, above) <= np.log(floor))


def _normal_tails(mixture: Mixture, x: Host, slack: Host) -> Host:
    """The logs of P(X < x), P(X <= x), P(X > x) and P(X >= x)."""
    weights, centers, scales = fields_of(mixture)
    rows, live = np.nonzero(weights != 0)
    logs, apart, spread = np.log(weights[rows, live]), x[rows] - centers[rows, live], scales[rows, live]
    z = np.where(spread == 0, np.copysign(np.inf, apart), apart / spread)
    is_hit, starts = (spread == 0) & (abs(apart) <= slack[rows]), np.searchsorted(rows, np.arange(len(x)))
    sides = log_ndtr(z), log_ndtr(-z)
    terms = (logs + np.where(is_hit, at_hit, side) for side in sides for at_hit in (-np.inf, 0))
    return np.array([np.logaddexp.reduceat(term, starts) for term in terms])


def _general_tails(mixture: Mixture, x: Host) -> Host:
    """The same for any kinds, with NaN outside the support. A tail that underflows the dtype is raised to its least."""
    at = x.astype(mixture.means.dtype)
    before = np.nextafter(at, at.dtype.type(-np.inf))
    tails = np.array([tail(point) for tail in (mixture.cdf, mixture.survival) for point in (before, at)], np.float64)
    tails = tails[[0, 1, 3, 2]]
    tails[1::2] = np.maximum(tails[1::2], np.finfo(at.dtype).tiny)
    return np.where(np.asarray(mixture.log_density(at)) == -np.inf, np.nan, np.log(tails))
