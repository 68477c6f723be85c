"""Tied CPDs, against pooled counts, stacked rows and the dynamic network that they unroll."""

import pickle

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from kinds import Logistic
from models import binary
from numpy.testing import assert_allclose, assert_array_equal

import jbn
from jbn import Node, Table, dynamic

KEY = jax.random.key(0)
YES = ["no", "yes"]
RATERS = jbn.DAG({"A": "T", "B": "T"})
ROWS = pd.DataFrame({"T": [0, 0, 0, 0, 1, 1, 1], "A": [0, 0, 0, 1, 1, 1, 0], "B": [0, 0, 1, 1, 1, 1, 1]})
POOLED = np.array([[5, 3], [1, 5]])
PAIRS = jbn.DAG({"Y": ["G", "X"], "Z": ["H", "W"]})
FITS = {
    "fit": jbn.fit,
    "em": lambda *given, **options: jbn.fit_em(*given, tol=1e-13, max_steps=500, **options).network,
    "gradient": lambda *given, **options: jbn.fit_gradient(*given, ADAM, num_steps=3000, **options).network,
}
ADAM = optax.adam(optax.exponential_decay(0.1, 3000, 0.003))
EACH = ["fit", "em", pytest.param("gradient", marks=pytest.mark.big)]


def shares(counts):
    return counts / counts.sum(-1, keepdims=True)


@pytest.mark.parametrize("name", ["fit", "em", "gradient"])
def test_counts_are_pooled_and_the_prior_counts_once(name):
    net = FITS[name](RATERS, ROWS, tied=["A", "B"], prior=jbn.Dirichlet(2.0))
    assert_allclose(net.table("A"), shares(POOLED + 2), atol=1e-4)
    assert_array_equal(net.table("A"), net.table("B"))
    assert_allclose(net.table("T"), [6 / 11, 5 / 11], atol=1e-4)


@pytest.mark.parametrize("fit", [jbn.fit_em, lambda *x, **o: jbn.fit_gradient(*x, ADAM, num_steps=3000, **o)])
def test_the_history_has_one_prior_for_a_group(fit):
    found = fit(RATERS, ROWS, tied=[["B", "A"]], prior=jbn.Dirichlet(2.0))
    prior = 2 * (np.log(found.network.table("T")).sum() + np.log(found.network.table("A")).sum())
    assert_allclose(found.history[-1], jbn.log_prob(found.network, ROWS).sum() + prior, rtol=1e-5)


@pytest.mark.parametrize("name", EACH)
def test_states_are_tied_by_label(name):
    rows = ROWS.assign(U=ROWS["T"])
    states = {"T": [0, 1], "U": [1, 0], "A": [0, 1], "B": [1, 0]}
    prior = {"B": jbn.Dirichlet([[1, 2], [3, 4]])}
    net = FITS[name](jbn.DAG({"A": "T", "B": "U"}), rows, tied=["A", "B"], states=states, prior=prior)
    expected = shares(POOLED + np.array([[4, 3], [2, 1]]))
    assert_allclose(net.table("A"), expected, atol=1e-4)
    assert_allclose(net.table("B"), expected[::-1, ::-1], atol=1e-4)
    with pytest.raises(jbn.ArgumentError, match="priors differ"):
        FITS[name](net, rows, tied=["A", "B"], prior=jbn.Beta(1, 2))


def test_a_graph_gives_a_group_all_its_labels():
    rows = pd.DataFrame({"P": [1, 1, 2, 2], "Q": [2, 10, 2, 10], "A": list("xxyy"), "B": list("zyzz")})
    graph = jbn.DAG({"A": "P", "B": "Q"})
    for data in (rows, [rows[:1], rows[1:3], rows[3:]]):
        net = jbn.fit(graph, data, tied=["A", "B"])
        assert [net.states(v) for v in "ABPQ"] == [("x", "y", "z")] * 2 + [("1", "2", "10")] * 2
        assert_allclose(net.table("B"), [[1, 0, 0], [0, 0.5, 0.5], [0, 0.5, 0.5]])
    assert jbn.fit(graph, rows, tied=["A", "B"], states={"B": list("zyx")}).states("A") == ("z", "y", "x")
    with pytest.raises(jbn.EvidenceError, match="same states in 'P' and 'Q'"):
        jbn.fit(graph, rows.assign(Q=list("uvuv")), tied=["A", "B"])


