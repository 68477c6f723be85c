"""A binned variable as a measurement: how its numbers are taken to lie within each bin."""

import numpy as np

from jbn._arrays import Host
from jbn._model.variables import Bins, Domain

_ROUNDING = 1e-6


def bins_at(domain: Domain, position: int) -> Bins | None:
    return domain.matcher(position).bins if position < len(domain.variables) else None


def centers(bins: Bins) -> Host:
    """The means. Bins that give none have their midpoints, and an open one the number in it nearest its edge."""
    if bins.means:
        return np.array(bins.means)
    low, high = _ends(bins)
    with np.errstate(invalid="ignore"):
        middle = np.nan_to_num(low / 2 + high / 2, nan=0, posinf=np.inf, neginf=-np.inf)
    # A step of float32, which a column of that type would not round away.
    edge = np.where(np.isinf(low), high, low)
    inside = np.nextafter(edge.astype(np.float32), middle.astype(np.float32))
    is_closed = np.isinf(low) == bins.closed_right
    return np.asarray(np.where(np.isfinite(middle), middle, np.where(is_closed, edge, inside)))


def tail_scales(bins: Bins) -> Host:
    """The distance from the edge of each open bin to its mean, which is the scale of its exponential tail. Else 0.

    The lowest bin cannot have its mean on its edge. It is taken for a point mass if its mean is 0, as for an amount
    that is often nil, or is the last whole number below an edge where all edges are whole.
    """
    (low, high), means = _ends(bins), centers(bins)
    scales = np.where(np.isinf(low), high - means, means - low)
    if means[0] == 0 or (scales[0] == 1 and (np.floor(high) == high).all()):
        scales[0] = 0
    return np.where((np.isinf(low) != np.isinf(high)) & bool(bins.means), np.maximum(scales, 0), 0)


def depths(bins: Bins, codes: Host, numbers: Host) -> Host:
    """How far out each number of an open bin lies, which is a standard exponential. Any other number has NaN.

    Past an open bin that is a point mass, the unit is the distance to the next bin's mean.
    """
    scales, means, result = tail_scales(bins), centers(bins), np.full(len(codes), np.nan)
    for code, inner, side in ((0, 1, -1), (len(means) - 1, len(means) - 2, 1)) if len(bins.means) > 1 else ():
        if np.isinf(bins.edges[code + (side > 0)]):
            beyond, scale = side * (numbers - means[code]), scales[code]
            chosen = (codes == code) & ((scale > 0) | (beyond > _ROUNDING * abs(means[code])))
            result[chosen] = np.maximum(beyond[chosen] + scale, 0) / (scale or abs(means[code] - means[inner]) or 1)
    return result


def quantiles(bins: Bins, probabilities: Host, share: float) -> Host:
    """The quantile of each row of `probabilities[rows, bins]`.

    A closed bin is uniform on each side of its mean, with the weights that keep that mean. So one whose mean is on an
    edge is a point mass. An open bin has an exponential tail.
    """
    totals, rows = probabilities.cumsum(1), np.arange(len(probabilities))
    codes = np.minimum((totals < share).sum(1), probabilities.shape[1] - 1)
    low, high, mean, scale = (x[codes] for x in (*_ends(bins), centers(bins), tail_scales(bins)))
    with np.errstate(all="ignore"):
        within = np.clip(1 - (totals[rows, codes] - share) / probabilities[rows, codes], 1e-12, 1 - 1e-12)
        below = (high - mean) / (high - low)
        closed = np.where(
            within < below, low + (mean - low) * within / below, high - (high - mean) * (1 - within) / (1 - below)
        )
        tail = np.where(np.isinf(low), high + scale * np.log(within), low - scale * np.log1p(-within))
    values = np.where(np.isinf(low) | np.isinf(high), np.where(scale > 0, tail, mean), closed)
    return np.where(np.isnan(within), np.nan, values)


def drawn(bins: Bins, codes: Host, generator: np.random.Generator, *, whole: bool) -> Host:
    """A number in each bin: uniform on the widest interval around its mean, or in an open bin the mean itself.

    If `whole`, it is one that stays in its bin when it is rounded.
    """
    (low, high), means = _ends(bins), centers(bins)
    if whole:
        low, high = (np.floor(x) + 0.5 if bins.closed_right else np.ceil(x) - 0.5 for x in (low, high))
    reach = np.where(np.isinf(low) | np.isinf(high), 0, np.maximum(np.minimum(means - low, high - means), 0))
    values = means[codes] + reach[codes] * generator.uniform(-1, 1, len(codes))
    has_integer = whole & (low < high)[codes]
    return np.where(has_integer, np.clip(np.round(values), low[codes] + 0.5, high[codes] - 0.5), values)


def _ends(bins: Bins) -> tuple[Host, Host]:
    return np.array(bins.edges[:-1]), np.array(bins.edges[1:])
