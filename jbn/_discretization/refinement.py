"""Where to put the edges of a variable's cells, given its posterior on the present ones."""

import numpy as np
from scipy.special import ndtr, ndtri

from jbn._arrays import Host
from jbn._discretization.cells import Binned, Cells, tails

NEGLIGIBLE = 1e-16
"""Tails of less probability get no cells."""
_LOST = 1e-8
"""An outermost cell with more probability shows that the posterior goes on beyond it."""
_CROWDED = 0.3
_GUARDS = np.array([0.25, 1, 4, 16, 256, 2**16])
_SCORE_SCALE = 3.2
"""Edges are spaced in normal scores like the quantiles of a normal this wide, so that the tails get their share."""
_EMPHASIS_SCALE, _EXCESS = 2.5, 2
"""A cell gets more for its children's sake where they need it so many times more than the variable itself does."""
_REACH = 1.5
"""The cell at an end of the support is infinitely wide in scores. It counts as this wide."""


def edges_of(cells: Cells) -> Host:
    is_interval = cells.widths > 0
    return np.union1d(cells.low[is_interval], cells.high[is_interval])


def guarded(edges: Host) -> Host:
    """With a few cells far beyond both ends, in which a posterior that the prior does not expect can be found."""
    span = edges[-1] - edges[0] or abs(edges[0]) or 1.0
    return np.concatenate([edges[0] - span * _GUARDS[::-1], edges, edges[-1] + span * _GUARDS])


