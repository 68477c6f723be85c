"""Ranked nodes, against SciPy's truncated normal and Gauss-Legendre quadrature."""

import itertools
import pickle

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jbn
from jbn import Node, Ranked, Table

CENTERS = {
    "mean": lambda w, x: x @ w / w.sum(),
    "min": lambda w, x: np.min([_leaning(w, x, i) for i in range(len(w))], 0),
    "max": lambda w, x: np.max([_leaning(w, x, i) for i in range(len(w))], 0),
    "mix": lambda w, x: (w[0] * x.min(-1) + w[1] * x.max(-1)) / w.sum(),
}


def _leaning(w, x, i):
    return (w[i] * x[:, i] + np.delete(x, i, 1).sum(1)) / (w[i] + len(w) - 1)


def masses(centers, scale, count):
    centers = np.asarray(centers)[..., None]
    child = stats.truncnorm(-centers / scale, (1 - centers) / scale, centers, scale)
    return np.diff(child.cdf(np.linspace(0, 1, count + 1)))


def reference(function, weights, scale, sizes, reverse, order):
    nodes, shares = (np.array(x) / 2 for x in np.polynomial.legendre.leggauss(order))
    offsets, shares = (np.array([*itertools.product(x, repeat=len(reverse))]) for x in (nodes + 0.5, shares))

    def row(parents):
        x = (parents + offsets) / sizes[:-1]
        centers = CENTERS[function](np.array(weights, float), np.where(reverse, 1 - x, x))
        return shares.prod(1) @ masses(centers, scale, sizes[-1])

    return np.reshape([row(np.array(parents)) for parents in np.ndindex(*sizes[:-1])], sizes)


def family(cpd, sizes=(3, 2, 4)):
    roots = [Node(f"X{i}", Table(np.full(n, 1 / n)), states=range(n)) for i, n in enumerate(sizes[:-1])]
    return jbn.network([*roots, Node("Y", cpd, parents=[root.name for root in roots], states=range(sizes[-1]))])


def every_row(net):
    joint = np.asarray(jbn.joint(net).values, np.float64)
    return net.from_codes(np.argwhere(joint > 0)), 1_000 * joint[joint > 0]


@pytest.mark.parametrize("function", CENTERS)
def test_the_table(function):
    net = family(Ranked([4, 1.5], 0.12, function=function, reverse=[False, True]))
    assert_allclose(net.table("Y"), reference(function, [4, 1.5], 0.12, (3, 2, 4), [False, True], 24), atol=2e-4)
    assert net.num_parameters == 3 + {"mean": 2, "mix": 2}.get(function, 3)


@pytest.mark.parametrize(
    ("function", "weights", "sizes", "order", "count"),
    [("min", [3], (5, 5), 16, 1), ("max", [5, 1, 2], (2, 2, 2, 3), 10, 4), ("mix", [3, 1], (2, 2, 2, 3), 16, 2)],
)
def test_other_numbers_of_parents(function, weights, sizes, order, count):
    net = family(Ranked(weights, 0.15, function=function), sizes)
    assert_allclose(
        net.table("Y"), reference(function, weights, 0.15, sizes, [False] * len(sizes[1:]), order), atol=1e-3
    )
    assert net["Y"].num_parameters == count


@pytest.mark.parametrize("mean", [0, 0.3, 1])
def test_a_root_keeps_the_digits_of_its_tails(mean):
    edges = (np.linspace(0, 1, 6) - mean) / 0.08
    right = np.where(edges[1:] > 0, -np.diff(stats.norm.sf(edges)), np.diff(stats.norm.cdf(edges)))
    assert_allclose(family(Ranked([], 0.08, mean=mean), (5,)).table("Y"), right / right.sum(), rtol=1e-4)


def test_extreme_scales_give_the_limits_and_finite_gradients():
    @jax.jit
    def value_and_gradient(net):
        return jax.value_and_grad(lambda x: jbn.log_prob(net.constrain(x), {"Y": 1}))(net.unconstrain())

    # The mean of uniforms on [0, 1/3] and [0, 1/2] is above 1/4 in a corner of area 1/18, of the whole of 1/6.
    for scale, first_row in [*((x, [2 / 3, 1 / 3, 0, 0]) for x in (1e-36, 1e-9, 1e-4)), (1e30, [0.25] * 4)]:
        net = family(Ranked([1, 1], scale))
        assert_allclose(net.table("Y")[0, 0], first_row, atol=3e-3)
        assert all(np.isfinite(x).all() for x in value_and_gradient(net))


def test_the_gradient_in_the_parameters():
    def log_prob(x):
        return jbn.log_prob(family(Ranked(x[:2], x[2])), {"X0": 0, "X1": 1, "Y": 2})

    def right(x):
        return np.log(reference("mean", x[:2], x[2], (3, 2, 4), [False] * 2, 8)[0, 1, 2])

    x = np.array([2, 1, 0.1])
    slopes = [(right(x + step) - right(x - step)) / 2e-5 for step in 1e-5 * np.eye(3)]
    assert_allclose(jax.jit(jax.grad(log_prob))(x), slopes, rtol=2e-3)


