"""Adaptive discretisation, against closed forms, quadrature and the exact Gaussian engine."""

import math
import tracemalloc
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import jbn
from benchmarks.tail_models import CASES, claims, formula, gamma, normal
from jbn import Between, LinearGaussian, LogNormal, Node, Table

KEY, INF, METHOD = jax.random.key(0), math.inf, "adaptive discretisation"
LEVELS = np.array([0.001, 0.1, 0.5, 0.9, 0.999])
NORMAL, LOG_NORMAL = stats.norm(), stats.lognorm(1)
COIN = Node("D", Table([0.7, 0.3]), states=[0, 1])
LOSS = Node("X", LogNormal([], 0, 1))
NO_CLOSED_FORM = [Node("U", jbn.Uniform(0, 1)), formula("V", jnp.square, "U")]


def answer(nodes, evidence=None, **options):
    posterior = jbn.approximate.marginals(KEY, jbn.network(nodes), evidence, **{"memory_budget": 2**29} | options)
    assert posterior.method == METHOD
    return posterior


def linear(name, weights, bias, scale, *parents):
    return Node(name, LinearGaussian(weights, bias, scale), parents=parents)


def assert_close(posterior, name, right, rtol=2e-3):
    """The quantiles and the mean are near those of a distribution, and not far outside their errors."""
    found, errors, spread = posterior[name], posterior.standard_errors[name], np.ptp(right.ppf([0.1, 0.9]))
    assert posterior.ok
    gaps = abs(found.quantile(LEVELS) - right.ppf(LEVELS))
    assert (gaps <= rtol * (spread + abs(right.ppf(LEVELS) - right.median()))).all()
    assert (gaps <= 3 * errors.quantile(LEVELS) + 1e-5 * spread).all()
    assert abs(found.mean - right.mean()) <= min(3 * errors.mean, rtol * spread)
    assert abs(found.variance - right.var()) <= min(3 * errors.variance, 10 * rtol * right.var())


QUICK = {"Gamma-Poisson rate", "Gamma-Poisson count", "Beta-binomial", "Lognormal, sigma 2", "Count times loss"}
QUICK |= {"Normal with a probit child", "RandomSum, mean 0.5, sigma 1", "RandomSum, mean 1,000, sigma 2"}
SLOW = {"Chain of 20 sums, mean 5, sigma 1"}


@pytest.mark.parametrize(
    "name",
    [pytest.param(x, marks=() if x in QUICK else pytest.mark.slow if x in SLOW else pytest.mark.big) for x in CASES],
)
def test_the_far_quantile_is_within_its_error(name):
    case = CASES[name]()
    posterior = jbn.approximate.marginals(KEY, jbn.network(case.nodes), case.evidence)
    assert posterior.method == METHOD
    assert posterior.ok
    gap = abs(posterior["Y"].quantile(0.999) - (right := case.quantile(0.999)))
    assert gap <= (0.02 if "Custom" in name else 0.005) * abs(right)
    assert gap <= 3 * posterior.standard_errors["Y"].quantile(0.999) + 1e-5 * abs(right)


def observations(count, node):
    values = np.random.default_rng(0).normal(size=count)
    return [node(f"O{i}", i / count) for i in range(count)], {f"O{i}": x for i, x in enumerate(values)}


REGRESSION = observations(12, lambda name, x: linear(name, [1, x], 0, 0.3, "A", "Y"))
GAUSSIAN = {
    "far": ([normal("Y"), linear("O", [1], 0, 0.3, "Y")], {"O": 100}),
    "far chain": ([normal("Y"), linear("Z", [1], 0, 0.5, "Y"), linear("O", [1], 0, 0.3, "Z")], {"O": 15}),
    "sharp": ([normal("Y", 0, 10), linear("Z", [1], 0, 1e-3, "Y"), linear("O", [1], 0, 1e-3, "Z")], {"O": 0.25}),
    "ridge": ([normal("Y"), normal("B", 0, 2), linear("O", [1, 1], 0, 1e-3, "Y", "B")], {"O": 3.25}),
    "no noise": ([normal("Y"), normal("B", 0, 2), linear("O", [1, 1], 0, 0, "Y", "B")], {"O": 3.25}),
    "conflict": ([normal("Y"), linear("O", [1], 0, 0.01, "Y"), linear("P", [1], 0, 0.01, "Y")], {"O": 0, "P": 1}),
    "two spikes": ([COIN, normal("Y"), linear("O", [[1], [-1]], [0, 3], 1e-3, "D", "Y")], {"O": 1}),
    "some noise": ([COIN, normal("Y"), linear("O", [1], 0, [0, 1], "D", "Y")], {"O": 1}),
    "atom": ([COIN, linear("Z", [], [0, 2], [0, 1], "D"), linear("Y", [], [0, 5], 0.5, "D")], {"Z": 0}),
    "regression": ([normal("A", 0, 10), normal("Y", 0, 10), *REGRESSION[0]], REGRESSION[1]),
    "walk": (
        [normal("0"), *(linear(str(i + 1), [1], 0, 0.1, str(i)) for i in range(8)), linear("Y", [1], 0, 0.1, "8")],
        {"4": 1},
    ),
}