def quantile_edges(values: Host, weights: Host, count: int) -> Host:
    """The first edges of a variable, from weighted values of it."""
    order = np.argsort(values)
    values, (below, above) = values[order], tails(weights[order] / weights.sum())
    scores = _SCORE_SCALE * ndtri(np.linspace(ndtr(-8.2 / _SCORE_SCALE), 0.5, count // 2 + 1))
    lower, upper = np.searchsorted(below, ndtr(scores)) - 1, len(values) - np.searchsorted(above[::-1], ndtr(scores))
    return np.unique(values[np.clip(np.r_[lower, upper], 0, len(values) - 1)])


def is_located(posterior: Binned, ends: tuple[float, float], least_width: float) -> bool:
    """Whether the cells reach as far as the posterior, and none holds much of it and could be split."""
    cells, masses = _intervals(posterior)
    if masses.sum() < _LOST:
        return True
    is_crowded = (masses > _CROWDED * masses.sum()) & ~_is_finest(cells, least_width)
    return not is_crowded.any() and not any(_open_sides(cells, masses, ends, _LOST))


def emphasis(masses: Host) -> Host:
    """Weights for cells that sum to 1, like their probabilities but with far more in the tails."""
    return np.asarray(np.maximum(np.diff(ndtr(_scores(masses) / _EMPHASIS_SCALE)), 0))


def refined(
    posterior: Binned,
    count: int,
    ends: tuple[float, float],
    least_width: float = 0,
    interest: Host | None = None,
    is_drawn: bool = False,
) -> Host:
    """About `count` cells over the posterior, each with an equal part of `_needs` and of its children's `interest`.

    If some table `is_drawn`, a posterior that stops short may go further in the next round.
    """
    cells, masses = _intervals(posterior)
    if masses.sum() < 1e3 * NEGLIGIBLE:
        return edges_of(posterior.cells)
    below, above = tails(masses)
    first, last = np.flatnonzero((below[1:] > NEGLIGIBLE) & (above[:-1] > NEGLIGIBLE))[[0, -1]]
    old, inside = np.r_[cells.low[first : last + 1], cells.high[last]], masses[first : last + 1]
    if cells.is_whole and old[-1] - old[0] <= 1.5 * count:
        edges = np.arange(old[0], old[-1] + 1)
    else:
        needs = _needs(old, shares := inside / inside.sum()) + shares * (shares > _CROWDED)
        if interest is not None:
            excess = np.maximum(interest / interest.sum() - _EXCESS * emphasis(posterior.masses), 0)
            needs += excess[posterior.cells.widths > 0][first : last + 1]
        needs = np.where(_is_finest(cells, least_width)[first : last + 1], 1e-3, 1) * needs + 1e-12
        places = np.interp(np.linspace(0, needs.sum(), count + 1), tails(needs)[0], np.arange(len(old)))
        edges = _placed(old, places, inside)
        # The borders of a gap in the support stay where they are, and so do cells that cannot be split.
        stays = np.diff(inside == 0, prepend=False, append=False)
        is_kept = _is_finest(cells, least_width)[first : last + 1] & (inside > 0.1 / count)
        stays |= np.r_[is_kept, False] | np.r_[False, is_kept]
        edges = np.union1d(_thinned(edges, least_width), old[stays])
    span, beyond = edges[-1] - edges[0], []
    stops_short = (below[first] == 0 and inside[0] > _LOST), (above[last + 1] == 0 and inside[-1] > _LOST)
    is_open = np.array(_open_sides(cells, masses, ends, 100 * NEGLIGIBLE)) | (np.array(stops_short) & is_drawn)
    for side, sign in ((0, -1), (-1, 1)):
        step = max(abs(edges[side] - edges[side - sign]), cells.is_whole)
        beyond.append(edges[side] + sign * (np.r_[step, span * _GUARDS[:4]] if is_open[side] else np.r_[step]))
    return np.unique(np.concatenate([edges, *beyond]))


def coarsened(cells: Cells, least_width: float) -> Host:
    """The edges with every other one left out. Cells that are exact, or as fine as they can be, stay as they are."""
    intervals = _intervals(Binned(cells, cells.low, cells.low))[0]
    edges, is_finest = edges_of(cells), _is_finest(intervals, least_width)
    if len(edges) < 3:
        return edges
    stays = np.r_[is_finest, True] | np.r_[True, is_finest]
    ranks = np.arange(len(edges))
    return np.asarray(edges[(ranks - np.maximum.accumulate(np.where(stays, ranks, 0))) % 2 == 0])


def _intervals(posterior: Binned) -> tuple[Cells, Host]:
    cells, chosen = posterior.cells, posterior.cells.widths > 0
    return Cells(cells.low[chosen], cells.high[chosen], cells.is_whole), posterior.masses[chosen]


def _finest(x: Host, least_width: float) -> Host:
    """A `least_width` says that the posterior may be a point, on which the cells must not close in for ever."""
    return np.asarray((1e-9 if least_width else 1e-13) * abs(x) + least_width + 1e-290)


def _is_finest(cells: Cells, least_width: float) -> Host:
    return cells.is_point | (cells.widths < 4 * _finest(cells.centers, least_width))


def _thinned(edges: Host, least_width: float) -> Host:
    kept = [edges[0]]
    for edge, width in zip(edges[1:-1].tolist(), _finest(edges[1:-1], least_width).tolist(), strict=True):
        if min(edge - kept[-1], edges[-1] - edge) >= width:
            kept.append(edge)
    return np.array([*kept, edges[-1]])


def _open_sides(cells: Cells, masses: Host, ends: tuple[float, float], least: float) -> tuple[bool, bool]:
    slack = 0.5 * cells.is_whole + 1e-9 * cells.widths[[0, -1]]
    return masses[0] > least and cells.low[0] - slack[0] > ends[0], masses[-1] > least and cells.high[-1] + slack[
        1
    ] < ends[1]


def _scores(masses: Host) -> Host:
    """The normal score of each edge."""
    below, above = tails(masses)
    return np.asarray(np.clip(np.where(below < above, ndtri(below), -ndtri(above)), -8.3, 8.3))


def _needs(edges: Host, masses: Host) -> Host:
    """How many of the new cells each old one deserves, as a share. It is the sum of three measures.

    The first is its width in normal scores, which gives the tails the same relative accuracy as the middle. The second
    is that of Kozlov and Koller (1997), the relative entropy of a flat density, which finds jumps and valleys. The
    third is its part in the variance, which a heavy tail would otherwise get wrong.
    """
    below, widths = tails(masses)[0], np.diff(edges)
    quartiles = np.interp([0.25, 0.5, 0.75], below, edges)
    scale = max(quartiles[2] - quartiles[0], 1e-300)
    scores = _scores(masses)
    inner = np.where(abs(scores[:-1]) < abs(scores[1:]), scores[:-1], scores[1:])
    reach = np.maximum(_REACH, 8 * masses)
    ends = np.maximum(scores[:-1], inner - reach), np.minimum(scores[1:], inner + reach)
    by_score = np.maximum(ndtr(ends[1] / _SCORE_SCALE) - ndtr(ends[0] / _SCORE_SCALE), masses / _SCORE_SCALE)
    # A tail that stretches out gets more, since an error of its probabilities moves its quantiles further.
    by_score *= np.clip(np.sqrt(widths / np.maximum(np.diff(scores), 1e-9) / scale), 1, 2)

    steps = np.minimum(np.nan_to_num(abs(np.diff(np.log(masses / widths))), posinf=4), 4)
    changes = np.maximum(np.r_[steps, 0], np.r_[0, steps])
    by_entropy = np.cbrt(by_score * changes**2) * np.exp(-(inner**2) / 40)

    levels = np.arcsinh((edges - quartiles[1]) / scale)
    squares = np.exp(np.log(masses) + (logs := abs(levels[1:] + levels[:-1])) - logs.max())
    by_variance = np.cbrt(squares / squares.sum() * np.minimum(np.diff(levels), 4) ** 2)
    parts = (0.55, by_score, 0), (0.25, by_entropy, 2), (0.2, np.nan_to_num(by_variance), 1e-300)
    return np.asarray(sum(weight * part / max(part.sum(), least) for weight, part, least in parts))


def _placed(edges: Host, places: Host, masses: Host) -> Host:
    """The numbers at fractional places among the edges. A cell that spans several octaves is divided geometrically."""
    cell = np.minimum(places.astype(int), len(edges) - 2)
    low, high, share = edges[cell], edges[cell + 1], places - cell
    is_geometric = (np.sign(low) == np.sign(high)) & (abs(np.log(high / low)) > 1)
    placed = np.where(is_geometric, low * (high / low) ** share, low + share * (high - low))
    if edges[0] == 0 and len(masses) > 1 and 0 < masses[0] < 0.99:  # the CDF is taken to rise from 0 as a power
        power = np.clip(np.log1p(masses[1] / masses[0]) / np.log(edges[2] / edges[1]), 0.01, 1)
        ratios = ndtr(ndtri(masses[0]) - _REACH * (1 - share)) / masses[0]
        placed = np.where(cell == 0, high * ratios ** (1 / power), placed)
    return np.concatenate([edges[:1], placed[1:-1], edges[-1:]])
