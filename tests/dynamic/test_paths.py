"""Exact draws of paths, and joint posteriors across steps, against the unrolled network."""

import jax
import numpy as np
import pandas as pd
import pytest
from hybrids import normal
from models import binary
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sequences import KEY, assert_drawn_from, gappy_sequences, random_network, unrolled

import jbn
from jbn import dynamic
from jbn.dynamic import Previous

UMBRELLA = jbn.examples.umbrella()
KINDS = {
    "discrete": {"A": 2, "B": 3, "C": 2, "O": 3},
    "emissions": {"A": 2, "B": 3, "X": 0, "O": 0},
    "kalman": dict.fromkeys("ABCO", 0),
}


def grid(*in_ci):
    cases = [(kind, lag) for kind in KINDS for lag in (1, 3)]
    return [pytest.param(*case, marks=pytest.mark.slow if case in in_ci else pytest.mark.big) for case in cases]


@pytest.mark.parametrize(("kind", "lag"), grid(("emissions", 1), ("kalman", 1)))
def test_paths_follow_the_unrolled_posterior(kind, lag):
    rng, lengths = np.random.default_rng(lag), [3 + lag, 2]
    dbn = random_network(rng, KINDS[kind], "AB", lag)
    batch = gappy_sequences(rng, dbn, lengths)
    paths = dynamic.sample_paths(KEY, dbn, batch, 4000)
    assert paths.data.shape == (2, 4000, 3 + lag)
    for i, length in enumerate(lengths):
        net, evidence = unrolled(dbn, batch[i])
        assert_drawn_from(dbn, paths.data[i], net, evidence, length)
        assert paths.log_evidence[i] == pytest.approx(float(jbn.log_prob(net, evidence)), abs=1e-4)
        assert (paths.ess[i, :length] == 4000).all()
    assert (paths.data.codes[1, :, 2:] == -1).all()
    assert np.isnan(paths.data.values[1, :, 2:]).all()
    assert np.isnan(paths.ess[1, 2:]).all()


@pytest.mark.parametrize(("kind", "lag"), grid(("discrete", 1)))
def test_joints_across_steps_equal_the_unrolled_ones(kind, lag):
    rng, lengths = np.random.default_rng(lag), [3 + lag, 3]
    dbn = random_network(rng, KINDS[kind], "AB", lag)
    batch = gappy_sequences(rng, dbn, lengths)
    # No step depends on the last variable, nor on B at so long a lag.
    far = "B" if kind == "emissions" else "O"
    for targets in ([("B", 0), ("A", 1), ("A", 0)], [(far, 2), ("A", 0)]):
        names = [Previous(v, k) if k else v for v, k in targets]
        found, first = dynamic.query(dbn, names, batch), max(k for _, k in targets)
        assert found.variables == tuple(names)
        for i, length in enumerate(lengths):
            net, evidence = unrolled(dbn, batch[i])
            for t in range(3 + lag):
                own = [x[i, t] for x in jax.tree.leaves(found)]
                if not first <= t < length:
                    assert all(np.isnan(x).all() for x in own)
                    continue
                right = jbn.query(net, [f"{v}[{t - k}]" for v, k in targets], evidence)
                for x, y in zip(own, jax.tree.leaves(right), strict=True):
                    assert_allclose(x, y, rtol=2e-4, atol=2e-5)


@pytest.mark.big
def test_jit_vmap_and_impossible_sequences():
    dbn = dynamic.hidden_markov([1, 0], [[0.5, 0.5], [0, 1]], np.eye(2))
    data = dbn.encode({"Observation": [[0, 1, 0], [0, None, 1]]})

    def both(data):
        return dynamic.sample_paths(KEY, dbn, data, 500), dynamic.query(dbn, [Previous("State"), "State"], data)

    paths, pairs = jax.jit(jax.vmap(both))(data)
    assert (paths.data.codes[0] == -1).all()
    assert np.isnan(pairs.values[0]).all()
    assert_allclose(paths.log_evidence, [-np.inf, np.log(0.75)], rtol=1e-6)
    assert_allclose(pairs.values[1, 2], [[0, 1 / 3], [0, 2 / 3]], atol=1e-6)
    assert_allclose(paths.data["State"][1].mean(0), [0, 2 / 3, 1], atol=0.08)
    assert_array_equal(paths.data["State"][1], paths.data["Observation"][1])
    with pytest.raises(jbn.ImpossibleEvidenceError, match="from step 2"):
        dynamic.query(dbn, "State", data[0])


