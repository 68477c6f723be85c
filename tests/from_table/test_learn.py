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


@pytest.mark.parametrize("num_labels", [1, 5], ids=["continuous", "bins"])
def test_a_numeric_target_gets_its_mean_and_honest_intervals(num_labels):
    rng, rows = np.random.default_rng(5), 6_000
    x, groups = rng.normal(size=rows), rng.integers(0, 5, (num_labels, rows))
    frame = pd.DataFrame(np.array(list("abcde"))[groups.T]).assign(x=x)
    frame["y"] = (mean := 100 + x + 0.3 * groups.sum(0)) + rng.normal(size=rows)
    net, test = learn(frame[:4_000], target="y"), frame[4_000:]
    assert bool(net.states("y")) == (num_labels == 5)
    predicted = jbn.predict(net, test, "y")
    assert np.std(predicted["y"] - mean[4_000:]) < 0.15
    whole, blank = (
        test["y"].between(result["y.lower"], result["y.upper"]).mean()
        for result in (predicted, jbn.predict(net, tables.blanked(test, 0.4, 0), "y"))
    )
    assert whole == pytest.approx(0.95, abs=0.015)
    # A tree cannot hold all the dependences that many strong labels have given the target. The manual says so.
    assert blank == pytest.approx(0.95, abs=0.04 if net.states("y") else 0.015)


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
