"""Supervised binning and Hartemink's, against plain versions of both and against published cut points."""

import itertools
import math
import re

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import entropy

import jbn
from jbn._discretization import rounded_edges, supervised_edges
from jbn._discretization.hartemink import kept_edges


def bits(classes):
    return entropy(np.unique(classes, return_counts=True)[1], base=2)


def plain_split(x, y):
    """The information gained and the edge, if equation 9 of Fayyad and Irani accepts the best split."""
    if len(set(y)) < 2 or len(set(x)) < 2:
        return None
    edges = [(a + b) / 2 for a, b in itertools.pairwise(np.unique(x))]
    edge = min(edges, key=lambda e: round(sum(len(part) * bits(part) for part in (y[x < e], y[x >= e])), 8))
    n, parts = len(y), (y[x < edge], y[x >= edge])
    gain = bits(y) - sum(len(part) / n * bits(part) for part in parts)
    delta = math.log2(3 ** len(set(y)) - 2) - len(set(y)) * bits(y) + sum(len(set(p)) * bits(p) for p in parts)
    return (n * gain, edge) if gain > (math.log2(n - 1) + delta) / n else None


def plain_supervised(x, y):
    """The edges, in the order of best first."""
    edges = []
    while True:
        places = np.searchsorted(sorted(edges), x)
        if not (splits := [s for b in set(places) if (s := plain_split(x[places == b], y[places == b]))]):
            return edges
        edges.append(max(splits)[1])


def edges_of(data, name):
    return [float(label[1:].split(",")[0]) for label in data.states(name)[1:]]


def with_gaps(rng, column, gap):
    return np.where(rng.random(len(column)) < 0.1, gap, column)


@pytest.mark.parametrize("seed", range(4))
def test_supervised_edges_are_those_of_the_plain_algorithm(seed):
    rng = np.random.default_rng(seed)
    x = rng.integers(0, 14, 400) / 4
    y = 3 * (np.floor(x * 1.5 + rng.normal(0, 0.3, 400)).astype(int) % (3 + seed))
    x, y = with_gaps(rng, x, np.nan), with_gaps(rng, y, -1)
    known = ~np.isnan(x) & (y >= 0)
    expected = plain_supervised(x[known], y[known])
    assert len(expected) >= 2
    assert_allclose(supervised_edges(x, y), sorted(expected))
    for most in 1, 2, 3:
        assert_allclose(supervised_edges(x, y, most), sorted(expected[: most - 1]))


def test_the_stopping_rule_on_every_table_of_seven_rows():
    x = np.array([0, 0, 0, 1, 1, 1, 1.0])
    for left, right in itertools.product(*(itertools.combinations_with_replacement(range(3), n) for n in (3, 4))):
        y = np.array([*left, *right])
        assert len(supervised_edges(x, y)) == bool(plain_split(x, y)), y


def test_the_known_cut_points_of_iris():
    iris = pytest.importorskip("sklearn.datasets").load_iris()
    for column, expected in zip(iris.data.T, [[5.55, 6.15], [2.95, 3.35], [2.45, 4.75], [0.8, 1.75]], strict=True):
        assert_allclose(supervised_edges(column, iris.target), expected)
    frame = pd.DataFrame(iris.data, columns=[*"ABCD"]).assign(y=iris.target)
    data = jbn.discretize(frame, {"B": [2.5], "D": 2}, method="supervised", target="y")
    assert [edges_of(data, name) for name in "ABCD"] == [[5.6, 6.2], [2.5], [2, 4.8], [1]]
    assert np.bincount(data["C"]).tolist() == [50, 45, 55]


@pytest.mark.parametrize(
    ("x", "y"),
    [([], []), ([np.nan, 1], [0, -1]), ([2.0] * 40, [0, 1] * 20), ([1, 2.0], [1, 1]), (range(40), [0, 1] * 20)],
)
def test_nothing_to_split(x, y):
    assert supervised_edges(np.array(x, float), np.array(y, int)).size == 0


@pytest.mark.parametrize("pair", [(1.0, np.nextafter(1, 2)), (-1.7e308, 1.7e308), (1e308, 1.7e308), (0, 5e-324)])
def test_extreme_values_are_split(pair):
    x = np.repeat(pair, 20)
    [edge] = supervised_edges(x, np.repeat([0, 1], 20))
    [rounded] = rounded_edges([edge], x)
    assert pair[0] < edge <= pair[1]
    assert pair[0] < rounded <= pair[1]


@pytest.mark.parametrize(
    ("below", "above", "expected"),
    [
        (17, 18, 18),
        (0, 1, 1),
        (-1, 0, 0),
        (-1.5, -0.2, -1),
        (-3, 40, 0),
        (0, 1000, 500),
        (5013, 7298, 6000),
        (0.61, 0.7, 0.7),
        (0.7, 0.79, 0.75),
        (1.23e-9, 1.31e-9, 1.3e-9),
        (0.69999999, 0.79, 0.74),  # 0.7 is the lower value in float32
        (1_700_000_001, 1_700_000_012, 1_700_000_010),  # float32 cannot tell these apart
    ],
)
def test_the_roundest_edge(below, above, expected):
    assert rounded_edges([(below + above) / 2], np.array([above, np.nan, below])) == [expected]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounded_edges_split_alike_and_leave_no_bin_empty(dtype):
    rng = np.random.default_rng(0)
    for scale in 10.0 ** np.arange(-12, 13, 4):
        values = (scale * rng.normal(size=40).round(3)).astype(dtype).astype(float)
        edges = np.sort([*scale * rng.normal(0, 2, 30), *values[:5], *np.nextafter(values[5:10], np.inf)])
        expected = np.unique(np.searchsorted(edges, values, "right"), return_inverse=True)[1]
        rounded = rounded_edges(edges, values)
        assert len(rounded) == expected.max()
        for compared in np.float32, np.float64:
            assert (np.searchsorted(np.array(rounded, compared), values.astype(compared), "right") == expected).all()


