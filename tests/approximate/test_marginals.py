import warnings

import jax
import numpy as np
import pandas as pd
import pytest
import wide
from models import binary, grid

import jbn
from jbn import approximate

KEY = jax.random.key(0)


def errors(posterior, exact):
    return np.array([abs(np.asarray(posterior[v]) - exact[v]).max() for v in posterior])


@wide.each_problem
def test_errors_are_within_the_standard_errors(kind, seed):
    net, evidence, weights = wide.problem(kind, seed)
    if not weights.any():
        with pytest.raises(jbn.ImpossibleEvidenceError):
            approximate.marginals(KEY, net, evidence, memory_budget=1)
        return
    with warnings.catch_warnings(record=True, action="always") as caught:
        posterior = approximate.marginals(KEY, net, evidence, memory_budget=1)
    assert bool(caught) != bool(posterior.ok)
    for v in net.variables if posterior.ok else ():
        exact = wide.summed_to(net, weights, [v]) / weights.sum()
        assert (abs(posterior[v] - exact) <= 6 * posterior.standard_errors[v] + 1e-6).all()


def test_it_is_exact_where_a_plan_fits():
    net = jbn.examples.burglary()
    frame = pd.DataFrame({"JohnCalls": [1, None]}, index=["a", "b"])
    posterior = approximate.marginals(KEY, net, frame, targets=["Burglary"])
    assert posterior.method == "exact"
    assert posterior.ok.all()
    assert not posterior.standard_errors["Burglary"].any()
    pd.testing.assert_frame_equal(posterior.to_frame(), jbn.marginals(net, frame, targets=["Burglary"]).to_frame())


def test_more_budget_gives_less_error():
    net = wide.ising(13, 1)
    exact = jbn.marginals(net)
    found = [approximate.marginals(KEY, net, memory_budget=budget) for budget in (2**14, 2**20)]
    assert all(posterior.ok and posterior.method != "exact" for posterior in found)
    assert 0.01 > errors(found[0], exact).mean() > errors(found[1], exact).mean()


def test_variables_below_the_evidence_are_sampled_forwards():
    net = grid(6, zeros=True)
    evidence = {net.variables[14]: 1}
    posterior = approximate.marginals(KEY, net, evidence, memory_budget=100)
    exact = jbn.marginals(net, evidence)
    assert errors(posterior, exact).max() < 0.02
    np.testing.assert_allclose(posterior.log_evidence, exact.log_evidence, atol=0.02)


def test_compact_cpds():
    rng = np.random.default_rng(0)
    causes = [binary(f"D{i}", 0.2) for i in range(8)]
    names = [cause.name for cause in causes]
    effects = [
        jbn.Node(f"F{i}", jbn.NoisyOr(rng.uniform(0, 0.6, 8), leak=0.01), parents=names, states=[0, 1])
        for i in range(6)
    ]
    net, evidence = jbn.network([*causes, *effects]), {"F0": 1, "F1": 1, "F2": 0, "F3": 1, "F4": 1}
    posterior = approximate.marginals(KEY, net, evidence, memory_budget=100)
    assert posterior.method != "exact"
    assert errors(posterior, jbn.marginals(net, evidence)).max() < 0.03


def test_an_impossible_case_of_a_batch_is_nan():
    net = wide.pigeons(4, 4)
    posterior = approximate.marginals(KEY, net, {"P0": [0, 0], "P1": [0, None]}, targets=["P2"], memory_budget=10)
    assert np.isnan(posterior["P2"][0]).all()
    assert posterior.log_evidence[0] == -np.inf
    np.testing.assert_allclose(posterior["P2"][1], [0, 1 / 3, 1 / 3, 1 / 3], atol=0.02)
    assert posterior.ok.tolist() == [False, True]


def test_a_contradiction_that_needs_search_is_found():
    with pytest.raises(jbn.ImpossibleEvidenceError):
        approximate.marginals(KEY, wide.pigeons(5, 4), memory_budget=1)


def test_the_key_decides_the_draws():
    def first(seed):
        return approximate.marginals(jax.random.key(seed), wide.ising(4), memory_budget=1)["0"][0]

    assert first(0) == first(0) != first(1)


@pytest.mark.slow
def test_a_trace_gets_propagation():
    net = wide.ising(5, 0.5)
    data = net.encode({"0": [0, 1], "7": [None, 1]})
    posterior = jax.jit(lambda net, data: approximate.marginals(KEY, net, data, memory_budget=1))(net, data)
    assert posterior.method == "join-graph propagation"
    assert not posterior.ok.any()
    assert errors(posterior, jbn.marginals(net, data)).max() < 0.01


@pytest.mark.slow
def test_continuous_variables():
    x = jbn.Node("X", jbn.LinearGaussian([], 0.0, 1.0))
    net = jbn.network([x, jbn.Node("Y", jbn.Probit([1.0], 0.0), parents=["X"], states=[0, 1])])
    posterior = approximate.marginals(KEY, net, {"Y": 1}, memory_budget=2**26)
    assert posterior.method == "adaptive discretisation"
    assert posterior.ok
    np.testing.assert_allclose(posterior["X"].mean, 1 / np.sqrt(np.pi), atol=1e-4)
    sampled = approximate.marginals(KEY, net, {"Y": 1}, memory_budget=100)
    assert sampled.method == "likelihood weighting"
    assert sampled.ok
    np.testing.assert_allclose(sampled["X"].mean, 1 / np.sqrt(np.pi), atol=0.03)
    exact = approximate.marginals(KEY, net, {"X": 0.0})
    assert exact.method == "exact"
    assert exact.standard_errors["X"].mean == 0
    assert exact["Y"][1] == pytest.approx(0.5)


@pytest.mark.slow
def test_a_traced_key_alone_is_a_trace():
    net = wide.ising(4, 0.3)
    posterior = jax.jit(lambda key: approximate.marginals(key, net, memory_budget=1))(KEY)
    assert errors(posterior, jbn.marginals(net)).max() < 0.01
