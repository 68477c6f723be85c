"""Factor algebra, against arithmetic on one labelled entry at a time."""

import itertools
import operator
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jbn

STATES = {"A": ["a0", "a1"], "B": ["b0", "b1", "b2"], "C": ["c0"], "D": ["d0", "d1", "d2"]}


def random_factor(rng, batch=()):
    """A factor with its variables, and their states, in random order."""
    states = {v: rng.permutation(STATES[v]).tolist() for v in rng.permutation(list(STATES))[:3].tolist()}
    return jbn.Factor(states, rng.uniform(0.5, 2, (*batch, *map(len, states.values()))))


def entry(factor, labels):
    return np.asarray(factor)[..., *(factor.states(v).index(labels[v]) for v in factor.variables)]


def assignments(variables):
    return [dict(zip(variables, labels, strict=True)) for labels in itertools.product(*map(STATES.get, variables))]


def small():
    return jbn.Factor({"X": ["no", "yes"], "Y": [0, 1]}, [[1, 3], [0, 4]])


@pytest.mark.parametrize("combine", [operator.mul, operator.truediv])
@pytest.mark.parametrize(("seed", "left", "right"), [(0, (), ()), (1, (), ()), (2, (3,), ()), (3, (2, 1), (3,))])
def test_product_and_quotient(combine, seed, left, right):
    rng = np.random.default_rng(seed)
    f, g = random_factor(rng, left), random_factor(rng, right)
    found = combine(f, g)
    assert found.variables == tuple(dict.fromkeys(f.variables + g.variables))
    for labels in assignments(STATES):
        assert_allclose(entry(found, labels), combine(entry(f, labels), entry(g, labels)), rtol=1e-6)


@pytest.mark.parametrize(("seed", "batch"), [(0, ()), (1, (3,)), (2, (0,))])
def test_sum_out_condition_and_normalize(seed, batch):
    f = random_factor(np.random.default_rng(seed), batch)
    x, y, z = f.variables
    total = sum(entry(f, labels) for labels in assignments(f.variables))
    assert_allclose(f.sum_out(x, y, z), total, rtol=1e-6)
    for labels in assignments(f.variables):
        summed = sum(entry(f, labels | rest) for rest in assignments([x, z]))
        assert_allclose(entry(f.sum_out([z, x]), labels), summed, rtol=1e-6)
        assert_allclose(entry(f.condition({y: labels[y], x: None}), labels), entry(f, labels))
        assert_allclose(entry(f.normalize(), labels), entry(f, labels) / total, rtol=1e-6)


@pytest.mark.parametrize("label", [1, 1.0, " 1", np.int8(1), jnp.array(1)], ids=repr)
def test_conditioning_takes_labels(label):
    assert small().condition({"X": "YES", "Y": label}).values == 4


def test_negative_entries_are_normalised_like_any_others():
    assert jbn.Factor({"X": [0, 1]}, [3.0, -1]).normalize().values.tolist() == [1.5, -0.5]
    assert jbn.Factor({"X": [0, 1, 2]}, [2.0, 2, -3]).normalize().values.tolist() == [2, 2, -3]


def test_numbers_scale_a_factor():
    for doubled in (small() * 2, 2 * small(), np.float32(2) * small(), small() / 0.5):
        assert doubled.values.tolist() == [[2, 6], [0, 8]]


def test_zero_over_zero_is_zero_and_has_a_gradient():
    assert (small() / small()).values.tolist() == [[1, 1], [0, 1]]
    gradient = jax.jit(jax.grad(lambda f: (small() / f).values.sum()))(small())
    assert_allclose(gradient.values, [[-1, -1 / 3], [0, -1 / 4]], rtol=1e-6)


def test_a_zero_total_spoils_only_its_own_case():
    batch = jbn.Factor({"X": [0, 1]}, [[0, 0], [1, 3]])
    for normalize in (jbn.Factor.normalize, jax.vmap(jbn.Factor.normalize)):
        assert_allclose(normalize(batch).values, [[np.nan, np.nan], [0.25, 0.75]])


def test_printing_frames_and_pickling():
    assert repr(pickle.loads(pickle.dumps(small()))) == "X    Y  value\nno   0  1\nno   1  3\nyes  0  0\nyes  1  4"
    assert repr(jbn.Factor({"X": [0, 1]}, [[1, 2], [3, 4]])) == "case  X=0  X=1\n0     1    2\n1     3    4"
    assert repr(jbn.Factor({"X": range(100)}, np.ones(100))).endswith("60 more rows")
    assert "'X', 'Y'" in repr(jax.tree.map(lambda _: None, small()))
    columns = {"X=no, Y=0": [1], "X=no, Y=1": [3], "X=yes, Y=0": [0], "X=yes, Y=1": [4]}
    assert small().to_frame().to_dict("list") == columns


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: jbn.Factor({"X": [0, 1]}, [1, 2, 3]), r"'X' needs values of shape \(2,\)"),
        (lambda f: jbn.Factor({"X": [0, 1], "Y": [0, 1]}, [1, 2]), "'X', 'Y' needs values"),
        (lambda f: jbn.Factor({"X": [0, 1]}, [[1], [1, 2]]), "'X' needs a rectangular"),
        (lambda f: jbn.Factor({"X": [0, 1]}, [None, 1]), "'X' .* real numbers"),
        (lambda f: jbn.Factor({"X": [0, 1]}, [1j, 1]), "'X' .* real numbers"),
        (lambda f: jbn.Factor({"X": [0, 0]}, [1, 2]), "'X' has the state '0' twice"),
        (lambda f: jbn.Factor(["X"], [1, 2]), "takes a mapping"),
        (lambda f: f * None, "real numbers"),
        (lambda f: f * jbn.Factor({"X": ["no", "maybe"]}, [1, 2]), "'X' has the states"),
        (lambda f: f.sum_out("Z"), "Unknown variable 'Z'"),
        (lambda f: f.sum_out("X", "X"), "twice"),
        (lambda f: f.condition({"X": 0}), "0 is not a state of 'X'"),
        (lambda f: f.condition("X"), "takes a mapping"),
        (lambda f: jax.jit(lambda y: f.condition({"Y": y}))(0), "'Y' is traced"),
        (lambda f: (f * 0).normalize(), "sums to 0"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(jbn.Error, match=message):
        call(small())


def test_a_concrete_factor_of_zeros_normalises_to_nan_under_jit():
    zeros = small() * 0
    assert np.isnan(jax.jit(lambda: zeros.normalize().values)()).all()


def test_large_products_and_sums_agree_with_numpy_and_stay_concrete_under_jit():
    rng = np.random.default_rng(0)
    a, b = rng.uniform(size=(2, *[2] * 9)).astype(np.float32)
    left, right = (jbn.Factor({f"{name}{i}": [0, 1] for i in range(9)}, x) for name, x in (("a", a), ("b", b)))
    expected = np.multiply.outer(a.sum(0), b.sum(-1))

    def check():
        assert_allclose(np.asarray((left * right).sum_out("a0", "b8").values), expected, rtol=1e-5)

    check()
    jax.jit(check)()


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_a_factor_that_was_cast_to_half_precision_can_be_summed(dtype):
    factor = jax.tree.map(lambda x: x.astype(dtype), jbn.Factor({"A": [0, 1], "B": [0, 1]}, [[1, 3], [2, 2]]))
    assert factor.sum_out("A").values.tolist() == [3, 5]
    assert factor.normalize().values.dtype == dtype
