"""Joint tables as models, and the probability of propositions."""

import functools
import operator

import jax
import numpy as np
import oracle
import pytest
from models import binary, chain, random_data, random_network
from numpy.testing import assert_allclose

import jbn
from jbn import Is

CAVITY, TOOTHACHE = Is("Cavity", 1), Is("Toothache", 1)
DENTIST = jbn.Factor(
    {"Cavity": [1, 0], "Toothache": [1, 0], "Catch": [1, 0]},
    [[[0.108, 0.012], [0.072, 0.008]], [[0.016, 0.064], [0.144, 0.576]]],
)


def random_proposition(rng, net, depth):
    """A proposition, and where it is true in the joint."""
    if not depth:
        axis = rng.integers(len(net.variables))
        states = net.states(net.variables[axis])
        chosen = rng.random(len(states)) < 0.5
        shape = [-1 if i == axis else 1 for i in range(len(net.variables))]
        return Is(net.variables[axis], {s for s, c in zip(states, chosen, strict=True) if c}), chosen.reshape(shape)
    parts = [random_proposition(rng, net, rng.integers(depth)) for _ in range(rng.integers(2, 4))]
    join = [operator.and_, operator.or_][rng.integers(2)]
    proposition, truth = (functools.reduce(join, side) for side in zip(*parts, strict=True))
    return (~proposition, ~truth) if rng.random() < 0.3 else (proposition, truth)


@pytest.mark.parametrize("model", [DENTIST, 7 * DENTIST, jbn.examples.dentist()])
def test_dentist(model):
    assert_allclose(jbn.probability(model, TOOTHACHE), 0.2, rtol=1e-6)
    assert_allclose(jbn.probability(model, CAVITY | TOOTHACHE), 0.28, rtol=1e-6)
    assert_allclose(jbn.probability(model, ~CAVITY, TOOTHACHE), 0.4, rtol=1e-6)
    assert_allclose(jbn.probability(model, ~CAVITY, {"Toothache": 1}), 0.4, rtol=1e-6)
    assert_allclose(jbn.information.entropy(model, "Cavity"), 0.721928, rtol=1e-5)
    assert_allclose(jbn.information.mutual_information(model, "Cavity", "Toothache"), 0.152542, rtol=1e-5)
    assert_allclose(jbn.information.mutual_information(model, "Toothache", "Catch", "Cavity"), 0, atol=1e-7)


@pytest.mark.parametrize("seed", range(6))
def test_a_joint_table_answers_as_its_network_does(seed):
    rng = np.random.default_rng(seed)
    net = random_network(rng, 5)
    table, batch = jbn.joint(net), random_data(rng, net, 6)
    assert_allclose(table.values, oracle.joint(net, net.encode({})), atol=1e-7)
    for case in (batch[i] for i in range(6)):
        assert_allclose(jbn.log_prob(table, case), jbn.log_prob(net, case), atol=1e-5)
        if np.isfinite(jbn.log_prob(net, case)):
            assert_allclose(jbn.query(table, ["V3", "V1"], case), jbn.query(net, ["V3", "V1"], case), atol=1e-6)
            assert_allclose(jbn.marginals(table, case)["V2"], jbn.marginals(net, case)["V2"], atol=1e-6)
            assert_allclose(jbn.most_probable(table, case).log_prob, jbn.most_probable(net, case).log_prob, atol=1e-5)
        else:
            with pytest.raises(jbn.ImpossibleEvidenceError):
                jbn.query(table, "V0", case)


@pytest.mark.parametrize("method", ["elimination", "enumeration"])
def test_a_joint_table_in_a_batch(method):
    found = jbn.query(DENTIST, "Cavity", {"Toothache": [1, 0, None]}, method=method)
    assert_allclose(found.values[:, 0], [0.6, 0.1, 0.2], rtol=1e-5)


def test_gradient_in_a_joint_table():
    def plain(table):
        return table.values[0].sum() / (table.values.sum() - table.values[1, 1, 1])

    anything = CAVITY | TOOTHACHE | Is("Catch", 1)
    found = jax.grad(lambda table: jbn.probability(table, CAVITY, anything))(DENTIST)
    assert_allclose(found.values, jax.grad(plain)(DENTIST).values, atol=1e-5)


