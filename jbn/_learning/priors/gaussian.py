"""Least squares, and the conjugate belief about a linear Gaussian CPD."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special

from jbn._arrays import AnyArray, as_array, is_traced, matmul, may_be_set, namespace, nan_if, real_array
from jbn._errors import ArgumentError
from jbn._learning.priors.gamma import gamma_variates
from jbn._learning.statistics import Scatter
from jbn._runtime import cached_jit

ColumnSizes: TypeAlias = tuple[AnyArray, AnyArray]
"""The mean and the standard deviation of some columns."""

_WEAK = 0.01
"""How far the default shape exceeds 1. The belief about the variance is then worth a fiftieth of a row."""
_LEAST_STRENGTH = 1e-12
"""How far rows can weaken a prior that follows the data. It keeps the objective of a fit bounded."""
_ROUNDS = 4
"""Of solving for that strength. Each round roughly squares the error."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class NormalInverseGamma:
    """The conjugate prior of a `LinearGaussian`. Each field broadcasts over the discrete parents.

    The variance is inverse-gamma with `shape` and `rate`, so its mean is `rate / (shape - 1)`. Given it, the bias is
    normal around `mean` and each weight around `weights`, all with that variance divided by `count`.

    Without `mean`, `rate` and `weights`, the prior follows the data, so that a fit does not depend on the units. It
    is then stated for the standardised child and parents, where `mean` and `weights` are 0, the mean of the variance
    is 1, and `shape` is 1.01 by default. It gives way to a strong signal: in a configuration with n rows, p continuous
    parents and a residual sum of squares S > 0, `count` and `rate` shrink until the variance is at most
    S / (n - p - 3). If any of the three is given, the prior is in the data's own units and stays as given, and the
    defaults are `mean=0`, `shape=2`, `rate=1` and `weights=0`.

    >>> weak = NormalInverseGamma()
    >>> near_ten = NormalInverseGamma(mean=10, count=1, shape=2, rate=4)
    """

    mean: Any = None
    count: Any = 0.01
    shape: Any = None
    rate: Any = None
    weights: Any = None

    @property
    def _follows_data(self) -> bool:
        return self.mean is None and self.rate is None and self.weights is None

    @property
    def _parent_sizes(self) -> ColumnSizes:
        """The origin and the unit of each parent, in which the bias and the weights have their prior."""
        return 0 * self.weights, 0 * self.weights + 1

    def _spread(self, variable: str, given: tuple[int, ...], inputs: int) -> "NormalInverseGamma":
        """Check the fields, and give each a first axis for the configurations."""
        defaults = {"mean": 0.0, "shape": 2.0, "rate": 1.0, "weights": 0.0}
        if self._follows_data:
            defaults = {"shape": 1 + _WEAK}
        fields = {}
        for name, least in {"mean": -np.inf, "count": 0, "shape": 0, "rate": 0, "weights": -np.inf}.items():
            value = defaults.get(name) if getattr(self, name) is None else getattr(self, name)
            if value is None and name != "count":
                continue
            tail, array = (inputs,) if name == "weights" else (), real_array(value)
            what = f"In the prior of {variable!r}, `{name}` must"
            if array is None or not (is_traced(array) or ((array > least) & (array < np.inf)).all()):
                raise ArgumentError(f"{what} be {'finite' if least else 'finite and positive'}, not {value!r}.")
            try:
                spread = namespace(array).broadcast_to(nan_if((array <= least).any(), array * 1.0), given + tail)
            except ValueError:
                raise ArgumentError(f"{what} broadcast to {given + tail}, and has shape {array.shape}.") from None
            fields[name] = spread.reshape(math.prod(given), *tail)
        return NormalInverseGamma(**fields)

    def _distance(self, rows: AnyArray) -> AnyArray:
        """For each configuration, the squared distance of the coefficients from their prior means."""
        (origins, units), weights = self._parent_sizes, rows[:, :-2]
        at_origin = rows[:, -2] + (weights * origins).sum(1)
        return (((weights - self.weights) * units) ** 2).sum(1) + (at_origin - self.mean) ** 2

    def _pull(self, rows: AnyArray) -> AnyArray:
        """What the prior adds to half the residual sum of squares."""
        return self.rate + self.count * self._distance(rows) / 2

    def _cost(self, ratio: AnyArray) -> AnyArray:
        """The penalty for a ratio of the pull to the variance."""
        return ratio

    def _scaled(self, sizes: ColumnSizes) -> "NormalInverseGamma":
        """A spread prior in the units of the data, whose columns are the continuous parents and then the child."""
        if not self._follows_data:
            return self
        means, spreads = (namespace(x).broadcast_to(x, (len(self.count), len(x))) for x in sizes)
        rate = namespace(self.shape).maximum(self.shape - 1, _WEAK) * spreads[:, -1] ** 2
        parents = means[:, :-1], spreads[:, :-1]
        return _Standardized(means[:, -1], self.count, self.shape, rate, 0 * parents[1], parents)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class _Standardized(NormalInverseGamma):
    """A prior whose `mean` is for the child at its parents' means, with weights measured per standard deviation.

    Its size comes from the child's marginal spread, which a strong signal makes far larger than the noise. So its cost
    grows only logarithmically beyond `_limit`, as in Huber's loss. The slope of the cost is the prior's strength: the
    maximum of the penalised likelihood is the posterior mean under a conjugate prior with `count` and `rate` times it.
    """

    parent_sizes: Any = None

    @property
    def _parent_sizes(self) -> ColumnSizes:
        sizes: ColumnSizes = self.parent_sizes
        return sizes

    @property
    def _spare_rows(self) -> int:
        """Up to so many rows, a configuration gets the prior at full strength."""
        return int(self.weights.shape[1]) + 3

    @property
    def _limit(self) -> AnyArray:
        return namespace(self.shape).maximum(self.shape - 1, 0) + self._spare_rows / 2

    def _cost(self, ratio: AnyArray) -> AnyArray:
        xp, limit = namespace(ratio, self.shape), self._limit
        beyond = xp.maximum(ratio, limit)
        tail = limit * (1 + xp.log(beyond / limit)) + _LEAST_STRENGTH * (beyond - limit)
        return xp.where(ratio < limit, ratio, tail)

    def _strength(self, rows: AnyArray, variance: AnyArray) -> AnyArray:
        slope = self._limit * variance / self._pull(rows) + _LEAST_STRENGTH
        return namespace(slope).minimum(slope, 1)


