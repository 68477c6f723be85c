"""Whether two variables can share a CPD, and which parameter of one is which of the other."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np

from jbn._arrays import Host
from jbn._cpd import CPD, Kind, Partitioned, cpd_of
from jbn._errors import ArgumentError, listing
from jbn._learning.statistics import is_fitted
from jbn._learning.ties.groups import refusal
from jbn._model.layout import Regressions, Structure


class Match(NamedTuple):
    """Where the parts of a follower's CPD lie in its leader's, counted from the start of each."""

    parameters: Host
    sign: int = 1
    """It is -1 for a logistic or probit CPD whose two states are in the other order."""
    rows: Host = np.zeros(1, int)
    """For a regression, the configurations of the discrete parents."""
    cells: Host = np.zeros(1, int)
    """The cells of its statistics: the configurations, or with a discrete child the (configuration, state) pairs."""


class Matcher(NamedTuple):
    structure: Structure
    regressions: Regressions
    custom_cpds: Mapping[int, CPD]

    def match(self, leader: int, follower: int) -> Match:
        orders = self._orders(leader, follower)
        if self._kind(leader) != self._kind(follower):
            first, second = self._kind_name(leader), self._kind_name(follower)
            cause = (
                f"their CPDs are a {first} and a {second}" if first != second else f"their {first} CPDs differ in form"
            )
            raise self._refusal(leader, follower, cause)
        one = self.regressions.of.get(follower)
        if one and not is_fitted(one):
            raise self._refusal(leader, follower, f"a {self._kind_name(leader)} has no parameters that a fit estimates")
        if one and one.kind.traits.is_linear:
            rows, cells, width = _flat_places(orders[: len(one.given)]), _flat_places(orders), np.arange(one.width)
            if one.kind is Kind.SOFTMAX:
                return Match(_flat_places([*orders, np.arange(len(one.inputs) + 1)]), 1, rows, cells)
            is_reversed = one.kind.has_discrete_child and orders[-1][0] == 1
            return Match(_flat_places([rows, width]), -1 if is_reversed else 1, rows, cells)
        if not one and follower not in self.structure.forms and follower not in self.custom_cpds:
            return Match(_flat_places(orders))
        if any((np.diff(order) < 0).any() for order in orders):
            raise self._refusal(
                leader,
                follower,
                f"they or their parents list the same states in another order, and a {self._kind_name(leader)} reads "
                "states by position. List them in one order",
            )
        return Match(np.arange(one.width if one else math.prod(self.structure.shapes[follower])))

    def _orders(self, leader: int, follower: int) -> list[Host]:
        """For each discrete member of the follower's family, the places of its states among its counterpart's."""
        domain, families, orders = self.regressions.domain, self.regressions.families, []
        for pair in zip(families[leader], families[follower], strict=True):
            names = [domain.by_position[v] for v in pair]
            first, second = map(domain.states_of, names)
            if set(first) != set(second):
                sides = (
                    f"{name!r} " + (f"has the states {listing(states)}" if states else "is continuous")
                    for name, states in zip(names, (first, second), strict=True)
                )
                lead = "" if pair[0] == leader else "their parents correspond in declared order, but "
                raise self._refusal(leader, follower, lead + " and ".join(sides))
            if first:
                places = {state: place for place, state in enumerate(first)}
                orders.append(np.array([places[state] for state in second]))
        return orders

    def _kind(self, v: int) -> object:
        if one := self.regressions.of.get(v):
            return "regression", one.kind
        if (custom := self.custom_cpds.get(v)) is not None:
            return "custom", jax.tree.structure(custom), [np.shape(leaf) for leaf in jax.tree.leaves(custom)]
        return self.structure.forms.get(v)

    def _kind_name(self, v: int) -> str:
        cpd: object
        if one := self.regressions.of.get(v):
            cpd = cpd_of(one.kind, one.rows(np.ones(self.regressions.length)), one.predictors)
        elif form := self.structure.forms.get(v):
            cpd = form.cpd(np.ones(self.structure.shapes[v]), self.structure.family(v))
        elif (cpd := self.custom_cpds.get(v)) is None:
            return "Table"
        return type(cpd.whole if isinstance(cpd, Partitioned) else cpd).__name__

    def _refusal(self, leader: int, follower: int, cause: str) -> ArgumentError:
        names = self.regressions.domain.by_position
        return refusal(names[leader], names[follower], cause)


def _flat_places(orders: Sequence[Host]) -> Host:
    """From a permutation of each axis of an array, that of its flat entries."""
    places = np.zeros(1, np.int64)
    for order in orders:
        places = (places[:, None] * len(order) + order).ravel()
    return places
