"""One greedy run for an elimination order, which always takes the variable of the lowest score."""

import heapq
import math
import random
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple, TypeAlias

Graph: TypeAlias = dict[int, set[int]]

HOPELESS = 2**48
"""A total size of clusters that no machine could hold, and so no further search is spent on."""

_MAX_DEGREE = 200
"""When every variable has more neighbours than this, a run gives up."""

# Work stands in for time, so that a search is the same on every machine. Its unit is a visit to one neighbour.
_WORK_PER_EDGE, _WORK_PER_SCORE = 8, 12
_MAX_WORK, _MAX_WORK_PER_VARIABLE = 2_000_000, 1_000
"""Past these, a run goes on by degree alone, since counting the fill of a dense graph takes cubic time."""


class Heuristic(NamedTuple):
    """A variable's score is its fill over a power of its degree. Ties go to the smaller cluster.

    The fill counts each missing edge among the neighbours by the product of the weights of its ends, and the degree
    each neighbour by its weight. Power 0 is min-fill, and 1 is minimum mean fill (Rothberg and Eisenstat, 1998). A high
    power keeps extending one front, which suits grids and pedigrees.
    """

    weights: Sequence[int] | None
    """With None the size of the cluster alone decides."""
    power: float = 0
    noise: float = 0
    """Each variable's score is multiplied by a random number between 1 and 1 + `noise`."""


class Run(NamedTuple):
    separators: dict[int, set[int]]
    """For each variable in the order of elimination, the neighbours that it then had."""
    cost: float
    """The total size of the clusters, or infinity if the run was cut short."""
    work: int


def eliminate(graph: Graph, v: int) -> set[int]:
    """Remove a variable, join its neighbours, and return them."""
    neighbours = graph.pop(v)
    for u in neighbours:
        graph[u] |= neighbours
        graph[u] -= {u, v}
    return neighbours


def _remove(graph: Graph, v: int) -> set[int]:
    """`eliminate` for a variable whose neighbours are all joined."""
    for u in graph[v]:
        graph[u].remove(v)
    return graph.pop(v)


def copy_of(graph: Graph) -> Graph:
    return {v: set(neighbours) for v, neighbours in graph.items()}


def cluster_size(v: int, neighbours: Collection[int], sizes: Sequence[int]) -> int:
    """Counted only as far as `HOPELESS`."""
    if len(neighbours) > _MAX_DEGREE:
        return HOPELESS
    return min(math.prod(map(sizes.__getitem__, neighbours), start=sizes[v]), HOPELESS)


def run_in(graph: Graph, sizes: Sequence[int], order: Iterable[int], bound: float) -> Run:
    """Eliminate from `graph`, in place, in a given order. The run is cut short when its cost passes `bound`."""
    separators: dict[int, set[int]] = {}
    total, work = 0.0, 0
    for v in order:
        if (total := total + cluster_size(v, graph[v], sizes)) > bound:
            return Run(separators, math.inf, work)
        separators[v] = eliminate(graph, v)
        work += len(separators[v]) ** 2
    return Run(separators, total, work)


