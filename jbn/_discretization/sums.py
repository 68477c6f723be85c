"""The CDF and the density of a sum of independent terms, for any number of them.

Normal, gamma and count terms sum within their own family. For lognormal and Student t terms, the quantile function of
the sum is tabulated against the normal score z, by doubling the number of terms. That keeps its relative accuracy far
into a heavy tail, where the rounding of a Fourier transform would not.
"""

import jax
import numpy as np
from scipy.special import ndtr, ndtri, stdtrit

from jbn._arrays import AnyArray, Host
from jbn._cpd import AnyKind, Distribution, Kind, Parametric, SumDistribution, SumKind, is_whole
from jbn._runtime import cached

TERMS = frozenset(
    {Kind.GAUSSIAN, Kind.GAMMA, Kind.POISSON, Kind.NEGATIVE_BINOMIAL, Kind.BINOMIAL, Kind.LOG_NORMAL, Kind.STUDENT_T}
)
_SCORES = np.linspace(-14, 14, 1121)
_DIAGONALS, _TARGETS = 6, 8
"""The strides of the quadrature across the diagonal, and of the scores at which it is done."""
_MOST_TERMS = 2**40


def precision_of(kind: AnyKind) -> float:
    """The relative error of a CPD's quantiles, which no refinement of the cells would show."""
    return 2e-4 if isinstance(kind, SumKind) and kind.term in (Kind.LOG_NORMAL, Kind.STUDENT_T) else 0


