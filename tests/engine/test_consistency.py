"""Arc consistency and the search for a possible state, against enumeration."""

import itertools

import numpy as np
import pytest

from jbn._engine import find_state, possible_states


def random_factors(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 5, 7).tolist()
    scopes = [tuple(rng.choice(7, rng.integers(1, 4), replace=False).tolist()) for _ in range(rng.integers(1, 12))]
    shapes = [[sizes[v] for v in scope] for scope in scopes]
    tables = [rng.random(shape) * (rng.random(shape) < 0.75) for shape in shapes]
    return list(zip(scopes, tables, strict=True)), sizes


def support_of(factors, sizes):
    grid, support = np.indices(sizes), np.ones(sizes, bool)
    for scope, table in factors:
        support &= table[tuple(grid[list(scope)])] != 0
    return support


def fixed_point(factors, sizes):
    domains = [set(range(size)) for size in sizes]
    for _ in range(sum(sizes)):
        for scope, table in factors:
            rows = [row for row in itertools.product(*(domains[v] for v in scope)) if table[row]]
            for axis, v in enumerate(scope):
                domains[v] = {row[axis] for row in rows}
    return domains


def colouring(edges, colours):
    return [(edge, ~np.eye(colours, dtype=bool)) for edge in edges]


def test_arc_consistency_reaches_the_fixed_point_and_keeps_every_possible_state():
    outcomes = set()
    for seed in range(150):
        factors, sizes = random_factors(seed)
        masks, domains = possible_states(factors, sizes), fixed_point(factors, sizes)
        outcomes.add(None if masks is None else bool(masks))
        if masks is None:
            assert not all(domains)
            assert not support_of(factors, sizes).any()
            continue
        lost = {v: domain for v, domain in enumerate(domains) if len(domain) < sizes[v]}
        assert {v: set(np.flatnonzero(mask)) for v, mask in masks.items()} == lost
        states = np.argwhere(support_of(factors, sizes))
        assert all(mask[states[:, v]].all() for v, mask in masks.items())
    assert outcomes >= {None, True}


def test_search_finds_a_state_exactly_if_there_is_one():
    for seed in range(300):
        factors, sizes = random_factors(seed)
        support, (state, is_impossible) = (
            support_of(factors, sizes),
            find_state(factors, sizes, np.random.default_rng(0)),
        )
        assert is_impossible == (state is None) == (not support.any())
        if state is not None:
            assert support[tuple(state)]
            last = np.argwhere(support)[-1]
            assert (find_state(factors, sizes, np.random.default_rng(0), dict(enumerate(last))).state == last).all()


@pytest.mark.parametrize("seed", range(5))
def test_search_colours_a_graph_near_the_threshold(seed):
    rng = np.random.default_rng(seed)
    planted, pairs = rng.integers(3, size=150), rng.integers(150, size=(530, 2)).tolist()
    edges = [(a, b) for a, b in pairs if planted[a] != planted[b]]
    state = find_state(colouring(edges, 3), [3] * 150, rng).state
    assert all(state[a] != state[b] for a, b in edges)


def test_giving_up_is_not_a_proof():
    pigeons, rng = colouring(itertools.combinations(range(6), 2), 5), np.random.default_rng(0)
    assert possible_states(pigeons, [5] * 6) == {}
    assert find_state(pigeons, [5] * 6, rng, max_failures=3) == (None, False)
    assert find_state(pigeons, [5] * 6, rng) == (None, True)


def test_a_constant_can_be_zero():
    assert possible_states([((), np.array(0.0))], [2]) is None
    assert possible_states([((), np.array(0.5))], [2]) == {}
