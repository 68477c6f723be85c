import pickle

import jax
import numpy as np
import optax
import pytest
from models import random_codes, shared
from numpy.testing import assert_allclose

import jbn
from benchmarks.reference_data import reference_files

KEY = jax.random.key(0)
ANSWERED = [path.stem for path in reference_files("files/uai/*.uai.MAR")]


def random_model(seed, zeros=0.1):
    """A model with loops and scopes in any order, and the product of its factors."""
    rng = np.random.default_rng(seed)
    sizes, factors, operands = rng.integers(2, 4, 5), [], []
    for scope in [*([v] for v in range(5)), *(rng.permutation(5)[:n].tolist() for n in (2, 2, 3, 2, 2, 0))]:
        values = rng.uniform(0.5, 3, sizes[scope]) * (rng.random(sizes[scope]) > zeros * (len(scope) > 1))
        factors.append(jbn.Factor({f"V{v}": range(sizes[v]) for v in scope}, values))
        operands += [values, scope]
    return jbn.markov_network(factors), np.einsum(*operands, range(5))


def given(product, codes):
    for axis, code in enumerate(codes):
        product = product * ((np.indices(product.shape)[axis] == code) | (code < 0))
    return product


@pytest.mark.parametrize("seed", range(20))
def test_against_the_product(seed):
    model, product = random_model(seed)
    assert_allclose(jbn.log_partition(model), np.log(product.sum()), rtol=1e-5)
    for codes in random_codes(np.random.default_rng(seed), model, 5):
        case, part = model.from_codes(codes), given(product, codes)
        assert_allclose(np.exp(jbn.log_partition(model, case)), part.sum(), rtol=1e-5)
        assert_allclose(np.exp(jbn.log_prob(model, case)), part.sum() / product.sum(), rtol=1e-5)
        if not part.any():
            with pytest.raises(jbn.ImpossibleEvidenceError):
                jbn.query(model, "V0", case)
            continue
        found = jbn.marginals(model, case)
        assert_allclose(found["V2"], part.sum((0, 1, 3, 4)) / part.sum(), atol=1e-6)
        assert_allclose(np.exp(found.log_evidence), part.sum() / product.sum(), rtol=1e-5)
        for check in (True, False):
            assert_allclose(
                jbn.query(model, ["V4", "V0"], case, check_evidence=check),
                part.sum((1, 2, 3)).T / part.sum(),
                atol=1e-6,
            )
        best = jbn.most_probable(model, case)
        assert_allclose(
            [np.exp(best.log_prob) * product.sum(), part[tuple(best.data.codes.tolist())]], part.max(), rtol=1e-5
        )


def test_batches_and_the_gradient_of_the_partition_function():
    model, product = random_model(0)
    codes = random_codes(np.random.default_rng(0), model, 20)
    right = [given(product, row).sum() / product.sum() for row in codes]
    for method in ("elimination", "enumeration"):
        assert_allclose(np.exp(jbn.log_prob(model, model.from_codes(codes), method=method)), right, rtol=1e-4)
    gradient = jax.jit(jax.grad(jbn.log_partition))(pickle.loads(pickle.dumps(model)))
    for factor, slope in zip(model.factors[:-1], gradient.factors, strict=False):
        assert_allclose(np.asarray(factor) * np.asarray(slope), jbn.query(model, factor.variables), atol=1e-6)


@pytest.mark.parametrize("method", ["posterior_sampling", "gibbs"])
def test_samplers(method):
    model, product = random_model(1, zeros=0)
    part = given(product, [-1, 1, -1, -1, -1])
    samples = getattr(jbn, method)(KEY, model, {"V1": 1}, 60_000)
    assert_allclose(samples.query(["V0", "V3"]), part.sum((1, 2, 4)) / part.sum(), atol=0.01)
    if method == "posterior_sampling":
        found = jbn.estimate(KEY, model, {"V1": 1}, 1_000, method=method)
        assert_allclose(np.exp([samples.log_evidence, found.log_evidence]), part.sum() / product.sum(), rtol=1e-5)