def standard_deviations(means: AnyArray, variances: AnyArray) -> AnyArray:
    """A constant column has no spread, so its unit is its size, or 1 if it is zero."""
    xp = namespace(means, variances)
    varies = variances > (4 * np.finfo(variances.dtype).eps * means) ** 2
    return xp.where(varies, xp.sqrt(xp.where(varies, variances, 1)), xp.where(means == 0, 1, abs(means)))


def column_sizes(scatter: Scatter) -> ColumnSizes:
    """From the scatter of each column alone."""
    variances = scatter.squares[:, 0, 0] / namespace(*scatter).where(scatter.count > 0, scatter.count, 1)
    return scatter.mean[:, 0], standard_deviations(scatter.mean[:, 0], variances)


class Line(NamedTuple):
    """The least-squares fit in each configuration."""

    weights: AnyArray
    bias: AnyArray
    residual: AnyArray
    """The sum of squares that is left. It is 0 where only rounding is."""
    singular: AnyArray

    def rows(self, variance: AnyArray) -> AnyArray:
        xp = namespace(*self, variance)
        return xp.concatenate([self.weights, self.bias[:, None], xp.sqrt(variance)[:, None]], 1)


def least_squares(scatter: Scatter, regularized: bool = False) -> Line:
    xp, (count, mean, squares) = namespace(*scatter), scatter
    precision, identity = float(np.finfo(squares.dtype).eps), np.eye(mean.shape[1] - 1, dtype=squares.dtype)
    negligible, own = 1e-12 if precision < 1e-12 else 8 * precision, xp.diagonal(squares, 0, 1, 2)
    constant = own <= count[:, None] * (64 * precision * mean) ** 2 * (not regularized)
    # In units of each parent's spread, the size of an eigenvalue means the same whatever the data's units.
    units = xp.sqrt(xp.where(constant, 1, own))[:, :-1]
    correlations = squares[:, :-1, :-1] / units[:, :, None] / units[:, None]
    singular = constant[:, :-1].any(1)
    if len(identity) > 1 and not regularized:
        singular = singular | (xp.linalg.eigvalsh(correlations)[:, 0] <= 10 * negligible)
    shared = squares[:, :-1, -1] / units
    solved = xp.linalg.solve(xp.where(singular[:, None, None], identity, correlations), shared[..., None])[..., 0]
    residual = own[:, -1] - (solved * shared).sum(1)
    residual = xp.where(constant[:, -1] | (residual <= negligible * own[:, -1] * (not regularized)), 0, residual)
    return Line(solved / units, mean[:, -1] - (solved / units * mean[:, :-1]).sum(1), residual, singular)