def test_it_stays_ranked_and_other_formats_get_its_table(tmp_path):
    net = family(Ranked([4, 0], 0.12, function="min", reverse=[False, True]))
    jbn.write(net, tmp_path / "net.json")
    copies = pickle.loads(pickle.dumps(net)), net.constrain(net.unconstrain()), jbn.read(tmp_path / "net.json")
    for copy in (*copies, family(net["Y"]), jbn.causal.do(net, {"Y": net["Y"]})):
        assert (type(copy["Y"]), copy["Y"].function, copy["Y"].reverse) == (Ranked, "min", (False, True))
        assert_allclose(copy.table("Y"), net.table("Y"), atol=1e-6)
    for suffix in ("bif", "net", "xdsl", "xml"):
        jbn.write(net, tmp_path / f"net.{suffix}")
        assert_allclose(jbn.read(tmp_path / f"net.{suffix}").table("Y"), net.table("Y"), atol=1e-6)
    assert family(net["Y"], (2, 2, 3)).table("Y").shape == (2, 2, 3)
    assert_allclose(jbn.causal.do(net, {"Y": Ranked([], 0.2, mean=0.9)}).table("Y"), masses(0.9, 0.2, 4), atol=1e-6)


FITS = {
    "fit": lambda net, rows, weights: jbn.fit(net, rows, weights=weights),
    "em": lambda net, rows, weights: jbn.fit_em(net, rows, weights=weights, progress=False).network,
    "gradient": lambda net, rows, weights: (
        jbn.fit_gradient(net, rows, optax.adam(0.1), weights=weights, num_steps=200, progress=False).network
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fit", "em", pytest.param("gradient", marks=pytest.mark.big)])
def test_a_fit_recovers_the_weights_and_the_scale(method, tmp_path):
    fitted = FITS[method](family(Ranked([1, 1], 0.4)), *every_row(family(Ranked([3, 1], 0.1))))
    jbn.write(fitted, tmp_path / "net.json")
    cpd = jbn.read(tmp_path / "net.json")["Y"]
    assert_allclose([cpd.weights[0] / cpd.weights[1], cpd.scale], [3, 0.1], rtol=0.01)


@pytest.mark.big
@pytest.mark.parametrize("start", [(0, 0.5), (0.5, 1e-3), (1, 5)])
def test_a_root_is_fitted_from_a_poor_start(start):
    truth = family(Ranked([], 0.2, mean=0.7), (5,))
    cpd = FITS["fit"](family(Ranked([], start[1], mean=start[0]), (5,)), *every_row(truth))["Y"]
    assert_allclose([cpd.mean, cpd.scale], [0.7, 0.2], rtol=1e-3)


@pytest.mark.big
def test_a_root_whose_best_mean_is_at_an_end():
    truth = family(Ranked([], 0.3, mean=1), (5,))
    cpd = FITS["fit"](family(Ranked([], 0.1, mean=0.4), (5,)), *every_row(truth))["Y"]
    assert_allclose([cpd.mean, cpd.scale], [1, 0.3], rtol=1e-3)


@pytest.mark.parametrize(
    ("cpd", "sizes", "message"),
    [
        (Ranked([1, -1], 0.1), (3, 2, 4), "-1 in `weights`.*`reverse`"),
        (Ranked([0, 0], 0.1), (3, 2, 4), "only zeros"),
        (Ranked([1, np.nan], 0.1), (3, 2, 4), "nan in `weights`"),
        (Ranked([1], 0.1), (3, 2, 4), r"`weights` of shape \(2,\)"),
        (Ranked(["a", "b"], 0.1), (3, 2, 4), "no rectangular array"),
        (Ranked([1, 1, 1], 0.1, function="mix"), (2, 2, 2, 2), "the minimum and the maximum"),
        (Ranked([1, 1], 0), (3, 2, 4), "0 in `scale`"),
        (Ranked([1, 1], [0.1, 0.2]), (3, 2, 4), r"`scale` of shape \(\)"),
        (Ranked([1, 1], 0.1, function="median"), (3, 2, 4), "must be one of 'mean'"),
        (Ranked([1, 1], 0.1, reverse=["X0"]), (3, 2, 4), "True or False in `reverse`"),
        (Ranked([1, 1], 0.1, reverse=[0, 1]), (3, 2, 4), "True or False in `reverse`"),
        (Ranked([1, 1], 0.1, mean=0.5), (3, 2, 4), "Leave `mean` out"),
        (Ranked([], 0.1), (3,), "needs a `mean`"),
        (Ranked([], 0.1, mean=3), (3,), "3 in `mean`"),
    ],
)
def test_invalid_parameters_are_named(cpd, sizes, message):
    with pytest.raises(jbn.ModelError, match=f"The CPD of 'Y' .*{message}"):
        family(cpd, sizes)


def test_an_update_that_makes_it_invalid_gives_no_answer():
    net = family(Ranked([1, 1], 0.1))
    wrong = jax.tree.map(lambda x: -x if x.ndim == 0 else x, net)
    with pytest.raises(jbn.ModelError, match="'Y'"):
        jbn.marginals(wrong)
    assert np.isnan(jax.jit(lambda net: jbn.log_prob(net, {"Y": 1}))(wrong))


def test_too_large_a_table_is_refused():
    with pytest.raises(jbn.IntractableError, match="The table of 'Y'"):
        family(Ranked([1] * 8, 0.1), (5,) * 9)


def test_it_has_no_probabilities_outside_a_network():
    with pytest.raises(jbn.ArgumentError, match=r"Take net\[v\]"):
        Ranked([1, 1], 0.1).log_probs(np.array([0, 1]))
    net = family(Ranked([1, 1], 0.1))
    assert_allclose(np.exp(net["Y"].log_probs(np.array([0, 1]))), net.table("Y")[0, 1], rtol=1e-4)
