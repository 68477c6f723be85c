"""Diagnosis in two-layer noisy-OR networks, against the enumerated joint and against Quickscore with many digits."""

import decimal
import itertools
import math
import tracemalloc
from decimal import Decimal

import jax
import numpy as np
import oracle
import pytest
from models import binary
from numpy.testing import assert_allclose

import jbn
from jbn._exact import answers, dispatch
from jbn._exact.routes.two_layer import route, states, sweep


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64():
        yield


@pytest.fixture
def routes(monkeypatch):
    names, choose = [], answers.choose_route

    def spy(*arguments):
        names.append(type(chosen := choose(*arguments)).__name__)
        return chosen

    monkeypatch.setattr(answers, "choose_route", spy)
    return names


@pytest.fixture
def always(monkeypatch, routes):
    """Take the route wherever it applies, however small the network."""
    monkeypatch.setattr(dispatch, "whole_network", lambda *_: None)
    monkeypatch.setattr(route, "_MIN_FINDINGS", 0)
    monkeypatch.setattr(route, "_CHEAP", math.inf)
    yield
    assert set(routes) == {"TwoLayer"}


def diagnosis(seed, diseases, parents, findings, prior=1e-3, leak=1e-3, strength=1.0):
    """A network in which each finding lists its parents in an order of its own, its priors, and its strengths."""
    rng, names = np.random.default_rng(seed), [f"D{i}" for i in range(diseases)]
    priors, strengths = prior * rng.uniform(0.1, 10, diseases), np.zeros((findings, diseases))
    nodes = [jbn.Node(name, jbn.Table([1 - p, p]), states=(0, 1)) for name, p in zip(names, priors, strict=True)]
    for i, row in enumerate(strengths):
        row[chosen := rng.permutation(diseases)[:parents]] = strength * rng.uniform(0.05, 0.9, parents)
        nodes.append(
            jbn.Node(f"F{i}", jbn.NoisyOr(row[chosen], leak), parents=[names[d] for d in chosen], states=(0, 1))
        )
    return jbn.network(nodes), priors, strengths


def seen(positive, negative=0):
    return {f"F{i}": int(i < positive) for i in range(positive + negative)}


def quickscore(priors, strengths, leak, positive, digits):
    """log P(evidence) and each disease's posterior by inclusion and exclusion. The later findings are negative."""
    with decimal.localcontext(prec=digits):
        priors, misses = np.array([*map(Decimal, priors)]), 1 - np.vectorize(Decimal)(strengths)
        total, present = 0, 0

        def visit(f, sign, silent):
            nonlocal total, present
            if f < positive:
                visit(f + 1, sign, silent)
                visit(f + 1, -sign * (1 - Decimal(leak)), silent * misses[f])
            else:
                term = sign * (factors := 1 - priors + silent).prod()
                total, present = total + term, present + term * silent / factors

        visit(0, (1 - Decimal(leak)) ** (len(misses) - positive), priors * misses[positive:].prod(0))
        return float(total.ln()), np.array([[total - x, x] for x in present] / np.array(total), float)


def mixed_network(rng):
    """Causes of two and three states, one with a risk factor and a test, and gates with any off states and zeros."""
    sizes = {"A": 2, "B": 3, "C": 2, "D": 2, "E": 3}
    nodes = [binary("Risk", 0.3), binary("A", [0.1, 0.6], "Risk"), binary("Test", [0.2, 0.9], "A")]
    nodes += [jbn.Node(v, jbn.Table(rng.dirichlet(np.ones(n))), states=range(n)) for v, n in list(sizes.items())[1:]]
    for i in range(7):
        parents, order = rng.permutation(list(sizes))[: rng.integers(1, 5)].tolist(), rng.choice([1, -1])
        chances = [rng.choice([0, 1, *rng.random(6)], sizes[v] - 1) for v in parents]
        effects, leak = [np.stack([1 - x, x], 1)[:, ::order] for x in chances], rng.choice([0, 0.1])
        off = [rng.integers(sizes[v]) for v in parents]
        cpd = jbn.NoisyMax(effects, [1 - leak, leak][::order], off=off, descending=bool(order < 0))
        nodes.append(jbn.Node(f"F{i}", cpd, parents=parents, states=(0, 1)))
    return jbn.network(nodes)


