"""The CDF, density and quantiles of a mixture of one variable, whose components may be of several kinds."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray, has_tracers, is_traced, namespace, stop_gradients
from jbn._cpd import Kind, NormalDistribution, Parametric
from jbn._runtime import cached_jit

_HARMLESS = 0.0, 1.0, 1.0
"""Parameters that every kind can take, for the components that are of another."""
_SIGN = np.int64(-(2**63))
_INFINITY = np.array(np.inf).view(np.int64)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Components:
    """Arrays are `[..., components]`. One of variance 0 is a point mass, whatever its kind."""

    weights: AnyArray
    means: AnyArray
    variances: AnyArray
    parameters: tuple[AnyArray, ...]
    """Each one's kind, as a float, and then the parameters of its distribution. Empty if all are normal."""
    kinds: tuple[Kind, ...] = field(metadata={"static": True})
    """Those beside the normal."""

    def each(self, function: Callable[[Parametric], AnyArray]) -> AnyArray:
        """Apply a function to each component's distribution."""
        xp = namespace(*jax.tree.leaves(self))
        is_normal = (self.variances == 0) | (self.parameters[0] == Kind.GAUSSIAN if self.kinds else True)
        means, variances = (xp.where(is_normal, x, 0) if self.kinds else x for x in (self.means, self.variances))
        scales = xp.where(variances == 0, 0, xp.sqrt(xp.where(variances == 0, 1, variances)))
        result = function(NormalDistribution(means, scales))
        for kind in self.kinds:
            assert kind.traits.distribution
            chosen = (self.parameters[0] == kind) & ~is_normal
            parameters = (xp.where(chosen, *pair) for pair in zip(self.parameters[1:], _HARMLESS, strict=True))
            own = function(kind.traits.distribution(*parameters))
            result = namespace(chosen, own, result).where(chosen, own, result)
        return result

    def tail(self, x: AnyArray, upper: bool = False) -> AnyArray:
        tails = self.each(lambda one: one.tail(self._against(x), upper=upper))
        return namespace(x, tails).where(x != x, np.nan, self._total(tails))

    def log_density(self, x: AnyArray) -> AnyArray:
        """On a point mass it is infinite, unless the variable is a count."""
        xp, points, is_point = namespace(x, *jax.tree.leaves(self)), self._against(x), self.variances == 0
        smooth = replace(self, variances=xp.where(is_point, 1, self.variances))
        logs, is_count = smooth.each(lambda one: one.log_density(points)), smooth.each(lambda one: one.is_count)
        is_hit = is_point & (points == self.means)
        logs = log_mixture(xp.where(is_point, 0, logs), xp.where(is_point & ~(is_hit & is_count), 0, self.weights))
        logs = xp.where((is_hit & xp.logical_not(is_count) & (self.weights > 0)).any(-1), np.inf, logs)
        return xp.where(x != x, np.nan, logs)

    def density(self, x: AnyArray) -> AnyArray:
        return namespace(logs := self.log_density(x)).exp(logs)

    def quantile(self, q: AnyArray, slack: float) -> AnyArray:
        """The least x whose CDF is q, to within a relative `slack`. All arrays must be float64."""
        xp = namespace(q, *jax.tree.leaves(self))
        if xp is np:
            x = _bisect(self, q, slack)
        else:
            x = _bisect(*stop_gradients((self, q)), slack)
            x = x + self._shift(x, q)
        is_live = self.weights > 0
        low = xp.where(is_live, self.each(lambda one: one.ends[0]), np.inf).min(-1)
        high = xp.where(is_live, self.each(lambda one: one.ends[1]), -np.inf).max(-1)
        x = xp.where(q == 0, low, xp.where(q == 1, high, x))
        return xp.where((q >= 0) & (q <= 1) & ~xp.isnan(self.tail(xp.zeros(()))), x + 0.0, np.nan)

    def _shift(self, x: AnyArray, q: AnyArray) -> AnyArray:
        """Zero, with the derivative of the quantile x: that of an implicit function, or of the point mass there."""
        fixed = stop_gradients(self)
        is_count = jnp.any(fixed.each(lambda one: one.is_count) & (fixed.weights > 0), -1)
        density = jnp.where(is_count, 0, jnp.exp(fixed.log_density(x)))
        is_smooth = (density > 0) & (density < np.inf)
        hits = jnp.where((fixed.variances == 0) & (fixed.means == x[..., None]), fixed.weights, 0)
        atom = (hits * jnp.where(hits > 0, self.means, 0)).sum(-1) / jnp.where(hits.any(-1), hits.sum(-1), 1)
        moved = jnp.where(is_smooth, (q - self.tail(x)) / jnp.where(is_smooth, density, 1), atom)
        return moved - stop_gradients(moved)

    def _against(self, x: AnyArray) -> AnyArray:
        points = x[..., None]
        if is_traced(x) or has_tracers(self) or self.means.shape[-1] >= 16:
            return points
        # NumPy is several times faster if its inner loop is over the points.
        return np.asfortranarray(np.broadcast_to(points, np.broadcast_shapes(points.shape, self.means.shape)))

    def _total(self, values: AnyArray) -> AnyArray:
        xp = namespace(values, self.weights)
        return (self.weights * xp.where(self.weights == 0, 0, values)).sum(-1) / self.weights.sum(-1)


