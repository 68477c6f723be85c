"""Standard errors, against closed forms and finite differences of likelihoods that are written out."""

import itertools
import pickle

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from kinds import Logistic
from models import binary
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import jbn
from jbn import LinearGaussian, Node, Table

KEY = jax.random.key(0)
PAIR = jbn.DAG({"A": [], "B": "A"})
CELLS = pd.DataFrame(itertools.product([0, 1], [0, 1, 2]), columns=["A", "B"])
TIMES = np.array([30, 10, 20, 5, 15, 20])
TIGHT = {"tol": 1e-14, "max_steps": 5000}


def covariance_of(log_likelihood, point, step=1e-4):
    """The inverse of the negative Hessian, by central differences."""
    point = np.asarray(point, float)
    moves, signs = step * np.eye(len(point)), [*itertools.product([1, -1], repeat=2)]
    hessian = [[sum(s * t * log_likelihood(point + s * a + t * b) for s, t in signs) for a in moves] for b in moves]
    return np.linalg.inv(-np.array(hessian) / (4 * step**2))


def errors_of(log_likelihood, point):
    return np.sqrt(np.diag(covariance_of(log_likelihood, point)))


def blanked(rng, frame, share):
    return frame.mask(rng.random(frame.shape) < share)


@pytest.mark.parametrize("alpha", [0, 2])
def test_complete_tables_are_multinomial_and_compile_nothing(alpha, caplog):
    prior = jbn.Dirichlet(alpha) if alpha else None
    net = jbn.fit(PAIR, CELLS, weights=TIMES, prior=prior)
    with jax.log_compiles():
        errors = jbn.standard_errors(net, CELLS, weights=TIMES, prior=prior)
    assert not caplog.records
    counts = TIMES.reshape(2, 3) + alpha
    p, n = counts / counts.sum(1, keepdims=True), counts.sum(1, keepdims=True)
    assert errors.at_maximum
    assert_allclose(errors["B"], np.sqrt(p * (1 - p) / n), rtol=1e-6)
    assert_allclose(errors.covariance("B")[3:, 3:], (np.diag(p[1]) - np.outer(p[1], p[1])) / n[1], rtol=1e-6)
    assert not errors.covariance()[:5, 5:].any()
    row = pickle.loads(pickle.dumps(errors)).to_frame(level=0.9).iloc[-2]
    assert row[:3].tolist() == ["B", "A=1", "P(1)"]
    ends = special.expit(
        special.logit(p[1, 1]) + stats.norm.ppf([0.05, 0.95]) / np.sqrt(n[1] * p[1, 1] * (1 - p[1, 1]))
    )
    assert_allclose([row.lower, row.upper], ends, rtol=1e-6)


def test_unseen_rows_and_boundaries_are_marked():
    rows, states = {"A": [0, 0, 0, 0], "B": [0, 1, 1, 1]}, {"A": [0, 1], "B": [0, 1, 2]}
    with pytest.warns(jbn.FitWarning, match="never shows"):
        net = jbn.fit(PAIR, rows, states=states)
    with pytest.warns(jbn.FitWarning, match=r"does not identify.* 'B' \(P\(0\) given A=1, and 2 more\)"):
        errors = jbn.standard_errors(net, rows)
    assert_allclose(errors["B"], [[np.sqrt(3 / 64)] * 2 + [np.nan], [np.inf] * 3])
    assert errors.to_frame().note.tolist() == ["boundary"] * 2 + ["", "", "boundary"] + ["not identified"] * 3
    assert errors.to_frame().iloc[-1][["lower", "upper"]].tolist() == [0, 1]
    assert np.isnan(errors.covariance("B")[2:]).all()


RATERS = jbn.DAG({"T": [], "A": "T", "B": "T"})
RATED = pd.DataFrame({"T": [0] * 4 + [1] * 3, "A": [0, 0, 0, 1, 1, 1, 0], "B": [0, 0, 1, 1, 1, 1, 1]})


