"""The samplers' CDFs and quantiles against closed forms and the draws themselves, and the coverage of their errors."""

import math
import pickle
from functools import partial

import jax
import numpy as np
import pytest
from hybrids import normal
from numpy.testing import assert_allclose, assert_array_equal
from sampling import KEY
from scipy import optimize, stats

import jbn
from jbn._sampling import histogram_of
from jbn._sampling.grid import num_bins, pilot_of, place_grid
from jbn._sampling.tally import Tally

pytestmark = pytest.mark.draws

SHARES, CLAIMS = np.array([0.3, 0.5, 0.198, 0.002]), stats.poisson(4).pmf(np.arange(30))
RISK = jbn.network(
    [
        jbn.Node("Kind", jbn.Table(SHARES), states=range(4)),
        jbn.Node("Claims", jbn.Table(CLAIMS), states=range(30)),
        normal("Cost", [], [0, 5, 1000, 1000], [0, 1, 1, 1], "Kind"),
        normal("Fee", [], [0.1, 2.5, 2.5, 1234.5], np.zeros(4), "Kind"),
        normal("Count", [], np.arange(30.0), np.zeros(30), "Claims"),
        normal("X", [], 0, 1),
        normal("Y", [1], 0, 1, "X"),
    ]
)
PAIR = jbn.network([normal("X", [], 0, 1), normal("Y", [1], 0, 1, "X")])
LEVELS = np.array([0.001, 0.05, 0.5, 0.9, 0.999])
compiled_histogram = jax.jit(histogram_of, static_argnums=2)


def posterior(y):
    """That of X given Y."""
    return stats.norm(y / 2, math.sqrt(0.5))


def cost_cdf(x):
    return 0.3 * (x >= 0) + 0.5 * stats.norm.cdf(x, 5) + 0.2 * stats.norm.cdf(x, 1000)


def assert_within_errors(found, variable, method, points, expected, largest):
    value, error = (np.asarray(getattr(x[variable], method)(points)) for x in (found, found.standard_errors))
    assert (abs(value - expected) <= 4 * error).all(), (value, expected, error)
    assert (error <= largest).all(), error


@pytest.mark.parametrize(
    ("method", "streams"),
    [
        ("likelihood_weighting", True),
        ("likelihood_weighting", False),
        pytest.param("rejection_sampling", True, marks=pytest.mark.big),
        pytest.param("rejection_sampling", False, marks=pytest.mark.big),
        pytest.param("gibbs", True, marks=pytest.mark.big),
        pytest.param("gibbs", False, marks=pytest.mark.big),
    ],
)
def test_point_masses_counts_and_modes(method, streams):
    evidence, count = {} if method == "rejection_sampling" else {"Y": 1.3}, 128_000
    if streams:
        found = jbn.estimate(KEY, RISK, evidence, count, method=method)
    else:
        found = getattr(jbn, method)(KEY, RISK, evidence, count).marginals()
    assert isinstance(found["X"], jbn.Histogram)
    law = posterior(1.3) if evidence else stats.norm()
    assert_within_errors(found, "X", "quantile", LEVELS, law.ppf(LEVELS), 0.06)
    assert_within_errors(found, "X", "cdf", law.ppf(LEVELS), LEVELS, 0.004)
    assert_allclose(found["X"].density(np.linspace(0, 1, 200)).mean(), law.cdf(1) - law.cdf(0), rtol=0.1)

    x = np.array([-1e-3, 0, 4, 500, 999, 1002])
    assert_within_errors(found, "Cost", "cdf", x, cost_cdf(x), 0.01)
    assert_array_equal(found["Cost"].quantile([0.001, 0.25]), 0)
    assert_within_errors(found, "Cost", "quantile", 0.99, optimize.brentq(lambda x: cost_cdf(x) - 0.99, 9, 2e3), 0.1)

    assert_array_equal(found["Fee"].quantile([0, 0.25, 0.35, 0.99, 0.9995]), np.float32([0.1, 0.1, 2.5, 2.5, 1234.5]))
    assert_allclose(found["Fee"].cdf([0.09, 0.1, 2.4, 1234]), np.cumsum([0, *found["Kind"]])[[0, 1, 1, 3]], rtol=1e-5)

    assert_array_equal(found["Count"].quantile([0.01, 0.5, 0.985]), stats.poisson(4).ppf([0.01, 0.5, 0.985]))
    for shift in (0, 0.7):
        assert_allclose(found["Count"].cdf(np.arange(30) + shift), np.cumsum(found["Claims"]), rtol=1e-5)
    if evidence:
        assert_array_equal(found["Y"].quantile([0, 0.5, 1]), np.float32(1.3))
        assert_array_equal(found["Y"].cdf([1.29, 1.3]), [0, 1])
        assert not found.standard_errors["Y"].quantile(0.999)
    assert np.isinf(found.standard_errors["X"].quantile(1 - 1e-9))
    assert_array_equal(pickle.loads(pickle.dumps(found))["X"].quantile(0.5), found["X"].quantile(0.5))


