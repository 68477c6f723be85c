"""The best move from a graph, found without looking at every pair of variables."""

import hashlib
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from jbn._arrays import Host
from jbn.structure._scores.search_problem import SearchProblem
from jbn.structure._search.reachability import Reachability

Pair = tuple[int, int]


class Move(NamedTuple):
    """Reverse the edge from `tail` to `head`, or else add it if it is absent and remove it if it is present."""

    reverses: bool
    tail: int
    head: int


class Moves:
    """A graph with the gain of each move.

    A move rescores one child or two, and costs O(variables) besides. Each child has an upper bound on the gain of
    adding or removing one of its parents. A new edge can only rule additions out, so the bounds hold, and a child is
    checked for cycles only when its bound is the highest. Removing an edge resets the bounds that it may have broken.
    """

    def __init__(self, problem: SearchProblem, parents: list[int], scored: Callable[[], None] = lambda: None) -> None:
        """`scored` is called after each child."""
        size, self._problem, self.parents = problem.size, problem, list(parents)
        self.fingerprint = 0
        """A 128-bit hash of how the graph differs from the first one."""
        self.num_edges = sum(bits.bit_count() for bits in parents)
        self.gains = np.empty((size, size)).T
        """`[parent, child]`: the change in the score from adding an absent edge, or from removing a present one."""
        self._paths, self._bounds = Reachability(parents), np.empty(size)
        self._blocked = [0] * size
        """For each child, the parents that would gain more than its bound, but would close a cycle."""
        self._reversals = [dict[int, float]() for _ in parents]
        """For each tail, the heads of its edges whose reversal closes no cycle, in rising order, with the gains."""
        self._best_reversals, self._num_reversals = np.empty(size), np.empty(size, int)
        self._stale_tails = set(range(size))
        for v in range(size):
            self._rescore(v)
            scored()

    def best(self, tabu: Collection[Pair] = ()) -> tuple[float, Move | None, float]:
        """The highest gain of a move that joins no pair in `tabu`, the move to take, and that move's own gain.

        Of moves whose gains are equal up to rounding, the first in the order of `Move` is taken.
        """
        self._update_reversals()
        barred: dict[int, list[int]] = {}
        for u, v in tabu:
            barred.setdefault(u, []).append(v)
            barred.setdefault(v, []).append(u)
        bounds, reversals, rows = self._bounds.copy(), self._best_reversals.copy(), dict[int, Host]()
        for u, heads in barred.items():
            reversals[u] = max((gain for v, gain in self._reversals[u].items() if v not in heads), default=-np.inf)

        highest, slack = float(reversals.max()), self._problem.tolerance / 4
        while bounds[v := int(bounds.argmax())] > -np.inf and bounds[v] >= highest - slack:
            row = rows[v] = self._acyclic_gains(v)
            if v in barred:
                row[barred[v]] = -np.inf
            highest, bounds[v] = max(highest, float(row.max() if v in barred else self._bounds[v])), -np.inf
        if highest == -np.inf:
            return highest, None, highest

        least = highest - slack
        firsts = ((int((row >= least).argmax()), v) for v, row in rows.items())
        if ties := [(u, v) for u, v in firsts if rows[v][u] >= least]:
            return highest, Move(False, *min(ties)), float(self.gains[min(ties)])
        u = int((reversals >= least).argmax())
        v = next(v for v, gain in self._reversals[u].items() if gain >= least and v not in barred.get(u, ()))
        return highest, Move(True, u, v), self._reversals[u][v]

    def apply(self, move: Move) -> None:
        self._toggle(move.tail, move.head)
        if move.reverses:
            self._toggle(move.head, move.tail)

    def num_reversals(self) -> Host:
        """For each tail, how many of its edges may be reversed."""
        self._update_reversals()
        return self._num_reversals

    def reversible_heads(self, tail: int) -> list[int]:
        self._update_reversals()
        return [v for v, gain in self._reversals[tail].items() if gain > -np.inf]

    def removable_tails(self, head: int) -> list[int]:
        return [u for u in self._paths.parents[head] if self.gains[u, head] > -np.inf]

    def _toggle(self, u: int, v: int) -> None:
        paths = self._paths
        self.parents[v] ^= 1 << u
        self.fingerprint ^= int.from_bytes(hashlib.blake2b(b"%d %d" % (u, v), digest_size=16).digest())
        if self.parents[v] >> u & 1:
            changes = paths.add(u, v)
            self.num_edges += 1
        else:
            changes = paths.remove(u, v)
            self.num_edges -= 1
            for x, lost in changes.items():
                if lost & self._blocked[x]:
                    self._reset_bound(x)
        rescored = (tail for tail in paths.parents[v] if v in self._reversals[tail])
        self._stale_tails.update((u, v), rescored, paths.tails_affected_by(changes))
        self._rescore(v)

    def _rescore(self, v: int) -> None:
        self.gains[:, v] = self._problem.gains(v, self.parents[v])
        self._reset_bound(v)

    def _reset_bound(self, v: int) -> None:
        self._bounds[v], self._blocked[v] = self.gains[:, v].max(), 0

    def _acyclic_gains(self, v: int) -> Host:
        """The gains of a child, with -inf for a parent that would close a cycle. Its bound becomes exact."""
        size, gains = len(self.parents), self.gains[:, v]
        packed = np.frombuffer(self._paths.descendants[v].to_bytes(size // 8 + 1, "little"), np.uint8)
        row = np.where(np.unpackbits(packed, None, size, "little").view(bool), -np.inf, gains)
        self._bounds[v] = bound = row.max()
        self._blocked[v] = int.from_bytes(np.packbits(gains > bound, None, "little").tobytes(), "little")
        return row

    def _update_reversals(self) -> None:
        if not (stale := self._stale_tails):
            return
        edges = [(u, v) for u in stale for v in self._paths.reversible(u)]
        tails, heads = np.array(edges, int).reshape(-1, 2).T
        for u in stale:
            self._reversals[u] = {}
        gains = self._problem.reversal_gains(self.parents, self.gains, tails, heads)
        for (u, v), gain in zip(edges, gains.tolist(), strict=True):
            self._reversals[u][v] = gain
        for u in stale:
            self._best_reversals[u] = max(self._reversals[u].values(), default=-np.inf)
            self._num_reversals[u] = sum(gain > -np.inf for gain in self._reversals[u].values())
        stale.clear()
