"""The numerical parts of `learn`, against closed forms, enumeration and scikit-learn."""

import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose
from scipy.special import softmax
from scipy.stats import multivariate_normal
from sklearn.linear_model import LogisticRegression

import jbn
from jbn._from_table.agreement import fit_class_conditionals
from jbn._from_table.components import joint_moments
from jbn._from_table.design import Design, main_terms
from jbn._from_table.features import completed_features
from jbn._from_table.forest import fit_forest
from jbn._from_table.moments import moments_of
from jbn._from_table.normals import fit_normals
from jbn._from_table.regression import fit_regression
from jbn._from_table.responses import Numbers, classes_of
from jbn._from_table.table import table_of
from jbn._from_table.tilting import Additive


def test_moments_maximise_the_likelihood_of_the_observed_cells():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(80, 3)) @ [[1, 0.5, 0.3], [0, 0.8, -0.4], [0, 0, 0.7]]
    rows[rng.random(rows.shape) < 0.25] = np.nan
    patterns, lower = [x for x in np.unique(~np.isnan(rows), axis=0) if x.any()], np.tril_indices(3)

    def unpacked(x):
        root = np.zeros((3, 3))
        root[lower] = x[3:]
        return x[:3], root @ root.T

    def loss(x):
        mean, covariance = unpacked(x)
        cells = ((seen, rows[(np.isnan(rows) != seen).all(1)][:, seen]) for seen in patterns)
        return -sum(multivariate_normal.logpdf(x, mean[s], covariance[np.ix_(s, s)]).sum() for s, x in cells)

    mean, covariance = unpacked(scipy.optimize.minimize(loss, [0, 0, 0, *np.eye(3)[lower]], tol=1e-3).x)
    moments = moments_of(rows, np.zeros(3))
    assert_allclose(moments.mean, mean, atol=2e-3)
    assert_allclose(moments.covariance, covariance, atol=2e-3)


def features_of(columns, **options):
    table = table_of(jbn.prepare(columns, **options).data)
    return table, completed_features(table, fit_forest(table, range(len(table.domain.variables)), []))


def test_the_regression_is_the_penalised_optimum_for_its_variances():
    rng = np.random.default_rng(1)
    x, group = rng.normal(size=(3, 400)), rng.integers(0, 4, 400)
    y = (rng.logistic(size=400) < x[0] - 0.3 * x[1] + group / 2 - 1).astype(int)
    table, features = features_of({"a": x[0], "b": x[1], "c": x[2], "g": np.array(list("wxyz"))[group]})
    design = Design(features, main_terms(table, [0], range(3)))
    estimate = fit_regression(design, classes_of(y, 2, None), 6)
    scaled = np.hstack([table.standardized, np.eye(4)[group]]) * np.sqrt(estimate.variances[design.term_of[1:], 0])
    expected = LogisticRegression(tol=1e-8).fit(scaled, y).decision_function(scaled)
    assert_allclose(design.predictors(estimate.coefficients)[:, 0] + np.diff(estimate.offsets), expected, atol=0.01)


def test_one_variance_is_that_of_greatest_evidence():
    rng = np.random.default_rng(2)
    group = np.arange(200) % 20
    y = 0.4 * rng.normal(size=20)[group] + rng.normal(size=200)
    table, features = features_of({"g": [f"g{k:02}" for k in group]})
    estimate = fit_regression(Design(features, main_terms(table, [0], [])), Numbers(y), 20)
    # For balanced groups, restricted maximum likelihood has the closed form of the analysis of variance.
    means = np.bincount(group, y) / 10
    within = ((y - means[group]) ** 2).sum() / 180
    assert estimate.variances[1, 0] == pytest.approx(means.var(ddof=1) - within / 10, rel=0.01)


def test_a_joint_has_the_given_log_odds_and_the_frequencies_of_the_data():
    rng, rows = np.random.default_rng(3), 3_000
    a = rng.integers(0, 3, rows)
    b, c = ((a + (rng.random(rows) < 0.3)) % size for size in (2, 3))
    u = a + rng.normal(size=rows)
    v = 10 + 3 * (u + rng.normal(size=rows))
    tables = {0: rng.normal(size=(3, 1, 3)) / 2, 1: rng.normal(size=(3, 3, 2)) / 2}
    intercepts, odds = rng.normal(size=3), Additive(rng.normal(size=(3, 2)) / 8, tables)
    standard = np.array([(x - x.mean()) / x.std() for x in (u, v)])
    scores = (odds.slopes @ standard + tables[0][:, 0, a] + tables[1][:, a, b]).T
    expected, columns = softmax(scores + intercepts, 1), {"a": a, "b": b, "c": c, "u": u, "v": v}
    table = table_of(jbn.prepare(columns | {"y": a}).data)
    forest, moments = fit_forest(table, [0, 1, 2], [(0, 1), (0, 2)]), joint_moments(table, [0])[:2]
    fitted = fit_class_conditionals(
        odds, scores, intercepts, expected.mean(0), forest, fit_normals(table, [0], *moments)
    )
    net = jbn.network(fitted.nodes(3, expected.mean(0)))

    assert_allclose(jbn.marginals(net, columns, targets="y")["y"], expected, atol=2e-3)
    assert_allclose(jbn.query(net, ["a", "b"]).values, np.bincount(2 * a + b).reshape(3, 2) / rows, atol=5e-3)
    assert net.parents("c") == ("a",)
