"""Exact inference with continuous variables."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hybrids import normal, random_hybrid, solve, with_gaps
from models import binary, polars_frame
from numpy.testing import assert_allclose
from scipy import integrate, stats

import jbn

KEY = jax.random.key(0)
HARVEST = jbn.examples.harvest()


def continuous(net):
    return [v for v in net.variables if not net.states(v)]


def assert_agrees(net, data, found, tolerance=1e-5):
    for row in range(len(data)):
        right = solve(net, data[row])
        assert_allclose(found.log_evidence[row], right.log_evidence, rtol=tolerance, atol=tolerance)
        for v, answer in found.items():
            if net.states(v):
                assert_allclose(answer[row], right.probabilities(v, len(net.states(v))), atol=tolerance)
            else:
                expected = np.concatenate(right.moments([v]), axis=None)
                assert_allclose([answer.mean[row], answer.variance[row]], expected, rtol=tolerance, atol=tolerance)


def cases(rng, net, count):
    """Gaps anywhere but in the parents of thresholds."""
    keep = [p for v in net.variables if net.states(v) for p in net.parents(v) if not net.states(p)]
    return with_gaps(rng, net, jbn.sample(KEY, net, count), keep=keep)


def test_harvest():
    cost = jbn.marginals(HARVEST, targets="Cost")["Cost"]
    assert_allclose([cost.mean, cost.variance], [6, 6.275], rtol=1e-6)
    found = jbn.marginals(HARVEST, {"Cost": 4.5})
    answers = found["Subsidy"][1], found["Harvest"].mean, found.log_evidence, found["Buys"][1]
    assert_allclose(answers, [0.312351, 5.200478, -4.612709, 0.933193], atol=2e-6)
    assert cost.log_density(4.5) == pytest.approx(-4.612709, abs=1e-5)
    grid = np.linspace(-5, 6, 2001)
    assert integrate.trapezoid(cost.density(grid), grid) == pytest.approx(float(cost.cdf(6)), abs=1e-5)
    assert (HARVEST.num_parameters, HARVEST.states("Cost"), found["Cost"].variance) == (11, (), 0)


@pytest.mark.parametrize("seed", range(8))
def test_random_networks_one_case_at_a_time(seed):
    rng = np.random.default_rng(seed)
    net = random_hybrid(rng, thresholds=seed % 2)
    keep = [p for v in net.variables if net.states(v) for p in net.parents(v) if not net.states(p)]
    codes = np.where(rng.random((4, len(net.variables) - len(continuous(net)))) < 0.3, 1, -1)
    values = rng.normal(size=(4, len(continuous(net))))
    data = with_gaps(rng, net, net.from_codes(codes, values), keep=keep)
    for row in (row for row in range(4) if jbn.log_prob(net, data[row]) > -np.inf):
        assert_agrees(net, data[row : row + 1], jbn.marginals(net, data[row : row + 1]))
        right, names = solve(net, data[row]), continuous(net)[::-1][:3]
        joint = jbn.query(net, names, data[row])
        assert_allclose(joint.mean, right.moments(names)[0], atol=1e-5)
        assert_allclose(joint.covariance, right.moments(names)[1], atol=1e-5)
        best = jbn.most_probable(net, data[row])
        assert best.log_prob == pytest.approx(right.log_evidence + np.log(right.weights.max()), abs=1e-5)


@pytest.mark.core
@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.big) for seed in (0, *range(2, 12)))])
def test_random_batches_plain_and_jitted(seed):
    rng = np.random.default_rng(seed)
    net = random_hybrid(rng, thresholds=seed % 2)
    data = cases(rng, net, 9)
    assert_agrees(net, data, jbn.marginals(net, data))
    assert_agrees(net, data, jax.jit(jbn.marginals)(net, data), 1e-4)


def test_enumeration_and_vmap():
    data = HARVEST.encode({"Cost": [4.5, 7, 3], "Harvest": [None, 4, None], "Buys": [None, 0, 1]})
    assert_agrees(HARVEST, data, jbn.marginals(HARVEST, data, method="enumeration"))
    assert_agrees(HARVEST, data, jax.jit(jax.vmap(jbn.marginals, (None, 0)))(HARVEST, data))


@pytest.mark.parametrize("patterns", [1, 3, 40, 3000])
def test_every_route_through_a_large_gaussian_batch(patterns):
    rng, names = np.random.default_rng(patterns), [f"X{i}" for i in range(33)]
    net = jbn.network(normal(v, rng.uniform(-0.7, 0.7, min(i, 3)), i, 1, *names[:i][-3:]) for i, v in enumerate(names))
    count = max(patterns, 40)
    hidden = (rng.random((patterns, 33)) < 0.5)[np.arange(count) % patterns]
    data = net.from_codes(None, np.where(hidden, np.nan, rng.normal(10, 3, (count, 33))))
    rows = np.array([0, 1, 2, count - 1])
    assert_agrees(net, data[rows], jax.tree.map(lambda x: x[rows], jbn.marginals(net, data)))
    if patterns < 4:
        assert_agrees(net, data[:3], jax.jit(jbn.marginals)(net, data[:3]), 1e-4)


def test_the_joint_normal():
    net = jbn.network([normal("A", [], 1, 2), normal("B", [3], -1, 1, "A")])
    joint = jbn.joint(net)
    assert_allclose(joint.mean, [1, 2])
    assert_allclose(joint.covariance, [[4, 12], [12, 37]])
    points = np.array([[0.0, 1.0], [2.0, 5.0]])
    assert_allclose(joint.log_density(points), stats.multivariate_normal([1, 2], joint.covariance).logpdf(points), 1e-5)
    assert_allclose(jbn.log_prob(net, net.from_codes(None, points)), joint.log_density(points), 1e-5)


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["plain", "jit"])
def test_a_scale_of_zero(transform):
    net = jbn.network([normal("A", [], 0, 1), normal("B", [], 0, 1), normal("Sum", [0.1, 0.1], 0, 0, "A", "B")])
    data = net.encode({"A": [None, 1, 1, 1], "B": [None, None, 2, 2], "Sum": [0.3, 0.3, 0.3, 0.31]})
    found = transform(jbn.marginals)(net, data)
    assert_allclose(found["B"].mean, [1.5, 2, 2, np.nan], rtol=1e-5)
    assert_allclose(found["B"].variance, [0.5, 0, 0, np.nan], atol=1e-6)
    both = stats.norm.logpdf([1, 2]).sum()
    assert_allclose(found.log_evidence, [stats.norm.logpdf(0.3, 0, 0.02**0.5), both + np.log(10), both, -np.inf], 1e-5)


def test_a_point_mass_outweighs_a_density():
    net = jbn.network([binary("Admitted", 0.2), normal("Days", [], [0, 3], [0, 2], "Admitted")])
    found = jbn.marginals(net, {"Days": [0, 0.5, 0], "Admitted": [None, None, 1]})
    assert_allclose(found["Admitted"][:, 1], [0, 1, 1])
    assert_allclose(np.exp(found.log_evidence), [0.8, *(0.2 * stats.norm.pdf([0.5, 0], 3, 2))], rtol=1e-5)
    days = jbn.marginals(net)["Days"]
    assert_allclose([days.density(0), days.density(1), days.cdf(-1e-6)], [np.inf, 0.0241971, 0.0133614], rtol=1e-4)


def test_a_vague_prior_with_a_sharp_sensor_keeps_its_digits_in_float32():
    net = jbn.network([normal("X", [], 0, 1e3), normal("Y", [1], 0, 1e-2, "X")])
    found = jax.jit(jbn.marginals)(net, net.encode({"Y": 5.0}))["X"]
    assert_allclose([found.mean, found.variance], [5, 1e-4], rtol=1e-3)


@pytest.mark.parametrize("distance", [20, 2000])
def test_likelihoods_of_any_range_meet_zeros(distance):
    def net(mean):
        steps = jbn.Table([[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]])
        first = jbn.Node("S0", jbn.Table([1, 0, 0]), states=range(3))
        return jbn.network(
            [first, jbn.Node("S1", steps, parents=["S0"], states=range(3)), normal("X", [], mean, 1, "S1")]
        )

    means, expected = np.arange(3.0) * distance, np.log(0.5) + stats.norm.logpdf(distance)
    found = jbn.marginals(net(means), {"X": 2 * distance})
    assert (found["S1"].tolist(), found.log_evidence) == ([0, 1, 0], pytest.approx(expected, rel=1e-6))
    value, slope = jax.jit(jax.value_and_grad(lambda m: jbn.log_prob(net(m), {"X": 2 * distance})))(means)
    assert_allclose([value, *slope], [expected, 0, distance, 0], rtol=1e-5)


def test_missing_values_do_not_reach_the_gradient():
    def total(mean):
        return jbn.log_prob(jbn.network([normal("X", [], mean, 1)]), {"X": [1, np.nan, 3]}).sum()

    assert_allclose(jax.value_and_grad(total)(0.0), [-6.837877, 4], rtol=1e-6)


@pytest.mark.slow
def test_derivatives_match_differences():
    data = HARVEST.encode({"Cost": [4.5, 5], "Harvest": [None, 6], "Buys": [1, None]})

    def summary(params):
        found = jbn.marginals(HARVEST.constrain(params), data)
        return (
            found.log_evidence.sum() + found["Subsidy"][0, 1] + (found["Harvest"].mean * found["Harvest"].variance)[0]
        )

    params = HARVEST.unconstrain()
    differences = [(summary(params + step) - summary(params - step)) / 4e-3 for step in 2e-3 * np.eye(len(params))]
    assert_allclose(jax.jit(jax.grad(summary))(params), differences, rtol=5e-3, atol=5e-3)


@pytest.mark.slow
def test_derivatives_in_a_value():
    def density(x):
        return jbn.log_prob(HARVEST, {"Cost": x})

    def right(x):
        return jnp.log(
            0.7 * jax.scipy.stats.norm.pdf(x, 7.5, 1.25**0.5) + 0.3 * jax.scipy.stats.norm.pdf(x, 2.5, 0.5**0.5)
        )

    second = [jax.jit(jax.jacfwd(jax.value_and_grad(f)))(4.5) for f in (density, right)]
    assert_allclose(*second, rtol=1e-4)


def test_thresholds_are_exact_only_where_they_can_be():
    for call in (lambda: jbn.marginals(HARVEST), lambda: jbn.log_prob(HARVEST, {"Buys": 1})):
        with pytest.raises(jbn.IntractableError, match=r"'Buys'.*'Cost'.*likelihood_weighting"):
            call()
    gappy = {"Buys": [1, None, 1], "Cost": [4.5, None, None]}
    with pytest.raises(jbn.IntractableError, match="row 2"):
        jbn.query(HARVEST, "Subsidy", gappy)
    found = jax.jit(lambda data: jbn.query(HARVEST, "Subsidy", data))(HARVEST.encode(gappy))
    assert_allclose(found.values[:, 1], [0.312351, 0.3, np.nan], atol=1e-5)
    apart = jbn.network(
        [normal("X", [], 0, 1), jbn.Node("T", jbn.Probit([1], 1), parents=["X"], states=(0, 1)), binary("Z", 0.2)]
    )
    found = jbn.marginals(apart, {"T": 1}, targets="Z")
    assert_allclose([found["Z"][1], found.log_evidence], [0.2, np.nan])


def test_a_uniform():
    net = jbn.network(
        [binary("Wide", 0.5), jbn.Node("U", jbn.Uniform(0, [1, 4]), parents=["Wide"]), normal("Y", [2], 0, 1, "U")]
    )
    found = jbn.marginals(net, {"U": [0.5, 2, 5]})
    assert_allclose(found["Wide"][:, 1], [0.2, 1, np.nan], rtol=1e-6)
    assert_allclose([found["Y"].mean, np.exp(found.log_evidence)], [[1, 4, np.nan], [0.625, 0.125, 0]], rtol=1e-6)
    with pytest.raises(jbn.IntractableError, match="uniform 'U'"):
        jbn.query(net, "Wide", {"Y": 1.0})


def test_the_cost_is_exponential_in_one_group_only():
    def switching(linked):
        steps = [
            normal(f"X{i}", [0.5] * bool(i and linked), [0, 1], 1, f"S{i}", *[f"X{i - 1}"] * bool(i and linked))
            for i in range(40)
        ]
        return jbn.network([*(binary(f"S{i}", 0.5) for i in range(40)), *steps])

    assert {group.components for group in jbn.plan(switching(False)).groups} == {2}
    assert jbn.marginals(switching(False), {"X39": 0.5})["S39"][1] == pytest.approx(0.5)
    assert [group.components for group in jbn.plan(switching(True)).groups] == [2**40]
    with pytest.raises(jbn.IntractableError, match=r"40 discrete parents.*2\^40 normals"):
        jbn.marginals(switching(True), {"X39": 0.5})
    assert jbn.marginals(switching(True), {f"X{i}": 1.0 for i in range(40)})["S39"][1] == pytest.approx(0.5)


@pytest.mark.slow
def test_do():
    fixed = jbn.causal.do(HARVEST, {"Cost": 4.5})
    found = jbn.marginals(fixed, {"Cost": 4.5})
    assert_allclose([found["Subsidy"][1], found["Harvest"].mean, found["Buys"][1]], [0.3, 5, 0.933193], rtol=1e-5)

    def cost(harvest):
        return jbn.marginals(jbn.causal.do(HARVEST, {"Harvest": harvest, "Subsidy": 1}), targets="Cost")["Cost"].mean

    assert_allclose(jax.value_and_grad(cost)(4.0), [3, -0.5], rtol=1e-6)
    assert jbn.causal.do(HARVEST, {"Cost": jbn.Uniform(0, 1)}).parents("Cost") == ()


def test_a_threshold_is_exact_below_an_intervention():
    assert jbn.query(jbn.causal.do(HARVEST, {"Cost": 4.5}), "Buys").values[1] == pytest.approx(0.933193, abs=1e-6)


@pytest.mark.parametrize("kind", [pd.DataFrame, polars_frame, pa.table, dict])
def test_frames(kind):
    data = HARVEST.encode(kind({"cost": [4.5, None], "Harvest": [None, 5], "Subsidy": ["1", None]}))
    assert_allclose(data.values, [[np.nan, 4.5], [5, np.nan]])
    assert (data.codes.tolist(), data.observed) == ([[1, -1], [-1, -1]], ("Subsidy", "Harvest", "Cost"))
    assert_allclose(HARVEST.encode(data.to_frame()).values, data.values)
    assert_allclose(HARVEST.encode(kind({"Cost": ["4.5", " ", "1e1"]}))["Cost"], [4.5, np.nan, 10])
    with pytest.raises(jbn.EvidenceError, match=r"'Cost'.*'dear' in row 1"):
        HARVEST.encode(kind({"Cost": ["4.5", "dear"]}))
    with pytest.raises(jbn.EvidenceError, match="'Cost' is -inf in row 1"):
        HARVEST.encode(kind({"Cost": [4.5, -np.inf]}))


def test_data_is_aligned_merged_and_printed():
    other = jbn.network([normal("Cost", [], 0, 1), normal("Harvest", [], 0, 1)])
    data = other.encode({"Cost": [1.0, 2.0]}).observe({"Harvest": 3})
    assert HARVEST.encode(data).values.tolist() == [[3, 1], [3, 2]]
    with pytest.raises(jbn.EvidenceError, match="'Cost' already has another value in row 1"):
        data.observe({"Cost": 1})
    frame = jbn.marginals(HARVEST, data, targets=["Cost", "Buys"]).to_frame()
    assert list(frame) == ["Cost.mean", "Cost.variance", "Buys=0", "Buys=1"]
    assert frame["Cost.mean"].tolist() == [1, 2]


def test_cpds_come_back_and_can_be_replaced():
    net = pickle.loads(pickle.dumps(HARVEST.replace({"Buys": jbn.Softmax([[1, 2]], [3, 4])})))
    assert (net["Cost"].weights.tolist(), net["Cost"].scale.tolist()) == ([[-0.5], [-0.5]], [1, 0.5])
    assert (net["Buys"].weights.tolist(), net["Buys"].bias.tolist()) == ([[1, 2]], [3, 4])
    assert_allclose(net.constrain(net.unconstrain())["Cost"].scale, [1, 0.5], rtol=1e-6)


@pytest.mark.parametrize(
    ("cpd", "states", "message"),
    [
        (jbn.LinearGaussian([1], 0, [1, -1]), None, "scale -1"),
        (jbn.LinearGaussian([np.inf], 0, 1), None, "inf in `weights`"),
        (jbn.LinearGaussian([1], np.nan, 1), None, "nan in `bias`"),
        (jbn.LinearGaussian([1, 2], 0, 1), None, r"`weights` of shape \(2, 1\)"),
        (jbn.LinearGaussian([1], "zero", 1), None, "real numbers"),
        (jbn.LinearGaussian([1], 1e300, 1), None, "beyond float32"),
        (jbn.LinearGaussian([1], 0, 1), (0, 1), "Leave `states` out"),
        (jbn.Uniform(0, 1), None, "no continuous parent"),
        (jbn.Probit([1], 0), (0, 1, 2), "use Softmax"),
        (jbn.Probit([1], 0), None, "needs its states"),
        (jbn.Table([0.5, 0.5]), (0, 1), "Probit or a Softmax"),
    ],
)
def test_faults_in_a_cpd_name_the_variable(cpd, states, message):
    with pytest.raises(jbn.ModelError, match=f"'Y'.*{message}"):
        jbn.network([binary("D", 0.5), normal("X", [], 0, 1), jbn.Node("Y", cpd, parents=["D", "X"], states=states)])


@pytest.mark.parametrize(
    "call",
    [
        lambda net: jbn.markov_network(net),
        lambda net: jbn.loopy_propagation(net, {}),
        lambda net: jbn.probability(net, jbn.Is("Subsidy", 1)),
        lambda net: jbn.information.entropy(net),
        lambda net: jbn.sensitivity.derivatives(net, jbn.Is("Subsidy", 1)),
        lambda net: jbn.importance_sampling(KEY, net, {}, 10),
        lambda net: jbn.query(net, ["Subsidy", "Cost"]),
        lambda net: jbn.most_probable(net, targets="Cost"),
        lambda net: net.table("Buys"),
    ],
)
def test_what_needs_discrete_variables_says_so(call):
    with pytest.raises(jbn.ArgumentError, match="continuous"):
        call(HARVEST)


def test_a_point_mass_in_a_state_that_is_ruled_out_does_not_count():
    net = jbn.network([binary("A", 0.3), normal("Days", [], [0, 3], [0, 1], "A")])
    found = (
        jbn.log_prob(jbn.causal.do(net, {"A": 1}), {"Days": 0}),
        jbn.log_prob(net, {"Days": 0, "A": {1}}) - np.log(0.3),
    )
    assert_allclose(found, stats.norm.logpdf(3), rtol=1e-6)