@pytest.mark.parametrize("name", GAUSSIAN)
def test_it_agrees_with_the_exact_engine(name):
    nodes, evidence = GAUSSIAN[name]
    exact, posterior = jbn.marginals(jbn.network(nodes), evidence), answer(nodes + NO_CLOSED_FORM, evidence)
    right, found = exact["Y"], posterior["Y"]
    assert posterior.ok
    assert_allclose(found.quantile(LEVELS), right.quantile(LEVELS), atol=2e-3 * right.variance**0.5, rtol=1e-6)
    assert abs(found.mean - right.mean) <= 3 * posterior.standard_errors["Y"].mean
    assert found.variance == pytest.approx(float(right.variance), rel=2e-3)
    assert posterior.log_evidence == pytest.approx(float(exact.log_evidence), abs=2e-3)
    if COIN in nodes:
        assert_allclose(posterior["D"], exact["D"], atol=1e-4)


def test_the_evidence_of_a_count_is_negative_binomial():
    nodes = [gamma("Y", 0.001, 0.001), formula("L", jnp.log, "Y"), Node("N", jbn.Poisson([1], 0), parents=["L"])]
    posterior = answer(nodes, {"N": 7})
    assert_close(posterior, "Y", stats.gamma(7.001, scale=1 / 1.001))
    assert posterior.log_evidence == pytest.approx(stats.nbinom(0.001, 0.001 / 1.001).logpmf(7), abs=1e-3)
    assert (posterior["N"].mean, posterior["N"].variance, posterior["N"].quantile(0.5)) == (7, 0, 7)


@pytest.mark.parametrize(
    ("nodes", "right"),
    [
        ([gamma("A", 0.1, 1), gamma("B", 0.2, 1), formula("Y", jnp.add, "A", "B")], stats.gamma(0.3)),
        ([normal("X"), formula("Y", jnp.square, "X")], stats.chi2(1)),
        ([normal("X"), Node("Y", LogNormal([1.2], 0, 1.6), parents=["X"])], stats.lognorm(2)),
        ([*(Node(v, jbn.Uniform(0, 1)) for v in "AB"), formula("Y", jnp.add, "A", "B")], stats.triang(0.5, 0, 2)),
        ([Node("X", jbn.StudentT([], 0, 1, 3)), formula("Y", lambda x: 1 - 2 * x, "X")], stats.t(3, 1, 2)),
        ([normal("X"), formula("Y", lambda x: jnp.sort(jnp.array([x, x]))[0] * 2, "X")], stats.norm(0, 2)),
        ([*map(normal, "ABC"), formula("Y", lambda a, b, c: jnp.where(a > 1, b, -c), *"ABC")], NORMAL),
    ],
    ids=["small shapes", "square", "lognormal", "uniforms", "heavy", "no expression", "choice"],
)
def test_priors(nodes, right):
    assert_close(answer(nodes), "Y", right, rtol=5e-3)


def test_a_moment_that_does_not_exist_has_an_infinite_error():
    posterior = answer([Node("X", jbn.StudentT([], 0, 1, 1)), formula("Y", jnp.negative, "X")])
    assert posterior["Y"].quantile(0.999) == pytest.approx(stats.cauchy.ppf(0.999), rel=5e-3)
    assert posterior.standard_errors["Y"].mean == posterior.standard_errors["Y"].variance == INF


def test_counts_stay_whole():
    kept = Node("K", jbn.Binomial([], -2, None), parents=["N"])
    posterior = answer([claims(1000), kept, Node("M", jbn.Poisson([], 3)), formula("Y", jnp.add, "K", "M")])
    right = stats.poisson(1000 * special.expit(-2) + math.exp(3))
    assert posterior["Y"].quantile(LEVELS).tolist() == right.ppf(LEVELS).tolist()
    assert_allclose(posterior["Y"].cdf(np.array([130, 130.9])), right.cdf(130), rtol=1e-4)