@pytest.mark.big
def test_an_impossible_sequence_has_no_paths_and_many_short_ones_differ():
    dbn = dynamic.hidden_markov([1, 0], [[0.5, 0.5], [0, 1]], np.eye(2))
    with pytest.raises(jbn.ImpossibleEvidenceError, match="from step 2"):
        dynamic.sample_paths(KEY, dbn, {"Observation": [0, 1, 0]}, 1)
    days = {"Umbrella": np.tile([1, 1, 0], (5000, 1))}
    paths = dynamic.sample_paths(KEY, UMBRELLA, days, 1).data
    assert_allclose(paths["Rain"].mean((0, 1)), dynamic.smooth(UMBRELLA, days)["Rain"][0, :, 1], atol=0.025)
    traced = jax.jit(dynamic.sample_paths, static_argnums=3)(KEY, UMBRELLA, UMBRELLA.encode(days), 1).data
    assert_array_equal(traced.codes, paths.codes)


@pytest.mark.big
def test_compact_cpds_soft_evidence_and_barren_thresholds():
    later = [jbn.Node(v, jbn.NoisyOr([0.7, 0.3], 0.1), parents=[*map(Previous, "AB")], states=(0, 1)) for v in "AB"]
    alarm = jbn.Node("Alarm", jbn.Probit([1], 0), parents=["X"], states=(0, 1))
    others = [normal("X", [], [0, 1], 1, "A"), alarm, binary("Call", [0.1, 0.8], "Alarm")]
    dbn = dynamic.network([binary(v, 0.4) for v in "AB"], later + others)
    weights = np.array([[1, 2], [0, 1], [3, 1]])
    sequence = {"X": [0.5, None, 2], "Call": [1, None, 0], "B": jbn.Likelihood(weights)}
    paths, right = dynamic.sample_paths(KEY, dbn, sequence, 40_000).data, dynamic.smooth(dbn, sequence, targets=[*"AB"])
    for v in "AB":
        assert_allclose(paths[v].mean(0), right[v][:, 1], atol=0.01)
    # Given A, X + noise is normal with variance 2, and 0.7602 is its chance of being positive at a mean of 1.
    alarms = float(right["A"][1] @ np.array([0.5, 0.7602]))
    assert_allclose([paths[v][:, 1].mean() for v in ("Alarm", "Call")], [alarms, 0.1 + 0.7 * alarms], atol=0.01)
    assert paths["Alarm"][:, 0].mean() == pytest.approx(0.6915 * 0.8 / (0.6915 * 0.8 + 0.3085 * 0.1), abs=0.01)


@pytest.mark.big
def test_paths_keep_the_constraints_of_scales_of_zero():
    later = [
        normal("Speed", [0.9], 0, 0.2, Previous("Speed")),
        normal("Place", [1, 1], 0, 0, Previous("Place"), Previous("Speed")),
    ]
    dbn = dynamic.network([normal("Speed", [], 0, 1), normal("Place", [], 0, 3)], later)
    sequence = {"Place": [1.0, None, None, 4.0, None]}
    paths = dynamic.sample_paths(KEY, dbn, sequence, 4000).data
    assert_allclose(np.diff(paths["Place"]), paths["Speed"][:, :-1], atol=1e-5)
    assert_drawn_from(dbn, paths, *unrolled(dbn, sequence), 5)


def test_faults_in_a_call():
    days, noisy = {"Umbrella": [1, 1]}, dynamic.hidden_markov([1, 0], np.eye(2), jbn.LinearGaussian([], [0, 1], 1))
    for call, error, message in (
        (lambda: dynamic.query(UMBRELLA, [Previous("Snow")], days), jbn.Error, "Snow"),
        (lambda: dynamic.query(UMBRELLA, ["Rain", "Rain"], days), jbn.ArgumentError, "twice"),
        (lambda: dynamic.query(UMBRELLA, days, ["Rain"]), jbn.ArgumentError, "swapped"),
        (lambda: dynamic.query(UMBRELLA, None, days), jbn.ArgumentError, "needs targets"),
        (lambda: dynamic.query(noisy, [Previous("State"), "Observation"], {"State": [0]}), jbn.ArgumentError, "each"),
        (lambda: dynamic.query(noisy, "Observation", {"State": [0]}), jbn.ArgumentError, "sample_paths"),
        (lambda: dynamic.sample_paths(UMBRELLA, KEY, days, 1), jbn.ArgumentError, "key"),
        (lambda: dynamic.sample_paths(KEY, UMBRELLA, days, 0), jbn.ArgumentError, "num_paths"),
        (lambda: dynamic.sample_paths(KEY, UMBRELLA, days, 10**9), jbn.IntractableError, "Use fewer"),
    ):
        with pytest.raises(error, match=message):
            call()


