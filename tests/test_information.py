import math

import jax
import numpy as np
import oracle
import pytest
from models import binary, chain, random_data, random_network
from numpy.testing import assert_allclose
from scipy import stats

import jbn
from jbn.information import entropy, kl_divergence, mutual_information


def bits(table):
    return stats.entropy(np.ravel(table), base=2)


@pytest.mark.parametrize("seed", range(15))
def test_against_the_joint(seed):
    rng = np.random.default_rng(seed)
    net = random_network(rng, 6)
    case = random_data(rng, net, 1)[0]
    case = case if oracle.joint(net, case).any() and seed % 3 else net.encode({})
    joint = oracle.joint(net, case)

    def h(*variables):
        return bits(oracle.over(net, joint, variables))

    for model in (net, jbn.joint(net)):
        assert_allclose(entropy(model, evidence=case), bits(joint), atol=1e-5)
        assert_allclose(entropy(model, given="V0", evidence=case), bits(joint) - h("V0"), atol=1e-5)
        assert_allclose(entropy(model, ["V4", "V1"], "V2", evidence=case), h("V1", "V2", "V4") - h("V2"), atol=1e-5)
        right = h("V5", "V1", "V3") + h("V0", "V3") - h("V5", "V1", "V0", "V3") - h("V3")
        assert_allclose(mutual_information(model, ["V5", "V1"], "V0", "V3", evidence=case), right, atol=1e-5)


@pytest.mark.parametrize("seed", range(10))
def test_divergence_between_different_graphs_and_orders_of_states(seed):
    rng = np.random.default_rng(seed)
    p, nodes = random_network(rng, 5), []
    for v in rng.permutation(p.variables).tolist():
        parents = [node.name for node in nodes[-2:]]
        table = rng.dirichlet(np.ones(len(p.states(v))), [len(p.states(u)) for u in parents])
        nodes.append(jbn.Node(v, jbn.Table(table), parents=parents, states=rng.permutation(p.states(v)).tolist()))
    q = jbn.network(nodes)
    ones = jbn.Factor({v: p.states(v) for v in p.variables}, np.ones(jbn.joint(p).values.shape))
    ours, theirs = (np.ravel(ones * jbn.joint(model)).astype(float) for model in (p, q))
    for first, second in ((p, q), (jbn.joint(p), q), (p, jbn.joint(q)), (jbn.joint(p), jbn.joint(q))):
        assert_allclose(kl_divergence(first, second, base=math.e), stats.entropy(ours, theirs), rtol=1e-4)
        assert_allclose(kl_divergence(second, first, base=math.e), stats.entropy(theirs, ours), rtol=1e-4)
    assert kl_divergence(p, p) == 0


def test_large_networks_need_no_joint():
    assert_allclose(entropy(chain(500)), 1 + 499 * bits([0.01, 0.99]), rtol=1e-5)
    step = stats.entropy([0.01, 0.99], [0.2, 0.8], base=2)
    assert_allclose(kl_divergence(chain(500), chain(500, 0.2)), 499 * step, rtol=1e-5)


def test_batches():
    net = jbn.examples.sprinkler()
    evidence = {"Wet": [1, 1, None], "Sprinkler": [1, 0, None], "Rain": [None, 0, None]}
    posteriors = jbn.query(net, "Cloudy", evidence)
    right = [bits([0.825243, 0.174757]), np.nan, 1]
    assert_allclose(entropy(posteriors), right, rtol=1e-5)
    assert_allclose(entropy(net, "Cloudy", evidence=evidence), right, rtol=1e-5)
    assert_allclose(kl_divergence(posteriors, jbn.query(net, "Cloudy")), 1 - np.array(right), atol=1e-5)
    assert_allclose(kl_divergence(jbn.query(net, "Cloudy"), posteriors)[1:], [np.nan, 0], atol=1e-6)


def test_gradients_are_finite_at_zeros():
    def measures(p):
        net = jbn.network([jbn.Node("A", jbn.Table([1 - p, p]), states=[0, 1]), binary("B", [0, 1], "A")])
        fair = net.replace({"A": jbn.Table([0.5, 0.5])})
        return entropy(net) + 10 * mutual_information(net, "A", "B") + 100 * kl_divergence(net, fair)

    assert_allclose(jax.jit(jax.grad(measures))(0.2), (1 + 10 - 100) * math.log2(4), rtol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda net: entropy(net, "X1", "X1"), "must not overlap"),
        (lambda net: entropy(net, "X1", {"X2": 1}), "takes names"),
        (lambda net: entropy(net, base=1), "base must be"),
        (lambda net: mutual_information(net, "X1", []), "y is empty"),
        (lambda net: mutual_information(net, "X1", "Y"), "Unknown variable 'Y'"),
        (lambda net: kl_divergence(net, chain(3)), "only one has 'X3'"),
        (lambda net: kl_divergence(jbn.query(net, "X1"), jbn.Factor({"X1": ["a", "b"]}, [1, 1])), "has the states"),
    ],
)
def test_errors(call, message):
    with pytest.raises(jbn.Error, match=message):
        call(chain(2))
