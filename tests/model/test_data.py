"""From labels in mappings and frames to `Data`, and back."""

import io
import pickle
import unicodedata

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import jbn


def uniform(**states):
    return jbn.network(jbn.Node(v, jbn.Table(np.full(len(s), 1 / len(s))), states=s) for v, s in states.items())


# No number is at the position that it names.
NET = uniform(N=["2", "0", "1", "0.1"], B=["True", "False"], Size=["low", "High", "HIGH"], Rain=["None", "NA", "some"])
FRAMES = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "arrow": pa.table}
frames = pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)
containers = pytest.mark.parametrize("frame", [dict, *FRAMES.values()], ids=["mapping", *FRAMES])


def cells(frame):
    return pa.table(frame).to_pydict()


def posterior(net, variable, evidence):
    return np.asarray(jbn.query(net, variable, evidence).values)


@containers
@pytest.mark.parametrize(
    ("variable", "labels", "codes"),
    [
        ("N", [2, 0, None, 1], [0, 1, -1, 2]),
        ("N", [2.0, np.nan, 0.1, None], [0, -1, 3, -1]),
        ("N", ["2", "", " ", " 1 ", None], [0, -1, -1, 2, -1]),
        ("N", [None, None], [-1, -1]),
        ("N", [], []),
        ("B", [False, None, True], [1, -1, 0]),
        ("B", ["TRUE", "false"], [0, 1]),
        ("Size", ["HIGH", "High", " Low\t"], [2, 1, 0]),
        ("Rain", ["None", "NA", None, "none"], [0, 1, -1, 0]),
    ],
)
def test_labels(frame, variable, labels, codes):
    data = NET.encode(frame({variable: labels}))
    assert (data[variable].tolist(), data.shape, data.observed) == (codes, (len(codes),), (variable,))
    assert data.codes.tolist() == [[code if v == variable else -1 for v in NET.variables] for code in codes]


@pytest.mark.parametrize("label", [1, 1.0, "1", np.int8(1), np.float32(1), np.str_("1"), np.array(1), jnp.array(1)])
def test_a_mapping_of_scalars_is_one_case(label):
    data = NET.encode({"N": label, "B": np.False_, "Size": pd.NA, "Rain": None})
    assert (data.codes.tolist(), data.values.shape) == ([2, 1, -1, -1], (0,))


COLUMNS = {
    "tuple": (1, None, "0.1"),
    "float32": np.float32([1, np.nan, 0.1]),
    "text": np.array(["1", "", "0.1"]),
    "nullable text": np.array(["1", None, "0.1"], np.dtypes.StringDType(na_object=None)),
    "masked": np.ma.array([1, 999, 0.1], mask=[0, 1, 0]),
    "masked objects": np.ma.array([1, 2, "0.1"], object, mask=[0, 1, 0]),
    "jax": jnp.array([1, np.nan, 0.1]),
    "list of jax": list(jnp.array([1, np.nan, 0.1])),
    "pandas index ignored": pd.Series([1, pd.NA, "0.1"], index=[2, 1, 0]),
    "pandas spare category": pd.Series(pd.Categorical(["1", None, "0.1"], ["0.1", "spare", "1"])),
    "pandas float32": pd.Series([1, None, 0.1], dtype="float32[pyarrow]"),
    "polars float32": pl.Series([1, None, 0.1], dtype=pl.Float32),
    "polars enum": pl.Series(["1", None, "0.1"], dtype=pl.Enum(["0.1", "spare", "1"])),
    "polars objects": pl.Series([1, None, "0.1"], dtype=pl.Object),
    "arrow float32": pa.array([1, None, 0.1], pa.float32()),
    "arrow views": pa.chunked_array([["1"], [None, "0.1"]], pa.string_view()),
    "arrow dictionary of floats": pa.array([1, np.nan, 0.1]).dictionary_encode(),
    "arrow dictionaries": pa.chunked_array(
        [pa.array(x).dictionary_encode()[1:] for x in (["?", "1"], ["1", None, "0.1"])]
    ),
    "arrow from polars": pa.chunked_array(pl.Series(["1", None, "0.1"], dtype=pl.Categorical)),
}


