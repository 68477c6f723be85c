"""The cells of one variable, and how probability lies within each."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jbn._arrays import Host

_MAX_TILT = 400.0
_ATOM_WIDTH = 1e-12
"""Relative to its size, how far a computed value may lie from an atom and still be on it."""


class Pieces(NamedTuple):
    """Parts of cells, in order. A piece whose ends are equal is a point."""

    owners: Host
    low: Host
    high: Host
    weights: Host
    """Each one's share of its cell."""

    @property
    def starts(self) -> Host:
        """The first piece of each cell."""
        return np.flatnonzero(np.diff(self.owners, prepend=-1))


@dataclass(frozen=True, eq=False)
class Cells:
    """Intervals and atoms, in rising order. The states of a discrete variable are atoms at their positions."""

    low: Host
    high: Host
    is_whole: bool = False
    """Whether the variable takes only whole numbers. Its intervals then end halfway between two."""
    tilts: Host | float = 0.0
    """Within a cell the density is exponential, and its logarithm rises by this much from `low` to `high`."""

    @staticmethod
    def of_atoms(values: Host) -> "Cells":
        return Cells(values := np.asarray(values, np.float64), values)

    @staticmethod
    def between(edges: Host, atoms: Host, is_whole: bool) -> "Cells":
        """The intervals between sorted edges, which are also cut at the atoms."""
        if is_whole:
            edges = np.unique(np.concatenate([np.floor(edges) + 0.5, atoms - 0.5, atoms + 0.5]))
            return Cells(edges[:-1], edges[1:], True)
        if len(atoms):
            edges = edges[(abs(edges[:, None] - atoms) > 4 * _ATOM_WIDTH * abs(atoms)).all(1)]
        knots = np.sort(np.concatenate([np.unique(edges), atoms, atoms]))
        return Cells(knots[:-1], knots[1:])

    def __len__(self) -> int:
        return len(self.low)

    @cached_property
    def widths(self) -> Host:
        return self.high - self.low

    @cached_property
    def centers(self) -> Host:
        return self.low + self.widths / 2

    @cached_property
    def is_point(self) -> Host:
        return self.widths <= self.is_whole

    @cached_property
    def cuts(self) -> Host:
        """Cell i holds the numbers in (cuts[i], cuts[i + 1]]."""
        reach = np.where(self.widths == 0, _ATOM_WIDTH * abs(self.low) + 1e-300, 0)
        low, high = self.low - reach, self.high + reach
        return np.maximum.accumulate(np.r_[low[0], np.where(reach[:-1] > 0, high[:-1], low[1:]), high[-1]])

    def tilted(self, log_masses: Host) -> "Cells":
        """Take the slope of the log density in each cell from its neighbours, with van Leer's limiter (MC)."""
        tilts, spread = np.zeros(len(self)), np.flatnonzero(self.widths > 0)
        if len(spread) > 1:
            centers, widths = self.centers[spread], self.widths[spread]
            steps = np.diff(centers)
            slopes = np.diff(log_masses[spread] - np.log(widths)) / steps
            left, right = np.append([np.nan], slopes), np.append(slopes, [np.nan])
            left, right = np.where(np.isfinite(left), left, right), np.where(np.isfinite(right), right, left)
            before, after = np.r_[steps[0], steps], np.r_[steps, steps[-1]]
            central = left + (right - left) * (before / (before + after))
            limited = np.sign(left) * np.minimum(abs(central), 2 * np.minimum(abs(left), abs(right)))
            tilts[spread] = np.where(np.isfinite(limited) & (left * right > 0), limited * widths, 0)
        return replace(self, tilts=np.clip(tilts, -_MAX_TILT, _MAX_TILT))

    def pieces(self, count: int, *, keep_means: bool = False) -> Pieces:
        """Cut each interval into equal parts. With `keep_means`, uniform pieces give their cell its true mean."""
        counts = np.where(self.is_point, 1, np.minimum(count, self.widths) if self.is_whole else count).astype(int)
        owners, ranks = runs(counts)
        low, widths, tilts = self.low[owners], self.widths[owners], self.tilts + np.zeros(len(self))
        start, end = ranks / counts[owners], (ranks + 1) / counts[owners]
        if self.is_whole:
            start, end = np.round(start * widths) / widths, np.round(end * widths) / widths
        if keep_means:  # the pieces' centres have less variance than the cell, so the same tilt moves them less
            tilts = tilts * (1 - self.is_whole / np.maximum(self.widths, 2) ** 2) / (1 - 1 / np.maximum(counts, 2) ** 2)
        low, high = low + start * widths, np.where(end == 1, self.high[owners], low + end * widths)
        if self.is_whole:
            low, high = np.floor(low) + 0.5, np.floor(high) + 0.5
        return Pieces(owners, low, high, share(tilts[owners], start, end))

    def points(self, count: int) -> Pieces:
        """A Gauss-Legendre rule for each cell. For whole numbers it is rounded, or lists them if they are few."""
        is_listed = self.is_point | (self.is_whole & (self.widths <= 2 * count))
        counts = np.where(is_listed, np.maximum(self.widths, 1), count).astype(int)
        owners, ranks = runs(counts)
        nodes, weights = (x[ranks % count] for x in np.polynomial.legendre.leggauss(count))
        widths, is_listed = self.widths[owners], is_listed[owners]
        offsets = np.where(is_listed, (ranks + 0.5) / counts[owners] - 0.5, nodes / 2) * widths
        values = self.centers[owners] + offsets
        if self.is_whole:  # away from the centre on a tie, so that the rule stays symmetric
            values = np.round(values + 1e-6 * np.sign(offsets))
        tilts = (self.tilts + np.zeros(len(self)))[owners]
        weights = np.where(is_listed, 1, weights) * np.exp(tilts * offsets / np.where(widths > 0, widths, 1))
        return Pieces(owners, values, values, weights / np.bincount(owners, weights)[owners])


