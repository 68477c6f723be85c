"""Hidden Markov models with numeric emissions, against the forward-backward algorithm on SciPy's densities."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numeric import Exponential
from scipy import stats

import jbn
from jbn import dynamic

INITIAL, TRANSITION, RATES = np.array([0.75, 0.25]), np.array([[0.875, 0.125], [0.25, 0.75]]), np.array([2.0, 8.0])
COUNTS = np.array([1, 3, np.nan, 9, 12, 0, 4, 7])
HMM = dynamic.hidden_markov(INITIAL, TRANSITION, jbn.Poisson([], np.log(RATES)))


def forward_backward(likelihoods):
    """The smoothed posteriors and the log-likelihood, from `[steps, states]` with NaN for a gap."""
    likelihoods = np.nan_to_num(likelihoods, nan=1)
    forward, backward = [INITIAL * likelihoods[0]], [np.ones(2)]
    for earlier, later in zip(likelihoods[1:], likelihoods[:0:-1], strict=True):
        forward.append(forward[-1] @ TRANSITION * earlier)
        backward.insert(0, TRANSITION @ (later * backward[0]))
    return np.multiply(forward, backward) / forward[-1].sum(), np.log(forward[-1].sum())


def test_smoothing_fills_a_gap_with_a_mixture_of_poissons():
    posteriors, log_prob = forward_backward(stats.poisson.pmf(COUNTS[:, None], RATES))
    found = dynamic.smooth(HMM, {"Observation": COUNTS})
    np.testing.assert_allclose(found["State"], posteriors, atol=1e-6)
    assert found.log_evidence == pytest.approx(log_prob)
    np.testing.assert_allclose(found["Observation"].mean, np.nan_to_num(COUNTS, nan=posteriors[2] @ RATES), rtol=1e-6)
    assert found["Observation"].cdf(5)[2] == pytest.approx(posteriors[2] @ stats.poisson.cdf(5, RATES), rel=1e-5)
    ahead = dynamic.predict(HMM, {"Observation": COUNTS}, 1)["Observation"]
    below = stats.poisson.cdf(np.arange(40)[:, None], RATES) @ (posteriors[-1] @ TRANSITION)
    assert ahead.quantile(0.99)[0] == np.argmax(below >= 0.99)
    with pytest.raises(jbn.ImpossibleEvidenceError, match="step 1"):
        dynamic.smooth(HMM, {"Observation": np.where(COUNTS == 3, 3.5, COUNTS)})


def test_the_gradient_in_a_log_rate_is_the_expected_residual():
    posteriors, _ = forward_backward(stats.poisson.pmf(COUNTS[:, None], RATES))
    gradient = jax.grad(dynamic.log_prob)(HMM, {"Observation": COUNTS})["Observation"].bias
    np.testing.assert_allclose(gradient, np.nansum(posteriors * (COUNTS[:, None] - RATES), 0), rtol=1e-5)


def test_a_step_of_em_gives_the_weighted_means():
    waits, scales = np.array([0.3, 0.9, 0.4, np.nan, 0.1, 2.0, 0.2, 0.05]), np.array([1, 0.25])
    emissions = {"N": HMM["Observation"], "T": Exponential(jnp.array(1 / scales))}
    terms = stats.poisson.pmf(COUNTS[:, None], RATES), stats.expon.pdf(waits[:, None], scale=scales)
    posteriors, _ = forward_backward(np.nanprod(terms, 0))
    hmm = dynamic.hidden_markov(INITIAL, TRANSITION, emissions)
    fitted = dynamic.fit_em(hmm, {"N": COUNTS, "T": waits}, max_steps=1).network
    for means, x in [(np.exp(fitted["N"].bias), COUNTS), (1 / fitted["T"].rates, waits)]:
        np.testing.assert_allclose(means, np.nan_to_num(x) @ posteriors / (~np.isnan(x) @ posteriors), rtol=1e-5)


@pytest.mark.slow
def test_a_count_can_follow_a_formula_of_its_own_past():
    state = jbn.Node("State", jbn.Table(TRANSITION), parents=[dynamic.Previous("State")], states=[0, 1])
    past = jbn.Node("Past", jbn.Formula(jnp.log1p), parents=[dynamic.Previous("N")])
    first = [jbn.Node("State", jbn.Table(INITIAL), states=[0, 1]), jbn.Node("Past", jbn.Formula(lambda: 0))]
    dbn = dynamic.network(first, [state, past, jbn.Node("N", jbn.Poisson([0.5], [0, 1]), parents=["Past", "State"])])
    counts = np.nan_to_num(COUNTS)
    rates = np.sqrt(1 + np.r_[0, counts[:-1]])[:, None] * np.exp([0, 1])
    posteriors, log_prob = forward_backward(stats.poisson.pmf(counts[:, None], rates))
    found = dynamic.smooth(dbn, {"N": counts})
    np.testing.assert_allclose(found["State"], posteriors, atol=1e-6)
    assert found.log_evidence == pytest.approx(log_prob)
    rows = dynamic.sample(jax.random.key(0), dbn, 3000)
    fitted = dynamic.fit_em(dbn, {"N": rows["N"]}, fixed=["State[0]"], max_steps=15).network
    np.testing.assert_allclose(fitted["N"].weights, 0.5, atol=0.1)


@pytest.mark.slow
def test_a_negative_exposure_is_no_gap():
    nodes = [
        jbn.Node("X", jbn.LinearGaussian([0.5], 0, 1), parents=[dynamic.Previous("X")]),
        jbn.Node("Y", jbn.Poisson([], 0, exposure=True), parents=["X"]),
    ]
    dbn, key = dynamic.network([jbn.Node("X", jbn.Uniform(1, 2))], nodes), jax.random.key(0)
    with pytest.raises(jbn.SamplingError, match=r"'Y'.* unless 'X' is 0 or more"):
        dynamic.sample(key, dbn, 30)
    with pytest.raises(jbn.SamplingError, match="NaN at step 1"):
        dynamic.particle_filter(key, dbn, {"Y": [1, 2, 0]}, 100)