@pytest.mark.parametrize("column", COLUMNS.values(), ids=COLUMNS)
def test_kinds_of_column(column):
    assert NET.encode({"N": column})["N"].tolist() == [2, -1, 3]


@pytest.mark.parametrize("frame", [dict, pd.DataFrame])
def test_true_is_not_one(frame):
    assert uniform(X=["1", "True"]).encode(frame({"X": [True, 1, 1.0, True]}))["X"].tolist() == [1, 0, 0, 1]


@pytest.mark.parametrize("size", [127, 128, 129, 40_000])
def test_many_states(size):
    net = uniform(X=range(size))
    assert net.from_codes(net.encode({"X": [size - 1, None]}).codes).codes.tolist() == [[size - 1], [-1]]


@containers
@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"N": [1, None, 9, 3]}, "9.* in row 2 is not a state of 'N'. Its states are '2', '0', '1', '0.1'"),
        ({"B": [2]}, "2 in row 0 is not a state of 'B'"),
        ({"N": [True]}, "True in row 0 is not a state of 'N'"),
        ({"N": ["1", "NA"]}, "'NA' in row 1 is not a state of 'N'"),
        ({"Size": ["low", "high"]}, "'high' in row 1 matches more than one state of 'Size'"),
        ({"N": [[1], [1, 2]]}, "'N'"),
        ({"Size": ["low"], "size": ["low"]}, "Both 'Size' and 'size'"),
    ],
)
def test_bad_columns(frame, columns, message):
    with pytest.raises(jbn.EvidenceError, match=message):
        NET.encode(frame(columns))


@containers
def test_headers_match_as_labels_do(frame):
    net = uniform(ab=["xy"], AB=["xy"], Size=["xy"])
    assert net.encode(frame({" size ": ["xy"], "AB": ["xy"]})).observed == ("AB", "Size")
    with pytest.raises(jbn.EvidenceError, match="'Ab' could name any of the variables 'ab', 'AB'"):
        net.encode(frame({"Ab": ["xy"]}))


@pytest.mark.parametrize("frame", [*FRAMES.values(), pa.record_batch])
def test_a_frame_may_have_extra_columns_but_not_only_those(frame):
    assert NET.encode(frame({"id": [[7]], "N": [1]})).codes.tolist() == [[2, -1, -1, -1]]
    with pytest.raises(jbn.EvidenceError, match=r"No column names a variable.*'id'"):
        NET.encode(frame({"id": [7]}))


@pytest.mark.parametrize("convert", [lambda f: f, pl.from_pandas, pa.table, lambda f: {"Rain": f["Rain"].to_numpy()}])
def test_a_state_that_pandas_read_as_null_is_warned_of(convert):
    net, text = uniform(Rain=["None", "some"]), "id,Rain\n0,None\n1,some\n2,\n"
    with pytest.warns(UserWarning, match="'Rain' has the state 'None'.*keep_default_na=False") as caught:
        net.encode(convert(pd.read_csv(io.StringIO(text))))
    assert [warning.filename for warning in caught] == [__file__]
    kept = pd.read_csv(io.StringIO(text), keep_default_na=False)
    assert net.encode(convert(kept))["Rain"].tolist() == [0, 1, -1]
    assert net.encode(convert(kept[1:]))["Rain"].tolist() == [1, -1]


def test_none_in_a_list_is_not_warned_of():
    assert NET.encode({"Rain": ["some", None]})["Rain"].tolist() == [2, -1]


def test_batch_axes_broadcast():
    data = NET.encode({"N": [[0], [1]], "B": [True, False, None], "Size": "low", "Rain": jbn.Likelihood([1, 2, 3])})
    assert data.codes.tolist() == [[[n, b, 0, -1] for b in (0, 1, -1)] for n in (1, 2)]
    assert (len(data), data[1].shape, data[1][::2]["B"].tolist()) == (2, (3,), [0, -1])
    assert all(leaf.shape[:2] == (2, 3) for leaf in jax.tree.leaves(data))