class Belief(NamedTuple):
    """A normal-inverse-gamma prior, spread over the configurations, and the data so far."""

    prior: NormalInverseGamma
    data: Scatter

    def scaled(self) -> "Belief":
        """With a prior that follows the data put in the units of the rows so far. The other methods need that."""
        if not self.prior._follows_data:
            return self
        whole, xp = self.data.merged(), namespace(*self.data)
        variances = xp.diagonal(whole.squares[0]) / xp.where(whole.count == 0, 1, whole.count)
        prior = self.prior._scaled((whole.mean[0], standard_deviations(whole.mean[0], variances)))
        return Belief(prior, self.data)._balanced()

    def _balanced(self) -> "Belief":
        """With a standardised prior at the strength that it has where the penalised likelihood is largest.

        Rows that fit exactly have no such maximum, so they take the strength from the others' pooled residual variance.
        """
        belief, prior, xp = self, self.prior, namespace(*jax.tree.leaves(self))
        assert isinstance(prior, _Standardized)
        freedom = xp.maximum(self.data.count - prior._spare_rows, 0)
        noisy = (freedom > 0) & ~self._fits_exactly()
        pooled = (freedom * noisy).sum()
        for _ in range(_ROUNDS):
            line = belief.parameters()[0]
            rows = line.rows(xp.ones_like(line.bias))
            squares = xp.maximum(line.residual - belief.prior.count * prior._distance(rows), 0) * noisy
            variance = xp.where(noisy, squares, squares.sum()) / xp.where(noisy, freedom, pooled + (pooled == 0))
            belief = self._weakened(xp.where((freedom > 0) & (pooled > 0), prior._strength(rows, variance), 1))
        return belief

    def step_from(self, old: AnyArray) -> AnyArray:
        """Rows at which the likelihood plus `log_penalty` is no lower than at `old`: the M step of EM."""
        if not isinstance(self.prior, _Standardized):
            return self.mean()
        # The cost is concave, so its tangent at the old rows gives a conjugate lower bound of the objective.
        rows = self._weakened(self.prior._strength(old, old[:, -1] ** 2)).mean()
        xp, exact = namespace(rows, old), self._fits_exactly() & (self.data.count > 0)
        if not may_be_set(exact):
            return rows
        # Rows with no residual say nothing of the scale, which would shrink without end.
        least = xp.where(exact, xp.minimum(old[:, -1], self._balanced().mean()[:, -1]), 0)
        return xp.concatenate([rows[:, :-1], xp.maximum(rows[:, -1], least)[:, None]], 1)

    def _weakened(self, strength: AnyArray) -> "Belief":
        prior, xp = self.prior, namespace(strength, *self.data)
        if prior.weights.shape[1]:  # collinear parents need a ridge that survives rounding
            least = 2 * float(np.finfo(self.data.squares.dtype).eps) * self.data.count / prior.count
            strength = xp.maximum(strength, xp.minimum(least, 1))
        return self._replace(prior=replace(prior, count=prior.count * strength, rate=prior.rate * strength))

    def _fits_exactly(self) -> AnyArray:
        """Whether the child is constant in each configuration, or a linear function of its parents."""
        count, mean, squares = self.data
        precision = float(np.finfo(squares.dtype).eps)
        rounding = (4 * precision * mean[:, -1]) ** 2 + np.finfo(float).eps.item() * self.prior.rate
        constant = squares[:, -1, -1] <= count * rounding
        if precision > 1e-12:  # float32 cannot tell a small residual from none
            return constant
        line = least_squares(self.data)
        return constant | ((line.residual == 0) & ~line.singular)

    @property
    def pooled(self) -> Scatter:
        """The prior is worth `count` rows at the parents' origin, and a ridge on the weights."""
        prior, xp = self.prior, namespace(*jax.tree.leaves(self.prior))
        origins, units = prior._parent_sizes
        ones = np.broadcast_to(np.eye(inputs := prior.weights.shape[1]), (len(prior.weights), inputs, inputs))
        ridge = xp.concatenate([ones, prior.weights[:, :, None]], 2) * units[:, :, None]
        mean = xp.concatenate([origins, prior.mean[:, None]], 1)
        return Scatter(prior.count, mean, prior.count[:, None, None] * matmul(ridge.swapaxes(1, 2), ridge)).plus(
            self.data
        )

    def parameters(self) -> tuple[Line, AnyArray, AnyArray]:
        """The mean of the coefficients, and the shape and rate of the variance."""
        line = least_squares(self.pooled, regularized=True)
        return line, self.prior.shape + self.data.count / 2, self.prior.rate + line.residual / 2

    def mean(self) -> AnyArray:
        """Rows with the expected variance, which is infinite where the shape is at most 1."""
        line, shape, rate = self.parameters()
        xp = namespace(shape, rate)
        return line.rows(xp.where(shape > 1, rate / xp.where(shape > 1, shape - 1, 1), np.inf))

    def mode(self) -> AnyArray:
        line, shape, rate = self.parameters()
        return line.rows(rate / (shape + 1 + (line.weights.shape[1] + 1) / 2))

    def draw(self, key: jax.Array) -> AnyArray:
        (line, shape, rate), (count, mean, squares) = self.parameters(), self.pooled
        gammas, normals = map(as_array, _gammas_and_normals(key, shape, mean.shape))
        xp = namespace(gammas, rate, squares)
        with np.errstate(divide="ignore"):
            variance = rate / gammas
        noise = xp.sqrt(variance)[:, None] * normals
        linalg = namespace(squares).linalg  # in float64, even if the key is traced
        moved = (linalg.inv(linalg.cholesky(squares[:, :-1, :-1])) * noise[:, :-1, None]).sum(1)
        bias = line.bias + noise[:, -1] / xp.sqrt(count) - (moved * mean[:, :-1]).sum(1)
        return line._replace(weights=line.weights + moved, bias=bias).rows(variance)

    def interval(self, level: float) -> list[AnyArray]:
        """The lower and the upper ends, as rows. The coefficients have Student's distribution."""
        (line, shape, rate), (count, mean, squares) = self.parameters(), self.pooled
        inverse, x = np.linalg.inv(squares[:, :-1, :-1]), mean[:, :-1]
        own = np.column_stack([np.diagonal(inverse, 0, 1, 2), 1 / count + np.einsum("ci,cij,cj->c", x, inverse, x)])
        ends = []
        for tail in ((1 - level) / 2, (1 + level) / 2):
            rows = line.rows(rate / scipy.special.gammainccinv(shape, tail))
            rows[:, :-1] += (scipy.special.stdtrit(2 * shape, tail) * np.sqrt(rate / shape))[:, None] * np.sqrt(own)
            ends.append(rows)
        return ends

    def log_marginal_likelihood(self) -> AnyArray:
        (line, shape, rate), (count, _, squares), prior = self.parameters(), self.pooled, self.prior
        xp = namespace(shape, rate)
        gammaln = (jax.scipy.special if xp is jnp else scipy.special).gammaln
        volume = (
            (line.weights.shape[1] + 1) * xp.log(prior.count)
            + 2 * xp.log(prior._parent_sizes[1]).sum(1)
            - xp.linalg.slogdet(squares[:, :-1, :-1])[1]
            - xp.log(count)
        )
        variance = prior.shape * xp.log(prior.rate) - shape * xp.log(rate) + gammaln(shape) - gammaln(prior.shape)
        return ((volume - self.data.count * math.log(2 * math.pi)) / 2 + variance).sum()


@partial(cached_jit, static_argnums=2)
def _gammas_and_normals(key: jax.Array, shapes: AnyArray, size: tuple[int, ...]) -> tuple[jax.Array, jax.Array]:
    first, second = jax.random.split(key)
    return gamma_variates(first, jnp.asarray(shapes, float)), jax.random.normal(second, size)


def log_penalty(prior: NormalInverseGamma, rows: AnyArray) -> AnyArray:
    """The term that moves the maximum of the likelihood to the posterior mean. A scale of 0 is fixed, and has none."""
    xp, rows = namespace(rows, *jax.tree.leaves(prior)), rows.reshape(len(prior.mean), -1)
    variance = xp.where(rows[:, -1] == 0, 1, rows[:, -1] ** 2)
    terms = (1 - prior.shape) * xp.log(variance) - prior._cost(prior._pull(rows) / variance)
    return xp.where(rows[:, -1] == 0, 0, terms).sum()