def test_a_fit_remembers_its_options():
    prior, states = jbn.Dirichlet(1.0), {"A": [0, 1], "B": [1, 0]}
    fit = jbn.fit_em(RATERS, RATED, tied=["A", "B"], prior=prior, fixed="T", states=states)
    errors = jbn.standard_errors(pickle.loads(pickle.dumps(fit)), RATED)
    assert_allclose(errors["B"][:, 0], np.sqrt([0.6 * 0.4 / 10, 0.25 * 0.75 / 8]), rtol=1e-6)
    assert_allclose(errors.covariance(["A", "B"])[0, 5], errors["A"][0, 0] ** 2)
    assert not errors["T"].any()
    again = jbn.standard_errors(fit, RATED, tied=[["B", "A"]], prior=jbn.Dirichlet(1), fixed=["T"])
    assert_array_equal(again["A"], errors["A"])
    for name, value in {"tied": [], "prior": jbn.BDeu(1.0), "fixed": ()}.items():
        with pytest.raises(jbn.ArgumentError, match=f"made with {name}="):
            jbn.standard_errors(fit, RATED, **{name: value})
    with pytest.warns(jbn.FitWarning, match="total weight 70, and these have 7"):
        jbn.standard_errors(jbn.fit_em(RATERS, RATED, weights=np.full(7, 10)), RATED)


def test_a_network_that_is_not_at_a_maximum():
    with pytest.warns(jbn.FitWarning, match="not at a maximum.*'A', 'B' have the same parameters"):
        assert not jbn.standard_errors(jbn.fit(RATERS, RATED, tied=["A", "B"]), RATED).at_maximum
    with pytest.warns(jbn.FitWarning, match="not at a maximum"):
        assert "not at a maximum" in repr(jbn.standard_errors(jbn.fit(PAIR, CELLS, weights=TIMES), CELLS))
    with pytest.raises(jbn.ArgumentError, match="CPDs differ in this network"):
        jbn.standard_errors(jbn.fit(RATERS, RATED), RATED, tied=["A", "B"])


def test_impossible_rows_are_left_out_as_in_the_fit():
    start = jbn.network([binary("A", 0.5), binary("B", [0, 0.5], "A")])
    rows = {"A": [0, 0, 1, 1, 1], "B": [0, 1, 0, 1, 1]}
    with pytest.warns(jbn.FitWarning, match="probability zero"):
        errors = jbn.standard_errors(jbn.fit_em(start, rows), rows)
    assert_allclose(errors["A"], np.sqrt(3 / 64), rtol=1e-6)


def test_refusals():
    net = jbn.fit(PAIR, CELLS)
    with pytest.raises(jbn.ArgumentError, match="fitted Network"):
        jbn.standard_errors(PAIR, CELLS)
    with pytest.raises(jbn.ArgumentError, match="one table"):
        jbn.standard_errors(net, [CELLS])
    with pytest.raises(jbn.EvidenceError, match="no rows"):
        jbn.standard_errors(net, CELLS[:0])
    with pytest.raises(jbn.ArgumentError, match="level"):
        jbn.standard_errors(net, CELLS).to_frame(level=95)
    wide = jbn.network(
        [
            Node(v, Table(np.full([50] * (1 + len(p)), 0.02)), parents=p, states=range(50))
            for v, p in (("A", []), ("B", ["A"]))
        ]
    )
    with pytest.raises(jbn.IntractableError, match="2,499 free parameters"):
        jbn.standard_errors(wide, {"A": [0, None], "B": [1, 1]})


def log_likelihood_of(rows, joint):
    """Sum the joint over the missing cells of each row."""
    cells = [tuple(slice(None) if np.isnan(x) else int(x) for x in row) for row in rows.to_numpy(float)]
    masks = np.zeros((len(cells), *joint(None).shape))
    for mask, cell in zip(masks, cells, strict=True):
        mask[cell] = 1
    return lambda point: np.log(masks.reshape(len(cells), -1) @ joint(point).ravel()).sum()


def two(p):
    return np.stack([1 - p, p], -1)


def fork(point):
    """The joint of T, A and B. With three parameters, A and B are tied."""
    x = np.full(5, 0.5) if point is None else np.append(point, point[1:])
    return np.einsum("t,ta,tb->tab", two(x[0]), two(x[1:3]), two(x[3:5]))


def forked(rng, count, point):
    cells = rng.choice(8, count, p=fork(np.array(point)).ravel())
    return pd.DataFrame(np.transpose(np.unravel_index(cells, (2, 2, 2))), columns=["T", "A", "B"])


