"""What is particular to each compact kind, and to many parents."""

import functools
import itertools

import jax
import numpy as np
import oracle
import pytest
from kinds import KINDS, Logistic, pair, table_of
from models import binary
from numpy.testing import assert_allclose

import jbn
from jbn import Deterministic, NoisyMax, NoisyOr, Tree


def with_causes(cpd, count, prior=0.1, states=(0, 1)):
    causes = [binary(f"X{i}", prior) for i in range(count)]
    return jbn.network([*causes, jbn.Node("Y", cpd, parents=[cause.name for cause in causes], states=states)])


def decision_list(count):
    """The first cause that is on sets the chance."""
    return functools.reduce(
        lambda rest, i: Tree(f"X{i}", {1: [1 - i / count, i / count], 0: rest}), reversed(range(count)), [0.5, 0.5]
    )


def test_fever():
    causes = {"Cold": [0, 0, 1, 1, 1], "Flu": [0, 1, 0, 1, 1], "Malaria": [0, 1, 1, 0, 1]}
    assert_allclose(
        jbn.query(jbn.examples.fever(), "Fever", causes).values[:, 0], [1, 0.02, 0.06, 0.12, 0.012], rtol=1e-5
    )


def test_forty_parents():
    net = with_causes(NoisyOr([0.5] * 40), 40)
    assert_allclose(jbn.query(net, "Y").values[1], 0.871488, rtol=1e-5)
    assert net.num_parameters == 81
    with pytest.raises(jbn.IntractableError, match=r"'Y'.*2\^41 entries"):
        net.table("Y")
    assert_allclose(jbn.most_probable(net, {"Y": 0}).log_prob, 40 * np.log(0.9), rtol=1e-5)
    with pytest.raises(jbn.IntractableError):
        jbn.most_probable(net, {"Y": 1})


def test_a_rare_effect_of_a_thousand_causes_keeps_its_digits():
    net = with_causes(NoisyOr([1e-6] * 1_000), 1_000, 1e-9)
    found = jbn.marginals(net, {"Y": 1})
    assert_allclose([found.log_evidence, found["X500"][1]], [np.log(1e-12), 1e-3], rtol=1e-5)


@pytest.mark.parametrize("seed", range(10))
def test_explanations_of_a_noisy_or_network_against_enumeration(seed):
    rng, diseases = np.random.default_rng(seed), [f"D{i}" for i in range(5)]
    compact, plain = [binary(v, rng.uniform(0.05, 0.5)) for v in diseases], []
    for i in range(4):
        parents, strengths, leak = (
            rng.permutation(diseases)[:3].tolist(),
            rng.choice([0, 0.3, 0.6, 1], 3),
            0.05 * (i % 2),
        )
        compact.append(jbn.Node(f"F{i}", NoisyOr(strengths, leak), parents=parents, states=[0, 1]))
        off = [(1 - leak) * np.prod(1 - strengths * x) for x in itertools.product([0, 1], repeat=3)]
        plain.append(binary(f"F{i}", 1 - np.array(off), *parents))
    net, evidence = jbn.network(compact), {"F0": 0, "F1": 1, "F3": 1}
    joint = oracle.joint(jbn.network([*compact[:5], *plain]), net.encode(evidence))
    best = jbn.most_probable(net, evidence)
    assert_allclose([np.exp(best.log_prob), joint[tuple(best.data.codes.tolist())]], joint.max(), rtol=1e-5)


def test_negative_findings_link_no_diseases():
    rng, diseases = np.random.default_rng(0), [f"D{i}" for i in range(60)]
    strengths, nodes = np.zeros((50, 60)), [binary(v, 0.2) for v in diseases]
    for i, row in enumerate(strengths):
        row[parents := rng.permutation(60)[:12]] = rng.uniform(0.05, 0.3, 12)
        nodes.append(
            jbn.Node(f"F{i}", NoisyOr(row[parents], 0.01), parents=[diseases[p] for p in parents], states=[0, 1])
        )
    net, evidence = jbn.network(nodes), {f"F{i}": int(i == 0) for i in range(50)}
    unknown, negative = (0.2 * np.prod(1 - rows, 0) for rows in (strengths[1:], strengths))
    totals = np.prod(0.8 + unknown), 0.99 * np.prod(0.8 + negative)
    right = (totals[0] * unknown / (0.8 + unknown) - totals[1] * negative / (0.8 + negative)) / (totals[0] - totals[1])
    found = jbn.marginals(net, evidence, targets=diseases)
    assert_allclose([found[v][1] for v in diseases], right, rtol=1e-4)
    both = jbn.marginals(net, {**evidence, "F1": [0, None]}, targets=diseases, memory_budget=2**26)
    assert_allclose([both[v][0, 1] for v in diseases], right, rtol=1e-4)
    draws = jbn.posterior_sampling(jax.random.key(0), net, evidence, 20_000)
    assert_allclose(np.asarray(draws.data.codes)[:, :60].mean(0), right, atol=0.01)


