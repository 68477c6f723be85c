"""The gamma sampler, and the Dirichlet draws that rest on it, against SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, PartitionSpec
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import jbn
from jbn._learning.priors.gamma import gamma_variates, log_gamma_variates

pytestmark = pytest.mark.draws

KEY = jax.random.key(0)
LEAST_P_VALUE = 1e-3
variates, log_variates = jax.jit(gamma_variates), jax.jit(log_gamma_variates)


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request):
    with jax.enable_x64(request.param is np.float64):
        yield request.param


def draw(key, alpha):
    return jbn.Dirichlet(alpha).sample(key)


@jax.jit
def many(alpha):
    return jax.vmap(draw, (0, None))(jax.random.split(KEY, 20_000), alpha)


@pytest.mark.parametrize("shape", [1e-30, 1e-3, 0.3, 0.999, 1, 2.5, 30, 1e4])
def test_the_logarithms_have_the_right_distribution(shape, dtype):
    logs = log_variates(KEY, np.full(200_000, shape, dtype))
    assert logs.dtype == dtype
    assert np.isfinite(logs).all()
    assert stats.kstest(np.asarray(logs, float), stats.loggamma(shape).cdf).pvalue > LEAST_P_VALUE


@pytest.mark.parametrize("shape", [0.3, 1, 1e4, 1e7, 1e9])
def test_the_variates_have_the_right_distribution(shape, dtype):
    drawn, exact = np.asarray(variates(KEY, np.full(200_000, shape, dtype)), float), stats.gamma(shape)
    assert stats.kstest(drawn, exact.cdf).pvalue > LEAST_P_VALUE
    for in_tail in (drawn < exact.ppf(1e-3), drawn > exact.isf(1e-3)):
        assert stats.binomtest(in_tail.sum(), len(drawn), 1e-3).pvalue > LEAST_P_VALUE


def test_entries_and_keys_are_independent():
    shapes = np.array([0.2, 0.2, 1, 1, 5], np.float32)
    drawn = np.asarray(jax.vmap(variates, (0, None))(jax.random.split(KEY, 40_000), shapes), float)
    correlations = stats.spearmanr(drawn.reshape(20_000, 10)).statistic
    assert_allclose(correlations, np.eye(10), atol=4 / np.sqrt(20_000))


@pytest.mark.parametrize("alpha", [[0.05, 0.5, 3], [1, 1, 1], [1e9, 2e9, 1e9]])
def test_an_entry_of_a_row_has_a_beta_distribution(alpha, dtype):
    first, exact = np.asarray(many(np.array(alpha, dtype))[:, 0], float), stats.beta(alpha[0], sum(alpha[1:]))
    assert_allclose(first.std(), exact.std(), rtol=0.06)
    assert stats.kstest(first, exact.cdf).statistic < 0.03  # float32 rounds the logarithms of large variates


@pytest.mark.parametrize("scale", [1e-3, 1e-30])
def test_tiny_counts_give_valid_rows(scale, dtype):
    rows = np.asarray(many(np.array([1, 2, 5], dtype) * scale))
    assert_allclose(rows.sum(1), 1, rtol=1e-6)
    assert_allclose(rows.mean(0), [1 / 8, 2 / 8, 5 / 8], atol=0.012)


def test_zero_and_invalid_shapes_end_and_leave_the_others_alone(dtype):
    drawn = variates(KEY, np.array([0, -0.0, np.nan, np.inf, -0.5, -3, 2], dtype))
    assert_array_equal(drawn, [0, 0, *[np.nan] * 4, variates(KEY, np.full(7, 2, dtype))[-1]])
    assert variates(KEY, np.zeros(0, dtype)).shape == (0,)


@pytest.mark.parametrize("impl", ["threefry2x32", "rbg"])
def test_a_key_gives_the_same_draws_under_each_transformation(impl):
    keys, prior = jax.random.split(jax.random.key(0, impl=impl), 8), jbn.Dirichlet(np.tile([0.5, 1, 40], (30, 1)))
    plain, mapped = np.stack([prior.sample(key) for key in keys]), jax.vmap(prior.sample)
    spec = PartitionSpec("keys")
    sharded = jax.shard_map(mapped, mesh=Mesh(jax.devices()[:1], "keys"), in_specs=spec, out_specs=spec)
    for function in (mapped, jax.jit(mapped), jax.jit(sharded)):
        assert_allclose(function(keys), plain, rtol=1e-5)


def test_a_draw_does_not_depend_on_the_rest_of_a_nested_batch():
    """The draws of a batch need different numbers of rounds."""
    keys, shapes = jax.random.split(KEY, 3), np.repeat(np.float32([[1], [1e4]]), 500, 1)
    nested = jax.vmap(jax.vmap(variates, (None, 0)), (0, None))(keys, shapes)
    assert_allclose(nested, [[variates(key, row) for row in shapes] for key in keys], rtol=1e-4)


def test_the_derivative_is_that_of_the_quantile(dtype):
    shapes = np.repeat([0.1, 0.7, 1, 4, 50], 40).astype(dtype)
    logs, slopes = jax.jvp(lambda shapes: log_variates(KEY, shapes), [shapes], [np.ones_like(shapes)])
    a = shapes.astype(float)
    levels = special.gammainc(a, np.exp(np.asarray(logs, float)))
    ahead, behind = (np.log(special.gammaincinv(a * (1 + step), levels)) for step in (1e-5, -1e-5))
    assert_allclose(slopes, (ahead - behind) / (2e-5 * a), rtol=1e-3 if dtype is np.float32 else 1e-6)


@pytest.mark.parametrize("shape", [2e3, 4e3, 1e6, 1e8, 1e12])
def test_the_derivative_at_a_large_shape_is_that_of_the_normal_limit(shape, dtype):
    """A quantile is a + z sqrt(a) + O(1), so its derivative is 1 + (x - a) / 2a + O(1 / a)."""
    shapes = np.full(200, shape, dtype)
    x, slopes = jax.jvp(lambda shapes: variates(KEY, shapes), [shapes], [np.ones_like(shapes)])
    assert_allclose(slopes, 1 + (np.asarray(x, float) - shape) / (2 * shape), rtol=4 / shape + 1e-6)


@pytest.mark.parametrize("count", [1e-40, 1e50])
def test_counts_beyond_float32_are_refused(count):
    with pytest.raises(jbn.ArgumentError, match="cannot be drawn in float32"):
        jbn.Dirichlet([count, count]).sample(KEY)


def test_derivatives_are_unbiased_where_variates_underflow():
    """The expected logarithm is the digamma function."""
    shapes = np.array([1e-3, 0.5, 3], np.float32)

    def mean_logs(shapes):
        return log_variates(KEY, jnp.broadcast_to(shapes, (20_000, 3))).mean(0).sum()

    assert_allclose(jax.jit(jax.grad(mean_logs))(shapes), special.polygamma(1, shapes), rtol=0.03)
    assert_allclose(np.diag(jax.jit(jax.hessian(mean_logs))(shapes)), special.polygamma(2, shapes), rtol=0.03)


@pytest.mark.parametrize("jacobian", [jax.jacfwd, jax.jacrev])
def test_the_derivative_of_a_row_of_tiny_counts_is_zero(jacobian):
    assert_array_equal(jacobian(draw, 1)(KEY, np.full(3, 1e-30, np.float32)), 0)
