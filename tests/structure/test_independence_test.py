"""The default test of independence keeps its level on sparse tables, and takes sets of variables."""

import itertools

import numpy as np
import pandas as pd
import pytest
from models import shared
from scipy import stats
from scipy.special import xlogy

import jbn
from jbn import structure
from jbn.independence import Statement, local_independences
from jbn.structure._independence_tests.choice import tester_of as make_tester
from jbn.structure._independence_tests.permutation import CellExpansions, g_moments
from jbn.structure._table import read_table


def enumerated_moments(rows, columns):
    """Of G over every table with these margins."""
    free = [range(min(r, c) + 1) for r in rows[:-1] for c in columns[:-1]]
    tables = np.reshape([*itertools.product(*free)], (-1, len(rows) - 1, len(columns) - 1))
    tables = np.concatenate([tables, (rows[:-1] - tables.sum(2))[:, :, None]], 2)
    tables = np.concatenate([tables, (columns - tables.sum(1))[:, None]], 1)
    tables = tables[(tables >= 0).all((1, 2))]
    chances = stats.random_table(rows, columns).pmf(tables)
    g = 2 * xlogy(tables, tables / (np.outer(rows, columns) / sum(rows))).sum((1, 2))
    return chances @ g, chances @ g**2 - (chances @ g) ** 2


@pytest.mark.parametrize(
    ("rows", "columns"),
    [
        ([1, 1], [1, 1]),
        ([2, 2], [2, 2]),
        ([3, 3], [3, 3]),
        ([3, 4, 2], [1, 1, 7]),
        ([6, 6, 6], [5, 6, 7]),
        ([50, 50], [30, 70]),
        ([300, 200, 4], [100, 404]),
        ([7, 3, 990], [95, 5, 900]),
        ([30, 99_970], [1_000, 99_000]),
    ],
)
def test_the_moments_are_those_over_all_tables(rows, columns):
    mean, variance = g_moments(np.array([rows]), np.array([columns]), np.zeros(len(columns), int), CellExpansions())
    expected = enumerated_moments(np.array(rows), np.array(columns))
    assert mean[0] == pytest.approx(expected[0], rel=2e-3)
    assert variance[0] == pytest.approx(expected[1], rel=0.04, abs=1e-9)


def null_p_values(x, y, stratum, count, test=None, floor=0):
    """Of `x` against so many permutations of `y`."""
    rng = np.random.default_rng(0)
    data = {"a": x, "b": stratum, **{f"y{i}": rng.permutation(y) for i in range(count)}}
    tester = make_tester(read_table(data, states=dict.fromkeys(data, ...)), test, floor)
    return tester(0, [1], np.arange(count) + 2)


def skewed(rng, num_states, ratio, num_rows):
    chances = ratio ** np.arange(num_states)
    return rng.choice(num_states, num_rows, p=chances / chances.sum())


@pytest.mark.parametrize(
    ("num_rows", "num_states", "num_strata", "ratio"),
    [(100, 4, 8, 1.0), (200, 2, 60, 1.0), (300, 5, 27, 0.5), (1000, 6, 1, 0.25), (100, 10, 1, 0.7), (800, 3, 80, 0.2)],
)
def test_the_level_holds_on_sparse_tables(num_rows, num_states, num_strata, ratio):
    rng = np.random.default_rng(1)
    x, y = (skewed(rng, num_states, ratio, num_rows) for _ in range(2))
    assert 0.03 <= (null_p_values(x, y, rng.integers(num_strata, size=num_rows), 1000) < 0.05).mean() <= 0.08


def test_the_level_holds_on_a_survey():
    data = pd.read_csv(shared("corpus/data/nhefs.csv"))
    columns = data["education"], data["alcoholfreq"].to_numpy(), data.groupby(["exercise", "active", "sex"]).ngroup()
    assert 0.03 <= (null_p_values(*columns, 800) < 0.05).mean() <= 0.08
    assert (null_p_values(*columns, 200, "g2") < 0.05).mean() > 0.2


def test_the_p_value_is_near_that_of_permutation_under_dependence():
    rng = np.random.default_rng(2)
    x, stratum = skewed(rng, 4, 0.6, 150), np.arange(150) // 15
    y = np.where(rng.random(150) < 0.25, x, skewed(rng, 4, 0.6, 150))

    def g(y):
        counts = np.bincount(16 * stratum + 4 * x + y)
        return xlogy(counts, counts).sum()

    exact = np.mean([g(rng.permuted(y.reshape(10, 15), axis=1).ravel()) >= g(y) - 1e-9 for _ in range(10_000)])
    assert exact < 0.1
    assert structure.independence_test({"x": x, "y": y, "z": stratum}, "x", "y", "z") == pytest.approx(exact, rel=0.35)


