"""Fits whose shared plan does not fit: each row's own plans, and loopy propagation."""

import re

import fits
import jax
import numpy as np
import optax
import pytest
from hybrids import random_hybrid, with_gaps
from models import binary, grid, random_codes, random_data, random_network
from numpy.testing import assert_allclose, assert_array_equal

import jbn
from jbn._exact import table_gradient
from jbn._exact.by_rows import stacks, table_gradient_by_rows
from jbn._exact.routes.batch import Batch
from jbn._learning.em import fitting
from jbn._model import expansion_of
from jbn._model.data import cases_of

pytestmark = pytest.mark.filterwarnings("ignore::jbn.FitWarning")

KEY, SGD, LOOPY = jax.random.key(0), optax.sgd(0.5), {"method": "loopy_propagation"}


def draws(rng, net, rows):
    """Ancestral samples of a network of tables that is declared parents first."""
    codes = {}
    for v in net.variables:
        probs = np.asarray(net.table(v))[*(codes[p] for p in net.parents(v))]
        codes[v] = (rng.random((rows, 1)) > probs.cumsum(-1)[..., :-1]).sum(-1)
    return np.stack(list(codes.values()), 1)


def wide_dag(rng, size):
    nodes = []
    for v in range(size):
        parents = [f"V{p}" for p in rng.permutation(v)[: rng.integers(2, 4)]]
        nodes.append(binary(f"V{v}", rng.uniform(0.1, 0.9, 2 ** len(parents)), *parents))
    return jbn.network(nodes)


def layers(rng, hidden, visible):
    causes = [binary(f"H{i}", rng.uniform(0.3, 0.7)) for i in range(hidden)]
    parents = ([f"H{i}" for i in rng.permutation(hidden)[:3]] for _ in range(visible))
    net = jbn.network([*causes, *(binary(f"X{j}", rng.uniform(0.1, 0.9, 8), *x) for j, x in enumerate(parents))])
    codes = draws(rng, net, 40)
    codes[:, :hidden] = -1
    return net, net.from_codes(codes)


def compact(rng):
    causes = [binary(f"C{i}", rng.uniform(0.2, 0.8)) for i in range(5)]
    names = [f"C{i}" for i in range(5)]
    gates = [
        jbn.Node(f"F{j}", jbn.NoisyOr(rng.uniform(0.2, 0.9, 4), 0.1), parents=names[j : j + 4], states=(0, 1))
        for j in range(2)
    ]
    tree = jbn.Tree("C0", {0: [0.6, 0.4], 1: jbn.Tree("F0", {0: [0.1, 0.9], 1: [0.7, 0.3]})})
    return jbn.network([*causes, *gates, jbn.Node("T", tree, parents=["C0", "F0"], states=(0, 1))])


@pytest.fixture(params=[True, False], ids=["kernel", "NumPy"])
def kernel(request, monkeypatch):
    if not request.param:
        monkeypatch.setattr(stacks, "has_kernel", lambda: False)


@pytest.fixture
def both_ways(monkeypatch):
    """Call a fit with the shared plan, and then as if that were too wide."""

    def call(fit):
        shared = fit()
        with monkeypatch.context() as patch:
            patch.setattr(Batch, "is_better_case_by_case", property(lambda self: True))
            patch.setattr(Batch, "table_gradient", None)
            return fit(), shared

    return call


@pytest.mark.parametrize("seed", range(8))
def test_counts_equal_those_of_the_shared_plan(kernel, seed):
    rng = np.random.default_rng(seed)
    net = compact(rng) if seed % 4 == 3 else random_network(rng, size=9, zeros=0.1)
    model, cases = expansion_of(net), cases_of(random_data(rng, net, 60)).flat()
    weights = rng.uniform(0, 2, 60)
    found, expected = (f(model, model.entries, cases, weights, 2**30) for f in (table_gradient_by_rows, table_gradient))
    assert_allclose(found[0], expected[0], rtol=1e-6)
    assert_allclose(found[1] * model.entries, expected[1] * model.entries, rtol=1e-6, atol=1e-12)


def test_a_state_whose_weight_would_underflow_is_not_lost(kernel):
    """Only A = 1 is possible, and its log-weight trails by 2,000."""
    rows = 3
    net = jbn.network([binary("A", 0.25), binary("B", [0, 0.5], "A"), binary("C", [0, 0.5], "B")])
    data = net.encode({"A": jbn.Likelihood(log_weights=[1e6, 1e6 - 2_000.0]), "C": [1] * rows})
    model = expansion_of(net)
    log_probs, gradient = table_gradient_by_rows(model, model.entries, cases_of(data).flat(), np.ones(rows), 2**30)
    assert_allclose(log_probs - 1e6, np.log(0.25 * 0.5 * 0.5) - 2_000, rtol=1e-9)
    assert_allclose(gradient * model.entries, rows * np.array([0, 1, 0, 0, 0, 1, 0, 0, 0, 1]), atol=1e-9)


