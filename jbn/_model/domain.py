"""A set of discrete variables with their states: what data and results need to know about a network."""

import itertools
import weakref
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from jbn._arrays import Host
from jbn._errors import ArgumentError, EvidenceError, listing, unknown_variable
from jbn._graph.names import as_names
from jbn._model.labels import MISSING, Matcher, is_missing

_interned: "weakref.WeakValueDictionary[object, Domain]" = weakref.WeakValueDictionary()


def domain(variables: tuple[str, ...], states: tuple[tuple[str, ...], ...]) -> "Domain":
    """Return the one `Domain` with this content, so that JAX can compare domains by identity."""
    return _interned.get((variables, states)) or _interned.setdefault((variables, states), Domain(variables, states))


class Domain:
    """Variables and their states, with the look-ups between names and positions. Build it with `domain`."""

    def __init__(self, variables: tuple[str, ...], states: tuple[tuple[str, ...], ...]) -> None:
        self.variables = variables
        self.states = states
        self.sizes = tuple(map(len, states))
        self._positions = {variable: position for position, variable in enumerate(variables)}
        self._matchers: dict[int, Matcher] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return domain, (self.variables, self.states)

    def __repr__(self) -> str:
        return f"Domain({listing(self.variables, 4)})"

    def __contains__(self, variable: object) -> bool:
        return variable in self._positions

    @cached_property
    def offsets(self) -> tuple[int, ...]:
        """Where each variable's states start when all states are laid end to end, and the total."""
        return (0, *itertools.accumulate(self.sizes))

    @cached_property
    def code_dtype(self) -> np.dtype[Any]:
        """The smallest signed integer type that holds every code."""
        return np.min_scalar_type(-max((1, *self.sizes)))

    @cached_property
    def headers(self) -> Matcher:
        return Matcher(self.variables)

    def position(self, variable: str) -> int:
        try:
            return self._positions[variable]
        except (KeyError, TypeError):
            raise unknown_variable(variable, self.variables) from None

    def positions(self, variables: str | Iterable[str]) -> tuple[int, ...]:
        """The positions of one name or of several distinct ones."""
        names = as_names(variables)
        positions = tuple([self.position(name) for name in names])
        if len(set(positions)) < len(positions):
            raise ArgumentError(f"A variable is named twice in {listing(names)}.")
        return positions

    def state_positions(self, positions: Iterable[int]) -> Host:
        """Where the states of some variables lie among those of all."""
        return np.concatenate([np.arange(self.offsets[v], self.offsets[v + 1], dtype=np.int32) for v in positions])

    def select(self, positions: Iterable[int]) -> "Domain":
        chosen = tuple(positions)
        return domain(tuple([self.variables[i] for i in chosen]), tuple([self.states[i] for i in chosen]))

    def matcher(self, position: int) -> Matcher:
        """What finds labels among a variable's states."""
        if position not in self._matchers:
            self._matchers[position] = Matcher(self.states[position])
        return self._matchers[position]

    def code(self, position: int, label: object, where: str = "") -> int:
        """The state of a variable that a label names, or `MISSING`. `where` places the label in an error."""
        if not isinstance(label, (str, bytes)) and isinstance(label, Iterable):
            found = []
        elif is_missing(label):
            return MISSING
        else:
            found = self.matcher(position).matches(label)
        if len(found) == 1:
            return found[0]
        shown = label.item() if isinstance(label, np.generic) else label
        problem = "matches more than one state" if found else "is not a state"
        raise EvidenceError(
            f"{shown!r}{where} {problem} of {self.variables[position]!r}. "
            f"Its states are {listing(self.states[position], 50)}."
        )
