"""`anomaly_score`: closed forms, and the same false-alarm rate whatever a row lacks."""

import itertools

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hybrids import normal, random_hybrid
from models import binary
from raw_tables import binned_network, frame_of, pooled_network, random_cases
from scipy import stats
from sklearn.metrics import roc_auc_score

import jbn
from jbn import Node

KEY = jax.random.key(0)


def gaussian(unit=1.0):
    nodes = [normal("a", [], 1, 2), normal("b", [0.5 * unit], 0, unit, "a")]
    return jbn.network([*nodes, normal("c", [1, -2 / unit], 3, 0.5, "a", "b")])


def test_a_gaussian_network_gives_the_chi_squared_test_in_any_units():
    rng, joint = np.random.default_rng(0), jbn.joint(gaussian())
    frame = frame_of(gaussian(), random_cases(rng, gaussian(), 60), rng, 0.3).dropna(how="all")
    frame.iloc[:10] *= 4
    expected = []
    for row in frame.to_numpy():
        seen = ~np.isnan(row)
        apart = (row - np.asarray(joint.mean))[seen]
        distance = apart @ np.linalg.solve(np.asarray(joint.covariance, float)[seen][:, seen], apart)
        expected.append(stats.norm.isf(stats.chi2.sf(distance, seen.sum())))
    scores = jbn.anomaly_score(gaussian(), frame)
    assert scores.index.equals(frame.index)
    np.testing.assert_allclose(scores, expected, atol=0.05)
    np.testing.assert_allclose(jbn.anomaly_score(gaussian(1e4), frame.assign(b=frame["b"] * 1e4)), scores, atol=1e-3)


def test_independent_labels_give_their_mid_p_value():
    chances = np.array([0.02, 0.1, 0.15, 0.3, 0.45, 0.2, 0.05, 0.35])
    net = jbn.network([binary(f"v{i}", chance) for i, chance in enumerate(chances)])
    rows = np.array([*itertools.product([0, 1], repeat=len(chances))])
    joint = np.where(rows, chances, 1 - chances).prod(1)
    expected = stats.norm.isf([joint[joint < own].sum() + own / 2 for own in joint])
    np.testing.assert_allclose(jbn.anomaly_score(net, pd.DataFrame(rows, columns=net.variables)), expected, atol=0.2)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.big) for seed in range(1, 6))])
def test_false_alarms_do_not_depend_on_gaps_and_planted_rows_are_found(seed):
    rng = np.random.default_rng(seed)
    net = random_hybrid(rng, 12)
    frame = frame_of(net, random_cases(rng, net, 9000), rng, np.repeat([0, 0.3, 0.6], 3000)[:, None])
    scores = jbn.anomaly_score(net, frame).to_numpy().reshape(3, -1)
    np.testing.assert_allclose((scores > stats.norm.isf(0.05)).mean(1), 0.05, atol=0.015)
    np.testing.assert_allclose([scores.mean(1), scores.std(1) - 1], 0, atol=0.1)
    shuffled = frame[:500].apply(lambda column: rng.permutation(column))
    mixed, is_planted = pd.concat([frame, shuffled]), np.arange(9500) >= 9000
    # Among complete rows the plain surprise is fair too, and is the one to match.
    complete = mixed.notna().all(axis=1).to_numpy()
    fair, plain = jbn.anomaly_score(net, mixed[complete]), -np.asarray(jbn.log_prob(net, mixed[complete]))
    fair, plain = (roc_auc_score(is_planted[complete], stats.rankdata(x)) for x in (fair, plain))
    assert fair > max(plain - 0.03, 0.8)


def test_small_counts_and_skewed_measurements_are_not_biased():
    rng, names = np.random.default_rng(0), [f"n{i}" for i in range(8)]
    net = jbn.network([*(Node(name, jbn.Poisson([], -0.7)) for name in names), Node("g", jbn.Gamma([], 0.0, 0.5))])
    frame = pd.DataFrame(rng.poisson(np.exp(-0.7), (2000, 8)), columns=names).assign(g=rng.gamma(0.5, 2, 2000))
    assert np.median(jbn.anomaly_score(net, frame)) == pytest.approx(0, abs=0.15)
    odd = jbn.anomaly_score(net, frame.loc[[0, 0, 0]].assign(g=[500, -1, 1], n0=[0, 0, 0.5])).tolist()
    assert 8 < odd[0] < odd[1] == odd[2] == np.inf


def test_unseen_labels_and_far_numbers_are_strange():
    lands = jbn.anomaly_score(pooled_network(), {"far": 0, "land": ["USA", "Peru", "Mars", "?"]})
    assert lands[0] < lands[1] < 1 < 5 < lands[2] < np.inf
    assert lands[3] == 0
    ages = jbn.anomaly_score(binned_network(), {"bin": 3, "age": [22, 40, 200, 1e9, 1e300, 15]})
    np.testing.assert_allclose(ages[:3], stats.norm.isf(np.exp(-np.array([2, 20, 180]) / 5)), atol=0.02)
    assert ages[2] < ages[3] < ages[4] < ages[5] == np.inf


def test_a_determined_cell_counts_only_if_it_is_wrong():
    nodes = [
        normal("x", [], 0, 1),
        normal("y", [3.0], 0, 0, "x"),
        Node("z", jbn.Formula(lambda x: x * x), parents=["x"]),
    ]
    frame = pd.DataFrame([[1.1, 3.3, 1.21], [1.1, None, None], [None, 3.3, 1.21], [1.1, 3, None], [1.1, 3.3, 2]])
    scores = jbn.anomaly_score(jbn.network(nodes), frame.set_axis(["x", "y", "z"], axis=1))
    assert scores.tolist() == pytest.approx([scores[1]] * 3 + [np.inf] * 2, abs=1e-5)


@pytest.mark.big
def test_rows_with_no_closed_form():
    frame = pd.DataFrame({"Subsidy": 0, "Harvest": 5.0, "Cost": None, "Buys": [0, 1]})
    with pytest.raises(jbn.IntractableError, match="key="):
        jbn.anomaly_score(jbn.examples.harvest(), frame)
    net = jbn.examples.harvest()
    scores = jbn.anomaly_score(net, frame, key=KEY)
    # The same network with Cost summed out by quadrature.
    chance = stats.norm(7.5, 1).expect(lambda cost: jbn.predict(net, {"Cost": cost}, "Buys")["Buys=1"])
    nodes = [binary("Subsidy", 0.3), normal("Harvest", [], 5, 1), binary("Buys", chance)]
    assert scores.tolist() == pytest.approx(jbn.anomaly_score(jbn.network(nodes), frame).tolist(), abs=0.1)


@pytest.mark.parametrize(
    ("make", "kind"), [(pd.DataFrame, pd.Series), (pl.DataFrame, pl.Series), (pa.table, pa.ChunkedArray)]
)
def test_the_series_is_of_the_callers_kind(make, kind):
    frame = make({"a": [1.0, None], "b": [9.0, None]})
    scores = jbn.anomaly_score(gaussian(), frame)
    assert isinstance(scores, kind)
    assert np.asarray(scores)[0] > 5 > np.asarray(scores)[1] == 0
    assert len(jbn.anomaly_score(gaussian(), frame[:0])) == 0
