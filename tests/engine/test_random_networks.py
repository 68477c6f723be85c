"""Seeded random networks, with zeros and every kind of evidence, against the whole joint."""

import jax
import numpy as np
import oracle
import pytest
from executors import make_steps_dense
from models import random_data, random_network
from numpy.testing import assert_allclose

import jbn
from jbn._engine.executors import sizing
from jbn._engine.plan import program
from jbn._exact.joint_posteriors import joints
from jbn._exact.routes import batch as batches
from jbn._model.data.data import cases_of

pytestmark = [pytest.mark.core, pytest.mark.usefixtures("executor")]


def check_posteriors(net, data, targets, found, joint_found):
    for row in range(len(data)):
        table = oracle.joint(net, data[row])
        if table.sum() == 0:
            assert found.log_evidence[row] == -np.inf
            assert all(np.isnan(found[v][row]).all() for v in found)
            assert np.isnan(joint_found.values[row]).all()
            continue
        assert_allclose(found.log_evidence[row], np.log(table.sum()), atol=1e-5)
        for v in found:
            assert_allclose(found[v][row], oracle.over(net, table, [v]) / table.sum(), rtol=1e-5)
        assert_allclose(joint_found.values[row], oracle.over(net, table, targets) / table.sum(), rtol=1e-5)


def check_best(net, data, targets, found):
    for row in range(len(data)):
        table = oracle.over(net, oracle.joint(net, data[row]), targets)
        assert_allclose(np.exp(found.log_prob[row]), table.max(), rtol=1e-5)
        if table.max() > 0:
            assert_allclose(table[tuple(int(found.data[v][row]) for v in targets)], table.max(), rtol=1e-5)
        else:
            assert (found.data.codes[row] == data.codes[row]).all()


def check_everything(rng, net, data, run, **options):
    targets = [str(v) for v in rng.permutation(net.variables)[: rng.integers(1, 4)]]
    found = run(lambda net, data: jbn.marginals(net, data, **options))
    check_posteriors(net, data, targets, found, run(lambda net, data: jbn.query(net, targets, data, **options)))
    check_best(net, data, net.variables, run(lambda net, data: jbn.most_probable(net, data, **options)))
    check_best(net, data, targets, run(lambda net, data: jbn.most_probable(net, data, targets=targets, **options)))


@pytest.mark.parametrize("seed", range(40))
def test_one_case_at_a_time(seed):
    rng = np.random.default_rng(seed)
    net = random_network(rng, rng.integers(2, 9))
    data = random_data(rng, net, 5)
    order = rng.permutation(net.variables)[: rng.integers(9)].tolist() if seed % 3 == 0 else None

    def run(function):
        cases = [function(net, data[row : row + 1]) for row in range(len(data))]
        return jax.tree.map(lambda *leaves: np.concatenate(leaves), *cases)

    check_everything(rng, net, data, run, elimination_order=order)


@pytest.mark.parametrize("seed", [0, 1, 2, *(pytest.param(seed, marks=pytest.mark.big) for seed in range(3, 6))])
def test_batches(seed):
    rng = np.random.default_rng(100 + seed)
    net = random_network(rng, 8)
    data = random_data(rng, net, 40 if seed % 2 else 5)
    order = rng.permutation(net.variables).tolist() if seed % 3 == 0 else None
    check_everything(rng, net, data, lambda function: function(net, data), elimination_order=order)


@pytest.mark.parametrize("seed", [pytest.param(0, marks=pytest.mark.big), 1])
def test_under_jit_and_vmap(seed):
    rng = np.random.default_rng(200 + seed)
    net = random_network(rng)
    data = random_data(rng, net, 37)
    check_everything(rng, net, data, lambda function: jax.jit(jax.vmap(function, (None, 0)))(net, data))


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.big) for seed in (2, 3))])
def test_enumeration(seed):
    rng = np.random.default_rng(300 + seed)
    net = random_network(rng, 9)
    data = random_data(rng, net, 8)
    check_everything(rng, net, data, lambda function: function(net, data), method="enumeration")


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.big)])
def test_dense_steps_and_rescaling(seed, monkeypatch, executor):
    """Small networks never earn either, so both thresholds are lowered."""
    make_steps_dense(monkeypatch, 12)
    monkeypatch.setattr(sizing, "_ON_CPU", sizing._ON_CPU._replace(max_stage=16))
    monkeypatch.setattr(program, "_LEAVES_BEFORE_RESCALING_SMALL", 3)
    schedules = []
    monkeypatch.setattr(sizing, "_schedule_of", lambda *x: schedules.append(sizing.schedule_of(*x)) or schedules[-1])
    rng = np.random.default_rng(400 + seed)
    net = random_network(rng, 8, zeros=0.1)
    data = random_data(rng, net, 12)
    check_everything(rng, net, data, lambda function: function(net, data))
    assert bool(schedules) == (executor != "kernel")
    assert all(len(schedule.indices.stages) > 2 for schedule in schedules)


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.big) for seed in (2, 3))])
def test_plans_specialised_to_fully_observed_columns(seed, monkeypatch):
    monkeypatch.setattr(batches, "_patterns", lambda *args, all_of=batches._patterns: list(all_of(*args))[-1:])
    rng = np.random.default_rng(500 + seed)
    net = random_network(rng, 8, zeros=0.2 * (seed % 2))
    columns = {str(v): rng.choice(net.states(v), 10) for v in rng.permutation(net.variables)[:4]}
    weighted = next(iter(columns))
    data = net.encode(columns).observe({weighted: jbn.Likelihood(rng.random(len(net.states(weighted))))})
    check_everything(rng, net, data, lambda function: function(net, data))


def test_dense_steps_with_long_sums(monkeypatch):
    """Sums of 11 and 13 terms are cut into padded pieces."""
    make_steps_dense(monkeypatch, 100)
    rng = np.random.default_rng(600)
    sizes, parents = {"A": 11, "B": 13, "C": 3, "D": 11}, {"A": "", "B": "A", "C": "A", "D": "BC"}
    tables = {v: rng.dirichlet(np.ones(sizes[v]), [sizes[p] for p in parents[v]]) for v in sizes}
    net = jbn.network(jbn.Node(v, jbn.Table(tables[v]), parents=[*parents[v]], states=range(sizes[v])) for v in sizes)
    data = random_data(rng, net, 12)
    check_everything(rng, net, data, lambda function: function(net, data))


def test_many_joints_of_one_case_keep_their_axes():
    for seed in range(300):
        rng = np.random.default_rng(seed)
        net = random_network(rng, 4)
        scopes = [tuple(rng.permutation(4)[: rng.integers(2, 4)].tolist()) for _ in range(4)]
        whole, nothing = oracle.joint(net, net.encode({})), net.encode({})
        for scope, table in zip(scopes, joints(net._expansion, scopes, cases_of(nothing), 2**30).tables, strict=True):
            assert_allclose(table, np.einsum(whole, range(4), scope), atol=1e-9)


def test_a_certain_state_has_probability_one_and_no_state_has_more():
    rng = np.random.default_rng(0)
    net = random_network(rng, 7, zeros=0)
    codes = rng.choice([-1, -1, 0], (200, 7))
    found = jbn.marginals(net, net.from_codes(codes))
    for column, v in enumerate(net.variables):
        assert (np.asarray(found[v])[codes[:, column] == 0, 0] == 1).all()
        assert (np.asarray(found[v]) <= 1).all()
