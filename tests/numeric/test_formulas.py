"""`Formula` against the functions themselves."""

import math
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numeric import PRIOR, coin
from scipy import stats

import jbn
from jbn._cpd import Expression

A, B = jbn.Node("A", jbn.LinearGaussian([], 0, 3)), jbn.Node("B", jbn.LinearGaussian([], 0, 3))
EVENTS = jbn.Node("Events", jbn.Table([0.5, 0.3, 0.2]), states=[0, 1, 2])
SIZE = jbn.Node("Size", jbn.Table([0.75, 0.25]), states=[1, 5])


def formula(function, *parents, name="F"):
    return jbn.Node(name, jbn.Formula(function), parents=parents)


def test_it_multiplies_the_labels_and_not_the_positions():
    net = jbn.network([EVENTS, SIZE, formula(lambda f, s: f * s, "Events", "Size")])
    loss = jbn.marginals(net)["F"]
    assert loss.mean == pytest.approx(0.7 * 2)
    np.testing.assert_allclose(loss.cdf(np.array([0, 1, 2, 5, 10])), [0.5, 0.725, 0.875, 0.95, 1], rtol=1e-6)
    np.testing.assert_array_equal(loss.quantile(np.array([0, 0.5, 0.51, 0.95, 0.951, 1])), [0, 0, 1, 5, 10, 10])
    given = jbn.marginals(net, {"F": [0, 5, 3]})
    np.testing.assert_allclose(given["Size"], [[0.75, 0.25], [0, 1], [np.nan, np.nan]])
    np.testing.assert_allclose(np.exp(given.log_evidence), [0.5, 0.075, 0], rtol=1e-6)
    rows = jbn.sample(jax.random.key(0), net, 200).to_frame()
    np.testing.assert_array_equal(rows["F"], rows["Events"].astype(int) * rows["Size"].astype(int))


@pytest.mark.parametrize(
    ("function", "is_arithmetic"),
    [
        (lambda a, b: (a - 0.1) ** 2 / (1 + abs(b)) ** 1.5 - b, True),
        (lambda a, b: jnp.where((a > 0) & ~(b == 1), jnp.minimum(a, 2), jnp.clip(b, -1, 1)), True),
        (lambda a, b: a // 2 + b % 3 + jnp.round(a) + a.astype(int) // 2 + (a > b), True),
        (lambda *x: (jnp.stack(x) * (jnp.arange(2) < x[0])).sum() + jnp.array(x) @ jnp.array([2.0, 3.0]), True),
        (lambda a, b: jax.nn.relu(a) + jax.nn.sigmoid(b) + jnp.logaddexp(a, b) + jnp.array([a, b]).max(), True),
        (lambda a, b: 4, True),
        (
            lambda a, b: jnp.interp(a, jnp.array([0.0, 2.0]), jnp.array([1.0, 5.0])) + jnp.sort(jnp.array([a, b]))[0],
            False,
        ),
    ],
)
def test_it_computes_what_the_function_does(function, is_arithmetic):
    a, b = np.array([-3.5, -0.25, 0.5, 2.5, 7.0]), np.array([1.0, -4.5, 1.0, 0.75, 9.0])
    net = jbn.network([A, B, formula(function, "A", "B")])
    assert isinstance(net["F"].function, Expression) == is_arithmetic
    expected = jax.jit(jax.vmap(function))(a, b)
    np.testing.assert_allclose(jbn.marginals(net, {"A": a, "B": b})["F"].mean, expected, rtol=1e-6)


def test_a_lambda_pickles_and_what_it_read_cannot_change():
    offsets = [1.0]
    net = jbn.network([A, formula(lambda a: a + offsets[0], "A")])
    offsets[0] = 100.0
    assert jbn.marginals(pickle.loads(pickle.dumps(net)), {"A": 2.0})["F"].mean == 3


def test_a_count_of_a_formula_of_observed_parents_is_exact_and_differentiable():
    def model(rate):
        exposure, level = jbn.Node("Years", jbn.Gamma([], 0, 1)), jbn.Node("Rate", jbn.LinearGaussian([], rate, 0))
        log_mean = formula(lambda years, rate: jnp.log(years * rate), "Years", "Rate")
        return jbn.network(
            [coin(), exposure, level, log_mean, jbn.Node("N", jbn.Poisson([1], [0, 1]), parents=["F", "Z"])]
        )

    def expected(rate):
        return np.log(PRIOR @ stats.poisson.pmf(4, 2.5 * rate * np.exp([0, 1]))) - 2.5

    evidence = {"Years": [2.5, None], "N": [4, None]}
    np.testing.assert_allclose(jbn.log_prob(model(2.0), evidence), [expected(2.0), 0], atol=1e-5)
    slope = jax.jit(jax.grad(lambda rate: jbn.log_prob(model(rate), evidence).sum()))(2.0)
    assert slope == pytest.approx((expected(2.0001) - expected(1.9999)) / 2e-4, rel=1e-4)


def test_a_normal_child_of_a_formula_of_hidden_states_is_exact():
    reading = jbn.Node("Y", jbn.LinearGaussian([2], 0, 1.5), parents=["F"])
    net = jbn.network([SIZE, A, formula(lambda a, size: a / size, "A", "Size"), reading])
    joint = np.array([0.75, 0.25]) * stats.norm.pdf(3, [10, 2], 1.5)
    found = jbn.marginals(net, {"A": 5.0, "Y": 3.0})
    np.testing.assert_allclose(found["Size"], joint / joint.sum(), rtol=1e-5)
    assert found["F"].mean == pytest.approx(joint @ [5, 1] / joint.sum())


def test_its_own_draws_are_possible_although_the_terms_cancel():
    near = [jbn.Node(v, jbn.LinearGaussian([], 1000, 1)) for v in "AB"]
    net = jbn.network([*near, formula(lambda a, b: a * a - b * b, "A", "B")])
    assert np.isfinite(jbn.log_prob(net, jbn.sample(jax.random.key(0), net, 500))).all()
    assert jbn.log_prob(net, {"A": 1000.0, "B": 1000.0, "F": 100.0}) == -np.inf


def test_where_it_is_undefined_there_is_no_number():
    net = jbn.network([A, formula(jnp.log, "A"), jbn.Node("Y", jbn.LinearGaussian([1], 0, 1), parents=["F"])])
    rows = {"A": [1.0, -1.0], "Y": [0.0, 0.0]}
    for ask in (jbn.log_prob, jbn.marginals, jbn.fit, jbn.fit_em):
        with pytest.raises(jbn.EvidenceError, match="The Formula of 'F' has no finite value, given 'A' in row 1"):
            ask(net, rows)
    np.testing.assert_array_equal(np.isnan(jax.jit(jbn.log_prob)(net, net.encode(rows))), [False, True])
    assert jbn.log_prob(net, {"A": -1.0}) == pytest.approx(stats.norm.logpdf(-1, 0, 3))
    assert not np.isfinite(jbn.log_prob(net, {"A": [-1.0], "F": [0.0]})).any()


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (formula(lambda a: 1 if a > 0 else 0, "A"), "jnp.where in place of `if`"),
        (formula(math.exp, "A"), "cannot trace"),
        (formula(lambda a, b: a, "A"), "fails on the values of its 1 parents"),
        (formula(lambda a: (a, a), "A"), "must give one real number"),
        (formula(jbn.network([A, formula(abs, "A")])["F"].function, "A", "Size"), "takes 1 arguments, not 2"),
        (formula("A * 2", "A"), "takes a function"),
        (formula(lambda z: z, "Z"), "the states of its parent 'Z' must be numbers"),
        (jbn.Node("F", jbn.Formula(lambda a: a), parents=["A"], states=[0, 1]), "Leave `states` out"),
    ],
)
def test_a_bad_formula_is_explained(node, message):
    with pytest.raises(jbn.ModelError, match=message):
        jbn.network([A, SIZE, coin(), node])