def _bisect(components: Components, q: AnyArray, slack: float) -> AnyArray:
    """Halve the range of all floats, in the order of their bits, so that a step of the CDF is met exactly."""
    xp = namespace(q, *jax.tree.leaves(components))
    is_upper, shape = q > 0.5, np.broadcast_shapes(q.shape, components.weights.shape[:-1])

    def number(rank: AnyArray) -> AnyArray:
        return xp.asarray(xp.where(rank < 0, -rank | _SIGN, rank)).view(np.float64)

    def halve(_: Any, ends: tuple[AnyArray, AnyArray]) -> tuple[AnyArray, AnyArray]:
        middle = (ends[0] >> 1) + (ends[1] >> 1) + (ends[0] & ends[1] & 1)
        tail = partial(components.tail, number(middle))
        below = tail() >= q * (1 - slack) if xp is not np or not is_upper.all() else False
        above = tail(upper=True) <= (1 - q) * (1 + slack) if xp is not np or is_upper.any() else False
        is_reached = xp.where(is_upper, above, below)
        return xp.where(is_reached, ends[0], middle), xp.where(is_reached, middle, ends[1])

    ends = xp.full(shape, -_INFINITY), xp.full(shape, _INFINITY)
    if xp is not np:
        return number(jax.lax.fori_loop(0, 64, halve, ends)[1])
    for i in range(64):
        ends = halve(i, ends)
    return number(ends[1])


def evaluate(method: str, options: tuple[object, ...], components: Components, x: AnyArray) -> AnyArray:
    """Call a method of `Components`: in NumPy, or under a trace as one compiled program."""
    with np.errstate(all="ignore"):
        return (_compiled if has_tracers(components, x) else _call)(method, options, components, x)


def _call(method: str, options: tuple[object, ...], components: Components, x: AnyArray) -> AnyArray:
    return getattr(components, method)(x, *options)


_compiled = cached_jit(_call, static_argnums=(0, 1))


def log_mixture(logs: AnyArray, weights: AnyArray) -> AnyArray:
    """log Σ weights exp(logs) over the last axis. A component of weight 0 is left out, even if its log is NaN."""
    if is_traced(logs, weights):
        return jax.nn.logsumexp(logs, -1, jnp.broadcast_to(weights, logs.shape))
    logs = np.where(weights == 0, -np.inf, logs)
    peak = np.nan_to_num(logs.max(-1), neginf=0)
    return np.log((weights * np.exp(logs - peak[..., None])).sum(-1)) + peak
