"""`jax.export` for CPU and CUDA together, with a symbolic number of cases. The programs run on the device at hand."""

import subprocess
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import oracle
import pytest
from hybrids import normal
from models import binary, random_codes
from numpy.testing import assert_allclose

import jbn
from jbn import dynamic

NET = jbn.examples.student()
CODES = random_codes(np.random.default_rng(0), NET, 7).astype(np.int8)
CASES = NET.from_codes(CODES)
ROWS = NET.from_codes(np.random.default_rng(0).integers(0, 2, (7, 5)))
SOFT = CASES.observe(
    {"SAT": jbn.Likelihood([0.2, 0.3]), "Difficulty": jbn.Likelihood(log_weights=np.arange(14.0).reshape(7, 2) ** 0.5)}
)
PAIR = jbn.markov_network([jbn.Factor({"A": [0, 1], "B": [0, 1]}, [[2, 1], [1, 4]])])
HALVES = PAIR.encode({"A": [0, 1, None, 1]})
GATE = jbn.network(
    [
        binary("A", 0.3),
        binary("B", 0.4),
        jbn.Node("C", jbn.NoisyOr([0.3, 0.6], leak=0.1), parents=["A", "B"], states=(0, 1)),
    ]
)
MARKET = jbn.network(
    [
        binary("Subsidy", 0.3),
        normal("Harvest", [], 5, 1),
        normal("Cost", [-0.5], [10, 5], [1, 0.5], "Subsidy", "Harvest"),
    ]
)
COSTS = MARKET.encode({"Cost": [7.0, 3.0, None, 5.0], "Harvest": [None, 4.0, 5.0, None]})
SALES = MARKET.encode({"Subsidy": [0, 1] * 4, "Harvest": np.arange(8.0), "Cost": np.arange(8.0) ** 2})
UMBRELLA = jbn.examples.umbrella()
DAYS = UMBRELLA.encode({"Umbrella": np.random.default_rng(0).integers(0, 2, (4, 3))})
TRACKER = dynamic.network(
    [normal("X", [], 0, 1)], [normal("X", [0.9], 0, 1, dynamic.Previous("X")), normal("Y", [1], 0, 1, "X")]
)
TRACKS = TRACKER.encode({"Y": np.random.default_rng(0).normal(size=(4, 3))})
SGD, PRIOR = optax.sgd(0.1), jbn.Dirichlet(1.0)


def export(function, *arguments):
    """The first axis of each array in the last argument is symbolic."""
    *others, cases = arguments
    (count,) = jax.export.symbolic_shape("cases")
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct((count, *x.shape[1:]), x.dtype), cases)
    return jax.export.export(jax.jit(function), platforms=["cpu", "cuda"])(*others, shapes)


def joints():
    return [oracle.joint(NET, NET.from_codes(codes)) for codes in CODES]


WITHOUT_JBN = """
import pathlib, sys
sys.modules["jbn"] = None  # so that importing it fails
import jax, numpy as np
folder = pathlib.Path(sys.argv[1])
program = jax.export.deserialize(bytearray((folder / "program").read_bytes()))
np.savez(folder / "answers.npz", **program.call(np.load(folder / "codes.npy")))
"""


def test_a_serialised_program_runs_without_jbn(tmp_path):
    exported = export(lambda codes: dict(jbn.marginals(NET, NET.from_codes(codes))), CODES)
    (tmp_path / "program").write_bytes(exported.serialize())
    np.save(tmp_path / "codes.npy", CODES)
    subprocess.run([sys.executable, "-c", WITHOUT_JBN, tmp_path], check=True)
    with np.load(tmp_path / "answers.npz") as answers:
        for v in NET.variables:
            assert_allclose(answers[v], [oracle.over(NET, x, [v]) / x.sum() for x in joints()], atol=1e-6)


@pytest.mark.parametrize(
    ("function", "argument", "name"),
    [(lambda data: data.codes, CASES, "Data"), (lambda codes: jbn.fit(NET, NET.from_codes(codes)), CODES, "Network")],
)
def test_serialising_one_of_jbns_pytrees_says_what_to_do(function, argument, name):
    with pytest.raises(jbn.ArgumentError, match=f"neither take nor return a {name}. Export a function of arrays"):
        export(function, argument).serialize()


def test_one_program_takes_pytrees_of_any_size():
    exported, right = export(jbn.marginals, NET, CASES), joints()
    for count in (1, 7):
        found = exported.call(NET, CASES[:count])
        assert_allclose(np.exp(found.log_evidence), [x.sum() for x in right[:count]], rtol=1e-5)
        assert_allclose(found["SAT"], [oracle.over(NET, x, ["SAT"]) / x.sum() for x in right[:count]], atol=1e-6)


