"""Values, headers and graphs that are spelled otherwise than the model spells them."""

import jax
import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import jbn
from jbn import DAG, PDAG, Graph, Node, Table


def one_variable(states):
    return jbn.network([Node("X", Table(np.full(len(states), 1 / len(states))), states=states)])


# The true state comes first, so that a value that was taken for a position would show.
TRUTH_STATES = [(True, False), ("true", "false"), ("TRUE", "FALSE"), (1, 0), ("1.0", "0.0")]
TRUTH_VALUES = [(True, False), (1, 0), (1.0, 0.0), ("1", "0"), ("True", "false")]


@pytest.mark.parametrize("states", TRUTH_STATES, ids=str)
@pytest.mark.parametrize("values", TRUTH_VALUES, ids=str)
def test_true_and_false_are_one_and_zero(states, values):
    net, cells = one_variable(states), [*values, None]
    for value, code in zip(values, (0, 1), strict=True):
        for one in (value, np.array(value)[()], np.array(value)):
            assert net.encode({"X": one}).codes.tolist() == [code]
        assert jbn.query(net, "X", {"X": {value}}).values[code] == 1
        assert jbn.causal.do(net, {"X": value}).table("X")[code] == 1
    assert net.encode({"X": np.array(values)})["X"].tolist() == [0, 1]
    for make in (dict, pd.DataFrame, lambda x: pd.DataFrame(x).convert_dtypes(), pl.DataFrame, pa.table):
        assert net.encode(make({"X": cells}))["X"].tolist() == [0, 1, -1]


@pytest.mark.parametrize(
    ("states", "value"),
    [((True, False), 2), ((True, False), 0.5), ((0, 1, 2), True), (("no", "yes"), 1), ((True, False, "maybe"), 0)],
)
def test_other_variables_take_no_truth_values(states, value):
    with pytest.raises(jbn.EvidenceError, match="is not a state of 'X'"):
        one_variable(states).encode({"X": value})


def test_an_exact_label_comes_before_its_truth_value():
    assert one_variable((0, 1, False, True)).encode({"X": [True, 1, False, 0]})["X"].tolist() == [3, 1, 2, 0]


WEIGHTED = {"W": ["a", "a", "b", "b"], "Y": [0, 1, 0, 1], "w": [1, 3, 6, 2]}
W_TO_Y = DAG({"Y": "W"})


@pytest.mark.parametrize("make", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_a_variable_and_the_weights_may_differ_only_in_case(make):
    data, expected = make(WEIGHTED), [[0.25, 0.75], [0.75, 0.25]]
    net = jbn.fit(W_TO_Y, data, weights="w")
    tables = [
        net.table("Y"),
        jbn.fit(net, [data, data], weights="w").table("Y"),
        jbn.fit_em(net, data, weights="w").network.table("Y"),
        jbn.naive_bayes.fit(data, "W", prior=None, weights="w").table("Y"),
        jbn.naive_bayes.fit(data, "W", features="Y", prior=None, weights="w").table("Y"),
        jbn.causal.estimate_effect(W_TO_Y, data, "W", "Y", weights="w").table.values,
    ]
    assert_allclose(tables, [expected] * len(tables), rtol=1e-5)
    plain = {"W": WEIGHTED["W"], "Y": WEIGHTED["Y"]}
    assert jbn.structure.score(W_TO_Y, data, weights="w") == jbn.structure.score(W_TO_Y, plain, weights=WEIGHTED["w"])


@pytest.mark.parametrize("make", [dict, pd.DataFrame])
def test_the_weights_and_a_variable_never_stand_in_for_each_other(make):
    with pytest.raises(jbn.EvidenceError, match="no column for 'W'"):
        jbn.fit(W_TO_Y, make({"Y": [0, 1], "w": [1, 3]}), weights="w")
    with pytest.raises(jbn.EvidenceError, match="no column 'w' for the weights, and 'W' is a variable"):
        jbn.fit(W_TO_Y, make({"Y": [0, 1], "W": [1, 3]}), weights="w")


def test_an_integer_stands_for_the_name_that_spells_it():
    dag = DAG({1: [0], np.int64(2): 1})
    assert dag == DAG({"1": ["0"], "2": ["1"]})
    assert (dag.parents(1), dag.children(1), dag.markov_blanket(0)) == (("0",), ("2",), {"1"})
    assert dag.d_separated(0, [2], given=1)
    assert Graph([(0, 1), (1, 2)], variables=[3]) == Graph([("0", "1"), ("1", "2")], variables="3")
    assert Graph([(0, 1), (1, 2)]).separated(0, 2, given=1)
    assert PDAG([(0, 1)], [(1, 2)], variables=[3]) == PDAG([("0", "1")], [("1", "2")], variables="3")
    net = jbn.fit(DAG({1: [0]}), pd.DataFrame([[0, 0], [1, 0], [1, 1], [1, 1]]))
    assert_allclose(jbn.query(net, 1, {0: 1}).values, [1 / 3, 2 / 3], rtol=1e-6)
    assert_allclose(jbn.marginals(net, {1: 0}, targets=[0])[0], [0.5, 0.5], rtol=1e-6)
    assert_allclose([net.table(0), *jax.tree.leaves(net[0])], [[0.25, 0.75]] * 2)
    assert (1 in net, 2 in net, jbn.Is(0, 1)) == (True, False, jbn.Is("0", 1))


EDGES = [("A", "C"), ("B", "C"), ("C", "D")]


@pytest.mark.parametrize(
    "make", [list, set, np.array, iter, lambda x: nx.DiGraph(x).edges, lambda x: [*map(list, x), x[0]]]
)
def test_a_dag_of_edges(make):
    dag = DAG(make(EDGES), variables="E")
    assert (sorted(dag.edges), sorted(dag.variables)) == (EDGES, [*"ABCDE"])
    assert all(type(name) is str for name in dag.variables)
    assert DAG(dag.edges).markov_equivalent(DAG({"C": ["A", "B"], "D": "C"}))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([("A", "B"), ("B", "A")], "cycle"),
        (["AB"], "pair of two different names"),
        ([("A", "B", "C")], "pair of two different names"),
        ([{"A", "B"}], "no direction"),
        ({"B": "A"}.items(), "takes a mapping"),
        ({1: [], "1": []}, "both as a number and as a string"),
        ({True: []}, "as its name"),
    ],
)
def test_what_is_no_dag(given, message):
    with pytest.raises(jbn.Error, match=message):
        DAG(given)


