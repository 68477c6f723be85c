"""Posteriors over tables and over models, against the chain rule and SciPy."""

import jax
import numpy as np
import pytest
from models import binary, random_network
from numpy.testing import assert_allclose
from scipy import stats

import jbn

ONE = jbn.Dirichlet(1.0)
ROWS = {"A": [0, 0, 0, 0, 1, 1, 1, 1], "B": [0, 0, 0, 0, 1, 1, 1, 0]}
APART, LINKED = jbn.DAG({"A": [], "B": []}), jbn.DAG({"B": "A"})


def test_coin():
    belief = jbn.posterior(jbn.DAG({"Toss": []}), {"Toss": [1] * 7 + [0] * 3}, prior=jbn.Beta(2, 2))
    assert_allclose([belief.mean().table("Toss")[1], belief.mode().table("Toss")[1]], [9 / 14, 2 / 3], rtol=1e-6)
    assert_allclose(np.exp(belief.log_marginal_likelihood), 0.000932401, rtol=1e-6)
    assert_allclose(np.array(belief.interval("Toss"))[:, 1], stats.beta(9, 5).interval(0.95), rtol=1e-6)


def test_die():
    belief = jbn.posterior(jbn.DAG({"Die": []}), {"Die": [1] * 4 + [2] * 2}, prior=ONE, states={"Die": [1, 2, 3]})
    assert_allclose(belief.mean().table("Die"), np.array([5, 3, 1]) / 9, rtol=1e-6)
    assert_allclose(belief.log_marginal_likelihood, -np.log(420))


@pytest.mark.parametrize("seed", range(3))
def test_the_marginal_likelihood_is_the_product_of_predictions(seed):
    net = random_network(np.random.default_rng(seed), zeros=0)
    codes = np.random.default_rng(seed).integers(0, [len(net.states(v)) for v in net.variables], (12, 7))
    data, prior = net.from_codes(codes), jbn.BDeu(2.5)
    start = belief = jbn.posterior(net, None, prior=prior)
    logs = []
    for row in range(12):
        logs.append(float(jbn.log_prob(belief.mean(), data[row])))
        belief = belief.update(data[row])
    at_once = jbn.posterior(net, data, prior=prior)
    assert_allclose([belief.log_marginal_likelihood, at_once.log_marginal_likelihood], sum(logs), rtol=1e-6)
    assert_allclose(start.update(data[:5]).log_predictive(data[5:]), sum(logs[5:]), rtol=1e-6)
    assert_allclose(belief.mean()._parameters, jbn.fit(net, data, prior=prior)._parameters)
    if not seed:
        traced = jax.jit(lambda belief, data: belief.update(data))(start, data)
        assert_allclose(traced.log_marginal_likelihood, sum(logs), rtol=1e-5)


def test_equivalent_graphs_tie_under_bdeu():
    scores = [jbn.posterior(g, ROWS, prior=jbn.BDeu(3)).log_marginal_likelihood for g in (LINKED, jbn.DAG({"A": "B"}))]
    assert_allclose(*scores, rtol=1e-12)


def test_sampled_networks_give_error_bars():
    belief = jbn.posterior(LINKED, ROWS, prior=ONE)
    keys = jax.random.split(jax.random.key(0), 4000)
    draws = jax.jit(jax.vmap(lambda key: jbn.query(belief.sample(key), "B", {"A": 1}).values[1]))(keys)
    assert stats.kstest(np.asarray(draws), stats.beta(4, 2).cdf).pvalue > 0.001


def test_graphs_are_weighed_and_averaged():
    found = jbn.model_posterior([APART, LINKED], ROWS, prior=ONE)
    assert_allclose(found.probabilities, [0.165563, 0.834437], atol=1e-6)
    assert found.best == 1
    assert jbn.model_posterior([APART, LINKED], ROWS, prior=ONE, model_prior=[9, 1]).best == 0
    joint = 0.165563 * np.outer([0.5, 0.5], [0.6, 0.4]) + 0.834437 * np.array([[5, 1], [2, 4]]) / 12
    assert_allclose(found.query(["A", "B"]).values, joint, atol=1e-6)
    given_b = found.marginals({"B": [0, 1]})
    assert_allclose(given_b["A"], (joint / joint.sum(0)).T, atol=1e-6)
    assert_allclose(np.exp(given_b.log_evidence), joint.sum(0), atol=1e-6)
    halves = [{v: column[part] for v, column in ROWS.items()} for part in (slice(5), slice(5, 8))]
    first = jbn.model_posterior([APART, LINKED], halves[0], prior=ONE)
    both = jbn.model_posterior(first.models, halves[1], model_prior=first.probabilities)
    assert_allclose(both.probabilities, found.probabilities)


def test_known_tables_are_hypotheses():
    limes, chances = np.array([0, 0.25, 0.5, 0.75, 1]), np.array([0.1, 0.2, 0.4, 0.2, 0.1])
    bags = [jbn.network([binary("Lime", p)]) for p in limes]
    found = jbn.model_posterior(bags, {"Lime": [1]}, weights=[3], model_prior=chances)
    expected = chances * limes**3 / (chances @ limes**3)
    assert_allclose(found.probabilities, expected, atol=1e-6)
    assert_allclose(np.exp(found.log_prob({"Lime": 1})), expected @ limes, rtol=1e-5)
    assert found.query("Lime", {"Lime": 0}).values.tolist() == pytest.approx([1, 0])
    with pytest.raises(jbn.ImpossibleEvidenceError):
        jbn.model_posterior(bags[-1:], {"Lime": 1}).query("Lime", {"Lime": 0})
    with pytest.raises(jbn.ImpossibleEvidenceError, match="every model"):
        jbn.model_posterior(bags[:1], {"Lime": 1})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jbn.posterior(LINKED, ROWS, prior=None), "A prior must be"),
        (lambda: jbn.posterior(LINKED, ROWS, prior={"A": ONE}), "none for 'B'"),
        (lambda: jbn.posterior(LINKED, None, prior=ONE), "states of 'B'"),
        (lambda: jbn.posterior(LINKED, ROWS, prior=ONE).update({"A": 0, "B": 2}), "not a state of 'B'"),
        (lambda: jbn.model_posterior([LINKED, jbn.DAG({"A": []})], ROWS, prior=ONE), "only one has 'B'"),
        (lambda: jbn.model_posterior([LINKED], ROWS), "Give a DAG a prior"),
        (lambda: jbn.model_posterior([LINKED], iter([ROWS]), prior=ONE), "only once"),
        (lambda: jbn.model_posterior([LINKED], ROWS, prior=ONE, model_prior=[-1]), "not negative"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(jbn.Error, match=message):
        call()


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="a batch on an accelerator is worked on there")
def test_concrete_results_compile_nothing(compilations):
    net, counts = jbn.examples.sprinkler(), np.arange(1.0, 24)
    rows = net.encode({"Wet": [0, 1] * 23})
    weighed = jbn.model_posterior([net, net.constrain(net.unconstrain() * 0.5)], rows)
    jbn.marginals(net, jax.tree.map(lambda x: np.asarray(x)[None], rows)), jbn.marginals(net, rows)
    compilations.clear()
    beta = jbn.Beta(counts, 2)
    results = beta.mean(), beta.mode(), *beta.interval(), weighed.log_prob(rows), weighed.marginals(rows)["Rain"]
    assert not compilations
    assert all(isinstance(x, jax.Array) and x.dtype == np.float32 for x in results)
    assert_allclose(results[-1], jax.jit(lambda x: x.marginals(rows)["Rain"])(weighed), rtol=1e-5)
