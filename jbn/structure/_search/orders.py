"""Search over the orders of the variables, after Andrews and others (2023)."""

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
from jbn.structure._scores.search_problem import GraphPrior, Problem, Score, bits_of, members
from jbn.structure._search.hill_climbing import TABU, climb, generator, sorted_order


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
    """Move each variable in turn to its best place in an order, in which every variable picks parents before it.

    One such move can turn many edges, so it escapes most of what traps `hill_climb`, and its score is never lower. Each
    of `restarts` begins from a random order. The arguments are those of `hill_climb`.

    >>> import jbn
    >>> order_search(jbn.sample(jax.random.key(0), jbn.examples.student(), 5_000)).v_structures()
    (('Difficulty', 'Grade', 'Intelligence'),)
    """
    restarts, rng = restart_count(restarts, key), generator(key)
    problem = Problem(data, score, edge_prior, options)
    with progress_bar(problem.progress, transient=True) as bar:
        task = bar.add_task("Moves", total=None)
        search = _Search(problem, lambda: bar.advance(task))
        best = search.from_graph(climb(problem, problem.start(start), TABU, search.advance))
        for _ in range(restarts):
            order = _legal(problem, rng.permutation(problem.size).tolist())
            found = search.from_graph(search.from_order(order))
            best = found if problem.total(found) > problem.total(best) + problem.slack else best
    return problem.graph(best)


def _legal(problem: Problem, order: list[int]) -> list[int]:
    """Bring required parents forward."""
    placed: dict[int, None] = {}
    stack = order[::-1]
    while stack:
        waiting = [u for u in members(problem.least[stack[-1]]) if u not in placed]
        stack += waiting
        if not waiting:
            placed[stack.pop()] = None
    return list(placed)


class _Search:
    def __init__(self, problem: Problem, advance: Callable[[], None]) -> None:
        self.problem, self.advance = problem, advance
        self._gainful: list[dict[int, list[int]]] = [{} for _ in range(problem.size)]
        self._shrunk: list[dict[int, tuple[float, int]]] = [{} for _ in range(problem.size)]

    def from_graph(self, parents: list[int]) -> list[int]:
        """Take turns with hill climbing, which finds the parents that a greedy choice misses."""
        while True:
            found = climb(self.problem, self.from_order(sorted_order(parents)), TABU, self.advance)
            if self.problem.total(found) <= self.problem.total(parents) + self.problem.slack:
                return parents
            parents = found

    def from_order(self, order: list[int]) -> list[int]:
        while sum(self._move(order, v) for v in list(order)):
            pass
        parents, before = [0] * len(order), 0
        for v in order:
            parents[v], before = self._best(v, before)[1], before | 1 << v
        return parents

    def _move(self, order: list[int], v: int) -> bool:
        """Put a variable at its best place, and say whether that is a gain."""
        now, least, bit = order.index(v), self.problem.least, 1 << v
        del order[now]
        first = max((order.index(u) + 1 for u in members(least[v])), default=0)
        before, passed, totals = bits_of(order[:first]), 0.0, []
        for w in order[first:]:
            totals.append(self._best(v, before)[0] + passed)
            if least[w] & bit:
                break
            passed += self._best(w, before)[0] - self._best(w, before | bit)[0]
            before |= 1 << w
        else:
            totals.append(self._best(v, before)[0] + passed)
        gains = np.array(totals) - totals[now - first]
        gained = bool(gains.max() > self.problem.slack)
        order.insert(first + int((gains >= gains.max() - self.problem.slack / 4).argmax()) if gained else now, v)
        self.advance()
        return gained

    def _best(self, v: int, before: int) -> tuple[float, int]:
        """Add the best parent for as long as one helps, and then drop those that no longer do."""
        parents, gainful = self.problem.least[v], self._gainful[v]
        while True:
            if parents not in gainful:
                gains = self.problem.additions(v, parents) - self.problem.family(v, parents)
                ranked = np.argsort(-np.round(gains / self.problem.slack), kind="stable")
                gainful[parents] = [1 << u for u in ranked[: (gains > self.problem.slack).sum()].tolist()]
            for bit in gainful[parents]:
                if bit & before:
                    parents |= bit
                    break
            else:
                return self._shrunk[v].get(parents) or self._shrunk[v].setdefault(parents, self._shrink(v, parents))

    def _shrink(self, v: int, parents: int) -> tuple[float, int]:
        family, best = self.problem.family, (self.problem.family(v, parents), parents)
        while True:
            smaller = (best[1] ^ 1 << u for u in members(best[1] & ~self.problem.least[v]))
            found = max(((family(v, bits), bits) for bits in smaller), default=best)
            if found[0] <= best[0] + self.problem.slack:
                return best
            best = found
