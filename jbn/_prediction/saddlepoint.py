"""The tail probability of a sum of independent surprises, as a normal score, by the saddlepoint method."""

from typing import NamedTuple

import numpy as np

from jbn._arrays import Host

_MAX_TILT = 1e3
"""Surprises that differ by much less than its inverse, in nats, count as equal."""
_MAX_CORRECTION = 0.5
"""The second-order term is below this for any sum of squared normals. It has no bound where a few states dominate."""
_MAX_TOTAL = 1e12
_MAX_STEPS = 100


class SurpriseSum(NamedTuple):
    """For each row, the distribution of a sum: a gamma term of scale 1, and some terms of finitely many values."""

    shapes: Host
    """Of the gamma term, `[rows]`. It is 0 where there is none."""
    terms: list[tuple[Host, Host]]
    """The log-probabilities and the values of each other term, `[states, rows]`. No value is negative."""

    def cumulants(self, tilts: Host, rows: Host) -> tuple[Host, Host, Host]:
        """The cumulant generating function K, and its first two derivatives."""
        shapes = self.shapes[rows]
        rates = np.where(shapes > 0, 1 - tilts, 1)
        total, mean, variance = -shapes * np.log(rates), shapes / rates, shapes / rates**2
        for all_logs, all_values in self.terms:
            values = all_values.take(rows, 1)
            logs = all_logs.take(rows, 1) + tilts * values
            weights = np.exp(logs - (peak := logs.max(0)))
            weights /= (norm := weights.sum(0))
            center = (weights * values).sum(0)
            total += peak + np.log(norm)
            mean += center
            variance += (weights * (values - center) ** 2).sum(0)
        return total, mean, variance


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def normal_scores(null: SurpriseSum, totals: Host) -> Host:
    """Barndorff-Nielsen's r* = w + log(u / w) / w, for which P(sum > total) is about P(Z > r*).

    At the tilt t where K'(t) is the total, w = sign(t) sqrt(2 (t K'(t) - K(t))) and u = t sqrt(K''(t)).
    """
    tilts = _tilts(null, np.minimum(totals, _MAX_TOTAL))
    total, mean, variance = null.cumulants(tilts, np.arange(len(totals)))
    root = np.sign(tilts) * np.sqrt(2 * np.maximum(tilts * mean - total, 0))
    correction = np.clip(np.log(tilts * np.sqrt(variance) / root) / root, -_MAX_CORRECTION, _MAX_CORRECTION)
    return np.where(abs(root) < 1e-4, 0, root + correction)


def _tilts(null: SurpriseSum, totals: Host) -> Host:
    """Solve K'(t) = total by Newton's method on 1 / K', which is linear for a gamma, and bisect where that fails."""
    rows = np.arange(len(totals))
    low = np.full(len(totals), -_MAX_TILT)
    high = np.where(null.shapes > 0, np.maximum(1 - null.shapes / totals, low), _MAX_TILT)
    at_low, at_high = (sign * (null.cumulants(end, rows)[1] - totals) >= -1e-9 for sign, end in ((1, low), (-1, high)))
    tilts = np.where(at_low, low, np.where(at_high, high, np.minimum(high, 0)))
    rows = rows[~(at_low | at_high)]
    for _ in range(_MAX_STEPS):
        if not len(rows):
            break
        here, wanted = tilts[rows], totals[rows]
        _, mean, variance = null.cumulants(here, rows)
        below, above = np.where(mean < wanted, here, low[rows]), np.where(mean < wanted, high[rows], here)
        low[rows], high[rows] = below, above
        step = here + mean * (wanted - mean) / (wanted * variance)
        middle = np.sinh((np.arcsinh(below) + np.arcsinh(above)) / 2)
        is_open = (abs(mean - wanted) > 1e-6 * np.sqrt(variance)) & (below < middle) & (middle < above)
        rows = rows[is_open]
        tilts[rows] = np.where((below < step) & (step < above), step, middle)[is_open]
    return tilts
