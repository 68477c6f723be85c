"""Results come in the caller's kind of frame, with its index and its column types."""

import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import jbn
from jbn import LinearGaussian, Node, Table


def copying(states):
    """Y nearly always copies X."""
    return jbn.network(
        [
            Node("X", Table([0.5, 0.5]), states=["a", "b"]),
            Node("Y", Table([[0.9, 0.1], [0.2, 0.8]]), parents=["X"], states=states),
        ]
    )


def measured():
    nodes = [Node("X", Table([0.5, 0.5]), states=["a", "b"])]
    return jbn.network([*nodes, Node("Y", LinearGaussian(np.zeros((2, 0)), [-1.25, 6.75], [1, 1]), parents=["X"])])


X = ["a", "b", "b", "a"]
NUMBERS, TRUTHS, WORDS = ["0", "1"], ["False", "True"], ["no", "yes"]
PANDAS_COLUMNS = [
    (NUMBERS, [0, 1], "int64"),
    (NUMBERS, [0, 1], "uint8"),
    (NUMBERS, [0, 1], "Int16"),
    (NUMBERS, [0, 1], "int32[pyarrow]"),
    (NUMBERS, [0.0, 1.0], "float32"),
    (NUMBERS, [0.0, 1.0], "Float64"),
    (NUMBERS, [False, True], "bool"),
    (NUMBERS, ["0", "1"], "string"),
    (NUMBERS, [0, 1], pd.CategoricalDtype([1, 7, 0])),
    (TRUTHS, [False, True], "boolean"),
    (TRUTHS, [False, True], object),
    (TRUTHS, [0, 1], "int64"),
    (WORDS, [" no", " yes"], object),
    (WORDS, [" no", " yes"], "string[pyarrow]"),
    (WORDS, [" no", " yes"], pd.CategoricalDtype([" yes", " no", "maybe"], ordered=True)),
]
POLARS_COLUMNS = [
    (NUMBERS, [0, 1], pl.Int8),
    (NUMBERS, [0.0, 1.0], pl.Float32),
    (TRUTHS, [False, True], pl.Boolean),
    (WORDS, [" no", " yes"], pl.String),
    (WORDS, ["no", "yes"], pl.Categorical),
    (WORDS, ["no", "yes"], pl.Enum(["yes", "maybe", "no"])),
]
ARROW_COLUMNS = [
    (NUMBERS, [0, 1], pa.uint16()),
    (TRUTHS, [False, True], pa.bool_()),
    (WORDS, [" no", " yes"], pa.large_string()),
    (WORDS, ["no", "yes"], pa.string_view()),
]


@pytest.mark.parametrize(("states", "cells", "dtype"), PANDAS_COLUMNS)
def test_pandas_types_are_kept_although_the_column_lacks_a_label(states, cells, dtype):
    no, yes = cells
    index = pd.MultiIndex.from_tuples([(1, "p"), (1, "p"), (0, "q"), (5, "r")], names=["i", "j"])
    frame = pd.DataFrame({"X": X, "Y": pd.Series([no] * 4, dtype=dtype)}).set_axis(index)
    expected = pd.Series([no, yes, yes, no], index, dtype, name="Y")
    predicted = jbn.predict(copying(states), frame, "Y")
    pd.testing.assert_series_equal(predicted["Y"], expected)
    assert (predicted["Y"] == frame["Y"]).tolist() == [True, False, False, True]
    assert list(predicted) == ["Y", *(f"Y={state}" for state in states)]
    assert (predicted.dtypes.iloc[1:] == np.float64).all()
    if dtype not in ("int64", "uint8", "bool"):
        frame["Y"] = pd.Series([no, None, None, None], index, dtype)
        before = frame.copy()
        pd.testing.assert_frame_equal(jbn.impute(copying(states), frame), frame.assign(Y=expected))
        pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize(("states", "cells", "dtype"), POLARS_COLUMNS)
