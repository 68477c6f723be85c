"""The search for an elimination order, against plain elimination."""

import itertools
import math
import random

import numpy as np
import pytest

from jbn._engine.plan import OrderSearch, eliminate, moral_graph, plan_contraction, search_order, size_of
from jbn._engine.plan.greedy import Heuristic, greedy


def random_scopes(seed, count=60):
    rng = np.random.default_rng(seed)
    scopes = [(*{*rng.integers(v, size=2).tolist()}, v) for v in range(1, count)]
    return scopes, rng.integers(1, 5, count).tolist()


def grid_scopes(side):
    """In a random numbering, so that ties give nothing away."""
    cells = np.random.default_rng(0).permutation(side * side).reshape(side, side)
    return [pair for line in (*cells.tolist(), *cells.T.tolist()) for pair in itertools.pairwise(line)]


def clusters(scopes, order):
    graph = moral_graph(scopes)
    found = [{v, *eliminate(graph, v)} for v in order]
    assert not graph
    return found


@pytest.mark.parametrize("power", [0, 1.5])
def test_a_greedy_run_always_takes_the_lowest_score(power):
    scopes, sizes = random_scopes(0)
    graph = moral_graph(scopes)

    def score(v):
        fill = sum(sizes[a] * sizes[b] for a, b in itertools.combinations(graph[v], 2) if a not in graph[b])
        return fill / (sum(sizes[u] for u in graph[v]) + 1) ** power

    for v, separator in greedy(
        moral_graph(scopes), sizes, Heuristic(sizes, power), random.Random(0)
    ).separators.items():
        assert score(v) == min(map(score, graph))
        assert eliminate(graph, v) == separator


@pytest.mark.parametrize("seed", range(8))
def test_an_order_keeps_its_constraints_and_knows_its_cost(seed):
    scopes, sizes = random_scopes(seed)
    first, last = [7, 3][: seed % 3], set(range(10, 60, 4)[: 13 * (seed % 2)])
    search = OrderSearch(scopes, sizes, first=first, last=last, hints=random_scopes(seed + 1, 20)[0])
    before, order = search.order, search.improved(math.inf)
    assert order.cost == sum(size_of(cluster, sizes) for cluster in clusters(scopes, order.variables)) <= before.cost
    assert order.variables[: len(first)] == first
    assert set(order.variables[60 - len(last) :]) == last


def test_a_search_is_repeatable_and_gains_on_one_run():
    scopes, sizes = random_scopes(0, 120)
    order = search_order(scopes, sizes, runs=1_000)
    assert order == search_order(scopes, sizes, runs=1_000)
    assert order.cost < search_order(scopes, sizes, runs=0).cost


@pytest.mark.parametrize("side", [20, pytest.param(30, marks=pytest.mark.big)])
def test_a_grid_gets_nearly_its_treewidth(side):
    order = search_order(scopes := grid_scopes(side), [2] * side**2)
    assert max(map(len, clusters(scopes, order.variables))) - 1 <= side + 2


def test_a_dense_graph_gets_a_whole_order_and_a_refusal():
    order = search_order([tuple(range(300)), (0, 300)], [2] * 301, last=[5])
    assert sorted(order.variables) == list(range(301))
    assert order.variables[-1] == 5
    assert order.shortfall


@pytest.mark.parametrize("compiled", [False, True])
def test_a_plan_in_slices_does_not_keep_an_order_that_slices_badly(compiled):
    leaves = [(), *grid_scopes(16)]
    arguments = leaves, [2] * 256, range(1, len(leaves))
    whole = plan_contraction(*arguments, runs=10, compiled=compiled)
    sliced = plan_contraction(*arguments, runs=10, compiled=compiled, budget=whole.whole_cost.peak_bytes // 5)
    assert sliced.sliced
    assert sliced.cost.peak_bytes <= sliced.budget
    assert sliced.order.cost > whole.order.cost
