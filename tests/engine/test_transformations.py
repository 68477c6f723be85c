"""Exact inference under `jit`, `vmap` and differentiation, against JAX's derivatives of the whole joint."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import oracle
import pytest
from executors import make_steps_dense
from models import binary, random_codes, random_network
from numpy.testing import assert_allclose

import jbn

METHODS = ["elimination", "enumeration"]

pytestmark = pytest.mark.usefixtures("executor")


@pytest.fixture(scope="module")
def setting():
    """A network with zeros, possible cases, and likelihood weights with a zero."""
    rng = np.random.default_rng(7)
    net = random_network(rng, 5, zeros=0.4, max_states=3)
    weighted = max(net.variables, key=lambda v: len(net.states(v)))
    weights = jnp.arange(len(net.states(weighted)), dtype=float)
    data = net.from_codes(random_codes(rng, net, 40))
    possible = np.isfinite(jbn.log_prob(net, data.observe({weighted: jbn.Likelihood(weights)})))
    assert any((net.table(v) == 0).any() for v in net.variables)
    return net, weights, lambda weights: data[np.flatnonzero(possible)[:9]].observe({weighted: jbn.Likelihood(weights)})


def assert_trees_close(found, expected):
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert np.abs(b).max() > 1e-3
        assert_allclose(a, b, rtol=1e-3, atol=2e-5 * np.abs(b).max())


def log_prob_and_its_oracle(observe, method="elimination"):
    def expected(net, weights):
        return jax.vmap(lambda case: jnp.log(oracle.joint(net, case, jnp).sum()))(observe(weights))

    return lambda net, weights: jbn.log_prob(net, observe(weights), method=method), expected


@pytest.mark.parametrize(
    ("derivative", "method"),
    [
        pytest.param(jax.jacfwd, "elimination", marks=pytest.mark.slow),
        pytest.param(jax.jacrev, "elimination", marks=[pytest.mark.slow, pytest.mark.core]),
        (jax.jacfwd, "enumeration"),
        (jax.jacrev, "enumeration"),
    ],
)
def test_first_derivatives(setting, derivative, method):
    net, weights, observe = setting
    targets = net.variables[2::-2]

    def found(net, weights):
        data = observe(weights)
        posteriors = jbn.marginals(net, data, method=method)
        stacked = jnp.concatenate(list(posteriors.values()), -1)
        return posteriors.log_evidence, stacked, jbn.query(net, targets, data, method=method).values

    def expected(net, weights):
        def one(case):
            table = oracle.joint(net, case, jnp)
            stacked = jnp.concatenate([oracle.over(net, table, [v], jnp) for v in net.variables])
            return jnp.log(table.sum()), stacked / table.sum(), oracle.over(net, table, targets, jnp) / table.sum()

        return jax.vmap(one)(observe(weights))

    assert_trees_close(*(jax.jit(derivative(f, (0, 1)))(net, weights) for f in (found, expected)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("inner", "outer"),
    [
        (jax.jacfwd, jax.jacrev),
        (jax.jacrev, jax.jacfwd),
        (jax.jacrev, jax.jacrev),
        pytest.param(jax.jacfwd, jax.jacfwd, marks=pytest.mark.big),
    ],
)
def test_second_derivatives_of_log_prob(setting, outer, inner):
    net, weights, observe = setting

    def hessian(f):
        return jax.jit(outer(inner(lambda *args: (f(*args) ** 2).sum(), (0, 1)), 0))(net, weights)

    assert_trees_close(*map(hessian, log_prob_and_its_oracle(observe)))


def test_gradient_without_jit(setting):
    net, weights, observe = setting
    assert_trees_close(
        *(jax.grad(lambda *a, f=f: f(*a).sum(), (0, 1))(net, weights) for f in log_prob_and_its_oracle(observe))
    )


def test_gradient_in_weights_when_zeros_are_dropped(setting):
    net, weights, observe = setting
    assert_trees_close(
        *(jax.jit(jax.jacrev(lambda w, f=f: f(net, w)))(weights) for f in log_prob_and_its_oracle(observe))
    )


@pytest.mark.slow
def test_derivatives_through_dense_steps(monkeypatch):
    make_steps_dense(monkeypatch, 10)
    rng = np.random.default_rng(11)
    net = random_network(rng, 6)
    data = net.from_codes(random_codes(rng, net, 30))
    data = data[np.flatnonzero(np.isfinite(jbn.log_prob(net, data)))]

    def curvature(f):
        return jax.jit(jax.hessian(lambda net: f(net, None).sum()))(net)

    assert_trees_close(*map(curvature, log_prob_and_its_oracle(lambda _: data)))


def test_a_gradient_is_a_network_and_includes_the_division_by_row_sums():
    net = jbn.network([binary("A", 0.0), binary("B", [0.25, 0.5], "A"), binary("Unused", 0.3)])
    gradient = jax.grad(jbn.log_prob)(net, {"B": 1})
    # P(B=1) = (a0 / 4 + a1 / 2) / (a0 + a1), at a = (1, 0)
    assert_allclose(gradient["A"].probs, [0, 1], atol=1e-6)
    assert_allclose(gradient.table("B"), [[-1, 3], [0, 0]], atol=1e-6)
    assert_allclose(gradient.table("Unused"), 0)


@pytest.mark.parametrize("method", METHODS)
def test_an_impossible_case_adds_nothing_to_a_gradient(method):
    net = jbn.examples.sprinkler()
    data = net.encode({"Sprinkler": [1, 0, 0], "Rain": [None, 0, 1], "Wet": 1})

    @jax.jit
    @jax.grad
    def gradient(net, data):
        found = jbn.marginals(net, data, method=method)
        return found.log_evidence.sum() + jnp.log(found["Cloudy"][:, 0]).sum()

    assert_trees_close(gradient(net, data), gradient(net, data[::2]))


def test_the_best_explanation_has_the_gradient_of_its_own_probability():
    net = jbn.examples.student()
    best = jbn.most_probable(net, {"Letter": 0}, targets=["Grade", "SAT"])
    found = jax.grad(lambda net: jbn.most_probable(net, {"Letter": 0}, targets=["Grade", "SAT"]).log_prob)(net)
    assert_trees_close(found, jax.grad(lambda net: jnp.log(oracle.joint(net, best.data, jnp).sum()))(net))


@pytest.mark.parametrize("wrap", [jax.jit, lambda f: f])
def test_vmap_over_parameters_and_evidence(wrap):
    def posterior(prior, code):
        cause = jbn.Node("A", jbn.Table([1 - prior, prior]), states=(0, 1))
        net = jbn.network([cause, binary("B", [0.1, 0.7], "A")])
        return jbn.marginals(net, net.from_codes(jnp.stack([-1, code])))["A"][1]

    priors = np.array([0.0, 0.2, 0.9])
    found = wrap(jax.vmap(jax.vmap(posterior, (0, None)), (None, 0)))(priors, jnp.arange(2))
    likely, unlikely = np.array([[0.3], [0.7]]) * priors, np.array([[0.9], [0.1]]) * (1 - priors)
    assert_allclose(found, likely / (likely + unlikely), atol=1e-6)


@pytest.mark.core
def test_gradients_for_each_case(setting):
    net, weights, observe = setting
    found = jax.jit(jax.vmap(jax.grad(jbn.log_prob), (None, 0)))(net, observe(weights))
    assert_trees_close(found, jax.jacrev(log_prob_and_its_oracle(observe)[1])(net, weights))


def test_a_stack_of_networks_must_be_mapped_over():
    stack = jax.tree.map(lambda leaf: jnp.stack([leaf, leaf]), jbn.examples.flu())
    assert stack.table("Fever").shape == (2, 2, 2)
    with pytest.raises(jbn.ArgumentError, match="vmap"):
        jbn.marginals(stack)


def test_concrete_calls_inside_jit():
    net = jbn.examples.flu()
    found = jax.jit(lambda x: x * jbn.marginals(net, {"Fever": [0, 1], "Cough": 1})["Flu"][1, 1])(2.0)
    assert found == pytest.approx(2 * 0.473934, rel=1e-5)


def test_invalid_traced_codes_give_nan_in_their_own_row():
    net = jbn.examples.flu()
    codes = np.array([[-1, 1, 1], [-1, 2, 1], [-2, 1, 1], [-1, 257, 1], [0, 1, 1]])
    found = jax.jit(lambda codes: jbn.marginals(net, net.from_codes(codes, observed=["Fever", "Cough"])))(codes)
    assert found["Flu"][0, 1] == pytest.approx(0.473934, rel=1e-5)
    assert np.isnan(found["Flu"][1:]).all()
    assert np.isnan(found.log_evidence[1:]).all()


def test_optax_reaches_the_maximum_likelihood_and_keeps_zeros():
    net = jbn.network([binary("A", 0.5), binary("B", [0.0, 0.5], "A")])
    data = net.encode({"A": [0] * 3 + [1] * 4 + [None], "B": [0, 0, 0, 1, 1, 1, 0, 1]})
    optimizer = optax.adam(0.1)

    def step(state, _):
        params, moments = state
        grads = jax.grad(lambda params: -jbn.log_prob(net.constrain(params), data).mean())(params)
        updates, moments = optimizer.update(grads, moments)
        return (optax.apply_updates(params, updates), moments), None

    start = net.unconstrain()
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(start))
    assert_allclose(net.constrain(start).table("B"), net.table("B"), atol=1e-7)
    fitted = net.constrain(jax.lax.scan(step, (start, optimizer.init(start)), length=400)[0][0])
    assert_allclose(fitted.table("A"), [3 / 8, 5 / 8], atol=1e-4)
    assert_allclose(fitted.table("B"), [[1, 0], [1 / 5, 4 / 5]], rtol=1e-3)


def test_lowers_for_cuda_without_calling_back_to_the_host():
    net = jbn.examples.student()
    exported = jax.export.export(
        jax.jit(lambda codes: jbn.marginals(net, net.from_codes(codes))["SAT"]), platforms=["cuda"]
    )
    text = exported(jax.ShapeDtypeStruct((2048, 5), np.int8)).mlir_module()
    assert "stablehlo.while" in text
    assert "callback" not in text
    assert "xla_cpu" not in text


@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_a_trace_takes_a_likelihood_beyond_the_range_of_float32(scale):
    net, evidence = jbn.examples.sprinkler(), {"Rain": jbn.Likelihood([scale, 3 * scale])}
    assert_allclose(jbn.log_prob(net, evidence), np.log(2 * scale), rtol=1e-6)
    assert_allclose(jax.jit(lambda net: jbn.log_prob(net, evidence))(net), np.log(2 * scale), rtol=1e-6)


def test_invalid_traced_weights_give_nan_in_their_own_row():
    ask = jax.jit(lambda w: jbn.query(jbn.examples.sprinkler(), "Rain", {"Rain": jbn.Likelihood(w)}).values)
    assert_allclose(ask(np.array([[-1, 3], [1, 3], [np.inf, 1]])), [[np.nan] * 2, [0.25, 0.75], [np.nan] * 2])


@pytest.mark.parametrize("code", [2, -2])
def test_an_invalid_traced_code_never_becomes_a_label(code):
    net, codes = jbn.examples.sprinkler(), np.array([code, -1, -1, -1])
    best = jax.jit(lambda codes: jbn.most_probable(net, net.from_codes(codes)))(codes)
    assert best.data.codes.tolist() == [-1] * 4
    assert "nan" in repr(best)
    with pytest.raises(jbn.EvidenceError, match="out of range"):
        jax.jit(net.from_codes)(codes).to_frame()


@pytest.mark.parametrize("wrap", [jax.jit, lambda f: f])
def test_a_replaced_table_that_is_all_that_the_question_needs(wrap):
    net = jbn.network([binary("A", 0.3), binary("B", [0.2, 0.6], "A"), binary("C", [0.5, 0.1], "B")])
    found = wrap(jax.value_and_grad(lambda x: jbn.log_prob(net.replace({"A": jbn.Table(x)}), {"A": 1})))
    value, gradient = found(jnp.array([0.4, 0.6]))
    assert_allclose([value, *gradient], [np.log(0.6), -1, 1 / 0.6 - 1], rtol=1e-5)


def test_constrain_under_a_derivative_in_the_network_without_jit():
    net = jbn.network([binary("A", 0.3), jbn.Node("B", jbn.NoisyOr([0.8], leak=0.1), parents=["A"], states=(0, 1))])
    slopes = jax.grad(lambda net, params: jbn.log_prob(net.constrain(params), {"B": 1}), (0, 1))
    assert_allclose(*(f(net, net.unconstrain())[1] for f in (slopes, jax.jit(slopes))), rtol=1e-5)


@pytest.mark.parametrize("derivative", [jax.jacfwd, jax.jacrev])
def test_a_derivative_through_em_at_a_zero_entry_without_jit(derivative):
    data = jbn.network([binary("A", 0.5), binary("B", [0.25, 0.5], "A")]).encode({"B": [1, 1]})

    def after_one_step(p):
        net = jbn.network([jbn.Node("A", jbn.Table([1 - p, p]), states=(0, 1)), binary("B", [0.25, 0.5], "A")])
        return jbn.fit_em(net, data, max_steps=1, fixed="B").network.table("A")[1]

    # It is P(A=1 | B=1) = 2p / (1 + p).
    assert_allclose(derivative(after_one_step)(0.0), 2, rtol=1e-5)