@pytest.mark.slow
def test_a_wide_noisy_or_is_learned():
    truth = np.linspace(0.1, 0.9, 30)
    net = with_causes(NoisyOr(truth, 0.05), 30, 0.05)
    fitted = jbn.fit(net, jbn.sample(jax.random.key(0), net, 60_000))["Y"]
    assert_allclose([*fitted.strengths, fitted.leak], [*truth, 0.05], atol=0.05)


def test_a_tree_over_thirty_parents():
    net = with_causes(decision_list(30), 30)
    assert net["Y"].leaves.shape == (31, 2)
    assert jbn.plan(net).operations < 5_000
    right = sum(0.9**i * 0.1 * i / 30 for i in range(30)) + 0.9**30 * 0.5
    assert_allclose(jbn.query(net, "Y").values[1], right, rtol=1e-5)
    reports = list(net["Y"].independences())
    assert len(reports) == 29
    assert ({"X0": "0", "X1": "1"}, tuple(f"X{i}" for i in range(2, 30))) in reports


@pytest.mark.parametrize("seed", range(20))
def test_random_decision_graphs(seed):
    """Branches test the parents in any order, some more than once, and share their subtrees."""
    rng = np.random.default_rng(seed)
    pool = [(Tree.leaf(row), lambda x, row=row: row) for row in rng.dirichlet(np.ones(3), 4)]
    for _ in range(12):
        axis, (off, on) = rng.integers(9), (pool[i] for i in (rng.integers(len(pool)), -1))
        pool.append((Tree(f"X{axis}", {0: off[0], 1: on[0]}), lambda x, a=axis, f=(off[1], on[1]): f[x[a]](x)))
    net = with_causes(pool[-1][0], 9, 0.4, range(3))
    table = table_of((2,) * 9 + (3,), lambda *x: pool[-1][1](x))
    assert_allclose(net.table("Y"), table, atol=1e-6)
    assert_allclose(jbn.query(net, "Y"), jbn.query(net.replace({"Y": jbn.Table(table)}), "Y"), atol=1e-6)
    for context, parents in itertools.islice(net["Y"].independences(), 3):
        assert jbn.independence.independent(net, "Y", parents, evidence=context)


def test_a_branch_that_cannot_be_reached_may_be_left_out():
    inner = Tree("X0", {1: [0.2, 0.8]})
    assert_allclose(with_causes(Tree("X0", {0: [1, 0], 1: inner}), 1).table("Y"), [[1, 0], [0.2, 0.8]])


def test_learning_a_tree():
    net, plain = pair("tree")
    rows = jbn.sample(jax.random.key(0), plain, 40_000)
    node = jbn.fit_tree(rows, "Y", ["A", "B", "C"])
    assert len(node.cpd.leaves) <= 7
    assert_allclose(net.replace({"Y": node.cpd}).table("Y"), KINDS["tree"][1], atol=0.05)
    bits = dict(zip("ABN", np.random.default_rng(0).integers(2, size=(3, 400)), strict=True))
    assert len(jbn.fit_tree(bits, "N", ["A", "B"]).cpd.leaves) == 1
    assert len(jbn.fit_tree({**bits, "Y": bits["A"] ^ bits["B"]}, "Y", ["A", "B"]).cpd.leaves) == 4
    belief = jbn.posterior(net, rows, prior=jbn.Dirichlet(1.0))
    assert_allclose(belief.mean()["Y"].leaves, net["Y"].leaves, atol=0.03)


@pytest.mark.parametrize(
    ("gate", "chance"),
    [("or", 1 - 0.97**100), ("max", 1 - 0.97**100), ("xor", (1 - 0.94**100) / 2), ("sum", 1 - 0.97**100)],
)
def test_gates_with_a_hundred_parents(gate, chance):
    assert_allclose(jbn.query(with_causes(Deterministic(gate), 100, 0.03), "Y").values[1], chance, rtol=1e-5)


@pytest.mark.parametrize("gate", ["and", "min"])
def test_all_of_a_hundred_parents(gate):
    assert_allclose(jbn.log_prob(with_causes(Deterministic(gate), 100), {"Y": 1}), 100 * np.log(0.1), rtol=1e-5)


def test_rows_that_contradict_a_gate_are_reported():
    with pytest.warns(jbn.FitWarning, match="contradict a Deterministic CPD: 1"):
        jbn.fit(with_causes(Deterministic("or"), 2), {"X0": [0, 1], "X1": [1, 0], "Y": [1, 0]})


def test_sensitivity_to_a_strength():
    found = jbn.sensitivity.derivatives(jbn.examples.fever(), jbn.Is("Fever", 1), {"Cold": 1, "Flu": 1, "Malaria": 0})
    assert_allclose(found["Fever"][:, 1], [0.2, 0.6, 0, 0.12], atol=1e-6)


