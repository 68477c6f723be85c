"""`most_probable(k=...)`, against sorting the enumerated joint, by backtracking and by partition."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pandas as pd
import pytest
from hybrids import normal
from models import binary, chain, random_data, random_network, shared
from numpy.testing import assert_allclose, assert_array_equal

import jbn
from jbn._engine.executors import in_numpy
from jbn._exact import k_best


@pytest.fixture(params=["backtracking", "partition"])
def way(request, monkeypatch):
    monkeypatch.setattr(k_best, "_suits_backtracking", lambda *_: request.param == "backtracking")


def check(found, table, targets):
    """One case's result, against P(targets, evidence) as a table."""
    probabilities, codes = np.exp(np.asarray(found.log_prob, float)), np.asarray(found.data.codes)
    expected = np.append(-np.sort(-table, None), np.zeros(len(codes)))[: len(codes)]
    assert_allclose(probabilities, expected, rtol=2e-5)
    assert (probabilities[1:] <= probabilities[:-1]).all()
    states = codes[:, [found.data.variables.index(v) for v in targets]]
    possible = states[expected > 0]
    assert len(np.unique(possible, axis=0)) == len(possible)
    assert (possible >= 0).all()
    assert_allclose(table[tuple(possible.T)], expected[expected > 0], rtol=2e-5)
    return states[expected == 0]


def row_of(found, row):
    return jbn.Explanation(found.data[row], found.log_prob[row])


def check_batch(found, net, data, targets):
    columns = [net.variables.index(v) for v in targets]
    for row in range(len(data)):
        padding = check(row_of(found, row), oracle.over(net, oracle.joint(net, data[row]), targets), targets)
        assert (padding == np.asarray(data.codes)[row, columns]).all()


@pytest.mark.parametrize("seed", range(12))
def test_random_networks_with_zeros_and_soft_evidence(seed, way):
    rng = np.random.default_rng(seed)
    net = random_network(rng, 6)
    data, k = random_data(rng, net, 3), [1, 2, 7, 40][seed % 4]
    targets = rng.permutation(net.variables)[: 6 - seed % 3 * 2].tolist()
    found = jbn.most_probable(net, data, targets=targets, k=k)
    assert found.data.shape == found.log_prob.shape == (3, k)
    check_batch(found, net, data, targets)


def test_ties_give_distinct_states(way):
    net = jbn.network([binary(name, 0.5) for name in "ABCD"])
    assert (check(jbn.most_probable(net, k=18), np.full((2,) * 4, 1 / 16), "ABCD") == -1).all()


@pytest.mark.parametrize("targets", [None, ["A", "Or", "Tree"]])
def test_compact_cpds_give_no_duplicates(targets, way):
    leaf, parents = jbn.Tree.leaf, {"parents": ["A", "B", "C"], "states": (0, 1)}
    tree = jbn.Tree("A", {0: leaf([0.2, 0.8]), 1: jbn.Tree("C", {0: leaf([0.6, 0.4]), 1: leaf([0.9, 0.1])})})
    cpds = {"Or": jbn.NoisyOr([0.3, 0.6, 0.8], 0.1), "Tree": tree, "Xor": jbn.Deterministic("xor")}
    roots = [binary("A", 0.3), binary("B", 0.45), binary("C", 0.6)]
    net = jbn.network([*roots, *(jbn.Node(name, cpd, **parents) for name, cpd in cpds.items())])
    data = net.encode({"Or": [None, 0, 1]})
    check_batch(jbn.most_probable(net, data, targets=targets, k=34), net, data, targets or net.variables)


def test_a_markov_network(way):
    rng, names = np.random.default_rng(0), list("ABCD")
    tables = 100 * rng.random((4, 3, 3)) * (rng.random((4, 3, 3)) > 0.2)
    pairs = zip(names, names[1:] + names[:1], tables, strict=True)
    net = jbn.markov_network([jbn.Factor({a: range(3), b: range(3)}, table) for a, b, table in pairs])
    joint = np.einsum("ab,bc,cd,da->abcd", *tables)
    check(jbn.most_probable(net, k=12), joint / joint.sum(), names)
    check(jbn.most_probable(net, {"D": 1}, targets=["A", "C"], k=12), joint[..., 1].sum(1) / joint.sum(), "AC")


