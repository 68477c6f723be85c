"""The search for an elimination order: greedy runs with seeded restarts, and local search from the best."""

import heapq
import math
import random
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple, TypeAlias

from jbn._budget import Shortfall, bytes_text
from jbn._engine.plan.greedy import HOPELESS, Graph, Heuristic, Run, cluster_size, copy_of, eliminate, greedy, run_in
from jbn._engine.plan.regions import EliminationTree
from jbn._progress import progress
from jbn._runtime import check_cancelled

Scope: TypeAlias = tuple[int, ...]

_LARGE = 3_000
"""From this many variables on, a lower bound is worth its time."""

_OPERATIONS_PER_WORK = 70
"""A unit of work is spent for so many multiplications, which makes a search about a quarter as long as one case."""

WORK_PER_SECOND = 12_000_000
"""Roughly, on one core."""
_MAX_RUNS = 50

OUT_OF_REACH = 2**43
"""If the fixed heuristics all cost more, no search is likely to find an order that can be run."""
_FAR_OUT_OF_REACH = 32 * HOPELESS
"""If the first run costs more, they are not even tried."""

_SHARE_OF_RESTARTS = 0.4
_POWERS, _MAX_NOISE = (0.6, 2.0), 0.5


def moral_graph(scopes: Iterable[Scope]) -> Graph:
    """Join the variables that share a scope."""
    graph: Graph = {}
    for scope in scopes:
        for v in scope:
            graph.setdefault(v, set()).update(scope)
    for v, neighbours in graph.items():
        neighbours.discard(v)
    return graph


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
    search = OrderSearch(scopes, sizes, first=first, last=last, variant=variant)
    return search.order if variant else search.improved(runs)


