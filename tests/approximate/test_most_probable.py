import jax
import numpy as np
import pytest
import wide

import jbn
from jbn import approximate
from jbn.approximate import _particles

KEY = jax.random.key(0)


@pytest.mark.parametrize("num_targets", [None, 3])
@pytest.mark.parametrize("width", [1, 16])
@wide.each_problem
def test_the_state_is_possible_and_the_bound_holds(kind, seed, num_targets, width, monkeypatch):
    monkeypatch.setattr(_particles, "_LEAST_WIDTH", width)
    net, evidence, weights = wide.problem(kind, seed)
    targets = net.variables[:num_targets]
    if not weights.any():
        with pytest.raises(jbn.ImpossibleEvidenceError):
            approximate.most_probable(KEY, net, evidence, targets=targets, memory_budget=1)
        return
    best = approximate.most_probable(KEY, net, evidence, targets=targets, memory_budget=1)
    table = wide.summed_to(net, weights, targets) / wide.weights(net).sum()
    found, optimum = np.log([table[tuple(best.data.codes[:num_targets])], table.max()])
    slack = 1e-6 * (1 + abs(optimum))
    np.testing.assert_allclose(best.log_prob, found, rtol=1e-5, atol=1e-5)
    assert optimum <= best.upper + slack
    assert optimum - found <= best.gap + slack
    assert best.lower == best.log_prob


def test_search_finds_the_best_state_of_a_grid():
    net = wide.ising(9, 2)
    best, exact = approximate.most_probable(KEY, net, memory_budget=2**10), jbn.most_probable(net)
    np.testing.assert_allclose(best.log_prob, exact.log_prob, rtol=1e-5)
    assert best.upper > exact.log_prob
    assert "below the best" in repr(best)


@pytest.mark.slow
def test_the_bounds_allow_for_a_partition_function_that_is_too_wide():
    net = wide.ising(15, 1)
    best, exact = approximate.most_probable(KEY, net, memory_budget=2**18), jbn.most_probable(net)
    truth = jbn.log_prob(net, best.data)
    assert best.lower < truth <= exact.log_prob + 1e-4 < best.upper
    assert exact.log_prob - truth <= best.gap
    np.testing.assert_allclose(best.log_prob, truth, atol=0.1)


def test_no_bound_on_a_probability_is_above_one():
    net = wide.ising(9, 5)
    best = approximate.most_probable(KEY, net, memory_budget=1)
    assert jbn.most_probable(net).log_prob <= best.upper <= 0


def test_a_batch_keeps_its_impossible_cases():
    best = approximate.most_probable(KEY, wide.pigeons(4, 4), {"P0": [0, 0], "P1": [0, 1]}, memory_budget=10)
    assert best.data.codes[0].tolist() == [0, 0, -1, -1]
    assert sorted(best.data.codes[1].tolist()) == [0, 1, 2, 3]
    np.testing.assert_allclose(best.log_prob, [-np.inf, -np.log(24)], rtol=1e-6)


def test_under_a_trace_it_is_exact_or_refused():
    net = wide.ising(3)
    best = jax.jit(lambda net: approximate.most_probable(KEY, net))(net)
    assert best.gap == 0
    assert best.upper == pytest.approx(float(jbn.most_probable(net).log_prob), rel=1e-5)
    with pytest.raises(jbn.IntractableError, match="outside jit"):
        jax.jit(lambda net: approximate.most_probable(KEY, net, memory_budget=1))(net)


def test_an_empty_batch():
    best = approximate.most_probable(KEY, wide.ising(3), {"0": np.zeros(0, int)}, memory_budget=1)
    assert best.log_prob.shape == best.ok.shape == best.data.shape == (0,)
