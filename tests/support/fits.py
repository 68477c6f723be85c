"""Fits that the tests of meshes, processes and checkpoints repeat in other processes."""

import jax
import numpy as np
import optax

import jbn

ADAM = optax.adam(0.05)


def cases(net, count, missing=0.3, seed=0):
    """Random cells, which need not be likely. The first row is complete."""
    rng = np.random.default_rng(seed)
    sizes = [len(net.states(v)) for v in net.variables]
    codes = np.stack([rng.integers(0, size, count) for size in sizes if size], 1)
    values = rng.normal(5, 2, (count, sizes.count(0)))
    codes[1:][rng.random(codes[1:].shape) < missing] = -1
    return net.from_codes(codes, values if values.size else None)


def sequences(count):
    rng = np.random.default_rng(0)
    return [{"Umbrella": rng.integers(0, 2, 3 + number)} for number in range(count)]


def em(net, data, **options):
    return jbn.fit_em(net, data, **{"max_steps": 6, "key": jax.random.key(0), "restarts": 2, **options})


def descent(net, data, optimizer=ADAM, **options):
    options = {"num_steps": 30, "key": jax.random.key(0), "batch_size": 16, **options}
    return jbn.fit_gradient(net, data, optimizer, **options)


def assert_close(found, expected, rtol=1e-4):
    for mine, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(mine, theirs, rtol=rtol, atol=rtol / 10)


def assert_identical(found, expected):
    for mine, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_array_equal(mine, theirs, strict=True)
