"""In float32 mode, chains that never forget keep their accuracy. The right values are in closed form."""

import jax
import numpy as np
import pytest
from hybrids import normal
from models import binary
from numpy.testing import assert_allclose
from scipy.special import expit, logsumexp, softmax

import jbn
from jbn import dynamic
from jbn.dynamic import Previous

COINS = np.array([[0.5, 0.5], [0.51, 0.49]])
STATIC = dynamic.hidden_markov([0.5, 0.5], np.eye(2), COINS)
LEVEL = dynamic.network(
    [normal("X", [], 0, 10)], [normal("X", [1], 0, 0, Previous("X")), normal("Observation", [1], 0, 1, "X")]
)

lengths = pytest.mark.parametrize("steps", [100_000, pytest.param(1_000_000, marks=pytest.mark.big)])
modes = pytest.mark.parametrize("mode", [lambda f: f, jax.jit], ids=["concrete", "jit"])


def tosses(steps, coins=COINS):
    """The zeros and then the ones, which favour neither coin. Also the log joint with each coin after each step."""
    logs = np.log(coins)
    up, down = logs[1] - logs[0]
    x = (np.arange(steps) >= round(steps * down / (down - up))).astype(int)
    return x, np.log(0.5) + np.cumsum(logs.T[x], 0, np.longdouble).astype(float)


def readings(steps):
    """Rising readings of a level, and its posterior mean and variance after each, and their log density."""
    x = np.linspace(20, 22, steps, dtype=np.float32).astype(float)
    variances = 1 / (0.01 + np.arange(1, steps + 1))
    squares = x @ x - variances[-1] * x.sum() ** 2
    return x, np.cumsum(x) * variances, variances, -(steps * np.log(2 * np.pi) + np.log1p(100 * steps) + squares) / 2


@lengths
@modes
def test_a_state_that_never_changes(steps, mode):
    x, joint = tosses(steps)
    data, right = STATIC.encode({"Observation": x}), softmax(joint, 1)
    filtered, smoothed = (mode(function)(STATIC, data) for function in (dynamic.filter, dynamic.smooth))
    assert right[-1, 1] == pytest.approx(0.5, abs=0.01)
    assert filtered["State"].dtype == smoothed.log_evidence.dtype == np.float32
    assert_allclose(filtered["State"], right, atol=1e-5)
    assert_allclose(smoothed["State"][:, 1], right[-1, 1], atol=1e-5)
    assert_allclose([filtered.log_evidence, smoothed.log_evidence], logsumexp(joint[-1]), rtol=1e-7)


@lengths
@modes
@pytest.mark.parametrize(
    "coins", [[[0.3, 0.7], [0.6, 0.4]], [[0.9, 0.1], [0.2, 0.8]], [[0.001, 0.999], [0.1234, 0.8766]]]
)
def test_the_rounding_of_a_decimal_parameter_does_not_add_up(coins, steps, mode):
    x, joint = tosses(steps, np.array(coins))
    dbn = dynamic.hidden_markov([0.5, 0.5], np.eye(2), coins)
    filtered = mode(dynamic.filter)(dbn, dbn.encode({"Observation": x}))
    assert_allclose(filtered["State"], softmax(joint, 1), atol=1e-5)


@pytest.mark.big
@lengths
@modes
def test_the_best_path_follows_one_toss(steps, mode):
    x, joint = tosses(steps)
    batch = np.stack([x, x])
    batch[:, [-1, 0]] = [[0, 0], [1, 1]]
    paths = mode(dynamic.most_probable)(STATIC, STATIC.encode({"Observation": batch}))
    assert (np.asarray(paths.data["State"]) == [[1], [0]]).all()
    assert_allclose(paths.log_prob, joint[-1].max(), rtol=1e-6)


@pytest.mark.big
@lengths
def test_the_gradient(steps):
    x, joint = tosses(steps)
    value, slopes = jax.jit(jax.value_and_grad(dynamic.log_prob))(STATIC, STATIC.encode({"Observation": x}))
    assert value == pytest.approx(logsumexp(joint[-1]), rel=1e-7)
    assert_allclose(slopes.initial["State"].probs, 2 * softmax(joint[-1]) - 1, atol=1e-5)