def test_polars_types_are_kept(states, cells, dtype):
    no, yes = cells
    frame = pl.DataFrame({"Y": pl.Series([no, None, None, None], dtype=dtype), "X": X})
    expected = pl.Series("Y", [no, yes, yes, no], dtype)
    assert jbn.predict(copying(states), frame, "Y")["Y"].equals(expected, check_dtypes=True, check_names=True)
    filled = jbn.impute(copying(states), frame)
    assert filled.schema == frame.schema
    assert filled.equals(frame.with_columns(expected))


@pytest.mark.parametrize("make", [pa.table, pa.record_batch])
@pytest.mark.parametrize(("states", "cells", "dtype"), ARROW_COLUMNS)
def test_arrow_types_are_kept(make, states, cells, dtype):
    no, yes = cells
    frame = make({"Y": pa.array([no, None, None, None], dtype), "X": X}).replace_schema_metadata({"k": "v"})
    expected = make({"Y": pa.array([no, yes, yes, no], dtype), "X": X}).replace_schema_metadata({"k": "v"})
    assert jbn.predict(copying(states), frame, "Y").select(["Y"]).equals(expected.select(["Y"]))
    assert jbn.impute(copying(states), frame).equals(expected, check_metadata=True)


def test_an_arrow_dictionary_keeps_its_order():
    column = pa.DictionaryArray.from_arrays(
        pa.array([2, None, None, None], pa.int8()), ["yes", "?!", "no"], ordered=True
    )
    frame = pa.table({"X": X, "Y": column})
    for result in jbn.predict(copying(WORDS), frame, "Y"), jbn.impute(copying(WORDS), frame):
        assert result["Y"].type == column.type
        assert result["Y"].to_pylist() == ["no", "yes", "yes", "no"]
        assert result["Y"].chunk(0).dictionary.equals(column.dictionary)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table, dict])
@pytest.mark.parametrize(
    ("states", "cells"), [(NUMBERS, [0, 1]), (TRUTHS, [False, True]), (WORDS, WORDS), (["01", "2"], ["01", "2"])]
)
def test_the_type_of_an_absent_or_empty_column_comes_from_the_states(make, states, cells):
    def listed(column):
        return [(type(x), x) for x in (column.to_pylist() if make is pa.table else np.asarray(column).tolist())]

    expected = [(type(cells[i]), cells[i]) for i in (0, 1, 1, 0)]
    absent, empty = make({"X": X}), make({"X": X, "Y": [None] * 4})
    assert listed(jbn.predict(copying(states), absent, "Y")["Y"]) == expected
    assert listed(jbn.predict(copying(states), empty, "Y")["Y"]) == expected
    assert listed(jbn.impute(copying(states), empty)["Y"]) == expected


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table, dict])
def test_a_column_of_nan_takes_text(make):
    frame = make({"X": X, "Y": np.full(4, np.nan)})
    for result in jbn.predict(copying(WORDS), frame, "Y"), jbn.impute(copying(WORDS), frame):
        assert np.asarray(result["Y"]).tolist() == ["no", "yes", "yes", "no"]


def test_a_categorical_that_lacks_the_label_can_still_be_compared():
    frame = pd.DataFrame({"X": X, "Y": pd.Categorical(["no", "no", None, "no"])})
    assert (jbn.predict(copying(WORDS), frame, "Y")["Y"] == frame["Y"]).tolist() == [True, False, False, True]
    assert jbn.impute(copying(WORDS), frame)["Y"].cat.categories.tolist() == ["no", "yes"]
    enum = pl.DataFrame({"X": X, "Y": pl.Series(["no", "no", None, "no"], dtype=pl.Enum(["no"]))})
    assert jbn.impute(copying(WORDS), enum)["Y"].to_list() == ["no", "no", "yes", "no"]


