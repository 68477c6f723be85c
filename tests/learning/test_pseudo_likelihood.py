"""Fitting Markov networks by pseudo-likelihood. The oracle takes each conditional from the enumerated joint."""

import itertools
from functools import partial

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jbn
from benchmarks.ising import couplings_of, draw_spins, ising_grid

PSEUDO = {"objective": "pseudo-likelihood"}
SIZES = {"A": 2, "B": 3, "C": 2, "D": 3, "E": 1}
SCOPES = "AB", "CBD", "DA", "C", "EA"


def model(logs):
    tables = zip(SCOPES, logs, strict=True)
    return jbn.markov_network(jbn.Factor({v: range(SIZES[v]) for v in scope}, np.exp(x)) for scope, x in tables)


def logs_of(net):
    with np.errstate(divide="ignore"):
        return [np.log(np.asarray(factor.values, float)) for factor in net.factors]


def joint(logs):
    return np.einsum(f"{','.join(SCOPES)}->ABCDE", *map(np.exp, logs))


def oracle(logs, codes, weights, l2=0.0, targets=SIZES):
    table, total = joint(logs), 0.0
    for axis, v in enumerate(SIZES):
        needed = [i for i, u in enumerate(SIZES) if any(u in scope and v in scope for scope in SCOPES)]
        # The conditional does not depend on the other variables, so they may be summed out.
        margin = table.sum(tuple(set(range(5)) - set(needed)), keepdims=True)
        used = (codes[:, needed] >= 0).all(1) & (v in targets)
        cells = (*np.where(np.isin(range(5), needed), codes[used], 0).T,)
        others = np.broadcast_to(margin.sum(axis, keepdims=True), margin.shape)
        total += weights[used] @ np.log(margin[cells] / others[cells])
    return total - l2 / 2 * sum(x[np.isfinite(x)].var() * np.isfinite(x).sum() for x in logs)


def example(missing=0.15, rows=400):
    rng = np.random.default_rng(0)
    logs = [rng.normal(0, 0.5, [SIZES[v] for v in scope]) for scope in SCOPES]
    logs[0][1, 2] = -np.inf
    table = joint(logs)
    codes = np.stack(np.unravel_index(rng.choice(table.size, rows, p=table.ravel() / table.sum()), table.shape), 1)
    return model(logs), np.where(rng.random(codes.shape) < missing, -1, codes), rng.uniform(0, 2, rows)


def columns(codes):
    return {v: [None if code < 0 else code for code in cells] for v, cells in zip(SIZES, codes.T.tolist(), strict=True)}


@pytest.mark.parametrize("l2", [0, 3])
def test_the_fit_is_the_maximum_of_the_oracle(l2):
    net, codes, weights = example()
    logs = logs_of(jbn.fit(net, columns(codes), weights=weights, l2=l2, **PSEUDO))
    assert_array_equal(np.isinf(np.concatenate(logs, None)), np.isinf(np.concatenate(logs_of(net), None)))
    rng = np.random.default_rng(1)
    for _ in range(10):
        direction = [rng.normal(size=x.shape) for x in logs]
        above, below = ([x + h * d for x, d in zip(logs, direction, strict=True)] for h in (1e-4, -1e-4))
        assert abs(oracle(above, codes, weights, l2) - oracle(below, codes, weights, l2)) / 2e-4 < 1e-3


def test_the_whole_distribution_as_weighted_rows_gives_it_back():
    net = example()[0]
    table = joint(logs_of(net))
    codes = np.array([*itertools.product(*map(range, SIZES.values()))])
    stream = (columns(part) for part in np.split(codes, 2))
    found = joint(logs_of(jbn.fit(net, stream, weights=table.ravel(), **PSEUDO)))
    assert_allclose(found / found.sum(), table / table.sum(), rtol=1e-4)


@pytest.mark.parametrize("targets", [None, pytest.param(["A", "D"], marks=pytest.mark.big)])
def test_the_gradient_fit_has_the_same_objective(targets):
    net, codes, weights = example()
    options = {"weights": weights, "l2": 3, **PSEUDO}
    fit = jbn.fit_gradient(net, columns(codes), optax.adam(0.05), num_steps=400, targets=targets, **options)
    assert fit.approximate
    assert fit.converged
    assert_allclose(fit.history[-1], oracle(logs_of(fit.network), codes, weights, 3, targets or SIZES), rtol=1e-5)
    if not targets:
        found, expected = (joint(logs_of(x)) for x in (fit.network, jbn.fit(net, columns(codes), **options)))
        assert_allclose(found / found.sum(), expected / expected.sum(), rtol=1e-3)


@pytest.mark.big
def test_minibatches_and_single_steps_under_jit():
    (net, codes, _), sgd = example(), optax.sgd(0.1)
    data, params = net.encode(columns(codes)), net.unconstrain()
    step = jax.jit(lambda net, data: jbn.gradient_step(net, sgd, params, sgd.init(params), data, l2=2, **PSEUDO)[2])
    assert_allclose(step(net, data), -oracle(logs_of(net), codes, np.ones(400), 2) / 400, rtol=1e-5)
    fit = jbn.fit_gradient(net, data, sgd, num_steps=500, key=jax.random.key(0), batch_size=64, **PSEUDO)
    assert oracle(logs_of(fit.network), codes, np.ones(400)) > oracle(logs_of(net), codes, np.ones(400))


def test_the_couplings_of_a_grid_are_recovered():
    rng = np.random.default_rng(0)
    across, down, field = rng.uniform(-0.5, 0.5, (8, 7)), rng.uniform(-0.5, 0.5, (7, 8)), rng.uniform(-0.2, 0.2, (8, 8))
    net, spins = ising_grid(0 * across, 0 * down, 0 * field), draw_spins(rng, across, down, field, 5_000, sweeps=40)
    fitted = jbn.fit(net, {f"{i}_{j}": spins[:, i, j] for i, j in np.ndindex(8, 8)}, **PSEUDO)
    errors = couplings_of(fitted) - np.append(across, down)
    assert np.sqrt(np.mean(errors**2)) < 0.025


