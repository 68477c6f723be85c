"""Memory for the large tensors of a run in NumPy.

The system allocator hands a large block back when it is freed, and faulting its pages in again takes as long as the
arithmetic on them. An arena keeps its pages.
"""

import numpy as np

from jbn._arrays import Host


class Arena:
    def __init__(self, capacity: int) -> None:
        self._memory = np.empty(capacity)
        self._taken: dict[int, tuple[int, int]] = {}
        """By the identity of each block that is out: where it starts and ends."""

    def take(self, size: int) -> Host:
        """A flat float64 array, in the smallest gap that holds it, or outside the arena if there is none."""
        edges = [0, *(edge for span in sorted(self._taken.values()) for edge in span), len(self._memory)]
        gaps = [(end - start, start) for start, end in zip(edges[::2], edges[1::2], strict=True) if end - start >= size]
        if not gaps:
            return np.empty(size)
        start = min(gaps)[1]
        block = self._memory[start : start + size]
        self._taken[id(block)] = start, start + size
        return block

    def give_back(self, block: Host) -> None:
        """The caller keeps each block alive until then."""
        self._taken.pop(id(block), None)

    def clear(self) -> None:
        self._taken.clear()
