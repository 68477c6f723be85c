"""Samplers and fits warn of values that float32 cannot resolve, and their advice gives the right answer."""

import contextlib

import jax
import numpy as np
import optax
import pytest
from hybrids import normal
from numpy.testing import assert_allclose
from sampling import KEY

import jbn

EPOCH = 1.7e9
PRIOR = jbn.Dirichlet(1.0), jbn.NormalInverseGamma()
GRAPH = jbn.DAG({"Time": "Late"})
LATE = np.arange(200) % 2
TIMES = 10 + 30 * LATE + np.random.default_rng(0).normal(0, 10, 200)


def delay():
    """Nothing in its parameters shows that the values will be large."""
    return jbn.network([normal("Sent", [], 0, 1e10), normal("Time", [1], 5, 2, "Sent")])


def variance_from(sampler, **options):
    return lambda sent: sampler(KEY, delay(), {"Sent": sent}, 4_000, **options).marginals()["Time"].variance


VARIANCES = {
    "likelihood_weighting": variance_from(jbn.likelihood_weighting),
    "gibbs": variance_from(jbn.gibbs, warmup=5),
    "estimate": lambda sent: (
        jbn.estimate(KEY, delay(), {"Sent": sent}, 4_000, method="likelihood_weighting")["Time"].variance
    ),
}


@pytest.mark.parametrize("sampler", ["likelihood_weighting", "estimate", pytest.param("gibbs", marks=pytest.mark.big)])
def test_draws_that_follow_a_large_observation(sampler):
    with pytest.warns(jbn.AccuracyWarning, match="'Time' are so large.*Subtract an offset"):
        VARIANCES[sampler](EPOCH)
    assert VARIANCES[sampler](0.0) == pytest.approx(4, rel=0.1)


def test_draws_of_a_diffuse_parent():
    with pytest.warns(jbn.AccuracyWarning, match="'Time' are so large.*jax_enable_x64"):
        jbn.sample(KEY, delay(), 4_000)
    with jax.enable_x64():
        drawn = jbn.sample(KEY, delay(), 4_000)
        assert np.var(drawn["Time"] - drawn["Sent"]) == pytest.approx(4, rel=0.1)


FITS = {
    "fit": lambda rows: jbn.fit(GRAPH, rows)["Time"].bias,
    "mean": lambda rows: jbn.posterior(GRAPH, rows, prior=PRIOR).mean()["Time"].bias,
    "mode": lambda rows: jbn.posterior(GRAPH, rows, prior=PRIOR).mode()["Time"].bias,
    "interval": lambda rows: jbn.posterior(GRAPH, rows, prior=PRIOR).interval("Time", 0.001)[0].bias,
    "em": lambda rows: jbn.fit_em(GRAPH, rows).network["Time"].bias,
    "gradient": lambda rows: jbn.fit_gradient(GRAPH, rows, optax.adam(0.2), num_steps=500).network["Time"].bias,
}


@pytest.mark.parametrize("how", [*list(FITS)[:-1], pytest.param("gradient", marks=pytest.mark.big)])
def test_fits_far_from_zero(how):
    right, rows = [TIMES[::2].mean(), TIMES[1::2].mean()], {"Late": LATE, "Time": EPOCH + TIMES}
    warned = pytest.warns((jbn.AccuracyWarning, jbn.FitWarning), match="'Time'.*Subtract an offset.*x64")
    with warned, contextlib.suppress(jbn.FitError):  # a fit by gradient may then diverge
        FITS[how](rows)
    assert_allclose(FITS[how](rows | {"Time": TIMES}), right, atol=0.02)
    with jax.enable_x64():
        assert_allclose(np.asarray(FITS[how](rows)) - EPOCH, right, atol=0.02)


def test_the_ends_of_a_uniform():
    with pytest.warns(jbn.FitWarning, match="'Time' is too coarse"):
        jbn.fit(jbn.network([jbn.Node("Time", jbn.Uniform(0, 1))]), {"Time": EPOCH + TIMES})