class Binned(NamedTuple):
    """A distribution over cells, which are tilted to fit it."""

    cells: Cells
    masses: Host
    logs: Host
    """Of the masses, up to a constant. They may reach where those have underflowed."""

    @staticmethod
    def of(cells: Cells, weights: Host) -> "Binned":
        return Binned.of_logs(cells, np.log(weights))

    @staticmethod
    def of_logs(cells: Cells, logs: Host) -> "Binned":
        logs = logs - peak if (peak := logs.max()) > -np.inf else np.zeros(len(cells))
        return Binned(cells.tilted(logs), (weights := np.exp(logs)) / weights.sum(), logs)

    def within(self, cuts: Host) -> Host:
        """The probability of each interval between cuts. The first and the last also get what lies beyond them."""
        cells, is_atom = self.cells, self.cells.widths == 0
        knots = np.unique(np.concatenate([cells.low, cells.high, np.clip(cuts, cells.low[0], cells.high[-1])]))
        owners = np.searchsorted(cells.low, knots[:-1], "right") - 1
        low, widths = cells.low[owners], cells.widths[owners]
        tilts = (cells.tilts + np.zeros(len(cells)))[owners]
        shares = np.where(widths > 0, share(tilts, (knots[:-1] - low) / widths, (knots[1:] - low) / widths), 0)
        places = np.searchsorted(cuts[1:-1], np.r_[knots[1:], cells.low[is_atom]])
        return np.bincount(places, np.r_[self.masses[owners] * shares, self.masses[is_atom]], len(cuts) - 1)

    def weighted_points(self, count: int) -> tuple[Host, Host]:
        points = self.cells.points(count)
        return points.low, points.weights * self.masses[points.owners]


def share(tilts: Host, start: Host, end: Host) -> Host:
    """The probability from `start` to `end`, under the density on [0, 1] that is proportional to exp(tilt x)."""
    tilts = np.where(abs(tilts) < 1e-9, 1e-9, tilts)
    return np.asarray(np.exp(tilts * start) * np.expm1(tilts * (end - start)) / np.expm1(tilts))


def runs(counts: Host) -> tuple[Host, Host]:
    """For runs of these lengths, end to end: the run of each element, and its place in that run."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]


def tails(masses: Host) -> tuple[Host, Host]:
    """The probabilities below and above each edge. Each is summed from its own end, to keep its digits."""
    return np.r_[0, np.cumsum(masses)], np.r_[np.cumsum(masses[::-1])[::-1], 0]
