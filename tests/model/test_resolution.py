"""Numbers that float32 cannot hold give a warning, and its advice gives the right answer."""

import jax
import numpy as np
import pytest
from hybrids import normal
from models import binary
from scipy import special

import jbn

EPOCH = 1.7e9
RIGHT = special.expit([-4.5, 4.5])


def two_times(offset):
    return jbn.network([binary("Late", 0.5), normal("Time", [], [offset + 10, offset + 40], 10, "Late")])


def late(cpd, *parents):
    return jbn.Node("Late", cpd, parents=parents, states=(0, 1))


def test_large_means():
    with pytest.warns(jbn.AccuracyWarning, match="'Time'.*Subtract an offset.*jax_enable_x64"):
        two_times(EPOCH)
    np.testing.assert_allclose(jbn.query(two_times(0), "Late", {"Time": 40}).values, RIGHT, rtol=1e-5)
    with jax.enable_x64():
        np.testing.assert_allclose(jbn.query(two_times(EPOCH), "Late", {"Time": EPOCH + 40}).values, RIGHT)


@pytest.mark.parametrize(
    "nodes",
    [
        lambda: [normal("Sent", [], EPOCH, 1e6), normal("Time", [1], 5, 2, "Sent")],
        lambda: [jbn.Node("Time", jbn.Uniform(EPOCH, EPOCH + 1000))],
        lambda: [binary("Late", 0.5), normal("Time", [], [EPOCH + 10, EPOCH + 40], 0, "Late")],
        lambda: [normal("Time", [], 0, 1e-50)],
        lambda: [normal("Time", [], EPOCH, 1e7), late(jbn.Softmax([0.1], -EPOCH / 10), "Time")],
        lambda: [
            normal("Time", [], EPOCH, 1e7),
            normal("Due", [], EPOCH, 1e7),
            late(jbn.Probit([1, -1], 0), "Time", "Due"),
        ],
    ],
    ids=["through a parent", "uniform", "point masses", "a scale that underflows", "sigmoid", "probit"],
)
def test_other_ways_to_lose_a_spread(nodes):
    with pytest.warns(jbn.AccuracyWarning, match="'Time'"):
        jbn.network(nodes())


def test_large_observations_of_a_diffuse_model():
    net = jbn.network([normal("Sent", [], 0, 1e10), normal("Time", [1], 5, 2, "Sent")])
    assert jbn.query(net, "Sent", {"Time": 40}).mean[0] == pytest.approx(35)
    for call in (net.encode, lambda evidence: jbn.log_prob(net, evidence)):
        with pytest.warns(jbn.AccuracyWarning, match="'Time'"):
            call({"Sent": EPOCH, "Time": EPOCH + 6})


def test_large_readings_of_a_kalman_filter():
    clock = normal("Clock", [1], 0, 1, jbn.dynamic.Previous("Clock"))
    dbn = jbn.dynamic.network([normal("Clock", [], 0, 1e9)], [clock, normal("Time", [1], 0, 1, "Clock")])
    for call in (dbn.encode, lambda readings: jbn.dynamic.filter(dbn, readings)):
        with pytest.warns(jbn.AccuracyWarning, match="'Time'.*Subtract an offset"):
            call({"Time": [EPOCH, EPOCH + 10]})
    np.testing.assert_allclose(jbn.dynamic.filter(dbn, {"Time": [0, 10]})["Clock"].mean, [0, 20 / 3], atol=1e-5)


def test_a_uniform_whose_ends_round_to_one_number():
    with pytest.raises(jbn.ModelError, match=r"ends of 'Time' are one number in float32.*jax_enable_x64"):
        jbn.network([jbn.Node("Time", jbn.Uniform(EPOCH, EPOCH + 40))])
    with jax.enable_x64():
        net = jbn.network([jbn.Node("Time", jbn.Uniform(EPOCH, EPOCH + 40))])
        assert jbn.log_prob(net, {"Time": EPOCH + 10}) == pytest.approx(-np.log(40))


def test_a_column_that_encoding_would_flatten():
    start, offsets = jbn.network([normal("Time", [], 0, 1)]), np.array([-10, np.nan, 10])
    with pytest.warns(jbn.AccuracyWarning, match="'Time'.*Subtract an offset"):
        start.encode({"Time": EPOCH + offsets})
    assert jbn.fit(start, start.encode({"Time": offsets[::2]}))["Time"].scale == pytest.approx(10)
    assert start.encode({"Time": [0.1 + 0.2, 0.3]}).values.ravel().tolist() == pytest.approx([0.3, 0.3])


def test_components_of_very_different_sizes_are_no_fault():
    net = jbn.network([binary("Big", 0.5), normal("X", [], [0, 1e9], [1e-3, 1e7], "Big")])
    assert jbn.query(net, "Big", net.encode({"X": [1e9, 1e-3]})).values[:, 1].tolist() == [1, 0]


def test_a_probability_that_underflows():
    with pytest.warns(jbn.AccuracyWarning, match="'A' holds probabilities below 1.2e-38.*jax_enable_x64"):
        jbn.network([binary("A", 1e-60)])
    with jax.enable_x64():
        assert jbn.log_prob(jbn.network([binary("A", 1e-60)]), {"A": 1}) == pytest.approx(np.log(1e-60))
