"""Dynamic networks, against worked cases and their unrolled form."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from hybrids import normal, random_node, with_gaps
from models import binary
from numpy.testing import assert_allclose

import jbn
from jbn import dynamic
from jbn.dynamic import Previous

KEY = jax.random.key(0)
UMBRELLA = jbn.examples.umbrella()
KINDS = {
    "discrete": {"A": 2, "B": 3, "C": 2, "O": 3, "P": 2},
    "emissions": {"A": 2, "B": 3, "C": 2, "O": 0, "P": 0},
    "kalman": dict.fromkeys("ABCOP", 0),
}


def random_dynamic(rng, kind):
    """A, B and C are carried. Discrete nodes have discrete parents only."""
    sizes, slices = KINDS[kind], [[], []]
    for i, (name, size) in enumerate(sizes.items()):
        for later, nodes in enumerate(slices):
            parents = {u: sizes[u] for u in list(sizes)[:i] if rng.random() < 0.5 and (sizes[u] or not size)}
            lags = {Previous(u): sizes[u] for u in "ABC" if later and (u == name or rng.random() < 0.3)}
            nodes.append(random_node(rng, name, size, parents | lags, zeros=0.2))
    return dynamic.network(*slices)


def unrolled_evidence(data, steps):
    frame = data.to_frame()[:steps]
    return {f"{v}[{t}]": cell for v in frame for t, cell in enumerate(frame[v])}


def numbers(answer):
    return answer if isinstance(answer, jax.Array) else jnp.stack([answer.mean, answer.variance], -1)


def assert_step(found, index, right, step):
    for v in found:
        assert_allclose(numbers(found[v])[index], numbers(right[f"{v}[{step}]"]), rtol=2e-4, atol=2e-5, err_msg=v)


def test_umbrella():
    days = pd.DataFrame({"Umbrella": [1, 1]})
    assert_allclose(dynamic.filter(UMBRELLA, days)["Rain"][:, 1], [0.818182, 0.883357], atol=1e-6)
    found = dynamic.smooth(UMBRELLA, days)
    assert_allclose([found["Rain"][0, 1], found.log_evidence], [0.883357, -1.045546], atol=1e-6)
    assert found.to_frame().shape == (2, 4)
    assert_allclose(dynamic.predict(UMBRELLA, None, 2)["Umbrella"][:, 1], 0.55, rtol=1e-6)


def test_zeros_with_sharp_emissions():
    steps = [[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]]
    dbn = dynamic.hidden_markov([1, 0, 0], steps, jbn.LinearGaussian([], [0, 20, 40], 1))
    sequence = {"Observation": [0, 40]}
    found, path = dynamic.smooth(dbn, sequence), dynamic.most_probable(dbn, sequence)
    assert_allclose(found["State"], [[1, 0, 0], [0, 1, 0]], atol=1e-6)
    assert path.data["State"].tolist() == [0, 1]
    unrolled = jbn.log_prob(dynamic.unroll(dbn, 2), {"Observation[0]": 0, "Observation[1]": 40})
    assert_allclose([found.log_evidence, path.log_prob, unrolled], -202.531024, rtol=1e-6)


def test_a_state_that_fell_far_behind_can_come_back_in_a_batch():
    dbn = dynamic.hidden_markov(np.full(8, 1 / 8), np.eye(8), jbn.LinearGaussian([], np.arange(8), 1))
    found = dynamic.smooth(dbn, {"Observation": np.tile(np.repeat([0.0, 7.0], 20), (64, 1))})["State"]
    assert_allclose(found[:, :, 3:5], 0.5, atol=1e-4)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.big) for seed in range(1, 6))])
@pytest.mark.parametrize(
    "kind", ["emissions", *(pytest.param(kind, marks=pytest.mark.core) for kind in ("discrete", "kalman"))]
)
def test_random_networks_equal_their_unrolled_form(kind, seed):
    rng, lengths = np.random.default_rng(seed), [4, 1, 3]
    dbn = random_dynamic(rng, kind)
    data = with_gaps(rng, dbn, dynamic.sample(KEY, dbn, 4, 3), share=0.6)
    batch = [data[i][:length] for i, length in enumerate(lengths)]
    filtered, smoothed, ahead = dynamic.filter(dbn, batch), dynamic.smooth(dbn, batch), dynamic.predict(dbn, batch, 2)
    paths, net = dynamic.most_probable(dbn, batch), dynamic.unroll(dbn, 6)
    for i, length in enumerate(lengths):
        right = jbn.marginals(net, evidence := unrolled_evidence(data[i], length))
        assert_allclose([filtered.log_evidence[i], smoothed.log_evidence[i]], right.log_evidence, rtol=1e-5, atol=1e-5)
        assert_step(ahead, (i, 1), right, length + 1)
        for t in range(length):
            assert_step(smoothed, (i, t), right, t)
            assert_step(filtered, (i, t), jbn.marginals(net, unrolled_evidence(data[i], t + 1)), t)
        assert np.isnan(numbers(smoothed["A"])[i, length:]).all()
        own = jbn.log_prob(net, unrolled_evidence(paths.data[i], length))
        best = own if kind == "kalman" else jbn.most_probable(dynamic.unroll(dbn, length), evidence).log_prob
        assert_allclose([paths.log_prob[i], own], best, rtol=1e-5, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["discrete", pytest.param("emissions", marks=pytest.mark.big), "kalman"])
def test_gradients_and_a_step_of_em_equal_the_unrolled_form(kind):
    rng = np.random.default_rng(7)
    dbn = random_dynamic(rng, kind)
    data = with_gaps(rng, dbn, dynamic.sample(KEY, dbn, 2, 40), share=0.3)
    net = dynamic.unroll(dbn, 2)
    rows = net.from_codes(*(np.reshape(x, (40, -1)) for x in (data.codes, data.values)))
    prior = jbn.Dirichlet(1.0), jbn.NormalInverseGamma(rate=1.0)  # the default would scale each slice on its own
    found, right = dynamic.fit_em(dbn, data, max_steps=1, prior=prior), jbn.fit_em(net, rows, max_steps=1, prior=prior)
    assert_allclose(found.history, right.history, rtol=1e-6)
    slopes = jax.jit(jax.grad(lambda model: dynamic.log_prob(model, data).sum()))(dbn)
    right_slopes = jax.jit(jax.grad(lambda model: jbn.log_prob(model, rows).sum()))(net)
    for model, unrolled in ((found.network, right.network), (slopes, right_slopes)):
        for v in dbn.variables:
            leaves = (
                jax.tree.leaves([model.initial[v], model[v]]),
                jax.tree.leaves([unrolled[f"{v}[{t}]"] for t in (0, 1)]),
            )
            assert_allclose(*(np.concatenate(x, axis=None) for x in leaves), rtol=1e-3, atol=1e-3, err_msg=v)


def test_tied_parameters_pool_all_the_steps():
    days = [{"Rain": [0, 0, 1], "Umbrella": [0, 1, 1]}, {"Rain": [1, 0], "Umbrella": [0, 0]}]
    for found in (dynamic.fit_em(UMBRELLA, days), dynamic.fit_gradient(UMBRELLA, days, optax.adam(0.1), num_steps=400)):
        assert_allclose(found.network.initial.table("Umbrella"), [[2 / 3, 1 / 3], [0.5, 0.5]], atol=2e-3)
        assert_allclose(found.network["Rain"].probs, [[0.5, 0.5], [1, 0]], atol=5e-3)
        assert found.history[-1] == pytest.approx(float(dynamic.log_prob(found.network, days).sum()), abs=1e-4)
    twice = [binary("Umbrella", [0.2, 0.9], "Rain") for _ in range(2)]
    rain = binary("Rain", 0.5), binary("Rain", [0.3, 0.7], Previous("Rain"))
    assert pickle.loads(pickle.dumps(dynamic.network(*zip(rain, twice, strict=True)))).num_parameters == 5


@pytest.mark.core
@pytest.mark.big
def test_baum_welch_recovers_a_model_from_random_starts():
    truth = dynamic.hidden_markov([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], jbn.LinearGaussian([], [0, 3], [1, 0.5]))
    sequences = {"Observation": dynamic.sample(KEY, truth, 100, 30)["Observation"]}
    start = dynamic.hidden_markov([0.5, 0.5], np.full((2, 2), 0.5), jbn.LinearGaussian([], 0, 1))
    found = dynamic.fit_em(start, sequences, key=KEY, restarts=2)
    order = np.argsort(found.network["Observation"].bias)
    assert (np.diff(found.history) > -1e-8).all()
    assert_allclose(found.network["State"].probs[order][:, order], truth["State"].probs, atol=0.04)
    assert_allclose(found.network["Observation"].scale[order], [1, 0.5], atol=0.05)
    with pytest.warns(jbn.FitWarning, match="symmetric"):
        dynamic.fit_em(start, sequences)


def tracker(noise=0.5):
    """The position has no noise of its own."""
    first = [normal("Speed", [], 0, 1), normal("Place", [], 0, 3)]
    later = [
        normal("Speed", [0.9], 0, 0.2, Previous("Speed")),
        normal("Place", [1, 1], 0, 0, Previous("Place"), Previous("Speed")),
    ]
    return dynamic.network(first, [*later, normal("Seen", [1], 0, noise, "Place")])


@pytest.mark.parametrize("noise", [0.5, 0])
def test_kalman_with_scales_of_zero(noise):
    dbn = tracker(noise)
    data = dbn.encode({"Seen": [1.0, 2.5, None, 4.0, 4.5]})
    right = jbn.marginals(dynamic.unroll(dbn, 5), unrolled_evidence(data, 5))
    for found in (dynamic.smooth(dbn, data), jax.jit(dynamic.smooth)(dbn, data)):
        assert found.log_evidence == pytest.approx(float(right.log_evidence), rel=1e-5)
        for t in range(5):
            assert_step(found, t, right, t)


def switching(*others):
    first = [binary("Mode", 0.5), normal("X", [], 0, 1)]
    later = [
        binary("Mode", [0.1, 0.8], Previous("Mode")),
        normal("X", [[0.9], [-0.5]], [0, 1], [0.5, 1], "Mode", Previous("X")),
    ]
    return dynamic.network(first, [*later, normal("Y", [1], 0, 1, "X"), *others])


def test_an_observed_autoregression_is_exact_and_a_hidden_one_is_not():
    dbn = switching()
    data = dbn.encode({"X": [0.5, 0.4, 1.5, None], "Y": [None, 1, None, 2]})
    found, right = dynamic.smooth(dbn, data), jbn.marginals(dynamic.unroll(dbn, 4), unrolled_evidence(data, 4))
    for t in range(4):
        assert_step(found, t, right, t)
    with pytest.raises(jbn.IntractableError, match=r"'X'.*in step 1.*particle_filter"):
        dynamic.filter(dbn, {"X": [0.5, None, 1]})


@pytest.mark.slow
@pytest.mark.draws
def test_the_particle_filter():
    """With a uniform in it, the network is no switching linear system, so the particles hold X too."""
    dbn = switching(jbn.Node("U", jbn.Uniform(0, 1)))
    data = dbn.encode([{"Y": [0.5, 2.5, None, -1, 1]}, {"Y": [3.0, 1]}])
    found, net = dynamic.particle_filter(KEY, dbn, data, 200_000), dynamic.unroll(switching(), 5)
    for i, t in ((0, 2), (0, 4), (1, 1)):
        seen = {name: cell for name, cell in unrolled_evidence(data.data[i], t + 1).items() if name[0] == "Y"}
        right = jbn.marginals(net, seen)
        own, levels = jax.tree.map(lambda x, at=(i, t): x[at], found["X"]), np.array([0.01, 0.5, 0.9])
        points = right[f"X[{t}]"].quantile(levels)
        assert_allclose(own.cdf(points), levels, atol=0.005)
        assert_allclose(own.quantile(levels), points, atol=0.04)
        for v in ("Mode", "X"):
            assert_allclose(numbers(found[v])[i, t], numbers(right[f"{v}[{t}]"]), atol=0.015)
        assert t == 2 or found.log_evidence[i] == pytest.approx(float(right.log_evidence), abs=0.02)
    assert np.isnan(found.ess[1, 2:]).all()
    with pytest.warns(jbn.AccuracyWarning, match="at step 1"):
        dynamic.particle_filter(KEY, dbn, {"Y": [0.0, 50.0]}, 1000)


@pytest.mark.slow
def test_compact_cpds_thresholds_and_soft_evidence():
    names = ["A", "B"]
    later = [jbn.Node(v, jbn.NoisyOr([0.7, 0.3], 0.1), parents=[*map(Previous, names)], states=(0, 1)) for v in names]
    alarm = jbn.Node("Alarm", jbn.Probit([[1], [2]], 0), parents=["B", "X"], states=(0, 1))
    dbn = dynamic.network([binary(v, 0.4) for v in names], [*later, normal("X", [], [0, 1], 1, "A"), alarm])
    weights = np.array([[1, 2], [0, 1], [3, 1]])
    sequence = {"X": [0.5, -1, 2], "Alarm": [1, None, 0], "B": jbn.Likelihood(weights)}
    evidence = {f"{v}[{t}]": sequence[v][t] for v in ("X", "Alarm") for t in range(3)}
    evidence |= {f"B[{t}]": jbn.Likelihood(weights[t]) for t in range(3)}
    found, net = dynamic.smooth(dbn, sequence), dynamic.unroll(dbn, 3)
    for t in range(3):
        assert_step(found, t, jbn.marginals(net, evidence), t)
    assert dynamic.most_probable(dbn, sequence).log_prob == pytest.approx(
        float(jbn.most_probable(net, evidence).log_prob)
    )
    with pytest.raises(jbn.IntractableError, match=r"'Alarm'.*particle_filter"):
        dynamic.filter(dbn, {"Alarm": [1, 0]})


@pytest.mark.slow
@pytest.mark.parametrize(("make", "name"), [(jbn.examples.umbrella, "Umbrella"), (tracker, "Seen"), (switching, "X")])
def test_online_filtering(make, name):
    dbn = make()
    data = dbn.encode({name: [1, 0, 0, 1]})
    right, first = dynamic.filter(dbn, data), dynamic.filter_step(dbn, None, {name: 1})
    second = dynamic.filter_step(dbn, first, {name: 0})

    def step(belief, row):
        belief = dynamic.filter_step(dbn, belief, row)
        return belief, numbers(belief[dbn.variables[0]])

    last, found = jax.lax.scan(step, second, data[2:])
    assert_allclose(found, numbers(right[dbn.variables[0]])[2:], rtol=1e-5)
    assert last.log_evidence == pytest.approx(float(right.log_evidence), rel=1e-5)


def test_jit_vmap_and_impossible_sequences():
    dbn = dynamic.hidden_markov([1, 0], [[0.5, 0.5], [0, 1]], np.eye(2))
    data = dbn.encode({"Observation": [[0, 1, 0], [0, 0, 1]]})
    found = jax.jit(jax.vmap(dynamic.filter, (None, 0)))(dbn, data)
    assert_allclose(found["State"][..., 1], [[0, 1, np.nan], [0, 0, 1]])
    assert_allclose(found.log_evidence, [-np.inf, np.log(0.25)], rtol=1e-6)
    slopes = jax.grad(lambda model: dynamic.log_prob(model, data).sum())(dbn)
    assert_allclose(slopes["State"].probs, 0, atol=1e-6)
    with pytest.raises(jbn.ImpossibleEvidenceError, match="from step 2"):
        dynamic.smooth(dbn, data[0])


def test_the_program_does_not_grow_with_the_length():
    def size(dbn, name, steps):
        return len(str(jax.make_jaxpr(dynamic.smooth)(dbn, dbn.encode({name: np.ones(steps)}))).splitlines())

    for dbn, name in ((UMBRELLA, "Umbrella"), (tracker(), "Seen")):
        assert size(dbn, name, 9000) <= 1.05 * size(dbn, name, 9)


@pytest.mark.draws
def test_a_long_sequence_keeps_its_accuracy_in_float32():
    rng = np.random.default_rng(0)
    steps = 0.999 * np.eye(4) + 0.001 * rng.dirichlet(np.ones(4), 4)
    dbn = dynamic.hidden_markov(np.full(4, 0.25), steps, jbn.LinearGaussian([], [0, 0.2, 0.4, 0.6], 1))
    x = np.asarray(dynamic.sample(KEY, dbn, 100_000)["Observation"], float)
    likelihoods = np.exp(-0.5 * (x[:, None] - [0, 0.2, 0.4, 0.6]) ** 2) / np.sqrt(2 * np.pi)
    past, future, total = np.empty((len(x), 4)), np.ones((len(x), 4)), 0
    for t in range(len(x)):
        joint = (past[t - 1] @ steps if t else 0.25) * likelihoods[t]
        past[t], total = joint / joint.sum(), total + np.log(joint.sum())
        back = steps @ (future[-t - 1] * likelihoods[-t - 1])
        future[max(-t - 2, -len(x))] = back / back.sum() if t < len(x) - 1 else future[0]
    found = dynamic.smooth(dbn, {"Observation": x}, targets="State")
    assert found["State"].dtype == np.float32
    assert_allclose(found["State"], past * future / (past * future).sum(1, keepdims=True), atol=1e-4)
    assert found.log_evidence == pytest.approx(total, rel=1e-6)


@pytest.mark.parametrize(
    ("initial", "transition", "message"),
    [
        (
            [binary("A", 0.5), binary("B", 0.5)],
            [binary("A", [0.5] * 2, "B"), binary("B", [0.5] * 2, "A")],
            "cycle.*'A'",
        ),
        ([binary("A", [0.5] * 2, Previous("A"))], [binary("A", 0.5)], "'A' has a Previous parent in the first"),
        ([], [binary("A", [0.5] * 2, Previous("A"))], "'A' depends on the step before"),
        ([binary("A", 0.5), binary("B", 0.5)], [binary("A", 0.5)], "'B' is only in `initial`"),
        ([binary("A", 0.5)], [binary("A", [0.5] * 2, Previous("Z"))], r"'A' has the parent .*Z\[t-1\]"),
        ([binary("A", 0.5)], [normal("A", [], 0, 1)], "'A' has the states '0', '1' in the first step"),
    ],
)
def test_faults_in_a_template(initial, transition, message):
    with pytest.raises(jbn.ModelError, match=message):
        dynamic.network(initial, transition)


def test_faults_in_a_call():
    for call, error, message in (
        (lambda: dynamic.filter(UMBRELLA, {"Umbrella": 1}), jbn.EvidenceError, "filter_step"),
        (lambda: dynamic.filter(UMBRELLA, [{"Umbrella": [1]}, {"Umbrella": [2]}]), jbn.EvidenceError, "sequence 1"),
        (lambda: dynamic.filter(jbn.examples.flu(), {}), jbn.ArgumentError, "DynamicNetwork"),
        (lambda: dynamic.fit_em(UMBRELLA, {"Umbrella": np.zeros((0, 3), int)}), jbn.EvidenceError, "empty"),
        (lambda: jbn.marginals(UMBRELLA), jbn.ArgumentError, "jbn.dynamic"),
        (lambda: dynamic.most_probable(UMBRELLA, {"Rain": [1]}, targets="Umbrella"), jbn.ArgumentError, "'Rain'"),
    ):
        with pytest.raises(error, match=message):
            call()
    names = [f"X{i}" for i in range(40)]
    wide = dynamic.network([binary(v, 0.5) for v in names], [binary(v, [0.1, 0.9], Previous(v)) for v in names])
    with pytest.raises(jbn.IntractableError, match="particle_filter"):
        dynamic.filter(wide, {"X0": [1, 0]})


def test_an_impossible_line_is_not_the_most_probable():
    dbn = dynamic.network([normal("X", [], 0, 1)], [normal("X", [1], 0.1, 0, Previous("X"))])
    found = dynamic.most_probable(dbn, {"X": [[0, np.nan, 0.2], [0, np.nan, 0.3]]})
    assert_allclose(found.log_prob, [-0.918939, -np.inf], rtol=1e-5)


@pytest.mark.parametrize("kind", ["discrete", pytest.param("Gaussian", marks=pytest.mark.slow)])
def test_the_best_path_has_the_gradient_of_its_own_probability(kind):
    dbn, sequence = UMBRELLA, {"Umbrella": [1, 0, 1]}
    if kind == "Gaussian":
        later = jbn.Node("X", jbn.LinearGaussian([0.8], 0.1, 0.5), parents=[Previous("X")])
        dbn, sequence = (
            dynamic.network([jbn.Node("X", jbn.LinearGaussian([], 0, 1))], [later]),
            {"X": [0.3, np.nan, 1.2]},
        )
    path = dynamic.most_probable(dbn, sequence).data
    found = jax.jit(jax.grad(lambda dbn: dynamic.most_probable(dbn, sequence).log_prob))(dbn)
    expected = jax.jit(jax.grad(dynamic.log_prob))(dbn, path)
    assert any(np.any(leaf) for leaf in jax.tree.leaves(expected))
    jax.tree.map(lambda x, y: assert_allclose(x, y, atol=1e-4), found, expected)