@pytest.mark.parametrize(("tied", "alpha"), [(None, 0), pytest.param(["A", "B"], 1.5, marks=pytest.mark.big)])
def test_missing_cells_against_finite_differences(tied, alpha):
    rng = np.random.default_rng(0)
    rows = blanked(rng, forked(rng, 300, [0.4, 0.2, 0.7, 0.3, 0.8]), 0.3)
    fit = jbn.fit_em(RATERS, rows, tied=tied, prior=jbn.Dirichlet(alpha) if alpha else None, **TIGHT)
    names, plain = ["T", "A"] if tied else ["T", "A", "B"], log_likelihood_of(rows, fork)
    errors = jbn.standard_errors(fit, rows)
    point = errors.to_frame(names).estimate[1::2]
    expected = covariance_of(lambda x: plain(x) + alpha * np.log(two(x)).sum(), point)
    assert_allclose(errors.covariance(names)[1::2, 1::2], expected, rtol=1e-4, atol=1e-9)
    assert not jax.config.jax_enable_x64
    with pytest.warns(jbn.FitWarning, match="not at a maximum"):
        jbn.standard_errors(jbn.fit_em(RATERS, rows, tied=tied, max_steps=1), rows)


@pytest.mark.parametrize("tol", [1e-6, pytest.param(1e-12, marks=pytest.mark.big)])
def test_a_hidden_variable_with_two_children_is_not_identified(tol):
    rng = np.random.default_rng(0)
    rows = forked(rng, 500, [0.4, 0.2, 0.7, 0.3, 0.8])[["A", "B"]]
    rows["C"] = (rng.random(500) < 0.2 + 0.5 * rows.A) * 1
    graph = jbn.DAG({"T": [], "A": "T", "B": "T", "C": "A"})
    fit = jbn.fit_em(graph, rows, states={"T": [0, 1]}, key=KEY, restarts=1, tol=tol, max_steps=2000)
    with pytest.warns(jbn.FitWarning, match="does not identify the parameters of 'T', 'A', 'B':"):
        errors = jbn.standard_errors(fit, rows)
    assert all(np.isinf(errors[v]).all() for v in "TAB")
    assert_allclose(errors["C"][:, 0], np.sqrt(rows.groupby("A").C.var(ddof=0) / rows.groupby("A").size()), rtol=1e-5)


@pytest.mark.big
def test_an_identified_parameter_keeps_its_error_beside_others_that_are_not():
    """P(A) is all that the rows tell of T and A, but B given A is a conditional frequency with gaps in A."""
    rng = np.random.default_rng(1)
    rows = blanked(rng, forked(rng, 400, [0.4, 0.2, 0.7, 0.3, 0.8])[["A", "B"]], 0.25)
    fit = jbn.fit_em(jbn.DAG({"T": [], "A": "T", "B": "A"}), rows, states={"T": [0, 1]}, key=KEY, restarts=1)
    start = fit.network.replace({"A": Table([[0.8, 0.2], [0.3, 0.7]])})
    with pytest.warns(jbn.FitWarning, match="parameters of 'T', 'A':"):
        errors = jbn.standard_errors(jbn.fit_em(start, rows), rows)
    assert_allclose(errors["B"], jbn.standard_errors(jbn.fit_em(PAIR, rows, **TIGHT), rows)["B"], rtol=1e-4)


@pytest.mark.big
def test_a_latent_class_model_with_three_children_is_identified_but_not_at_its_saddle():
    patterns = pd.DataFrame(itertools.product([0, 1], repeat=3), columns=list("ABC"))
    times = np.array([5106, 594, 306, 2194])[patterns.sum(axis=1)] / 10
    graph, options = jbn.DAG(dict.fromkeys("ABC", "H")), {"weights": times, "states": {"H": [0, 1]}}
    errors = jbn.standard_errors(jbn.fit_em(graph, patterns, key=KEY, **options, **TIGHT), patterns, weights=times)

    def log_likelihood(x):
        return times @ np.log(np.einsum("h,ha,hb,hc->abc", two(x[0]), *two(x[1:].reshape(3, 2)))).ravel()

    frame = errors.to_frame(list("HABC"))[1::2]
    assert_allclose(frame.standard_error, errors_of(log_likelihood, frame.estimate), rtol=1e-4)
    with pytest.warns(jbn.FitWarning, match="symmetric"):
        stuck = jbn.fit_em(graph, patterns, **options)
    with pytest.warns(jbn.FitWarning) as caught:
        jbn.standard_errors(stuck, patterns, weights=times)
    assert "not at a maximum" in str(caught[0].message)


