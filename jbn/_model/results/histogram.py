"""A numeric posterior that is given by its CDF at some knots."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jbn._arrays import AnyArray, as_array, is_traced, namespace, real_array, widened
from jbn._display import is_printable
from jbn._errors import ArgumentError
from jbn._model.results.densities import Moments
from jbn._runtime import to_device


class Place(NamedTuple):
    """Points that lie the `share` of the way from knot `low` to knot `high`. Beyond the ends, those are the same."""

    low: AnyArray
    high: AnyArray
    share: AnyArray

    def ends(self, at_knots: AnyArray) -> tuple[AnyArray, AnyArray]:
        return _at(at_knots, self.low), _at(at_knots, self.high)

    def interpolate(self, at_knots: AnyArray) -> AnyArray:
        low, high = self.ends(at_knots)
        return namespace(low, self.share).where(self.share == 1, high, low + self.share * (high - low))


class Level(NamedTuple):
    """A probability q with its complement, which keeps the digits that q loses near 1."""

    below: AnyArray
    above: AnyArray
    is_rounded: AnyArray = False
    """Whether q has no more digits than the histogram's dtype, so that it may have come from `cdf`."""

    @staticmethod
    def of(q: ArrayLike, dtype: Any) -> "Level":
        """Check a concrete q. A traced one outside [0, 1] becomes NaN."""
        if (given := real_array(q)) is None:
            raise ArgumentError(f"q must be a probability or an array of them, not {q!r}.")
        given = widened(given)
        is_valid = (given >= 0) & (given <= 1)
        if not is_traced(given) and not is_valid.all():
            raise ArgumentError(f"q must lie between 0 and 1, not {given[~is_valid][0]:g}.")
        given = namespace(given).where(is_valid, given, np.nan)
        return Level(given.astype(dtype), (1 - given).astype(dtype), (given.astype(dtype) == given) & (given < 1))

    def exceeds(self, below: AnyArray, above: AnyArray) -> AnyArray:
        """Whether the quantile lies beyond a point that has these probabilities on its two sides."""
        xp = namespace(*self, below, above)
        in_upper_half = (above > self.above) & ~(self.is_rounded & (below >= self.below))
        return xp.where(self.below > 0.5, in_upper_half, (below < self.below) | (below == 0))


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Histogram(Moments):
    """The posterior of a numeric variable, as a CDF that is linear between knots. A repeated value is a point mass.

    `mean` and `variance` are `[...]`. They are estimated directly, and not from the knots.

    >>> import jbn
    >>> values, below = np.array([0.0, 0.0, 10.0]), np.array([0.0, 0.2, 1.0])
    >>> cost = jbn.Histogram(np.array(4.0), np.array(32 / 3), values, below, 1 - below, np.array(False))
    >>> print(f"{cost.cdf(0):.2f} {cost.quantile(0.1):.2f} {cost.quantile(0.6):.2f} {cost.survival(9):.2f}")
    0.20 0.00 5.00 0.08
    """

    values: jax.Array
    """`[..., knots]`, finite and nondecreasing."""
    below: jax.Array
    """`[..., knots]`: the cumulative probabilities, which end with 1."""
    above: jax.Array
    """`[..., knots]`: 1 - `below`, summed from the top so that the upper tail keeps its digits."""
    is_whole: jax.Array
    """`[...]`: whether the variable takes only whole numbers. Then so do the knots, and those in (a, b] share evenly
    the probability between knots a and b."""

    @np.errstate(all="ignore")
    def cdf(self, x: ArrayLike) -> jax.Array:
        """The probability of at most `x`, which broadcasts against the batch axes."""
        return self._result(self._probability(x, self.below, 0))

    @np.errstate(all="ignore")
    def survival(self, x: ArrayLike) -> jax.Array:
        """The probability of more than `x`. Unlike `1 - cdf(x)`, it keeps its digits far in the upper tail."""
        return self._result(self._probability(x, self.above, 1))

    @np.errstate(all="ignore")
    def quantile(self, q: ArrayLike) -> jax.Array:
        """The least x with `cdf(x) >= q`, or for q = 0 the least value. `q` broadcasts against the batch axes."""
        return self._result(self._quantile(Level.of(q, self.values.dtype))[0])

    @np.errstate(all="ignore")
    def density(self, x: ArrayLike) -> jax.Array:
        """The slope of the CDF to the right of `x`. It is infinite on a point mass, and a probability if `is_whole`."""
        points, is_whole = self._points(x), as_array(self.is_whole)
        right, left = self._place(points), self._after(_count(lambda value: value < points, self.values))
        xp, (start, end) = namespace(right.share), right.ends(self.values)
        jumps = (self._mass(right._replace(low=left.high, high=right.low)) > 0) & (start == points)
        jumps |= (points == as_array(self.values)[..., 0]) & (as_array(self.below)[..., 0] > 0)
        slope = xp.where(jumps, np.inf, _share(self._mass(right), end - start))
        below, above = (self._probability(points, *side) for side in ((self.below, 0), (self.above, 1)))
        steps = (
            self._probability(points - 1, self.above, 1) - above,
            below - self._probability(points - 1, self.below, 0),
        )
        probability = xp.where(below > 0.5, *steps) * (points == xp.floor(points))
        return self._result(xp.where(xp.isnan(right.share), np.nan, xp.where(is_whole, probability, slope)))

    def _points(self, x: ArrayLike) -> AnyArray:
        """`x` rounded as JAX would for x - values, so that a point mass is hit exactly, traced or not."""
        if (points := real_array(x)) is None:
            raise ArgumentError(f"x must be a number or an array of numbers, not {x!r}.")
        return widened(points.astype(jnp.result_type(x if isinstance(x, int | float) else points, self.values)))

    def _place(self, points: AnyArray) -> Place:
        """Where the points lie among the values. The share is NaN for a NaN point or case."""
        xp = namespace(points, self.values, self.is_whole)
        points = xp.where(as_array(self.is_whole), xp.floor(points), points)
        place = self._after(_count(lambda value: value <= points, self.values))
        start, end = place.ends(self.values)
        return place._replace(share=_share(xp.clip(points, start, end) - start, end - start))

    def _probability(self, x: ArrayLike, at_knots: AnyArray, before: int) -> AnyArray:
        points = self._points(x)
        inside = self._place(points).interpolate(at_knots)
        return namespace(inside).where(points < as_array(self.values)[..., 0], before + 0 * inside, inside)

    def _quantile(self, level: Level) -> tuple[AnyArray, Place]:
        """The quantile, and where its level lies among the cumulative probabilities."""
        place = self._after(_count(level.exceeds, self.below, self.above))
        xp, dtype = namespace(place.low), self.values.dtype
        below, above, (start, end) = _at(self.below, place.low), _at(self.above, place.low), place.ends(self.values)
        wanted = xp.where(level.below > 0.5, above - level.above, level.below - below)
        place = place._replace(share=xp.clip(_share(wanted, self._mass(place)), 0, 1))
        x = place.interpolate(self.values)
        # Rounding may put x just beyond a whole number that reaches the level, so the nearest one is tried.
        nearest = place._replace(share=_share(xp.round(x) - start, end - start))
        is_short = level.exceeds(*(nearest.interpolate(side).astype(dtype) for side in (self.below, self.above)))
        return xp.where(as_array(self.is_whole), xp.minimum(xp.round(x) + is_short, end), x), place

    def _after(self, count: AnyArray) -> Place:
        xp = namespace(count)
        return Place(xp.maximum(count - 1, 0), xp.minimum(count, self.values.shape[-1] - 1), 0)

    def _mass(self, place: Place) -> AnyArray:
        """The probability between two knots, from the side that has more digits."""
        below, above = place.ends(self.below), place.ends(self.above)
        return namespace(*below, *above).where(below[0] > 0.5, above[0] - above[1], below[1] - below[0])

    def _result(self, array: AnyArray) -> jax.Array:
        is_nan = namespace(self.mean).isnan(as_array(self.mean))
        return to_device(namespace(array, is_nan).where(is_nan, np.nan, array).astype(self.values.dtype))

    def _column(self, column: int) -> "Histogram":
        picked: Histogram = column_of(self, column)
        return picked

    def __repr__(self) -> str:
        if not is_printable(self.mean, self.variance, self.values):
            return f"Histogram({self.mean!r}, {self.variance!r}, {self.values!r})"
        mean, variance = (f"{x:.6g}" if not x.ndim else str(x) for x in (self.mean, self.variance))
        return f"Histogram(mean={mean}, variance={variance}, {self.values.shape[-1]:,} knots)"


