"""Sampling with continuous variables, against exact answers and quadrature."""

import jax
import numpy as np
import pytest
from hybrids import bnlearn_gaussian, normal, random_hybrid, with_gaps
from models import binary
from numpy.testing import assert_allclose
from scipy import integrate, stats

import jbn

pytestmark = pytest.mark.draws

KEY = jax.random.key(0)
HARVEST = jbn.examples.harvest()
SAMPLERS = [jbn.likelihood_weighting, jbn.gibbs]
COUNT = 64_000


def assert_within_errors(found, exact, sigmas=5):
    for v, right in exact.items():
        parts = [[x] if exact.states(v) else [x.mean, x.variance] for x in (found[v], found.standard_errors[v], right)]
        for estimate, error, value in zip(*parts, strict=True):
            assert (abs(estimate - value) <= sigmas * error + 1e-5 * (1 + abs(value))).all(), (
                v,
                estimate,
                value,
                error,
            )


def test_harvest_forward():
    data = jbn.sample(KEY, HARVEST, 400_000)
    assert_allclose([data["Buys"].mean(), data["Cost"].mean(), data["Cost"].var()], [0.410419, 6, 6.275], rtol=6e-3)
    assert (data.codes.dtype, data.values.shape) == (np.int8, (400_000, 2))


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_harvest_given_a_threshold_and_soft_evidence(sampler):
    grid = np.linspace(-5, 15, 4001)
    parts = np.array([0.7 * stats.norm.pdf(grid, 7.5, 1.25**0.5), 0.3 * 0.5 * stats.norm.pdf(grid, 2.5, 0.5**0.5)])
    parts *= stats.norm.cdf(6 - grid)
    total = integrate.trapezoid(parts.sum(0), grid)
    samples = sampler(KEY, HARVEST, {"Buys": 1, "Subsidy": jbn.Likelihood([1, 0.5])}, COUNT)
    found, errors = samples.marginals(), samples.marginals().standard_errors
    assert abs(found["Subsidy"][1] - integrate.trapezoid(parts[1], grid) / total) < 4 * errors["Subsidy"][1] < 0.03
    assert (
        abs(found["Cost"].mean - integrate.trapezoid(grid * parts.sum(0), grid) / total) < 4 * errors["Cost"].mean < 0.2
    )
    assert_allclose(samples.query(["Cost", "Harvest"]).covariance[0, 0], found["Cost"].variance, rtol=1e-4)
    if sampler is not jbn.gibbs:
        assert samples.log_evidence == pytest.approx(np.log(total), abs=0.02)


@pytest.mark.big
@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("seed", range(1, 8))
def test_random_networks_in_a_batch(sampler, seed):
    rng = np.random.default_rng(seed)
    net = random_hybrid(rng, thresholds=True)
    keep = [p for v in net.variables if net.states(v) for p in net.parents(v) if not net.states(p)]
    data = with_gaps(rng, net, jbn.sample(KEY, net, 2), share=0.7, keep=keep)
    assert_within_errors(
        jax.jit(sampler, static_argnums=3)(KEY, net, data, COUNT).marginals(), jbn.marginals(net, data)
    )


@pytest.mark.parametrize("sampler", [jbn.likelihood_weighting, pytest.param(jbn.gibbs, marks=pytest.mark.big)])
def test_zero_scales_uniforms_and_compact_cpds(sampler):
    net = jbn.network(
        [
            *(binary(name, 0.3) for name in "AB"),
            jbn.Node("Or", jbn.NoisyOr([0.9, 0.5]), parents=["A", "B"], states=(0, 1)),
            normal("Days", [], [0, 3], [0, 1], "Or"),
            normal("Bill", [2], 1, 0, "Days"),
            normal("Paid", [1], 0, 2, "Bill"),
            jbn.Node("U", jbn.Uniform(-1, 3)),
            normal("Y", [1], 0, 1, "U"),
        ]
    )
    data = net.encode({"Paid": [4.0, None], "Days": [None, 0]})
    found = sampler(KEY, net, data.observe({"Y": 2.5}), COUNT).marginals()
    assert_within_errors(found, jbn.marginals(net, data, targets=["A", "B", "Or", "Days", "Bill"]))
    cut = stats.truncnorm(-3.5, 0.5, 2.5)
    assert_allclose([found["U"].mean, found["U"].variance], [[cut.mean()] * 2, [cut.var()] * 2], atol=0.02)