@pytest.mark.big
def test_a_probability_that_em_is_taking_to_zero_is_on_the_boundary():
    rows = pd.DataFrame(
        [(0, 0)] * 20 + [(1, 0)] * 10 + [(1, 1)] * 10 + [(None, 1)] * 15 + [(None, 0)] * 10, columns=["A", "B"]
    )
    fit = jbn.fit_em(PAIR, rows)
    assert fit.network.table("B")[0, 1] > 0
    errors = jbn.standard_errors(fit, rows)
    assert errors.to_frame("B").note.tolist() == ["boundary", "boundary", "", ""]
    held = log_likelihood_of(
        rows, lambda x: np.ones((2, 2)) if x is None else two(x[0])[:, None] * two(np.array([0, x[1]]))
    )
    point = [fit.network.table("A")[1], fit.network.table("B")[1, 1]]
    assert_allclose([errors["A"][1], errors["B"][1, 1]], errors_of(held, point), rtol=2e-3)


@pytest.mark.big
def test_a_noisy_or_and_a_tree():
    rng = np.random.default_rng(2)
    a, b = rng.integers(2, size=(2, 500))
    rows = pd.DataFrame({"A": a, "B": b, "Y": (rng.random(500) > 0.8 * 0.4**a * 0.6**b) * 1})

    def fitted(cpd):
        return jbn.fit(
            jbn.network([binary("A", 0.5), binary("B", 0.5), Node("Y", cpd, parents=["A", "B"], states=[0, 1])]), rows
        )

    def log_likelihood(x):
        return stats.bernoulli.logpmf(rows.Y, 1 - (1 - x[0]) ** a * (1 - x[1]) ** b * (1 - x[2])).sum()

    errors = jbn.standard_errors(fitted(jbn.NoisyOr([0.5, 0.5], 0.1)), rows)
    expected = errors_of(log_likelihood, errors.to_frame("Y").estimate)
    assert_allclose([*errors["Y"].strengths, errors["Y"].leak], expected, rtol=1e-4)
    assert errors.to_frame("Y").given.tolist() == ["only A=1", "only B=1", "cause=none"]
    errors = jbn.standard_errors(fitted(jbn.Tree("A", {0: [0.5, 0.5], 1: [0.5, 0.5]})), rows)
    assert_allclose(errors["Y"].leaves[:, 0], np.sqrt(rows.groupby("A").Y.var(ddof=0) / np.bincount(a)), rtol=1e-5)
    custom = fitted(Logistic(np.zeros(2, np.float32), np.float32(0)))
    assert set(jbn.standard_errors(custom, rows).to_frame().variable) == {"A", "B"}
    with pytest.raises(jbn.ArgumentError, match="custom CPDs of 'Y'"):
        jbn.standard_errors(custom, blanked(rng, rows, 0.1))


def predictors(count=200):
    rng = np.random.default_rng(3)
    rows = pd.DataFrame({"U": rng.normal(size=count), "V": rng.normal(50, 3, size=count)})
    return rng, rows, np.column_stack([rows, np.ones(count)])


REGRESSION = jbn.DAG({"Y": ["U", "V"]})


