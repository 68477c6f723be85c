"""The search for an elimination order: greedy heuristics, with seeded random restarts."""

import heapq
import math
import random
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple, TypeAlias

from jbn._budget import Shortfall, bytes_text

Scope: TypeAlias = tuple[int, ...]
Graph: TypeAlias = dict[int, set[int]]
_Score: TypeAlias = Callable[[Graph, Sequence[int], int], float]

HOPELESS = 2**48
"""A total size of clusters that no machine could hold, and so no further search is spent on."""

_MAX_SCORED_DEGREE = 40
"""A variable with more neighbours is ranked by their number, since scoring a hub at every step is quadratic."""

_MAX_DEGREE = 200
"""When every variable has more neighbours than this, a greedy run gives up."""

_LARGE = 3_000
"""From this many variables on, a lower bound is worth its time."""

_MAX_RESTARTS = 24
_VISIT_COST = 2_000
"""Scoring one variable takes about as long as this many multiplications."""


def moral_graph(scopes: Iterable[Scope]) -> Graph:
    """Join the variables that share a scope."""
    graph: Graph = {}
    for scope in scopes:
        for v in scope:
            graph.setdefault(v, set()).update(scope)
    for v, neighbours in graph.items():
        neighbours.discard(v)
    return graph


def eliminate(graph: Graph, v: int) -> set[int]:
    """Remove a variable, join its neighbours, and return them."""
    neighbours = graph.pop(v)
    for u in neighbours:
        graph[u] |= neighbours
        graph[u] -= {u, v}
    return neighbours


class Order(NamedTuple):
    variables: list[int]
    cost: float
    """The total size of its clusters, counted only as far as `HOPELESS` for each."""

    @property
    def shortfall(self) -> Shortfall | None:
        """A hopeless order is refused at once, since even writing down its tree can take long."""
        return Shortfall(f"more than {bytes_text(8 * HOPELESS)}") if self.cost >= HOPELESS else None


def search_order(
    scopes: Iterable[Scope],
    sizes: Sequence[int],
    *,
    first: Iterable[int] = (),
    last: Collection[int] = (),
    runs: float = 1,
    variant: int = 0,
) -> Order:
    """Find an order whose clusters are small in total.

    It starts as `first` says, except that the variables of `last` come after all the others. `runs` is how often
    the order is expected to be used: the search goes on while it costs less than it could save. A `variant`
    above 0 is one greedy run instead, for a caller that has its own way to compare orders.
    """
    graph, held = moral_graph(scopes), frozenset(last)
    given = [v for v in first if v in graph]
    start = [v for v in given if v not in held]
    if len(start) + len(held & graph.keys()) == len(graph):
        start += [v for v in given if v in held]
    start_cost = 0.0
    for v in start:
        start_cost += _size(graph, sizes, v)
        eliminate(graph, v)
    if len(graph) > _LARGE and _is_hopeless(graph, sizes):
        return Order(start + sorted(graph, key=held.__contains__), math.inf)
    free = _greedy(graph, sizes, _fill, held, free_only=True)
    scores, generator = (_fill, _size, _weighted_fill), random.Random(variant)
    best = _greedy(_copy(graph), sizes, scores[(variant - 1) % 3], held, generator if variant > 3 else None)
    for restart in range(_MAX_RESTARTS if graph and not variant else 0):
        spent = (restart + 1) * len(graph) * 20 * _VISIT_COST
        if spent > best.cost * runs or (best.cost >= HOPELESS and restart >= 1):
            break
        score, bound = scores[restart % 3], min(best.cost, HOPELESS - 1)
        candidate = _greedy(_copy(graph), sizes, score, held, generator if restart > 1 else None, bound)
        best = candidate if candidate.cost < best.cost else best
    return Order(start + free.variables + best.variables, start_cost + free.cost + best.cost)


def _is_hopeless(graph: Graph, sizes: Sequence[int]) -> bool:
    """Merging neighbours never widens a graph, and no order is narrower than the least degree that this leaves."""
    minor = {v: {u for u in others if sizes[u] > 1} for v, others in graph.items() if sizes[v] > 1}
    heap = sorted((len(others), v) for v, others in minor.items())
    while heap:
        degree, v = heapq.heappop(heap)
        if v not in minor or degree != len(minor[v]):
            continue
        if 2 ** (degree + 1) >= HOPELESS:
            return True
        others = minor.pop(v)
        partner = min(others, key=lambda u: len(minor[u]), default=v)
        for u in others:
            minor[u].discard(v)
            minor[u].update(others - {u} if u == partner else (partner,))
            heapq.heappush(heap, (len(minor[u]), u))
    return False


def _copy(graph: Graph) -> Graph:
    return {v: set(neighbours) for v, neighbours in graph.items()}


def _size(graph: Graph, sizes: Sequence[int], v: int) -> float:
    return min(math.prod([sizes[u] for u in graph[v]], start=sizes[v]), HOPELESS)


def _fill(graph: Graph, sizes: Sequence[int], v: int) -> float:
    neighbours = graph[v]
    return sum([len(neighbours - graph[u]) - 1 for u in neighbours])


def _weighted_fill(graph: Graph, sizes: Sequence[int], v: int) -> float:
    neighbours = graph[v]
    return sum([sizes[u] * (sum([sizes[w] for w in neighbours - graph[u]]) - sizes[u]) for u in neighbours])


def _greedy(
    graph: Graph,
    sizes: Sequence[int],
    score: _Score,
    last: frozenset[int],
    noise: random.Random | None = None,
    bound: float = math.inf,
    *,
    free_only: bool = False,
) -> Order:
    """Eliminate from `graph` by lowest score.

    The run is cut short past `bound`. With `free_only` it stops at the first variable that would add an edge:
    such a prefix is the start of a best order, so all restarts can share it.
    """

    def entry(v: int) -> tuple[bool, float, float, int]:
        if len(graph[v]) > _MAX_SCORED_DEGREE:
            return v in last, math.inf, len(graph[v]), v
        jitter = noise.uniform(1, 1.6) if noise else 1
        return v in last, score(graph, sizes, v) * jitter, _size(graph, sizes, v), v

    current = {v: entry(v) for v in graph}
    heap = sorted(current.values())
    order: list[int] = []
    total = 0.0
    while heap:
        held, value, _, v = top = heapq.heappop(heap)
        if current.get(v) is not top:
            continue
        if free_only and (held or value > 0):
            break
        total += _size(graph, sizes, v)
        if total > bound or len(graph[v]) > _MAX_DEGREE:
            return Order(order + sorted(graph, key=last.__contains__), math.inf)
        order.append(v)
        del current[v]
        stale = set(graph[v])
        if 0 < value < math.inf:  # a new edge also changes the score of whatever neighbours both its ends
            for u in graph[v]:
                for w in graph[v] - graph[u]:
                    if u < w:
                        stale |= graph[u] & graph[w]
            stale.discard(v)
        eliminate(graph, v)
        for u in stale:
            current[u] = entry(u)
            heapq.heappush(heap, current[u])
    return Order(order, total)
