"""`learn` on tables whose true distribution is known, and on the real ones beside scikit-learn."""

import itertools
import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from models import shared
from numpy.testing import assert_allclose
from scipy.special import expit, xlogy
from scipy.stats import norm
from sklearn.metrics import log_loss

import jbn
from benchmarks import prediction, tables


def learn(frame, **options):
    return jbn.learn(frame, verbose=False, **options)


def patients(seed, rows):
    """The frame, and each row's true risk. Smoking and sex interact."""
    rng = np.random.default_rng(seed)
    male, smokes = rng.random((2, rows)) < [[0.5], [0.3]]
    age = rng.normal(50, 10, rows)
    pressure = 90 + 0.8 * age + 6 * male + rng.normal(0, 8, rows)
    risk = expit(0.06 * (age - 50) + 0.05 * (pressure - 133) + 2 * (male & smokes) - 0.8 * smokes - 1)
    columns = {"id": np.arange(rows), "sex": np.where(male, "m", "f"), "smokes": smokes, "age": age}
    return pd.DataFrame(
        columns | {"pressure": pressure, "noise": rng.normal(size=rows), "ill": rng.random(rows) < risk}
    ), risk


def divergence(p, q):
    return (xlogy(p, p / q) + xlogy(1 - p, (1 - p) / (1 - q))).mean()


def risks(net, frame):
    return jbn.predict(net, frame, "ill")["ill=True"].to_numpy()


@pytest.mark.parametrize("gaps", [0, 0.2])
def test_a_classifier_recovers_the_true_risk(gaps):
    training, (test, risk) = tables.blanked(patients(0, 6_000)[0], gaps, 0), patients(1, 2_000)
    net = learn(training, target="ill")
    assert net.variables == ("sex", "smokes", "age", "pressure", "noise", "ill")
    assert divergence(risk, risks(net, test)) < 0.003
    assert net.table("ill")[1] == pytest.approx(training["ill"].mean(), abs=0.002)

    # The true risk without the pressure, by quadrature over it.
    nodes, weights = np.polynomial.hermite_e.hermegauss(20)
    usual = 90 + 0.8 * test["age"] + 6 * (test["sex"] == "m")
    logits = (np.log(risk / (1 - risk)) + 0.05 * (usual - test["pressure"])).to_numpy()[:, None] + 0.4 * nodes
    assert divergence(expit(logits) @ weights / weights.sum(), risks(net, test.assign(pressure=None))) < 0.003


def test_noise_predicts_nothing():
    rng = np.random.default_rng(4)
    frame = pd.DataFrame(np.hstack([rng.normal(size=(600, 15)), rng.integers(0, 3, (600, 15))]))
    frame["ill"] = rng.random(600) < 0.3
    assert divergence(np.full(300, 0.3), risks(learn(frame[:300], target="ill"), frame[300:])) < 0.01


@pytest.mark.parametrize(
    ("num_labels", "effect", "form"), [(1, 0.3, "direct"), (5, 1, "a chain of sums"), (5, 0.15, "bins")]
)
def test_a_numeric_target_gets_its_mean_and_honest_intervals(num_labels, effect, form):
    rng, rows = np.random.default_rng(5), 5_000
    x, groups = rng.normal(size=rows), rng.integers(0, 5, (num_labels, rows))
    frame = pd.DataFrame(np.array(list("abcde"))[groups.T]).assign(x=x)
    frame["y"] = (mean := 100 + 0.6 * x + effect * groups.sum(0)) + rng.normal(size=rows)
    net, test = learn(frame[:3_000], target="y"), frame[3_000:]
    assert form == ("bins" if net.states("y") else "a chain of sums" if "y score 1" in net else "direct")
    predicted = jbn.predict(net, test, "y")
    assert np.std(predicted["y"] - mean[3_000:]) < 0.15
    for result in predicted, jbn.predict(net, tables.blanked(test, 0.4, 0), "y"):
        assert test["y"].between(result["y.lower"], result["y.upper"]).mean() == pytest.approx(0.95, abs=0.02)