def test_a_multiple_of_a_large_count_is_an_atom():
    posterior = answer([claims(1024), formula("Y", lambda n: n / 4, "N")], {"Y": 250.25})
    assert posterior.log_evidence == pytest.approx(stats.poisson(1024).logpmf(1001), abs=1e-3)
    assert posterior["N"].mean == 1001


def in_band(x):
    return (x > 2) & (x < 2.001)


BAND, MANY = LOG_NORMAL.cdf(2.001) - LOG_NORMAL.cdf(2), stats.poisson(1e5)


@pytest.mark.parametrize(
    ("nodes", "mean"),
    [
        ([LOSS, formula("Y", in_band, "X")], BAND),
        ([LOSS, formula("Y", lambda x: abs(x - 2.0005) < 5e-4, "X")], BAND),
        ([LOSS, formula("Y", lambda x: (x - 2.0005) ** 2 < 25e-8, "X")], BAND),
        ([LOSS, formula("Y", lambda x: jnp.floor(1000 * x) == 2000, "X")], BAND),
        ([LOSS, formula("Y", lambda x: x + 1e4 * in_band(x), "X")], LOG_NORMAL.mean() + 1e4 * BAND),
        (
            [LOSS, COIN, formula("Y", lambda x, d: in_band(x + d), "X", "D")],
            0.7 * BAND + 0.3 * (LOG_NORMAL.cdf(1.001) - 0.5),
        ),
        ([LOSS, normal("B", 3), formula("Y", lambda x, b: in_band(x) * b, "X", "B")], 3 * BAND),
        ([claims(1e5), formula("Y", lambda n: n == 100_123, "N")], MANY.pmf(100_123)),
        (
            [claims(1e4), Node("M", jbn.Poisson([], math.log(1e4))), formula("Y", jnp.equal, "N", "M")],
            stats.skellam(1e4, 1e4).pmf(0),
        ),
    ],
    ids=["and", "abs", "square", "floor", "jump", "by state", "times", "count", "two counts"],
)
def test_a_band_far_narrower_than_a_cell(nodes, mean):
    assert answer(nodes)["Y"].mean == pytest.approx(mean, rel=5e-3)


def test_a_narrow_band_is_possible_evidence():
    posterior = answer([LOSS, formula("Y", in_band, "X")], {"Y": 1})
    assert posterior.log_evidence == pytest.approx(math.log(BAND), abs=1e-3)
    assert posterior["X"].mean == pytest.approx(2.0005, abs=1e-5)


@pytest.mark.big
def test_a_narrow_band_across_two_variables_goes_to_the_samplers():
    nodes = [normal("A"), normal("B"), formula("Y", lambda a, b: (a > b) & (a < b + 0.003), "A", "B")]
    posterior = jbn.approximate.marginals(KEY, jbn.network(nodes))
    assert posterior.method == "likelihood weighting"
    assert abs(posterior["Y"].mean - 0.003 / math.sqrt(4 * math.pi)) < 4 * posterior.standard_errors["Y"].mean


@pytest.mark.parametrize("retained", [formula("Y", jnp.subtract, "X", "P"), linear("Y", [1, -1], 0, 0, "X", "P")])
def test_a_variable_less_a_function_of_itself(retained):
    nodes = [LOSS, formula("Over", lambda x: x - 2, "X"), formula("P", lambda x: jnp.clip(x, 0, 10), "Over"), retained]
    found = answer(nodes)["Y"]
    assert_allclose(found.quantile(np.array([0.5, 0.9, 0.999])), [1, 2, LOG_NORMAL.ppf(0.999) - 10], rtol=2e-3)


@pytest.mark.parametrize(
    ("child", "need"),
    [
        pytest.param(jbn.Poisson([], 0, exposure=True), "0 or more", marks=pytest.mark.slow),
        pytest.param(jbn.NegativeBinomial([], 0, 2, exposure=True), "0 or more", marks=pytest.mark.big),
        pytest.param(jbn.Binomial([], 0, None), "a whole number from 0", marks=pytest.mark.big),
        pytest.param(jbn.RandomSum(LogNormal([], 0, 1)), "a whole number from 0", marks=pytest.mark.big),
    ],
)
def test_a_parent_is_not_cut_to_the_values_that_its_child_can_take(child, need):
    with pytest.raises(jbn.SamplingError, match=f"'Y'.* unless 'X' is {need}"):
        jbn.approximate.marginals(KEY, jbn.network([normal("X", 2), Node("Y", child, parents=["X"])]))