class Sum(Distribution):
    """A `SumDistribution` of concrete parameters, with all that a built-in distribution offers."""

    def __init__(self, kind: Kind, summed: SumDistribution) -> None:
        self._kind, self._summed, self._term = kind, summed, summed.term
        self._count = np.where(is_whole(summed.count), summed.count, np.nan)
        self.is_count = self._term.is_count  # type: ignore[misc]

    def draw(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        return self._summed.draw(key, shape)

    @property
    def ends(self) -> tuple[Host, Host]:
        low, high = (np.where(self._count == 0, 0, self._count * end) for end in self._term.ends)
        return low, high

    def moments(self) -> tuple[Host, Host]:
        mean, variance = (np.where(self._count == 0, 0, self._count * x) for x in self._term.moments())
        return mean, variance

    def tail(self, x: AnyArray, *, upper: bool = False) -> Host:
        closed = self._closed_form()
        tails = closed.tail(x, upper=upper) if closed else ndtr(self._scores(x)[0] * (-1 if upper else 1))
        return np.asarray(np.where(self._count == 0, (x < 0) == upper, tails + 0 * self._count))

    def log_density(self, x: AnyArray) -> Host:
        if closed := self._closed_form():
            logs = closed.log_density(x)
        else:
            scores, log_slopes = self._scores(x)
            logs = np.where(np.isfinite(scores), log_slopes - (scores**2 + np.log(2 * np.pi)) / 2, -np.inf)
        return np.where(self._count == 0, np.where(self.is_count & (x == 0), 0, -np.inf), logs + 0 * self._count)

    def _closed_form(self) -> Parametric | None:
        kind, (predictor, *extras), count = self._kind, self._term.parameters, np.maximum(self._count, 1)
        if kind is Kind.GAUSSIAN:
            return kind.given(count * predictor, [np.sqrt(count) * extras[0]], None)
        if kind in (Kind.LOG_NORMAL, Kind.STUDENT_T):
            return None
        return kind.given(predictor + np.log(count) * (kind is not Kind.BINOMIAL), [count * x for x in extras], None)

    def _scores(self, x: AnyArray) -> tuple[Host, Host]:
        """The normal score of `x`, and the logarithm of its derivative."""
        count, (predictor, *extras) = np.clip(np.nan_to_num(self._count), 1, _MOST_TERMS), self._term.parameters
        if self._kind is Kind.LOG_NORMAL:
            levels, log_slopes = np.log(np.maximum(x, 0)) - predictor, -np.log(x)
        else:
            scale = extras[0] * _width(extras[1], count)
            standard = (x - count * predictor) / scale
            levels, log_slopes = np.arcsinh(standard), -np.log(scale * np.hypot(1, standard))
        distinct, groups = np.unique(count + 1j * extras[-1], return_inverse=True)
        groups, levels = np.broadcast_arrays(groups.reshape(np.broadcast(count, extras[-1]).shape), levels)
        order, flat = np.argsort(groups, None, kind="stable"), levels.ravel()
        scores, slopes = np.empty((2, len(flat)))
        for one, places in zip(distinct, np.split(order, np.cumsum(np.bincount(groups.ravel()))[:-1]), strict=True):
            table = _interpolated(self._kind, float(one.imag), int(one.real))
            scores[places] = _extended(flat[places], table, _SCORES)
            slopes[places] = np.interp(flat[places], table[1:-1], (_SCORES[2] - _SCORES[0]) / (table[2:] - table[:-2]))
        return scores.reshape(levels.shape), np.log(slopes).reshape(levels.shape) + log_slopes


def _width(freedom: AnyArray, count: AnyArray) -> AnyArray:
    """How a sum of Student t terms widens with their number."""
    return count ** (1 / np.minimum(freedom, 2))


def _interpolated(kind: Kind, shape: float, count: int) -> Host:
    """`_levels` for any count. Beyond 8 it is cubic in log(count), through counts of the form (4 to 7) * 2^k."""
    octave = max(count.bit_length() - 3, 0)
    if not count % 2**octave:
        return _levels(kind, shape, count)
    rank = 4 * octave + (count >> octave) - 4
    anchors = [(4 + i % 4) << (i // 4) for i in range(rank - 1, rank + 3)]
    logs = np.log(np.divide(anchors, count))
    weights = [np.prod([other / (other - own) for other in logs if other != own]) for own in logs]
    return np.maximum.accumulate(np.dot(weights, [_levels(kind, shape, anchor) for anchor in anchors]))


def _levels(kind: Kind, shape: float, count: int) -> Host:
    if count not in (known := _known_levels(kind, shape)):
        known[count] = _new_levels(kind, shape, count)
    return known[count]


@cached
def _known_levels(kind: Kind, shape: float) -> dict[int, Host]:
    """One entry of the cache for all the counts, of which there are four to an octave."""
    return {}


def _new_levels(kind: Kind, shape: float, count: int) -> Host:
    """The quantiles of the sum of standard terms at `_SCORES`, as logarithms, or for t as arcsinh(sum / `_width`).

    With the scores of two independent parts as axes, their sum rises along each diagonal, and passes x at one place.
    So P(sum <= x) is one integral across the diagonals, of a smooth function.
    """
    from scipy.interpolate import CubicSpline

    if count == 1 and kind is Kind.LOG_NORMAL:
        return shape * _SCORES
    if count == 1:
        return np.asarray(np.arcsinh(-np.sign(_SCORES) * stdtrit(shape, ndtr(-abs(_SCORES)))))
    forward, back = (np.log, np.exp) if kind is Kind.LOG_NORMAL else (np.arcsinh, np.sinh)
    first, second = (
        back(_levels(kind, shape, part)) * (_width(shape, part / count) if kind is Kind.STUDENT_T else 1)
        for part in (count // 2, count - count // 2)
    )
    targets, size = forward(first + second)[::_TARGETS], len(_SCORES)
    below, above, total = np.zeros(len(targets)), np.zeros(len(targets)), 0.0
    reach = 2 * size // 3 // _DIAGONALS * _DIAGONALS
    for offset in range(-reach, reach + 1, _DIAGONALS):
        i, j = slice(max(offset, 0), size + min(offset, 0)), slice(max(-offset, 0), size + min(-offset, 0))
        # Parts of opposite signs cancel, and their sum is then linear on the scale of each.
        unit = 1 + abs(first[(size + offset) // 2]) if kind is Kind.STUDENT_T else 1
        places = forward(back(targets) / unit), forward((first[i] + second[j]) / unit)
        along = _extended(*places, (_SCORES[i] + _SCORES[j]) / np.sqrt(2))
        weight = np.exp(-((offset * (_SCORES[1] - _SCORES[0])) ** 2) / 4)
        below, above, total = below + weight * ndtr(along), above + weight * ndtr(-along), total + weight
    scores = np.where(below < above, ndtri(below / total), -ndtri(above / total))
    kept = np.isfinite(scores) & (scores > np.r_[-np.inf, np.fmax.accumulate(scores)[:-1]] + 1e-3)
    scores, targets = scores[kept], targets[kept]
    smooth = CubicSpline(scores, targets, extrapolate=False)(_SCORES)
    return np.maximum.accumulate(np.where(np.isnan(smooth), _extended(_SCORES, scores, targets), smooth))


def _extended(x: Host, knots: Host, values: Host) -> Host:
    """Interpolate linearly, and go on in a straight line beyond the knots."""
    first, last = ((values[a] - values[b]) / max(knots[a] - knots[b], 1e-300) for a, b in ((1, 0), (-1, -2)))
    beyond = first * np.minimum(x - knots[0], 0) + last * np.maximum(x - knots[-1], 0)
    return np.asarray(np.interp(x, knots, values) + beyond)
