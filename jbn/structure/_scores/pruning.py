"""Removing the edges that a search kept only because equivalent graphs are scored on different rows.

With gaps, Markov equivalent graphs differ in score by sampling noise. So a search may prefer a graph with a needless
edge, if no single removal shows that it is needless. Reversing covered edges leads to an equivalent graph in which one
does (Chickering, 2002), and a removal is judged on one set of rows. An edge u -> v is covered if the parents of v are u
and the parents of u.
"""

from collections.abc import Callable, Iterable
from functools import cache


def pruned(graph: list[int], reversible: Iterable[tuple[int, int]], needless: Callable[[int, int], int]) -> list[int]:
    """Only `reversible` edges turn. `needless(child, parents)` is a parent's bit, or 0 for none."""
    graph, needless = list(graph), cache(needless)
    partners = [list[int]() for _ in graph]
    for u, v in reversible:
        partners[u].append(v)
        partners[v].append(u)

    def simplified(start: int, seen: set[tuple[int, int]]) -> list[int] | None:
        """Reverse covered edges, outward from `start`, for as long as that gives families which are not `seen`."""
        stack = [(graph, start)]
        while stack:
            parents, v = stack.pop()
            for u in partners[v]:
                tail, head = (u, v) if parents[v] >> u & 1 else (v, u)
                common = parents[tail]
                families = {(head, common), (tail, common | 1 << head)}
                if parents[head] != common | 1 << tail or families <= seen:
                    continue
                seen |= families
                turned = list(parents)
                turned[head], turned[tail] = common, common | 1 << head
                # With no common parent, the same dependence was judged before the edge turned.
                for child in (tail, head) if common else ():
                    while bit := needless(child, turned[child]):
                        turned[child] ^= bit
                if (turned[head], turned[tail]) != (common, common | 1 << head):
                    return turned
                stack += [(turned, u), (turned, v)]
        return None

    while True:
        before, seen = graph, set(enumerate(graph))
        for v in range(len(graph)):
            graph = simplified(v, seen) or graph
        if graph is before:
            return graph
