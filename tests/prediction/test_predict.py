"""`predict`, against the enumerated posterior and closed forms."""

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hybrids import normal, random_hybrid, solve
from models import grid
from raw_tables import BINS, binned_network, frame_of, pooled_network, random_cases
from scipy import integrate, special, stats

import jbn
from jbn import Node, Table
from jbn._prediction import target_posterior

KEY = jax.random.key(0)


@pytest.mark.parametrize("seed", range(2))
def test_posteriors_and_intervals_agree_with_enumeration(seed, compilations):
    rng = np.random.default_rng(seed)
    net = random_hybrid(rng, 6)
    frame = frame_of(net, random_cases(rng, net, 8), rng, 0.4)
    compilations.clear()
    predictions = {target: jbn.predict(net, frame, target, level=0.8) for target in net.variables}
    assert not compilations
    for target, predicted in predictions.items():
        cases = net.encode(frame.drop(columns=target))
        for row, answer in enumerate(predicted.to_numpy()):
            exact = solve(net, cases[row])
            if size := len(net.states(target)):
                expected = exact.probabilities(target, size)
                np.testing.assert_allclose(answer, [expected.argmax(), *expected], atol=1e-5)
            else:
                at = exact.continuous.index(target)
                ends = stats.norm.cdf(answer[1:, None], exact.means[:, at], exact.covariances[:, at, at] ** 0.5)
                np.testing.assert_allclose(ends @ exact.weights, [0.1, 0.9], atol=1e-5)
                np.testing.assert_allclose(answer[0], exact.weights @ exact.means[:, at], atol=1e-5)


def test_a_compact_cpd_and_a_count():
    predicted = jbn.predict(jbn.examples.fever(), {"Cold": [1], "Flu": [1], "Malaria": [0]}, "Fever")
    assert predicted["Fever=1"] == pytest.approx([1 - 0.6 * 0.2])
    net = jbn.network([normal("x", [], 0, 1), Node("n", jbn.Poisson([1.0], 1.0), parents=["x"])])
    predicted, rates = jbn.predict(net, pd.DataFrame({"x": [0.0, 2.0]}), "n"), np.exp([1, 3])
    assert list(predicted) == ["n", "n.lower", "n.upper"]
    np.testing.assert_allclose(predicted.T, [rates, *stats.poisson.interval(0.95, rates)], rtol=1e-6)


def test_probabilities_have_the_range_of_float64():
    nodes = [Node("y", Table([0.5, 0.5]), states=[0, 1]), normal("x", np.zeros((2, 0)), [0, 1], [1, 1], "y")]
    predicted = jbn.predict(jbn.network(nodes), {"x": [-300, 0, 200]}, "y")
    np.testing.assert_allclose(special.logit(predicted["y=1"][:2]), [-300.5, -0.5], atol=0.01)
    assert np.log(predicted["y=0"][2]) == pytest.approx(-199.5, abs=0.01)


def test_the_median_stands_in_for_a_mean_that_does_not_exist():
    predicted = jbn.predict(jbn.network([Node("t", jbn.StudentT([], 2, 1, 1))]), {"t": None}, "t")
    assert list(predicted.values()) == pytest.approx([2, *stats.cauchy(2).interval(0.95)], rel=1e-5)


def test_bins_with_means_are_a_measurement():
    frame = pd.DataFrame({"bin": range(4), "age": [1, 2, 3, 4]})
    expected = [
        [-2, -2 * np.log(10), 2 * np.log(0.9)],
        [0, 0, 0],
        [12, 10 + 2 * 0.1 / 0.8, 20 - 8 * 0.1 / 0.2],
        [25, 20 - 5 * np.log(0.9), 20 + 5 * np.log(10)],
    ]
    np.testing.assert_allclose(jbn.predict(binned_network(), frame, "age", level=0.8), expected, atol=1e-6)
    blind = jbn.predict(binned_network(), {"bin": None}, "age", level=0.4)
    assert list(blind.values()) == pytest.approx([35 / 4, 0, 12])


