"""The default Gaussian prior follows the data, so no fit depends on the units or the origin of a column."""

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from released.checkpoints import interrupt
from scipy import stats

import jbn
from jbn import dynamic

PRIOR = jbn.Dirichlet(1.0), jbn.NormalInverseGamma()
DAG = jbn.DAG({"Y": ["G", "X"]})
ADAM = optax.adam(0.05)
RNG = np.random.default_rng(0)
G, X = np.arange(12) % 2, RNG.normal(size=12)
ROWS = {"G": G, "X": X, "Y": 2 * X + G + RNG.normal(size=12) / 2}


def part(rows, chosen):
    return {name: column[chosen] for name, column in rows.items()}


def with_a_gap(rows):
    return rows | {"Y": np.where(np.arange(12) == 3, np.nan, rows["Y"])}


FITS = {
    "fit": lambda rows: jbn.fit(DAG, rows, prior=PRIOR),
    "stream": lambda rows: jbn.fit(DAG, [part(rows, np.s_[:2]), part(rows, np.s_[2:])], prior=PRIOR),
    "mode": lambda rows: jbn.posterior(DAG, rows, prior=PRIOR).mode(),
    "draw": lambda rows: jbn.posterior(DAG, rows, prior=PRIOR).sample(jax.random.key(0)),
    "em": lambda rows: jbn.fit_em(DAG, with_a_gap(rows), prior=PRIOR, max_steps=3, tol=0).network,
}


@pytest.mark.parametrize("how", FITS)
@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e-6, 1e4), (1e3, 1e-7)])
def test_a_change_of_units_changes_nothing(how, x_unit, y_unit):
    moved = {"G": G, "X": (X + 30) * x_unit, "Y": (ROWS["Y"] - 20) * y_unit}
    plain, other = FITS[how](ROWS)["Y"], FITS[how](moved)["Y"]
    weights = other.weights[:, 0] * x_unit / y_unit
    assert_allclose(weights, plain.weights[:, 0], rtol=1e-4)
    assert_allclose(other.bias / y_unit + 20 + 30 * weights, plain.bias, atol=1e-3)
    assert_allclose(other.scale / y_unit, plain.scale, rtol=1e-4)


def test_the_marginal_likelihood_is_a_student_density():
    x, y = 100 + 7 * X, ROWS["Y"] / 50
    belief = jbn.posterior(jbn.DAG({"Y": "X"}), {"X": x, "Y": y}, prior=PRIOR)

    def log_density(column, *parents):
        design = np.column_stack([np.ones(12), *map(stats.zscore, parents)])
        shape = 0.01 * column.var() / 1.01 * (np.eye(12) + design @ design.T / 0.01)
        return stats.multivariate_t(np.full(12, column.mean()), shape, df=2.02).logpdf(column)

    assert_allclose(belief.log_marginal_likelihood, log_density(x) + log_density(y, x), rtol=1e-7)


def test_every_way_of_fitting_agrees(tmp_path):
    whole = jbn.fit(DAG, ROWS, prior=PRIOR)
    jbn.write(jbn.posterior(whole, part(ROWS, np.s_[:1]), prior=PRIOR), tmp_path / "belief.json")
    others = [
        jbn.read(tmp_path / "belief.json").update(part(ROWS, np.s_[1:])).mean(),
        jbn.posterior(whole, None, prior=PRIOR).update(ROWS).mean(),
        jbn.fit_em(DAG, ROWS, prior=PRIOR).network,
        jax.jit(lambda data, prior: jbn.fit(whole, data, prior=prior))(whole.encode(ROWS), PRIOR),
    ]
    for net in others:
        assert_allclose(net._coefficients, whole._coefficients, atol=2e-3)


@pytest.mark.big
def test_a_fit_by_gradient_agrees():
    found = jbn.fit_gradient(DAG, ROWS, optax.adam(0.02), num_steps=1_000, prior=PRIOR).network
    assert_allclose(found._coefficients, jbn.fit(DAG, ROWS, prior=PRIOR)._coefficients, atol=2e-3)