def test_conditional_tables_and_bayes_rule():
    effect = DENTIST.conditional("Toothache", given="Cavity")
    assert effect.variables == ("Cavity", "Toothache")
    assert_allclose(effect.values, [[0.6, 0.4], [0.1, 0.9]], rtol=1e-6)
    cause = effect.invert(jbn.Factor({"Cavity": [0, 1]}, [0.8, 0.2]))
    assert cause.variables == ("Toothache", "Cavity")
    assert_allclose(cause.values, DENTIST.conditional("Cavity", "Toothache").values, rtol=1e-6)
    assert jbn.Factor({"A": [0, 1], "B": [0, 1]}, [[0, 0], [1, 3]]).conditional("B", "A").values[0].tolist() == [0, 0]
    with pytest.raises(jbn.ModelError, match="rows do not sum to 1"):
        DENTIST.invert(jbn.Factor({"Cavity": [0, 1]}, [0.8, 0.2]))


@pytest.mark.parametrize("seed", range(40))
def test_random_propositions(seed):
    rng = np.random.default_rng(seed)
    net = random_network(rng, 6)
    joint = oracle.joint(net, net.encode({}))
    (asked, truth), (given, allowed) = (random_proposition(rng, net, rng.integers(4)) for _ in range(2))
    assert_allclose(jbn.probability(net, asked), (joint * truth).sum(), atol=1e-6)
    if (joint * allowed).any():
        right = (joint * allowed * truth).sum() / (joint * allowed).sum()
        assert_allclose(jbn.probability(net, asked, given), right, atol=1e-6)
    else:
        with pytest.raises(jbn.ImpossibleEvidenceError, match="proposition"):
            jbn.probability(net, asked, given)


@pytest.mark.parametrize("length", [30, 300])
def test_a_long_disjunction_in_any_order(length):
    order = np.random.default_rng(0).permutation(length) + 1
    some = functools.reduce(operator.or_, [Is(f"X{i}", 1) for i in order])
    assert_allclose(jbn.probability(chain(length), some), 1 - 0.5 * 0.99 ** (length - 1), rtol=1e-5)
    assert_allclose(
        jbn.probability(chain(length), Is("X1", 1), some), 0.5 / (1 - 0.5 * 0.99 ** (length - 1)), rtol=1e-5
    )


def test_a_rare_disjunction_keeps_its_digits():
    net = jbn.network([binary(f"X{i}", 1e-20) for i in range(30)])
    assert_allclose(
        jbn.probability(net, functools.reduce(operator.or_, [Is(v, 1) for v in net.variables])), 3e-19, 1e-5
    )


def test_a_formula_that_reuses_its_parts():
    net, odd = jbn.network([binary(f"X{i}", 0.1) for i in range(30)]), Is("X0", 1)
    for v in net.variables[1:]:
        odd = (odd & Is(v, 0)) | (~odd & Is(v, 1))
    assert_allclose(jbn.probability(net, odd), (1 - 0.8**30) / 2, rtol=1e-5)


def test_a_batch_of_evidence_under_jit():
    net = jbn.examples.sprinkler()
    data = net.encode({"Wet": [1, 1], "Sprinkler": [1, 0], "Rain": [None, 0]})
    found = jax.jit(jbn.probability)(net, Is("Rain", 1) | Is("Cloudy", 1), data)
    assert_allclose(found, [1 - (0.18 + 0) / (0.18 + 0.0495 + 0.009 + 0.0396), np.nan], rtol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jbn.probability(DENTIST, Is("Cavty", 1)), "Did you mean 'Cavity'"),
        (lambda: jbn.probability(DENTIST, Is("Cavity", 2)), "not a state of 'Cavity'"),
        (lambda: jbn.probability(DENTIST, {"Cavity": 1}), "made of jbn.Is"),
        (lambda: jbn.probability(DENTIST, TOOTHACHE, CAVITY & ~CAVITY), "probability zero"),
        (lambda: CAVITY or TOOTHACHE, "no truth value"),
        (lambda: CAVITY & "Toothache", "Only propositions"),
        (lambda: Is("Cavity", [0, 1]), "set of labels"),
        (lambda: Is("Cavity", None), "set of labels"),
        (lambda: jbn.query(jbn.Factor({"A": [0, 1]}, [1, -1]), "A"), "no distribution"),
        (lambda: jbn.query(jbn.Factor({"A": [0, 1]}, [[1, 1]]), "A"), "batch of factors"),
        (lambda: DENTIST.conditional("Cavity", ["Cavity"]), "must not overlap"),
        (lambda: jbn.joint(chain(60)), "joint posterior of 60 variables"),
    ],
)
def test_errors(call, message):
    with pytest.raises(jbn.Error, match=message):
        call()
