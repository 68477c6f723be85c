"""Fitting by counting, against counts that are made row by row."""

import jax
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from models import polars_frame, random_network
from numpy.testing import assert_allclose
from oracle import counts

import jbn

PAIR = jbn.DAG({"A": [], "B": "A"})
ROWS = {"A": ["x", "x", "x", "y"], "B": [0, 0, 1, 1]}
ONE = jbn.Dirichlet(1.0)


def uniform_codes(rng, net, rows):
    return rng.integers(0, [len(net.states(v)) for v in net.variables], (rows, len(net.variables)))


def assert_same(found, expected, atol=1e-6):
    for v in expected.variables:
        assert found.states(v) == expected.states(v)
        assert_allclose(found.table(v), expected.table(v), atol=atol)


@pytest.mark.core
@pytest.mark.parametrize("seed", range(6))
def test_tables_are_normalised_counts(seed):
    rng = np.random.default_rng(seed)
    net = random_network(rng)
    codes, weights = uniform_codes(rng, net, 300), rng.integers(0, 4, 300) / 2 if seed % 2 else None
    flat, spread = (jbn.fit(net, net.from_codes(codes), prior=p, weights=weights) for p in (ONE, jbn.BDeu(6)))
    for v in net.variables:
        seen = counts(net, v, codes, weights)
        for found, cells in ((flat, seen + 1), (spread, seen + 6 / seen.size)):
            assert_allclose(found.table(v), cells / cells.sum(-1, keepdims=True), rtol=1e-6)


@pytest.mark.parametrize("kind", [dict, pd.DataFrame, polars_frame, pa.table])
def test_maximum_likelihood_from_any_table(kind):
    net = jbn.fit(PAIR, kind(ROWS))
    assert (net.states("A"), net.states("B")) == (("x", "y"), ("0", "1"))
    assert_allclose(net.table("A"), [0.75, 0.25])
    assert_allclose(net.table("B"), [[2 / 3, 1 / 3], [0, 1]], rtol=1e-6)
    merged = kind({"A": ["x", "x", "y"], "B": [0, 1, 1], "n": [2, 1, 1]})
    assert_same(jbn.fit(PAIR, merged, weights="n"), net)


ORDER = ["low", "mid", "high"]


def test_states_come_from_a_polars_column():
    import polars as pl

    test_states_come_from_the_column(pl.Series(["high", "low"], dtype=pl.Enum(ORDER)), ORDER)
    test_states_come_from_the_column(pl.Series(["low", "high"], dtype=pl.Categorical), ["high", "low"])


@pytest.mark.parametrize(
    ("column", "states"),
    [
        (pd.Series(pd.Categorical(["high", "low"], ORDER)), ORDER),
        (pa.DictionaryArray.from_arrays([2, 0], ORDER), ORDER),
        (pa.chunked_array([pa.DictionaryArray.from_arrays([2, 0], ORDER)] * 2), ORDER),
        (pd.Series(pd.Categorical([0.5, 0.25])), ["0.25", "0.5"]),
        (np.array([10, 2, -1, 2]), ["-1", "2", "10"]),
        (np.array([1000, 2]), ["2", "1000"]),
        (pd.Series([10.0, 2.0]), ["2", "10"]),
        ([True, False], ["False", "True"]),
        (["b ", "a", " b", 3, "3"], ["3", "a", "b"]),
    ],
)
def test_states_come_from_the_column(column, states):
    net = jbn.fit(jbn.DAG({"X": []}), {"X": column})
    assert list(net.states("X")) == states
    assert np.isfinite(jbn.log_prob(net, {"X": column})).all()


def test_given_states_and_encoded_data():
    net = jbn.fit(PAIR, ROWS, states={"B": [1, 0, 2]})
    assert_allclose(net.table("B"), [[1 / 3, 2 / 3, 0], [1, 0, 0]], rtol=1e-6)
    alone = jbn.fit(jbn.DAG({"B": []}), net.encode(ROWS))
    assert (alone.states("B"), alone.table("B").tolist()) == (("1", "0", "2"), [0.5, 0.5, 0])


def test_labels_that_differ_only_in_case_are_a_warning():
    with pytest.warns(jbn.FitWarning, match="'Yes', 'yes'"):
        assert jbn.fit(jbn.DAG({"X": []}), {"X": ["yes", "Yes", "no"]}).states("X") == ("Yes", "no", "yes")


def test_an_unseen_parent_configuration_is_uniform():
    states = {"A": ["x", "y", "z"]}
    with pytest.warns(jbn.FitWarning, match="'B' given A=z"):
        assert jbn.fit(PAIR, ROWS, states=states).table("B")[2].tolist() == [0.5, 0.5]
    assert jbn.fit(PAIR, ROWS, states=states, prior={"B": jbn.Beta(3, 1)}).table("B")[2].tolist() == [0.25, 0.75]


