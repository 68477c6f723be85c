"""Plans that are past the memory budget."""

import jax
import numpy as np
import oracle
import pytest
from models import binary, grid
from numpy.testing import assert_allclose

import jbn
from jbn._engine.plan import slicing

pytestmark = [pytest.mark.core, pytest.mark.usefixtures("executor")]

BUDGET = 30_000


@pytest.fixture(autouse=True)
def sliced(monkeypatch):
    """The variables of each plan that was sliced."""
    found = []

    def spy(*arguments):
        found.append(slicing.choose_sliced(*arguments))
        return found[-1]

    monkeypatch.setattr("jbn._engine.plan.contraction.choose_sliced", spy)
    return found


def web(seed):
    """Five causes, and an effect of every pair. Some entries are zero, and so are some slices."""
    rng, sizes = np.random.default_rng(seed), dict(zip("ABCDE", (2, 3, 4, 2, 3), strict=True))
    nodes = [jbn.Node(v, jbn.Table(rng.dirichlet(np.ones(n))), states=range(n)) for v, n in sizes.items()]
    for a, b in ((a, b) for a in sizes for b in sizes if a < b):
        ones = rng.uniform(0.1, 0.9, (sizes[a], sizes[b]))
        ones[0] *= rng.integers(2)
        table = jbn.Table(np.stack([1 - ones, ones], -1))
        nodes.append(jbn.Node(f"{a}{b}{seed}", table, parents=[a, b], states=range(2)))
    return jbn.network(nodes)


def cases(net):
    """Every effect is seen, and in some rows a cause. The last row may be impossible."""
    codes = np.array(jbn.sample(jax.random.key(0), net, 7).codes)
    codes[:, :5] = np.where(np.eye(7, 5), codes[:, :5], -1)
    codes[-1] = [0, 0, 0, 0, -1, *[1] * 10]
    return net.from_codes(codes)


def assert_right(net, data, found):
    for row in range(len(data) - 1):
        joint = oracle.joint(net, net.from_codes(data.codes[row]))
        assert_allclose(found.log_evidence[row], np.log(joint.sum()), rtol=1e-5)
        for v in net.variables:
            assert_allclose(found[v][row], oracle.over(net, joint, [v]) / joint.sum(), atol=1e-6)
    assert found.log_evidence[-1] == -np.inf
    assert np.isnan(found["E"][-1]).all()


@pytest.mark.parametrize(("seed", "transform"), [(0, lambda f: f), (1, jax.jit)])
def test_marginals(seed, transform, sliced):
    data = cases(net := web(seed))
    assert_right(net, data, transform(lambda data: jbn.marginals(net, data, memory_budget=BUDGET))(data))
    assert any(sliced)


def test_one_case_with_soft_evidence_and_a_joint(sliced):
    net = web(2)
    evidence = dict.fromkeys(net.variables[5:], 0) | {"C": jbn.Likelihood([0.5, 0, 0.2, 1])}
    joint = oracle.joint(net, net.encode(evidence))
    found = jbn.marginals(net, evidence, memory_budget=BUDGET // 3)
    for v in "ABCDE":
        assert_allclose(found[v], oracle.over(net, joint, [v]) / joint.sum(), atol=1e-6)
    assert any(sliced)
    found = jbn.query(net, [*"ECABD"], evidence, memory_budget=BUDGET)
    assert_allclose(found.values, oracle.over(net, joint, "ECABD") / joint.sum(), atol=1e-6)


@pytest.mark.parametrize(
    ("seed", "targets", "transform"), [(3, None, lambda f: f), (4, [*"ABCE"], lambda f: f), (5, [*"ABCE"], jax.jit)]
)
def test_explanations(seed, targets, transform, sliced):
    net = web(seed)
    data = net.from_codes(cases(net).codes[:-1])
    found = transform(lambda data: jbn.most_probable(net, data, targets=targets, memory_budget=BUDGET // 2))(data)
    for row, codes in enumerate(data.codes):
        table = oracle.over(net, oracle.joint(net, net.from_codes(codes)), targets or net.variables)
        assert_allclose(found.log_prob[row], np.log(table.max()), rtol=1e-5)
        assert_allclose(table[tuple(found.data[v][row] for v in targets or net.variables)], table.max(), rtol=1e-5)
    assert any(sliced)


def test_gradients_are_right_where_a_slice_is_impossible(sliced):
    data = cases(net := web(6))
    found, expected = (
        jax.jit(jax.grad(lambda net, budget=budget: jbn.log_prob(net, data, memory_budget=budget)[:-1].sum()))(net)
        for budget in (BUDGET * 2 // 3, 2**30)
    )
    for v in net.variables:
        assert_allclose(found.table(v), expected.table(v), rtol=1e-4, atol=1e-4)
    assert any(sliced)


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit])
def test_slices_far_below_the_range_of_a_float(transform, sliced):
    jbn.clear_caches()  # the plain call plans the traced call's slices too, and the spy sees a plan only once
    base = web(7)
    nodes = [jbn.Node(v, base[v], parents=base.parents(v), states=base.states(v)) for v in base.variables]
    rare = [binary(f"R{i}", [1e-30, 2e-30] if i % 2 else [2e-30, 1e-30], "A") for i in range(14)]
    net, seen = jbn.network([*nodes, *rare]), dict.fromkeys(base.variables[5:], 0)
    data = net.encode(seen | {node.name: [1, 1] for node in rare})
    found = transform(lambda data: jbn.marginals(net, data, targets=[*"ABCDE"], memory_budget=BUDGET + 4_000))(data)
    joint = oracle.joint(base, base.encode(seen))
    assert_allclose(found["C"][1], oracle.over(base, joint, "C") / joint.sum(), atol=1e-6)
    assert_allclose(found.log_evidence[1], np.log(joint.sum()) + 7 * np.log(2e-60), rtol=1e-6)
    assert any(sliced)


def test_too_many_operations_are_refused():
    with pytest.raises(jbn.IntractableError, match=r"no slicing fits in 2\^36 operations"):
        jbn.marginals(grid(16), memory_budget=200_000)