@pytest.mark.parametrize(("lowest", "value"), [("[-inf, 10) mean 0", 0), ("[-inf, 10) mean 9", 9)])
def test_an_open_bin_may_be_a_point_mass(lowest, value):
    net = binned_network([lowest, "[10, 15) mean 12", "[15, 20) mean 16", "[20, inf) mean 20"])
    assert jbn.predict(net, pd.DataFrame({"bin": [0, 3]}), "age").to_numpy().tolist() == [[value] * 3, [20] * 3]
    scores = jbn.anomaly_score(net, {"bin": [0, 3, 0, 3], "age": [value, 20, -500, 500]})
    assert scores[0] == scores[1] == 0 < 5 < scores[2:].min()


def test_bins_are_labels_without_means_or_in_a_column_of_their_names():
    plain = [name.partition(" mean")[0] for name in BINS]
    assert jbn.predict(binned_network(plain), {"bin": [2], "age": [3.5]}, "age")["age"].tolist() == ["[10, 20)"]
    assert jbn.predict(binned_network(), {"bin": [2], "age": [BINS[0]]}, "age")["age"] == [BINS[2]]
    cut = pd.DataFrame({"x": ["a", "b"], "y": pd.cut([1, 7], [0, 5, 10])})
    assert (jbn.predict(jbn.fit(jbn.DAG({"y": "x"}), cut), cut, "y")["y"] == cut["y"]).all()


def test_a_pool_competes_label_by_label():
    predicted = jbn.predict(pooled_network(), {"far": [0, 1], "land": [" Peru", " USA"]}, "land")
    assert predicted["land"] == [" USA", " Laos"]
    assert predicted['land=one of ["Laos", "Peru", "Chad"]'] == pytest.approx([0.6, 0.9])


def test_gap_marks_are_silent_and_the_targets_cells_are_ignored():
    net = jbn.examples.harvest()
    raw = pd.DataFrame({"Subsidy": ["what", "1", None], "Harvest": [" ?", "4.5", "NA"], "Cost": 7.0, "Buys": "n/a"})
    clean = pd.DataFrame({"Harvest": [None, 4.5, None], "Cost": 7.0})
    np.testing.assert_array_equal(*(jbn.predict(net, x, "Subsidy").iloc[:, 1:] for x in (raw, clean)))


def test_a_gap_mark_that_names_a_state_is_that_state():
    net = jbn.fit(jbn.DAG({"y": "x"}), {"x": ["?", "a"], "y": ["p", "q"]})
    assert jbn.predict(net, {"x": ["?"]}, "y")["y=p"].tolist() == [1]
    assert jbn.impute(net, {"x": ["?", None], "y": ["p", "q"]})["x"] == ["?", "a"]


def test_unseen_labels():
    net = jbn.examples.harvest()
    frame = pl.DataFrame({"Subsidy": ["2", "maybe", "1"], "Harvest": ["5", "big", "inf"], "Buys": [None] * 3})
    expected = jbn.predict(
        net, frame.with_columns(Subsidy=pl.Series([None, None, 1]), Harvest=pl.Series([5, None, None])), "Cost"
    )
    named = r"'2', 'maybe' in 'Subsidy' \(2 rows\); 'big', 'inf' in 'Harvest' \(2 rows\)"
    with pytest.warns(UserWarning, match=named) as caught:
        assert jbn.predict(net, frame, "Cost").equals(expected)
    assert len(caught) == 1
    assert jbn.predict(net, frame, "Cost", unseen="missing").equals(expected)
    with pytest.raises(jbn.EvidenceError, match=named):
        jbn.predict(net, frame, "Cost", unseen="error")


