"""Priors on their own, against worked cases and SciPy."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jbn


def test_coin():
    prior = jbn.Beta(2, 2)
    coin = prior.update(7, 3)
    assert (coin.a, coin.b) == (9, 5)
    assert_allclose([coin.mean(), coin.mode()], [9 / 14, 2 / 3], rtol=1e-6)
    assert_allclose(np.exp(prior.log_marginal_likelihood(7, 3)), 0.000932401, rtol=1e-5)
    assert_allclose(coin.interval(0.9), stats.beta(9, 5).interval(0.9), rtol=1e-6)
    heads = np.arange(11)
    assert_allclose(coin.predictive(heads, 10 - heads), stats.betabinom(10, 9, 5).pmf(heads), rtol=1e-6)


def test_die():
    prior = jbn.Dirichlet([1, 1, 1])
    die = prior.update([4, 2, 0])
    assert_allclose(die.mean(), np.array([5, 3, 1]) / 9, rtol=1e-6)
    assert_allclose(die.predictive(np.eye(3)), np.array([5, 3, 1]) / 9, rtol=1e-6)
    assert_allclose(die.mode(), [2 / 3, 1 / 3, 0], rtol=1e-6)
    assert_allclose(np.exp(prior.log_marginal_likelihood([4, 2, 0])), 1 / 420, rtol=1e-5)
    assert_allclose(die.predictive([1, 3, 2]), stats.dirichlet_multinomial([5, 3, 1], 6).pmf([1, 3, 2]), rtol=1e-6)
    assert jbn.Dirichlet(1.0).update([4, 2, 0]).alpha.tolist() == [5, 3, 1]


@pytest.mark.parametrize("alpha", [[5, 3, 1], [1e-3, 2e-3, 1e-3]])
def test_draws_have_the_right_moments(alpha):
    draws = np.asarray(jax.vmap(jbn.Dirichlet(alpha).sample)(jax.random.split(jax.random.key(0), 20_000)))
    assert_allclose(draws.sum(1), 1, rtol=1e-6)
    assert_allclose(draws.mean(0), stats.dirichlet(alpha).mean(), atol=0.012)
    assert_allclose(draws.var(0), stats.dirichlet(alpha).var(), rtol=0.06)


def test_a_prior_is_a_differentiable_pytree():
    score = jax.jit(jax.grad(lambda prior: prior.log_marginal_likelihood(7, 3)))(jbn.Beta(2, 2))
    step = 1e-2
    ahead, behind = (stats.betabinom(10, 2 + h, 2).logpmf(7) for h in (step, -step))
    assert_allclose(score.a, (ahead - behind) / (2 * step), rtol=1e-3)


def test_a_count_below_one_has_no_mode():
    with pytest.warns(jbn.FitWarning, match="no single mode"):
        assert jbn.Dirichlet([0.5, 3]).mode().tolist() == [0, 1]
    assert jbn.Dirichlet([1, 1]).mode().tolist() == [0.5, 0.5]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jbn.Dirichlet(0), "positive, not 0"),
        (lambda: jbn.Dirichlet([1, np.nan]), "positive, not nan"),
        (lambda: jbn.Dirichlet("flat"), "must be a number"),
        (lambda: jbn.Beta(1, -2), "Beta must be finite and positive, not -2"),
        (lambda: jbn.BDeu(0), "BDeu prior must be finite and positive"),
        (lambda: jbn.BDeu([1, 2]), "one number"),
        (lambda: jbn.Beta(1, 1).update(-1, 2), "not negative"),
        (lambda: jbn.Dirichlet([1, 1]).update([1, 2, 3]), "do not fit"),
        (lambda: jbn.Dirichlet([1, 1]).update(3), "do not fit"),
        (lambda: jbn.Dirichlet(1).mean(), "how many states"),
        (lambda: jbn.Beta(1, 1).interval(95), "between 0 and 1"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(jbn.ArgumentError, match=message):
        call()


def test_large_counts_keep_their_digits_under_a_trace():
    assert_allclose(jax.jit(lambda a: jbn.Beta(a, a).predictive(1, 0))(1e6), 0.5, rtol=1e-5)
    assert_allclose(jax.jit(lambda n: jbn.Beta(1, 1).predictive(n, 3 * n))(1e6), 1 / 4_000_001, rtol=1e-4)

    def edge(weights):
        rows = {"Y": [0, 0, 1, 1], "X": [0, 1, 0, 1]}
        return jbn.naive_bayes.edge_posteriors(rows, "Y", prior=jbn.Dirichlet(1.0), weights=weights)["X"]

    weights = np.array([250_900.0, 249_100, 249_200, 250_800])
    assert 0.1 < edge(weights) < 0.9
    assert_allclose(jax.jit(edge)(weights), edge(weights), atol=1e-3)
