"""Parents several steps back, against the unrolled network."""

import json
import pickle

import jax
import numpy as np
import pytest

import jbn
from jbn import LinearGaussian, Node, Table, dynamic
from jbn.dynamic import Previous

KEY = jax.random.key(0)


def table(seed, *shape):
    return Table(np.random.default_rng(seed).dirichlet(np.full(shape[-1], 2.0), shape[:-1]))


def discrete():
    """A skips its lag 2, B has a lag of its own, and C's parents differ in the first step."""
    a, b = {"states": [0, 1]}, {"states": [0, 1, 2]}
    first = [Node("A", table(0, 2), **a), Node("B", table(1, 2, 3), parents=["A"], **b), Node("C", table(2, 2), **a)]
    later = [
        Node("A", table(3, 2, 2, 2), parents=[Previous("A", 3), Previous("A")], **a),
        Node("B", table(4, 2, 3, 3), parents=["A", Previous("B", 3)], **b),
        Node("C", table(5, 3, 2, 2), parents=["B", Previous("A")], **a),
    ]
    return dynamic.network(first, later)


def gaussian():
    first = [Node("x", LinearGaussian([], 1, 2)), Node("y", LinearGaussian([0.5], 0, 1), parents=["x"])]
    later = [
        Node("x", LinearGaussian([0.5, -0.3], 0.2, 0.7), parents=[Previous("x"), Previous("y", 2)]),
        Node("y", LinearGaussian([1.0, 0.4], -0.1, 0.5), parents=["x", Previous("x", 3)]),
    ]
    return dynamic.network(first, later)


def switching():
    """A Markov-switching autoregression."""
    first = [Node("S", table(0, 2), states=[0, 1]), Node("y", LinearGaussian([], [0, 1], 2), parents=["S"])]
    regression = LinearGaussian([[0.5, -0.3], [-0.2, 0.6]], [0, 1], [0.5, 1])
    later = [
        Node("S", table(1, 2, 2), parents=[Previous("S")], states=[0, 1]),
        Node("y", regression, parents=["S", Previous("y"), Previous("y", 2)]),
    ]
    return dynamic.network(first, later)


CASES = {
    "discrete": (discrete, {"B": [0, None, 2, 1, None, 0], "C": [1, 0, None, 1, 1, 0]}),
    "gaussian": (gaussian, {"y": [0.3, None, -1.0, 0.8, None, 1.5]}),
    "switching": (switching, {"y": [0.3, 1.2, -1.0, 0.8, 2.0, 1.5]}),
}
each_case = pytest.mark.parametrize("case", CASES)


def flat(sequence, steps=None):
    return {f"{v}[{t}]": x for v, column in sequence.items() for t, x in enumerate(column[:steps]) if x is not None}


def numbers(posterior):
    return (
        np.asarray(posterior)
        if isinstance(posterior, jax.Array)
        else np.stack([posterior.mean, posterior.variance], -1)
    )


def close(actual, expected, tolerance=2e-5):
    np.testing.assert_allclose(actual, expected, atol=tolerance, rtol=tolerance)


def test_a_variable_keeps_its_first_cpd_until_all_its_parents_exist():
    dbn = discrete()
    net = dynamic.unroll(dbn, 5)
    assert [net.parents(f"A[{t}]") for t in range(5)] == [(), (), (), ("A[0]", "A[2]"), ("A[1]", "A[3]")]
    assert [net.parents(f"C[{t}]") for t in range(3)] == [(), ("B[1]", "A[0]"), ("B[2]", "A[1]")]
    close(net.table("B[2]"), dbn.initial.table("B"))
    close(net.table("B[3]"), dbn["B"].probs)
    assert len(net.variables) == 15
    assert dbn.variables == dbn.initial.variables == ("A", "B", "C")
    assert dbn.transition.variables == ("A", "B", "C", "A[t-1]", "A[t-3]", "B[t-3]")
    assert dbn.num_parameters == (1 + 4 + 1) + (4 + 12 + 6)
    assert [(x.variable, x.lag) for x in dbn.parents("A")] == [("A", 3), ("A", 1)]


@each_case
def test_smoothing_sequences_of_unequal_length(case):
    dbn, sequence = CASES[case][0](), CASES[case][1]
    smoothed = dynamic.smooth(dbn, [{v: x[:n] for v, x in sequence.items()} for n in (6, 2)])
    for row, steps in enumerate((6, 2)):
        exact = jbn.marginals(dynamic.unroll(dbn, 6), flat(sequence, steps))
        close(smoothed.log_evidence[row], exact.log_evidence)
        for v in dbn.variables:
            close(numbers(smoothed[v])[row, :steps], [numbers(exact[f"{v}[{t}]"]) for t in range(steps)])