def test_loopy_propagation_is_exact_on_a_chain():
    link = [[5, 1], [2, 7]]
    model = jbn.markov_network(jbn.Factor({a: [0, 1], b: [0, 1]}, link) for a, b in ("AB", "CB", "CD"))
    beliefs = jbn.loopy_propagation(model, {"D": 0})
    assert_allclose(beliefs["A"], jbn.query(model, "A", {"D": 0}), atol=1e-4)
    assert_allclose(beliefs.log_partition, jbn.log_partition(model, {"D": 0}), rtol=1e-4)
    assert model.graph.separated("A", "D", given="C")
    assert not model.graph.separated("A", "D")
    assert model.graph.markov_blanket("B") == {"A", "C"}
    assert_allclose(jbn.blanket_posterior(model, "B", {"A": 0, "C": 1}), [10 / 17, 7 / 17], rtol=1e-6)


def test_from_a_bayesian_network():
    net = jbn.examples.student()
    model = jbn.markov_network(net)
    assert model.graph == net.dag.moral_graph()
    assert_allclose(jbn.joint(model), jbn.joint(net), atol=1e-7)
    assert_allclose([jbn.log_partition(model), jbn.information.kl_divergence(model, net)], 0, atol=1e-6)


def test_states_are_matched_by_label():
    model = jbn.markov_network([jbn.Factor({"A": ["x", "y"]}, [1, 3]), jbn.Factor({"A": ["y", "x"]}, [2, 1])])
    assert_allclose(jbn.query(model, "A"), [1 / 7, 6 / 7], rtol=1e-6)


@pytest.mark.slow
def test_fitting_potentials():
    truth, product = random_model(2)
    start = truth.constrain(0 * truth.unconstrain())
    rows = truth.from_codes(np.argwhere(product > 0))
    found = jbn.fit_gradient(start, rows, optax.adam(0.1), num_steps=300, weights=product[product > 0])
    assert found.converged
    assert_allclose(jbn.joint(found.network), product / product.sum(), atol=1e-4)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.big if name == "DBN_11.uai" else ()) for name in ANSWERED]
)
def test_the_competition(name):
    path = shared(f"files/uai/{name}")
    model = jbn.read(path)
    evidence = jbn.read_evidence(f"{path}.evid", model)
    words = iter(shared(f"files/uai/{name}.MAR").read_text().split()[2:])
    found = jbn.marginals(model, evidence)
    for v in model.variables:
        assert_allclose(found[v], [float(next(words)) for _ in range(int(next(words)))], atol=1e-4)
    right = float(shared(f"files/uai/{name}.PR").read_text().split()[1])
    assert_allclose(jbn.log_partition(model, evidence) / np.log(10), right, rtol=1e-4)


@pytest.mark.parametrize(
    "call",
    [
        lambda model: jbn.sample(KEY, model, 1),
        lambda model: jbn.likelihood_weighting(KEY, model, {}, 1),
        lambda model: jbn.estimate(KEY, model, {}, 1, method="rejection_sampling"),
        lambda model: jbn.fit(model, {"V0": [0]}),
        lambda model: jbn.fit_em(model, {"V0": [0]}),
        lambda model: jbn.causal.do(model, {"V0": 0}),
        lambda model: jbn.causal.back_door_set(model, "V0", "V1"),
    ],
)
def test_functions_that_need_a_direction(call):
    with pytest.raises(jbn.ArgumentError, match=r"needs (the|a) directed"):
        call(random_model(0)[0])


@pytest.mark.parametrize(
    ("factors", "message"),
    [
        ([jbn.Factor({"A": [0, 1]}, [1, -2])], "Factor 0, over 'A', holds -2"),
        ([jbn.Factor({"A": [0, 1]}, [1, np.inf])], "holds inf"),
        ([jbn.Factor({"A": [0, 1]}, [1, 1]), jbn.Factor({"A": [0, 2]}, [1, 1])], "'A' has the states"),
        ([], "at least one"),
        ([[1, 2]], "Factor objects"),
    ],
)
def test_errors(factors, message):
    with pytest.raises(jbn.Error, match=message):
        jbn.markov_network(factors)


def test_potentials_beyond_the_range_of_float32_are_not_lost_in_silence():
    with pytest.warns(jbn.AccuracyWarning, match="factor 0 runs from.*x64"):
        jbn.markov_network([jbn.Factor({"A": [0, 1]}, np.exp([-44.0, 44.0]))])
    for values in ([1e-50, 2e-50], [1e50, 1]):
        with pytest.raises(jbn.ModelError, match="beyond float32"):
            jbn.Factor({"A": [0, 1]}, values)