@pytest.mark.parametrize("unit", [1, 1e-8, 1e7])
def test_a_sensor_that_reads_exactly_zero_when_off(unit):
    on = np.arange(200) // 20 % 2 == 1
    readings = {"Observation": unit * np.where(on, np.random.default_rng(0).normal(0.05, 0.005, 200), 0)}
    emission = jbn.LinearGaussian([], [0.01 * unit, 0.04 * unit], 0.02 * unit)
    start = dynamic.hidden_markov([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], emission)
    with pytest.raises(jbn.FitError, match=r"jbn.NormalInverseGamma\(\)"):
        dynamic.fit_em(start, readings)
    found = dynamic.fit_em(start, readings, prior=jbn.NormalInverseGamma()).network["Observation"]
    assert_allclose(found.bias / unit, [0, 0.05], atol=1e-3)
    assert_allclose(found.scale / unit, [0, 0.005], atol=6e-4)


def strong_signal(noise):
    """Two lines far apart, of which one is ten times as noisy, and the scales by least squares."""
    rng, g = np.random.default_rng(1), np.arange(400) % 2
    x = rng.normal(0, 100, 400)
    y = 2 * x + 500 * g + rng.normal(size=400) * noise * (1 + 9 * g)
    scales = [np.sqrt(np.polyfit(x[g == k], y[g == k], 1, full=True)[1][0] / 200) for k in (0, 1)]
    return {"G": g, "X": x, "Y": y}, np.array(scales)


@pytest.mark.parametrize("noise", [10, 0.1])
def test_a_strong_signal_does_not_inflate_the_scale(noise, tmp_path):
    rows, scales = strong_signal(noise)
    whole = jbn.fit(DAG, rows, prior=PRIOR)
    jbn.write(jbn.posterior(whole, part(rows, np.s_[:3]), prior=PRIOR), tmp_path / "belief.json")
    belief, em = jbn.read(tmp_path / "belief.json").update(part(rows, np.s_[3:])), jbn.fit_em(DAG, rows, prior=PRIOR)
    for net in (whole, belief.mean(), em.network):
        assert_allclose(net["Y"].scale, scales, rtol=0.011)
        assert_allclose(net["Y"].scale, whole["Y"].scale, rtol=1e-4)
    low, high = belief.interval("Y")
    assert ((low.scale < scales) & (scales < high.scale)).all()
    assert (np.diff(em.history) > -1e-9).all()


@pytest.mark.big
def test_a_strong_signal_is_kept_by_a_fit_by_gradient():
    y = np.repeat([0, 1000], 100) + np.random.default_rng(0).normal(size=200)
    rows, scales = {"G": np.repeat([0, 1], 100), "Y": y}, y.reshape(2, -1).std(1)
    start = jbn.fit(jbn.DAG({"Y": "G"}), rows)
    found = jbn.fit_gradient(start, rows, optax.sgd(0.3), num_steps=40, prior=PRIOR).network
    assert_allclose(found["Y"].scale, scales * np.sqrt(100 / 97), rtol=1e-3)


@pytest.mark.parametrize("gap", [1e3, 1e5])
def test_hidden_states_that_lie_far_apart(gap):
    on = np.arange(200) // 20 % 2 == 1
    y = gap * on + np.random.default_rng(0).normal(size=200)
    emission = jbn.LinearGaussian([], [0.2 * gap, 0.8 * gap], 0.4 * gap)
    start = dynamic.hidden_markov([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], emission)
    found = dynamic.fit_em(start, {"Observation": y}, prior=jbn.NormalInverseGamma())
    assert_allclose(found.network["Observation"].scale, [y[~on].std(), y[on].std()], rtol=0.02)
    assert (np.diff(found.history) > -1e-3).all()


def test_sparse_and_constant_configurations_beside_a_strong_signal():
    g = np.repeat([0, 1, 2], [100, 100, 1])
    y = np.where(g == 0, 1000 + np.random.default_rng(0).normal(size=201), 0.5)
    noisy, constant, single = jbn.fit(jbn.DAG({"Y": "G"}), {"G": g, "Y": y}, prior=PRIOR)["Y"].scale
    assert_allclose(noisy, y[:100].std(), rtol=0.02)
    assert noisy / 10 < constant < noisy
    assert y.std() / 10 < single < y.std()