def test_a_tied_variable_needs_no_column():
    found = jbn.fit_em(RATERS, ROWS[["T", "A"]], tied=["A", "B"], tol=1e-13)
    assert_allclose(found.network.table("B"), [[3 / 4, 1 / 4], [1 / 3, 2 / 3]], atol=1e-5)


def unrolled(steps, first, transition, emission):
    hidden = [Node(f"H{t}", Table(transition), parents=[f"H{t - 1}"], states=[0, 1]) for t in range(1, steps)]
    shown = [Node(f"O{t}", Table(emission), parents=[f"H{t}"], states=[0, 1, 2]) for t in range(steps)]
    net = jbn.network([Node("H0", Table(first), states=[0, 1]), *hidden, *shown])
    return net, [[node.name for node in hidden], [node.name for node in shown]]


TRUTH = [0.3, 0.7], [[0.9, 0.1], [0.2, 0.8]], [[0.7, 0.2, 0.1], [0.1, 0.2, 0.7]]
START = [0.5, 0.5], [[0.6, 0.4], [0.3, 0.7]], [[0.5, 0.3, 0.2], [0.2, 0.3, 0.5]]


def symbols(steps=4, count=60):
    rng, (first, transition, emission) = np.random.default_rng(0), map(np.cumsum, TRUTH, [-1] * 3)
    state, columns = (rng.random(count) > first[0]) * 1, {}
    for t in range(steps):
        columns[f"O{t}"] = (rng.random((count, 1)) > emission[state]).sum(1)
        state = (rng.random(count) > transition[state, 0]) * 1
    return pd.DataFrame(columns)


@pytest.mark.big
def test_an_unrolled_hidden_markov_model_takes_the_steps_of_baum_welch():
    (net, tied), rows = unrolled(4, *START), symbols()
    options = {"max_steps": 8, "tol": 0, "prior": jbn.Dirichlet(0.5)}
    found = jbn.fit_em(net, rows, tied=tied, **options)
    sequences = [{"Observation": row} for row in rows.to_numpy()]
    expected = dynamic.fit_em(dynamic.hidden_markov(*START), sequences, **options)
    assert_allclose(found.history, expected.history, rtol=1e-5)
    assert_allclose(found.network.table("H2"), expected.network["State"].probs, atol=1e-4)
    assert_allclose(found.network.table("O3"), expected.network["Observation"].probs, atol=1e-4)


def test_restarts_are_tied_and_em_never_falls():
    (net, tied), rows = unrolled(4, *START), symbols()
    found = jbn.fit_em(net.dag, rows, tied=tied, states={"H0": [0, 1]}, key=KEY, restarts=2, max_steps=25, tol=0)
    assert (np.diff(found.history) > -1e-9).all()
    assert found.history[-1] > jbn.log_prob(unrolled(4, *TRUTH)[0], rows).sum()
    assert_allclose(found.history[-1], jbn.log_prob(found.network, rows).sum(), rtol=1e-6)
    for group in tied:
        assert all((found.network.table(v) == found.network.table(group[0])).all() for v in group)


@pytest.mark.parametrize("name", EACH[1:])
def test_fixed_and_zeros_hold_for_the_whole_group(name):
    net = jbn.network([binary("T", 0.5), binary("A", [0.5, 0.5], "T"), binary("B", [0.25, 1], "T")])
    rows = ROWS[:-1]
    assert_array_equal(FITS[name](net, rows, tied=["A", "B"], fixed="B").table("A"), net.table("B"))
    assert_allclose(FITS[name](net, rows, tied=["A", "B"]).table("A"), [[5 / 8, 3 / 8], [0, 1]], atol=1e-4)
    with pytest.raises(jbn.ArgumentError, match="both are fixed"):
        FITS[name](net, rows, tied=["A", "B"], fixed=["A", "B"])
    with pytest.raises(jbn.ArgumentError, match="Every variable is fixed"):
        FITS[name](net, rows, tied=["A", "B"], fixed=["A", "T"])
    with pytest.raises(jbn.ArgumentError, match="rule out every state"):
        FITS[name](net.replace({"A": Table([[1, 0], [1, 0]])}), rows, tied=["A", "B"])


def test_a_checkpoint_knows_its_ties(tmp_path):
    first = jbn.fit_em(RATERS, ROWS, tied=["A", "B"], checkpoint=tmp_path / "tied")
    again = jbn.fit_em(RATERS, ROWS, tied=[["B", "A"]], checkpoint=tmp_path / "tied")
    assert_array_equal(first.history, again.history)
    with pytest.raises(jbn.ArgumentError, match="another fit"):
        jbn.fit_em(RATERS, ROWS, checkpoint=tmp_path / "tied")
    jbn.fit_em(RATERS, ROWS, checkpoint=tmp_path / "free")
    with pytest.raises(jbn.ArgumentError, match="differs in the ties"):
        jbn.fit_em(RATERS, ROWS, tied=["A", "B"], checkpoint=tmp_path / "free")


