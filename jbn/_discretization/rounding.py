"""Round numbers for the edges of bins."""

import decimal
import math
from collections.abc import Iterator, Sequence

import numpy as np

from jbn._arrays import Host

_FLOAT64_DIGITS = 17


def rounded_edges(edges: Host | Sequence[float], values: Host) -> list[float]:
    """Replace each inner edge by the roundest number that splits `values` as it does, and drop those of empty bins.

    A bin includes its lower edge, and NaN is a gap. The roundest number is whole if one will do, and has the fewest
    significant digits. Of several, it is the nearest to the edge. It also makes the same split in float32, unless
    float32 cannot tell the values on its two sides apart.
    """
    values, edges = np.asarray(values, np.float64), np.asarray(edges, np.float64)
    values = np.sort(values[np.isfinite(values)])
    cuts, first = np.unique(np.searchsorted(values, edges), return_index=True)
    with np.errstate(over="ignore"):
        return [
            _roundest(float(edge), float(values[cut - 1]), float(values[cut]))
            for cut, edge in zip(cuts, edges[first], strict=True)
            if 0 < cut < len(values)
        ]


def _roundest(edge: float, below: float, above: float) -> float:
    """Of the numbers in (below, above]."""
    is_split_in_float32 = np.float32(below) < np.float32(above)

    def splits(number: float) -> bool:
        return below < number <= above and bool(not is_split_in_float32 or np.float32(below) < np.float32(number))

    if not splits(edge):
        edge = min(above, float(np.nextafter(np.float32(below), np.float32(np.inf))))
    for candidates in _ever_finer(edge):
        if allowed := [number for number in candidates if splits(number)]:
            return min(allowed, key=lambda number: (abs(number - edge), -number))
    return edge


def _ever_finer(edge: float) -> Iterator[list[float]]:
    """The round numbers next to the edge, on both sides."""
    yield [0.0]
    if abs(edge) < 1:
        yield [math.copysign(1.0, edge)]
    for digits in range(1, _FLOAT64_DIGITS):
        contexts = (decimal.Context(digits, rounding) for rounding in (decimal.ROUND_FLOOR, decimal.ROUND_CEILING))
        yield [float(context.create_decimal(repr(edge))) for context in contexts]