def test_a_layer_has_an_atom_at_each_end():
    nodes = [LOSS, formula("Y", lambda x: jnp.clip(x - 2, 0, 3), "X")]
    layer = answer(nodes)["Y"]
    assert_allclose([layer.cdf(-1e-6), layer.cdf(0), layer.survival(3)], [0, LOG_NORMAL.cdf(2), 0], rtol=1e-4)
    assert layer.survival(3 - 1e-6) == pytest.approx(LOG_NORMAL.sf(5), rel=1e-3)
    assert layer.quantile(np.array([0.5, 0.99])).tolist() == [0, 3]
    given = answer(nodes, {"Y": [0, 1.5, 3, 4]})
    assert_allclose(given.log_evidence, [LOG_NORMAL.logcdf(2), LOG_NORMAL.logpdf(3.5), LOG_NORMAL.logsf(5), -INF], 1e-3)
    assert given["X"].mean[1] == pytest.approx(3.5)


@pytest.mark.parametrize(
    ("term", "total"),
    [
        (jbn.Gamma([], 0, 2), lambda n: stats.gamma(2 * n, scale=0.5)),
        (LinearGaussian([], 1, 2), lambda n: stats.norm(n, 2 * np.sqrt(n))),
        (jbn.StudentT([], 1, 2, 1), lambda n: stats.cauchy(n, 2 * n)),
        (jbn.Poisson([], 0), stats.poisson),
        (jbn.NegativeBinomial([], 0, 2), lambda n: stats.nbinom(2 * n, 2 / 3)),
        (jbn.Binomial([], 0, 3), lambda n: stats.binom(3 * n, 0.5)),
    ],
    ids=["gamma", "normal", "Cauchy", "Poisson", "negative binomial", "binomial"],
)
def test_random_sums(term, total):
    nodes, counts = [claims(4), Node("Y", jbn.RandomSum(term), parents=["N"])], np.arange(1, 60)
    weights, sums = stats.poisson(4).pmf(counts), total(counts)
    posterior = answer(nodes, {"Y": [None, 9]})
    assert posterior["Y"].survival(15)[0] == pytest.approx(weights @ sums.sf(15), rel=2e-3)
    joint = weights * (sums.pmf(9) if hasattr(sums.dist, "pmf") else sums.pdf(9))
    assert posterior.log_evidence[1] == pytest.approx(np.log(joint.sum()), abs=2e-3)
    assert posterior["N"].mean[1] == pytest.approx(joint @ counts / joint.sum(), rel=2e-3)


def test_no_claims_is_an_atom():
    nodes = [claims(2), Node("Y", jbn.RandomSum(LogNormal([], 0, 1)), parents=["N"])]
    posterior = answer(nodes, {"Y": [None, 0, -1]})
    assert posterior["Y"].cdf(0)[0] == pytest.approx(math.exp(-2), rel=1e-5)
    assert posterior["Y"].mean[0] == pytest.approx(2 * math.exp(0.5), rel=1e-3)
    assert_allclose(posterior.log_evidence, [0, -2, -INF], atol=1e-5)
    assert posterior["N"].mean[1] == 0


