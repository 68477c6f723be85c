"""What `prepare` makes of each kind of raw column, and how to overrule it."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import jbn

ROWS = 600
RNG = np.random.default_rng(0)
NOISE = RNG.normal(size=ROWS)


def with_marks(cells, mark, every=25):
    return [mark if i % every == 0 else cell for i, cell in enumerate(cells)]


COLUMNS = {
    "fractions": (NOISE, "continuous"),
    "ages": (RNG.integers(18, 80, ROWS), "continuous"),
    "ages as floats with gaps": (with_marks(RNG.integers(18, 80, ROWS) * 1.0, np.nan), "continuous"),
    "grams on a grid": (25 * RNG.integers(110, 250, ROWS), "continuous"),
    "large amounts that never repeat": (RNG.choice(10**8, ROWS, replace=False), "continuous"),
    "numbers as text": (with_marks([f" {x:.2f}" for x in NOISE], "."), "continuous"),
    "numbers and a stray word": (with_marks([f"{x:.2f}" for x in NOISE], "refused", 4), "continuous"),
    "years": (1_500 + np.arange(ROWS), "continuous"),
    "twins": (["Male", "male ", "female"] * 200, "labels"),
    "children": (RNG.poisson(1, ROWS), "bins"),
    "mostly zero": (np.where(NOISE > 1, 100 * NOISE, 0), "bins"),
    "skewed": (np.exp(1.5 * NOISE), "bins"),
    "seconds since 1970": (1.7e9 + 30 * NOISE, "bins"),
    "classes": (RNG.integers(1, 4, ROWS), "labels"),
    "a scale of seven": (RNG.integers(1, 8, ROWS), "labels"),
    "truth values": (NOISE > 0, "labels"),
    "postcodes": (RNG.choice(RNG.integers(10_000, 99_999, 30), ROWS), "labels"),
    "codes with a leading zero": ([f"{x:03}" for x in RNG.integers(0, 30, ROWS)], "labels"),
    "shop_id": (RNG.integers(0, 30, ROWS), "labels"),
    "declared": (pd.Categorical(RNG.integers(0, 30, ROWS)), "labels"),
    "row numbers": (np.arange(ROWS), "ignored"),
    "shuffled serial numbers": (RNG.choice(5 * ROWS, ROWS, replace=False), "ignored"),
    "customerId": (RNG.choice(10**8, ROWS, replace=False), "ignored"),
    "names": ([f"Person {i}" for i in range(ROWS)], "ignored"),
    "dates": (pd.date_range("2020", periods=30).repeat(20), "ignored"),
    "dates as text": (pd.date_range("2020", periods=30).repeat(20).astype(str), "ignored"),
    "constant": (with_marks([7] * ROWS, None), "ignored"),
    "constant but for marks": (with_marks(["a"] * ROWS, "?"), "ignored"),
    "empty": ([None] * ROWS, "ignored"),
}


@pytest.mark.filterwarnings("ignore:.*differ only in case")
@pytest.mark.parametrize("name", COLUMNS)
def test_each_kind_of_column(name):
    cells, kind = COLUMNS[name]
    preparation = jbn.prepare(pd.DataFrame({name: cells, "other": np.resize(["a", "b"], ROWS)}))
    assert preparation[name].kind == kind
    assert (name in preparation.data.variables) == (kind != "ignored")
    assert preparation[name].reason or kind in ("continuous", "labels")
    assert name in repr(preparation)


def test_a_target_of_numbers_is_labels_only_if_they_are_few_and_repeat():
    def kind(y):
        return jbn.prepare({"y": y}, target="y")["y"].kind

    assert kind([7, 8, 9, 12, 15, 18, 18, 20, 28, 37, 42]) == "continuous"
    assert kind(COLUMNS["postcodes"][0]) != "labels"
    assert kind(COLUMNS["children"][0]) == "labels"
    assert kind(np.repeat(range(9), [40, 90, 70, 50, 30, 12, 5, 2, 1])) != "labels"


def test_a_box_that_is_ticked_or_blank_gets_advice():
    assert "give them a label" in jbn.prepare({"x": ["Y", None] * 10, "y": [0, 1] * 10})["x"].reason


def test_marks_of_gaps_are_counted_and_named():
    table = {"n": with_marks([f"{x:.2f}" for x in NOISE], "NA"), "l": with_marks(["NA", "EU"] * 300, " ?")}
    preparation = jbn.prepare(table)
    assert (preparation["n"].num_gaps, preparation["n"].reason) == (24, "'NA' marks a gap")
    assert preparation["l"][1:] == (("EU", "NA"), "' ?' marks a gap", 24)
    assert jbn.prepare(table, states={"l": ...})["l"].states == ("?", "EU", "NA")


def test_numbers_that_are_not_read_are_named():
    with pytest.warns(jbn.FitWarning, match="cells such as '<0.1' count as gaps"):
        jbn.prepare({"x": with_marks([f"{x:.2f}" for x in NOISE], "<0.1")})
    preparation = jbn.prepare(
        {"fee": [f"${x:,}" for x in range(1_000, 1_600)], "size": [f"{x % 20},5" for x in range(600)]}
    )
    assert [x.kind for x in preparation.values()] == ["ignored", "labels"]
    assert all("are no plain numbers" in x.reason for x in preparation.values())


def test_rare_labels_are_pooled_but_not_those_of_the_target():
    table = {"x": ["a"] * 20 + ["b"] * 5 + ["c"] + ["d"] * 4, "y": [0, 1] * 15}
    assert jbn.prepare(table)["x"].states == ("a", "b", 'one of ["d", "c"]')
    assert jbn.prepare(table).data.codes[:, 0].tolist() == [0] * 20 + [1] * 5 + [2] * 5
    assert jbn.prepare(table, min_count=6)["x"].states == ("a", 'one of ["b", "d", "c"]')
    assert jbn.prepare(table, min_count=1)["x"].states == jbn.prepare(table, target="x")["x"].states == tuple("abcd")


@pytest.mark.parametrize("name", ["children", "mostly zero", "skewed", "seconds since 1970"])
@pytest.mark.parametrize("target", [None, "y"])
def test_bins_give_the_means_of_their_cells(name, target):
    cells = COLUMNS[name][0]
    preparation = jbn.prepare({"x": cells, "y": NOISE > 0}, target=target)
    codes, states = np.asarray(preparation.data.codes[:, 0]), preparation["x"].states
    assert np.bincount(codes).min() >= 5
    for code, state in enumerate(states):
        inside = cells[codes == code]
        assert_allclose(float(state.split()[-1]), inside.mean(), rtol=0, atol=0.006 * np.ptp(inside))


def test_a_value_that_fills_a_bin_gets_its_own_and_a_step_in_the_target_an_edge():
    hours = np.where(RNG.random(ROWS) < 0.5, 40, RNG.integers(1, 80, ROWS))
    assert "[40, 41) mean 40" in jbn.prepare({"hours": hours})["hours"].states
    states = jbn.prepare({"hours": hours, "y": hours >= 67}, target="y")["hours"].states
    assert any(state.startswith("[67, ") for state in states)


def test_a_curve_calls_for_bins_and_a_line_does_not():
    x, noise = RNG.normal(size=(2, 2_000))

    def kind(y, **options):
        return jbn.prepare({"x": x, "y": y}, **options)["x"].kind

    assert (kind(x + noise), kind(x**2 + noise / 3)) == ("continuous", "bins")
    assert (kind(x + noise, target="y"), kind(x**2 + noise, target="y")) == ("continuous", "bins")
    assert (kind(x + noise > 0, target="y"), kind(x**2 + noise > 1, target="y")) == ("continuous", "bins")


@pytest.mark.parametrize("rows", [200, 1_500])
def test_a_sharp_band_calls_for_bins_and_a_sharp_step_does_not(rows):
    x = np.random.default_rng(2).normal(4.2, 0.6, rows)
    fifth = np.where(abs(x - 4.2) > 1, 4, np.arange(rows) % 4)
    kinds = [jbn.prepare({"x": x, "y": y}, target="y")["x"].kind for y in ((x < 3.5) | (x > 5), fifth, x > 4.5)]
    assert kinds == ["bins", "bins", "continuous"]


def test_a_label_that_bands_a_measurement_hides_no_curve():
    rng = np.random.default_rng(3)
    x = rng.uniform(-2, 2, 1_500)
    table = {"x": x, "y": x**2 + rng.normal(0, 0.2, len(x)), "band": np.digitize(x, [-0.67, 0.67])}
    assert jbn.prepare(table)["x"].kind == "bins"


def test_groups_along_a_curve_need_no_bins():
    group, (x, y) = np.arange(ROWS) % 3, np.random.default_rng(1).normal(0, 0.3, (2, ROWS))
    table = {"x": group + x, "y": 2 * (group == 1) + y}
    assert (jbn.prepare(table)["x"].kind, jbn.prepare(table | {"group": group})["x"].kind) == ("bins", "continuous")


def test_every_decision_can_be_overruled():
    table = {name: COLUMNS[name][0] for name in ("fractions", "ages", "skewed", "classes", "row numbers", "children")}
    preparation = jbn.prepare(
        table,
        ignore="fractions",
        states={"ages": ..., "skewed": None, "classes": [3, 2, 1, 0]},
        bins={"row numbers": 3, "children": [2]},
    )
    assert [x.kind for x in preparation.values()] == ["ignored", "labels", "continuous", "labels", "bins", "bins"]
    assert {x.reason for x in preparation.values()} == {"as you asked"}
    assert preparation["classes"].states == ("3", "2", "1", "0")
    assert np.bincount(preparation.data.codes[:, 2]).tolist() == [200] * 3
    assert [state.partition(" mean")[0] for state in preparation["children"].states] == ["[-inf, 2)", "[2, inf)"]


def test_every_library_gets_the_same_decisions():
    names = "fractions", "ages", "numbers as text", "children", "truth values", "row numbers", "names", "constant"
    table = {name: np.asarray(COLUMNS[name][0], object).tolist() for name in names}
    expected = dict(jbn.prepare(table))
    for frame in pd.DataFrame(table), pd.DataFrame(table).convert_dtypes(), pl.DataFrame(table), pa.table(table):
        assert dict(jbn.prepare(frame)) == expected


@pytest.mark.parametrize(
    ("table", "options", "error", "words"),
    [
        ("table.csv", {}, jbn.ArgumentError, "Read a file into a frame first"),
        ({"a": 1}, {}, jbn.ArgumentError, "'a' needs a concrete cell for each row"),
        ({"a": [1, 2], "b": [1]}, {}, jbn.EvidenceError, "differ in length"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), {}, jbn.EvidenceError, "Two columns are named 'a'"),
        ({"a": [1, 1]}, {}, jbn.EvidenceError, "No column is left to learn from. 'a': it is constant"),
        ({"a": [1, 2]}, {"target": "b"}, jbn.EvidenceError, "no column 'b' for the target"),
        ({"a": [1, 2], "b": [1, 1]}, {"target": "b"}, jbn.EvidenceError, "'b' cannot be predicted: it is constant"),
        ({"a": [1, 2]}, {"target": "a", "ignore": "a"}, jbn.ArgumentError, "'a' is the target"),
        ({"a": [1, 2]}, {"ignore": "a", "bins": {"a": 2}}, jbn.ArgumentError, "'a' is named twice"),
        ({"a": ["u", "v"]}, {"states": {"a": None}}, jbn.EvidenceError, "takes numbers, but it has 'u'"),
        ({"a": ["u", "v"]}, {"states": {"a": ["u"]}}, jbn.EvidenceError, "'v' in row 1 is not a state of 'a'"),
        ({"a": [0.5, np.inf]}, {}, jbn.EvidenceError, "'a' is inf in row 1"),
    ],
)
def test_bad_input_names_its_cause(table, options, error, words):
    with pytest.raises(error, match=words):
        jbn.prepare(table, **options)