def information(a, b):
    """The mutual information times the number of rows that observe both."""
    known = (a >= 0) & (b >= 0)
    table = np.zeros((a.max() + 1, b.max() + 1))
    np.add.at(table, (a[known], b[known]), 1)
    cells = table > 0
    return table[cells] @ np.log(table[cells] * table.sum() / np.outer(table.sum(1), table.sum(0))[cells])


def plain_hartemink(codes, wanted):
    codes, kept = list(codes), [list(range(column.max())) for column in codes[: len(wanted)]]
    for level in range(max(map(len, kept)) + 1, 1, -1):
        for v in (v for v, count in enumerate(wanted) if len(kept[v]) + 1 == level > count):
            merged, others = [codes[v] - (codes[v] > i) for i in range(level - 1)], codes[:v] + codes[v + 1 :]
            ranks = [(-round(sum(information(m, u) for u in others), 7), (m == i).sum()) for i, m in enumerate(merged)]
            codes[v] = merged[best := ranks.index(min(ranks))]
            del kept[v][best]
    return kept


@pytest.mark.parametrize("seed", range(4))
def test_hartemink_merges_as_the_plain_algorithm_does(seed):
    rng, sizes, wanted = np.random.default_rng(seed), [9, 12, 6, 2, 3], [3, 2 + seed, 1 + 2 * seed]
    ranks = (rng.normal(size=200) + rng.normal(size=(5, 200))).argsort().argsort()
    codes = [with_gaps(rng, rank * size // 200, -1) for rank, size in zip(ranks, sizes, strict=True)]
    assert [kept.tolist() for kept in kept_edges(codes, sizes, wanted)] == plain_hartemink(codes, wanted)


def test_hartemink_keeps_equal_frequencies_where_nothing_is_lost():
    [kept] = kept_edges([np.arange(80) // 10, np.zeros(80, int)], [8, 1], [4])
    assert kept.tolist() == [1, 3, 5]


def test_hartemink_finds_the_thresholds_that_other_columns_depend_on():
    rng = np.random.default_rng(0)
    x = rng.permutation(1000) / 100
    frame = pd.DataFrame({"Label": np.where(x < 1, "low", "high"), "Z": (x >= 7) + rng.random(1000), "X": x})
    data = jbn.discretize(frame, {"X": 3, "Z": [1]}, method="hartemink")
    assert (edges_of(data, "X"), edges_of(data, "Z")) == ([1, 7], [1])
    data = jbn.discretize(frame.mask(gaps := rng.random(frame.shape) < 0.1), {"X": 3, "Z": 2}, method="hartemink")
    assert_allclose(edges_of(data, "X"), [1, 7], atol=0.15)
    assert_allclose(edges_of(data, "Z"), [1], atol=0.05)
    assert ((np.asarray(data["X"]) < 0) == gaps[:, 2]).all()


STEP = {"X": np.arange(200) / 10, "Noise": np.tile([0.5, 1.5], 100), "Y": np.repeat([0.5, 9.5], [30, 170])}


def test_a_numeric_target_is_cut_first():
    for bins in 2, {"Y": [5]}:
        data = jbn.discretize(STEP, bins, method="supervised", target="Y")
        assert (edges_of(data, "X"), data.states("Noise")) == ([3], ("[-inf, inf)",))
        assert np.bincount(data["Y"]).tolist() == [30, 170]


@pytest.mark.big
def test_a_network_gets_supervised_bins_from_its_samples():
    level = jbn.Node("Level", jbn.LinearGaussian([], [0.0, 4.0], 1.0), parents=["Rain"])
    net = jbn.network([jbn.Node("Rain", jbn.Table([0.5, 0.5]), states=[0, 1]), level])
    for options in {"method": "supervised", "target": "Rain"}, {"method": "hartemink"}:
        assert_allclose(edges_of(jbn.discretize(net, 2, key=jax.random.key(0), **options), "Level"), [2], atol=0.3)


@pytest.mark.parametrize(
    ("table", "options", "message", "remedy"),
    [
        (STEP, {"method": "mdl"}, "'supervised'", {"method": "supervised", "target": "Y"}),
        (STEP, {"method": "supervised"}, "as `target`", {"target": "Y"}),
        (STEP, {"target": "Y"}, "method='supervised'", {"method": "supervised"}),
        (STEP, {"method": "supervised", "target": "y"}, "'y' is none of the variables", {"target": "Y"}),
        (STEP | {"C": ["a"] * 200}, {"method": "supervised", "target": "C"}, "fewer than two", {"target": "Y"}),
        ({"X": STEP["X"]}, {"method": "hartemink"}, "method='quantile'", {"method": "quantile"}),
    ],
)
def test_errors_and_their_advice(table, options, message, remedy):
    with pytest.raises(jbn.Error, match=re.escape(message)):
        jbn.discretize(table, **options)
    assert len(jbn.discretize(table, **options | remedy).states("X")) > 1


def test_hartemink_refuses_tables_over_the_budget(monkeypatch):
    monkeypatch.setattr("jbn._discretization.hartemink.MEMORY_BUDGET", 1000)
    with pytest.raises(jbn.IntractableError, match="method='quantile'"):
        jbn.discretize(STEP, method="hartemink")
