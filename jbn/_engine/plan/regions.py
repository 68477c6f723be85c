"""Local search on an elimination order: a connected region of its tree is ordered anew, and the rest stays."""

import heapq
import itertools
import math
import random
from collections.abc import Collection, Sequence

from jbn._engine.plan.greedy import Graph, Heuristic, Run, cluster_size, greedy

_SMALLEST_REGION = 20
_MAX_NOISE = 6
"""In doublings of a cluster's size, when a region chooses where to grow."""
_WORK_PER_VARIABLE = 30


class EliminationTree:
    """A variable's parent is the first of its separator to be eliminated."""

    def __init__(self, graph: Graph, sizes: Sequence[int], separators: dict[int, set[int]]) -> None:
        self.separators, self._graph, self._sizes = separators, graph, sizes
        self._ranks = {v: rank for rank, v in enumerate(separators)}
        self._clusters = {v: cluster_size(v, others, sizes) for v, others in separators.items()}
        self.cost = float(sum(self._clusters.values()))
        self._order, self._shares = [*separators], [*itertools.accumulate(map(math.sqrt, self._clusters.values()))]
        self._links: dict[int, list[int]] = {v: [] for v in separators}
        for v, others in separators.items():
            if others:
                self._links[v].append(parent := min(others, key=self._ranks.__getitem__))
                self._links[parent].append(v)

    def reordered(self, heuristic: Heuristic, generator: random.Random, last: Collection[int]) -> Run:
        """The whole order after one attempt, at infinite cost if the attempt was no gain."""
        region, separators = self._region(generator), self.separators
        top = max(region, key=self._ranks.__getitem__)
        members = region | separators[top]
        graph = {v: self._graph[v] & members for v in members}
        below = [u for v in region for u in self._links[v] if u not in region and self._ranks[u] < self._ranks[v]]
        work = 0
        for clique in map(separators.__getitem__, (top, *below)):
            work += len(clique) ** 2
            for v in clique:
                graph[v] |= clique
                graph[v].discard(v)
        before = sum(map(self._clusters.__getitem__, region))
        run = greedy(graph, self._sizes, heuristic, generator, last=last, kept=separators[top], bound=before - 1)
        work += run.work + _WORK_PER_VARIABLE * len(region)
        if run.cost == math.inf:
            return Run({}, math.inf, work)
        earlier, later = self._order[: self._ranks[top]], self._order[self._ranks[top] + 1 :]
        order = [*(v for v in earlier if v not in region), *run.separators, *later]
        order.sort(key=last.__contains__)
        changed = {v: run.separators.get(v, separators[v]) for v in order}
        return Run(changed, self.cost - before + run.cost, work + _WORK_PER_VARIABLE * len(order))

    def _region(self, generator: random.Random) -> set[int]:
        """It starts at a large cluster and grows through large ones, to a size that is uniform in its logarithm."""
        (start,) = generator.choices(self._order, cum_weights=self._shares)
        count = _SMALLEST_REGION * (len(self._order) / _SMALLEST_REGION) ** generator.random()
        region, frontier, noise = set[int](), [(0.0, start)], generator.uniform(0, _MAX_NOISE)
        while frontier and len(region) < count:
            region.add(v := heapq.heappop(frontier)[1])
            for u in self._links[v]:
                if u not in region:
                    heapq.heappush(frontier, (noise * generator.random() - math.log2(self._clusters[u]), u))
        return region
