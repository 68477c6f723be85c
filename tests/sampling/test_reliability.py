"""`ok` is false when the draws cannot support their standard errors, and where it is true the intervals cover."""

import jax
import numpy as np
import pytest
from hybrids import normal
from models import binary, shared
from sampling import KEY, assert_marginals_near
from scipy import stats

import jbn

QUIETLY = pytest.mark.filterwarnings("ignore::jbn.AccuracyWarning")

WEIGHTED = {
    "kept": lambda net, evidence, count: jbn.likelihood_weighting(KEY, net, evidence, count).marginals(),
    "streamed": lambda net, evidence, count: jbn.estimate(KEY, net, evidence, count, method="likelihood_weighting"),
}


def rare_cause(prior, leak):
    return jbn.network([binary("Cause", prior), binary("Sign", [leak, 1], "Cause")])


@pytest.mark.parametrize("how", WEIGHTED)
@pytest.mark.parametrize(
    ("net", "reason"),
    [
        (rare_cause(1e-3, 1e-6), "effective sample size is only"),
        (rare_cause(1e-7, 1e-7), "a rare cause may be missing"),
    ],
    ids=["seldom drawn", "never drawn"],
)
def test_a_rare_cause(how, net, reason):
    with pytest.warns(jbn.AccuracyWarning, match=f"{reason}.*importance_sampling"):
        assert not WEIGHTED[how](net, {"Sign": 1}, 10_000).ok
    found = jbn.importance_sampling(KEY, net, {"Sign": 1}, 10_000).marginals()
    assert found.ok
    assert_marginals_near(found, jbn.marginals(net, {"Sign": 1}))


@pytest.mark.parametrize("how", WEIGHTED)
def test_a_rare_cause_that_is_hidden_behind_uneven_weights(how):
    sign = binary("Sign", [1e-8, 1e-6, 1, 1], "Rare", "Common")
    net = jbn.network([binary("Rare", 1e-7), binary("Common", 0.1), sign])
    assert jbn.query(net, "Rare", {"Sign": 1}).values[1] > 0.4
    with pytest.warns(jbn.AccuracyWarning, match="heavy tail"):
        found = WEIGHTED[how](net, {"Sign": 1}, 10_000)
    assert (found["Rare"][1], found.ok) == (0, False)
    assert found.ess > 1_000


def test_under_a_trace_there_is_only_ok():
    sampler = jax.jit(lambda net: jbn.likelihood_weighting(KEY, net, {"Sign": 1}, 10_000).ok)
    assert [sampler(rare_cause(prior, 1e-6)) for prior in (1e-3, 0.3)] == [False, True]


@pytest.mark.parametrize("how", WEIGHTED)
def test_a_measurement_in_the_tail(how):
    net = jbn.network([normal("X", [], 0, 1), normal("Y", [1], 0, 0.3, "X")])
    with pytest.warns(jbn.AccuracyWarning, match=r"in 1 of 2 cases.*gibbs"):
        found = WEIGHTED[how](net, {"Y": [0.5, 4.5]}, 10_000)
    assert found.ok.tolist() == [True, False]
    assert abs(found.log_evidence[0] - stats.norm(0, 1.09**0.5).logpdf(0.5)) < 4 * found.log_evidence_error[0]


@pytest.mark.big
def test_link():
    net = jbn.read(shared("networks/link.bif.gz"))
    case = np.asarray(jbn.sample(KEY, net, 1).codes[0])
    evidence = {v: net.states(v)[code] for v, code in list(zip(net.variables, case, strict=True))[::15]}
    with pytest.warns(jbn.AccuracyWarning, match="effective sample size is only"):
        samples = jbn.likelihood_weighting(KEY, net, evidence, 100_000)
    assert 1 <= samples.ess < 150
    assert not samples.ok


@QUIETLY
@pytest.mark.big
@pytest.mark.draws
@pytest.mark.parametrize(("sampler", "least"), [(jbn.likelihood_weighting, 150), (jbn.importance_sampling, 700)])
def test_intervals_for_evidence_of_probability_1e_12(sampler, least):
    net, rng = jbn.read(shared("networks/alarm.bif.gz")), np.random.default_rng(0)
    labels = rng.integers(0, [len(net.states(v)) for v in net.variables], (5_000, len(net.variables)))
    codes = np.where(rng.random(labels.shape) < 0.4, labels, -1)
    exact = np.asarray(jbn.log_prob(net, net.from_codes(codes)))
    nearest = np.argsort(abs(exact - np.log(1e-12)))[:200]
    covered = []
    for seed in range(4):
        samples = sampler(jax.random.key(seed), net, net.from_codes(codes[nearest]), 50_000)
        misses = abs(samples.log_evidence - exact[nearest]) - 1.96 * samples.log_evidence_error
        covered += (misses <= 1e-4)[samples.ok].tolist()
    assert len(covered) >= least
    assert np.mean(covered) >= 0.88
