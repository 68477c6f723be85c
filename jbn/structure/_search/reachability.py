"""The descendants of each variable of a DAG, kept up to date as edges come and go. Sets of them are bit masks."""

import graphlib
import heapq

from jbn.structure._scores.search_problem import members


def topological_order(parents: list[int]) -> list[int]:
    return list(graphlib.TopologicalSorter({v: [*members(bits)] for v, bits in enumerate(parents)}).static_order())


class Reachability:
    """A change of one edge visits only the variables whose descendants it changes, and their parents."""

    def __init__(self, graph: list[int]) -> None:
        self.parents = [{*members(bits)} for bits in graph]
        self._children = [set[int]() for _ in graph]
        self._child_bits, self.descendants = [0] * len(graph), [0] * len(graph)
        for v in reversed(topological_order(graph)):
            for u in self.parents[v]:
                self._children[u].add(v)
                self._child_bits[u] |= 1 << v
                self.descendants[u] |= self.descendants[v] | 1 << v

    def reversible(self, u: int) -> list[int]:
        """The children of u to which no longer path leads, so that reversing the edge closes no cycle."""
        return [*members(self._child_bits[u] & ~self._indirect(u))]

    def tails_affected_by(self, changes: dict[int, int]) -> list[int]:
        """Given a result of `add` or `remove`, the other variables for which `reversible` may have changed."""
        return [u for x, bits in changes.items() for u in self.parents[x] if bits & self._child_bits[u]]

    def add(self, u: int, v: int) -> dict[int, int]:
        """Return the descendants that each variable has gained, if any."""
        self.parents[v].add(u)
        self._children[u].add(v)
        self._child_bits[u] ^= 1 << v
        descendants, bit, waiting, gains = self.descendants, 1 << v, [u], {}
        reached = descendants[v] | bit
        while waiting:
            if not descendants[x := waiting.pop()] & bit:
                gains[x] = reached & ~descendants[x]
                descendants[x] |= reached
                waiting += self.parents[x]
        return gains

    def remove(self, u: int, v: int) -> dict[int, int]:
        """Return the descendants that each variable has lost, if any."""
        self.parents[v].remove(u)
        self._children[u].remove(v)
        self._child_bits[u] ^= 1 << v
        # A variable had more descendants than any of its children, so this order takes the children first.
        descendants, waiting, seen, losses = self.descendants, [(0, u)], {u}, {}
        while waiting:
            x = heapq.heappop(waiting)[1]
            if lost := descendants[x] ^ (reached := self._child_bits[x] | self._indirect(x)):
                descendants[x], losses[x] = reached, lost
                for parent in self.parents[x] - seen:
                    heapq.heappush(waiting, (descendants[parent].bit_count(), parent))
                seen |= self.parents[x]
        return losses

    def _indirect(self, u: int) -> int:
        reached = 0
        for child in self._children[u]:
            reached |= self.descendants[child]
        return reached