@pytest.mark.parametrize("seed", range(40))
def test_every_kind_of_evidence_against_the_joint(seed, always, monkeypatch):
    rng = np.random.default_rng(seed)
    if seed % 2:
        monkeypatch.setattr(states.Plain, "floor", 1.0)
    net, evidence = mixed_network(rng), {"Risk": rng.integers(2), "Test": rng.integers(2)}
    for v in net.variables[3:]:
        size, kind = len(net.states(v)), rng.integers(6 if v[0] == "F" else 12)
        if kind < 3:
            evidence[v] = rng.integers(size) if kind or v[0] == "F" else jbn.Likelihood(np.eye(size)[0] / 2)
        elif kind == 3:
            evidence[v] = jbn.Likelihood(rng.random(size) * (np.arange(size) != rng.integers(2 * size)))
    joint = oracle.joint(net, net.encode(evidence))
    assert_allclose(np.exp(jbn.log_prob(net, evidence)), joint.sum(), rtol=1e-11)
    if not joint.sum():
        with pytest.raises(jbn.ImpossibleEvidenceError):
            jbn.marginals(net, evidence)
        return
    found, joint = jbn.marginals(net, evidence), joint / joint.sum()
    for v in net.variables:
        assert_allclose(found[v], oracle.over(net, joint, [v]), rtol=1e-11)
    for targets in (["E", "Risk", "A"], ["F0"]):
        assert_allclose(jbn.query(net, targets, evidence).values, oracle.over(net, joint, targets), rtol=1e-11)


def test_log_weights_beyond_the_range_of_floats(always):
    net = diagnosis(0, 6, 3, 4)[0]
    evidence = {"F0": 1, "F1": jbn.Likelihood(log_weights=[-2000, -1999]), "D0": jbn.Likelihood(log_weights=[-900, 0])}
    found, expected = jbn.marginals(net, evidence), {"F0": 1, "F1": jbn.Likelihood([1, np.e]), "D0": 1}
    joint = oracle.joint(net, net.encode(expected))
    assert_allclose(found.log_evidence, np.log(joint.sum()) - 2000, rtol=1e-13)
    for v in net.variables:
        assert_allclose(found[v], oracle.over(net, joint, [v]) / joint.sum(), rtol=1e-11)


@pytest.mark.parametrize(
    ("diseases", "parents", "prior", "leak", "strength", "digits"),
    [
        (60, 6, 1e-3, 1e-3, 1, 100),
        (40, 30, 1e-6, 0, 1, 150),
        (30, 12, 1e-12, 1e-15, 1e-9, 300),
        (16, 8, 1e-60, 1e-90, 1e-40, 900),
    ],
)
def test_against_quickscore(diseases, parents, prior, leak, strength, digits, always, monkeypatch):
    """States are cut into blocks and made again from checkpoints, as large ones are."""
    for module, name, value in (states, "_BLOCK_AXES", 6), (states, "_RUN_AXES", 2), (sweep, "_MIN_KEPT", 0):
        monkeypatch.setattr(module, name, value)
    monkeypatch.setattr(sweep, "_KEPT_STATES", 2)
    net, priors, strengths = diagnosis(1, diseases, parents, 14, prior, leak, strength)
    log_evidence, posteriors = quickscore(priors, strengths, leak, 9, digits)
    found = jbn.marginals(net, seen(9, 5))
    assert_allclose([found.log_evidence, jbn.log_prob(net, seen(9, 5))], log_evidence, rtol=1e-13)
    assert_allclose([found[f"D{i}"] for i in range(diseases)], posteriors, rtol=1e-10)


def test_an_unobserved_finding_keeps_its_digits(always):
    net, priors, strengths = diagnosis(2, 20, 8, 7, 1e-5, 1e-30, 1e-18)
    with_it, without = (quickscore(priors, strengths[:n], 1e-30, n, 300)[0] for n in (7, 6))
    assert_allclose(jbn.query(net, "F6", seen(6)).values, [1, np.exp(with_it - without)], rtol=1e-11)


def test_a_sole_cause_is_certain_without_logarithms(always, monkeypatch):
    monkeypatch.delattr(route, "Logarithms")
    gate = jbn.Node("F", jbn.NoisyOr([0.5, 0.0]), parents=["A", "B"], states=(0, 1))
    found = jbn.marginals(jbn.network([binary("A", 0.1), binary("B", 0.2), gate]), {"F": 1})
    assert_allclose([found["A"], found["B"]], [[0, 1], [0.8, 0.2]])


