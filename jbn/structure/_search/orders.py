"""Search over the orders of the variables, after the best order score search (BOSS) of Andrews and others (2023)."""

from collections.abc import Callable
from typing import Unpack

import jax
import numpy as np

from jbn._arguments import restart_count
from jbn._graph import DAG
from jbn._model import Network
from jbn._model.data import Evidence
from jbn._progress import progress_bar
from jbn.structure._knowledge import Options
from jbn.structure._scores.search_problem import GraphPrior, Score, SearchProblem, bits_of, members
from jbn.structure._search.hill_climbing import TABU, climb, generator
from jbn.structure._search.reachability import topological_order


def order_search(
    data: Evidence,
    *,
    score: Score = "bic",
    edge_prior: GraphPrior = None,
    start: DAG | Network | None = None,
    restarts: int = 0,
    key: jax.Array | None = None,
    **options: Unpack[Options],
) -> DAG:
    """Learn a DAG by local search over orders, in which each variable chooses its parents from those before it.

    Each variable in turn is moved to its best place in the order. One move can reverse many edges, so the search
    escapes most of the local maxima that stop `hill_climb`, and its score is never lower. Each of `restarts` begins
    from a random order. The arguments are those of `hill_climb`. With `logistic=True`, any discrete variable may have
    continuous parents. If cells are missing, edges that only sampling noise kept are removed at the end, which may
    lower the score.

    >>> import jbn
    >>> order_search(jbn.sample(jax.random.key(0), jbn.examples.student(), 5_000)).v_structures()
    (('Difficulty', 'Grade', 'Intelligence'),)
    """
    restarts, rng = restart_count(restarts, key), generator(key)
    problem = SearchProblem(data, score, edge_prior, options)
    with progress_bar(problem.progress, transient=True) as bar:
        task = bar.add_task("Moves", total=None)
        search = _Search(problem, lambda: bar.advance(task))
        best = search.from_graph(climb(problem, problem.start(start), TABU, search.advance))
        for _ in range(restarts):
            order = _respecting_required(problem, rng.permutation(problem.size).tolist())
            best = problem.better(best, search.from_graph(search.from_order(order)))
    return problem.graph(best)


def best_by_orders(problem: SearchProblem, advance: Callable[[], None]) -> list[int]:
    """One run of the search, from the required edges."""
    return _Search(problem, advance).from_graph(climb(problem, problem.required_parents, TABU, advance))


def _respecting_required(problem: SearchProblem, order: list[int]) -> list[int]:
    """Adjust an order so that each variable comes after its required parents."""
    placed: dict[int, None] = {}
    stack = order[::-1]
    while stack:
        waiting = [u for u in members(problem.required_parents[stack[-1]]) if u not in placed]
        stack += waiting
        if not waiting:
            placed[stack.pop()] = None
    return list(placed)


class _Search:
    def __init__(self, problem: SearchProblem, advance: Callable[[], None]) -> None:
        self.problem, self.advance = problem, advance
        self._improving: list[dict[int, list[int]]] = [{} for _ in range(problem.size)]
        self._shrunk: list[dict[int, tuple[float, int]]] = [{} for _ in range(problem.size)]

    def from_graph(self, parents: list[int]) -> list[int]:
        """Alternate with hill climbing, which finds the parents that the greedy choice of `_best` misses."""
        while True:
            climbed = climb(self.problem, self.from_order(topological_order(parents)), TABU, self.advance)
            if self.problem.better(parents, climbed) is parents:
                return parents
            parents = climbed

    def from_order(self, order: list[int]) -> list[int]:
        order = [v for v in order if not self.problem.roots >> v & 1]
        while sum(self._move(order, v) for v in list(order)):
            pass
        parents, before = [0] * self.problem.size, self.problem.roots
        for v in order:
            parents[v], before = self._best(v, before)[1], before | 1 << v
        return parents

    def _move(self, order: list[int], v: int) -> bool:
        """Move a variable to its best place in the order, and return whether that raised the score."""
        now, required, bit = order.index(v), self.problem.required_parents, 1 << v
        del order[now]
        first = max((order.index(u) + 1 for u in members(required[v] & ~self.problem.roots)), default=0)
        before, passed, totals = bits_of(order[:first]) | self.problem.roots, 0.0, []
        for w in order[first:]:
            totals.append(self._best(v, before)[0] + passed)
            if required[w] & bit:
                break
            passed += self._best(w, before)[0] - self._best(w, before | bit)[0]
            before |= 1 << w
        else:
            totals.append(self._best(v, before)[0] + passed)
        gains = np.array(totals) - totals[now - first]
        gained = bool(gains.max() > self.problem.tolerance)
        order.insert(first + int((gains >= gains.max() - self.problem.tolerance / 4).argmax()) if gained else now, v)
        self.advance()
        return gained

    def _best(self, v: int, before: int) -> tuple[float, int]:
        """Choose parents of `v` from the set `before` by grow-shrink, and return their score and the parents."""
        parents, improving = self.problem.required_parents[v], self._improving[v]
        while True:
            if parents not in improving:
                gains = self.problem.additions(v, parents) - self.problem.family(v, parents)
                ranked = np.argsort(-np.round(gains / self.problem.tolerance), kind="stable")
                improving[parents] = [1 << u for u in ranked[: (gains > self.problem.tolerance).sum()].tolist()]
            for bit in improving[parents]:
                if bit & before:
                    parents |= bit
                    break
            else:
                return self._shrunk[v].get(parents) or self._shrunk[v].setdefault(parents, self._shrink(v, parents))

    def _shrink(self, v: int, parents: int) -> tuple[float, int]:
        family, best = self.problem.family, (self.problem.family(v, parents), parents)
        while True:
            smaller = (best[1] ^ 1 << u for u in members(best[1] & ~self.problem.required_parents[v]))
            candidate = max(((family(v, bits), bits) for bits in smaller), default=best)
            if candidate[0] <= best[0] + self.problem.tolerance:
                return best
            best = candidate
