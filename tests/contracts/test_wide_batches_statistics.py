"""Samplers, loopy propagation and causal queries answer a concrete batch whenever they would answer its cases."""

import numpy as np
import pytest
from models import chain
from numpy.testing import assert_allclose
from sampling import KEY, assert_marginals_near

import jbn
from jbn import causal
from tests.exact.test_wide_batches import wide  # noqa: F401 (a fixture)

pytestmark = pytest.mark.filterwarnings("ignore::jbn.AccuracyWarning")


def test_an_effect(wide):  # noqa: F811
    net, data = wide
    codes = np.array(data.codes)
    codes[:, [3, 150]] = -1
    data = net.from_codes(codes, observed=[v for v in net.variables if v not in ("V3", "V150")])
    found = causal.effect(net, "V3", "V150", data).table.values
    for row in (0, 31, 59):
        right = [jbn.query(causal.do(net, {"V3": label}), "V150", data[row]).values for label in (0, 1)]
        assert_allclose(found[row], right, atol=1e-6)


def test_a_counterfactual(wide):  # noqa: F811
    net, data = wide
    model = causal.structural_model(
        causal.Equation(v, lambda *bits: sum(bits) % 2, parents=net.parents(v), states=[0, 1], noise=[0.8, 0.2])
        for v in net.variables
    )
    data = {v: np.where(data[v] < 0, None, data[v]) for v in net.variables}
    found = causal.counterfactual(model, "V199", data, {"V198": 1}).values
    for row in (0, 59):
        case = {v: column[row] for v, column in data.items()}
        assert_allclose(found[row], causal.counterfactual(model, "V199", case, {"V198": 1}).values, atol=1e-6)


@pytest.mark.big
@pytest.mark.parametrize("streamed", [False, True])
def test_exact_draws(wide, streamed):  # noqa: F811
    net, data = wide
    if streamed:
        found = jbn.estimate(KEY, net, data, 2_000, method="posterior_sampling")
    else:
        found = jbn.posterior_sampling(KEY, net, data, 2_000).marginals()
    exact = jbn.marginals(net, data)
    assert_marginals_near(found, exact)
    assert_allclose(found.log_evidence, exact.log_evidence, rtol=1e-5)


@pytest.mark.big
def test_loopy_propagation(wide):  # noqa: F811
    net, data = wide
    assert_allclose(jbn.loopy_propagation(net, data).log_evidence, jbn.log_prob(net, data), atol=0.1)


@pytest.mark.parametrize("sampler", [jbn.likelihood_weighting, jbn.posterior_sampling])
def test_a_small_budget_does_not_limit_the_number_of_cases(sampler):
    net, cases = chain(2, 0.2), {"X2": [0, 1] * 20}
    found = sampler(KEY, net, cases, 2_000, memory_budget=30_000)
    assert_marginals_near(found.marginals(), jbn.marginals(net, cases))
    with pytest.raises(jbn.IntractableError, match="Draw fewer"):
        sampler(KEY, net, cases, 4_000, memory_budget=30_000)


def test_draws_that_no_batch_could_hold():
    with pytest.raises(jbn.IntractableError, match=r"each of 1,000 cases.*at most 357 cases at a time"):
        jbn.likelihood_weighting(KEY, chain(2), {"X2": [0] * 1_000}, 10**6)
