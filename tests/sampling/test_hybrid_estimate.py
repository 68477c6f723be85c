"""`estimate` and rejection sampling on hybrid networks, against exact answers, closed forms and quadrature."""

from functools import partial

import jax
import numpy as np
import pytest
from hybrids import normal
from models import binary
from numpy.testing import assert_allclose
from sampling import KEY, SIGMAS
from scipy import integrate, special, stats

import jbn

pytestmark = pytest.mark.draws

NET = jbn.network(
    [
        binary("A", 0.3),
        normal("X", [], [-0.5, 1], [1, 0.7], "A"),
        normal("Y", [2], 1, 1.5, "X"),
        jbn.Node("C", jbn.Softmax([1.5], -0.5), parents=["X"], states=(0, 1)),
    ]
)
METHODS = "rejection_sampling", "likelihood_weighting", pytest.param("gibbs", marks=pytest.mark.slow)
COUNT = 32_000
each_method = pytest.mark.parametrize("method", METHODS)
big = partial(pytest.param, marks=pytest.mark.big)


def by_quadrature(c):
    """Given C = c: P(A = 1), the mean and variance of X and of Y; and log P(C = c)."""
    x = np.linspace(-9, 9, 3601)
    joint = np.array([0.7 * stats.norm.pdf(x, -0.5, 1), 0.3 * stats.norm.pdf(x, 1, 0.7)])
    joint *= special.expit((2 * c - 1) * (1.5 * x - 0.5))
    total, first, second = (integrate.trapezoid(x**k * joint.sum(0), x) for k in range(3))
    mean, variance = first / total, second / total - (first / total) ** 2
    exact = integrate.trapezoid(joint[1], x) / total, mean, variance, 2 * mean + 1, 4 * variance + 1.5**2
    return np.array(exact), np.log(total)


def numbers(m):
    return np.stack([m["A"][..., 1], m["X"].mean, m["X"].variance, m["Y"].mean, m["Y"].variance], -1)


def assert_near(posterior, exact):
    errors = numbers(posterior.standard_errors)
    assert np.all(posterior.ok)
    assert (abs(numbers(posterior) - exact) <= SIGMAS * errors + 1e-5).all(), (numbers(posterior), exact, errors)
    assert errors.max() < 0.12


@each_method
def test_a_logistic_child_against_quadrature(method):
    posterior, (exact, log_evidence) = jbn.estimate(KEY, NET, {"C": 1}, COUNT, method=method), by_quadrature(1)
    assert_near(posterior, exact)
    assert posterior.num_samples == COUNT
    if method != "gibbs":
        assert abs(posterior.log_evidence - log_evidence) < SIGMAS * posterior.log_evidence_error < 0.03


@each_method
def test_standard_errors_are_honest(method):
    """Over 60 runs, the root mean square of standard normal errors lies within 0.7 and 1.3."""
    runs = [jbn.estimate(key, NET, {"C": 1}, 6_400, method=method) for key in jax.random.split(KEY, 60)]
    z = np.array([(numbers(run) - by_quadrature(1)[0]) / numbers(run.standard_errors) for run in runs])
    assert all(run.ok for run in runs)
    assert_allclose(np.sqrt((z**2).mean(0)), 1, atol=0.3)


@pytest.mark.parametrize("method", METHODS[1:])
def test_a_batch_with_continuous_evidence_against_exact_inference(method):
    evidence = {"Y": [3.0, None, -1.0], "A": [None, 1, None]}
    exact = jbn.marginals(NET, evidence, targets=["A", "X", "Y"])
    assert_near(jbn.estimate(KEY, NET, evidence, COUNT, method=method), numbers(exact))


@pytest.mark.slow
@pytest.mark.parametrize("method", [big("rejection_sampling"), "likelihood_weighting", big("gibbs")])
def test_jit_and_vmap(method):
    run = partial(jbn.estimate, num_samples=COUNT, method=method)
    cases = NET.encode({"C": [0, 1]})
    both = jax.jit(jax.vmap(run, (None, None, 0)))(KEY, NET, cases)
    assert_near(both, [by_quadrature(c)[0] for c in (0, 1)])
    assert_allclose(numbers(both)[1], numbers(run(KEY, NET, cases[1])), rtol=2e-3)


@pytest.mark.parametrize("method", [*METHODS[:2], big("gibbs")])
@pytest.mark.parametrize("goal", ["absolute_error", "relative_error"])
def test_an_accuracy_holds_for_probabilities_and_means(method, goal):
    posterior = jbn.estimate(KEY, NET, {"C": 1}, method=method, **{goal: 0.03})
    exact, of_means = by_quadrature(1)[0], [0, 1, 3]
    allowed = 0.03 * (np.maximum(exact, [0, exact[2] ** 0.5, 0, exact[4] ** 0.5, 0]) if "relative" in goal else 1)
    assert posterior.ok
    assert posterior.num_samples < 10**6
    for gaps in abs(numbers(posterior) - exact), 2 * numbers(posterior.standard_errors):
        assert (gaps < allowed)[of_means].all()