def test_a_constant_factor_and_a_variable_with_no_factor(tmp_path):
    (path := tmp_path / "model.uai").write_text("MARKOV 2 2 3 2 0 1 0 1 5 2 1 1")
    fitted = jbn.fit(
        net := jbn.read(path), dict(zip(net.variables, ([0, 1, 1, 1], [0, 1, 2, 2]), strict=True)), **PSEUDO
    )
    assert_allclose(jbn.joint(fitted).values, np.outer([0.25, 0.75], [1 / 3] * 3), rtol=1e-5)


def test_impossible_rows_are_left_out():
    net, codes, _ = example(missing=0)
    wrong = np.vstack([codes, [1, 2, 0, 0, 0]])
    with pytest.warns(jbn.FitWarning, match="probability zero to 1 of the rows, which are left out: 400"):
        found = jbn.fit(net, columns(wrong), **PSEUDO)
    assert_allclose(joint(logs_of(found)), joint(logs_of(jbn.fit(net, columns(codes), **PSEUDO))), rtol=1e-5)
    with pytest.warns(jbn.FitWarning, match="left out: 400"):
        assert np.isfinite(jbn.fit_gradient(net, columns(wrong), optax.sgd(0.1), num_steps=2, **PSEUDO).history).all()
    with pytest.raises(jbn.ImpossibleEvidenceError):
        jbn.fit(net, columns(wrong[-1:]), **PSEUDO)


def test_variables_that_their_neighbours_determine_give_a_warning():
    same = jbn.markov_network([jbn.Factor({"A": [0, 1], "B": [0, 1]}, np.eye(2))])
    with pytest.warns(jbn.FitWarning, match="determine 'A', 'B'"):
        jbn.fit(same, {"A": [0, 1, 1, 1], "B": [0, 1, 1, 1]}, **PSEUDO)


def test_the_refusals_name_the_option():
    net = ising_grid(np.zeros((4, 3)), np.zeros((3, 4)), np.zeros((4, 4)))
    rows = {v: [-1, 1] for v in net.variables}
    with pytest.raises(jbn.ArgumentError, match="objective='pseudo-likelihood'"):
        jbn.fit(net, rows)
    with pytest.raises(jbn.IntractableError, match=r"needs log Z\. Pass objective='pseudo-likelihood'"):
        jbn.fit_gradient(net, rows, optax.sgd(0.1), num_steps=1, memory_budget=100)
    with pytest.warns(jbn.FitWarning, match="has no maximum.*such as with l2=1"):
        jbn.fit(net, rows, **PSEUDO)
    assert (couplings_of(jbn.fit(net, rows, l2=1, **PSEUDO)) > 0).all()


@pytest.mark.big
def test_loopy_propagation_fits_a_tree_with_a_hidden_variable_as_elimination_does():
    net = ising_grid(np.array([[0.3, -0.5]]), np.zeros((0, 3)), np.array([[0.1, 0.2, -0.3]]))
    rows = {"0_0": [1, 1, -1, 1], "0_2": [1, -1, -1, None]}
    found, expected = (
        jbn.fit_gradient(net, rows, optax.sgd(0.5), num_steps=5, method=method).history
        for method in ("loopy_propagation", "elimination")
    )
    assert_allclose(found, expected, rtol=1e-4)


@pytest.mark.big
def test_a_checkpoint_knows_its_objective(tmp_path):
    flat = ising_grid(np.zeros((2, 1)), np.zeros((1, 2)), np.zeros((2, 2)))
    arguments = flat, {v: [-1, 1, 1] for v in flat.variables}, optax.sgd(0.1)
    fit = partial(jbn.fit_gradient, *arguments, num_steps=2, checkpoint=tmp_path / "fit")
    assert_array_equal(fit(l2=1, **PSEUDO).history, fit(l2=1, **PSEUDO).history)
    for options in ({"l2": 1}, {"l2": 2, **PSEUDO}):
        with pytest.raises(jbn.ArgumentError, match="checkpoint of another fit"):
            fit(**options)


def test_bad_input():
    net, codes, _ = example()
    rows = columns(codes)
    with pytest.raises(jbn.EvidenceError, match=r"cannot fit factor 0.*No row observes 'B'"):
        jbn.fit(net, rows | {"B": [None] * 400}, **PSEUDO)
    with pytest.raises(jbn.EvidenceError, match="sets or likelihoods for 'A'"):
        jbn.fit(net, rows | {"A": jbn.Likelihood(np.ones((400, 2)))}, **PSEUDO)
    with pytest.raises(jbn.EvidenceError, match="weight zero"):
        jbn.fit(net, rows, weights=np.zeros(400), **PSEUDO)
    for options, message in (({"l2": -1}, "l2 must be"), ({"prior": jbn.Dirichlet(1.0)}, "pass l2")):
        with pytest.raises(jbn.ArgumentError, match=message):
            jbn.fit(net, rows, **options, **PSEUDO)
    with pytest.raises(jbn.ArgumentError, match="objective must be"):
        jbn.fit(net, rows, objective="pseudo")
    with pytest.raises(jbn.ArgumentError, match="are for a MarkovNetwork"):
        jbn.fit(jbn.DAG({"A": []}), rows, **PSEUDO)
    with pytest.raises(jbn.ArgumentError, match="needs a concrete"):
        jax.jit(lambda net: jbn.fit(net, rows, **PSEUDO))(net)
