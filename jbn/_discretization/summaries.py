"""A numeric posterior as knots and moments, with the errors that a coarser answer implies."""

from typing import NamedTuple

import numpy as np

from jbn._arrays import Host
from jbn._discretization.cells import Binned, Cells, tails

_PIECES = 4
_WINDOW = 2 * _PIECES
"""Two CDFs agree by chance where they cross, so an error is the largest within this many knots."""
_FAR, _TAIL = 1e-12, 1e-4
_LEAST_ERROR = 1e-4
"""Relative to a tail: what the tables may be off by in both answers alike."""


class Summary(NamedTuple):
    """The first six fields are those of a `Histogram`."""

    mean: Host
    variance: Host
    values: Host
    below: Host
    above: Host
    is_whole: Host
    mean_error: Host
    variance_error: Host
    errors: Host
    """Of the CDF at each knot."""

    @staticmethod
    def of_point(x: float) -> "Summary":
        """NaN gives the summary of a case that has no answer."""
        zero, pair = np.array(0.0 * x), np.array([0.0, 1.0]) + 0 * x
        return Summary(zero + x, zero, 0 * pair + x, pair, 1 - pair, np.array(False), zero, zero, 0 * pair)

    def blurred(self, eps: float) -> "Summary":
        """With the errors that come from knowing the values only to this relative precision."""
        widths = np.diff(self.values)
        masses = np.where(self.below[1:] > 0.5, -np.diff(self.above), np.diff(self.below))
        shifts = masses * np.where(widths > (blur := eps * abs(self.values[1:])) / 4, blur / widths, 0)
        errors = self.errors + np.maximum(np.r_[shifts, 0], np.r_[0, shifts]) * ~self.is_whole
        return self._replace(mean_error=self.mean_error + eps * abs(self.mean) * (self.variance > 0), errors=errors)

    @property
    def discrepancy(self) -> float:
        """The largest error of the CDF, over sqrt(F (1 - F)). For n independent draws that would be 1 / sqrt(n).

        It counts for less where the CDF is so steep that no quantile moves far.
        """
        noise, widths = np.sqrt(self.below * self.above), np.diff(self.values)
        slopes = np.where(widths > 0, np.diff(self.below) / widths, 0)
        spread = np.ptp(np.interp([0.25, 0.75], self.below, self.values))
        weights = np.clip(noise / (np.maximum(np.r_[slopes, 0], np.r_[0, slopes]) * spread + 1e-300), 0.2, 1)
        return float(np.max(weights * self.errors / noise, initial=0, where=np.minimum(self.below, self.above) > _TAIL))


def summarized(fine: Binned, coarse: Binned) -> Summary:
    cells, pieces = fine.cells, fine.cells.pieces(_PIECES)
    masses = pieces.weights * fine.masses[pieces.owners]
    parts = Cells(pieces.low, pieces.high, cells.is_whole)
    (below, above), (other_below, other_above) = tails(masses), tails(coarse.within(parts.cuts))
    gaps, least = np.where(below < above, abs(below - other_below), abs(above - other_above)), np.minimum(below, above)
    relative = np.where(least > 0, np.minimum(gaps / least, 1e3), 0)
    if not cells.is_point.all():
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(relative * (least > _FAR), _WINDOW), 2 * _WINDOW + 1)
        largest = np.lib.stride_tricks.sliding_window_view(np.pad(gaps, _WINDOW), 2 * _WINDOW + 1).max(-1)
        relative = np.maximum(relative, np.fmin(windows.max(-1), largest / least))
    # Between knots a histogram's CDF is straight, and the true one is not.
    tilts = abs(cells.tilts + np.zeros(len(cells)))[pieces.owners] / _PIECES
    bends = masses * np.minimum(tilts / 8, 1) * ~parts.is_point
    errors = np.minimum((relative + _LEAST_ERROR) * least + np.minimum(np.r_[bends, 0], np.r_[0, bends]), 1)

    (mean, variance), (other_mean, other_variance) = _moments(fine), _moments(coarse)
    # The area between the CDFs bounds the gap of the means, and cannot vanish by chance.
    areas = (gaps[1:] + gaps[:-1]) / 2 * parts.widths * ~parts.is_point * (least[1:] > _FAR)
    distances, is_far = abs(parts.centers - mean), np.maximum(least[1:], least[:-1]) < _FAR
    first, second = (float(masses[is_far] @ distances[is_far] ** power) for power in (1, 2))
    mean_error = max(abs(mean - other_mean), areas.sum() / 4) + first + _LEAST_ERROR * (masses @ distances)
    variance_error = max(abs(variance - other_variance), areas @ distances / 2) + second + _LEAST_ERROR * variance
    # A moment that depends on where the cells end may not exist.
    mean_error = np.inf if first > 0.05 * (masses @ distances) > 0 else mean_error
    variance_error = np.inf if second > 0.05 * variance > 0 else variance_error

    live = np.flatnonzero(masses > 0)
    span = np.arange(live[0], live[-1] + 1)
    places = np.stack([span, span + 1], -1).ravel()
    values = np.stack([parts.low[span], parts.high[span]], -1).ravel() - 0.5 * cells.is_whole
    is_new = np.r_[True, (np.diff(values) != 0) | (np.diff(places) != 0)]
    places, values = places[is_new], values[is_new]
    total, is_whole = below[-1], cells.is_whole
    numbers = mean, variance, values, below[places] / total, above[places] / above[0], is_whole
    return Summary(*map(np.asarray, (*numbers, mean_error, variance_error, errors[places])))


def _moments(posterior: Binned) -> tuple[float, float]:
    values, weights = posterior.weighted_points(4)
    origin = values[weights.argmax()]
    mean = origin + weights @ (values - origin)
    return float(mean), float(weights @ (values - mean) ** 2)