def test_a_state_that_is_compared_with_text_gets_a_warning():
    def model(large):
        loss = formula(lambda a, events, size: jnp.where(size == large, a, events), "A", "Events", "Size")
        return jbn.network([A, EVENTS, SIZE, loss])

    with pytest.warns(UserWarning, match="'F' does not depend on its parent 'Size'"):
        model("5")
    assert jbn.marginals(model(5), {"A": 10.0})["F"].mean == pytest.approx(0.25 * 10 + 0.75 * 0.7)


def test_a_traced_constant_is_refused_with_a_way_out():
    with pytest.raises(jbn.ModelError, match=r"LinearGaussian\(\[\], value, 0\)"):
        jax.jit(lambda rate: jbn.network([A, formula(lambda a: a * rate, "A")]))(2.0)


def test_a_state_at_which_it_is_undefined_must_be_ruled_out():
    reading = jbn.Node("Y", jbn.LinearGaussian([1], 0, 1), parents=["F"])
    net = jbn.network([EVENTS, SIZE, formula(lambda n, size: jnp.log(size / n), "Events", "Size"), reading])
    joint = np.array([0.75, 0.25]) * stats.norm.pdf(1, np.log([0.5, 2.5]))
    np.testing.assert_allclose(jbn.marginals(net, {"Events": 2, "Y": 1.0})["Size"], joint / joint.sum(), rtol=1e-5)
    np.testing.assert_allclose(jbn.marginals(net, {"F": 0.0})["Events"], [0, 1, 0])
    for evidence in ({}, {"Y": 1.0}):
        with pytest.raises(jbn.EvidenceError, match="The CPD of 'F' is undefined"):
            jbn.marginals(net, evidence)
    found = jbn.marginals(net, {"Events": [None, 1], "Y": [1.0, 1.0]})
    np.testing.assert_array_equal(np.isnan(found["F"].mean), [True, False])


def test_a_threshold_gives_the_same_on_encoded_evidence():
    net = jbn.network([A, formula(lambda a: (a <= 0.1) + jnp.floor(10 * a) + 100 * (a == 1234.567), "A")])
    evidence = {"A": [0.1, 0.7, 0.0, -0.3, 1234.567]}
    for given in (evidence, net.encode(evidence)):
        np.testing.assert_array_equal(jbn.marginals(net, given)["F"].mean, [2, 7, 1, -2, 12445])


@pytest.mark.parametrize("function", [jax.nn.softplus, jax.nn.log_sigmoid, lambda a: jax.scipy.special.xlogy(a, 2.0)])
def test_it_keeps_a_rule_for_derivatives(function):
    recorded = jbn.network([A, formula(function, "A")])["F"].function
    assert jax.jit(jax.grad(recorded))(0.0) == jax.jit(jax.grad(function))(0.0)
