"""The streaming form, and whether standard errors and promises of accuracy cover the truth."""

from functools import partial

import jax
import numpy as np
import pytest
from models import binary
from numpy.testing import assert_allclose
from sampling import KEY, assert_marginals_near, assert_near, each_sampler, name_of

import jbn
from jbn._sampling import independent
from jbn._sampling.sums import Sums

pytestmark = pytest.mark.draws

guaranteed = pytest.mark.parametrize("sampler", [jbn.rejection_sampling, jbn.posterior_sampling], ids=name_of)
NET = jbn.examples.student()
EVIDENCE = {"Letter": 0, "SAT": jbn.Likelihood([1, 4]), "Grade": {"B", "C"}}
EXACT = jbn.marginals(NET, EVIDENCE)


@each_sampler(big=[jbn.rejection_sampling, jbn.importance_sampling, jbn.gibbs])
def test_a_stream_of_many_chunks(sampler):
    count = 64 * 125_001 if sampler is not jbn.gibbs else 64 * 10_001
    found = jbn.estimate(KEY, NET, EVIDENCE, count, method=sampler)
    assert (found.num_samples, found.ok) == (count, True)
    assert_marginals_near(found, EXACT, 0.002)
    if sampler is not jbn.gibbs:
        assert_near(found.log_evidence, found.log_evidence_error, EXACT.log_evidence, 0.002)


def test_counts_go_past_the_reach_of_float32():
    net = jbn.network([binary("A", 0.999)])
    found = jbn.estimate(KEY, net, None, 2**25 + 1, method="likelihood_weighting")
    assert found.num_samples == 2**25 + 1
    assert_marginals_near(found, jbn.marginals(net), 1e-5)


def test_counts_go_past_32_bits(monkeypatch):
    def stretch_sums(rejects, num_values, shared, stretch):
        count = stretch.allowed
        totals = jax.numpy.full(3, count, "f")
        sums = Sums(np.float32(0), totals, totals[:2] * np.array([[0.25], [0.75]], "f"))
        return (sums, np.zeros(0, "f")), count, count

    monkeypatch.setattr(independent, "_sum_stretch", stretch_sums)
    monkeypatch.setattr(independent, "_stretch_length", lambda proposal: 2**24)
    found = jbn.estimate(KEY, NET, None, 10**10, method="likelihood_weighting", targets="SAT")
    assert found.num_samples == 10**10
    assert_allclose(found.standard_errors["SAT"], np.sqrt(0.25 * 0.75 / 1e10), rtol=1e-5)


@each_sampler(big=[jbn.gibbs])
@pytest.mark.parametrize("streaming", [pytest.param(False, marks=pytest.mark.big), True])
def test_standard_errors_cover_the_truth(sampler, streaming):
    """Over 300 runs, 95% intervals cover about 95% of the time, and the errors are the spread of the estimates."""

    def run(key):
        if streaming:
            return jbn.estimate(key, NET, EVIDENCE, 4_096, method=sampler, targets=["Intelligence", "Difficulty"])
        return sampler(key, NET, EVIDENCE, 4_096).marginals(targets=["Intelligence", "Difficulty"])

    found = jax.lax.map(run, jax.random.split(KEY, 300))
    checks = [(found[v][:, 1] - EXACT[v][1], found.standard_errors[v][:, 1]) for v in found]
    if sampler not in (jbn.gibbs, jbn.posterior_sampling):
        checks.append((found.log_evidence - EXACT.log_evidence, found.log_evidence_error))
    for gaps, errors in checks:
        assert 0.91 <= np.mean(np.abs(gaps) <= 1.96 * errors) <= 0.985
        assert float(np.sqrt(np.mean(gaps**2))) == pytest.approx(float(errors.mean()), rel=0.15)


def test_a_state_that_was_never_drawn_is_not_known_to_be_impossible():
    found = jbn.estimate(KEY, jbn.network([binary("A", 1e-5)]), None, 1_000, method="posterior_sampling")
    assert found["A"][1] == 0
    assert found.standard_errors["A"][1] == pytest.approx(1e-3, rel=0.01)


@guaranteed
def test_sample_size(sampler):
    found = jbn.estimate(KEY, NET, EVIDENCE, method=sampler, absolute_error=0.01, failure_probability=0.05)
    assert (found.num_samples, found.ok) == (18_445, True)


