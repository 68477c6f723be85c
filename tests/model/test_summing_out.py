"""`without`, against the enumerated joint and the joint normal of every discrete assignment."""

import jax
import numpy as np
import pytest
from hybrids import normal, random_hybrid, random_node
from kinds import KINDS, pair
from marginal_oracles import joint, mixture
from models import binary, chain, grid, random_dag, random_network, random_tables
from numeric import coin, regressions
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

import jbn


def some(rng, net, most=4):
    return rng.choice(net.variables, rng.integers(1, most + 1), replace=False).tolist()


@pytest.mark.parametrize("seed", [*range(20), *(pytest.param(i, marks=pytest.mark.big) for i in range(20, 300))])
def test_tables(seed):
    net = random_network(rng := np.random.default_rng(seed), size=8)
    smaller = net.without(removed := some(rng, net, 5))
    assert smaller.variables == tuple(v for v in net.variables if v not in removed)
    assert_allclose(joint(smaller), joint(net, smaller.variables), rtol=1e-5)
    for v in smaller.variables:
        if set(removed).isdisjoint(net.parents(v)):
            assert smaller.parents(v) == net.parents(v)
            assert_array_equal(smaller.table(v), net.table(v))


@pytest.mark.parametrize("seed", range(20))
def test_no_edge_could_be_dropped(seed):
    dag = random_dag(rng := np.random.default_rng(seed), size=10, density=0.3)
    net = random_tables(rng, dag)
    smaller = net.without(some(rng, net)).dag
    for parent, child in smaller.edges:
        assert not dag.d_separated(parent, child, set(smaller.parents(child)) - {parent})


def test_the_order_keeps_the_edges_few():
    causes = [binary("G", 0.3), binary("H", 0.6)]
    net = jbn.network(
        [*causes, binary("B", [0.1, 0.5, 0.6, 0.9], *"GH"), binary("A", [0.2, 0.7], "G"), binary("C", [0.2, 0.7], "H")]
    )
    assert net.without(["G", "H"]).dag.edges == (("A", "B"), ("C", "B"))


@pytest.mark.parametrize("kind", KINDS)
def test_compact_cpds(kind):
    net, dense = pair(kind)
    for removed in ["Y", "B", "C", "Z", ["A", "B"], ["A", "B", "C"], ["B", "Y"]]:
        smaller = net.without(removed)
        assert_allclose(joint(smaller), joint(dense, smaller.variables), rtol=1e-5)
    assert type(net.without("Z")["Y"]) is type(net["Y"])


def test_a_wide_noisy_or_takes_the_lost_causes_into_its_leak():
    names = [f"X{i}" for i in range(60)]
    gate = jbn.Node("Y", jbn.NoisyOr([0.5] * 60, 0.1), parents=names, states=[0, 1])
    smaller = jbn.network([*(binary(name, 0.1) for name in names), gate]).without(names[:30])
    assert (type(smaller["Y"]), smaller.parents("Y")) == (jbn.NoisyOr, tuple(names[30:]))
    assert_allclose(smaller["Y"].leak, 1 - 0.9 * 0.95**30, rtol=1e-6)
    assert_array_equal(smaller["Y"].strengths, [0.5] * 30)


def test_a_long_chain():
    ends = chain(400).without([f"X{i}" for i in range(2, 400)])
    assert_allclose(ends.table("X400")[0, 1], (1 - 0.98**399) / 2, rtol=1e-6)


def test_a_row_that_is_too_rare_for_float64_is_still_right():
    rare = [binary(f"R{i}", [1e-30, 2e-30], "H") for i in range(12)]
    smaller = jbn.network([binary("H", 0.5), *rare, binary("Y", [1, 0], "H")]).without("H")
    assert_allclose(np.asarray(smaller.table("Y"))[(1,) * 13], 1 / (1 + 2**12), rtol=1e-5)


@pytest.mark.parametrize("seed", [*range(4), *(pytest.param(i, marks=pytest.mark.big) for i in range(4, 200))])
def test_linear_gaussians(seed):
    net = random_hybrid(rng := np.random.default_rng(seed), size=9)
    removable = [v for v in net.variables if not net.states(v) or all(map(net.states, net.dag.descendants(v)))]
    smaller = net.without(rng.permutation(removable)[: rng.integers(1, 5)].tolist())
    assert_allclose(mixture(smaller, smaller.variables), mixture(net, smaller.variables), rtol=1e-4, atol=1e-5)


