"""Cases that are simplified before they are planned, and whose tensors are large, against the enumerated joint."""

import itertools

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose

import jbn
from jbn._engine import simplify
from jbn._engine.executors import in_numpy
from jbn._engine.executors.arena import Arena
from jbn._engine.plan import cost, plan_contraction
from jbn._exact import dispatch
from jbn._exact.routes import single_case


@pytest.fixture
def heavy(monkeypatch):
    """Every case counts as heavy, and all but the smallest tensors as large. The value lists the simplified cases."""
    seen = []
    monkeypatch.setattr(dispatch, "whole_network", lambda *_: None)
    monkeypatch.setattr(single_case, "_planned", lambda *_: None)
    monkeypatch.setattr(single_case, "simplify", lambda *x: seen.append(simplify(*x)) or seen[-1])
    monkeypatch.setattr(in_numpy, "_SMALL", 4)
    for module in (in_numpy, cost):
        monkeypatch.setattr(module, "LARGE", 5)
    return seen


def deterministic_network(rng, count=9):
    """Permutations of a parent, choices between two parents, and tables with zeros and with an idle parent."""
    nodes, sizes = [], []
    for v in range(count):
        parents, size = rng.permutation(v)[: rng.integers(1, 4)].tolist(), int(rng.integers(2, 4))
        shape, kind = [sizes[p] for p in parents], rng.integers(4)
        if kind == 0 and parents:
            parents, table = parents[:1], np.eye(shape[0])[rng.permutation(shape[0])]
        elif kind == 1 and len(parents) == 3:
            selector, first, second = np.indices(shape)
            table = np.eye(3)[np.where(selector, first, second)]
        else:
            table = rng.random((*shape, size)) * (rng.random((*shape, size)) < 0.7)
            table[..., 0] += table.sum(-1) == 0
            table = np.broadcast_to(table[:1], table.shape) if kind == 2 and parents else table
        sizes.append(table.shape[-1])
        table = jbn.Table(table / table.sum(-1, keepdims=True))
        nodes.append(jbn.Node(f"X{v}", table, parents=[f"X{p}" for p in parents], states=range(sizes[-1])))
    return jbn.network(nodes)


def random_case(seed):
    rng = np.random.default_rng(seed)
    net = deterministic_network(rng)
    evidence = {"X8": int(rng.integers(2)), "X7": jbn.Likelihood([0.3, 1, 0][: len(net.states("X7"))])}
    return net, evidence, oracle.joint(net, net.encode(evidence)), rng.permutation(net.variables[:8])[:3].tolist()


def test_posteriors_and_the_probability_of_the_evidence(heavy):
    for seed in range(60):
        net, evidence, joint, targets = random_case(seed)
        if not joint.sum():
            assert jbn.log_prob(net, evidence) == -np.inf
            with pytest.raises(jbn.ImpossibleEvidenceError):
                jbn.marginals(net, evidence)
            continue
        found = jbn.marginals(net, evidence)
        assert_allclose(found.log_evidence, np.log(joint.sum()), atol=1e-5)
        for v in net.variables:
            assert_allclose(found[v], oracle.over(net, joint, [v]) / joint.sum(), atol=1e-6)
        expected = oracle.over(net, joint, targets) / joint.sum()
        assert_allclose(jbn.query(net, targets, evidence).values, expected, atol=1e-6)
    assert None in heavy
    assert {len(states) for simple in heavy if simple for states in simple.states.values()} == {1, 2}


@pytest.mark.parametrize("is_marginal", [False, True])
def test_the_best_states(heavy, is_marginal):
    for seed in range(40):
        net, evidence, joint, targets = random_case(seed)
        if not joint.sum():
            continue
        chosen, asked = (targets, targets) if is_marginal else (net.variables, None)
        table = oracle.over(net, joint, chosen)
        best = np.sort(table[table > 0])[::-1][:3]
        found = jbn.most_probable(net, evidence, targets=asked)
        assert_allclose(found.log_prob, np.log(best[0]), atol=1e-5)
        assert_allclose(table[tuple(found.data[v] for v in chosen)], best[0], rtol=1e-5)
        ranked = jbn.most_probable(net, evidence, targets=asked, k=len(best))
        assert_allclose(table[tuple(ranked.data[v] for v in chosen)], best, rtol=1e-5)
    assert any(simple and simple.states for simple in heavy)


@pytest.mark.parametrize("scale", [1, 1e-100])
@pytest.mark.parametrize("sliced", [(), (2, 5)])
def test_large_tensors_in_slices_and_out_of_range(heavy, scale, sliced):
    rng, sizes = np.random.default_rng(0), [2, 3, 4, 2, 5, 3, 2, 4]
    scopes = [tuple(rng.permutation(8)[:3].tolist()) for _ in range(10)]
    tables = [rng.random([sizes[v] for v in scope]) for scope in scopes]
    joint = np.einsum(*itertools.chain(*zip(tables, scopes, strict=True)), range(8))

    def run(wanted, maximized):
        plan = plan_contraction([(), *scopes], sizes, wanted, maximized=maximized)
        executor = in_numpy.NumpyExecutor(plan.program, wanted, bool(maximized))
        leaves = [np.ones(()), *(scale * table for table in tables)]
        return executor.run_sliced(sizes, leaves, sliced) if sliced else executor.run(sizes, leaves)

    found = run(range(1, 11), ())
    assert_allclose(found.log_total, np.log(joint.sum()) + 10 * np.log(scale), rtol=1e-12)
    for scope, table, gradient in zip(scopes, tables, found.gradients, strict=True):
        assert_allclose(scale * table * gradient, np.einsum(joint, range(8), scope) / joint.sum(), rtol=1e-10)
    best = run((), tuple(range(8))).assignment
    assert joint[tuple(best[v] for v in range(8))] == joint.max()


def test_zeros_make_a_wide_network_narrow():
    """Every row of a grid is a copy of the row above, whatever its table says of the cell to the left."""
    side, flip = 45, np.array([[0.9, 0.1], [0.2, 0.8]])
    nodes = [jbn.Node("0_0", jbn.Table([0.5, 0.5]), states=range(2))]
    for i, j in itertools.islice(np.ndindex(side, side), 1, None):
        parents = [f"{a}_{b}" for a, b in ((i, j - 1), (i - 1, j)) if min(a, b) >= 0]
        table = np.broadcast_to(np.eye(2) if i else flip, (2,) * (len(parents) + 1))
        nodes.append(jbn.Node(f"{i}_{j}", jbn.Table(table), parents=parents, states=range(2)))
    found = jbn.marginals(jbn.network(nodes), {"44_3": 1})
    assert_allclose(found["30_5"], (flip @ flip)[1], rtol=1e-5)


def test_a_choice_between_two_parents_does_not_join_them():
    selector, first, second = np.indices((2, 3, 3))
    simple = simplify([((0, 1, 2, 3), np.eye(3)[np.where(selector, first, second)])], [2, 3, 3, 3])
    assert sorted(scope for scope, _ in simple.factors) == [(0, 1, 3), (0, 2, 3)]


def test_blocks_of_an_arena_never_overlap():
    rng, arena, blocks = np.random.default_rng(0), Arena(100), []
    for _ in range(300):
        blocks.append(arena.take(int(rng.integers(1, 40))))
        assert not any(np.shares_memory(blocks[-1], other) for other in blocks[:-1])
        if len(blocks) > 4:
            arena.give_back(blocks.pop(rng.integers(5)))
