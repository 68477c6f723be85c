"""States that are intervals, such as `[1.5, 3)`. The labels carry the edges, so fitting and saving keep them."""

import itertools
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jbn._arrays import AnyArray, namespace

_NUMBER = r"\s*([-+]?(?:inf|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?))\s*"
_INTERVAL = re.compile(rf"([\[(]){_NUMBER},{_NUMBER}([\])])")


class Bins(NamedTuple):
    edges: tuple[float, ...]
    """They rise, and include both ends."""
    closed_right: bool = False

    @property
    def labels(self) -> tuple[str, ...]:
        texts = [repr(float(edge)).removesuffix(".0") for edge in self.edges]
        return tuple(f"[{low}, {high})" for low, high in itertools.pairwise(texts))

    def codes(self, numbers: AnyArray, outside: int) -> AnyArray:
        """Each number's bin, or -1 for NaN. Edges are rounded as the numbers are, so float32's 0.7 is in [0.7, 1)."""
        xp = namespace(numbers)
        with np.errstate(over="ignore"):
            edges = np.array(self.edges, numbers.dtype if numbers.dtype.kind == "f" else np.float64)
        found = xp.searchsorted(edges, numbers, side="left" if self.closed_right else "right") - 1
        inside = (found >= 0) & (found < len(edges) - 1) & xp.isfinite(numbers)
        return xp.where(xp.isnan(numbers), -1, xp.where(inside, found, outside))


def lower_edge(label: str) -> float | None:
    return float(found[2]) if (found := _INTERVAL.fullmatch(label)) else None


def bins_of(states: Sequence[str]) -> Bins | None:
    """The bins, if the states are half-open intervals that follow each other with no gap."""
    edges, sides = list[float](), set[str]()
    for state in states:
        if not (found := _INTERVAL.fullmatch(state)):
            return None
        low, high = float(found[2]), float(found[3])
        if low >= high or (edges and edges[-1] != low):
            return None
        edges += [high] if edges else [low, high]
        if math.isfinite(low) and math.isfinite(high):
            sides.add(found[1] + found[4])
        elif math.isfinite(high) or math.isfinite(low):
            sides.add("(]" if (found[4] == "]" if math.isfinite(high) else found[1] == "(") else "[)")
    return Bins(tuple(edges), sides == {"(]"}) if edges and (sides <= {"[)"} or sides == {"(]"}) else None
