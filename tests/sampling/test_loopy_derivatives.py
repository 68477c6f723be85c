"""The derivatives of loopy propagation, against those of exact inference and against finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from models import binary, random_codes, random_network
from numpy.testing import assert_allclose
from test_loopy import polytree

import jbn


def score(result, log_total="log_evidence"):
    """One number that depends on every belief and on the log total of every case that has an answer."""
    numbers = jnp.concatenate([result._probabilities, getattr(result, log_total)[..., None]], -1)
    return (jnp.where(jnp.isfinite(numbers), numbers, 0) * np.cos(np.arange(numbers.shape[-1]))).sum()


def scoring(infer, net, codes, *, logs=False):
    def function(net, weights):
        soft = jbn.Likelihood(log_weights=weights) if logs else jbn.Likelihood(weights)
        return score(infer(net, data.observe({net.variables[1]: soft})))

    data = net.from_codes(codes)
    return function


def assert_trees_close(found, expected, tolerance):
    for mine, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert np.isfinite(mine).all()
        assert_allclose(mine, theirs, rtol=tolerance, atol=tolerance * np.abs(theirs).max())


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.big) for seed in range(1, 4))])
def test_gradients_are_exact_on_polytrees_even_in_zeros(seed):
    rng = np.random.default_rng(seed)
    net = polytree(rng)
    codes, weights = random_codes(rng, net, 12), rng.uniform(0, 2, (12, len(net.states("V1")))).astype(np.float32)
    weights[::3, 0] = -np.inf if seed % 2 else 0
    found, expected = (
        jax.jit(jax.grad(scoring(infer, net, codes, logs=seed % 2), (0, 1)))(net, weights)
        for infer in (jbn.loopy_propagation, jbn.marginals)
    )
    assert_trees_close(found, expected, 3e-4)


def loops(rng):
    pairs = "AB", "BC", "CD", "DA", "AC"
    tables = rng.uniform(0.3, 3, (len(pairs), 3, 3))
    tables[0, 0, 1] = tables[2, 2, 2] = 0
    return jbn.markov_network(jbn.Factor(dict.fromkeys(p, range(3)), t) for p, t in zip(pairs, tables, strict=True))


@pytest.mark.slow
def test_forward_mode_matches_finite_differences_in_a_markov_network_with_loops():
    with jax.enable_x64(True):
        net = loops(rng := np.random.default_rng(0))

        @jax.jit
        def function(net):
            return score(jbn.loopy_propagation(net, {"B": [None, 1]}, tol=1e-13), "log_partition")

        direction = jax.tree.map(lambda x: jnp.asarray(rng.uniform(0, 1, x.shape)), net)
        moved = jax.tree.map(lambda x, d: x + 1e-7 * d, net, direction)  # which moves the zeros too
        assert_allclose(jax.jvp(function, [net], [direction])[1], (function(moved) - function(net)) / 1e-7, rtol=1e-4)


@pytest.mark.big
def test_second_derivatives_and_vmap():
    with jax.enable_x64(True):
        net = loops(rng := np.random.default_rng(1))
        params, direction = net.unconstrain(), rng.normal(size=net.num_parameters)
        gradient = jax.grad(lambda x: score(jbn.loopy_propagation(net.constrain(x), tol=1e-13), "log_partition"))
        above, below = jax.jit(jax.vmap(gradient))(jnp.stack([params + 1e-5 * direction, params - 1e-5 * direction]))
        product = jax.jit(lambda x: jax.jvp(gradient, [x], [direction])[1])(params)
        assert_allclose(product, (above - below) / 2e-5, atol=1e-6)


@pytest.mark.big
@pytest.mark.parametrize("seed", range(4))
def test_gradients_match_finite_differences_with_loops_and_zeros(seed):
    with jax.enable_x64(True):
        net = random_network(rng := np.random.default_rng(seed), zeros=0.4)
        data, params = net.from_codes(random_codes(rng, net, 20)), net.unconstrain()
        function = jax.jit(lambda x: score(jbn.loopy_propagation(net.constrain(x), data, tol=1e-12)))
        direction = rng.normal(size=params.shape)
        slope = (function(params + 1e-5 * direction) - function(params - 1e-5 * direction)) / 2e-5
        assert_allclose(jax.grad(function)(params) @ direction, slope, rtol=1e-4)


@pytest.mark.big
def test_messages_that_fall_to_zero_have_a_finite_gradient():
    """Three copies of A must agree in pairs, so each turn of the loops squares a message."""
    copies = [binary(name, [0, 1], "A") for name in "BCD"]
    checks = [binary(f"{a}={b}", [1, 0, 0, 1], a, b) for a, b in ("BC", "CD", "BD")]
    net = jbn.network([binary("A", 0.6), *copies, *checks])

    def belief(params):
        return jbn.loopy_propagation(net.constrain(params), {check.name: 1 for check in checks})["A"][1]

    value, gradient = jax.value_and_grad(belief)(net.unconstrain())
    assert_allclose(value, 1, atol=1e-5)
    assert_allclose(gradient, 0, atol=1e-5)