def awkward_draws(count):
    rng = np.random.default_rng(0)
    z, u = rng.normal(size=count), rng.random(count)
    columns = {
        "lognormal": np.exp(2 * z),
        "negative": -np.exp(2 * z),
        "cauchy": np.tan(np.pi * (u - 0.5)),
        "rare loss": np.where(u < 0.998, 0, 1e7 * np.exp(z)),
        "tiny": 1e-20 * np.exp(z),
        "large count": rng.poisson(1e5, count),
        "far": 1e6 + z,
    }
    return np.stack(list(columns.values()), 1).astype(np.float32)


def test_tallies_on_the_grid_of_one_small_tile_add_up_to_the_quantiles_of_all_draws():
    values, even = awkward_draws(2**20), np.zeros(2**16, np.float32)
    grid = place_grid(pilot_of(values[:1024].T, even[:1024], 2048), 2048)
    tally = Tally.none(*grid.shape, np.dtype(float))
    for tile in values.reshape(-1, len(even), values.shape[1]):
        tally = tally.plus(jax.jit(Tally.of)(grid, tile.T, even + 1))
    found = tally.histogram(jbn.Moments(values.mean(0), values.var(0)))[0]
    levels = np.array([0.001, 0.01, 0.3, 0.9, 0.999, 0.9995])
    quantiles, expected = found.quantile(levels[:, None]), np.quantile(values, levels, 0, method="inverted_cdf")
    assert_allclose(quantiles[:, :5], expected[:, :5], rtol=0.006)
    assert_allclose(quantiles[:, 5], expected[:, 5], atol=2, rtol=0)
    assert_array_equal(quantiles[:, 5] % 1, 0)
    assert_allclose(quantiles[:, 6], expected[:, 6], atol=0.07, rtol=0)
    assert_allclose(quantiles[4, 0], math.exp(2 * stats.norm.ppf(0.999)), rtol=0.06)
    assert (np.diff(found.values) >= 0).all()


def test_the_quantiles_of_weighted_draws_and_draws_without_weight():
    values, logs = awkward_draws(20_000)[:, :3], np.random.default_rng(1).normal(size=20_000).astype(np.float32)
    spoilt, logs[::3] = values.copy(), -np.inf
    spoilt[::3] = np.nan, np.inf, -1e30
    found, levels = compiled_histogram(spoilt, logs, 2048), np.array([0, 0.05, 0.3, 0.9, 0.99, 1])
    kept, weights = values[logs > -np.inf], np.exp(logs[logs > -np.inf].astype(float))
    expected = np.quantile(kept, levels, 0, weights=weights, method="inverted_cdf")
    assert_allclose(found.quantile(levels[:, None]), expected, rtol=0.01)
    assert_allclose(found.mean, np.average(kept, 0, weights), rtol=1e-3)
    logs[0] = 0
    assert_array_equal(np.isnan(compiled_histogram(spoilt, logs, 2048).quantile(0.5)), [True, True, False])
    assert np.isnan(compiled_histogram(spoilt, logs - np.inf, 2048).cdf(0)).all()


