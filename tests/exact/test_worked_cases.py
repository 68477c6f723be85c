"""Textbook answers, and traps that other libraries fell into. Each is asked by every route through the library."""

import jax
import numpy as np
import pytest
from models import binary, chain

import jbn


def one_case(function, net, evidence):
    return function(net, evidence)


def in_a_batch(function, net, evidence):
    data = jax.tree.map(lambda leaf: np.stack([leaf] * 9), net.encode(evidence))
    return jax.tree.map(lambda leaf: leaf[4], function(net, data))


def traced(function, net, evidence):
    return jax.jit(function)(net, net.encode(evidence))


def enumerated(function, net, evidence):
    return function(net, evidence, method="enumeration")


@pytest.fixture(params=[one_case, in_a_batch, traced, enumerated])
def route(request):
    return request.param


def close(expected, tolerance=1e-5):
    return pytest.approx(expected, abs=tolerance, rel=1e-5)


def chance(route, net, variable, evidence):
    return float(route(jbn.marginals, net, evidence)[variable][1])


def test_burglary(route):
    net, calls = jbn.examples.burglary(), {"JohnCalls": 1, "MaryCalls": 1}
    assert chance(route, net, "Burglary", calls) == close(0.284172)
    assert np.exp(route(jbn.log_prob, net, calls)) == close(0.00208410, 0)
    everything = calls | {"Alarm": 1, "Burglary": 0, "Earthquake": 0}
    assert np.exp(route(jbn.log_prob, net, everything)) == close(0.000628111, 0)
    assert net.num_parameters == 10


def test_sprinkler(route):
    net = jbn.examples.sprinkler()
    assert chance(route, net, "Rain", {"Sprinkler": 1, "Wet": 1}) == close(0.320388)
    assert chance(route, net, "Wet", {"Sprinkler": 1}) == close(0.927)
    assert chance(route, net, "Cloudy", {"Sprinkler": 1}) == close(1 / 6)
    forced = net.replace({"Sprinkler": jbn.Table([[0, 1], [0, 1]])})
    assert chance(route, forced, "Wet", {}) == close(0.945)
    assert chance(route, forced, "Cloudy", {}) == close(0.5)


def test_student(route):
    net = jbn.examples.student()
    assert chance(route, net, "Letter", {}) == close(0.502336)
    assert chance(route, net, "Letter", {"Intelligence": 0}) == close(0.3886)
    assert chance(route, net, "Intelligence", {"Grade": "C"}) == close(0.078947)
    assert chance(route, net, "Intelligence", {"Grade": "C", "Difficulty": 1}) == close(0.109091)


def test_student_d_separation():
    dag = jbn.examples.student().dag
    assert [dag.d_separated("Intelligence", "Difficulty", z) for z in ((), "Grade", "Letter")] == [True, False, False]


def test_other_examples():
    dentist = jbn.query(jbn.examples.dentist(), ["Cavity", "Toothache", "Catch"]).values
    assert dentist.ravel()[::-1] == close([0.108, 0.012, 0.072, 0.008, 0.016, 0.064, 0.144, 0.576])
    assert jbn.query(jbn.examples.monty_hall(), "Prize", {"Guest": 1, "Host": 3}).values == close([1 / 3, 2 / 3, 0])
    assert jbn.examples.fever().table("Fever")[..., 0].ravel() == close([1, 0.1, 0.2, 0.02, 0.6, 0.06, 0.12, 0.012])
    flu = jbn.examples.flu()
    assert jbn.marginals(flu, {"Fever": [0, 1], "Cough": 1})["Flu"][:, 1] == close([0.00603009, 0.473934], 0)
    assert flu.num_parameters == 5


def test_factors():
    f = jbn.Factor({"X": [0, 1], "Y": [0, 1]}, [[1, 3], [2, 1]])
    g = jbn.Factor({"Y": [0, 1], "Z": [0, 1]}, [[4, 3], [1, 2]])
    assert (f * g).values.tolist() == [[[4, 3], [3, 6]], [[8, 6], [1, 2]]]
    assert (f * g).sum_out("Y").values.tolist() == [[7, 9], [9, 8]]


def test_equal_factors_each_count(route):
    net = jbn.network([binary("D", 0.1), binary("T1", [0.2, 0.8], "D"), binary("T2", [0.2, 0.8], "D")])
    assert chance(route, net, "D", {"T1": 1, "T2": 1}) == close(0.64)


def test_pruning_does_not_hide_impossible_evidence():
    net = jbn.network(
        [binary("A", 0.3), binary("B", 0.4), binary("O", [0, 1, 1, 1], "A", "B"), binary("Z", [0.1, 0.7], "O")]
    )
    evidence = {"A": 0, "B": 0, "O": 1}

    def query(net, evidence, **options):
        return jbn.query(net, "Z", evidence, **options)

    for ask in (query, jbn.marginals, jbn.most_probable):
        for method in ("elimination", "enumeration"):
            with pytest.raises(jbn.ImpossibleEvidenceError, match="'A', 'B', 'O'"):
                ask(net, evidence, method=method)
    for route in (in_a_batch, traced):
        assert np.isnan(route(query, net, evidence).values).all()
    assert jbn.log_prob(net, evidence) == -np.inf
    assert query(net, evidence, check_evidence=False).values[1] == close(0.7)
    assert query(net, evidence | {"O": [1, 1]}, check_evidence=False).values[:, 1] == close([0.7, 0.7])


@pytest.mark.parametrize("seed", [None, 1])
def test_underflow(route, seed):
    tables = [[0.01, 0.02]] * 200 + [[0.02, 0.01]] * 199
    if seed:
        np.random.default_rng(seed).shuffle(tables)
    net = jbn.network([binary("C", 0.5), *(binary(f"X{i}", t, "C") for i, t in enumerate(tables))])
    result = route(jbn.marginals, net, {f"X{i}": 1 for i in range(399)})
    assert result["C"][1] == close(2 / 3, 1e-3 if route is enumerated else 1e-5)
    assert result.log_evidence == close(-1699.12115)


def test_loops_are_exact(route):
    copies = [binary(name, [0.1, 0.9], "A") for name in "BC"]
    net = jbn.network([binary("A", 0.5), *copies, binary("D", [0, 1, 1, 0], "B", "C")])
    assert chance(route, net, "D", {}) == close(0.18)


def test_kinds_of_most_probable(route):
    net = jbn.network([binary("A", 0.6), binary("B", [0, 7 / 12], "A")])
    explanation = route(jbn.most_probable, net, {})
    assert explanation.data.codes.tolist() == [0, 0]
    assert np.exp(explanation.log_prob) == close(0.4)
    marginal = route(lambda *args, **options: jbn.most_probable(*args, targets="A", **options), net, {})
    assert marginal.data.codes.tolist() == [1, -1]
    assert np.exp(marginal.log_prob) == close(0.6)


@pytest.mark.parametrize("route", [one_case, in_a_batch, traced])
def test_long_chain(route):
    assert chance(route, chain(200), "X200", {"X1": 1}) == close(0.508973)


def test_virtual_evidence(route):
    net = jbn.network([binary("A", 0.2), binary("B", [0.1, 0.7], "A")])
    result = route(jbn.marginals, net, {"B": jbn.Likelihood([0.2, 0.8])})
    assert [result["B"][1], result["A"][1]] == close([0.530120, 0.373494])
    assert np.exp(result.log_evidence) == close(0.78 * 0.2 + 0.22 * 0.8)
