"""Hill climbing keeps its moves up to date. It must take those that a search of all pairs at every step would take."""

import io
import itertools

import jax
import networkx
import numpy as np
import pytest
from rich.console import Console

from benchmarks.wide_search import KINDS, table
from jbn.structure import hill_climb
from jbn.structure._scores.search_problem import SearchProblem, members
from jbn.structure._search import hill_climbing
from jbn.structure._search.moves import Move, Moves
from jbn.structure._search.reachability import Reachability

pytestmark = pytest.mark.filterwarnings("ignore::jbn.FitWarning")


def digraph(parents):
    return networkx.DiGraph({v: [*members(bits)] for v, bits in enumerate(parents)}).reverse()


def moved(parents, reverses, u, v):
    parents = list(parents)
    parents[v] ^= 1 << u
    parents[u] ^= reverses << v
    return parents


def all_moves(problem, parents):
    """The gain of each legal move, in the order in which ties are broken."""
    graph, moves = digraph(parents), {}
    gains = np.array([problem.gains(v, bits) for v, bits in enumerate(parents)]).T
    below = {v: networkx.descendants(graph, v) for v in graph}
    for u, v in itertools.permutations(range(problem.size), 2):
        if u not in below[v]:
            moves[False, u, v] = gains[u, v]
        if graph.has_edge(u, v) and not any(v in below[child] for child in graph[u]):
            [moves[True, u, v]] = problem.reversal_gains(parents, gains, np.array([u]), np.array([v]))
    return {move: gain for move, gain in sorted(moves.items()) if gain > -np.inf}


def first_best(problem, moves):
    least = max(moves.values(), default=0) - problem.tolerance / 4
    return next((move for move, gain in moves.items() if gain >= least), None)


def without(moves, pairs):
    return {move: gain for move, gain in moves.items() if move[1:] not in pairs and move[:0:-1] not in pairs}


def plain_climb(problem, parents, tabu, path):
    best, deficit, since_best, peaks = parents, 0.0, [], [parents]
    while True:
        moves = all_moves(problem, parents)
        if max(moves.values(), default=-np.inf) <= deficit + problem.tolerance:
            moves = without(moves, since_best) if len(since_best) < tabu else {}
        if not (move := first_best(problem, moves)):
            return best
        parents, deficit = moved(parents, *move), deficit - moves[move]
        path.append(move)
        since_best.append(move[1:])
        if deficit < -problem.tolerance / 2:
            if parents in peaks:
                return best
            best, deficit, since_best = parents, 0.0, []
            peaks.append(best)


def plain_search(problem, tabu, restarts, rng, path):
    best = plain_climb(problem, problem.start(None), tabu, path)
    for _ in range(restarts):
        parents = best
        for _ in range(rng.integers(1, 3 + sum(map(int.bit_count, best)) // 3)):
            moves = [(reverses, u, v) for reverses, u, v in all_moves(problem, parents) if parents[v] >> u & 1]
            reverses = any(move[0] for move in moves) and rng.random() < 0.7
            if moves := [move for move in moves if move[0] == reverses]:
                path.append(tuple(rng.choice(moves).tolist()))
                parents = moved(parents, *path[-1])
        best = problem.better(best, plain_climb(problem, parents, tabu, path))
    return problem.graph(best)


def check(monkeypatch, data, score="bic", tabu=10, restarts=2, **options):
    taken, expected, apply, key = [], [], Moves.apply, jax.random.key(1)
    monkeypatch.setattr(Moves, "apply", lambda self, move: (taken.append(move), apply(self, move)))
    dag = hill_climb(data, score=score, tabu=tabu, restarts=restarts, key=key, **options)
    problem = SearchProblem(data, score, None, options)
    assert dag == plain_search(problem, tabu, restarts, hill_climbing.generator(key), expected)
    assert taken == expected
    assert dag.edges


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("score", "tabu"), [("bic", 10), ("aic", 3), ("aic", 0)])
def test_the_same_steps_as_a_plain_search(monkeypatch, kind, score, tabu):
    check(monkeypatch, table(kind, 14, 80, seed=tabu), score, tabu)


@pytest.mark.parametrize("kind", KINDS)
def test_the_same_steps_among_ties(monkeypatch, kind):
    data = table(kind, 4, 60)
    check(monkeypatch, data | {f"{name}{copy}": x for name, x in data.items() for copy in "ab"})


def test_the_same_steps_under_constraints(monkeypatch):
    knowledge = {"required": [("x0", "x1"), ("x1", "x2")], "forbidden": [("x3", "x4")], "tiers": [["x5", "x6"], "x7"]}
    check(monkeypatch, table("Gaussian", 10, 60), "log_likelihood", max_parents=3, **knowledge)


def test_the_same_steps_until_no_move_is_left(monkeypatch):
    check(monkeypatch, table("Gaussian", 3, 60), "log_likelihood", tabu=50)


@pytest.mark.big
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(3))
def test_the_same_steps_on_a_wider_table(monkeypatch, kind, seed):
    check(monkeypatch, table(kind, 70, 200, seed), ["bic", "aic"][seed == 2], restarts=1)


class RandomGains:
    """Few distinct gains, so that ties abound, and any move may be the best."""

    size, tolerance = 12, 1e-9

    def gains(self, child, parents):
        gains = np.random.default_rng([child, parents]).choice([-np.inf, -1, 0, 1e-11, 1, 1 + 1e-11, 2, 3], self.size)
        gains[child] = -np.inf
        return gains

    def reversal_gains(self, graph, gains, tails, heads):
        return gains[tails, heads] + gains[heads, tails]


def test_the_best_move_after_any_moves():
    rng, problem = np.random.default_rng(0), RandomGains()
    moves, seen = Moves(problem, [0] * problem.size), {}
    for _ in range(250):
        legal, tabu = (
            all_moves(problem, moves.parents),
            [*map(tuple, rng.integers(problem.size, size=(20, 2)).tolist())],
        )
        for pairs in tabu, []:
            allowed = without(legal, pairs)
            assert moves.best(pairs) == (max(allowed.values()), move := first_best(problem, allowed), allowed[move])
        assert seen.setdefault(moves.fingerprint, list(moves.parents)) == moves.parents
        moves.apply(Move(*[*legal][rng.integers(len(legal))]))
    assert len(seen) == len({*map(tuple, seen.values())}) < 250


def test_descendants_follow_the_edges():
    rng, paths, graph = np.random.default_rng(0), Reachability([0] * 70), networkx.empty_graph(70, networkx.DiGraph)
    for step in range(400):
        u, v = rng.choice(70, 2, replace=False).tolist()
        if step > 100 and step % 2:
            u, v = rng.choice([*graph.edges]).tolist()
            paths.remove(u, v)
            graph.remove_edge(u, v)
        elif not graph.has_edge(u, v) and not networkx.has_path(graph, v, u):
            paths.add(u, v)
            graph.add_edge(u, v)
        if step % 10 == 9:
            assert [{*members(bits)} for bits in paths.descendants] == [networkx.descendants(graph, v) for v in graph]


@pytest.mark.parametrize("wanted", [True, False])
def test_progress_shows_each_phase(monkeypatch, wanted):
    screen = io.StringIO()
    monkeypatch.setattr("rich.console.Console", lambda **_: Console(file=screen, force_terminal=True, width=150))
    hill_climb(table("discrete", 12, 200), restarts=1, key=jax.random.key(0), progress=wanted)
    for text in "Scoring each column's parents", "0/12", "Restart 1 of 1: Perturbing", "edges, last gain":
        assert (text in screen.getvalue()) == wanted
