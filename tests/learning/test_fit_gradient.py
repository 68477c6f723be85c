"""Gradient fitting, against closed forms and finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import oracle
import pytest
from models import binary, random_codes, random_network
from numpy.testing import assert_allclose

import jbn

KEY, ADAM = jax.random.key(0), optax.adam(0.1)
PAIR = jbn.DAG({"A": [], "B": "A"})
ROWS = {"A": [0, 0, 0, 0, 1, 1, 1, 1, 1, 1], "B": [0, 0, 0, 1, 0, 1, 1, 1, 1, 1]}
COPY = jbn.network([binary("A", 0.5), binary("B", [0, 0.5], "A")])


@pytest.mark.parametrize(
    ("optimizer", "steps"),
    [(ADAM, 400), pytest.param(optax.lbfgs(), 30, marks=pytest.mark.slow)],
    ids=["adam", "lbfgs"],
)
def test_it_reaches_the_closed_form(optimizer, steps):
    options = {"prior": jbn.Dirichlet([2.0, 0.5]), "weights": np.arange(10.0)}
    found, exact = (
        jbn.fit_gradient(PAIR, ROWS, optimizer, num_steps=steps, **options),
        jbn.fit_em(PAIR, ROWS, **options),
    )
    assert found.converged
    assert found.history.shape == (steps,)
    assert_allclose(found.network._parameters, jbn.fit(PAIR, ROWS, **options)._parameters, atol=2e-4)
    assert_allclose(found.history[-1], exact.history[-1], rtol=1e-5)


def test_minibatches_with_missing_cells():
    rows = {"A": [0, 0, 0, 0, 1, 1, 1, 1, *[None] * 4], "B": [0, 0, 0, 1, 0, 1, 1, 1, 1, 1, 1, 1]}
    optimizer = optax.adam(optax.linear_schedule(0.01, 0, 20_000))
    found = jbn.fit_gradient(PAIR, rows, optimizer, num_steps=20_000, batch_size=8, key=KEY)
    assert_allclose(found.network.table("B")[:, 1], [0.4, 6 / 7], atol=0.02)


def test_zeros_stay_and_impossible_rows_are_reported():
    with pytest.warns(jbn.FitWarning, match="left out: 3"):
        found = jbn.fit_gradient(COPY, ROWS, ADAM, num_steps=300, prior=jbn.Dirichlet(1.0), fixed="A")
    assert found.impossible_rows.tolist() == [3]
    assert found.network.table("A").tolist() == [0.5, 0.5]
    assert found.network.table("B")[0].tolist() == [1, 0]
    assert_allclose(found.network.table("B")[1], [0.25, 0.75], atol=1e-4)


@pytest.mark.slow
def test_the_conditional_likelihood_does_not_count_a_copy_twice():
    copy = [0, 0, 0, 1, 0, 1, 1, 1]
    rows, graph = {"Y": [0] * 4 + [1] * 4, "X1": copy, "X2": copy}, jbn.DAG({"X1": "Y", "X2": "Y"})
    found = jbn.fit_gradient(graph, rows, ADAM, num_steps=300, targets="Y")
    assert_allclose(jbn.query(found.network, "Y", {"X1": 1, "X2": 1}).values[1], 0.75, atol=1e-3)
    assert_allclose(found.history[-1], 6 * np.log(0.75) + 2 * np.log(0.25), rtol=1e-5)


def test_a_loss_of_ones_own():
    def loss(net, data):
        return jnp.mean((jbn.query(net, "B").values[1] - data["B"]) ** 2)

    found = jbn.fit_gradient(COPY, {"B": ROWS["B"]}, ADAM, num_steps=300, loss=loss)
    assert_allclose(jbn.query(found.network, "B").values[1], 0.6, atol=1e-3)
    assert_allclose(found.history[-1], 0.24, atol=1e-5)


@pytest.mark.parametrize("conditional", [pytest.param(False, marks=pytest.mark.slow), True])
def test_a_step_follows_finite_differences(conditional):
    rng = np.random.default_rng(3)
    net = random_network(rng, size=4, zeros=0)
    codes, weights = random_codes(rng, net, 6, observed=0.7), rng.uniform(0, 2, 6)
    data, rest = net.from_codes(codes), net.from_codes(np.where(np.arange(4) == 0, -1, codes))
    params, descent = net.unconstrain(), optax.sgd(1.0)

    def loss(params):
        moved = net.constrain(params)
        logs = np.log([[oracle.joint(moved, cases[row]).sum() for row in range(6)] for cases in (data, rest)])
        penalty = 2 * sum(np.log(np.asarray(moved.table(v), float)).sum() for v in net.variables)
        return -np.average(logs[0] - conditional * logs[1], weights=weights) - penalty / 50

    options = {"targets": net.variables[0] if conditional else None, "prior": jbn.Dirichlet(2.0), "num_rows": 50}
    after, _, value = jbn.gradient_step(net, descent, params, descent.init(params), data, weights=weights, **options)
    assert_allclose(value, loss(params), rtol=1e-5)
    for direction in rng.normal(size=(3, len(params))):
        slope = (loss(params + 0.01 * direction) - loss(params - 0.01 * direction)) / 0.02
        assert_allclose((params - after) @ direction, slope, atol=3e-4)


def test_under_jit_and_vmap():
    start = jbn.fit(PAIR, ROWS, prior=jbn.Dirichlet(100.0))
    weights = np.stack([np.ones(10), np.arange(1.0, 11)])
    found = jax.jit(jax.vmap(lambda w: jbn.fit_gradient(start, ROWS, ADAM, num_steps=300, weights=w)))(weights)
    assert_allclose(found.network.table("A")[:, 1], [0.6, 45 / 55], atol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimizer": "adam"}, "optax optimiser"),
        ({"batch_size": 4}, "need a key"),
        ({"num_steps": 0}, "num_steps"),
        ({"data": [ROWS]}, "gradient_step"),
        ({"data": {"B": [0, 1]}, "targets": "A"}, "no column for the targets 'A'"),
        ({"loss": lambda net, data: jnp.zeros(3)}, "a number for each row"),
        ({"loss": lambda net, data: -jbn.log_prob(net, data).mean()}, "probability zero: 3"),
        ({"net": PAIR, "optimizer": optax.sgd(1e6)}, "diverged"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(jbn.Error, match=message):
        jbn.fit_gradient(**{"net": COPY, "data": ROWS, "optimizer": ADAM, "num_steps": 5} | options)