def test_a_posterior_that_the_first_tile_misses():
    nodes = [
        jbn.Node("Fire", jbn.Table([0.9998, 0.0002]), states=[0, 1]),
        jbn.Node("Alarm", jbn.Table(np.eye(2)), parents=["Fire"], states=[0, 1]),
        normal("Loss", [], [0, 1000], [1, 1], "Fire"),
    ]
    found = jbn.estimate(KEY, jbn.network(nodes), {"Alarm": 1}, 5_000_000, method="likelihood_weighting")
    assert_within_errors(found, "Loss", "quantile", LEVELS[1:4], stats.norm.ppf(LEVELS[1:4], 1000), 0.12)


@pytest.mark.parametrize(
    ("method", "streams", "count"),
    [
        ("likelihood_weighting", True, 4_000),
        pytest.param("likelihood_weighting", False, 4_000, marks=pytest.mark.big),
        pytest.param("likelihood_weighting", True, 200_000, marks=pytest.mark.big),
        pytest.param("gibbs", True, 6_400, marks=pytest.mark.big),
        pytest.param("gibbs", False, 6_400, marks=pytest.mark.big),
    ],
)
def test_intervals_cover_in_a_batch(method, streams, count):
    y, levels = np.linspace(-2, 2, 300), np.array([0.02, 0.5, 0.9, 0.99])[:, None]
    if streams:
        found = jbn.estimate(KEY, PAIR, {"Y": y}, count, method=method)
    else:
        found = getattr(jbn, method)(KEY, PAIR, {"Y": y}, count).marginals()
    x, errors, exact = found["X"], found.standard_errors["X"], posterior(y).ppf(levels)
    for z in (x.quantile(levels) - exact) / errors.quantile(levels), (x.cdf(exact) - levels) / errors.cdf(exact):
        assert ((abs(z) < 1.96).mean(1) > 0.9).all()
        assert (z.std(1) > 0.75).all()
    assert list(found.to_frame().columns) == ["X.mean", "X.variance", "Y.mean", "Y.variance"]


@pytest.mark.slow
@pytest.mark.parametrize("streams", [pytest.param(True, marks=pytest.mark.big), False])
def test_gibbs_chains(streams):
    run = partial(jbn.estimate, method="gibbs") if streams else lambda *given: jbn.gibbs(*given).marginals()
    found = run(KEY, PAIR, {"Y": 1.3}, 32_000)
    assert_within_errors(found, "X", "quantile", LEVELS, posterior(1.3).ppf(LEVELS), 0.15)


@pytest.mark.big
def test_under_jit_and_vmap():
    def run(y):
        found = jbn.estimate(KEY, PAIR, {"Y": y}, 50_000, method="likelihood_weighting")
        return found, found["X"].quantile(0.9), found.standard_errors["X"].quantile(0.9)

    y = np.array([-1, 2, np.inf], np.float32)
    found, quantiles, errors = jax.jit(jax.vmap(run))(y)
    assert (abs(quantiles[:2] - posterior(y[:2]).ppf(0.9)) < 4 * errors[:2]).all()
    assert np.isnan([quantiles[2], errors[2]]).all()
    assert_allclose(found["X"].quantile(0.9), quantiles, rtol=1e-5)


def test_the_histograms_of_a_large_batch_stay_within_a_gibibyte():
    for cases in (1, 1_000, 100_000):
        assert num_bins(10**6, 10, cases) * 10 * cases * 2 * 4 * 4 <= 2**30


@pytest.mark.big
@pytest.mark.parametrize("method", ["likelihood_weighting", "gibbs"])
def test_one_exported_program_for_any_number_of_cases_and_for_a_gpu(method):
    def medians(data):
        both = (
            getattr(jbn, method)(KEY, PAIR, data, 6_400).marginals(),
            jbn.estimate(KEY, PAIR, data, 6_400, method=method),
        )
        return [found["X"].quantile(0.5) for found in both]

    y = np.array([-1.0, 0.5, 2.0])
    data, (size,) = PAIR.encode({"Y": y}), jax.export.symbolic_shape("cases")
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct((size, *x.shape[1:]), x.dtype), data)
    exported = jax.export.export(jax.jit(medians), platforms=["cpu", "cuda"])(shapes)
    assert_allclose(exported.call(data), [y / 2] * 2, atol=0.08)