def test_a_stream_may_bring_new_states():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"A": np.sort(rng.integers(0, 12, 200))[::-1], "B": rng.choice(list("pqr"), 200)})
    frame["n"] = rng.random(200)
    whole = jbn.fit(PAIR, frame, weights="n")

    def stream():
        return (frame[start : start + 7] for start in range(0, 210, 7))

    assert_same(jbn.fit(PAIR, stream(), weights="n"), whole)
    assert_same(jbn.fit(PAIR, stream, weights=frame["n"]), whole)
    assert_same(jbn.fit(whole, list(stream()), weights="n"), whole)


def test_counts_go_past_float32():
    net = jbn.fit(jbn.DAG({"X": []}), {"X": [0, 1]})
    zeros, one = net.from_codes(np.zeros((2**24, 1), np.int8)), {"X": [0]}
    belief = jbn.posterior(net, [zeros, one], prior=ONE)
    assert_allclose(belief.log_marginal_likelihood, -np.log(2**24 + 2), rtol=1e-8)
    assert "16,777,217 rows" in repr(belief)


@pytest.mark.core
def test_under_jit_vmap_and_grad():
    rng = np.random.default_rng(1)
    net = random_network(rng)
    data, weights = net.from_codes(uniform_codes(rng, net, 5000)), rng.poisson(1.0, (2, 5000)).astype(np.float32)
    stack = jax.jit(jax.vmap(lambda d, w: jbn.fit(net, d, prior=ONE, weights=w), (None, 0)))(data, weights)
    assert_same(jax.tree.map(lambda x: x[1], stack), jbn.fit(net, data, prior=ONE, weights=weights[1]))
    assert_same(jax.jit(lambda d: jbn.fit(net.dag, d, prior=ONE))(data), jbn.fit(net, data, prior=ONE))
    slope = jax.grad(lambda w: jbn.fit(PAIR, ROWS, weights=w).table("A")[1])(np.ones(4))
    assert_allclose(slope, np.array([-1, -1, -1, 3]) / 16, rtol=1e-6)
    pair = jbn.fit(PAIR, ROWS)
    assert np.isnan(jax.jit(jbn.fit)(pair, pair.encode({"A": ["x", None], "B": 1})).table("A")).all()


def test_a_table_too_large_to_exist_is_refused():
    roots = [f"X{i}" for i in range(40)]
    with pytest.raises(jbn.IntractableError, match=r"'Y' would have 2\^41 = 2,199,023,255,552 cells"):
        jbn.fit(jbn.DAG({"Y": roots}), {name: [0, 1] for name in [*roots, "Y"]})


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ({"A": ["x", None, "y"], "B": [0, 1, 1]}, {}, r"'A' is missing in row 1.*fit_em"),
        ([ROWS, {"A": ["x", "x"], "B": [0, np.nan]}], {}, "'B' is missing in row 5"),
        (pd.DataFrame({"A": [], "B": []}), {}, "no rows"),
        ([], {}, "no rows"),
        (pd.DataFrame({"A": ["x"], "b2": [0]}), {}, "no column for 'B'"),
        (pd.DataFrame({"A": ["x", "y"], "B": [None, None]}), {}, "empty in the column of 'B'"),
        ([{"A": ["x"], "B": [1]}, {"A": ["y"], "B": [0.5]}], {}, "'B' holds 0.5"),
        ({"A": "x", "B": {0, 1}}, {"states": {"B": [0, 1]}}, "soft.*fit_em"),
        (ROWS, {"weights": [1, 1, -2, 1]}, "weight of row 2 is -2"),
        (ROWS, {"weights": [1, np.nan, 1, 1]}, "weight of row 1 is nan"),
        (ROWS, {"weights": [1, 1]}, r"shape \(2,\), but the data has 4 rows"),
        ([ROWS, ROWS], {"weights": np.ones(9)}, "the data has 8 rows"),
        (ROWS, {"weights": np.zeros(4)}, "weight zero"),
        (ROWS, {"weights": "n"}, "no column 'n' for the weights"),
        (ROWS, {"weights": "A"}, "column 'A' must be numbers"),
        (ROWS, {"prior": 1.0}, r"jbn.Dirichlet\(1.0\)"),
        (ROWS, {"prior": jbn.Dirichlet([1, 2, 3])}, "does not fit the table of 'A'"),
        (ROWS, {"prior": {"C": ONE}}, "Unknown variable 'C'"),
        (ROWS, {"states": {"A": ["x"]}}, "'y' in row 3 is not a state of 'A'"),
        ("rows.csv", {}, "Read a file into a frame"),
        (np.zeros((3, 2), int), {}, "from_codes"),
    ],
)
def test_bad_input(data, options, message):
    with pytest.raises(jbn.Error, match=message):
        jbn.fit(PAIR, data, **options)