@pytest.mark.big
@modes
def test_a_step_of_em(mode):
    x, joint = tosses(1_000_000, np.asarray(STATIC["Observation"].probs, float))
    fit = mode(lambda dbn, data: dynamic.fit_em(dbn, data, max_steps=1, fixed=["State", "Observation"]).network)
    found = fit(STATIC, STATIC.encode({"Observation": x}))
    assert_allclose(found.initial["State"].probs, softmax(joint[-1]), atol=1e-5)


def test_a_factored_network_with_continuous_and_soft_evidence():
    """A never changes, and B flips at every step."""
    later = [binary("A", [0, 1], Previous("A")), binary("B", [1, 0], Previous("B"))]
    dbn = dynamic.network([binary("A", 0.5), binary("B", 0.5)], [*later, normal("X", [], [-0.125, 0.125], 1, "A")])
    half = np.random.default_rng(0).uniform(0, 1, 50_000).astype(np.float32)
    x, weights = np.r_[half, -half, 2, 0], np.ones((100_002, 2), np.float32)
    weights[:50_000:2, 1], weights[50_001::2, 1], weights[-1, 1] = 1.01, 1.01, 3
    found = dynamic.smooth(dbn, {"X": x, "B": jbn.Likelihood(weights)}, targets=["A", "B"])
    assert_allclose(found["A"][:, 1], expit(0.5), atol=1e-5)
    assert_allclose(found["B"][::2, 1], 0.25, atol=1e-5)


def test_many_states_in_a_batch():
    """These steps are products of matrices."""
    rng = np.random.default_rng(0)
    emission = rng.dirichlet(np.full(2, 1e7), 16).astype(np.float32).astype(float)
    dbn, x = dynamic.hidden_markov(np.full(16, 1 / 16), np.eye(16), emission), rng.integers(0, 2, (32, 20_000))
    counts = np.stack([(x == 0).sum(1), x.sum(1)], 1)
    right = softmax(counts @ np.log(emission / emission.sum(1, keepdims=True)).T, 1)
    assert_allclose(dynamic.smooth(dbn, {"Observation": x}, targets="State")["State"][:, 0], right, atol=1e-7)


@pytest.mark.big
@lengths
@modes
def test_a_level_that_never_changes(steps, mode):
    x, means, variances, log_density = readings(steps)
    data = LEVEL.encode({"Observation": x})
    filtered, smoothed = (mode(function)(LEVEL, data) for function in (dynamic.filter, dynamic.smooth))
    for found, at in ((filtered, np.s_[:]), (smoothed, -1)):
        assert_allclose(found["X"].mean, means[at], atol=1e-5)
        assert_allclose(found["X"].variance, variances[at], rtol=1e-5)
        assert found.log_evidence == pytest.approx(log_density, rel=1e-7)


def online(dbn, x):
    data = dbn.encode({"Observation": x})
    first = dynamic.filter_step(dbn, None, data[0])
    return jax.lax.scan(lambda belief, row: (dynamic.filter_step(dbn, belief, row), None), first, data[1:])[0]


@lengths
def test_one_step_at_a_time(steps):
    x, joint = tosses(steps)
    belief = online(STATIC, x)
    assert_allclose(belief["State"], softmax(joint[-1]), atol=1e-5)
    assert belief.log_evidence == pytest.approx(logsumexp(joint[-1]), rel=1e-7)
    x, means, variances, log_density = readings(steps)
    belief = online(LEVEL, x)
    assert_allclose([belief["X"].mean, belief["X"].variance], [means[-1], variances[-1]], rtol=1e-6)
    assert belief.log_evidence == pytest.approx(log_density, rel=1e-7)


def test_an_outlier_leaves_the_states_that_it_cannot_tell_apart():
    dbn = dynamic.hidden_markov([0.125, 0.375, 0.5], np.eye(3), jbn.LinearGaussian([], 0, [2, 2, 1]))
    found = dynamic.smooth(dbn, {"Observation": [0.0, 1e12, 1.0]})
    assert_allclose(found["State"], [[0.25, 0.75, 0]] * 3, atol=1e-7)
    assert found.log_evidence == pytest.approx(-1e24 / 8, rel=1e-6)


def test_the_lengths_of_a_bucket_share_a_program_under_a_tight_budget(compilations):
    dbn, days = jbn.examples.umbrella(), np.zeros((40, 1024), int)
    dynamic.log_prob(dbn, {"Umbrella": days}, memory_budget=2**20)
    compilations.clear()
    dynamic.log_prob(dbn, {"Umbrella": days[:, :900]}, memory_budget=2**20)
    assert not compilations
