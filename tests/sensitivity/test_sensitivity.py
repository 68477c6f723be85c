import jax
import numpy as np
import pytest
from models import binary, random_network
from numpy.testing import assert_allclose

import jbn
from jbn import Is, sensitivity

SPRINKLER, RAIN = jbn.examples.sprinkler(), Is("Rain", 1)


def posterior_after(net, variable, entry, value, truth, allowed):
    """In float64, from the joint, with one entry set and the rest of its row in proportion."""
    operands = []
    for i, v in enumerate(net.variables):
        table = np.array(net.table(v), float)
        table /= table.sum(-1, keepdims=True)
        if v == variable:
            row, others = table[entry[:-1]], np.arange(table.shape[-1]) != entry[-1]
            shares = row * others if (row * others).any() else others
            row[:] = np.where(others, shares / shares.sum() * (1 - value), value)
        operands += [table, [*map(net.variables.index, net.parents(v)), i]]
    joint = np.einsum(*operands, list(range(len(net.variables)))) * allowed
    return (joint * truth).sum() / joint.sum()


def first_state(net, variable):
    shape = [-1 if v == variable else 1 for v in net.variables]
    return (np.arange(len(net.states(variable))) == 0).reshape(shape)


@pytest.mark.parametrize("seed", [pytest.param(1, marks=pytest.mark.big), pytest.param(3, marks=pytest.mark.big), 4])
def test_against_finite_differences(seed):
    net = random_network(np.random.default_rng(seed), 5)
    either, truth = Is("V0", "s0") | ~Is("V2", "s0"), first_state(net, "V0") | ~first_state(net, "V2")
    weights = np.arange(1.0, 1 + len(net.states("V4")))
    allowed = weights.reshape(first_state(net, "V4").shape)
    found = sensitivity.derivatives(net, either, {"V4": jbn.Likelihood(weights)})
    for v in net.variables:
        for entry, old in np.ndenumerate(np.asarray(net.table(v), float)):
            ends = (
                [posterior_after(net, v, entry, old + h, truth, allowed) for h in (-1e-6, 1e-6)]
                if len(net.states(v)) > 1
                else [0, 0]
            )
            assert_allclose(found[v][entry], np.diff(ends)[0] / 2e-6, atol=2e-5)


def test_an_entry_near_one_keeps_its_digits():
    net = jbn.network([binary("A", 1e-9), binary("B", [1e-9, 1], "A")])
    assert_allclose(sensitivity.derivatives(net, Is("A", 1), {"B": 1})["A"], [-2.5e8, 2.5e8], rtol=1e-4)


def test_ranking_parameters_and_new_evidence_compiles_nothing(compilations):
    ranking = sensitivity.rank_parameters(SPRINKLER, RAIN, {"Wet": 1})
    compilations.clear()
    found = sensitivity.derivatives(SPRINKLER, RAIN, {"Cloudy": 1})
    assert not compilations
    assert_allclose(found["Rain"], [[0, 0], [-1, 1]], atol=1e-6)
    sizes = [abs(float(ranking[parameter])) for parameter in ranking]
    assert sizes == sorted(sizes, reverse=True)
    assert len(sizes) == 18


def test_a_batch_with_an_impossible_case():
    found = sensitivity.derivatives(SPRINKLER, RAIN, {"Wet": [1, None], "Sprinkler": [0, None], "Rain": [0, None]})
    assert_allclose(found["Cloudy"], [[np.nan, np.nan], [-0.6, 0.6]], atol=1e-6)


@pytest.mark.parametrize(
    "wanted", [0.6, *(pytest.param(wanted, marks=pytest.mark.big) for wanted in (0.05, 0.75, 0.95))]
)
def test_the_smallest_change_against_a_search(wanted):
    truth, allowed = ~first_state(SPRINKLER, "Rain"), ~first_state(SPRINKLER, "Wet")
    grid, sizes = np.linspace(0, 1, 401), []
    for v in SPRINKLER.variables:
        for entry, old in np.ndenumerate(np.asarray(SPRINKLER.table(v))):
            gaps = np.array([posterior_after(SPRINKLER, v, entry, x, truth, allowed) - wanted for x in grid])
            sizes += abs(grid[:-1][gaps[1:] * gaps[:-1] <= 0] - old).tolist()
    if not sizes:
        with pytest.raises(jbn.ArgumentError, match="No change of one entry"):
            sensitivity.smallest_change(SPRINKLER, RAIN, wanted, {"Wet": 1})
        return
    change = sensitivity.smallest_change(SPRINKLER, RAIN, wanted, {"Wet": 1})
    assert_allclose(jbn.probability(change.network, RAIN, {"Wet": 1}), wanted, rtol=1e-5)
    assert_allclose(abs(change.new - change.old), min(sizes), atol=0.003)


def test_a_change_in_log_odds_leaves_zeros_alone_and_can_be_traced():
    def tuned(wanted):
        return sensitivity.smallest_change(SPRINKLER, RAIN, wanted, {"Wet": 1}, variables="Wet", measure="log_odds")

    change = tuned(0.65)
    assert change.parameter.variable == "Wet"
    assert 0 < change.old < 1
    assert_allclose(jbn.probability(change.network, RAIN, {"Wet": 1}), 0.65, rtol=1e-5)
    assert_allclose(jax.vmap(tuned)(np.array([0.65, 0.0])).new, [change.new, np.nan], rtol=1e-4)


def test_ranking_observations():
    evidence = {"Wet": 1, "Sprinkler": 1, "Cloudy": jbn.Likelihood([1, 1.1])}
    ranking = sensitivity.rank_observations(SPRINKLER, RAIN, evidence)
    assert list(ranking) == ["Sprinkler", "Wet", "Cloudy"]
    for v in evidence:
        without = jbn.probability(SPRINKLER, RAIN, {**evidence, v: None})
        assert_allclose(ranking[v], jbn.probability(SPRINKLER, RAIN, evidence) - without, atol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sensitivity.derivatives(SPRINKLER, "Rain"), "made of jbn.Is"),
        (lambda: sensitivity.derivatives(SPRINKLER, RAIN, {"Wet": 1, "Rain": 0, "Sprinkler": 0}), "probability zero"),
        (lambda: sensitivity.rank_observations(SPRINKLER, RAIN, {}), "no observation"),
        (lambda: sensitivity.smallest_change(SPRINKLER, RAIN, 1.5), "must be a probability"),
        (lambda: sensitivity.smallest_change(SPRINKLER, RAIN, 0.9, variables="Wet"), "No change of one entry"),
    ],
)
def test_errors(call, message):
    with pytest.raises(jbn.Error, match=message):
        call()


def test_batches_in_one_bucket_compile_once(compilations):
    sensitivity.derivatives(SPRINKLER, RAIN, {"Wet": np.ones(20, int)})
    jbn.probability(SPRINKLER, RAIN, {"Wet": np.ones(20, int)})
    compilations.clear()
    for shape in (17,), (19,), (3, 6):
        wet = np.arange(np.prod(shape)).reshape(shape) % 2
        slopes = sensitivity.derivatives(SPRINKLER, RAIN, {"Wet": wet})
        assert np.shape(slopes["Cloudy"]) == (*shape, 2)
        assert_allclose(slopes.probability, jbn.probability(SPRINKLER, RAIN, {"Wet": wet}), atol=1e-6)
    assert not compilations
