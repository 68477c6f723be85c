"""Decisions are the same under `jit` and `vmap` as in a plain call, however small the probabilities."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from models import binary
from numpy.testing import assert_allclose

import jbn
from jbn import decision
from jbn.decision import Decision, Roles, Utility

modes = pytest.mark.parametrize("mode", [lambda f: f, jax.jit], ids=["concrete", "jit"])


def alarms(chance):
    """Acting is best only if all six alarms ring."""
    names, values = [f"A{i}" for i in range(6)], np.zeros((2,) * 7)
    values[..., 1], values[(1,) * 7] = -1, 1
    nodes = Decision("Act", [0, 1], parents=names), Utility("U", values, parents=[*names, "Act"])
    return decision.influence_diagram([*(binary(v, chance) for v in names), *nodes])


def gamble(values, chance=1e-9):
    nodes = Decision("Act", range(len(values))), Utility("U", values, parents=["Act", "Rare"])
    return decision.influence_diagram([binary("Rare", chance), binary("Sign", [0.5, 1], "Rare"), *nodes])


@pytest.mark.slow
@modes
def test_a_policy_is_right_for_the_rarest_observations(mode):
    stack = jax.tree.map(lambda *leaves: jnp.stack(leaves), alarms(1e-9), alarms(1e-30))
    choices = np.asarray(mode(jax.vmap(decision.solve))(stack).policies["Act"].choices)
    assert choices.reshape(2, 64).tolist() == [[0] * 63 + [1]] * 2
    assert mode(decision.solve)(alarms(1e-9)).policies["Act"]({f"A{i}": 1 for i in range(6)}) == "1"


@modes
def test_a_rare_event_decides_between_actions_that_are_otherwise_equal(mode):
    diagram = gamble([[1, 1], [1, 2], [-1e30, 0]])
    batch = mode(decision.solve)(diagram, diagram.network.encode({"Sign": [0, 1]}))
    assert batch.policies["Act"].choices.tolist() == [0, 1]
    assert mode(decision.solve)(diagram).policies["Act"]() == "1"


@modes
def test_small_differences_of_large_utilities(mode):
    diagram = gamble([[1000, 0], [999, 500]])
    value = mode(lambda diagram: decision.value_of_information(diagram, "Rare"))(diagram)
    assert value == pytest.approx(500e-9, rel=1e-4)
    utilities = [Utility("Base", 1000.0), Utility("U", [[0, -500], [-1, 0]], parents=["Fix", "Rare"])]
    net = jbn.network([binary("Rare", 1e-9), binary("Sign", [0.5, 1], "Rare"), binary("Fix", 0)])
    roles = Roles(testable=["Sign", "Rare"], operable="Fix")
    worth, bits = mode(lambda net: [decision.rank_tests(net, roles, goal).scores for goal in (utilities, "Fix")])(net)
    assert_allclose(worth, [0, 500e-9], rtol=1e-4, atol=1e-11)
    assert_allclose(bits, 0, atol=1e-14)


@modes
def test_a_tie_goes_to_the_first_action(mode):
    """Each action pays the same amounts, in another order of equally likely states."""
    rng = np.random.default_rng(0)
    values = rng.permuted(np.tile(rng.normal(size=7), (20, 5, 1)), axis=2)
    nodes = [jbn.Node(v, jbn.Table(np.full(n, 1 / n)), states=range(n)) for v, n in (("Seen", 20), ("Luck", 7))]
    act, utility = Decision("Act", range(5), parents=["Seen"]), Utility("U", values, parents=["Seen", "Act", "Luck"])
    assert not mode(decision.solve)(decision.influence_diagram([*nodes, act, utility])).policies["Act"].choices.any()


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_an_invalid_utility_gives_no_policy(value):
    diagram = gamble([[1, 1], [1, 2]])
    diagram.utilities["U"] = diagram.utilities["U"].at[1, 1].set(value)
    with pytest.raises(jbn.ModelError, match="'U' must be finite"):
        decision.solve(diagram)
    found = jax.jit(decision.solve)(diagram)
    assert np.isnan(found.expected_utility)
    with pytest.raises(jbn.ModelError, match="no policy for 'Act'"):
        found.policies["Act"]()


def test_a_negative_cost_gives_nan_under_a_trace():
    def scores(cost):
        dry = Utility("Dry", [10, 0], parents=["Wet"])
        return decision.rank_actions(jbn.examples.sprinkler(), Roles(operable={"Sprinkler": cost}), dry).scores

    assert np.isnan(jax.vmap(scores)(jnp.array([1.0, -1.0]))).tolist() == [[False] * 3, [False, True, True]]
