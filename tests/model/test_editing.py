"""Nodes, names, edges and states of a network, against the enumerated joint and the joint normal."""

import pickle

import jax
import numpy as np
import pytest
from every_cpd import numeric_kinds, ranked
from hybrids import normal, random_hybrid, solve
from kinds import KINDS, pair
from marginal_oracles import joint, mixture
from models import binary, random_network
from numeric import coin
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import jbn
from jbn import Node

STUDENT, HARVEST = jbn.examples.student(), jbn.examples.harvest()
NUMERIC = numeric_kinds()


def assert_same(a, b):
    assert jax.tree.structure(a) == jax.tree.structure(b)
    for v in a.variables:
        for x, y in zip(jax.tree.leaves(a[v]), jax.tree.leaves(b[v]), strict=True):
            assert_array_equal(x, y, strict=True)


@pytest.mark.parametrize("kind", [*KINDS, "numeric", pytest.param("ranked", marks=pytest.mark.big)])
def test_nodes_and_names_round_trip(kind):
    net = pair(kind)[0] if kind in KINDS else NUMERIC if kind == "numeric" else ranked()
    assert_same(jbn.network(net.nodes), net)
    assert_same(net.with_nodes(net.nodes[::2]), net)
    rotation = dict(zip(net.variables, [*net.variables[1:], net.variables[0]], strict=True))
    renamed = net.rename(rotation)
    assert set(renamed.dag.edges) == {(rotation[a], rotation[b]) for a, b in net.dag.edges}
    assert_same(jbn.network(renamed.nodes).rename({new: old for old, new in rotation.items()}), net)


def test_nodes_are_a_sequence_that_knows_names():
    nodes = STUDENT.nodes
    assert [node.name for node in nodes] == [node.name for node in reversed(nodes)][::-1] == list(STUDENT.variables)
    assert (len(nodes), nodes["Grade"].parents, nodes[-1].name) == (5, STUDENT.parents("Grade"), STUDENT.variables[-1])
    assert ("Grade" in nodes, nodes[0] in nodes, "Job" in nodes) == (True, True, False)
    assert jbn.network(nodes + [binary("Job", 0.5)]).variables[-1] == "Job"  # noqa: RUF005


def test_a_node_is_found_where_it_is_said_to_be():
    assert [STUDENT.nodes.index(node) for node in STUDENT.nodes] == [0, 1, 2, 3, 4]
    assert (STUDENT.nodes.count(STUDENT.nodes[1]), STUDENT.nodes.count("Job")) == (1, 0)


def test_a_share_may_come_from_a_query():
    share = jbn.query(STUDENT, "Difficulty").values[1]
    assert_allclose(STUDENT.with_state("Intelligence", 2, share=share).table("Intelligence")[-1], share, rtol=1e-6)


def test_a_node_takes_other_states_together_with_its_children():
    grade = Node("Grade", jbn.Table([[0.4, 0.6], [0.9, 0.1]]), parents=["SAT"], states=["pass", "fail"])
    with pytest.raises(jbn.ModelError, match="replace its children 'Letter'"):
        STUDENT.with_nodes([grade])
    nodes = {node.name: node for node in [*STUDENT.nodes, grade, binary("Letter", [0.8, 0.1], "Grade")]}
    assert_same(STUDENT.with_nodes([grade, nodes["Letter"]]), jbn.network(nodes.values()))
    measured = STUDENT.with_nodes(normal("SAT", [], [900, 1300], 100, "Intelligence"))
    assert (measured.variables, measured.states("SAT")) == (STUDENT.variables, ())
    assert_same(measured.with_nodes(STUDENT.nodes["SAT"]), STUDENT)


def test_a_tree_follows_new_names_and_labels():
    net, dense = pair("tree")
    renamed = net.rename({"A": "C", "C": "A"}).rename_states({"A": list("wxyz"), "C": {1: 2, 2: 1}})
    assert next(renamed["Y"].independences()).context == {"A": "w"}
    assert renamed.states("C") == ("0", "2", "1", "3")
    assert_allclose(joint(jbn.network(renamed.nodes)), joint(dense), rtol=1e-6)


