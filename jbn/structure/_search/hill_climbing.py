"""Hill climbing over single edges, with a tabu list and restarts."""

from collections import deque
from collections.abc import Callable
from typing import Unpack

import jax
import numpy as np

from jbn._arguments import restart_count, whole_number
from jbn._graph import DAG
from jbn._model import Network
from jbn._model.data import Evidence
from jbn._progress import progress_bar
from jbn.structure._knowledge import Options
from jbn.structure._scores.search_problem import GraphPrior, Score, SearchProblem
from jbn.structure._search.moves import Move, Moves, Pair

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
    `forbidden`, `tiers`, `max_parents`, `logistic` and `progress`. With `logistic=True`, any discrete variable may have
    continuous parents. Cells may be missing.

    >>> rows = {"Rain": [0, 0, 0, 0, 1, 1] * 9, "Wet": [0, 0, 0, 0, 1, 2] * 9, "Day": [0, 1] * 13 + [1, 0] * 14}
    >>> hill_climb(rows, tiers=["Rain", "Wet"])
    DAG({'Rain': (), 'Wet': ('Rain',), 'Day': ()})
    """
    tabu, restarts, rng = whole_number("tabu", tabu, 0), restart_count(restarts, key), generator(key)
    with progress_bar(options.get("progress", True), transient=True) as bar:
        task = bar.add_task("Reading the table", total=None)
        problem = SearchProblem(data, score, edge_prior, options)

        def run(parents: list[int], restart: int) -> list[int]:
            def begin(description: str, total: int | None) -> Callable[[], None]:
                nonlocal task
                bar.remove_task(task)
                task = bar.add_task(prefix + description, total=total)
                return lambda: bar.advance(task)

            def stepped(gain: float) -> None:
                bar.update(task, advance=1, description=f"{prefix}{moves.num_edges:,} edges, last gain {gain:.3g}")

            prefix = f"Restart {restart} of {restarts}: " if restart else ""
            moves = Moves(problem, parents, begin("Scoring each column's parents", problem.size))
            if restart:
                _perturb(moves, rng, begin("Perturbing", None))
            begin("Climbing", None)
            return _climb(problem, moves, tabu, stepped)

        best = run(problem.start(start), 0)
        for restart in range(1, restarts + 1):
            best = problem.better(best, run(best, restart))
    return problem.graph(best)


def generator(key: jax.Array | None) -> np.random.Generator:
    """A NumPy generator that is seeded by the key. `restart_count` ensures that nothing is drawn if there is none."""
    return np.random.default_rng(0 if key is None else np.asarray(jax.random.bits(key, (4,), np.uint32)))


def climb(problem: SearchProblem, start: list[int], tabu: int, advance: Callable[[], None]) -> list[int]:
    """Return the best graph visited. `advance` is called after each step."""
    return _climb(problem, Moves(problem, start), tabu, lambda _: advance())


def _climb(problem: SearchProblem, moves: Moves, tabu: int, stepped: Callable[[float], None]) -> list[int]:
    """The best graph was found `idle_steps` ago, and its score is `deficit` above the current."""
    recent, peaks = deque[Pair](maxlen=tabu), {moves.fingerprint}
    best, deficit, idle_steps = list(moves.parents), 0.0, 0
    while True:
        highest, move, gain = moves.best()
        if highest <= deficit + problem.tolerance:
            if idle_steps >= tabu:
                return best
            if recent:
                _, move, gain = moves.best(recent)
        if move is None:
            return best
        moves.apply(move)
        recent.append((move.tail, move.head))
        deficit, idle_steps = deficit - gain, idle_steps + 1
        if deficit < -problem.tolerance / 2:
            if moves.fingerprint in peaks:  # gains that are measured on different rows can lead in a circle
                return best
            best, deficit, idle_steps = list(moves.parents), 0.0, 0
            peaks.add(moves.fingerprint)
            recent.clear()
        stepped(gain)


def _perturb(moves: Moves, rng: np.random.Generator, stepped: Callable[[], None]) -> None:
    """Reverse or remove a random number of random edges."""
    removable = np.zeros(moves.gains.shape, bool)
    num_removable = np.zeros(len(removable), int)

    def update(head: int) -> None:
        num_removable[removable[:, head]] -= 1
        removable[:, head] = False
        removable[tails := moves.removable_tails(head), head] = True
        num_removable[tails] += 1

    for head in range(len(removable)):
        update(head)
    for _ in range(rng.integers(1, 3 + moves.num_edges // 3)):
        reverses = bool(moves.num_reversals().any() and rng.random() < 0.7)
        if (ends := np.cumsum(moves.num_reversals() if reverses else num_removable))[-1]:
            tail = int(np.searchsorted(ends, place := rng.choice(ends[-1]), "right"))
            heads = moves.reversible_heads(tail) if reverses else np.flatnonzero(removable[tail])
            moves.apply(Move(reverses, tail, head := int(heads[place - ends[tail]])))
            update(head)
            update(tail)
        stepped()
