"""Discrete children of continuous parents, against scikit-learn and the network that `jbn.fit` gives."""

import itertools

import jax
import numpy as np
import pandas as pd
import pytest
from models import shared
from scipy import special
from sklearn.linear_model import LogisticRegression
from test_structure import SEARCHES

import jbn
from jbn import DAG, structure
from jbn.structure._scores.search_problem import SearchProblem

KEY = jax.random.key(0)
TRUTH = DAG({"Y": ["X", "Z", "G"], "W": "Y"})


def patients(rows=600, states=3, seed=0):
    rng = np.random.default_rng(seed)
    x, z, g = rng.normal(size=rows), rng.normal(size=rows).round(1), rng.integers(2, size=rows)
    logits = np.outer(x + z * (0.5 + g), np.arange(states)) + np.outer(g, np.arange(states) % 2)
    y = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    return pd.DataFrame({"X": 1e4 + 50 * x, "Z": z, "G": g, "Y": y, "W": y + rng.normal(size=rows)})


def family_score(frame, child, parents, **options):
    options = {"score": "log_likelihood"} | options
    whole = structure.score(DAG({child: parents}), frame, **options)
    options.pop("interventions", None)
    return whole - structure.score(DAG(dict.fromkeys(parents, ())), frame, **options)


def by_scikit_learn(frame, inputs, weights):
    """The penalised log-likelihood. A binary model has one row of weights, which is twice each centred one."""
    mean = np.average(frame[inputs], 0, weights)
    x = ((frame[inputs] - mean) / np.sqrt(np.average((frame[inputs] - mean) ** 2, 0, weights))).to_numpy()
    total = 0
    for rows in frame.groupby("G").indices.values():
        if (count := len(set(y := frame["Y"].to_numpy()[rows]))) > 1:
            ridge = 1e-4 / (2 if count == 2 else 1)
            model = LogisticRegression(C=1 / ridge, solver="newton-cg", tol=1e-12).fit(x[rows], y, weights[rows])
            logs = special.xlogy(y[:, None] == model.classes_, model.predict_proba(x[rows])).sum(1)
            total += weights[rows] @ logs - ridge / 2 * (model.coef_**2).sum()
    return total


@pytest.mark.parametrize("states", [2, 4])
def test_the_score_is_that_of_a_logistic_regression_for_each_configuration(states):
    frame, weights = patients(states=states), np.random.default_rng(1).uniform(0.2, 3, 600)
    right = by_scikit_learn(frame, ["X", "Z"], weights)
    for score, cost in {"log_likelihood": 0, "aic": 1, "bic": np.log(weights.sum()) / 2}.items():
        found = family_score(frame, "Y", ["X", "G", "Z"], score=score, weights=weights)
        assert found == pytest.approx(right - cost * 2 * (states - 1) * 3, abs=1e-6)


@pytest.mark.filterwarnings("ignore:.*line search", "ignore:.*Line Search")
def test_separation_and_unseen_states_have_finite_scores():
    frame = patients(120)
    above = (frame["X"] > 1e4) * 1
    for y in (above, np.where(frame["G"], above + 1, frame["Y"]), frame["G"] * frame["Y"]):
        right = by_scikit_learn(frame.assign(Y=y), ["X"], np.ones(120))
        assert family_score(frame.assign(Y=y), "Y", ["X", "G"]) == pytest.approx(right, abs=1e-6)


def test_a_row_in_which_the_child_was_set_is_left_out():
    frame, is_set = patients(), np.arange(600) % 3 == 0
    found = family_score(
        frame.assign(Y=frame["Y"] * ~is_set), "Y", ["X", "G"], score="bic", interventions={"Y": is_set}
    )
    assert found == pytest.approx(family_score(frame[~is_set], "Y", ["X", "G"], score="bic"), abs=1e-4)


def test_a_batch_with_warm_starts_scores_as_each_family_does_alone():
    frame = patients().assign(H=np.arange(600) % 7, Flag=lambda x: x["X"] > 1e4)
    batched = SearchProblem(frame, "bic", None, options := {"logistic": True})
    single, sizes = SearchProblem(frame, "bic", None, options), batched.table.sizes
    for v, parents in itertools.product(np.flatnonzero(sizes).tolist(), (0, 1 << 4, 1 << 4 | 1 << 1, 1 << 6 | 1 << 3)):
        parents &= ~(1 << v)
        for u in np.flatnonzero((found := batched.additions(v, parents)) > -np.inf).tolist():
            assert found[u] == pytest.approx(single.family(v, parents | 1 << u), abs=1e-8)


@pytest.mark.parametrize("states", [3, pytest.param(2, marks=pytest.mark.big)])
def test_the_scored_model_is_the_one_that_is_fitted(states):
    frame = patients(states=states)
    net = jbn.fit(TRUTH, frame, prior=jbn.BDeu(1e-6))
    assert isinstance(net["Y"], jbn.Softmax)
    bic = np.asarray(jbn.log_prob(net, frame), float).sum() - np.log(600) / 2 * net.num_parameters
    assert structure.score(net, frame) == pytest.approx(bic, abs=0.01)