def test_a_hybrid_network():
    rng = np.random.default_rng(0)
    x = normal("X", np.zeros((2, 2, 0)), rng.normal(size=(2, 2)), np.ones((2, 2)), "A", "B")
    net = jbn.network([binary("A", 0.3), binary("B", [0.2, 0.6], "A"), binary("C", [0.1, 0.7], "B"), x])
    a, b, c = np.indices((2, 2, 2)).reshape(3, -1)
    data = net.encode({"X": [0.4, -2.0]})
    for found in jbn.most_probable(net, data, k=9), jax.jit(jbn.most_probable, static_argnames="k")(net, data, k=9):
        for row, value in enumerate([0.4, -2.0]):
            joint = np.exp(np.asarray(jbn.log_prob(net, {"A": a, "B": b, "C": c, "X": value}), float))
            check(row_of(found, row), joint.reshape(2, 2, 2), "ABC")
            assert_allclose(found.data["X"][row], value)


@pytest.mark.parametrize("gap", [5.0, 1e3, 1e6])
def test_log_weights_of_any_range(gap):
    net = jbn.network([binary("A", 0.25), binary("B", [0.1, 0.4], "A")])
    with jax.enable_x64():
        found = jbn.most_probable(net, {"A": jbn.Likelihood(log_weights=[7 - gap, 7])}, k=4)
    assert found.data.codes.tolist() == [[1, 0], [1, 1], [0, 0], [0, 1]]
    assert_allclose(found.log_prob, np.log([0.15, 0.1, 0.675, 0.075]) + 7 - [0, 0, gap, gap], rtol=1e-6)


def test_probabilities_below_the_range_of_floats():
    """The runners-up flip once, or start in the other state."""
    net = chain(1200, flip=0.4)
    found = jbn.most_probable(net, {net.variables[0]: 0}, k=30)
    assert_array_equal(np.abs(np.diff(found.data.codes)).sum(1), [0] + [1] * 29)
    assert len(np.unique(found.data.codes, axis=0)) == 30
    assert_allclose(found.log_prob[1:] - found.log_prob[0], np.log(0.4 / 0.6), atol=2e-4)


def test_slices_enumeration_and_a_given_order(monkeypatch):
    rng, names, sliced, merge = np.random.default_rng(0), list("ABCDEFGH"), [], in_numpy.with_slice
    monkeypatch.setattr(in_numpy, "with_slice", lambda *x: sliced.append(x) or merge(*x))
    pairs = {a + b: rng.random((3, 3)) * (rng.random((3, 3)) > 0.1) for a, b in itertools.combinations(names, 2)}
    net = jbn.markov_network([jbn.Factor(dict.fromkeys(pair, range(3)), table) for pair, table in pairs.items()])
    joint = np.einsum(f"{','.join(pairs)}->{''.join(names)}", *pairs.values())
    check(jbn.most_probable(net, k=25, elimination_order=names), joint / joint.sum(), names)
    # The partition function is not sliced just to normalise, so these states are scored afterwards.
    best = jbn.most_probable(net, k=25, memory_budget=50_000).data
    check(jbn.Explanation(best, jbn.log_prob(net, best)), joint / joint.sum(), names)
    assert len(sliced) > 1
    small = jbn.examples.sprinkler()
    check(jbn.most_probable(small, k=5, method="enumeration"), oracle.joint(small, small.encode({})), small.variables)