def test_intervals_hold_with_more_columns_than_rows():
    rng = np.random.default_rng(10)
    frame = pd.DataFrame(rng.normal(size=(400, 70)))
    frame["y"] = frame[0] + frame[1] + frame[2] + rng.normal(size=400)
    predicted = jbn.predict(learn(frame[:40], target="y", states={"y": None}), frame[40:], "y")
    assert frame["y"][40:].between(predicted["y.lower"], predicted["y.upper"]).mean() > 0.88


def test_rows_without_the_target_change_no_decision():
    rng = np.random.default_rng(11)
    frame = pd.DataFrame({"x": rng.lognormal(size=1_000)})
    frame["y"] = (frame["x"] + rng.normal(0, 0.05, 1_000)).where(frame.index < 150)
    assert np.std(jbn.predict(learn(frame, target="y"), frame, "y")["y"] - frame["x"]) < 0.02


@pytest.mark.parametrize(
    ("size", "num_classes", "kind"), [(20, 5, "normal"), (30, 2, "normal"), (8, 3, "binary"), (14, 4, "binary")]
)
def test_sharp_classes_keep_their_shares_and_are_not_overconfident_under_gaps(size, num_classes, kind):
    rng = np.random.default_rng(12)
    cells = rng.normal(size=(2_600, size)) if kind == "normal" else 2 * rng.integers(0, 2, (2_600, size)) - 1
    edges = norm.ppf(np.arange(num_classes + 1) / num_classes) * np.sqrt(size)
    frame = pd.DataFrame(cells).assign(y=edges.searchsorted(cells.sum(1) + rng.normal(0, 0.5, 2_600)) - 1)
    net, test = learn(frame[:2_000], target="y"), frame[2_000:]
    assert_allclose(jbn.query(net, "y").values, np.bincount(frame["y"][:2_000]) / 2_000, atol=0.02)
    for rows in test, tables.blanked(test, 0.3, 0, ("y",)):
        # The cells that are missing add a variance of 1 each to a sum that is about normal.
        known = rows.drop(columns="y").to_numpy(float)
        spread = np.sqrt(0.25 + np.isnan(known).sum(1, keepdims=True))
        best = np.diff(norm.cdf(edges, np.nansum(known, 1, keepdims=True), spread))
        ours = jbn.predict(net, rows, "y").to_numpy()[:, 1:]
        assert log_loss(test["y"], ours) < log_loss(test["y"], best) + 0.06


def test_a_cost_has_no_negative_interval_and_groups_have_their_own_spread():
    rng = np.random.default_rng(6)
    group = rng.random(1_000) < 0.5
    costs = pd.DataFrame({"group": group, "y": rng.gamma(0.6, 1 + group)})
    assert jbn.predict(learn(costs, target="y"), costs, "y", level=0.999)["y.lower"].min() >= 0
    sizes = costs.assign(y=rng.normal(group, 1 + group))
    for net in learn(sizes, target="y"), learn(sizes):
        assert_allclose(net["y"].scale, [1, 2], rtol=0.1)


def test_with_no_target_it_finds_the_graph_and_the_tables_despite_gaps():
    truth = jbn.examples.student()
    frame = jbn.sample(jax.random.key(0), truth, 8_000).to_frame()
    # Missing at random, but not completely: complete rows would give the wrong frequencies.
    frame["Letter"] = frame["Letter"].mask((frame["Grade"] == truth.states("Grade")[0]) & (frame.index % 4 > 0))
    frame["Intelligence"] = frame["Intelligence"].mask((frame["SAT"] == truth.states("SAT")[1]) & (frame.index % 2 > 0))
    net = learn(frame, states={v: truth.states(v) for v in truth.variables})
    assert {*map(frozenset, net.dag.edges)} >= {*map(frozenset, truth.dag.edges)}
    assert jbn.information.kl_divergence(truth, net) < 0.003