class OrderSearch:
    """A search that can be taken up again. Making it takes one greedy run, which gives up if it costs over `bound`.

    `hints` are further scopes, which half of the restarts take for real. A greedy run is short-sighted, and sometimes
    does better on a graph with more edges, such as that of some factors before they were split.
    """

    def __init__(
        self,
        scopes: Iterable[Scope],
        sizes: Sequence[int],
        *,
        first: Iterable[int] = (),
        last: Collection[int] = (),
        variant: int = 0,
        hints: Sequence[Scope] = (),
        bound: float = math.inf,
    ) -> None:
        graph, held = moral_graph(scopes), frozenset(last)
        self._generator, self._restarts = random.Random(variant), 0
        given = [v for v in first if v in graph]
        start = [v for v in given if v not in held]
        if len(start) + len(held & graph.keys()) == len(graph):
            start += [v for v in given if v in held]
        self._start = Order(start, float(sum(cluster_size(v, eliminate(graph, v), sizes) for v in start)))
        held = frozenset() if held >= graph.keys() else held
        self._graph, self._sizes, self._last, self._hints = graph, sizes, held, hints
        self._best, self.work, self._work_per_run = Run({}, math.inf, 0), 0, 0
        if len(graph) > _LARGE and _is_hopeless(graph, sizes):
            return
        ones = [1] * len(sizes)
        self._weights = ones, sizes
        free = greedy(graph, sizes, Heuristic(ones), self._generator, last=held, free_only=True)
        self._start = Order([*start, *free.separators], self._start.cost + free.cost)
        heuristic = Heuristic((ones, None, sizes)[(variant - 1) % 3], noise=0.6 if variant > 3 else 0)
        self._best = greedy(copy_of(graph), sizes, heuristic, self._generator, last=held, bound=bound)
        self.work = self._work_per_run = self._best.work

    @property
    def order(self) -> Order:
        """The best so far. If a run gave up, the variables that it left follow by their degree."""
        graph, done = self._graph, self._best.separators
        variables = [*self._start.variables, *done]
        if len(done) < len(graph):
            variables += sorted(graph.keys() - done.keys(), key=lambda v: (v in self._last, len(graph[v]), v))
        return Order(variables, self._start.cost + self._best.cost)

    def improved(self, runs: float, max_work: int | None = None, reach: float = OUT_OF_REACH) -> Order:
        """Search on for as long as `runs` uses of the order could repay, and until all the work done is `max_work`.

        By default that is about a second, or less if some tens of greedy runs take less. If the fixed heuristics all
        cost more than `reach`, nothing else is tried.
        """
        most = max_work or min(WORK_PER_SECOND, _MAX_RUNS * self._work_per_run)

        def allowed() -> float:
            return min(most, self._best.cost * runs / _OPERATIONS_PER_WORK)

        if not runs or not self.work or self.work > allowed() or self._best.cost >= _FAR_OUT_OF_REACH:
            return self.order
        if not self._restarts:
            self._keep(self._run_in(_breadth_first(self._graph), min(self._best.cost, HOPELESS - 1)))
        ones, sizes = self._weights
        fixed = Heuristic(ones), Heuristic(ones, 1.5), Heuristic(None), Heuristic(sizes, 1), Heuristic(ones, 2)
        weights = ones, sizes, [round(4 * math.log2(size)) or 1 for size in sizes]
        guide, tree, began = self._guide(), None, self.work
        with progress("Planning", None) as advance:
            while self.work <= allowed():
                check_cancelled()
                is_fixed = self._restarts < len(fixed)
                if not is_fixed and self._best.cost >= reach:
                    break
                heuristic = fixed[self._restarts] if is_fixed else self._random_heuristic(weights)
                if is_fixed or self.work - began < _SHARE_OF_RESTARTS * (allowed() - began):
                    self._restarts += 1
                    run = self._restart(heuristic, guide if self._restarts % 2 == 0 else None)
                else:
                    if tree is None or tree.separators is not self._best.separators:
                        tree = EliminationTree(self._graph, sizes, self._best.separators)
                    run = tree.reordered(heuristic, self._generator, self._last)
                self._keep(run)
                advance(run.work)
        return self.order

    def for_slicing(self, share: float, most: float) -> Order | None:
        """The min-fill order that costs least, and under `most`, when sliced to `share` of the best order's size.

        A sweep has many large clusters that no few variables cover. Min-fill has larger ones, but they overlap.
        """
        room, least, found, work = share * self._best.cost, most, None, 0
        if not self._best.separators:
            return None
        for restart in range(_MAX_RUNS // 2):
            heuristic = Heuristic(self._weights[restart % 2], noise=0.6 if restart > 1 else 0)
            run = greedy(copy_of(self._graph), self._sizes, heuristic, self._generator, last=self._last, bound=least)
            if (cost := _cost_in_slices(run, self._sizes, self._last, room, least)) < least:
                least, found = cost, run
            if (work := work + run.work) > WORK_PER_SECOND // 2:
                break
        return found and Order([*self._start.variables, *found.separators], self._start.cost + found.cost)

    def _random_heuristic(self, weights: Sequence[Sequence[int]]) -> Heuristic:
        generator = self._generator
        return Heuristic(generator.choice(weights), generator.uniform(*_POWERS), generator.uniform(0, _MAX_NOISE))

    def _guide(self) -> Graph | None:
        """The graph with the edges of the hints, if that is another."""
        hinted = moral_graph(tuple(filter(self._graph.__contains__, scope)) for scope in self._hints)
        if all(others <= self._graph[v] for v, others in hinted.items()):
            return None
        return {v: others.union(hinted.get(v, ())) for v, others in self._graph.items()}

    def _restart(self, heuristic: Heuristic, guide: Graph | None) -> Run:
        sizes, bound = self._sizes, min(self._best.cost, HOPELESS - 1)
        if guide is None:
            return greedy(copy_of(self._graph), sizes, heuristic, self._generator, last=self._last, bound=bound)
        run = greedy(copy_of(guide), sizes, heuristic, self._generator, last=self._last, bound=8 * bound)
        return run if run.cost == math.inf else self._run_in(run.separators, bound)._replace(work=run.work)

    def _run_in(self, order: Iterable[int], bound: float) -> Run:
        return run_in(copy_of(self._graph), self._sizes, sorted(order, key=self._last.__contains__), bound)

    def _keep(self, run: Run) -> None:
        self._best = run if run.cost < self._best.cost else self._best
        self.work += run.work


def _cost_in_slices(run: Run, sizes: Sequence[int], last: Collection[int], room: float, bound: float) -> float:
    """An estimate, with variables fixed until the clusters' total is within `room`. It is infinite past `bound`."""
    if run.cost > bound:
        return math.inf
    clusters = [{v, *others} for v, others in run.separators.items()]
    entries, slices = [float(cluster_size(v, others, sizes)) for v, others in run.separators.items()], 1
    while (total := sum(entries)) > room:
        held: dict[int, float] = {}
        for cluster, size in zip(clusters, entries, strict=True):
            for v in cluster if size * len(entries) >= total else ():
                if sizes[v] > 1 and (not last or v in last):
                    held[v] = held.get(v, 0) + size
        if not held or total * slices > bound:
            return math.inf
        slices *= sizes[v := max(held, key=held.__getitem__)]
        for i, cluster in enumerate(clusters):
            if v in cluster:
                cluster.remove(v)
                entries[i] /= sizes[v]
    return total * slices


def _breadth_first(graph: Graph) -> list[int]:
    """A sweep across each component from a far end (Cuthill and McKee, 1969). On a grid it has the least width."""

    def sweep(start: int) -> list[int]:
        queue, seen = [start], {start}
        for v in queue:
            queue += sorted(graph[v] - seen, key=lambda u: (len(graph[u]), u))
            seen |= graph[v]
        return queue

    order: dict[int, None] = {}
    for v in graph:
        if v not in order:
            order.update(dict.fromkeys(sweep(sweep(v)[-1])))
    return [*order]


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