@pytest.mark.parametrize("gaps", [0, 0.1])
@pytest.mark.parametrize("search", SEARCHES[1:])
def test_a_search_finds_the_causes_of_a_label(search, gaps):
    frame = patients(2000)
    frame = frame.mask(np.random.default_rng(0).random(frame.shape) < gaps)
    assert set(search(frame, logistic=True).edges) == set(TRUTH.edges)


def test_exact_search_and_trees_equal_brute_force():
    frame = patients(300)[["X", "Y", "Z", "G"]]
    problem = SearchProblem(frame, "aic", None, {"logistic": True})

    def best(most):
        def of(v, before):
            sets = (s for k in range(most + 1) for s in itertools.combinations(before, k))
            return max(problem.family(v, sum(1 << u for u in s)) for s in sets)

        return max(sum(of(v, order[:i]) for i, v in enumerate(order)) for order in itertools.permutations(range(4)))

    for search, most in ((structure.exact_search, 3), (structure.chow_liu, 1)):
        found = search(frame, score="aic", logistic=True)
        assert structure.score(found, frame, score="aic") == pytest.approx(best(most))
    frame = frame.assign(Y=frame["X"] + 10 * frame["Z"] > 1e4)
    assert structure.tree_augmented(frame, "G", logistic=True).parents("Y") == ("X", "G")


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize(
    ("knowledge", "parents"),
    [
        ({}, ()),
        ({"tiers": ["X", "Y"]}, ("X",)),
        ({"forbidden": [("Y", "Z")]}, ("Z",)),
        ({"required": [("Z", "Y")]}, ("Z",)),
        ({"required": [("X", "Z"), ("Z", "Y")]}, ("X", "Z")),
        ({"tiers": ["X", "Y"], "forbidden": [("X", "Y")]}, ()),
        ({"logistic": False}, ()),
    ],
)
def test_by_default_only_knowledge_leads_from_a_measurement_to_a_label(search, knowledge, parents):
    problem = SearchProblem(frame := patients()[["X", "Z", "Y"]], "bic", None, knowledge)
    assert tuple(np.array(problem.table.names)[problem.allowed[:, 1]]) == parents
    assert set(search(frame, **knowledge).parents("Y")) <= set(parents)


def test_a_start_or_a_root_may_lead_to_a_label():
    frame, start = patients()[["X", "Z", "Y"]], DAG({"Y": ["X", "Z"]})
    for search in SEARCHES[:2]:
        assert search(frame, start=start).parents("Y") == ("X", "Z")
        for options in ({"logistic": False}, {"forbidden": [("X", "Y")]}):
            with pytest.raises(jbn.ArgumentError, match="'X' -> 'Y', which is not allowed"):
                search(frame, start=start, **options)
    assert ("X", "Y") in structure.chow_liu(frame, root="X").edges


def test_age_leads_to_death_with_default_settings():
    data = pd.read_csv(shared("corpus/data/nhefs.csv"))[tiers := ["age", "sex", "qsmk", "death"]]
    options = {"tiers": tiers, "states": {"age": None}}
    assert ("age", "death") in structure.hill_climb(data, **options).edges
    assert structure.bootstrap(KEY, data, 10, **options).strength("age", "death") == 1


@pytest.mark.big
@pytest.mark.parametrize("gappy", [["G", "Y", "W"], ["X", "Z", "G", "Y", "W"]])
def test_structural_em(gappy):
    frame = patients(2000)
    frame[gappy] = frame[gappy].mask(np.random.default_rng(0).random((2000, len(gappy))) < 0.1)
    found = structure.structural_em(KEY, frame, method=structure.order_search, logistic=True)
    assert (set(found.network.dag.edges), found.approximate) == (set(TRUTH.edges), "X" in gappy)
    np.testing.assert_allclose(np.diff(found.network["Y"].weights)[:, 0], 1 / 50, rtol=0.3)
    if found.approximate:
        # Two hidden parents at most, so a few thousand draws give each row's probability closely.
        logs = jbn.likelihood_weighting(KEY, found.network, frame, 4096).log_weights
        right = special.logsumexp(np.asarray(logs, float), 1, 1 / 4096).sum()
    else:
        right = np.asarray(jbn.log_prob(found.network, frame), float).sum()
    assert found.history.max() == pytest.approx(right - np.log(2000) / 2 * found.network.num_parameters, abs=5)


def test_a_time_series_gets_no_logistic_edge():
    x = np.random.default_rng(0).normal(size=300)
    frame = pd.DataFrame({"X": x, "High": np.roll(x, 1) > 0})
    assert jbn.dynamic.learn(frame).parents("High") == ()


def test_faults_of_the_option():
    for call, message in (
        (lambda: structure.hill_climb(patients(), logistic="yes"), "logistic must be True, False or None"),
        (lambda: structure.pc(patients(), logistic=True), "methods that use a score"),
    ):
        with pytest.raises(jbn.ArgumentError, match=message):
            call()