def missing_edges(dag):
    return [
        (a, b)
        for a in dag.variables
        for b in dag.variables
        if a != b and a not in dag.parents(b) and b not in dag.ancestors(a)
    ]


@pytest.mark.parametrize("kind", KINDS)
def test_edges_and_states_of_compact_cpds_agree_with_their_tables(kind):
    net, dense = (
        x.with_nodes([binary("D", 0.3), Node("E", jbn.Table([0.2, 0.3, 0.5]), states=range(3))]) for x in pair(kind)
    )
    edits = [
        lambda x: x.with_edge("E", "Y"),
        lambda x: x.without_edge("B", "Y"),
        lambda x: x.without_edge("A", "B").without_edge("B", "Y"),
        lambda x: x.without_edge("A", "Y", at=1),
        lambda x: x.with_state("Y", "new", like=1, share=0.25),
        *(lambda x, v=v: x.with_state(v, "new", share=0.25) for v in "AB"),
        *(lambda x, like=like: x.with_state("B", "new", like=like, share=0.25) for like in (0, 1)),
        *(lambda x, v=v, state=state: x.without_state(v, state) for v in "AB" for state in (0, 1)),
    ]
    if kind not in ("gate", "function"):
        edits.append(lambda x: x.without_state("Y", 0))
    for edit in edits:
        assert_allclose(joint(edit(net)), joint(edit(dense)), rtol=1e-5)
    if kind != "own":
        for edited in (
            net.with_edge("D", "Y"),
            net.with_edge("D", "Y").without_edge("D", "Y"),
            net.without_state("A", 1),
        ):
            assert type(edited["Y"]) is type(net["Y"]) or (kind, len(edited.states("A"))) in [
                ("noisy-or", 1),
                ("descending", 1),
            ]


@pytest.mark.parametrize("seed", range(8))
def test_edges_of_tables(seed):
    net = random_network(rng := np.random.default_rng(seed))
    edge = rng.choice(missing_edges(net.dag))
    assert_allclose(joint(net.with_edge(*edge)), joint(net), rtol=1e-6)
    assert_same(net.with_edge(*edge).without_edge(*edge), net)
    for parent, child in net.dag.edges:
        fewer = net.without_edge(parent, child)
        family = joint(net, [*fewer.parents(child), child])
        assert_allclose(np.asarray(fewer.table(child)) * family.sum(-1, keepdims=True), family, rtol=1e-5)
        held = net.without_edge(parent, child, at="s0").table(child)
        assert_allclose(held, np.asarray(net.table(child)).take(0, net.parents(child).index(parent)), rtol=1e-6)