def test_sets_likelihoods_and_observe():
    data = NET.encode({"N": {0, "1", 2.0}, "B": True})
    more = data.observe({"N": jbn.Likelihood([[1, 3, 0, 9], [1, 1, 2, 9]]), "Size": "low"})
    assert (data.observed, more.observed) == (("N", "B"), ("N", "B", "Size"))
    assert_allclose(posterior(NET, "N", data), [1 / 3, 1 / 3, 1 / 3, 0], rtol=1e-6)
    assert_allclose(posterior(NET, "N", more[1]), [0.25, 0.25, 0.5, 0], rtol=1e-6)
    assert_allclose(jbn.log_prob(NET, more[0]), np.log(1 / 6), rtol=1e-6)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_a_case_that_contradicts_what_is_observed_is_impossible(wrap):
    data = wrap(lambda data: data.observe({"B": True}))(NET.encode({"B": [True, None, False]}))
    assert_allclose([jbn.log_prob(NET, case) for case in data], [np.log(0.5), np.log(0.5), -np.inf], rtol=1e-6)


def test_from_codes():
    codes = np.array([[3, -1, 0, -1], [-1, -1, 2, -1]], np.int8)
    data, narrow = NET.from_codes(codes), jax.jit(lambda c: NET.from_codes(c, observed=["Size", "N"]))(codes)
    codes[:] = 0
    assert (data.variables, data.observed, narrow.observed) == (NET.variables, NET.variables, ("N", "Size"))
    assert (data.states("B"), data["Size"].tolist(), data.values.shape) == (("True", "False"), [0, 2], (2, 0))
    assert cells(narrow.to_frame()) == {
        "N": ["0.1", None],
        "B": [None] * 2,
        "Size": ["low", "HIGH"],
        "Rain": [None] * 2,
    }


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_data_is_aligned_by_name_and_label(wrap):
    other = uniform(Extra=[0, 1], Size=["HIGH", "low", "High"], N=["1", "7", "0.1", "2", "0"])
    data = NET.encode({"N": [2, None, 0.1], "Size": jbn.Likelihood([1, 2, 5])})
    aligned = wrap(other.encode)(data)
    assert (aligned.codes.tolist(), aligned.observed) == ([[-1, -1, 3], [-1, -1, -1], [-1, -1, 2]], ("Size", "N"))
    for case in (data[0], aligned[0]):
        assert_allclose(posterior(other, "Size", case), [5 / 8, 1 / 8, 2 / 8], rtol=1e-6)


@frames
def test_to_frame_keeps_the_kind_and_the_row_order(frame):
    given = frame({"Rain": ["some", "NA", None, "None"], "N": [1, 2, 0, None]})
    data = jax.jit(lambda data: data)(NET.encode(given)).observe({"B": True})
    back = pickle.loads(pickle.dumps(data)).to_frame()
    assert type(back) is type(given)
    assert cells(back) == cells(given) | {"N": ["1", "2", "0", None], "B": ["True"] * 4, "Size": [None] * 4}
    assert NET.encode(back).codes.tolist() == data.codes.tolist()
    assert len(data[:0].to_frame()) == 0
    found = jbn.marginals(NET, data[0], targets="B").to_frame()
    assert (type(found), cells(found)) == (type(given), {"B=True": [1], "B=False": [0]})


def test_to_frame_gives_pandas_when_no_frame_came_in():
    assert NET.encode({"N": 1}).to_frame()["N"].tolist() == ["1"]