@pytest.mark.slow
@each_case
def test_filtering_in_one_pass_and_step_by_step(case):
    dbn, sequence = CASES[case][0](), CASES[case][1]
    net, filtered, belief = dynamic.unroll(dbn, 7), dynamic.filter(dbn, sequence), None
    for t in range(6):
        belief = dynamic.filter_step(dbn, belief, {v: x[t] for v, x in sequence.items()})
        exact = jbn.marginals(net, flat(sequence, t + 1))
        close(belief.log_evidence, exact.log_evidence)
        for v in dbn.variables:
            close(numbers(filtered[v])[t], numbers(exact[f"{v}[{t}]"]))
            close(numbers(belief[v]), numbers(exact[f"{v}[{t}]"]))
    predicted = dynamic.predict(dbn, sequence, 1)
    for v in dbn.variables:
        close(numbers(predicted[v])[0], numbers(exact[f"{v}[6]"]))


@pytest.mark.big
@each_case
def test_filter_step_in_a_scan(case):
    dbn, sequence = CASES[case][0](), CASES[case][1]
    data = dbn.encode(sequence)
    first = dynamic.filter_step(dbn, None, data[0])
    last, _ = jax.lax.scan(lambda belief, x: (dynamic.filter_step(dbn, belief, x), None), first, data[1:])
    close(last.log_evidence, dynamic.log_prob(dbn, sequence))


@pytest.mark.parametrize("case", ["discrete", pytest.param("switching", marks=pytest.mark.big)])
def test_the_best_path(case):
    dbn, sequence = CASES[case][0](), CASES[case][1]
    best, exact = dynamic.most_probable(dbn, sequence), jbn.most_probable(dynamic.unroll(dbn, 6), flat(sequence))
    close(best.log_prob, exact.log_prob)
    hidden = dbn.variables[0]
    assert best.data[hidden].tolist() == [int(exact.data[f"{hidden}[{t}]"]) for t in range(6)]


@pytest.mark.parametrize("case", ["switching", *(pytest.param(x, marks=pytest.mark.big) for x in list(CASES)[:2])])
def test_samples_and_particles(case):
    dbn, sequence = CASES[case][0](), CASES[case][1]
    drawn, prior = dynamic.sample(KEY, dbn, 6, 40_000), jbn.marginals(dynamic.unroll(dbn, 6))
    estimate, filtered = dynamic.particle_filter(KEY, dbn, sequence, 40_000), dynamic.filter(dbn, sequence)
    assert drawn.variables == estimate.variables == dbn.variables
    for v in dbn.variables:
        x, count = np.asarray(drawn[v]), len(dbn.states(v))
        moments = np.eye(count)[x].mean(0) if count else np.stack([x.mean(0), x.var(0)], -1)
        close(moments, [numbers(prior[f"{v}[{t}]"]) for t in range(6)], 0.03)
        close(numbers(estimate[v]), numbers(filtered[v]), 0.04)


@pytest.mark.parametrize(
    "case",
    [
        pytest.param("switching", marks=pytest.mark.slow),
        *(pytest.param(x, marks=pytest.mark.big) for x in list(CASES)[:2]),
    ],
)
def test_gradients_through_replace(case):
    dbn, sequence = CASES[case][0](), CASES[case][1]
    cpds = (
        {"B": dbn["B"], "B[0]": dbn.initial["B"]} if case == "discrete" else {"y": dbn["y"], "y[0]": dbn.initial["y"]}
    )
    data = dbn.encode(sequence)
    gradient = jax.jit(jax.grad(lambda x, data: dynamic.log_prob(dbn.replace(x), data)))(cpds, data)
    exact = jax.jit(jax.grad(lambda x: jbn.log_prob(dynamic.unroll(dbn.replace(x), 6), flat(sequence))))(cpds)
    assert all(np.any(x) for x in jax.tree.leaves(exact) if x.size)
    jax.tree.map(lambda x, y: close(x, y, 2e-4), gradient, exact)


def test_an_observed_seasonal_chain_needs_no_joint_interface():
    """The window has 4^24 states."""
    states = list(range(4))
    later = Node("A", table(1, 4, 4, 4), parents=[Previous("A"), Previous("A", 24)], states=states)
    dbn = dynamic.network([Node("A", table(0, 4), states=states)], [later])
    x = np.random.default_rng(0).integers(0, 4, 600)
    first, probs = np.asarray(dbn.initial.table("A"), float), np.asarray(dbn["A"].probs, float)
    close(dynamic.log_prob(dbn, {"A": x}), np.log(first[x[:24]]).sum() + np.log(probs[x[23:-1], x[:-24], x[24:]]).sum())
    counts = np.zeros((4, 4, 4))
    np.add.at(counts, (x[23:-1], x[:-24], x[24:]), 1)
    close(dynamic.fit_em(dbn, {"A": x}).network["A"].probs, counts / counts.sum(-1, keepdims=True))


