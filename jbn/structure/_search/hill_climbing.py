"""Hill climbing over single edges, with a tabu list and restarts."""

import graphlib
from collections import deque
from collections.abc import Callable
from typing import Unpack

import jax
import numpy as np

from jbn._arguments import restart_count, whole_number
from jbn._arrays import Host
from jbn._graph import DAG
from jbn._model import Network
from jbn._model.data import Evidence
from jbn._progress import progress_bar
from jbn.structure._knowledge import Options
from jbn.structure._scores.search_problem import GraphPrior, Score, SearchProblem, members

TABU = 10


def hill_climb(
    data: Evidence,
    *,
    score: Score = "bic",
    edge_prior: GraphPrior = None,
    start: DAG | Network | None = None,
    tabu: int = TABU,
    restarts: int = 0,
    key: jax.Array | None = None,
    **options: Unpack[Options],
) -> DAG:
    """Learn a DAG by greedy search: add, remove or reverse the edge that raises the score most, until none does.

    At a local maximum, a tabu search takes up to `tabu` more steps, in which it does not change the same pair twice.
    Each of `restarts`, which need a `key`, climbs again from a random perturbation of the best graph so far. `score`
    and `edge_prior` are as in `score`. The options are `variables`, `states`, `weights`, `interventions`, `required`,
    `forbidden`, `tiers`, `max_parents` and `progress`.

    >>> rows = {"Rain": [0, 0, 0, 0, 1, 1] * 9, "Wet": [0, 0, 0, 0, 1, 2] * 9, "Day": [0, 1] * 13 + [1, 0] * 14}
    >>> hill_climb(rows, tiers=["Rain", "Wet"])
    DAG({'Rain': (), 'Wet': ('Rain',), 'Day': ()})
    """
    tabu, restarts, rng = whole_number("tabu", tabu, 0), restart_count(restarts, key), generator(key)
    problem = SearchProblem(data, score, edge_prior, options)
    with progress_bar(problem.progress, transient=True) as bar:
        task = bar.add_task("Steps", total=None)
        best = climb(problem, problem.start(start), tabu, lambda: bar.advance(task))
        for _ in range(restarts):
            best = problem.better(best, climb(problem, _perturbed(problem, best, rng), tabu, lambda: bar.advance(task)))
    return problem.graph(best)


def generator(key: jax.Array | None) -> np.random.Generator:
    """A NumPy generator that is seeded by the key. `restart_count` ensures that nothing is drawn if there is none."""
    return np.random.default_rng(0 if key is None else np.asarray(jax.random.bits(key, (4,), np.uint32)))


def topological_order(parents: list[int]) -> list[int]:
    return list(graphlib.TopologicalSorter({v: [*members(bits)] for v, bits in enumerate(parents)}).static_order())


class _Graph:
    """A graph with the gain of each move. Matrices are over `[parent, child]`."""

    def __init__(self, problem: SearchProblem, parents: list[int]) -> None:
        self.problem, self.parents, shape = problem, list(parents), (problem.size,) * 2
        self.edges, self.gains = np.zeros(shape, bool), np.empty(shape)
        """`gains` is the change in the score from adding an absent edge, or from removing a present one."""
        for v in range(problem.size):
            self._refresh(v)
        self._find_ancestors()

    def moves(self) -> Host:
        """`[2, parent, child]`: the gain of adding or removing an edge, and of reversing it, or -inf if not allowed."""
        moves = np.full((2, *self.edges.shape), -np.inf)
        np.copyto(moves[0], self.gains, where=~self.ancestors)
        u, v = np.nonzero(self.edges)
        detours = (self.edges[u] & self.ancestors[v]).any(1)
        u, v = u[~detours], v[~detours]
        moves[1, u, v] = self.problem.reversal_gains(self.parents, self.gains, u, v)
        return moves

    def apply(self, reverse: int, u: int, v: int) -> None:
        self.parents[v] ^= 1 << u
        self._refresh(v)
        if reverse:
            self.parents[u] ^= 1 << v
            self._refresh(u)
        if self.edges[u, v]:
            new_ancestors = self.ancestors[u].copy()
            new_ancestors[u] = True
            self.ancestors[[v, *np.flatnonzero(self.ancestors[:, v])]] |= new_ancestors
        else:
            self._find_ancestors()

    def _refresh(self, v: int) -> None:
        self.gains[:, v], self.edges[:, v] = self.problem.gains(v, self.parents[v]), False
        self.edges[[*members(self.parents[v])], v] = True

    def _find_ancestors(self) -> None:
        """`ancestors[v, u]` says whether u is an ancestor of v."""
        size, masks = self.problem.size, list(self.parents)
        for v in topological_order(self.parents):
            for u in members(self.parents[v]):
                masks[v] |= masks[u]
        packed = np.frombuffer(b"".join(bits.to_bytes(size // 8 + 1, "little") for bits in masks), np.uint8)
        self.ancestors = np.unpackbits(packed.reshape(size, -1), 1, size, "little").astype(bool)


def climb(problem: SearchProblem, start: list[int], tabu: int, advance: Callable[[], None]) -> list[int]:
    """Return the best graph visited. It was found `idle_steps` ago, and its score is `deficit` above the current."""
    graph, recent = _Graph(problem, start), deque[tuple[int, int]](maxlen=tabu)
    best, deficit, idle_steps, peaks = list(start), 0.0, 0, {tuple(start)}
    while True:
        moves = graph.moves()
        if moves.max() <= deficit + problem.tolerance:
            if idle_steps >= tabu:
                return best
            for u, v in recent:
                moves[:, u, v] = moves[:, v, u] = -np.inf
        if (gain := moves.max()) == -np.inf:
            return best
        # Of moves whose gains are equal up to rounding, the first is taken.
        reverse, u, v = map(int, np.unravel_index((moves >= gain - problem.tolerance / 4).argmax(), moves.shape))
        graph.apply(reverse, u, v)
        recent.append((u, v))
        deficit, idle_steps = deficit - moves[reverse, u, v], idle_steps + 1
        if deficit < -problem.tolerance / 2:
            if tuple(graph.parents) in peaks:  # gains that are measured on different rows can lead in a circle
                return best
            best, deficit, idle_steps = list(graph.parents), 0.0, 0
            peaks.add(tuple(best))
            recent.clear()
        advance()


def _perturbed(problem: SearchProblem, parents: list[int], rng: np.random.Generator) -> list[int]:
    """Reverse or remove a random number of random edges."""
    graph = _Graph(problem, parents)
    for _ in range(rng.integers(1, 3 + graph.edges.sum() // 3)):
        legal = (graph.moves() > -np.inf) & graph.edges
        kind = int(legal[1].any() and rng.random() < 0.7)
        if legal[kind].any():
            graph.apply(kind, *map(int, rng.choice(np.argwhere(legal[kind]))))
    return graph.parents
