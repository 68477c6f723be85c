"""Custom numeric CPDs, and custom CPDs that hold more than arrays."""

import pickle
from dataclasses import dataclass

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numeric import PRIOR, Exponential, Rayleigh, coin
from scipy import optimize, stats

import jbn

KEY = jax.random.key(0)
X = jbn.Node("X", jbn.LinearGaussian([], 0, 1))


def model(rates=(0.5, 3.0), slope=0.5, offsets=(0.0, 1.0)):
    wait = jbn.Node("Wait", Exponential(jnp.array(rates)), parents=["Z"])
    return jbn.network([coin(), X, wait, jbn.Node("R", Rayleigh(slope, jnp.array(offsets)), parents=["X", "Z"])])


@pytest.fixture(scope="module")
def rows():
    return jbn.sample(KEY, model(), 2000).to_frame()


def test_draws_follow_the_cpd(rows):
    z = (rows["Z"] == "b").to_numpy(int)
    assert stats.kstest(stats.expon.cdf(rows["Wait"], scale=1 / np.array([0.5, 3])[z]), "uniform").pvalue > 1e-3
    assert stats.kstest(stats.rayleigh.cdf(rows["R"], scale=np.exp(rows["X"] / 2 + z)), "uniform").pvalue > 1e-3


def test_inference_is_exact_and_gaps_do_not_spoil_the_gradient():
    net, evidence = model(), {"X": [0.4, 0.4, None], "Wait": [1.5, None, 0.2], "R": [2.0, 2.0, None]}
    waits = stats.expon.pdf([[1.5], [np.nan], [0.2]], scale=[2, 1 / 3])
    seen = np.array([[1], [1], [0]])
    joint = (
        PRIOR
        * np.nan_to_num(waits, nan=1)
        * (stats.rayleigh.pdf(2, scale=np.exp([0.2, 1.2])) * stats.norm.pdf(0.4)) ** seen
    )
    np.testing.assert_allclose(jbn.marginals(net, evidence, targets="Z")["Z"], joint / joint.sum(1)[:, None], 1e-5)
    value, gradient = jax.jit(jax.value_and_grad(lambda net: jbn.log_prob(net, evidence).sum()))(net)
    assert value == pytest.approx(np.log(joint.sum(1)).sum(), rel=1e-5)
    moved = [jbn.log_prob(model(slope=slope), evidence).sum() for slope in (0.51, 0.49)]
    assert gradient["R"].slope == pytest.approx(float(moved[0] - moved[1]) / 0.02, rel=2e-3)


def test_a_bad_value_spoils_only_its_own_case():
    found = jbn.marginals(model(), {"X": [0.0] * 3, "Wait": [1, -1, 1], "R": [1, 1, -1]}, targets="Z")
    np.testing.assert_array_equal(np.isnan(found["Z"][:, 0]), [False, True, True])
    assert found.log_evidence[1] == -np.inf


def test_a_density_of_nan_is_named():
    with pytest.raises(jbn.EvidenceError, match="The CPD of 'Wait' is undefined"):
        jbn.marginals(model(rates=(-1.0, 1.0)), {"Wait": 1.0}, targets="Z")


def test_an_unobserved_one_has_no_exact_posterior():
    with pytest.raises(jbn.IntractableError, match=r"'Wait', which is not normal, is unobserved.*name the `targets`"):
        jbn.marginals(model(), {"X": 0.0, "R": 1.0})


def test_fit_uses_the_statistics_or_else_searches(rows):
    fitted, z = jbn.fit(model((1.0, 1.0), 0.0, (0.0, 0.0)), rows), (rows["Z"] == "b").to_numpy(int)
    np.testing.assert_allclose(fitted["Wait"].rates, [1 / rows["Wait"][z == k].mean() for k in (0, 1)], rtol=1e-5)
    x, r = rows["X"].to_numpy(float), rows["R"].to_numpy(float)
    best = optimize.minimize(lambda p: -stats.rayleigh.logpdf(r, scale=np.exp(p[0] * x + p[1:][z])).mean(), np.zeros(3))
    np.testing.assert_allclose([fitted["R"].slope, *fitted["R"].offsets], best.x, atol=1e-4)
    with pytest.raises(jbn.EvidenceError, match="'Wait' is -1 in row 0"):
        jbn.fit(model(), rows.assign(Wait=-1.0))