@pytest.mark.parametrize("method", ["likelihood_weighting", big("gibbs")])
def test_an_accuracy_on_a_gaussian_network_far_from_zero(method):
    net = jbn.network([normal("A", [], 5_000, 2), normal("B", [1], 0, 2, "A")])
    posterior = jbn.estimate(KEY, net, {"B": 5_002.0}, method=method, absolute_error=0.02)
    assert_allclose([posterior["A"].mean - 5_000, posterior["A"].variance], [1, 2], atol=0.02, rtol=0.02)
    assert (posterior["B"].mean, posterior["B"].variance, posterior.ok) == (5_002, 0, True)
    with pytest.warns(jbn.AccuracyWarning, match="holds for the means too"):
        assert not jbn.estimate(KEY, net, {"B": 5_002.0}, 10_000, method=method, absolute_error=0.02).ok


@pytest.mark.slow
@pytest.mark.big
def test_an_accuracy_under_jit():
    run = partial(jbn.estimate, method="likelihood_weighting", relative_error=0.03)
    traced, eager = jax.jit(run)(KEY, NET, NET.encode({"C": 1})), run(KEY, NET, {"C": 1})
    assert (traced.num_samples, traced.ok) == (eager.num_samples, True)
    assert_allclose(numbers(traced), numbers(eager), rtol=1e-4)


def test_rejection_sampling_keeps_exact_draws():
    samples = jbn.rejection_sampling(KEY, NET, {"A": jbn.Likelihood([0.2, 3])}, COUNT)
    share = 0.9 / (0.14 + 0.9)

    def cdf(x):
        return (1 - share) * stats.norm.cdf(x, -0.5, 1) + share * stats.norm.cdf(x, 1, 0.7)

    assert stats.kstest(np.asarray(samples.data["X"]), cdf).pvalue > 1e-3
    assert abs(samples.log_evidence - np.log(0.14 + 0.9)) < SIGMAS * samples.log_evidence_error


def test_rejection_sampling_refuses_continuous_evidence():
    for run in jbn.rejection_sampling, partial(jbn.estimate, method="rejection_sampling"):
        with pytest.raises(jbn.ArgumentError, match=r"is for discrete evidence.*'Y'.*likelihood_weighting or gibbs"):
            run(KEY, NET, {"Y": [None, 0.5]}, 100)


@each_method
def test_an_impossible_case_is_nan_and_not_ok(method):
    cases = {"A": jbn.Likelihood([[1, 1], [0, 1]])}
    net, options = NET.replace({"A": jbn.Table([1, 0])}), {"max_proposals": 10**5} if "rejection" in method else {}
    posterior = jbn.estimate(KEY, net, cases, 6_400, method=method, **options)
    assert posterior.ok.tolist() == [True, False]
    assert np.isnan(numbers(posterior)).tolist() == [[False] * 5, [True] * 5]


@pytest.mark.slow
def test_chains_that_have_not_mixed_are_not_ok():
    net = jbn.network([normal("A", [], 0, 10), normal("B", [], 0, 10), normal("Sum", [1, 1], 0, 1e-2, "A", "B")])
    with pytest.warns(jbn.AccuracyWarning, match="not mixed on"):
        assert not jbn.estimate(KEY, net, {"Sum": 1.0}, 6_400, method="gibbs").ok


@pytest.mark.slow
def test_chains_that_leave_their_first_quartiles_behind_are_still_compared():
    """One sweep takes B far from every start, and then it hardly moves."""
    net = jbn.network([normal("B", [], 0, 10), normal("A", [], 0, 10), normal("Sum", [1, 1], 0, 0.05, "A", "B")])
    with pytest.warns(jbn.AccuracyWarning, match="not mixed on"):
        posterior = jbn.estimate(KEY, net, {"Sum": 200.0}, 6_400, method="gibbs", warmup=0)
    assert (posterior.r_hat[:2] > 1.1).all()


@pytest.mark.slow
@pytest.mark.big
def test_chains_that_share_a_few_starts_are_not_ok():
    """With a chance of 1 in 2,000 for Sign, the pool of 4,096 draws has about two that agree with it."""
    causes = [binary(name, 2.5e-4) for name in "AB"]
    net = jbn.network([*causes, binary("Sign", [0, 1, 1, 1], "A", "B"), normal("X", [], [0, 5], [1, 1], "A")])
    runs = jax.jit(partial(jbn.estimate, num_samples=640, method="gibbs"))
    results = [runs(key, net, net.encode({"Sign": 1})) for key in jax.random.split(KEY, 20)]
    assert any(run.ess > 0 for run in results)
    assert not any(run.ok for run in results)