def test_imputation_keeps_an_exact_relation_and_follows_a_curve():
    rng = np.random.default_rng(7)
    before, change, x = rng.normal([[70], [3], [0]], [[15], [7], [1]], (3, 2_000))
    frame = pd.DataFrame({"before": before, "change": change, "after": before + change, "x": x, "square": x**2})
    filled = jbn.impute(learn(tables.blanked(frame, 0.2, 0)), frame.assign(change=np.nan, square=np.nan))
    assert_allclose(filled["change"], change, atol=0.1)
    assert np.mean((filled["square"] - x**2) ** 2) < 0.35 * np.var(x**2)


def test_inference_stays_cheap_where_everything_depends_on_everything():
    rng = np.random.default_rng(8)
    scores = rng.normal(size=(4_000, 30)) @ (np.eye(30) + rng.normal(size=(30, 30)) * (rng.random((30, 30)) < 0.3))
    net = learn(pd.DataFrame(np.digitize(scores, [-1, 1])))
    assert len(net.dag.edges) >= 29
    assert jbn.plan(net).operations <= 2**19


def test_knowledge_is_kept_and_lets_a_measurement_cause_a_label():
    frame, tiers = patients(2, 2_000)[0], [["id", "sex", "age"], ["smokes", "noise"], "pressure", "ill"]
    net = learn(frame, tiers=tiers, required=[("sex", "noise")], forbidden=[("sex", "pressure")], max_parents=2)
    assert {("age", "pressure"), ("pressure", "ill"), ("sex", "noise")} <= set(net.dag.edges)
    assert ("sex", "pressure") not in net.dag.edges
    assert max(len(net.parents(v)) for v in net.variables) <= 2
    rank = {v: i for i, tier in enumerate(tiers) for v in np.atleast_1d(tier)}
    assert all(rank[parent] <= rank[child] for parent, child in net.dag.edges)

    net = learn(frame, required=[("smokes", "noise"), ("noise", "age")], forbidden=[("sex", "pressure")], max_parents=1)
    assert (net.parents("noise"), net.parents("age"), net.states("age")) == (("smokes",), ("noise",), ())
    assert "sex" not in net.parents("pressure")
    assert max(len(net.parents(v)) for v in net.variables) == 1


def test_knowledge_that_cannot_be_kept_is_named():
    frame = patients(2, 100)[0]
    with pytest.raises(jbn.ArgumentError, match="`tiers` cannot be kept"):
        learn(frame, target="ill", tiers=["age", "ill"])
    with pytest.raises(jbn.ArgumentError, match="'id', which is ignored"):
        learn(frame, required=[("id", "ill")])
    with pytest.raises(jbn.ArgumentError, match="Leave 'age' out of `states`"):
        learn(frame, required=[("age", "ill")], states={"age": None})
    with pytest.warns(jbn.FitWarning, match="Leave 'age' out of `states`"):
        learn(frame, tiers=["age", "ill"], states={"age": None})


@pytest.mark.parametrize("target", [None, "ill", "age"])
def test_it_is_repeatable_compiles_nothing_and_survives_saving(target, compilations, tmp_path):
    frame = tables.blanked(patients(3, 300)[0], 0.1, 0).assign(
        town=["a"] * 297 + list("bcd"), fee=np.exp(np.arange(300) / 30)
    )
    net = learn(frame, target=target)
    filled = jbn.impute(net, frame)
    assert not compilations
    jbn.write(net, tmp_path / "net.json")
    for other in learn(frame, target=target), jbn.read(tmp_path / "net.json"), pickle.loads(pickle.dumps(net)):
        pd.testing.assert_frame_equal(jbn.impute(other, frame), filled, check_exact=True)
    in_other_units = frame.assign(pressure=frame["pressure"] / 7.5 - 3)[::-1]
    assert_allclose(risks(learn(in_other_units, target=target), in_other_units)[::-1], risks(net, frame), atol=2e-3)


