"""`discretize` on networks with every kind of numeric CPD."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jbn
from benchmarks.tail_models import claims, formula, normal
from jbn import LinearGaussian, Node


def prior_of_y(nodes, edges, **bins):
    net = jbn.discretize(jbn.network(nodes), {"Y": edges, **bins}, key=jax.random.key(0), num_samples=1000)
    return np.asarray(jbn.query(net, "Y").values)


@pytest.mark.parametrize(
    ("nodes", "scale"),
    [
        ([normal("X"), Node("Y", LinearGaussian([1], 0, 0.3), parents=["X"])], math.hypot(1, 0.3)),
        ([normal("A", 0, 0.8), normal("B", 0, 0.6), Node("Y", LinearGaussian([1, -1], 0, 0), parents=["A", "B"])], 1),
    ],
)
def test_tails_beyond_the_last_bin_of_a_parent(nodes, scale):
    edges = np.array([0, 2, 3, 4])
    assert_allclose(prior_of_y(nodes, edges), -np.diff(stats.norm(0, scale).sf([-np.inf, *edges, np.inf])), rtol=0.03)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Drawn(jbn.CPD):
    def draw(self, key, x):
        return x + jax.random.normal(key)


@pytest.mark.slow
def test_every_kind():
    below = np.nextafter(edges := np.array([0.25, 1, 2, 5]), 0)
    kinds = {
        "N": (claims(2), stats.poisson(2).cdf(below)),
        "X": (normal("X"), stats.norm.cdf(edges)),
        "L": (Node("L", jbn.LogNormal([0.6], 0, 0.8), parents=["X"]), stats.lognorm(1).cdf(edges)),
        "G": (Node("G", jbn.Gamma([], 0, 2)), stats.gamma(2, scale=0.5).cdf(edges)),
        "T": (Node("T", jbn.StudentT([], 0, 1, 2)), stats.t(2).cdf(edges)),
        "P": (Node("P", jbn.BetaRegression([], 0, 4)), stats.beta(2, 2).cdf(edges)),
        "K": (Node("K", jbn.Binomial([], 0, None), parents=["N"]), stats.poisson(1).cdf(below)),
        "F": (formula("F", lambda x: jnp.minimum(x**2, 2), "X"), np.r_[stats.chi2(1).cdf(edges[:3]), 1]),
        "C": (Node("C", Drawn(), parents=["X"]), stats.norm(0, 2**0.5).cdf(edges)),
        "S": (
            Node("S", jbn.RandomSum(jbn.Gamma([], 0, 1)), parents=["N"]),
            math.exp(-2) + stats.poisson(2).pmf(n := np.arange(1, 40)) @ stats.gamma(n[:, None]).cdf(edges),
        ),
    }
    net = jbn.network([node for node, _ in kinds.values()])
    coarse = jbn.marginals(jbn.discretize(net, dict.fromkeys(kinds, edges), key=jax.random.key(0), num_samples=1000))
    for name, (_, right) in kinds.items():
        assert_allclose(np.cumsum(coarse[name])[:-1], right, atol=3e-3, err_msg=name)


def test_parents_that_depend_on_each_other_within_their_bins():
    close = Node("A", LinearGaussian([1], 0, 0.1), parents=["X"])
    net = jbn.network([normal("X"), close, formula("Y", jnp.add, "X", "A")])
    found = jbn.query(jbn.discretize(net, {"Y": [0, 4, 6]}, key=jax.random.key(0), num_samples=500_000), "Y").values
    assert_allclose(found, -np.diff(stats.norm(0, math.hypot(2, 0.1)).sf([-np.inf, 0, 4, 6, np.inf])), rtol=0.12)
