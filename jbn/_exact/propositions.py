"""The probability of a proposition, whose formula joins the model as small factors.

Each `or` gets one auxiliary variable: which of its operands is the first true one. However the operands lie in the
graph, that multiplies the cost by about their number at most. A cascade of gates could tie distant parts together, and
one minus the probability of the opposite would lose a small answer to rounding.
"""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from jbn._arrays import Host
from jbn._budget import MEMORY_BUDGET
from jbn._errors import ArgumentError, ImpossibleEvidenceError
from jbn._exact.joint_posteriors import chance
from jbn._model import Is, Junction, Model, Not, Proposition, checked_domain_of, expansion_of, terms_of
from jbn._model.data import Cases, Columns, Evidence, assemble, encode
from jbn._model.layout import Expansion, Potential
from jbn._model.variables import Domain

_MAX_OPERANDS = 128
"""The factors of one `or` grow with the square of its operands, so a longer one is nested."""


def probability(
    net: Model, proposition: Proposition, given: Proposition | Evidence = None, *, memory_budget: float = MEMORY_BUDGET
) -> jax.Array:
    """Return P(proposition | given), where `given` is another proposition, or evidence of any kind.

    >>> import jbn
    >>> net, cavity, toothache = jbn.examples.dentist(), jbn.Is("Cavity", 1), jbn.Is("Toothache", 1)
    >>> print(f"{probability(net, cavity | toothache):.2f} {probability(net, ~cavity, given=toothache):.2f}")
    0.28 0.40
    """
    domain = checked_domain_of(net)
    check_proposition(proposition)
    formula = _Formula(domain, expansion_of(net))
    data = formula.assume(given) if isinstance(given, Proposition) else encode(domain, given)
    event = formula.event(proposition)
    try:
        return chance(formula.expansion(), *event, data, memory_budget)
    except ImpossibleEvidenceError:
        if not isinstance(given, Proposition):
            raise
        raise ImpossibleEvidenceError(
            "The proposition in `given` has probability zero, so nothing can be conditioned on it."
        ) from None


def check_proposition(proposition: object) -> None:
    if not isinstance(proposition, Proposition):
        raise ArgumentError(f"A proposition is made of jbn.Is(variable, label), &, | and ~. Got {proposition!r}.")


class _Event(NamedTuple):
    variable: int
    states: Host
    """Which states of the variable make it true."""

    def opposite(self, flip: bool = True) -> "_Event":
        return _Event(self.variable, self.states ^ flip)


class _Formula:
    def __init__(self, domain: Domain, model: Expansion) -> None:
        self._domain, self._model = domain, model
        self._sizes: list[int] = []
        self._potentials: list[Potential] = []
        self._events: dict[Proposition, _Event] = {}

    def expansion(self) -> Expansion:
        return self._model.extended(self._sizes, self._potentials)

    def assume(self, proposition: Proposition) -> Cases:
        """What the proposition says of single variables becomes evidence, which cuts the graph."""
        allowed: dict[int, Host] = {}
        for v, states in self._conjuncts(proposition, False):
            allowed[v] = allowed.get(v, True) & states
        columns = Columns()
        for v, states in allowed.items():
            if v >= len(self._domain.variables):
                self._potentials.append(((v,), states * 1.0))
            elif states.sum() == 1:
                columns.codes[v] = int(states.argmax())
            else:
                columns.weights[v] = states * 1.0
        return assemble(self._domain, columns)

    def event(self, proposition: Proposition) -> _Event:
        if isinstance(proposition, Not):
            return self.event(proposition.operand).opposite()
        if isinstance(proposition, Is):
            variable, labels = terms_of(proposition)
            v = self._domain.position(variable)
            codes = [self._domain.code(v, label) for label in labels]
            return _Event(v, np.isin(np.arange(self._domain.sizes[v]), codes))
        assert isinstance(proposition, Junction)
        if proposition not in self._events:
            flip = proposition.needs_all
            operands = [self.event(operand).opposite(flip) for operand in proposition.operands]
            self._events[proposition] = self._any(operands).opposite(flip)
        return self._events[proposition]

    def _conjuncts(self, proposition: Proposition, negated: bool) -> Iterator[_Event]:
        if isinstance(proposition, Not):
            yield from self._conjuncts(proposition.operand, not negated)
        elif isinstance(proposition, Junction) and proposition.needs_all != negated:
            for operand in proposition.operands:
                yield from self._conjuncts(operand, negated)
        else:
            yield self.event(proposition).opposite(negated)

    def _any(self, events: list[_Event]) -> _Event:
        merged: dict[int, Host] = {}
        for v, states in events:
            merged[v] = merged.get(v, False) | states
        events = [_Event(v, merged[v]) for v in sorted(merged)]
        if len(events) == 1:
            return events[0]
        if len(events) > _MAX_OPERANDS:
            rank = {name: i for i, name in enumerate(self._model.structure.dag.order)}
            places = dict(enumerate(map(rank.__getitem__, self._domain.variables)))
            events.sort(key=lambda event: places.get(event.variable, event.variable))
            return self._any([self._any(events[i : i + _MAX_OPERANDS]) for i in range(0, len(events), _MAX_OPERANDS)])
        selector, first_true = len(self._model.structure.families) + len(self._sizes), np.arange(len(events) + 1)
        self._sizes.append(len(first_true))
        for i, (v, states) in enumerate(events):
            agrees = (first_true[:, None] < i) | ((first_true[:, None] == i) == states)
            self._potentials.append(((selector, v), agrees * 1.0))
        return _Event(selector, first_true < len(events))
