"""A concrete batch is answered whenever each of its cases would be, although no one plan fits them all."""

import numpy as np
import pytest
from hybrids import normal
from models import binary, chain, shared
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import jbn
from benchmarks.networks import draw_cases
from jbn._exact.dispatch import CaseByCase


@pytest.fixture(scope="module")
def wide():
    """A random graph of 200 variables, and cases that each miss another tenth of the cells."""
    rng, nodes = np.random.default_rng(0), []
    for v in range(200):
        parents = [f"V{p}" for p in rng.permutation(v)[: rng.integers(2, 4)]]
        nodes.append(binary(f"V{v}", rng.uniform(0.1, 0.9, 2 ** len(parents)), *parents))
    net = jbn.network(nodes)
    codes = np.where(rng.random((60, 200)) < 0.1, -1, rng.integers(0, 2, (60, 200)))
    return net, net.from_codes(codes)


def log_joint(net, codes):
    """Of complete cases, as a sum over the tables."""
    families = ((v, [net.variables.index(u) for u in (*net.parents(v), v)]) for v in net.variables)
    return sum(np.log(np.asarray(net.table(v), float))[tuple(codes[:, family].T)] for v, family in families)


@pytest.mark.slow
def test_a_wide_graph_with_scattered_gaps(wide):
    net, data = wide
    found, singles = jbn.marginals(net, data), [jbn.marginals(net, data[row]) for row in range(len(data))]
    assert_allclose(found.to_frame(), np.concatenate([one.to_frame() for one in singles]), atol=1e-6)
    assert_allclose(jbn.log_prob(net, data), [one.log_evidence for one in singles], rtol=1e-6)

    codes = np.asarray(data.codes)
    row = (codes < 0).sum(1).argmin()
    gaps = np.flatnonzero(codes[row] < 0)
    completions = np.tile(codes[row], (2 ** len(gaps), 1))
    completions[:, gaps] = np.indices([2] * len(gaps)).reshape(len(gaps), -1).T
    logs = log_joint(net, completions)
    assert found.log_evidence[row] == pytest.approx(special.logsumexp(logs), rel=1e-6)
    assert_array_equal(jbn.most_probable(net, data).data.codes[row], completions[logs.argmax()])


@pytest.mark.parametrize(
    "call",
    [
        lambda net, data: jbn.query(net, ["V7", "V150"], data).values,
        lambda net, data: jbn.probability(net, jbn.Is("V7", 1) | jbn.Is("V150", 0), data),
        lambda net, data: jbn.information.entropy(net, evidence=data),
        lambda net, data: jbn.log_partition(jbn.markov_network(net), data),
    ],
)
def test_every_exact_function_takes_the_cases_one_by_one(wide, call):
    net, data = wide
    assert_allclose(call(net, data)[:3], [call(net, data[row]) for row in range(3)], rtol=1e-5, atol=1e-7)


def test_batch_axes_are_kept_and_the_case_that_does_not_fit_is_named(wide):
    net, data = wide
    codes = np.array(data.codes).reshape(3, 20, 200)
    assert_array_equal(jbn.log_prob(net, net.from_codes(codes)), jbn.log_prob(net, data).reshape(3, 20))
    codes[0, 2] = -1
    with pytest.raises(jbn.IntractableError, match="in row 0, 2"):
        jbn.marginals(net, net.from_codes(codes))


@pytest.mark.parametrize(
    ("name", "is_case_by_case"), [("water", False), pytest.param("munin1", True, marks=pytest.mark.big)]
)
def test_a_plan_that_fits_is_left_only_if_it_is_heavier_than_planning_each_case(name, is_case_by_case, monkeypatch):
    net, routes, run = jbn.read(shared(f"networks/{name}.bif.gz")), [], CaseByCase.run
    data = net.from_codes(draw_cases(np.random.default_rng(0), net, 64))
    monkeypatch.setattr(CaseByCase, "run", lambda route: routes.append(route) or run(route))
    found = jbn.marginals(net, data)
    assert bool(routes) == is_case_by_case
    assert_allclose(found.to_frame()[:1], jbn.marginals(net, data[0]).to_frame(), atol=1e-6)


def test_enumeration_takes_the_cases_one_by_one():
    net, codes = chain(32), np.zeros((2, 32), int)
    codes[0, :16] = codes[1, 16:] = -1
    data = net.from_codes(codes)
    assert_allclose(jbn.log_prob(net, data, method="enumeration"), jbn.log_prob(net, data), rtol=1e-5)


@pytest.fixture(scope="module")
def switching():
    """A chain of 30 readings, each with a switch of its own. Unobserved, they are a mixture of 2^30 normals."""
    nodes = [binary(f"S{i}", 0.3) for i in range(30)] + [normal("X0", [], [0, 1], 1, "S0")]
    nodes += [normal(f"X{i}", [0.5], [0, 1], [1, 2], f"S{i}", f"X{i - 1}") for i in range(1, 30)]
    values = np.random.default_rng(0).normal(size=(11, 30))
    for row in range(10):
        values[row, 3 * row : 3 * row + 3] = np.nan
    values[10] = values[0]
    net = jbn.network(nodes)
    return net, net.from_codes(None, values)


def test_a_hybrid_batch_is_split_by_its_patterns_of_gaps(switching):
    net, data = switching
    found, joint = jbn.marginals(net, data, targets=["X4", "S4", "X0"]), jbn.query(net, ["X3", "X4"], data)
    for row in (0, 1, 2, 10):
        one = jbn.marginals(net, data[row], targets=["X4", "S4", "X0"])
        assert_allclose(found.to_frame().iloc[row], one.to_frame().iloc[0], atol=1e-6)
        assert_allclose(found["X4"].cdf(0.3)[row], one["X4"].cdf(0.3), atol=1e-6)
        assert_allclose(joint.covariance[row], jbn.query(net, ["X3", "X4"], data[row]).covariance, atol=1e-6)
        assert found.log_evidence[row] == pytest.approx(float(one.log_evidence), rel=1e-6)


def test_a_small_budget_does_not_limit_the_number_of_cases():
    net = jbn.examples.harvest()
    found = jbn.marginals(net, {"Subsidy": [0, 1] * 2_000}, targets="Cost", memory_budget=10_000)
    assert_allclose(found["Cost"].mean[-2:], [jbn.query(net, "Cost", {"Subsidy": s}).mean[0] for s in (0, 1)])