def test_scales_of_zero_and_of_very_different_sizes():
    copies = [normal("A", [2], 1, 0, "H"), normal("B", [4], 0, 0, "H"), normal("C", [1], 0, 0.5, "H")]
    smaller = jbn.network([normal("H", [], 3, 1), *copies]).without("H")
    assert_allclose(smaller.to_frame("B").values, [[2, -2, 0]])
    assert_allclose(smaller.to_frame("C").values, [[0.5, 0, -0.5, 0.5]])
    vague = jbn.network([normal("H", [], 0, 1e6), normal("A", [1], 0, 1e-3, "H"), normal("B", [1], 0, 1e-3, "H")])
    assert_allclose(vague.without("H").to_frame("B").values, [[1, 0, 2**0.5 * 1e-3]], rtol=1e-6)


@pytest.mark.parametrize("cpd", [jbn.Probit([1.5], -1), jbn.LogNormal([1.5], -1, 1)], ids=["probit", "log-normal"])
def test_a_function_of_a_normal_keeps_its_kind(cpd):
    child = jbn.Node("Y", cpd, parents=["H"], states=[0, 1] if isinstance(cpd, jbn.Probit) else None)
    new = jbn.network([normal("H", [], 1, 2), child, normal("X", [0.5], 0, 1, "H")]).without("H")["Y"]
    assert type(new) is type(cpd)
    for x in (-1.0, 2.0):
        h = np.linspace(-20, 20, 4001)
        posterior = stats.norm.pdf(h, 1, 2) * stats.norm.pdf(x, 0.5 * h, 1)
        expected = integrate.simpson(posterior * stats.norm.cdf(1.5 * h - 1)) / integrate.simpson(posterior)
        predictor = x * np.asarray(new.weights)[0] + np.asarray(new.bias)
        assert_allclose(stats.norm.cdf(predictor / np.asarray(getattr(new, "scale", 1))), expected, rtol=1e-5)


def test_a_probit_with_no_continuous_parent_left_is_a_table():
    buys = jbn.examples.harvest().without(["Harvest", "Cost"]).table("Buys")
    assert_allclose(np.asarray(buys)[:, 1], stats.norm.cdf([-1.5 / 2.25**0.5, 3.5 / 1.5**0.5]), rtol=1e-6)


def test_leaves_of_any_kind_are_dropped():
    net = regressions()
    assert net.without(net.variables[2:]).variables == ("Z", "X")
    assert_array_equal(net.without(net.variables[1:]).table("Z"), net.table("Z"))
    last = net.variables[-1]
    assert net.without(net.variables[2:-1]).to_frame(last).equals(net.to_frame(last))


@pytest.mark.big
def test_a_derivative_passes_through():
    def probability(p, weight):
        nodes = [coin("H", [1 - p, p]), binary("A", [0.2, 0.7], "H"), binary("B", [0.1, 0.9], "H")]
        nodes += [normal("G", [], 0, 1), normal("X", [weight], 0, 1, "G"), normal("Y", [1], 0, 1, "G")]
        smaller = jbn.network(nodes).without(["H", "G"])
        return smaller.table("B")[1, 1] + smaller["Y"].weights[0]

    slopes = jax.jit(jax.grad(probability, (0, 1)))(0.5, 2.0)
    assert_allclose(slopes, [0.8 * 0.14 / 0.45**2, -3 / 25], rtol=1e-5)


def star(count, size):
    rng = np.random.default_rng(0)
    return jbn.network(
        [random_node(rng, "H", size, {}), *(random_node(rng, f"X{i}", size, {"H": size}) for i in range(count))]
    )


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: jbn.examples.harvest().without("Subsidy"), jbn.ArgumentError, "mixture over the states of 'Subsidy'"),
        (lambda: regressions(["poisson"]).without("X"), jbn.ArgumentError, "it is a Poisson"),
        (lambda: star(100, 2).without("H"), jbn.IntractableError, "would have 25 parents"),
        pytest.param(
            lambda: star(400, 0).without("H"), jbn.IntractableError, "50,000 new edges", marks=pytest.mark.big
        ),
        pytest.param(
            lambda: (net := grid(30)).without(net.variables[:-1]),
            jbn.IntractableError,
            "needs a table of",
            marks=pytest.mark.big,
        ),
        (lambda: chain(2).without(["X1", "X2"]), jbn.ModelError, "at least one"),
        (lambda: chain(2).without("x1"), jbn.UnknownVariableError, "Did you mean 'X1'"),
        (lambda: chain(2).without({"X1": 0}), jbn.ArgumentError, "not a mapping"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()