def test_absent_columns():
    net, frame = jbn.examples.student(), pd.DataFrame({"SAT": [1], "id": ["a"]})
    with pytest.warns(UserWarning, match="no column for 3 of 4 variables"):
        predicted = jbn.predict(net, frame, "Intelligence")
    assert predicted.equals(jbn.predict(net, frame.assign(Grade=None, Letter=None), "Intelligence"))
    with pytest.raises(jbn.EvidenceError, match="No column names a variable"):
        jbn.predict(net, frame[["id"]], "Intelligence")


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame])
def test_an_impossible_row_is_null(make):
    frame = make({"Prize": [1, 1], "Guest": [1, 1], "Host": [1, 2]})
    with pytest.warns(UserWarning, match="probability zero to 1 row, at position 0"):
        predicted = jbn.predict(jbn.examples.monty_hall(), frame, "Prize")
    predicted = predicted if make is pl.DataFrame else pl.from_pandas(predicted)
    assert predicted["Prize"].to_list() == [None, 3]
    assert predicted.null_count().row(0) == (1, 1, 1, 1)


SOME_INEXACT = pd.DataFrame({"Subsidy": 0, "Harvest": 5.0, "Cost": [4.0, None, 6.0]})


def test_rows_with_no_closed_form_need_a_key():
    with pytest.raises(jbn.IntractableError, match=r"1 row: 'Buys' is a discrete child of 'Cost'.*key="):
        jbn.predict(jbn.examples.harvest(), SOME_INEXACT, "Buys")


@pytest.mark.big
def test_rows_with_no_closed_form_are_sampled():
    net = jbn.network([normal("x", [], 1, 2), Node("y", jbn.Softmax([1.5], -1.0), parents=["x"], states=[0, 1])])
    chance = integrate.quad(lambda x: special.expit(1.5 * x - 1) * stats.norm.pdf(x, 1, 2), -20, 20)[0]
    predicted = jbn.predict(net, {"x": [0.0, None, 2.0]}, "y", key=KEY)["y=1"]
    np.testing.assert_allclose(predicted[[0, 2]], special.expit([-1, 2]), rtol=1e-6)
    assert predicted[1] == pytest.approx(chance, abs=0.02)
    grid = np.linspace(-12, 14, 20001)
    weights = special.softmax(special.log_expit(1.5 * grid - 1) + stats.norm.logpdf(grid, 1, 2))
    expected = [weights @ grid, *np.interp([0.05, 0.95], weights.cumsum(), grid)]
    predicted = pd.DataFrame(jbn.predict(net, {"y": [1, None]}, "x", key=KEY, level=0.9))
    np.testing.assert_allclose(predicted, [expected, [1, *stats.norm.interval(0.9, 1, 2)]], atol=0.15)


@pytest.mark.big
def test_a_network_too_wide_for_exact_inference_is_sampled():
    net = grid(40)
    last, frame = net.variables[-1], pd.DataFrame({name: [None] for name in net.variables})
    with pytest.raises(jbn.IntractableError, match="key="):
        jbn.predict(net, frame, last)
    expected = float(jbn.sample(KEY, net, 20_000)[last].mean())
    assert jbn.predict(net, frame, last, key=KEY).iloc[0, 2] == pytest.approx(expected, abs=0.03)


def test_arrays_for_estimators():
    columns = {"bin": np.array([2, 3]), "age": np.array([np.nan, 21.0])}
    assert target_posterior(binned_network(), columns, "age").summary[:, 0].tolist() == [12, 25]
    assert jbn.impute(binned_network(), columns)["age"].tolist() == [12, 21]


def test_bad_arguments():
    net, frame = jbn.network([Node("a", Table([1.0]), states=["x"])]), {"a": ["x"]}
    for arguments, options, error, message in [
        ((net, frame, "b"), {}, jbn.UnknownVariableError, "'b'"),
        ((net, frame, ["a"]), {}, jbn.ArgumentError, "one variable"),
        ((net, frame, "a"), {"level": 95}, jbn.ArgumentError, "level"),
        ((net, frame, "a"), {"unseen": "drop"}, jbn.ArgumentError, "unseen"),
        ((net, frame, "a"), {"key": 0}, jbn.ArgumentError, "key"),
        ((frame, net, "a"), {}, jbn.ArgumentError, "must be a Network"),
        ((net, net.encode(frame), "a"), {}, jbn.ArgumentError, "to_frame"),
        ((net, {"a": {"x"}}, "a"), {}, jbn.EvidenceError, "jbn.marginals"),
    ]:
        with pytest.raises(error, match=message):
            jbn.predict(*arguments, **options)