def test_a_fit_is_the_same_pytree_with_ties():
    tied, free = jbn.fit_em(RATERS, ROWS, tied=["A", "B"], prior=jbn.BDeu(1)), jbn.fit_em(RATERS, ROWS)
    assert jax.tree.structure(tied) == jax.tree.structure(free)
    assert_array_equal(pickle.loads(pickle.dumps(tied)).history, tied.history)


@pytest.mark.big
@pytest.mark.parametrize("name", FITS)
def test_under_jit(name):
    net = jbn.network([binary("T", 0.5), binary("A", [0.5, 0.5], "T"), binary("B", [0.25, 0.5], "T")])
    fit = jax.jit(lambda net, data, prior: FITS[name](net, data, tied=["A", "B"], prior=prior))
    assert_allclose(fit(net, net.encode(ROWS), jbn.Dirichlet(2.0)).table("B"), shares(POOLED + 2), atol=1e-3)


def two_families(child, reverse=False, count=150):
    """Rows of `PAIRS`, the same rows stacked as one family, and the orders of the states of G and H."""
    rng = np.random.default_rng(1)
    group, x = rng.integers(2, size=2 * count), rng.normal(size=2 * count) + 3 * (np.arange(2 * count) < count)
    stacked = pd.DataFrame({"G": group, "X": x, "Y": child(rng, 0.4 * x - group)})
    rows = stacked[:count].join(stacked[count:].reset_index(drop=True).set_axis(list("HWZ"), axis=1))
    return rows, stacked, {"G": [0, 1], "H": [1, 0] if reverse else [0, 1]}


@pytest.mark.parametrize("prior", [None, jbn.NormalInverseGamma()])
@pytest.mark.parametrize("name", EACH)
def test_tied_normals_are_one_regression_on_the_stacked_rows(name, prior):
    rows, stacked, states = two_families(lambda rng, mean: rng.normal(mean), reverse=True, count=8)
    net = FITS[name](PAIRS, rows, tied=["Y", "Z"], states=states, prior=prior)
    expected = jbn.fit(jbn.DAG({"Y": ["G", "X"]}), stacked, prior=prior)["Y"]
    for field in ("weights", "bias", "scale"):
        assert_allclose(getattr(net["Y"], field), getattr(expected, field), atol=2e-3 if name == "gradient" else 1e-5)
        assert_array_equal(getattr(net["Z"], field)[::-1], getattr(net["Y"], field))


def test_a_column_of_whole_numbers_is_continuous_if_its_counterpart_is():
    net = jbn.fit(jbn.DAG({"A": [], "B": []}), {"A": np.arange(20), "B": np.arange(20) + 0.5}, tied=["A", "B"])
    assert_allclose(net["A"].bias, 9.75)


@pytest.mark.big
@pytest.mark.parametrize("name", FITS)
@pytest.mark.parametrize("size", [2, 3])
def test_tied_logistic_cpds_in_another_order(name, size):
    rows, stacked, states = two_families(
        lambda rng, mean: (mean[:, None] * np.arange(size) + rng.gumbel(size=(len(mean), size))).argmax(1), reverse=True
    )
    states |= {"Y": list(range(size)), "Z": np.roll(range(size), 1).tolist()}
    net = FITS[name](PAIRS, rows, tied=["Y", "Z"], states=states)
    expected = jbn.marginals(jbn.fit(jbn.DAG({"Y": ["G", "X"]}), stacked), {"G": 1, "X": 1.5})["Y"]
    case = {"G": 1, "H": 1, "X": 1.5, "W": 1.5}
    assert_allclose(jbn.marginals(net, case)["Y"], expected, atol=2e-3)
    assert_allclose(jbn.marginals(net, case)["Z"], np.roll(expected, 1), atol=2e-3)


def family(cpd, names="GXY", states=None, order=(0, 1)):
    g, x, y = names
    parents = [Node(g, Table([0.5, 0.5]), states=order), Node(x, jbn.LinearGaussian([], 0, 1))]
    return [*parents, Node(y, cpd, parents=[g, x], states=states)]


