"""The CPU kernel under a trace: zeros that survive it, tables that vary by case, and programs that are saved."""

import os
import pickle
import subprocess
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest
from models import binary, random_codes, random_network
from numpy.testing import assert_allclose

import jbn
from jbn._engine.executors import native

pytestmark = pytest.mark.usefixtures("kernel")

METHODS = "elimination", "enumeration"


@pytest.fixture
def problems(monkeypatch):
    """Those that a trace has lowered for the kernel."""
    seen, run = [], native.run_traced
    monkeypatch.setattr(native, "run_traced", lambda task, inputs: seen.append(task.problem) or run(task, inputs))
    return seen


def sparse(seed, cases=6):
    """A network with many zeros, and possible cases."""
    net, rng = random_network(np.random.default_rng(seed), 6, zeros=0.5), np.random.default_rng(seed)
    data = net.from_codes(random_codes(rng, net, 40 * cases))
    return net, data[np.flatnonzero(np.isfinite(jbn.log_prob(net, data)))[:cases]]


def as_batch(case):
    return jax.tree.map(lambda x: x[None], case)


def filled(net, amount):
    return jax.tree.map(lambda x: x + amount, net)


def by_oracle(net, data):
    return jax.vmap(lambda case: jnp.log(oracle.joint(net, case, jnp).sum()))(data)


def assert_trees_close(found, expected):
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-4, atol=1e-5 * np.abs(b).max()), found, expected)


def test_the_zeros_of_an_argument_are_used_for_as_long_as_they_are_there(problems, compilations):
    (net, data), function = sparse(0), jax.jit(lambda net, data: jbn.log_prob(net, data))
    networks = [net, filled(net, 0.1), filled(net, 1e-30), net]
    expected = [by_oracle(one, data) for one in networks]
    function(net, data)
    assert (problems[0].likely_support == (net._parameters != 0)).all()
    compilations.clear()
    found = [function(one, data) for one in networks]
    assert not compilations
    assert_trees_close(found, expected)


@pytest.mark.parametrize("derivative", [jax.jacfwd, jax.jacrev])
def test_derivatives_at_zero_entries(derivative, problems):
    net, data = sparse(1)
    found, expected = (jax.jit(derivative(f))(net, data) for f in (jbn.log_prob, by_oracle))
    assert all(problem.likely_support is not None for problem in problems)
    assert np.abs(expected._parameters[:, net._parameters == 0]).max() > 0.1
    assert_trees_close(found, expected)


@pytest.mark.parametrize("is_argument", [False, True])
def test_constrain_keeps_its_zeros(is_argument, problems):
    net, data = sparse(2)

    def gradient(log_prob):
        def loss(params, given):
            return log_prob((given if is_argument else net).constrain(params), data).sum()

        return jax.jit(jax.grad(loss))

    found, expected = gradient(jbn.log_prob), gradient(by_oracle)
    for given in (net, filled(net, 0.1)):
        assert_trees_close(found(given.unconstrain(), given), expected(given.unconstrain(), given))
    (problem,) = problems
    assert problem.skips_zeros
    assert ((problem.likely_support if is_argument else problem.support) == (net._parameters != 0)).all()


def test_the_zeros_of_a_markov_network(problems):
    net, data = sparse(9)
    model = jbn.markov_network(net)
    found, expected = (jax.jit(jax.jacrev(partial(jbn.log_prob, method=method))) for method in METHODS)
    for given in (model, filled(model, 0.1)):
        assert_trees_close(found(given, data), expected(given, data))
    assert not any(problem.likely_support.all() for problem in problems)


def test_a_derivative_in_a_constrained_network_itself_includes_its_zeros():
    net, data = sparse(3)

    def slopes(log_prob):
        return jax.jit(lambda p: jax.grad(lambda net: log_prob(net, data).sum())(net.constrain(p)))(net.unconstrain())

    assert_trees_close(slopes(jbn.log_prob), slopes(by_oracle))


def test_networks_with_different_zeros_are_pytrees_of_one_structure():
    net, data = sparse(4)
    other = filled(net, 0.1)
    assert jax.tree.structure(net) == jax.tree.structure(other)
    assert pickle.loads(pickle.dumps(jax.tree.structure(net))) == jax.tree.structure(net)

    def step(net, _):
        return filled(net, 0.1), jbn.log_prob(net, data)

    _, found = jax.lax.scan(step, net, length=2)
    assert_trees_close(found, jnp.stack([by_oracle(net, data), by_oracle(other, data)]))


@pytest.mark.parametrize(("networks", "cases"), [(1, 3), (70, 1), (9, 11), (2, 130)])
def test_a_stack_of_networks(networks, cases):
    net, data = sparse(5, cases)
    noise = np.random.default_rng(0).normal(size=(networks, len(net.unconstrain())))
    stack = jax.vmap(net.constrain)(net.unconstrain() + noise)

    def mapped(log_prob):
        return jax.jit(jax.vmap(lambda net: (log_prob(net, data), jax.grad(lambda x: log_prob(x, data).sum())(net))))

    assert_trees_close(mapped(jbn.log_prob)(stack), mapped(by_oracle)(stack))