@pytest.mark.slow
def test_em_and_gradients_agree(rows):
    start, hidden = model((1.0, 2.0), 0.0, (0.0, 0.5)), rows.drop(columns="Z")
    hidden.loc[:100, "R"] = np.nan
    by_em = jbn.fit_em(start, hidden, tol=1e-9, key=KEY, restarts=1)
    by_gradient = jbn.fit_gradient(start, hidden, optax.adam(0.05), num_steps=500)
    assert by_em.history[-1] == pytest.approx(by_gradient.history[-1], abs=0.05)
    np.testing.assert_allclose(by_gradient.network["Wait"].rates, [0.5, 3], rtol=0.15)


@pytest.mark.draws
@pytest.mark.big
def test_gibbs_draws_an_unobserved_one():
    reading = jbn.Node("Y", jbn.LinearGaussian([1], 0, 1), parents=["Wait"])
    net = jbn.network([coin(), jbn.Node("Wait", Exponential(jnp.array([0.5, 3.0])), parents=["Z"]), reading])
    grid = np.linspace(0, 12, 24_001)[1::2]
    density = PRIOR @ stats.expon.pdf(grid, scale=[[2], [1 / 3]]) * stats.norm.pdf(2, grid)
    found = jbn.gibbs(KEY, net, {"Y": 2.0}, 40_000).marginals()
    assert abs(found["Wait"].mean - grid @ density / density.sum()) < 4 * found.standard_errors["Wait"].mean < 0.1


def test_it_pickles_and_counts_its_parameters():
    net = pickle.loads(pickle.dumps(model()))
    assert net.num_parameters == 1 + 2 + 2 + 3
    np.testing.assert_allclose(net.constrain(net.unconstrain())["Wait"].rates, [0.5, 3], rtol=1e-6)


class NeuralNormal(jbn.CPD, eqx.Module):
    mlp: eqx.nn.MLP

    def log_density(self, y, x):
        mean, log_scale = self.mlp(x[None])
        return jax.scipy.stats.norm.logpdf(y, mean, jnp.exp(log_scale))

    def draw(self, key, x):
        mean, log_scale = self.mlp(x[None])
        return mean + jnp.exp(log_scale) * jax.random.normal(key)


class NeuralTable(jbn.CPD, eqx.Module):
    mlp: eqx.nn.MLP

    def log_probs(self, parents):
        return self.mlp(1.0 * parents)


@pytest.mark.slow
def test_an_equinox_mlp_learns_a_curve():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 500)
    rows = {"X": x, "Y": np.sin(2 * x) + rng.normal(0, 0.2, 500)}
    net = jbn.network([X, jbn.Node("Y", NeuralNormal(eqx.nn.MLP(1, 2, 8, 1, jnp.tanh, key=KEY)), parents=["X"])])
    for fitted in (jbn.fit(net, rows), jbn.fit_gradient(net, rows, optax.adam(0.03), num_steps=1500).network):
        assert fitted["Y"].mlp.activation is jnp.tanh
        assert fitted["Y"].mlp(jnp.array([0.75]))[0] == pytest.approx(1, abs=0.1)


def test_a_discrete_cpd_can_hold_an_mlp_too():
    mlp = eqx.nn.MLP(1, 2, 4, 1, jnp.tanh, key=KEY)
    net = jbn.network([coin(), jbn.Node("Y", NeuralTable(mlp), parents=["Z"], states=[0, 1])])
    expected = PRIOR @ jax.nn.softmax(jax.vmap(mlp)(jnp.array([[0.0], [1.0]])))
    np.testing.assert_allclose(
        jax.jit(lambda x: jbn.marginals(net.constrain(x))["Y"])(net.unconstrain()), expected, 1e-5
    )
    assert isinstance(net["Y"], NeuralTable)
    assert net.num_parameters == 1 + 8 + 10


@jax.tree_util.register_dataclass
@dataclass
class NoDraw(jbn.CPD):
    def log_density(self, x):
        return -x


@jax.tree_util.register_dataclass
@dataclass
class TwoDraws(jbn.CPD):
    def draw(self, key):
        return jax.random.normal(key, (2,))


class Unregistered(jbn.CPD):
    def draw(self, key):
        return 0.0


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (jbn.Node("Y", NoDraw()), "needs draw too"),
        (jbn.Node("Y", TwoDraws()), "must give one number from draw"),
        (jbn.Node("Y", Unregistered()), "no pytree"),
        (jbn.Node("Y", Exponential(jnp.ones(2))), "fails in log_density, which gets its 0 parents"),
        (jbn.Node("Y", Exponential(jnp.array([1, np.nan])), parents=["Z"]), "must be finite"),
        (jbn.Node("Y", Exponential(jnp.ones(2)), parents=["Z"], states=[0, 1]), "Leave `states` out"),
    ],
)
def test_a_faulty_one_is_explained(node, message):
    with pytest.raises(jbn.ModelError, match=message):
        jbn.network([coin(), node])
