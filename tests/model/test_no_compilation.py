"""Building, encoding and working with results compile nothing for concrete arrays."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jbn
from jbn import Factor, Likelihood, Node, Table

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="a batch on an accelerator is worked on there")

SIZE, CASES = 13, 29
"""Sizes that no other test has, so that JAX has no program for them yet."""

RNG = np.random.default_rng(0)


def uniform(*shape):
    return jax.device_put(RNG.uniform(0.5, 2, shape).astype(np.float32))


def distributions(*shape):
    return jax.device_put(RNG.dirichlet(np.ones(shape[-1]), shape[:-1]).astype(np.float32))


def discrete_nodes():
    tree = jbn.Tree("B", {0: distributions(3), 1: jbn.Tree("A", {0: distributions(3), ...: distributions(3)})})
    return [
        Node("A", Table(distributions(SIZE)), states=range(SIZE)),
        Node("B", Table(distributions(SIZE, 2)), parents=["A"], states=[0, 1]),
        Node("Tree", tree, parents=["A", "B"], states=range(3)),
        Node("Or", jbn.NoisyOr(distributions(1), 0.25), parents=["B"], states=[0, 1]),
        Node("Max", jbn.NoisyMax([distributions(SIZE - 1, 3)]), parents=["A"], states=range(3)),
        Node("Gate", jbn.Deterministic("xor"), parents=["B", "Or"], states=[0, 1]),
    ]


def hybrid():
    continuous = [
        Node("X", jbn.LinearGaussian([], uniform(SIZE), uniform(SIZE)), parents=["A"]),
        Node("U", jbn.Uniform(0, uniform(SIZE)), parents=["A"]),
        Node("S", jbn.Softmax(uniform(1, SIZE), uniform(SIZE)), parents=["X"], states=range(SIZE)),
    ]
    return jbn.network([*continuous, *discrete_nodes()])


def factor(*batch):
    return Factor({"A": range(SIZE), "B": [0, 1]}, uniform(*batch, SIZE, 2))


def other_factor():
    return Factor({"C": range(3), "B": [1, 0]}, uniform(3, 2))


def data():
    codes, weights = jax.device_put(np.arange(CASES) % SIZE), uniform(CASES, 2)
    return hybrid().encode({"A": codes, "B": Likelihood(weights), "X": uniform(CASES)})


def mixture():
    return jbn.Mixture(distributions(CASES, SIZE), uniform(CASES, SIZE), uniform(CASES, SIZE))


def joint_mixture():
    roots = RNG.normal(size=(CASES, SIZE, 3, 6)).astype(np.float32)
    covariances = jax.device_put(roots @ roots.swapaxes(-1, -2))
    return jbn.JointMixture(distributions(CASES, SIZE), uniform(CASES, SIZE, 3), covariances, ("X", "Y", "Z"))


def round_trip(model):
    return model.constrain(model.unconstrain())


CALLS = {
    "cpds": (hybrid, lambda net: [net[v] for v in net.variables]),
    "tables": (hybrid, lambda net: [net.table(v) for v in ("B", "Tree", "Or", "Max", "Gate")]),
    "replace": (hybrid, lambda net: net.replace({"Or": Table(net.table("Or")), "X": net["X"], "Tree": net["Tree"]})),
    "subtree": (hybrid, lambda net: jbn.Tree("C", {0: net["Tree"], 1: [1, 0, 0]}).leaves),
    "constrain": (hybrid, round_trip),
    "markov": (lambda: jbn.network(discrete_nodes()), lambda net: round_trip(jbn.markov_network(net)).factors),
    "markov of factors": (lambda: [factor(), other_factor()], jbn.markov_network),
    "slice": (data, lambda x: (x[3:], x[2], x[np.arange(CASES) % 2 == 0], x["A"], x["X"], x.values)),
    "observe": (data, lambda x: x.observe({"B": Likelihood(log_weights=[0, -1]), "A": 1, "U": 0.25})),
    "other network": (data, lambda x: jbn.network([*discrete_nodes(), Node("X", jbn.Uniform(0, 2))]).encode(x)),
    "product": (lambda: (factor(CASES), other_factor()), lambda x: (x[0] * x[1], x[1] / x[0], 2 * x[0])),
    "sums": (lambda: factor(CASES), lambda f: (f.sum_out("A"), f.sum_out("B", "A"), f.normalize())),
    "condition": (factor, lambda f: (f.condition({"A": 3}), f.condition({"A": 3, "B": 1}))),
    "invert": (factor, lambda f: f.conditional("B", "A").invert(f.sum_out("B").normalize())),
    "mixture": (mixture, lambda m: (m.mean, m.variance, m.density(1.0), m.log_density(m.mean), m.cdf(1))),
    "joint mixture": (joint_mixture, lambda m: (m.mean, m.covariance, m.log_density([0.5, 1, 2]))),
}


@pytest.mark.parametrize(("make", "call"), CALLS.values(), ids=CALLS)
def test_a_concrete_call_compiles_nothing_and_agrees_with_a_traced_one(make, call, compilations):
    argument = make()
    concrete = call(argument)
    repr(argument), repr(concrete)
    assert not compilations
    assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(concrete))
    for leaf, expected in zip(*map(jax.tree.leaves, (concrete, jax.jit(call)(argument))), strict=True):
        assert (leaf.shape, leaf.dtype) == (expected.shape, expected.dtype) or leaf.dtype.kind == "i"
        assert_allclose(leaf, expected, rtol=2e-5)


def test_reading_results_compiles_nothing(compilations):
    net, cases = hybrid(), data()
    posteriors = jbn.marginals(net, cases, targets=["B", "X"])
    ranking = jbn.decision.rank_tests(jbn.examples.dentist(), jbn.decision.Roles(), "Cavity")
    compilations.clear()
    for result in (posteriors, cases, factor(CASES)):
        result.to_frame(), repr(result)
    posteriors["B"], posteriors["X"].mean, dict(ranking), ranking.best, repr(ranking)
    net.from_codes(cases.codes, cases.values)[jax.device_put(np.arange(7))]
    assert not compilations


def test_a_joint_density_is_nan_only_in_the_cases_that_have_none():
    joint, x = joint_mixture(), [0.5, 1, 2]
    weights, means, covariances = (np.array(leaf) for leaf in jax.tree.leaves(joint))
    covariances[0, :, 1] = covariances[0, :, :, 1] = 0
    weights[1, 0] = covariances[1, 0] = 0
    logs = jbn.JointMixture(weights, means, covariances, joint.variables).log_density(x)
    assert np.isnan(logs[0])
    for case in (1, 2):
        components = zip(weights[case], means[case], covariances[case], strict=True)
        density = sum(w * stats.multivariate_normal(mean, cov).pdf(x) for w, mean, cov in components if w)
        assert_allclose(logs[case], np.log(density), rtol=1e-5)


@pytest.mark.parametrize(("make", "x"), [(mixture, 1.0), (joint_mixture, [0.5, 1, 2])])
def test_a_density_has_a_gradient_in_its_weights_alone(make, x):
    posterior = jax.tree.map(lambda leaf: np.asarray(leaf)[0], make())
    gradient = jax.grad(lambda weights: replace(posterior, weights=weights).log_density(x))(posterior.weights)
    assert_allclose(np.dot(gradient, posterior.weights), 1, rtol=1e-5)  # a density is linear in them


def test_a_long_sum_keeps_its_precision():
    tenths = Factor({"A": range(50_000), "B": [0, 1]}, np.full((50_000, 2), 0.1, np.float32))
    assert_allclose(tenths.sum_out("A").values, 5000, rtol=2e-7)