@pytest.mark.parametrize("fault", [np.nan, -0.5, np.inf, "a row of zeros"])
def test_one_invalid_network_of_a_stack_spoils_only_its_own_answer(fault):
    net = jbn.network([binary("A", 0.3), binary("B", [0.2, 0.6], "A"), binary("Pruned", 0.5)])
    flat = np.tile(net._parameters, (100, 1))
    flat[17, -2:] = 0 if isinstance(fault, str) else [fault, 1]
    ask = jax.jit(jax.vmap(lambda net: jbn.query(net, "A", {"B": 1}).values[1]))
    found = ask(jax.tree.unflatten(jax.tree.structure(net), [flat]))
    assert_allclose(found, np.where(np.arange(100) == 17, np.nan, 0.18 / 0.32), rtol=1e-6)


def test_nested_maps_and_an_export_of_them():
    net, data = sparse(6, 4)
    noise = np.random.default_rng(0).normal(size=(2, 3, len(net.unconstrain())))
    stack = jax.vmap(jax.vmap(net.constrain))(net.unconstrain() + noise)
    found, expected = (
        jax.jit(
            jax.vmap(jax.vmap(jax.vmap(lambda net, case, f=f: f(net, as_batch(case)), (None, 0)), (0, None)), (0, None))
        )
        for f in (jbn.log_prob, by_oracle)
    )
    assert_trees_close(found(stack, data), right := expected(stack, data))
    exported = jax.export.export(found)(stack, data)
    assert "jbn_contract" in found.lower(stack, data).as_text()
    assert "custom_call @jbn" not in exported.mlir_module()
    assert_trees_close(exported.call(stack, data), right)


@pytest.mark.parametrize("is_argument", [False, True])
def test_a_table_for_each_case(is_argument):
    net, data = sparse(7, 70)
    variable = max(net.variables, key=lambda v: net.table(v).size)
    tables = np.random.default_rng(0).random((len(data), *net.table(variable).shape), np.float32)

    def mapped(log_prob):
        def one(table, case, given):
            return log_prob((given if is_argument else net).replace({variable: jbn.Table(table)}), as_batch(case))[0]

        return jax.jit(jax.vmap(jax.value_and_grad(one), (0, 0, None)))

    found = mapped(jbn.log_prob)
    assert_trees_close(found(tables, data, net), mapped(by_oracle)(tables, data, net))
    tables[3].flat[0] = -1
    assert np.flatnonzero(np.isnan(found(tables, data, net)[0])).tolist() == [3]


def test_an_invalid_table_that_the_question_prunes():
    net = jbn.network([binary("A", 0.3), binary("B", [0.2, 0.6], "A"), binary("Pruned", 0.5)])
    ask = jax.jit(jax.vmap(lambda table: jbn.log_prob(net.replace({"Pruned": jbn.Table(table)}), {"B": 1})))
    assert_allclose(ask(np.array([[1.0, 3.0], [0.0, 0.0]])), [np.log(0.32), np.nan], rtol=1e-6)


def test_an_invalid_network_has_no_finite_derivative():
    net = jbn.network([binary("A", 0.3), binary("B", [0.2, 0.6], "A"), binary("Pruned", 0.5)])
    invalid, ones = jax.tree.map(lambda x: x.at[-1].set(-0.1), net), jnp.ones(2)
    for derivative in (jax.jacfwd, jax.jacrev):
        slopes = jax.jit(derivative(lambda w, net: jbn.log_prob(net, {"B": jbn.Likelihood(w)})))
        assert np.isnan(slopes(ones, invalid)).all()
    slopes = jax.grad(lambda table: jbn.log_prob(net.replace({"Pruned": jbn.Table(table)}), {"B": 1}))
    assert np.isnan(slopes(jnp.array([-1.0, 2.0]))).all()
    assert (slopes(ones) == 0).all()


def test_compiled_code_outlives_the_caches():
    net, data = sparse(8)
    function = jax.jit(lambda data: jbn.log_prob(net, data))
    before = function(data)
    jbn.clear_caches()
    assert (function(data) == before).all()


@pytest.mark.slow
def test_the_persistent_cache_serves_another_process(tmp_path):
    script = """
import jax, jbn
jax.monitoring.register_event_listener(lambda event, **_: print(event))
net = jbn.examples.sprinkler()
print(f"{jax.jit(jbn.log_prob)(net, net.encode({'Wet': [1, 1]}))[0]:.5f}")
"""
    settings = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    first, second = (
        subprocess.run([sys.executable, "-c", script], env=os.environ | settings, capture_output=True, text=True).stdout
        for _ in range(2)
    )
    assert "cache_misses" in first
    assert "cache_hits" in second
    assert "cache_misses" not in second
    assert first.split()[-1] == second.split()[-1] == f"{np.log(0.6471):.5f}"