def binned_network(column):
    return jbn.fit(DAG({"X": ()}), pd.DataFrame({"X": column}))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("scale", [1e-4, 1, 1e3])
@pytest.mark.parametrize(
    "cut",
    [
        lambda x: pd.qcut(x, 4),
        lambda x: pd.qcut(x, 4, precision=5),
        lambda x: pd.cut(x, 4),
        lambda x: pd.cut(x, 4, right=False),
    ],
)
def test_the_extremes_of_a_column_are_in_the_outer_bins(cut, scale, dtype):
    for seed in range(5):
        x = (np.random.default_rng(seed).normal(seed - 2, 1, 50) * scale).astype(dtype)
        net = binned_network(cut(x))
        assert net.encode({"X": np.sort(x)[[0, -1]]})["X"].tolist() == [0, 3]
        assert net.encode({"X": x.max()})["X"] == 3
        for outside in (x.min() - 0.05 * scale - 0.002, x.max() + 0.05 * scale):
            with pytest.raises(jbn.EvidenceError, match="is not a state"):
                net.encode({"X": outside})


@pytest.mark.parametrize("decimals", [0, 1, 3])
def test_a_value_on_an_edge_is_where_pandas_put_it(decimals):
    x = np.random.default_rng(0).normal(50, 10, 41).round(decimals)  # with 41 rows every quartile is a value
    for column in (pd.qcut(x, 4), pd.cut(x, np.sort(x)[::10], include_lowest=True)):
        assert binned_network(column).encode({"X": x})["X"].tolist() == column.codes.tolist()


def test_rounding_moves_no_edge_that_was_chosen():
    net = binned_network(pd.cut([0.5, 1.5], [0.0, 1.0, 2.0]))
    assert net.encode({"X": [1, 1.0001, 2]})["X"].tolist() == [0, 1, 1]
    whole = binned_network(pd.cut([1, 2], [0, 1, 2]))
    for model, outside in ((net, 0), (net, 2.001), (whole, 2.0001)):
        with pytest.raises(jbn.EvidenceError, match="is not a state"):
            model.encode({"X": outside})


def test_a_traced_extreme_is_in_its_bin():
    x = np.array([0.5, 1.2, 2.3, 7.1234])
    net, hybrid = binned_network(pd.qcut(x, 2)), jbn.network([Node("X", jbn.LinearGaussian([], 0.0, 1.0))])
    assert jax.jit(net.encode)(hybrid.encode({"X": x}))["X"].tolist() == [0, 0, 1, 1]


def test_a_pooled_state_takes_its_labels_and_no_others():
    states = ["Chile", 'one of ["Laos", "Côte, d\\"Or", "7"]']
    net = jbn.network([jbn.Node("Home", jbn.Table([0.9, 0.1]), states=states)])
    cells = ["Chile", "Laos", " laos", 'Côte, d"Or', 7, states[1]]
    assert net.encode({"Home": cells}).codes.ravel().tolist() == [0, 1, 1, 1, 1, 1]
    with pytest.raises(jbn.EvidenceError, match="'Loas' is not a state"):
        net.encode({"Home": "Loas"})


def test_bins_that_give_their_means_take_numbers():
    states = ["[-inf, 1.5) mean 0", "[1.5, 3) mean 2.25", "[3, inf) mean 1e+20"]
    net = jbn.network([jbn.Node("Dose", jbn.Table([0.5, 0.3, 0.2]), states=states)])
    assert net.encode({"Dose": [-4, 1.5, 2.99, 3]}).codes.ravel().tolist() == [0, 1, 1, 2]