def test_a_full_table_gets_the_p_value_of_g2():
    data, weights = {"x": [0, 0, 1, 1], "y": [0, 1, 0, 1]}, [5200, 5000, 4950, 5100]
    found = (structure.independence_test(data, "x", "y", test=test, weights=weights) for test in (None, "g2"))
    assert next(found) == pytest.approx(next(found), rel=1e-3)


def test_a_weight_counts_as_so_many_rows():
    rng = np.random.default_rng(3)
    data, weights = pd.DataFrame(rng.integers(3, size=(40, 3)), columns=[*"xyz"]), rng.integers(1, 4, 40)
    expected = structure.independence_test(data.loc[data.index.repeat(weights)], "x", "y", "z")
    thirds = pd.concat([data] * 3, ignore_index=True)
    assert structure.independence_test(data, "x", "y", "z", weights=weights) == pytest.approx(expected)
    assert structure.independence_test(thirds, "x", "y", "z", weights=np.tile(weights, 3) / 3) == pytest.approx(
        expected
    )


@pytest.mark.parametrize("seed", range(12))
def test_the_shortcut_for_clear_dependence_changes_no_decision(seed):
    rng = np.random.default_rng(seed)
    num_rows, num_states = rng.choice([12, 40, 300]), rng.integers(2, 6)
    x, stratum = skewed(rng, num_states, rng.uniform(0.3, 1), num_rows), np.arange(num_rows) // rng.choice([3, 6, 50])
    copies = {f"y{i}": np.where(rng.random(num_rows) < i / 60, x, rng.permutation(x)) for i in range(60)}
    data = {"a": x, "b": stratum, **copies}
    table = read_table(data, states=dict.fromkeys(data, ...))
    quick, full = (make_tester(table, None, floor)(0, [1], np.arange(60) + 2) for floor in (1e-3, 0))
    np.testing.assert_allclose(np.maximum(quick, 1e-3), np.maximum(full, 1e-3))


def chain(num_rows=600):
    rng, columns = np.random.default_rng(4), {}
    for name, parent in zip("ABCD", [None, *"ABC"], strict=True):
        columns[name] = columns.get(parent, 0) + rng.normal(size=num_rows)
    return pd.DataFrame(columns)


@pytest.mark.parametrize("test", [None, "g2", "chi2"])
def test_a_set_of_discrete_variables_is_their_joint_variable(test):
    data = (chain() > 0).astype(int)
    statement = local_independences(jbn.DAG({"B": "A", "C": "B", "D": "C"}))["D"]
    expected = structure.independence_test(data.assign(AB=2 * data["A"] + data["B"]), "D", "AB", "C", test=test)
    for arguments in ([statement], [statement.x, statement.y, statement.given], [["B", "A"], "D", "C"]):
        assert structure.independence_test(data, *arguments, test=test) == pytest.approx(expected)


def test_a_set_of_continuous_variables_gets_the_p_value_of_the_f_test():
    data = chain()
    full, reduced = (
        np.linalg.lstsq(data[[*inputs]].assign(one=1), data["D"], rcond=None)[1][0] for inputs in ("ABC", "C")
    )
    expected = stats.f.sf((reduced - full) / 2 / (full / (len(data) - 4)), 2, len(data) - 4)
    assert structure.independence_test(data, Statement("D", ["A", "B"], "C")) == pytest.approx(expected, rel=1e-3)
    assert structure.independence_test(data, Statement(["C", "D"], ["A", "B"])) < 1e-20


def test_a_continuous_column_does_not_change_the_test_of_discrete_ones():
    rng = np.random.default_rng(0)
    a, b, noise = rng.integers(2, size=400), rng.integers(2, size=400), rng.normal(size=400)
    data = {"A": a, "B": b, "C": (a ^ b) | (rng.random(400) < 0.1), "D": noise}
    tester = make_tester(read_table(data), None, 0)
    for x, given, others in [(0, [1], [3, 2]), (0, [3], [1, 2]), (3, [], [0, 1])]:
        expected = [structure.independence_test(data, "ABCD"[x], "ABCD"[y], ["ABCD"[u] for u in given]) for y in others]
        np.testing.assert_allclose(tester(x, given, np.array(others)), expected)
    assert tester(0, [1], np.array([2])) < 1e-20 < 0.01 < structure.independence_test(data, "A", "C", "B", test="wilks")
