"""`impute`: best guesses and joint draws, against the enumerated posterior."""

import jax
import numpy as np
import pandas as pd
import pytest
from hybrids import normal, random_hybrid, solve
from raw_tables import BINS, binned_network, frame_of, pooled_network, random_cases
from scipy import special, stats

import jbn
from jbn import Node

KEY = jax.random.key(0)


def test_best_guesses_agree_with_enumeration():
    rng = np.random.default_rng(3)
    net = random_hybrid(rng, 6)
    frame = frame_of(net, random_cases(rng, net, 12), rng, 0.4).assign(id=None)
    filled, cases = jbn.impute(net, frame), net.encode(frame)
    pd.testing.assert_frame_equal(filled.where(frame.notna()), frame.where(frame.notna()), check_exact=True)
    assert filled["id"].isna().all()
    for row in range(len(frame)):
        exact = solve(net, cases[row])
        for v in net.variables:
            size = len(net.states(v))
            expected = exact.probabilities(v, size).argmax() if size else exact.moments([v])[0][0]
            assert filled[v][row] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.big) for seed in range(1, 8))])
def test_draws_follow_each_rows_joint_posterior(seed, compilations):
    rng, copies = np.random.default_rng(seed), 4000
    net = random_hybrid(rng, 6)
    frame = frame_of(net, random_cases(rng, net, 4), rng, 0.7)
    compilations.clear()
    drawn = jbn.impute(net, frame.loc[frame.index.repeat(copies)], key=KEY)
    assert not compilations
    for row in frame.index:
        exact, draws = solve(net, net.encode(frame)[row]), drawn.loc[row]
        # Within each assignment of the labels, the whitened measurements are independent standard normals.
        hidden, whitened, counts = frame.loc[row, exact.continuous].isna().to_numpy(), [], []
        for labels, mean, covariance in zip(exact.assignments, exact.means, exact.covariances, strict=True):
            values = draws.loc[(draws[list(labels)] == pd.Series(labels)).all(axis=1), exact.continuous].to_numpy()
            factor = np.linalg.cholesky(covariance[hidden][:, hidden])
            whitened.append(np.linalg.solve(factor, (values - mean)[:, hidden].T))
            counts.append(len(values))
        whitened = np.hstack(whitened)
        assert sum(counts) == copies
        assert (abs(counts - copies * exact.weights) < 4.5 * np.sqrt(copies * exact.weights) + 1).all()
        np.testing.assert_allclose(whitened.mean(1), 0, atol=0.07)
        np.testing.assert_allclose(whitened @ whitened.T / copies, np.eye(hidden.sum()), atol=0.09)


def test_multiple_imputations_are_repeatable_and_independent():
    net = jbn.network([normal("x", [], 0, 1), normal("y", [2.0], 0, 0, "x"), normal("z", [1.0], 0, 1, "y")])
    frame = pd.DataFrame({"x": np.nan, "y": np.nan, "z": np.ones(2000)})
    first, second = jbn.impute(net, frame, key=KEY, num_imputations=2)
    assert first.equals(jbn.impute(net, frame, key=KEY, num_imputations=2)[0])
    assert not first.equals(jbn.impute(net, frame, key=jax.random.key(1), num_imputations=2)[0])
    assert abs(first["x"].corr(second["x"])) < 0.08
    np.testing.assert_allclose(first["y"], 2 * first["x"], atol=1e-6)
    assert stats.kstest(second["x"], stats.norm(0.4, 0.2**0.5).cdf).pvalue > 0.001
    complete = jbn.impute(net, first, key=KEY, num_imputations=3)
    assert [one.equals(first) and one is not first for one in complete] == [True] * 3
    with pytest.raises(jbn.ArgumentError, match="need a key"):
        jbn.impute(net, frame, num_imputations=2)