@each_sampler(big=[jbn.importance_sampling, jbn.gibbs])
@pytest.mark.parametrize("kind", ["absolute_error", "relative_error"])
def test_the_promise_of_accuracy_is_kept(sampler, kind):
    error = {"absolute_error": 0.03, "relative_error": 0.1}[kind]
    runs = [
        jbn.estimate(key, NET, EVIDENCE, method=sampler, failure_probability=0.2, **{kind: error})
        for key in jax.random.split(KEY, 60)
    ]
    assert all(run.ok for run in runs)
    gaps = np.abs([run._probabilities - EXACT._probabilities for run in runs])
    allowed = error * (np.asarray(EXACT._probabilities) if kind == "relative_error" else 1)
    assert (gaps > allowed + 1e-6).mean(0).max() <= 0.2
    assert (gaps > allowed / 10 + 1e-6).any()  # it does not keep the promise by drawing far too many


def test_a_relative_error_draws_until_rare_states_are_seen_but_not_for_impossible_ones():
    net = jbn.network([binary("A", 1e-3), binary("B", [0, 0], "A")])
    found = jbn.estimate(KEY, net, method="rejection_sampling", relative_error=0.2)
    assert found.ok
    assert found["A"][1] == pytest.approx(1e-3, rel=0.2)
    assert 3e5 < found.num_samples < 3e6


def test_reaching_a_cap_is_a_warning():
    with pytest.warns(jbn.AccuracyWarning, match="cap after 1,000 samples"):
        assert not jbn.estimate(KEY, NET, EVIDENCE, 1_000, method="likelihood_weighting", absolute_error=0.01).ok
    with pytest.warns(jbn.AccuracyWarning, match="max_proposals"):
        found = jbn.estimate(KEY, NET, {"SAT": 1}, 1_000, method="rejection_sampling", max_proposals=1_000)
    assert found.acceptance_rate == pytest.approx(found.num_samples / 1_000)


@pytest.mark.slow
@each_sampler(big=[jbn.importance_sampling, jbn.gibbs])
def test_batches_and_impossible_evidence(sampler):
    net, evidence = jbn.examples.sprinkler(), {"Sprinkler": [[1, 0]], "Rain": [[None, 0]], "Wet": 1}
    found = jbn.estimate(KEY, net, evidence, 20_000, method=sampler, targets="Rain")
    assert found.ok.tolist() == [[True, False]]
    assert_near(found["Rain"][0, 0, 1], found.standard_errors["Rain"][0, 0, 1], 0.320388)
    assert np.isnan(found["Rain"][0, 1]).all()
    with pytest.raises((jbn.SamplingError, jbn.ImpossibleEvidenceError)):
        jbn.estimate(KEY, net, {"Sprinkler": 0, "Rain": 0, "Wet": 1}, method=sampler, absolute_error=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["importance_sampling", pytest.param("gibbs", marks=pytest.mark.big)])
def test_an_accuracy_under_jit_and_vmap(method):
    data = NET.encode({"Grade": ["A", "C"]})
    run = jax.jit(
        jax.vmap(lambda net, data: jbn.estimate(KEY, net, data, method=method, absolute_error=0.01), (None, 0))
    )
    found = run(NET, data)
    assert found.ok.all()
    assert (found.ess >= 18_445).all()
    assert_marginals_near(found, jbn.marginals(NET, data, method="enumeration"), 0.005)


def test_progress_shows_on_a_terminal_unless_turned_off(monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    jbn.estimate(KEY, NET, EVIDENCE, 5_000, method="likelihood_weighting", progress=False)
    assert capsys.readouterr() == ("", "")
    jbn.estimate(KEY, NET, EVIDENCE, 5_000, method="likelihood_weighting")
    assert "/5000" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "gibs", "num_samples": 5}, "'gibbs'"),
        ({}, "when to stop"),
        ({"absolute_error": 0}, "between 0 and 1"),
        ({"absolute_error": 0.1, "failure_probability": 5}, "between 0 and 1"),
        ({"absolute_error": 0.1, "relative_error": 0.1}, "not both"),
        ({"absolute_error": 1e-9}, "needs at least"),
        ({"num_samples": 5, "thin": 2}, "for gibbs"),
        ({"num_samples": 5, "max_proposals": 2}, "for rejection_sampling"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(jbn.ArgumentError, match=message):
        jbn.estimate(KEY, NET, **{"method": "likelihood_weighting"} | options)


def test_many_short_cases_equal_a_few():
    run = partial(jbn.estimate, KEY, jbn.examples.sprinkler(), num_samples=3_000, method="likelihood_weighting")
    many, few = run({"Wet": [0, 1] * 150}), run({"Wet": [0, 1]})
    assert_allclose([many["Rain"][:2, 1], many.ess[:2]], [few["Rain"][:, 1], few.ess], rtol=1e-4)
