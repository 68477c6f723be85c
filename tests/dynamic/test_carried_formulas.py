"""A formula of observed parents is observed, also for the steps that follow."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jbn
from jbn import Formula, LinearGaussian, Node, Poisson, dynamic
from jbn.dynamic import Previous

Y = np.array([3.0, 0, 4, 7, 2, 5, 6, 1])
LOG = Node("log_y", Formula(jnp.log1p), parents=["y"])


def autoregression(later, lag=1):
    return dynamic.network([Node("y", Poisson([], 1)), LOG], [Node("y", later, parents=[Previous("log_y", lag)]), LOG])


def log_likelihood(lag):
    rates = np.exp(np.r_[[1] * lag, 0.7 + 0.5 * np.log1p(Y[:-lag])])
    return stats.poisson.logpmf(Y, rates).sum()


def test_a_gap_or_an_undefined_value_is_named():
    dbn = autoregression(Poisson([0.5], 0.7))
    with pytest.raises(jbn.IntractableError, match="unobserved in step 1"):
        dynamic.log_prob(dbn, {"y": [1, None, 2]})
    with pytest.raises(jbn.EvidenceError, match="no finite value, given 'y' in step 2"):
        dynamic.log_prob(dbn, {"y": [1, 2, -1, 2]})


def test_a_fit_needs_no_column_for_it():
    dbn = autoregression(LinearGaussian([0], 0, 1))
    fitted = dynamic.fit(dbn, {"y": Y})["y"]
    assert_allclose([*fitted.weights, fitted.bias], np.polyfit(np.log1p(Y[:-1]), Y[1:], 1), rtol=1e-5)
    with pytest.raises(jbn.EvidenceError, match="In step 0, 'log_y' is not what its Formula gives"):
        dynamic.fit(dbn, {"y": Y, "log_y": Y})


@pytest.mark.big
@pytest.mark.parametrize("lag", [1, 2])
def test_every_function(lag):
    dbn, belief, expected = autoregression(Poisson([0.5], 0.7), lag), None, log_likelihood(lag)
    assert_allclose(dynamic.log_prob(dbn, {"y": Y}), expected, rtol=1e-5)
    assert_allclose(jax.jit(dynamic.log_prob)(dbn, dbn.encode({"y": Y})), expected, rtol=1e-5)
    ahead = dynamic.predict(dbn, [{"y": Y[:3]}, {"y": Y}], 1, targets="y")["y"].mean[:, 0]
    assert_allclose(ahead, np.exp(0.7 + 0.5 * np.log1p(Y[[3 - lag, -lag]])), rtol=1e-5)
    assert_allclose(dynamic.smooth(dbn, {"y": Y})["log_y"].mean, np.log1p(Y), rtol=1e-5)
    paths = dynamic.sample_paths(jax.random.key(0), dbn, {"y": Y}, 2)
    assert_allclose(paths.data["log_y"], [np.log1p(Y)] * 2, rtol=1e-5)
    for y in Y:
        belief = dynamic.filter_step(dbn, belief, {"y": y})
    assert_allclose(belief.log_evidence, expected, rtol=1e-5)
    by_em, counted = dynamic.fit_em(dbn, {"y": Y}).network, dynamic.fit(dbn, {"y": Y})
    assert_allclose(by_em.unconstrain(), counted.unconstrain(), atol=1e-3)


@pytest.mark.big
def test_a_formula_of_a_carried_formula():
    older = Node("older", Formula(lambda x: 2 * x), parents=[Previous("log_y")])
    first = [Node("y", Poisson([], 1)), LOG, Node("older", Formula(lambda y: 0 * y), parents=["y"])]
    dbn = dynamic.network(first, [Node("y", Poisson([0.25], 0.7), parents=[Previous("older")]), LOG, older])
    rates = np.exp(np.r_[1, 0.7, 0.7 + 0.5 * np.log1p(Y[:-2])])
    assert_allclose(dynamic.log_prob(dbn, {"y": Y}), stats.poisson.logpmf(Y, rates).sum(), rtol=1e-5)