@pytest.mark.parametrize("positive", [17, pytest.param(22, marks=pytest.mark.big)])
def test_large_states_against_enumerating_the_diseases(positive, always):
    net, priors, strengths = diagnosis(3, 12, 8, positive + 3)
    present = np.array([*itertools.product((0, 1), repeat=12)])
    silent = (1 - 1e-3) * np.exp(present @ np.log1p(-strengths).T)
    joint = (
        np.where(present, priors, 1 - priors).prod(1)
        * (1 - silent[:, :positive]).prod(1)
        * silent[:, positive:].prod(1)
    )
    found = jbn.marginals(net, seen(positive, 3))
    assert_allclose([found[f"D{i}"][1] for i in range(12)], joint @ present / joint.sum(), rtol=1e-10)


def test_22_positive_findings_obey_the_chain_rule(routes):
    net, evidence = diagnosis(4, 600, 20, 40)[0], seen(22, 15)
    found = jbn.marginals(net, evidence)
    for v in ("F39", "D0", max(net.variables[:600], key=lambda v: found[v][1])):
        logs = [jbn.log_prob(net, evidence | {v: state}) for state in (0, 1)]
        assert_allclose(found[v], np.exp(np.array(logs) - found.log_evidence), rtol=1e-10)
    assert set(routes) == {"TwoLayer"}


def marginals_within(budget, net, evidence):
    tracemalloc.start()
    try:
        found = jbn.marginals(net, evidence, memory_budget=budget)
        assert tracemalloc.get_traced_memory()[1] < budget
        return found
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("positive", [13, 16])
def test_the_budget_holds_for_causes_with_many_states(positive, always):
    causes, effect = [*"ABC"], np.tile([0.9, 0.1], (29, 1))
    nodes = [jbn.Node(name, jbn.Table(np.full(30, 1 / 30)), states=range(30)) for name in causes]
    gate = jbn.NoisyMax([effect] * 3, [0.99, 0.01])
    net = jbn.network([*nodes, *(jbn.Node(f"F{i}", gate, parents=causes, states=(0, 1)) for i in range(positive))])
    found = marginals_within(jbn.plan(net, evidence=seen(positive)).peak_bytes, net, seen(positive))
    chances = [math.comb(3, on) * 29**on / 30**3 * (1 - 0.99 * 0.9**on) ** positive for on in range(4)]
    assert_allclose(found.log_evidence, np.log(sum(chances)), rtol=1e-12)


def test_the_budget_holds_and_the_plan_says_what_it_needs(routes):
    net, evidence = diagnosis(5, 120, 40, 16)[0], seen(16)
    plan, expected = jbn.plan(net, evidence=evidence), jbn.marginals(net, evidence)
    assert (plan.fits, plan.width, sorted(plan.order)) == (True, 16, sorted(net.variables))
    found = marginals_within(plan.peak_bytes, net, evidence)
    assert_allclose(found["D0"], expected["D0"], rtol=1e-12)
    assert not jbn.plan(net, evidence=evidence, memory_budget=plan.peak_bytes - 1).fits
    with pytest.raises(jbn.IntractableError, match=r"needs about [\d.]+ MiB.*raise memory_budget"):
        jbn.marginals(net, evidence, memory_budget=plan.peak_bytes - 1)


def test_too_many_positive_findings_are_refused_whatever_the_budget():
    with pytest.raises(jbn.IntractableError, match=r"2\^\d+ operations") as refusal:
        jbn.log_prob(diagnosis(6, 100, 40, 40)[0], seen(40), memory_budget=2**60)
    assert "raise memory_budget" not in str(refusal.value)


def test_the_engine_keeps_few_causes_and_dependent_ones(routes, monkeypatch):
    monkeypatch.setattr(dispatch, "whole_network", lambda *_: None)
    jbn.marginals(diagnosis(7, 8, 8, 30)[0], seen(30))
    gates = [jbn.Node(f"F{i}", jbn.NoisyOr([0.5, 0.5]), parents=["A", "B"], states=(0, 1)) for i in range(9)]
    net = jbn.network([binary("A", 0.1), binary("B", [0.2, 0.7], "A"), *gates])
    jbn.marginals(net, seen(9))
    jbn.marginals(net, seen(9) | {"A": 1})
    assert routes == ["SingleCase", "SingleCase", "TwoLayer"]


def test_a_batch_is_answered_case_by_case():
    net = diagnosis(8, 300, 15, 30, leak=0)[0]
    cases = [seen(18, 12), seen(10, 20), seen(30) | dict.fromkeys(net.parents("F0"), 0)]
    found = jbn.marginals(net, {v: [case.get(v) for case in cases] for v in cases[2]}, targets="D1")
    assert_allclose(found["D1"][:2], [jbn.query(net, "D1", case).values for case in cases[:2]], rtol=1e-12)
    assert np.isnan(found["D1"][2]).all()
    assert found.log_evidence[2] == -np.inf