def test_a_gap_that_a_later_step_needs_is_named():
    with pytest.raises(jbn.IntractableError, match="'y' is continuous, unobserved in step 2"):
        dynamic.log_prob(switching(), {"y": [0.1, 0.2, None, 0.3, 0.4]})


@each_case
def test_saving_and_drawing(case, tmp_path):
    dbn = CASES[case][0]()
    jbn.write(dbn, path := tmp_path / "lags.json")
    assert json.loads(path.read_text())["version"] == 2
    for loaded in (jbn.read(path), pickle.loads(pickle.dumps(dbn))):
        assert jax.tree.structure(loaded) == jax.tree.structure(dbn)
        assert all(map(np.array_equal, jax.tree.leaves(loaded), jax.tree.leaves(dbn)))
    jbn.write(jbn.examples.umbrella(), path)
    assert json.loads(path.read_text())["version"] == 1


def test_only_the_parents_are_drawn_and_other_formats_refuse(tmp_path):
    drawn = jbn.plot.graph(discrete())._repr_svg_()
    assert "A[t-3]" in drawn
    assert "A[t-2]" not in drawn
    with pytest.raises(jbn.FormatError, match=r"only for a lag of 1.*A\[t-3\]"):
        jbn.write(discrete(), tmp_path / "lags.xdsl")


def test_faults():
    for lag in (0, -1, 1.5, True, 10**6):
        with pytest.raises(jbn.ArgumentError, match="lag"):
            Previous("A", lag)
    assert pickle.loads(pickle.dumps(Previous("A", 2))).lag == 2
    root, child, both = LinearGaussian([], 0, 1), LinearGaussian([1], 0, 1), LinearGaussian([1, 1], 0, 1)
    first = [Node("x", root), Node("y", child, parents=["x"])]
    with pytest.raises(jbn.ModelError, match=r"In step 1 the parents of 'y' are still.*cycle"):
        dynamic.network(
            first, [Node("x", both, parents=["y", Previous("x")]), Node("y", child, parents=[Previous("y", 2)])]
        )
    short = dynamic.network(first, [Node("x", child, parents=[Previous("x")])])
    with pytest.raises(jbn.ArgumentError, match="what filter_step last returned"):
        dynamic.filter_step(gaussian(), dynamic.filter_step(short, None, {}), {})


def test_a_variable_may_still_be_named_like_a_lag():
    root, child = LinearGaussian([], 0, 1), LinearGaussian([1], 0, 1)
    dbn = dynamic.network([], [Node("x[t-2]", root), Node("x", child, parents=["x[t-2]"])])
    assert dynamic.unroll(dbn, 1).parents("x[0]") == ("x[t-2][0]",)
    with pytest.raises(jbn.ModelError, match="Rename it"):
        dynamic.network([], [Node("x[t-2]", root), Node("x", child, parents=[Previous("x", 2)])])


def test_replace():
    dbn = discrete()
    tree = jbn.Tree("A", {0: [0.1, 0.2, 0.7], 1: [1, 0, 0]})
    changed = dbn.replace({"B[0]": tree, "C": table(9, 3, 2, 2)})
    close(changed.initial.table("B"), [[0.1, 0.2, 0.7], [1, 0, 0]])
    close(changed["C"].probs, table(9, 3, 2, 2).probs)
    close(changed["B"].probs, dbn["B"].probs)
    with pytest.raises(jbn.ArgumentError, match="one CPD for all steps"):
        jbn.examples.umbrella().replace({"Umbrella[0]": table(0, 2, 2)})
    with pytest.raises(jbn.Error, match=r"A\[t-1\]"):
        dbn.replace({"A[t-1]": table(0, 2)})


@pytest.mark.big
def test_many_observed_variables_are_read_from_the_data():
    names, codes = [f"v{i}" for i in range(30)], np.random.default_rng(0).integers(0, 2, (30, 6))
    first = [Node(v, Table([0.5, 0.5]), states=[0, 1]) for v in names]
    later = [Node(v, Table([[0.9, 0.1], [0.1, 0.9]]), parents=[Previous(v)], states=[0, 1]) for v in names]
    expected = 30 * np.log(0.5) + np.log(np.where(np.diff(codes), 0.1, 0.9)).sum()
    value = dynamic.log_prob(dynamic.network(first, later), dict(zip(names, codes, strict=True)))
    assert value == pytest.approx(expected, rel=1e-5)
