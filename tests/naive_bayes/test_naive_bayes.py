"""Naive Bayes, against worked cases, the exact engine, and enumerating structures."""

import itertools
import math

import jax
import numpy as np
import optax
import oracle
import pandas as pd
import pytest
from models import binary, random_codes, shared
from numpy.testing import assert_allclose
from scipy.special import softmax

import jbn
from jbn import naive_bayes

ONE = jbn.Dirichlet(1.0)
ROWS = pd.DataFrame(
    [list(row) for row in ["000", "001", "000", "001", "110", "111", "111", "100"]], columns=["Y", "X1", "X2"]
)


def random_classifier(rng):
    """It has zeros, and its class is not the first variable."""
    nodes = []
    for i, size in enumerate([2, 4, 1, 3]):
        table = rng.dirichlet(np.ones(size), 3)
        table[(rng.random(table.shape) < 0.3) & (table < table.max(-1, keepdims=True))] = 0
        table /= table.sum(-1, keepdims=True)
        nodes.append(jbn.Node(f"X{i}", jbn.Table(table), parents=["Y"], states=range(size)))
    nodes.insert(2, jbn.Node("Y", jbn.Table([0.2, 0.3, 0.5]), states=["a", "b", "c"]))
    return jbn.network(nodes)


def test_flu():
    net, case = jbn.examples.flu(), {"Fever": 0, "Cough": 1}
    assert net.num_parameters == 5
    assert_allclose(naive_bayes.predict(net, {"Fever": [0, 1], "Cough": 1})["Flu"][:, 1], [0.00603009, 0.473934], 1e-5)
    parts = naive_bayes.contributions(net, case)
    assert_allclose([parts[v][1] for v in ("Flu", "Fever", "Cough")], np.log([1 / 999, 0.4 / 0.99, 15]), rtol=1e-5)
    assert_allclose(np.exp(sum(parts.values())[1]), 0.00606667, rtol=1e-5)
    assert naive_bayes.contributions(net, {"Cough": 1})["Fever"].tolist() == [0, 0]


@pytest.mark.parametrize("seed", range(3))
def test_predictions_are_those_of_the_joint(seed):
    rng = np.random.default_rng(seed)
    net = random_classifier(rng)
    codes = random_codes(rng, net, 60, observed=0.7)
    soft = {"X1": jbn.Likelihood(rng.random((60, 4))), "X3": {0, 2}}
    labelled = net.from_codes(codes).observe(soft)
    codes[:, 2] = -1
    data = net.from_codes(codes).observe(soft)
    joints = np.array([oracle.over(net, oracle.joint(net, data[row]), ["Y"]) for row in range(60)])
    with np.errstate(all="ignore"):
        expected, log_evidence = joints / joints.sum(1, keepdims=True), np.log(joints.sum(1))
    for found in (naive_bayes.predict(net, labelled), jax.jit(naive_bayes.predict)(net, labelled)):
        assert_allclose(found["Y"], expected, atol=1e-6)
        assert_allclose(found.log_evidence, log_evidence, rtol=1e-5, atol=1e-6)
    odds, finite = (
        np.sum(list(naive_bayes.contributions(net, labelled).values()), 0, where=joints.all(1)[:, None]),
        joints.all(1),
    )
    assert_allclose(odds[finite], np.log(joints[finite] / joints[finite, :1]), atol=1e-5)


def test_ten_thousand_features():
    children = [binary(f"X{i}", [0.01, 0.02] if i < 5000 else [0.02, 0.01], "C") for i in range(9999)]
    net = jbn.network([binary("C", 0.5), *children])
    data = net.from_codes(np.ones((2, 10_000), int))
    assert_allclose(naive_bayes.predict(net, data)["C"][:, 1], 2 / 3, atol=1e-5)
    assert_allclose(jax.jit(naive_bayes.predict)(net, data)["C"][:, 1], 2 / 3, atol=5e-5)
    half = naive_bayes.log_posterior(net, {f"X{i}": 1 for i in range(5000)})
    assert_allclose(half, [-5000 * np.log(2), 0], rtol=1e-6)


