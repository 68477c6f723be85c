"""The pictures of predictions are checked by measuring what matplotlib was given to draw."""

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hybrids import normal
from models import binary
from scipy import special, stats
from sklearn import calibration, metrics
from test_plot import AWKWARD, figure_of, texts

import jbn
from jbn import Node, Table, plot

KEY = jax.random.key(0)


def network(classes, name="y", states=None):
    root = Node(name, Table(np.ones(classes) / classes), states=states or range(classes))
    return jbn.network([root, normal("x", np.zeros((classes, 0)), np.arange(classes), np.ones(classes), name)])


def table(classes):
    rng = np.random.default_rng(0)
    y = rng.integers(classes, size=300)
    return pd.DataFrame({"y": y, "x": (y + rng.normal(size=300)).round(1)})


def bars(picture):
    axes = figure_of(picture).axes[0]
    return {label.get_text(): bar.get_width() for label, bar in zip(axes.get_yticklabels(), axes.patches, strict=True)}


def test_roc_curves_are_scikit_learns():
    frame = table(3)
    result = jbn.cross_validate(KEY, lambda _: network(3), frame, "y")
    figure = figure_of(plot.roc(result))
    for state, line, label in zip(range(3), figure.axes[0].lines[1:], figure.legends[0].texts, strict=True):
        arguments = frame["y"] == state, result.predictions[f"y={state}"]
        np.testing.assert_allclose(line.get_data(), metrics.roc_curve(*arguments, drop_intermediate=False)[:2])
        assert label.get_text().startswith(f"y={state}: area {metrics.roc_auc_score(*arguments):.3f} ±")
    assert repr(plot.roc(network(3), frame, "y")) == f"Picture: ROC curve of y, mean area {result.scores['auc']:.3f}"


def test_calibration_has_counts_and_wilson_intervals():
    frame = table(2)
    (axes,) = figure_of(plot.calibration(network(2), frame, "y", bins=4, state=0)).axes
    chances = special.expit(0.5 - frame["x"])
    shares, predicted = calibration.calibration_curve(frame["y"] == 0, chances, n_bins=4, strategy="uniform")
    groups = (frame["y"] == 0).groupby(np.ceil(4 * chances))
    np.testing.assert_allclose(axes.lines[1].get_data(), [predicted, shares], atol=1e-6)
    assert [int(text.get_text()) for text in axes.texts] == groups.size().tolist()
    wilson = [stats.binomtest(group.sum(), len(group)).proportion_ci(method="wilson") for _, group in groups]
    np.testing.assert_allclose(np.array(axes.collections[0].get_segments())[..., 1], wilson)


def test_findings_in_naive_bayes_are_log_likelihood_ratios():
    net = jbn.network([*network(2).nodes, binary("a", [0.2, 0.6], "y"), binary("b", [0.5, 0.1], "y")])
    frame = pd.DataFrame({"id": ["r"], "y": ["?!"], "x": [2.25], "a": [" 0"], "b": [" ?"]})
    expected = {"x = 2.25": 1.75, "a = 0": np.log(0.4 / 0.8)}
    assert bars(plot.findings(net, frame, "y")) == pytest.approx(expected, abs=1e-5)
    same = {repr(plot.findings(net, row, "y")) for row in (frame.iloc[0], pl.from_pandas(frame), dict(frame.iloc[0]))}
    assert same == {f"Picture: Findings behind P(y=1) = {special.expit(sum(expected.values())):.4g}"}
    soft = plot.findings(net, {"b": jbn.Likelihood([1, 3]), "a": 1}, "y", state=0)
    assert bars(soft) == pytest.approx({"a = 1": np.log(0.2 / 0.6), "b (soft evidence)": np.log(2 / 1.2)}, abs=1e-5)


def test_findings_of_a_numeric_target_are_changes_in_its_mean():
    net = jbn.network([normal("a", [], 1, 1), normal("b", [], 0, 1), normal("t", [2, -3], 0, 1, "a", "b")])
    picture = plot.findings(net, {"a": 2, "b": 1}, "t", top=1)
    assert bars(picture) == pytest.approx({"b = 1": -3})
    assert {"The mean of t is 1, and with no findings 2", "-3 (4 without it)"} <= set(texts(picture.svg()))


def test_a_finding_that_settles_the_target():
    found = texts(plot.findings(jbn.examples.monty_hall(), {"Guest": 1, "Host": 2}, "Prize", state=2).svg())
    assert {"-∞ (0.3333 without it)", "no change"} <= set(found)


@pytest.mark.parametrize("name", [AWKWARD[1], *(pytest.param(name, marks=pytest.mark.big) for name in AWKWARD[2:])])
def test_names_stay_text(name):
    net, frame = network(2, name, ["no", name]), {name: ["no", name, name], "x": [0.1, 0.2, 3]}
    for picture in (
        plot.roc(net, frame, name),
        plot.calibration(net, frame, name),
        plot.findings(net, {name: name}, "x"),
    ):
        assert any(name in text for text in texts(picture.svg()))


def test_bad_arguments():
    net, frame = network(2), table(2)
    result = jbn.cross_validate(KEY, lambda _: net, frame, "y", folds=2)
    for function, arguments, options, message in [
        (plot.roc, (result, frame, "y"), {}, "Leave out"),
        (plot.roc, (net,), {}, "also pass a frame"),
        (plot.roc, (frame,), {}, "takes a CrossValidation"),
        (plot.roc, (net, frame, "x"), {}, "'x' is numeric"),
        (plot.roc, (net, frame[["x"]], "y"), {}, "'y' is not a column"),
        (plot.roc, (net, frame.assign(y=1), "y"), {}, "two classes"),
        (plot.calibration, (result,), {"state": 7}, "not a state"),
        (plot.calibration, (result,), {"bins": 0}, "bins"),
        (plot.findings, (net, frame, "y"), {}, "300 rows"),
        (plot.findings, (net, {"y": 1}, "y"), {}, "nothing moves"),
        (plot.findings, (net, {"y": 1}, "x"), {"state": 1}, "continuous"),
        (plot.findings, (jbn.examples.monty_hall(), {"Guest": 1, "Host": 1}, "Prize"), {}, "probability zero"),
    ]:
        with pytest.raises(jbn.Error, match=message):
            function(*arguments, **options)
