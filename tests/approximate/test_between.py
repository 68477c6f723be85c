"""Evidence that a number lies in an interval."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jbn
from benchmarks.tail_models import claims, formula, normal
from jbn import Between, Node, Table

KEY, INF = jax.random.key(0), math.inf
NORMAL = jbn.network([normal("X")])
GRADES = jbn.network(
    [
        Node("N", Table([0.1, 0.2, 0.3, 0.4]), states=[0, 1, 2.5, 10]),
        Node("B", Table([0.2, 0.3, 0.5]), states=["[-inf, 0.1)", "[0.1, 2)", "[2, inf)"]),
        Node("L", Table([0.5, 0.5]), states=["low", "high"]),
    ]
)


def marginals(net, evidence, **options):
    return jbn.approximate.marginals(KEY, net, evidence, **options)


def test_intervals_of_a_normal():
    low, high = np.array([-INF, -1, 4.75, 50, -INF]), np.array([0.5, 2, INF, INF, INF])
    posterior, right = marginals(NORMAL, {"X": Between(low, high)}), stats.truncnorm(low, high)
    assert posterior.ok.all()
    assert_allclose(posterior["X"].mean, right.mean(), atol=1e-4)
    assert_allclose(posterior["X"].quantile(0.999), right.ppf(0.999), atol=2e-3)
    expected = [stats.norm.logcdf(0.5), np.log(np.ptp(stats.norm.cdf([-1, 2]))), *stats.norm.logsf([4.75, 50]), 0]
    assert_allclose(posterior.log_evidence, expected, atol=1e-3)


def test_both_ends_of_a_count_are_in():
    posterior = marginals(jbn.network([claims(4)]), {"N": [Between(5, 7), Between(4.5, 5.5), Between(0, 0), 5, None]})
    pmf = stats.poisson(4).pmf
    assert_allclose(np.exp(posterior.log_evidence), [pmf([5, 6, 7]).sum(), pmf(5), pmf(0), pmf(5), 1], rtol=1e-5)
    assert posterior["N"].quantile(1.0)[:4].tolist() == [7, 5, 0, 5]


def test_atoms_at_the_ends_are_in():
    net = jbn.network([normal("X"), formula("Y", lambda x: jnp.clip(x, 0.1, 1), "X")])
    posterior = marginals(net, {"Y": Between([0.1, 1, 0.1, 0.5], [0.1, INF, 0.5, 0.5])})
    assert_allclose(np.exp(posterior.log_evidence), [*stats.norm.cdf([0.1, -1, 0.5]), 0], rtol=1e-4)


def test_a_far_tail_of_a_sum():
    net = jbn.network([normal("A"), normal("B"), formula("S", jnp.add, "A", "B")])
    posterior = marginals(net, {"S": Between(7, INF)}, memory_budget=2**28)
    assert posterior.log_evidence == pytest.approx(stats.norm.logsf(7 / 2**0.5), abs=1e-3)
    assert posterior["A"].mean == pytest.approx(stats.truncnorm(7 / 2**0.5, INF).mean() / 2**0.5, abs=1e-3)


def test_frames_and_series_keep_their_rows():
    frame = pd.DataFrame({"X": [Between(0, INF), 1.5, None], "other": 1}, index=[5, 3, 4])
    half = math.sqrt(2 / math.pi)
    for evidence in (frame, {"X": frame["X"]}):
        assert_allclose(marginals(NORMAL, evidence).to_frame()["X.mean"][[3, 4, 5]], [1.5, 0, half], atol=1e-4)
    ends = Between(pd.Series([0, -INF], ["a", "b"]), pd.Series([0, INF], ["b", "a"]))
    assert_allclose(marginals(NORMAL, {"X": ends}).to_frame()["X.mean"][["a", "b"]], [half, -half], atol=1e-4)


def test_on_a_discrete_variable_it_is_a_set():
    posterior = marginals(GRADES, {"N": [Between(1, 2.5), 10, Between(3, 4)], "B": Between(0.1, INF)})
    assert posterior.method == "exact"
    assert_allclose(posterior["N"], [[0, 0.4, 0.6, 0], [0, 0, 0, 1], [np.nan] * 4], rtol=1e-6)
    assert_allclose(np.exp(posterior.log_evidence), [0.5 * 0.8, 0.4 * 0.8, 0], rtol=1e-6)
    traced = jax.jit(lambda low: marginals(GRADES, {"B": Between(low, INF)})["B"])(np.array([0.1, 1], np.float32))
    assert_allclose(traced, [[0, 0.375, 0.625], [np.nan] * 3], rtol=1e-6)


@pytest.mark.parametrize(
    ("net", "evidence", "message"),
    [
        (NORMAL, {"X": Between(2, 1)}, "runs from 2 to 1"),
        (NORMAL, {"X": Between([0, INF], INF)}, "runs from inf to inf in row 1"),
        (NORMAL, {"X": Between(np.nan, 1)}, "must be numbers"),
        (NORMAL, {"X": Between([0, np.nan], 1)}, "NaN in row 1"),
        (NORMAL, {"X": Between(None, 1)}, "use math.inf"),
        (NORMAL, {"X": Between("a", 1)}, "must be numbers"),
        (NORMAL, {"X": Between([0, 1], [2, 3, 4])}, "shape"),
        (NORMAL, {"X": [Between([0, 1], 2)]}, "one number for each end"),
        (NORMAL, {"X": Between(1, 1)}, "probability zero"),
        (GRADES, {"B": Between(0.1, 1)}, "inside one of its bins"),
        (GRADES, {"L": Between(0, 1)}, "Give a set"),
    ],
)
def test_bad_intervals(net, evidence, message):
    with pytest.raises(jbn.EvidenceError, match=message):
        marginals(net, evidence)


@pytest.mark.parametrize(("net", "name"), [(NORMAL, "X"), (GRADES, "N"), (GRADES, "B")])
def test_every_other_function_refuses_it(net, name):
    interval = Between(0, 2)
    frame = pd.DataFrame({name: [interval, 1]})
    for call in (
        *(lambda x=x: jbn.marginals(net, x) for x in ({name: interval}, {name: [1, interval]}, frame)),
        lambda: jbn.log_prob(net, {name: interval}),
        lambda: net.encode({name: interval}),
        lambda: jbn.likelihood_weighting(KEY, net, {name: interval}, 10),
        lambda: jbn.approximate.log_partition(net, {name: interval}),
        lambda: jbn.approximate.most_probable(KEY, net, {name: interval}),
        lambda: jbn.fit(jbn.DAG({name: []}), frame),
        lambda: jbn.fit_em(net, frame),
        lambda: jbn.discretize(frame, {name: 2}),
        lambda: jbn.causal.do(net, {name: interval}),
    ):
        with pytest.raises(jbn.Error, match=r"approximate\.marginals"):
            call()


@pytest.mark.slow
def test_the_samplers_take_it_under_a_trace():
    def run(low):
        return marginals(NORMAL, {"X": Between(low, 2)}, memory_budget=2**26)

    posterior = jax.jit(run)(np.array([-INF, 1, 3, np.nan], np.float32))
    assert posterior.method == "likelihood weighting"
    assert_allclose(posterior["X"].mean, [*stats.truncnorm([-INF, 1], 2).mean(), np.nan, np.nan], atol=0.03)
    assert_allclose(posterior.log_evidence[:2], np.log(stats.norm.cdf(2) - stats.norm.cdf([-INF, 1])), atol=0.06)


@pytest.mark.big
@pytest.mark.draws
def test_the_samplers_find_a_far_tail():
    # A formula that is no expression cannot be taken apart, and with three parents it has no table.
    total = formula("Y", lambda a, b, c: jax.lax.optimization_barrier(a + b + c), *"ABC")
    posterior = marginals(jbn.network([*map(normal, "ABC"), total]), {"Y": Between(4.25 * 3**0.5, INF)})
    assert posterior.method == "likelihood weighting"
    assert posterior.ok
    assert abs(posterior.log_evidence - stats.norm.logsf(4.25)) < min(4 * posterior.log_evidence_error, 0.3)
