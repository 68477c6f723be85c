import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jbn._runtime import with_own_gradient

POWERS, POINT = np.array([1, 2, 3], np.int32), jnp.array([0.3, -0.5, 0.8])


def plain(powers, x):
    return jax.value_and_grad(lambda x: jax.nn.logsumexp(powers * x * x[::-1]))(x)


@pytest.mark.parametrize(
    "derivative", [jax.jacfwd, jax.jacrev, jax.hessian, lambda f: jax.jacrev(jax.jacrev(f))], ids=range(4)
)
def test_derivatives_are_those_of_the_plain_function(derivative):
    found = jax.jit(derivative(lambda x: with_own_gradient(plain, POWERS, x)))(POINT)
    for ours, theirs in zip(found, jax.jit(derivative(lambda x: plain(POWERS, x)))(POINT), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
