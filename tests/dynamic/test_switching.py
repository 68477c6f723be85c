"""Switching linear systems, against the enumeration of their discrete paths in the unrolled network."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hybrids import normal, with_gaps
from models import binary
from numpy.testing import assert_allclose
from scipy import special, stats
from sequences import KEY, assert_drawn_from, gappy_sequences, random_network, unrolled

import jbn
from jbn import dynamic
from jbn.dynamic import Previous
from jbn.dynamic._switching import filtering, mixtures, passes, resampling

SIZES = {"A": 2, "B": 2, "X": 0, "Z": 0, "O": 3, "Y": 0}


def regimes(noise, stay=(0.97, 0.95), weights=(0.95, 0.7), scales=(0.3, 0.5), shift=0.2):
    later = [
        binary("Mode", [1 - stay[0], stay[1]], Previous("Mode")),
        normal("X", np.array(weights)[:, None], [0, shift], scales, "Mode", Previous("X")),
    ]
    return dynamic.network([binary("Mode", 0.5), normal("X", [], 0, 1)], [*later, normal("Y", [1], 0, noise, "X")])


def manoeuvres(noise):
    """The place has no noise of its own."""
    first = [binary("Mode", 0.5), normal("Speed", [], 0, 1), normal("Place", [], 0, 3)]
    later = [
        binary("Mode", [0.2, 0.8], Previous("Mode")),
        normal("Speed", [[0.95], [0.5]], 0, [0.3, 1], "Mode", Previous("Speed")),
        normal("Place", [1, 1], 0, 0, Previous("Place"), Previous("Speed")),
    ]
    return dynamic.network(first, [*later, normal("Y", [1], 0, noise, "Place")])


def stuck_sensor():
    """The sensor may repeat its last reading, and the mode of one step moves X in the next."""
    first = [binary("Mode", 0.4), normal("X", [], 0, 1), normal("Y", [1], 0, 0.5, "X")]
    later = [
        binary("Mode", [0.3, 0.6], Previous("Mode")),
        binary("Stuck", [0.2, 0.5], "Mode"),
        normal("X", [[0.9], [1]], [0, 0.5], [0.7, 0], Previous("Mode"), Previous("X")),
        normal("Y", [[1, 0], [0, 1]], 0, [0.5, 0], "Stuck", "X", Previous("Y")),
    ]
    return dynamic.network(first, later)


def driven():
    """An observed input moves the mode and X, and an alarm has two causes."""
    first = [binary("Mode", 0.4), normal("X", [], 0, 1)]
    later = [
        normal("U", [], 0, 1),
        jbn.Node("Mode", jbn.Probit([[1], [-0.5]], [-1, 1]), parents=[Previous("Mode"), "U"], states=(0, 1)),
        binary("Fault", 0.3),
        jbn.Node("Alarm", jbn.NoisyOr([0.7, 0.4], 0.1), parents=["Mode", "Fault"], states=(0, 1)),
        normal("X", [[0.9, 1], [0.2, -1]], 0, [0.3, 0.6], "Mode", Previous("X"), "U"),
        normal("Y", [1], 0, 0.5, "X"),
    ]
    return dynamic.network(first, later)


WORKED = {
    "no noise": lambda: (manoeuvres(0), {"Y": [-3.1, -2.9, -2.3, None, -1.8, -2.8, -3.8]}),
    "stuck": lambda: (stuck_sensor(), {"Y": [-1.0, 0.2, -0.5, -0.5, None]}),
    "driven": lambda: (driven(), {"U": [0.5, -1, 2, 0], "Alarm": [1, None, 0, 1], "Y": [0.3, 1, None, -2]}),
}


def assert_exact(found, index, right, step):
    for v in found:
        own, exact = found[v], right[f"{v}[{step}]"]
        if isinstance(own, jbn.Mixture):
            own = jax.tree.map(lambda x: x[index], own)
            assert_allclose([own.mean, own.variance], [exact.mean, exact.variance], rtol=2e-4, atol=2e-5, err_msg=v)
            points = exact.mean + np.array([-1.1, 0.3, 2]) * (np.sqrt(exact.variance) + 1e-3)
            assert_allclose(own.cdf(points), exact.cdf(points), atol=3e-3, err_msg=v)
        else:
            assert_allclose(own[index], exact, atol=2e-5, err_msg=v)


def assert_enumerated(dbn, batch, count):
    filtered, smoothed = (f(KEY, dbn, batch, count) for f in (dynamic.particle_filter, dynamic.particle_smoother))
    for i, sequence in enumerate(batch):
        right, length = jbn.marginals(*unrolled(dbn, sequence)), len(dbn.encode(sequence))
        assert_allclose([filtered.log_evidence[i], smoothed.log_evidence[i]], right.log_evidence, rtol=1e-5, atol=1e-5)
        for t in range(length):
            assert_exact(smoothed, (i, t), right, t)
            assert_exact(filtered, (i, t), jbn.marginals(*unrolled(dbn, sequence, t + 1)), t)
        for found in (filtered, smoothed):
            assert (found.ess[i, :length] == count).all()
            assert np.isnan(found.ess[i, length:]).all()
            assert np.isnan(found.to_frame().to_numpy().reshape(len(batch), found.ess.shape[1], -1)[i, length:]).all()


@pytest.mark.parametrize(
    ("seed", "lag"),
    [pytest.param(0, 1, marks=pytest.mark.slow), *(pytest.param(*x, marks=pytest.mark.big) for x in ((1, 1), (2, 2)))],
)
def test_both_are_exact_while_the_paths_fit(seed, lag):
    rng = np.random.default_rng(seed)
    dbn = random_network(rng, SIZES, "AXZ", lag)
    assert_enumerated(dbn, gappy_sequences(rng, dbn, [3 + lag, 1, 3]), 1024)


@pytest.mark.big
@pytest.mark.parametrize("name", WORKED)
def test_scales_of_zero_inputs_and_compact_cpds(name):
    dbn, sequence = WORKED[name]()
    assert_enumerated(dbn, [sequence], 1024)


@pytest.mark.big
@pytest.mark.parametrize("name", [*WORKED, "lags"])
def test_swapping_pasts_leaves_the_posterior_unchanged(name, monkeypatch):
    """The filter is exact here, but the backward pass is told that it is not."""
    monkeypatch.setattr(passes, "run_filter", lambda *x: filtering.run_filter(*x)._replace(is_exact=np.array(False)))
    monkeypatch.setattr("jbn.dynamic._switching.estimates.paths_pass", lambda *x: passes.paths_pass(*x))
    if name == "lags":
        dbn = random_network(rng := np.random.default_rng(3), {"A": 2, "X": 0, "O": 3, "Y": 0}, "AX", 2)
        sequence = gappy_sequences(rng, dbn, [7], 0.7)[0]
    else:
        dbn, sequence = WORKED[name]()
    paths = dynamic.sample_paths(KEY, dbn, sequence, 8000, num_particles=1024)
    assert_drawn_from(dbn, paths.data, *unrolled(dbn, sequence), paths.data.shape[1])


@pytest.mark.slow
def test_a_long_sequence_does_not_degenerate():
    """Y equals X, so the exact functions have the answer, although the particles do not know that."""
    dbn = regimes(0)
    y = np.asarray(dynamic.sample(KEY, dbn, 400)["Y"])
    found, right = dynamic.particle_smoother(KEY, dbn, {"Y": y}, 200, targets="Mode"), dynamic.smooth(dbn, {"X": y})
    p = np.asarray(right["Mode"])[:, 1]
    errors = (found["Mode"][:, 1] - p) / np.sqrt(p * (1 - p) / found.ess + found.ess**-2.0)
    assert found.ess.min() > 20
    assert abs(errors).max() < 4
    assert found.log_evidence == pytest.approx(float(right.log_evidence), abs=0.2)


@pytest.mark.big
def test_too_many_configurations_are_thinned_without_bias():
    names = [f"S{i}" for i in range(7)]
    shifts = np.indices([2] * 7).transpose(*range(1, 8), 0) @ np.linspace(-1, 1, 7)
    first = [*(binary(v, 0.3) for v in names), normal("X", [], 0, 1)]
    later = [binary(v, [0.1, 0.8], Previous(v)) for v in names]
    later += [
        normal("X", np.full((*shifts.shape, 1), 0.5), shifts, 0.5, *names, Previous("X")),
        normal("Y", [1], 0, 0, "X"),
    ]
    dbn, y = dynamic.network(first, later), np.array([0.5, 1.5, -0.3, 0.2])
    right = dynamic.filter(dbn, {"X": y})
    found = dynamic.particle_filter(KEY, dbn, {"Y": np.tile(y, (200, 1))}, 20, targets="S0")
    ratios = np.exp(found.log_evidence - right.log_evidence)
    assert 0 < ratios.std() < 0.5
    assert ratios.mean() == pytest.approx(1, abs=4 * ratios.std() / np.sqrt(200))
    assert ratios @ found["S0"][:, -1, 1] / ratios.sum() == pytest.approx(float(right["S0"][-1, 1]), abs=0.02)


@pytest.mark.big
def test_a_smoother_that_loses_its_particles_says_so():
    """X keeps the sum of all the coins, and only the last step measures it."""
    later = [
        binary("Coin", 0.5),
        normal("X", [[1], [1]], [0, 1], 0, "Coin", Previous("X")),
        normal("Y", [1], 0, 0.3, "X"),
    ]
    dbn = dynamic.network([normal("X", [], 0, 0)], later)
    for estimate in (dynamic.particle_filter, dynamic.particle_smoother, dynamic.sample_paths):
        with pytest.warns(jbn.AccuracyWarning, match="Raise num_particles"):
            estimate(KEY, dbn, {"Y": [None] * 40 + [37.0]}, 300)
    with pytest.raises(jbn.SamplingError, match="step 1"):
        dynamic.particle_filter(KEY, dbn, {"X": [0, 0.5]}, 10)


@pytest.mark.big
def test_jit_vmap_and_bad_sequences():
    dbn = manoeuvres(0.5)
    data = dbn.encode({"Y": np.random.default_rng(0).normal(size=(2, 12))})
    right = dynamic.particle_smoother(KEY, dbn, data[0], 100)
    values = jnp.asarray(data.values).at[1, 5, -1].set(np.inf)

    def both(dbn, values):
        sequence = dbn.from_codes(data.codes[0], values)
        return dynamic.particle_filter(KEY, dbn, sequence, 100), dynamic.particle_smoother(KEY, dbn, sequence, 100)

    filtered, smoothed = jax.jit(jax.vmap(both, (None, 0)))(dbn, values)
    assert_allclose(smoothed["Mode"][0], right["Mode"], atol=1e-5)
    assert_allclose(smoothed["Speed"].mean[0], right["Speed"].mean, atol=1e-4)
    assert np.isnan(smoothed["Mode"][1]).all()
    assert np.isnan(filtered["Speed"].mean[1]).tolist() == [False] * 5 + [True] * 7
    assert np.isnan(filtered.log_evidence).tolist() == [False, True]


@pytest.mark.parametrize(
    "name", [pytest.param("random", marks=pytest.mark.slow), pytest.param("driven", marks=pytest.mark.big)]
)
def test_a_step_of_em_equals_that_of_the_unrolled_network(name):
    rng = np.random.default_rng(7)
    dbn = driven() if name == "driven" else random_network(rng, {"A": 2, "X": 0, "O": 3, "Y": 0}, "AX")
    data = with_gaps(rng, dbn, dynamic.sample(KEY, dbn, 2, 40), share=0.4, keep=["U"])
    net, prior = dynamic.unroll(dbn, 2), (jbn.Dirichlet(1.0), jbn.NormalInverseGamma(rate=1.0))
    rows = net.from_codes(*(np.reshape(x, (40, -1)) for x in (data.codes, data.values)))
    tied = [v for v in dbn.variables if name == "driven" and v not in ("Mode", "X")]
    found = dynamic.fit_em(dbn, data, max_steps=1, prior=prior, key=KEY, fixed=tied)
    right = jbn.fit_em(net, rows, max_steps=1, prior=prior, fixed=[f"{v}[{t}]" for v in tied for t in (0, 1)])
    assert found.approximate
    assert_allclose(found.history, right.history, rtol=1e-6)
    for v in dbn.variables:
        leaves = [found.network.initial[v], found.network[v]], [right.network[f"{v}[{t}]"] for t in (0, 1)]
        assert_allclose(*(np.concatenate(jax.tree.leaves(x), axis=None) for x in leaves), rtol=1e-3, atol=1e-3)


@pytest.mark.big
@pytest.mark.draws
def test_em_recovers_a_simulated_system():
    truth = regimes(0.3, (0.97, 0.94), (0.95, 0.3), (0.2, 1), 1)
    y = np.asarray(dynamic.sample(KEY, truth, 400, 8)["Y"])
    sequences = [{"Y": x[: 400 - 10 * i]} for i, x in enumerate(y)]
    start = regimes(0.3, (0.8, 0.8), (0.6, 0.5), (0.5, 0.8), 0.3)
    found = dynamic.fit_em(start, sequences, key=KEY, fixed=["Y", "Mode[0]", "X[0]"], max_steps=30)
    assert found.history[-1] > dynamic.particle_filter(KEY, truth, sequences, 500).log_evidence.sum() - 2
    assert_allclose(found.network["Mode"].probs, truth["Mode"].probs, atol=0.02)
    for own, right in zip(*(jax.tree.leaves(x["X"]) for x in (found.network, truth)), strict=True):
        assert_allclose(own, right, rtol=0.1, atol=0.06)


def test_exact_functions_refuse_and_name_the_estimates():
    dbn, sequence = regimes(1), {"Y": [0.5, 1.0]}
    for call, advice in (
        (dynamic.filter, "particle_filter"),
        (dynamic.log_prob, "particle_filter"),
        (dynamic.smooth, "particle_smoother"),
        (dynamic.most_probable, "sample_paths"),
        (lambda dbn, x: dynamic.query(dbn, [Previous("Mode"), "Mode"], x), "sample_paths"),
        (dynamic.fit_em, "fit_em.*key"),
    ):
        with pytest.raises(jbn.IntractableError, match=advice):
            call(dbn, sequence)
    with pytest.raises(jbn.ArgumentError, match="needs a `key`"):
        dynamic.fit_em(dbn, sequence, num_particles=10)
    with pytest.raises(jbn.ArgumentError, match="no derivative"):
        jax.eval_shape(jax.grad(lambda model: dynamic.particle_filter(KEY, model, sequence, 1).log_evidence), dbn)
    with pytest.raises(jbn.IntractableError, match="Use fewer"):
        dynamic.particle_smoother(KEY, dbn, {"Y": np.zeros(10**5)}, 10**5)


def test_other_networks_are_not_taken_for_switching_ones():
    first, later = [normal("X", [], 0, 1)], [normal("X", [1], 0, 1, Previous("X"))]
    for node, sequence, reason in (
        (jbn.Node("Y", jbn.Probit([1], 0), parents=["X"], states=(0, 1)), {"Y": [1, 0]}, "'Y' is a discrete child"),
        (jbn.Node("Y", jbn.Uniform(0, 1)), {"Y": [0.5, 0.5]}, "'Y' is not a LinearGaussian"),
        (jbn.Node("Y", jbn.Poisson([1], 0), parents=["X"]), {"Y": [1, 0]}, "'Y' is not a LinearGaussian"),
    ):
        dbn = dynamic.network(first, [*later, node])
        with pytest.raises(jbn.IntractableError, match=reason):
            dynamic.particle_smoother(KEY, dbn, sequence, 100)
        with pytest.raises(jbn.IntractableError, match="no approximate method"):
            dynamic.fit_em(dbn, sequence, key=KEY)
        with pytest.raises(jbn.IntractableError, match="particle_filter") as caught:
            dynamic.sample_paths(KEY, dbn, sequence, 10)
        assert "particle_smoother" not in str(caught.value)


def test_thinning_has_no_duplicates_and_keeps_each_expected_weight():
    logs = np.concatenate([np.random.default_rng(0).normal(0, 2, 30), [-np.inf, -2000]])
    with jax.enable_x64(True):
        thin = jax.jit(jax.vmap(lambda key, logs: resampling.thin(key, logs, 8), (0, None)))
        chosen, new, _, is_exact = map(np.asarray, thin(keys := jax.random.split(KEY, 4000), logs))
        few = thin(keys, np.where(np.arange(32) < 25, -np.inf, logs))
    assert (np.diff(chosen) > 0).all()
    assert not is_exact.any()
    assert_allclose(special.logsumexp(new, 1), special.logsumexp(logs))
    assert_allclose(
        np.bincount(chosen.ravel(), np.exp(new).ravel(), 32) / 4000, np.exp(logs), atol=0.04 * np.exp(new.min())
    )
    assert np.asarray(few.is_exact).all()
    assert np.asarray(few.logs)[0].tolist() == [*logs[25:30], -2000, -np.inf, -np.inf]


def test_merging_components_keeps_moments_tails_and_point_masses():
    rng = np.random.default_rng(0)
    weights, means = rng.dirichlet(np.full(3000, 0.3)), rng.normal(size=3000) + 100 * (rng.random(3000) < 0.3)
    variances = rng.choice([0.3, 0.5, 20], 3000) * rng.uniform(1, 1.2, 3000)
    means[:300], variances[:300] = 0.7, 0
    with jax.enable_x64(True):
        found = jax.jit(mixtures.reduced)(weights, means, variances)
        mean, points = weights @ means, np.array([-12, -3, -1, 0.69, 0.71, 2, 50, 99, 101, 112])
        assert_allclose([found.mean, found.variance], [mean, weights @ (variances + (means - mean) ** 2)])
        right = stats.norm.cdf(points[:, None], means, np.sqrt(variances) + 1e-12) @ weights
        assert_allclose(found.cdf(points), right, atol=1e-3)
        assert_allclose(np.array([found.cdf(-12), 1 - found.cdf(112)]), [right[0], 1 - right[-1]], rtol=0.05)
    assert len(found.weights) == 128


@pytest.mark.big
def test_a_filter_uses_as_many_particles_as_fit():
    dbn, readings = regimes(0.5), {"Y": np.random.default_rng(0).normal(size=24)}
    estimate = dynamic.particle_filter(KEY, dbn, readings, 1_000_000, memory_budget=2**23)
    assert 1000 <= estimate.ess.max() < 10_000
    assert_allclose(estimate.log_evidence, dynamic.particle_filter(KEY, dbn, readings, 500).log_evidence, atol=0.2)
