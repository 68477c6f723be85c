"""The best next test, and the best action."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from jbn._arrays import AnyArray, is_traced, namespace
from jbn._errors import ArgumentError, listing
from jbn._exact.joints import Joints, joints
from jbn._exact.question import MEMORY_BUDGET, domain_of
from jbn._graph.names import Names, as_names, disjoint
from jbn._model.conversion import encode
from jbn._model.network import Network
from jbn._model.ranking import Ranking
from jbn.decision._aftermath import aftermath
from jbn.decision._diagram import Utility, values_of
from jbn.decision._roles import Roles, Situation, situation
from jbn.decision._solving import expectations
from jbn.information import shared_nats

Utilities = Utility | Sequence[Utility]


class Action(NamedTuple):
    """Setting a variable to a state. With None for both, it is doing nothing."""

    variable: str | None
    state: str | None

    def __str__(self) -> str:
        return "(nothing)" if self.variable is None else f"{self.variable}={self.state}"


def rank_tests(net: Network, roles: Roles, goal: Names | Utilities, *, memory_budget: float = MEMORY_BUDGET) -> Ranking:
    """Rank the testable variables. All are judged together, and not one query at a time.

    If the goal names variables, the score is the bits that a test is expected to give about them, or with costs the
    bits for each unit of cost. If it is one `Utility` or several, the score is how much seeing the result first adds
    to the best of `rank_actions`, less the test's cost.

    >>> import jbn
    >>> rank_tests(jbn.examples.student(), Roles(evidence={"Letter": 0}, hidden="Grade"), "Intelligence").best
    'SAT'
    """
    domain, goals = domain_of(net), as_names(goal)  # type: ignore[arg-type]
    by_utility = any(isinstance(part, Utility) for part in goals)
    [targets] = [()] if by_utility else disjoint(net.variables, goal=goals, required="goal")
    now = situation(net, roles, targets)
    if not now.tests:
        raise ArgumentError("Nothing is left to test: every testable variable is observed.")
    if by_utility:
        found, _, (plain, *informed) = _worth(net, now, goals, list(now.tests), memory_budget)
        gains = [table.max(-1).sum(-1) - plain.max(-1) for table in informed]
        scores = [namespace(x).where(x < 0, 0, x) - cost for x, cost in zip(gains, now.tests.values(), strict=True)]
        return _ranking(found, scores, tuple(now.tests), ("test", "value less cost"))

    disjoint(net.variables, goal=targets, testable=list(now.tests))
    scopes = [domain.positions([*targets, test]) for test in now.tests]
    found = joints(net._expansion, scopes, now.data, memory_budget)
    scores = [shared_nats(t.reshape(*now.data.shape, 1, -1, t.shape[-1])) / math.log(2) for t in found.tables]
    free = [test for test, cost in now.tests.items() if not is_traced(cost) and not cost]
    if len(free) == len(scores):
        return _ranking(found, scores, tuple(now.tests), ("test", "bits"))
    if free:
        raise ArgumentError(f"Tests are ranked by bits for each unit of cost, so {listing(free)} needs a cost above 0.")
    scores = [bits / cost for bits, cost in zip(scores, now.tests.values(), strict=True)]
    return _ranking(found, scores, tuple(now.tests), ("test", "bits / cost"))


def rank_actions(net: Network, roles: Roles, utility: Utilities, *, memory_budget: float = MEMORY_BUDGET) -> Ranking:
    """Rank doing nothing, and setting one operable variable to one state, by the expected utility less the cost.

    The evidence is from before the action. Afterwards each variable keeps its state as far as its table allows, given
    what its parents have become.

    >>> import jbn
    >>> dry = Utility("Dry", [10, 0], parents=["Wet"])
    >>> rank_actions(jbn.examples.sprinkler(), Roles(evidence={"Wet": 1}, operable={"Sprinkler": 1}), dry)
    action       utility less cost
    Sprinkler=0  2.0459
    (nothing)    0
    Sprinkler=1  -1
    """
    domain_of(net)
    found, actions, [table] = _worth(net, situation(net, roles, ()), as_names(utility), [], memory_budget)  # type: ignore[arg-type]
    return Ranking(found.result(table), actions, ("action", "utility less cost"))


def _worth(
    net: Network, now: Situation, utilities: Sequence[Any], tests: Sequence[str], budget: float
) -> tuple[Joints, tuple[Action, ...], list[AnyArray]]:
    """The worth of each action `[..., actions]`, and for each test P(result) times that, `[..., results, actions]`."""
    if not utilities or not all(isinstance(utility, Utility) for utility in utilities):
        raise ArgumentError("Expected a Utility or a list of them, such as Utility('Dry', [1, 0], parents=['Wet']).")
    if not now.operations:
        raise ArgumentError("No variable is operable, so there is no action to choose. Name some in Roles.")
    parts = [(as_names(utility.parents), values_of(utility, net)) for utility in utilities]
    groups = [(), *((v,) for v in net._domain.positions(tests))]
    found, idle = expectations(net, groups, [(net._domain.positions(p), x) for p, x in parts], now.data, budget)
    actions, columns = [Action(None, None)], [[table[..., None] for table in idle]]
    for variable, cost in now.operations.items():
        outcomes = [v for parents, _ in parts for v in parents]
        both, later = aftermath(net, variable, outcomes, [*now.data.observed, *tests])
        position, states = both._domain.position(later[variable]), net.states(variable)
        payoffs = [(both._domain.positions([later.get(v, v) for v in parents]), x) for parents, x in parts]
        payoffs.append(((), -namespace(cost).asarray(cost * 1.0)))
        data = encode(both._domain, now.data)
        tables = expectations(both, [(*group, position) for group in groups], payoffs, data, budget)[1]
        actions += [Action(variable, state) for state in states]
        columns.append([table * len(states) for table in tables])  # each state was tried with equal chance
    return found, tuple(actions), [namespace(*row).concatenate(row, -1) for row in zip(*columns, strict=True)]


def _ranking(found: Joints, scores: Sequence[AnyArray], tests: tuple[str, ...], header: tuple[str, str]) -> Ranking:
    return Ranking(found.result(namespace(*scores).stack(scores, -1)), tests, header)
