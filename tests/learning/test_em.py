"""EM, against worked cases and expected counts from the whole joint."""

import itertools

import jax
import numpy as np
import oracle
import pandas as pd
import pytest
from models import binary, grid, random_data, random_network
from numpy.testing import assert_allclose

import jbn

KEY = jax.random.key(0)
PAIR = jbn.DAG({"B": "A"})
GAPS = pd.DataFrame([(0, 0)] * 3 + [(0, 1), (1, 0)] + [(1, 1)] * 3 + [(None, 1)] * 4, columns=["A", "B"])
PATTERNS = pd.DataFrame(itertools.product([0, 1], repeat=3), columns=["X1", "X2", "X3"])
TIMES = np.array([5106, 594, 306, 2194])[PATTERNS.sum(axis=1)]
FLAT = jbn.network([binary("H", 0.5), *(binary(x, [0.5, 0.5], "H") for x in PATTERNS)])
COPY = jbn.network([binary("A", 0.5), binary("B", [0, 0.5], "A")])


def test_missing_cells_leave_integers_as_they_are():
    found = jbn.fit_em(PAIR, GAPS, tol=1e-13)
    assert found.converged
    assert found.network.states("A") == ("0", "1")
    assert_allclose(found.network.table("A")[1], 7 / 12, atol=1e-5)
    assert_allclose(found.network.table("B")[:, 1], [0.4, 6 / 7], atol=1e-5)
    assert_allclose(found.history[-1], jbn.log_prob(found.network, GAPS).sum(), rtol=1e-6)


def test_restarts_break_symmetry():
    found = jbn.fit_em(FLAT, PATTERNS, weights=TIMES, key=KEY, tol=1e-12)
    rare = int(found.network.table("H").argmin())
    assert_allclose(found.network.table("H")[rare], 0.3, atol=1e-5)
    for x in PATTERNS:
        assert_allclose(np.asarray(found.network.table(x))[[1 - rare, rare], 1], [0.1, 0.9], atol=1e-5)
    assert_allclose(found.history[-1] / TIMES.sum(), -1.499233, atol=1e-6)
    with pytest.warns(jbn.FitWarning, match="start is symmetric.*'H'"):
        jbn.fit_em(FLAT, PATTERNS, weights=TIMES)
    from_graph = jbn.fit_em(FLAT.dag, PATTERNS, weights=TIMES, states={"H": [0, 1]}, key=KEY)
    assert_allclose(from_graph.history[-1] / TIMES.sum(), -1.499233, atol=1e-5)


@pytest.mark.core
@pytest.mark.filterwarnings("ignore:The network gives probability zero")
@pytest.mark.parametrize("seed", range(3))
def test_a_step_and_the_climb(seed):
    rng = np.random.default_rng(seed)
    net = random_network(rng, size=6)
    data, weights = random_data(rng, net, 40), rng.uniform(0, 2, 40)
    joints = [oracle.joint(net, data[row]) for row in range(40)]
    expected = sum(w * joint / joint.sum() for w, joint in zip(weights, joints, strict=True) if joint.any())
    found = jbn.fit_em(net, data, weights=weights, max_steps=1)
    assert found.impossible_rows.tolist() == [row for row, joint in enumerate(joints) if not joint.any()]
    for v in net.variables:
        counts = oracle.over(net, expected, [*net.parents(v), v])
        counts = np.where(counts.any(-1, keepdims=True), counts, net.table(v))
        assert_allclose(found.network.table(v), counts / counts.sum(-1, keepdims=True), atol=1e-6)
    prior = jbn.BDeu(2.0) if seed else None
    history = jbn.fit_em(net, data, weights=weights, prior=prior, tol=0, max_steps=40).history
    assert len(history) > 5
    assert np.diff(history).min() > -1e-10


def test_complete_rows_agree_with_counting():
    rows, prior = GAPS.dropna(), jbn.Dirichlet([2.0, 0.5])
    found, counted = jbn.fit_em(COPY, rows, prior=prior), jbn.fit(COPY, rows, prior=prior)
    assert_allclose(found.network._parameters, counted._parameters, rtol=1e-6)
    penalty = sum((np.log(counted.table(v)) * np.array([2.0, 0.5])).sum() for v in "AB")
    assert_allclose(found.history[-1], jbn.log_prob(counted, rows).sum() + penalty, rtol=1e-6)


