"""Every kind of CPD does what its table does."""

import pickle

import jax
import numpy as np
import optax
import oracle
import pytest
from kinds import KINDS, around, pair
from models import random_data
from numpy.testing import assert_allclose

import jbn

KEY = jax.random.key(0)
EVERY_KIND = pytest.mark.parametrize("kind", KINDS)
WITH_PARAMETERS = pytest.mark.parametrize("kind", ["noisy-or", "noisy-max", "tree", "own"])


def every_row(net):
    """All complete cases, weighted by their probability, as if there were 1,000."""
    joint = oracle.joint(net, net.encode({}))
    return net.from_codes(np.argwhere(joint > 0)), 1_000 * joint[joint > 0]


def disturbed(net):
    return net.constrain(net.unconstrain() + np.random.default_rng(0).normal(0, 0.5, net.unconstrain().shape))


@EVERY_KIND
def test_the_model(kind, tmp_path):
    net, plain = pair(kind)
    jbn.write(net, tmp_path / "net.bif")
    rebuilt = around(jax.tree.map(lambda x: x, net["Y"]), KINDS[kind][1].shape)
    copies = rebuilt, pickle.loads(pickle.dumps(net)), net.constrain(net.unconstrain()), plain.replace({"Y": net["Y"]})
    for copy in (net, *copies):
        assert type(copy["Y"]) is type(KINDS[kind][0])
    for copy in (net, *copies, jbn.read(tmp_path / "net.bif"), net.replace({"Y": plain["Y"]})):
        for v in net.variables:
            assert_allclose(copy.table(v), plain.table(v), atol=1e-6)
    own = {"noisy-or": 4, "noisy-max": 10, "descending": 10, "tree": 3, "own": 4}.get(kind, 0)
    assert net.num_parameters - own == plain.num_parameters - plain.table("Y")[..., 1:].size
    assert set(jbn.plan(net).order) == set(net.variables)


@EVERY_KIND
def test_exact_inference(kind):
    net, plain = pair(kind)
    batch = random_data(np.random.default_rng(1), net, 30)
    for i, (together, log_evidence) in enumerate(
        zip(*[(m := jbn.marginals(net, batch))["Y"], m.log_evidence], strict=True)
    ):
        case = batch[i]
        joint = oracle.joint(plain, case)
        assert_allclose(np.exp([jbn.log_prob(net, case), log_evidence]), joint.sum(), rtol=1e-5)
        if joint.any():
            assert_allclose(together, oracle.over(net, joint, "Y") / joint.sum(), atol=1e-6)
            assert_allclose(jbn.query(net, ["B", "A"], case), oracle.over(net, joint, "BA") / joint.sum(), atol=1e-6)
            best = jbn.most_probable(net, case)
            assert_allclose([np.exp(best.log_prob), joint[tuple(best.data.codes.tolist())]], joint.max(), rtol=1e-5)


@pytest.mark.parametrize("kind", ["noisy-max"])
def test_enumeration_and_a_batch_of_explanations(kind):
    net, plain = pair(kind)
    batch = {"Y": [0, 1, 2, None], "Z": [None, 1, 0, 1]}
    right = [jbn.most_probable(plain, {v: column[i] for v, column in batch.items()}).log_prob for i in range(4)]
    for method in ("elimination", "enumeration"):
        assert_allclose(jbn.most_probable(net, batch, method=method).log_prob, right, rtol=1e-5)


@EVERY_KIND
def test_reasoning(kind):
    net, plain = pair(kind)
    useful = jbn.decision.Utility("U", [0, 1], parents=["Z"])
    questions = [
        lambda m: jbn.joint(jbn.causal.do(m, {"B": 1})),
        lambda m: jbn.joint(jbn.causal.do(m, {"Y": 1})),
        lambda m: jbn.joint(jbn.causal.do(plain, {"Y": m["Y"]})),
        lambda m: jbn.probability(m, jbn.Is("Y", 1) | jbn.Is("B", 0), jbn.Is("Z", 1)),
        lambda m: jbn.information.entropy(m, evidence={"Z": 1}),
        lambda m: jbn.information.kl_divergence(m, plain),
        lambda m: jbn.blanket_posterior(m, "B", {"A": 1, "C": 0, "Y": 1}),
        lambda m: jbn.decision.rank_actions(m, jbn.decision.Roles(evidence={"Y": 1}, operable="B"), useful).scores,
        lambda m: jbn.joint(jbn.markov_network(m)),
    ]
    for question in questions:
        assert_allclose(question(net), question(plain), atol=1e-5)