@pytest.mark.big
@pytest.mark.parametrize("name", FITS)
def test_tied_counts(name):
    rows, stacked, _ = two_families(lambda rng, mean: rng.poisson(np.exp(mean)))
    cpd = jbn.Poisson([0.0], 0.0)
    net = FITS[name](jbn.network([*family(cpd), *family(cpd, "HWZ", order=(1, 0))]), rows, tied=["Y", "Z"])
    expected = jbn.fit(jbn.network(family(cpd)), stacked)["Y"]
    assert_allclose(net["Z"].weights[::-1], expected.weights, atol=2e-3)


@pytest.mark.big
@pytest.mark.parametrize("name", FITS)
@pytest.mark.parametrize(
    "cpd",
    [
        lambda a, b: jbn.NoisyOr([0.5, 0.5], 0.1),
        lambda a, b: jbn.Tree(a, {0: [0.5, 0.5], 1: jbn.Tree(b, {0: [0.5, 0.5], 1: [0.5, 0.5]})}),
        lambda a, b: Logistic(np.zeros(2, np.float32), np.float32(0)),
    ],
    ids=["noisy-or", "tree", "custom"],
)
def test_tied_compact_and_custom_cpds(name, cpd):
    def nodes(a, b, y):
        return [binary(a, 0.5), binary(b, 0.5), Node(y, cpd(a, b), parents=[a, b], states=[0, 1])]

    rng = np.random.default_rng(2)
    a, b = rng.integers(2, size=(2, 400))
    stacked = pd.DataFrame({"A": a, "B": b, "Y": (rng.random(400) > 0.8 * 0.4**a * 0.6**b) * 1})
    rows = stacked[:200].join(stacked[200:].reset_index(drop=True).set_axis(list("CDZ"), axis=1))
    net = FITS[name](jbn.network([*nodes(*"ABY"), *nodes(*"CDZ")]), rows, tied=["Y", "Z"])
    assert_allclose(net.table("Z"), jbn.fit(jbn.network(nodes(*"ABY")), stacked).table("Y"), atol=1e-3)
    assert_array_equal(net.table("Z"), net.table("Y"))


ODD = jbn.network(
    [
        Node("P", Table([0.5, 0.5]), states=YES),
        Node("Q", Table([0.5, 0.5]), states=["cold", "hot"]),
        Node("X", jbn.LinearGaussian([], 0, 1)),
        Node("A", Table(np.full((2, 2), 0.5)), parents=["P"], states=YES),
        Node("B", Table(np.full((2, 2), 0.5)), parents=["Q"], states=YES),
        Node("C", jbn.NoisyOr([0.5], 0.1), parents=["P"], states=YES),
        Node("D", jbn.NoisyOr([0.5], 0.1), parents=["P"], states=YES[::-1]),
        Node("M", jbn.Binomial([], 0.0, trials=5)),
        Node("N", jbn.Binomial([], 0.0, trials=9)),
    ]
)


@pytest.mark.parametrize("fit", [jbn.fit, jbn.fit_em])
@pytest.mark.parametrize(
    ("tied", "cause"),
    [
        (["P", "A"], "number of parents"),
        (["P", "Q"], "'P' has the states 'no', 'yes' and 'Q' has the states 'cold', 'hot'"),
        (["P", "X"], "'X' is continuous"),
        (["A", "B"], "parents correspond in declared order"),
        (["A", "C"], "a Table and a NoisyOr"),
        (["X", "M"], "a LinearGaussian and a Binomial"),
        (["C", "D"], "another order"),
        (["M", "N"], "trials"),
        ([["A", "B"], ["B", "C"]], "'B' is named twice"),
        (["A", "b"], "Did you mean 'B'"),
        ("AB", "list of groups"),
        (["A", ["B", "C"]], "list of groups"),
    ],
)
def test_refusals(fit, tied, cause):
    rows = dict.fromkeys("PABCD", YES) | {"Q": ["cold", "hot"], "X": [0.5, 1.5], "M": [1, 2], "N": [3, 4]}
    with pytest.raises(jbn.Error, match=cause):
        fit(ODD, rows, tied=tied)


def test_a_markov_network_has_no_cpds_to_tie():
    net = jbn.markov_network([jbn.Factor({"A": [0, 1], "B": [0, 1]}, [[2, 1], [1, 4]])])
    with pytest.raises(jbn.ArgumentError, match="MarkovNetwork has none"):
        jbn.fit(net, ROWS, objective="pseudo-likelihood", tied=["A", "B"])