@pytest.mark.parametrize(
    ("cells", "dtype", "expected"),
    [
        ([1, None, 2, None], "Int64", [1, 7, 2, -1]),
        ([1, None, 2, None], "UInt8", [1, 7, 2, 0]),
        ([0.1, None, 2, None], "float32", [0.1, 6.75, 2, -1.25]),
        ([" 1", " ?", " 2", "NA"], "string", [" 1", " 7", " 2", " -1"]),
        (["1.50", "", "2", None], "string", ["1.50", "6.75", "2", "-1.25"]),
        ([1.5, "?", 2, None], object, [1.5, 6.75, 2, -1.25]),
    ],
)
def test_measurements_are_filled_in_their_columns_type(cells, dtype, expected):
    filled = jbn.impute(measured(), pd.DataFrame({"X": X, "Y": pd.Series(cells, dtype=dtype)}))
    pd.testing.assert_series_equal(filled["Y"], pd.Series(expected, dtype=dtype, name="Y"), check_exact=True)


def test_decimals_stay_decimals():
    column = pa.array([decimal.Decimal("1.500"), None, None, None], pa.decimal128(6, 3))
    for frame in pa.table({"X": X, "Y": column}), pl.from_arrow(pa.table({"X": X, "Y": column})):
        filled = jbn.impute(measured(), frame)
        assert filled.schema == frame.schema
        assert np.asarray(filled["Y"]).astype(float).tolist() == [1.5, 6.75, 6.75, -1.25]


@pytest.mark.parametrize("make", [pl.DataFrame, pa.table])
def test_dates_stay_dates(make):
    days = [datetime.date(2020, 1, 1), datetime.date(2021, 6, 1)]
    filled = jbn.impute(copying([*map(str, days)]), make({"X": X, "Y": [days[0], None, None, None]}))
    assert filled.equals(make({"X": X, "Y": [*days, *days[::-1]]}))


def test_mappings_give_mappings():
    net = copying(WORDS)
    given = {"id": range(4), "X": np.array(X), "Y": ["no", None, "?", None]}
    assert jbn.impute(net, given) == {**given, "Y": ["no", "yes", "yes", "no"]}
    assert given["Y"] == ["no", None, "?", None]
    assert jbn.predict(net, {"X": "b"}, "Y") == pytest.approx({"Y": "yes", "Y=no": 0.2, "Y=yes": 0.8})
    assert jbn.impute(net, {"X": "b", "Y": None}) == {"X": "b", "Y": "yes"}
    assert jbn.impute(net, {"X": X, "Y": np.array(["no", "?", "?", ""])})["Y"].tolist() == ["no", "yes", "yes", "no"]
    series = {"X": pd.Series(["a", "b"], ["p", "q"]), "Y": pd.Series([None, "yes"], ["q", "p"])}
    assert jbn.predict(net, series, "Y")["Y"].to_dict() == {"p": "no", "q": "yes"}
    assert jbn.impute(net, series)["Y"].to_dict() == {"p": "yes", "q": "yes"}
    with pytest.raises(jbn.EvidenceError, match="has 4 rows, but 'Y' has 1"):
        jbn.predict(net, {"X": X, "Y": ["no"]}, "Y")


def test_integer_and_repeated_headers():
    net = jbn.fit(jbn.DAG({"0": [], "1": ["0"]}), pd.DataFrame([["a", 5], ["b", 6]]))
    frame = pd.DataFrame([["b", None, "u", "v"], ["a", 5, None, None]], columns=[0, 1, "id", "id"])
    assert jbn.predict(net, frame, 1).to_dict("list") == {1: [6, 5], "1=5": [0, 1], "1=6": [1, 0]}
    expected = frame.copy()
    expected[1] = [6.0, 5.0]
    pd.testing.assert_frame_equal(jbn.impute(net, frame), expected)


@pytest.mark.parametrize("rows", [0, 1])
@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_frames_of_no_row_and_of_one(make, rows):
    for net, cell, width in (copying(WORDS), "no", 3), (measured(), 1.0, 3):
        frame = make({"X": ["b", "a"], "Y": [None, cell]})[:rows]
        predicted = jbn.predict(net, frame, "Y")
        assert (type(predicted), predicted.shape) == (type(frame), (rows, width))
        assert np.asarray(jbn.impute(net, frame)["Y"]).tolist() == np.asarray(predicted["Y"]).tolist()