@pytest.mark.big
def test_a_poisson_hmm_draws_its_states_and_missing_counts():
    steps, rates = np.array([[0.8, 0.2], [0.3, 0.7]]), np.array([2.0, 7.0])
    dbn = dynamic.hidden_markov([0.6, 0.4], steps, jbn.Poisson([], np.log(rates)))
    paths = dynamic.sample_paths(KEY, dbn, {"Observation": [3, None, 6]}, 20_000).data
    first, last = (stats.poisson.pmf(n, rates) for n in (3, 6))
    joint = np.einsum("a,ab,bc->abc", [0.6, 0.4] * first, steps, steps * last)
    states, counts = np.asarray(paths["State"]), np.asarray(paths["Observation"])
    assert_allclose(np.bincount(states @ [4, 2, 1]) / 20_000, joint.ravel() / joint.sum(), atol=0.012)
    assert (counts[:, ::2] == [3, 6]).all()
    for state, rate in enumerate(rates):
        drawn = counts[states[:, 1] == state, 1].astype(int)
        assert_allclose(np.bincount(drawn)[:9] / len(drawn), stats.poisson.pmf(range(9), rate), atol=0.02)


@pytest.mark.big
def test_formulas_between_hidden_states_and_normals():
    first = binary("A", 0.4)
    later = [
        binary("A", [0.2, 0.7], Previous("A")),
        jbn.Node("N", jbn.Poisson([], [0, 1]), parents=["A"]),
        jbn.Node("Root", jbn.Formula(lambda n: n**0.5), parents=["N"]),
        jbn.Node("Shift", jbn.Formula(lambda a, root: 2 * a + root), parents=["A", "Root"]),
        normal("X", [1], 0, 1, "Shift"),
        normal("Y", [1], 0, 1, "X"),
    ]
    dbn, sequence = dynamic.network([first], later), {"N": [1, 4, None], "Y": [3.0, 1.5, None]}
    paths = {v: np.asarray(dynamic.sample_paths(KEY, dbn, sequence, 20_000).data[v]) for v in dbn.variables}
    assert_allclose(paths["Shift"], 2 * paths["A"] + np.sqrt(paths["N"]), atol=1e-5)
    assert_allclose(paths["A"].mean(0), dynamic.smooth(dbn, sequence, targets="A")["A"][:, 1], atol=0.015)
    errors = paths["X"] - (paths["Shift"] + paths["Y"]) / 2
    assert_allclose([errors.mean(0), errors.var(0)], [[0] * 3, [0.5] * 3], atol=0.025)


@pytest.mark.big
def test_a_long_table_keeps_its_rows():
    table = pd.DataFrame({"town": ["b", "a", "b"], "day": [3, 1, 1], "Umbrella": [1, 0, 1]}, index=[*"xyz"])
    table.loc["w"] = "a", 2, 0
    keys = {"series": "town", "time": "day"}
    drawn = dynamic.sample_paths(KEY, UMBRELLA, table, 5, **keys).path(4).to_frame()
    assert drawn.drop(columns="Rain").astype(str).equals(table.astype(str))
    pairs = dynamic.query(UMBRELLA, [Previous("Rain"), "Rain"], table, **keys).to_frame()
    right = dynamic.query(UMBRELLA, [Previous("Rain"), "Rain"], {"Umbrella": [1, None, 1]}).values[2].ravel()
    assert_allclose(pairs.loc["x"].iloc[2:].astype(float), right, rtol=1e-6)
    smoothed = dynamic.particle_smoother(KEY, UMBRELLA, table, 8, **keys).to_frame()
    pd.testing.assert_frame_equal(smoothed, dynamic.smooth(UMBRELLA, table, **keys).to_frame(), atol=1e-6)
    one = dynamic.sample_paths(KEY, UMBRELLA, table[["Umbrella"]], 5).path(0).to_frame()
    assert one.index.equals(table.index)


@pytest.mark.big
def test_observed_variables_at_long_lags():
    later = [
        binary("U", [0.3, 0.6], Previous("U", 3)),
        binary("A", [[0.1, 0.5], [0.4, 0.9]], Previous("A"), Previous("U", 2)),
    ]
    dbn, sequence = (
        dynamic.network([binary(v, 0.4) for v in "UA"], later),
        {"U": [1, 0, 1, 1, 0], "A": [None, 1, None, None, 0]},
    )
    net, evidence = unrolled(dbn, sequence)
    assert_drawn_from(dbn, dynamic.sample_paths(KEY, dbn, sequence, 4000).data, net, evidence, 5)
    for lag in (1, 3):
        found = dynamic.query(dbn, [Previous("U", lag), "A"], sequence).values[3]
        assert_allclose(found, jbn.query(net, [f"U[{3 - lag}]", "A[3]"], evidence).values, atol=1e-6)
