"""`jbn.plan` reports the plan that a call runs."""

import math

import numpy as np
import pytest
from models import grid, random_network

import jbn
from jbn._exact import answers


@pytest.fixture
def ran(monkeypatch):
    """The outline of each route that a call has taken."""
    outlines, choose = [], answers.choose_route

    def spy(*arguments):
        outlines.append((route := choose(*arguments)).outline())
        return route

    monkeypatch.setattr(answers, "choose_route", spy)
    return outlines


def assert_same(net, plan, outline):
    discrete = [v for v in net.variables if net.states(v)]
    assert plan.order == tuple(discrete[v] for v in outline.order)
    assert plan.sliced == tuple(discrete[v] for v in (outline.plan.sliced if outline.plan else ()))


@pytest.mark.parametrize("check", [False, True])
@pytest.mark.parametrize("seed", range(10))
def test_one_case(seed, check, ran):
    rng = np.random.default_rng(seed)
    net = random_network(rng, 15, zeros=0)
    a, b, *observed = rng.permutation(net.variables)[:5].tolist()
    evidence = {v: net.states(v)[0] for v in observed}
    jbn.marginals(net, evidence, targets=[a, b], check_evidence=check)
    jbn.query(net, [a, b], evidence, check_evidence=check)
    for joint, outline in enumerate(ran):
        assert_same(net, jbn.plan(net, [a, b], evidence=evidence, joint=joint, check_evidence=check), outline)


@pytest.mark.parametrize("evidence", [{"0_0": 1}, {"0_0": [0, 1]}])
def test_slices(evidence, ran, jax_executor):
    net = grid(7)
    whole = jbn.plan(net, evidence=evidence, memory_budget=math.inf)
    assert not jbn.plan(net, evidence=evidence, memory_budget=10 * whole.peak_bytes).sliced
    plan = jbn.plan(net, evidence=evidence, memory_budget=(budget := whole.peak_bytes * 3 // 4))
    assert plan.fits
    assert plan.peak_bytes <= budget
    assert plan.num_slices == 2 ** len(plan.sliced) > 1
    assert f"in {plan.num_slices} slices over" in repr(plan)
    jbn.marginals(net, evidence, memory_budget=budget)
    assert_same(net, plan, ran[-1])


def test_without_evidence_a_plan_fits_if_the_call_runs(ran):
    net, budget = jbn.examples.sprinkler(), 1500
    assert not jbn.plan(net, observed="Wet", memory_budget=budget).fits
    jbn.marginals(net, memory_budget=budget)
    assert_same(net, plan := jbn.plan(net, memory_budget=budget), ran[-1])
    assert plan.fits


def test_names_give_the_plan_of_a_batch_that_observes_them(ran):
    net = grid(4)
    jbn.marginals(net, {"1_1": [0, 1, 1], "0_2": [1, 0, 0]}, targets="2_2", check_evidence=False)
    assert_same(net, jbn.plan(net, "2_2", ["1_1", "0_2"]), ran[-1])


@pytest.mark.parametrize("evidence", [{"0_0": 1}, {"0_0": [0, None]}])
def test_a_plan_that_does_not_fit_is_that_of_a_refused_call(evidence):
    plan = jbn.plan(net := grid(7), evidence=evidence, memory_budget=1000)
    assert not plan.fits
    assert "over the budget" in repr(plan)
    with pytest.raises(jbn.IntractableError):
        jbn.marginals(net, evidence, memory_budget=1000)


@pytest.mark.parametrize("cost", [7.0, [7.0, None]])
def test_a_hybrid_network(cost, ran):
    coin, child = jbn.Table([0.5, 0.5]), jbn.LinearGaussian([], [[1, 2], [3, 4]], 1)
    nodes = [jbn.Node(v, coin, states=[0, 1]) for v in "ABC"] + [jbn.Node("Cost", child, parents=["A", "B"])]
    jbn.marginals(net := jbn.network(nodes), {"Cost": cost}, targets="A")
    assert_same(net, plan := jbn.plan(net, "A", evidence={"Cost": cost}), ran[-1])
    assert [(group.variables, group.components) for group in plan.groups] == [(("Cost",), 4)]


def test_names_and_evidence_exclude_each_other():
    with pytest.raises(jbn.ArgumentError, match="not both"):
        jbn.plan(grid(2), observed="0_0", evidence={"0_0": 1})