def test_gaps_in_a_leaf_leave_the_errors_of_the_rows_that_show_it():
    """The table has more free parameters than a block may."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.integers(50, size=(100_000, 2)), columns=["A", "B"])
    rows["B"] = blanked(rng, rows.B, 0.3)
    root = Node("A", Table(np.bincount(rows.A) / len(rows)), states=range(50))
    counts = pd.crosstab(rows.A, rows.B).to_numpy()
    p, n = counts / counts.sum(1, keepdims=True), counts.sum(1, keepdims=True)
    errors = jbn.standard_errors(jbn.network([root, Node("B", Table(p), parents=["A"], states=range(50))]), rows)
    assert errors.at_maximum
    assert_allclose(errors["B"], np.sqrt(p * (1 - p) / n), rtol=1e-5)


@pytest.mark.big
def test_gaps_in_a_tree_and_in_a_regression_that_are_leaves():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"A": rng.integers(2, size=200), "T": rng.integers(2, size=200), "Y": rng.normal(size=200)})
    rows[["T", "Y"]] = blanked(rng, rows[["T", "Y"]], 0.3)
    n, mean, scale = rows.groupby("A").count(), rows.groupby("A").mean(), rows.groupby("A").Y.std(ddof=0).to_numpy()
    p = mean["T"].to_numpy()
    nodes = [
        Node("A", Table(two(rows.A.mean())), states=[0, 1]),
        Node("T", jbn.Tree("A", {0: two(p[0]), 1: two(p[1])}), parents=["A"], states=[0, 1]),
        Node("Y", LinearGaussian(np.zeros((2, 0)), mean.Y.to_numpy(), scale), parents=["A"]),
    ]
    errors = jbn.standard_errors(jbn.network(nodes), rows)
    assert errors.at_maximum
    assert_allclose(errors["T"].leaves[:, 1], np.sqrt(p * (1 - p) / n["T"]), rtol=1e-5)
    assert_allclose(errors["Y"].bias, scale / np.sqrt(n.Y), rtol=1e-5)


def test_least_squares():
    rng, rows, design = predictors()
    rows["Y"] = design @ [2, -1, 3] + rng.normal(size=len(rows))
    errors = jbn.standard_errors(jbn.fit(REGRESSION, rows), rows)
    variance = np.linalg.lstsq(design, rows.Y)[1] / len(rows)
    assert_allclose(errors.covariance("Y")[:3, :3], variance * np.linalg.inv(design.T @ design), rtol=1e-4)
    assert_allclose(errors["Y"].scale, np.sqrt(variance / (2 * len(rows)))[0], rtol=1e-4)
    assert errors.to_frame("Y").parameter.tolist() == ["weight of U", "weight of V", "bias", "scale"]


@pytest.mark.big
@pytest.mark.parametrize("size", [2, 3])
def test_logistic_regression_against_its_first_state(size):
    rng, rows, design = predictors()
    rows["Y"] = (np.outer(rows.U, range(size)) + rng.gumbel(size=(len(rows), size))).argmax(1)
    errors = jbn.standard_errors(jbn.fit(REGRESSION, rows), rows)
    contrasts = errors.to_frame("Y").estimate.to_numpy().reshape(size - 1, 3)
    p = special.softmax(np.pad(design @ contrasts.T, [(0, 0), (1, 0)]), 1)[:, 1:]
    within = p[:, :, None] * (np.eye(size - 1) - p[:, None])
    information = np.einsum("nst,ni,nj->sitj", within, design, design).reshape(contrasts.size, -1)
    assert_allclose(errors.covariance("Y"), np.linalg.inv(information), rtol=1e-4)
    assert errors.to_frame("Y").parameter[0] == "weight of U (1 against 0)"


@pytest.mark.big
def test_poisson_regression():
    rng, rows, design = predictors()
    rows["Y"] = rng.poisson(np.exp(0.5 * rows.U + 1))
    roots = [Node(v, LinearGaussian([], 0, 1)) for v in "UV"]
    net = jbn.fit(jbn.network([*roots, Node("Y", jbn.Poisson([0, 0], 0), parents=["U", "V"])]), rows)
    means = np.exp(design @ np.append(net["Y"].weights, net["Y"].bias))
    assert_allclose(jbn.standard_errors(net, rows).covariance("Y"), np.linalg.inv(design.T * means @ design), rtol=1e-4)


@pytest.mark.big
def test_separated_states_and_collinear_parents_are_not_identified():
    rng, rows, _ = predictors()
    rows["Y"] = (rows.U > 0) * 1
    with pytest.warns(jbn.FitWarning, match="does not identify the parameters of 'Y'"):
        errors = jbn.standard_errors(jbn.fit(REGRESSION, rows), rows)
    assert np.isinf(errors["Y"].weights).all()
    assert_allclose(errors["U"].bias, rows.U.std(ddof=0) / np.sqrt(len(rows)), rtol=1e-4)
    rows["Y"] = rows.U + rng.normal(size=len(rows))
    line = jbn.fit(REGRESSION, rows)["Y"]
    rows["W"] = 2 * rows.V
    net = jbn.fit(jbn.DAG({"Y": ["U", "V", "W"]}), rows, prior=jbn.NormalInverseGamma())
    net = net.replace({"Y": LinearGaussian([*line.weights, 0], line.bias, line.scale)})
    with pytest.warns(jbn.FitWarning, match=r"'Y' \(weight of V, and 1 more\)"):
        errors = jbn.standard_errors(net, rows, fixed=["U", "V", "W"])
    assert_allclose(
        errors["Y"].weights[0], jbn.standard_errors(jbn.fit(REGRESSION, rows), rows)["Y"].weights[0], rtol=1e-4
    )


@pytest.mark.big
def test_a_mixture_of_regressions_with_missing_cells():
    rng = np.random.default_rng(4)
    group, x = rng.integers(2, size=400), rng.normal(size=400)
    rows = blanked(rng, pd.DataFrame({"G": group, "X": x, "Y": rng.normal(2 * group + x * (1 - 2 * group))}), 0.25)
    errors = jbn.standard_errors(jbn.fit_em(jbn.DAG({"Y": ["G", "X"]}), rows, **TIGHT), rows)
    g, x, y = rows.to_numpy().T[..., None]

    def log_likelihood(point):
        share, (mean, spread), (weight, bias, scale) = point[0], point[1:3], point[3:].reshape(2, 3).T
        alone = stats.norm.pdf(y, bias + weight * mean, np.hypot(scale, weight * spread))
        of_y = np.where(np.isnan(x), alone, stats.norm.pdf(y, bias + weight * x, scale))
        terms = two(share) * (np.isnan(g) | (g == [0, 1])) * np.nan_to_num(of_y, nan=1)
        return np.log(terms.sum(1)).sum() + np.nansum(stats.norm.logpdf(x, mean, spread))

    frame = errors.to_frame(["G", "X", "Y"])[1:]
    assert_allclose(frame.standard_error, errors_of(log_likelihood, frame.estimate), rtol=1e-4)


@pytest.mark.big
def test_tied_regressions_have_the_errors_of_the_stacked_rows():
    rng, stacked, _ = predictors()
    stacked["Y"] = (np.outer(stacked.U, range(3)) + rng.gumbel(size=(len(stacked), 3))).argmax(1)
    rows = stacked[:100].join(stacked[100:].reset_index(drop=True).set_axis(list("STZ"), axis=1))
    options = {"tied": ["Y", "Z"], "states": {"Y": [0, 1, 2], "Z": [2, 0, 1]}}
    errors = jbn.standard_errors(
        jbn.fit_em(jbn.DAG({"Y": ["U", "V"], "Z": ["S", "T"]}), rows, **options, **TIGHT), rows
    )
    for v, states in options["states"].items():
        expected = jbn.standard_errors(jbn.fit(REGRESSION, stacked, states={"Y": states}), stacked)
        assert_allclose(errors.covariance(v), expected.covariance("Y"), rtol=1e-3)


@pytest.mark.big
def test_a_conditional_fit_is_refused():
    fit = jbn.fit_gradient(PAIR, CELLS, optax.adam(0.1), num_steps=1, targets="B")
    with pytest.raises(jbn.ArgumentError, match="likelihood of whole rows"):
        jbn.standard_errors(fit, CELLS)


@pytest.mark.big
def test_intervals_cover_the_truth():
    rng, truth, hits = np.random.default_rng(5), np.array([0.4, 0.2, 0.7, 0.3, 0.8]), []
    for _ in range(400):
        rows = blanked(rng, forked(rng, 400, truth), 0.4)
        frame = jbn.standard_errors(jbn.fit_em(RATERS, rows), rows).to_frame(list("TAB"))[1::2]
        hits.append((frame.lower < truth) & (truth < frame.upper))
    assert_allclose(np.mean(hits), 0.95, atol=0.015)
    assert_allclose(np.mean(hits, 0), 0.95, atol=0.035)


@pytest.mark.big
def test_degrees_of_freedom_that_run_off_leave_the_other_errors():
    values = np.random.default_rng(6).random(300)
    net = jbn.fit(jbn.network([Node("Y", jbn.StudentT([], 0, 1, 5))]), {"Y": values})
    with pytest.warns(jbn.FitWarning, match=r"'Y' \(df\)"):
        errors = jbn.standard_errors(net, {"Y": values})
    assert_allclose([errors["Y"].bias, errors["Y"].scale], values.std() / np.sqrt([300, 600]), rtol=1e-4)


def test_a_fitted_uniform_holds_its_own_rows_and_is_on_the_boundary():
    rows = {"U": [0.1, 0.3, 0.7]}
    net = jbn.fit(jbn.network([Node("U", jbn.Uniform(0, 1))]), rows)
    assert_allclose(jbn.log_prob(net, rows), -np.log(0.6), rtol=1e-6)
    assert jbn.standard_errors(net, rows).to_frame().note.tolist() == ["boundary"] * 2
