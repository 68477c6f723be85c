"""`cross_validate`: its folds, and its scores against scikit-learn's."""

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import stats
from sklearn import metrics

import jbn
from jbn._prediction.scores import area_under_curve
from jbn._progress import is_inside_job

KEY, DAG = jax.random.key(0), jbn.DAG({"x": "y", "u": "y"})


def table(classes=2, rows=150):
    rng = np.random.default_rng(classes)
    y = rng.choice(classes, rows, p=np.arange(1, classes + 1) / sum(range(classes + 1)))
    columns = {"y": y, "x": y + rng.normal(size=rows), "u": np.where(rng.random(rows) < 0.3 + 0.2 * y, "p", "q")}
    return pd.DataFrame(columns, index=rng.integers(20, size=rows))


def learner(frame):
    return jbn.fit(DAG, frame, prior={"u": jbn.Dirichlet(1)})


@pytest.mark.parametrize("classes", [2, 3])
def test_scores_of_labels(classes):
    frame = table(classes)
    result = jbn.cross_validate(KEY, learner, frame, "y", folds=4)
    for fold in range(4):
        held_out = result.folds == fold
        expected = jbn.predict(learner(frame[~held_out]), frame[held_out], "y")
        pd.testing.assert_frame_equal(result.predictions[held_out], expected)
    counts = pd.crosstab(result.folds, frame["y"].to_numpy())
    assert np.ptp(counts, 0).max() == np.ptp(counts.sum(axis=1)) == 1
    y, shares = frame["y"], result.predictions.iloc[:, 1:].to_numpy()
    scored = shares if classes > 2 else shares[:, 1]
    expected = {
        "log_loss": metrics.log_loss(y, shares),
        "accuracy": metrics.accuracy_score(y, result.predictions["y"]),
        "brier": metrics.brier_score_loss(y, scored),
        "auc": metrics.roc_auc_score(y, scored, multi_class="ovr"),
    }
    assert result.scores == pytest.approx(expected)
    assert result.standard_errors["log_loss"] == pytest.approx(stats.sem(np.log(shares[np.arange(len(y)), y])))
    others = (np.delete(np.arange(len(y)), row) for row in range(len(y)))
    if classes == 2:
        left_out = [
            stats.mannwhitneyu(*(scored[rows][y.iloc[rows] == c] for c in (1, 0))).statistic
            / np.prod(np.bincount(y.iloc[rows]))
            for rows in others
        ]
        assert result.standard_errors["auc"] == pytest.approx(np.std(left_out) * (len(y) - 1) ** 0.5, rel=0.03)
    assert repr(result).splitlines()[0] == "Cross-validation of 'y': 4 folds, 150 rows"


def test_ties_count_half():
    y, ranks = np.array([0, 0, 1, 1, 1]), np.array([0.1, 0.5, 0.5, 0.5, 0.9])
    assert area_under_curve(y == 1, ranks).value == pytest.approx(metrics.roc_auc_score(y, ranks))


def test_scores_of_a_measurement_leave_out_rows_with_no_target():
    frame = table().astype({"x": str})
    frame.iloc[:10, 1] = "?"
    result = jbn.cross_validate(KEY, lambda rows: learner(rows[rows["x"] != "?"]), frame, "x", level=0.8)
    x, (mean, lower, upper) = frame["x"][10:].astype(float).to_numpy(), result.predictions[10:].to_numpy().T
    expected = {
        "rmse": metrics.root_mean_squared_error(x, mean),
        "mae": metrics.mean_absolute_error(x, mean),
        "coverage": np.mean((lower <= x) & (x <= upper)),
    }
    assert result.scores == pytest.approx(expected)
    assert result.scores["coverage"] == pytest.approx(0.8, abs=0.1)
    assert result.standard_errors["rmse"] == pytest.approx(stats.sem((x - mean) ** 2) / (2 * expected["rmse"]))
    assert (result.num_scored, result.predictions.notna().all(axis=None)) == (140, True)
    assert "140 of 150 rows" in repr(result)


def test_every_kind_of_frame_has_the_same_folds():
    frame, expected = table(), jbn.cross_validate(KEY, learner, table(), "y", folds=3)
    columns = frame.to_dict("list")
    for other in pl.DataFrame(columns), pa.table(columns), columns:

        def checking(rows, like=other):
            assert type(rows) is type(like)
            assert is_inside_job()
            return learner(rows)

        result = jbn.cross_validate(KEY, checking, other, "y", folds=3)
        assert type(result.predictions) is type(other)
        assert result.scores == pytest.approx(expected.scores)
    assert not is_inside_job()
    assert (jbn.cross_validate(jax.random.key(1), learner, frame, "y", folds=3).folds != expected.folds).any()