def column_of(stacked: Moments, column: int) -> Any:
    """One variable of several, whose axis is the last of `mean` and follows the case axes in every leaf."""
    index = (slice(None),) * (stacked.mean.ndim - 1) + (column,)
    return jax.tree.map(lambda x: to_device(as_array(x)[index]), stacked)


def _at(at_knots: AnyArray, index: AnyArray) -> AnyArray:
    """`at_knots[..., index]`, where the index broadcasts against the batch axes."""
    xp, axes = namespace(at_knots, index), max(np.ndim(index), at_knots.ndim - 1)
    at_knots, index = xp.asarray(at_knots), xp.asarray(index)[..., None]
    at_knots, index = (x.reshape((1,) * (axes + 1 - x.ndim) + x.shape) for x in (at_knots, index))
    return widened(xp.take_along_axis(at_knots, index, -1)[..., 0])


def _count(holds: Callable[..., AnyArray], *at_knots: AnyArray) -> AnyArray:
    """For how many knots a condition holds, by bisection. They must be the first ones."""
    knots, count = at_knots[0].shape[-1], np.int32(0)
    for bit in reversed(range(knots.bit_length())):
        more = count + np.int32(1 << bit)
        passes = (more <= knots) & holds(*(_at(x, namespace(more).minimum(more, knots) - 1) for x in at_knots))
        count = namespace(passes).where(passes, more, count)
    return count


def _share(part: AnyArray, whole: AnyArray) -> AnyArray:
    """part / whole, but 0 for a whole of 0. A NaN part stays NaN."""
    xp = namespace(part, whole)
    return xp.where(whole == 0, 0 * part, part / xp.where(whole == 0, 1, whole))