def test_collinear_parents_with_a_strong_signal():
    rows, scales = strong_signal(0.1)
    found = jbn.fit(jbn.DAG({"Y": ["G", "X", "Z"]}), rows | {"Z": 3 * rows["X"]}, prior=PRIOR)["Y"]
    assert_allclose(found.scale, scales, rtol=0.02)


def test_a_configuration_with_no_row_gets_the_overall_mean_and_scale():
    y = 5e4 + 300 * ROWS["Y"]
    found = jbn.fit(jbn.DAG({"Y": "G"}), {"G": G, "Y": y}, states={"G": [0, 1, 2]}, prior=PRIOR)["Y"]
    assert_allclose([found.bias[2], found.scale[2]], [y.mean(), y.std()], rtol=1e-5)


@pytest.mark.parametrize("given", [{"mean": 0}, {"rate": 1}, {"weights": 0}])
def test_a_hyperparameter_in_the_units_of_the_data_turns_the_scaling_off(given):
    y = ROWS["Y"] / 100
    found = jbn.fit(jbn.DAG({"Y": []}), {"Y": y}, prior=jbn.NormalInverseGamma(**given))["Y"]
    mean = y.sum() / 12.01
    assert_allclose([found.bias, found.scale**2], [mean, (1 + (y @ y - 12.01 * mean**2) / 2) / 7], rtol=1e-5)


@pytest.mark.parametrize("began_with", [jbn.NormalInverseGamma(0.0, 0.01, 2.0, 1.0, 0.0), jbn.NormalInverseGamma()])
@pytest.mark.parametrize("by_gradient", [False, pytest.param(True, marks=pytest.mark.big)])
def test_a_checkpoint_is_finished_with_the_prior_that_it_began_with(began_with, by_gradient, tmp_path):
    """The first of these priors is what the default was in 0.1.0."""

    def fit(path, prior=began_with):
        if by_gradient:
            return jbn.fit_gradient(DAG, ROWS, ADAM, num_steps=12, prior=prior, checkpoint=path)
        return jbn.fit_em(DAG, with_a_gap(ROWS), prior=prior, max_steps=4, tol=0, checkpoint=path)

    interrupt(fit, tmp_path / "fit", 1)
    assert_allclose(fit(tmp_path / "fit", jbn.NormalInverseGamma()).history, fit(None).history, rtol=1e-6)


@pytest.mark.parametrize("spoil", [np.negative, lambda x: x * np.nan])
def test_a_spoiled_belief_gives_no_answer(spoil):
    rows = {"G": G}
    belief = jax.tree.map(spoil, jbn.posterior(jbn.DAG({"G": []}), rows, prior=jbn.Dirichlet(1.0)))
    prior = jax.tree.map(spoil, jbn.Dirichlet([1.0, 2.0]))
    for call, argument in [
        (lambda x: x.mean().table("G"), belief),
        (lambda x: x.log_marginal_likelihood, belief),
        (lambda x: x.sample(jax.random.key(0)).table("G"), belief),
        (lambda x: x.mean(), prior),
        (lambda x: jbn.fit(jbn.DAG({"G": []}), rows, prior=x).table("G"), prior),
    ]:
        with pytest.raises(jbn.ModelError, match="holds the count"):
            call(argument)
        assert np.isnan(jax.jit(call)(argument)).all()


def test_a_jitted_fit_resolves_a_strong_signal():
    rng = np.random.default_rng(0)
    x = rng.normal(0, 100, 200)
    rows, dag = {"X": x, "Y": 2 * x + rng.normal(0, 0.1, 200)}, jbn.DAG({"Y": ["X"]})
    residuals = rows["Y"] - np.polyval(np.polyfit(x, rows["Y"], 1), x)
    scale = jax.jit(lambda data: jbn.fit(dag, data))(jbn.fit(dag, rows).encode(rows))["Y"].scale
    assert scale.dtype == np.float32
    assert scale == pytest.approx(residuals.std(), rel=1e-4)