@pytest.mark.parametrize(
    ("cpd", "message"),
    [
        (NoisyOr([0.5, 1.5]), "for 'X1' the strength 1.5"),
        (NoisyOr([0.5, np.nan]), "strength nan"),
        (NoisyOr([0.5, 0.5], -0.1), "the leak -0.1"),
        (NoisyOr([0.5]), "one strength for each parent"),
        (NoisyMax([[0.5, 0.5]]), "list of 2 effects"),
        (NoisyMax([[0.5, 0.5], [0.5, 0.6]]), "only X1=1.*sums to 1.1"),
        (NoisyMax([[0.5, 0.5], np.eye(2)]), r"for 'X1' an effect of shape \(1, 2\)"),
        (Tree("X0", {0: [1, 0]}), "no branch for '1' where it tests 'X0'"),
        (Tree("Q", {...: [1, 0]}), "tests 'Q', which is not among its parents"),
        (Tree("X0", {2: [1, 0], ...: [1, 0]}), "2 is not a state of 'X0'"),
        (Tree("X0", {(0, 1): [1, 0], 1: [1, 0]}), "two branches for X0=1"),
        (Tree("X0", {...: [1, 0, 0]}), "at each leaf"),
        (Tree("X0", {0: [1, 0], 1: [2, 0]}), "leaf=1.*sums to 2"),
        (Deterministic("nand"), "the gates are"),
        (Deterministic(lambda a, b: a + b), r"gives 2 for \(1, 1\)"),
        (Deterministic(lambda a, b: "yes"), "must give a position"),
        (Logistic(np.array([np.nan, 0]), 0.0), "holds nan"),
        (jbn.CPD(), "no method log_probs"),
        (type("Loose", (jbn.CPD,), {"log_probs": lambda self, parents: parents})(), "no pytree"),
    ],
)
def test_errors_name_the_node(cpd, message):
    with pytest.raises(jbn.ModelError, match=message) as caught:
        with_causes(cpd, 2)
    assert "'Y'" in str(caught.value)
    assert caught.value.variable == "Y"


def test_other_errors():
    with pytest.raises(jbn.ModelError, match="For more, use NoisyMax"):
        with_causes(NoisyOr([0.5]), 1, states=range(3))
    with pytest.raises(jbn.ArgumentError, match="positions, not labels"):
        with_causes(Deterministic(lambda x: x == "1"), 1)
    for cpd in (Deterministic(max), Logistic(np.zeros(40), 0.0)):
        with pytest.raises(jbn.IntractableError, match="'Y'"):
            with_causes(cpd, 40)
    with pytest.raises(jbn.ArgumentError, match="conjugate to the CPD of 'Fever'"):
        jbn.posterior(jbn.examples.fever(), None, prior=jbn.Dirichlet(1.0))


@pytest.mark.parametrize("kind", ["tree", "or", "xor"])
def test_the_explanation_of_a_wide_tree_or_gate_is_cheap(kind):
    tree, names = jbn.Tree.leaf([0.5, 0.5]), [f"X{i}" for i in range(40)]
    for name in names:
        tree = jbn.Tree(name, {0: tree, 1: [0.2, 0.8]})
    child = jbn.Node("Y", tree if kind == "tree" else jbn.Deterministic(kind), parents=names, states=(0, 1))
    net = jbn.network([*(binary(name, 0.3 if name == "X7" else 0.1) for name in names), child])
    best = jbn.most_probable(net, {"Y": 1})
    on = [] if kind == "tree" else [7]
    assert np.flatnonzero(best.data.codes[:40]).tolist() == on
    assert best.log_prob == pytest.approx(np.log(0.9**39 * (0.7 * 0.5 if kind == "tree" else 0.3)), abs=1e-5)


def test_a_parent_that_is_tested_again_below_the_other_labels():
    inner = jbn.Tree("A", {"no": [0.5, 0.5], "yes": [0.2, 0.8]})
    tree = jbn.Tree("A", {"no": jbn.Tree("B", {"no": [1, 0], "yes": [0, 1]}), ...: inner})
    assert [tuple(found) for found in tree.independences()] == [({"A": "yes"}, ("B",))]


def test_a_gradient_has_no_table_for_a_compact_cpd():
    gradient = jax.grad(lambda net: jbn.log_prob(net, {"Fever": 1}))(jbn.examples.fever())
    with pytest.raises(jbn.ArgumentError, match=r"gradient\['Fever'\]"):
        gradient.table("Fever")


@pytest.mark.parametrize(
    "cpd",
    [jbn.NoisyMax(np.array(0.5)), jbn.Deterministic(lambda a: a), jbn.Deterministic(lambda a, b: jax.numpy.ones(2))],
)
def test_misshapen_cpds_name_their_node(cpd):
    with pytest.raises(jbn.ModelError, match="'Y'"):
        jbn.network([binary("A", 0.5), binary("B", 0.5), jbn.Node("Y", cpd, parents=["A", "B"], states=(0, 1))])


def test_a_traced_gradient_has_no_table_of_a_compact_cpd():
    net = jbn.examples.fever()
    gradient = jax.grad(jbn.log_prob)(net, {"Fever": 1})
    with pytest.raises(jbn.ArgumentError, match="This is a gradient"):
        gradient.table("Fever")
    table = jax.jit(lambda net: net.table("Fever"))
    assert np.isnan(table(gradient)).all()
    np.testing.assert_allclose(table(net), net.table("Fever"), atol=1e-6)
