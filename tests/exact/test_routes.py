"""Which route a few concrete cases take, and that each gives the joint's answer."""

import jax
import numpy as np
import oracle
import pytest
from executors import uses_kernel
from models import binary, chain, random_data, random_network
from numpy.testing import assert_allclose, assert_array_equal

import jbn
from jbn._exact import answers

pytestmark = pytest.mark.skipif(not uses_kernel(), reason="the CPU kernel is not in use")


@pytest.fixture
def routes(monkeypatch):
    names, choose = [], answers.choose_route

    def spy(*arguments):
        names.append(type(route := choose(*arguments)).__name__)
        return route

    monkeypatch.setattr(answers, "choose_route", spy)
    return names


@pytest.mark.parametrize("seed", range(20))
def test_one_program_serves_every_target(seed, routes):
    rng = np.random.default_rng(seed)
    net = random_network(rng, 7)
    data, targets = random_data(rng, net, [2, 9, 70][seed % 3]), rng.permutation(net.variables)[: 1 + seed % 4].tolist()
    found, best = jbn.marginals(net, data, targets=targets), jbn.most_probable(net, data)
    assert routes == ["WholeNetwork"] * 2
    for row in range(len(data))[:9]:
        joint = oracle.joint(net, data[row])
        assert_allclose(np.exp([found.log_evidence[row], best.log_prob[row]]), [joint.sum(), joint.max()], rtol=1e-5)
        for v in targets:
            assert_allclose(found[v][row], oracle.over(net, joint, [v]) / (joint.sum() or np.nan), rtol=1e-5)


def test_unchecked_evidence_may_hold_a_contradiction_elsewhere():
    net = jbn.network([binary("A", 0.3), binary("Never", 0.0)])
    assert_allclose(jbn.query(net, "A", {"Never": 1}, check_evidence=False).values, [0.7, 0.3], rtol=1e-6)
    with pytest.raises(jbn.ImpossibleEvidenceError):
        jbn.query(net, "A", {"Never": 1})


def test_small_batches_get_a_plan_once_they_would_have_paid_for_it(routes):
    jbn.clear_caches()
    net, evidence = chain(500, 0.2), {"X1": [0, 1] * 10}
    found = [jbn.query(net, "X3", evidence).values for _ in range(5)]
    assert routes == ["FewCases"] * 3 + ["Batch"] * 2
    assert_allclose(found[0][:2, 1], [0.32, 0.68], rtol=1e-6)
    assert_array_equal(found[0], found[-1])


@pytest.mark.parametrize("rows", [1, 2, 2_000])
def test_a_negative_likelihood_that_a_jitted_function_made_has_no_answer(rows):
    net, weights = chain(3, 0.2), np.ones((rows, 2))
    weights[0] = -1, 2
    found = jbn.marginals(net, jax.jit(lambda w: net.encode({"X1": jbn.Likelihood(w)}))(weights))
    assert np.isnan(found["X2"][0]).all()
    assert np.isnan(found.log_evidence[0])
    assert_allclose(found["X2"][1:], 0.5, rtol=1e-6)
