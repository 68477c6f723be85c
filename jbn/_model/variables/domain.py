"""A set of variables with their states: what data and results need to know about a network."""

import itertools
import weakref
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from jbn._arrays import Host
from jbn._errors import ArgumentError, EvidenceError, listing, unknown_variable
from jbn._graph import as_names, spelled
from jbn._model.variables.labels import MISSING, Matcher, as_number, is_missing

_TEXT = frozenset({str})

_interned: "weakref.WeakValueDictionary[object, Domain]" = weakref.WeakValueDictionary()


def intern_domain(
    variables: tuple[str, ...], states: tuple[tuple[str, ...], ...], names: tuple[str, ...] | None = None
) -> "Domain":
    """Return the one `Domain` with this content, so that JAX can compare domains by identity."""
    key = variables, states, variables if names is None else names
    return _interned.get(key) or _interned.setdefault(key, Domain(*key))


def mixed_domain(states: Mapping[str, tuple[str, ...] | None]) -> "Domain":
    """The domain of variables in this order, of which those with no states are continuous."""
    discrete = {name: labels for name, labels in states.items() if labels is not None}
    return intern_domain(tuple(discrete), tuple(discrete.values()), tuple(states))


class Domain:
    """Variables and their states, with the look-ups between names and positions. Build it with `intern_domain`.

    `variables` are the discrete ones, and `names` are all, in the user's order. Positions count the discrete variables
    and then the continuous ones. A continuous variable also has a column, which counts those alone.
    """

    def __init__(self, variables: tuple[str, ...], states: tuple[tuple[str, ...], ...], names: tuple[str, ...]) -> None:
        self.variables = variables
        self.states = states
        self.names = names
        self.sizes = tuple(map(len, states))
        self._positions = {variable: position for position, variable in enumerate(variables)}
        self.continuous = tuple([name for name in names if name not in self._positions])
        self.by_position = variables + self.continuous
        self._columns = {name: column for column, name in enumerate(self.continuous)}
        self._matchers: dict[int, Matcher] = {}
        self._single_domains: dict[tuple[int, ...], Domain] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return intern_domain, (self.variables, self.states, self.names)

    def __repr__(self) -> str:
        return f"Domain({listing(self.names, 4)})"

    def __contains__(self, variable: object) -> bool:
        return variable in self._positions or variable in self._columns

    @cached_property
    def discrete(self) -> "Domain":
        return intern_domain(self.variables, self.states)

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
        return Matcher(self.by_position)

    def position(self, variable: str, *, continuous: bool = False) -> int:
        """The position of a variable, which must be discrete unless `continuous` allows otherwise."""
        try:
            return self._positions[variable]
        except (KeyError, TypeError):
            if not (isinstance(variable, str) and variable in self._columns):
                raise unknown_variable(variable, self.names) from None
        if not continuous:
            raise ArgumentError(f"{variable!r} is continuous, and this needs a discrete variable.")
        return len(self.variables) + self._columns[variable]

    def positions(self, variables: str | Iterable[str], *, continuous: bool = False) -> tuple[int, ...]:
        """The positions of one name or of several distinct ones."""
        names = as_names(variables)
        positions = tuple([self.position(name, continuous=continuous) for name in names])
        if len(set(positions)) < len(positions):
            raise ArgumentError(f"A variable is named twice in {listing(names)}.")
        return positions

    def column(self, variable: str) -> int | None:
        """The column of a continuous variable, or None for a discrete one."""
        column = self.position(variable, continuous=True) - len(self.variables)
        return column if column >= 0 else None

    def split(self, positions: Iterable[int]) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The positions of the discrete ones among some variables, and the columns of the others."""
        chosen, count = tuple(positions), len(self.variables)
        return tuple([v for v in chosen if v < count]), tuple([v - count for v in chosen if v >= count])

    def states_of(self, variable: str) -> tuple[str, ...]:
        """A continuous variable has none."""
        position = self.position(spelled(variable), continuous=True)
        return self.states[position] if position < len(self.states) else ()

    def state_positions(self, positions: Iterable[int]) -> Host:
        """Where the states of some variables lie among those of all."""
        spans = [np.arange(self.offsets[v], self.offsets[v + 1], dtype=np.int32) for v in positions]
        return np.concatenate([np.empty(0, np.int32), *spans])

    def select(self, positions: Iterable[int]) -> "Domain":
        chosen = tuple(positions)
        if len(chosen) > 1:
            return self._select(chosen)
        return self._single_domains.get(chosen) or self._single_domains.setdefault(chosen, self._select(chosen))

    def _select(self, chosen: tuple[int, ...]) -> "Domain":
        count = len(self.variables)
        if self.continuous:
            return mixed_domain({self.by_position[i]: self.states[i] if i < count else None for i in chosen})
        return intern_domain(tuple([self.variables[i] for i in chosen]), tuple([self.states[i] for i in chosen]))

    def matcher(self, position: int) -> Matcher:
        """What finds labels among a variable's states."""
        if position not in self._matchers:
            self._matchers[position] = Matcher(self.states[position])
        return self._matchers[position]

    def exact_codes(self, labels: Mapping[Any, object]) -> dict[int, int] | None:
        """By position, if each key is a discrete variable and each label one of its states, to the letter.

        That is the usual evidence of one case, and this takes a fifth of the time of matching it.
        """
        if not _TEXT.issuperset(map(type, labels.values())):
            return None
        try:
            return {(v := self._positions[name]): self.states[v].index(label) for name, label in labels.items()}
        except (KeyError, ValueError):
            return None

    def code(self, position: int, label: object, where: str = "") -> int:
        """The state of a variable that a label names, or `MISSING`. `where` places the label in an error."""
        if type(label) is str and len(codes := self.matcher(position).matches(label)) == 1:
            return codes[0]
        if not isinstance(label, (str, bytes)) and isinstance(label, Iterable):
            codes = []
        elif is_missing(label):
            return MISSING
        else:
            codes = self.matcher(position).matches(label) or self.matcher(position).matches_as_truth(label)
            if not codes and (bins := self.matcher(position).bins) and (number := as_number(label)) is not None:
                code = int(bins.codes(np.asarray(label if isinstance(label, np.floating) else number), -1))
                codes = [code] * (code >= 0)
        if len(codes) == 1:
            return codes[0]
        if refusal := getattr(label, "_refusal", None):
            raise refusal(self.variables[position])
        shown = label.item() if isinstance(label, np.generic) else label
        problem = "matches more than one state" if codes else "is not a state"
        raise EvidenceError(
            f"{shown!r}{where} {problem} of {self.variables[position]!r}. "
            f"Its states are {listing(self.states[position], 50)}."
        )
