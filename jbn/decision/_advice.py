"""The best next test, and the best action."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jbn._arrays import AnyArray, has_tracers, is_traced, namespace
from jbn._budget import MEMORY_BUDGET
from jbn._errors import ArgumentError, listing
from jbn._exact import Joints, joints
from jbn._graph import Names, as_names, disjoint
from jbn._model import Network, directed_domain_of, domain_of, dtype_of, expansion_of, tabulated
from jbn._model.data import Cases, encode
from jbn._model.results import Ranking
from jbn._runtime import in_float64, to_device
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
    directed_domain_of(net)
    goals = as_names(goal)  # type: ignore[arg-type]
    by_utility = any(isinstance(part, Utility) for part in goals)
    [targets] = [()] if by_utility else disjoint(net.variables, goal=goals, required="goal")
    now = situation(net, roles, targets)
    if not now.tests:
        raise ArgumentError("Nothing is left to test: every testable variable is observed.")
    tests, costs = tuple(now.tests), list(now.tests.values())
    if by_utility:
        return Ranking(_scores(net, now, goals, tests, memory_budget), tests, ("test", "value less cost"))

    disjoint(net.variables, goal=targets, testable=tests)
    free = [test for test, cost in now.tests.items() if not is_traced(cost) and not cost]
    if 0 < len(free) < len(tests):
        raise ArgumentError(f"Tests are ranked by bits for each unit of cost, so {listing(free)} needs a cost above 0.")
    bits, divisors = partial(_bits, targets, tests, memory_budget), [1] * len(tests) if free else costs
    if has_tracers(net, now):
        scores = in_float64(bits, (tabulated(net, keep_compact=True), now.data, divisors), dtype_of(net))
    else:  # this is in float64 as it is, and the network keeps its caches
        scores = to_device(bits(net, now.data, divisors).astype(dtype_of(net)))
    return Ranking(scores, tests, ("test", "bits" if free else "bits / cost"))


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
    directed_domain_of(net)
    now = situation(net, roles, ())
    scores = _scores(net, now, as_names(utility), (), memory_budget)  # type: ignore[arg-type]
    actions = Action(None, None), *(Action(v, state) for v in now.operations for state in net.states(v))
    return Ranking(scores, actions, ("action", "utility less cost"))


def _bits(
    targets: Sequence[str], tests: Sequence[str], budget: float, net: Network, data: Cases, costs: Sequence[Any]
) -> AnyArray:
    found = joints(expansion_of(net), [domain_of(net).positions([*targets, test]) for test in tests], data, budget)
    nats = [shared_nats(table.reshape(*data.shape, 1, -1, table.shape[-1])) for table in found.tables]
    scores = [x / math.log(2) / cost for x, cost in zip(nats, costs, strict=True)]
    return found.marked(namespace(*scores).stack(scores, -1))


def _scores(net: Network, now: Situation, utilities: Sequence[Any], tests: Sequence[str], budget: float) -> jax.Array:
    """The value of each test less its cost, or with no tests the worth of each action."""
    if not utilities or not all(isinstance(utility, Utility) for utility in utilities):
        raise ArgumentError("Expected a Utility or a list of them, such as Utility('Dry', [1, 0], parents=['Wet']).")
    if not now.operations:
        raise ArgumentError("No variable is operable, so there is no action to choose. Name some in Roles.")
    parents, operable = [as_names(utility.parents) for utility in utilities], list(now.operations)

    def scores(net: Network, now: Situation, values: list[AnyArray]) -> AnyArray:
        parts, operations = list(zip(parents, values, strict=True)), {v: now.operations[v] for v in operable}
        found, (plain, *informed) = _worth(net, now.data, operations, parts, tests, budget)
        if not tests:
            return found.marked(plain)
        gains = [table.max(-1).sum(-1) - plain.max(-1) for table in informed]
        gains = [namespace(x).where(x < 0, 0, x) - now.tests[test] for x, test in zip(gains, tests, strict=True)]
        return found.marked(namespace(*gains).stack(gains, -1))

    values = [values_of(utility, net) for utility in utilities]
    result: jax.Array = in_float64(scores, (tabulated(net, keep_compact=True), now, values), dtype_of(net))
    return result


def _worth(
    net: Network,
    data: Cases,
    operations: dict[str, Any],
    parts: Sequence[tuple[Sequence[str], AnyArray]],
    tests: Sequence[str],
    budget: float,
) -> tuple[Joints, list[AnyArray]]:
    """The worth of each action `[..., actions]`, and for each test P(result) times that, `[..., results, actions]`.

    `parts` are each utility's parents and values.
    """
    groups = [(), *((v,) for v in domain_of(net).positions(tests))]
    found, idle = expectations(net, groups, [(domain_of(net).positions(p), x) for p, x in parts], data, budget)
    columns = [[table[..., None] for table in idle]]
    for variable, cost in operations.items():
        outcomes = [v for parents, _ in parts for v in parents]
        both, later = aftermath(net, variable, outcomes, [*data.observed, *tests])
        position, count = domain_of(both).position(later[variable]), len(net.states(variable))
        payoffs = [(domain_of(both).positions([later.get(v, v) for v in parents]), x) for parents, x in parts]
        payoffs.append(((), -namespace(cost).asarray(cost, np.float64)))
        acted = [(*group, position) for group in groups]
        tables = expectations(both, acted, payoffs, encode(domain_of(both), data), budget)[1]
        columns.append([table * count for table in tables])  # each state was tried with equal chance
    return found, [namespace(*row).concatenate(row, -1) for row in zip(*columns, strict=True)]