def test_an_unseen_label():
    net = naive_bayes.fit({"y": list("aaab"), "x": list("uuvv")}, "y", prior={"x": ONE})
    with pytest.raises(jbn.EvidenceError, match="'w' is not a state of 'x'"):
        naive_bayes.predict(net, {"x": "w"})
    assert_allclose(naive_bayes.predict(net, {"x": "w"}, unseen="missing")["y"], [0.75, 0.25])


def test_missing_features_are_fitted_exactly():
    rows = ROWS.mask(np.array([[0, 1, 0], [0, 0, 1], [0, 0, 0], [0, 0, 0]] * 2, bool)).assign(n=np.arange(1, 9))
    counted = naive_bayes.fit(rows, "Y", prior=ONE, weights="n")
    assert counted.variables == ("Y", "X1", "X2")
    others = [
        jbn.fit_em(counted.dag, rows, prior=ONE, weights="n", tol=1e-12).network,
        naive_bayes.fit_gradient(rows, "Y", optax.adam(0.1), num_steps=300, prior=ONE, weights="n").network,
        naive_bayes.fit((rows[:3], rows[3:]), "Y", prior=ONE, weights="n"),
        jax.jit(lambda data: naive_bayes.fit(data, "Y", prior=ONE, weights=rows["n"]))(counted.encode(rows)),
    ]
    for other in others:
        assert_allclose(other._parameters, counted._parameters, atol=1e-4)
    assert naive_bayes.fit(rows.to_dict("list"), "Y", prior=ONE, features="X2").variables == ("Y", "X2")


def test_discriminative_fitting_is_logistic_regression():
    from sklearn.linear_model import LogisticRegression

    rng = np.random.default_rng(0)
    x = (rng.random((400, 1)) + rng.random((400, 3)) > 1).astype(int)
    y = (x @ [1, -1, 2] + rng.logistic(size=400) > 1).astype(int)
    frame = pd.DataFrame(x).assign(y=y)
    found = naive_bayes.fit_gradient(frame, "y", optax.adam(0.1), num_steps=500, prior=None, discriminative=True)
    expected = LogisticRegression(C=1e9, tol=1e-9).fit(x, y).predict_proba(x)
    assert_allclose(naive_bayes.predict(found.network, frame)["y"], expected, atol=1e-4)


def test_averaged_naive_bayes():
    edges = naive_bayes.edge_posteriors(ROWS, "Y", prior=ONE)
    assert_allclose([edges["X1"], edges["X2"]], [0.834437, 0.411765], atol=1e-6)
    net = naive_bayes.average(ROWS, "Y", prior=ONE)
    assert_allclose(jbn.query(net, "Y", {"X1": 1, "X2": 0}).values[1], 0.752, atol=1e-6)
    certain = naive_bayes.average(ROWS, "Y", prior=ONE, edge_prior={"X1": 1, "X2": 0})
    assert_allclose(certain.table("X1"), naive_bayes.fit(ROWS, "Y", prior=ONE).table("X1"))
    assert_allclose(certain.table("X2"), 0.5)