def test_fixed_tables_stay():
    start = FLAT.replace({x: jbn.Table([[0.9, 0.1], [0.1, 0.9]]) for x in PATTERNS})
    found = jbn.fit_em(start, PATTERNS, weights=TIMES, fixed=PATTERNS.columns, key=KEY, prior=jbn.Dirichlet(1e-3))
    assert found.network.table("X2").tolist() == start.table("X2").tolist()
    assert_allclose(found.network.table("H"), [0.7, 0.3], atol=1e-3)


def test_a_stream_gives_what_the_whole_does():
    whole = jbn.fit_em(PAIR, GAPS)
    streamed = jbn.fit_em(PAIR, lambda: (GAPS[start : start + 3] for start in range(0, 12, 3)))
    assert_allclose(streamed.history, whole.history, rtol=1e-12)


def test_impossible_rows_are_reported_by_number():
    with pytest.warns(jbn.FitWarning, match="1 of the rows, which are left out: 3"):
        found = jbn.fit_em(COPY, [GAPS[:2], GAPS[2:]])
    assert found.impossible_rows.tolist() == [3]
    assert_allclose(found.network.table("B"), [[1, 0], [1 / 8, 7 / 8]], atol=1e-6)


@pytest.mark.core
def test_under_jit():
    data = FLAT.encode(PATTERNS)
    found = jax.jit(lambda key, data: jbn.fit_em(FLAT, data, weights=TIMES, key=key, max_steps=50))(KEY, data)
    assert found.converged
    assert found.history.shape == (50,)
    assert_allclose(found.history[-1] / TIMES.sum(), -1.499233, atol=1e-5)
    assert (found.impossible_rows == -1).all()


@pytest.mark.slow
def test_complete_columns_make_a_wide_network_tractable():
    net = grid(26)
    codes = np.random.default_rng(0).integers(0, 2, (20, 26 * 26))
    codes[::2, -1] = -1
    found = jbn.fit_em(net, net.from_codes(codes), max_steps=1, memory_budget=2**26)
    assert_allclose(found.network.table("0_0")[1], codes[:, 0].mean(), rtol=1e-6)


def shrinking():
    spent = iter([GAPS])
    return lambda: spent


@pytest.mark.parametrize(
    ("model", "data", "options", "message"),
    [
        (PAIR, GAPS[:0], {}, "no rows"),
        (PAIR, GAPS[["B"]], {}, "no column for 'A'.*`states`"),
        (COPY, GAPS[["A"]], {}, "no column for 'B'.*`fixed`"),
        (COPY, GAPS.assign(B=None), {}, "empty in the column of 'B'"),
        (COPY, {"A": [0, 0], "B": 1}, {}, "Every row has probability zero"),
        (PAIR, iter([GAPS]), {}, "only once"),
        (PAIR, shrinking(), {}, "12 rows on one pass and 0 on another"),
        (PAIR, GAPS, {"restarts": 2}, "need a key"),
        (PAIR, GAPS, {"key": 0}, "key must be a key"),
        (PAIR, GAPS, {"fixed": ["A", "B"]}, "nothing to fit"),
        (PAIR, GAPS, {"max_steps": 0}, "max_steps"),
        (PAIR, GAPS, {"tol": -1}, "tol"),
    ],
)
def test_bad_input(model, data, options, message):
    with pytest.raises(jbn.Error, match=message):
        jbn.fit_em(model, data, **options)


def test_a_restart_leaves_no_random_numbers_in_unused_rows():
    rows = {"S": [0] * 4, "X1": [0, 0, 1, 1], "X2": [0, 0, 1, 1]}
    graph = jbn.DAG({"X1": ["S", "H"], "X2": "H"})
    found = jbn.fit_em(graph, rows, states={"H": [0, 1], "S": [0, 1]}, key=jax.random.key(0))
    assert found.history[-1] > 4 * np.log(0.49)
    assert_allclose(found.network.table("X1")[1], 0.5)
