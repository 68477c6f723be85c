"""Networks in which the target is a child of many labels, against the known distribution of their tables."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import jbn
from benchmarks import tables
from jbn._from_table.sums import among_columns
from jbn._model.variables import mixed_domain


def learn(frame):
    return jbn.learn(frame, target="y", verbose=False)


def items(rng, count, shared, rows=3_000):
    """Answers of yes or no, and the sum of their effects."""
    answers = shared * rng.normal(size=(rows, 1)) + rng.normal(size=(rows, count)) > 0
    return pd.DataFrame(answers).add_prefix("item "), (answers - 0.5) @ rng.uniform(1, 3, count)


def chances(net, frame, label=True):
    return jbn.predict(net, frame, "y")[f"y={label}"].to_numpy()


@pytest.mark.parametrize(("count", "shared"), [(8, 0), (8, 1), (20, 1)])
def test_intervals_hold_however_many_correlated_items_are_blank(count, shared):
    frame, total = items(rng := np.random.default_rng(0), count, shared)
    frame["y"] = total + rng.normal(size=len(frame))
    net, test = learn(frame[:2_000]), frame[2_000:]
    assert ("y group" in net) == bool(shared)
    for share in 0, 0.5, 1:
        found = jbn.predict(net, tables.blanked(test.drop(columns="y"), share, 0), "y")
        assert test["y"].between(found["y.lower"], found["y.upper"]).mean() == pytest.approx(0.95, abs=0.03)


def test_a_threshold_on_correlated_items_keeps_the_base_rate():
    frame, total = items(rng := np.random.default_rng(0), 20, 1)
    frame["y"] = 1.5 * total - 15 + rng.logistic(size=len(frame)) > 0
    net = learn(frame := frame[:1_500])
    assert {"y group", "y score 1"} <= {*net.variables}
    assert chances(net, frame[:1].map(lambda _: None)) == pytest.approx(frame["y"].mean(), abs=0.02)


def test_a_threshold_weighs_a_measurement_with_its_items_and_without_in_any_order():
    frame, total = items(rng := np.random.default_rng(1), 16, 0, rows=1_500)
    frame["x"] = rng.normal(size=len(frame))
    risks = expit(2 * total + 2 * frame["x"].to_numpy())
    frame["y"] = rng.random(len(frame)) < risks
    net = learn(frame)
    assert net.parents("x") == net.parents("y")[-1:]
    alone = frame[:3].map(lambda _: None).assign(x=[-2.0, 1, 2])
    assert_allclose(chances(net, alone), [expit(2 * total + 2 * x).mean() for x in alone["x"]], atol=0.03)
    assert abs(chances(net, frame) - risks).mean() < 0.025
    assert_allclose(chances(learn(frame.iloc[::-1, ::-1]), frame), chances(net, frame), atol=0.02)


def with_a_measurement(shared, loading, slope):
    """Sixteen items and `x`, which have a common factor. The risks of `y` come too."""
    rng = np.random.default_rng(0)
    factor = rng.normal(size=3_000)
    frame = pd.DataFrame(shared * factor[:, None] + rng.normal(size=(3_000, 16)) > 0).add_prefix("item ")
    x = loading * factor + np.sqrt(1 - loading**2) * rng.normal(size=3_000)
    risks = expit(2 * (frame - 0.5).sum(axis=1).to_numpy(float) + slope * x)
    return frame.assign(x=x, y=rng.random(3_000) < risks), risks


def test_a_measurement_far_out_still_outweighs_the_items():
    frame, _ = with_a_measurement(0, 0, 2)
    rows = (
        frame[:4].drop(columns="y").map(lambda _: False).assign(x=[4.0, 5, 8, 11], **{"item 0": True, "item 1": True})
    )
    found = chances(learn(frame), rows)
    assert_allclose(found, expit(2 * rows["x"] - 12), atol=0.08)


@pytest.mark.parametrize(("shared", "loading", "slope"), [(0.3, 0.9, -2), (0.4, 0.6, 2)])
def test_a_measurement_alone_speaks_for_the_items_that_it_goes_with(shared, loading, slope):
    frame, risks = with_a_measurement(shared, loading, slope)
    alone = frame[:2].map(lambda _: None).assign(x=[-1.5, 1.5])
    assert_allclose(
        chances(learn(frame), alone), [risks[abs(frame["x"] - x) < 0.3].mean() for x in alone["x"]], atol=0.06
    )


def test_a_hidden_sum_stands_for_its_features_among_the_columns():
    domain = mixed_domain({"a": ("0", "1"), "y": ("0", "1"), "u": None, "v": None})
    dag = jbn.DAG({"a": "group", "link": "a", "sum": "link", "u": "sum", "v": ["sum", "u"], "y": ["link", "sum"]})
    assert {*among_columns(dag, domain).edges} == {("u", "v"), ("u", "y"), ("v", "y"), ("a", "y")}
    regression = jbn.DAG({"link": ["a", "y"], "v": ["link", "u"]})
    assert {*among_columns(regression, domain).edges} == {("a", "v"), ("y", "v"), ("u", "v")}


@pytest.mark.filterwarnings("ignore:This network is too sure")
def test_a_rare_third_class_is_not_lost_to_a_chain():
    rng = np.random.default_rng(0)
    flags, is_rare = rng.random((2_000, 20)) < 0.5, np.arange(2_000) % 500 == 0
    common = np.where(4 * (flags - 0.5).sum(1) + 1 + rng.logistic(size=2_000) > 0, "high", "low")
    frame = pd.DataFrame(flags).add_prefix("flag ").assign(marker=is_rare, y=np.where(is_rare, "rare", common))
    assert chances(learn(frame), frame[is_rare], "rare").min() > 0.1


def test_hidden_variables_are_not_missed_as_columns():
    """A warning would fail this test."""
    rng = np.random.default_rng(2)
    levels = np.digitize(rng.normal(size=(2_000, 1)) + rng.normal(size=(2_000, 6)), [-1.2, -0.4, 0.4, 1.2])
    frame = pd.DataFrame(np.array(list("abcde"))[levels]).assign(y=levels.sum(1) + rng.normal(size=2_000))
    net = learn(frame)
    assert len(net.variables) == 2 * 6 + 2
    assert np.std(jbn.predict(net, frame, "y")["y"] - levels.sum(1)) < 0.2


def test_an_offset_does_not_widen_intervals():
    x, noise = np.random.default_rng(3).normal(size=(2, 1_000))
    frame = pd.DataFrame({"x": x, "y": 1_500 + x + 0.02 * noise})
    with pytest.warns(jbn.AccuracyWarning, match="Subtract an offset"):
        found = jbn.predict(learn(frame), frame, "y")
    assert_allclose(found["y.upper"] - found["y.lower"], 2 * 1.96 * 0.02, rtol=0.1)
