"""The program that counts on an accelerator. A symbolic number of rows selects it on a CPU too."""

import jax
import numpy as np
import oracle
from models import binary, random_codes
from numpy.testing import assert_allclose

import jbn

NET = jbn.network([binary("A", 0.3), binary("B", 0.5), binary("C", [0.1, 0.5, 0.7, 0.9], "A", "B")])
PRIOR = jbn.Dirichlet(1.0)


def fitted(net, codes, weights):
    (rows,) = jax.export.symbolic_shape("rows")
    shapes = jax.ShapeDtypeStruct((rows, 3), codes.dtype), jax.ShapeDtypeStruct((rows,), weights.dtype)
    fit = jax.jit(lambda codes, weights: jbn.fit(net, net.from_codes(codes), weights=weights, prior=PRIOR))
    return jax.export.export(fit)(*shapes).call(codes, weights)


def test_the_program_for_cuda_has_no_loop_and_no_float64():
    fit = jax.jit(lambda data, weights: jbn.fit(NET, data, weights=weights))
    traced = fit.trace(NET.from_codes(np.zeros((10_000, 3), np.int8)), np.ones(10_000, np.float32))
    on_cpu, on_cuda = (traced.lower(lowering_platforms=(x,)).as_text() for x in ("cpu", "cuda"))
    assert "stablehlo.while" in on_cpu
    assert "stablehlo.while" not in on_cuda
    assert "f64" not in on_cuda


def test_a_million_float32_weights_keep_their_accuracy():
    """Added one by one in float32, these counts would be wrong from the third digit."""
    distinct, repeats = (
        np.array([*np.ndindex(2, 2, 2)], np.int8),
        np.array([900_000, 70_000, 20_000, 9_000, 5, 0, 7, 1]),
    )
    codes = np.random.default_rng(0).permutation(distinct.repeat(repeats, 0))
    found = fitted(NET, codes, np.full(len(codes), 0.1, np.float32))
    for v in NET.variables:
        counts = oracle.counts(NET, v, distinct, 0.1 * repeats) + 1
        assert_allclose(found.table(v), counts / counts.sum(-1, keepdims=True), rtol=1e-5)


def test_a_tree_is_counted_beside_the_tables():
    net = NET.replace({"C": jbn.Tree("A", {0: [0.5, 0.5], 1: jbn.Tree("B", {0: [0.3, 0.7], 1: [0.1, 0.9]})})})
    rng = np.random.default_rng(0)
    codes, weights = random_codes(rng, net, 600, 1).astype(np.int8), rng.random(600, np.float32)
    counts = oracle.counts(NET, "C", codes, weights)
    counts[0] = counts[0].sum(0)
    assert_allclose(
        fitted(net, codes, weights).table("C"), (counts + 1) / (counts + 1).sum(-1, keepdims=True), rtol=1e-5
    )