def test_estimate_pools_its_chunks(monkeypatch):
    monkeypatch.setattr(jbn._sampling.independent, "CHUNK_WORK", 2**17)
    evidence = {"Cost": 4.5}
    found = jbn.estimate(KEY, HARVEST, evidence, 100 * 1024, method="likelihood_weighting")
    assert_within_errors(found, jbn.marginals(HARVEST, evidence))
    whole = jbn.likelihood_weighting(KEY, HARVEST, evidence, 100 * 1024).marginals()
    assert_allclose([found.ess, found.log_evidence], [whole.ess, -4.612709], rtol=0.15)
    assert_allclose(found.standard_errors["Harvest"].mean, whole.standard_errors["Harvest"].mean, rtol=0.25)
    assert_allclose(found.standard_errors["Harvest"].variance, whole.standard_errors["Harvest"].variance, rtol=0.5)


def test_estimate_far_from_zero_in_a_batch():
    net = jbn.network([normal("A", [], 10_000, 1), normal("B", [1], 0, 1, "A")])
    found = jbn.estimate(KEY, net, {"B": [None, 10_002.0]}, 300_001, method="likelihood_weighting")
    assert_allclose(found["A"].mean - 10_000, [0, 1], atol=0.01)
    assert_allclose([found["A"].variance, found["B"].variance], [[1, 0.5], [2, 0]], rtol=0.02)
    errors = found.standard_errors["A"]
    assert_allclose([errors.mean[0], errors.variance[0]], np.sqrt([1 / 300_001, 2 / 300_001]), rtol=0.03)
    assert_allclose(found.ess[0], 300_001)


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_estimate_in_any_unit(unit):
    found = jbn.estimate(
        KEY, jbn.network([normal("A", [], 5 * unit, unit)]), None, COUNT, method="likelihood_weighting"
    )
    assert_allclose([found["A"].mean / unit, found["A"].variance / unit**2], [5, 1], rtol=0.03)
    assert_allclose(found.standard_errors["A"].variance / unit**2, np.sqrt(2 / COUNT), rtol=0.05)


@pytest.mark.big
def test_chains_that_have_not_mixed_and_evidence_that_no_draw_meets():
    net = jbn.network([normal("A", [], 0, 10), normal("B", [], 0, 10), normal("Sum", [1, 1], 0, 1e-4, "A", "B")])
    with pytest.warns(jbn.AccuracyWarning, match="not mixed on"):
        assert not jbn.gibbs(KEY, net, {"Sum": 1.0}, 6400).ok
    for sampler in SAMPLERS:
        with pytest.raises(jbn.SamplingError, match="scale 0"):
            sampler(KEY, net.replace({"Sum": jbn.LinearGaussian([1, 1], 0, 0)}), {"Sum": 1.0}, 6400)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "ecoli70",
        "healthcare",
        *(pytest.param(name, marks=pytest.mark.big) for name in ("arth150", "magic-irri", "magic-niab", "sangiovese")),
    ],
)
def test_published_networks(name):
    net = bnlearn_gaussian(name)
    case, order = jbn.sample(KEY, net, 1)[0], [v for v in net.dag.order if not net.states(v)]
    evidence = {v: float(case[v]) for v in (order[len(order) // 2], order[-1])}
    samples, exact = jbn.likelihood_weighting(KEY, net, evidence, 100_000), jbn.marginals(net, evidence)
    assert samples.ess > 1000
    assert_within_errors(samples.marginals(), exact)
    assert abs(samples.log_evidence - exact.log_evidence) < 5 * samples.log_evidence_error