def test_parents_are_drawn_first_so_a_regression_stays_exact():
    nodes = [normal("x", [], 0, 1), Node("n", jbn.Poisson([0.5], 1.0), parents=["x"])]
    net = jbn.network([*nodes, Node("y", jbn.Softmax([2.0], 0.0), parents=["x"], states=[0, 1])])
    frame = pd.DataFrame(np.nan, range(3000), ["y", "n", "x"])
    drawn = jbn.impute(net, frame, key=KEY)
    chances, rates = special.expit(2 * drawn["x"]), np.exp(1 + drawn["x"] / 2)
    residuals = (drawn["n"] - rates) / rates**0.5
    assert [residuals.mean(), residuals.std(), residuals.corr(drawn["x"])] == pytest.approx([0, 1, 0], abs=0.06)
    assert ((drawn["y"] - chances) * drawn["x"]).mean() == pytest.approx(0, abs=0.02)
    with pytest.raises(jbn.IntractableError, match="key="):
        jbn.impute(net, frame)


@pytest.mark.big
def test_draws_with_no_closed_form():
    net = jbn.network([normal("x", [], 0, 1), Node("y", jbn.Probit([1.0], 0.0), parents=["x"], states=[0, 1])])
    drawn = jbn.impute(net, {"x": np.full(1000, np.nan), "y": np.ones(1000)}, key=KEY)["x"]
    assert stats.kstest(drawn, stats.skewnorm(1).cdf).pvalue > 0.001


def test_bins():
    frame = pd.DataFrame({"bin": [0, 1, 2, 3, None], "age": np.nan})
    assert jbn.impute(binned_network(), frame)["age"].tolist() == [-2, 0, 12, 25, 8.75]
    assert jbn.impute(binned_network(), frame.astype("Int8"))["age"].tolist() == [-2, 0, 12, 25, 9]
    assert jbn.impute(binned_network(), {"bin": [0, 3], "age": [BINS[0], None]})["age"] == [BINS[0], BINS[3]]
    many = frame.loc[np.arange(4).repeat(500)]
    ages = jbn.impute(binned_network(), many, key=KEY)["age"]
    assert [set(ages[code]) for code in (0, 1, 3)] == [{-2}, {0}, {25}]
    assert stats.kstest(ages[2], stats.uniform(10, 4).cdf).pvalue > 0.001
    assert set(jbn.impute(binned_network(), many.astype("Int8"), key=KEY)["age"][2]) == {10, 11, 12, 13, 14}


@pytest.mark.parametrize("dtype", ["float32", "Int64"])
@pytest.mark.parametrize(
    "states", [["[-inf, 0)", "[0, 1)", "[1, 20)", "[20, inf)"], ["(-inf, 0]", "(0, 1]", "(1, 20]", "(20, inf)"]]
)
def test_draws_stay_in_bins_that_have_no_means(states, dtype):
    net, codes = binned_network(states), np.arange(4).repeat(50)
    frame = pd.DataFrame({"bin": codes, "age": pd.Series(np.nan, range(200), dtype)})
    np.testing.assert_array_equal(net.encode(jbn.impute(net, frame, key=KEY))["age"], codes)


def test_pools():
    assert jbn.impute(pooled_network(), {"far": [0, 1], "land": [None, None]})["land"] == ["USA", "Laos"]
    drawn = jbn.impute(pooled_network(), pd.DataFrame({"far": [0] * 3000, "land": "?"}), key=KEY)["land"]
    shares = {"USA": 0.4, "Laos": 0.2, "Peru": 0.2, "Chad": 0.2}
    assert drawn.value_counts(normalize=True).to_dict() == pytest.approx(shares, abs=0.03)


def test_unseen_labels_stay_and_are_no_evidence():
    with pytest.warns(UserWarning, match="'Mars' in 'land'"):
        filled = jbn.impute(pooled_network(), {"far": [None, None], "land": ["Mars", "Peru"]})
    assert filled == {"far": [0, 1], "land": ["Mars", "Peru"]}


@pytest.mark.parametrize("key", [None, KEY])
def test_the_gaps_of_an_impossible_row_stay(key):
    frame = {"Prize": ["?", "?"], "Guest": ["1", "1"], "Host": ["1", "2"]}
    with pytest.warns(UserWarning, match="probability zero to 1 row, at position 0"):
        filled = jbn.impute(jbn.examples.monty_hall(), frame, key=key)["Prize"]
    assert filled in (["?", "1"], ["?", "3"])