def test_r2_a_wide_graph_with_a_tenth_of_the_cells_missing():
    rng = np.random.default_rng(0)
    net = wide_dag(rng, 200)
    codes = np.where(rng.random((200, 200)) < 0.1, -1, draws(rng, net, 200))
    data = net.from_codes(codes)
    with pytest.raises(jbn.IntractableError, match="Outside jit, vmap and grad, in one process, each row"):
        jax.jit(jbn.fit_em)(net, data)
    fit = jbn.fit_em(net, data, max_steps=3)
    assert not fit.approximate
    assert (np.diff(fit.history) > 0).all()
    assert_allclose(fit.history[-1], np.sum(jbn.log_prob(fit.network, data), dtype=float), rtol=1e-6)
    family = [*net.parents("V100"), "V100"]
    counts = np.asarray(jbn.query(net, family, data).values).sum(0)
    first = jbn.fit_em(net, data, max_steps=1).network
    assert_allclose(first.table("V100"), counts / counts.sum(-1, keepdims=True), rtol=1e-4)
    descent = jbn.fit_gradient(net, data, optax.adam(0.05), num_steps=3)
    assert (np.diff(descent.history) > 0).all()
    assert_allclose(descent.history[-1], np.sum(jbn.log_prob(descent.network, data), dtype=float), rtol=1e-5)


def test_barren_variables_that_are_too_wide_are_pruned():
    net, rng = grid(9), np.random.default_rng(0)
    rows = {"0_0": rng.integers(0, 2, 30), "8_8": [None] * 30, "1_1": rng.integers(0, 2, 30)}
    fixed = [v for v in net.variables if v not in ("0_0", "0_1", "1_0", "1_1")]
    found = jbn.fit_em(net, rows, fixed=fixed, max_steps=2, memory_budget=2**13)
    expected = jbn.fit_em(net, rows, fixed=fixed, max_steps=2)
    fits.assert_close(found, expected)


def test_em_agrees_with_the_shared_plan_on_a_stream_with_impossible_rows(both_ways):
    rng = np.random.default_rng(1)
    net = random_network(rng, size=9, zeros=0.2)
    stream = [random_data(rng, net, 30) for _ in range(2)]
    weights = rng.uniform(0, 2, 60)
    found, expected = both_ways(lambda: jbn.fit_em(net, stream, weights=weights, max_steps=4))
    assert len(expected.impossible_rows)
    fits.assert_close(found, expected, 1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {},
        pytest.param({"key": KEY, "batch_size": 8, "prior": jbn.Dirichlet(1.0)}, marks=pytest.mark.slow),
        pytest.param({"targets": "T"}, marks=pytest.mark.big),
        pytest.param({"optimizer": optax.lbfgs()}, marks=pytest.mark.big),
    ],
    ids=["whole", "minibatches", "targets", "line search"],
)
def test_gradients_agree_with_the_shared_plan(both_ways, options):
    rng = np.random.default_rng(2)
    net = compact(rng)
    data, options = random_data(rng, net, 30), {"optimizer": SGD, "weights": rng.uniform(0, 2, 30), **options}
    fits.assert_close(*both_ways(lambda: jbn.fit_gradient(net, data, num_steps=3, **options)))


@pytest.mark.big
@pytest.mark.parametrize("seed", range(3))
def test_hybrid_fits_agree_with_the_shared_plan(both_ways, seed):
    rng = np.random.default_rng(seed)
    net = random_hybrid(rng)
    data, params = with_gaps(rng, net, jbn.sample(KEY, net, 40), 0.3), net.unconstrain()
    small = optax.sgd(1e-3)
    fits.assert_close(*both_ways(lambda: jbn.fit_em(net, data, prior=jbn.NormalInverseGamma(), max_steps=2)), 1e-3)
    fits.assert_close(*both_ways(lambda: jbn.fit_gradient(net, data, small, num_steps=2)), 1e-3)
    fits.assert_close(*both_ways(lambda: jbn.gradient_step(net, small, params, small.init(params), data)), 1e-3)


def polytree_rows():
    rng = np.random.default_rng(0)
    gate = jbn.Node("C", jbn.NoisyOr([0.7, 0.4], 0.1), parents=["A", "B"], states=(0, 1))
    net = jbn.network([binary("A", 0.3), binary("B", 0.6), gate, binary("D", [0, 0.8], "C")])
    data = net.from_codes(random_codes(rng, net, 50, 0.6)).observe({"B": jbn.Likelihood(rng.uniform(0, 2, (50, 2)))})
    return net, data, rng.uniform(0, 2, 50)


