"""The shape of a numeric posterior. It comes from `cdf` and `quantile` alone, so it needs no finite moment."""

import math

import numpy as np

from jbn._arrays import Host
from jbn._model.results import Histogram, Mixture
from jbn.plot._diagram import Density

_BINS, _MOST_BARS = 64, 40
_LEVELS, _LEAST_LEVELS, _MOST_WORK = 500, 50, 2**16
"""How many quantiles are taken: fewer where their number times that of the components is over `_MOST_WORK`."""
_LEAST_MASS = 0.005
"""A smaller point mass counts as density, and a smaller share beyond an end of the axis is not mentioned."""
_SKEWED = 12
"""A positive variable gets a log scale if its axis would run to more than this many times its median."""
_LEAST_HEIGHT = 0.35
"""Of the density beside a point mass, which it would otherwise be too low to see."""


def density_of(posterior: Mixture | Histogram) -> Density | None:
    """None if the values are beyond the range of their dtype."""
    components = posterior.weights.shape[-1] if isinstance(posterior, Mixture) else 1
    count = int(np.clip(_MOST_WORK // components, _LEAST_LEVELS, _LEVELS))
    values = np.unique(np.asarray(posterior.quantile((np.arange(count) + 0.5) / count)))
    if not len(values := values[np.isfinite(values)]):
        return None
    masses = _cdf(posterior, values) - _cdf(posterior, _just_below(values))
    is_atom = masses >= _LEAST_MASS
    low, high = _axis(values.astype(np.float64), is_atom & (masses >= 4 * _LEAST_MASS))
    is_whole = (values == np.round(values)).all() and abs(values).max() * np.finfo(values.dtype).eps < 0.25
    if low == high:
        return Density(spikes=((0.5, 1.0),), ticks=((0.5, f"{low:.7g}"),))
    if is_whole:
        return _bars(posterior, math.floor(low), math.ceil(high))
    if not is_atom.any() and low > 0 and high > _SKEWED * np.median(values):
        return _on_log_scale(posterior, values)
    is_atom &= (values >= low) & (values <= high)
    return _curve(posterior, np.linspace(low, high, _BINS + 1).astype(values.dtype), values[is_atom], masses[is_atom])


def _axis(values: Host, is_kept: Host) -> tuple[float, float]:
    """The range of some distinct quantiles, less a tail that is over half as long as their central 90%."""
    low, high = np.quantile(values, [0.05, 0.95])
    ends = [max(values[0], low - (high - low) / 2), min(values[-1], high + (high - low) / 2), *values[is_kept]]
    return float(min(ends)), float(max(ends))


def _bars(posterior: Mixture | Histogram, low: int, high: int) -> Density:
    """A bar for each whole number, or for each run of equally many."""
    width = math.ceil((high - low + 1) / _MOST_BARS)
    lasts = np.arange(low - 1, high + width, width)
    below = _cdf(posterior, lasts)
    masses, total = np.diff(below).clip(0), lasts[-1] - lasts[0]
    ticks = (0.5 / total, f"{low:,}"), (1 - 0.5 / total, f"{lasts[-1]:,}")
    return Density(bars=tuple((masses / masses.max()).tolist()), ticks=ticks, note=_beyond(below))


def _curve(posterior: Mixture | Histogram, edges: Host, atoms: Host, masses: Host) -> Density:
    """The mean density in each bin, so that a narrow peak is not missed, and a spike for each point mass."""
    low, high = float(edges[0]), float(edges[-1])
    edges = np.concatenate([_just_below(edges[:1]), edges[1:]])
    below = _cdf(posterior, edges)
    smooth = np.diff(below - (masses * (atoms <= edges[:, None])).sum(-1)).clip(0)
    tallest = max(masses.max(initial=0), smooth.sum())
    heights = smooth / smooth.max() * max(smooth.sum() / tallest, _LEAST_HEIGHT) if smooth.sum() > 1e-4 else smooth[:0]
    places = (atoms.astype(np.float64) - low) / (high - low)
    digits = 2 + math.ceil(math.log10(max(abs(low), abs(high), high - low) / (high - low) + 1))
    heaviest = f"{masses.max():.0%} at {number_text(float(atoms[masses.argmax()]), digits)}" if len(atoms) else ""
    return Density(
        curve=tuple(heights.tolist()),
        spikes=tuple(zip(places.tolist(), (masses / tallest).tolist(), strict=True)),
        ticks=((0.0, number_text(low if abs(low) > 1e-3 * high else 0, digits)), (1.0, number_text(high, digits))),
        note=", ".join(filter(None, [heaviest, _beyond(below)])),
    )


def _on_log_scale(posterior: Mixture | Histogram, values: Host) -> Density:
    """The density of the logarithm."""
    edges = np.exp(np.linspace(*_axis(np.log(values, dtype=np.float64), np.zeros(len(values), bool)), _BINS + 1))
    masses = np.diff(below := _cdf(posterior, edges.astype(values.dtype))).clip(0)
    return Density(
        curve=tuple((masses / masses.max()).tolist()),
        ticks=((0.0, number_text(edges[0], 2)), (1.0, number_text(edges[-1], 2))),
        note=", ".join(filter(None, ["log scale", _beyond(below)])),
    )


def _beyond(below: Host) -> str:
    """What the axis leaves out."""
    sides = (below[0], "below"), (1 - below[-1], "above")
    return ", ".join(f"{share:.1%} {side}" for share, side in sides if share >= _LEAST_MASS)


def number_text(x: float, digits: int) -> str:
    """To so many significant digits, with no exponent below ten million."""
    rounded = float(f"{x:.{digits}g}")
    return f"{rounded:,.0f}" if 10**digits <= abs(rounded) < 1e7 else f"{x:.{digits}g}"


def _cdf(posterior: Mixture | Histogram, x: Host) -> Host:
    return np.asarray(posterior.cdf(x), np.float64)


def _just_below(x: Host) -> Host:
    return np.asarray(np.minimum(np.nextafter(x, -np.inf, dtype=x.dtype), x - np.finfo(x.dtype).tiny))
