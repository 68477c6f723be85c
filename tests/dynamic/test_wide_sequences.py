"""Sequences, decisions and derivatives: a concrete batch is answered whenever each of its rows would be."""

import numpy as np
import pytest
from hybrids import normal
from models import binary
from numpy.testing import assert_allclose

import jbn
from jbn import decision, dynamic, sensitivity
from jbn.dynamic import Previous


@pytest.mark.slow
@pytest.mark.big
def test_sequences_that_each_measure_another_sensor():
    """Each sensor depends on eight switches of its own, and on one level. Together they have 2^24 components."""
    switches = [[f"S{i}_{j}" for j in range(8)] for i in range(3)]
    sensors = [normal(f"X{i}", [1], 0, 1, *own, "Level") for i, own in enumerate(switches)]
    later = [binary("Mode", [0.125, 0.75], Previous("Mode")), normal("Level", [], [0, 2], 1, "Mode")]
    dbn = dynamic.network(
        [binary("Mode", 0.5)], [*later, *(binary(v, 0.5) for v in np.ravel(switches).tolist()), *sensors]
    )
    readings = [[0.5, 2.0, -1.0], [3.0], [1.0, 0.0]]
    batch = [{f"X{i}": x} for i, x in enumerate(readings)]
    plain = dynamic.hidden_markov([0.5, 0.5], dbn["Mode"].probs, jbn.LinearGaussian([], [0, 2], np.sqrt(2)))
    right = dynamic.smooth(plain, [{"Observation": x} for x in readings])
    found = dynamic.smooth(dbn, batch, targets=["Mode", "Level"])
    assert_allclose(found["Mode"], right["State"], atol=1e-6)
    assert_allclose(found.log_evidence, right.log_evidence, rtol=1e-6)
    assert_allclose(found["Level"].mean[1], [1.5 + right["State"][1, 0, 1], np.nan, np.nan], rtol=1e-6)
    with pytest.raises(jbn.IntractableError, match="sequence 1 of the batch"):
        dynamic.log_prob(dbn, [batch[0], {f"X{i}": [0.0] for i in range(3)}])


@pytest.fixture(scope="module")
def gaps():
    """A random graph of 120 variables, and cases that each miss a few cells, but together all of them."""
    rng, nodes = np.random.default_rng(0), []
    for v in range(120):
        parents = [f"V{p}" for p in rng.permutation(v)[:3]]
        nodes.append(binary(f"V{v}", rng.uniform(0.1, 0.9, 2 ** len(parents)), *parents))
    codes = np.where(rng.permutation(120) % 4 == np.arange(4)[:, None], -1, rng.integers(0, 2, (4, 120)))
    codes[:, 0] = -1
    return nodes, {f"V{v}": [None if x < 0 else x for x in column] for v, column in enumerate(codes.T.tolist())}


def test_a_batch_of_decisions(gaps):
    nodes, evidence = gaps
    guess = decision.Decision("Guess", [0, 1]), decision.Utility("Right", np.eye(2), parents=["Guess", "V0"])
    found = decision.solve(decision.influence_diagram([*nodes, *guess]), evidence)
    posteriors = jbn.marginals(jbn.network(nodes), evidence, targets="V0")["V0"]
    assert_allclose(found.expected_utility, posteriors.max(1), rtol=1e-6)
    assert found.policies["Guess"].choices.tolist() == posteriors.argmax(1).tolist()


@pytest.mark.big
def test_a_batch_of_derivatives(gaps):
    """The posterior odds of a root are proportional to its prior odds."""
    net, evidence = jbn.network(gaps[0]), gaps[1]
    found = sensitivity.derivatives(net, jbn.Is("V0", 1), evidence)
    posteriors = jbn.marginals(net, evidence, targets="V0")["V0"]
    assert_allclose(found["V0"][:, 1], posteriors.prod(1) / net.table("V0").prod(), rtol=1e-4)
