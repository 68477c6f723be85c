"""A call in float64, under transformations that hand its rules the caller's own NumPy arrays."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jbn
from jbn._runtime import in_float64


def squares(x):
    return in_float64(lambda x: x * x, [x], jax.numpy.result_type(float))


def test_numpy_float64_outside_jit():
    x = np.arange(6.0).reshape(2, 3)
    assert_allclose(jax.vmap(squares)(x), x * x)
    assert_allclose(jax.vjp(squares, x)[1](x + 1)[0], 2 * x * (x + 1))
    assert_allclose(jax.vmap(jax.grad(squares))(x[1]), 2 * x[1])


@pytest.mark.big
def test_a_regression_for_each_row_of_numpy_weights():
    rng = np.random.default_rng(0)
    (x, y), weights = rng.normal(size=(2, 50)), rng.random((3, 50))
    net = jbn.fit(jbn.DAG("X->Y"), {"X": x, "Y": y})
    data = net.encode({"X": x, "Y": y})
    slopes = jax.vmap(lambda w: jbn.fit(net, data, weights=w)["Y"].weights[0])(weights)
    assert_allclose(slopes, [np.polyfit(x, y, 1, w=np.sqrt(w))[0] for w in weights], rtol=1e-4)