def test_discrete_variables_around_a_softmax():
    gate = Node("G", jbn.NoisyOr([0.8, 0.5], leak=0.1), parents=["D", "E"], states=[0, 1])
    grade = Node("S", jbn.Softmax([[-1, 0, 2]], [0, 1, 0]), parents=["X"], states=["a", "b", "c"])
    report = Node("R", Table([[0.9, 0.1], [0.5, 0.5], [0.2, 0.8]]), parents=["S"], states=[0, 1])
    upstream = [COIN, Node("E", Table([0.4, 0.6]), states=[0, 1]), gate]
    nodes = [*upstream, linear("X", [], [0, 2], 1, "G"), grade, report]
    posterior = answer(nodes, {"R": 1, "E": jbn.Likelihood([1, 3])})
    prior = jbn.marginals(jbn.network(upstream), {"E": jbn.Likelihood([1, 3])})
    x, weights = np.polynomial.hermite_e.hermegauss(80)
    grades = special.softmax((x + np.array([[0], [2]]))[..., None] * [-1, 0, 2] + [0, 1, 0], -1)
    joint = np.asarray(prior["G"])[:, None] * (weights / weights.sum() @ grades) * [0.1, 0.5, 0.8]
    assert_allclose([*posterior["G"], *posterior["S"]], np.r_[joint.sum(1), joint.sum(0)] / joint.sum(), atol=1e-4)
    assert posterior.log_evidence == pytest.approx(np.log(joint.sum()) + float(prior.log_evidence), abs=1e-4)
    assert posterior["R"].tolist() == [0, 1]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class DrawnExponential(jbn.CPD):
    scales: jax.Array

    def draw(self, key, state):
        return self.scales[state] * jax.random.exponential(key)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Exponential(DrawnExponential):
    def log_density(self, x, state):
        return jax.scipy.stats.expon.logpdf(x, scale=self.scales[state])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ExponentialWithCdf(Exponential):
    def cdf(self, x, state):
        return -jnp.expm1(-jnp.maximum(x, 0) / self.scales[state])


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "rtol"), [(DrawnExponential, 0.05), (Exponential, 1e-3), (ExponentialWithCdf, 1e-3)])
def test_custom_cpds(kind, rtol):
    nodes, scales = [COIN, Node("Y", kind(np.array([1.0, 2.0])), parents=["D"])], np.array([1, 2])
    posterior = answer(nodes, {"Y": [None, Between(6, INF), 3]}, memory_budget=2**31)
    beyond, at = [0.7, 0.3] * np.exp(-6 / scales), [0.7, 0.3] * np.exp(-3 / scales) / scales
    assert posterior["Y"].survival(6)[0] == pytest.approx(beyond.sum(), rel=rtol)
    assert posterior["Y"].cdf(0)[0] == pytest.approx(0, abs=1e-9)
    assert_allclose(posterior.log_evidence[1:], np.log([beyond.sum(), at.sum()]), atol=rtol)
    assert_allclose(posterior["D"][1:], [beyond / beyond.sum(), at / at.sum()], atol=rtol)


def test_a_frame_keeps_its_index_and_a_bad_case_gets_nan():
    nodes = [normal("X"), Node("N", jbn.Poisson([1], 0), parents=["X"])]
    frame = pd.DataFrame({"N": [3, 2.5, None, 3], "X": [None, None, None, 0.5]}, index=[9, 4, 7, 1])
    posterior = answer(nodes, frame)
    joint = NORMAL.pdf(x := np.linspace(-8, 8, 801)) * stats.poisson(np.exp(x)).pmf(3)
    total, first = joint.sum(), joint @ x
    assert_allclose(posterior.to_frame()["X.mean"], [first / total, np.nan, 0, 0.5], atol=1e-4)
    assert posterior.to_frame().index.tolist() == [9, 4, 7, 1]
    assert posterior.ok.tolist() == [True, False, True, True]
    assert np.isnan([posterior["X"].quantile(0.5)[1], posterior.standard_errors["X"].cdf(0)[1]]).all()
    with pytest.raises(jbn.ImpossibleEvidenceError, match="'N'"):
        answer(nodes, {"N": 2.5})


def test_exact_answers_have_errors_of_zero():
    errors = jbn.approximate.marginals(KEY, jbn.network([LOSS])).standard_errors["X"]
    assert (errors.mean, errors.cdf(2.0), errors.quantile(0.999)) == (0, 0, 0)


def test_the_budget_is_kept():
    nodes = [normal("A"), normal("B"), formula("Y", jnp.multiply, "A", "B")]
    answer(nodes, memory_budget=2**25)
    tracemalloc.start()
    try:
        posterior = answer(nodes, memory_budget=2**25)
        assert tracemalloc.get_traced_memory()[1] < 2**25
    finally:
        tracemalloc.stop()
    assert posterior["Y"].variance == pytest.approx(1, rel=0.01)


@pytest.mark.big
def test_samplers_take_over_where_cells_are_too_coarse():
    nodes = [normal("A"), linear("B", [1], 0, 0.01, "A"), formula("Y", lambda a, b: abs(a - b), "A", "B")]
    posterior = jbn.approximate.marginals(KEY, jbn.network(nodes), memory_budget=2**28)
    assert posterior.method == "likelihood weighting"
    assert posterior["Y"].mean == pytest.approx(0.01 * math.sqrt(2 / math.pi), rel=0.02)