def test_loopy_em_is_exact_on_a_polytree_and_says_that_it_is_approximate():
    net, data, weights = polytree_rows()
    found, expected = (jbn.fit_em(net, data, weights=weights, max_steps=5, **options) for options in (LOOPY, {}))
    assert found.approximate
    assert "approximate objective" in repr(found)
    assert len(expected.impossible_rows)
    assert_array_equal(found.impossible_rows, expected.impossible_rows)
    fits.assert_close((found.network, found.history), (expected.network, expected.history), 1e-3)


@pytest.mark.big
def test_loopy_em_under_jit():
    net, data, _ = polytree_rows()
    found = jax.jit(lambda net, data: jbn.fit_em(net, data, max_steps=3, **LOOPY).network)(net, data)
    fits.assert_close(found, jbn.fit_em(net, data, max_steps=3).network, 1e-3)


@pytest.mark.big
def test_a_loopy_gradient_fit_is_exact_on_a_polytree():
    net, data, weights = polytree_rows()
    found, expected = (jbn.fit_gradient(net, data, SGD, num_steps=3, weights=weights, **x) for x in (LOOPY, {}))
    assert found.approximate
    fits.assert_close((found.network, found.history), (expected.network, expected.history), 1e-3)


def test_a_wide_hidden_layer_is_refused_with_the_option_that_fits_it():
    net, data = layers(np.random.default_rng(0), 12, 40)
    for function, options in ((jbn.fit_em, {}), (jbn.fit_gradient, {"optimizer": SGD, "num_steps": 1})):
        advice = re.escape(f"pass method='loopy_propagation' to {function.__name__}")
        with pytest.raises(jbn.IntractableError, match=f"12 unobserved cells of a single row.*{advice}"):
            function(net, data, memory_budget=2**10, **options)
    fit = jbn.fit_em(net, data, max_steps=3, memory_budget=2**10, **LOOPY)
    before, after = (float(jbn.log_prob(x, data).sum()) for x in (net, fit.network))
    assert after > before + 0.9 * (jbn.fit_em(net, data, max_steps=3).history[-1] - before)
    assert_allclose(fit.history[-1], after, rtol=0.01)


def test_a_falling_objective_is_not_convergence(monkeypatch):
    net, data, _ = polytree_rows()
    exact, objectives = fitting.loopy_expectation, iter([0.0, -5, -5, -9, -9])
    monkeypatch.setattr(fitting, "loopy_expectation", lambda *x: exact(*x)._replace(objective=next(objectives)))
    fit = jbn.fit_em(net, data, max_steps=4, **LOOPY)
    assert (fit.converged, fit.history.tolist()) == (False, [-5, -5, -9, -9])
    monkeypatch.undo()
    assert jbn.fit_em(net, data, max_steps=300, tol=1e-4, **LOOPY).converged


def test_a_checkpoint_knows_its_method(tmp_path):
    net, data, _ = polytree_rows()
    first, again = (jbn.fit_em(net, data, max_steps=2, checkpoint=tmp_path / "fit", **LOOPY) for _ in range(2))
    fits.assert_identical(first, again)
    with pytest.raises(jbn.ArgumentError, match="differs in the settings"):
        jbn.fit_em(net, data, max_steps=2, checkpoint=tmp_path / "fit")


@pytest.mark.slow
def test_messages_that_do_not_settle_give_a_warning():
    pairs = [(a, b) for a in range(7) for b in range(a)]
    findings = (binary(f"E{a}{b}", [0.01, 0.99, 0.99, 0.01], f"X{a}", f"X{b}") for a, b in pairs)
    net = jbn.network([*(binary(f"X{i}", 0.6) for i in range(7)), *findings, binary("Y", 0.5)])
    rows = {f"E{a}{b}": [1, 1] for a, b in pairs} | {"Y": [0, 1]}
    with pytest.warns(jbn.AccuracyWarning, match="does not converge for 2 of 2 rows"):
        jbn.fit_em(net, rows, fixed=net.variables[:-1], max_steps=1, **LOOPY)


def test_bad_methods():
    with pytest.raises(jbn.ArgumentError, match="'elimination' or 'loopy_propagation', not 'gibbs'"):
        jbn.fit_em(*polytree_rows()[:2], method="gibbs")
    with pytest.raises(jbn.ArgumentError, match="needs a network of discrete variables"):
        jbn.fit_em(jbn.DAG({"X": []}), {"X": [0.5, 1.2, 2.1]}, **LOOPY)
    with pytest.raises(jbn.ArgumentError, match="only one of them"):
        jbn.fit_gradient(*polytree_rows()[:2], SGD, num_steps=1, loss=jbn.log_prob, **LOOPY)
