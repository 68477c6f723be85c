"""Fits of numeric CPDs against a general optimiser on SciPy's densities."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numeric import FAMILIES, coin, log_density, reference_rows, regressions
from scipy import optimize, special, stats

import jbn

ROWS = reference_rows(600)
START = {"weights": np.zeros((2, 1)), "bias": np.array([0.0, 0.5])}
QUICK = ("poisson", "log_normal", "student_t")
NAMES = [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in FAMILIES]


def most_likely(name, x, y, weights=1):
    """The weight, the bias and the other parameters."""
    family = FAMILIES[name]

    def extras(params):
        return family.extras if name == "binomial" else np.exp(params[2:])

    def loss(params):
        return -np.sum(weights * log_density(family.reference(params[0] * x + params[1], *extras(params)), y))

    start = [0, 0, *([] if name == "binomial" else np.log(family.extras))]
    best = optimize.minimize(loss, start, method="BFGS", jac="3-point").x
    return [*best[:2], *extras(best)]


def row_of(cpd, z):
    return [np.ravel(np.asarray(x)[z]).sum() for x in jax.tree.leaves(cpd)]


@pytest.mark.parametrize("name", NAMES)
def test_fit_finds_the_maximum(name):
    weights = np.random.default_rng(0).integers(0, 3, 600)
    fitted = jbn.fit(regressions([name], **START), {v: ROWS[v] for v in ("X", "Z", name)}, weights=weights)
    for z, chosen in enumerate([ROWS["Z"] == "a", ROWS["Z"] == "b"]):
        expected = most_likely(name, ROWS["X"][chosen], ROWS[name][chosen], weights[chosen])
        np.testing.assert_allclose(row_of(fitted[name], z), expected, rtol=1e-3, atol=1e-5)


def test_a_stream_of_plain_columns_is_fitted_from_sums():
    cpds = {"poisson": jbn.Poisson([], 0), "gamma": jbn.Gamma([], 0, 1), "binomial": jbn.Binomial([], 0, 12)}
    net = jbn.network([jbn.Node(v, cpd) for v, cpd in cpds.items()])
    fitted = jbn.fit(net, iter([{v: ROWS[v][part] for v in cpds} for part in (np.s_[:100], np.s_[100:])]))
    shape, _, scale = stats.gamma.fit(ROWS["gamma"], floc=0)
    assert np.exp(fitted["poisson"].bias) == pytest.approx(ROWS["poisson"].mean())
    assert special.expit(fitted["binomial"].bias) == pytest.approx(ROWS["binomial"].mean() / 12)
    assert (np.exp(fitted["gamma"].bias), fitted["gamma"].shape) == pytest.approx((shape * scale, shape), rel=1e-5)


def test_units_and_offsets_do_not_matter_and_a_formula_needs_no_column():
    rng = np.random.default_rng(0)
    year, size = rng.uniform(2000, 2020, 600), rng.lognormal(10, 1, 600)
    counts = rng.poisson(size * np.exp(0.05 * (year - 2010))).astype(float)
    nodes = [jbn.Node(v, jbn.LinearGaussian([], 0, 1)) for v in ("Year", "Size")]
    nodes += [jbn.Node("Log", jbn.Formula(jnp.log), parents=["Size"])]
    net = jbn.network([*nodes, jbn.Node("N", jbn.Poisson([0, 0], 0), parents=["Year", "Log"])])
    np.testing.assert_allclose(jbn.fit(net, {"Year": year, "Size": size, "N": counts})["N"].weights, [0.05, 1], 2e-3)


@pytest.mark.slow
def test_the_trials_can_be_a_column():
    trials = np.random.default_rng(0).integers(0, 30, 600)
    rows = {"N": trials * 1.0, "K": np.random.default_rng(1).binomial(trials, 0.3) * 1.0}
    net = jbn.network([jbn.Node("N", jbn.Poisson([], 0)), jbn.Node("K", jbn.Binomial([], 0, None), parents=["N"])])
    fitted = jbn.fit(net, rows)["K"]
    assert fitted.trials is None
    assert special.expit(fitted.bias) == pytest.approx(rows["K"].sum() / trials.sum(), rel=1e-5)


@pytest.mark.parametrize("name", [name for name, family in FAMILIES.items() if family.outside])
def test_fit_names_a_value_outside_the_support(name):
    rows = {v: ROWS[v].copy() for v in ("X", "Z", name)}
    rows[name][7] = FAMILIES[name].outside[-1]
    with pytest.raises(jbn.EvidenceError, match=f"'{name}' is {rows[name][7]:g} in row 7, but its CPD is for"):
        jbn.fit(regressions([name]), rows)


@pytest.mark.parametrize("cpd", [jbn.Gamma([], 0, 1), jbn.LogNormal([], 0, 1), jbn.StudentT([], 0, 1, 4)])
def test_a_constant_column_has_no_maximum(cpd):
    with pytest.raises(jbn.FitError, match="shrunk to a single value"):
        jbn.fit(jbn.network([jbn.Node("Y", cpd)]), {"Y": [0.7] * 20})


def test_counts_that_are_all_zero_and_unseen_configurations():
    net = jbn.network([coin(), jbn.Node("N", jbn.Poisson([], [1, 2]), parents=["Z"])])
    with pytest.warns(jbn.FitWarning, match="never shows 'N' given Z=b, which keeps"):
        fitted = jbn.fit(net, {"Z": ["a"] * 3, "N": [0, 0, 0]})
    np.testing.assert_allclose(np.exp(fitted["N"].bias), [0, np.exp(2)], atol=1e-9, rtol=1e-6)


def test_a_constant_parent_is_singular():
    with pytest.raises(jbn.FitError, match="singular"):
        jbn.fit(regressions(["poisson"]), {"X": np.ones(600) / 2, "Z": ROWS["Z"], "poisson": ROWS["poisson"]})


def mixture(rates=(1.0, 3.0), costs=(1.0, 2.0)):
    count, cost = jbn.Poisson([], np.log(rates)), jbn.Gamma([], np.log(costs), 1)
    return jbn.network(
        [coin(prior=[0.5, 0.5]), jbn.Node("N", count, parents=["Z"]), jbn.Node("C", cost, parents=["Z"])]
    )


def test_em_and_gradients_reach_the_maximum_of_a_mixture_with_gaps():
    rng = np.random.default_rng(0)
    z = rng.random(500) < 0.4
    rows = {"N": rng.poisson(np.where(z, 9, 2)) * 1.0, "C": rng.gamma(3, np.where(z, 4, 1) / 3)}
    rows = {v: np.where(rng.random(500) < 0.2, np.nan, x) for v, x in rows.items()}

    def loss(params):
        share, (rates, costs, shapes) = special.expit(params[0]), np.exp(params[1:]).reshape(3, 2, 1)
        terms = stats.poisson.logpmf(rows["N"], rates), stats.gamma.logpdf(rows["C"], shapes, scale=costs / shapes)
        return -np.log(np.array([1 - share, share]) @ np.exp(np.nansum(terms, 0))).sum()

    best = optimize.minimize(loss, [0, 0, 1, 0, 1, 0, 0])
    by_em = jbn.fit_em(mixture(), rows, tol=1e-10)
    assert by_em.history[-1] == pytest.approx(-best.fun, abs=1e-3)
    assert (np.diff(by_em.history) > -1e-8).all()
    np.testing.assert_allclose(by_em.network["C"].shape, np.exp(best.x[5:]), rtol=1e-3)
    restarted = jbn.fit_em(mixture((2.0, 2.0), (1.0, 1.0)), rows, key=jax.random.key(0), restarts=3, tol=1e-8)
    assert restarted.history[-1] == pytest.approx(-best.fun, abs=1e-2)
    by_gradient = jbn.fit_gradient(mixture(), rows, optax.adam(0.05), num_steps=600)
    assert by_gradient.history[-1] == pytest.approx(-best.fun, abs=0.02)


@pytest.mark.slow
def test_em_on_a_mixture_of_regressions_ends_where_the_gradient_vanishes():
    names = ["poisson", "student_t", "log_normal"]
    rows = {v: ROWS[v].copy() for v in ("X", *names)}
    rows["poisson"][:50] = np.nan
    with jax.enable_x64(True):
        net = jbn.fit_em(regressions(names, **START), rows, tol=1e-13, max_steps=300).network
        gradient = jax.jit(jax.grad(lambda x: jbn.log_prob(net.constrain(x), rows).sum()))(net.unconstrain())
    assert abs(np.asarray(gradient)).max() < 0.01


@pytest.mark.slow
def test_fits_work_under_jit():
    net = regressions(["poisson"], **START)
    data = net.encode({v: ROWS[v] for v in net.variables})
    np.testing.assert_allclose(jax.jit(jbn.fit)(net, data)["poisson"].bias, jbn.fit(net, data)["poisson"].bias, 1e-3)
    rows = mixture().encode({"N": ROWS["poisson"], "C": ROWS["gamma"]})
    traced = jax.jit(lambda data: jbn.fit_em(mixture(), data, max_steps=5))(rows)
    np.testing.assert_allclose(traced.history, jbn.fit_em(mixture(), rows, max_steps=5).history, rtol=1e-4)


def test_em_ignores_a_normal_whose_count_is_missing_too():
    counts = np.random.default_rng(0).poisson(1000, 200) * 1.0
    costs = 3 * counts + np.random.default_rng(1).normal(size=200)
    net = jbn.network([jbn.Node("N", jbn.Poisson([], 0)), jbn.Node("C", jbn.LinearGaussian([0], 0, 1), parents=["N"])])
    fitted = jbn.fit_em(net, {"N": [*counts, None], "C": [*costs, None]}, max_steps=1).network
    assert fitted["C"].weights[0] == pytest.approx(np.polyfit(counts, costs, 1)[0], rel=1e-5)


def test_an_exposure_is_held_at_weight_one(tmp_path):
    rng = np.random.default_rng(0)
    years, x = rng.gamma(2, size=600) * (rng.random(600) < 0.9), ROWS["X"]
    rows = {"Years": years, "X": x, "N": rng.poisson(years**2 * np.exp(0.3 * x)) * 1.0}
    parents = [jbn.Node(v, jbn.LinearGaussian([], 0, 1)) for v in ("Years", "X")]
    net = jbn.network([*parents, jbn.Node("N", jbn.Poisson([0], 0, exposure=True), parents=["Years", "X"])])
    best = optimize.minimize(lambda p: -stats.poisson.logpmf(rows["N"], years * np.exp(p[0] * x + p[1])).mean(), [0, 0])
    for fitted in (jbn.fit(net, rows), jbn.fit_em(net, rows, key=jax.random.key(0), restarts=1).network):
        np.testing.assert_allclose(row_of(jax.tree.map(np.atleast_1d, fitted["N"]), 0), best.x, atol=1e-4)
    wider = net.replace({"N": jbn.NegativeBinomial([0], 0, 2, exposure=True)})
    jbn.write(wider, tmp_path / "rates.json")
    cases = {"Years": [0.0, 0.0, 3.0], "X": [0.0] * 3, "N": [0, 1, 2]}
    expected = (
        np.array([0, -np.inf, stats.nbinom.logpmf(2, 2, 0.4)]) + stats.norm.logpdf([0, 0, 3]) + stats.norm.logpdf(0)
    )
    np.testing.assert_allclose(jbn.log_prob(jbn.read(tmp_path / "rates.json"), cases), expected, rtol=1e-6)
    gradient = jax.jit(jax.grad(lambda net: jbn.log_prob(net, cases)[np.array([0, 2])].sum()))(wider)
    assert gradient["N"].bias == pytest.approx(0.4 * (2 - 3), rel=1e-5)
    with pytest.raises(jbn.EvidenceError, match=r"'N' is 1 in row 1, .* at an exposure above 0"):
        jbn.fit(net, cases)


def test_a_column_that_contradicts_its_formula_is_refused():
    nodes = [jbn.Node("X", jbn.LinearGaussian([], 0, 1)), jbn.Node("F", jbn.Formula(jnp.exp), parents=["X"])]
    net = jbn.network([*nodes, jbn.Node("Y", jbn.LinearGaussian([0], 0, 1), parents=["F"])])
    rows = {"X": ROWS["X"], "F": np.exp(ROWS["X"]).astype(np.float32), "Y": ROWS["gamma"]}
    assert jbn.fit(net, rows)["Y"].weights[0] == pytest.approx(np.polyfit(rows["F"], rows["Y"], 1)[0], rel=1e-5)
    with pytest.raises(jbn.EvidenceError, match="In row 0, 'F' is not what its Formula gives"):
        jbn.fit(net, rows | {"F": ROWS["X"]})