def greedy(
    graph: Graph,
    sizes: Sequence[int],
    heuristic: Heuristic,
    generator: random.Random,
    *,
    last: Collection[int] = (),
    kept: Collection[int] = (),
    bound: float = math.inf,
    free_only: bool = False,
) -> Run:
    """Eliminate from `graph`, in place, all but `kept`. The variables of `last` follow the others.

    The run is cut short when its cost passes `bound`. With `free_only` it stops at the first variable that would add an
    edge: such a prefix is the start of a best order.
    """
    weights, power, noise = heuristic
    most_work = _MAX_WORK + _MAX_WORK_PER_VARIABLE * len(graph)
    fill = _Fill.of(graph, weights, most_work) if weights else None
    jitter = {v: 1 + noise * generator.random() for v in graph} if noise else dict.fromkeys(graph, 1.0)
    work = fill.work if fill else 0

    def entry(v: int) -> tuple[bool, float, float, int]:
        """A size that only breaks ties is left at 0 until the variable reaches the top of the heap."""
        if not weights:
            return v in last, cluster_size(v, graph[v], sizes) * jitter[v], len(graph[v]), v
        if not fill:
            return v in last, len(graph[v]), 0, v
        score, degree = fill.missing[v] * jitter[v], fill.degrees[v]
        if power:
            return v in last, score / (degree + 1) ** power, degree, v
        return v in last, score, 0, v

    current = {v: entry(v) for v in graph if v not in kept}
    heap = sorted(current.values())
    separators: dict[int, set[int]] = {}
    total = 0.0
    while heap:
        is_last, score, tie, v = top = heapq.heappop(heap)
        if current.get(v) is not top:
            continue
        if free_only and (is_last or score > 0):
            break
        size = cluster_size(v, graph[v], sizes)
        if not tie and heap and heap[0][:2] == (is_last, score):
            current[v] = is_last, score, size, v
            heapq.heappush(heap, current[v])
            continue
        if (total := total + size) > bound or len(graph[v]) > _MAX_DEGREE:
            return Run(separators, math.inf, work)
        del current[v]
        separators[v] = graph[v]
        if fill and (size >= HOPELESS or work > most_work):
            fill = None
            eliminate(graph, v)
            stale = set(current)
        elif fill:
            stale = fill.eliminate(v)
            work += fill.work
        else:
            stale = eliminate(graph, v)
            work += len(stale) ** 2 // 4
            # Those with no neighbour outside this cluster add no edge, and need no scoring one by one.
            enclosed = [u for u in stale if len(graph[u]) < len(stale) and u in current and (u in last) == is_last]
            for u in sorted(enclosed):
                total += cluster_size(u, graph[u], sizes)
                separators[u] = _remove(graph, u)
                del current[u]
        work += _WORK_PER_SCORE * (len(stale) + 1)
        for u in stale:
            if u in current:
                current[u] = key = entry(u)
                heapq.heappush(heap, key)
    return Run(separators, total, work)


class _Fill:
    """The weighted fill and degree of every variable, kept up to date edge by edge."""

    def __init__(self, graph: Graph, weights: Sequence[int], work: int) -> None:
        self._graph, self._weights, weight = graph, weights, weights.__getitem__
        self.work = work
        """That of the latest step."""
        self.degrees = degrees = {v: sum(map(weight, others)) for v, others in graph.items()}
        self.missing = {
            v: sum([weights[u] * (degrees[v] - weights[u] - sum(map(weight, others & graph[u]))) for u in others]) // 2
            for v, others in graph.items()
        }

    @classmethod
    def of(cls, graph: Graph, weights: Sequence[int], most_work: int) -> "_Fill | None":
        """None for a graph that is too dense."""
        work = _WORK_PER_EDGE * sum(map(len, graph.values()))
        hubs = {v for v, others in graph.items() if len(others) > 4 * _WORK_PER_EDGE}
        dense = sum(len(graph[v] & hubs) ** 2 for v in hubs)
        return cls(graph, weights, work + dense) if dense <= most_work else None

    def eliminate(self, v: int) -> set[int]:
        """Return the variables whose scores may have changed."""
        graph, weights, missing, degrees = self._graph, self._weights, self.missing, self.degrees
        neighbours, work = graph[v], 0
        stale = set(neighbours)
        for a in neighbours if missing[v] else ():
            of_a = graph[a]
            for b in neighbours - of_a:
                if b == a:
                    continue
                common, edge, shared = of_a & graph[b], weights[a] * weights[b], 0
                for c in common:
                    missing[c] -= edge
                    shared += weights[c]
                missing[a] += weights[b] * (degrees[a] - shared)
                missing[b] += weights[a] * (degrees[b] - shared)
                degrees[a] += weights[b]
                degrees[b] += weights[a]
                of_a.add(b)
                graph[b].add(a)
                stale |= common
                work += _WORK_PER_EDGE + len(common)
        for a in _remove(graph, v):
            degrees[a] -= weights[v]
            missing[a] -= weights[v] * (degrees[a] - degrees[v] + weights[a])
        self.work = work
        return stale