def test_groups_are_held_out_together():
    frame = table().reset_index(drop=True).assign(site=np.repeat(["c", "a", "b"], 50))
    by_name = jbn.cross_validate(KEY, learner, frame, "y", folds="site")
    assert by_name.folds.tolist() == np.repeat([0, 1, 2], 50).tolist()
    for folds in frame["site"].tolist(), frame["site"].sample(frac=1, random_state=0):
        assert jbn.cross_validate(KEY, learner, frame, "y", folds=folds).predictions.equals(by_name.predictions)
    frame.loc[:49, "x"] = 1 - frame["x"]
    result = jbn.cross_validate(KEY, learner, frame, "y", folds="site")
    right = result.predictions["y"] == frame["y"]
    assert result.standard_errors["accuracy"] == pytest.approx(right.groupby(frame["site"]).mean().sem())
    assert result.standard_errors["accuracy"] > right.sem()


def test_a_class_that_a_training_set_lacks_has_probability_zero():
    frame = table().astype({"y": str})
    frame.iloc[0, 0] = "lone"
    with pytest.warns(jbn.FitWarning, match="the true class, 'lone', had probability zero in 1 row"):
        result = jbn.cross_validate(KEY, lambda rows: jbn.fit(jbn.DAG({"u": "y"}), rows), frame, "y")
    assert result.predictions["y=lone"].iloc[0] == 0
    assert result.scores["log_loss"] == np.inf
    assert result.scores["accuracy"] == np.mean(result.predictions["y"] == frame["y"])
    np.testing.assert_allclose(result.predictions.iloc[:, 1:].sum(axis=1), 1)
    with pytest.warns(jbn.FitWarning, match="'lone'"):
        result = jbn.cross_validate(KEY, lambda _: learner(table()), frame, "y")
    assert (result.num_scored, list(result.predictions)) == (150, ["y", "y=0", "y=1", "y=lone"])


def test_states_may_differ_between_folds():
    def learning(*all_states):
        nets = (jbn.network([jbn.Node("y", jbn.Table([0.25, 0.75]), states=states)]) for states in all_states)
        return lambda _: next(nets)

    frame, folds = {"y": [1, 2, 3, 1]}, [0, 0, 1, 1]
    result = jbn.cross_validate(KEY, learning([1, 'one of ["2", "3"]'], [3, 1]), frame, "y", folds=folds)
    assert result.scores["log_loss"] == pytest.approx(-np.log([0.25, 0.375, 0.25, 0.75]).mean())
    result = jbn.cross_validate(KEY, learning([1, 3], ["[0, 2) mean 1", "[2, 4) mean 2"]), frame, "y", folds=folds)
    assert result.predictions["y"].tolist() == [2.5, 2.5, 1.75, 1.75]
    with pytest.raises(jbn.ModelError, match="different bins"):
        jbn.cross_validate(KEY, learning(["[0, 2)", "[2, 4)"], ["[0, 3)", "[3, 4)"]), frame, "y", folds=folds)


def test_a_learner_may_return_a_fit():
    fit = jbn.Fit(learner(table()), np.zeros(1), True, np.zeros(0, int))
    result = jbn.cross_validate(KEY, lambda _: fit, table(), "y", folds=2)
    pd.testing.assert_frame_equal(result.predictions, jbn.predict(fit.network, table(), "y"))


def test_bad_arguments():
    frame = table()
    for arguments, folds, message in [
        ((0, learner, frame, "y"), 5, "must be a key"),
        ((KEY, learner(frame), frame, "y"), 5, "must be a function"),
        ((KEY, len, frame, "y"), 5, "must return a Network or a Fit"),
        ((KEY, learner, frame, "z"), 5, "'z' is not a column"),
        ((KEY, learner, frame[:0], "y"), 5, "at least two rows"),
        ((KEY, learner, frame, "y"), 1, "at least 2"),
        ((KEY, learner, frame, "y"), 151, "at most 150"),
        ((KEY, learner, frame, "y"), "site", "'site' is not a column"),
        ((KEY, learner, frame, "y"), [0, 1], "each of the 150 rows"),
        ((KEY, learner, frame, "y"), [0] * 150, "two different labels"),
        ((KEY, learner, frame, "y"), [0, 1, None] * 50, "missing in row 2"),
        ((KEY, lambda _: learner(frame), frame.assign(y=None), "y"), 2, "nothing to score"),
    ]:
        with pytest.raises(jbn.Error, match=message):
            jbn.cross_validate(*arguments, folds=folds)