def test_the_decisions_are_reported_once(capsys):
    frame = patients(0, 60)[0]
    jbn.learn(frame, target="ill")
    assert capsys.readouterr() == ("", f"{jbn.prepare(frame, target='ill')}\n")
    jbn.cross_validate(jax.random.key(0), lambda rows: jbn.learn(rows, target="ill"), frame, "ill", folds=2)
    assert capsys.readouterr() == ("", "")


def test_small_and_odd_tables_give_networks_that_answer():
    rng = np.random.default_rng(9)
    columns = {
        "x": rng.normal(size=12),
        "label": ["a", "b", None] * 4,
        "twice": [1.5, 2.5] + [None] * 10,
        "apart": [None] * 8 + ["u", "v", "u", "v"],
        "declared": pd.Categorical(["p", "q"] * 6, ["p", "never", "q"]),
    }
    for names in (names for size in (1, 2) for names in itertools.permutations(columns, size)):
        frame = pd.DataFrame({name: columns[name] for name in names})
        assert jbn.impute(learn(frame), frame).notna().all().all()
        assert jbn.predict(learn(frame, target=names[0]), frame, names[0]).notna().all().all()


@pytest.mark.parametrize(
    "name", ["Titanic", "penguins", *(pytest.param(name, marks=pytest.mark.big) for name in ("Adult", "NHEFS"))]
)
def test_it_beats_logistic_regression_on_real_tables(name):
    shared("corpus/data/penguins.csv")
    task = prediction.TARGETED[name]()
    ours, theirs = (
        prediction.held_out_losses(task, x, [7]) for x in (prediction.network, prediction.logistic_regression)
    )
    assert np.less(ours, theirs).all()


def test_a_curve_leaves_out_the_labels_that_the_network_lacks():
    frame = patients(0, 200)[0].astype({"ill": str})
    net, odd = learn(frame, target="ill"), frame.assign(ill=["unknown", *frame["ill"][1:]])
    with pytest.warns(UserWarning, match="cannot take 'unknown'"):
        assert jbn.plot.roc(net, odd, "ill").svg() == jbn.plot.roc(net, frame[1:], "ill").svg()
    with pytest.warns(UserWarning, match="cannot take"), pytest.raises(jbn.EvidenceError, match="nothing to score"):
        jbn.plot.roc(net, frame.assign(ill=frame["ill"] + "."), "ill")


def test_a_chain_of_sums_reaches_rare_combinations_and_keeps_its_precision():
    rng = np.random.default_rng(13)
    flags = rng.random((1_000, 12)) < 0.02
    net = learn(pd.DataFrame(flags).assign(y=10 * flags.sum(1) + rng.normal(size=1_000)), target="y")
    predicted = jbn.predict(net, pd.DataFrame(np.tri(7, 12, -1, bool)), "y")
    assert "y score 1" in net
    assert_allclose(predicted["y"], 10 * np.arange(7), atol=1.5)
    assert_allclose((predicted["y.upper"] - predicted["y.lower"])[:3], 2 * 1.96, rtol=0.1)


def test_sharp_classes_with_no_order_beat_a_regression_and_warn_of_gaps():
    rng = np.random.default_rng(0)
    cells = rng.normal(size=(2_000, 5))
    frame = pd.DataFrame(cells).add_prefix("x").assign(y=(cells @ rng.normal(size=(5, 6))).argmax(1))
    task = tables.Task(frame, "y", num_training=1_000)
    with pytest.warns(jbn.FitWarning, match="too sure of 'y' in rows with gaps"):
        ours = prediction.held_out_losses(task, prediction.network)
    assert np.less(ours, prediction.held_out_losses(task, prediction.logistic_regression)).all()


def test_probabilities_sum_to_one_however_far_out_a_cell_lies():
    frame = patients(0, 500)[0]
    predicted = jbn.predict(learn(frame, target="ill"), frame[:4].assign(noise=[1e3, 999_999, -1e9, 1e12]), "ill")
    assert_allclose(predicted[["ill=False", "ill=True"]].sum(axis=1), 1)