def test_printing():
    data = NET.encode({"N": [1, None], "B": True, "Size": {"low"}})
    assert repr(data) == "Data of shape (2,), with likelihoods on 'Size'\ncase  N  B\n0     1  True\n1        True"
    assert repr(NET.encode({"N": [1] * 100})).endswith("60 more rows")
    assert repr(jax.eval_shape(lambda: data)).startswith("Data(")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: NET.encode({"Sise": "low"}), "Unknown variable 'Sise'. Did you mean 'Size'"),
        (lambda: NET.encode({"N": 3}), "3 is not a state of 'N'"),
        (lambda: NET.encode({"N": {1, 3}}), "3 is not a state of 'N'"),
        (lambda: NET.encode({"N": {1, None}}), "'N' holds a null"),
        (lambda: NET.encode({"N": [{1}, {2}]}), "'N' must each hold one label"),
        (lambda: NET.encode({"N": [1, 2], "B": [True] * 3}), r"'B' has batch shape \(3,\)"),
        (lambda: NET.encode(pd.DataFrame([[1, 1]], columns=["N", "N"])), "Both 'N' and 'N'"),
        (lambda: NET.encode(np.zeros(4, int)), "from_codes"),
        (lambda: jax.jit(lambda x: NET.encode({"N": x}))(1), "'N' is traced.*from_codes"),
        (lambda: jax.jit(lambda x: NET.encode({"N": [x, 1]}))(1), "'N' is traced.*from_codes"),
        (lambda: NET.encode({}).observe(NET.encode({})), "takes a mapping"),
        (lambda: NET.from_codes([[0] * 4, [0, 2, 0, 0]]), "code 2 for 'B' in row 1 is out of range"),
        (lambda: NET.from_codes([-2, 0, 0, 0]), "code -2 for 'N'"),
        (lambda: NET.from_codes([256, 0, 0, 0]), "code 256 for 'N'"),
        (lambda: NET.from_codes([0, 0, -1, -1], observed="N"), "'B' must be -1"),
        (lambda: NET.from_codes([0.0] * 4), "integers"),
        (lambda: NET.from_codes([[0] * 4, [0]]), "rectangular"),
        (lambda: NET.from_codes([0] * 3), "last axis of 4"),
        (lambda: NET.from_codes([0] * 4, [1.5]), "continuous"),
        (lambda: uniform(B=[True, False]).encode(NET.encode({"N": 1})), "'N', which is not a variable"),
        (lambda: uniform(B=[0, 1]).encode(NET.encode({"B": True})), "'B' has the states"),
        (lambda: uniform(B=[True, False, "?"]).encode(NET.encode({"B": {True}})), "'B' has the states"),
    ],
)
def test_bad_evidence(call, message):
    with pytest.raises(jbn.Error, match=message):
        call()


@pytest.mark.parametrize("weights", [[1], [1, 2, 3], [-1, 2], [np.nan, 1], [np.inf, 1], [1j, 1], [[1], [1, 2]], None])
def test_bad_likelihoods(weights):
    with pytest.raises(jbn.EvidenceError, match="likelihood of 'B'"):
        NET.encode({"B": jbn.Likelihood(weights)})


@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_a_likelihood_is_not_rounded_to_zero_or_infinity(scale):
    evidence = {"B": jbn.Likelihood([scale, 3 * scale])}
    assert_allclose(posterior(NET, "B", evidence), [0.25, 0.75], rtol=1e-6)
    assert_allclose(posterior(NET, "B", NET.encode(evidence)), [0.25, 0.75], rtol=1e-4)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64])
def test_masked_codes_are_unobserved(dtype):
    codes = np.ma.array([1, 0, 1, 9], dtype, mask=[False, True, False, True])
    assert jbn.examples.sprinkler().from_codes(codes).codes.tolist() == [1, -1, 1, -1]


@pytest.mark.parametrize(("known", "given"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_an_accent_matches_however_it_is_encoded(known, given):
    net = uniform(**{unicodedata.normalize(known, "Thé"): ["cafe", unicodedata.normalize(known, "café")]})
    assert net.encode({unicodedata.normalize(given, "Thé"): unicodedata.normalize(given, "CAFÉ")}).codes.tolist() == [1]


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("row", [0, 200, 299])
@pytest.mark.parametrize("code", [-2, 2])
def test_one_bad_code_is_found_anywhere_in_a_long_batch(order, row, code):
    codes = np.zeros((300, 4), np.int8, order)
    codes[row, 1] = code
    with pytest.raises(jbn.EvidenceError, match=f"code {code} for 'B' in row {row} "):
        NET.from_codes(codes)


def test_a_long_pandas_text_column_in_pieces_keeps_its_labels_and_nulls():
    piece = pd.DataFrame({"N": ["1", None, "2"], "Size": [None, "HIGH", "low"]}, dtype="string[pyarrow]")
    codes = NET.encode(pd.concat([pd.concat([piece] * 50)] * 60)[1:]).codes
    assert np.array_equal(codes, np.tile([[2, -1, -1, -1], [-1, -1, 2, -1], [0, -1, 0, -1]], (3_000, 1))[1:])