@pytest.mark.parametrize(("features", "penalized"), [(1, False), (4, True), (8, False)])
def test_averaging_equals_enumerating_structures(features, penalized):
    rng = np.random.default_rng(features)
    names, y = [f"X{i}" for i in range(features)], rng.integers(0, 3, 30)
    x = (rng.random((30, features)) < rng.random((3, features))[y] / 2 + 0.25).astype(int)
    chances, expected_edges = rng.uniform(0.1, 0.9, features), np.arange(features) % 2
    joint, edges = 0, 0
    for linked in itertools.product([0, 1], repeat=features):
        weight = np.exp(-1.5 * np.sum(linked != expected_edges)) if penalized else np.abs(1 - chances - linked).prod()
        operands = [(np.bincount(y) + 1) / 33, [0]]
        for i, has_edge in enumerate(linked):
            groups = [x[y == c, i] for c in range(3)] if has_edge else [x[:, i]]
            # With one count in each cell, k ones in n rows have the marginal likelihood k! (n - k)! / (n + 1)!.
            weight *= math.prod(1 / ((len(g) + 1) * math.comb(len(g), g.sum())) for g in groups)
            ones = np.resize([(g.sum() + 1) / (len(g) + 2) for g in groups], 3)
            operands += [np.stack([1 - ones, ones], 1), [0, i + 1]]
        joint, edges = joint + weight * np.einsum(*operands, range(features + 1)), edges + weight * np.array(linked)
    near = naive_bayes.EdgePenalty(jbn.DAG(dict.fromkeys(names[1::2], "Y")), 1.5)
    options = {"prior": ONE, "edge_prior": near if penalized else dict(zip(names, chances, strict=True))}
    frame = pd.DataFrame(x, columns=names).assign(Y=y)
    net = naive_bayes.average(frame, "Y", **options)
    assert_allclose(oracle.joint(net, net.encode({})), joint / joint.sum(), rtol=1e-5)
    assert_allclose(list(naive_bayes.edge_posteriors(frame, "Y", **options).values()), edges / joint.sum(), rtol=1e-5)


@pytest.mark.parametrize("name", ["house-votes-84", "agaricus-lepiota"])
def test_real_data_with_missing_cells(name):
    frame = pd.read_csv(shared(f"files/data/{name}.data"), header=None, na_values="?")
    assert frame.isna().any(axis=None)
    train, test = frame[::2], frame[1::2]
    logs = np.log(train[0].value_counts().sort_index().to_numpy() + 1)
    for column in frame.columns[1:]:
        counts = pd.crosstab(train[column], train[0]) + 1
        logs = logs + np.log(counts / counts.sum()).reindex(test[column]).fillna(0).to_numpy()
    net = naive_bayes.fit(train, 0, prior=ONE)
    assert_allclose(naive_bayes.predict(net, test, unseen="missing")["0"], softmax(logs, 1), atol=1e-5)
    averaged = naive_bayes.predict(naive_bayes.average(train, 0, prior=ONE), test, unseen="missing")
    assert (averaged["0"].argmax(1) == logs.argmax(1)).mean() > 0.97
    climbed = jbn.fit_em(net.dag, train, prior=ONE, tol=1e-10).network
    assert_allclose(climbed._parameters, naive_bayes.fit(train, 0, prior=ONE)._parameters, atol=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: naive_bayes.fit(ROWS, "Z", prior=ONE), "no column 'Z' for the target"),
        (lambda: naive_bayes.fit(ROWS[:0], "Y", prior=ONE), "no rows"),
        (lambda: naive_bayes.fit(ROWS.assign(X1=None), "Y", prior=ONE), "empty in the column of 'X1'"),
        (lambda: naive_bayes.fit(ROWS.assign(Y=[None, *"0101010"]), "Y", prior=ONE), "'Y' is missing in row 0.*fit_em"),
        (lambda: naive_bayes.fit(ROWS, "Y", prior=ONE, features=["Y"]), "must not include the target"),
        (lambda: naive_bayes.average(ROWS, "Y", prior=ONE, edge_prior=2), "must be a probability"),
        (lambda: naive_bayes.average(ROWS, "Y", prior=ONE, edge_prior={"X1": 0.5}), "no probability for 'X2'"),
        (lambda: naive_bayes.predict(jbn.examples.sprinkler(), {}), "only parent of every feature"),
        (lambda: naive_bayes.predict(jbn.examples.flu(), {}, unseen="skip"), "'error' or 'missing'"),
        (lambda: naive_bayes.predict(jbn.examples.flu(), {"Fever": set()}), "probability zero"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(jbn.Error, match=message):
        call()
