"""Which variables are observed, testable, operable or hidden."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jbn._arguments import require_mapping
from jbn._arrays import AnyArray, is_traced, nan_if
from jbn._errors import ArgumentError, wrong_kind
from jbn._graph import Names, as_names, disjoint
from jbn._model import Network, domain_of
from jbn._model.data import Cases, Data, Evidence, encode
from jbn._model.variables import scalar

Priced = Names | Mapping[str, AnyArray]
"""Names, or a mapping from names to costs."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Roles:
    """The state of a diagnosis: what has been seen, what can be tested or set and at what cost, and what cannot.

    `testable` and `operable` are names, or mappings from names to costs. By default every variable that is not
    hidden, observed or part of the goal can be tested, for free. A variable may be both testable and operable.

    >>> Roles(evidence={"Flow": "slow"}, testable={"Noise": 1}, operable="Pump").observe({"Noise": "loud"}).evidence
    {'Flow': 'slow', 'Noise': 'loud'}
    """

    evidence: Evidence = None
    testable: Priced | None = None
    operable: Priced = ()
    hidden: Names = ()

    def observe(self, results: Mapping[str, object]) -> "Roles":
        """Return these roles with more evidence. A test whose result is known is no longer ranked."""
        require_mapping(results, "observe", "{variable: label}")
        if isinstance(self.evidence, Data):
            return replace(self, evidence=self.evidence.observe(results))
        require_mapping({} if self.evidence is None else self.evidence, "observe, as the evidence so far,", "or Data")
        return replace(self, evidence={**(self.evidence or {}), **results})


class Situation(NamedTuple):
    """`Roles` that are checked against a network. `tests` and `operations` map variables to their costs."""

    data: Cases
    tests: dict[str, AnyArray]
    operations: dict[str, AnyArray]


def situation(net: Network, roles: Roles, goal: tuple[str, ...]) -> Situation:
    if not isinstance(roles, Roles):
        raise wrong_kind("The second argument must be jbn.decision.Roles", roles)
    data, operations = encode(domain_of(net), roles.evidence), _costs(roles.operable)
    [hidden] = disjoint(net.variables, hidden=roles.hidden)
    others = [v for v in net.variables if v not in hidden and v not in goal]
    tests = _costs(others if roles.testable is None else roles.testable)
    codes = None if is_traced(data.codes) else np.asarray(data.codes).reshape(-1, len(net.variables))
    observed = [net.variables[v] for v in data.maybe_observed if codes is not None and (codes[:, v] >= 0).all()]
    for role, names in (("evidence", observed), ("testable", list(tests)), ("operable", list(operations))):
        disjoint(net.variables, hidden=hidden, **{role: names})
    return Situation(data, {v: cost for v, cost in tests.items() if v not in observed}, operations)


def _costs(priced: Priced) -> dict[str, AnyArray]:
    costs = dict(priced) if isinstance(priced, Mapping) else dict.fromkeys(as_names(priced), 0)
    for name, cost in costs.items():
        if not is_traced(cost) and not (isinstance(plain := scalar(cost), numbers.Real) and 0 <= float(plain) < np.inf):
            raise ArgumentError(f"The cost of {name!r} must be a number that is not negative, not {cost!r}.")
    return {v: nan_if(~((x >= 0) & (x < np.inf)), x * 1.0) if is_traced(x) else x for v, x in costs.items()}