@WITH_PARAMETERS
def test_gradients_under_jit(kind):
    net, plain = pair(kind)
    case = net.encode({"Z": 1, "B": 1})
    found = jax.jit(jax.grad(lambda net: jbn.log_prob(net, case)))(net)["Y"]
    leaves, form = jax.tree.flatten(net["Y"])
    rng = np.random.default_rng(0)
    moves = [rng.normal(size=np.shape(leaf)) for leaf in leaves]

    def after(step):
        cpd = form.unflatten([np.asarray(x, float) + step * move for x, move in zip(leaves, moves, strict=True)])
        return np.log(oracle.joint(plain.replace({"Y": jbn.Table(net.replace({"Y": cpd}).table("Y"))}), case).sum())

    slope = sum((np.asarray(x) * move).sum() for x, move in zip(jax.tree.leaves(found), moves, strict=True))
    assert_allclose(slope, (after(2e-3) - after(-2e-3)) / 4e-3, atol=2e-4)


@pytest.mark.parametrize(
    ("kind", "method"),
    [
        *((kind, "likelihood_weighting") for kind in KINDS),
        pytest.param("noisy-or", "gibbs", marks=pytest.mark.slow),
        *(("noisy-max", method) for method in ("rejection_sampling", "importance_sampling", "posterior_sampling")),
        *(pytest.param(kind, "gibbs", marks=pytest.mark.big) for kind in ("noisy-max", "tree", "own")),
        *(
            pytest.param(kind, method, marks=pytest.mark.big)
            for kind in KINDS
            for method in ("rejection_sampling", "importance_sampling", "posterior_sampling")
        ),
    ],
)
def test_samplers(kind, method):
    net, plain = pair(kind)
    for evidence in ({"Y": 1}, {"Z": 1}):
        samples = getattr(jbn, method)(KEY, net, evidence, 40_000, **({"block_budget": 0} if method == "gibbs" else {}))
        assert samples.data.codes.shape == (40_000, 5)
        assert samples.ok
        codes, weights = np.asarray(samples.data.codes), np.exp(samples.log_weights)
        joint = oracle.joint(plain, net.encode(evidence))
        right = oracle.over(net, joint, "ABCY") / joint.sum()
        assert_allclose(oracle.counts(plain, "Y", codes, weights) / weights.sum(), right, atol=0.012)
        if method == "likelihood_weighting" and "Y" in evidence:
            assert_allclose(weights, KINDS[kind][1][codes[:, 3], codes[:, 4], codes[:, 1], 1], atol=1e-6)


def test_prior_draws_streams_and_loopy_propagation():
    net, plain = pair("noisy-or")
    assert_allclose(jbn.sample(KEY, net, 40_000)["Y"].mean(), jbn.query(plain, "Y").values[1], atol=0.01)
    found = jbn.estimate(KEY, net, {"Y": 1}, 40_000, method="gibbs")
    assert found.variables == net.variables
    assert_allclose(found["B"], jbn.query(plain, "B", {"Y": 1}), atol=0.015)
    fever = jbn.examples.fever()
    assert_allclose(jbn.loopy_propagation(fever, {"Fever": 1})["Flu"], jbn.query(fever, "Flu", {"Fever": 1}), atol=1e-4)


@EVERY_KIND
@pytest.mark.filterwarnings("ignore:The data never shows 'Z'")
def test_fit_finds_the_truth(kind):
    net, plain = pair(kind)
    rows, weights = every_row(plain)
    fitted = jbn.fit(disturbed(net), [rows[:7], rows[7:]], weights=weights)
    assert type(fitted["Y"]) is type(net["Y"])
    assert_allclose(jbn.joint(fitted), jbn.joint(plain), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind", ["noisy-or", "own", *(pytest.param(kind, marks=pytest.mark.big) for kind in ("noisy-max", "tree"))]
)
def test_em_and_gradients_agree_with_fit_under_a_prior(kind):
    net, plain = pair(kind)
    rows, weights = every_row(plain)
    options = {"weights": weights / 10, "prior": jbn.Dirichlet(1.0)}
    right = jbn.fit(net, rows, **options).table("Y")
    assert np.abs(right - plain.table("Y")).max() > 0.003
    climbed = jbn.fit_em(disturbed(net), rows, tol=1e-11, max_steps=500, **options)
    assert np.diff(climbed.history).min() > -1e-5
    assert_allclose(climbed.network.table("Y"), right, atol=1e-3)
    descended = jbn.fit_gradient(disturbed(net), rows, optax.adam(0.1), num_steps=400, **options)
    assert_allclose(descended.network.table("Y"), right, atol=2e-3)


@pytest.mark.big
@EVERY_KIND
def test_fitting_under_jit(kind):
    net, plain = pair(kind)
    rows, weights = every_row(plain)
    for fit in (jbn.fit, lambda *given, **options: jbn.fit_em(*given, max_steps=300, tol=0, **options).network):
        fitted = jax.jit(lambda start, rows, fit=fit: fit(start, rows, weights=weights))(disturbed(net), rows)
        assert_allclose(fitted.table("Y"), plain.table("Y"), atol=5e-3)