@pytest.mark.parametrize("seed", [*range(3), *(pytest.param(i, marks=pytest.mark.big) for i in range(3, 60))])
def test_edges_of_linear_gaussians(seed):
    net = random_hybrid(rng := np.random.default_rng(seed))
    edge = rng.choice([(a, b) for a, b in missing_edges(net.dag) if not net.states(b)])
    assert_allclose(mixture(net.with_edge(*edge), net.variables), mixture(net, net.variables), rtol=1e-5)
    assert_same(net.with_edge(*edge).without_edge(*edge), net)
    for parent, child in (edge for edge in net.dag.edges if not net.states(edge[1])):
        # Least squares is the one regression that keeps the first two moments of the smaller family.
        fewer = net.without_edge(parent, child)
        family = [*fewer.parents(child), child]
        assert_allclose(mixture(fewer, family), mixture(net, family), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("child", ["Grade", "Letter"])
def test_a_table_with_a_continuous_parent_becomes_a_softmax(child):
    net = jbn.network([normal("X", [], 0, 1), *STUDENT.nodes])
    logistic = net.with_edge("X", child)
    expected = solve(net, net.encode({"X": 2})).weights
    assert_allclose(solve(logistic, logistic.encode({"X": 2})).weights, expected, rtol=1e-5)
    assert_allclose(logistic.without_edge("X", child).table(child), STUDENT.table(child), rtol=1e-5)


def test_every_regression_takes_an_edge_and_gives_it_back():
    net = NUMERIC.with_nodes([coin("D"), normal("W", [], 0, 1)])
    children = [v for v in NUMERIC.variables if v not in ("Z", "K", "formula", "custom")]
    edges = [(parent, child) for child in children for parent in "DW" if (parent, child) != ("W", "uniform")]
    edited = net
    for edit in (jbn.Network.with_edge, jbn.Network.without_edge):
        for edge in edges:
            edited = edit(edited, *edge)
    assert_same(edited, net)
    assert net.with_edge("W", "rate").to_frame("rate").to_dict("records") == [{"X": 0.5, "W": 0, "bias": 1}]
    assert net.with_edge("W", "formula").to_frame("formula").equals(net.to_frame("formula"))


@pytest.mark.parametrize(
    ("parent", "child", "at", "expected"),
    [
        ("X", "poisson", 2, {"bias": [0.5, 0.75]}),
        ("Z", "gamma", "b", {"X": [-0.25], "bias": [1.25], "shape": [2.5]}),
        ("gamma", "rate", np.e, {"X": [0.5], "bias": [2]}),
        ("poisson", "successes", 7, {"X": [0.5], "bias": [1], "trials": [7]}),
        ("X", "total", 2, {"bias": [2], "shape": [2]}),
        ("X", "probit", 1, {"0": [stats.norm.cdf(-1.5)], "1": [stats.norm.cdf(1.5)]}),
        ("X", "softmax", 1, dict(zip("abc", special.softmax([0, 1.5, 1])[:, None], strict=True))),
    ],
)
def test_a_parent_held_at_a_value(parent, child, at, expected):
    frame = NUMERIC.without_edge(parent, child, at=at).to_frame(child)
    assert list(frame) == list(expected)
    assert_allclose(frame.values.T, list(expected.values()), rtol=1e-6)


@pytest.mark.parametrize("parent", [Node("D", jbn.Table([0.5, 0.5]), states=[0, 1]), normal("D", [], 0, 1)])
def test_a_formula_takes_an_edge_without_a_warning_and_gives_it_back(parent):
    net = NUMERIC.with_nodes([parent])
    more = net.with_edge("D", "formula")
    assert more["formula"].function(2, 0.5, 7) == 2.5
    assert_same(more.without_edge("D", "formula"), net)


def median(*values):
    return jax.numpy.sort(jax.numpy.stack(values))[1]


def test_an_edited_formula_that_is_more_than_arithmetic_still_pickles():
    roots = [normal(v, [], 0, 1) for v in "ABCD"]
    net = jbn.network([*roots, Node("M", jbn.Formula(median), parents=["A", "B", "C"])])
    edited = pickle.loads(pickle.dumps(net.with_edge("D", "M").without_edge("B", "M", at=2)))
    assert edited["M"].function(1.0, 5.0, 9.0) == 2


def test_a_new_state_leaves_the_pool_that_held_its_label():
    land = Node("Land", jbn.Table([0.6, 0.4]), states=["Cuba", 'one of ["Laos", "Peru", "Iran"]'])
    child = Node("Y", jbn.Table([[0.5, 0.5], [0.1, 0.9]]), parents=["Land"], states=[0, 1])
    net = jbn.network([land, child]).with_state("Land", "Peru", like="Peru", share=0.25)
    assert net.states("Land") == ("Cuba", 'one of ["Laos", "Iran"]', "Peru")
    assert_allclose(joint(net), [[0.3, 0.3], [0.03, 0.27], [0.01, 0.09]], rtol=1e-6)


def test_a_weight_of_zero_has_no_sign():
    net = jbn.network([normal("X", [], 0, 1), Node("Y", jbn.Table([0.9, 0.1]), states=[0, 1])]).with_edge("X", "Y")
    assert not np.signbit(net["Y"].weights).any()
    assert not np.signbit(net.with_state("Y", 2, like=1, share=0.5)["Y"].bias[0])


def test_a_formula_with_a_parent_held_at_a_label():
    assert_allclose(NUMERIC.without_edge("K", "formula", at=4)["formula"].function(0.5), 4.5)


@pytest.mark.parametrize("seed", range(6))
def test_states_of_tables(seed):
    net = random_network(np.random.default_rng(seed), zeros=0)
    for axis, v in enumerate(net.variables):
        more = net.with_state(v, "new")
        assert_allclose(np.delete(joint(more), -1, axis), joint(net), rtol=1e-6)
        assert_allclose(joint(more.without_state(v, "new")), joint(net), rtol=1e-6)
        split = np.moveaxis(joint(net.with_state(v, "new", like="s0", share=0.25)), axis, 0)
        assert_allclose([split[0] / 0.75, split[-1] / 0.25], [joint(net).take(0, axis)] * 2, rtol=1e-5)
        for child in net.dag.children(v):
            place = net.parents(child).index(v)
            assert_allclose(
                np.asarray(more.table(child)).take(-1, place), np.asarray(net.table(child)).mean(place), rtol=1e-6
            )
        if len(net.states(v)) > 1:
            rest = np.asarray(net.table(v))[..., 1:]
            assert_allclose(net.without_state(v, "s0").table(v), rest / rest.sum(-1, keepdims=True), rtol=1e-6)


def test_states_of_regressions():
    net = NUMERIC.without("custom")
    assert net.with_state("Z", "c").to_frame("binomial").loc["c"].tolist() == [0.125, 0.375, 12]
    assert net.with_state("Z", "c", like="b").without_state("Z", "b").to_frame("uniform").values.tolist() == [
        [0, 2],
        [1, 4],
    ]

    def probabilities(edited, v):
        return edited.without_edge("X", v, at=1).table(v)

    a, b, c = special.softmax([0, 1.5, 1])
    assert_allclose(probabilities(net.without_state("softmax", "b"), "softmax"), [a / (a + c), c / (a + c)], rtol=1e-6)
    split = net.with_state("softmax", "d", like="b", share=0.25)
    assert_allclose(probabilities(split, "softmax"), [a, 0.75 * b, c, 0.25 * b], rtol=1e-6)
    split = net.without_edge("gamma", "sigmoid", at=0).with_state("sigmoid", 2, like=1, share=0.5)
    assert_allclose(
        probabilities(split, "sigmoid"), [[special.expit(-1.5), *[special.expit(1.5) / 2] * 2]] * 2, rtol=1e-6
    )


@pytest.mark.big
def test_a_formula_reads_the_number_of_a_new_state():
    net = jbn.network([binary("K", 0.5), Node("Y", jbn.Formula(lambda k: 2 * k), parents=["K"])])
    assert_allclose(jbn.marginals(net.with_state("K", 10, share=0.5).without_state("K", 0))["Y"].mean, 14, rtol=1e-6)


@pytest.mark.big
@pytest.mark.parametrize("kind", ["noisy-or", "noisy-max", "tree", "own"])
def test_edits_under_a_trace(kind):
    def edited(net):
        net = net.with_edge("C", "Z").without_edge("A", "Y", at=1).without_edge("A", "B").without_edge("B", "Y")
        return net.with_state("C", "new", like=0, share=0.5).without_state("Y", 0).without("Obs").without_edge("A", "X")

    extra = [normal("Obs", [], 0, 1), normal("X", [1], 0, 1, "Obs", "A")]
    net = pair(kind)[0].with_nodes(extra)
    traced = jax.jit(edited)(net)
    assert_allclose(mixture(traced, traced.variables), mixture(edited(net), traced.variables), rtol=1e-4, atol=1e-6)
    invalid = jax.tree.map(lambda x: -x, net)
    assert np.isnan(jax.jit(lambda x: x.without(["Z", "X", "Obs"]).table("A"))(invalid)).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: STUDENT.nodes["grade"], "Did you mean 'Grade'"),
        (lambda: STUDENT.with_nodes(3), "takes a list of Node"),
        (lambda: STUDENT.with_nodes({"Job": binary("Job", 0.5)}), "built from Node objects"),
        (lambda: STUDENT.with_nodes([binary("Job", 0.5)] * 2), "Two nodes are named 'Job'"),
        (lambda: STUDENT.with_nodes([binary("Intelligence", [0.5, 0.5], "SAT")]), "cycle"),
        (lambda: STUDENT.rename({"SAT": "Grade"}), "the one name 'Grade'"),
        (lambda: STUDENT.rename({"Job": "Work"}), "Unknown variable 'Job'"),
        (lambda: STUDENT.rename({"Grade": {"A": "top"}}), "use rename_states"),
        (lambda: STUDENT.rename(str.lower), "takes a mapping"),
        (lambda: STUDENT.rename_states({"Grade": {"A": "B"}}), "'B' twice"),
        (lambda: STUDENT.rename_states({"Grade": {"A": "x", "a": "y"}}), "the same state"),
        (lambda: STUDENT.rename_states({"Grade": {None: "x"}}), "is no state"),
        (lambda: STUDENT.rename_states({"Grade": ["x", "y"]}), "has 3 states"),
        (lambda: STUDENT.rename_states({"SAT": ["x", 'one of ["y", "z"]']}).without_state("SAT", "y"), "only a part"),
        (lambda: STUDENT.rename_states({"SAT": ["[0, 5)", "[5, 9)"]}).rename_states({"SAT": {3: "x"}}), "only a part"),
        (lambda: HARVEST.rename_states({"Cost": []}), "is continuous"),
        (lambda: NUMERIC.rename_states({"K": [1, 2, 3]}), "reads the states of 'K' as numbers"),
        (lambda: STUDENT.with_edge("Letter", "Difficulty"), "cycle"),
        (lambda: STUDENT.without_edge("Letter", "Grade"), "no edge"),
        (lambda: STUDENT.without_edge("Grade", "Letter", at="F"), "not a state"),
        (lambda: NUMERIC.with_edge("X", "uniform"), "no weight that could be 0"),
        (lambda: NUMERIC.with_edge("X", "custom"), "no weight that could be 0"),
        (lambda: NUMERIC.with_state("K", 5).with_edge("X", "K"), "cannot hold the zeros"),
        (lambda: NUMERIC.without_edge("X", "poisson"), "'poisson' is a Poisson. Hold 'X'"),
        (lambda: NUMERIC.with_nodes(binary("T", [0.1, 0.8], "probit")).without_edge("probit", "T"), "no closed form"),
        (lambda: NUMERIC.without_edge("X", "poisson", at=np.inf), "one finite number"),
        (lambda: NUMERIC.without_edge("gamma", "rate", at=0), "above 0"),
        (lambda: NUMERIC.without_edge("poisson", "successes", at=1.5), "whole number"),
        (lambda: NUMERIC.without_edge("poisson", "total", at=2), "number of terms"),
        (lambda: NUMERIC.without_edge("Z", "custom", at="a"), "custom"),
        (lambda: STUDENT.with_state("Grade", "A"), "'A' twice"),
        (lambda: STUDENT.with_state("Grade", "D", share=2), "from 0 to 1"),
        (lambda: NUMERIC.with_state("Z", "c"), "by position"),
        (lambda: NUMERIC.with_state("K", "many"), "must be numbers"),
        (lambda: NUMERIC.with_state("softmax", "d"), "pass it as `like`"),
        (lambda: NUMERIC.with_state("probit", 2), "needs two states"),
        (lambda: jbn.examples.sprinkler().without_state("Wet", 0), r"certain in the row \(Sprinkler=0, Rain=0\)"),
        (lambda: STUDENT.without_state("SAT", 0).without_state("SAT", 1), "only state"),
    ],
)
def test_errors(call, message):
    with pytest.raises(jbn.Error, match=message):
        call()