def test_weighted_counts():
    rng = np.random.default_rng(0)
    codes, weights = rng.integers(0, 2, (600, 5)), rng.random(600, np.float32)
    rows = NET.from_codes(codes), weights
    fitted = export(lambda rows: jbn.fit(NET, rows[0], weights=rows[1], prior=PRIOR), rows).call(rows)
    for v in NET.variables:
        counts = oracle.counts(NET, v, codes, weights) + 1
        assert_allclose(fitted.table(v), counts / counts.sum(-1, keepdims=True), rtol=1e-5)


def gradient(net, data):
    return jax.grad(lambda params: jbn.log_prob(net.constrain(params), data).mean())(net.unconstrain())


def step(net, data, **options):
    return jbn.gradient_step(net, SGD, net.unconstrain(), SGD.init(net.unconstrain()), data, **options)


CALLS = {
    "gradient": (gradient, NET, CASES),
    "smooth": (dynamic.smooth, UMBRELLA, DAYS),
    "query": (lambda net, data: jbn.query(net, ["Grade", "SAT"], data), NET, CASES),
    "log_prob": (jbn.log_prob, NET, CASES),
    "most_probable": (jbn.most_probable, NET, CASES),
    "probability": (lambda net, data: jbn.probability(net, jbn.Is("Letter", 0) | jbn.Is("SAT", 1), data), NET, CASES),
    "likelihoods": (jbn.marginals, NET, SOFT),
    "unchecked": (partial(jbn.marginals, targets="SAT", check_evidence=False), NET, CASES),
    "enumeration": (partial(jbn.marginals, method="enumeration"), NET, CASES),
    "observe": (lambda net, data: jbn.marginals(net, data.observe({"Intelligence": 1})), NET, CASES),
    "mapping": (
        lambda net, weights: jbn.marginals(net, {"Letter": 1, "SAT": jbn.Likelihood(weights)}),
        NET,
        jnp.arange(1.0, 7.0).reshape(3, 2),
    ),
    "another network's data": (jbn.marginals, GATE, HALVES),
    "Markov marginals": (jbn.marginals, PAIR, HALVES),
    "log_partition": (jbn.log_partition, PAIR, HALVES),
    "hybrid marginals": (jbn.marginals, MARKET, COSTS),
    "hybrid query": (lambda net, data: jbn.query(net, ["Harvest", "Cost"], data), MARKET, COSTS),
    "hybrid gradient": (gradient, MARKET, COSTS),
    "hybrid fit": (jbn.fit, MARKET, SALES),
    "hybrid fit_em": (lambda net, data: jbn.fit_em(net, data, max_steps=1).history, MARKET, COSTS),
    "fit": (partial(jbn.fit, prior=PRIOR), NET, ROWS),
    "fit_em": (lambda net, data: jbn.fit_em(net, data, max_steps=2, prior=PRIOR).network, NET, CASES),
    "fit_gradient": (lambda net, data: jbn.fit_gradient(net, data, SGD, num_steps=2).network, NET, CASES),
    "gradient_step": (step, NET, CASES),
    "discriminative step": (partial(step, targets="SAT"), NET, ROWS),
    "filter": (dynamic.filter, UMBRELLA, DAYS),
    "dynamic log_prob": (dynamic.log_prob, UMBRELLA, DAYS),
    "dynamic gradient": (lambda net, data: jax.grad(lambda x: dynamic.log_prob(x, data).sum())(net), UMBRELLA, DAYS),
    "Viterbi": (dynamic.most_probable, UMBRELLA, DAYS),
    "Kalman smoother": (dynamic.smooth, TRACKER, TRACKS),
}


@pytest.mark.parametrize("name", [x if x == "smooth" else pytest.param(x, marks=pytest.mark.big) for x in CALLS])
def test_an_exported_call_agrees_with_the_plain_one(name):
    function, *arguments = CALLS[name]
    found, right = export(function, *arguments).call(*arguments), function(*arguments)
    for mine, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(right), strict=True):
        assert_allclose(mine, theirs, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "select"),
    [
        ("a, b, 5", np.s_[:]),
        pytest.param("a, 1, 5", np.s_[::2], marks=pytest.mark.big),
        pytest.param("a, 1, 5", np.s_[1:], marks=pytest.mark.big),
    ],
)
def test_a_number_of_cases_that_is_an_expression(shape, select):
    function = jax.jit(lambda codes: jbn.log_prob(NET, NET.from_codes(codes[select])))
    given = jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape), np.int8)
    exported = jax.export.export(function, platforms=["cpu", "cuda"])(given)
    for count in 7, 1:
        right = np.array([whole.sum() for whole in joints()])[:count, None][select]
        assert_allclose(np.exp(exported.call(CODES[:count, None])), right, rtol=1e-5)