@pytest.mark.parametrize("seed", range(6))
def test_states_keep_their_labels_where_zeros_rule_others_out(seed):
    """A plan that does not fit whole is made again on simplified tables."""
    rng = np.random.default_rng(seed)
    net = random_network(rng, 8, zeros=0.5)
    evidence = {net.variables[-1]: net.states(net.variables[-1])[jbn.most_probable(net).data.codes[-1]]}
    joint, budget = oracle.joint(net, net.encode(evidence)), 2**20
    while True:
        try:
            jbn.most_probable(net, evidence, memory_budget=(budget := budget * 0.7))
        except jbn.IntractableError:
            break
        if budget < 2**15:
            check(jbn.most_probable(net, evidence, k=12, memory_budget=budget), joint, net.variables)


@pytest.mark.slow
def test_under_jit_and_vmap():
    rng = np.random.default_rng(1)
    net = random_network(rng, 5)
    data, targets = random_data(rng, net, 4), net.variables[1:]

    def best(net, data):
        return jbn.most_probable(net, data, targets=targets, k=6)

    check_batch(jax.jit(best)(net, data), net, data, targets)
    check_batch(jax.vmap(best, (None, 0))(net, data), net, data, targets)


def test_an_invalid_traced_case_gets_nan():
    net = jbn.examples.sprinkler()
    found = jax.jit(lambda codes: jbn.most_probable(net, net.from_codes(codes), k=2))(np.array([[-1] * 4, [5] * 4]))
    assert_array_equal(np.isnan(found.log_prob), [[False] * 2, [True] * 2])


def test_each_log_prob_has_the_derivative_of_its_own_state():
    def logs(p):
        net = jbn.network([jbn.Node("A", jbn.Table(jnp.array([p, 1 - p])), states=(0, 1)), binary("B", 0.5)])
        return jbn.most_probable(net, {"B": 1}, targets="A", k=3).log_prob

    assert_allclose(jax.jacrev(logs)(0.2), [-1 / 0.8, 1 / 0.2, 0], rtol=1e-5)


def test_batch_axes_frames_and_printing():
    net, frame = jbn.examples.sprinkler(), pd.DataFrame({"Wet": [1, 0]}, index=["x", "y"])
    found = jbn.most_probable(net, frame, k=3)
    assert found.data.to_frame().index.tolist() == list("xxxyyy")
    assert found.data.to_frame()["Wet"].tolist() == list("111000")
    assert repr(found).splitlines()[1].split() == ["case", "log_prob", *net.variables]
    assert len(jbn.most_probable(net, k=3).data.to_frame()) == 3
    for shape, k in itertools.product([(0,), (2, 20)], [1, 3]):
        many = jbn.most_probable(net, {"Wet": np.ones(shape, int)}, k=k)
        assert many.data.shape == (*shape, k)
        assert_allclose(many.log_prob, np.broadcast_to(found.log_prob[0, :k], (*shape, k)), rtol=1e-6)


def test_bad_arguments():
    net = jbn.examples.sprinkler()
    for k in 0, -1, 1.5, True, "3":
        with pytest.raises(jbn.ArgumentError, match="k must be a whole number of at least 1"):
            jbn.most_probable(net, k=k)
    with pytest.raises(jbn.ArgumentError, match="k must be static"):
        jax.jit(lambda k: jbn.most_probable(net, k=k))(3)
    with pytest.raises(jbn.IntractableError, match="Lower k"):
        jbn.most_probable(net, k=10**9)
    with pytest.raises(jbn.ImpossibleEvidenceError):
        jbn.most_probable(net, {"Sprinkler": 0, "Rain": 0, "Wet": 1}, k=2)


def test_both_ways_agree_on_alarm(monkeypatch):
    net = jbn.read(shared("networks/alarm.bif.gz"))
    found = jbn.most_probable(net, {"BP": "LOW"}, k=100)
    assert len(np.unique(found.data.codes, axis=0)) == 100
    assert_allclose(found.log_prob, jbn.log_prob(net, found.data), rtol=1e-5)
    monkeypatch.setattr(k_best, "_suits_backtracking", lambda *_: False)
    assert_allclose(found.log_prob, jbn.most_probable(net, {"BP": "LOW"}, k=100).log_prob, rtol=1e-6)
